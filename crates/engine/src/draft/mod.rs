//! The next commit in the making.
//!
//! Each window is written under the best schema known so far. If a later one widens a type, the
//! windows before it are decoded once more at the end. So the common case reads its input once,
//! and every case gets types from all of its values.

mod lineage;
mod namespaces;
mod output;
mod parts;
mod spelling;
mod text_columns;
mod wrapper;

use std::collections::BTreeMap;

use rayon::prelude::*;
use skippr_error::{Error, Result};
use skippr_schema::Schema;
use skippr_wal::{Move, State};

use crate::intake::{Journal, Piece};
use crate::pipeline::Pipeline;
use crate::replace::ChangedFiles;
pub(crate) use lineage::is_lineage;
pub use lineage::{LOADED_AT as LINEAGE_LOADED_AT, SOURCE as LINEAGE_SOURCE};
use namespaces::Namespaces;
use output::Output;
pub(crate) use output::{Tally, Written};
pub(crate) use spelling::FileEvidence;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Only the schema is wanted.
    Discover,
    Sync,
}

pub(crate) struct Draft<'a> {
    pipeline: &'a Pipeline,
    purpose: Purpose,
    namespaces: Namespaces<'a>,
    moves: BTreeMap<String, Move>,
    pub files: ChangedFiles,
    bytes: u64,
    /// Rows whose types are fixed, and then those that may be decoded again.
    kept: Output<'a>,
    output: Output<'a>,
    journal: Journal,
    /// Windows that begin after this many bytes are left out of the journal.
    journal_bytes: u64,
    is_journal_whole: bool,
    /// How many of the first windows were written under a schema that has widened since.
    stale_windows: usize,
    warnings: Vec<String>,
}

pub(crate) struct Finished {
    /// Of the namespaces that had a record.
    pub schemas: BTreeMap<String, Schema>,
    /// What the state had for each when it was first decoded.
    pub bases: BTreeMap<String, Option<Schema>>,
    pub moves: Vec<Move>,
    pub files: ChangedFiles,
    pub written: Written,
}

impl<'a> Draft<'a> {
    pub fn new(pipeline: &'a Pipeline, purpose: Purpose, journal_bytes: u64) -> Self {
        let kept = Output::new(pipeline);
        Self {
            pipeline,
            purpose,
            namespaces: Namespaces::new(pipeline, purpose),
            moves: BTreeMap::new(),
            files: ChangedFiles::default(),
            bytes: 0,
            output: kept.emptied(),
            kept,
            journal: Journal::default(),
            journal_bytes,
            is_journal_whole: true,
            stale_windows: 0,
            warnings: Vec::new(),
        }
    }

    /// Whether these rows will settle some namespace's types.
    pub fn is_first_load(&self) -> bool {
        self.namespaces.has_unsettled()
    }

    pub fn is_full(&self) -> bool {
        let settles = self.purpose == Purpose::Discover || self.is_first_load();
        self.bytes
            >= if settles { self.pipeline.first_load_bytes() } else { self.pipeline.buffer_bytes() }
    }

    /// Takes in a window, and returns its count of records.
    /// `None` if it widens a type of windows that are not in the journal, so that the draft must go.
    pub fn add(
        &mut self,
        mut pieces: Vec<Piece>,
        moves: Vec<Move>,
        is_uniform: bool,
        state: &State,
    ) -> Result<Option<usize>> {
        for moved in moves {
            self.moves.entry(moved.key.clone()).or_insert_with(|| moved.clone()).to =
                moved.to.clone();
        }
        if pieces.is_empty() {
            return Ok(Some(0));
        }
        let is_recorded = self.bytes < self.journal_bytes;
        self.bytes += pieces.iter().map(|piece| piece.chunk.bytes()).sum::<u64>();
        if is_uniform && let Some(rows) = self.adopt(&pieces, state)? {
            return Ok(Some(rows));
        }
        let batches = pieces.par_iter_mut().filter(|piece| piece.chunk.is_batch());
        batches.try_for_each(|Piece { input, chunk, .. }| {
            chunk
                .print()
                .map_err(|cause| Error::data(format!("cannot read {}", input.name)).cause(cause))
        })?;
        let (encoded, mut shreds) =
            rayon::join(|| self.output.encode(), || self.namespaces.shred(&pieces, Some(state)));
        encoded?;
        self.warnings.extend(spelling::spell(&mut pieces, &mut shreds, self.pipeline, state)?);
        let pieces = &pieces[..];
        let widened = self.namespaces.learn(pieces, &shreds);
        if self.purpose == Purpose::Sync {
            if widened && !self.is_journal_whole {
                return Ok(None);
            }
            if widened {
                (self.output, self.stale_windows) = (self.output.emptied(), self.journal.len());
            }
            self.is_journal_whole &= is_recorded;
            let (recorded, written) = rayon::join(
                || is_recorded.then(|| self.journal.record(pieces, &self.pipeline.home)),
                || self.output.write(pieces, &mut shreds, &self.namespaces),
            );
            recorded.transpose().and(written)?;
        }
        Ok(Some(shreds.iter().flatten().map(|own| own.shred.records()).sum()))
    }

    /// Writes batches as they are, if their types are the columns'. That fixes those types.
    fn adopt(&mut self, pieces: &[Piece], state: &State) -> Result<Option<usize>> {
        let is_plain = self.purpose == Purpose::Sync && self.pipeline.transform.is_none();
        let Some(first) = pieces.get(..1).filter(|_| is_plain) else { return Ok(None) };
        // Every sample is the same, so only the first window's can teach anything.
        let (sample, input) = (self.namespaces.shred(first, Some(state)), &first[0].input);
        self.namespaces.learn(first, &sample);
        let (Some(columns), limits) =
            (self.namespaces.columns(&input.namespace), self.pipeline.limits())
        else {
            return Ok(None);
        };
        let batches: Option<Vec<_>> =
            pieces.par_iter().map(|piece| piece.chunk.adopted(columns, &limits)).collect();
        let count = batches.iter().flatten().map(|batch| batch.num_rows()).sum();
        let Some(batches) = batches.filter(|_| count > 0) else { return Ok(None) };
        self.keep_output()?;
        self.namespaces.settle();
        self.kept.write_batches(input, batches).map(|()| Some(count))
    }

    fn keep_output(&mut self) -> Result<()> {
        let (journal, mut redone) = (std::mem::take(&mut self.journal), self.output.emptied());
        for pieces in
            journal.replay(self.pipeline.unpacker()).take(std::mem::take(&mut self.stale_windows))
        {
            let pieces = pieces?;
            let mut shreds = self.namespaces.shred(&pieces, None);
            redone.write(&pieces, &mut shreds, &self.namespaces)?;
        }
        self.kept.append(redone)?;
        self.kept.append(std::mem::replace(&mut self.output, self.kept.emptied()))
    }

    pub fn finish(mut self) -> Result<Finished> {
        self.keep_output()?;
        let mut written = self.kept.finish(&self.namespaces)?;
        written.tally.breach =
            written.tally.breach.or_else(|| self.namespaces.unknown_merge_column());
        written.tally.bytes = self.bytes;
        written.tally.warnings.extend(self.warnings.into_iter().chain(self.namespaces.hints()));
        Ok(Finished {
            bases: std::mem::take(&mut self.namespaces.bases),
            schemas: self.namespaces.into_schemas(),
            moves: self.moves.into_values().collect(),
            files: self.files,
            written,
        })
    }
}
