//! How far a topic's partitions have been read, as their checkpoints hold it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skippr_error::Result;
use skippr_wal::{Checkpoint, Checkpoints, State};

use super::{Mark, Marks, Positions};

/// One partition's checkpoint. Part of the state format.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Offset {
    /// The next offset alone: before the first message, and in a state of format 2.
    Bare(i64),
    Marked {
        next: i64,
        last: Mark,
    },
}

impl Offset {
    pub fn new(next: i64, last: Option<Mark>) -> Self {
        last.map_or(Self::Bare(next), |last| Self::Marked { next, last })
    }

    pub fn next(self) -> i64 {
        let (Self::Bare(next) | Self::Marked { next, .. }) = self;
        next
    }

    pub fn last(self) -> Option<Mark> {
        if let Self::Marked { last, .. } = self { Some(last) } else { None }
    }
}

/// The checkpoint that holds a list of the primary key's fields. Part of the state format.
pub(super) fn key_fields_checkpoint(topic_key: &str) -> String {
    format!("{topic_key}/key")
}

/// What [`Topic::key_fields`](super::Topic::key_fields) has given.
pub fn saved_key_fields(topic_key: &str, checkpoints: &Checkpoints) -> Result<Option<Vec<String>>> {
    checkpoints.get(&key_fields_checkpoint(topic_key)).map(Checkpoint::read).transpose()
}

/// By partition.
pub(super) struct Offsets(pub BTreeMap<i32, Offset>);

impl Offsets {
    pub fn committed(topic_key: &str, state: &State) -> Result<Self> {
        let prefix = format!("{topic_key}/");
        let of_topic = state.checkpoints.range(prefix.clone()..);
        let of_topic = of_topic.map_while(|(key, saved)| Some((key.strip_prefix(&prefix)?, saved)));
        let numbered = of_topic.filter_map(|(number, saved)| Some((number.parse().ok()?, saved)));
        numbered.map(|(number, saved)| Ok((number, saved.read()?))).collect::<Result<_>>().map(Self)
    }

    pub fn positions(&self) -> Positions {
        self.0.iter().map(|(&partition, offset)| (partition, offset.next())).collect()
    }

    pub fn marks(&self) -> Marks {
        self.0.iter().filter_map(|(&partition, offset)| Some((partition, offset.last()?))).collect()
    }
}
