//! Bytes to columns.
//!
//! Text is decoded in three steps, of which only the first is sequential:
//!
//! 1. [`Unpacker`] undoes compression and encodings, and [`ChunkReader`] cuts the text into
//!    [`Chunk`]s of whole records.
//! 2. [`shred`] parses a chunk once and notes, per field, where its values lie. It needs no schema.
//!    What the shreds of one file show, its [`Evidence`], says how its numbers and dates are spelled.
//! 3. [`build`] fills Arrow columns from those notes, under the schema that they led to.
//!
//! A typed input, such as Parquet, is cut into chunks too, and these go by column: see [`typed`].
//! The sheets of a [`workbook`] become text first.

pub mod avro;
mod build;
pub mod cell;
mod chunk;
mod delimited;
mod folder_keys;
mod input;
pub mod json;
mod observe;
mod options;
mod parsed;
pub mod read_back;
mod record_format;
mod reject;
mod repair;
pub mod retagging;
pub mod shred;
mod spelling;
mod summary;
pub mod tagged;
pub mod typed;
pub mod workbook;
mod xml;

pub use build::{Built, build, build_if_all_fit};
pub use chunk::Chunk;
pub use folder_keys::FolderKey;
pub use input::{
    Body, ChunkReader, ChunkStub, Content, CutOff, Ending, Generation, Guess, IsBeingWritten,
    KnownNames, Opened, Overlap, Position, Raw, ReadError, RecordHasher, Reopen, Rereader, Resumed,
    Sample, Samples, Start, Step, Text, Unpacker, prefix, zip,
};
pub use observe::observe;
pub use options::{
    DEEPEST, DecimalSeparator, Escapes, Format, Header, HeaderCheck, Limits, Quote, ReadOptions,
};
pub use record_format::{RecordFormat, Retried};
pub use reject::{Reason, Reject, Stage};
pub use repair::{Patched, Repair, Repairs};
pub use shred::{Shred, shred};
pub use spelling::{Evidence, FileSpelling, InputEvidence};
pub use xml::RecordNames;
