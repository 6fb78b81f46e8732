//! Source to WAL to sink, once or until stopped.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_wal::{Change, Durable, LastRun};
use tempfile::NamedTempFile;

use crate::compact::compact;
use crate::deliver::{Backoff, Delivery, undelivered};
use crate::draft::{Finished, Tally};
use crate::events::{Event, Reporter, SyncSummary};
use crate::home::Writer;
use crate::intake::Renames;
use crate::modes::{Replacing, WriteMode};
use crate::pass::{Outcome, Pass};
use crate::pipeline::Pipeline;
use crate::review::{report_evolution, review};
use crate::source::{Kind, Visit};

const STATUS_INTERVAL: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_millis(50);
/// While a sink is down, reading stops with this much disk left.
const RESERVE_BYTES: u64 = 1 << 30;

/// Asks a run to finish what is safe to finish, and return.
#[derive(Clone, Default)]
pub struct Stop {
    pub flag: Arc<AtomicBool>,
    pub deadline: Option<Instant>,
}

impl Stop {
    pub fn is_requested(&self) -> bool {
        self.flag.load(Ordering::Relaxed) || self.deadline.is_some_and(|at| Instant::now() >= at)
    }
}

#[derive(Clone, Default)]
pub struct SyncOptions {
    pub once: bool,
    pub accept_new_sink: bool,
    pub append_anyway: bool,
    pub fail_on_dead_letters: bool,
    pub fail_on_siblings: bool,
    pub stop: Stop,
}

