//! Changes to the state that a person asks for.

use std::io::Cursor;

use skippr_error::{Error, Result};
use skippr_formats::arrow::Columns;
use skippr_formats::output::{read_json_lines, write_json_lines};
use skippr_schema::{Changes, Declaration, Schema, changes, declare};
use skippr_wal::{Change, Log, Segment, TableId, random_id};

use crate::compact::write_segment;
use crate::draft::is_lineage;
use crate::home::Home;
use crate::pipeline::Pipeline;
use crate::sink::read_segment;

/// Sets the types of the declared fields. Rows in the WAL are converted, if none loses anything.
pub fn apply(
    pipeline: &Pipeline,
    namespace: &str,
    declarations: &[Declaration],
) -> Result<Changes> {
    let name = &pipeline.name;
    let mut writer = pipeline.home.claim(name)?;
    let namespaces = &writer.log.state().namespaces;
    if !namespaces.contains_key(namespace) && !namespaces.is_empty() {
        return Err(pipeline.no_namespace(namespace, writer.log.state()));
    }
    let saved = namespaces.get(namespace).cloned().unwrap_or_default();
    let schema = declare(&saved.schema, declarations)
        .map_err(|(field, fix)| Error::config(format!("cannot declare \"{field}\"")).fix(fix))?;
    let changes = changes(&saved.schema, &schema);

    if let Some(own) = changes.retyped.iter().find(|path| is_lineage(path)) {
        return Err(Error::config(format!("cannot declare \"{own}\""))
            .fix("leave it out: its type is fixed"));
    }

    let mut with_rows = Vec::new();
    saved.schema.visit(|path, field| {
        if field.loaded && changes.retyped.iter().any(|retyped| retyped == path) {
            with_rows.push(format!("\"{path}\""));
        }
    });
    let refusal = |cause: &str| {
        Error::data(format!("cannot change the type of {}", with_rows.join(", "))).cause(cause).fix(format!(
            "to load again: pin the type under `columns:`, run `skipprd reset -p {name}`, empty \
             the sink if there is one, and sync"
        ))
    };
    let mut commit = vec![Change::Schema { namespace: namespace.into(), schema: schema.clone() }];
    if !with_rows.is_empty() {
        if saved.rows.has_reached_a_sink() {
            return Err(refusal("rows with the old type have been delivered"));
        }
        for segment in saved.rows.segments.iter().filter(|segment| segment.rows > 0) {
            let lossy = refusal("a value that has landed does not fit the new type");
            let new =
                convert(segment, &saved.schema, &schema, lossy, &pipeline.home, &mut writer.log)?;
            let table = TableId::Rows(namespace.into());
            commit.push(Change::Replace { table, old: vec![segment.name.clone()], new: vec![new] });
        }
    }
    finish(&pipeline.home, &mut writer.log, commit)?;
    Ok(changes)
}

/// Prints the rows and decodes them again, so that "fits" means what it means for new input.
fn convert(
    segment: &Segment,
    old: &Schema,
    new: &Schema,
    lossy: Error,
    home: &Home,
    log: &mut Log,
) -> Result<Segment> {
    let columns = Columns::of(new);
    let batches = read_segment(segment, home.store(), old)?.flat_map(|batch| {
        let mut text = Vec::new();
        match batch.and_then(|rows| write_json_lines(&rows, &mut text).map_err(|_| lossy.clone())) {
            Ok(()) => read_json_lines(Box::new(Cursor::new(text)), old, &columns.stored)
                .map(|converted| converted.map_err(|_| lossy.clone()))
                .collect(),
            Err(error) => vec![Err(error)],
        }
    });
    write_segment(batches, &columns, home, log)
}

/// Forgets progress, schemas and the rows in the WAL. No sink is touched.
pub fn reset(pipeline: &str, home: &Home) -> Result<()> {
    let mut writer = home.claim(pipeline)?;
    finish(home, &mut writer.log, vec![Change::Begin { id: random_id()? }])?;
    writer.log.snapshot()
}

fn finish(home: &Home, log: &mut Log, changes: Vec<Change>) -> Result<()> {
    log.commit(changes)?;
    home.tidy(log)?;
    home.write_state_copy(log.state())
}
