//! Source to WAL to sink, once or until stopped.
//!
//! A *run* is one call of [`sync`]. It makes *passes*: each scans the source to its end, and then
//! waits until what it has committed is delivered.

mod read;
mod report;

use std::time::{Duration, Instant};

use skippr_connector::{Backoff, Lifetime, LogStanding, LogView};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Change, Log, OpenRun, Pulse, QueueId, RunVerb};

use crate::committer::Committer;
use crate::delivery::{Delivery, Workers};
use crate::events::{Event, Metrics, Reporter, SyncSummary};
use crate::fold;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::recording::record;
use crate::reload::NewTypes;
use crate::tally::IngestCounts;
use crate::unused_settings::UnusedSettings;
use crate::{exposure, privacy, retype};

const STATUS_INTERVAL: Duration = Duration::from_secs(10);
/// How often metrics are told, and a process in a cluster looks at what the others have done.
const BEAT: Duration = Duration::from_secs(2);
const NAP: Duration = Duration::from_millis(50);

/// Failures are reported as events, and in the summary's `ok`.
pub fn sync(pipeline: &Pipeline, options: &SyncOptions, reporter: &Reporter) -> SyncSummary {
    reporter.emit(Event::SyncStart);
    let started = pipeline.clock.now();
    let summary = record(RunVerb::Sync, pipeline, options, reporter, |committer, reporter, run| {
        run_passes(pipeline, options, reporter, committer, run)
    });
    let summary = summary.unwrap_or_else(|error| {
        reporter.emit(Event::SyncError(error));
        SyncSummary::default()
    });
    let summary =
        SyncSummary { elapsed_ms: (pipeline.clock.now() - started).as_millis() as u64, ..summary };
    reporter.emit(Event::SyncComplete(summary.clone()));
    summary
}

fn run_passes(
    pipeline: &Pipeline,
    options: &SyncOptions,
    reporter: &Reporter,
    committer: &Committer,
    open_run: &OpenRun,
) -> Result<SyncSummary> {
    committer.commit(vec![Change::StartRun(open_run.clone())])?;
    let (workers, now) =
        (Workers::new(pipeline, options, reporter, committer), pipeline.clock.now());
    let summary = std::thread::scope(|scope| {
        let mut run = Run {
            pipeline,
            options,
            reporter,
            committer,
            delivery: Delivery::new(&workers, scope),
            id: &open_run.id,
            tally: IngestCounts::default(),
            siblings: Vec::new(),
            unused_settings: UnusedSettings::default(),
            failure: None,
            new_types: None,
            unfit_table: None,
            has_opened_source: false,
            may_shrink: options.allow_shrink || pipeline.allows_shrink(),
            started: now,
            last_status: now,
            last_beat: now,
            pass_started: now,
            is_recovering: false,
            was_delivery_failing: false,
            metrics: Metrics::default(),
            log_standing: None,
            pulse: Pulse::default(),
        };
        let summary = run.make_passes();
        run.record_end();
        summary
    });
    if committer.worker().is_some()
        && let Err(error) = committer.with_log(Log::leave).and_then(|()| committer.tidy())
    {
        log::warn!("{}: {}", pipeline.name, error.summary());
    }
    Ok(summary)
}

struct Run<'scope, 'a> {
    pipeline: &'a Pipeline,
    options: &'a SyncOptions,
    reporter: &'a Reporter<'a>,
    committer: &'a Committer<'a>,
    delivery: Delivery<'scope, 'a>,
    /// As the log has it among the open runs.
    id: &'a str,
    tally: IngestCounts,
    siblings: Vec<String>,
    unused_settings: UnusedSettings,
    /// The first failure of the latest pass.
    failure: Option<Error>,
    /// A table whose new types must be followed before the scan starts again.
    new_types: Option<(String, NewTypes)>,
    /// A table that the scan must start again without.
    unfit_table: Option<String>,
    has_opened_source: bool,
    /// `--allow-shrink` holds for one pass, and the config's key for all.
    may_shrink: bool,
    started: Instant,
    last_status: Instant,
    last_beat: Instant,
    pass_started: Instant,
    /// No pass has gone well since the last failure.
    is_recovering: bool,
    /// As the monitor was last told.
    was_delivery_failing: bool,
    metrics: Metrics,
    /// From the reader's latest look, which may have been in an earlier pass.
    log_standing: Option<LogStanding>,
    /// As the recorder was last told.
    pulse: Pulse,
}

impl Run<'_, '_> {
    fn now(&self) -> Instant {
        self.pipeline.clock.now()
    }

    fn lifetime(&self) -> Lifetime {
        self.pipeline.source.capabilities().lifetime
    }

