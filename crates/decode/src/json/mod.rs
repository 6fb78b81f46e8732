//! JSON in any arrangement: lines, arrays, concatenated or pretty-printed.

mod records;
mod recover;
mod repair;
mod shredder;
pub mod syntax;

pub(crate) use records::{Tail, cut, cut_last, objects};
pub(crate) use recover::{Skipper, indent_at};
pub(crate) use shredder::{shred, shred_tagged};
pub(crate) use skippr_columnar::print::write_string;
pub(crate) use syntax::{is_valid, minified, minify, unescape};
