//! JSON in any arrangement: lines, arrays, concatenated or pretty-printed.

mod records;
mod recover;
mod repair;
mod shredder;
mod syntax;

pub(crate) use records::{Tail, cut, cut_last};
pub(crate) use recover::Skipper;
pub(crate) use shredder::shred;
pub(crate) use syntax::{is_valid, minify, unescape};
