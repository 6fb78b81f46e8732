//! Writes a history: each version of a row, with the time for which it held.
//!
//! An *event* is a row in the table's columns. Its `_skippr_valid_from` says when it happened. If it
//! has a `_skippr_valid_to`, the row was deleted then, and only its key counts.

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::concat::concat_batches;
use arrow_select::interleave::interleave_record_batch;
use arrow_select::take::take_record_batch;
use skippr_columnar::memory::Buffer;
use skippr_columnar::print::Printer;
use skippr_connector::changes::CHANGED_AT;
use skippr_connector::lineage::{DELETED_AT, VALID_FROM, VALID_TO, is_lineage};
use skippr_connector::{Deletes, read_segments};
use skippr_error::Result;
use skippr_schema::{Field, Schema, Type};
use xxhash_rust::xxh3::xxh3_128;

use super::changes::as_stored;
use super::order::OrderKeys;
use super::{Merge, times_in, timestamps, with_columns};
use crate::errors::arranging;
use crate::table::RowId;

/// Fills in what some of a step's events lack, given their places among all.
pub(super) type Completion<'c, 't, 'a> =
    &'c dyn Fn(&Merge<'t, 'a>, RecordBatch, &[u32]) -> Result<RecordBatch>;

/// What the table has last seen of a key.
#[derive(Clone, Copy, Default)]
struct Standing {
    current: Option<RowId>,
    /// The current version had ended, and that is taken back.
    is_reopened: bool,
    /// A new version begins after this.
    floor: Option<i64>,
}

/// A version to write. Its values are in the batch of stored rows (0) or of events (1).
struct Version {
    source: (usize, usize),
    from: Option<i64>,
    to: Option<i64>,
    deleted_at: Option<i64>,
}

impl<'t, 'a> Merge<'t, 'a> {
    /// Takes each row for an event.
    pub(super) fn add_rows_as_versions(&mut self) -> Result<()> {
        let (now, mut batches) =
            (chrono::Utc::now().timestamp_micros(), self.load.all_batches().peekable());
        while batches.peek().is_some() {
            let (mut step, mut bytes) = (Vec::new(), 0);
            while bytes < Buffer::Sink.bytes()
                && let Some(rows) = batches.next()
            {
                let rows = as_stored(&rows?, &self.transaction.columns)?;
                bytes += rows.get_array_memory_size();
                step.push(rows);
            }
            let events =
                concat_batches(&self.transaction.columns.arrow, &std::mem::take(&mut step))
                    .map_err(arranging)?;
            // A row has no time if it was committed under another write mode.
            let times = timestamps(
                times_in(&events, VALID_FROM).into_iter().map(|time| time.or(Some(now))),
            );
            self.add_versions(
                &with_columns(events, [(VALID_FROM, times)])?,
                None,
                &|_, events, _| Ok(events),
            )?;
            self.flush()?;
        }
        Ok(())
    }

