//! Finds the files of a `File` source.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use skippr_connector::adapters::objects::table_logs::{self, Tables};
use skippr_connector::adapters::objects::{Listing, Object, is_by_product};
use skippr_connector::paths::{resolve, spell};
use skippr_error::{Error, ErrorKind, Result};
use skippr_folders::{LoadFile, matches, outputs};
use walkdir::{DirEntry, WalkDir};

use crate::opening::{ListedFile, Stat, live_name};
use crate::source::FileSource;
use crate::writers::Writers;

/// File times come from a coarse clock. A write within one tick of the last leaves them the same.
const CLOCK_TICK: Duration = Duration::from_millis(20);

impl FileSource {
    pub(crate) fn walk(&self) -> Result<Listing> {
        let listed_at = SystemTime::now() - CLOCK_TICK;
        let own_metadata: Vec<_> =
            self.own_paths.iter().filter_map(|path| fs::metadata(path).ok()).collect();
        let own_inodes: HashSet<_> = own_metadata.iter().map(inode).collect();
        let walk = WalkDir::new(&self.root).follow_links(true).sort_by_file_name().into_iter();
        let (mut found, mut listing) = (Vec::new(), Listing::default());
        for entry in
            walk.filter_entry(|entry| entry.depth() == 0 || self.may_hold_input(entry, &own_inodes))
        {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((metadata, entry)) => {
                    if metadata.is_file()
                        && !own_inodes.contains(&inode(&metadata))
                        && self.is_wanted(&entry)
                    {
                        found.push((entry, metadata));
                    }
                }
                Err(error) => listing.failures.extend(self.failure(&error)),
            }
        }
        // A file that is also reached through a link, such as `latest.csv`, is still one file.
        let direct = found.iter().filter(|(entry, _)| !entry.path_is_symlink());
        let direct: HashSet<_> = direct.map(|(_, metadata)| inode(metadata)).collect();
        let mut seen = HashSet::new();
        found.retain(|(entry, metadata)| {
            !(entry.path_is_symlink() && direct.contains(&inode(metadata)))
                && seen.insert(inode(metadata))
        });
        let mut files: Vec<_> = found
            .into_iter()
            .map(|(entry, metadata)| (entry.into_path(), Stat::from(&metadata)))
            .collect();
        let (selected, mut rotated) = (files.len(), self.rotated_files(&files));
        rotated.retain(|(_, stat)| {
            !own_inodes.contains(&stat.file_id()) && seen.insert(stat.file_id())
        });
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
            listing.failures.push(error);
        }
        files.append(&mut rotated);
        if files.iter().any(|(_, stat)| UNIX_EPOCH + stat.changed + CLOCK_TICK > SystemTime::now())
        {
            std::thread::sleep(CLOCK_TICK);
        }
        let tables = self.tables_around(files.iter().map(|(path, _)| &**path));
        let writers = Arc::new(Writers::default());
        let object = |(place, (path, stat))| Object {
            is_selected: place < selected,
            ..self.object(ListedFile { path, stat, listed_at }, &writers)
        };
        listing.objects = files.into_iter().enumerate().map(object).collect();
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

    /// The lake tables that the files lie in. A file that the source names itself is meant.
    fn tables_around<'a>(&self, files: impl Iterator<Item = &'a Path>) -> Tables {
        if table_logs::is_in_log(&self.root) {
            return Tables::new();
        }
        let files = files.filter(|file| *file != self.root);
        let parents: HashSet<&Path> = files.filter_map(Path::parent).collect();
        let folders: HashSet<&Path> = parents.into_iter().flat_map(Path::ancestors).collect();
        folders
            .into_iter()
            .filter_map(|folder| Some((folder.into(), table_logs::of_folder(folder)?)))
            .collect()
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

    fn may_hold_input(&self, entry: &DirEntry, own_inodes: &HashSet<(u64, u64)>) -> bool {
        let name = entry.file_name().to_string_lossy();
        if is_by_product(&name) || self.selection.excludes(self.below_root(entry.path())) {
            return false;
        }
        let is_beyond_glob = self.pattern.as_ref().is_some_and(|(glob, depth)| {
            entry.depth() >= *depth && !matches(glob, self.below_root(entry.path()))
        });
        let is_own = || entry.metadata().is_ok_and(|folder| own_inodes.contains(&inode(&folder)));
        !(is_beyond_glob || entry.file_type().is_dir() && is_own())
    }

    fn is_wanted(&self, file: &DirEntry) -> bool {
        let path = self.below_root(file.path());
        // A sink may write straight into the source's folder.
        let is_output = LoadFile::parse(&file.file_name().to_string_lossy()).is_some()
            && self.own_paths.iter().any(|own_path| file.path().starts_with(own_path));
        file.depth() == 0 || (!is_output && self.matches_patterns(path))
    }

    pub(crate) fn matches_patterns(&self, below_root: &Path) -> bool {
        self.pattern.as_ref().is_none_or(|(glob, _)| matches(glob, below_root))
            && self.selection.includes(below_root)
    }

    /// A link that loops or leads nowhere, or a file that has just gone, holds no rows to miss.
    fn failure(&self, error: &walkdir::Error) -> Option<Error> {
        let cause = error.io_error().filter(|cause| cause.kind() != io::ErrorKind::NotFound)?;
        let path = spell(&self.folder, error.path().unwrap_or(&self.root));
        Some(Error::io(format!("cannot read {path}"), cause))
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
        let (file, writers) = (Arc::new(file), writers.clone());
        let watched = file.clone();
        Object {
            namespace,
            routing,
            identity,
            created: born.map(|born| born.as_nanos() as i64),
            modified: Some(seconds.saturating_mul(1_000_000_000).saturating_add(nanos)),
            writers: Some(Arc::new(move |waits| writers.are_at(&watched, waits))),
            ..Object::new(key, version, bytes, Arc::new(move || file.open()))
        }
    }
}

fn inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}
