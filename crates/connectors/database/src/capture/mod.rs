//! Change capture: copies each table once, and then follows the server's log.
//!
//! Every copy is of a snapshot whose place in the log is known, so each change lands just once:
//! in the copy if that place covers it, and else from the stream. When rows change in a way that the
//! log does not show, the table is copied again, in one commit with the changes up to that copy.

mod checkpoints;
mod fences;
mod first_copy;
mod follow;
mod log;
mod lookout;
mod outlet;
mod reader;
mod recopy;
mod scan;
mod source;
mod table;

pub(crate) use checkpoints::Captured;
pub use log::*;
pub use source::CaptureSource;
pub(crate) use source::Subscriber;
