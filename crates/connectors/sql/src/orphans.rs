//! Decides whether rows whose foreign key finds no parent wait for it, or are refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use skippr_connector::{Awaited, Orphans, Patience, Receipt, Refusal};
use skippr_error::Result;
use skippr_wal::{Deferral, Replaced, Segment};

use crate::keys::{ForeignKey, Keys};
use crate::ledger::{Entry, Ledger, count_loads};
use crate::probe::{Causes, refusals};
use crate::standing::count_rows;
use crate::write::Writer;
use crate::{Session, table_of};

/// Returns `None` if every staged row has its parent rows.
pub(crate) fn judge(
    session: &mut dyn Session,
    ledger: &Ledger,
    writer: &Writer,
    keys: &Keys,
) -> Result<Option<Receipt>> {
    let load = writer.load;
    let rows = load.segments.iter().map(|segment| segment.rows as usize).sum();
    let has_later_rows = load
        .history
        .queue
        .segments
        .get(load.segments.len())
        .is_some_and(|segment| segment.replaces.is_none());
    let awaits = |key: &ForeignKey, wants_later_rows| {
        Ok(Some(Receipt::Awaits(Awaited { parent: key.parent.to_string(), wants_later_rows })))
    };
    let (mut waiting, mut parent_loads, mut awaited) = (Causes::new(), BTreeMap::new(), None);
    for key in &keys.foreign {
        let cause: Arc<str> =
            format!("{} has no row for its foreign key {}", key.parent, key.name).into();
        let orphans = keys.orphans(key, session, writer)?;
        let orphans: Causes = orphans.into_iter().map(|place| (place, cause.clone())).collect();
        let patience = match &load.orphans {
            Orphans::Judge(patience) => patience,
            _ if orphans.is_empty() => continue,
            Orphans::Wait => return awaits(key, key.refers_to(&writer.plan.table)),
            Orphans::Refuse => return Ok(Some(Receipt::Refused(refusals(orphans, load)))),
        };
        let parent = Parent::of(key, patience, session, ledger, writer)?;
        // If the parent is this same table, the present load does not count as a chance for the
        // parent row to arrive.
        let loads = count_loads(&parent.entries) + u64::from(parent.is_own_table);
        parent_loads.insert(key.parent.to_string(), loads);
        if orphans.is_empty() {
            continue;
        }
        let mut refused = refusals(orphans.clone(), load);
        let is_empty = count_rows(session, &key.parent, 1)? == 0;
        if parent.is_loaded() {
            let may_be_whole = match parent.is_own_table {
                true => !has_later_rows,
                false => !parent.has_rows_in_wal && !is_empty,
            };
            refused.retain(|row| may_be_whole && parent.has_had_its_chance(row, patience));
        } else if is_empty || orphans.len() == rows {
            return awaits(key, orphans.len() == rows);
        }
        if !refused.is_empty() {
            return Ok(Some(Receipt::Refused(refused)));
        }
        waiting.extend(orphans);
        awaited.get_or_insert((key, patience));
    }
    let Some((key, patience)) = awaited else { return Ok(None) };
    add_dependants(&mut waiting, keys.dependencies(session, writer)?);
    // Deferring the same rows again gains nothing, unless other rows can then be loaded.
    let is_deferred = |segment: &Segment| {
        segment.replaces.is_none() && (segment.rows == 0 || segment.deferral.is_some())
    };
    let is_stuck =
        load.segments.iter().all(is_deferred) && waiting.len() == rows && !has_later_rows;
    // A `replace` does not delete the old rows while more than half of the new rows must wait.
    let would_shrink = load.replaces() == Some(&Replaced::All) && waiting.len() * 2 > rows;
    if would_shrink || is_stuck {
        return awaits(key, false);
    }
    let deferral = Deferral { pass: patience.pass.clone(), at: chrono::Utc::now(), parent_loads };
    Ok(Some(Receipt::Deferred(refusals(waiting, load), deferral)))
}

/// Adds every row that depends on a waiting row. See [`Keys::dependencies`].
fn add_dependants(waiting: &mut Causes, mut dependencies: Vec<[usize; 2]>) {
    dependencies.sort_unstable();
    let mut unvisited: Vec<usize> = waiting.keys().copied().collect();
    while let Some(place) = unvisited.pop() {
        let from_place =
            &dependencies[dependencies.partition_point(|[leader, _]| *leader < place)..];
        for &[_, dependant] in from_place.iter().take_while(|[leader, _]| *leader == place) {
            if waiting.insert(dependant, waiting[&place].clone()).is_none() {
                unvisited.push(dependant);
            }
        }
    }
}

/// The table that one foreign key of a load's table refers to.
struct Parent<'a> {
    key: &'a ForeignKey,
    writer: &'a Writer<'a>,
    /// The ledger's entries for the parent table.
    entries: Vec<Entry>,
    is_own_table: bool,
    has_rows_in_wal: bool,
}

impl<'a> Parent<'a> {
    fn of(
        key: &'a ForeignKey,
        patience: &Patience,
        session: &mut dyn Session,
        ledger: &Ledger,
        writer: &'a Writer<'a>,
    ) -> Result<Self> {
        let Writer { plan, warehouse, .. } = writer;
        let is_parent = |table: &String| key.refers_to(&table_of(*warehouse, table));
        Ok(Self {
            key,
            writer,
            entries: ledger.entries_anywhere(session, &key.parent, &warehouse.traits())?,
            is_own_table: key.refers_to(&plan.table),
            has_rows_in_wal: patience.undelivered.iter().any(is_parent),
        })
    }

    /// Whether a later run may add rows to the parent table.
    fn is_loaded(&self) -> bool {
        self.is_own_table || self.has_rows_in_wal || !self.entries.is_empty()
    }

    fn has_had_its_chance(&self, row: &Refusal, patience: &Patience) -> bool {
        let load = self.writer.load;
        load.segments[row.segment].deferral.as_ref().is_some_and(|since| {
            let then = since.parent_loads.get(&self.key.parent.to_string());
            let has_loaded = then.is_some_and(|then| count_loads(&self.entries) > *then);
            let is_ours = self.entries.iter().any(|entry| entry.loader.state == load.id.state);
            patience.is_spent(since, has_loaded, is_ours)
        })
    }
}
