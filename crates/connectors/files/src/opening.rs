//! Reads the file that was listed, and no other that rotation has put in its place.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use skippr_connector::adapters::objects::moved;
use skippr_connector::adapters::objects::rotation::Rotation;
use skippr_decode::{Raw, Text};

/// How much of a file's start, and of what was read last, is compared once the file has changed.
const WITNESS_BYTES: usize = 1024;

/// What a listing saw of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stat {
    pub device: u64,
    pub inode: u64,
    /// Inodes are used again at once, so only one with its time of birth names a file.
    pub born: Option<Duration>,
    pub bytes: u64,
    /// In seconds and nanoseconds since 1970.
    pub modified: (i64, i64),
    pub changed: Duration,
}

skippr_wal::pack_fields!(Stat { device, inode, born, bytes, modified, changed });

impl From<&Metadata> for Stat {
    fn from(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            born: metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()),
            bytes: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32),
        }
    }
}

impl Stat {
    pub fn identity(&self) -> Option<String> {
        self.born.map(|born| format!("{}:{}", self.inode, born.as_nanos()))
    }

    pub fn file_id(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

pub(crate) struct ListedFile {
    pub path: PathBuf,
    pub stat: Stat,
    pub listed_at: SystemTime,
}

impl ListedFile {
    /// Ends where the file ends now, so that a busy writer cannot keep a run going for ever.
    pub fn open(&self) -> io::Result<Raw> {
        let file = File::open(&self.path).map_err(|error| {
            if error.kind() == io::ErrorKind::NotFound { moved() } else { error }
        })?;
        let (now, listed) = (Stat::from(&file.metadata()?), &self.stat);
        let is_same = (now.file_id(), now.born) == (listed.file_id(), listed.born);
        if !is_same || now.bytes < listed.bytes || (now != *listed && self.has_new_rotation()) {
            return Err(moved());
        }
        let bytes = TruncationGuard {
            file: file.try_clone()?,
            stat: now,
            at: 0,
            first: Vec::new(),
            last: Vec::new(),
        };
        Ok(Raw { file: Some(file), ..(Box::new(bytes) as Text).into() })
    }

    /// A log that was copied and emptied may have outgrown its old size, and only the copy shows it.
    fn has_new_rotation(&self) -> bool {
        let (Some(folder), Some(name)) = (self.path.parent(), self.path.file_name()) else {
            return false;
        };
        fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
            let is_new = |metadata: Metadata| {
                let stat = Stat::from(&metadata);
                UNIX_EPOCH + stat.born.unwrap_or(stat.changed) >= self.listed_at
            };
            live_name(&entry.path()).is_some_and(|live| *name == *live)
                && entry.metadata().is_ok_and(is_new)
        })
    }
}

/// The name of the file that this one was rotated from, if its own name is that of a rotated file.
pub(crate) fn live_name(path: &Path) -> Option<String> {
    Rotation::of(path.file_name()?.to_str()?).map(|rotation| rotation.live)
}

/// A file's bytes, which fail rather than go on in what was written after a truncation.
struct TruncationGuard {
    file: File,
    /// When it was opened.
    stat: Stat,
    at: u64,
    first: Vec<u8>,
    last: Vec<u8>,
}

impl TruncationGuard {
    fn still_has(&self, bytes: &[u8], offset: u64) -> bool {
        let mut found = vec![0; bytes.len()];
        self.file.read_exact_at(&mut found, offset).is_ok() && found == bytes
    }
}

impl Read for TruncationGuard {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.stat.bytes - self.at).min(out.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut out[..wanted], self.at)?;
        let is_whole = || {
            self.still_has(&self.first, 0)
                && self.still_has(&self.last, self.at - self.last.len() as u64)
        };
        if count == 0
            || (self.at > 0 && Stat::from(&self.file.metadata()?) != self.stat && !is_whole())
        {
            return Err(moved());
        }
        let read = &out[..count];
        self.first.extend(read.iter().take(WITNESS_BYTES - self.first.len()));
        self.last = read[count.saturating_sub(WITNESS_BYTES)..].to_vec();
        self.at += count as u64;
        Ok(count)
    }
}
