//! Watches the catalog while the log is followed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use skippr_error::Result;

use super::TableDefinition;
use super::scan::{RETRY_PAUSE, Scan, Setback};
use super::table::define;

const LISTING_INTERVAL: Duration = Duration::from_secs(5);

impl Scan<'_> {
    /// Compares the catalog with the tables' definitions. It is a conflict if rows have changed
    /// unseen.
    pub(super) fn look_again(&mut self) -> Result<()> {
        let followed = self.tables.iter().map(|table| &table.selection);
        let all: Vec<_> =
            followed.chain(self.left_out.iter().map(|(table, _)| table)).cloned().collect();
        let mut definitions = define(&mut *self.session, &all)?;
        let left_out = definitions.split_off(self.tables.len());
        let refusals = left_out.iter().map(|found| found.as_ref().err().map(|error| &error.what));
        self.is_outdated |= refusals.ne(self.left_out.iter().map(|(_, refusal)| refusal.as_ref()));
        for (index, found) in definitions.into_iter().enumerate() {
            let table = &mut self.tables[index];
            let was = &table.definition;
            let Some(now) =
                found.ok().filter(|now| now.key == table.own_key && now.identity == was.identity)
            else {
                return Err(self.restart_for(index));
            };
            if now.signature == was.signature {
                continue;
            }
            let names = |of: &TableDefinition| {
                of.columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>()
            };
            self.is_outdated |= names(&now) != names(was);
            let was_stale = table.stale.is_some();
            table.definition = TableDefinition { key: was.key.clone(), ..now };
            table.catch_up(&mut *self.session)?;
            if was_stale || table.stale.is_some() {
                return Err(self.restart_for(index));
            }
        }
        Ok(())
    }

    /// Whether a pattern matches other tables now, or one that has stopped is due another try.
    pub(super) fn has_other_tables(
        &mut self,
        started: Instant,
        last_listing: &mut Instant,
    ) -> Result<bool> {
        let is_stopped = |setback: &Setback| matches!(setback, Setback::Stopped(..));
        if started.elapsed() >= RETRY_PAUSE && self.source.setbacks().values().any(is_stopped) {
            return Ok(true);
        }
        if !self.source.tables.has_patterns() || last_listing.elapsed() < LISTING_INTERVAL {
            return Ok(false);
        }
        *last_listing = Instant::now();
        let listed = self.source.tables.resolve(&mut *self.source.tables.server.log_in()?)?.tables;
        let known = self
            .tables
            .iter()
            .map(|table| &table.selection)
            .chain(self.left_out.iter().map(|it| &it.0));
        let known: BTreeSet<_> = known.map(|table| &table.namespace).collect();
        Ok(listed.len() != known.len()
            || listed.iter().any(|table| !known.contains(&table.namespace)))
    }
}
