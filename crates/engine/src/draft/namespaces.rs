//! The namespaces of a draft, and the shredding that sorts records into them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use skippr_error::{Error, suggest};
use skippr_formats::arrow::Columns;
use skippr_formats::{Reason, Shred, observe, shred};
use skippr_schema::{DateFormat, Field, Precedents, Profile, Rules, Schema, only_adds};
use skippr_wal::State;

use super::output::{Guess, Shredded};
use super::text_columns::TextColumns;
use super::{Purpose, lineage, wrapper};
use crate::intake::Piece;
use crate::modes::WriteMode;
use crate::pipeline::Pipeline;

/// One namespace's schema as it grows.
pub(super) struct Growing {
    saved: Schema,
    lineage: Vec<Field>,
    rules: Rules,
    /// Some column's type is one that only an examined value is known to fit.
    examines: bool,
    seen: Profile,
    has_news: bool,
    /// Each record so far was a whole file.
    is_of_documents: bool,
    schema: Schema,
    pub columns: Columns,
    /// Counts the changes after which rows must be built again.
    edition: u64,
}

pub(super) struct Namespaces<'a> {
    pipeline: &'a Pipeline,
    purpose: Purpose,
    growing: BTreeMap<String, Growing>,
    pub bases: BTreeMap<String, Option<Schema>>,
    /// How many of them the state does not have.
    new: usize,
    chunks: u64,
    dates: Option<Arc<DateFormat>>,
    text_columns: TextColumns<'a>,
}

pub(super) fn namespace_of<'a>(piece: &'a Piece, shred: &'a Shred) -> &'a str {
    shred.namespace().unwrap_or(&piece.input.namespace)
}

impl<'a> Namespaces<'a> {
    pub fn new(pipeline: &'a Pipeline, purpose: Purpose) -> Self {
        Self {
            pipeline,
            purpose,
            growing: BTreeMap::new(),
            bases: BTreeMap::new(),
            new: 0,
            chunks: 0,
            text_columns: TextColumns::new(
                pipeline.sink.as_deref().filter(|_| purpose == Purpose::Sync),
            ),
            dates: pipeline.source.read_options().dates().map(Arc::new),
        }
    }

    pub fn columns(&self, name: &str) -> Option<&Columns> {
        self.growing.get(name).map(|own| &own.columns)
    }

    pub fn precedents(&self, name: &str) -> Option<&Precedents> {
        self.growing.get(name).map(|own| &own.schema.precedents)
    }

    /// What a person may not expect of a first load.
    pub fn hints(&self) -> impl Iterator<Item = String> {
        let is_plain_json =
            |own: &Growing| own.seen.shown.is_empty() && !self.pipeline.has_record_field_path();
        let first = self
            .growing
            .iter()
            .filter(move |(_, own)| !own.saved.is_settled() && is_plain_json(own));
        first.filter_map(|(name, own)| {
            let path = wrapper::records_path(&own.schema.fields, own.is_of_documents)?;
            Some(format!(
                "{name}: each row is a whole document that wraps a list; for a row from each item, \
                 set `record_field_path: {path}` under `transform`, and reset if rows have landed"
            ))
        })
    }

    /// 0 until the namespace has columns.
    pub fn edition(&self, name: &str) -> u64 {
        self.growing.get(name).map_or(0, |own| own.edition)
    }

    pub fn has_unsettled(&self) -> bool {
        self.growing.values().any(|own| !own.saved.is_settled())
    }

    /// From here on, a value that does not fit goes to a sibling.
    pub fn settle(&mut self) {
        for own in self.growing.values_mut() {
            own.saved = own.schema.clone().settled();
            lineage::set_aside(&mut own.saved, false);
        }
    }

    /// A misspelt key would make every record a dead letter.
    pub fn unknown_merge_column(&self) -> Option<Error> {
        let mut with_records = self.growing.iter().filter(|(_, own)| own.seen.count > 0);
        with_records.find_map(|(namespace, own)| {
            if matches!(self.pipeline.modes.of(namespace), WriteMode::Merge { primary_key, .. } if primary_key.is_empty()) {
                return Some(Error::config(format!("{namespace} has no key to merge by")).fix("set primary_key"));
            }
            let names = || own.schema.fields.iter().map(|field| &field.name);
            let unknown =
                own.columns.unsplit.iter().find(|name| names().all(|known| known != *name))?;
            Some(
                Error::config(format!(
                    "{namespace} has no top-level column \"{unknown}\" to merge by"
                ))
                .fix(suggest(unknown, names())),
            )
        })
    }

    /// Of the namespaces that had a record.
    pub fn into_schemas(self) -> BTreeMap<String, Schema> {
        let with_records = self.growing.into_iter().filter(|(_, own)| own.seen.count > 0);
        with_records.map(|(name, own)| (name, own.schema)).collect()
    }

