//! The schema of each namespace, as it grows within one commit.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rayon::prelude::*;
use skippr_columnar::arrow::Columns;
use skippr_connector::{LogView, Piece, WriteMode};
use skippr_decode::observe;
use skippr_error::{Error, suggest};
use skippr_schema::{DateFormat, Field, Precedents, Profile, Rules, Schema, evolve, only_adds};
use skippr_wal::{Namespace, TableQueue};

use super::parsing::{Form, Parsed, namespace_of};
use super::text_columns::TextColumns;
use super::{DecodePurpose, changes, lineage, wrapper};
use crate::pipeline::Pipeline;

/// Beyond this many in all namespaces, the profiles are kept small.
const MANY_FIELDS: usize = 1000;
/// What a field takes in its profile, and in the forms of its schema.
const FIELD_BYTES: usize = 4200;
const SCHEMAS_PER_STEP: usize = 128;

/// One namespace's schema as it grows.
pub(super) struct EvolvingSchema {
    saved: Schema,
    lineage: Vec<Field>,
    rules: Rules,
    /// Some column's type is one that only an examined value is known to fit.
    examines: bool,
    seen: Profile,
    has_news: bool,
    has_records: bool,
    /// Each record so far was a whole file.
    is_of_documents: bool,
    schema: Schema,
    columns: Arc<Columns>,
    /// Counts the changes after which rows must be built again.
    edition: u64,
}

pub(super) struct Namespaces<'a> {
    pub pipeline: &'a Pipeline,
    pub purpose: DecodePurpose,
    growing: BTreeMap<String, EvolvingSchema>,
    pub bases: BTreeMap<String, Option<Schema>>,
    /// For each that has had rows, one of the inputs that they came from.
    pub landed_inputs: BTreeMap<String, String>,
    /// How many of them the state does not have.
    new: usize,
    /// Orders all that is observed.
    observed: u64,
    pub dates: Option<Arc<DateFormat>>,
    text_columns: TextColumns,
}

impl<'a> Namespaces<'a> {
    pub fn new(pipeline: &'a Pipeline, purpose: DecodePurpose) -> Self {
        let mut asked = pipeline.asked_sinks();
        asked.sinks.retain(|_| purpose == DecodePurpose::Sync);
        Self {
            pipeline,
            purpose,
            growing: BTreeMap::new(),
            bases: BTreeMap::new(),
            landed_inputs: BTreeMap::new(),
            new: 0,
            observed: 0,
            text_columns: TextColumns::new(
                asked,
                pipeline.is_one_off.then(|| pipeline.modes.has(&WriteMode::Replace)),
            ),
            dates: pipeline.source.read_options().dates().map(Arc::new),
        }
    }

    pub fn columns(&self, name: &str) -> Option<&Arc<Columns>> {
        self.growing.get(name).map(|growing| &growing.columns)
    }

