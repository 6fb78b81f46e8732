//! Keeps text as it is written where the sink's table already has a column of text for it.
//!
//! Inference would make the number 1.5 of the cell `1.50`, and the column would then get `1.5`.

use std::collections::{HashMap, HashSet};

use skippr_schema::{Field, Profile, Rules, Schema, Type, evolve};

use skippr_connector::Sink;

/// Asks the sinks about the new columns of one commit.
pub(super) struct TextColumns<'a> {
    sinks: Vec<&'a dyn Sink>,
    /// The rows are those of a one-off `replace`.
    may_renew: bool,
    /// Reading goes on while the sink is down, and waits for it only once. Delivery then makes the test.
    is_sink_down: bool,
    /// The columns that it has answered for, by namespace.
    answered: HashMap<String, HashSet<String>>,
}

impl<'a> TextColumns<'a> {
    pub fn new(sinks: Vec<&'a dyn Sink>, may_renew: bool) -> Self {
        Self { sinks, may_renew, is_sink_down: false, answered: HashMap::new() }
    }

    /// As [`evolve`], but with the sink's say on each column that is typed now.
    pub fn evolve(
        &mut self,
        (namespace, table): (&str, &str),
        saved: &Schema,
        seen: &Profile,
        rules: &mut Rules,
    ) -> Schema {
        let mut schema = evolve(saved, seen, rules);
        if self.sinks.is_empty() {
            return schema;
        }
        let answered = self.answered.entry(namespace.into()).or_default();
        let is_unchecked = |field: &Field| {
            field.is_open()
                && !matches!(field.ty, Type::Null | Type::String)
                && !answered.contains(&field.name)
                && seen.is_text_in_source(field)
        };
        let unchecked: Vec<&Field> =
            schema.fields.iter().filter(|field| is_unchecked(field)).collect();
        if unchecked.is_empty() {
            return schema;
        }
        let ask = |sink: &&dyn Sink| match self.may_renew && sink.renews_columns(table).ok()? {
            true => Some(Vec::new()),
            false => sink.text_columns(table, &unchecked).ok(),
        };
        let answers =
            (!self.is_sink_down).then(|| self.sinks.iter().map(ask).collect::<Option<Vec<_>>>());
        let Some(texts) = answers.flatten().map(|answers| answers.concat()) else {
            self.is_sink_down = true;
            schema.fields.iter_mut().for_each(|field| field.typed_blind |= is_unchecked(field));
            return schema;
        };
        answered.extend(unchecked.iter().map(|field| field.name.clone()));
        if texts.is_empty() {
            return schema;
        }
        rules.text_columns.extend(texts);
        evolve(saved, seen, rules)
    }
}
