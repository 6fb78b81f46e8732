//! How far a topic's partitions have been read, as their checkpoints hold it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skippr_error::Result;
use skippr_wal::Checkpoints;

use super::{KeyEncoding, Mark, Marks, Positions};

/// One partition's checkpoint. Part of the state format.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Offset {
    /// The next offset alone: before the first message, and in a state of format 2.
    Bare(i64),
    /// The partition has given a delete, so a dead letter from before that may be out of date.
    WithDelete {
        next: i64,
        last: Option<Mark>,
        last_delete: i64,
    },
    Marked {
        next: i64,
        last: Mark,
    },
}

impl Offset {
    pub fn new(next: i64, last: Option<Mark>, last_delete: Option<i64>) -> Self {
        match (last, last_delete) {
            (last, Some(last_delete)) => Self::WithDelete { next, last, last_delete },
            (Some(last), None) => Self::Marked { next, last },
            (None, None) => Self::Bare(next),
        }
    }

    pub fn next(self) -> i64 {
        let (Self::Bare(next) | Self::Marked { next, .. } | Self::WithDelete { next, .. }) = self;
        next
    }

    pub fn last(self) -> Option<Mark> {
        match self {
            Self::Bare(_) => None,
            Self::Marked { last, .. } => Some(last),
            Self::WithDelete { last, .. } => last,
        }
    }

    pub fn last_delete(self) -> Option<i64> {
        if let Self::WithDelete { last_delete, .. } = self { Some(last_delete) } else { None }
    }
}

/// The checkpoint that holds a list of the primary key's fields. Part of the state format.
pub(super) fn key_fields_checkpoint(topic_key: &str) -> String {
    format!("{topic_key}/key")
}

/// What [`Topic::key_fields`](super::Topic::key_fields) has given.
pub fn saved_key_fields(topic_key: &str, checkpoints: &Checkpoints) -> Result<Option<Vec<String>>> {
    checkpoints.read(&key_fields_checkpoint(topic_key))
}

/// Each of these checkpoints is there once a key has had its encoding. Part of the state format.
pub(super) fn key_encoding_checkpoints(topic_key: &str) -> [(KeyEncoding, String); 2] {
    [(KeyEncoding::Integer, "integer"), (KeyEncoding::Other, "other")]
        .map(|(encoding, name)| (encoding, format!("{topic_key}/key/{name}")))
}

/// For [`Source::last_deletes`](crate::Source::last_deletes).
pub fn last_deletes(topic_key: &str, checkpoints: &Checkpoints) -> Result<Vec<(String, i64)>> {
    let named = |(partition, offset): (i32, Offset)| {
        Some((format!("{topic_key}/{partition}"), offset.last_delete()?))
    };
    Ok(Offsets::committed(topic_key, checkpoints)?.0.into_iter().filter_map(named).collect())
}

/// By partition.
pub(super) struct Offsets(pub BTreeMap<i32, Offset>);

impl Offsets {
    pub fn committed(topic_key: &str, checkpoints: &Checkpoints) -> Result<Self> {
        let prefix = format!("{topic_key}/");
        let of_topic = checkpoints.with_prefix(&prefix);
        let numbered =
            of_topic.filter_map(|(key, saved)| Some((key[prefix.len()..].parse().ok()?, saved)));
        numbered.map(|(number, saved)| Ok((number, saved.read()?))).collect::<Result<_>>().map(Self)
    }

    pub fn positions(&self) -> Positions {
        self.0.iter().map(|(&partition, offset)| (partition, offset.next())).collect()
    }

    pub fn marks(&self) -> Marks {
        self.0.iter().filter_map(|(&partition, offset)| Some((partition, offset.last()?))).collect()
    }
}
