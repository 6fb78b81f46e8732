//! The log's storage, in memory. Each of its steps can fail.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::{Arc, Mutex};

use skippr_wal::Store;
use tempfile::NamedTempFile;

use crate::faults::Environment;

pub type Objects = Arc<Mutex<BTreeMap<String, Vec<u8>>>>;

/// Other threads get to run only while a segment is written or read. Every other step is taken with
/// the committer's lock held.
pub struct FaultyStore {
    pub environment: Arc<Environment>,
    pub objects: Objects,
}

impl Store for FaultyStore {
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        self.environment.faults.write(key, || {
            let mut objects = self.objects.lock().unwrap();
            !objects.contains_key(key) && objects.insert(key.into(), bytes.into()).is_none()
        })
    }

    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool> {
        let outcome = self.put_if_absent(key, &std::fs::read(file.path())?);
        self.environment.clock.interleave();
        outcome
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.environment.faults.read(key, || self.objects.lock().unwrap().get(key).cloned())
    }

    fn open(&self, key: &str) -> io::Result<File> {
        self.environment.clock.interleave();
        let mut file = tempfile::tempfile()?;
        file.write_all(&self.get(key)?.ok_or(io::ErrorKind::NotFound)?)?;
        file.rewind().map(|()| file)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let name = |key: &String| Some(key.strip_prefix(folder)?[1..].to_owned());
        let names = || self.objects.lock().unwrap().keys().filter_map(name).collect();
        self.environment.faults.read(folder, names)
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        self.environment.faults.write(key, || drop(self.objects.lock().unwrap().remove(key)))
    }

    fn locate(&self, key: &str) -> String {
        key.into()
    }
}
