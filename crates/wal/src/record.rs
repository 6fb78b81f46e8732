//! Commits and snapshots as bytes: a line with the kind, version and checksum, and then JSON.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skippr_error::{Context, Error, Result};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::change::Change;
use crate::packed;

const BUFFER_BYTES: usize = 128 << 10;
/// No first line is longer.
const MAX_HEADER_BYTES: u64 = 256;

/// Covers commits, snapshots, checkpoints and the layout of segments.
pub const FORMAT_VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    pub number: u64,
    /// Makes the bytes differ from any other writer's, even for the same changes.
    pub writer: String,
    pub changes: Vec<Change>,
}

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

    pub fn encode(self, body: &impl Serialize) -> Result<Vec<u8>> {
        let mut bytes = self.header(0).into_bytes();
        let start = bytes.len();
        serde_json::to_writer(&mut bytes, body)
            .map_err(|error| Error::state("cannot encode a record of the log").cause(error))?;
        let header = self.header(xxh3_64(&bytes[start..]));
        bytes[..start].copy_from_slice(header.as_bytes());
        packed::check().map(|()| bytes)
    }

    /// As [`Record::encode`], into an empty file. Returns the first line, and the size.
    pub fn write(
        self,
        body: &impl Serialize,
        file: &NamedTempFile,
        place: &str,
    ) -> Result<(String, usize)> {
        let write = || {
            let mut file = file.as_file();
            file.write_all(self.header(0).as_bytes())?;
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, Checksummed::new(file));
            serde_json::to_writer(&mut out, body)?;
            out.flush()?;
            let header = self.header(out.get_ref().hasher.digest());
            let size = header.len() + out.get_ref().bytes;
            file.write_all_at(header.as_bytes(), 0).map(|()| (header, size))
        };
        let written = write().context(|| format!("cannot write {place}"));
        packed::check().and(written)
    }

    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8], place: &str) -> Result<T> {
        let split = bytes.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let (header, json) = bytes.split_at(split);
        require_checksum(self.checksum_in(header, place)?, xxh3_64(json), place)?;
        serde_json::from_slice(json).map_err(|error| damaged(place, error))
    }

    /// As [`Record::decode`], without holding the bytes in memory. Also returns their count.
    pub fn read<T: DeserializeOwned>(self, input: impl Read, place: &str) -> Result<(T, usize)> {
        let failure = || format!("cannot read {place}");
        let (mut input, mut header) = (BufReader::new(input), Vec::new());
        input.by_ref().take(MAX_HEADER_BYTES).read_until(b'\n', &mut header).context(failure)?;
        let (expected, mut json) = (self.checksum_in(&header, place)?, Checksummed::new(input));
        // The parser takes a byte at a time, which is fast only from a `BufReader` of its own.
        let parsed =
            match serde_json::from_reader(BufReader::with_capacity(BUFFER_BYTES, &mut json)) {
                Err(error) if error.is_io() => return Err(Error::io(failure(), &error.into())),
                parsed => parsed,
            };
        io::copy(&mut json, &mut io::sink()).context(failure)?;
        require_checksum(expected, json.hasher.digest(), place)?;
        Ok((parsed.map_err(|error| damaged(place, error))?, header.len() + json.bytes))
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

fn require_checksum(expected: Option<u64>, found: u64, place: &str) -> Result<()> {
    if expected == Some(found) { Ok(()) } else { Err(damaged(place, "it fails its checksum")) }
}

/// Hashes and counts the bytes that pass through it.
struct Checksummed<T> {
    inner: T,
    hasher: Xxh3Default,
    bytes: usize,
}

impl<T> Checksummed<T> {
    fn new(inner: T) -> Self {
        Self { inner, hasher: Xxh3Default::new(), bytes: 0 }
    }

    fn note(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.bytes += bytes.len();
        bytes.len()
    }
}

impl<T: Read> Read for Checksummed<T> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.inner.read(out).map(|count| self.note(&out[..count]))
    }
}

impl<T: Write> Write for Checksummed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).map(|count| self.note(&bytes[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

pub(crate) fn damaged(place: &str, cause: impl std::fmt::Display) -> Error {
    Error::state(format!("the write-ahead log is damaged at {place}"))
        .cause(cause)
        .fix("restore the pipeline's state folder from a backup, or move it away to start over")
}
