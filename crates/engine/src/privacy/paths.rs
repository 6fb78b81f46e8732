//! Each path to drop or hash must match a field once before records are committed under it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use skippr_error::{Error, Result};
use skippr_wal::{KnownPath, State};

use super::rules::{PrivateRule, all, require_namespaces};
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::scan::{DryScan, Step};
use skippr_connector::Stop;
use skippr_connector::{Lifetime, LogView, ReadContext, ReadMode};

/// What is known of whether a path names a real field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    Matched,
    /// An older release has loaded under it, and did not record whether it matched. That is
    /// enough for the pass that takes over its state, unless a field looks like the one meant.
    Adopted,
    None,
}

fn saved<'s>(rule: &PrivateRule, state: &'s State) -> Option<&'s KnownPath> {
    state.privacy.as_ref()?.paths.get(&rule.name())
}

fn evidence(rule: &PrivateRule, pipeline: &Pipeline, state: &State) -> Evidence {
    // No older release had a transform for one namespace.
    let is_adopting = pipeline.is_adopting.load(Relaxed) && rule.namespace.is_none();
    match saved(rule, state) {
        _ if rule.has_matched() => Evidence::Matched,
        Some(known) if known.has_matched && known.meaning == rule.path.meaning() => {
            Evidence::Matched
        }
        // The path is new, and its field has landed before.
        None if rule.is_loaded_column(state) => Evidence::Matched,
        None if is_adopting && rule.hint().is_none() => Evidence::Adopted,
        _ => Evidence::None,
    }
}

/// The paths that must match, and have not.
fn unmatched<'a>(
    pipeline: &'a Pipeline,
    state: &'a State,
) -> impl Iterator<Item = PrivateRule<'a>> {
    all(pipeline).filter(|rule| {
        !rule.path.is_optional() && evidence(rule, pipeline, state) != Evidence::Matched
    })
}

/// Call it once records of these `namespaces` have been read.
pub(crate) fn require_matches<'a>(
    pipeline: &Pipeline,
    state: &'a State,
    namespaces: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let known: Vec<&String> = namespaces.chain(state.namespaces.keys()).collect();
    require_namespaces(pipeline, &known)?;
    let is_unknown = |rule: &PrivateRule| evidence(rule, pipeline, state) == Evidence::None;
    let unknown: Vec<_> = unmatched(pipeline, state).filter(is_unknown).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let absences: Vec<_> = unknown.iter().map(PrivateRule::absence).collect();
    let hints: String =
        unknown.iter().filter_map(PrivateRule::hint).map(|hint| format!(" ({hint})")).collect();
    let or_namespace = match unknown.iter().any(|rule| rule.namespace.is_some()) {
        true => " or the namespace",
        false => "",
    };
    Err(Error::config(absences.join("; "))
        .cause("the field that is meant could land as it is, so nothing of this load was committed")
        .fix(format!(
            "correct the path{hints}{or_namespace}, or list it in transform.optional_fields if the input may lack it"
        )))
}

/// Reads ahead, and keeps nothing, until every path has matched or the input ends.
///
/// A commit may hold only one of several tables, or one worker's share of the files, while the field
/// is in another. As a rule the first window settles it, and later passes find it in the state.
pub(crate) fn survey(pipeline: &Pipeline, log: &dyn LogView, stop: &Stop) -> Result<()> {
    let (source, committed) = (pipeline.source.capabilities(), || log.state().clone());
    if source.can_reread && (source.lifetime == Lifetime::Bounded || source.declares_tables) {
        search(ReadMode::Sample, committed, pipeline, log, stop)?;
    }
    // A sample of a database shows only its columns. A field within a JSON column takes the rows.
    if source.declares_tables
        && unmatched(pipeline, &log.state()).any(|rule| rule.path.may_be_nested())
    {
        let mode = if source.has_changes { ReadMode::Audit } else { ReadMode::Preview };
        search(mode, committed, pipeline, log, stop)?;
    }
    Ok(())
}

/// As [`survey`], for an older state: the inputs that it has loaded show what it did not record.
pub(super) fn survey_loaded_inputs(
    pipeline: &Pipeline,
    log: &dyn LogView,
    stop: &Stop,
) -> Result<()> {
    match pipeline.source.capabilities().has_named_inputs {
        true => search(ReadMode::Sample, State::default, pipeline, log, stop),
        false => Ok(()),
    }
}

/// Reads from the positions of the state that `from` gives.
fn search(
    mode: ReadMode,
    from: impl FnOnce() -> State,
    pipeline: &Pipeline,
    log: &dyn LogView,
    stop: &Stop,
) -> Result<()> {
    let is_in_doubt = || unmatched(pipeline, &log.state()).next().is_some();
    if is_in_doubt() {
        log::info!("{}: looking for the fields to drop or hash", pipeline.name);
        // The scan that follows meets the same warnings and failures, and reports them.
        let silent = Reporter::new(&pipeline.name, |_, _| {});
        // The field may be in another worker's share.
        let context = ReadContext { worker: None, ..pipeline.read_context(mode, stop, true) };
        let mut scan = DryScan::open(pipeline, &silent, &context, from())?;
        while is_in_doubt() && !matches!(scan.step()?, Step::Ended { .. }) {}
    }
    Ok(())
}

/// About the paths of an older state that no record has had.
pub(crate) fn warnings(pipeline: &Pipeline, state: &State) -> Vec<String> {
    let warning = |rule: PrivateRule| {
        let absence = rule.absence();
        format!(
            "{absence}; correct it, or list it in transform.optional_fields, or the next sync that has new records stops"
        )
    };
    let is_adopting = pipeline.is_adopting.load(Relaxed);
    unmatched(pipeline, state)
        .filter(|rule| is_adopting && rule.namespace.is_none())
        .map(warning)
        .collect()
}

pub(super) fn may_have_hashed(pipeline: &Pipeline, state: &State) -> bool {
    all(pipeline)
        .any(|rule| rule.path.is_hashed() && evidence(&rule, pipeline, state) != Evidence::None)
}

pub(super) fn news(pipeline: &Pipeline, state: &State) -> BTreeMap<String, KnownPath> {
    let entry = |rule: PrivateRule| {
        let known = KnownPath { meaning: rule.path.meaning(), has_matched: true };
        (saved(&rule, state) != Some(&known)).then(|| (rule.name(), known))
    };
    let is_matched = |rule: &PrivateRule| evidence(rule, pipeline, state) == Evidence::Matched;
    all(pipeline).filter(is_matched).filter_map(entry).collect()
}
