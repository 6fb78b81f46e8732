//! Each path to drop or hash must match a field once before records are committed under it.

use std::collections::BTreeMap;

use skippr_error::{Error, Result};
use skippr_formats::{PrivatePath, Transform};
use skippr_wal::{KnownPath, State};

use super::is_older;
use crate::events::Reporter;
use crate::pass::{Outcome, Pass};
use crate::pipeline::Pipeline;
use crate::source::{Kind, Visit};
use crate::stop::Stop;

/// What is known of whether a path names a real field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Matched,
    /// An older release has loaded under it, and did not record whether it matched.
    Adopted,
    None,
}

fn saved<'s>(path: &PrivatePath, state: &'s State) -> Option<&'s KnownPath> {
    state.privacy.as_ref()?.paths.get(path.name())
}

fn evidence(path: &PrivatePath, state: &State) -> Evidence {
    match saved(path, state) {
        _ if path.has_matched() => Evidence::Matched,
        Some(known) if known.meaning != path.meaning() => Evidence::None,
        Some(known) if known.has_matched => Evidence::Matched,
        Some(_) => Evidence::Adopted,
        // The path is new, and its field has landed before.
        None if is_loaded_column(path, state) => Evidence::Matched,
        None if is_older(state) => Evidence::Adopted,
        None => Evidence::None,
    }
}

fn is_loaded_column(path: &PrivatePath, state: &State) -> bool {
    let mut is_found = false;
    for namespace in state.namespaces.values() {
        namespace
            .schema
            .visit(|column, field| is_found |= field.loaded && path.matches_column(column));
    }
    is_found
}

fn all(pipeline: &Pipeline) -> impl Iterator<Item = PrivatePath<'_>> {
    pipeline.transform.iter().flat_map(Transform::private_paths)
}

fn required_with<'a>(
    wanted: Evidence,
    pipeline: &'a Pipeline,
    state: &'a State,
) -> impl Iterator<Item = PrivatePath<'a>> {
    all(pipeline).filter(move |path| !path.is_optional() && evidence(path, state) == wanted)
}

/// Call it once records have been read.
pub(crate) fn require_matches(pipeline: &Pipeline, state: &State) -> Result<()> {
    let unmatched: Vec<_> = required_with(Evidence::None, pipeline, state).collect();
    if unmatched.is_empty() {
        return Ok(());
    }
    let absences: Vec<_> = unmatched.iter().map(PrivatePath::absence).collect();
    let hints: String =
        unmatched.iter().filter_map(PrivatePath::hint).map(|hint| format!(" ({hint})")).collect();
    Err(Error::config(absences.join("; "))
        .cause("the field that is meant could land as it is, so nothing of this load was committed")
        .fix(format!(
            "correct the path{hints}, or list it in transform.optional_fields if the input may lack it"
        )))
}

/// Reads ahead, and keeps nothing, until every path has matched or the input ends.
///
/// A commit may hold only one of several tables, or one worker's share of the files, while the field
/// is in another. As a rule the first window settles it, and later passes find it in the state.
pub(crate) fn survey(pipeline: &Pipeline, state: &State, stop: &Stop) -> Result<()> {
    let in_doubt = || required_with(Evidence::None, pipeline, state);
    let read = |visit| {
        log::info!("{}: looking for the fields to drop or hash", pipeline.name);
        // The pass that follows meets the same warnings and failures, and reports them.
        let silent = Reporter::new(&pipeline.name, |_, _| {});
        let mut pass = Pass::open(pipeline, &silent, stop, visit, true, state)?.into_survey();
        while in_doubt().next().is_some() && !matches!(pass.step(state)?, Outcome::Ended { .. }) {}
        Ok::<(), Error>(())
    };
    let kind = pipeline.source.kind();
    if matches!(kind, Kind::Files | Kind::Database) && in_doubt().next().is_some() {
        read(Visit::Peek)?;
    }
    // A peek at a database shows only its columns. A field within a JSON column takes the rows.
    if kind == Kind::Database && in_doubt().any(|path| path.may_be_nested()) {
        read(Visit::Once)?;
    }
    Ok(())
}

/// About the paths of an older state that no record has had since.
pub(crate) fn warnings(pipeline: &Pipeline, state: &State) -> Vec<String> {
    let warning = |path: PrivatePath| {
        let hint = path.hint().unwrap_or_else(|| "check it, or list it in optional_fields".into());
        format!("{}; {hint}", path.absence())
    };
    required_with(Evidence::Adopted, pipeline, state).map(warning).collect()
}

pub(super) fn may_have_hashed(pipeline: &Pipeline, state: &State) -> bool {
    all(pipeline).any(|path| path.is_hashed() && evidence(&path, state) != Evidence::None)
}

pub(super) fn news(pipeline: &Pipeline, state: &State) -> BTreeMap<String, KnownPath> {
    let entry = |path: PrivatePath| {
        let evidence = Some(evidence(&path, state)).filter(|found| *found != Evidence::None)?;
        let known =
            KnownPath { meaning: path.meaning(), has_matched: evidence == Evidence::Matched };
        (saved(&path, state) != Some(&known)).then(|| (path.name().to_owned(), known))
    };
    all(pipeline).filter_map(entry).collect()
}
