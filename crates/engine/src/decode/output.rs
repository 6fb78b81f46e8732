//! Takes a commit's rows and dead letters into Parquet files, a step at a time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use skippr_columnar::arrow::Columns;
use skippr_columnar::memory::Buffer;
use skippr_connector::Lifetime;
use skippr_error::Result;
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

pub(super) struct Output<'a> {
    pipeline: &'a Pipeline,
    /// In microseconds. All rows of a commit have the same.
    loaded_at: i64,
    tables: BTreeMap<TableId, Parts>,
    tally: IngestCounts,
    pub coverage: Coverage,
}

impl<'a> Output<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        let (tables, tally, coverage) = Default::default();
        let loaded_at = pipeline.clock.utc().timestamp_micros();
        Self { pipeline, loaded_at, tables, tally, coverage }
    }

    pub fn emptied(&self) -> Self {
        Self { loaded_at: self.loaded_at, ..Self::new(self.pipeline) }
    }

    /// Typed columns must have been fitted. The last rows wait for [`Output::encode`], so that they
    /// can be encoded while the next window is parsed.
    pub fn write(
        &mut self,
        pieces: &[PieceAndSpelling],
        forms: &mut [&mut Form],
        namespaces: &Namespaces,
    ) -> Result<()> {
        let mut jobs = jobs_of(pieces, forms, namespaces);
        jobs.sort_by_key(|job| job.namespace);
        // Sparse records take far more room in Arrow than as text, so they are built in steps.
        let (limit, mut step, mut memory) = (Buffer::Rows.bytes(), Vec::new(), 0);
        for job in jobs {
            if memory >= limit {
                self.write_step(std::mem::take(&mut step), namespaces)?;
                memory = 0;
            }
            memory += job.memory(namespaces);
            step.push(job);
        }
        self.write_step(step, namespaces)
    }

    fn write_step(&mut self, jobs: Vec<Job>, namespaces: &Namespaces) -> Result<()> {
        self.encode()?;
        let source = self.pipeline.source.capabilities();
        // Only what can be read again by itself is worth a record in the log.
        let records_inputs = source.can_reread && source.lifetime == Lifetime::Bounded;
        // A first load has no earlier values that a file could lack.
        let is_watched = source.has_named_inputs && namespaces.purpose == DecodePurpose::Sync;
        let run = |job: Job<'_>| job.run(namespaces, self.loaded_at);
        let origins: Vec<_> = jobs.iter().map(|job| (job.namespace, job.piece)).collect();
        let outputs: Vec<_> =
            jobs.into_par_iter().with_max_len(1).map(run).collect::<Result<_>>()?;
        for (JobOutput { batches, tally }, (namespace, piece)) in outputs.into_iter().zip(origins) {
            // One dead letter does not show what its file has.
            if let Some(rows) = batches[0]
                .as_ref()
                .filter(|_| is_watched && piece.chunk.retried.is_none() && piece.changes.is_none())
            {
                self.coverage.note(namespace, piece, rows);
            }
            let rows = TableId::Rows(namespace.into());
            let tables = [rows, TableId::DeadLetters, TableId::Withheld, TableId::LetterContexts];
            for (table, batch) in tables.into_iter().zip(batches) {
                let Some(batch) = batch else { continue };
                // A dead letter names its input itself, and its context follows any renames.
                let is_letter = matches!(table, TableId::DeadLetters | TableId::Withheld);
                let input = (records_inputs && !is_letter).then(|| piece.input.clone());
                let columns = columns_of(&table, namespaces);
                self.tables.entry(table).or_default().push(Rows { batch, input }, columns);
            }
            self.tally.add(tally);
        }
        Ok(())
    }

    /// Encodes the rows that wait, and then writes out the largest tables until the rest fit in memory.
    pub fn encode(&mut self) -> Result<()> {
        let (scratch, limit) = (self.pipeline.storage.scratch(), Buffer::RowGroups.bytes());
        let mut tables: Vec<&mut Parts> = self.tables.values_mut().collect();
        tables.par_iter_mut().try_for_each(|parts| parts.encode(&scratch))?;
        let memory =
            |tables: &[&mut Parts]| tables.iter().map(|parts| parts.memory()).sum::<usize>();
        while let mut excess @ 1.. = memory(&tables).saturating_sub(limit) {
            tables.sort_by_key(|parts| Reverse(parts.memory()));
            let is_needed = |parts: &&&mut Parts| {
                let left = excess.saturating_sub(parts.memory());
                std::mem::replace(&mut excess, left) > 0
            };
            let count = tables.iter().take_while(is_needed).count();
            tables[..count].par_iter_mut().try_for_each(|parts| parts.free_memory(&scratch))?;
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
        let scratch = self.pipeline.storage.scratch();
        let finish = |(table, parts): (TableId, Parts)| {
            let finished = parts.finish(&columns_of(&table, namespaces).stored, &scratch)?;
            Ok(Vec::from_iter(finished.into_iter().map(|part| (table.clone(), part))))
        };
        let files: Vec<_> = self.tables.into_par_iter().map(finish).collect::<Result<_>>()?;
        Ok((files.into_iter().flatten().collect(), self.tally))
    }
}

fn columns_of<'n>(table: &TableId, namespaces: &'n Namespaces) -> &'n Arc<Columns> {
    let columns = match table {
        TableId::Rows(name) => namespaces.columns(name),
        TableId::LetterContexts => Some(contexts::columns()),
        TableId::DeadLetters | TableId::Withheld => None,
    };
    columns.unwrap_or(dead_letters::columns())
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
