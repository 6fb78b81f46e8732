//! Readers that many sources can share. Each turns a simpler trait into a
//! [`SourceReader`](crate::SourceReader), and keeps that protocol's promises on the source's behalf.
//!
//! | Adapter | For input that | Lands once by |
//! |---|---|---|
//! | [`objects`] | has names and can be read again, as files do | a checkpoint for each object |
//! | [`queue`] | comes again until it is deleted | the ids of its messages |
//! | [`partitioned_log`] | is numbered within partitions | an offset for each partition |
//! | [`table_scans`] | is typed rows, read in one go | a checkpoint that the source makes |
//! | [`stream`] | passes by once | nothing: it is never read twice |

mod headers;
mod message;
pub mod objects;
pub mod partitioned_log;
pub mod queue;
mod refusals;
pub mod stream;
pub mod table_scans;
mod window;

pub use message::{ConsumeMode, chunks as message_chunks, unpacked_text};
