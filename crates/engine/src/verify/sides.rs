//! Reads the rows of the source and of the sink, and changes neither.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use skippr_connector::{
    Input, InputError, Notice, ReadContext, ReadMode, Reread, STACK_BYTES, SourceEvent, Stop,
    lineage,
};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::Field;
use skippr_wal::{CheckpointUpdate, SinkId, State};

use super::table::Table;
use crate::decode::{DecodedRows, decode_window};
use crate::events::{Event, Reporter};
use crate::pipeline::Pipeline;
use crate::read::Dataset;

const TICK: Duration = Duration::from_millis(100);
/// A row that has a time in either is no longer one of the source's.
const END_COLUMNS: [&str; 2] = [lineage::DELETED_AT, lineage::VALID_TO];

/// Takes the index of a table, some of its records, and a number that is greater for later ones.
pub(super) type TakeRecords<'a> = dyn Fn(usize, DecodedRows, u64) -> Result<()> + Sync + 'a;
/// Takes the index of a table, some of its rows, and how many the sink stores for them.
pub(super) type TakeRows<'a> = dyn Fn(usize, &RecordBatch, u64) -> Result<()> + Sync + 'a;

pub(super) struct Sides<'a> {
    pub pipeline: &'a Pipeline,
    pub sink: &'a SinkId,
    pub reporter: &'a Reporter<'a>,
    pub stop: &'a Stop,
    /// As of the start of the comparison. It keeps every segment in place from then on.
    pub dataset: Dataset<'a>,
    /// What a database's namespaces have now. It is empty for any other source.
    pub source_columns: BTreeMap<String, Vec<Field>>,
}

#[derive(Default)]
pub(super) struct Scanned {
    /// By namespace.
    pub failures: BTreeMap<String, Error>,
    /// The named inputs that an audit has read to their end.
    pub inputs: HashMap<String, Arc<Input>>,
    /// Of each namespace that has had a record.
    pub columns: BTreeMap<String, Vec<Field>>,
}

pub(super) fn stopped() -> Error {
    Error::new(ErrorKind::Retry, "verify was stopped").fix("run the command again")
}

impl<'a> Sides<'a> {
    /// `only` is the one namespace that will be read, if not all will.
    pub fn open(
        pipeline: &'a Pipeline,
        sink: &'a SinkId,
        reporter: &'a Reporter<'a>,
        stop: &'a Stop,
        state: State,
        only: Option<&str>,
    ) -> Result<Self> {
        let dataset = Dataset::of(pipeline, state)?;
        let mut sides =
            Self { pipeline, sink, reporter, stop, dataset, source_columns: BTreeMap::new() };
        if pipeline.source.capabilities().declares_tables && !pipeline.sorts_records() {
            let State { checkpoints, namespaces, .. } = &sides.dataset.state;
            let blank = State { checkpoints: checkpoints.clone(), ..State::default() };
            let others = namespaces.keys().filter(|name| only.is_some_and(|only| only != *name));
            let context = ReadContext {
                stopped_namespaces: others.cloned().collect(),
                ..sides.context(ReadMode::Sample)
            };
            sides.source_columns =
                sides.scan(&context, blank, &[], false, &|_, _, _| Ok(()))?.columns;
        }
        Ok(sides)
    }

    fn context(&self, mode: ReadMode) -> ReadContext {
        ReadContext { worker: None, ..self.pipeline.read_context(mode, self.stop, true) }
    }

    /// Hands `take` the records of `tables`, from the positions in `state`.
    pub fn read_source(
        &self,
        (mode, state): (ReadMode, &State),
        tables: &[(usize, &Table)],
        wants_lines: bool,
        take: &TakeRecords,
    ) -> Result<Scanned> {
        if tables.is_empty() {
            return Ok(Scanned::default());
        }
        let wanted: BTreeSet<String> = tables.iter().map(|(_, table)| table.name.into()).collect();
        // Where records name their namespace, any input may feed any table.
        let reads_all = self.pipeline.sorts_records();
        let mut context = self.context(mode);
        let known = state.namespaces.keys().chain(self.source_columns.keys());
        context.stopped_namespaces =
            known.filter(|name| !reads_all && !wanted.contains(*name)).cloned().collect();
        if mode == ReadMode::Audit && self.pipeline.source.capabilities().has_named_inputs {
            context.reread = Some(Arc::new(Reread {
                is_chosen: Box::new(move |_, namespace| reads_all || wanted.contains(namespace)),
                takes_corrections: false,
                drops_missing: false,
                ranks: HashMap::new(),
            }));
        }
        self.scan(&context, state.clone(), tables, wants_lines, take)
    }

