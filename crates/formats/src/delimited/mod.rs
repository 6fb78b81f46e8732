//! CSV and its relatives.

mod shredder;
mod sniff;
mod syntax;

pub(crate) use shredder::shred;
pub(crate) use sniff::{Table, sniff};
pub(crate) use syntax::{Dialect, cut, unescape};