    /// The source cannot be opened again, so what is not committed now is lost.
    fn is_only_scan(&self) -> bool {
        self.has_opened_source && self.lifetime() == Lifetime::UntilClosed
    }

    fn may_never_end(&self) -> bool {
        self.lifetime() != Lifetime::Bounded
    }

    fn make_passes(&mut self) -> SyncSummary {
        if let Some(Error { what, fix: Some(fix), .. }) = self.pipeline.storage.caution() {
            self.reporter.warn(format!("{what}; {fix}"));
        }
        let mut backoff = Backoff::default();
        loop {
            (self.pass_started, self.metrics.pause, self.failure) = (self.now(), None, None);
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
            let is_last = is_fatal || self.options.once || self.is_only_scan();
            if is_last {
                self.delivery.quiesce();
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
                self.delivery.quiesce();
                self.enforce_fail_on();
                return self.summary();
            }
        }
    }

    fn pass(&mut self) -> Result<()> {
        let _working = self.options.peers.work();
        self.prepare()?;
        let read = self.read_source();
        if self.committer.is_in_doubt() {
            // A worker may have left the log so, after the reader's last commit.
            return read.and(self.committer.refresh());
        }
        self.report_unused_settings(read.is_ok());
        // What was committed goes on to the sink even if the source has failed since.
        let is_all_read =
            read.is_ok() && self.failure.is_none() && !self.options.stop.is_requested();
        let delivered = self.delivery.finish_pass(is_all_read);
        read.and(delivered)?;
        self.maintain()
    }

    /// All that can refuse a pass before anything is read.
    fn prepare(&mut self) -> Result<()> {
        let (pipeline, committer) = (self.pipeline, self.committer);
        self.delivery.settle_doubt()?;
        committer.refresh()?;
        committer.read(|state| pipeline.storage.require_segments(state, &pipeline.name))??;
        retype::follow_pins(pipeline, self.options, self.reporter, committer)?;
        if !self.has_opened_source {
            exposure::report(pipeline, committer, self.reporter)?;
        }
        privacy::begin(pipeline, self.options, committer)?;
        self.recall_source()?;
        pipeline.check_unfinished_replace(&committer.state())?;
        pipeline.check_kept_changes(&committer.state())?;
        committer.tidy()?;
        pipeline.recall_first_name(&committer.state());
        self.delivery.begin()
    }

    fn maintain(&mut self) -> Result<()> {
        // With no sink, no load will come to carry a deletion out.
        let unfolded: Vec<QueueId> = self.committer.read(|state| {
            let due = state.queues().filter(|(_, queue)| fold::is_due(queue)).map(|(id, _)| id);
            due.filter(|id| self.pipeline.sink_of(id).is_none()).collect()
        })?;
        unfolded.iter().try_for_each(|id| fold::catch_up(self.pipeline, self.committer, id))?;
        let busy = self.delivery.busy_queues();
        // The commits of any other source are large, and soon on their way to the sink.
        let piles_up = |id: &QueueId| {
            self.lifetime() == Lifetime::Endless || self.pipeline.sink_of(id).is_none()
        };
        self.committer.compact(|id| piles_up(id) && !busy.contains(id))?;
        self.committer.tidy()
    }

    /// What must go on whatever the source is doing.
    fn chores(&mut self) -> Result<()> {
        if self.now() >= self.last_beat + BEAT {
            self.last_beat = self.now();
            self.committer.refresh()?;
            self.tell_metrics(false);
        }
        if self.now() >= self.last_status + STATUS_INTERVAL {
            self.last_status = self.now();
            let SyncSummary { total_rows, dead_letters, undelivered_rows, .. } = self.summary();
            let elapsed_ms = (self.now() - self.started).as_millis() as u64;
            self.reporter.emit(Event::SyncStatus {
                total_rows,
                dead_letters,
                undelivered_rows,
                elapsed_ms,
            });
            self.committer.commit_news()?;
            // Such a pass may last for weeks.
            if self.may_never_end() {
                self.committer.write_state_copy()?;
            }
        }
        self.delivery.poll()?;
        if self.delivery.is_failing() && !self.was_delivery_failing {
            self.tell_metrics(false);
        }
        Ok(())
    }

    /// False if the run is to end. Any lesser failure ends the wait, for the next pass to report.
    fn wait(&mut self, pause: Duration) -> bool {
        let (until, was_in_doubt) = (self.now() + pause, self.committer.is_in_doubt());
        while self.now() < until && !self.options.stop.is_requested() {
            self.pipeline.clock.park(NAP);
            match (!was_in_doubt).then(|| self.chores()) {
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
