//! Decides whether rows whose foreign key finds no parent wait for it, or are refused.

use std::collections::BTreeMap;
use std::sync::Arc;

use skippr_engine::{Awaited, Orphans, Patience, Receipt, Refusal};
use skippr_error::Result;
use skippr_wal::{Deferral, Replaced, Segment};

use super::keys::{ForeignKey, Keys};
use super::ledger::{Entry, Ledger, count_loads};
use super::probe::{Causes, refusals};
use super::standing::count_rows;
use super::write::Writer;
use super::{Session, table_of};

/// `None` if each staged row has its parents.
pub(super) fn judge(
    session: &mut dyn Session,
    ledger: &Ledger,
    writer: &Writer,
    keys: &Keys,
) -> Result<Option<Receipt>> {
    let load = writer.load;
    let rows = load.segments.iter().map(|own| own.rows as usize).sum();
    let has_later_rows = load
        .history
        .table
        .segments
        .get(load.segments.len())
        .is_some_and(|own| own.replaces.is_none());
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
        // The load that these rows are taken out of is no further chance for them.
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
    // To defer the same rows again would gain nothing, unless something else can then go ahead.
    let is_deferred =
        |own: &Segment| own.replaces.is_none() && (own.rows == 0 || own.deferral.is_some());
    let is_stuck =
        load.segments.iter().all(is_deferred) && waiting.len() == rows && !has_later_rows;
    // Old rows are not given up for less than half of the new ones.
    let would_shrink = load.replaces() == Some(&Replaced::All) && waiting.len() * 2 > rows;
    if would_shrink || is_stuck {
        return awaits(key, false);
    }
    let deferral = Deferral { pass: patience.pass.clone(), at: chrono::Utc::now(), parent_loads };
    Ok(Some(Receipt::Deferred(refusals(waiting, load), deferral)))
}

/// Makes each row wait that depends on one that does. See [`Keys::dependencies`].
fn add_dependants(waiting: &mut Causes, mut dependencies: Vec<[usize; 2]>) {
    dependencies.sort_unstable();
    let mut unvisited: Vec<usize> = waiting.keys().copied().collect();
    while let Some(place) = unvisited.pop() {
        let own = &dependencies[dependencies.partition_point(|[leader, _]| *leader < place)..];
        for &[_, dependant] in own.iter().take_while(|[leader, _]| *leader == place) {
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
    /// Of the pipelines that load it.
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
        let is_parent = |namespace: &String| key.refers_to(&table_of(*warehouse, namespace));
        Ok(Self {
            key,
            writer,
            entries: ledger.entries_anywhere(session, &key.parent, &warehouse.traits())?,
            is_own_table: key.refers_to(&plan.table),
            has_rows_in_wal: patience.undelivered.iter().any(is_parent),
        })
    }

    /// Whether a later sync may bring it more rows.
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
