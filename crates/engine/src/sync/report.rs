//! What a run tells of itself: failures, metrics, the summary, and the record in the log.

use std::collections::BTreeMap;
use std::time::Duration;

use skippr_connector::{Lifetime, LogView};
use skippr_error::{Error, Result};
use skippr_wal::{Change, Ending, LastRun, Pulse, SinkId, TableQueue};

use super::Run;
use crate::events::{Event, LogLag, Metrics, SinkSummary, SyncSummary};
use crate::tally::IngestCounts;

/// A pass with no end counts as working again once it has gone this long.
const PROBATION: Duration = Duration::from_secs(20);

impl Run<'_, '_> {
    pub(super) fn tell_metrics(&mut self, has_pass_ended: bool) {
        let summary = self.summary();
        let has_lasted = self.may_never_end() && self.now() >= self.pass_started + PROBATION;
        self.is_recovering =
            self.failure.is_some() || (self.is_recovering && !has_pass_ended && !has_lasted);
        self.was_delivery_failing = self.delivery.is_failing();
        let is_working = !self.is_recovering && !self.was_delivery_failing;
        let is_success = is_working && (has_pass_ended || self.may_never_end());
        self.metrics = Metrics {
            rows: self.tally.rows.values().sum(),
            bytes: self.tally.bytes,
            dead_letters: summary.dead_letters,
            repairs: summary.repairs,
            tombstones: summary.tombstones,
            backlog_rows: summary.undelivered_rows,
            backlog_bytes: self.backlog(TableQueue::bytes_in_wal),
            sinks: summary.sinks,
            log: self.log_standing.map(|standing| {
                LogLag::of(standing, self.pipeline.clock.utc(), !self.is_recovering)
            }),
            is_working,
            last_success: is_success
                .then(|| self.pipeline.clock.utc().timestamp())
                .or(self.metrics.last_success),
            ..self.metrics
        };
        self.reporter.emit(Event::Metrics(self.metrics.clone()));
        self.tell_pulse();
    }