/// Failures are reported as events, and in the summary's `ok`.
pub fn sync(pipeline: &Pipeline, options: &SyncOptions, reporter: &Reporter) -> SyncSummary {
    reporter.emit(Event::SyncStart);
    let started = Instant::now();
    let summary = match pipeline.home.claim(&pipeline.name) {
        Ok(writer) => Run::new(pipeline, options, reporter, writer).run(),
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
    /// The first failure of the latest pass.
    failure: Option<Error>,
    /// A stream cannot be opened again, so its pass is the last.
    is_stream: bool,
    started: Instant,
    last_status: Instant,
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
            failure: None,
            is_stream: false,
            started: Instant::now(),
            last_status: Instant::now(),
        }
    }

    fn run(mut self) -> SyncSummary {
        if let Some(Error { what, fix: Some(fix), .. }) = self.pipeline.home.caution() {
            self.reporter.warn(format!("{what}; {fix}"));
        }
        let mut backoff = Backoff::default();
        loop {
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
            if let Err(error) = self.record_run()
                && self.failure.is_none()
            {
                self.fail(error);
            }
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
        if self.writer.log.is_in_doubt() {
            pipeline.home.claim_again(&mut self.writer)?;
        }
        pipeline.home.require_segments(self.writer.log.state(), &pipeline.name)?;
        pipeline.check_pins(self.writer.log.state())?;
        pipeline.modes.learn_keys(&*pipeline.source)?;
        pipeline.modes.check(&pipeline.name, self.writer.log.state())?;
        pipeline.home.tidy(&mut self.writer.log)?;
        self.delivery.begin(&mut self.writer.log)?;
        let visit = if options.once { Visit::Once } else { Visit::Stay };
        let read = Pass::open(pipeline, self.reporter, &options.stop, visit)
            .and_then(|pass| self.read(pass));
        if self.writer.log.is_in_doubt() {
            return read;
        }
        // What was committed goes on to the sink even if the source has failed since.
        let delivered = self.delivery.deliver(&mut self.writer.log);
        read.and(delivered)?;
        self.maintain()
    }

    fn read(&mut self, mut pass: Pass) -> Result<()> {
        self.is_stream = pass.is_stream();
        let (pipeline, log) = (self.pipeline, &mut self.writer.log);
        let Renames { moves, keys } = pass.renames(log.state())?;
        if !moves.is_empty() {
            let followers = Replacing::follow(&keys, pipeline, log)?;
            log.commit(moves.into_iter().map(Change::Move).chain(followers).collect())?;
        }
        let mut replacing = Replacing::start(pipeline, log)?;
        loop {
            match pass.step(self.writer.log.state())? {
                Outcome::Working => {}
                Outcome::Drafted { finished, is_due } => {
                    let durable = self.commit(*finished, &mut replacing)?;
                    self.delivery.note_commit(is_due);
                    pass.acknowledge(&durable)?;
                    self.maintain()?;
                }
                Outcome::Failed(error) => self.fail(error),
                Outcome::Ended { is_whole: true } => return self.seal(replacing),
                Outcome::Ended { .. } if !self.options.once => return Ok(()),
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

    /// A stream that was stopped has not been read to its end.
    fn seal(&mut self, replacing: Replacing) -> Result<()> {
        if self.failure.is_none() && !(self.is_stream && self.options.stop.is_requested()) {
            return replacing.seal(self.pipeline, self.reporter, &mut self.writer.log);
        }
        if self.pipeline.modes.has(&WriteMode::Replace) {
            self.reporter.warn(
                "not all of the source was read, so the rows to be replaced stay as they were",
            );
        }
        Ok(())
    }

    /// The protocol's one critical step: segments, then the commit, then the acknowledgement.
    fn commit(&mut self, finished: Finished, replacing: &mut Replacing) -> Result<Durable> {
        let Finished { mut schemas, moves, rewritten, written } = finished;
        match written.tally.breach.clone() {
            // A stream cannot be read again, so the offenders are kept as dead letters.
            Some(breach) if self.is_stream => self.fail(breach),
            Some(breach) => return Err(breach),
            None => {}
        }
        let (log, home) = (&mut self.writer.log, &self.pipeline.home);
        schemas.retain(|namespace, _| written.tally.rows.contains_key(namespace));
        replacing.has_dead_letters |= !written.tally.dead_letters.is_empty();
        let deletions = replacing.before_rows(&schemas, rewritten, self.pipeline, log)?;
        let mut changes = Vec::new();
        let mut evolved = Vec::new();
        for (namespace, schema) in schemas {
            let old = log.state().namespaces.get(&namespace).map(|saved| saved.schema.clone());
            let schema = schema.settled();
            if old.as_ref() != Some(&schema) {
                changes
                    .push(Change::Schema { namespace: namespace.clone(), schema: schema.clone() });
                evolved.push((namespace, old, schema));
            }
        }
        changes.extend(deletions);
        for (table, part) in written.files {
            let file = File::open(&part.path).context(|| home.write_failure())?;
            let segment = log.put_segment(NamedTempFile::from_parts(file, part.path), part.rows)?;
            changes.push(Change::Append { table, segment });
        }
        changes.extend(moves.into_iter().map(Change::Move));
        if changes.is_empty() {
            return log.commit(changes);
        }
        let durable = log.commit(changes)?;

        if evolved.iter().any(|(_, old, _)| !old.as_ref().is_some_and(Schema::is_settled)) {
            self.pipeline
                .unused_namespaces(log.state())
                .for_each(|warning| self.reporter.warn(warning));
        }
        for (namespace, old, new) in evolved {
            if old.is_none() {
                let (namespace, field_count) = (namespace.clone(), new.fields.len());
                self.reporter.emit(Event::NamespaceDiscovered { namespace, field_count });
            }
            let old = old.unwrap_or_default();
            report_evolution(self.reporter, &namespace, &old, &new);
            let findings = review(self.pipeline, self.reporter, &namespace, &old, &new);
            self.siblings.extend(findings.siblings);
            findings
                .guesses
                .into_iter()
                .for_each(|kind| *self.tally.guesses.entry(kind).or_default() += 1);
        }
        if let Some(first) = &written.tally.first_dead_letter {
            self.reporter.warn(match written.tally.dead_letters.values().sum::<u64>() {
                1 => format!("1 record is a dead letter: {first}"),
                count => format!("{count} records are dead letters; the first is {first}"),
            });
        }
        log::info!(
            "{}: committed {} rows",
            self.pipeline.name,
            written.tally.rows.values().sum::<u64>()
        );
        self.tally.add(written.tally);
        Ok(durable)
    }

    fn maintain(&mut self) -> Result<()> {
        compact(self.pipeline, &mut self.writer.log)?;
        self.pipeline.home.tidy(&mut self.writer.log)
    }

    fn chores(&mut self) -> Result<()> {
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
            if self.is_stream || self.pipeline.source.kind() == Kind::Queue {
                self.pipeline.home.write_state_copy(self.writer.log.state())?;
            }
        }
        self.delivery.deliver_if_due(&mut self.writer.log)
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

    /// False if the run was asked to stop. A failure ends the wait, for the next pass to report.
    fn wait(&mut self, pause: Duration) -> bool {
        let until = Instant::now() + pause;
        while Instant::now() < until && !self.options.stop.is_requested() {
            std::thread::sleep(NAP);
            if !self.writer.log.is_in_doubt() && self.chores().is_err() {
                break;
            }
        }
        !self.options.stop.is_requested()
    }

    fn fail(&mut self, error: Error) {
        self.reporter.emit(Event::SyncError(error.clone()));
        self.failure.get_or_insert(error);
    }

    fn enforce_fail_on(&mut self) {
        let name = &self.pipeline.name;
        if self.options.fail_on_dead_letters && self.summary().dead_letters > 0 {
            let fix = format!("see them with `skipprd df -p {name} --deadletters`");
            self.fail(Error::data("there were dead letters, and --fail-on names them").fix(fix));
        }
        if self.options.fail_on_siblings && !self.siblings.is_empty() {
            let error = Error::data("sibling columns were added, and --fail-on names them");
            let fix = format!("see them with `skipprd schema -p {name}`");
            self.fail(error.cause(self.siblings.join(", ")).fix(fix));
        }
    }

    fn record_run(&mut self) -> Result<()> {
        let SyncSummary { total_rows: rows, dead_letters, .. } = self.summary();
        let (finished_at, error) = (chrono::Utc::now(), self.failure.as_ref().map(Error::summary));
        self.writer.log.commit(vec![Change::Run(LastRun {
            finished_at,
            rows,
            dead_letters,
            error,
        })])?;
        self.pipeline.home.write_state_copy(self.writer.log.state())
    }

    fn summary(&self) -> SyncSummary {
        let mut tally = self.tally.clone();
        tally.add(self.delivery.tally.clone());
        SyncSummary {
            ok: self.failure.is_none(),
            namespaces_synced: tally.rows.len(),
            total_rows: tally
                .rows
                .values()
                .sum::<u64>()
                .saturating_sub(self.delivery.refused_rows()),
            dead_letters: tally.dead_letters.values().sum(),
            dead_letters_by_code: tally.dead_letters.clone(),
            repairs: tally.repairs.values().sum(),
            repairs_by_kind: tally.repairs.clone(),
            guesses_by_kind: tally.guesses.clone(),
            siblings: self.siblings.clone(),
            undelivered_rows: undelivered(self.pipeline, self.writer.log.state())
                .map(|(_, t)| t.rows_in_wal())
                .sum(),
            elapsed_ms: 0,
        }
    }
}
