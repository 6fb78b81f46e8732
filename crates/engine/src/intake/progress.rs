//! What of a source's objects is new, by their checkpoints.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use skippr_error::Result;
use skippr_formats::{Ending, Position};
use skippr_wal::{Checkpoint, Move};

use super::archive::SEPARATOR;
use crate::modes::{Modes, WriteMode};
use crate::source::{IsGone, Object};

pub(super) type Checkpoints = BTreeMap<String, Checkpoint>;

/// An object's checkpoint. Part of the state format.
#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    /// Set once the object has been read to its end.
    pub version: Option<String>,
    pub identity: Option<String>,
    pub position: Position,
    /// In seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gone_since: Option<i64>,
}

/// An object that may hold something new.
pub(crate) struct Pending {
    pub object: Object,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) position: Option<Position>,
    /// If it is an archive, the checkpoints of the files in it.
    pub(super) members: Checkpoints,
}

/// The checkpoint under `key`, and those of the files within it.
fn family<'a>(
    key: &str,
    checkpoints: &'a Checkpoints,
) -> impl Iterator<Item = (&'a String, &'a Checkpoint)> {
    let prefix = format!("{key}{SEPARATOR}");
    let members =
        checkpoints.range(prefix.clone()..).take_while(move |(own, _)| own.starts_with(&prefix));
    checkpoints.get_key_value(key).into_iter().chain(members)
}

pub(crate) struct Renames {
    pub moves: Vec<Move>,
    /// Each old key with its new one.
    pub keys: Vec<(String, String)>,
}

/// Moves the checkpoints of renamed objects to their new keys, as log rotation needs.
///
/// This only says where to look: the hash still decides whether the content is the same.
/// With `goes_by_name`, a key that is still there keeps its checkpoint: its file was saved anew.
pub(crate) fn renames(
    objects: &[Object],
    checkpoints: &Checkpoints,
    goes_by_name: bool,
) -> Result<Renames> {
    let (mut keys, has_identities) =
        (HashMap::new(), objects.iter().any(|own| own.identity.is_some()));
    for (key, checkpoint) in checkpoints.iter().filter(|_| has_identities) {
        // Another kind of source may have left it.
        keys.extend(
            checkpoint
                .read::<Progress>()
                .ok()
                .and_then(|own| own.identity)
                .map(|identity| (identity, key)),
        );
    }
    let present: HashMap<&String, &Option<String>> =
        objects.iter().map(|object| (&object.key, &object.identity)).collect();
    let mut targets: BTreeMap<String, Option<&Checkpoint>> = BTreeMap::new();
    let mut renamed = Vec::new();
    for object in objects {
        let former = object.identity.as_ref().and_then(|identity| keys.get(identity));
        let has_left = |key: &&&String| {
            present.get(*key).is_none_or(|own| **own != object.identity && !goes_by_name)
        };
        if let Some(&former) = former.filter(has_left) {
            for (key, checkpoint) in family(former, checkpoints) {
                let new_key = format!("{}{}", object.key, &key[former.len()..]);
                renamed.push((key.clone(), new_key.clone()));
                targets.insert(new_key, Some(checkpoint));
                targets.entry(key.clone()).or_default();
            }
        }
    }
    let moved = |(key, to): (String, Option<&Checkpoint>)| Move {
        from: checkpoints.get(&key).cloned(),
        to: to.cloned(),
        key,
    };
    Ok(Renames { moves: targets.into_iter().map(moved).collect(), keys: renamed })
}

