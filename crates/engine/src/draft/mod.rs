//! The next commit in the making.
//!
//! Each window is written under the best schema known so far. If a later one widens a type, the
//! windows before it are decoded once more at the end. So the common case reads its input once,
//! and every case gets types from all of its values.

mod lineage;
mod namespaces;
mod output;
mod parts;

use std::collections::BTreeMap;

use skippr_error::Result;
use skippr_formats::Shred;
use skippr_schema::Schema;
use skippr_wal::{Move, State};

use crate::intake::{Journal, Piece};
use crate::pipeline::Pipeline;
pub use lineage::SOURCE as LINEAGE_SOURCE;
pub(crate) use lineage::is_lineage;
use namespaces::Namespaces;
use output::Output;
pub(crate) use output::{Tally, Written};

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
    pub rewritten: BTreeMap<String, Vec<String>>,
    bytes: u64,
    output: Output<'a>,
    journal: Journal,
    /// How many of the first windows were written under a schema that has widened since.
    stale_windows: usize,
}

pub(crate) struct Finished {
    /// Of the namespaces that had a record.
    pub schemas: BTreeMap<String, Schema>,
    pub moves: Vec<Move>,
    /// Inputs whose earlier rows these replace, by namespace.
    pub rewritten: BTreeMap<String, Vec<String>>,
    pub written: Written,
}

impl<'a> Draft<'a> {
    pub fn new(pipeline: &'a Pipeline, purpose: Purpose) -> Self {
        Self {
            pipeline,
            purpose,
            namespaces: Namespaces::new(pipeline, purpose),
            moves: BTreeMap::new(),
            rewritten: BTreeMap::new(),
            bytes: 0,
            output: Output::new(pipeline),
            journal: Journal::default(),
            stale_windows: 0,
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
    pub fn add(&mut self, pieces: &[Piece], moves: Vec<Move>, state: &State) -> Result<usize> {
        for moved in moves {
            self.moves.entry(moved.key.clone()).or_insert_with(|| moved.clone()).to =
                moved.to.clone();
        }
        self.bytes += pieces.iter().map(|piece| piece.chunk.text.len() as u64).sum::<u64>();
        let (encoded, shreds) =
            rayon::join(|| self.output.encode(), || self.namespaces.shred(pieces, Some(state)));
        encoded?;
        let widened = self.namespaces.learn(pieces, &shreds);
        if self.purpose == Purpose::Sync {
            if widened {
                (self.output, self.stale_windows) = (self.output.emptied(), self.journal.len());
            }
            let (recorded, written) = rayon::join(
                || self.journal.record(pieces, &self.pipeline.home),
                || self.output.write(pieces, &shreds, &self.namespaces),
            );
            recorded.and(written)?;
        }
        Ok(shreds.iter().flatten().map(Shred::records).sum())
    }

    pub fn finish(mut self) -> Result<Finished> {
        let mut redone = self.output.emptied();
        for pieces in self.journal.replay(self.pipeline.unpacker()).take(self.stale_windows) {
            let pieces = pieces?;
            let shreds = self.namespaces.shred(&pieces, None);
            redone.write(&pieces, &shreds, &self.namespaces)?;
        }
        let mut written = redone.finish_with(self.output, &self.namespaces)?;
        written.tally.breach =
            written.tally.breach.or_else(|| self.namespaces.unknown_merge_column());
        Ok(Finished {
            schemas: self.namespaces.into_schemas(),
            moves: self.moves.into_values().collect(),
            rewritten: self.rewritten,
            written,
        })
    }
}
