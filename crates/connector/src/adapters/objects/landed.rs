//! The objects' checkpoints as this scan updates them, and the search for content that has already
//! landed.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use skippr_decode::{Samples, prefix};
use skippr_error::Result;
use skippr_wal::{Checkpoint, CheckpointUpdate};

use super::Object;
use super::progress::Progress;
use super::rotation::{Age, Rotation, wanted_name, without_packing};
use skippr_wal::Checkpoints;

/// At most this many files with the same content, or the same former name, are compared.
const MOST_ALIKE: usize = 32;

/// This is ahead of the log by the checkpoint updates that it has handed out, so it must be dropped
/// if their commit is.
pub(super) struct LandedObjects {
    pub checkpoints: Checkpoints,
    /// What the source has listed, and the members of the archives that have been opened.
    listed: HashMap<String, Object>,
    /// The keys of the listed files that were rotated, by their live file.
    rotated: HashMap<String, Vec<String>>,
    /// The checkpoints that this scan has replaced, with their earlier values.
    replaced: Checkpoints,
    /// Covers what had landed before the first search. Files that arrive together never count as
    /// copies of each other.
    index: OnceCell<Index>,
}

#[derive(Default)]
struct Index {
    /// The offsets that earlier scans reached, by the head of the text. Format 2 saved no head, so
    /// there by the file's stem.
    offsets: HashMap<String, BTreeSet<u64>>,
    /// Keys, by the hash at such an offset, or by the start of a skipped file.
    holders: HashMap<String, Vec<String>>,
    /// The keys of renamed files, by the name that they landed under.
    moved: HashMap<String, Vec<String>>,
    newest: Option<i64>,
}

/// Content that has landed, or was skipped.
pub(super) struct KnownContent {
    pub key: String,
    /// The index in [`Progress::contents`]: 0 unless the file of that key has been rewritten since.
    pub place: usize,
    pub content: Progress,
    /// This scan has already updated the checkpoint, so the content cannot be taken from it.
    pub is_outdated: bool,
}

/// The name that a file has apart from rotation and compression.
pub(super) fn stem(key: &str) -> String {
    Rotation::of(key).map_or_else(|| key.into(), |rotation| rotation.live)
}

impl Index {
    fn add(&mut self, key: &str, progress: &Progress) {
        for content in progress.contents() {
            let position = &content.position;
            if content.has_landed() {
                let head = position.head.clone().unwrap_or_else(|| stem(key));
                self.offsets.entry(head).or_default().insert(position.offset);
            }
            let hash = content.skipped.as_ref().map(|skipped| &skipped.start);
            if let Some(hash) = hash.or(content.has_landed().then_some(&position.hash)) {
                self.holders.entry(hash.clone()).or_default().push(key.into());
            }
            self.newest = self.newest.max(content.modified);
        }
        if let Some(name) = &progress.landed_as {
            self.moved.entry(name.clone()).or_default().push(key.into());
        }
    }
}

impl LandedObjects {
    pub fn new(checkpoints: Checkpoints, objects: &[Object]) -> Self {
        let (listed, rotated, replaced, index) = Default::default();
        let mut landed = Self { checkpoints, listed, rotated, replaced, index };
        landed.list(objects);
        landed
    }

    pub fn list(&mut self, objects: &[Object]) {
        for object in objects {
            if let Some(live) = &object.live {
                self.rotated.entry(live.clone()).or_default().push(object.key.clone());
            }
            self.listed.insert(object.key.clone(), object.clone());
        }
    }

    pub fn listed(&self, key: &str) -> Option<&Object> {
        self.listed.get(key)
    }

    pub fn all_listed(&self) -> impl Iterator<Item = &Object> {
        self.listed.values()
    }

    pub fn progress(&self, key: &str) -> Result<Option<Progress>> {
        self.checkpoints.get(key).map(Checkpoint::read).transpose()
    }

    /// The checkpoints of a live file and of the files that were rotated from it.
    pub fn family(&self, live: &str) -> Vec<(String, Progress)> {
        let beside = self.checkpoints.range(live.to_owned()..).map(|(key, _)| key);
        let beside = beside.take_while(|key| key.starts_with(live)).filter(|key| stem(key) == live);
        let keys: BTreeSet<_> =
            beside.chain(self.rotated.get(live).into_iter().flatten()).collect();
        keys.into_iter().filter_map(|key| Some((key.clone(), self.progress(key).ok()??))).collect()
    }

    pub fn set(&mut self, key: &str, progress: Option<&Progress>) -> Result<CheckpointUpdate> {
        let to = progress.map(Checkpoint::new).transpose()?;
        let from = self.put(key, to.clone());
        // Content that has moved must stay in the index, for example for the file that continues
        // it.
        if let Some((index, progress)) = self.index.get_mut().zip(progress)
            && let Some(name) = &progress.landed_as
            && index.moved.get(name).and_then(|keys| keys.last()).is_none_or(|last| last != key)
        {
            index.add(key, progress);
        }
        Ok(CheckpointUpdate { key: key.into(), from, to })
    }

    /// Call it before a key's checkpoint is first updated, so that a copy of the old content is
    /// still recognised.
    pub fn remember(&mut self, key: &str) {
        if let Some(checkpoint) = self.checkpoints.get(key) {
            self.replaced.entry(key.into()).or_insert_with(|| checkpoint.clone());
        }
    }

    /// For content of format 2 that has just got its fingerprint.
    pub fn adopt(&mut self, key: &str, content: &Progress) -> Result<()> {
        self.replaced.insert(key.into(), Checkpoint::new(content)?);
        self.index.get_mut().into_iter().for_each(|index| index.add(key, content));
        Ok(())
    }

