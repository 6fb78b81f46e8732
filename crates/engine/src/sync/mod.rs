//! Source to WAL to sink, once or until stopped.

mod report;

use std::time::{Duration, Instant};

use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Change, Durable, is_conflict};

use crate::cluster::unless_outrun;
use crate::commit::{Committed, commit};
use crate::compact::compact;
use crate::deliver::{Backoff, Delivery, Peers};
use crate::draft::{Finished, Tally};
use crate::events::{Event, Metrics, Reporter, SyncSummary};
use crate::home::Writer;
use crate::intake::Renames;
use crate::pass::{Outcome, Pass};
use crate::pipeline::Pipeline;
use crate::privacy;
use crate::replace::Replacing;
use crate::source::Visit;
use crate::stop::Stop;
use crate::unused_settings::UnusedSettings;

const STATUS_INTERVAL: Duration = Duration::from_secs(10);
/// How often metrics are told, and a worker looks at what the others have done.
const BEAT: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_millis(50);
/// While a sink is down, reading stops with this much disk left.
const RESERVE_BYTES: u64 = 1 << 30;

#[derive(Clone, Default)]
pub struct SyncOptions {
    pub once: bool,
    pub accept_new_sink: bool,
    pub append_anyway: bool,
    pub accept_new_hash_key: bool,
    pub allow_shrink: bool,
    pub fail_on_dead_letters: bool,
    pub fail_on_siblings: bool,
    pub stop: Stop,
    /// Shared by the pipelines that run side by side with these options.
    pub peers: Peers,
}

/// Failures are reported as events, and in the summary's `ok`.
pub fn sync(pipeline: &Pipeline, options: &SyncOptions, reporter: &Reporter) -> SyncSummary {
    reporter.emit(Event::SyncStart);
    let started = Instant::now();
    let summary = match pipeline.home.claim_for_sync(&pipeline.name) {
        Ok(writer) => Run::new(pipeline, options, reporter, writer).run_and_leave(),
        Err(error) => {
            reporter.emit(Event::SyncError(error));
            SyncSummary::default()
        }
    };
    let summary = SyncSummary { elapsed_ms: started.elapsed().as_millis() as u64, ..summary };
    reporter.emit(Event::SyncComplete(summary.clone()));
    summary
}

struct Run<'a> {
    pipeline: &'a Pipeline,
    options: &'a SyncOptions,
    reporter: &'a Reporter<'a>,
    writer: Writer,
    delivery: Delivery<'a>,
    tally: Tally,
    siblings: Vec<String>,
    unused_settings: UnusedSettings,
    /// The first failure of the latest pass.
    failure: Option<Error>,
    /// A stream cannot be opened again, so its pass is the last.
    is_stream: bool,
    /// `--allow-shrink` holds for one pass, and the config's key for all.
    may_shrink: bool,
    started: Instant,
    last_status: Instant,
    last_beat: Instant,
    pass_started: Instant,
    /// No pass has gone well since the last failure.
    is_recovering: bool,
    metrics: Metrics,
}

impl<'a> Run<'a> {
    fn new(
        pipeline: &'a Pipeline,
        options: &'a SyncOptions,
        reporter: &'a Reporter,
        writer: Writer,
    ) -> Self {
        Self {
            pipeline,
            options,
            reporter,
            writer,
            delivery: Delivery::new(pipeline, options, reporter),
            tally: Tally::default(),
            siblings: Vec::new(),
            unused_settings: UnusedSettings::default(),
            failure: None,
            is_stream: false,
            may_shrink: options.allow_shrink || pipeline.allows_shrink(),
            started: Instant::now(),
            last_status: Instant::now(),
            last_beat: Instant::now(),
            pass_started: Instant::now(),
            is_recovering: false,
            metrics: Metrics::default(),
        }
    }

    fn run_and_leave(mut self) -> SyncSummary {
        let summary = self.run();
        self.record_end();
        let log = &mut self.writer.log;
        if log.worker().is_some()
            && let Err(error) = log.leave().and_then(|()| self.pipeline.home.tidy(log))
        {
            log::warn!("{}: {}", self.pipeline.name, error.summary());
        }
        summary
    }

