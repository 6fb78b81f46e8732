//! Tells a person how a schema has changed, and what in it they might not expect.

use std::collections::{HashMap, HashSet};

use skippr_error::suggest;
use skippr_schema::{Changes, Field, Reading, Schema, Type, changes};

use crate::events::{Event, Reporter};
use crate::pipeline::Pipeline;

pub(crate) fn report_evolution(reporter: &Reporter, namespace: &str, old: &Schema, new: &Schema) {
    let changes = changes(old, new);
    if !changes.is_empty() {
        reporter.emit(Event::SchemaEvolved {
            namespace: namespace.into(),
            details: if old.fields.is_empty() { Vec::new() } else { details(old, new, &changes) },
            fields_added: changes.added,
            fields_changed: changes.retyped,
            fields_removed: changes.removed,
        });
    }
}

fn details(old: &Schema, new: &Schema, changes: &Changes) -> Vec<String> {
    let [old, new] = [old, new].map(|schema| {
        let mut types = HashMap::new();
        schema.visit(|path, field| _ = types.insert(path.to_owned(), &field.ty));
        types
    });
    let retyped = changes.retyped.iter().map(|path| {
        let (old, new) = (old[path], new[path]);
        let is_less_exact = matches!((old, new), (Type::Decimal { .. }, Type::Double));
        let verb = if old.widens_to(new) && !is_less_exact { "widened" } else { "changed" };
        format!("{verb} {path}: {old} -> {new}")
    });
    let added = changes.added.iter().map(|path| format!("added {path}: {}", new[path]));
    retyped
        .chain(added)
        .chain(changes.removed.iter().map(|path| format!("removed {path}")))
        .collect()
}

/// What is new in a schema.
#[derive(Default)]
pub(crate) struct Findings {
    /// As `namespace.column`.
    pub siblings: Vec<String>,
    /// One kind for each column whose reading was guessed.
    pub guesses: Vec<&'static str>,
}

pub(crate) fn warn_of_new_columns(
    pipeline: &Pipeline,
    reporter: &Reporter,
    namespace: &str,
    old: &Schema,
    new: &Schema,
) -> Findings {
    let (mut loaded, mut paths, mut findings) = (HashSet::new(), Vec::new(), Findings::default());
    let own_pins = pipeline.pins_under(Some(namespace));
    let mut unused_pins = if old.is_settled() { Vec::new() } else { own_pins.to_vec() };
    old.visit(|path, field| loaded.extend(field.loaded.then(|| path.to_owned())));
    new.visit(|path, field| {
        unused_pins.retain(|pin| !pin.names(path, field));
        paths.push(path.to_owned());
        if loaded.contains(path) {
            return;
        }
        let guess = guess_about(field, pipeline);
        findings.guesses.extend(guess);
        if let Some(remark) = remark_about(field, guess.is_some()) {
            reporter.warn(format!("{namespace}: \"{path}\" {remark}"));
        }
        if let Some(main) = &field.sibling_of {
            let parent = &path[..path.len() - field.name.len()];
            findings.siblings.push(format!("{namespace}.{path}"));
            reporter.warn(format!(
                "{namespace}: values that do not fit the type of \"{parent}{main}\" go to \"{path}\""
            ));
        }
    });
    for pin in unused_pins {
        let nearest = suggest(&pin.field, &paths);
        reporter.warn(format!("{namespace} has no field \"{}\" to pin; {nearest}", pin.field));
    }
    pipeline
        .transforms
        .of(namespace)
        .partitioning
        .warnings(new, pipeline.keeps_files())
        .for_each(|warning| reporter.warn(format!("{namespace}: {warning}")));
    findings
}

fn guess_about(field: &Field, pipeline: &Pipeline) -> Option<&'static str> {
    let options = pipeline.source.read_options();
    match field.reading {
        _ if field.ty == Type::String => None,
        Reading::DecimalPoint if options.decimal_separator.is_none() => Some("thousands_separator"),
        Reading::DecimalComma if options.decimal_separator.is_none() => Some("decimal_comma"),
        Reading::DayFirst if options.date_format.is_none() => Some("day_first"),
        Reading::MonthFirst if options.date_format.is_none() => Some("month_first"),
        _ => None,
    }
}

fn remark_about(field: &Field, is_guessed: bool) -> Option<String> {
    match field.reading {
        Reading::DecimalPoint | Reading::DecimalComma if is_guessed => Some(format!(
            "was read as numbers like {}; decimal_separator or a pinned type overrides this",
            field.reading.example()?
        )),
        reading => reading
            .doubt()
            .filter(|_| field.ty == Type::String)
            .map(|doubt| format!("stays text, since {doubt}")),
    }
}
