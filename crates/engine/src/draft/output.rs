//! Turns shreds into rows and dead letters, and those into Parquet files.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use rayon::prelude::*;
use skippr_config::OnSchemaChange;
use skippr_error::{Error, Result};
use skippr_formats::arrow::Columns;
use skippr_formats::{Reason, Shred, build};
use skippr_schema::Schema;
use skippr_wal::TableId;

use super::Growing;
use super::parts::{Part, Parts};
use crate::dead_letters::{self, DeadLetters};
use crate::home::Home;
use crate::intake::Piece;
use crate::pipeline::Pipeline;

/// Sparse records make far more Arrow cells than they have bytes, so a window is built in steps.
const CELLS_PER_STEP: usize = 4 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub rows: BTreeMap<String, u64>,
    pub dead_letters: BTreeMap<&'static str, u64>,
    pub repairs: BTreeMap<&'static str, u64>,
    /// The place and the reason of the first dead letter.
    pub first_dead_letter: Option<String>,
    /// The first record that breaks `on_schema_change: fail`.
    pub breach: Option<Error>,
}

impl Tally {
    pub fn add(&mut self, later: Tally) {
        fn sum<K: Ord>(totals: &mut BTreeMap<K, u64>, more: BTreeMap<K, u64>) {
            for (key, count) in more.into_iter().filter(|&(_, count)| count > 0) {
                *totals.entry(key).or_default() += count;
            }
        }
        sum(&mut self.rows, later.rows);
        sum(&mut self.dead_letters, later.dead_letters);
        sum(&mut self.repairs, later.repairs);
        self.first_dead_letter = self.first_dead_letter.take().or(later.first_dead_letter);
        self.breach = self.breach.take().or(later.breach);
    }
}

pub(crate) struct Written {
    /// All files of one table have the same columns.
    pub files: Vec<(TableId, Part)>,
    pub tally: Tally,
}

#[derive(Default)]
pub(super) struct Output {
    tables: BTreeMap<TableId, Parts>,
    /// The last step's batches, kept back so that they are encoded while the next window is parsed.
    unencoded: Vec<(TableId, Vec<RecordBatch>)>,
    tally: Tally,
}

type Namespaces = BTreeMap<String, Growing>;

impl Output {
    pub fn write(
        &mut self,
        pieces: &[Piece],
        shreds: &[Vec<Shred>],
        namespaces: &Namespaces,
        pipeline: &Pipeline,
    ) -> Result<()> {
        let jobs: Vec<(&Piece, &Shred)> = (pieces.iter().zip(shreds))
            .flat_map(|(piece, shreds)| shreds.iter().map(move |shred| (piece, shred)))
            .collect();
        let no_columns = Columns::of(&Schema::default());
        for run in jobs.chunk_by(|a, b| a.0.input.namespace == b.0.input.namespace) {
            let name = &run[0].0.input.namespace;
            let columns = namespaces.get(name).map_or(&no_columns, |own| &own.columns);
            let table = TableId::Rows(name.clone());
            let widest = run.iter().map(|(_, shred)| shred.records()).max().unwrap_or(1);
            let cells = widest * columns.stored.width().max(dead_letters::WIDTH);
            for step in run.chunks((CELLS_PER_STEP / cells).max(2)) {
                self.write_step(step, &table, columns, pipeline)?;
            }
        }
        Ok(())
    }

    fn write_step(
        &mut self,
        jobs: &[(&Piece, &Shred)],
        table: &TableId,
        columns: &Columns,
        pipeline: &Pipeline,
    ) -> Result<()> {
        self.encode(&pipeline.home)?;
        let decode = |&(piece, shred): &(&Piece, &Shred)| decode(piece, shred, columns, pipeline);
        let decoded: Vec<Decoded> =
            jobs.par_iter().with_max_len(1).map(decode).collect::<Result<_>>()?;
        let (mut rows, mut letters) = (Vec::new(), Vec::new());
        for one in decoded {
            rows.extend(Some(one.rows).filter(|rows| rows.num_rows() > 0));
            letters.extend(one.dead_letters);
            self.tally.add(one.tally);
        }
        self.unencoded = vec![(table.clone(), rows), (TableId::DeadLetters, letters)];
        Ok(())
    }

    pub fn encode(&mut self, home: &Home) -> Result<()> {
        let unencoded = std::mem::take(&mut self.unencoded);
        // One open file of rows at a time, however many namespaces there are.
        let is_done =
            |id: &TableId| !unencoded.is_empty() && unencoded.iter().all(|(table, _)| table != id);
        for (_, parts) in self.tables.iter_mut().filter(|(id, _)| is_done(id)) {
            parts.close(home)?;
        }
        for (table, batches) in unencoded.into_iter().filter(|(_, batches)| !batches.is_empty()) {
            self.tables.entry(table).or_default().write(&batches, home)?;
        }
        Ok(())
    }

    /// The files of this output and then of `later`, under the final schemas.
    pub fn finish_with(
        mut self,
        mut later: Output,
        namespaces: &Namespaces,
        pipeline: &Pipeline,
    ) -> Result<Written> {
        self.encode(&pipeline.home)?;
        later.encode(&pipeline.home)?;
        for (table, parts) in later.tables {
            self.tables.entry(table).or_default().append(parts, &pipeline.home)?;
        }
        self.tally.add(later.tally);
        let mut files = Vec::new();
        for (table, parts) in self.tables {
            let columns = match &table {
                TableId::Rows(name) => &namespaces[name].columns,
                TableId::DeadLetters => dead_letters::columns(),
            };
            let finished = parts.finish(columns, &pipeline.home)?;
            files.extend(finished.into_iter().map(|part| (table.clone(), part)));
        }
        Ok(Written { files, tally: self.tally })
    }
}

struct Decoded {
    rows: RecordBatch,
    dead_letters: Option<RecordBatch>,
    tally: Tally,
}

fn decode(piece: &Piece, shred: &Shred, columns: &Columns, pipeline: &Pipeline) -> Result<Decoded> {
    let Piece { input, chunk } = piece;
    let bug = |cause| {
        Error::state(format!("cannot decode {}", input.name))
            .cause(cause)
            .fix("report this as a bug; nothing of this load was committed")
    };
    let policy = pipeline.on_schema_change(&input.namespace);
    let contract = policy != OnSchemaChange::Evolve;
    let built = build(&chunk.text, shred, columns, contract, &pipeline.limits()).map_err(bug)?;

    let mut tally = Tally::default();
    tally.rows.insert(input.namespace.clone(), built.rows.num_rows() as u64);
    tally.repairs.extend(shred.repairs().iter().map(|(kind, &count)| (kind.code(), count)));
    let mut letters = DeadLetters::new(piece);
    for reject in &built.rejects {
        let line = letters.push(reject);
        let describe = || format!("{} line {line}: {}", input.name, reject.reason);
        *tally.dead_letters.entry(reject.reason.code()).or_default() += 1;
        tally.first_dead_letter.get_or_insert_with(describe);
        if policy == OnSchemaChange::Fail && matches!(reject.reason, Reason::SchemaChange { .. }) {
            tally.breach.get_or_insert_with(|| {
                Error::data(format!("the schema of {} would change", input.namespace))
                    .cause(describe())
                    .fix("correct the input, declare the field with `skipprd metadata apply`, or set on_schema_change")
            });
        }
    }
    Ok(Decoded { rows: built.rows, dead_letters: letters.finish().map_err(bug)?, tally })
}
