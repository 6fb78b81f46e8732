//! Commits and snapshots as bytes: a line with the kind, version and checksum, and then JSON.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skippr_error::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::change::Change;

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

    pub fn encode(self, body: &impl Serialize) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(body)
            .map_err(|error| Error::state("cannot encode a record of the log").cause(error))?;
        let header = format!("{} {FORMAT_VERSION} {:016x}\n", self.magic(), xxh3_64(&json));
        Ok([header.as_bytes(), &json].concat())
    }

    pub fn decode<T: DeserializeOwned>(self, bytes: &[u8], place: &str) -> Result<T> {
        let split = bytes.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let (header, json) = (String::from_utf8_lossy(&bytes[..split]), &bytes[split..]);
        let mut words = header.split_whitespace();
        let version = (words.next() == Some(self.magic())).then(|| words.next()?.parse().ok());
        match version.flatten() {
            None => Err(damaged(place, "it does not start as a record of the log does")),
            Some(version) if FORMAT_VERSION < version => {
                Err(Error::state(format!("{place} was written by a newer skipprd"))
                    .cause(format!("its format is {version}, and this one reads {FORMAT_VERSION}"))
                    .fix("upgrade skipprd; nothing was changed"))
            }
            Some(_) if words.next() != Some(&format!("{:016x}", xxh3_64(json))) => {
                Err(damaged(place, "it fails its checksum"))
            }
            Some(_) => serde_json::from_slice(json).map_err(|error| damaged(place, error)),
        }
    }
}

pub(crate) fn damaged(place: &str, cause: impl std::fmt::Display) -> Error {
    Error::state(format!("the write-ahead log is damaged at {place}"))
        .cause(cause)
        .fix("restore the pipeline's state folder from a backup, or move it away to start over")
}
