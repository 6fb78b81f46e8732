//! Discover, sync, deliver and read, over any source and sink of `skippr_connector`.
//!
//! ```text
//! reader ──events──▶ scan ▶ decode ──▶ commit ▶ committer ──loads──▶ delivery workers ──▶ sinks
//! ```
//!
//! The modules are declared in layers, and each imports only those above it. The engine prints
//! nothing. It reports [`Event`]s, which each front renders in its own way.

// What a run is given, and what it tells.
mod check;
mod dead_letters;
mod events;
mod options;
mod patience;
mod storage;
mod tally;

// What every stage shares.
mod committer;
mod pipeline;

// Deletions, for rows that lie in files.
mod fold;

// From the source to the log.
mod decode;

mod scan;

mod privacy;

mod commit;

// From the log to the sinks.
mod delivery;
mod unused_settings;

// What makes a command a run in the history.
mod recording;

// Corrections to rows that have landed.
mod exposure;
mod retype;

mod reload;

// The verbs.
mod compact;
mod discover;
mod doctor;
mod holdings;
mod lag;
mod letters;
mod metadata;
mod one_off;
mod preview;
mod read;
mod rename;
mod reset;
mod sync;
mod verify;

pub use check::{Check, Severity};
pub use compact::{CompactOptions, CompactReport, TableCompaction, compact};
pub use delivery::sink_checks;
pub use discover::discover;
pub use doctor::doctor;
pub use events::{Event, LogLag, Metrics, Reporter, SinkSummary, SyncSummary};
pub use holdings::{held_in_wal, held_rows};
pub use lag::log_lag;
pub use letters::{
    Corrections, LetterCause, LetterChoice, RetryRequest, RetrySummary, count_letters,
    drop_letters, export_letters, letter_causes, retry_letters,
};
pub use metadata::apply;
pub use one_off::{LoadedTable, OneOffOptions, OneOffSummary, load_once};
pub use options::{Peers, SyncOptions};
pub use pipeline::{Pipeline, StrayState};
pub use preview::{Preview, PreviewTable, preview};
pub use read::{Dataset, Rows};
pub use reload::{ReloadOptions, ReloadScope, ReloadSummary, reload};
pub use rename::Rename;
pub use reset::reset;
pub use storage::{Pin, PipelineStorage, Remote, UnfinishedRuns};
pub use sync::sync;
pub use verify::{
    Difference, DifferenceKind, NamespaceReport, RepairPlan, VerifyOptions, VerifyReport, verify,
};
