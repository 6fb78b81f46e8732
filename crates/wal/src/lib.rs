//! The write-ahead log: immutable segments, and numbered commits that say which of them count.
//!
//! One commit names new segments, schema changes and source positions together, so the three
//! cannot disagree. `docs/architecture.md` gives the protocol and the stored format.

mod change;
mod checkpoint;
mod commit;
mod delivery;
pub mod disk;
mod history;
mod inputs;
mod log;
mod migrate;
pub mod packed;
mod privacy;
pub mod private;
mod queue;
mod record;
mod replay;
mod runs;
mod sinks;
mod state;
mod store;
mod work_folder;

pub use change::Change;
pub use checkpoint::{
    Checkpoint, CheckpointUpdate, CheckpointUpdates, Checkpoints, MessageIds, MessageIdsUpdate,
};
pub use delivery::{
    Ancestry, Contents, Deferral, Deletes, FormerTypes, Lease, LoadStamp, SinkFacts, Witness,
    WriteMode,
};
pub use history::{
    Ending, FieldChange, Message, Pulse, RunCounts, RunHistory, RunNote, RunRecord, RunVerb,
    SchemaChange, Severity, Slot, StartedRun, TableTotal, Timeline,
};
pub use inputs::{
    DeliveredInputs, FORGOTTEN_INPUT, InputRuns, MIXED_INPUTS, PartId, Placement, REPLACED_INPUT,
    UNPLACED_INPUTS,
};
pub use log::{Durable, Log, SEGMENTS, SegmentSlot, random_id, segment_names};
pub use privacy::{KeyFingerprint, KnownPath, Privacy};
pub use queue::{QueueId, Removal, Replaced, Segment, SinkId, TableId, TableQueue};
pub use record::FORMAT_VERSION;
pub use replay::{LogTail, read_state};
pub use runs::OpenRun;
pub use sinks::{Gap, ListedSink};
pub use state::{LastRun, Location, Namespace, State, Worker};
pub use store::{LocalStore, Store};
pub use work_folder::WorkFolder;
