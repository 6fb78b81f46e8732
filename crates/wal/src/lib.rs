//! The write-ahead log: immutable segments, and numbered commits that say which of them count.
//!
//! One commit names new segments, schema changes and source positions together, so the three
//! cannot disagree. `docs/architecture.md` gives the protocol and the stored format.

mod change;
mod delivery;
pub mod disk;
mod log;
mod privacy;
pub mod private;
mod record;
mod replay;
mod runs;
mod state;
mod store;

pub use change::Change;
pub use delivery::{Ancestry, Contents, Deferral, LoadStamp, SinkFacts, Witness};
pub use log::{Durable, Log, SEGMENTS, conflict, is_conflict, random_id, segment_names};
pub use privacy::{KeyFingerprint, KnownPath, Privacy};
pub use record::FORMAT_VERSION;
pub use replay::read_state;
pub use runs::OpenRun;
pub use state::{
    Checkpoint, LastRun, Move, Namespace, Replaced, Role, Segment, State, Table, TableId, Worker,
};
pub use store::{LocalStore, Store};
