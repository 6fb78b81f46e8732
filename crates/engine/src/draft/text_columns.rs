//! Keeps text as it is written where the sink's table already has a column of text for it.
//!
//! Inference would make the number 1.5 of the cell `1.50`, and the column would then get `1.5`.

use std::collections::BTreeMap;

use skippr_schema::{Field, Profile, Rules, Schema, Type, evolve};

use crate::sink::Sink;

/// What the sink has said of one namespace's new columns, by their names.
#[derive(Default)]
pub(super) struct TextColumns(BTreeMap<String, Answer>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Text,
    Other,
    /// Reading goes on while a sink is down. Delivery then makes the test, and may stop the table.
    Unreachable,
}

impl TextColumns {
    /// As [`evolve`], but with the sink's say on each column that is typed now.
    pub fn evolve(
        &mut self,
        (sink, namespace): (&dyn Sink, &str),
        saved: &Schema,
        seen: &Profile,
        rules: &mut Rules,
    ) -> Schema {
        let mut schema = evolve(saved, seen, rules);
        let is_new_guess = |field: &&Field| {
            field.is_open()
                && !matches!(field.ty, Type::Null | Type::String)
                && !self.0.contains_key(&field.name)
                && seen.is_text_in_source(field)
        };
        let guesses: Vec<&Field> = schema.fields.iter().filter(is_new_guess).collect();
        if !guesses.is_empty() {
            let texts = sink.text_columns(namespace, &guesses);
            self.0.extend(guesses.iter().map(|Field { name, .. }| match &texts {
                Ok(texts) if texts.contains(name) => (name.clone(), Answer::Text),
                Ok(_) => (name.clone(), Answer::Other),
                Err(_) => (name.clone(), Answer::Unreachable),
            }));
            if let Some(texts) = texts.ok().filter(|texts| !texts.is_empty()) {
                rules.text_columns.extend(texts);
                schema = evolve(saved, seen, rules);
            }
        }
        for field in schema.fields.iter_mut().filter(|field| field.is_open()) {
            field.typed_blind = self.0.get(&field.name) == Some(&Answer::Unreachable);
        }
        schema
    }
}
