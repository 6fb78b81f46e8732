//! Goes through the folders of a `File` source, in the order of the names.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::{panic, thread};

use skippr_connector::STACK_BYTES;
use skippr_connector::adapters::objects::is_by_product;
use skippr_connector::paths::spell;
use skippr_error::{Context, Error, Result};
use skippr_folders::{LoadFile, matches};
use skippr_wal::packed::PackedList;

use crate::opening::Stat;
use crate::source::FileSource;

/// How many files the walk hands over at a time.
const BATCH_FILES: usize = 256;

/// A selected file, and whether its name is a link.
type FoundFile = (PathBuf, Stat, bool);

/// A device and an inode.
pub(crate) type FileId = (u64, u64);

pub(crate) fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

pub(crate) struct Walk<'a> {
    source: &'a FileSource,
    /// The pipeline's own files and folders.
    left_out: &'a HashSet<FileId>,
    batch: Vec<FoundFile>,
    batches: SyncSender<Vec<FoundFile>>,
    /// The folders that the walk is in. A link may lead back to one of them.
    ancestors: Vec<FileId>,
    outcome: Walked,
}

#[derive(Default)]
pub(crate) struct Walked {
    /// The folders that have selected files, each after those below it, and with whether one of its
    /// files is a `.log`.
    pub folders: PackedList<(PathBuf, bool)>,
    pub failures: Vec<Error>,
}

impl<'a> Walk<'a> {
    /// Gives each selected file to `found`. The walk mostly waits for the kernel, so it has a thread
    /// of its own.
    pub fn run(
        source: &'a FileSource,
        left_out: &'a HashSet<FileId>,
        found: impl FnMut(FoundFile),
    ) -> Result<Walked> {
        let ((batches, arrivals), (batch, ancestors, outcome)) =
            (sync_channel(16), Default::default());
        let mut walk = Self { source, left_out, batch, batches, ancestors, outcome };
        let run = move || {
            walk.visit(source.root.clone(), false);
            walk.hand_over();
            drop(walk.batches);
            walk.outcome
        };
        thread::scope(|scope| {
            let walker = thread::Builder::new().name("walk".into()).stack_size(STACK_BYTES);
            let walker = walker.spawn_scoped(scope, run).context(|| "cannot start a thread")?;
            arrivals.into_iter().flatten().for_each(found);
            Ok(walker.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
        })
    }

    fn hand_over(&mut self) {
        // It fails only if the other thread has panicked.
        self.batches.send(std::mem::take(&mut self.batch)).ok();
    }

    /// Returns whether `path` is a selected file. Links are followed.
    fn visit(&mut self, path: PathBuf, is_link: bool) -> bool {
        let Some(metadata) = self.unless_failed(&path, fs::metadata(&path)) else { return false };
        let (id, is_root) = (file_id(&metadata), self.ancestors.is_empty());
        let is_left_out = self.left_out.contains(&id);
        if metadata.is_dir() && (is_root || !is_left_out) && !self.ancestors.contains(&id) {
            self.ancestors.push(id);
            self.visit_folder(path);
            self.ancestors.pop();
        } else if metadata.is_file() && !is_left_out && (is_root || self.is_wanted(&path)) {
            self.batch.push((path, Stat::from(&metadata), is_link));
            if self.batch.len() == BATCH_FILES {
                self.hand_over();
            }
            return true;
        }
        false
    }

    fn visit_folder(&mut self, folder: PathBuf) {
        let Some(names) = self.unless_failed(&folder, Names::read(&folder)) else { return };
        let (mut has_files, mut has_log) = (false, false);
        for (name, is_link) in names.iter() {
            let path = folder.join(name);
            if self.may_hold_input(&path, name) && self.visit(path, is_link) {
                has_files = true;
                has_log |= name.as_bytes().ends_with(b".log");
            }
        }
        if has_files {
            self.outcome.folders.push(&(folder, has_log));
        }
    }

    fn may_hold_input(&self, path: &Path, name: &OsStr) -> bool {
        let (source, below_root) = (self.source, self.source.below_root(path));
        let is_beyond_glob = || {
            let pattern = source.pattern.as_ref();
            pattern.is_some_and(|(glob, depth)| {
                self.ancestors.len() >= *depth && !matches(glob, below_root)
            })
        };
        !(is_by_product(&name.to_string_lossy())
            || source.selection.excludes(below_root)
            || is_beyond_glob())
    }

    fn is_wanted(&self, file: &Path) -> bool {
        // A sink may write straight into the source's folder.
        let is_output = LoadFile::parse(&file.file_name().unwrap_or_default().to_string_lossy())
            .is_some()
            && self.source.own_paths.iter().any(|own_path| file.starts_with(own_path));
        !is_output && self.source.matches_patterns(self.source.below_root(file))
    }

    /// A link that leads nowhere, or a file that has just gone, holds no rows to miss.
    fn unless_failed<T>(&mut self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        if let Err(cause) = &outcome
            && cause.kind() != io::ErrorKind::NotFound
        {
            let what = format!("cannot read {}", spell(&self.source.folder, path));
            self.outcome.failures.push(Error::io(what, cause));
        }
        outcome.ok()
    }
}

/// The names in one folder. They share a buffer, since there may be millions.
#[derive(Default)]
struct Names {
    bytes: Vec<u8>,
    /// Each name's start and length, and whether it is a link. Sorted by the names.
    spans: Vec<(u32, u16, bool)>,
}

impl Names {
    fn read(folder: &Path) -> io::Result<Self> {
        let Self { mut bytes, mut spans } = Self::default();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let start = u32::try_from(bytes.len()).map_err(|_| io::ErrorKind::OutOfMemory)?;
            let (name, is_link) =
                (entry.file_name(), entry.file_type().is_ok_and(|it| it.is_symlink()));
            bytes.extend_from_slice(name.as_bytes());
            spans.push((start, name.len() as u16, is_link));
        }
        spans.sort_unstable_by_key(|&(start, length, _)| &bytes[start as usize..][..length.into()]);
        Ok(Self { bytes, spans })
    }

    fn iter(&self) -> impl Iterator<Item = (&OsStr, bool)> {
        self.spans.iter().map(|&(start, length, is_link)| {
            (OsStr::from_bytes(&self.bytes[start as usize..][..length.into()]), is_link)
        })
    }
}
