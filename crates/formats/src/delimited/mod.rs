//! CSV and its relatives.

mod as_json;
mod header;
mod line;
mod multiline;
mod plain;
mod repair;
mod shredder;
mod sniff;
mod syntax;

pub(crate) use as_json::RowWriter;
pub(crate) use multiline::{MultilineRow, finished_end, multiline_rows, safe_end};
pub(crate) use shredder::shred;
pub(crate) use sniff::{Sniffed, Table, is_table, sniff};
pub(crate) use syntax::{Dialect, NO_BYTE, cut, is_filler, unescape, walk};
