//! One pass over a source, cut into drafts. `sync` commits each; `discover` looks at the first.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Durable, Move, State, conflict};

use crate::cluster::is_share_of;
use crate::draft::{Draft, Finished, Purpose, Tally};
use crate::events::{Event, Reporter};
use crate::intake::{self, Inbox, Intake, Partitions, PassedOver, Scan, Window};
use crate::modes::WriteMode;
use crate::pipeline::Pipeline;
use crate::replace::Incomplete;
use crate::source::{Extract, Feed, Kind, Listing, Object, Visit};
use crate::stop::Stop;

const TICK: Duration = Duration::from_millis(100);
/// Bounds the memory of a pass that has no end.
const MAX_REMEMBERED_WARNINGS: usize = 10_000;
/// How often a pass lists its source, if files keep moving between the listing and their turn.
const MAX_LISTINGS: usize = 4;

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
    listing: Option<Listing>,
    /// Each object's place in it, by its key. Few passes need that.
    places: OnceCell<HashMap<String, usize>>,
    listings: usize,
    /// A file has moved since the listing.
    has_moved: bool,
    passed_over: PassedOver,
    intake: Option<Intake>,
    inbox: Option<Inbox>,
    partitions: Option<Partitions>,
    tombstones: u64,
    /// Of a source of extracts: those that are not begun.
    extracts: Option<Vec<Extract>>,
    /// The namespace of each extract, by its key.
    extract_namespaces: BTreeMap<String, String>,
    may_shrink: bool,
    pub incomplete: Incomplete,
    draft: Draft<'a>,
    /// The draft ends where no commit may fall.
    is_draft_held: bool,
    /// How much of a draft is kept in case a type widens. A topic can be read again instead.
    journal_bytes: u64,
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
        may_shrink: bool,
        state: &State,
    ) -> Result<Self> {
        let purpose = if visit == Visit::Peek { Purpose::Discover } else { Purpose::Sync };
        let (mut listing, mut intake, mut inbox) = (None, None, None);
        let (mut extracts, mut partitions) = (None, None);
        match pipeline.source.open(visit)? {
            Feed::Topic(topic) => partitions = Some(Partitions::new(topic, pipeline)),
            Feed::Extracts(all) => extracts = Some(all),
            Feed::Objects(listed) => listing = Some(listed),
            Feed::Stream(stream) => {
                intake = Some(Intake::of_stream(pipeline, stream, stop.clone(), may_shrink, state)?)
            }
            Feed::Queue(queue) => inbox = Some(Inbox::new(queue, pipeline)),
        }
        let extract_namespaces =
            extracts.iter().flatten().map(|own| (own.key.clone(), own.namespace.clone())).collect();
        let journal_bytes = partitions.as_ref().map_or(u64::MAX, Partitions::window_bytes);
        let mut pass = Self {
            pipeline,
            reporter,
            stop,
            purpose,
            listing: None,
            places: OnceCell::new(),
            listings: 0,
            has_moved: false,
            passed_over: PassedOver::default(),
            intake,
            inbox,
            partitions,
            tombstones: 0,
            extracts,
            extract_namespaces,
            may_shrink,
            incomplete: Incomplete::default(),
            is_draft_held: false,
            draft: Draft::new(pipeline, purpose, journal_bytes),
            journal_bytes,
            unreported: Vec::new(),
            warned: HashSet::new(),
            guesses: BTreeMap::new(),
            ends_at_first_draft: purpose == Purpose::Discover,
            ended: None,
            progress: (0, None, 0),
            progress_before_draft: (0, None, 0),
        };
        listing.into_iter().for_each(|listing| pass.take_listing(listing, state));
        Ok(pass)
    }

    fn take_listing(&mut self, mut listing: Listing, state: &State) {
        self.incomplete.all |= !listing.failures.is_empty();
        let is_new = |error: &Error| self.warned.insert(error.summary());
        self.unreported.extend(std::mem::take(&mut listing.failures).into_iter().filter(is_new));
        self.warn(std::mem::take(&mut listing.warnings));
        // A table that mirrors files has no use for what has been rotated out of them.
        let mirrors =
            |mode: &WriteMode| matches!(mode, WriteMode::Replace | WriteMode::ReplaceFile);
        intake::add_renamed(&mut listing, &self.pipeline.source.describe(), &state.checkpoints);
        listing.objects.retain(|object| {
            let namespace =
                object.namespace.as_deref().unwrap_or(self.pipeline.default_namespace());
            object.is_selected || !mirrors(self.pipeline.modes.of(namespace))
        });
        listing.objects = intake::arrange(listing.objects, &state.checkpoints);
        self.places.take();
        (self.listing, self.listings) = (Some(listing), self.listings + 1);
    }

    /// Call it when the pass has ended. If files were rotated under it, it lists them anew and goes on.
    /// Returns whether it does, in which case [`Pass::renames`] are due again.
    pub fn list_again(&mut self, state: &State) -> Result<bool> {
        if !std::mem::take(&mut self.has_moved) {
            return Ok(false);
        }
        if let Feed::Objects(listing) = self.pipeline.source.open(Visit::Once)? {
            self.take_listing(listing, state);
        }
        self.passed_over.postponed.clear();
        (self.intake, self.ended) = (None, None);
        Ok(true)
    }

    fn objects(&self) -> &[Object] {
        self.listing.as_ref().map_or(&[], |listing| &listing.objects)
    }

    fn object(&self, key: &str) -> Option<&Object> {
        let keys = || self.objects().iter().map(|object| object.key.clone()).zip(0..).collect();
        self.places.get_or_init(keys).get(key).map(|&place| &self.objects()[place])
    }

    /// Makes a new pass read all of its input, and write none of it.
    #[must_use]
    pub fn into_survey(mut self) -> Self {
        (self.purpose, self.ends_at_first_draft) = (Purpose::Discover, false);
        self.take_draft();
        self
    }

    fn take_draft(&mut self) -> Draft<'a> {
        self.is_draft_held = false;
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
        let is_ours = |key: &str| {
            let is_share =
                |object: &Object| is_share_of(self.pipeline.home.worker(), object.family());
            self.object(key).is_some_and(is_share)
        };
        self.inbox.as_ref().is_none_or(|inbox| inbox.is_still_new(state))
            && self.renames(state).is_ok_and(|own| !own.keys.iter().any(|(_, key)| is_ours(key)))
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
        match (&self.listing, self.pipeline.forget_after_seconds()) {
            (Some(Listing { objects, is_gone: Some(is_gone), .. }), Some(seconds)) => {
                intake::departures(objects, &**is_gone, &state.checkpoints, seconds)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// The moves that must be in the state before the first [`Pass::step`].
    pub fn renames(&self, state: &State) -> Result<intake::Renames> {
        intake::renames(
            self.objects(),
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
            let is_uncut =
                self.draft.is_first_load() || self.is_draft_held || self.extracts.is_some();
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
        let (Some(listing), mut warnings) = (&self.listing, Vec::new()) else { return Ok(()) };
        let objects = &listing.objects;
        if objects.iter().all(|object| object.bytes == 0)
            && state.namespaces.is_empty()
            && self.purpose == Purpose::Sync
            && self.pipeline.home.worker().is_none()
        {
            warnings.push(format!(
                "{} has no file to read; if it should, check its path, `include` and `exclude`",
                self.pipeline.source.describe()
            ));
        }
        let warn = |warning| warnings.push(warning);
        // A peek commits nothing, and so looks at every worker's share.
        let worker = self.pipeline.home.worker().filter(|_| self.purpose == Purpose::Sync);
        let scan = Scan::plan(self.pipeline, listing, state, worker, &self.passed_over, warn)?;
        let pending = scan.objects();
        self.progress = (0, Some(pending.iter().map(|object| object.bytes).sum()), 0);
        log::info!("{}: {} of {} inputs to read", self.pipeline.name, pending.len(), objects.len());
        self.intake = Some(Intake::of_objects(self.pipeline, scan, self.may_shrink)?);
        self.warn(warnings);
        Ok(())
    }

    fn take(&mut self, window: Window, state: &State) -> Result<Outcome> {
        if self.warned.len() > MAX_REMEMBERED_WARNINGS && self.listing.is_none() {
            self.warned.clear();
        }
        self.warn(window.warnings);
        for guess in
            window.guesses.into_iter().filter(|guess| self.warned.insert(guess.warning.clone()))
        {
            *self.guesses.entry(guess.kind).or_default() += 1;
            self.reporter.warn(guess.warning);
        }
        self.passed_over.postponed.extend(window.postponed);
        let mut failures = window.failures;
        for key in window.moved {
            let error = intake::keeps_moving(&key);
            if self.listings < MAX_LISTINGS && self.purpose == Purpose::Sync {
                self.has_moved = true;
            } else if self.pipeline.modes.has(&WriteMode::Replace) {
                failures.push((key, error));
            } else {
                self.warn(vec![format!("{}, and waits for a later sync", error.what)]);
            }
        }
        for (key, error) in failures.into_iter().rev() {
            self.note_failure(key, error);
        }
        if window.spoils_earlier {
            self.take_draft();
            // Other objects' rows went with the draft, and are read again.
            self.intake.take_if(|_| self.listing.is_some());
            return Ok(Outcome::Working);
        }
        for input in window.rewritten {
            let files = self.draft.files.rewritten.entry(input.namespace.clone()).or_default();
            files.push(input.name.clone());
        }
        self.draft.files.renamed.extend(window.renamed);
        self.is_draft_held = window.holds_draft;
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

    fn note_failure(&mut self, key: String, error: Error) {
        // An archive may feed any namespace, and a failure that is not one file's own any input.
        let is_confined = error.kind == ErrorKind::Data && !key.to_lowercase().contains(".zip");
        let object = self.object(&key).filter(|_| is_confined);
        let default = self.pipeline.default_namespace();
        let namespace = object.map(|object| object.namespace.as_deref().unwrap_or(default));
        match namespace.or(self.extract_namespaces.get(&key).map(String::as_str)).map(String::from)
        {
            Some(name) if !self.pipeline.sorts_records() => {
                self.incomplete.namespaces.insert(name);
            }
            _ => self.incomplete.all = true,
        }
        self.passed_over.failed.insert(key);
        self.unreported.push(error);
    }

    fn cut(&mut self, is_due: bool) -> Result<Outcome> {
        let mut finished = self.take_draft().finish()?;
        self.progress_before_draft = self.progress;
        finished.written.tally.tombstones = std::mem::take(&mut self.tombstones);
        let guesses = std::mem::take(&mut self.guesses);
        finished.written.tally.add(Tally { guesses, ..Tally::default() });
        self.warn(std::mem::take(&mut finished.written.tally.warnings));
        Ok(Outcome::Drafted { finished: Box::new(finished), is_due })
    }

    /// A pass that starts over does not repeat itself.
    fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings.into_iter().filter(|warning| self.warned.insert(warning.clone())) {
            self.reporter.warn(warning);
        }
    }
}