/// Notes which inputs have gone or come back, and drops those that have been gone for `seconds`.
pub(crate) fn departures(
    objects: &[Object],
    is_gone: &IsGone,
    checkpoints: &Checkpoints,
    seconds: i64,
) -> Result<Vec<Move>> {
    let (present, now) = (
        objects.iter().map(|object| &*object.key).collect::<HashSet<_>>(),
        chrono::Utc::now().timestamp(),
    );
    let mut moves = Vec::new();
    for (key, checkpoint) in checkpoints {
        let outer = key.split(SEPARATOR).next().unwrap_or(key);
        let has_gone =
            !present.contains(&**key) && !present.contains(outer) && is_gone(outer) && is_gone(key);
        let may_change = has_gone || checkpoint.as_json().contains("gone_since");
        let Some(Ok(saved)) = may_change.then(|| checkpoint.read::<Progress>()) else { continue };
        let to = match (has_gone, saved.gone_since) {
            (true, Some(since)) if now - since >= seconds => None,
            (true, Some(_)) | (false, None) => continue,
            _ => Some(Checkpoint::new(&Progress { gone_since: has_gone.then_some(now), ..saved })?),
        };
        moves.push(Move { key: key.clone(), from: Some(checkpoint.clone()), to });
    }
    Ok(moves)
}

/// The objects to read: those that have changed, and those that `is_always_read` picks.
/// `warn` hears of unchanged ones that still end in mid-record.
pub(crate) fn pending(
    objects: &[Object],
    checkpoints: &Checkpoints,
    failed: &HashSet<String>,
    is_always_read: impl Fn(&Object) -> bool,
    mut warn: impl FnMut(String),
) -> Result<Vec<Pending>> {
    let mut pending = Vec::new();
    for object in objects.iter().filter(|object| !failed.contains(&object.key)) {
        let checkpoint = checkpoints.get(&object.key);
        match checkpoint.map(Checkpoint::read::<Progress>).transpose()? {
            Some(saved)
                if saved.version.as_ref() == Some(&object.version) && !is_always_read(object) =>
            {
                ending_warning(&object.key, saved.position.ending).into_iter().for_each(&mut warn);
            }
            saved => pending.push(Pending {
                object: object.clone(),
                checkpoint: checkpoint.cloned(),
                position: saved.map(|saved| saved.position),
                members: family(&object.key, checkpoints)
                    .filter(|(key, _)| **key != object.key)
                    .map(|(key, own)| (key.clone(), own.clone()))
                    .collect(),
            }),
        }
    }
    Ok(pending)
}

/// Whether `replace` needs the object read whole. An archive may hold a member that it does.
pub(crate) fn is_replaced(
    object: &Object,
    pipeline: &str,
    modes: &Modes,
    checkpoints: &Checkpoints,
) -> bool {
    *modes.of(object.namespace.as_deref().unwrap_or(pipeline)) == WriteMode::Replace
        || (modes.has(&WriteMode::Replace) && family(&object.key, checkpoints).nth(1).is_some())
}

/// Whether a commit holds the start of the object but not its end.
pub(crate) fn is_partly_loaded(key: &str, checkpoints: &Checkpoints) -> bool {
    let saved = checkpoints.get(key).and_then(|checkpoint| checkpoint.read::<Progress>().ok());
    saved.is_some_and(|saved| saved.version.is_none() && saved.position.offset > 0)
}

pub(super) fn ending_warning(key: &str, ending: Ending) -> Option<String> {
    match ending {
        Ending::HeldBack => Some(format!(
            "{key} ends in an unfinished record, which is held back until the file grows"
        )),
        Ending::OpenArray => {
            Some(format!("{key} ends before its array is closed, so it may be incomplete"))
        }
        Ending::Clean | Ending::OpenRow(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_is_forgotten_only_after_it_has_been_gone_for_the_whole_time() {
        let after = |gone_for: Option<i64>, is_gone: bool| {
            let gone_since = gone_for.map(|seconds| chrono::Utc::now().timestamp() - seconds);
            let saved = Progress {
                version: None,
                identity: None,
                position: Position::default(),
                gone_since,
            };
            let checkpoints = [("a".into(), Checkpoint::new(&saved).unwrap())].into();
            let moved = departures(&[], &move |_| is_gone, &checkpoints, 1000).unwrap().pop()?;
            Some(moved.to.map(|own| own.read::<Progress>().unwrap().gone_since.is_some()))
        };
        assert_eq!(after(None, true), Some(Some(true)));
        assert_eq!(after(Some(10), true), None);
        assert_eq!(after(Some(2000), true), Some(None));
        assert_eq!(after(Some(2000), false), Some(Some(false)));
    }
}
