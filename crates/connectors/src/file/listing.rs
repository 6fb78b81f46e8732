//! Finds the files of a `File` source.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use skippr_engine::{Listing, Object, is_by_product};
use skippr_error::{Error, ErrorKind, Result};
use skippr_formats::Raw;
use walkdir::{DirEntry, WalkDir};

use super::layout::LoadFile;
use super::paths::spell;
use super::selection::matches;
use super::source::FileSource;

/// File times come from a coarse clock. A write within one tick of the last leaves them the same.
const CLOCK_TICK: Duration = Duration::from_millis(20);

impl FileSource {
    pub(super) fn list(&self) -> Result<Listing> {
        self.require_root()?;
        let own: Vec<_> =
            self.own_paths.iter().filter_map(|path| fs::metadata(path).ok()).collect();
        let own: HashSet<_> = own.iter().map(inode).collect();
        let walk = WalkDir::new(&self.root).follow_links(true).sort_by_file_name().into_iter();
        let (mut found, mut listing) = (Vec::new(), Listing::default());
        for entry in
            walk.filter_entry(|entry| entry.depth() == 0 || self.may_hold_input(entry, &own))
        {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((metadata, entry)) => {
                    let is_input = metadata.is_file() && metadata.len() > 0;
                    if is_input && !own.contains(&inode(&metadata)) && self.is_wanted(&entry) {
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
        if found.iter().any(|(_, metadata)| has_just_changed(metadata)) {
            std::thread::sleep(CLOCK_TICK);
        }
        listing.objects =
            found.iter().map(|(entry, metadata)| self.object(entry.path(), metadata)).collect();
        let (folder, root) = (self.folder.clone(), self.root.clone());
        listing.is_gone = Some(Box::new(move |key| {
            let path = folder.join(key);
            // A name that is no UTF-8 is spelled otherwise in its key.
            path.starts_with(&root)
                && !key.contains("\\x")
                && matches!(path.try_exists(), Ok(false))
        }));
        Ok(listing)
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

    fn below_root<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    fn may_hold_input(&self, entry: &DirEntry, own: &HashSet<(u64, u64)>) -> bool {
        let name = entry.file_name().to_string_lossy();
        if is_by_product(&name) || self.selection.excludes(self.below_root(entry.path())) {
            return false;
        }
        let is_beyond_glob = self.pattern.as_ref().is_some_and(|(glob, depth)| {
            entry.depth() >= *depth && !matches(glob, self.below_root(entry.path()))
        });
        let is_own = || entry.metadata().is_ok_and(|folder| own.contains(&inode(&folder)));
        !(is_beyond_glob || entry.file_type().is_dir() && is_own())
    }

    fn is_wanted(&self, file: &DirEntry) -> bool {
        let path = self.below_root(file.path());
        // A sink may write straight into the source's folder.
        let is_output = LoadFile::parse(&file.file_name().to_string_lossy()).is_some()
            && self.own_paths.iter().any(|own| file.path().starts_with(own));
        file.depth() == 0
            || (!is_output
                && self.pattern.as_ref().is_none_or(|(glob, _)| matches(glob, path))
                && self.selection.includes(path))
    }

    /// A link that loops or leads nowhere, or a file that has just gone, holds no rows to miss.
    fn failure(&self, error: &walkdir::Error) -> Option<Error> {
        let cause = error.io_error().filter(|cause| cause.kind() != io::ErrorKind::NotFound)?;
        let path = spell(&self.folder, error.path().unwrap_or(&self.root));
        Some(Error::io(format!("cannot read {path}"), cause))
    }

    fn object(&self, path: &Path, metadata: &Metadata) -> Object {
        // Inodes are used again at once, so only one with its time of birth names a file.
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let (bytes, inode, owned) = (metadata.len(), metadata.ino(), path.to_owned());
        let modified = format!("{}.{}", metadata.mtime(), metadata.mtime_nsec());
        let choice = self.selection.version_suffix(path);
        let own_name = path.file_name().filter(|_| path == self.root).map(Path::new);
        Object {
            key: spell(&self.folder, path),
            namespace: self.selection.namespace(own_name.unwrap_or(self.below_root(path))),
            version: format!(
                "{bytes}:{inode}:{modified}:{}{choice}",
                changed_at(metadata).as_nanos()
            ),
            identity: born.map(|born| format!("{inode}:{}", born.as_nanos())),
            bytes,
            may_grow: true,
            is_remote: false,
            open: Arc::new(move || open(&owned)),
        }
    }
}

/// Ends where the file ends now, so that a busy writer cannot keep a run going for ever.
fn open(path: &Path) -> io::Result<Raw> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    Ok(Raw { bytes: Box::new(file.try_clone()?.take(length)), file: Some(file) })
}

fn inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn changed_at(metadata: &Metadata) -> Duration {
    Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

fn has_just_changed(metadata: &Metadata) -> bool {
    UNIX_EPOCH + changed_at(metadata) + CLOCK_TICK > SystemTime::now()
}
