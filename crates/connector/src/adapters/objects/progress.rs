//! The checkpoints of objects, and what they show to be new.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use skippr_decode::{Ending, Position};
use skippr_error::Result;
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints};

use super::archive::SEPARATOR;
use super::content_index::hash;
use super::held::HeldRecord;
use super::rotation::{Rotation, is_log};
use super::workbook::SheetOrigin;
use super::{IsGone, Object, ObjectList};
use crate::{WriteMode, WriteModes};

/// How many of a file's earlier contents are remembered.
const FORMER_CONTENTS: usize = 16;

/// An object's checkpoint. Part of the state format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Set once the object has been read to its end.
    pub version: Option<String>,
    pub identity: Option<String>,
    pub position: Position,
    /// In seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone_since: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modified: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The source had `routes` when the object was last read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_routed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sheet: Option<SheetOrigin>,
    /// All of the object's rows name it in `_skippr_source`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lineage: bool,
    /// The log's record of which rows came from this object lacks some, or has some of another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_untracked: bool,
    /// The object's name when it landed. A new file of that name may be a later version of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed_as: Option<String>,
    /// The field's name, `held`, keeps it out of the readable copy of the state. See
    /// [`Checkpoint::without_input_text`](skippr_wal::Checkpoint::without_input_text).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<Skipped>,
    /// The file's contents before it was rewritten or another file took its name, latest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<Progress>,
}

/// A rotated file that must not land. It is recognised by its first bytes, under any later name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Skipped {
    pub start: String,
    /// True if its records land from the file that it is a copy of. False if it predates the first
    /// run.
    pub is_copy: bool,
}

impl Progress {
    pub fn has_landed(&self) -> bool {
        self.position.offset > 0
    }

    /// Whether this was saved in format 2, which recorded neither the start of a file nor any of
    /// its records.
    pub fn lacks_fingerprint(&self) -> bool {
        self.has_landed() && self.position.head.is_none()
    }

    /// The present content, and then the former ones.
    pub fn contents(&self) -> impl Iterator<Item = &Progress> {
        std::iter::once(self).chain(&self.former)
    }

    /// Remembers the contents of a file that this one takes the place of.
    pub fn displace(&mut self, mut earlier: Progress) {
        let older = std::mem::take(&mut earlier.former);
        let is_worth_keeping = |content: &Progress| {
            content.has_landed() || content.skipped.is_some() || content.held.is_some()
        };
        let contents = std::iter::once(earlier).chain(older).filter(is_worth_keeping);
        self.former.extend(contents.map(|content| Progress {
            version: None,
            identity: None,
            ..content
        }));
        self.former.truncate(FORMER_CONTENTS);
    }

    /// Notes a rename. A rotated log starts anew, and may well repeat a line. Any other renamed
    /// file may be followed by an export that overlaps it, so its old name is remembered.
    pub fn note_move(&mut self, from: &str, to: &str) {
        let live = Rotation::of(from).map_or(from.into(), |rotation| rotation.live);
        if !(is_log(&live) && Rotation::of(to.split(SEPARATOR).next().unwrap_or(to)).is_some()) {
            self.landed_as.get_or_insert_with(|| from.into());
        }
    }
}

/// The checkpoint under `key`, and those of the files within it.
pub(super) fn with_members(
    key: &str,
    checkpoints: &Checkpoints,
) -> impl Iterator<Item = (String, Checkpoint)> + use<> {
    let outer = checkpoints.get(key).map(|checkpoint| (key.to_owned(), checkpoint));
    outer.into_iter().chain(members(key, checkpoints))
}

fn members(
    key: &str,
    checkpoints: &Checkpoints,
) -> impl Iterator<Item = (String, Checkpoint)> + use<> {
    checkpoints.with_prefix(&format!("{key}{SEPARATOR}"))
}

/// Whether the object has been read as an archive or a workbook.
pub(super) fn has_members(key: &str, checkpoints: &Checkpoints) -> bool {
    members(key, checkpoints).next().is_some()
}

