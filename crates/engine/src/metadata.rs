//! Changes to the state that a person asks for.

use std::io::Cursor;

use skippr_columnar::print::write_json_lines;
use skippr_connector::lineage::is_lineage;
use skippr_connector::{LogView, read_segment};
use skippr_decode::read_back;
use skippr_error::{Error, Result};
use skippr_schema::{Changes, Declaration, Schema, changes, declare};
use skippr_wal::{Change, Log, Segment, Store, TableQueue, random_id};

use crate::committer::{Committer, SegmentColumns, Staging};
use crate::pipeline::Pipeline;
use crate::storage::PipelineStorage;

/// Sets the types of the declared fields. Rows in the WAL are converted, if none loses anything.
pub fn apply(
    pipeline: &Pipeline,
    namespace: &str,
    declarations: &[Declaration],
) -> Result<Changes> {
    let name = &pipeline.name;
    let committer = Committer::claim(&pipeline.storage, name)?;
    let state = committer.state().clone();
    let namespaces = &state.namespaces;
    if !namespaces.contains_key(namespace) && !namespaces.is_empty() {
        return Err(pipeline.no_namespace(namespace, &state));
    }
    let saved = namespaces.get(namespace).cloned().unwrap_or_default();
    let schema = declare(&saved.schema, declarations)
        .map_err(|(field, fix)| Error::config(format!("cannot declare \"{field}\"")).fix(fix))?;
    let changes = changes(&saved.schema, &schema);

    if let Some(path) = changes.retyped.iter().find(|path| is_lineage(path)) {
        return Err(Error::config(format!("cannot declare \"{path}\""))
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
    let staging = committer.stage();
    let mut commit = vec![Change::Schema { namespace: namespace.into(), schema: schema.clone() }];
    if !with_rows.is_empty() {
        if saved.queues().any(TableQueue::has_reached_a_sink) {
            return Err(refusal("rows with the old type have been delivered"));
        }
        let lossy = refusal("a value that has landed does not fit the new type");
        // The new segments must have the ids that the commit will give the fields.
        let mut numbered = schema;
        numbered.number_fields(&saved.schema);
        for (id, queue) in state.queues().filter(|(id, _)| id.namespace() == Some(namespace)) {
            for old in queue.segments.iter().filter(|segment| segment.rows > 0) {
                let new = convert(
                    old,
                    [&saved.schema, &numbered],
                    &lossy,
                    pipeline.storage.store(),
                    &staging,
                )?;
                commit.push(Change::Replace {
                    queue: id.clone(),
                    old: vec![old.name.clone()],
                    new: vec![new],
                });
            }
        }
    }
    committer.commit(commit)?;
    drop(staging);
    committer.tidy()?;
    committer.write_state_copy().map(|()| changes)
}

/// Prints the rows and decodes them again, so that "fits" means what it means for new input.
fn convert(
    segment: &Segment,
    old_and_new: [&Schema; 2],
    lossy: &Error,
    store: &dyn Store,
    staging: &Staging,
) -> Result<Segment> {
    let [old, new] = old_and_new.map(|schema| SegmentColumns::of(schema, segment.has_changes));
    let batches = read_segment(segment, store, &old.schema)?.flat_map(|batch| {
        let mut text = Vec::new();
        match batch.and_then(|rows| write_json_lines(&rows, &mut text).map_err(|_| lossy.clone())) {
            Ok(()) => read_back::json_lines(Box::new(Cursor::new(text)), &old.schema, &new.schema)
                .map(|converted| converted.map_err(|_| lossy.clone()))
                .collect(),
            Err(error) => vec![Err(error)],
        }
    });
    staging
        .write(batches, &new)
        .map(|converted| Segment { inputs: segment.inputs.clone(), ..converted })
}

/// Forgets progress, schemas and the rows in the WAL. No sink is touched.
pub fn reset(pipeline: &str, storage: &PipelineStorage) -> Result<()> {
    let committer = Committer::claim(storage, pipeline)?;
    committer.commit(vec![Change::Begin { id: random_id()? }])?;
    committer.tidy()?;
    committer.write_state_copy()?;
    committer.with_log(Log::snapshot)
}
