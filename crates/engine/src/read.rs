//! Reads back what has landed, each row once, while a sync may be running.

use std::cell::Cell;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;

use skippr_columnar::arrow;
use skippr_columnar::parquet::Footer;
use skippr_connector::{Batches, Lake, LoadId, SinkRows, Stop, WriteMode, read_segments};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::{Schema, retyped};
use skippr_wal::{QueueId, Replaced, Segment, State, TableId, TableQueue};

use crate::dead_letters::schema_of;
use crate::delivery::wait_while_busy;
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::storage::Pin;

/// A pipeline's rows as of one commit.
pub struct Dataset<'a> {
    pub(crate) pipeline: &'a Pipeline,
    pub(crate) state: State,
    pin: Pin,
    /// Only this many rows of a table will be read.
    most_rows: Option<u64>,
}

pub struct Rows<'a> {
    pub schema: &'a Schema,
    pub total: u64,
    pub batches: Batches<'a>,
    /// The same rows, if they all lie in local Parquet files. Those stay while the dataset is open.
    pub parquet_files: Option<Vec<PathBuf>>,
}

impl<'a> Dataset<'a> {
    pub fn open(pipeline: &'a Pipeline) -> Result<Self> {
        let pin = pipeline.storage.pin_segments()?;
        let state = pipeline.read_state()?;
        pipeline.storage.require_segments(&state, &pipeline.name)?;
        Ok(Self { pipeline, state, pin, most_rows: None })
    }

    /// For a look at the first rows, which spares a warehouse the rest. [`Rows::total`] is then not
    /// to be relied on.
    #[must_use]
    pub fn limited_to(self, rows: u64) -> Self {
        Self { most_rows: Some(rows), ..self }
    }

    /// As of a state that a writer has at hand.
    pub(crate) fn of(pipeline: &'a Pipeline, state: State) -> Result<Self> {
        let state = pipeline.with_own_sinks(state)?;
        Ok(Self { pipeline, state, pin: pipeline.storage.pin_segments()?, most_rows: None })
    }

    /// Keeps this dataset's segments in place for as long as it is held.
    pub fn into_pin(self) -> Pin {
        self.pin
    }

    pub fn namespaces(&self) -> Vec<&str> {
        self.state.namespaces.keys().map(String::as_str).collect()
    }

    /// Of several sinks, the first is read that has missed no rows and can be reached.
    pub fn rows<'r>(&'r self, id: &TableId, reporter: &'r Reporter) -> Result<Rows<'r>> {
        let TableId::Rows(name) = id else { return self.rows_in(&id.clone().into(), reporter) };
        let gap = |id: &QueueId| self.state.queue(id).and_then(|queue| queue.gap);
        let least = self.pipeline.queue_ids(name).map(|id| gap(&id)).min().flatten();
        let mut failure: Option<Error> = None;
        for id in self.pipeline.queue_ids(name).filter(|id| gap(id) == least) {
            match (self.rows_in(&id, reporter), &failure) {
                (Ok(rows), None) => return Ok(rows),
                (Ok(rows), Some(error)) => {
                    let table = self.pipeline.table_in_sink(&id);
                    reporter.warn(format!("{}; reading {table} instead", error.summary()));
                    return Ok(rows);
                }
                (Err(error), _) if !self.state.namespaces.contains_key(name) => return Err(error),
                (Err(error), None) => {
                    failure = id.sink().map(|sink| self.pipeline.blame(&sink, error))
                }
                (Err(_), Some(_)) => {}
            }
        }
        Err(failure.unwrap_or_else(|| self.pipeline.no_namespace(name, &self.state)))
    }

    /// Finished loads come from the sink and all else from the WAL, so a load that is half
    /// delivered is read from one side only.
    pub(crate) fn rows_in<'r>(&'r self, id: &QueueId, reporter: &'r Reporter) -> Result<Rows<'r>> {
        let table = self.state.queue(id).ok_or_else(|| {
            self.pipeline.no_namespace(id.namespace().unwrap_or_default(), &self.state)
        })?;
        if let Some(gap) = self.pipeline.open_gap(id, table) {
            reporter.warn(gap.summary());
        }
        let schema = schema_of(&self.state, &id.table);
        let (mut waiting, mut landed) = (table.sealed_segments(), SinkRows::nothing(0));
        if let Some(start) = table.last_fresh_start() {
            waiting = &waiting[start..];
        } else if table.delivered_rows > 0 {
            landed = self.delivered(id, table, reporter)?;
        }
        // The sink may have taken loads that this state does not show as finished.
        match landed.last_load.saturating_sub(table.finished_loads) {
            0 => {}
            1 if table.loading > 0 => waiting = &waiting[table.loading..],
            _ => waiting = &[],
        }
        // The rows after it would show beside those that they replace.
        let is_by_input =
            |segment: &Segment| segment.replaces.as_ref().is_some_and(Replaced::is_by_input);
        if let Some(start) = waiting.iter().position(is_by_input) {
            let count: u64 = waiting[start..].iter().map(|segment| segment.rows).sum();
            reporter.warn(format!(
                "a replacement of rows waits in the WAL, with {count} rows behind it; they show \
                 once a sync has carried it out"
            ));
            waiting = &waiting[..start];
        }
        // Changes mean something only to the table that they are applied to.
        if let Some(start) = waiting.iter().position(|segment| segment.has_changes) {
            let count: u64 = waiting[start..].iter().map(Segment::counted_rows).sum();
            reporter.warn(match count {
                0 => "deletes may wait in the WAL, and show once they are delivered".into(),
                _ => format!("{count} changes wait in the WAL, and show once they are delivered"),
            });
            waiting = &waiting[..start];
        }
        let total = landed.rows.unwrap_or(table.delivered_rows)
            + waiting.iter().map(|segment| segment.rows).sum::<u64>();
        let store = self.pipeline.storage.store();
        // A segment keeps the types that it was written with, and only our reader converts exactly.
        let columns = arrow::schema(schema);
        let has_present_types = |path: &PathBuf| {
            let footer = File::open(path).and_then(|file| Footer::of(&file));
            footer.is_ok_and(|footer| footer.retyped(&columns).is_none())
        };
        let wal_files: Option<Vec<PathBuf>> = waiting
            .iter()
            .filter(|segment| segment.rows > 0)
            .map(|segment| segment.local_path(store).filter(has_present_types))
            .collect();
        let parquet_files = landed
            .parquet_files
            .zip(wal_files)
            .map(|(delivered, waiting)| [delivered, waiting].concat());
        let waiting = read_segments(waiting, store, schema);
        Ok(Rows { schema, total, parquet_files, batches: Box::new(landed.batches.chain(waiting)) })
    }

