//! Commits and snapshots as bytes: a line with the kind, version and checksum, and then JSON.

use std::io::{self, BufReader, Read, Seek, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skippr_error::{Context, Error, Result};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::packed;
use crate::store::Store;

/// A larger record is written through a file. The tests take less, so that theirs are.
const MAX_BYTES_WRITTEN_AT_ONCE: usize = if cfg!(test) { 4 << 10 } else { 1 << 20 };
/// A larger record is parsed as it comes, which is slower.
const MAX_BYTES_READ_AT_ONCE: u64 = if cfg!(test) { 8 << 10 } else { 48 << 20 };

/// Covers commits, snapshots, checkpoints and the layout of segments.
pub const FORMAT_VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot<S> {
    /// The last commit that the state includes.
    pub number: u64,
    pub state: S,
}

#[derive(Clone, Copy)]
pub(crate) enum Record {
    Commit,
    Snapshot,
}

impl Record {
    pub fn folder(self) -> &'static str {
        match self {
            Record::Commit => "commits",
            Record::Snapshot => "snapshots",
        }
    }

    fn magic(self) -> &'static str {
        match self {
            Record::Commit => "skippr-commit",
            Record::Snapshot => "skippr-snapshot",
        }
    }

    pub fn key(self, number: u64) -> String {
        format!("{}/{number:020}", self.folder())
    }

    fn header(self, checksum: u64) -> String {
        format!("{} {FORMAT_VERSION} {checksum:016x}\n", self.magic())
    }

    /// Makes the record of this number ready for `store`.
    pub fn encode(self, number: u64, body: &impl Serialize, store: &dyn Store) -> Result<Encoded> {
        let key = self.key(number);
        let encode = || {
            let (bytes, header_bytes) = (self.header(0).into_bytes(), self.header(0).len());
            let (hasher, file, file_bytes) = (Xxh3Default::new(), None, 0);
            let store = Some(store);
            let mut out =
                Encoder { store, bytes, unhashed: header_bytes, hasher, file, file_bytes };
            serde_json::to_writer(&mut out, body)?;
            out.finish(self)
        };
        let encoded = encode().context(|| format!("cannot write {}", store.locate(&key)));
        let (size, content) = packed::check().and(encoded)?;
        Ok(Encoded { key, size, content })
    }

    /// The record of this number with its size, or `None` if the store does not have it.
    pub fn read<T: DeserializeOwned>(
        self,
        number: u64,
        store: &dyn Store,
    ) -> Result<Option<(T, usize)>> {
        let place = &store.locate(&self.key(number));
        let failure = || format!("cannot read {place}");
        let Some(mut input) = store.read(&self.key(number)).context(failure)? else {
            return Ok(None);
        };
        let mut start = Vec::new();
        input.by_ref().take(MAX_BYTES_READ_AT_ONCE).read_to_end(&mut start).context(failure)?;
        let split = start.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let (header, json) = start.split_at(split);
        let expected = self.checksum_in(header, place)?;
        let (parsed, checksum, size) = if (start.len() as u64) < MAX_BYTES_READ_AT_ONCE {
            (serde_json::from_slice(json), xxh3_64(json), start.len())
        } else {
            let mut all =
                Checksummed { input: json.chain(input), hasher: Xxh3Default::new(), bytes: split };
            // The parser takes a byte at a time, which is fast only from a `BufReader` of its own.
            let parsed = match serde_json::from_reader(BufReader::new(&mut all)) {
                Err(error) if error.is_io() => return Err(Error::io(failure(), &error.into())),
                parsed => parsed,
            };
            io::copy(&mut all, &mut io::sink()).context(failure)?;
            (parsed, all.hasher.digest(), all.bytes)
        };
        if expected != Some(checksum) {
            return Err(damaged(place, "it fails its checksum"));
        }
        packed::check()?;
        Ok(Some((parsed.map_err(|error| damaged(place, error))?, size)))
    }

    /// Fails unless `header` is the first line of such a record, in a format that can be read.
    fn checksum_in(self, header: &[u8], place: &str) -> Result<Option<u64>> {
        let header = String::from_utf8_lossy(header);
        let mut words = header.split_whitespace();
        let version = (words.next() == Some(self.magic())).then(|| words.next()?.parse().ok());
        match version.flatten() {
            None => Err(damaged(place, "it does not start as a record of the log does")),
            Some(version) if FORMAT_VERSION < version => {
                Err(Error::state(format!("{place} was written by a newer skipprd"))
                    .cause(format!("its format is {version}, and this one reads {FORMAT_VERSION}"))
                    .fix("upgrade skipprd; nothing was changed"))
            }
            Some(_) => Ok(words.next().and_then(|word| u64::from_str_radix(word, 16).ok())),
        }
    }
}