    /// The columns that a piece's rows must fit. A truncation has no key, so changes are checked apart.
    pub fn columns_for(&self, piece: &Piece, name: &str) -> Option<Cow<'_, Columns>> {
        let mut columns = Cow::Borrowed(&**self.columns(name)?);
        if piece.changes.is_some() {
            columns.to_mut().required.clear();
        }
        Some(columns)
    }

    pub fn examines(&self, name: &str) -> bool {
        self.growing.get(name).is_some_and(|growing| growing.examines)
    }

    pub fn precedents(&self, name: &str) -> Option<&Precedents> {
        self.growing.get(name).map(|growing| &growing.schema.precedents)
    }

    /// What a person may not expect of a first load.
    pub fn hints(&self) -> impl Iterator<Item = String> {
        let is_plain_json = |growing: &EvolvingSchema| {
            growing.seen.shown.is_empty() && !self.pipeline.has_record_field_path()
        };
        let first = self
            .growing
            .iter()
            .filter(move |(_, growing)| !growing.saved.is_settled() && is_plain_json(growing));
        first.filter_map(|(name, growing)| {
            let path = wrapper::records_path(&growing.schema.fields, growing.is_of_documents)?;
            Some(format!(
                "{name}: each row is a whole document that wraps a list; for a row from each item, \
                 set `record_field_path: {path}` under `transform`, and `skipprd reload` any rows that have landed"
            ))
        })
    }

    /// 0 until the namespace has columns.
    pub fn edition(&self, name: &str) -> u64 {
        self.growing.get(name).map_or(0, |growing| growing.edition)
    }

    /// Changes whenever any namespace's rows must be built again.
    pub fn editions(&self) -> u64 {
        self.growing.values().map(|growing| growing.edition).sum()
    }

    fn width(&self) -> usize {
        self.growing.values().map(|growing| growing.columns.width).sum()
    }

    pub fn memory(&self) -> usize {
        self.width() * FIELD_BYTES
    }

    pub fn has_unsettled(&self) -> bool {
        self.growing.values().any(|growing| !growing.saved.is_settled())
    }

    /// From here on, a value that does not fit goes to a sibling.
    pub fn settle(&mut self) {
        for growing in self.growing.values_mut() {
            growing.saved = growing.schema.clone().settled();
            lineage::set_aside(&mut growing.saved, false);
        }
    }

    /// A misspelt key would make every record a dead letter.
    pub fn unknown_merge_column(&self) -> Option<Error> {
        let mut with_records = self.growing.iter().filter(|(_, growing)| growing.seen.count > 0);
        with_records.find_map(|(namespace, growing)| {
            if let Some(error) = self.pipeline.missing_merge_key(namespace) {
                return Some(error);
            }
            let names = || growing.schema.fields.iter().map(|field| &field.name);
            let unknown =
                growing.columns.unsplit.iter().find(|name| names().all(|known| known != *name))?;
            Some(
                Error::config(format!(
                    "{namespace} has no top-level column \"{unknown}\" to merge by"
                ))
                .fix(suggest(unknown, names())),
            )
        })
    }

    pub fn without_records(&self) -> BTreeSet<String> {
        let is_empty = |growing: &EvolvingSchema| growing.seen.count > 0 && !growing.has_records;
        let empty = self.growing.iter().filter(|(_, growing)| is_empty(growing));
        empty.map(|(name, _)| name.clone()).collect()
    }

    /// Of the namespaces that had a record, or have shown their columns.
    pub fn into_schemas(self) -> BTreeMap<String, Schema> {
        let with_records = self.growing.into_iter().filter(|(_, growing)| growing.seen.count > 0);
        with_records.map(|(name, growing)| (name, growing.schema)).collect()
    }

    /// Starts on a namespace, unless it is one too many.
    pub fn admit(&mut self, name: &str, log: Option<&dyn LogView>) {
        let Some(log) = log.filter(|_| !self.growing.contains_key(name)) else { return };
        let state = log.state();
        let saved = state.namespaces.get(name).map(|namespace| &namespace.schema);
        if saved.is_none() && state.namespaces.len() + self.new >= self.pipeline.max_namespaces() {
            return;
        }
        self.new += usize::from(saved.is_none());
        self.bases.insert(name.into(), saved.cloned());
        let queues = state.namespaces.get(name).into_iter().flat_map(Namespace::queues);
        let landed = queues.filter_map(TableQueue::some_input).next();
        self.landed_inputs.extend(landed.map(|input| (name.into(), input)));
        let mut saved = saved.cloned().unwrap_or_default();
        let rules = self.pipeline.rules(name, self.purpose != DecodePurpose::Discover);
        let mut types =
            saved.fields.iter().map(|field| &field.ty).chain(rules.pins.iter().map(|pin| &pin.ty));
        let mut growing = EvolvingSchema {
            examines: types
                .any(|ty| ty.contains(|growing| growing.needs_examining() && !growing.is_moment())),
            lineage: lineage::for_mode(
                lineage::set_aside(&mut saved, self.pipeline.has_lineage()),
                &self.pipeline.modes.of(name),
            ),
            saved,
            rules,
            seen: Profile::default(),
            has_news: false,
            has_records: false,
            is_of_documents: true,
            schema: Schema::default(),
            columns: Columns::of(&Schema::default()).into(),
            edition: 0,
        };
        changes::choose_columns(&mut growing.lineage, self.pipeline.appends_changes(name));
        self.growing.insert(name.into(), growing);
        if self.pipeline.sorts_records() {
            self.pipeline.namespaces_per_chunk.fetch_max(self.growing.len(), Ordering::Relaxed);
        }
    }

    /// Updates the schemas. True if rows that were already written no longer fit them.
    pub fn learn<'p>(&mut self, pieces: impl Iterator<Item = &'p Parsed>) -> bool {
        let limits = self.pipeline.limits();
        for parsed @ Parsed { piece, form, .. } in pieces {
            let holds_only_keys = changes::holds_only_keys(piece, self.pipeline);
            let mut note = |name: &str, records: usize, observe: &dyn Fn(&mut Profile, u64)| {
                if let Some(growing) = self.growing.get_mut(name) {
                    // A key that does not fit names no row, so it is no reason to change a type.
                    let has_columns = growing.seen.count > 0 || !growing.saved.fields.is_empty();
                    if !(holds_only_keys && has_columns) {
                        observe(&mut growing.seen, self.observed << 32);
                    }
                    growing.has_records |= records > 0 && !holds_only_keys;
                    growing.has_news = true;
                    growing.is_of_documents &= piece.chunk.is_first && records <= 1;
                }
                self.observed += 1;
            };
            if let Form::Columns(columns, _) = form {
                note(&piece.input.namespace, columns.rows(), &|seen, base| {
                    columns.observe(seen, base, &limits)
                });
            }
            for shred in parsed.shreds() {
                note(namespace_of(piece, shred), shred.records(), &|seen, base| {
                    observe(seen, shred, base, &limits)
                });
            }
        }
        let is_wide = self.width() > MANY_FIELDS;
        let mut with_news: Vec<_> =
            self.growing.iter_mut().filter(|(_, growing)| growing.has_news).collect();
        let mut widened = false;
        for some in with_news.chunks_mut(SCHEMAS_PER_STEP) {
            let evolved = some.par_iter_mut().map(|(_, growing)| {
                if is_wide {
                    growing.seen.shrink();
                }
                evolve(&growing.saved, &growing.seen, &growing.rules)
            });
            for (schema, (name, growing)) in Vec::from_par_iter(evolved).into_iter().zip(some) {
                widened |= growing.adopt(name, schema, &mut self.text_columns, self.pipeline);
            }
        }
        widened
    }
}

