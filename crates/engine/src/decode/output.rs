//! Takes a commit's rows and dead letters into Parquet files, a step at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use skippr_connector::Lifetime;
use skippr_error::Result;
use skippr_schema::Schema;
use skippr_wal::TableId;

use super::DecodePurpose;
use super::coverage::Coverage;
use super::namespaces::Namespaces;
use super::parsing::{Form, PieceAndSpelling, namespace_of};
use super::parts::{Part, Parts, Rows};
use super::rows::{Job, JobOutput, Work};
use crate::dead_letters::{self, contexts};
use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;

/// Sparse records make far more Arrow cells than they have bytes, so a window is built in steps.
const CELLS_PER_STEP: usize = 4 << 20;

pub(super) struct Output<'a> {
    pipeline: &'a Pipeline,
    /// In microseconds. All rows of a commit have the same.
    loaded_at: i64,
    tables: BTreeMap<TableId, Parts>,
    /// The last step's batches, kept back so that they are encoded while the next window is parsed.
    unencoded: Vec<(TableId, Arc<Schema>, Vec<Rows>)>,
    tally: IngestCounts,
    pub coverage: Coverage,
}

impl<'a> Output<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        let (tables, unencoded, tally) = Default::default();
        Self {
            pipeline,
            loaded_at: pipeline.clock.utc().timestamp_micros(),
            tables,
            unencoded,
            tally,
            coverage: Coverage::default(),
        }
    }

    pub fn emptied(&self) -> Self {
        Self { loaded_at: self.loaded_at, ..Self::new(self.pipeline) }
    }

    /// Typed columns must have been fitted.
    pub fn write(
        &mut self,
        pieces: &[PieceAndSpelling],
        forms: &mut [&mut Form],
        namespaces: &Namespaces,
    ) -> Result<()> {
        let mut jobs = jobs_of(pieces, forms, namespaces);
        jobs.sort_by_key(|job| job.namespace);
        let mut jobs = jobs.into_iter().peekable();
        while let Some(namespace) = jobs.peek().map(|job| job.namespace) {
            let stored = namespaces.columns(namespace).map(|columns| columns.stored.clone());
            let schema = Arc::new(stored.unwrap_or_default());
            let mut run: Vec<Job> =
                std::iter::from_fn(|| jobs.next_if(|job| job.namespace == namespace)).collect();
            let most_rows = run.iter().map(Job::rows_to_build).fold(1, usize::max);
            let step =
                (CELLS_PER_STEP / (most_rows * schema.width().max(dead_letters::WIDTH))).max(2);
            while !run.is_empty() {
                let later = run.split_off(step.min(run.len()));
                self.write_step(std::mem::replace(&mut run, later), &schema, namespaces)?;
            }
        }
        Ok(())
    }

    /// The jobs are of one namespace, whose columns `schema` has.
    fn write_step(
        &mut self,
        jobs: Vec<Job>,
        schema: &Arc<Schema>,
        namespaces: &Namespaces,
    ) -> Result<()> {
        self.encode()?;
        let source = self.pipeline.source.capabilities();
        // Only what can be read again by itself is worth a record in the log.
        let records_inputs = source.can_reread && source.lifetime == Lifetime::Bounded;
        let inputs: Vec<_> =
            jobs.iter().map(|job| records_inputs.then(|| job.piece.input.clone())).collect();
        let letters = Arc::new(dead_letters::columns().stored.clone());
        self.unencoded = vec![
            (TableId::Rows(jobs[0].namespace.into()), schema.clone(), Vec::new()),
            (TableId::DeadLetters, letters.clone(), Vec::new()),
            (TableId::Withheld, letters, Vec::new()),
            (TableId::LetterContexts, Arc::new(contexts::columns().stored.clone()), Vec::new()),
        ];
        // A first load has no earlier values that a file could lack.
        let (namespace, pieces): (_, Vec<_>) =
            (jobs[0].namespace, jobs.iter().map(|job| job.piece).collect());
        let is_watched = source.has_named_inputs && namespaces.purpose == DecodePurpose::Sync;
        let outputs =
            jobs.into_par_iter().with_max_len(1).map(|job| job.run(namespaces, self.loaded_at));
        let outputs = outputs.collect::<Result<Vec<_>>>()?.into_iter();
        for ((JobOutput { batches, tally }, input), piece) in outputs.zip(inputs).zip(pieces) {
            // One dead letter does not show what its file has.
            if let Some(rows) = batches[0]
                .as_ref()
                .filter(|_| is_watched && piece.chunk.retried.is_none() && piece.changes.is_none())
            {
                self.coverage.note(namespace, piece, rows);
            }
            for ((table, _, all), batch) in self.unencoded.iter_mut().zip(batches) {
                // A dead letter names its input itself, and its context follows any renames.
                let is_letter = matches!(table, TableId::DeadLetters | TableId::Withheld);
                let input = || input.clone().filter(|_| !is_letter);
                all.extend(batch.map(|batch| Rows { batch, input: input() }));
            }
            self.tally.add(tally);
        }
        Ok(())
    }

    pub fn encode(&mut self) -> Result<()> {
        let (unencoded, scratch) =
            (std::mem::take(&mut self.unencoded), self.pipeline.storage.scratch());
        // One open file of rows at a time, however many namespaces there are.
        let has_rows = unencoded.first().is_some_and(|(.., rows)| !rows.is_empty());
        let is_done = |id: &TableId| has_rows && unencoded.iter().all(|(table, ..)| table != id);
        for (_, parts) in self.tables.iter_mut().filter(|(id, _)| is_done(id)) {
            parts.close(&scratch)?;
        }
        for (table, schema, rows) in unencoded.into_iter().filter(|(.., rows)| !rows.is_empty()) {
            self.tables.entry(table).or_default().write(&rows, &schema, &scratch)?;
        }
        Ok(())
    }

    pub fn append(&mut self, mut later: Output) -> Result<()> {
        self.encode()?;
        later.encode()?;
        for (table, parts) in later.tables {
            self.tables
                .entry(table)
                .or_default()
                .append(parts, &self.pipeline.storage.scratch())?;
        }
        self.tally.add(later.tally);
        self.coverage.append(later.coverage);
        Ok(())
    }

    /// The files, under the final schemas.
    pub fn finish(
        mut self,
        namespaces: &Namespaces,
    ) -> Result<(Vec<(TableId, Part)>, IngestCounts)> {
        self.encode()?;
        let (scratch, mut files) = (self.pipeline.storage.scratch(), Vec::new());
        for (table, parts) in self.tables {
            let columns = match &table {
                TableId::Rows(name) => namespaces.columns(name),
                TableId::LetterContexts => Some(contexts::columns()),
                TableId::DeadLetters | TableId::Withheld => None,
            };
            let finished =
                parts.finish(&columns.unwrap_or(dead_letters::columns()).stored, &scratch)?;
            files.extend(finished.into_iter().map(|part| (table.clone(), part)));
        }
        Ok((files, self.tally))
    }
}

