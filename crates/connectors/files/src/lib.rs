//! Local files, and standard input.

mod listing;
mod one_off;
mod opening;
mod rewrite;
mod rotated;
mod sink;
mod source;
mod stdin;
mod walk;
mod writers;

pub use sink::SinkConfig;
pub use source::SourceConfig;
pub use stdin::StdinConfig;