    fn run(&mut self) -> SyncSummary {
        if let Some(Error { what, fix: Some(fix), .. }) = self.pipeline.home.caution() {
            self.reporter.warn(format!("{what}; {fix}"));
        }
        let mut backoff = Backoff::default();
        loop {
            (self.pass_started, self.metrics.pause) = (Instant::now(), None);
            self.failure = None;
            let passed = self.pass();
            let mut pause = self.pipeline.sync_frequency();
            let is_fatal = passed.as_ref().is_err_and(|error| error.kind != ErrorKind::Retry);
            match passed {
                Ok(()) => backoff = Backoff::default(),
                Err(error) => {
                    self.fail(error);
                    pause = pause.min(backoff.next_pause());
                }
            }
            let is_last = is_fatal || self.options.once || self.is_stream;
            if is_last {
                self.enforce_fail_on();
            }
            // If the disk is the trouble, it has been reported once already.
            if let Err(error) = self.record_run(is_last)
                && self.first_failure().is_none()
            {
                self.fail(error);
            }
            self.metrics.pause = Some(pause).filter(|_| !is_last);
            self.tell_metrics(true);
            if is_last {
                return self.summary();
            }
            if !self.wait(pause) {
                self.enforce_fail_on();
                return self.summary();
            }
        }
    }

    fn pass(&mut self) -> Result<()> {
        let (pipeline, options) = (self.pipeline, self.options);
        let _working = options.peers.work();
        if self.writer.log.is_in_doubt() {
            pipeline.home.claim_again(&mut self.writer)?;
        }
        self.writer.log.refresh()?;
        pipeline.home.require_segments(self.writer.log.state(), &pipeline.name)?;
        pipeline.check_pins(self.writer.log.state())?;
        privacy::begin(pipeline, options, &mut self.writer.log)?;
        pipeline.source.recall(&self.writer.log.state().checkpoints)?;
        pipeline.modes.learn_keys(&*pipeline.source)?;
        pipeline.modes.check(&pipeline.name, self.writer.log.state())?;
        pipeline.home.tidy(&mut self.writer.log)?;
        pipeline.recall_first_name(self.writer.log.state());
        self.delivery.begin(&mut self.writer.log)?;
        let visit = if options.once { Visit::Once } else { Visit::Stay };
        let read = loop {
            let (may_shrink, state, stop) =
                (self.may_shrink, self.writer.log.state(), &options.stop);
            match privacy::survey(pipeline, state, stop)
                .and_then(|()| Pass::open(pipeline, self.reporter, stop, visit, may_shrink, state))
                .and_then(|pass| self.read(pass))
            {
                Err(error) if is_conflict(&error) => {
                    log::info!("{}: {}; reading again", pipeline.name, error.what)
                }
                read => break read,
            }
        };
        if self.writer.log.is_in_doubt() {
            return read;
        }
        self.report_unused_settings(read.is_ok());
        // What was committed goes on to the sink even if the source has failed since.
        let is_all_read = read.is_ok() && self.failure.is_none() && !options.stop.is_requested();
        let delivered = self.delivery.finish_pass(&mut self.writer.log, is_all_read);
        read.and(delivered)?;
        self.maintain()
    }

    fn read(&mut self, mut pass: Pass) -> Result<()> {
        self.is_stream = pass.is_stream();
        while let Some(replacing) = self.read_listing(&mut pass)? {
            if !pass.list_again(self.writer.log.state())? {
                return self.seal(replacing, pass);
            }
        }
        Ok(())
    }

    /// `None` if it was stopped before the end.
    fn read_listing(&mut self, pass: &mut Pass) -> Result<Option<Replacing>> {
        let (pipeline, log) = (self.pipeline, &mut self.writer.log);
        let Renames { moves, keys } = pass.renames(log.state())?;
        if !moves.is_empty() {
            let followers = Replacing::follow(&keys, pipeline, log)?;
            log.commit(moves.into_iter().map(Change::Move).chain(followers).collect())?;
        }
        if log.worker().is_none_or(|own| own.index == 0) {
            unless_outrun(
                log.commit(pass.departures(log.state())?.into_iter().map(Change::Move).collect()),
            )?;
        }
        let mut replacing = Replacing::start(pipeline, log)?;
        self.tell_metrics(false);
        loop {
            let outcome = match self.step(pass, &mut replacing) {
                Err(error) if is_conflict(&error) && pass.rewind() => {
                    self.writer.log.refresh().map(|()| Outcome::Working)?
                }
                outcome => outcome?,
            };
            if self.last_beat.elapsed() >= BEAT || matches!(outcome, Outcome::Ended { .. }) {
                self.metrics.lag = pass.lag(self.writer.log.state());
            }
            match outcome {
                Outcome::Working | Outcome::Drafted { .. } => {}
                Outcome::Failed(error) => self.fail(error),
                Outcome::Ended { is_whole: true } => return Ok(Some(replacing)),
                Outcome::Ended { .. } if !self.options.once => return Ok(None),
                Outcome::Ended { .. } => {
                    return Err(Error::new(
                        ErrorKind::Retry,
                        "sync was stopped before the end of its input",
                    )
                    .fix("run it again; it goes on from its last commit"));
                }
            }
            self.chores()?;
            self.wait_for_room()?;
        }
    }