/// As [`Progress::identity`]. Each scan asks it of every checkpoint, so it parses only those that do
/// not begin in the usual way, with no escape.
pub(super) fn identity_in(checkpoint: &Checkpoint) -> Option<String> {
    let usual = || {
        let (version, rest) =
            checkpoint.as_json().strip_prefix(r#"{"version":""#)?.split_once('"')?;
        let (identity, _) = rest.strip_prefix(r#","identity":""#)?.split_once('"')?;
        (!version.contains('\\') && !identity.contains('\\')).then(|| identity.into())
    };
    // Another kind of source may have written this checkpoint.
    usual().or_else(|| checkpoint.read::<Progress>().ok()?.identity)
}

/// The objects that may have come from another key. To keep memory small, identities are compared
/// by their hashes, and only those of files that have left their key.
fn rename_candidates(objects: &ObjectList, checkpoints: &Checkpoints) -> Vec<Object> {
    if checkpoints.is_empty() || objects.iter().all(|object| object.identity.is_none()) {
        return Vec::new();
    }
    let left = checkpoints.iter().filter_map(|(key, checkpoint)| {
        let identity = identity_in(&checkpoint)?;
        (!objects.has_identity(&key, &identity)).then(|| hash(&identity))
    });
    let mut left: Vec<u64> = left.collect();
    if left.is_empty() {
        return Vec::new();
    }
    left.sort_unstable();
    let has_left = |identity: &String| left.binary_search(&hash(identity)).is_ok();
    objects.iter().filter(|object| object.identity.as_ref().is_some_and(has_left)).collect()
}

pub(super) struct Renames {
    pub moves: Vec<CheckpointUpdate>,
    /// Each old key with its new one.
    pub keys: Vec<(String, String)>,
}

/// Moves the checkpoints of renamed objects to their new keys, as log rotation needs.
///
/// This only says where to look: the hash still decides whether the content is the same.
/// With `goes_by_name`, a key that is still there keeps its checkpoint: its file was saved anew.
pub(super) fn renames(
    objects: &ObjectList,
    checkpoints: &Checkpoints,
    goes_by_name: bool,
) -> Result<Renames> {
    let candidates = rename_candidates(objects, checkpoints);
    let mut keys: HashMap<&str, Option<String>> =
        candidates.iter().filter_map(|object| Some((object.identity.as_deref()?, None))).collect();
    for (key, checkpoint) in checkpoints.iter().take_while(|_| !candidates.is_empty()) {
        if let Some(former) = identity_in(&checkpoint).and_then(|it| keys.get_mut(&*it)) {
            *former = Some(key);
        }
    }
    let mut renamed = Vec::new();
    for object in &candidates {
        let former = object.identity.as_deref().and_then(|identity| keys.get(identity)?.as_ref());
        let has_left = |key: &&String| {
            objects.get(key).is_none_or(|now| now.identity != object.identity && !goes_by_name)
        };
        if let Some(former) = former.filter(has_left) {
            for (key, _) in with_members(former, checkpoints) {
                let new_key = format!("{}{}", object.key, &key[former.len()..]);
                renamed.push((key, new_key));
            }
        }
    }
    let vacated: HashSet<&String> = renamed.iter().map(|(key, _)| key).collect();
    let mut targets: BTreeMap<&String, Option<Checkpoint>> =
        vacated.iter().map(|&key| (key, None)).collect();
    for (key, new_key) in &renamed {
        let Some(mut progress) = checkpoints.read::<Progress>(key)? else { continue };
        progress.note_move(key, new_key);
        // The file that had the name may live on, compressed.
        let displaced = checkpoints.get(new_key).filter(|_| !vacated.contains(new_key));
        if let Some(displaced) = displaced.filter(|_| !goes_by_name) {
            progress.displace(displaced.read()?);
        }
        targets.insert(new_key, Some(Checkpoint::new(&progress)?));
    }
    let moved = |(key, to): (&String, _)| CheckpointUpdate {
        from: checkpoints.get(key),
        to,
        key: key.clone(),
    };
    Ok(Renames { moves: targets.into_iter().map(moved).collect(), keys: renamed })
}

/// Whether the object is certainly gone, along with any archive that contained it.
pub(super) fn has_gone(key: &str, present: &ObjectList, is_gone: &IsGone) -> bool {
    let outer = key.split(SEPARATOR).next().unwrap_or(key);
    !present.contains(key) && !present.contains(outer) && is_gone(outer) && is_gone(key)
}

/// Notes which inputs have gone or come back, and drops those that have been gone for `seconds`.
pub(super) fn departures(
    objects: &ObjectList,
    is_gone: &IsGone,
    checkpoints: impl Iterator<Item = (String, Checkpoint)>,
    now: i64,
    seconds: i64,
) -> impl Iterator<Item = Result<CheckpointUpdate>> {
    checkpoints.filter_map(move |(key, checkpoint)| {
        let has_gone = has_gone(&key, objects, is_gone);
        let may_change = has_gone || checkpoint.as_json().contains("gone_since");
        let saved = may_change.then(|| checkpoint.read::<Progress>())?.ok()?;
        let to = match (has_gone, saved.gone_since) {
            (true, Some(since)) if now - since >= seconds => None,
            (true, Some(_)) | (false, None) => return None,
            _ => Some(Checkpoint::new(&Progress { gone_since: has_gone.then_some(now), ..saved })),
        };
        Some(to.transpose().map(|to| CheckpointUpdate { key, from: Some(checkpoint), to }))
    })
}

/// The candidates to read: those that have changed, and those that `is_always_read` picks. `warn` is
/// called for unchanged objects that still end in mid-record.
pub(super) fn pending(
    objects: &ObjectList,
    is_candidate: impl Fn(&Object) -> bool,
    checkpoints: &Checkpoints,
    is_always_read: impl Fn(&Object) -> bool,
    mut warn: impl FnMut(String),
) -> Result<ObjectList> {
    let (mut unsampled, mut changed, mut is_after_rotations) = (Vec::new(), Vec::new(), false);
    for (place, object) in objects.placed().filter(|(_, object)| is_candidate(object)) {
        let is_current = |saved: &Progress| {
            let is_wanted_now = object.is_selected
                && saved.skipped.as_ref().is_some_and(|skipped| !skipped.is_copy);
            saved.version.as_ref() == Some(&object.version)
                && !is_wanted_now
                && !is_always_read(&object)
        };
        let lacks_fingerprint = |saved: &Progress| {
            let is_archive = !saved.has_landed();
            saved.lacks_fingerprint()
                || (is_archive
                    && members(&object.key, checkpoints).any(|(_, checkpoint)| {
                        checkpoint
                            .read()
                            .is_ok_and(|progress: Progress| progress.lacks_fingerprint())
                    }))
        };
        match checkpoints.read(&object.key)?.filter(is_current) {
            Some(saved) if !lacks_fingerprint(&saved) => {
                ending_warning(&object.key, saved.position.ending).into_iter().for_each(&mut warn)
            }
            // First, so that a copy of it is known. A log keeps its place after its rotated files.
            Some(_) if !is_after_rotations => unsampled.push(place),
            _ => {
                changed.push(place);
                is_after_rotations = object.live.is_some();
            }
        }
    }
    changed.splice(..0, unsampled);
    Ok(objects.select(changed))
}

/// Whether `replace` needs the object read whole. An archive may have a member that `replace`
/// needs.
pub(super) fn is_replaced(
    object: &Object,
    pipeline: &str,
    modes: &WriteModes,
    checkpoints: &Checkpoints,
) -> bool {
    modes.of(object.namespace.as_deref().unwrap_or(pipeline)) == WriteMode::Replace
        || (modes.has(&WriteMode::Replace) && has_members(&object.key, checkpoints))
}

pub(super) fn ending_warning(key: &str, ending: Ending) -> Option<String> {
    Some(match ending {
        Ending::HeldBack => {
            format!("{key} ends in an unfinished record, which is held back until the file grows")
        }
        Ending::HeldRow => {
            format!("{key} is being written, so its unfinished last row is held back")
        }
        Ending::HeldStart => format!(
            "{key} has only a few lines of plain text, which are held back until it shows its \
             format; `format: csv` loads them now"
        ),
        Ending::OpenArray => {
            format!("{key} ends before its array is closed, so it may be incomplete")
        }
        Ending::Clean | Ending::CutRow | Ending::OpenRow(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_is_found_whatever_stands_before_it() {
        let texts = [None, Some("1:2"), Some(""), Some(r#"a","identity":"b"#), Some("\\")];
        for (version, identity) in texts.into_iter().flat_map(|one| texts.map(|other| (one, other)))
        {
            let [version, identity] = [version, identity].map(|text| text.map(String::from));
            let saved = Progress { version, identity, ..Progress::default() };
            assert_eq!(identity_in(&Checkpoint::new(&saved).unwrap()), saved.identity);
        }
    }

    #[test]
    fn file_is_forgotten_only_after_it_has_been_gone_for_the_whole_time() {
        let after = |gone_for: Option<i64>, is_gone: bool| {
            let gone_since = gone_for.map(|seconds| 5000 - seconds);
            let saved = Progress { gone_since, ..Progress::default() };
            let checkpoints = std::iter::once(("a".into(), Checkpoint::new(&saved).unwrap()));
            let (listed, is_gone) = (ObjectList::default(), move |_: &str| is_gone);
            let moved = departures(&listed, &is_gone, checkpoints, 5000, 1000).next()?.unwrap();
            Some(
                moved
                    .to
                    .map(|checkpoint| checkpoint.read::<Progress>().unwrap().gone_since.is_some()),
            )
        };
        assert_eq!(after(None, true), Some(Some(true)));
        assert_eq!(after(Some(10), true), None);
        assert_eq!(after(Some(2000), true), Some(None));
        assert_eq!(after(Some(2000), false), Some(Some(false)));
    }
}
