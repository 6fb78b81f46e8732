//! Where the log's objects live.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use tempfile::NamedTempFile;

use crate::{disk, private};

/// The little that the protocol asks of storage, so that a bucket or a table can serve as well as
/// a disk. Keys are `folder/name`. Objects never change, and appear whole or not at all.
pub trait Store: Send + Sync {
    /// Stores `bytes` durably if `key` is free, and says whether it was.
    ///
    /// An error of the kind `TimedOut` means that the object may be there, durably, all the same.
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool>;

    /// As [`Store::put_if_absent`], for an object too large to hold in memory.
    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool>;

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>>;

    /// The object as a local file, since Parquet is not read from start to end.
    fn open(&self, key: &str) -> io::Result<File>;

    /// The names in `folder`, sorted.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;

    /// Succeeds if the object is already gone.
    fn delete(&self, key: &str) -> io::Result<()>;

    /// Where a person finds the object.
    fn locate(&self, key: &str) -> String;

    /// Where another program on this machine can read an object.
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
