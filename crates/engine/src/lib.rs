//! Discover, sync, deliver and read, over any [`Source`] and [`Sink`].
//!
//! The engine prints nothing. It reports [`Event`]s, which each front renders in its own way.

mod cluster;
mod commit;
mod compact;
mod dead_letters;
mod deliver;
mod discover;
mod doctor;
mod draft;
mod events;
mod history;
mod home;
mod intake;
mod metadata;
mod modes;
mod orphans;
mod overtake;
mod partition;
mod pass;
mod pipeline;
mod privacy;
mod read;
mod rename;
mod replace;
mod review;
mod sink;
mod source;
mod stop;
mod sync;
mod unused_settings;
mod withdraw;

pub use deliver::{Peers, sink_checks};
pub use discover::discover;
pub use doctor::{Check, Severity, doctor};
pub use draft::{LINEAGE_LOADED_AT, LINEAGE_SOURCE};
pub use events::{Event, Metrics, Reporter, SyncSummary};
pub use history::{Drift, History, Inspection, Loader};
pub use home::{Home, Pin, Remote, UnfinishedRuns};
pub use metadata::{apply, reset};
pub use modes::WriteMode;
pub use orphans::{Orphans, Patience};
pub use pipeline::Pipeline;
pub use read::{Dataset, Rows};
pub use rename::{Rename, StrayState};
pub use sink::{Awaited, Batches, Held, Load, LoadId, Receipt, Refusal, Sink, TextOrder};
pub use source::{
    Body, Entry, Extract, Feed, Kind, Listing, Mark, Marks, Message, Object, Opener, Outlet,
    Polled, Portion, Positions, Queue, Source, Stream, Topic, Visit, WriterCheck, is_by_product,
    moved, rotation, table_logs,
};
pub use stop::{Stop, TIMEOUT_VARIABLE, server_timeout};
pub use sync::{SyncOptions, sync};
