//! What a source of objects tells the adapter.

use std::io;
use std::sync::Arc;

use super::list::ObjectList;
use super::routing::Routing;
use super::workbook::SheetOrigin;
use crate::Opener;
use skippr_error::Error;

#[derive(Default)]
pub struct Listing {
    /// In an order that depends only on their keys.
    pub objects: ObjectList,
    /// What could not be listed. The rest still loads.
    pub failures: Vec<Error>,
    pub warnings: Vec<String>,
    /// Whether a key belongs to this source, and its object is certainly gone.
    pub is_gone: Option<Box<IsGone>>,
    /// Looks outside the source's patterns for the file that had this key and has this identity.
    pub find_renamed: Option<Box<FindRenamed>>,
    /// A rewritten or copied file is to land whole, even if its records have landed before.
    pub lands_repeats: bool,
}

pub type FindRenamed = dyn Fn(&str, &str) -> Option<Object> + Send;
pub type IsGone = dyn Fn(&str) -> bool + Send;

/// Says whether someone is writing to a file. If its argument is true, it first gives a file that
/// has just changed a moment to change again.
pub type WriterCheck = Arc<dyn Fn(bool) -> bool + Send + Sync>;

/// A file, or anything like one: it has a name and can be read more than once.
#[derive(Clone)]
pub struct Object {
    /// Names the object in checkpoints, messages and dead letters.
    pub key: String,
    /// Defaults to the pipeline's name.
    pub namespace: Option<String>,
    pub routing: Routing,
    /// Changes whenever the content may have. While it stays the same, nothing is read.
    pub version: String,
    /// Stays the same when the object is renamed, where the source can tell.
    pub identity: Option<String>,
    /// When the object was last written, in nanoseconds since 1970. Set only if a rename keeps that
    /// time.
    pub modified: Option<i64>,
    /// When the object was created, in the same unit. A rename keeps that time, and a copy does
    /// not.
    pub created: Option<i64>,
    pub bytes: u64,
    /// False if the source's patterns leave the object out, and it is listed only because its name
    /// looks like a rotation of a selected file.
    pub is_selected: bool,
    /// The key of the file that it was rotated from. The adapter works that out.
    pub live: Option<String>,
    /// Set only for an object that another program may be appending to.
    pub writers: Option<WriterCheck>,
    /// Opening it returns at once and starts a download, so it is opened ahead of its turn.
    pub is_remote: bool,
    /// Opening and reading fail with [`moved`] rather than give bytes of another file than the one
    /// that was listed.
    pub open: Opener,
    /// Set by the adapter, for a sheet of a workbook.
    pub sheet: Option<SheetOrigin>,
}

impl Object {
    /// An object that is local, finished and selected.
    pub fn new(key: String, version: String, bytes: u64, open: Opener) -> Self {
        Self {
            key,
            namespace: None,
            routing: Routing::None,
            version,
            identity: None,
            modified: None,
            created: None,
            bytes,
            is_selected: true,
            live: None,
            writers: None,
            is_remote: false,
            open,
            sheet: None,
        }
    }

    /// A name that a log file shares with all files rotated from it.
    pub(super) fn family(&self) -> &str {
        self.live.as_deref().unwrap_or(&self.key)
    }

    pub(super) fn is_being_written(&self, waits: bool) -> bool {
        self.writers.as_ref().is_some_and(|check| check(waits))
    }
}

#[derive(Debug)]
struct Moved;

impl std::fmt::Display for Moved {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("it was moved or emptied after it was listed")
    }
}

impl std::error::Error for Moved {}

/// The object is no longer what was listed under its name. The adapter then lists the source again.
pub fn moved() -> io::Error {
    io::Error::other(Moved)
}

pub(super) fn has_moved(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Moved>())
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
