//! Takes committed segments to the sinks: plan the load in the log, deliver it, mark it finished.

mod drift;
mod guards;
mod leases;
mod load;
mod order;
mod peers;
mod stops;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use skippr_error::{ErrorKind, Result};
use skippr_schema::Schema;
use skippr_wal::{Log, Role, State, Table, TableId, random_id};

use crate::dead_letters;
use crate::draft::Tally;
use crate::events::Reporter;
use crate::history::History;
use crate::orphans::Orphans;
use crate::pipeline::Pipeline;
use crate::rename;
use crate::sync::SyncOptions;
pub(crate) use drift::sign_ledgers;
pub use drift::sink_checks;
use leases::Leases;
pub use peers::Peers;
use stops::StoppedTable;

/// At a table that another worker is delivering.
const NEXT_LOOK: Duration = Duration::from_secs(2);

/// Pauses that double from a second to a minute.
#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.failures += 1;
        Duration::from_secs((1 << (self.failures - 1).min(6)).min(60))
    }
}

pub(crate) struct Delivery<'a> {
    pipeline: &'a Pipeline,
    options: &'a SyncOptions,
    reporter: &'a Reporter<'a>,
    /// The roles whose destination is known to be the one in the log.
    bound: BTreeSet<Role>,
    /// The roles whose tables have all been compared with their sink.
    inspected: BTreeSet<Role>,
    /// When a table whose files are slow to list is next listed.
    next_listings: BTreeMap<TableId, Instant>,
    stopped: BTreeMap<TableId, StoppedTable>,
    leases: Leases<'a>,
    /// Random, and new for each pass.
    pass: String,
    /// The tables of which this pass has delivered rows that an earlier one had deferred.
    caught_up: BTreeSet<TableId>,
    /// When the oldest undelivered rows will have waited long enough.
    due_at: Option<Instant>,
    /// Set while a sink as a whole is failing.
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// What sinks have refused or had to change.
    pub tally: Tally,
    pub rows: u64,
}

/// The tables that have a sink and rows for it.
pub(crate) fn undelivered<'s>(
    pipeline: &Pipeline,
    state: &'s State,
) -> impl Iterator<Item = (TableId, &'s Table)> {
    state.tables().filter(|(id, t)| pipeline.sink_of(id).is_some() && t.next_load() > 0)
}

pub(crate) fn schema_of<'s>(state: &'s State, table: &TableId) -> &'s Schema {
    match table {
        TableId::Rows(name) => &state.namespaces[name].schema,
        TableId::DeadLetters | TableId::Withheld => &dead_letters::columns().stored,
    }
}

impl<'a> Delivery<'a> {
    pub fn new(pipeline: &'a Pipeline, options: &'a SyncOptions, reporter: &'a Reporter) -> Self {
        let (bound, backoff) = (BTreeSet::new(), Backoff::default());
        Self {
            pipeline,
            options,
            reporter,
            bound,
            inspected: BTreeSet::new(),
            next_listings: BTreeMap::new(),
            stopped: BTreeMap::new(),
            leases: Leases::new(&pipeline.home),
            pass: String::new(),
            caught_up: BTreeSet::new(),
            due_at: None,
            retry_at: None,
            backoff,
            tally: Tally::default(),
            rows: 0,
        }
    }

    pub fn refused_rows(&self) -> u64 {
        self.tally.dead_letters.values().sum()
    }

    pub fn is_failing(&self) -> bool {
        self.retry_at.is_some() || self.is_any_table_failing()
    }

    /// Refuses a wrong destination before anything is read. A sink that is down does not stop that.
    pub fn begin(&mut self, log: &mut Log) -> Result<()> {
        (self.pass, self.caught_up) = (random_id()?, BTreeSet::new());
        rename::refuse_retired(self.pipeline, log.state())?;
        rename::note_source(self.pipeline, log)?;
        for role in [Role::Rows, Role::DeadLetters] {
            let opened = self.bind(role, log).and_then(|()| match self.inspected.contains(&role) {
                true => Ok(()),
                false => self.inspect_all(role, log),
            });
            match opened {
                Ok(()) => drop(self.inspected.insert(role)),
                Err(error) if log.is_in_doubt() => return Err(error),
                Err(error) if matches!(error.kind, ErrorKind::Retry | ErrorKind::Busy) => {}
                failed => return failed,
            }
        }
        self.note_commit(true);
        Ok(())
    }

