//! One load of one table: plan it in the log, hand it to the sink, and act on the receipt.

use std::cell::RefCell;
use std::collections::BTreeMap;

use skippr_error::Result;
use skippr_wal::{Change, LoadStamp, Log, Role, State, TableId, random_id};

use super::{Delivery, leases, order, schema_of};
use crate::cluster::{on_table, unless_outrun};
use crate::history::History;
use crate::orphans::Orphans;
use crate::overtake::{can_be_overtaken, overtake};
use crate::sink::{Awaited, Load, LoadId, Receipt, Sink, TextOrder, wait_while_busy};
use crate::withdraw::{defer, withdraw};
use crate::{compact, dead_letters};

impl Delivery<'_> {
    /// Tries the table's next load, unless another worker gets there first. Returns the parent
    /// table that the load must wait for, if there is one.
    pub(super) fn take_turn(
        &mut self,
        id: &TableId,
        sink: &dyn Sink,
        orphans: Orphans,
        log: &mut Log,
    ) -> Result<Option<Awaited>> {
        self.inspect(id, sink, log)?;
        compact::before_load(id, self.pipeline, log)?;
        let table = log.state().table(id).cloned().unwrap_or_default();
        if table.next_load() == 0 || self.leases.is_taken(id, &table, log) {
            return Ok(None);
        }
        let (mut awaited, mut text_orders) = (None, BTreeMap::new());
        if let TableId::Rows(namespace) = id {
            let segments = &table.segments[..table.next_load()];
            on_table(id, &table, log, |log| {
                order::text_orders(self.pipeline, log.state(), namespace, segments)
                    .map(|found| text_orders = found)
            })?;
        }
        let mut changes = Vec::new();
        if table.loading == 0 {
            let stamp = LoadStamp { token: random_id()?, label: self.pipeline.label.clone() };
            changes.push(Change::PlanLoad { table: id.clone(), segments: table.next_load() });
            changes.push(Change::StampLoad { table: id.clone(), stamp });
        }
        if let Some(worker) = log.worker() {
            changes.push(leases::take(id, &table, log.state(), worker)?);
        }
        let is_ours = |state: &State| state.table(id).is_some_and(|now| now.continues(&table));
        if let failed @ Err(_) = log.commit_if(changes, is_ours) {
            return unless_outrun(failed).map(|()| None);
        }
        let history = History::of(self.pipeline, log.state(), id);
        // A worker's commit may come with later ones of the others.
        if history.table.loading > 0 {
            let _extension = leases::extend(id, &self.pipeline.home, log);
            on_table(id, &history.table, log, |log| {
                self.deliver_planned(id, &history, sink, orphans, text_orders, log)
                    .map(|own| awaited = own)
            })?;
        }
        Ok(awaited)
    }

    fn deliver_planned(
        &mut self,
        id: &TableId,
        history: &History,
        sink: &dyn Sink,
        orphans: Orphans,
        text_orders: BTreeMap<String, TextOrder>,
        log: &mut Log,
    ) -> Result<Option<Awaited>> {
        let (table, state, cut_keys) = (&history.table, log.state(), RefCell::default());
        // A load with no stamp was planned before any rename.
        let label =
            table.stamp.as_ref().map(|stamp| &stamp.label).or(state.ancestry.labels.first());
        let load = Load {
            id: LoadId::new(
                label.unwrap_or(&self.pipeline.label),
                state,
                id,
                table.finished_loads + 1,
            ),
            history: history.clone(),
            orphans,
            text_orders,
            may_change_shared_rows: self.options.append_anyway,
            schema: schema_of(state, id),
            segments: &table.segments[..table.loading],
            partitioning: Some(&self.pipeline.partitioning)
                .filter(|own| !own.is_empty() && id.role() == Some(Role::Rows)),
            mode: history.mode.clone(),
            home: &self.pipeline.home,
            cut_keys: &cut_keys,
        };
        let receipt = wait_while_busy(self.reporter, &self.options.stop, || sink.deliver(&load))
            .map_err(|error| self.pipeline.redact(error))?;
        let (namespace, table_id) = (&history.last.namespace, id.clone());
        match receipt {
            Receipt::Drifted(drift) => self.refuse(id, drift, history, sink, log)?,
            // Another worker may be at the same load, so a worker never takes a plan back.
            Receipt::Awaits(Awaited { wants_later_rows: true, .. })
                if log.worker().is_none()
                    && table
                        .segments
                        .get(table.loading)
                        .is_some_and(|own| own.replaces.is_none()) =>
            {
                log.commit(vec![Change::CancelLoad { table: table_id }])?;
            }
            Receipt::Awaits(_) if log.worker().is_none() && can_be_overtaken(table) => {
                overtake(id, table, &self.pipeline.home, log)?;
            }
            Receipt::Awaits(awaited) => return Ok(Some(awaited)),
            Receipt::Deferred(waiting, deferral) => {
                defer(id, &table.segments, &waiting, &deferral, &self.pipeline.home, log)?;
                // A pass that ends reports what is left. One that goes on must say it now.
                if !self.options.once
                    && !table.has_deferred_rows()
                    && self.pipeline.source.kind().may_never_end()
                {
                    self.reporter.warn(format!("{namespace}: {} of the rows wait in the WAL for their parent rows, and the others land", waiting.len()));
                }
            }
            Receipt::Refused(refusals) => {
                withdraw(id, &table.segments, &refusals, &self.pipeline.home, log)?;
                let count = refusals.len() as u64;
                let own = if *id == TableId::DeadLetters { 0 } else { count };
                *self.tally.dead_letters.entry(dead_letters::REFUSED).or_default() += own;
                self.reporter.warn(format!("{namespace}: the sink cannot hold {count} of the rows, which are kept as dead letters"));
            }
            Receipt::Taken { facts, lost_nuls } => {
                for key in cut_keys.take() {
                    self.reporter.warn(format!("{namespace}: a value of \"{key}\" is too long for a folder's name, so its partition shows it cut; the files have all of it"));
                }
                if lost_nuls > 0 {
                    *self.tally.repairs.entry("nul_replaced").or_default() += lost_nuls;
                    self.reporter.warn(format!("{namespace}: the sink stores no NUL, so U+FFFD stands for it in {lost_nuls} of the values"));
                }
                let number = table.finished_loads + 1;
                log::info!("{}: delivered load {number} of {namespace}", self.pipeline.name);
                let note = Change::NoteSink { table: id.clone(), facts };
                log.commit(vec![note, Change::FinishLoad { table: table_id }])?;
                self.options.peers.count_load();
                self.note_catching_up(id, &table.segments[..table.loading]);
                if id.role() == Some(Role::Rows) {
                    self.rows +=
                        table.segments[..table.loading].iter().map(|own| own.rows).sum::<u64>();
                }
            }
        }
        Ok(None)
    }
}
