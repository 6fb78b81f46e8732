//! Tries some dead letters. One commit adds their rows, removes those that have landed, and gives
//! the others their new reasons.
//!
//! A letter may hold many records, as a whole document does. It lands whole or not at all, so that
//! trying it again never doubles a row.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use skippr_connector::{Data, WriteMode};
use skippr_decode::{Reason, Stage};
use skippr_error::{Error, Result};
use skippr_wal::{SinkId, State};

use super::envelopes::may_be_envelope;
use super::letter::{Letter, Place};
use super::older;
use super::reading::Letters;
use super::removal::{RemovedLetters, additions};
use super::rereading::{Candidate, Rereader};
use super::retry::{RetryRequest, RetrySummary};
use super::staleness::{may_be_deleted, outdated_by_merge};
use crate::commit::commit_retried;
use crate::committer::Committer;
use crate::dead_letters::{
    Attempt, Context, Edits, Failure, NO_RECORD, POSSIBLY_SUPERSEDED, REFUSED, SUPERSEDED,
    UNREADABLE_MESSAGE, row_digest,
};
use crate::decode::{Contents, DecodePurpose, Decoded, PendingCommit};
use crate::delivery::flush;
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;

/// Each letter has arrays of its own while it is decoded, so few are decoded together.
const LETTERS_PER_WINDOW: usize = 1024;

pub(super) struct Round<'a> {
    pub pipeline: &'a Pipeline,
    pub request: &'a RetryRequest,
    pub options: &'a SyncOptions,
    pub reporter: &'a Reporter<'a>,
    pub committer: &'a Committer<'a>,
    pub state: &'a State,
    /// The destination of the one sink that lacks these letters' rows. `None` if all do.
    pub refused_by: Option<String>,
}

