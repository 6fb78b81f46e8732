//! Turns shreds into rows and dead letters, and those into Parquet files.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use rayon::prelude::*;
use skippr_config::OnSchemaChange;
use skippr_error::{Error, Result};
use skippr_formats::arrow::{Columns, conform};
use skippr_formats::{Built, Limits, Reason, Shred, build, build_if_all_fit};
use skippr_schema::Schema;
use skippr_wal::TableId;

use super::lineage;
use super::namespaces::{Namespaces, namespace_of};
use super::parts::{Part, Parts};
use crate::dead_letters::{self, DeadLetters};
use crate::intake::{Input, Piece};
use crate::pipeline::Pipeline;

/// Sparse records make far more Arrow cells than they have bytes, so a window is built in steps.
const CELLS_PER_STEP: usize = 4 << 20;
const MAX_GUESSED_SPARSITY: usize = 2;
/// Of one commit. The summary still counts every skipped row.
const MAX_WARNINGS: usize = 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub rows: BTreeMap<String, u64>,
    pub dead_letters: BTreeMap<&'static str, u64>,
    pub repairs: BTreeMap<&'static str, u64>,
    pub guesses: BTreeMap<&'static str, u64>,
    /// Of rows that are no records, and of cells that are in doubt.
    pub warnings: Vec<String>,
    pub tombstones: u64,
    /// Of the records' text.
    pub bytes: u64,
    /// The place and the reason of the first dead letter.
    pub first_dead_letter: Option<String>,
    /// Why these rows must not be committed, such as a record that breaks `on_schema_change: fail`.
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
        sum(&mut self.guesses, later.guesses);
        later.warnings.into_iter().for_each(|warning| self.warn(warning));
        self.tombstones += later.tombstones;
        self.bytes += later.bytes;
        self.first_dead_letter = self.first_dead_letter.take().or(later.first_dead_letter);
        self.breach = self.breach.take().or(later.breach);
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

pub(crate) struct Written {
    /// All files of one table have the same columns.
    pub files: Vec<(TableId, Part)>,
    pub tally: Tally,
}

pub(super) struct Shredded {
    pub shred: Shred,
    pub guess: Option<Guess>,
}

/// A shred's rows under the columns as they were before its window, which as a rule they still are after it.
pub(super) struct Guess {
    built: Built,
    edition: u64,
}

impl Guess {
    pub fn of(
        piece: &Piece,
        shred: &Shred,
        namespaces: &Namespaces,
        limits: &Limits,
    ) -> Option<Self> {
        let name = namespace_of(piece, shred);
        let (columns, edition) = (namespaces.columns(name)?, namespaces.edition(name));
        let is_dense =
            shred.records() * columns.stored.width() <= MAX_GUESSED_SPARSITY * shred.cells();
        (edition > 0 && is_dense && shred.has_output()).then_some(())?;
        build_if_all_fit(&piece.chunk.text, shred, columns, limits)
            .map(|built| Self { built, edition })
    }
}

pub(super) struct Output<'a> {
    pipeline: &'a Pipeline,
    /// In microseconds. All rows of a commit have the same.
    loaded_at: i64,
    tables: BTreeMap<TableId, Parts>,
    /// The last step's batches, kept back so that they are encoded while the next window is parsed.
    unencoded: Vec<(TableId, Vec<RecordBatch>)>,
    tally: Tally,
}