impl EvolvingSchema {
    /// `evolved` is what inference has made of all values so far. Returns as [`Namespaces::learn`].
    fn adopt(
        &mut self,
        name: &str,
        evolved: Schema,
        text_columns: &mut TextColumns,
        pipeline: &Pipeline,
    ) -> bool {
        let (EvolvingSchema { saved, seen, rules, .. }, mut has_widened) = (&mut *self, false);
        let mut schema = match seen.count == 0 && !saved.is_settled() {
            // Evolving would forget the columns of a table that has had no rows yet.
            true => saved.clone(),
            false => {
                text_columns.correct(evolved, (name, pipeline.table_of(name)), saved, seen, rules)
            }
        };
        schema.fields.extend(self.lineage.iter().cloned());
        schema.number_fields(if self.edition > 0 { &self.schema } else { &self.saved });
        self.has_news = false;
        if schema != self.schema {
            let is_respelled = self.edition > 0
                && !self.seen.is_read_alike(&self.schema.precedents, &schema.precedents);
            has_widened = is_respelled || !only_adds(&self.schema, &schema);
            self.edition += u64::from(has_widened || self.edition == 0);
            // A copy has no room to spare, which counts where there are thousands.
            (self.columns, self.schema) = (Columns::of(&schema).into(), schema.clone());
        }
        let (required, unsplit) = pipeline.merge_columns(name);
        if (&required, &unsplit) != (&self.columns.required, &self.columns.unsplit) {
            let columns = Arc::make_mut(&mut self.columns);
            (columns.required, columns.unsplit) = (required, unsplit);
        }
        has_widened
    }
}
