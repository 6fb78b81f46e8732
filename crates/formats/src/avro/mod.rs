//! Avro container files.
//!
//! The decoder is our own because it must notice a file that is cut off, check each block's marker,
//! follow recursive schemas, and keep to bounded memory on any input.

mod container;
mod message;
mod schema;
mod values;
mod writer;

pub(crate) use container::Container;
pub use message::AvroSchema;
pub(crate) use writer::write;

pub(crate) const MAGIC: &[u8] = b"Obj\x01";

/// Holds a column's name where Avro does not allow it as a field's.
const NAME_ATTRIBUTE: &str = "skippr.name";
/// Holds the type of a map's keys, which Avro writes as strings.
const KEYS_ATTRIBUTE: &str = "skippr.keys";