    /// It is a conflict if an audit takes back records that `take` has had.
    fn scan(
        &self,
        context: &ReadContext,
        mut state: State,
        tables: &[(usize, &Table)],
        wants_lines: bool,
        take: &TakeRecords,
    ) -> Result<Scanned> {
        let indices: HashMap<&str, usize> =
            tables.iter().map(|(index, table)| (table.name, *index)).collect();
        self.pipeline.source.recall(&state.checkpoints)?;
        let mut reader = self.pipeline.source.clone().open(context, &state)?;
        let (mut scanned, mut unsettled) = (Scanned::default(), BTreeSet::new());
        let (mut windows, mut bytes, mut total_bytes, mut records) = (0_u64, 0, None, 0);
        let is_spoiled = |name: &str, scanned: &Scanned| {
            context.mode == ReadMode::Audit
                && indices.contains_key(name)
                && !scanned.failures.contains_key(name)
        };
        loop {
            match reader.next(TICK, &state)? {
                SourceEvent::Data(data) if !data.pieces.is_empty() => {
                    (windows, bytes) = (windows + 1, bytes + data.bytes_read);
                    let count = std::sync::atomic::AtomicU64::new(0);
                    let take = |rows: DecodedRows| {
                        let sequence = windows << 32 | rows.index as u64;
                        count.fetch_add(
                            rows.rows.as_ref().map_or(0, |it| it.num_rows() as u64),
                            Relaxed,
                        );
                        indices
                            .get(rows.namespace)
                            .map_or(Ok(()), |&index| take(index, rows, sequence))
                    };
                    let columns = decode_window(self.pipeline, data, &state, wants_lines, &take)?;
                    unsettled.extend(columns.iter().map(|(name, _)| name.clone()));
                    scanned.columns.extend(columns);
                    records += count.into_inner();
                    self.reporter.emit(Event::Progress { bytes, total_bytes, records });
                }
                SourceEvent::Boundary(boundary) => {
                    unsettled.clear();
                    for CheckpointUpdate { key, to, .. } in boundary.checkpoints {
                        state.checkpoints.replace(&key, to.as_ref());
                    }
                    let read = boundary.rewritten_inputs.into_iter();
                    scanned.inputs.extend(read.map(|input| (input.name.clone(), input)));
                }
                SourceEvent::Failed(InputError { error, namespace }) => {
                    let names = match namespace.filter(|_| !self.pipeline.sorts_records()) {
                        Some(name) => vec![name],
                        None => indices.keys().map(|&name| name.into()).collect(),
                    };
                    names
                        .into_iter()
                        .for_each(|name| _ = scanned.failures.entry(name).or_insert(error.clone()));
                }
                _ if self.stop.is_requested() => return Err(stopped()),
                SourceEvent::Abort if unsettled.iter().any(|name| is_spoiled(name, &scanned)) => {
                    return Err(Error::conflict());
                }
                SourceEvent::Restart if indices.keys().any(|name| is_spoiled(name, &scanned)) => {
                    return Err(Error::conflict());
                }
                SourceEvent::Restart if context.mode == ReadMode::Audit => return Ok(scanned),
                SourceEvent::Notice(Notice::TotalBytes(total)) => total_bytes = Some(total),
                SourceEvent::End { is_whole: true } => return Ok(scanned),
                SourceEvent::End { is_whole: false } => return Err(stopped()),
                _ => {}
            }
        }
    }

    /// Hands `take` the rows that count as the source's. With no sink, they are those in the WAL.
    pub fn read_sink(
        &self,
        (index, table): (usize, &Table),
        is_cancelled: &AtomicBool,
        take: &TakeRows,
    ) -> Result<()> {
        // Its warnings would only tell of what the comparison is about to show.
        let silent = Reporter::new(&self.pipeline.name, |_, _| {});
        let batches = match self.dataset.state.destinations.contains_key(self.sink) {
            _ if self.pipeline.sink.is_none() => self.dataset.rows_in(&table.id, &silent)?.batches,
            true => self.dataset.delivered(&table.id, table.queue, &silent)?.batches,
            false => return Ok(()),
        };
        for batch in batches {
            if self.stop.is_requested() || is_cancelled.load(Relaxed) {
                return Err(stopped());
            }
            let mut batch = batch?;
            let stored = batch.num_rows() as u64;
            for name in END_COLUMNS {
                let ends = batch.column_by_name(name).filter(|it| it.null_count() < it.len());
                if let Some(ends) = ends {
                    let is_live: BooleanArray =
                        (0..ends.len()).map(|row| Some(ends.is_null(row))).collect();
                    batch =
                        filter_record_batch(&batch, &is_live).map_err(|it| table.failure(it))?;
                }
            }
            take(index, &batch, stored)?;
        }
        Ok(())
    }

    /// Audits the source while another thread reads the sink.
    pub fn read_both(
        &self,
        tables: &[(usize, &Table)],
        wants_lines: bool,
        (take_records, take_rows): (&TakeRecords, &TakeRows),
    ) -> Result<Scanned> {
        let is_cancelled = AtomicBool::new(false);
        let read_sink = || {
            let failure = |&(index, table): &(usize, &Table)| {
                let outcome = match is_cancelled.load(Relaxed) {
                    true => Ok(()),
                    false => self.read_sink((index, table), &is_cancelled, take_rows),
                };
                Some((table.name.to_owned(), outcome.err()?))
            };
            tables.iter().filter_map(failure).collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("sink".into()).stack_size(STACK_BYTES);
            let sink = thread.spawn_scoped(scope, read_sink).context(|| "cannot start a thread")?;
            let from = (ReadMode::Audit, &self.dataset.state);
            let scanned = self.read_source(from, tables, wants_lines, take_records);
            is_cancelled.store(scanned.is_err(), Relaxed);
            let failures = sink.join().map_err(|_| {
                Error::state("reading the sink has ended early").fix("report this as a bug")
            })?;
            let mut scanned = scanned?;
            scanned.failures.extend(failures);
            if self.stop.is_requested() { Err(stopped()) } else { Ok(scanned) }
        })
    }
}