    /// The listed files that were rotated from `live`, from the oldest.
    pub fn rotated_from(&self, live: &str) -> &[String] {
        self.rotated.get(live).map_or(&[], Vec::as_slice)
    }

    /// Reverts a checkpoint update that will not be committed.
    pub fn undo(&mut self, moved: CheckpointUpdate) {
        self.put(&moved.key, moved.from);
    }

    fn put(&mut self, key: &str, checkpoint: Option<Checkpoint>) -> Option<Checkpoint> {
        match checkpoint {
            Some(checkpoint) => self.checkpoints.insert(key.into(), checkpoint),
            None => self.checkpoints.remove(key),
        }
    }

    /// Builds the index now, which fixes what counts as having landed before this scan.
    pub fn index_now(&self) {
        self.index();
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            for (key, checkpoint) in &self.checkpoints {
                // Another kind of source may have written this checkpoint.
                checkpoint.read().into_iter().for_each(|progress| index.add(key, &progress));
            }
            index
        })
    }

    /// When the newest file that has been read was last written.
    pub fn newest_modified(&self) -> Option<i64> {
        self.index().newest
    }

    /// The offsets, ascending, at which a text with this start may turn out to equal landed content.
    pub fn offsets_for(&self, object: &Object, start: &[u8]) -> Vec<u64> {
        let offsets = &self.index().offsets;
        if offsets.is_empty() {
            return Vec::new();
        }
        let heads = prefix::heads(start).chain([stem(&object.key)]).chain(object.live.clone());
        let found: BTreeSet<_> = heads.filter_map(|head| offsets.get(&head)).flatten().collect();
        found.into_iter().copied().collect()
    }

    /// The contents that have this hash at their position, or were skipped with this start.
    pub fn find(&self, hash: &str) -> Vec<KnownContent> {
        let is_it = |content: &Progress| match &content.skipped {
            Some(skipped) => skipped.start == hash,
            None => content.has_landed() && content.position.hash == hash,
        };
        let known = |key: &String, checkpoints: &Checkpoints, is_outdated| {
            let progress: Progress = checkpoints.get(key)?.read().ok()?;
            let (place, content) =
                progress.contents().enumerate().find(|(_, content)| is_it(content))?;
            Some(KnownContent { key: key.clone(), place, content: content.clone(), is_outdated })
        };
        let keys = self.index().holders.get(hash).into_iter().flatten().rev().take(MOST_ALIKE);
        keys.filter_map(|key| {
            known(key, &self.checkpoints, false).or_else(|| known(key, &self.replaced, true))
        })
        .collect()
    }

    /// Adds samples of the records that landed from earlier files of this name, since renamed, and
    /// from the file that this one was compressed from.
    pub fn add_samples_of_moved(&self, key: &str, samples: &mut Samples) {
        for (moved, progress) in self.latest(self.index().moved.get(key)) {
            let is_rotated =
                Rotation::of(moved).is_some_and(|rotation| rotation.age != Age::Unknown);
            let add = if is_rotated { Samples::add_rotated } else { Samples::add };
            progress.contents().for_each(|content| add(samples, &content.position.sample));
        }
        let unpacked = without_packing(key);
        if let Some(progress) =
            self.progress(unpacked).ok().flatten().filter(|_| self.listed(unpacked).is_none())
        {
            progress.contents().for_each(|content| samples.add(&content.position.sample));
        }
    }

    /// Adds samples from other downloads of the same export: for `export (1).csv`, those of
    /// `export.csv` and `export (2).csv`.
    pub fn add_samples_of_downloads(&self, object: &Object, samples: &mut Samples) {
        let name @ (stem, ending) = wanted_name(&object.key);
        let numbered = [" (", "("].into_iter().flat_map(|mark| {
            let start = format!("{stem}{mark}");
            self.checkpoints
                .range(start.clone()..)
                .take_while(move |(key, _)| key.starts_with(&start))
        });
        let all = numbered.chain(self.checkpoints.get_key_value(&format!("{stem}{ending}")));
        let others = all.filter(|(key, _)| **key != object.key && wanted_name(key) == name);
        for progress in others.filter_map(|(_, checkpoint)| checkpoint.read::<Progress>().ok()) {
            let sample = &progress.position.sample;
            if sample.is_of_many_records() && progress.namespace == object.namespace {
                samples.add(sample);
            }
        }
    }

    fn latest<'a>(
        &'a self,
        keys: Option<&'a Vec<String>>,
    ) -> impl Iterator<Item = (&'a String, Progress)> {
        let keys = keys.into_iter().flatten().rev().take(MOST_ALIKE);
        keys.filter_map(|key| Some((key, self.progress(key).ok()??)))
    }

    /// Moves content, with its former contents, from the key that had it to `new_key`.
    pub fn take(
        &mut self,
        known: KnownContent,
        new_key: &str,
    ) -> Result<(Progress, CheckpointUpdate)> {
        let KnownContent { key, place, mut content, .. } = known;
        self.remember(&key);
        let mut rest = self.progress(&key)?.filter(|_| place > 0);
        if let Some(rest) = &mut rest {
            rest.former.remove(place - 1);
            // The content's rows stay under the old key, since they cannot be told from the others.
            rest.is_untracked = true;
            content.is_untracked = true;
        }
        if key != new_key {
            content.note_move(&key, new_key);
        }
        Ok((content, self.set(&key, rest.as_ref())?))
    }
}
