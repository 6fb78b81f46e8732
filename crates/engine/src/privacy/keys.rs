//! Keeps a comparison of keys from deleting rows whose key was hashed otherwise.
//!
//! Such a row's key is among none of those that the source has now, so it would pass for deleted.

use skippr_connector::WriteMode;
use skippr_error::{Error, Result, shell_word};
use skippr_wal::{Change, State};

use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;

/// As [`Namespace::key_hashing`](skippr_wal::Namespace::key_hashing), for rows that are read now.
/// `None` unless the namespace is a merge from a database.
fn hashing(pipeline: &Pipeline, state: &State, namespace: &str) -> Option<String> {
    pipeline.source.capabilities().is_consistent.then_some(())?;
    let WriteMode::Merge { mut primary_key, .. } = pipeline.modes.of(namespace) else {
        return None;
    };
    primary_key.retain(|column| pipeline.transforms.of(namespace).may_hash(column));
    let key = pipeline.hash_key.as_ref().filter(|_| !primary_key.is_empty());
    let digest = key.map(|key| format!(" {:08x}", key.fingerprint(state).digest));
    Some(primary_key.join(",") + &digest.unwrap_or_default())
}

/// For a commit after which all rows of the namespace are of today's config.
pub(crate) fn note_key_hashing(
    pipeline: &Pipeline,
    state: &State,
    namespace: &str,
) -> Option<Change> {
    let hashing = hashing(pipeline, state, namespace)?;
    let saved = state.namespaces.get(namespace).and_then(|saved| saved.key_hashing.as_ref());
    (saved != Some(&hashing))
        .then(|| Change::NoteKeyHashing { namespace: namespace.into(), hashing })
}

/// Fails if the commit compares keys that cannot match. Returns what it must remember.
pub(crate) fn check_key_hashing(
    pipeline: &Pipeline,
    state: &State,
    tally: &IngestCounts,
) -> Result<Vec<Change>> {
    let is_known =
        |name: &str| state.namespaces.get(name).is_some_and(|saved| saved.key_hashing.is_some());
    let is_stale =
        |name: &&String| is_known(name) && note_key_hashing(pipeline, state, name).is_some();
    // A change finds its row by the key too.
    let is_changed = |name: &&String| {
        pipeline.source.capabilities().has_changes && !tally.read_whole.contains(*name)
    };
    if let Some(name) =
        tally.with_presents.iter().chain(tally.rows.keys().filter(is_changed)).find(is_stale)
    {
        return Err(Error::config(format!("the key of {name} is not hashed as it was when its rows landed"))
            .cause("no key of the source would match theirs")
            .fix(format!(
                "restore hash_fields and hash_key; or run `skipprd reload -p {} --namespace {} --drop-missing`",
                pipeline.name,
                shell_word(name)
            )));
    }
    let is_renewed = |name: &&String| !is_known(name) || tally.read_whole.contains(*name);
    let renewed = tally.rows.keys().filter(is_renewed);
    Ok(renewed.filter_map(|name| note_key_hashing(pipeline, state, name)).collect())
}
