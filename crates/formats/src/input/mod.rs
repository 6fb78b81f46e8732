//! From a source's bytes to chunks of whole records.

mod detect;
mod reader;
mod resume;
mod text;

use std::io;

pub use reader::{ChunkReader, Ending, Step};
pub use resume::{Position, Resumed};
pub use text::{Text, open_text};

/// Why an input as a whole cannot be read.
#[derive(Debug)]
pub enum ReadError {
    Io(io::Error),
    Refused { cause: String, fix: String },
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
