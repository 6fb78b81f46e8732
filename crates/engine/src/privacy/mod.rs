//! Keeps a pipeline that drops or hashes fields from failing at that in silence.
//!
//! A sync calls [`begin`] and [`survey`] before each scan, and [`before_commit`] with each commit.

mod keys;
mod paths;
mod rules;

use std::sync::atomic::Ordering::Relaxed;

use skippr_connector::LogView;
use skippr_error::Result;
use skippr_wal::{Change, Privacy, State};

use crate::committer::{Committer, ignore_conflict};
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;

pub(crate) use keys::{check_key_hashing, note_key_hashing};
pub(crate) use paths::{require_matches, survey, warnings};
pub(crate) use rules::{idle_entries, name_in_state};

/// Refuses a changed `hash_key` before anything is read. An older state adopts the config as it is.
pub(crate) fn begin(
    pipeline: &Pipeline,
    options: &SyncOptions,
    committer: &Committer,
) -> Result<()> {
    if committer.read(|state| note_adoption(pipeline, state))? {
        paths::survey_loaded_inputs(pipeline, committer, &options.stop)?;
        if options.stop.is_requested() {
            return Ok(());
        }
    }
    let guard = committer.state();
    let state: &State = &guard;
    let news = match (check_key(pipeline, state), &pipeline.hash_key) {
        (Err(_), Some(key)) if options.accept_new_hash_key => {
            Some(Privacy { hash_key: Some(key.fingerprint(state)), ..Privacy::default() })
        }
        (checked, _) => checked.map(|()| is_older(state).then(|| news(pipeline, state)))?,
    };
    drop(guard);
    news.map_or(Ok(()), |news| ignore_conflict(committer.commit(vec![Change::Privacy(news)])))
}

/// Call it before each pass. Returns whether that takes over an older state.
pub(crate) fn note_adoption(pipeline: &Pipeline, state: &State) -> bool {
    pipeline.is_adopting.store(is_older(state), Relaxed);
    is_older(state)
}

pub(crate) fn check_key(pipeline: &Pipeline, state: &State) -> Result<()> {
    pipeline.hash_key.as_ref().map_or(Ok(()), |key| key.check(&pipeline.name, state))
}

/// Fails if these rows must not be committed. Returns what the commit must remember.
pub(crate) fn before_commit(
    pipeline: &Pipeline,
    state: &State,
    tally: &IngestCounts,
) -> Result<Option<Change>> {
    let has_rows = tally.has_whole_rows();
    if !has_rows && tally.first_dead_letter.is_none() {
        return Ok(None);
    }
    require_matches(pipeline, state, tally.rows.keys()).map_err(|error| {
        match &tally.first_dead_letter {
            Some(first) if !has_rows => {
                error.cause(format!("no record could be read; the first is {first}"))
            }
            _ => error,
        }
    })?;
    // Another worker may have committed under its own key since this pass began.
    check_key(pipeline, state)?;
    let news = news(pipeline, state);
    // Even empty, it marks the state as one that remembers these facts.
    Ok((state.privacy.is_none() || news != Privacy::default()).then_some(Change::Privacy(news)))
}

/// Whether rows were loaded by a release that kept none of these facts.
fn is_older(state: &State) -> bool {
    state.privacy.is_none() && state.has_settled_schema()
}

/// What this process knows, and the state does not.
fn news(pipeline: &Pipeline, state: &State) -> Privacy {
    let is_new = state.hash_key().is_none() && paths::may_have_hashed(pipeline, state);
    let key = pipeline.hash_key.as_ref().filter(|_| is_new);
    Privacy { paths: paths::news(pipeline, state), hash_key: key.map(|key| key.fingerprint(state)) }
}