impl<'a> Output<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        let (tables, unencoded, tally) = Default::default();
        Self {
            pipeline,
            loaded_at: chrono::Utc::now().timestamp_micros(),
            tables,
            unencoded,
            tally,
        }
    }

    pub fn emptied(&self) -> Self {
        Self { loaded_at: self.loaded_at, ..Self::new(self.pipeline) }
    }

    pub fn write(
        &mut self,
        pieces: &[Piece],
        shreds: &mut [Vec<Shredded>],
        namespaces: &Namespaces,
    ) -> Result<()> {
        let mut jobs: Vec<Job> = (pieces.iter().zip(shreds))
            .flat_map(|(piece, shreds)| {
                shreds.iter_mut().map(move |Shredded { shred, guess }| {
                    // A guess was built before its file's spelling was known.
                    let precedents = namespaces.precedents(namespace_of(piece, shred));
                    let is_respelled = precedents.is_some_and(|own| shred.follow(own));
                    (piece, &*shred, guess.take().filter(|_| !is_respelled))
                })
            })
            .filter(|(_, shred, _)| shred.has_output())
            .collect();
        jobs.sort_by_key(|&(piece, shred, _)| namespace_of(piece, shred));
        let no_columns = Columns::of(&Schema::default());
        for run in jobs.chunk_by_mut(|a, b| namespace_of(a.0, a.1) == namespace_of(b.0, b.1)) {
            let name = namespace_of(run[0].0, run[0].1);
            let columns = namespaces.columns(name).unwrap_or(&no_columns);
            run.iter_mut().for_each(|(.., guess)| {
                drop(guess.take_if(|own| own.edition != namespaces.edition(name)))
            });
            let unbuilt = run.iter().filter(|(.., guess)| guess.is_none());
            let widest = unbuilt.map(|(_, shred, _)| shred.records()).fold(1, usize::max);
            let cells = widest * columns.stored.width().max(dead_letters::WIDTH);
            for step in run.chunks_mut((CELLS_PER_STEP / cells).max(2)) {
                self.write_step(step, name, columns)?;
            }
        }
        Ok(())
    }

    fn write_step(&mut self, jobs: &mut [Job], namespace: &str, columns: &Columns) -> Result<()> {
        self.encode()?;
        let (pipeline, loaded_at) = (self.pipeline, self.loaded_at);
        let decode = |(piece, shred, guess): &mut Job| {
            decode(piece, shred, guess.take(), columns, pipeline, loaded_at)
        };
        let decoded: Vec<Decoded> =
            jobs.par_iter_mut().with_max_len(1).map(decode).collect::<Result<_>>()?;
        let tables = [TableId::Rows(namespace.into()), TableId::DeadLetters, TableId::Withheld];
        self.unencoded = tables.map(|table| (table, Vec::new())).into();
        for Decoded { batches, tally } in decoded {
            self.unencoded.iter_mut().zip(batches).for_each(|((_, all), own)| all.extend(own));
            self.tally.add(tally);
        }
        Ok(())
    }

    pub fn encode(&mut self) -> Result<()> {
        let (unencoded, home) = (std::mem::take(&mut self.unencoded), &self.pipeline.home);
        // One open file of rows at a time, however many namespaces there are.
        let has_rows = unencoded.first().is_some_and(|(_, rows)| !rows.is_empty());
        let is_done = |id: &TableId| has_rows && unencoded.iter().all(|(table, _)| table != id);
        for (_, parts) in self.tables.iter_mut().filter(|(id, _)| is_done(id)) {
            parts.close(home)?;
        }
        for (table, batches) in unencoded.into_iter().filter(|(_, batches)| !batches.is_empty()) {
            self.tables.entry(table).or_default().write(&batches, home)?;
        }
        Ok(())
    }

    /// Rows that have their namespace's columns already.
    pub fn write_batches(&mut self, input: &Input, mut batches: Vec<RecordBatch>) -> Result<()> {
        if self.pipeline.has_lineage() {
            let filled =
                batches.into_iter().map(|rows| lineage::fill(rows, &input.name, self.loaded_at));
            batches = filled
                .collect::<Result<_, _>>()
                .map_err(|cause| Error::state("cannot add the lineage").cause(cause))?;
        }
        *self.tally.rows.entry(input.namespace.clone()).or_default() +=
            batches.iter().map(|own| own.num_rows() as u64).sum::<u64>();
        self.unencoded = vec![(TableId::Rows(input.namespace.clone()), batches)];
        self.encode()
    }

    pub fn append(&mut self, mut later: Output) -> Result<()> {
        self.encode()?;
        later.encode()?;
        for (table, parts) in later.tables {
            self.tables.entry(table).or_default().append(parts, &self.pipeline.home)?;
        }
        self.tally.add(later.tally);
        Ok(())
    }

    /// The files, under the final schemas.
    pub fn finish(self, namespaces: &Namespaces) -> Result<Written> {
        let home = &self.pipeline.home;
        let mut files = Vec::new();
        for (table, parts) in self.tables {
            let own =
                if let TableId::Rows(name) = &table { namespaces.columns(name) } else { None };
            let finished = parts.finish(own.unwrap_or(dead_letters::columns()), home)?;
            files.extend(finished.into_iter().map(|part| (table.clone(), part)));
        }
        Ok(Written { files, tally: self.tally })
    }
}

