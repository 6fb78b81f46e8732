//! Where input comes from.

mod messages;

use std::io;
use std::sync::Arc;

use arrow_array::RecordBatch;
use skippr_error::{Error, Result};
use skippr_formats::{Raw, ReadOptions, Records, Text};
use skippr_wal::{Checkpoint, Durable};

use crate::modes::WriteMode;
pub use messages::{Body, Entry, Mark, Marks, Message, Polled, Positions, Queue, Topic};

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

    /// Of a database: the primary key of each namespace, which may be empty.
    fn primary_keys(&self) -> Result<Vec<(String, Vec<String>)>> {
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

#[derive(Default)]
pub struct Listing {
    /// In an order that depends only on their keys.
    pub objects: Vec<Object>,
    /// What could not be listed. The rest still loads.
    pub failures: Vec<Error>,
    /// Whether the key is one of this source's, and for sure no longer there.
    pub is_gone: Option<Box<IsGone>>,
}

pub type IsGone = dyn Fn(&str) -> bool + Send;

/// Opens an object at its start. It is called again if a type widens late in a load.
pub type Opener = Arc<dyn Fn() -> io::Result<Raw> + Send + Sync>;

/// A file, or anything like one: it has a name and can be read more than once.
#[derive(Clone)]
pub struct Object {
    /// Names the object in checkpoints, messages and dead letters.
    pub key: String,
    /// Defaults to the pipeline's name.
    pub namespace: Option<String>,
    /// Changes whenever the content may have. While it stays the same, nothing is read.
    pub version: String,
    /// Stays the same when the object is renamed, where the source can tell.
    pub identity: Option<String>,
    pub bytes: u64,
    /// Someone may still be appending to it.
    pub may_grow: bool,
    /// Opening it returns at once and starts a download, so it is opened ahead of its turn.
    pub is_remote: bool,
    pub open: Opener,
}

/// Bytes that can be read once, with no position to come back to.
pub struct Stream {
    pub name: String,
    pub bytes: Text,
}

/// Hidden files, markers, unfinished downloads, and what editors, systems and skipprd leave behind.
pub fn is_by_product(name: &str) -> bool {
    const NAMES: [&str; 8] = [
        "_SUCCESS",
        "_temporary",
        "_metadata",
        "_common_metadata",
        "_delta_log",
        "__MACOSX",
        "Thumbs.db",
        "desktop.ini",
    ];
    let is_our_log = name.starts_with("skipprd.") && name.ends_with(".log");
    [".", "~$", "_committed_", "_started_"].iter().any(|start| name.starts_with(start))
        || name.ends_with(".crdownload")
        || NAMES.contains(&name)
        || is_our_log
}