    /// A key's events count in their order, or by `order_by` unless they are changes.
    pub(super) fn add_versions(
        &mut self,
        events: &RecordBatch,
        goes_on: Option<i64>,
        complete: Completion<'_, 't, 'a>,
    ) -> Result<()> {
        let hashes = self.index.hashes(events)?;
        let order_by =
            self.order_by.select(self.order_by.names().filter(|_| !self.load.has_changes()));
        let order = OrderKeys::of(events, &order_by, self.load)?;
        let mut places = Vec::from_iter(0..events.num_rows() as u32);
        places.sort_by_key(|&at| hashes[at as usize]);
        let mut keys = Vec::from_iter(
            places.chunk_by(|a, b| hashes[*a as usize] == hashes[*b as usize]).map(Vec::from),
        );
        // Neighbours among the events are often neighbours in the table.
        keys.sort_unstable_by_key(|same| same[0]);
        for same in keys.iter_mut().filter(|_| !order_by.is_empty()) {
            // Text that is partly numbers has no total order, which the library's sort would panic at.
            for next in 1..same.len() {
                let later = same[..next].partition_point(|&at| {
                    order.compare(at as usize, &order, same[next] as usize).is_le()
                });
                same[later..=next].rotate_right(1);
            }
        }
        let standings = self.standings(&keys, &hashes, events, goes_on)?;
        let step = self.transaction.contents.rows_per_fetch();
        for (keys, standings) in keys.chunks(step).zip(standings.chunks(step)) {
            let places = keys.concat();
            let some =
                take_record_batch(events, &UInt32Array::from(places.clone())).map_err(arranging)?;
            let some = complete(self, some, &places)?;
            let current = Vec::from_iter(standings.iter().filter_map(|standing| standing.current));
            let stored = self.transaction.contents.fetch(&current, &self.transaction.columns)?;
            let orders = [
                OrderKeys::of(&stored, &order_by, self.load)?,
                OrderKeys::of(&some, &order_by, self.load)?,
            ];
            self.write_versions([&stored, &some], &orders, keys, standings)?;
        }
        Ok(())
    }

    /// Where `goes_on` says that a transaction of the source goes on, this takes back what earlier steps
    /// have done in it to these keys. No version may show a row in the middle of one.
    fn standings(
        &mut self,
        keys: &[Vec<u32>],
        hashes: &[Option<u128>],
        events: &RecordBatch,
        goes_on: Option<i64>,
    ) -> Result<Vec<Standing>> {
        let hashes = Vec::from_iter(keys.iter().map(|same| hashes[same[0] as usize]));
        let matches = self.index.find(&self.transaction.contents, &hashes)?;
        let rows = Vec::from_iter(matches.all().iter().map(|(_, row)| *row));
        let stored = self
            .transaction
            .contents
            .fetch(&rows, &self.transaction.columns.select([VALID_FROM, VALID_TO]))?;
        let (starts, ends, times) = (
            times_in(&stored, VALID_FROM),
            times_in(&stored, VALID_TO),
            times_in(events, VALID_FROM),
        );
        let (mut standings, mut next) = (vec![Standing::default(); keys.len()], 0);
        for same in matches.all().chunk_by(|a, b| a.0 == b.0) {
            let (key, mut versions) = (same[0].0 as usize, Vec::from_iter(next..next + same.len()));
            next += same.len();
            let mut reopened = None;
            if goes_on.is_some() && times[keys[key][0] as usize] == goes_on {
                let begun =
                    versions.extract_if(.., |at| starts[*at] == goes_on && ends[*at].is_none());
                begun.for_each(|at| self.transaction.delete(rows[at]));
                let is_followed = versions.iter().any(|&at| starts[at] >= goes_on);
                reopened = versions.iter().copied().find(|&at| ends[at] == goes_on && !is_followed);
            }
            let current = reopened.or(versions.iter().copied().rfind(|&at| ends[at].is_none()));
            let last_moment = |at: usize| {
                if Some(at) == current { starts[at] } else { ends[at].map(|end| end - 1) }
            };
            standings[key] = Standing {
                current: current.map(|at| rows[at]),
                is_reopened: reopened.is_some(),
                floor: versions.into_iter().filter_map(last_moment).max(),
            };
        }
        Ok(standings)
    }