/// Why a letter stays.
enum Verdict {
    /// It was not tried, for this reason. Its own reason still holds.
    Untried(&'static str),
    /// A `failure_code` and an `error`.
    Held(&'static str, String),
    /// The failure is of its one record, in this namespace.
    Failed(Failure, String),
}

const IS_READ_AGAIN: &str = "are of a table that `write_mode: replace` reads whole at each sync; \
                             correct the input or the config and sync, and then drop them";
const IS_NOT_WHOLE: &str = "hold only a part of their records; correct those in an export";
const MAY_BE_TOTAL: &str = "may be totals; if they are rows, add --code possible_total";
const NEEDS_REGISTRY: &str = "are messages that only their schema registry can read; correct them \
                              as JSON in an export";
const IS_ENVELOPE: &str = "are Debezium's messages and not rows; drop them, or in an export write \
                           each as its row alone, in JSON";
const LACKS_HEADER: &str = "are rows that an earlier release kept without their header, and their \
                            files no longer have them; correct each as a JSON object in an export";
const LACKS_SINK: &str = "were refused by a sink that the pipeline no longer has, and its other sinks \
                          have their rows; drop them";

impl Round<'_> {
    /// The sink that has refused the rows, if the pipeline still has it.
    fn only_sink(&self) -> Option<SinkId> {
        let is_it = |id: &SinkId| self.pipeline.destination(id) == self.refused_by;
        self.refused_by.as_ref().and_then(|_| self.pipeline.row_sink_ids().find(is_it))
    }

    pub fn run(&self, mut candidates: Vec<Candidate>, summary: &mut RetrySummary) -> Result<()> {
        let Self { pipeline, options, reporter, committer, .. } = *self;
        let mut verdicts: Vec<Option<Verdict>> =
            candidates.iter_mut().map(|candidate| self.objection(candidate)).collect();
        let mut rereader = Rereader::new(pipeline);
        // A letter that has given rows may yet turn out to stay. The rest is then decoded anew.
        let (mut decoded, attempts) = loop {
            let mut decoded = self.decode(&candidates, &verdicts, &mut rereader)?;
            let attempts = std::mem::take(&mut decoded.tally.attempts);
            self.judge(&attempts, &candidates, &mut verdicts)?;
            if attempts.iter().all(|one| one.rows.is_empty() || verdicts[one.letter].is_none()) {
                break (decoded, attempts);
            }
        };
        let (mut removal, mut staying, mut landed) =
            (RemovedLetters::default(), Vec::new(), Vec::new());
        let (mut untried, mut counts) = (BTreeMap::<_, u64>::new(), HashMap::<_, u64>::new());
        for (candidate, verdict) in candidates.iter().zip(verdicts) {
            let old = &candidate.letter;
            let new = match verdict {
                None => {
                    removal.add(old);
                    landed.push(&*old.id);
                    continue;
                }
                Some(Verdict::Untried(why)) => {
                    *untried.entry(why).or_default() += 1;
                    old.clone()
                }
                Some(Verdict::Held(code, error)) => Self::kept(candidate, code, error),
                Some(Verdict::Failed(failure, namespace)) => {
                    self.failed(candidate, failure, namespace, &mut rereader)?
                }
            };
            *counts.entry(new.code.clone()).or_default() += 1;
            if (&new.record, &new.error, &new.code, &new.place)
                != (&old.record, &old.error, &old.code, &old.place)
            {
                removal.add(old);
                staying.push(new);
            }
        }
        // The commit must remember the paths that these have matched, since their fields are gone.
        let failures = attempts.iter().flat_map(|attempt| &attempt.failures);
        decoded.tally.first_dead_letter = failures
            .filter(|failure| failure.transformed.is_some())
            .map(|failure| format!("a dead letter: {}", failure.reason))
            .next();
        let staging = committer.stage();
        let mut changes = removal.changes(pipeline, self.state, &staging)?;
        let traced = if self.request.corrections.is_some() { &landed[..] } else { &[] };
        changes.extend(additions(&staying, traced, &staging)?);
        let rows: u64 = decoded.tally.rows.values().sum();
        commit_retried(decoded, changes, self.only_sink().as_ref(), pipeline, reporter, committer)?;
        drop(staging);
        for (why, count) in untried {
            reporter.warn(format!("{count} of the letters were not tried, since they {why}"));
        }

        let since = pipeline.clock.utc().timestamp_micros();
        let before = committer.read(State::dead_letter_count)?;
        let deliver = || {
            flush(pipeline, options, reporter, committer).map_err(|error| Error {
                what: format!("the retry is committed, and waits in the WAL: {}", error.what),
                ..error
            })
        };
        deliver()?;
        let new_letters = committer.read(State::dead_letter_count)?.saturating_sub(before);
        let refused = if new_letters > 0 {
            self.take_back_refused(&attempts, &candidates, since)?
        } else {
            0
        };
        if refused > 0 {
            deliver()?;
            *counts.entry(REFUSED.into()).or_default() += refused;
        }
        summary.retried += candidates.len() as u64;
        summary.landed += landed.len() as u64 - refused;
        summary.rows += rows.saturating_sub(new_letters);
        for (code, count) in counts {
            summary.remaining += count;
            *summary.remaining_by_code.entry(code).or_default() += count;
        }
        Ok(())
    }

    /// Why a letter must not be decoded at all.
    fn objection(&self, Candidate { letter, correction, .. }: &mut Candidate) -> Option<Verdict> {
        let mode = self.pipeline.modes.of(&letter.namespace);
        if mode == WriteMode::Replace {
            return Some(Verdict::Untried(IS_READ_AGAIN));
        }
        if self.refused_by.is_some() && self.only_sink().is_none() {
            return Some(Verdict::Untried(LACKS_SINK));
        }
        if mode == WriteMode::ReplaceFile && letter.is_superseded() {
            let error = "a later version of its file has replaced the one that had the record";
            return Some(Verdict::Held(SUPERSEDED, error.into()));
        }
        if letter.origin.is_none() {
            if !correction.as_ref().is_some_and(|text| text.trim_ascii_start().starts_with(b"{")) {
                return Some(Verdict::Untried(LACKS_HEADER));
            }
            letter.origin = Some(older::origin(Context::default().to_text()));
        }
        if may_be_envelope(letter, correction.as_deref(), self.pipeline) {
            return Some(Verdict::Untried(IS_ENVELOPE));
        }
        // Part of a row may well parse, and would land with values missing or cut.
        let is_partial = [Reason::TooLarge(0), Reason::Unfinished].map(|reason| reason.code());
        let is_vouched_for = self.request.choice.code.as_ref() == Some(&letter.code);
        let why = match &*letter.code {
            _ if correction.is_some() => return None,
            code if is_partial.contains(&code) => IS_NOT_WHOLE,
            code if code == Reason::PossibleTotal.code() && !is_vouched_for => MAY_BE_TOTAL,
            UNREADABLE_MESSAGE if letter.record.starts_with(b"\0") => NEEDS_REGISTRY,
            _ => return None,
        };
        Some(Verdict::Untried(why))
    }

    /// Decodes the candidates that have no verdict.
    fn decode(
        &self,
        candidates: &[Candidate],
        verdicts: &[Option<Verdict>],
        rereader: &mut Rereader,
    ) -> Result<Decoded> {
        let open: Vec<usize> = (0..candidates.len()).filter(|&at| verdicts[at].is_none()).collect();
        let mut pending = PendingCommit::new(self.pipeline, DecodePurpose::Sync, u64::MAX);
        for window in open.chunks(LETTERS_PER_WINDOW) {
            let mut pieces = Vec::new();
            for &index in window {
                pieces.extend(rereader.pieces(index, &candidates[index], self.state)?);
            }
            pending.add(Data { pieces, ..Data::default() }, self.committer)?;
        }
        let mut decoded = pending.finish()?;
        decoded.tally.breach.take().map_or(Ok(()), Err)?;
        // A record that came through `Session.write` cannot be read again, whatever the source is.
        let letters = candidates.iter().map(|candidate| &candidate.letter);
        let is_recorded = |letter: &&Letter| {
            letter.origin.as_ref().is_some_and(|origin| !origin.input.is_empty())
                || letter.input().is_some_and(|name| self.state.checkpoints.contains_key(name))
        };
        let recorded: BTreeSet<&str> =
            letters.filter(is_recorded).filter_map(Letter::input).collect();
        for (_, part) in &mut decoded.files {
            let known =
                |(name, rows): (String, _)| (recorded.get(&*name).copied().unwrap_or(""), rows);
            let Contents { inputs, rows, .. } = &mut part.contents;
            *inputs = inputs.covering(*rows).map(known).collect();
        }
        Ok(decoded)
    }

    /// Gives a verdict to each candidate that must stay.
    fn judge(
        &self,
        attempts: &[Attempt],
        candidates: &[Candidate],
        verdicts: &mut [Option<Verdict>],
    ) -> Result<()> {
        let mut by_letter: Vec<Vec<&Attempt>> = vec![Vec::new(); candidates.len()];
        attempts.iter().for_each(|attempt| by_letter[attempt.letter].push(attempt));
        for ((of_letter, verdict), candidate) in
            by_letter.iter().zip(&mut *verdicts).zip(candidates)
        {
            if verdict.is_none() {
                *verdict = self.verdict(of_letter, &candidate.letter);
            }
        }
        if !self.request.allow_stale {
            let deletes = self.pipeline.source.last_deletes(&self.state.checkpoints)?;
            for (verdict, Candidate { letter, .. }) in verdicts.iter_mut().zip(candidates) {
                if verdict.is_none() && may_be_deleted(letter, &deletes, self.pipeline) {
                    let error = "a later message may have deleted the row with its key";
                    *verdict = Some(Verdict::Held(POSSIBLY_SUPERSEDED, error.into()));
                }
            }
            let landing = attempts.iter().filter(|attempt| verdicts[attempt.letter].is_none());
            let error = "a row with its key has landed, and may be newer";
            for index in outdated_by_merge(
                landing,
                candidates,
                self.only_sink(),
                self.pipeline,
                self.reporter,
            )? {
                verdicts[index] = Some(Verdict::Held(POSSIBLY_SUPERSEDED, error.into()));
            }
        }
        Ok(())
    }

    fn verdict(&self, attempts: &[&Attempt], letter: &Letter) -> Option<Verdict> {
        let rows: usize = attempts.iter().map(|attempt| attempt.rows.len()).sum();
        let failures =
            || attempts.iter().flat_map(|one| one.failures.iter().map(move |why| (one, why)));
        if let Some((attempt, failure)) = failures().next() {
            return Some(match (rows, failures().count()) {
                (0, 1) => Verdict::Failed(failure.clone(), attempt.namespace.clone()),
                _ => Verdict::Held(failure.reason.code(), failure.reason.to_string()),
            });
        }
        let goes_to =
            |mode| attempts.iter().any(|one| self.pipeline.modes.of(&one.namespace) == mode);
        // The log has not followed the file of a letter from before format 3.
        let is_older = letter.origin.as_ref().is_some_and(|origin| origin.input.is_empty());
        if rows == 0 {
            Some(Verdict::Held(NO_RECORD, "it holds no record".into()))
        } else if goes_to(WriteMode::Replace) {
            Some(Verdict::Untried(IS_READ_AGAIN))
        } else if goes_to(WriteMode::ReplaceFile)
            && (is_older || letter.is_superseded())
            && !self.request.allow_stale
        {
            let error = "a later version of its file may have replaced the one that had the record";
            Some(Verdict::Held(POSSIBLY_SUPERSEDED, error.into()))
        } else {
            None
        }
    }

    /// The letter with a new reason, and with its record as it was tried.
    fn kept(candidate: &Candidate, code: &str, error: String) -> Letter {
        let mut new = Letter { code: code.into(), error, ..candidate.letter.clone() };
        candidate.correction.iter().for_each(|record| new.correct(record));
        if candidate.may_be_private && !new.is_withheld() {
            new.place = Place::Withheld(Default::default());
        }
        new
    }

    /// As [`Round::kept`], but with the record as today's transform has left it, where that may be.
    fn failed(
        &self,
        candidate: &Candidate,
        Failure { reason, transformed }: Failure,
        namespace: String,
        rereader: &mut Rereader,
    ) -> Result<Letter> {
        let mut new = Self::kept(candidate, reason.code(), reason.to_string());
        let Some(reading) = rereader.reading(&candidate.letter)? else { return Ok(new) };
        let context = &reading.context;
        // The file of corrections may be given again, so its records must keep their meaning.
        let is_alike = !context.is_row
            && context.edits.as_ref().is_some_and(|edits| edits.stage == Stage::Reshaped);
        if let Some((record, tags)) = transformed
            && let Some(origin) = &mut new.origin
            && (is_alike || self.request.corrections.is_none())
        {
            let rules = self.pipeline.transforms.of(&namespace).edit_rules();
            let edits = Some(Edits { stage: Stage::Reshaped, rules, is_presumed: false });
            origin.row.context = Context { edits, is_row: false, ..context.clone() }.to_text();
            (origin.row.tags, new.record, new.namespace) = (tags, record, namespace);
            new.place = candidate.letter.place.clone();
        }
        Ok(new)
    }

    /// A row that the sink has refused is a new letter by now. This gives it back the id and the
    /// place of the one that it came from. Returns how many there are.
    fn take_back_refused(
        &self,
        attempts: &[Attempt],
        candidates: &[Candidate],
        since: i64,
    ) -> Result<u64> {
        let Self { pipeline, reporter, committer, .. } = *self;
        let mut rows = vec![0; candidates.len()];
        attempts.iter().for_each(|attempt| rows[attempt.letter] += attempt.rows.len());
        let mut by_row: HashMap<(String, u128), Vec<&Candidate>> = HashMap::new();
        for attempt in attempts.iter().rev().filter(|attempt| rows[attempt.letter] == 1) {
            for &digest in &attempt.rows {
                let key = (attempt.namespace.clone(), digest);
                by_row.entry(key).or_default().push(&candidates[attempt.letter]);
            }
        }
        let state = committer.read(State::clone)?;
        let (mut removal, mut restored) = (RemovedLetters::default(), Vec::new());
        let (mut rereader, mut narrowed) = (Rereader::new(pipeline), 0);
        Letters::open(pipeline, &state, reporter)?.each(&mut |letter| {
            let digest = (letter.code == REFUSED && letter.time >= since)
                .then(|| row_digest(&letter.record));
            let same = digest
                .and_then(|digest| by_row.get_mut(&(letter.namespace.clone(), digest))?.pop());
            let Some(candidate) = same else { return Ok(()) };
            // Other sinks have taken the row by now, which only the new letter shows.
            if self.refused_by.is_none() && rereader.refused_by(&letter)?.is_some() {
                narrowed += 1;
            } else {
                removal.add(&letter);
                removal.0.insert(candidate.letter.id.clone(), None);
                restored.push(Self::kept(candidate, REFUSED, letter.error));
            }
            Ok(())
        })?;
        let staging = committer.stage();
        let mut changes = removal.changes(pipeline, &state, &staging)?;
        changes.extend(additions(&restored, &[], &staging)?);
        committer.commit(changes).map(|_| restored.len() as u64 + narrowed)
    }
}
