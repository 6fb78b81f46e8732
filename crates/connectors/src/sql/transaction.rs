//! One try at a load: one transaction that checks the ledger, writes the rows and records them.

use std::ops::Range;

use skippr_engine::{Drift, Load, Receipt, WriteMode};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Replaced, SinkFacts};

use super::keys::Keys;
use super::ledger::{Ledger, position};
use super::plan::Plan;
use super::probe::Finding;
use super::sharing::Sharer;
use super::standing::{Standing, count_rows, identity};
use super::write::{Writer, Written};
use super::{Access, Session, Warehouse, contents, probe, table_of};

/// What the start of the transaction has found.
enum Start {
    /// There is nothing to write.
    Done(Receipt),
    Ready {
        standing: Standing,
        sharer: Option<Sharer>,
    },
}

/// How a load is written. Only a failure of the first way is looked into.
#[derive(Clone, Copy, PartialEq)]
enum Way<'a> {
    Whole,
    WholeAgain,
    InParts(&'a [Range<usize>]),
}

pub(super) fn deliver(
    warehouse: &dyn Warehouse,
    session: &mut dyn Session,
    load: &Load,
) -> Result<Receipt> {
    // A database source names the key, and cannot while its table is missing.
    if matches!(&load.mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty()) {
        let what = format!("cannot merge {}: its primary key is not known", load.id.namespace);
        return Err(Error::config(what).fix("bring back the source's table, or set primary_key"));
    }
    let ledger = Ledger::open_to_write(session, warehouse)?;
    let plan = Plan::make(session, warehouse, table_of(warehouse, &load.id.namespace), load)?;
    let writer = Writer { warehouse, plan: &plan, load, sharer: None, inserts_first: false };
    if plan.is_new && load.history.relies_on_earlier_rows() {
        // Readers find a table again, and a backup of the rows has somewhere to go.
        writer.create_table(session)?;
        return Ok(Receipt::Drifted(Drift::Dropped));
    }
    writer.prepare_early(session)?;
    commit(session, &ledger, &writer, Way::Whole)
}

fn commit(
    session: &mut dyn Session,
    ledger: &Ledger,
    writer: &Writer,
    way: Way,
) -> Result<Receipt> {
    let Writer { plan, load, .. } = *writer;
    let (standing, sharer) = match start(session, ledger, writer)? {
        Start::Done(receipt) => return Ok(receipt),
        Start::Ready { standing, sharer } => (standing, sharer),
    };
    let writer = Writer { sharer: sharer.as_ref(), ..*writer };
    writer.prepare(session)?;
    let written = match way {
        Way::InParts(parts) => writer.write_parts(session, parts),
        Way::Whole | Way::WholeAgain => writer.write(session, load.all_batches()),
    };
    let Written { lost_nuls, effect } = match written {
        Err(error) if error.kind == ErrorKind::Data && way == Way::Whole => {
            return explain_failure(session, ledger, &writer, error);
        }
        written => written?,
    };

    let history = &load.history;
    // A renamed pipeline's entry must have the new name, under which the load is recorded.
    for entry in standing.entries.iter().filter(|entry| entry.is_in_series_with(&load.id)) {
        if entry.loader.pipeline != history.last.pipeline {
            ledger.sign(session, entry, history)?;
        }
    }
    if !ledger.record(session, load, &plan.table)? || is_committed_unseen(ledger, &writer)? {
        session.run("ROLLBACK", &[])?;
        return Err(outrun(plan));
    }
    session.mark(&plan.table)?;
    let has_consent = load.may_change_shared_rows
        && matches!(load.mode, WriteMode::Merge { .. })
        && standing.entries.iter().any(|entry| !entry.is_of_pipeline(history));
    let before = standing.inspection.facts.contents.clone();
    let facts = SinkFacts {
        contents: contents::after_load(session, &writer, before, effect)?,
        table_identity: identity(session, Some(ledger), &plan.table)?,
        is_shared: standing.inspection.facts.is_shared || has_consent,
        ..standing.inspection.facts
    };
    session.run("COMMIT", &[]).map(|_| Receipt::Taken { facts, lost_nuls })
}

