//! From a source's bytes to chunks of whole records.

pub(crate) mod charset;
mod codec;
mod detect;
mod encoding;
mod ending;
mod finish;
mod generation;
mod known_names;
mod open;
pub mod prefix;
mod reader;
mod reread;
mod resume;
mod sample;
mod startup;
mod typed;
mod xml;
pub mod zip;

use std::io::{self, Read};
use std::sync::Arc;

pub(crate) use codec::Codec;
pub(crate) use detect::refuse;
pub use ending::{CutOff, Ending, IsBeingWritten};
pub use generation::Generation;
pub use known_names::KnownNames;
pub use open::{Body, Content, Opened, Raw, Unpacker};
pub use reader::{ChunkReader, Start, Step};
pub use reread::{ChunkStub, Rereader};
pub use resume::{Position, Resumed};
pub use sample::{Overlap, RecordHasher, Sample, Samples};

pub type Text = Box<dyn Read + Send>;
/// Gives an input's text once more, from its start.
pub type Reopen = Arc<dyn Fn() -> io::Result<Text> + Send + Sync>;

/// Something about an input's layout that was not said and not obvious.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guess {
    /// The stable name in a run's summary.
    pub kind: &'static str,
    pub warning: String,
}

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

impl From<ReadError> for io::Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => error,
            ReadError::Refused { cause, .. } => io::Error::new(io::ErrorKind::InvalidData, cause),
        }
    }
}
