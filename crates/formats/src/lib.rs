//! Bytes to Arrow and back.
//!
//! Decoding has three steps, of which only the first is sequential:
//!
//! 1. [`Unpacker`] turns any input into text, and [`ChunkReader`] cuts that into [`Chunk`]s of whole records.
//! 2. [`shred`] parses a chunk once and notes, per field, where its values lie. It needs no schema.
//!    A [`Transform`] does the same, and rewrites the records on the way.
//!    What the shreds of one file show, its [`Evidence`], says how its numbers and dates are spelled.
//! 3. [`build`] fills Arrow columns from those notes, under the schema that they led to.

pub mod arrow;
mod avro;
mod build;
mod cell;
mod chunk;
mod delimited;
mod folder_keys;
pub mod hive;
mod input;
mod json;
mod observe;
mod options;
pub mod output;
pub mod parquet;
mod parsed;
mod reject;
mod repair;
mod scan;
mod shred;
mod spelling;
mod summary;
mod tagged;
mod transform;
mod typed;
mod xml;

pub use avro::AvroSchema;
pub use build::{Built, build, build_if_all_fit};
pub use chunk::Chunk;
pub use input::{
    ChunkReader, Content, CutOff, Ending, Generation, Guess, IsBeingWritten, KnownNames, Opened,
    Position, Raw, ReadError, RecordHasher, Reopen, Resumed, Sample, Samples, Step, Text, Unpacker,
    prefix, zip,
};
pub use observe::observe;
pub use options::{DecimalSeparator, Escapes, Format, Limits, Quote, ReadOptions};
pub use reject::{Reason, Reject};
pub use repair::{Repair, Repairs};
pub use shred::{Shred, shred};
pub use spelling::{Evidence, FileSpelling};
pub use transform::{PrivateFields, PrivatePath, Rewritten, RuleError, Transform, TransformRules};
pub use typed::Records;
pub use xml::RecordNames;