    pub fn note_commit(&mut self, has_waited: bool) {
        let due_at =
            Instant::now() + if has_waited { Duration::ZERO } else { self.pipeline.buffer_time() };
        self.due_at = Some(self.due_at.map_or(due_at, |earlier| earlier.min(due_at)));
    }

    /// A sink that may recover gets a warning and a pause. Meanwhile the WAL takes the backlog.
    pub fn deliver_if_due(&mut self, log: &mut Log) -> Result<()> {
        let (pipeline, has_passed) = (self.pipeline, |at: Instant| Instant::now() >= at);
        let (mut backlog, mut has_rows, mut is_free) = (0, false, false);
        for (id, table) in undelivered(pipeline, log.state()) {
            if !self.stopped.contains_key(&id) {
                (backlog, has_rows) = (backlog + table.bytes_in_wal(), true);
                is_free |= !self.leases.is_taken(&id, table, log);
            }
        }
        // Another worker may have died with its rows undelivered.
        if self.due_at.is_none() && has_rows {
            self.note_commit(false);
        }
        let is_due = (is_free && backlog >= pipeline.buffer_bytes())
            || self.due_at.is_some_and(has_passed)
            || self.stopped.values().any(|own| has_passed(own.retry_at));
        if !self.retry_at.map_or(is_due, has_passed) {
            return Ok(());
        }
        let delivered = self.deliver_in_mid_pass(log);
        self.schedule(delivered.is_ok(), log);
        self.report_new_stops();
        match delivered {
            Err(error) if error.kind == ErrorKind::Retry && !log.is_in_doubt() => {
                self.reporter.warn(format!("{}; the rows wait in the WAL", error.summary()));
                Ok(())
            }
            delivered => delivered,
        }
    }

    fn deliver_in_mid_pass(&mut self, log: &mut Log) -> Result<()> {
        let kind = self.pipeline.source.kind();
        loop {
            let resting = self.stopped.iter().filter(|(_, own)| Instant::now() < own.retry_at);
            self.deliver_all(log, resting.map(|(id, _)| id.clone()).collect(), false)?;
            let overdue = self.tables_to_judge(false, log.state());
            if !kind.may_never_end() || !self.judge(&overdue, true, log)? {
                return Ok(());
            }
        }
    }

    /// Delivers all that it can, and reports each table that is left as an error. The error that
    /// it returns is about a whole sink, or the log. `is_all_read` says that the pass has read
    /// the source to its end.
    pub fn finish_pass(&mut self, log: &mut Log, is_all_read: bool) -> Result<()> {
        let delivered = self.deliver_parents_first(log, is_all_read);
        self.schedule(delivered.is_ok(), log);
        self.excuse_short_waits(log.state(), is_all_read);
        self.report_all_stops();
        delivered
    }

    fn deliver_parents_first(&mut self, log: &mut Log, is_all_read: bool) -> Result<()> {
        let SyncOptions { once, peers, stop, .. } = self.options;
        let mut resting = BTreeSet::new();
        loop {
            let loads = peers.loads();
            self.deliver_all(log, resting, *once)?;
            if !is_all_read || self.tables_to_judge(true, log.state()).is_empty() {
                return Ok(());
            }
            resting = self.stopped.keys().cloned().collect();
            resting.retain(|id| !self.stopped[id].awaits_parent);
            if *once {
                peers.wait_for_others(stop);
                if stop.is_requested() {
                    return Ok(());
                } else if peers.loads() > loads {
                    continue;
                }
            }
            // Another pipeline or worker may yet bring the parent rows.
            let is_alone = (*once || !peers.are_others_working()) && log.state().workers.len() <= 1;
            if !self.judge(&self.tables_to_judge(is_alone, log.state()), false, log)? {
                return Ok(());
            }
        }
    }

