//! Local files that survive a power cut and never appear in part.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use tempfile::NamedTempFile;

use crate::private;

/// Creates a folder and any missing parents, and makes their names durable.
pub fn create_folder(path: &Path) -> io::Result<()> {
    create_folder_with(path, &DirBuilder::new())
}

/// `builder` makes the folder itself, and none of its parents.
pub(crate) fn create_folder_with(path: &Path, builder: &DirBuilder) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = parent(path);
    if !parent.exists() {
        create_folder(parent)?;
    }
    match builder.create(path) {
        Err(error) if !path.is_dir() => Err(error),
        _ => sync_folder(parent),
    }
}

/// A hidden file in `folder` that goes when dropped. Only its owner can read it.
pub fn scratch_file(folder: &Path) -> io::Result<NamedTempFile> {
    let create =
        |path: &Path| private::file_options().read(true).write(true).create_new(true).open(path);
    tempfile::Builder::new().make_in(folder, create)
}

/// A file that is synced in the background while it is written, so that the final `fsync` has
/// little to do.
///
/// The caller must flush it: the system reports a write failure to only one `fsync`, which may be a
/// background one.
pub struct EagerFile {
    file: BufWriter<File>,
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl EagerFile {
    const BUFFER_BYTES: usize = 128 << 10;
    const STEP_BYTES: usize = 4 << 20;

    pub fn new(file: File) -> Self {
        Self {
            file: BufWriter::with_capacity(Self::BUFFER_BYTES, file),
            unsynced: 0,
            syncing: None,
        }
    }
}

impl Write for EagerFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= Self::STEP_BYTES
            && self.syncing.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.flush()?;
            let file = self.file.get_ref().try_clone()?;
            (self.syncing, self.unsynced) =
                (Some(thread::Builder::new().spawn(move || file.sync_data())?), 0);
        }
        self.file.write(bytes).inspect(|count| self.unsynced += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.syncing
            .take()
            .map_or(Ok(()), |thread| thread.join().unwrap_or(Err(io::ErrorKind::Other.into())))
    }
}

/// Renames a finished file durably, replacing any file at `to`.
pub fn publish(file: &File, from: &Path, to: &Path) -> io::Result<()> {
    file.sync_all()?;
    fs::rename(from, to)?;
    sync_folder(parent(to))
}

/// Hard-links `original` at `to`, with the mode of `fresh`, a new file in that folder. Returns
/// false if the two differ in owner, group or access lists, or the link cannot be made.
///
/// Both names share the mode. The original stays private because its folder is.
pub fn link_in_place_of(fresh: &File, original: &Path, to: &Path) -> bool {
    let traits = |file: &File| {
        let has_attributes =
            rustix::fs::flistxattr(file, &mut [0u8; 0][..]).is_ok_and(|bytes| bytes > 0);
        file.metadata()
            .ok()
            .filter(|_| !has_attributes)
            .map(|metadata| (metadata.dev(), metadata.uid(), metadata.gid()))
    };
    File::open(original).is_ok_and(|existing| {
        traits(&existing).is_some_and(|found| Some(found) == traits(fresh))
            && existing.set_modified(SystemTime::now()).is_ok()
            && fresh
                .metadata()
                .and_then(|wanted| existing.set_permissions(wanted.permissions()))
                .is_ok()
            && fs::hard_link(original, to).is_ok()
            && existing.sync_all().is_ok()
    })
}

/// Renames a finished file durably, unless `to` exists. Returns whether it did.
pub(crate) fn publish_new(file: NamedTempFile, to: &Path) -> io::Result<bool> {
    file.as_file().sync_all()?;
    match file.persist_noclobber(to) {
        Ok(_) => sync_folder(parent(to)).map(|()| true),
        Err(refusal) if refusal.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(refusal) => Err(refusal.error),
    }
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// The names in a folder, sorted. A missing folder has none.
pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether files could be made in `folder`, once it is created. Writes nothing.
pub fn check_writable(folder: &Path) -> io::Result<()> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !nearest.is_dir() {
        return Err(io::ErrorKind::NotADirectory.into());
    }
    Ok(rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK)?)
}