    /// The next commit takes it to `status` and the page.
    fn tell_pulse(&mut self) {
        let Metrics { is_working, lag, log, pause, .. } = self.metrics;
        let pulse = Pulse {
            is_failing: !is_working,
            is_streaming: self.may_never_end() && pause.is_none(),
            lag_messages: lag,
            lag_bytes: log.map(|log| log.lag_bytes),
            lag_seconds: log.and_then(|log| log.lag_seconds).map(|seconds| seconds as u64),
        };
        if pulse != self.pulse {
            self.committer.recorder.set_pulse(pulse.clone());
            self.pulse = pulse;
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        let error = self.pipeline.redact(error);
        self.reporter.emit(Event::SyncError(error.clone()));
        self.failure.get_or_insert(error);
    }

    /// Call it after each commit. A pass with no end cannot wait for its end to warn.
    pub(super) fn note_settings_in_use(&mut self, committed: &IngestCounts, is_first_load: bool) {
        self.unused_settings.has_first_load |= is_first_load;
        self.unused_settings.has_records |=
            committed.has_whole_rows() || !committed.dead_letters.is_empty();
        if self.may_never_end() {
            self.report_unused_settings(false);
        }
    }

    pub(super) fn report_unused_settings(&mut self, has_pass_ended: bool) {
        let pipeline = self.pipeline;
        let has_read_all = match self.lifetime() {
            // Each has a single namespace, unless its records name theirs.
            Lifetime::Endless | Lifetime::UntilClosed => !pipeline.sorts_records(),
            // The next call of `Session.write` may bring any namespace.
            Lifetime::Bounded if !pipeline.source.capabilities().can_reread => false,
            Lifetime::Bounded => {
                let is_alone = self.committer.worker().is_none_or(|worker| worker.count == 1);
                has_pass_ended
                    && is_alone
                    && self.failure.is_none()
                    && !self.options.stop.is_requested()
            }
        };
        self.unused_settings.report(has_read_all, pipeline, &self.committer.state(), self.reporter);
    }

    /// Of the latest pass, or else of a table whose delivery has stopped.
    pub(super) fn first_failure(&self) -> Option<Error> {
        self.failure.clone().or_else(|| self.delivery.first_stop())
    }

    pub(super) fn enforce_fail_on(&mut self) {
        let name = &self.pipeline.name;
        if self.options.fail_on_dead_letters && self.summary().dead_letters > 0 {
            let fix = format!(
                "see them with `skipprd df -p {name} --deadletters`, and once their cause is fixed \
                 run `skipprd deadletters retry -p {name}`"
            );
            self.fail(Error::data("there were dead letters, and --fail-on names them").fix(fix));
        }
        if self.options.fail_on_siblings && !self.siblings.is_empty() {
            let error = Error::data("sibling columns were added, and --fail-on names them");
            let fix = format!("see them with `skipprd schema -p {name}`");
            self.fail(error.cause(self.siblings.join(", ")).fix(fix));
        }
    }

    pub(super) fn record_run(&mut self, is_last: bool) -> Result<()> {
        let SyncSummary { total_rows: rows, dead_letters, .. } = self.summary();
        let (finished_at, error) =
            (self.pipeline.clock.utc(), self.first_failure().map(|error| error.summary()));
        let mut changes = vec![Change::Run(LastRun { finished_at, rows, dead_letters, error })];
        changes.extend(is_last.then(|| self.end_of_run()).flatten());
        self.committer.commit(changes)?;
        self.committer.write_state_copy()
    }

    /// `None` if the log has it already. The commit that has it also ends the run in the history.
    fn end_of_run(&self) -> Option<Change> {
        let is_open = self.committer.state().open_runs.iter().any(|run| run.id == self.id);
        is_open.then(|| {
            self.committer.recorder.end(Ending::of(self.first_failure().as_ref()));
            Change::EndRun { id: self.id.into() }
        })
    }

    /// For a run that was stopped between two passes. If this fails, it shows as interrupted.
    pub(super) fn record_end(&mut self) {
        let Some(end) = self.end_of_run() else { return };
        if !self.committer.is_in_doubt()
            && let Err(error) =
                self.committer.commit(vec![end]).and_then(|_| self.committer.write_state_copy())
        {
            log::warn!("{}: {}", self.pipeline.name, error.summary());
        }
    }

    pub(super) fn summary(&self) -> SyncSummary {
        let (mut tally, delivered) = (self.tally.clone(), self.delivery.delivered());
        tally.add(delivered.tally);
        let of_each_sink = |counts: &BTreeMap<SinkId, u64>| -> Vec<u64> {
            self.pipeline.row_sink_ids().map(|id| counts.get(&id).copied().unwrap_or(0)).collect()
        };
        let refused_rows = of_each_sink(&delivered.refused_rows).into_iter().min().unwrap_or(0);
        SyncSummary {
            ok: self.first_failure().is_none(),
            namespaces_synced: tally.rows.len(),
            total_rows: tally.rows.values().sum::<u64>().saturating_sub(refused_rows),
            dead_letters: tally.dead_letters.values().sum(),
            dead_letters_by_code: tally.dead_letters.clone(),
            repairs: tally.repairs.values().sum(),
            repairs_by_kind: tally.repairs.clone(),
            guesses_by_kind: tally.guesses.clone(),
            tombstones: tally.tombstones,
            siblings: self.siblings.clone(),
            delivered_rows: of_each_sink(&delivered.rows).into_iter().max().unwrap_or(0),
            undelivered_rows: self.backlog(TableQueue::counted_rows_in_wal),
            sinks: self.sink_summaries(&delivered.rows),
            elapsed_ms: 0,
        }
    }

    /// The queues of a table share their segments, so only its longest counts.
    fn backlog(&self, size: fn(&TableQueue) -> u64) -> u64 {
        let (state, mut longest) = (self.committer.state(), BTreeMap::new());
        for (id, queue) in self.pipeline.undelivered(&state) {
            let known = longest.entry(id.table).or_insert(0);
            *known = size(queue).max(*known);
        }
        longest.values().sum()
    }

    fn sink_summaries(&self, delivered: &BTreeMap<SinkId, u64>) -> Vec<SinkSummary> {
        let summary = |id: SinkId| {
            let (sink, ok) =
                (self.pipeline.name_among_sinks(&id)?, !self.delivery.is_failing_at(&id));
            let state = self.committer.state();
            let undelivered_rows =
                state.queues_at(&id).map(|(_, it)| it.counted_rows_in_wal()).sum();
            let delivered_rows = delivered.get(&id).copied().unwrap_or(0);
            Some(SinkSummary { sink, ok, delivered_rows, undelivered_rows })
        };
        self.pipeline.row_sink_ids().filter_map(summary).collect()
    }
}