/// Whether another writer has committed this load in a way that our session cannot see yet.
/// Recording the load has locked the ledger, so what a new session reads there is final.
fn is_committed_unseen(ledger: &Ledger, writer: &Writer) -> Result<bool> {
    let Writer { warehouse, plan, load, .. } = writer;
    if !warehouse.traits().has_stale_sessions {
        return Ok(false);
    }
    let entries = ledger.entries(&mut *warehouse.connect(Access::Read)?, &plan.table)?;
    let (last_load, _) = position(&entries, &load.id, &plan.table)?;
    Ok(last_load >= load.id.sequence)
}

/// Begins the transaction. Its lock also waits out that of a writer which was killed while it committed.
fn start(session: &mut dyn Session, ledger: &Ledger, writer: &Writer) -> Result<Start> {
    let Writer { plan, load, warehouse, .. } = writer;
    session.begin(&plan.table.quoted())?;
    if plan.is_new {
        let exists = session.identity(&plan.table)?.is_some();
        if exists && warehouse.traits().has_transactional_ddl {
            return Err(outrun(plan));
        }
        // Any entries are of an earlier table of this name, whose rows went with it.
        if !exists || count_rows(session, &plan.table, 1)? == 0 {
            for entry in ledger.entries(session, &plan.table)? {
                ledger.forget(session, &entry)?;
            }
            // The table outlasts this transaction there, and a later try would not find it new.
            if !warehouse.traits().has_transactional_ddl {
                session.run("COMMIT", &[])?;
                session.begin(&plan.table.quoted())?;
            }
        }
    }
    let standing = Standing::read(session, Some(ledger), &plan.table, &load.history)?;
    if let Some(drift) = standing.inspection.drift {
        return Ok(Start::Done(Receipt::Drifted(drift)));
    }
    if standing.last_load >= load.id.sequence {
        return Ok(Start::Done(Receipt::Taken { facts: standing.inspection.facts, lost_nuls: 0 }));
    }
    let sharer = Sharer::find(session, ledger, &plan.table, &standing, load)?;
    Ok(Start::Ready { standing, sharer })
}

/// The next try finds out whose load that was.
fn outrun(plan: &Plan) -> Error {
    Error::new(ErrorKind::Retry, format!("another writer has loaded {} meanwhile", plan.table))
        .fix("run the command again")
}

/// Looks for the rows that are behind `error`, in a transaction that is never committed.
fn explain_failure(
    session: &mut dyn Session,
    ledger: &Ledger,
    writer: &Writer,
    error: Error,
) -> Result<Receipt> {
    session.run("ROLLBACK", &[])?;
    let keys = Keys::read(session, writer)?;
    let refers_to_itself = keys.foreign.iter().any(|key| key.refers_to(&writer.plan.table));
    if refers_to_itself && writer.merging().is_some() && !writer.inserts_first {
        return commit(session, ledger, &Writer { inserts_first: true, ..*writer }, Way::Whole);
    }
    if let Start::Done(receipt) = start(session, ledger, writer)? {
        return Ok(receipt);
    }
    let Writer { load, plan, .. } = writer;
    let rows: u64 = load.segments.iter().map(|segment| segment.rows).sum();
    match probe::diagnose(writer, session, ledger, &keys)? {
        Finding::Receipt(Receipt::Refused(refusals))
            if load.replaces() == Some(&Replaced::All) && refusals.len() as u64 == rows =>
        {
            let what =
                format!("{} refuses every new row, so its rows were not replaced", plan.table);
            Err(Error { what, ..error })
        }
        Finding::Receipt(receipt) => Ok(receipt),
        // One row may take a unique value that an earlier one gives up, and a statement has no order.
        Finding::Parts(parts)
            if parts.iter().map(|part| part.len() as u64).sum::<u64>() == rows =>
        {
            session.run("ROLLBACK", &[])?;
            commit(session, ledger, writer, Way::InParts(&parts))
        }
        // The cause has gone, as when another pipeline has committed the parent rows meanwhile.
        Finding::Parts(_) => {
            session.run("ROLLBACK", &[])?;
            commit(session, ledger, writer, Way::WholeAgain)
        }
    }
}