    /// The shreds of each piece. Without `state`, as in a replay, no further namespace is admitted.
    pub fn shred(&mut self, pieces: &[Piece], state: Option<&State>) -> Vec<Vec<Shredded>> {
        let pipeline = self.pipeline;
        let (limits, repairs) = (pipeline.limits(), pipeline.source.read_options().repairs());
        let each = pieces.par_iter().with_max_len(1);
        let Some(transform) = &pipeline.transform else {
            pieces.iter().for_each(|piece| self.admit(&piece.input.namespace, state));
            let shred_piece = |piece: &Piece| {
                let mut shreds = shred(&piece.chunk, &limits, repairs);
                if let Some(reason) = self.refusal(&piece.input.namespace) {
                    shreds.iter_mut().for_each(|shred| shred.reject_all(&reason));
                }
                self.complete(piece, shreds)
            };
            return each.map(shred_piece).collect();
        };
        let rewritten: Vec<_> =
            each.clone().map(|piece| transform.apply(&piece.chunk, &limits, repairs)).collect();
        for (piece, own) in pieces.iter().zip(&rewritten) {
            own.namespaces()
                .for_each(|name| self.admit(name.unwrap_or(&piece.input.namespace), state));
        }
        let shred_piece = |(piece, own): (&Piece, _)| {
            let refusal = |name: Option<&str>| self.refusal(name.unwrap_or(&piece.input.namespace));
            self.complete(piece, transform.shred(own, &limits, refusal))
        };
        each.zip(rewritten).map(shred_piece).collect()
    }

    fn refusal(&self, name: &str) -> Option<Reason> {
        (!self.growing.contains_key(name))
            .then(|| Reason::TooManyNamespaces(self.pipeline.max_namespaces()))
    }

    /// Does all that it can while the text is still in the processor's cache.
    fn complete(&self, piece: &Piece, shreds: Vec<Shred>) -> Vec<Shredded> {
        let complete = |mut shred: Shred| {
            let examines =
                self.growing.get(namespace_of(piece, &shred)).is_some_and(|own| own.examines);
            shred.look_again(&piece.chunk, examines, self.dates.as_ref());
            let guess = (self.purpose == Purpose::Sync)
                .then(|| Guess::of(piece, &shred, self, &self.pipeline.limits()));
            // Only a piece that is replayed has its spelling already.
            piece.spelling.iter().for_each(|own| shred.spell(own));
            Shredded { guess: guess.flatten(), shred }
        };
        shreds.into_iter().map(complete).collect()
    }

    /// Starts on a namespace, unless it is one too many.
    fn admit(&mut self, name: &str, state: Option<&State>) {
        let Some(state) = state.filter(|_| !self.growing.contains_key(name)) else { return };
        let saved = state.namespaces.get(name).map(|namespace| &namespace.schema);
        if saved.is_none() && state.namespaces.len() + self.new >= self.pipeline.max_namespaces() {
            return;
        }
        self.new += usize::from(saved.is_none());
        self.bases.insert(name.into(), saved.cloned());
        let mut saved = saved.cloned().unwrap_or_default();
        let rules = self.pipeline.rules(name, self.purpose == Purpose::Sync);
        let mut types =
            saved.fields.iter().map(|field| &field.ty).chain(rules.pins.iter().map(|pin| &pin.ty));
        let growing = Growing {
            examines: types.any(|ty| ty.contains(|own| own.needs_examining() && !own.is_moment())),
            lineage: lineage::set_aside(&mut saved, self.pipeline.has_lineage()),
            saved,
            rules,
            seen: Profile::default(),
            has_news: false,
            is_of_documents: true,
            schema: Schema::default(),
            columns: Columns::of(&Schema::default()),
            edition: 0,
        };
        self.growing.insert(name.into(), growing);
    }

    /// Updates the schemas. True if rows that were already written no longer fit them.
    pub fn learn(&mut self, pieces: &[Piece], shreds: &[Vec<Shredded>]) -> bool {
        let limits = self.pipeline.limits();
        for (piece, shreds) in pieces.iter().zip(shreds) {
            for Shredded { shred, .. } in shreds {
                if let Some(own) = self.growing.get_mut(namespace_of(piece, shred)) {
                    observe(&mut own.seen, shred, self.chunks << 32, &limits);
                    own.has_news = true;
                    own.is_of_documents &= piece.chunk.is_first && shred.records() <= 1;
                }
                // A typed input's sample and its rows may each have a text of their own.
                self.chunks += u64::from(!shred.has_output());
            }
            self.chunks += 1;
        }
        let mut widened = false;
        for (name, own) in self.growing.iter_mut().filter(|(_, own)| own.has_news) {
            let mut schema = self.text_columns.evolve(name, &own.saved, &own.seen, &mut own.rules);
            schema.fields.extend(own.lineage.iter().cloned());
            own.has_news = false;
            if schema != own.schema {
                let is_respelled = own.edition > 0
                    && !own.seen.is_read_alike(&own.schema.precedents, &schema.precedents);
                let has_widened = is_respelled || !only_adds(&own.schema, &schema);
                widened |= has_widened;
                own.edition += u64::from(has_widened || own.edition == 0);
                (own.columns, own.schema) = (Columns::of(&schema), schema);
            }
            (own.columns.required, own.columns.unsplit) = self.pipeline.merge_columns(name);
        }
        widened
    }
}