/// In the order of the input. Typed columns must have been fitted.
pub(super) fn jobs_of<'a>(
    pieces: &[PieceAndSpelling<'a>],
    forms: &'a mut [&mut Form],
    namespaces: &Namespaces,
) -> Vec<Job<'a>> {
    let mut jobs = Vec::new();
    for (&(piece, spelling), form) in pieces.iter().zip(forms) {
        let (spelling, mut first_row) = (spelling.as_deref(), 0);
        match form {
            Form::Columns(_, rows) => {
                let job = |rows| Job {
                    piece,
                    spelling,
                    namespace: &piece.input.namespace,
                    first_row,
                    work: Work::Fitted(rows),
                };
                jobs.extend(rows.take().map(job));
            }
            Form::Shreds(shreds) => {
                for shredded in shreds.iter_mut().filter(|shredded| shredded.shred.has_output()) {
                    // Rows that were built ahead did not know their file's spelling yet.
                    let precedents = namespaces.precedents(namespace_of(piece, &shredded.shred));
                    let is_respelled =
                        precedents.is_some_and(|precedents| shredded.shred.follow(precedents));
                    let (shred, namespace) =
                        (&shredded.shred, namespace_of(piece, &shredded.shred));
                    let built = shredded.built_ahead.take().filter(|(_, edition)| {
                        !is_respelled && *edition == namespaces.edition(namespace)
                    });
                    jobs.push(Job {
                        piece,
                        spelling,
                        namespace,
                        first_row,
                        work: Work::Shred(shred, built.map(|(built, _)| built)),
                    });
                    first_row += shred.records();
                }
            }
        }
    }
    jobs
}