    /// Commits a draft, if there is one.
    fn step(&mut self, pass: &mut Pass, replacing: &mut Replacing) -> Result<Outcome> {
        let (finished, is_due) = match pass.step(self.writer.log.state())? {
            Outcome::Drafted { finished, is_due } => (finished, is_due),
            other => return Ok(other),
        };
        let durable = self.commit(*finished, replacing, pass)?;
        self.delivery.note_commit(is_due);
        pass.acknowledge(&durable, self.writer.log.state())?;
        self.tell_metrics(false);
        self.maintain().map(|()| Outcome::Working)
    }

    fn is_endless(&self) -> bool {
        self.is_stream || self.pipeline.source.kind().has_no_end()
    }

    fn seal(&mut self, replacing: Replacing, mut pass: Pass) -> Result<()> {
        // A stream that was stopped has not been read to its end.
        pass.incomplete.all |=
            self.is_stream && (self.failure.is_some() || self.options.stop.is_requested());
        let may_shrink = std::mem::replace(&mut self.may_shrink, self.pipeline.allows_shrink());
        let log = &mut self.writer.log;
        for (namespace, refusal) in
            replacing.seal(&pass.incomplete, may_shrink, self.pipeline, self.reporter, log)?
        {
            // Its rows are committed, but will never be seen.
            self.tally.rows.remove(&namespace);
            refusal.into_iter().for_each(|error| self.fail(error));
        }
        Ok(())
    }

    fn commit(
        &mut self,
        finished: Finished,
        replacing: &mut Replacing,
        pass: &Pass,
    ) -> Result<Durable> {
        match finished.written.tally.breach.clone() {
            // A stream cannot be read again, so the offenders are kept as dead letters.
            Some(breach) if self.is_stream => self.fail(breach),
            Some(breach) => return Err(breach),
            None => {}
        }
        let start = Instant::now();
        let Committed { durable, tally, siblings, is_first_load } =
            commit(finished, replacing, pass, self.pipeline, self.reporter, &mut self.writer.log)?;
        self.metrics.commits += 1;
        self.metrics.commit_seconds += start.elapsed().as_secs_f64();
        self.note_settings_in_use(&tally, is_first_load);
        self.tally.add(tally);
        self.siblings.extend(siblings);
        Ok(durable)
    }

    fn maintain(&mut self) -> Result<()> {
        compact(self.pipeline, &mut self.writer.log)?;
        self.pipeline.home.tidy(&mut self.writer.log)
    }

    fn chores(&mut self) -> Result<()> {
        if self.last_beat.elapsed() >= BEAT {
            self.last_beat = Instant::now();
            self.writer.log.refresh()?;
            self.tell_metrics(false);
        }
        if self.last_status.elapsed() >= STATUS_INTERVAL {
            self.last_status = Instant::now();
            let SyncSummary { total_rows, dead_letters, undelivered_rows, .. } = self.summary();
            let elapsed_ms = self.started.elapsed().as_millis() as u64;
            self.reporter.emit(Event::SyncStatus {
                total_rows,
                dead_letters,
                undelivered_rows,
                elapsed_ms,
            });
            // A stream's pass may last for weeks.
            if self.is_endless() {
                self.pipeline.home.write_state_copy(self.writer.log.state())?;
            }
        }
        let was_failing = self.delivery.is_failing();
        self.delivery.deliver_if_due(&mut self.writer.log)?;
        // The next step may be another long wait for the same sink, so the monitor is told first.
        if self.delivery.is_failing() && !was_failing {
            self.tell_metrics(false);
        }
        Ok(())
    }

    fn wait_for_room(&mut self) -> Result<()> {
        let is_short = || self.pipeline.home.free_bytes().is_some_and(|free| free < RESERVE_BYTES);
        let mut has_warned = false;
        while self.delivery.is_failing() && is_short() && !self.options.stop.is_requested() {
            let problem = "reading has paused: the sink is failing and the disk is nearly full";
            if self.options.once && !self.is_stream {
                return Err(
                    Error::new(ErrorKind::Retry, problem).fix("mend the sink and run again")
                );
            }
            if !std::mem::replace(&mut has_warned, true) {
                self.reporter.warn(problem);
            }
            std::thread::sleep(NAP);
            self.chores()?;
        }
        Ok(())
    }

    /// False if the run is to end. Any lesser failure ends the wait, for the next pass to report.
    fn wait(&mut self, pause: Duration) -> bool {
        let until = Instant::now() + pause;
        while Instant::now() < until && !self.options.stop.is_requested() {
            std::thread::sleep(NAP);
            match (!self.writer.log.is_in_doubt()).then(|| self.chores()) {
                Some(Err(error)) if error.kind == ErrorKind::State => {
                    self.fail(error);
                    return false;
                }
                Some(Err(_)) => break,
                _ => {}
            }
        }
        !self.options.stop.is_requested()
    }
}
