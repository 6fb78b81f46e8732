//! A table's files on this machine, which appear whole and have the mode that the umask gives.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use skippr_wal::disk;
use tempfile::NamedTempFile;

const MODE: u32 = 0o666;

/// A file that is being written, and that readers cannot find yet.
enum PendingFile {
    /// A kill leaves nothing of this kind behind.
    #[cfg(target_os = "linux")]
    Unnamed(File),
    Hidden(NamedTempFile),
}

impl PendingFile {
    fn beside(path: &Path) -> io::Result<Self> {
        let folder = folder_of(path);
        disk::create_folder(folder)?;
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{Mode, OFlags, open};
            let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
            if Path::new("/proc/self/fd").exists()
                && let Ok(file) = open(folder, flags, Mode::from_raw_mode(MODE))
            {
                return Ok(Self::Unnamed(file.into()));
            }
        }
        hidden_file(folder).map(Self::Hidden)
    }

    fn file(&self) -> &File {
        match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(file) => file,
            Self::Hidden(file) => file.as_file(),
        }
    }

    /// Makes it durable at `path`, unless that name is taken. Returns whether it did.
    fn publish(self, path: &Path) -> io::Result<bool> {
        self.file().sync_all()?;
        let named = match self {
            #[cfg(target_os = "linux")]
            Self::Unnamed(file) => {
                use rustix::fs::{AtFlags, CWD, linkat};
                let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
                linkat(CWD, link, CWD, path, AtFlags::SYMLINK_FOLLOW).map_err(io::Error::from)
            }
            Self::Hidden(file) => file.persist_noclobber(path).map(drop).map_err(io::Error::from),
        };
        match named {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            named => named.and_then(|()| disk::sync_folder(folder_of(path))).map(|()| true),
        }
    }
}

fn hidden_file(folder: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.suffix(".partial").permissions(Permissions::from_mode(MODE)).tempfile_in(folder)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// `None` in place of the error that there is no such file.
pub(super) fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(super) fn read_range(path: &Path, range: Range<u64>) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    // The range may come from damaged metadata, and must not decide alone how much is allocated.
    if range.end > file.metadata()?.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

pub(super) fn create(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let pending = PendingFile::beside(path)?;
    pending.file().write_all(bytes)?;
    pending.publish(path)
}

pub(super) fn store(path: &Path, mut file: &File, original: Option<&Path>) -> io::Result<()> {
    let pending = PendingFile::beside(path)?;
    // An earlier try may have left a file here.
    if_found(fs::remove_file(path))?;
    if original.is_some_and(|original| disk::link_in_place_of(pending.file(), original, path)) {
        return disk::sync_folder(folder_of(path));
    }
    file.rewind()?;
    io::copy(&mut file, &mut pending.file())?;
    match pending.publish(path)? {
        true => Ok(()),
        false => Err(io::ErrorKind::AlreadyExists.into()),
    }
}

/// Replaces a file in one step, which a power cut may undo.
pub(super) fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = hidden_file(folder_of(path))?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

/// The sorted names in `folder` that start with `prefix`: those of folders, or else those of files.
pub(super) fn list(folder: &Path, prefix: &str, wants_folders: bool) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let Ok(name) = entry.file_name().into_string() else { continue };
        let is_folder = || match entry.file_type() {
            Ok(kind) if !kind.is_symlink() => kind.is_dir(),
            _ => entry.path().is_dir(),
        };
        if name.starts_with(prefix) && is_folder() == wants_folders {
            names.push(name);
        }
    }
    names.sort();
    Ok(names)
}
