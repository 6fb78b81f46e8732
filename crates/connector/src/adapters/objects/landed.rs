//! The objects' checkpoints as this scan updates them, and the search for content that has already
//! landed.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use skippr_decode::{Samples, prefix};
use skippr_error::Result;
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints};

use super::content_index::ContentIndex;
use super::progress::Progress;
use super::rotation::{Age, Rotation, wanted_name, without_packing};
use super::{Object, ObjectList};

/// At most this many files with the same content, or the same former name, are compared.
const MOST_ALIKE: usize = 32;

/// This is ahead of the log by the checkpoint updates that it has handed out, so it must be dropped
/// if their commit is.
pub(super) struct LandedObjects {
    pub checkpoints: Checkpoints,
    listed: ObjectList,
    /// The members of the archives that have been opened.
    members: HashMap<String, Object>,
    /// The keys of the listed files that were rotated, by their live file.
    rotated: HashMap<String, Vec<String>>,
    /// The checkpoints that this scan has replaced, with their earlier values.
    replaced: Checkpoints,
    /// Covers what had landed before the first search. Files that arrive together never count as
    /// copies of each other.
    index: OnceCell<ContentIndex>,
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

impl LandedObjects {
    pub fn new(checkpoints: Checkpoints, listed: ObjectList) -> Self {
        let (members, rotated, replaced, index) = Default::default();
        let mut landed = Self { checkpoints, listed, members, rotated, replaced, index };
        landed.listed.iter().for_each(|object| landed.note_if_rotated(&object));
        landed
    }

    pub fn list_members(&mut self, members: &[Object]) {
        for member in members {
            self.note_if_rotated(member);
            self.members.insert(member.key.clone(), member.clone());
        }
    }

    fn note_if_rotated(&mut self, object: &Object) {
        if let Some(live) = &object.live {
            self.rotated.entry(live.clone()).or_default().push(object.key.clone());
        }
    }

    pub fn listed(&self, key: &str) -> Option<Object> {
        self.members.get(key).cloned().or_else(|| self.listed.get(key))
    }

    pub fn all_listed(&self) -> impl Iterator<Item = Object> {
        self.listed.iter().chain(self.members.values().cloned())
    }

    pub fn progress(&self, key: &str) -> Result<Option<Progress>> {
        self.checkpoints.read(key)
    }

    /// The checkpoints of a live file and of the files that were rotated from it.
    pub fn family(&self, live: &str) -> Vec<(String, Progress)> {
        let beside = self.checkpoints.with_prefix(live).map(|(key, _)| key);
        let beside = beside.filter(|key| stem(key) == live);
        let keys: BTreeSet<_> = beside.chain(self.rotated_from(live).iter().cloned()).collect();
        keys.into_iter().filter_map(|key| Some((key.clone(), self.progress(&key).ok()??))).collect()
    }

    pub fn set(&mut self, key: &str, progress: Option<&Progress>) -> Result<CheckpointUpdate> {
        let to = progress.map(Checkpoint::new).transpose()?;
        let from = self.checkpoints.replace(key, to.as_ref());
        // Content that has moved must stay in the index, for example for the file that continues
        // it.
        if let Some((index, progress)) = self.index.get_mut().zip(progress)
            && let Some(name) = &progress.landed_as
            && index.moved_from(name).next().is_none_or(|last| last != key)
        {
            index.add(key, progress);
        }
        Ok(CheckpointUpdate { key: key.into(), from, to })
    }

    /// Call it before a key's checkpoint is first updated, so that a copy of the old content is
    /// still recognised.
    pub fn remember(&mut self, key: &str) {
        if let Some(checkpoint) = self.checkpoints.get(key)
            && !self.replaced.contains_key(key)
        {
            self.replaced.insert(key, &checkpoint);
        }
    }

    /// For content of format 2 that has just got its fingerprint.
    pub fn adopt(&mut self, key: &str, content: &Progress) -> Result<()> {
        self.replaced.insert(key, &Checkpoint::new(content)?);
        self.index.get_mut().into_iter().for_each(|index| index.add(key, content));
        Ok(())
    }

    /// The listed files that were rotated from `live`, from the oldest.
    pub fn rotated_from(&self, live: &str) -> &[String] {
        self.rotated.get(live).map_or(&[], Vec::as_slice)
    }

    /// Reverts a checkpoint update that will not be committed.
    pub fn undo(&mut self, moved: CheckpointUpdate) {
        self.checkpoints.replace(&moved.key, moved.from.as_ref());
    }

    /// Builds the index now, which fixes what counts as having landed before this scan.
    pub fn index_now(&self) {
        self.index();
    }

    fn index(&self) -> &ContentIndex {
        self.index.get_or_init(|| ContentIndex::of(&self.checkpoints))
    }

    /// When the newest file that has been read was last written.
    pub fn newest_modified(&self) -> Option<i64> {
        self.index().newest
    }

    /// The offsets, ascending, at which a text with this start may turn out to equal landed content.
    pub fn offsets_for(&self, object: &Object, start: &[u8]) -> Vec<u64> {
        let index = self.index();
        if !index.has_offsets() {
            return Vec::new();
        }
        let heads = prefix::heads(start).chain([stem(&object.key)]).chain(object.live.clone());
        let found: BTreeSet<_> = heads.flat_map(|head| index.offsets(&head)).collect();
        found.into_iter().collect()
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
        let keys = self.index().holders(hash).take(MOST_ALIKE);
        keys.filter_map(|key| {
            known(&key, &self.checkpoints, false).or_else(|| known(&key, &self.replaced, true))
        })
        .collect()
    }

    /// Adds samples of the records that landed from earlier files of this name, since renamed, and
    /// from the file that this one was compressed from.
    pub fn add_samples_of_moved(&self, key: &str, samples: &mut Samples) {
        for moved in self.index().moved_from(key).take(MOST_ALIKE) {
            let Ok(Some(progress)) = self.progress(&moved) else { continue };
            let is_rotated =
                Rotation::of(&moved).is_some_and(|rotation| rotation.age != Age::Unknown);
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
        let with_mark = |mark| self.checkpoints.with_prefix(&format!("{stem}{mark}"));
        let first = format!("{stem}{ending}");
        let first = self.checkpoints.get(&first).map(|checkpoint| (first, checkpoint));
        let all = [" (", "("].into_iter().flat_map(with_mark).chain(first);
        let others = all.filter(|(key, _)| *key != object.key && wanted_name(key) == name);
        for progress in others.filter_map(|(_, checkpoint)| checkpoint.read::<Progress>().ok()) {
            let sample = &progress.position.sample;
            if sample.is_of_many_records() && progress.namespace == object.namespace {
                samples.add(sample);
            }
        }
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
