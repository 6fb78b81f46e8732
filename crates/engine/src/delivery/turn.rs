//! One turn of one queue: plan its load in the log, hand that to the sink, and act on the receipt.

use std::collections::BTreeMap;

use skippr_connector::changes::has_change_columns;
use skippr_connector::{Awaited, Lifetime, Load, Receipt, Refusal, Sink, TextOrder, WriteMode};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{
    Change, LoadStamp, QueueId, RunCounts, Segment, State, TableId, TableQueue, random_id,
};

use super::job::{Job, Outcome};
use super::overtake::{can_be_overtaken, overtake};
use super::quarantine::{defer, quarantine};
use super::{Workers, order};
use crate::dead_letters;
use crate::fold;

impl Workers<'_> {
    /// Tries the queue's next load, unless another process gets there first.
    pub(super) fn take_turn(&self, job: &Job, sink: &dyn Sink) -> Result<Outcome> {
        let (id, committer) = (&job.queue, self.committer);
        id.namespace().map_or(Ok(()), |namespace| self.locate_new_table(namespace))?;
        self.inspect(id, sink)?;
        if let Some(lake) = sink.lake() {
            self.prepare_lake(id, lake)?;
        }
        if self.pipeline.source.capabilities().lifetime == Lifetime::Endless {
            committer.compact_before_load(id)?;
        }
        let is_open = |queue: &&TableQueue, state: &State| {
            queue.next_load() > 0 && !self.leases.is_taken(id, queue, state)
        };
        let Some(queue) = committer
            .read(|state| state.queue(id).filter(|queue| is_open(queue, state)).cloned())?
        else {
            return Ok(Outcome::Idle);
        };
        // A deletion has been committed since the fold.
        if sink.lake().is_some() && fold::is_due(&queue) {
            return Ok(Outcome::MovedOn { has_caught_up: false });
        }
        if self.pipeline.source.capabilities().has_tombstones
            && self.pipeline.mode_of(id).lacks_key()
        {
            // Another worker has taken the key from a message, and committed it with these rows.
            committer.read(|state| self.pipeline.source.recall(&state.checkpoints))??;
            self.pipeline.learn_keys()?;
        }
        let configured = self.pipeline.mode_of(id);
        let mode =
            queue.stamp.as_ref().and_then(|stamp| stamp.mode.clone()).unwrap_or(configured.clone());
        let outcome = self.plan_and_deliver(job, sink, &queue, &mode);
        let is_in_vain = match &outcome {
            Ok(outcome) => matches!(outcome, Outcome::AwaitsParent(_)),
            Err(error) => error.kind != ErrorKind::Retry,
        };
        // The load cannot land as it was planned, and the user has changed its mode since, most likely
        // for that reason. A sink that had it already would have said so.
        if let Some(stamp) = queue.stamp.clone().filter(|_| is_in_vain && mode != configured) {
            let restamp = Change::StampLoad {
                queue: id.clone(),
                stamp: LoadStamp { mode: Some(configured), ..stamp },
            };
            committer
                .unless_outrun(id, &queue, || committer.commit_on(id, &queue, vec![restamp]))?;
            return Ok(Outcome::MovedOn { has_caught_up: false });
        }
        outcome
    }

    fn plan_and_deliver(
        &self,
        job: &Job,
        sink: &dyn Sink,
        queue: &TableQueue,
        mode: &WriteMode,
    ) -> Result<Outcome> {
        let (id, committer) = (&job.queue, self.committer);
        let plan = || {
            let text_orders = order::text_orders(id, queue, mode, self.pipeline, committer)?;
            self.plan(id, queue, mode).map(|()| text_orders)
        };
        let Some(text_orders) = committer.unless_outrun(id, queue, plan)? else {
            return Ok(Outcome::Idle);
        };
        // In a cluster, that commit may have come with later ones of the others.
        let is_ours =
            |now: &&TableQueue| now.loading > 0 && now.finished_loads == queue.finished_loads;
        let Some(planned) = committer.read(|state| state.queue(id).filter(is_ours).cloned())?
        else {
            return Ok(Outcome::Idle);
        };
        let _extension = self.leases.extend(id, &planned);
        let deliver = || self.deliver_planned(job, sink, &planned, mode, text_orders);
        Ok(committer.unless_outrun(id, &planned, deliver)?.unwrap_or(Outcome::Idle))
    }

    /// Fixes the load before the sink is touched, unless an earlier try has.
    pub(super) fn plan(&self, id: &QueueId, queue: &TableQueue, mode: &WriteMode) -> Result<()> {
        let mut changes = Vec::new();
        if queue.loading == 0 {
            let stamp = LoadStamp {
                token: random_id()?,
                label: self.pipeline.label.clone(),
                mode: Some(mode.clone()),
            };
            changes.push(Change::PlanLoad { queue: id.clone(), segments: queue.next_load() });
            changes.push(Change::StampLoad { queue: id.clone(), stamp });
        }
        changes.extend(self.leases.take(id, queue));
        let is_as_seen = |state: &State| {
            state.queue(id).is_some_and(|now| now.continues(queue) && now.lease == queue.lease)
        };
        self.committer.commit_if(changes, is_as_seen).map(drop)
    }

    fn deliver_planned(
        &self,
        job: &Job,
        sink: &dyn Sink,
        queue: &TableQueue,
        mode: &WriteMode,
        text_orders: BTreeMap<String, TextOrder>,
    ) -> Result<Outcome> {
        let planned = self.planned_load(&job.queue, queue, mode, text_orders)?;
        let load = planned.as_load(&job.orphans);
        if sink.lake().is_some()
            && load
                .partitioning
                .is_some_and(|keys| keys.moves_rows(load.schema, load.former_types()))
        {
            return Ok(Outcome::MovedOn { has_caught_up: false });
        }
        let started = self.now();
        let receipt =
            self.when_free(|| sink.deliver(&load)).map_err(|error| self.pipeline.redact(error))?;
        if let Some(name) = job.queue.namespace() {
            let delivery_ms = (self.now() - started).as_millis() as u64;
            let repairs =
                if let Receipt::Taken { lost_nuls, .. } = receipt { lost_nuls } else { 0 };
            let counts = RunCounts { delivery_ms, repairs, ..Default::default() };
            self.committer.recorder.count(name, counts);
        }
        self.act_on_receipt(job, sink, &load, receipt)
    }

    pub(super) fn act_on_receipt(
        &self,
        job: &Job,
        sink: &dyn Sink,
        load: &Load,
        receipt: Receipt,
    ) -> Result<Outcome> {
        let (id, queue, namespace, committer) =
            (&job.queue, &load.history.queue, &load.id.namespace, self.committer);
        // Another process may be at the same load, so in a cluster a plan is never taken back.
        let may_replan = committer.worker().is_none();
        let has_later_rows = queue
            .segments
            .get(queue.loading)
            .is_some_and(|next| next.replaces.is_none() && next.has_changes == load.has_changes());
        match receipt {
            Receipt::Drifted(drift) => return Err(self.refuse(id, drift, &load.history, sink)),
            Receipt::NeedsRewrite { objects, bytes } => {
                let columns = self.retyped_columns(id)?;
                return Err(self.costly_rewrite(namespace, &columns, objects, bytes));
            }
            Receipt::Awaits(Awaited { wants_later_rows: true, .. })
                if may_replan && has_later_rows =>
            {
                committer.commit_on(id, queue, vec![Change::CancelLoad { queue: id.clone() }])?;
            }
            Receipt::Awaits(_) if may_replan && can_be_overtaken(queue) => {
                overtake(id, load, committer)?
            }
            Receipt::Awaits(awaited) if load.has_changes() => {
                return Ok(Outcome::AwaitsParent(changes_awaiting(namespace, &awaited)));
            }
            Receipt::Awaits(awaited) => {
                return Ok(Outcome::AwaitsParent(awaiting(namespace, &awaited)));
            }
            Receipt::Deferred(waiting, deferral) => {
                defer(id, load, &waiting, &deferral, committer)?;
                // A pass that ends reports what is left. One that goes on must say it now.
                if !self.options.once
                    && !queue.has_deferred_rows()
                    && self.pipeline.source.capabilities().lifetime != Lifetime::Bounded
                {
                    let count = waiting.len();
                    self.reporter.warn(format!(
                        "{namespace}: {count} of the rows wait in the WAL for their parent rows, \
                         and the others land"
                    ));
                }
            }
            // The mode that the config has by now may take these rows, and `take_turn` goes on to try it.
            Receipt::Refused(_) if load.mode != self.pipeline.mode_of(id) => {
                return Err(Error::config(format!(
                    "{namespace} refuses rows in their earlier write_mode"
                )));
            }
            Receipt::Refused(refusals) if load.has_changes() || has_change_columns(load.schema) => {
                return Err(self.pipeline.redact(refused_changes(namespace, &refusals)));
            }
            Receipt::Refused(refusals) => {
                quarantine(id, load, &refusals, self.pipeline, committer)?;
                let (count, mut delivered) = (refusals.len() as u64, self.delivered());
                let new_letters = if id.table == TableId::DeadLetters { 0 } else { count };
                *delivered.tally.dead_letters.entry(dead_letters::REFUSED).or_default() +=
                    new_letters;
                *delivered.refused_rows.entry(job.sink.clone()).or_default() += count;
                let sink =
                    self.pipeline.name_among_sinks(&job.sink).map(|name| format!(" \"{name}\""));
                self.reporter.warn(format!(
                    "{namespace}: the sink{} cannot hold {count} of the rows, which are kept as \
                     dead letters",
                    sink.unwrap_or_default()
                ));
            }
            Receipt::Taken { facts, lost_nuls } => {
                self.warn_of_changed_values(load, lost_nuls);
                log::info!(
                    "{}: delivered load {} of {namespace}",
                    self.pipeline.name,
                    load.id.sequence
                );
                let mut changes = vec![Change::NoteSink { queue: id.clone(), facts }];
                if !load.former_types().is_empty() {
                    let types = load.former_types().clone();
                    changes.push(Change::FinishConversion { queue: id.clone(), types });
                }
                changes.push(Change::FinishLoad { queue: id.clone() });
                committer.commit_on(id, queue, changes)?;
                self.options.peers.count_load();
                let new = load.segments.iter().filter(|segment| !segment.is_carried);
                *self.delivered().rows.entry(job.sink.clone()).or_default() +=
                    new.map(Segment::counted_rows).sum::<u64>();
                let has_waited = |segment: &Segment| {
                    segment.rows > 0
                        && segment.deferral.as_ref().is_some_and(|since| since.pass != job.pass)
                };
                return Ok(Outcome::MovedOn {
                    has_caught_up: load.segments.iter().any(has_waited),
                });
            }
        }
        Ok(Outcome::MovedOn { has_caught_up: false })
    }

    fn warn_of_changed_values(&self, load: &Load, lost_nuls: u64) {
        let namespace = &load.id.namespace;
        for key in load.cut_keys.take() {
            self.reporter.warn(format!(
                "{namespace}: a value of \"{key}\" is too long for a folder's name, so its \
                 partition shows it cut; the files have all of it"
            ));
        }
        if lost_nuls > 0 {
            *self.delivered().tally.repairs.entry("nul_replaced").or_default() += lost_nuls;
            self.reporter.warn(format!(
                "{namespace}: the sink stores no NUL, so U+FFFD stands for it in {lost_nuls} of \
                 the values"
            ));
        }
    }
}

fn awaiting(namespace: &str, Awaited { parent, .. }: &Awaited) -> Error {
    Error::new(
        ErrorKind::Retry,
        format!("the rows of {namespace} wait in the WAL for their parent table"),
    )
    .cause(format!("a foreign key refers to rows that {parent} does not have yet"))
    .fix(format!(
        "load those rows into {parent} and sync again; or sync once with --append-anyway, \
             which makes dead letters of the rows that have no parent"
    ))
}

/// The other table may be a child, whose rows must go before their parents can.
fn changes_awaiting(namespace: &str, Awaited { parent: other, .. }: &Awaited) -> Error {
    Error::new(ErrorKind::Retry, format!("the changes of {namespace} wait for those of {other}"))
        .cause("a foreign key between the two refuses them, and each table is loaded by itself")
        .fix("if they go on waiting, drop that key; the source has checked it already")
}

/// A change that became a dead letter would leave its row as it was, and so unlike the source's.
fn refused_changes(namespace: &str, refusals: &[Refusal]) -> Error {
    Error::data(format!("the sink cannot apply {} of the changes to {namespace}", refusals.len()))
        .cause(refusals.first().map_or("", |first| &first.cause))
        .fix("alter the table so that it can hold them; the changes wait in the WAL")
}
