//! `load`: reads a source whole into a new state, and then gives the sink all of it in one step.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use skippr_columnar::arrow;
use skippr_connector::{Sink, Stop, WriteMode, has_rows_already};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::{Schema, Type};
use skippr_wal::{Change, Replaced, State, TableId};

use crate::delivery::{Workers, claim, wait_while_busy};
use crate::events::{Event, Reporter, SyncSummary};
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::retype::{Conversion, Retyping};
use crate::sync::sync;

/// Beyond the first, which is the load's error.
const FAILURES_SHOWN: usize = 10;

pub struct OneOffOptions {
    /// No table may have rows already.
    pub must_be_empty: bool,
    pub fail_on_dead_letters: bool,
    pub stop: Stop,
}

/// What has become of a source's records.
#[derive(Default, Serialize)]
pub struct OneOffSummary {
    pub tables: Vec<LoadedTable>,
    pub total_rows: u64,
    pub dead_letters: u64,
    pub dead_letters_by_code: BTreeMap<&'static str, u64>,
    pub repairs: u64,
    pub repairs_by_kind: BTreeMap<&'static str, u64>,
    pub guesses_by_kind: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub struct LoadedTable {
    pub table: String,
    pub rows: u64,
    pub columns: usize,
}

/// With no sink, the rows stay in the WAL. `save_dead_letters` is called before each try at the
/// sink, if there are any, so that no rows land without their dead letters being kept.
pub fn load_once(
    pipeline: &Pipeline,
    options: &OneOffOptions,
    reporter: &Reporter,
    save_dead_letters: &mut dyn FnMut() -> Result<()>,
) -> Result<OneOffSummary> {
    let (stop, sink) = (&options.stop, pipeline.sinks_for_rows().next().map(|(_, sink)| sink));
    if let Some(sink) = sink {
        wait_while_busy(reporter, stop, &*pipeline.clock, || sink.check())?;
    }
    // The mode says what becomes of rows that are there, so the sink's other loaders do not matter.
    let sync_options =
        SyncOptions { once: true, append_anyway: true, stop: stop.clone(), ..Default::default() };
    let read = read(pipeline, sink.filter(|_| options.must_be_empty), &sync_options, reporter)?;

    let committer = claim(pipeline, &sync_options, reporter)?;
    let workers = Workers::new(pipeline, &sync_options, reporter, &committer);
    if let Some(sink) = sink {
        let state = committer.read(State::clone)?;
        for namespace in state.namespaces.keys() {
            let retyping = Retyping {
                pipeline,
                options: &sync_options,
                reporter,
                committer: &committer,
                namespace,
            };
            prepare_table(&retyping, sink, &state)?;
        }
    }
    loop {
        let summary = committer.read(|state| summarize(pipeline, state, &read, &workers))?;
        if summary.dead_letters > 0 {
            save_dead_letters()?;
        }
        refuse_outcome(pipeline, options, &summary)?;
        if sink.map_or(Ok(true), |sink| workers.deliver_together(sink, options.must_be_empty))? {
            return committer.read(|state| summarize(pipeline, state, &read, &workers));
        }
    }
}

/// Fails unless all of the source was read. It stops early if `empty_sink` turns out to have rows.
fn read(
    pipeline: &Pipeline,
    empty_sink: Option<&dyn Sink>,
    options: &SyncOptions,
    reporter: &Reporter,
) -> Result<SyncSummary> {
    let failures = Mutex::new(Vec::new());
    let fail = |error| failures.lock().unwrap_or_else(PoisonError::into_inner).push(error);
    let listener = Reporter::new(&pipeline.name, |_, event| match event {
        Event::SyncError(_) if options.stop.is_requested() => {}
        Event::SyncError(error) => fail(error.clone()),
        Event::NamespaceDiscovered { namespace, .. } => {
            let table = pipeline.table_of(namespace);
            if let Some(sink) = empty_sink.filter(|sink| sink.has_rows(table) == Ok(true)) {
                fail(has_rows_already(format!("the table \"{table}\" of {}", sink.destination())));
                options.stop.flag.store(true, Ordering::Relaxed);
            }
        }
        Event::Warning { .. } | Event::Progress { .. } => reporter.emit(event.clone()),
        _ => {}
    });
    let summary = sync(pipeline, options, &listener);
    drop(listener);
    let mut failures = failures.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter();
    let Some(first) = failures.next() else { return Ok(summary) };
    failures.take(FAILURES_SHOWN).for_each(|other| reporter.warn(other.summary()));
    Err(first)
}

/// Sees to what a lake would otherwise get wrong, since it has no table to convert or to empty.
fn prepare_table(retyping: &Retyping, sink: &dyn Sink, state: &State) -> Result<()> {
    let Retyping { pipeline, committer, namespace, .. } = *retyping;
    let (saved, table) = (&state.namespaces[namespace], pipeline.table_of(namespace));
    if pipeline.modes.of(namespace) == WriteMode::Replace {
        if saved.queues().all(|queue| queue.segments.is_empty()) && sink.has_rows(table)? {
            let staging = committer.stage();
            let (table, segment) =
                (TableId::Rows(namespace.into()), staging.marker(Replaced::All)?);
            committer.commit(vec![Change::Append { table, segment }])?;
        }
        return Ok(());
    }
    let Some(stored) = sink.file_columns(table)? else { return Ok(()) };
    let mut schema: Schema = saved.schema.clone();
    let mut clash = |field: &mut skippr_schema::Field| {
        let (ours, theirs) = (field.ty.clone(), stored.field_with_name(&field.name).ok()?);
        match arrow::scalar_type(theirs) {
            _ if ours == Type::Null => None,
            Some(ty) if ty == ours => None,
            Some(ty) => {
                field.ty = ty.clone();
                Some((field.name.clone(), ty.to_string(), ours))
            }
            None => None,
        }
    };
    let clashes: Vec<_> = schema.fields.iter_mut().filter_map(&mut clash).collect();
    if clashes.is_empty() {
        return Ok(());
    }
    let losses = retyping.losses(&schema, Conversion::DecodeWal)?;
    let is_lossy = |(name, ..): &&(String, _, _)| losses.iter().any(|loss| loss.column == *name);
    let Some((name, theirs, ours)) = clashes.iter().find(is_lossy) else {
        return retyping.convert(&schema);
    };
    Err(Error::data(format!("the rows do not fit the files of {table} in {}", sink.destination()))
        .cause(format!("\"{name}\" is {theirs} there, and {ours} here"))
        .fix(format!(
            "load all of the input with --mode replace; or add --columns {name}={theirs}, which \
             rejects the records that do not fit"
        )))
}

fn summarize(
    pipeline: &Pipeline,
    state: &State,
    read: &SyncSummary,
    workers: &Workers,
) -> OneOffSummary {
    let (mut dead_letters, mut repairs) =
        (read.dead_letters_by_code.clone(), read.repairs_by_kind.clone());
    let of_sink = workers.delivered().tally.clone();
    for (totals, more) in
        [(&mut dead_letters, of_sink.dead_letters), (&mut repairs, of_sink.repairs)]
    {
        more.into_iter().for_each(|(kind, count)| *totals.entry(kind).or_default() += count);
    }
    let tables = state.namespaces.iter().map(|(name, namespace)| LoadedTable {
        table: pipeline.table_of(name).into(),
        rows: namespace.queues().map(|queue| queue.rows()).max().unwrap_or(0),
        columns: namespace.schema.fields.len(),
    });
    let tables: Vec<LoadedTable> = tables.collect();
    OneOffSummary {
        total_rows: tables.iter().map(|table| table.rows).sum(),
        tables,
        dead_letters: dead_letters.values().sum(),
        dead_letters_by_code: dead_letters,
        repairs: repairs.values().sum(),
        repairs_by_kind: repairs,
        guesses_by_kind: read.guesses_by_kind.clone(),
    }
}

/// Fails if the sink must not get what has been read.
fn refuse_outcome(
    pipeline: &Pipeline,
    options: &OneOffOptions,
    summary: &OneOffSummary,
) -> Result<()> {
    let mend = "the file of rejected records has the reasons";
    if options.stop.is_requested() {
        Err(Error::new(ErrorKind::Retry, "the load was stopped, and changed nothing"))
    } else if summary.dead_letters > 0 && summary.total_rows == 0 {
        Err(Error::data("every record was rejected, so nothing was loaded").fix(mend))
    } else if summary.dead_letters > 0 && options.fail_on_dead_letters {
        Err(Error::data("records were rejected and --fail-on names them, so nothing was loaded")
            .fix(mend))
    } else if summary.tables.is_empty() {
        Err(no_records(pipeline))
    } else {
        Ok(())
    }
}

pub(crate) fn no_records(pipeline: &Pipeline) -> Error {
    Error::data(format!("found no records in {}", pipeline.source.describe()))
        .fix("check the name or the pattern, and that the input has more than a header")
}
