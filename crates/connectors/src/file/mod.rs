//! Local files.

mod layout;
mod listing;
mod opening;
pub(crate) mod outputs;
mod paths;
mod rotated;
mod selection;
mod sink;
mod source;
mod writers;

pub(crate) use layout::{Layout, LayoutConfig, LoadFile};
pub(crate) use paths::{resolve, spell};
pub(crate) use selection::{Selection, SelectionConfig};
pub(crate) use sink::SinkConfig;
pub(crate) use source::SourceConfig;
