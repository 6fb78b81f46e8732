//! Our types as Arrow's, their values as text, and the Parquet files that hold them.

pub mod arrow;
pub mod cast;
pub mod field_ids;
pub mod guard;
pub mod hive;
pub mod memory;
pub mod parquet;
pub mod print;
pub mod scan;

use std::io;
use std::sync::LazyLock;

use arrow_schema::ArrowError;

/// For a thread that reads or writes records. It is enough to follow the deepest that they may nest.
pub const STACK_BYTES: usize = 32 << 20;

/// How many cores the process may use. Unlike the thread pool, it can be asked on any thread.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// The error for bytes that are not what their format says they are.
pub fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Digs out the operating system's error, so that a full disk is reported as one.
pub fn to_io(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, error) => error,
        other => io::Error::other(other),
    }
}
