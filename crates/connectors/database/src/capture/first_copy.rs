//! Copies new tables in key ranges, which are committed a few at a time and shared among workers.

use std::time::{Duration, Instant};

use skippr_connector::changes::Operation;
use skippr_connector::{ReadMode, Urgency, WriteMode, server_timeout};
use skippr_error::Result;

use super::checkpoints::{LogProgress, RANGE_PREFIX, range_key};
use super::recopy::{Form, read_ranges};
use super::scan::Scan;
use super::{Captured, Position, Snapshot, TableDefinition};
use crate::Reader;
use crate::ranges::{KeyRange, KeyRanges};

/// The sessions that read side by side.
pub(super) const READERS: usize = 3;
const POLL: Duration = Duration::from_millis(250);

impl Scan<'_> {
    pub(super) fn make_first_copies(&mut self) -> Result<()> {
        self.plan_first_copies()?;
        self.copy_ranges()?;
        for index in 0..self.tables.len() {
            self.finish_first_copy(index)?;
        }
        let ranges = self.outlet.checkpoints.with_prefix(RANGE_PREFIX);
        ranges.for_each(|(key, _)| self.outlet.forget(&key));
        Ok(())
    }

    /// The work of every worker but the first: its share of the copies that the first has planned.
    pub(super) fn assist(&mut self) -> Result<()> {
        let (start, mut seen) = (Instant::now(), None);
        loop {
            let saved = LogProgress::among(&self.outlet.checkpoints)?;
            let tables = self.outlet.checkpoints.len();
            if saved.as_ref().is_some_and(|saved| saved.position.is_some())
                && seen.replace(tables) != Some(tables)
            {
                self.session = self.source.subscriber.connect(saved.as_ref())?;
                self.take_stock(false)?;
                self.copy_ranges()?;
            }
            let is_all_planned =
                seen.is_some() && self.tables.iter().all(|table| table.captured.is_some());
            if self.context.mode != ReadMode::Follow
                && (is_all_planned || start.elapsed() > server_timeout())
            {
                return Ok(());
            }
            std::thread::sleep(POLL);
            self.outlet.settle()?;
        }
    }

    fn plan_first_copies(&mut self) -> Result<()> {
        let mut reader = None;
        for index in 0..self.tables.len() {
            let is_untouched =
                self.fences(index).is_ok_and(|fences| fences.iter().all(Option::is_none));
            let table = &mut self.tables[index];
            let is_outdated =
                table.stale.is_some() && table.captured.as_ref().is_some_and(|it| it.is_copying);
            if table.captured.is_some() && !(is_outdated && is_untouched) {
                continue;
            }
            let mut captured = Captured {
                is_copying: self.source.makes_first_copy,
                has_older_rows: self.source.makes_first_copy
                    && table.mode != WriteMode::Append
                    && (self.context.is_in_sink)(table.namespace()),
                ..Captured::of(&table.definition, &table.own_key)
            };
            if captured.is_copying {
                let reader = match &mut reader {
                    Some(reader) => reader,
                    none => none.insert(self.source.tables.server.log_in()?),
                };
                captured.ranges =
                    self.split(index, &mut **reader).map_err(|error| self.blame(index, error))?;
            }
            (self.tables[index].captured, self.tables[index].stale) = (Some(captured), None);
            self.save(index)?;
        }
        self.outlet.settle()
    }

    /// `None` for a table that is read in one go.
    fn split(&self, index: usize, reader: &mut dyn Reader) -> Result<Option<KeyRanges>> {
        let table = &self.tables[index];
        let TableDefinition { columns, key, .. } = &table.definition;
        // A key that the config names may have nulls, and no index.
        if table.own_key != *key {
            return Ok(None);
        }
        let name = table.quoted(reader);
        KeyRanges::for_first_copy(reader, &name, columns, key, table.namespace(), self.context)
    }

    /// For each range of a first copy that is under way: the position that it was copied at.
    fn fences(&self, index: usize) -> Result<Vec<Option<Position>>> {
        let table = &self.tables[index];
        let Some(Captured { ranges, is_copying: true, .. }) = &table.captured else {
            return Ok(Vec::new());
        };
        let fence = |range| {
            let saved = self.outlet.checkpoints.get(&range_key(table.namespace(), range));
            saved.map(|saved| saved.read()).transpose()
        };
        (0..ranges.as_ref().map_or(1, KeyRanges::len)).map(fence).collect()
    }

    /// The ranges that this worker is to read, and those that others are.
    fn unread_ranges(&self, index: usize) -> Result<(Vec<usize>, Vec<usize>)> {
        let (table, fences) = (&self.tables[index], self.fences(index)?);
        let ranges = table.captured.as_ref().and_then(|captured| captured.ranges.as_ref());
        // Two snapshots of a table go together only if a change can be placed in its range.
        let is_divisible = ranges.is_some_and(KeyRanges::is_comparable);
        let is_own = |range: &usize| match self.context.worker {
            Some(worker) if is_divisible => {
                range / READERS % worker.count as usize == worker.index as usize
            }
            _ if ranges.is_some() => self.context.is_first_worker(),
            _ => self.context.is_share(&table.input.name),
        };
        Ok((0..fences.len())
            .filter(|&range| fences[range].is_none() && table.stale.is_none())
            .partition(is_own))
    }

    /// The first worker goes on with what others have not done, from the far end, so that the copy
    /// ends even if they are gone.
    fn copy_ranges(&mut self) -> Result<()> {
        let mut snapshot = None;
        for is_own in
            [true, false].into_iter().filter(|&is_own| is_own || self.context.is_first_worker())
        {
            for index in 0..self.tables.len() {
                let index = if is_own { index } else { self.tables.len() - 1 - index };
                loop {
                    let (ours, mut others) = self.unread_ranges(index)?;
                    others.reverse();
                    let unread = if is_own { ours } else { others };
                    if unread.is_empty() {
                        break;
                    }
                    let snapshot = match &mut snapshot {
                        Some(snapshot) => snapshot,
                        none => none.insert(self.snapshot()?),
                    };
                    self.copy_wave(index, &unread[..unread.len().min(READERS)], snapshot)?;
                    if self.context.worker.is_some() {
                        self.outlet.settle()?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn snapshot(&mut self) -> Result<Snapshot> {
        let is_split = |table: &super::table::Table| {
            table
                .captured
                .as_ref()
                .is_some_and(|captured| captured.is_copying && captured.ranges.is_some())
        };
        let readers = if self.tables.iter().any(is_split) { READERS } else { 1 };
        let definitions: Vec<_> = self.tables.iter().map(|table| &table.definition).collect();
        self.session.snapshot(&definitions, readers)
    }

    fn copy_wave(&mut self, index: usize, wave: &[usize], snapshot: &mut Snapshot) -> Result<()> {
        let table = &self.tables[index];
        let ranges = table.captured.as_ref().and_then(|captured| captured.ranges.as_ref());
        let chosen: Vec<KeyRange> =
            wave.iter().map(|&at| ranges.map(|all| all.get(at)).unwrap_or_default()).collect();
        let form = if table.mode == WriteMode::Append {
            Form::Changes(Operation::Insert)
        } else {
            Form::Rows
        };
        let copied = read_ranges(table, &chosen, form, snapshot, self.outlet, None);
        self.confirm_copy(index, copied)?;
        let table = &self.tables[index];
        if self.context.worker.is_some() {
            self.outlet.rely_on(&table.input.name);
        }
        for &range in wave {
            self.outlet.save(&range_key(table.namespace(), range), &snapshot.position)?;
        }
        self.outlet.commit(if table.mode == WriteMode::Append {
            Urgency::Commit
        } else {
            Urgency::Deliver
        })
    }

    fn finish_first_copy(&mut self, index: usize) -> Result<()> {
        let fences = self.fences(index)?;
        let Some(captured) = self.tables[index].captured.as_mut().filter(|it| it.is_copying) else {
            return Ok(());
        };
        // Only a table that is stale has ranges left, and all of it is about to be copied.
        captured.is_behind |= fences.contains(&None);
        (captured.is_copying, captured.fences) = (false, fences.into_iter().flatten().collect());
        if captured.is_behind || captured.fences.windows(2).all(|pair| pair[0] == pair[1]) {
            captured.ranges = None;
            captured.fences.truncate(1);
        }
        if captured.is_behind {
            self.tables[index].lose("it was altered during its first copy");
        }
        self.save(index)
    }
}