    pub(crate) fn delivered<'r>(
        &'r self,
        queue: &QueueId,
        table: &TableQueue,
        reporter: &'r Reporter,
    ) -> Result<SinkRows<'r>> {
        let (id, expected) = (&queue.table, table.delivered_rows);
        let former = queue.sink().and_then(|sink| self.state.destinations.get(&sink));
        let destination = former.map_or("a sink", String::as_str);
        let now = queue.sink().and_then(|sink| self.pipeline.destination(&sink));
        let sink = self.pipeline.sink_of(queue).filter(|_| now.as_ref() == former);
        let sink = sink.ok_or_else(|| {
            Error::config(format!(
                "the rows went to {destination}, which the config no longer names"
            ))
            .fix("restore that sink, or leave those rows behind with `skipprd sync --once --accept-new-sink`")
        })?;
        let last = LoadId::new(&self.pipeline.label, &self.state, id, table.finished_loads);
        let landed = match (sink.lake(), self.most_rows) {
            (Some(lake), _) => self.rows_in_lake(lake, &last, queue.clone(), table)?,
            (None, Some(most)) => sink.read_some(&last, schema_of(&self.state, id), table, most)?,
            (None, None) => {
                wait_while_busy(reporter, &Stop::default(), &*self.pipeline.clock, || {
                    sink.read_converted(&last, schema_of(&self.state, id), table)
                })?
            }
        };
        let advice = self.pipeline.advice_to_refill(queue);
        let warn = move |found| {
            reporter.warn(format!(
                "{expected} rows went to {destination}, which now has {found}; {advice}"
            ))
        };
        if let Some(found) = landed.rows {
            let only_grows = matches!(id, TableId::Rows(name) if self.pipeline.modes.of(name) == WriteMode::Append);
            if only_grows && found < expected {
                warn(found);
            }
            return Ok(landed);
        }
        let found = Rc::new(Cell::new(0));
        let counter = found.clone();
        let batches = landed.batches.inspect(move |batch| {
            counter.set(counter.get() + batch.as_ref().map_or(0, |rows| rows.num_rows() as u64));
        });
        let compare = std::iter::once(()).filter_map(move |()| {
            if found.get() != expected {
                warn(found.get());
            }
            None
        });
        Ok(SinkRows { batches: Box::new(batches.chain(compare)), ..landed })
    }

    fn rows_in_lake<'r>(
        &'r self,
        lake: &'r dyn Lake,
        last: &LoadId,
        queue: QueueId,
        table: &TableQueue,
    ) -> Result<SinkRows<'r>> {
        let (mut files, mut written) = (lake.list(last)?, table.sink.files);
        if let Some((removed, count)) = table.removed_parts() {
            files.retain(|file| !removed.contains(&file.part));
            written = written.map(|all| all.saturating_sub(count));
        }
        if written.is_none_or(|written| (files.len() as u64) < written) {
            self.require_not_outrun(&queue)?;
        }
        let rows =
            lake.read_files(last, files, schema_of(&self.state, &queue.table), &table.former_types);
        let batches = rows.batches.map(move |batch| {
            batch.map_err(|error| self.require_not_outrun(&queue).err().unwrap_or(error))
        });
        Ok(SinkRows { batches: Box::new(batches), ..rows })
    }

    /// Fails if a sync may have removed or converted files since this dataset was opened.
    fn require_not_outrun(&self, id: &QueueId) -> Result<()> {
        let now = self.pipeline.read_state()?;
        let [then, since] =
            [&self.state, &now].map(|state| state.queue(id).map(|it| it.last_removal));
        if now.id == self.state.id
            && then == since
            && retyped(schema_of(&self.state, &id.table), schema_of(&now, &id.table)).is_empty()
        {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Retry, "the rows were replaced while they were being read")
            .cause("a sync has changed the sink's files, after waiting 10 seconds for its readers")
            .fix("run the command again"))
    }
}
