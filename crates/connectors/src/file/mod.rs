//! Local files.

mod listing;
mod paths;
mod sink;
mod source;

pub(crate) use paths::{resolve, spell};
pub(crate) use sink::SinkConfig;
pub(crate) use source::SourceConfig;
