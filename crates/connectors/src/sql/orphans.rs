//! Decides whether rows whose foreign key finds no parent wait for it, or are refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use skippr_engine::{Awaited, Orphans, Patience, Receipt, Refusal};
use skippr_error::Result;
use skippr_wal::Deferral;

use super::keys::{ForeignKey, Keys};
use super::ledger::{Entry, Ledger, count_loads};
use super::probe::{Causes, refusals};
use super::standing::count_rows;
use super::write::Writer;
use super::{Session, table_of};

/// The table that one foreign key of a load's table refers to.
struct Parent<'a> {
    key: &'a ForeignKey,
    writer: &'a Writer<'a>,
    /// Of the pipelines that load it, unless it is the load's own table.
    entries: Vec<Entry>,
    has_rows_in_wal: bool,
}

/// `None` if each staged row has its parents.
pub(super) fn judge(
    session: &mut dyn Session,
    ledger: &Ledger,
    writer: &Writer,
    keys: &Keys,
) -> Result<Option<Receipt>> {
    let load = writer.load;
    let rows = load.segments.iter().map(|own| own.rows).sum::<u64>();
    let patience = match &load.orphans {
        Orphans::Judge { patience, .. } => patience.as_ref(),
        Orphans::Wait | Orphans::Refuse => None,
    };
    let (mut waiting, mut parent_loads, mut awaited) = (Causes::new(), BTreeMap::new(), None);
    for key in &keys.foreign {
        let parent = Parent::of(key, session, ledger, writer)?;
        parent_loads.insert(key.parent.to_string(), count_loads(&parent.entries));
        let orphans = keys.orphans(key, session, writer)?;
        if orphans.is_empty() {
            continue;
        }
        let is_every_row = orphans.len() as u64 == rows;
        let cause: Arc<str> =
            format!("{} has no row for its foreign key {}", key.parent, key.name).into();
        let with_cause = |place| (place, cause.clone());
        let mut refused = refusals(orphans.into_iter().map(with_cause).collect(), load);
        if let Some(patience) = patience.filter(|_| parent.is_loaded()) {
            let may_be_whole = !parent.has_rows_in_wal && count_rows(session, &key.parent, 1)? > 0;
            refused.retain(|row| may_be_whole && parent.has_had_its_chance(row, patience));
        } else if let Some(awaited) = parent.awaited(session, ledger, is_every_row)? {
            return Ok(Some(Receipt::Awaits(awaited)));
        }
        if !refused.is_empty() {
            return Ok(Some(Receipt::Refused(refused)));
        }
        // The rows of one key wait together, so that a merge applies them in their order.
        let places = keys.orphans_and_their_versions(key, session, writer)?;
        waiting.extend(places.into_iter().map(with_cause));
        awaited.get_or_insert(key.parent.to_string());
    }
    let Some((parent, patience)) = awaited.zip(patience) else { return Ok(None) };
    let all_deferred = load.segments.iter().all(|own| own.rows == 0 || own.deferral.is_some());
    if all_deferred && waiting.len() as u64 == rows {
        return Ok(Some(Receipt::Awaits(Awaited { parent, wants_later_rows: true })));
    }
    let deferral = Deferral { pass: patience.pass.clone(), parent_loads };
    Ok(Some(Receipt::Deferred(refusals(waiting, load), deferral)))
}

impl<'a> Parent<'a> {
    fn of(
        key: &'a ForeignKey,
        session: &mut dyn Session,
        ledger: &Ledger,
        writer: &'a Writer<'a>,
    ) -> Result<Self> {
        let Writer { load, plan, warehouse, .. } = writer;
        let mut parent = Self { key, writer, entries: Vec::new(), has_rows_in_wal: false };
        if let Orphans::Judge { undelivered, .. } = &load.orphans
            && key.parent.schema == plan.table.schema
            && !key.refers_to(&plan.table)
        {
            parent.entries = ledger.entries(session, &key.parent)?;
            parent.has_rows_in_wal =
                undelivered.iter().any(|namespace| key.refers_to(&table_of(*warehouse, namespace)));
        }
        Ok(parent)
    }

    /// Whether a later sync may bring it more rows.
    fn is_loaded(&self) -> bool {
        self.has_rows_in_wal || !self.entries.is_empty()
    }

    /// Whether the parent's rows have been read after `row` was. What was read before it, even
    /// in the same pass, proves nothing: the source may have gained both rows in between.
    fn has_had_its_chance(&self, row: &Refusal, patience: &Patience) -> bool {
        let load = self.writer.load;
        let deferral = load.segments[row.segment].deferral.as_ref();
        deferral.filter(|since| since.pass != patience.pass).is_some_and(|since| {
            let then = since.parent_loads.get(&self.key.parent.to_string());
            then.is_some_and(|then| *then != count_loads(&self.entries))
                || (patience.is_one_pass_enough
                    && self.entries.iter().any(|entry| entry.loader.state == load.id.state))
        })
    }

    /// For orphans that cannot be deferred: the whole load waits, if there is a sign that their
    /// parents are still to come.
    fn awaited(
        &self,
        session: &mut dyn Session,
        ledger: &Ledger,
        is_every_row: bool,
    ) -> Result<Option<Awaited>> {
        let (Writer { load, plan, .. }, table) = (self.writer, &self.key.parent);
        let is_own_table = self.key.refers_to(&plan.table);
        let is_to_come = match &load.orphans {
            Orphans::Wait => true,
            Orphans::Refuse => false,
            Orphans::Judge { .. } if is_every_row => true,
            Orphans::Judge { .. } if is_own_table => false,
            Orphans::Judge { .. } => {
                self.has_rows_in_wal
                    || count_rows(session, table, 1)? == 0
                    || (self.is_loaded() && ledger.is_due_from_another(session, table, load)?)
            }
        };
        let wants_later_rows = is_own_table || (is_every_row && load.orphans != Orphans::Wait);
        Ok(is_to_come.then(|| Awaited { parent: table.to_string(), wants_later_rows }))
    }
}