/// A record that is ready to be stored.
pub(crate) struct Encoded {
    key: String,
    pub size: usize,
    content: Content,
}

enum Content {
    Bytes(Vec<u8>),
    /// With its first line.
    File(NamedTempFile, String),
}

impl Encoded {
    /// Whether its key now holds this record. A put that timed out or was repeated may have succeeded.
    pub fn put(self, store: &dyn Store) -> Result<bool> {
        let Self { key, content, .. } = self;
        let (put, start) = match content {
            Content::Bytes(bytes) => (store.put_if_absent(&key, &bytes), bytes),
            // The first line has the checksum of the rest.
            Content::File(file, header) => (store.put_file_if_absent(&key, file), header.into()),
        };
        let is_there = || {
            let (Some(stored), mut found) = (store.read(&key)?, Vec::new()) else {
                return Ok(false);
            };
            stored.take(start.len() as u64).read_to_end(&mut found).map(|_| found == start)
        };
        match put {
            Ok(false) => is_there(),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                is_there().and_then(|there| if there { Ok(true) } else { Err(error) })
            }
            other => other,
        }
        .context(|| format!("cannot write {}", store.locate(&key)))
    }
}

/// Gathers a record in memory, and moves it to a file whenever that has grown large.
struct Encoder<'a> {
    /// `None` once it has shown that it has no scratch files.
    store: Option<&'a dyn Store>,
    bytes: Vec<u8>,
    /// How many of the first `bytes` are the first line, which the checksum does not cover.
    unhashed: usize,
    /// Of what is in the file.
    hasher: Xxh3Default,
    file: Option<NamedTempFile>,
    file_bytes: usize,
}

impl Encoder<'_> {
    #[cold]
    fn move_to_file(&mut self) -> io::Result<()> {
        if let (Some(store), None) = (self.store, &self.file) {
            self.file = store.scratch_file()?;
        }
        let Some(file) = &mut self.file else {
            self.store = None;
            return Ok(());
        };
        file.write_all(&self.bytes)?;
        self.hasher.update(&self.bytes[std::mem::take(&mut self.unhashed)..]);
        self.file_bytes += self.bytes.len();
        self.bytes.clear();
        Ok(())
    }

    /// Fills in the checksum. Also returns the size.
    fn finish(mut self, kind: Record) -> io::Result<(usize, Content)> {
        self.hasher.update(&self.bytes[self.unhashed..]);
        let (header, size) =
            (kind.header(self.hasher.digest()), self.file_bytes + self.bytes.len());
        let Some(mut file) = self.file else {
            self.bytes[..header.len()].copy_from_slice(header.as_bytes());
            return Ok((size, Content::Bytes(self.bytes)));
        };
        file.write_all(&self.bytes)?;
        file.rewind()?;
        file.write_all(header.as_bytes()).map(|()| (size, Content::File(file, header)))
    }
}

impl Write for Encoder<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > MAX_BYTES_WRITTEN_AT_ONCE && self.store.is_some() {
            self.move_to_file()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hashes and counts the bytes that are read through it.
struct Checksummed<T> {
    input: T,
    hasher: Xxh3Default,
    bytes: usize,
}

impl<T: Read> Read for Checksummed<T> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(out)?;
        self.hasher.update(&out[..count]);
        self.bytes += count;
        Ok(count)
    }
}

pub(crate) fn damaged(place: &str, cause: impl std::fmt::Display) -> Error {
    Error::state(format!("the write-ahead log is damaged at {place}"))
        .cause(cause)
        .fix("restore the pipeline's state folder from a backup, or move it away to start over")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::LocalStore;

    #[test]
    fn record_of_any_size_is_stored_once_and_checked() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path().into(), folder.path().into());
        let read = |number| Record::Commit.read::<Vec<u64>>(number, &store);
        for count in [0, 10, 1500, 20_000] {
            assert!(read(count).unwrap().is_none());
            let put = |body: &[u64]| Record::Commit.encode(count, &body, &store)?.put(&store);
            let (body, other) = (Vec::from_iter(0..count), Vec::from_iter(0..=count));
            assert_eq!([&body, &body, &other].map(|it| put(it).unwrap()), [true, true, false]);

            let (path, json) = (
                folder.path().join(Record::Commit.key(count)),
                serde_json::to_string(&body).unwrap(),
            );
            let expected = format!("skippr-commit 3 {:016x}\n{json}", xxh3_64(json.as_bytes()));
            assert_eq!(std::fs::read_to_string(&path).unwrap(), expected);
            assert_eq!(read(count).unwrap(), Some((body, expected.len())));

            for damage in [expected.replace(']', " ]"), expected.replace(']', "")] {
                std::fs::write(&path, damage).unwrap();
                assert!(read(count).unwrap_err().summary().contains("it fails its checksum"));
            }
        }
    }
}
