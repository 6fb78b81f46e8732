//! One pass over a source, cut into drafts. `sync` commits each; `discover` looks at the first.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use skippr_error::{Error, Result};
use skippr_wal::{Durable, Move, State, conflict};

use crate::cluster::is_share_of;
use crate::draft::{Draft, Finished, Purpose};
use crate::events::{Event, Reporter};
use crate::intake::{self, Inbox, Intake, Partitions, Window};
use crate::modes::WriteMode;
use crate::pipeline::Pipeline;
use crate::review::unread_folder_keys;
use crate::source::{Extract, Feed, IsGone, Kind, Object, Visit};
use crate::stop::Stop;

const TICK: Duration = Duration::from_millis(100);
/// Bounds the memory of a pass that has no end.
const MAX_REMEMBERED_WARNINGS: usize = 10_000;

pub(crate) enum Outcome {
    /// Still at it. The caller may do its chores.
    Working,
    /// `is_due` if a stream's rows have waited as long as they may.
    Drafted { finished: Box<Finished>, is_due: bool },
    /// An input that cannot be read. The pass goes on without it.
    Failed(Error),
    /// `is_whole` unless it was stopped with input left.
    Ended { is_whole: bool },
}

pub(crate) struct Pass<'a> {
    pipeline: &'a Pipeline,
    reporter: &'a Reporter<'a>,
    stop: &'a Stop,
    purpose: Purpose,
    /// Of a source of objects.
    objects: Option<Vec<Object>>,
    intake: Option<Intake>,
    inbox: Option<Inbox>,
    partitions: Option<Partitions>,
    is_gone: Option<Box<IsGone>>,
    tombstones: u64,
    /// Of a source of extracts: those that are not begun.
    extracts: Option<Vec<Extract>>,
    draft: Draft<'a>,
    /// How much of a draft is kept in case a type widens. A topic can be read again instead.
    journal_bytes: u64,
    failed: HashSet<String>,
    unreported: Vec<Error>,
    warned: HashSet<String>,
    /// Since the last draft, by kind.
    guesses: BTreeMap<&'static str, u64>,
    /// `discover` looks at one draft only.
    ends_at_first_draft: bool,
    ended: Option<bool>,
    progress: (u64, Option<u64>, u64),
    progress_before_draft: (u64, Option<u64>, u64),
}

impl<'a> Pass<'a> {
    pub fn open(
        pipeline: &'a Pipeline,
        reporter: &'a Reporter,
        stop: &'a Stop,
        visit: Visit,
    ) -> Result<Self> {
        let purpose = if visit == Visit::Peek { Purpose::Discover } else { Purpose::Sync };
        let (mut objects, mut intake, mut inbox, mut unreported) = (None, None, None, Vec::new());
        let (mut extracts, mut partitions, mut is_gone) = (None, None, None);
        match pipeline.source.open(visit)? {
            Feed::Topic(topic) => partitions = Some(Partitions::new(topic, pipeline)),
            Feed::Extracts(all) => extracts = Some(all),
            Feed::Objects(listing) => {
                (objects, unreported, is_gone) =
                    (Some(listing.objects), listing.failures, listing.is_gone)
            }
            Feed::Stream(stream) => {
                intake = Some(Intake::of_stream(pipeline, stream, stop.clone())?)
            }
            Feed::Queue(queue) => inbox = Some(Inbox::new(queue, pipeline)),
        }
        let journal_bytes = partitions.as_ref().map_or(u64::MAX, Partitions::window_bytes);
        Ok(Self {
            pipeline,
            reporter,
            stop,
            purpose,
            objects,
            intake,
            inbox,
            partitions,
            is_gone,
            tombstones: 0,
            extracts,
            draft: Draft::new(pipeline, purpose, journal_bytes),
            journal_bytes,
            failed: HashSet::new(),
            unreported,
            warned: HashSet::new(),
            guesses: BTreeMap::new(),
            ends_at_first_draft: purpose == Purpose::Discover,
            ended: None,
            progress: (0, None, 0),
            progress_before_draft: (0, None, 0),
        })
    }

    /// Makes a new pass read all of its input, and write none of it.
    #[must_use]
    pub fn into_survey(mut self) -> Self {
        (self.purpose, self.ends_at_first_draft) = (Purpose::Discover, false);
        self.take_draft();
        self
    }

