//! Merges a load of plain rows. All of them are added, and then those that lose are deleted. So only
//! their keys are decoded, and a segment with few losers is stored as it is.

use arrow_array::Array;
use skippr_error::Result;

use super::order::OrderKeys;
use super::{Merge, with_columns};
use crate::table::{FileId, RowId};

impl Merge<'_, '_> {
    pub(super) fn merge_rows(&mut self) -> Result<()> {
        let segments = self.transaction.add_segments(self.load)?;
        let mut collisions = self.index.collisions(&self.transaction.contents, segments.clone())?;
        while let Some(matches) = collisions.next(&self.index, &self.transaction.contents)? {
            self.settle(matches.all(), segments.start)?;
        }
        self.index.keep(collisions);
        self.flush()?;
        self.transaction.store_segments(segments)?;
        // The load that has brought the rows pays for their index, and not the next small one.
        self.index.catch_up(&self.transaction.contents)
    }

    /// Leaves each key one of its rows. The files from `first_new` on are the load's.
    fn settle(&mut self, matches: &[(u32, RowId)], first_new: FileId) -> Result<()> {
        let rows = Vec::from_iter(matches.iter().map(|(_, row)| *row));
        let order = match self.order_by.is_empty() {
            true => None,
            false => {
                let values = self.transaction.contents.fetch(&rows, &self.order_by)?;
                Some(OrderKeys::of(&values, &self.order_by, self.load)?)
            }
        };
        let (mut start, mut updates) = (0, Vec::new());
        for same in matches.chunk_by(|a, b| a.0 == b.0) {
            let places = start..start + same.len();
            start = places.end;
            // Of rows that are equal, this takes the last.
            let latest = order
                .as_ref()
                .and_then(|order| places.clone().max_by(|&a, &b| order.compare(a, order, b)));
            let winner = rows[latest.unwrap_or(places.end - 1)];
            let losers = rows[places].iter().filter(|row| **row != winner);
            losers.clone().for_each(|row| self.transaction.delete(*row));
            if winner.file >= first_new && !self.kept.is_empty() {
                updates.extend(
                    losers.rev().find(|row| row.file < first_new).map(|old| (winner, *old)),
                );
            }
        }
        updates.sort_unstable();
        updates
            .chunks(self.transaction.contents.rows_per_fetch())
            .try_for_each(|some| self.carry_over(some))
    }

    /// Gives each new row the values that its old one has in the columns that the pipeline does not fill.
    fn carry_over(&mut self, updates: &[(RowId, RowId)]) -> Result<()> {
        let (new, old): (Vec<RowId>, Vec<RowId>) = updates.iter().copied().unzip();
        let values = self.transaction.contents.fetch(&old, &self.kept)?;
        if values.columns().iter().all(|array| array.null_count() == array.len()) {
            return Ok(());
        }
        let rows = self.transaction.contents.fetch(&new, &self.transaction.columns)?;
        new.into_iter().for_each(|row| self.transaction.delete(row));
        let rows = with_columns(
            rows,
            self.kept.names().map(String::as_str).zip(values.columns().iter().cloned()),
        )?;
        self.add(rows)
    }
}
