//! A store in a bucket, by conditional writes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use skippr_aws::{Bucket, Overwrite};
use skippr_error::Error;
use skippr_wal::Store;
use tempfile::{NamedTempFile, TempPath};

use super::in_doubt;
use crate::s3::spooled;

const RECENT_BYTES: u64 = 512 << 20;
const RECENT_FILES: usize = 256;
/// A smaller record is read with one request.
const START_BYTES: usize = 2 << 20;

pub(super) struct BucketStore {
    bucket: Bucket,
    prefix: String,
    scratch: PathBuf,
    /// The latest uploads by key and size, which delivery would otherwise download at once.
    recent: Mutex<VecDeque<(String, u64, TempPath)>>,
    honours_conditions: AtomicBool,
}

impl BucketStore {
    pub fn new(bucket: Bucket, prefix: String, scratch: PathBuf) -> Self {
        Self {
            bucket,
            prefix,
            scratch,
            recent: Mutex::default(),
            honours_conditions: AtomicBool::new(false),
        }
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn recent(&self) -> MutexGuard<'_, VecDeque<(String, u64, TempPath)>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Some S3-compatible stores overwrite in silence, and so could fence no writer.
    fn require_conditions(&self) -> io::Result<()> {
        let put = || self.bucket.put(&self.key("probe"), b"\n", Overwrite::Never);
        if !self.honours_conditions.load(Ordering::Relaxed) && put()? && put()? {
            return Err(io::Error::other(
                Error::config(format!("cannot keep state in {}", self.locate("")))
                    .cause("that store ignores If-None-Match, so two writers could both commit")
                    .fix("upgrade it, or keep state in S3 or on local disk"),
            ));
        }
        self.honours_conditions.store(true, Ordering::Relaxed);
        Ok(())
    }
}

impl Store for BucketStore {
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        self.require_conditions()?;
        self.bucket.put(&self.key(key), bytes, Overwrite::Never).map_err(in_doubt)
    }

    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool> {
        let is_stored = self
            .bucket
            .put_file(&self.key(key), file.as_file(), Overwrite::Never)
            .map_err(in_doubt)?;
        let (bytes, mut recent) = (file.as_file().metadata()?.len(), self.recent());
        recent.extend(is_stored.then(|| (key.into(), bytes, file.into_temp_path())));
        while recent.len() > RECENT_FILES
            || recent.iter().map(|(_, bytes, _)| bytes).sum::<u64>() > RECENT_BYTES
        {
            recent.pop_front();
        }
        Ok(is_stored)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(self.bucket.get(&self.key(key))?)
    }

    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read>>> {
        let Some(start) = self.bucket.get_start(&self.key(key), START_BYTES)? else {
            return Ok(None);
        };
        if start.len() != START_BYTES {
            return Ok(Some(Box::new(Cursor::new(start))));
        }
        let Some(entry) = self.bucket.find(&self.key(key))? else { return Ok(None) };
        Ok(Some(Box::new(self.bucket.download(entry)?)))
    }

    fn scratch_file(&self) -> io::Result<Option<NamedTempFile>> {
        skippr_wal::private::create_folder(&self.scratch)?;
        skippr_wal::disk::scratch_file(&self.scratch).map(Some)
    }

    fn open(&self, key: &str) -> io::Result<File> {
        if let Some(Ok(file)) = self
            .recent()
            .iter()
            .find(|(uploaded, ..)| uploaded == key)
            .map(|(.., path)| File::open(path))
        {
            return Ok(file);
        }
        let entry = self.bucket.find(&self.key(key))?.ok_or(io::ErrorKind::NotFound)?;
        skippr_wal::private::create_folder(&self.scratch)?;
        spooled(self.bucket.download(entry)?, &self.scratch)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = self.key(&format!("{folder}/"));
        let entries = self.bucket.list(&prefix, None)?;
        Ok(entries
            .iter()
            .filter_map(|entry| entry.key.strip_prefix(&prefix))
            .map(Into::into)
            .collect())
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        self.recent().retain(|(uploaded, ..)| uploaded != key);
        Ok(self.bucket.delete(&self.key(key))?)
    }

    fn locate(&self, key: &str) -> String {
        self.bucket.uri(&self.key(key))
    }
}
