//! CSV and its relatives.

mod header;
mod repair;
mod shredder;
mod sniff;
mod syntax;

pub(crate) use shredder::shred;
pub(crate) use sniff::{Sniffed, Table, sniff};
pub(crate) use syntax::{Dialect, NO_BYTE, cut, unescape};
