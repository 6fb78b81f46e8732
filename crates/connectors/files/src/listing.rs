//! Finds the files of a `File` source.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use skippr_connector::adapters::objects::table_logs::{self, Tables};
use skippr_connector::adapters::objects::{Listing, Object, ObjectAccess, ObjectList};
use skippr_connector::paths::{resolve, spell};
use skippr_error::{Error, ErrorKind, Result};
use skippr_folders::{matches, outputs};

use crate::opening::{ListedFile, Stat, live_name};
use crate::source::FileSource;
use crate::walk::{FileId, Walk, Walked, file_id};
use crate::writers::Writers;

/// File times come from a coarse clock. A write within one tick of the last leaves them the same.
const CLOCK_TICK: Duration = Duration::from_millis(20);

impl FileSource {
    pub(crate) fn walk(&self) -> Result<Listing> {
        let listed_at = SystemTime::now() - CLOCK_TICK;
        let own_metadata = self.own_paths.iter().filter_map(|path| fs::metadata(path).ok());
        let left_out: HashSet<_> = own_metadata.map(|metadata| file_id(&metadata)).collect();
        let mut found = Found::new(self, listed_at);
        let Walked { folders, mut failures } =
            Walk::run(self, &left_out, |(path, stat, is_link)| {
                found.add(path, stat, true, is_link)
            })?;
        let is_listed = |path: &Path| found.objects.contains(&spell(&self.folder, path));
        let mut rotated = self.rotated_files(folders.iter(), is_listed);
        rotated.retain(|(_, stat)| !left_out.contains(&stat.file_id()));
        // A log is missing between its rotation and its next line.
        if rotated.is_empty()
            && let Err(error) = self.require_root()
        {
            // What a file that has gone was holding back, or was renamed to, is still to be seen to.
            let is_gone_file = self.root.extension().is_some()
                && self.root.parent().is_some_and(Path::is_dir)
                && !self.root.exists();
            if !is_gone_file {
                return Err(error);
            }
            failures.push(error);
        }
        let of_rotated = rotated.iter().filter_map(|(path, _)| Some(path.parent()?.to_owned()));
        let tables = self.tables_around(folders.iter().map(|(folder, _)| folder).chain(of_rotated));
        rotated.into_iter().for_each(|(path, stat)| found.add(path, stat, false, true));
        if UNIX_EPOCH + found.last_change + CLOCK_TICK > SystemTime::now() {
            std::thread::sleep(CLOCK_TICK);
        }
        let writers = found.writers.clone();
        let mut listing = Listing { objects: found.into_objects(), failures, ..Listing::default() };
        table_logs::screen(
            &mut listing,
            &tables,
            |key| resolve(&self.folder, key),
            |path| spell(&self.folder, path),
        );
        if self.is_narrowed() {
            let source = self.clone();
            listing.find_renamed = Some(Box::new(move |key, identity| {
                let (path, stat) = source.renamed_file(key, identity)?;
                Some(source.object(ListedFile { path, stat, listed_at }, &writers))
            }));
        }
        listing.lands_repeats = self.selection.lands_repeats;
        let is_below = |sink: &&PathBuf| sink.starts_with(&self.root) && **sink != self.root;
        let sinks: Vec<_> = self
            .other_sinks
            .iter()
            .filter(is_below)
            .map(|sink| spell(&self.folder, sink))
            .collect();
        let patterns = format!("{},{}", self.glob_text, self.selection.include_text);
        outputs::screen(&mut listing, &spell(&self.folder, &self.root), &sinks, &patterns);
        let (folder, root) = (self.folder.clone(), self.root.clone());
        listing.is_gone = Some(Box::new(move |key| {
            let path = folder.join(key);
            // A name that is no UTF-8 is spelled otherwise in its key.
            (path.starts_with(&root) || live_name(&path).is_some_and(|live| root.ends_with(live)))
                && !key.contains("\\x")
                && matches!(path.try_exists(), Ok(false))
        }));
        Ok(listing)
    }

    /// The lake tables that these folders lie in. A file that the source names itself is meant, and
    /// so its folder is not among them.
    fn tables_around(&self, folders: impl Iterator<Item = PathBuf>) -> Tables {
        let (mut tables, mut previous) = (Tables::new(), PathBuf::new());
        for folder in folders.filter(|_| !table_logs::is_in_log(&self.root)) {
            let unseen = folder.ancestors().take_while(|above| !previous.starts_with(above));
            tables.extend(unseen.filter_map(|it| Some((it.into(), table_logs::of_folder(it)?))));
            previous = folder;
        }
        tables
    }

