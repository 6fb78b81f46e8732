//! Takes committed segments to the sinks: plan the load in the log, deliver it, mark it finished.

mod guards;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use skippr_error::{ErrorKind, Result};
use skippr_schema::Schema;
use skippr_wal::{Change, Log, Role, State, Table, TableId};

use crate::cluster::{self, is_leased_to_another, on_table, unless_outrun};
use crate::compact;
use crate::dead_letters;
use crate::draft::Tally;
use crate::events::Reporter;
use crate::modes::WriteMode;
use crate::pipeline::Pipeline;
use crate::sink::{Load, LoadId, Receipt, Sink, wait_while_busy};
use crate::sync::SyncOptions;
use crate::withdraw::withdraw;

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
    /// The tables whose next load is known to be new to the sink.
    numbered: BTreeSet<TableId>,
    /// When the oldest undelivered rows will have waited long enough.
    due_at: Option<Instant>,
    /// Set while a sink is failing.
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

pub(crate) fn load_id(
    pipeline: &Pipeline,
    state: &State,
    table: &TableId,
    sequence: u64,
) -> LoadId {
    // A namespace may be called "deadletters" too, and share the sink.
    let (suffix, namespace) = match table {
        TableId::Rows(name) => ("", &**name),
        TableId::DeadLetters | TableId::Withheld => (".rejected", dead_letters::NAMESPACE),
    };
    let pipeline = format!("{}{suffix}", pipeline.label);
    LoadId { pipeline, state: state.id.clone(), namespace: namespace.into(), sequence }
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
            numbered: BTreeSet::new(),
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
        self.retry_at.is_some()
    }

    /// Refuses a wrong destination before anything is read. A sink that is down does not stop that.
    pub fn begin(&mut self, log: &mut Log) -> Result<()> {
        for role in [Role::Rows, Role::DeadLetters] {
            match self.bind(role, log) {
                Err(error) if error.kind != ErrorKind::Retry || log.is_in_doubt() => {
                    return Err(error);
                }
                _ => {}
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
        let backlog: u64 =
            undelivered(self.pipeline, log.state()).map(|(_, t)| t.bytes_in_wal()).sum();
        // Another worker may have died with its rows undelivered.
        if self.due_at.is_none() && undelivered(self.pipeline, log.state()).next().is_some() {
            self.note_commit(false);
        }
        let has_passed = |at: Instant| Instant::now() >= at;
        let is_free = undelivered(self.pipeline, log.state())
            .any(|(id, now)| !is_leased_to_another(&id, now, log));
        let is_due = (is_free && backlog >= self.pipeline.buffer_bytes())
            || self.due_at.is_some_and(has_passed);
        if !self.retry_at.map_or(is_due, has_passed) {
            return Ok(());
        }
        match self.deliver(log, false) {
            Err(error) if error.kind == ErrorKind::Retry && !log.is_in_doubt() => {
                self.reporter.warn(format!("{}; the rows wait in the WAL", error.summary()));
                Ok(())
            }
            delivered => delivered,
        }
    }

    /// With `waits`, a load that another worker is at counts as undelivered until that is done.
    pub fn deliver(&mut self, log: &mut Log, waits: bool) -> Result<()> {
        let delivered = self.deliver_all(log, waits);
        self.retry_at = delivered.is_err().then(|| Instant::now() + self.backoff.next_pause());
        if delivered.is_ok() {
            let is_left = undelivered(self.pipeline, log.state())
                .any(|(id, now)| is_leased_to_another(&id, now, log));
            (self.due_at, self.backoff) =
                (is_left.then(|| Instant::now() + NEXT_LOOK), Backoff::default());
        }
        delivered
    }

    fn deliver_all(&mut self, log: &mut Log, waits: bool) -> Result<()> {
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
        let mut has_delivered = false;
        loop {
            let open = undelivered(self.pipeline, log.state())
                .filter(|(id, now)| log.worker().is_none() || !is_met(id, now));
            let (leased, free): (Vec<_>, Vec<_>) =
                open.partition(|(id, now)| is_leased_to_another(id, now, log));
            if let Some((id, _)) = free.into_iter().next() {
                self.take_turn(&id, log)?;
                has_delivered = true;
            } else if waits && !leased.is_empty() && !self.options.stop.is_requested() {
                std::thread::sleep(Duration::from_millis(200));
                log.refresh()?;
            } else {
                return if has_delivered { self.pipeline.home.tidy(log) } else { Ok(()) };
            }
        }
    }

    /// Delivers the table's next load, unless another worker gets there first.
    fn take_turn(&mut self, id: &TableId, log: &mut Log) -> Result<()> {
        let Some((role, sink)) = id.role().zip(self.pipeline.sink_of(id)) else { return Ok(()) };
        let table = |log: &Log| log.state().table(id).cloned().unwrap_or_default();
        self.bind(role, log)?;
        on_table(id, &table(log), log, |log| self.check_numbering(id, sink, log))?;
        compact::before_load(id, self.pipeline, log)?;
        let mut table = table(log);
        if table.next_load() == 0 || is_leased_to_another(id, &table, log) {
            return Ok(());
        }
        let lease =
            log.worker().map(|own| cluster::lease(id, &table, log.state(), own)).transpose()?;
        let plan = (table.loading == 0)
            .then(|| Change::PlanLoad { table: id.clone(), segments: table.next_load() });
        table.loading = table.next_load();
        let is_ours = |state: &State| {
            plan.is_some() || state.table(id).is_some_and(|now| now.continues(&table))
        };
        match log.commit_if(plan.iter().cloned().chain(lease).collect(), is_ours) {
            Ok(_) => {
                on_table(id, &table, log, |log| self.deliver_planned(id.clone(), &table, sink, log))
            }
            failed => unless_outrun(failed),
        }
    }

    fn deliver_planned(
        &mut self,
        id: TableId,
        table: &Table,
        sink: &dyn Sink,
        log: &mut Log,
    ) -> Result<()> {
        let load = Load {
            id: load_id(self.pipeline, log.state(), &id, table.finished_loads + 1),
            schema: schema_of(log.state(), &id),
            segments: &table.segments[..table.loading],
            partitioning: Some(&self.pipeline.partitioning)
                .filter(|own| !own.is_empty() && id.role() == Some(Role::Rows)),
            mode: if let TableId::Rows(name) = &id {
                self.pipeline.modes.of(name).clone()
            } else {
                WriteMode::Append
            },
            home: &self.pipeline.home,
        };
        let Receipt { refusals, lost_nuls, warnings } =
            wait_while_busy(self.reporter, &self.options.stop, || sink.deliver(&load))
                .map_err(|error| self.pipeline.redact(error))?;
        let (namespace, count) = (load.id.namespace.clone(), refusals.len() as u64);
        if count > 0 {
            withdraw(&id, &table.segments, &refusals, self.pipeline, log)?;
            let own = if id == TableId::DeadLetters { 0 } else { count };
            *self.tally.dead_letters.entry(dead_letters::REFUSED).or_default() += own;
            self.reporter.warn(format!("{namespace}: the sink cannot hold {count} of the rows, which are kept as dead letters"));
            return Ok(());
        }
        warnings.into_iter().for_each(|warning| self.reporter.warn(warning));
        if lost_nuls > 0 {
            *self.tally.repairs.entry("nul_replaced").or_default() += lost_nuls;
            self.reporter.warn(format!("{namespace}: the sink stores no NUL, so U+FFFD stands for it in {lost_nuls} of the values"));
        }
        log::info!(
            "{}: delivered load {} of {}",
            self.pipeline.name,
            load.id.sequence,
            load.id.namespace
        );
        let rows = load
            .segments
            .iter()
            .filter(|_| id.role() == Some(Role::Rows))
            .map(|own| own.rows)
            .sum::<u64>();
        log.commit(vec![Change::FinishLoad { table: id }]).map(|_| self.rows += rows)
    }
}
