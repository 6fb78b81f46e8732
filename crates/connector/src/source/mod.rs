//! Where input comes from.

mod context;
mod reader;

use std::sync::Arc;

use skippr_decode::ReadOptions;
use skippr_error::Result;
use skippr_wal::{Checkpoints, WriteMode};

pub use context::{
    FateOf, FieldFate, LogView, NamespaceReading, ReadContext, ReadMode, Reread, STACK_BYTES,
};
pub use reader::{
    Boundary, Data, Input, InputError, Notice, Opener, Piece, SourceEvent, SourceReader, Urgency,
};

/// Starts the checkpoint key of a position that a program keeps with the rows that it writes. The
/// pipeline's own source has checkpoints beside these, and no path or table is named so.
pub const CALLER_POSITION_PREFIX: &str = "//python/";

/// A configured source. It holds no position: those are in the log, and each scan starts from them.
///
/// In a sync, the engine calls [`Source::recall`], [`Source::primary_keys`] and [`Source::open`] in
/// that order before each scan. It has at most one reader open at a time. The methods that take no
/// part in a scan may be called from any thread, also while one is under way.
pub trait Source: Send + Sync {
    /// Names the source for people. It holds no secret. It is saved in the log, so it should not
    /// change while the source stays the same.
    fn describe(&self) -> String;

    fn read_options(&self) -> &ReadOptions;

    /// The same on every call. The engine goes by these, and never asks what kind of source it is.
    fn capabilities(&self) -> Capabilities;

    /// Reaches the source without changing it, and says what it found.
    fn check(&self) -> Result<String>;

    /// Starts one scan, from the positions that `log` has.
    ///
    /// After an error of the kind `Retry`, a sync that keeps running opens it again later. Any other
    /// kind ends the run.
    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>>;

    /// Whether a whole scan would show this namespace's records, if it had any. `replace` empties
    /// only the tables that the source covers.
    fn covers(&self, _namespace: &str) -> bool {
        true
    }

    /// Whether each scan hands a merge all rows of this namespace, and not only those that have changed.
    fn repeats_all_rows(&self, _namespace: &str) -> bool {
        false
    }

    /// As [`Source::check`], for a source whose inputs fail one by one: a finding for each bad one.
    fn check_each(&self, _mode_of: &dyn Fn(&str) -> WriteMode) -> Vec<Result<String>> {
        vec![self.check()]
    }

    /// Shows it the log's checkpoints. A database learns from them which namespace each of its
    /// tables has had so far. It must not wait for anything, since the log is locked meanwhile.
    fn recall(&self, _checkpoints: &Checkpoints) -> Result<()> {
        Ok(())
    }

    /// Each input of messages that has removed a row, with the line of the last that did.
    fn last_deletes(&self, _checkpoints: &Checkpoints) -> Result<Vec<(String, i64)>> {
        Ok(Vec::new())
    }

    /// Whether an update may land with nulls for values that neither it nor the table has. `None`
    /// for a source that has no `accept_missing_values`, since it can copy the row again.
    fn accepts_missing_values(&self) -> Option<bool> {
        None
    }

    /// A short token for the table or query that a namespace has been read from. A sink tells two
    /// pipelines of one name apart by it. It must not wait for anything either.
    fn input_of(&self, _namespace: &str, _checkpoints: &Checkpoints) -> Option<String> {
        None
    }

    /// Whether any of another state's checkpoints may be of this source's input. That is how a
    /// pipeline that was renamed by hand is kept from loading everything again.
    fn may_have_made(&self, _checkpoints: &Checkpoints) -> Result<bool> {
        Ok(false)
    }

    /// Whether a program hands it the rows, with a position to resume from. Without that position
    /// the program starts over, just as a source that [`Capabilities::can_reread`] does.
    fn moves_caller_position(&self) -> bool {
        false
    }

    /// Each namespace that `is_wanted`, with its primary key as the source spells it. The key is
    /// empty if there is none, or if it cannot be read now.
    fn primary_keys(
        &self,
        _is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<(String, Vec<String>)>> {
        Ok(Vec::new())
    }

    /// Names the database that it reads as its running server does, however the config spells the
    /// address. `None` if no sink could write there.
    fn database(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Tells it where the pipeline's own sink writes in that database, so that it reads nothing that
    /// it feeds. The namespaces that are `moved` land in tables of other names.
    fn avoid(&self, _schema: &str, _moved: &[String]) {}

    /// Asks a server whose log is followed how the pipeline stands to it. `None` for any other
    /// source, and before the first sync.
    fn log_standing(&self, _checkpoints: &Checkpoints) -> Result<Option<LogStanding>> {
        Ok(None)
    }

    /// Drops what the server keeps for this pipeline alone, since its state is about to go. Returns
    /// a sentence for people on each thing that it has dropped or left. It may be repeated.
    fn release(&self, _checkpoints: &Checkpoints) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

/// How far a pipeline has followed a server's log of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogStanding {
    /// All changes before this position have been committed. Positions only grow.
    pub committed: u64,
    /// The position at which the log ends now.
    pub end: u64,
    /// The size of the log between the two.
    pub lag_bytes: u64,
    /// How much log the server keeps for this pipeline. `None` if it keeps none for its readers.
    pub retained_bytes: Option<u64>,
    /// All that the source had committed by this time has been committed here, in microseconds
    /// since 1970.
    pub as_of: Option<i64>,
}

/// What the engine may rely on. Each adapter has a constant to start from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    pub lifetime: Lifetime,
    /// Input that has landed stays in the source, so a pipeline with no state would load it again.
    pub can_reread: bool,
    /// [`SourceReader::rewind`] works, so the engine need not keep what it has read.
    pub can_rewind: bool,
    pub splitting: Splitting,
    /// Its inputs have names, such as paths, which are the keys of their checkpoints. Each can be
    /// replaced by itself, and a sample reads their rows.
    pub has_named_inputs: bool,
    /// It knows its tables and their keys before it reads a row. A sample shows only their columns.
    pub declares_tables: bool,
    /// What a scan does not show is surely gone, and a row is never seen before the one that it
    /// refers to exists. A file or a pipe may just have been cut short.
    pub is_consistent: bool,
    /// It may hand over [`changes`](crate::changes), which need a merge and a sink that applies them.
    pub has_changes: bool,
    /// Its messages have keys, and one with no value says that its key's row is gone. Where `deletes`
    /// asks for that, it hands over changes even without `has_changes`. No server keeps a log for it.
    pub has_tombstones: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lifetime {
    /// A scan ends once it has read what there is.
    #[default]
    Bounded,
    /// One scan is all that there will be, and its writer may keep it open for good.
    UntilClosed,
    /// Messages keep coming, in many small commits.
    Endless,
}

/// Whether the workers of a cluster can share it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Splitting {
    #[default]
    Impossible,
    /// Records that have an order in the source land in it.
    KeepsOrder,
    /// Workers commit its inputs in no fixed order, so an older record may land last.
    LosesOrder,
}