    fn require_root(&self) -> Result<()> {
        let what = || format!("cannot read {}", spell(&self.folder, &self.root));
        match fs::metadata(&self.root) {
            Ok(root) if root.is_dir() || root.is_file() => Ok(()),
            Ok(_) => Err(Error::config(what())
                .cause("it is a pipe or a device, not a file")
                .fix("use the Stdin source, and pipe it to skipprd")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::new(ErrorKind::Retry, what()).cause("it does not exist").fix(format!(
                    "create it, or correct the path at {}; a relative one starts at that file",
                    self.place
                )))
            }
            Err(error) => Err(Error::io(what(), &error)),
        }
    }

    pub(crate) fn below_root<'a>(&self, path: &'a Path) -> &'a Path {
        self.strip_root(path).unwrap_or(path)
    }

    /// This runs several times for each file. A walk spells its paths as the root is spelled, so
    /// bytes can be compared, which is much faster than comparing components.
    fn strip_root<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        match path.as_os_str().as_bytes().strip_prefix(self.root.as_os_str().as_bytes()) {
            Some([b'/', rest @ ..]) => Some(Path::new(OsStr::from_bytes(rest))),
            _ => path.strip_prefix(&self.root).ok(),
        }
    }

    pub(crate) fn matches_patterns(&self, below_root: &Path) -> bool {
        self.pattern.as_ref().is_none_or(|(glob, _)| matches(glob, below_root))
            && self.selection.includes(below_root)
    }

    fn object(&self, file: ListedFile, writers: &Arc<Writers>) -> Object {
        let Stat { inode, born, bytes, modified: (seconds, nanos), changed, .. } = file.stat;
        let (path, choice) = (&file.path, self.selection.version_suffix(&file.path));
        let below_root = self.strip_root(path).filter(|rest| !rest.as_os_str().is_empty());
        let relative = below_root.or(path.file_name().map(Path::new));
        let namespace = relative.and_then(|relative| self.selection.namespace(relative));
        let routing = relative.map(|relative| self.selection.routing(relative)).unwrap_or_default();
        let (key, version) = (
            spell(&self.folder, path),
            format!("{bytes}:{inode}:{seconds}.{nanos}:{}{choice}", changed.as_nanos()),
        );
        let identity = file.stat.identity();
        let ObjectAccess { open, writers } = access(file, writers);
        Object {
            namespace,
            routing,
            identity,
            created: born.map(|born| born.as_nanos() as i64),
            modified: Some(seconds.saturating_mul(1_000_000_000).saturating_add(nanos)),
            writers,
            ..Object::new(key, version, bytes, open)
        }
    }
}

fn access(file: ListedFile, writers: &Arc<Writers>) -> ObjectAccess {
    let (file, writers) = (Arc::new(file), writers.clone());
    let watched = file.clone();
    ObjectAccess {
        open: Arc::new(move || file.open()),
        writers: Some(Arc::new(move |waits| writers.are_at(&watched, waits))),
    }
}

/// The files of a listing so far.
struct Found<'a> {
    source: &'a FileSource,
    listed_at: SystemTime,
    writers: Arc<Writers>,
    objects: ObjectList,
    /// Of each object: its file, whether any other name for that comes first, and its place.
    files: Vec<(FileId, bool, u32)>,
    /// Since 1970.
    last_change: Duration,
}

impl<'a> Found<'a> {
    fn new(source: &'a FileSource, listed_at: SystemTime) -> Self {
        let writers = Arc::new(Writers::default());
        let shared = writers.clone();
        let attach = move |(path, stat)| access(ListedFile { path, stat, listed_at }, &shared);
        let objects = ObjectList::new(attach);
        Self { source, listed_at, writers, objects, files: Vec::new(), last_change: Duration::ZERO }
    }

    fn add(&mut self, path: PathBuf, stat: Stat, is_selected: bool, yields: bool) {
        self.files.push((stat.file_id(), yields, self.objects.len() as u32));
        self.last_change = self.last_change.max(stat.changed);
        let file = ListedFile { path: path.clone(), stat, listed_at: self.listed_at };
        let object = Object { is_selected, ..self.source.object(file, &self.writers) };
        self.objects.push(object, &(path, stat));
    }

    /// A file that is also reached through a link, such as `latest.csv`, is still one file.
    fn into_objects(self) -> ObjectList {
        let Self { mut objects, mut files, .. } = self;
        files.sort_unstable();
        let repeats = files.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        let repeats: HashSet<u32> = repeats.map(|pair| pair[1].2).collect();
        if !repeats.is_empty() {
            objects.retain(|place, _| !repeats.contains(&place));
        }
        objects
    }
}
