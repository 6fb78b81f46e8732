//! The write-ahead log: immutable segments, and numbered commits that say which of them count.
//!
//! One commit names new segments, schema changes and source positions together, so the three
//! cannot disagree. `docs/architecture.md` gives the protocol and the stored format.

pub mod disk;
mod log;
mod record;
mod replay;
mod state;
mod store;

pub use log::{Durable, Log, SEGMENTS, random_id, segment_names};
pub use record::FORMAT_VERSION;
pub use replay::read_state;
pub use state::{
    Change, Checkpoint, LastRun, Move, Namespace, Replaced, Role, Segment, State, Table, TableId,
};
pub use store::{LocalStore, Store};
