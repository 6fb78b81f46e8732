//! Tells whether a file is still being written.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use crate::opening::{ListedFile, Stat};

/// A writer that opens a file anew for each piece is taken to have finished after this long.
const QUIET: Duration = Duration::from_secs(1);

/// The files that processes have open for writing. They are looked up once, after the listing: a
/// writer that comes later shows by changing the file.
#[derive(Default)]
pub(crate) struct Writers {
    /// Links in `/proc`, by the name of their file.
    descriptors: OnceLock<HashMap<OsString, Vec<PathBuf>>>,
}

impl Writers {
    /// With `waits`, a file that has just changed gets the rest of a second to change again.
    pub fn are_at(&self, file: &ListedFile, waits: bool) -> bool {
        let Ok(metadata) = fs::metadata(&file.path) else { return true };
        if Stat::from(&metadata) != file.stat || self.have_open(file) {
            return true;
        }
        let age =
            |time| SystemTime::now().duration_since(time).unwrap_or_else(|ahead| ahead.duration());
        if waits && let Some(rest) = QUIET.checked_sub(metadata.modified().map_or(QUIET, age)) {
            std::thread::sleep(rest);
            return self.are_at(file, false);
        }
        false
    }

    fn have_open(&self, file: &ListedFile) -> bool {
        let path = fs::canonicalize(&file.path).unwrap_or_default();
        let links =
            path.file_name().and_then(|name| self.descriptors.get_or_init(descriptors).get(name));
        let is_it = |link| {
            fs::metadata(link).is_ok_and(|open| Stat::from(&open).file_id() == file.stat.file_id())
        };
        links.is_some_and(|links| links.iter().any(is_it))
    }
}

/// Linux shows a user's own processes, and root all. A link has the permissions that its file was
/// opened with. None is followed here, since that would hang on a network share that is down.
fn descriptors() -> HashMap<OsString, Vec<PathBuf>> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found = HashMap::<_, Vec<_>>::new();
    for link in entries("/proc".into()).flat_map(|process| entries(process.path().join("fd"))) {
        if link.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o200 != 0)
            && let Some(name) = fs::read_link(link.path()).unwrap_or_default().file_name()
        {
            found.entry(name.to_owned()).or_default().push(link.path());
        }
    }
    found
}
