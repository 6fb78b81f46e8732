//! The verbs that show or change a pipeline's state: `metadata`, `schema` and `reset`.

use std::io;
use std::path::Path;

use serde_json::{Value, json};
use skippr_engine::{Reporter, SyncOptions};
use skippr_error::{Context, Error, Result};
use skippr_schema::{Declaration, Field, Type};
use skippr_wal::{State, TableQueue};

use crate::args::{self, Choice};
use crate::global::Global;
use crate::screen;
use crate::terminal::{self, count, printable};

pub fn show(global: &Global, choice: &Choice) -> Result<()> {
    let project = global.project()?;
    let pipeline = choice.one(&project)?;
    let state = project.storage(pipeline)?.state()?;
    let namespaces = state.namespaces.iter().map(|(name, namespace)| {
        let fields: Vec<_> = namespace.schema.fields.iter().map(Declaration::from).collect();
        json!({"namespace": name, "fields": fields})
    });
    let namespaces: Vec<Value> = namespaces.collect();
    terminal::line(format!(
        "{:#}",
        json!({"ok": true, "pipeline": pipeline, "namespaces": namespaces})
    ))
}

pub fn apply(global: &Global, args: &args::Apply) -> Result<()> {
    let project = global.project()?;
    let pipeline = project.pipeline(args.choice.one(&project)?)?;
    let text = match args.schema.as_deref() {
        None => args.schema_json.clone().unwrap_or_default(),
        Some(path) if path == Path::new("-") => {
            io::read_to_string(io::stdin()).context(|| "cannot read stdin")?
        }
        Some(path) => {
            std::fs::read_to_string(path).context(|| format!("cannot read {}", path.display()))?
        }
    };
    let declarations =
        serde_json::from_str(text.trim_start_matches('\u{FEFF}')).and_then(|json: Value| {
            let mut shown = json["namespaces"].as_array().into_iter().flatten();
            let table = shown.find(|table| table["namespace"] == *args.namespace).unwrap_or(&json);
            serde_json::from_value(table.get("fields").unwrap_or(table).clone())
        });
    let declarations: Vec<Declaration> = declarations.map_err(|error| {
        Error::data("the schema is not a list of fields")
            .cause(error)
            .fix(r#"write {"fields": [{"name": "amount", "field_type": "decimal(18,2)"}]}"#)
    })?;
    let had_fields = pipeline.storage.state()?.namespaces.contains_key(&args.namespace);
    let reporter = Reporter::new(&pipeline.name, |_, event| screen::note_aside(event));
    let changes = skippr_engine::apply(
        &pipeline,
        &args.namespace,
        &declarations,
        &SyncOptions::default(),
        &reporter,
    )?;
    if had_fields && !changes.added.is_empty() {
        terminal::note(format!(
            "warning: no record has had {}; `skipprd schema` shows the names in use",
            changes.added.join(", ")
        ));
    }
    let outcome = json!({
        "ok": true,
        "pipeline": pipeline.name,
        "namespace": args.namespace,
        "fields_added": changes.added,
        "fields_changed": changes.retyped,
    });
    terminal::line(outcome.to_string())
}

pub fn schema(global: &Global, choice: &Choice) -> Result<()> {
    let project = global.project()?;
    let pipeline = choice.one(&project)?;
    let state = project.storage(pipeline)?.state()?;
    if state.namespaces.is_empty() {
        terminal::note(format!("No schema yet. Run `skipprd discover -p {pipeline}`."));
    }
    for (name, namespace) in &state.namespaces {
        terminal::text(name)?;
        tree(&namespace.schema.fields, "")?;
    }
    Ok(())
}

pub fn tree(fields: &[Field], indent: &str) -> Result<()> {
    for (index, field) in fields.iter().enumerate() {
        let (branch, below) =
            if index + 1 == fields.len() { ("└─", "   ") } else { ("├─", "│  ") };
        let notes = notes_on(field);
        let notes =
            if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
        terminal::text(format!("{indent}{branch} {}: {}{notes}", field.name, field.ty))?;
        tree(field.ty.fields(), &format!("{indent}{below}"))?;
    }
    Ok(())
}

/// What a person should know of a field beside its type.
pub fn notes_on(field: &Field) -> Vec<String> {
    let respelled = field.keys.iter().filter(|key| key.text != field.name);
    let mut notes: Vec<String> = respelled.map(|key| format!("from \"{}\"", key.text)).collect();
    notes.extend(field.sibling_of.iter().map(|main| format!("what does not fit {main}")));
    notes.extend(
        field
            .reading
            .example()
            .filter(|_| field.ty != Type::String)
            .map(|like| format!("written like {like}")),
    );
    notes.extend(field.currency.iter().map(|sign| format!("in {sign}")));
    notes.extend(field.pinned.then(|| "pinned".into()));
    notes
}

/// Of each table, the queue that has the most counts.
pub fn sum(state: &State, rows: fn(&TableQueue) -> u64) -> u64 {
    state.namespaces.values().filter_map(|namespace| namespace.queues().map(rows).max()).sum()
}

pub fn reset(global: &Global, args: &args::Reset) -> Result<bool> {
    let project = global.project()?;
    let state = project.storage(&args.pipeline)?.state()?;
    terminal::note(format!("Resetting \"{}\" loses:", args.pipeline));
    for loss in [
        format!("the schema of {}", count(state.namespaces.len() as u64, "namespace")),
        format!("the progress through {}", count(state.checkpoints.len() as u64, "input")),
        format!("{} that only the WAL holds", count(sum(&state, TableQueue::rows_in_wal), "row")),
        count(state.dead_letters.rows_in_wal() + state.withheld.rows(), "dead letter"),
    ] {
        terminal::note(format!("  - {loss}"));
    }
    if let Some(server) = state.followed_server.as_ref().filter(|_| !args.offline) {
        terminal::note(format!("  - the log of changes that {server} keeps for it"));
    }
    for sink in state.sinks().filter_map(|(id, _)| state.destinations.get(&id)) {
        terminal::note(format!("The rows in {sink} stay as they are."));
    }
    if !args.yes && !terminal::confirm("reset")? {
        terminal::note("Nothing was changed.");
        return Ok(false);
    }
    project.reset(&args.pipeline, args.offline)?.into_iter().try_for_each(terminal::text)?;
    terminal::line(format!("Reset \"{}\".", printable(&args.pipeline))).map(|()| true)
}
