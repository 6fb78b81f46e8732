//! One try at a load: one transaction that checks the ledger, writes the rows and records them.

use std::ops::Range;

use skippr_connector::{Drift, Load, Receipt, WriteMode};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Replaced, SinkFacts};

use crate::constraints::{self, FailedSteps};
use crate::keys::Keys;
use crate::ledger::{Ledger, position};
use crate::plan::{Found, Plan, mapped};
use crate::probe::{self, Diagnosis};
use crate::retype::Retyper;
use crate::sharing::OtherPipeline;
use crate::standing::{TableStatus, count_rows, identity};
use crate::swap::Swap;
use crate::write::{Writer, Written};
use crate::{
    Access, Column, Session, Table, Warehouse, contents, one_off, ownership, rekeying, renewal,
    table_of,
};

/// What the start of the transaction has found.
enum TransactionStart {
    /// There is nothing to write.
    Done(Receipt),
    Ready {
        standing: TableStatus,
        sharer: Option<OtherPipeline>,
    },
}

/// How a load is written. Only a failure of `Whole` starts a search for refused rows.
#[derive(Clone, Copy, PartialEq)]
enum WriteStrategy<'a> {
    Whole,
    WholeAgain,
    InParts(&'a [Range<usize>]),
    /// Of changes.
    InOrder(&'a FailedSteps),
}

pub(crate) fn deliver(
    warehouse: &dyn Warehouse,
    session: &mut dyn Session,
    load: &Load,
) -> Result<Receipt> {
    // A database source supplies the primary key, but cannot while the source table is missing.
    if matches!(&load.mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty()) {
        let what = format!("cannot merge {}: its primary key is not known", load.id.namespace);
        return Err(Error::config(what).fix("bring back the source's table, or set primary_key"));
    }
    let ledger = Ledger::open_to_write(session, warehouse)?;
    let table = table_of(warehouse, &load.id.table);
    let mut found = None;
    if let Some(mut existing) = stored_columns(session, warehouse, &table, load)? {
        rekeying::refuse_history(session, warehouse, (&table, &existing), load)?;
        let user_columns = ownership::user_columns(session, &ledger, &table, &existing, load)?;
        let mut renewed = Vec::new();
        if !load.former_types().is_empty() || load.is_one_off {
            let renews_table = one_off::renews_table(load, user_columns.as_deref());
            let user_columns = user_columns.as_deref().unwrap_or_default();
            let retyper = Retyper { warehouse, table: &table, load, user_columns, renews_table };
            renewed = match retyper.convert_all(session, &ledger)? {
                Ok(renewed) => renewed,
                Err(drift) => return Ok(Receipt::Drifted(drift)),
            };
            existing = session.columns(&table)?.unwrap_or_default();
        }
        found = Some(Found { existing, renewed, user_columns });
    }
    let plan = Plan::make(session, warehouse, table, found, load)?;
    if !plan.is_new && one_off::renews_table(load, plan.user_columns.as_deref()) {
        one_off::drop_unused_columns(session, warehouse, &plan, load)?;
    }
    let writer = Writer {
        warehouse,
        plan: &plan,
        load,
        sharer: None,
        is_shared: false,
        inserts_first: false,
    };
    if plan.is_new && load.history.relies_on_earlier_rows() {
        // Creating the table lets queries on it work again, and lets the user restore the rows into
        // it.
        writer.create_table(session)?;
        return Ok(Receipt::Drifted(Drift::Dropped));
    }
    writer.prepare_early(session)?;
    commit(session, &ledger, &writer, WriteStrategy::Whole)
}

/// The table's columns, with any put back that a killed swap has left under another name.
fn stored_columns(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    table: &Table,
    load: &Load,
) -> Result<Option<Vec<Column>>> {
    let Some(existing) = session.columns(table)? else { return Ok(None) };
    let mut has_changed = false;
    if !warehouse.traits().has_transactional_ddl {
        for ours in mapped(&load.columns(), warehouse) {
            has_changed |= Swap::of(warehouse, table, &ours).undo(session, &existing)?;
        }
    }
    if has_changed { session.columns(table) } else { Ok(Some(existing)) }
}

fn commit(
    session: &mut dyn Session,
    ledger: &Ledger,
    writer: &Writer,
    way: WriteStrategy,
) -> Result<Receipt> {
    let Writer { plan, load, .. } = *writer;
    let (standing, sharer) = match start(session, ledger, writer)? {
        TransactionStart::Done(receipt) => return Ok(receipt),
        TransactionStart::Ready { standing, sharer } => (standing, sharer),
    };
    let is_shared = standing.entries.iter().any(|entry| !entry.is_of_pipeline(&load.history));
    let writer = Writer { sharer: sharer.as_ref(), is_shared, ..*writer };
    writer.prepare(session)?;
    let written = writer.keep_old_values(session).and_then(|kept| {
        writer.renew_columns(session)?;
        let written = match way {
            WriteStrategy::InOrder(failed) => writer.apply_changes(session, Some(failed)),
            _ if load.has_changes() => writer.apply_changes(session, None),
            WriteStrategy::InParts(parts) => writer.write_parts(session, parts),
            WriteStrategy::Whole | WriteStrategy::WholeAgain => writer.write_load(session),
        };
        written.map(|written| (written, kept))
    });
    let (Written { lost_nuls, effect }, kept) = match written {
        Err(error) if error.kind == ErrorKind::Data && way == WriteStrategy::Whole => {
            if !load.has_changes() {
                return explain_failure(session, ledger, &writer, error);
            }
            return constraints::get_past(session, &writer, error, |session, failed| {
                commit(session, ledger, &writer, WriteStrategy::InOrder(failed))
            });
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
    // One entry is enough for what earlier one-off loads have noted of the table.
    for entry in standing.entries.iter().filter(|entry| load.is_one_off && entry.is_one_off()) {
        ledger.forget(session, entry)?;
    }
    session.mark(&plan.table)?;
    let table_identity = identity(session, Some(ledger), &plan.table)?;
    let own_identity = table_identity.as_ref().and_then(|both| both.rsplit('/').next());
    let note = own_identity.zip(plan.user_columns.as_ref());
    let note = note.map(|(identity, names)| ownership::note(identity, names));
    if !ledger.record(session, load, &plan.table, note.as_deref())?
        || is_committed_unseen(ledger, &writer)?
    {
        session.run("ROLLBACK", &[])?;
        return Err(outrun(plan));
    }
    let has_consent =
        load.may_change_shared_rows && matches!(load.mode, WriteMode::Merge { .. }) && is_shared;
    let before = standing.inspection.facts.contents.clone();
    let facts = SinkFacts {
        contents: contents::after_load(session, &writer, before, effect)?,
        table_identity,
        is_shared: standing.inspection.facts.is_shared || has_consent,
        ..with_layout(standing.inspection.facts, &writer)
    };
    session.run("COMMIT", &[])?;
    kept.iter().for_each(|[name, spare]| renewal::warn_of_kept_values(load, name, spare));
    writer.swap_in_renewed(session).map(|()| Receipt::Taken { facts, lost_nuls })
}

fn with_layout(facts: SinkFacts, writer: &Writer) -> SinkFacts {
    SinkFacts {
        user_columns: writer.plan.user_columns.clone(),
        outgrown_columns: writer.plan.outgrown.clone(),
        merge_key: writer.merging().unwrap_or_default().0.to_vec(),
        keeps_history: writer.load.mode.keeps_history(),
        ..facts
    }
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

/// Begins the transaction. Taking the lock also waits out a writer that was killed in mid-commit.
fn start(session: &mut dyn Session, ledger: &Ledger, writer: &Writer) -> Result<TransactionStart> {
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
            // Without transactional DDL the table survives a rollback, so a later try would not see
            // it as new and forget these entries.
            if !warehouse.traits().has_transactional_ddl {
                session.run("COMMIT", &[])?;
                session.begin(&plan.table.quoted())?;
            }
        }
    }
    let standing = TableStatus::read(session, Some(ledger), &plan.table, &load.history)?;
    if let Some(drift) = standing.inspection.drift {
        return Ok(TransactionStart::Done(Receipt::Drifted(drift)));
    }
    if standing.last_load >= load.id.sequence {
        // The writer that has taken the load meanwhile may not live to swap its columns in.
        if !plan.renewed.is_empty() {
            return Err(outrun(plan));
        }
        return Ok(TransactionStart::Done(Receipt::Taken {
            facts: with_layout(standing.inspection.facts, writer),
            lost_nuls: 0,
        }));
    }
    let sharer = OtherPipeline::find(session, ledger, &plan.table, &standing, load)?;
    Ok(TransactionStart::Ready { standing, sharer })
}

/// Another writer was faster. The next try reads the ledger to see whose load it committed.
fn outrun(plan: &Plan) -> Error {
    Error::new(ErrorKind::Retry, format!("another writer has loaded {} meanwhile", plan.table))
        .fix("run the command again")
}

/// Searches for the rows that caused `error`, in a transaction that is never committed.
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
        return commit(
            session,
            ledger,
            &Writer { inserts_first: true, ..*writer },
            WriteStrategy::Whole,
        );
    }
    if let TransactionStart::Done(receipt) = start(session, ledger, writer)? {
        return Ok(receipt);
    }
    let Writer { load, plan, .. } = writer;
    let rows: u64 = load.segments.iter().map(|segment| segment.rows).sum();
    match probe::diagnose(writer, session, ledger, &keys)? {
        Diagnosis::Receipt(Receipt::Refused(refusals))
            if load.replaces() == Some(&Replaced::All) && refusals.len() as u64 == rows =>
        {
            let what =
                format!("{} refuses every new row, so its rows were not replaced", plan.table);
            Err(Error { what, ..error })
        }
        Diagnosis::Receipt(receipt) => Ok(receipt),
        // A row may take a unique value that an earlier row gives up. One statement applies its
        // rows in no set order, so they are written in parts.
        Diagnosis::Parts(parts)
            if parts.iter().map(|part| part.len() as u64).sum::<u64>() == rows =>
        {
            session.run("ROLLBACK", &[])?;
            commit(session, ledger, writer, WriteStrategy::InParts(&parts))
        }
        // The cause has gone, as when another pipeline has committed the parent rows meanwhile.
        Diagnosis::Parts(_) => {
            session.run("ROLLBACK", &[])?;
            commit(session, ledger, writer, WriteStrategy::WholeAgain)
        }
    }
}
