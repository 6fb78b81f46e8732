//! Bytes to Arrow and back.
//!
//! Decoding has three steps, of which only the first is sequential:
//!
//! 1. [`ChunkReader`] cuts a stream into [`Chunk`]s of whole records.
//! 2. [`shred`] parses a chunk once and notes, per field, where its values lie. It needs no schema.
//! 3. [`build`] fills Arrow columns from those notes, under the schema that they led to.

pub mod arrow;
mod build;
mod chunk;
mod delimited;
mod input;
mod json;
mod observe;
mod options;
mod outline;
pub mod output;
pub mod parquet;
mod read_back;
mod reject;
mod repair;
mod scan;
mod shred;

pub use build::{Built, build};
pub use chunk::Chunk;
pub use input::{ChunkReader, Ending, Position, ReadError, Resumed, Step, Text, open_text};
pub use observe::observe;
pub use options::{DecimalSeparator, Delimiter, Format, Limits, Quote, ReadOptions};
pub use read_back::read_json_lines;
pub use reject::{Reason, Reject};
pub use repair::{Repair, Repairs};
pub use shred::{Shred, shred};
