//! `load`: reads a source whole into a new state, and then gives the sink all of it in one step.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use skippr_columnar::arrow;
use skippr_connector::{Sink, Stop, WriteMode, has_rows_already};
use skippr_error::{Error, ErrorKind, Result, shell_word};
use skippr_schema::{Type, retyped};
use skippr_wal::{Change, Namespace, Replaced, State, TableId};

use crate::delivery::{Workers, claim, wait_while_busy};
use crate::events::{Event, Reporter, SyncSummary};
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::retype::{Conversion, Retyping};
use crate::sync::sync;
use crate::tally::IngestCounts;

/// Beyond the first, which is the load's error.
const FAILURES_SHOWN: usize = 10;
/// `replace` may take this many rows out of any table. Someone who is trying a load out has few.
const FEW_ROWS: u64 = 100;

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
        for (namespace, saved) in &state.namespaces {
            let retyping = Retyping {
                pipeline,
                options: &sync_options,
                reporter,
                committer: &committer,
                namespace,
            };
            match pipeline.modes.of(namespace) {
                WriteMode::Replace => prepare_replacement(&retyping, sink, saved)?,
                _ => match_files(&retyping, sink, saved)?,
            }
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

/// Fails if `replace` would shrink the table too far. A lake's table that is to have no rows gets a
/// load that says so.
fn prepare_replacement(retyping: &Retyping, sink: &dyn Sink, saved: &Namespace) -> Result<()> {
    let Retyping { pipeline, committer, namespace, .. } = *retyping;
    let (table, rows) = (pipeline.table_of(namespace), saved.rows.rows());
    let is_believed = pipeline.allows_shrink() || pipeline.source.capabilities().is_consistent;
    let too_many = (2 * rows + 1).max(rows + FEW_ROWS + 1);
    if !is_believed && sink.count_up_to(table, too_many)? >= too_many {
        return Err(Error::data(format!(
            "the rows of {table} were not replaced, since over half of them would go"
        ))
        .cause(format!("the input has only {rows}"))
        .fix(
            "check that it is whole; if it is, add --allow-shrink (allow_shrink=True in Python)",
        ));
    }
    if saved.rows.segments.is_empty() && sink.has_rows(table)? {
        let staging = committer.stage();
        let (table, segment) = (TableId::Rows(namespace.into()), staging.marker(Replaced::All)?);
        committer.commit(vec![Change::Append { table, segment }])?;
    }
    Ok(())
}

/// Gives the rows the types of the files that a lake has, since readers take those for one table.
fn match_files(retyping: &Retyping, sink: &dyn Sink, saved: &Namespace) -> Result<()> {
    let table = retyping.pipeline.table_of(retyping.namespace);
    let misfit = |name: &str, theirs: &str, ours: &Type| {
        Error::data(format!("the rows do not fit the files of {table} in {}", sink.destination()))
            .cause(format!("\"{name}\" is {theirs} there, and {ours} here"))
    };
    let load_all = "load all of the input with --mode replace";
    let (mut schema, stored) = (saved.schema.clone(), sink.file_columns(table)?);
    for theirs in &stored {
        let Some(field) = schema.fields.iter_mut().find(|field| field.name == *theirs.name())
        else {
            continue;
        };
        let ours = arrow::field(&field.name, &field.ty);
        let [columns, target] =
            [&ours, theirs].map(|one| Arc::new(arrow_schema::Schema::new([one.clone()])));
        if arrow::with_types_of(&columns, &target).is_some() {
            let scalars = arrow::scalar_type(&ours).and(arrow::scalar_type(theirs));
            field.ty = scalars
                .ok_or_else(|| misfit(&field.name, "of another type", &field.ty).fix(load_all))?;
        }
    }
    let changed = retyped(&saved.schema, &schema);
    if changed.is_empty() {
        return Ok(());
    }
    let losses = retyping.losses(&schema, Conversion::DecodeWal)?;
    match changed.iter().find(|(name, ..)| losses.iter().any(|loss| loss.column == *name)) {
        None => retyping.convert(&schema),
        Some((name, ours, theirs)) => Err(misfit(name, &theirs.to_string(), ours).fix(format!(
            "{load_all}; or add --columns {}, which rejects the records that do not fit",
            shell_word(&format!("{name}={theirs}"))
        ))),
    }
}

fn summarize(
    pipeline: &Pipeline,
    state: &State,
    read: &SyncSummary,
    workers: &Workers,
) -> OneOffSummary {
    let mut tally = workers.delivered().tally.clone();
    tally.add(IngestCounts {
        dead_letters: read.dead_letters_by_code.clone(),
        repairs: read.repairs_by_kind.clone(),
        ..IngestCounts::default()
    });
    let IngestCounts { dead_letters, repairs, .. } = tally;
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
