//! Where the log's objects live.

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Write};
use std::path::PathBuf;

use tempfile::NamedTempFile;

use crate::{disk, private};

/// The storage that the log needs, kept small so that a bucket or a DynamoDB table serves as well
/// as a disk. Keys are `folder/name`, or a bare name. An object appears whole or not at all, and
/// never changes, though its key may be deleted and used again.
///
/// Writers are fenced through [`Store::put_if_absent`], so it must be atomic across processes and
/// machines. Reads must be strongly consistent: once a put or a delete has returned, every `get`,
/// `open` and `list` shows its effect. Nothing is atomic across keys. The log orders its own calls:
/// a segment before the commit that names it, and a snapshot before the deletion of older records.
///
/// Calls block, come from several threads at once, and cannot be cancelled. A remote store must
/// bound its own waits and retry transient failures itself. After a failed put of a commit, the log
/// commits nothing more until it has been replayed. To give the user a cause and a fix, wrap a
/// [`skippr_error::Error`] in the `io::Error`.
pub trait Store: Send + Sync {
    /// Stores `bytes` if `key` is free, and returns whether it was. `true` means that the object is
    /// durable. Of several writers that race for a key, at most one gets `true`.
    ///
    /// A store that repeats a request may return `false` for an object that its own first try
    /// wrote. An error of the kind `TimedOut` means that the object may be stored, durably, all the
    /// same. In both cases the log reads the key back and compares the bytes. After any other
    /// error, the object may be visible without being durable.
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool>;

    /// As [`Store::put_if_absent`], for an object too large to hold in memory. The caller must have
    /// flushed `file`. A local store renames it, so it must be on that store's file system.
    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool>;

    /// The whole object, or `None` if there is no such key.
    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// As [`Store::get`], for an object that may be too large to hold in memory.
    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read>>> {
        Ok(self.get(key)?.map(|bytes| Box::new(Cursor::new(bytes)) as _))
    }

    /// A new private file, in which to write a large record for [`Store::put_file_if_absent`].
    /// `None` if the store needs all of an object in memory anyway.
    fn scratch_file(&self) -> io::Result<Option<NamedTempFile>> {
        Ok(None)
    }

    /// The object as a local file, since reading Parquet needs seeks. The file stays readable if
    /// the object is then deleted. A missing key is an error of the kind `NotFound`.
    ///
    /// Only segments are opened, so a store that never holds any may always fail.
    fn open(&self, key: &str) -> io::Result<File>;

    /// The names in `folder`, without the folder, sorted by their bytes. A missing folder has none.
    /// An object that is put or deleted during the call may or may not be listed.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;

    /// Succeeds if the object is already gone. A deletion need not be durable: if a crash brings an
    /// old record or segment back, the log ignores it and deletes it later.
    fn delete(&self, key: &str) -> io::Result<()>;

    /// The object's path or URL, for messages. It does no I/O, and the object need not exist.
    /// `locate("")` also identifies the store, so it must be the same in every run.
    fn locate(&self, key: &str) -> String;

    /// A path at which another program can read the object, or `None` if the store is remote. The
    /// object need not exist.
    fn local_path(&self, _key: &str) -> Option<PathBuf> {
        None
    }
}

pub struct LocalStore {
    root: PathBuf,
    scratch: PathBuf,
}

impl LocalStore {
    /// `scratch` is where objects are written aside. It must be on the file system of `root`.
    pub fn new(root: PathBuf, scratch: PathBuf) -> Self {
        Self { root, scratch }
    }
}

impl Store for LocalStore {
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        let mut file = disk::scratch_file(&self.scratch)?;
        file.as_file_mut().write_all(bytes)?;
        self.put_file_if_absent(key, file)
    }

    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool> {
        let path = self.root.join(key);
        private::create_folder(path.parent().unwrap_or(&self.root))?;
        disk::publish_new(file, &path)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.root.join(key)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        }
    }

    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read>>> {
        match self.open(key) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => Ok(Some(Box::new(opened?))),
        }
    }

    fn scratch_file(&self) -> io::Result<Option<NamedTempFile>> {
        disk::scratch_file(&self.scratch).map(Some)
    }

    fn open(&self, key: &str) -> io::Result<File> {
        File::open(self.root.join(key))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        disk::names_in(&self.root.join(folder))
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        match fs::remove_file(self.root.join(key)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn locate(&self, key: &str) -> String {
        self.root.join(key).display().to_string()
    }

    fn local_path(&self, key: &str) -> Option<PathBuf> {
        Some(self.root.join(key))
    }
}
