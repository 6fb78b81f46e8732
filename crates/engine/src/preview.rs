//! The schema and the first rows of a source, as a load would read them. Nothing is committed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;

use arrow_array::RecordBatch;
use skippr_columnar::{arrow, parquet};
use skippr_connector::{ReadContext, ReadMode, Stop};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_wal::{State, TableId};

use crate::commit::warn_of_new_columns;
use crate::committer::Committer;
use crate::decode::{DecodePurpose, Decoded};
use crate::events::Reporter;
use crate::one_off::no_records;
use crate::pipeline::Pipeline;
use crate::scan::{SourceScan, Step};
use crate::tally::IngestCounts;

/// Of a database's further tables, only the columns are shown.
const TABLES_WITH_ROWS: usize = 20;

#[derive(Default)]
pub struct Preview {
    pub tables: Vec<PreviewTable>,
    pub dead_letters_by_code: BTreeMap<&'static str, u64>,
    pub repairs_by_kind: BTreeMap<&'static str, u64>,
    pub guesses_by_kind: BTreeMap<&'static str, u64>,
}

pub struct PreviewTable {
    pub table: String,
    pub schema: Schema,
    pub first_rows: Vec<RecordBatch>,
    pub rows_read: u64,
    /// All of its input was read.
    pub is_whole: bool,
}

/// It reads as much as the pipeline's first load takes, and of a database that much of each table.
pub fn preview(
    pipeline: &Pipeline,
    rows: u64,
    reporter: &Reporter,
    stop: &Stop,
) -> Result<Preview> {
    let _scratch = Committer::claim(&pipeline.storage, &pipeline.name)?;
    pipeline.source.recall(&Default::default())?;
    let scan = |mode, left_out| first_commit(pipeline, mode, left_out, reporter, stop);
    let (mut tables, mut tally) = (Vec::new(), IngestCounts::default());
    let mut take = |(mut decoded, is_whole): (Decoded, bool)| {
        for (name, schema) in std::mem::take(&mut decoded.schemas) {
            let found = warn_of_new_columns(pipeline, reporter, &name, &Schema::default(), &schema);
            found.guesses.into_iter().for_each(|kind| *tally.guesses.entry(kind).or_default() += 1);
            tables.push(PreviewTable {
                table: pipeline.table_of(&name).into(),
                first_rows: first_rows(&decoded, &name, &schema, rows)?,
                rows_read: decoded.tally.rows.get(&name).copied().unwrap_or(0),
                schema,
                is_whole,
            });
        }
        tally.add(decoded.tally);
        Ok::<_, Error>(())
    };
    if pipeline.source.capabilities().declares_tables {
        let (mut declared, _) = scan(ReadMode::Sample, BTreeSet::new())?;
        let names: BTreeSet<String> = declared.schemas.keys().cloned().collect();
        for name in names.iter().take(TABLES_WITH_ROWS) {
            let others = names.iter().filter(|other| *other != name).cloned().collect();
            let read = scan(ReadMode::Audit, others)?;
            declared.schemas.retain(|name, _| !read.0.schemas.contains_key(name));
            take(read)?;
        }
        take((declared, false))?;
    } else {
        take(scan(ReadMode::Drain, BTreeSet::new())?)?;
    }
    match tally.first_dead_letter {
        Some(first) => reporter.warn(format!("a load would reject records; the first is {first}")),
        None if tables.is_empty() => return Err(no_records(pipeline)),
        None => {}
    }
    Ok(Preview {
        tables,
        dead_letters_by_code: tally.dead_letters,
        repairs_by_kind: tally.repairs,
        guesses_by_kind: tally.guesses,
    })
}

/// What the first commit with any data would hold, and whether no data follows it.
fn first_commit(
    pipeline: &Pipeline,
    mode: ReadMode,
    stopped_namespaces: BTreeSet<String>,
    reporter: &Reporter,
    stop: &Stop,
) -> Result<(Decoded, bool)> {
    let context = ReadContext { stopped_namespaces, ..pipeline.read_context(mode, stop, true) };
    let state = State::default();
    let mut scan = SourceScan::open(pipeline, reporter, &context, DecodePurpose::Sync, &state)?;
    let mut first = None;
    loop {
        if scan.has_data()
            && let Some(decoded) = first
        {
            return Ok((decoded, false));
        }
        match scan.step(&state) {
            Err(error) if error.is_conflict() && first.is_none() && scan.rewind() => {}
            Err(error) if error.is_conflict() => return Ok((first.ok_or(error)?, false)),
            Err(error) | Ok(Step::Failed(error)) => return Err(pipeline.redact(error)),
            Ok(Step::Ready(ready)) if ready.has_data => first = Some(ready.decoded),
            Ok(Step::Ended { is_whole: true }) => return Ok((first.unwrap_or_default(), true)),
            Ok(Step::Ended { .. }) => {
                return Err(Error::new(ErrorKind::Retry, "the load was stopped"));
            }
            Ok(_) => {}
        }
    }
}

fn first_rows(
    decoded: &Decoded,
    name: &str,
    schema: &Schema,
    mut left: u64,
) -> Result<Vec<RecordBatch>> {
    let (failure, mut batches) = (|| format!("cannot read the rows of {name} back"), Vec::new());
    let files = decoded.files.iter().filter(|(table, _)| *table == TableId::Rows(name.into()));
    for (_, part) in files {
        let rows =
            File::open(&part.path).and_then(|file| parquet::read(file, arrow::schema(schema)));
        for batch in rows.context(failure)? {
            if left == 0 {
                return Ok(batches);
            }
            let batch = batch.context(failure)?;
            let taken = left.min(batch.num_rows() as u64);
            batches.push(batch.slice(0, taken as usize));
            left -= taken;
        }
    }
    Ok(batches)
}