    fn take_draft(&mut self) -> Draft<'a> {
        let empty = Draft::new(self.pipeline, self.purpose, self.journal_bytes);
        std::mem::replace(&mut self.draft, empty)
    }

    pub fn is_stream(&self) -> bool {
        self.pipeline.source.kind() == Kind::Stream && self.extracts.is_none()
    }

    /// Call it with the commit of each draft, before the next step.
    pub fn acknowledge(&mut self, durable: &Durable, state: &State) -> Result<()> {
        self.pipeline.source.acknowledge(durable)?;
        self.partitions.as_mut().map_or(Ok(()), |own| own.acknowledge(durable, state))?;
        self.inbox.as_mut().map_or(Ok(()), |inbox| inbox.acknowledge(durable))
    }

    /// What positions alone cannot tell of the last draft.
    pub fn is_still_new(&self, state: &State) -> bool {
        // A file that was renamed while it was read may have landed under its other name.
        self.inbox.as_ref().is_none_or(|inbox| inbox.is_still_new(state))
            && self.renames(state).is_ok_and(|own| own.moves.is_empty())
    }

    /// After a conflict, goes back to the log's positions. False if that takes a new pass.
    pub fn rewind(&mut self) -> bool {
        self.take_draft();
        (self.ended, self.tombstones, self.progress) = (None, 0, self.progress_before_draft);
        self.partitions.as_mut().map(Partitions::rewind).is_some()
    }

    pub fn lag(&self, state: &State) -> Option<u64> {
        self.partitions.as_ref()?.lag(state)
    }

    /// The moves that keep the state from growing with files that are long gone.
    pub fn departures(&self, state: &State) -> Result<Vec<Move>> {
        match (&self.objects, &self.is_gone, self.pipeline.forget_after_seconds()) {
            (Some(objects), Some(is_gone), Some(seconds)) => {
                intake::departures(objects, &**is_gone, &state.checkpoints, seconds)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The moves that must be in the state before the first [`Pass::step`].
    pub fn renames(&self, state: &State) -> Result<intake::Renames> {
        let objects = self.objects.as_deref().unwrap_or_default();
        intake::renames(
            objects,
            &state.checkpoints,
            self.pipeline.modes.has(&WriteMode::ReplaceFile),
        )
    }

    /// `state` must hold every draft that this pass has handed out.
    pub fn step(&mut self, state: &State) -> Result<Outcome> {
        if let Some(error) = self.unreported.pop() {
            return Ok(Outcome::Failed(error));
        }
        if let Some(is_whole) = self.ended {
            return Ok(Outcome::Ended { is_whole });
        }
        if let Some(mut partitions) = self.partitions.take() {
            let window =
                partitions.next(TICK, self.stop, state).and_then(|own| own.ok_or_else(conflict));
            let is_short = self.stop.is_requested() && partitions.is_short_of_its_end();
            let outcome = window
                .and_then(|window| partitions.during(TICK, self.stop, || self.take(window, state)));
            (self.partitions, self.ended) = (Some(partitions), self.ended.map(|_| !is_short));
            return outcome;
        }
        if let Some(inbox) = &mut self.inbox {
            let window = inbox.next(TICK, self.stop, state)?;
            return window.map_or(Ok(Outcome::Working), |window| self.take(window, state));
        }
        // A stream stops by itself, once it has handed over all that it took in.
        if self.stop.is_requested() && !self.is_stream() {
            self.ended = Some(false);
            // Part of a first load would settle the types from part of the values.
            let is_uncut = self.draft.is_first_load() || self.extracts.is_some();
            return if is_uncut { Ok(Outcome::Working) } else { self.cut(false) };
        }
        let intake = match &self.intake {
            Some(intake) => intake,
            None => return self.start_at(state).map(|()| Outcome::Working),
        };
        intake.next(TICK)?.map_or(Ok(Outcome::Working), |window| self.take(window, state))
    }

    fn start_at(&mut self, state: &State) -> Result<()> {
        if let Some(all) = self.extracts.as_mut().map(std::mem::take) {
            self.intake = Some(Intake::of_extracts(
                self.pipeline,
                all,
                state,
                self.purpose == Purpose::Discover,
            )?);
            return Ok(());
        }
        // A peek commits nothing, and so looks at every worker's share.
        let worker = self.pipeline.home.worker().filter(|_| self.purpose == Purpose::Sync);
        self.objects.iter_mut().for_each(|all| all.retain(|own| is_share_of(worker, &own.key)));
        let (objects, mut warnings) = (self.objects.as_deref().unwrap_or_default(), Vec::new());
        let Pipeline { name, modes, source, .. } = self.pipeline;
        if objects.is_empty()
            && state.checkpoints.is_empty()
            && self.purpose == Purpose::Sync
            && self.pipeline.home.worker().is_none()
        {
            warnings.push(format!(
                "{} has no file to read; if it should, check its path, `include` and `exclude`",
                source.describe()
            ));
        }
        let is_always_read =
            |object: &Object| intake::is_replaced(object, name, modes, &state.checkpoints);
        let pending =
            intake::pending(objects, &state.checkpoints, &self.failed, is_always_read, |w| {
                warnings.push(w)
            })?;
        self.progress = (0, Some(pending.iter().map(|pending| pending.object.bytes).sum()), 0);
        log::info!("{}: {} of {} inputs to read", self.pipeline.name, pending.len(), objects.len());
        self.intake = Some(Intake::of_objects(self.pipeline, pending, self.failed.clone())?);
        self.warn(warnings);
        Ok(())
    }

    fn take(&mut self, window: Window, state: &State) -> Result<Outcome> {
        if self.warned.len() > MAX_REMEMBERED_WARNINGS && self.objects.is_none() {
            self.warned.clear();
        }
        self.warn(window.warnings);
        for guess in
            window.guesses.into_iter().filter(|guess| self.warned.insert(guess.warning.clone()))
        {
            *self.guesses.entry(guess.kind).or_default() += 1;
            self.reporter.warn(guess.warning);
        }
        for (key, error) in window.failures.into_iter().rev() {
            if intake::is_partly_loaded(&key, &state.checkpoints) {
                self.reporter.warn(format!(
                    "the start of {key} landed before its fault was found; if a whole copy \
                     differs there, those rows are wrong and all of it will land again"
                ));
            }
            self.failed.insert(key);
            self.unreported.push(error);
        }
        if window.spoils_earlier {
            self.take_draft();
            // Other objects' rows went with the draft, and are read again.
            self.intake.take_if(|_| self.objects.is_some());
            return Ok(Outcome::Working);
        }
        for input in window.rewritten {
            self.draft
                .rewritten
                .entry(input.namespace.clone())
                .or_default()
                .push(input.name.clone());
        }
        let Some(added) = self.draft.add(window.pieces, window.moves, window.is_uniform, state)?
        else {
            // From now on all is kept, so that no pass goes back twice.
            self.journal_bytes = u64::MAX;
            log::info!(
                "{}: a type has widened; reading again from the last commit",
                self.pipeline.name
            );
            return Err(conflict());
        };
        let (bytes, total_bytes, records) = &mut self.progress;
        *records += added as u64;
        *bytes += window.bytes_read;
        self.tombstones += window.tombstones;
        let (bytes, total_bytes, records) = (*bytes, *total_bytes, *records);
        self.reporter.emit(Event::Progress { bytes, total_bytes, records });
        if window.is_preamble && self.purpose == Purpose::Sync {
            return self.cut(false);
        }

        let is_ready = window.is_last
            || window.is_due
            || window.ends_draft
            || (self.draft.is_full() && !window.holds_draft);
        if window.is_last || (is_ready && self.ends_at_first_draft) {
            self.ended = Some(true);
        }
        if is_ready { self.cut(window.is_due) } else { Ok(Outcome::Working) }
    }

    fn cut(&mut self, is_due: bool) -> Result<Outcome> {
        let mut finished = self.take_draft().finish()?;
        self.progress_before_draft = self.progress;
        finished.written.tally.tombstones = std::mem::take(&mut self.tombstones);
        finished.written.tally.guesses = std::mem::take(&mut self.guesses);
        let objects = self.objects.as_deref().unwrap_or_default();
        self.warn(unread_folder_keys(objects, &finished.schemas).into_iter().collect());
        Ok(Outcome::Drafted { finished: Box::new(finished), is_due })
    }

    /// A pass that starts over does not repeat itself.
    fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings.into_iter().filter(|warning| self.warned.insert(warning.clone())) {
            self.reporter.warn(warning);
        }
    }
}