    /// `batches` are the current versions and the events, both in the order of `keys`.
    fn write_versions(
        &mut self,
        batches: [&RecordBatch; 2],
        orders: &[OrderKeys; 2],
        keys: &[Vec<u32>],
        standings: &[Standing],
    ) -> Result<()> {
        let digests = [self.digests(batches[0])?, self.digests(batches[1])?];
        let (starts, times, endings) = (
            times_in(batches[0], VALID_FROM),
            times_in(batches[1], VALID_FROM),
            times_in(batches[1], VALID_TO),
        );
        let marks = self.load.mode.deletes() == Deletes::Mark;
        let (mut versions, mut stored, mut events) = (Vec::new(), 0.., 0..);
        for (same, standing) in keys.iter().zip(standings) {
            let current_row = standing.current.and_then(|_| stored.next());
            let begin = |source, from| Version { source, from, to: None, deleted_at: None };
            let (mut current, mut floor, first) =
                (current_row.map(|at| begin((0, at), starts[at])), standing.floor, versions.len());
            for at in events.by_ref().take(same.len()) {
                let is_older =
                    current_row.is_some_and(|row| orders[1].compare(at, &orders[0], row).is_lt());
                let is_news = match (&current, endings[at]) {
                    (Some(Version { source, .. }), None) => {
                        digests[source.0][source.1] != digests[1][at]
                    }
                    (current, ending) => current.is_some() == ending.is_some(),
                };
                if is_older || !is_news {
                    continue;
                }
                // Each event comes at its own time, or else a microsecond after the one before.
                floor = times[at].max(floor.map(|floor| floor + 1));
                let deleted_at = endings[at].filter(|_| marks);
                versions.extend(current.map(|version| Version {
                    to: floor,
                    deleted_at,
                    ..version
                }));
                current = endings[at].is_none().then(|| begin((1, at), floor));
            }
            versions
                .extend(current.filter(|version| version.source.0 == 1 || standing.is_reopened));
            if let Some(row) = standing.current.filter(|_| versions.len() > first) {
                self.transaction.delete(row);
            }
        }
        let sources = Vec::from_iter(versions.iter().map(|version| version.source));
        let column = |time: fn(&Version) -> Option<i64>| timestamps(versions.iter().map(time));
        let times = [
            (VALID_FROM, column(|it| it.from)),
            (VALID_TO, column(|it| it.to)),
            (DELETED_AT, column(|it| it.deleted_at)),
        ];
        self.add(with_columns(
            interleave_record_batch(&batches, &sources).map_err(arranging)?,
            times,
        )?)
    }

    /// Equal for two rows exactly if the values that came from the source are.
    fn digests(&self, rows: &RecordBatch) -> Result<Vec<u128>> {
        let fields = rows.schema_ref().fields().iter().enumerate();
        let compared =
            fields.filter(|(_, field)| !is_lineage(field.name()) && !self.kept.has(field.name()));
        let rows = rows.project(&Vec::from_iter(compared.map(|(at, _)| at))).map_err(arranging)?;
        let (printer, mut text) = (Printer::of_rows(&rows).map_err(arranging)?, Vec::new());
        let digest = |row| {
            text.clear();
            printer.json(row, &mut text);
            xxh3_128(&text)
        };
        Ok((0..rows.num_rows()).map(digest).collect())
    }

    /// The rows that are there become first versions, which hold from just before this load's.
    pub(super) fn date_stored_rows(&mut self) -> Result<()> {
        let name = if self.load.has_changes() { CHANGED_AT } else { VALID_FROM };
        let schema = Schema::new(vec![Field::new(name, Type::Timestamp)]);
        let first =
            read_segments(self.load.segments, self.load.store, &schema).next().transpose()?;
        let first = first.and_then(|rows| *times_in(&rows, name).first()?);
        let start =
            first.unwrap_or_else(|| chrono::Utc::now().timestamp_micros()).saturating_sub(1);
        for file in self.transaction.contents.live_files() {
            let live = self.transaction.contents.live_positions(file)?;
            self.update_where_null(file, &live, VALID_FROM, |rows| {
                let marks = times_in(&rows, DELETED_AT);
                let starts =
                    marks.iter().map(|mark| Some(mark.map_or(start, |mark| start.min(mark - 1))));
                with_columns(
                    rows,
                    [(VALID_FROM, timestamps(starts)), (VALID_TO, timestamps(marks.clone()))],
                )
            })?;
        }
        self.flush()
    }
}
