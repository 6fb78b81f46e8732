//! Tells a person how a schema has changed, and what in it they might not expect.

use std::collections::{BTreeMap, HashSet};

use skippr_error::suggest;
use skippr_schema::names::normalize;
use skippr_schema::{Field, Reading, Schema, Type, changes};

use crate::draft::is_lineage;
use crate::events::{Event, Reporter};
use crate::pipeline::Pipeline;
use crate::source::Object;

pub(crate) fn report_evolution(reporter: &Reporter, namespace: &str, old: &Schema, new: &Schema) {
    let changes = changes(old, new);
    if !changes.is_empty() {
        reporter.emit(Event::SchemaEvolved {
            namespace: namespace.into(),
            fields_added: changes.added,
            fields_changed: changes.retyped,
            fields_removed: changes.removed,
        });
    }
}

/// What is new in a schema.
#[derive(Default)]
pub(crate) struct Findings {
    /// As `namespace.column`.
    pub siblings: Vec<String>,
    /// One kind for each column whose reading was guessed.
    pub guesses: Vec<&'static str>,
}

pub(crate) fn review(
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
        .partitioning
        .warnings(new)
        .for_each(|warning| reporter.warn(format!("{namespace}: {warning}")));
    findings
}

fn guess_about(field: &Field, pipeline: &Pipeline) -> Option<&'static str> {
    let options = pipeline.source.read_options();
    match field.reading {
        Reading::DecimalPoint if options.decimal_separator.is_none() => Some("thousands_separator"),
        Reading::DecimalComma if options.decimal_separator.is_none() => Some("decimal_comma"),
        Reading::DayFirst if options.date_format.is_none() => Some("day_first"),
        Reading::MonthFirst if options.date_format.is_none() => Some("month_first"),
        _ => None,
    }
}

fn remark_about(field: &Field, is_guessed: bool) -> Option<String> {
    let stays_text =
        |doubt| (field.ty == Type::String).then(|| format!("stays text, since {doubt}"));
    match field.reading {
        Reading::UndecidedDate => {
            stays_text("its dates can be read day first or month first; date_format decides")
        }
        Reading::UndecidedNumber => stays_text(
            "its numbers can be read with either separator as the point; decimal_separator decides",
        ),
        Reading::DecimalPoint | Reading::DecimalComma if is_guessed => Some(format!(
            "was read as numbers like {}; decimal_separator or a pinned type overrides this",
            field.reading.example()?
        )),
        _ => None,
    }
}

/// Writers of partitioned Parquet keep a column in the folders' names alone. Said with a first load.
pub(crate) fn unread_folder_keys(
    objects: &[Object],
    schemas: &BTreeMap<String, Schema>,
) -> Option<String> {
    let new = || schemas.values().filter(|schema| !schema.is_settled());
    new().next()?;
    let is_column = |key: &str| {
        new()
            .flat_map(|schema| &schema.fields)
            .any(|field| field.name == normalize(key) || is_lineage(&field.name))
    };
    let folders = objects.first()?.key.strip_suffix(".parquet")?.split('/').rev().skip(1);
    let (key, _) =
        folders.filter_map(|folder| folder.split_once('=')).find(|(key, _)| !is_column(key))?;
    Some(format!(
        "\"{key}\" stands only in the names of folders, and is no column; `lineage: true` keeps each row's path"
    ))
}
