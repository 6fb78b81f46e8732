//! Where input comes from.

mod messages;
mod objects;
pub mod rotation;
pub mod table_logs;

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use skippr_error::Result;
use skippr_formats::{ReadOptions, Records, Text};
use skippr_wal::{Checkpoint, Durable};

use crate::modes::WriteMode;
pub use messages::{Body, Entry, Mark, Marks, Message, Polled, Positions, Queue, Topic};
pub(crate) use objects::has_moved;
pub use objects::{IsGone, Listing, Object, Opener, WriterCheck, is_by_product, moved};

/// A source says what there is and hands over bytes. Formats, schemas and checkpoints are the
/// engine's, so every source keeps the same promises about them.
///
/// Methods block. A source with an async client runs it on a runtime of its own.
pub trait Source: Send + Sync {
    /// Names the source for people. Holds no secret.
    fn describe(&self) -> String;

    fn read_options(&self) -> &ReadOptions;

    fn kind(&self) -> Kind;

    /// Reaches the source without changing it, and says what it found.
    fn check(&self) -> Result<String>;

    /// Starts one pass over the input.
    fn open(&self, visit: Visit) -> Result<Feed>;

    /// Whether a whole pass would show this namespace's records, if it had any.
    fn covers(&self, _namespace: &str) -> bool {
        true
    }

    /// As [`Source::check`], for a source whose inputs fail one by one: a finding for each bad one.
    fn check_each(&self, _mode_of: &dyn Fn(&str) -> WriteMode) -> Vec<Result<String>> {
        vec![self.check()]
    }

    /// Shows it the state's checkpoints, before anything else is asked of it in a pass. A database
    /// learns from them which namespace each of its tables has had so far.
    fn recall(&self, _checkpoints: &BTreeMap<String, Checkpoint>) -> Result<()> {
        Ok(())
    }

    /// Of a database: the table or query that a namespace has been read from, as a short token.
    fn input_of(
        &self,
        _namespace: &str,
        _checkpoints: &BTreeMap<String, Checkpoint>,
    ) -> Option<String> {
        None
    }

    /// Of a database: whether any of another state's checkpoints may be of one of its own tables,
    /// under whatever name that state reached the server.
    fn may_have_made(&self, _checkpoints: &BTreeMap<String, Checkpoint>) -> Result<bool> {
        Ok(false)
    }

    /// Of a database: every namespace, with its primary key if that is wanted, exists and can be read.
    fn primary_keys(
        &self,
        _is_wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<(String, Vec<String>)>> {
        Ok(Vec::new())
    }

    /// Whether to read the file at `path` in an archive.
    fn wants_member(&self, _path: &str) -> bool {
        true
    }

    fn member_namespace(&self, archive: &Object, _path: &str) -> Option<String> {
        archive.namespace.clone()
    }

    /// These positions are in the WAL, so a queue may let go of them. `discover` never calls this.
    fn acknowledge(&self, _durable: &Durable) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Files,
    Database,
    /// Records that pass by once, with no position.
    Stream,
    /// Messages, which come in many small commits and have no end.
    Queue,
    /// As a queue, but its messages have positions, and stay.
    Topic,
}

impl Kind {
    /// Whether input that was loaded stays there, so that a pipeline with no state reads it again.
    pub(crate) fn keeps_its_input(self) -> bool {
        matches!(self, Kind::Files | Kind::Database | Kind::Topic)
    }

    pub(crate) fn has_no_end(self) -> bool {
        matches!(self, Kind::Queue | Kind::Topic)
    }

    /// A stream has an end, but its writer may keep it open for good.
    pub(crate) fn may_never_end(self) -> bool {
        self.has_no_end() || self == Kind::Stream
    }
}

/// How long a pass may last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    /// A look that leaves the input as it was.
    Peek,
    /// Until the input runs dry.
    Once,
    /// For as long as the source likes.
    Stay,
}

pub enum Feed {
    Objects(Listing),
    Stream(Stream),
    Queue(Box<dyn Queue>),
    Topic(Box<dyn Topic>),
    Extracts(Vec<Extract>),
}

/// Typed rows with no position between them, such as a query's. They are committed all or not at all.
pub struct Extract {
    /// Names it in checkpoints, messages and dead letters.
    pub key: String,
    pub namespace: String,
    /// All portions are batches with the same columns.
    pub is_uniform: bool,
    pub read: Box<Extractor>,
}

/// Takes the last checkpoint, and returns the next. It must end when its outlet fails.
pub type Extractor =
    dyn FnOnce(Option<Checkpoint>, &WriteMode, &mut Outlet) -> Result<Option<Checkpoint>> + Send;
pub type Outlet<'a> = dyn FnMut(Portion) -> Result<()> + 'a;

pub enum Portion {
    Batch(RecordBatch),
    Records(Records),
    Warning(String),
}

/// Bytes that can be read once, with no position to come back to.
pub struct Stream {
    pub name: String,
    pub bytes: Text,
}
