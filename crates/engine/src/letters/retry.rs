//! `deadletters retry`: chooses the letters, and tries them a round at a time.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use serde_json::{Value, json};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::RunVerb;

use super::LetterChoice;
use super::corrections::Corrections;
use super::older::presume_origins;
use super::reading::Letters;
use super::removal::settled_state;
use super::rereading::{Candidate, Rereader};
use super::round::Round;
use crate::committer::Committer;
use crate::dead_letters::POSSIBLY_SUPERSEDED;
use crate::delivery::flush;
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::recording::record;
use crate::{privacy, retype};

/// A round's letters are in memory together, and make one commit.
const LETTERS_PER_ROUND: usize = 200_000;
const BYTES_PER_ROUND: usize = 128 << 20;

#[derive(Default)]
pub struct RetryRequest {
    pub choice: LetterChoice,
    /// With these, only the letters that they name are tried.
    pub corrections: Option<Corrections>,
    /// Lands a letter although a newer row may have taken its place.
    pub allow_stale: bool,
}

/// The counts are of letters, but for `rows`.
#[derive(Debug, Default, Serialize)]
pub struct RetrySummary {
    pub retried: u64,
    pub landed: u64,
    pub rows: u64,
    /// Those of a file of corrections that an earlier retry of it has landed.
    pub landed_before: u64,
    pub remaining: u64,
    pub remaining_by_code: BTreeMap<String, u64>,
}

impl RetrySummary {
    pub fn to_json(&self, pipeline: &str) -> Value {
        let mut json = json!(self);
        (json["ok"], json["pipeline"]) = (true.into(), pipeline.into());
        json
    }
}

/// Decodes the chosen dead letters again, and delivers their rows.
pub fn retry_letters(
    pipeline: &Pipeline,
    request: &RetryRequest,
    options: &SyncOptions,
    reporter: &Reporter,
) -> Result<RetrySummary> {
    record(RunVerb::Retry, pipeline, options, reporter, |committer, reporter, _| {
        retry(pipeline, request, options, reporter, committer)
    })
}

fn retry(
    pipeline: &Pipeline,
    request: &RetryRequest,
    options: &SyncOptions,
    reporter: &Reporter,
    committer: &Committer,
) -> Result<RetrySummary> {
    let state = settled_state(pipeline, options, reporter, committer)?;
    pipeline.recall_first_name(&state);
    pipeline.source.recall(&state.checkpoints)?;
    pipeline.learn_keys()?;
    pipeline.check_unfinished_replace(&state)?;
    let mut summary = RetrySummary::default();
    let letters = Letters::open(pipeline, &state, reporter)?;
    request.choice.check(pipeline, &letters)?;
    let mut waiting = chosen_ids(&letters, request, &mut summary)?;
    drop(letters);
    if waiting.is_empty() {
        // An earlier retry may have been killed between its commit and its delivery.
        flush(pipeline, options, reporter, committer)?;
    } else {
        retype::follow_pins(pipeline, options, reporter, committer)?;
        privacy::begin(pipeline, options, committer)?;
    }
    while !waiting.is_empty() {
        if options.stop.is_requested() {
            return Err(Error::new(ErrorKind::Retry, "the retry was stopped before its end")
                .fix("run it again; the letters that have landed are no longer there"));
        }
        let state = settled_state(pipeline, options, reporter, committer)?;
        let letters = Letters::open(pipeline, &state, reporter)?;
        let (candidates, refused_by) = next_round(&letters, &mut waiting, request, options)?;
        drop(letters);
        if candidates.is_empty() {
            break;
        }
        let round =
            Round { pipeline, request, options, reporter, committer, state: &state, refused_by };
        round.run(candidates, &mut summary)?;
    }
    if let Some(count) = summary.remaining_by_code.get(POSSIBLY_SUPERSEDED) {
        reporter.warn(format!(
            "{count} of the letters may be older than changes that have landed since; to land them \
             all the same, run `skipprd deadletters retry -p {} --code {POSSIBLY_SUPERSEDED} \
             --allow-stale`",
            pipeline.name
        ));
    }
    committer.tidy()?;
    committer.write_state_copy().map(|()| summary)
}

/// Every mistake in a file of corrections shows here, before anything is committed.
fn chosen_ids(
    letters: &Letters,
    request: &RetryRequest,
    summary: &mut RetrySummary,
) -> Result<HashSet<String>> {
    let (mut chosen, mut named) = (HashSet::new(), HashSet::new());
    let mut rereader = Rereader::new(letters.pipeline);
    letters.each(&mut |letter| {
        if let Some(corrections) = &request.corrections {
            if !corrections.has(&letter.id) {
                return Ok(());
            }
            named.insert(letter.id.clone());
            let edits = rereader.reading(&letter)?.map(|reading| reading.context.edits.is_some());
            corrections.check_form(&letter, edits)?;
            corrections.record_of(&letter)?;
        }
        if request.choice.has(&letter) {
            chosen.insert(letter.id);
        }
        Ok(())
    })?;
    let Some(corrections) = &request.corrections else { return Ok(chosen) };
    let gone = corrections.ids().filter(|id| !named.contains(*id));
    let (landed, unknown): (Vec<_>, Vec<_>) = gone.partition(|id| letters.has_landed(id));
    summary.landed_before = landed.len() as u64;
    corrections.unknown(&unknown, &letters.pipeline.name).map_or(Ok(chosen), Err)
}

/// Takes some of the `waiting` letters, in the order in which they were first read. They are all for
/// the same sinks: for the one whose destination is returned, or else for all.
fn next_round(
    letters: &Letters,
    waiting: &mut HashSet<String>,
    request: &RetryRequest,
    options: &SyncOptions,
) -> Result<(Vec<Candidate>, Option<String>)> {
    let (mut round, mut bytes, mut refused_by) = (Vec::new(), 0, None);
    let mut rereader = Rereader::new(letters.pipeline);
    letters.each(&mut |letter| {
        if round.len() >= LETTERS_PER_ROUND
            || bytes >= BYTES_PER_ROUND
            || !waiting.contains(&letter.id)
        {
            return Ok(());
        }
        let refuser = rereader.refused_by(&letter)?;
        if *refused_by.get_or_insert_with(|| refuser.clone()) == refuser {
            waiting.remove(&letter.id);
            let correction = request.corrections.as_ref().map(|all| all.record_of(&letter));
            bytes += letter.record.len();
            let correction = correction.transpose()?.flatten();
            round.push(Candidate { letter, correction, may_be_private: true });
        }
        Ok(())
    })?;
    round.sort_by_key(|Candidate { letter, .. }| {
        let origin = letter.origin.as_ref();
        (origin.and_then(|one| one.row.read_at).unwrap_or(letter.time), origin.map(|one| one.rank))
    });
    let mut in_round: Vec<_> = round.iter_mut().map(|candidate| &mut candidate.letter).collect();
    presume_origins(&mut in_round, letters.pipeline, &options.stop)?;
    for candidate in &mut round {
        let transform = letters.pipeline.transforms.of(&candidate.letter.namespace);
        let rules = transform.edit_rules();
        let is_of_today = rereader.reading(&candidate.letter)?.is_some_and(|reading| {
            reading
                .context
                .edits
                .as_ref()
                .is_some_and(|edits| edits.rules == rules && !edits.is_presumed)
        });
        candidate.may_be_private =
            transform.rules.conceals() && (candidate.correction.is_some() || !is_of_today);
    }
    Ok((round, refused_by.flatten()))
}