type Job<'a> = (&'a Piece, &'a Shred, Option<Guess>);

struct Decoded {
    /// The rows, the dead letters, and the dead letters that are withheld from sinks.
    batches: [Option<RecordBatch>; 3],
    tally: Tally,
}

fn decode(
    piece: &Piece,
    shred: &Shred,
    guess: Option<Guess>,
    columns: &Columns,
    pipeline: &Pipeline,
    loaded_at: i64,
) -> Result<Decoded> {
    let (Piece { input, chunk, .. }, namespace) = (piece, namespace_of(piece, shred));
    let bug = |cause| {
        Error::state(format!("cannot decode {}", input.name))
            .cause(cause)
            .fix("report this as a bug; nothing of this load was committed")
    };
    let policy = pipeline.on_schema_change(namespace);
    let contract = policy != OnSchemaChange::Evolve;
    let built = match guess {
        Some(Guess { built, .. }) => {
            conform(&built.rows, &columns.arrow).map(|rows| Built { rows, ..built })
        }
        None => build(&chunk.text, shred, columns, contract, &pipeline.limits()),
    }
    .map_err(bug)?;

    let mut tally = Tally::default();
    tally.rows.insert(namespace.into(), built.rows.num_rows() as u64);
    tally.repairs.extend(shred.repairs().iter().map(|(kind, &count)| (kind.code(), count)));
    let conceals = pipeline.conceals();
    for omission in shred.omissions(chunk, !conceals) {
        *tally.guesses.entry(omission.kind).or_default() += 1;
        tally.warn(format!("{} {}", input.name, omission.warning));
    }
    for (column, doubt) in &built.doubts {
        tally.warn(format!(
            "{} has cells that do not land in \"{column}\", since {doubt}",
            input.name
        ));
    }
    let mut letters = [(); 2].map(|()| DeadLetters::new(piece, namespace));
    for reject in &built.rejects {
        let line = letters[usize::from(conceals && !reject.is_transformed())].push(reject);
        let describe = || format!("{} {} {line}: {}", input.name, chunk.unit(), reject.reason);
        *tally.dead_letters.entry(reject.reason.code()).or_default() += 1;
        tally.first_dead_letter.get_or_insert_with(describe);
        if policy == OnSchemaChange::Fail && matches!(reject.reason, Reason::SchemaChange { .. }) {
            tally.breach.get_or_insert_with(|| {
                Error::data(format!("the schema of {namespace} would change"))
                    .cause(describe())
                    .fix("correct the input, declare the field with `skipprd metadata apply`, or set on_schema_change")
            });
        }
    }
    let rows = Some(built.rows).filter(|rows| rows.num_rows() > 0);
    let rows = rows.map(|rows| {
        if pipeline.has_lineage() { lineage::fill(rows, &input.name, loaded_at) } else { Ok(rows) }
    });
    let [shared, withheld] = letters.map(|own| own.finish().map_err(bug));
    Ok(Decoded { batches: [rows.transpose().map_err(bug)?, shared?, withheld?], tally })
}
