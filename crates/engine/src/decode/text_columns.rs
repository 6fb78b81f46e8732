//! Keeps text as it is written where the sink's table already has a column of text for it.
//!
//! Inference would make the number 1.5 of the cell `1.50`, and the column would then get `1.5`.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use skippr_connector::{STACK_BYTES, Sink};
use skippr_schema::{Field, Profile, Rules, Schema, Type, evolve};

/// One of several sinks has this long to answer, since the others wait for the rows meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

/// Asks the sinks about the new columns of one commit.
pub(super) struct TextColumns {
    /// Those that have answered so far. Reading goes on while a sink is down, and waits for it only
    /// once. Delivery then makes the test.
    sinks: Vec<Arc<dyn Sink>>,
    count: usize,
    /// The columns that they have answered for, by namespace.
    answered: HashMap<String, HashSet<String>>,
}

impl TextColumns {
    pub fn new(sinks: Vec<Arc<dyn Sink>>) -> Self {
        Self { count: sinks.len(), sinks, answered: HashMap::new() }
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
        let answers = match self.count {
            1 => self.sinks.iter().map(|sink| sink.text_columns(table, &unchecked).ok()).collect(),
            _ => ask_side_by_side(&self.sinks, table, &unchecked),
        };
        let mut has_answered = answers.iter().map(Option::is_some);
        self.sinks.retain(|_| has_answered.next() == Some(true));
        let is_blind = self.sinks.len() < self.count;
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

/// `None` for each sink that fails, or takes too long. Its thread ends with the sink's own timeout.
fn ask_side_by_side(
    sinks: &[Arc<dyn Sink>],
    table: &str,
    fields: &[&Field],
) -> Vec<Option<Vec<String>>> {
    let ask = |sink: &Arc<dyn Sink>| {
        let (sink, table, (sender, answer)) = (sink.clone(), table.to_owned(), mpsc::channel());
        let fields: Vec<Field> = fields.iter().map(|&field| field.clone()).collect();
        let thread = std::thread::Builder::new().name("sink".into()).stack_size(STACK_BYTES);
        // A thread that cannot start drops its sender, which counts as no answer.
        let _ =
            thread.spawn(move || sender.send(sink.text_columns(&table, &Vec::from_iter(&fields))));
        answer
    };
    let (answers, until) = (Vec::from_iter(sinks.iter().map(ask)), Instant::now() + PATIENCE);
    let left = || until.saturating_duration_since(Instant::now());
    answers.into_iter().map(|answer| answer.recv_timeout(left()).ok()?.ok()).collect()
}
