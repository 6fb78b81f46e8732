//! The next commit in the making.
//!
//! Each window is written under the best schema known so far. If a later one widens a type, the
//! windows before it are decoded once more at the end. So the common case reads its input once,
//! and every case gets types from all of its values.

mod output;
mod parts;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use skippr_error::Result;
use skippr_formats::arrow::Columns;
use skippr_formats::{Reason, Shred, observe, shred};
use skippr_schema::{Profile, Rules, Schema, evolve, only_adds};
use skippr_wal::{Move, State};

use crate::intake::{Journal, Piece};
use crate::pipeline::Pipeline;
use output::Output;
pub(crate) use output::{Tally, Written};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Only the schema is wanted.
    Discover,
    Sync,
}

/// One namespace's schema as it grows.
struct Growing {
    saved: Schema,
    rules: Rules,
    seen: Profile,
    schema: Schema,
    columns: Columns,
}

pub(crate) struct Draft<'a> {
    pipeline: &'a Pipeline,
    purpose: Purpose,
    namespaces: BTreeMap<String, Growing>,
    new_namespaces: usize,
    moves: BTreeMap<String, Move>,
    bytes: u64,
    chunks: u64,
    output: Output,
    journal: Journal,
    /// How many of the first windows were written under a schema that has widened since.
    stale_windows: usize,
}

pub(crate) struct Finished {
    /// Of the namespaces that had a record.
    pub schemas: BTreeMap<String, Schema>,
    pub moves: Vec<Move>,
    pub written: Written,
}

impl<'a> Draft<'a> {
    pub fn new(pipeline: &'a Pipeline, purpose: Purpose) -> Self {
        Self {
            pipeline,
            purpose,
            namespaces: BTreeMap::new(),
            new_namespaces: 0,
            moves: BTreeMap::new(),
            bytes: 0,
            chunks: 0,
            output: Output::default(),
            journal: Journal::default(),
            stale_windows: 0,
        }
    }

    /// Whether these rows will settle some namespace's types.
    pub fn is_first_load(&self) -> bool {
        self.namespaces.values().any(|namespace| !namespace.saved.is_settled())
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
        pieces.iter().for_each(|piece| self.admit(&piece.input.namespace, state));

        let (encoded, shreds) = rayon::join(
            || self.output.encode(&self.pipeline.home),
            || shred_all(pieces, &self.namespaces, self.pipeline),
        );
        encoded?;
        let widened = self.learn(pieces, &shreds);
        if self.purpose == Purpose::Sync {
            if widened {
                (self.output, self.stale_windows) = (Output::default(), self.journal.len());
            }
            let (recorded, written) = rayon::join(
                || self.journal.record(pieces, &self.pipeline.home),
                || self.output.write(pieces, &shreds, &self.namespaces, self.pipeline),
            );
            recorded.and(written)?;
        }
        Ok(shreds.iter().flatten().map(Shred::records).sum())
    }

    pub fn finish(self) -> Result<Finished> {
        let mut redone = Output::default();
        for pieces in
            self.journal.replay(self.pipeline.source.read_options()).take(self.stale_windows)
        {
            let pieces = pieces?;
            let shreds = shred_all(&pieces, &self.namespaces, self.pipeline);
            redone.write(&pieces, &shreds, &self.namespaces, self.pipeline)?;
        }
        let written = redone.finish_with(self.output, &self.namespaces, self.pipeline)?;
        let with_records = self.namespaces.into_iter().filter(|(_, own)| own.seen.count > 0);
        let schemas = with_records.map(|(name, own)| (name, own.schema)).collect();
        Ok(Finished { schemas, moves: self.moves.into_values().collect(), written })
    }

    /// Starts on a namespace, unless it is one too many.
    fn admit(&mut self, name: &str, state: &State) {
        let saved = state.namespaces.get(name).map(|namespace| &namespace.schema);
        let is_full =
            state.namespaces.len() + self.new_namespaces >= self.pipeline.max_namespaces();
        if self.namespaces.contains_key(name) || (saved.is_none() && is_full) {
            return;
        }
        self.new_namespaces += usize::from(saved.is_none());
        let growing = Growing {
            saved: saved.cloned().unwrap_or_default(),
            rules: self.pipeline.rules(name, self.purpose == Purpose::Sync),
            seen: Profile::default(),
            schema: Schema::default(),
            columns: Columns::of(&Schema::default()),
        };
        self.namespaces.insert(name.into(), growing);
    }

    /// Updates the schemas. True if rows that were already written no longer fit them.
    fn learn(&mut self, pieces: &[Piece], shreds: &[Vec<Shred>]) -> bool {
        let limits = self.pipeline.limits();
        for (piece, shreds) in pieces.iter().zip(shreds) {
            if let Some(namespace) = self.namespaces.get_mut(&piece.input.namespace) {
                for shred in shreds {
                    observe(&mut namespace.seen, shred, self.chunks << 32, &limits);
                }
            }
            self.chunks += 1;
            self.bytes += piece.chunk.text.len() as u64;
        }
        let touched: BTreeSet<&String> =
            pieces.iter().map(|piece| &piece.input.namespace).collect();
        let mut widened = false;
        for (_, own) in self.namespaces.iter_mut().filter(|(name, _)| touched.contains(name)) {
            let schema = evolve(&own.saved, &own.seen, &own.rules);
            if schema != own.schema {
                widened |= !only_adds(&own.schema, &schema);
                (own.columns, own.schema) = (Columns::of(&schema), schema);
            }
        }
        widened
    }
}

fn shred_all(
    pieces: &[Piece],
    namespaces: &BTreeMap<String, Growing>,
    pipeline: &Pipeline,
) -> Vec<Vec<Shred>> {
    let (limits, repairs) = (pipeline.limits(), pipeline.source.read_options().repairs());
    let too_many = Reason::TooManyNamespaces(pipeline.max_namespaces());
    let shred_piece = |piece: &Piece| {
        let mut shreds = shred(&piece.chunk, &limits, repairs);
        if !namespaces.contains_key(&piece.input.namespace) {
            shreds.iter_mut().for_each(|shred| shred.reject_all(&too_many));
        }
        shreds
    };
    pieces.par_iter().with_max_len(1).map(shred_piece).collect()
}
