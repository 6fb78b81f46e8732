//! CSV and its relatives.

mod bounds;
mod dialects;
mod escaped;
mod footer;
mod header;
mod kind;
mod line;
mod multiline;
mod plain;
mod repair;
mod rows;
pub(crate) mod sheet;
mod shredder;
mod sniff;
mod syntax;
mod table;
mod totals;
mod trim;

pub(crate) use escaped::unescape_backslashes;
pub(crate) use footer::{Omission, is_row_count};
pub(crate) use header::FirstRow;
pub(crate) use multiline::{MultilineRow, finished_end, multiline_rows, safe_end};
pub(crate) use rows::Head;
pub(crate) use shredder::shred;
pub(crate) use sniff::{Sniffed, is_table, sniff};
pub(crate) use syntax::{Dialect, NO_BYTE, NO_QUOTE, cut, is_filler, unescape, walk};
pub(crate) use table::{SavedTable, Table};
pub(crate) use trim::{Passage, TAIL_BYTES, Trimmer};
