//! The checkpoints of a listing. All of this is part of the state format.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use skippr_error::{Error, Result};
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints};

use crate::cursor::Spelling;
use crate::job::{Job, Purpose};
use crate::ledger::{Census, Sighting};
use crate::pass::Pass;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// As [`Resource::identity`](crate::resource::Resource::identity) gives them.
    pub place: u32,
    pub filters: u32,
    /// Where the replies have their records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_links: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<CursorProgress>,
    /// The paths that its hashes leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// Its last reading has failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failed: bool,
    /// The records from the floor on, or all if there is no floor: the hash of each, and of its key.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub landed: String,
    /// In their place, if there were too many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
    /// That of its only page, with a hash of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etag: Option<(u64, String)>,
    /// The hash that the parent had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
    /// With a hash of its requests. What it has met is in the checkpoints of the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<(u64, Pass)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CursorProgress {
    pub path: String,
    pub spelling: Spelling,
    /// Every record below this has landed.
    pub floor: i64,
    pub high: i64,
}

impl Progress {
    /// What of it counts. Even a `replace` must know where the records were, or a reply that has
    /// lost them would empty the table.
    pub fn for_job(self, job: &Job) -> Option<Self> {
        let Self { place, filters, has_links, .. } = self;
        let is_reload = job.context.is_some_and(|context| context.reread.is_some());
        match job.purpose {
            Purpose::News => Some(self),
            _ if is_reload => None,
            _ => Some(Self { place, filters, has_links, path: self.path, ..Self::default() }),
        }
    }

    /// Fails if it cannot tell which records of the resource, as the config has it now, have landed.
    /// A merge starts over then.
    pub fn adapted(self, job: &Job) -> Result<Self> {
        let (place, filters) = job.resource.identity(&job.session.client.secrets)?;
        let (is_moved, is_filtered_anew) = (place != self.place, filters != self.filters);
        let path = self.path.clone().filter(|_| !is_moved);
        let Some(cursor) = &self.cursor else { return Ok(Self { place, filters, path, ..self }) };
        let is_same_cursor =
            job.resource.cursor.as_ref().is_some_and(|configured| configured.path == cursor.path);
        let (code, reload) = (format!("moved-{place:08x}"), job.reload());
        let unknown = |cause: &str| {
            Error::config("it is not known which of its records have landed").cause(cause)
        };
        if job.merges() && (is_moved || is_filtered_anew || !is_same_cursor) {
            return Ok(Self { place, filters, ..Self::default() });
        } else if !is_same_cursor {
            return Err(unknown("its cursor has changed").fix(format!(
                "restore `cursor: {}`; or read it again with {reload}",
                cursor.path
            )));
        } else if is_moved && !job.accepted_changes.contains(&code) {
            return Err(unknown(
                "its URL has another host or path than the one that its cursor is of",
            )
            .fix(format!(
                "if it has the same records, set `accept_changes: [{code}]`; or read it \
                    again with {reload}"
            )));
        } else if is_filtered_anew {
            job.session.warn(format!(
                "the request for {} has changed, and goes on from its cursor; for older \
                    records that it now takes in, run {reload}",
                job.namespace
            ));
        }
        Ok(Self { place, filters, path, ..self })
    }
}

/// A listing's checkpoints as the log has them, with all updates that were made since.
pub(crate) struct Saved {
    key: String,
    checkpoints: Checkpoints,
}

/// What the keys of a resource's checkpoints start with.
pub(crate) fn key_prefix(namespace: &str) -> String {
    format!("api:{namespace}/")
}

pub(crate) fn has_listings(namespace: &str, all: &Checkpoints) -> bool {
    all.with_prefix(&key_prefix(namespace)).next().is_some()
}

impl Saved {
    /// Takes those of the listing for one parent out of `all`.
    pub fn take(namespace: &str, parent: u64, all: &mut Checkpoints) -> Self {
        let key = Self::key(namespace, parent);
        let checkpoints = Checkpoints::from_iter(all.with_prefix(&key));
        checkpoints.keys().for_each(|key| drop(all.remove(&key)));
        Self { key, checkpoints }
    }

    fn key(namespace: &str, parent: u64) -> String {
        format!("{}{parent:016x}", key_prefix(namespace))
    }

    pub fn progress(&self) -> Result<Option<Progress>> {
        self.checkpoints.read(&self.key)
    }

    pub fn journal(&self) -> Result<Vec<Sighting>> {
        let mut sightings = Vec::new();
        for (_, block) in self.checkpoints.iter().filter(|(key, _)| *key != self.key) {
            let numbers = unpack(&block.read::<String>()?)?;
            let sighting = |&[hash, key, value, page]: &[u64; 4]| Sighting {
                hash,
                key: Some(key).filter(|key| *key != 0),
                value: value as i64,
                page,
            };
            sightings.extend(numbers.as_chunks().0.iter().map(sighting));
        }
        Ok(sightings)
    }

    /// Listings are read in this order: those that are new, so that a run that was killed goes on
    /// with them, and last those that have failed, so that they hold up no others.
    pub fn turn(namespace: &str, parent: u64, all: &Checkpoints) -> Option<bool> {
        let saved = all.get(&Self::key(namespace, parent))?;
        Some(saved.read::<Progress>().is_ok_and(|progress| progress.has_failed))
    }

    pub fn set_progress(&mut self, progress: &Progress) -> Result<Option<CheckpointUpdate>> {
        Ok(self.set(self.key.clone(), Some(Checkpoint::new(progress)?)))
    }

    /// Each block is a checkpoint of its own, so that a commit does not write the earlier ones again.
    pub fn add_to_journal(&mut self, sightings: &[Sighting]) -> Result<Option<CheckpointUpdate>> {
        let numbers = sightings
            .iter()
            .flat_map(|it| [it.hash, it.key.unwrap_or(0), it.value as u64, it.page]);
        let block = (!sightings.is_empty()).then(|| Checkpoint::new(&pack(numbers))).transpose()?;
        let blocks = self.checkpoints.keys().filter(|key| *key != self.key).count();
        Ok(self.set(format!("{}#{blocks:08}", self.key), block))
    }

    pub fn clear_journal(&mut self) -> Vec<CheckpointUpdate> {
        let blocks: Vec<_> = self.checkpoints.keys().filter(|key| *key != self.key).collect();
        blocks.into_iter().filter_map(|key| self.set(key, None)).collect()
    }

    fn set(&mut self, key: String, to: Option<Checkpoint>) -> Option<CheckpointUpdate> {
        let from = self.checkpoints.replace(&key, to.as_ref());
        (from != to).then_some(CheckpointUpdate { key, from, to })
    }
}

pub(crate) fn pack(numbers: impl IntoIterator<Item = u64>) -> String {
    BASE64_STANDARD_NO_PAD
        .encode(numbers.into_iter().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}

pub(crate) fn unpack(text: &str) -> Result<Vec<u64>> {
    let bytes = BASE64_STANDARD_NO_PAD
        .decode(text)
        .map_err(|cause| Error::state("its checkpoint is damaged").cause(cause))?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}
