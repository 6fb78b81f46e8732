//! Avro container files.
//!
//! The decoder is our own because it must notice a file that is cut off, check each block's marker,
//! follow recursive schemas, and keep to bounded memory on any input.

mod columns;
mod container;
mod measure;
mod rows;
mod schema;
mod values;

pub(crate) use columns::to_batch;
pub(crate) use container::Container;
pub(crate) use rows::print_each;
pub use rows::{AvroRows, AvroSchema};
pub use values::whole_number;

pub const MAGIC: &[u8] = b"Obj\x01";

/// Holds a column's name where Avro does not allow it as a field's.
pub const NAME_ATTRIBUTE: &str = "skippr.name";
/// Holds the type of a map's keys, which Avro writes as strings.
pub const KEYS_ATTRIBUTE: &str = "skippr.keys";