    /// Lets the sink defer or refuse the rows that have no parent. True if it has moved a table on.
    fn judge(&mut self, tables: &[TableId], is_mid_pass: bool, log: &mut Log) -> Result<bool> {
        // The rows of a parent that waits itself get their turn before any are refused outright.
        for refuses in [false].into_iter().chain(self.options.append_anyway.then_some(true)) {
            for id in tables {
                let orphans = if refuses {
                    Orphans::Refuse
                } else {
                    self.judgement(id, is_mid_pass, log.state())
                };
                self.try_table(id, orphans, log)?;
                if !self.stopped.contains_key(id) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn schedule(&mut self, has_succeeded: bool, log: &Log) {
        self.retry_at = (!has_succeeded).then(|| Instant::now() + self.backoff.next_pause());
        if has_succeeded {
            let is_left = undelivered(self.pipeline, log.state())
                .any(|(id, now)| self.leases.is_taken(&id, now, log));
            (self.due_at, self.backoff) =
                (is_left.then(|| Instant::now() + NEXT_LOOK), Backoff::default());
        }
    }

    /// Tries each table but the `resting` until it is delivered or stops. With `waits`, a load
    /// that another worker is at counts as undelivered until that is done.
    fn deliver_all(
        &mut self,
        log: &mut Log,
        mut resting: BTreeSet<TableId>,
        waits: bool,
    ) -> Result<()> {
        log.refresh()?;
        // Other workers keep adding rows, which are theirs to see to.
        let goals: Vec<_> = undelivered(self.pipeline, log.state())
            .map(|(id, own)| (id, own.rows(), own.finished_loads))
            .collect();
        let is_met = |id: &TableId, now: &Table| {
            goals.iter().find(|goal| goal.0 == *id).is_none_or(|&(_, rows, loads)| {
                now.delivered_rows >= rows && now.finished_loads > loads
            })
        };
        // A stopped table gets a turn even with no rows, to see whether it has been mended.
        let mut to_revisit: Vec<_> =
            self.stopped.keys().filter(|id| !resting.contains(id)).cloned().collect();
        let (mut has_delivered, mut outage) = (false, None);
        loop {
            let open = undelivered(self.pipeline, log.state()).filter(|(id, now)| {
                !resting.contains(id) && (log.worker().is_none() || !is_met(id, now))
            });
            let (leased, free): (Vec<_>, Vec<_>) =
                open.partition(|(id, now)| self.leases.is_taken(id, now, log));
            to_revisit.retain(|id| self.stopped.contains_key(id) && !resting.contains(id));
            // Tables that have failed come last, so that the others do not wait for their timeouts.
            let next =
                free.into_iter().map(|(id, _)| id).min_by_key(|id| self.stopped.contains_key(id));
            let Some(id) = next.or_else(|| to_revisit.pop()) else {
                if !waits || leased.is_empty() || self.options.stop.is_requested() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(200));
                log.refresh()?;
                continue;
            };
            match self.try_table(&id, Orphans::Wait, log) {
                // The sink of the other role may be well.
                Err(error) if error.kind == ErrorKind::Retry && !log.is_in_doubt() => {
                    let all = log.state().tables().map(|(id, _)| id);
                    resting.extend(all.filter(|other| other.role() == id.role()));
                    outage.get_or_insert(error);
                }
                Err(error) => return Err(error),
                Ok(()) if self.stopped.contains_key(&id) => drop(resting.insert(id)),
                Ok(()) => {
                    // This table may be the parent that others wait for.
                    let is_waiting =
                        |id: &TableId| self.stopped.get(id).is_some_and(|own| own.awaits_parent);
                    resting.retain(|id| outage.is_some() || !is_waiting(id));
                    has_delivered = true;
                }
            }
        }
        if has_delivered {
            self.pipeline.home.tidy(log)?;
        }
        outage.map_or(Ok(()), Err)
    }

    /// Gives a table one turn, and stops it if that fails. The error that it returns is not the
    /// table's own, but that of the whole sink or the log.
    fn try_table(&mut self, id: &TableId, orphans: Orphans, log: &mut Log) -> Result<()> {
        let Some((role, sink)) = id.role().zip(self.pipeline.sink_of(id)) else { return Ok(()) };
        self.bind(role, log)?;
        match self.take_turn(id, sink, orphans, log) {
            Ok(None) => drop(self.stopped.remove(id)),
            Ok(Some(awaited)) => {
                let namespace = History::of(self.pipeline, log.state(), id).last.namespace;
                self.stop_table(id, stops::awaiting(&namespace, &awaited), true);
            }
            Err(error) => {
                let is_cut_short =
                    error.kind == ErrorKind::Retry && self.options.stop.is_requested();
                let is_reachable = || match sink.inspect(&[]) {
                    Ok(_) => true,
                    Err(own) => own.kind == ErrorKind::Busy && error.kind != ErrorKind::Retry,
                };
                // A table that the sink has judged is known to be reachable.
                if log.is_in_doubt()
                    || is_cut_short
                    || (error.kind != ErrorKind::State && !is_reachable())
                {
                    return Err(error);
                }
                self.stop_table(id, error, false);
            }
        }
        Ok(())
    }
}
