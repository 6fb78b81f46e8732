//! Keeps text as it is written where the sink's table already has a column of text for it.
//!
//! Inference would make the number 1.5 of the cell `1.50`, and the column would then get `1.5`.

use std::collections::{HashMap, HashSet};

use skippr_columnar::arrow::scalar_type;
use skippr_schema::{Field, Profile, Rules, Schema, Type, evolve};

use crate::pipeline::AskedSinks;

/// Asks the sinks about the new columns of one commit.
pub(super) struct TextColumns {
    /// Those that have answered so far. Reading goes on while a sink is down, and waits for it only
    /// once. Delivery then makes the test.
    asked: AskedSinks,
    count: usize,
    /// Set in a one-off load: whether it replaces the tables' rows.
    one_off_replaces: Option<bool>,
    /// The columns that they have answered for, by namespace.
    answered: HashMap<String, HashSet<String>>,
}

impl TextColumns {
    pub fn new(asked: AskedSinks, one_off_replaces: Option<bool>) -> Self {
        Self { count: asked.sinks.len(), asked, one_off_replaces, answered: HashMap::new() }
    }

    /// Gives the sink its say on each column that is typed now. `schema` is what [`evolve`] gives.
    pub fn correct(
        &mut self,
        mut schema: Schema,
        (namespace, table): (&str, &str),
        saved: &Schema,
        seen: &Profile,
        rules: &mut Rules,
    ) -> Schema {
        if self.count == 0 {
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
        let (table, fields) =
            (table.to_owned(), Vec::from_iter(unchecked.iter().copied().cloned()));
        let one_off_replaces = self.one_off_replaces;
        let answers = self.asked.ask(move |sink| match one_off_replaces {
            Some(true) if sink.renews_columns(&table)? => Ok(Vec::new()),
            Some(false) if sink.lake().is_some() => {
                let stored = sink.file_columns(&table)?.into_iter();
                let texts = stored.filter(|column| scalar_type(column) == Some(Type::String));
                Ok(texts.map(|column| column.name().clone()).collect())
            }
            _ => sink.text_columns(&table, &Vec::from_iter(&fields)),
        });
        let mut has_answered = answers.iter().map(Option::is_some);
        self.asked.sinks.retain(|_| has_answered.next() == Some(true));
        let is_blind = self.asked.sinks.len() < self.count;
        let names: Vec<String> = unchecked.iter().map(|field| field.name.clone()).collect();
        let texts: Vec<String> = answers.into_iter().flatten().flatten().collect();
        if !texts.is_empty() {
            rules.text_columns.extend(texts);
            schema = evolve(saved, seen, rules);
        }
        match is_blind {
            true => {
                schema.fields.iter_mut().for_each(|field| field.typed_blind |= is_unchecked(field))
            }
            false => answered.extend(names),
        }
        schema
    }
}
