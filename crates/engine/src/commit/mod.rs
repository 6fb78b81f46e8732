//! The protocol's one critical step: segments, then the commit. Only then may a source be told.

mod empty_tables;
mod replace;
mod retried;
mod schema_warnings;

use std::collections::BTreeMap;
use std::fs::File;

use skippr_connector::SourceReader;
use skippr_error::{Context, Error, Result};
use skippr_schema::Schema;
use skippr_wal::{Change, CheckpointUpdates, Durable, FORGOTTEN_INPUT, Segment, State, TableId};
use tempfile::NamedTempFile;

use crate::committer::{Committer, Staging};
use crate::decode::{Contents, Decoded, Part};
use crate::events::{Event, Reporter};
use crate::pipeline::Pipeline;
use crate::privacy;
use crate::scan::ReadyCommit;
use crate::tally::IngestCounts;
use empty_tables::EmptyTables;
pub(crate) use replace::ReplacedNamespaces;
pub(crate) use retried::commit_retried;
pub(crate) use schema_warnings::{report_evolution, warn_of_new_columns};

pub(crate) struct Committed {
    pub durable: Durable,
    pub tally: IngestCounts,
    pub siblings: Vec<String>,
    /// It has settled some namespace's types.
    pub is_first_load: bool,
}

/// A namespace, with its schema before and after.
type Evolved = (String, Option<Schema>, Schema);

pub(crate) fn commit(
    ready: ReadyCommit,
    replacing: &mut ReplacedNamespaces,
    reader: &dyn SourceReader,
    pipeline: &Pipeline,
    reporter: &Reporter,
    committer: &Committer,
) -> Result<Committed> {
    let ReadyCommit { decoded, boundary, checkpoints, .. } = ready;
    let Decoded { mut schemas, without_records, bases, files, mut tally } = decoded;
    let privacy = committer.read(|state| privacy::before_commit(pipeline, state, &tally))??;
    let hashing = committer.read(|state| privacy::check_key_hashing(pipeline, state, &tally))??;
    let empty =
        committer.read(|state| EmptyTables::find(&without_records, &schemas, state, pipeline))?;
    let has_file = |name: &String| {
        files
            .iter()
            .any(|(table, _)| matches!(table, TableId::Rows(namespace) if namespace == name))
    };
    schemas.retain(|name, _| has_file(name) || empty.to_save.contains(name));
    for (name, schema) in &mut schemas {
        let was_settled = bases.get(name).and_then(Option::as_ref).is_some_and(Schema::is_settled);
        if was_settled || !without_records.contains(name) {
            *schema = std::mem::take(schema).settled();
        }
    }
    replacing.has_dead_letters |= !tally.dead_letters.is_empty();

    let staging = committer.stage();
    let loaded = tally.rows.keys().chain(&empty.to_load);
    let mut changes = replacing.before_rows(loaded, &boundary, &staging)?;
    for name in empty.to_load {
        changes.push(Change::Append { table: TableId::Rows(name), segment: staging.empty()? });
    }
    for queue in empty.queues_to_load {
        changes.push(Change::AppendTo { queue, segment: staging.empty()? });
    }
    changes.extend(privacy.into_iter().chain(hashing));
    changes.extend(forgotten_inputs(&checkpoints));
    changes.extend(appends(files, &staging, pipeline)?);
    changes.extend((!checkpoints.is_empty()).then_some(Change::Checkpoints(checkpoints)));
    changes.extend(boundary.message_ids.into_iter().map(Change::MessageIds));
    let is_still_new = |state: &State| reader.is_still_new(state);
    let (durable, evolved) =
        commit_with_schemas(schemas, bases, changes, &tally, &is_still_new, committer)?;

    let is_first_load =
        evolved.iter().any(|(_, old, _)| !old.as_ref().is_some_and(Schema::is_settled));
    let siblings = report(evolved, &mut tally, pipeline, reporter);
    if let Some(first) = &tally.first_dead_letter {
        reporter.warn(match tally.dead_letters.values().sum::<u64>() {
            1 => format!("1 record is a dead letter: {first}"),
            count => format!("{count} records are dead letters; the first is {first}"),
        });
    }
    if !tally.rows.is_empty() {
        log::info!("{}: committed {} rows", pipeline.name, tally.rows.values().sum::<u64>());
    }
    Ok(Committed { durable, tally, siblings, is_first_load })
}

/// Makes the files durable as segments.
fn appends(
    files: Vec<(TableId, Part)>,
    staging: &Staging,
    pipeline: &Pipeline,
) -> Result<Vec<Change>> {
    let append = |(table, Part { path, contents })| {
        let Contents { rows, has_changes, bookkeeping, inputs, .. } = contents;
        let file = File::open(&path).context(|| pipeline.storage.scratch().write_failure())?;
        let stored = staging.put(NamedTempFile::from_parts(file, path), rows)?;
        Ok(Change::Append {
            table,
            segment: Segment { has_changes, bookkeeping, inputs, ..stored },
        })
    };
    files.into_iter().map(append).collect()
}

/// `is_still_new` is asked only where other workers may have committed meanwhile.
fn commit_with_schemas(
    schemas: BTreeMap<String, Schema>,
    bases: BTreeMap<String, Option<Schema>>,
    changes: Vec<Change>,
    tally: &IngestCounts,
    is_still_new: &dyn Fn(&State) -> bool,
    committer: &Committer,
) -> Result<(Durable, Vec<Evolved>)> {
    committer.with_log(|log| {
        let evolved = evolution(schemas, bases, log.state())?;
        let save = |(namespace, _, schema): &Evolved| Change::Schema {
            namespace: namespace.clone(),
            schema: schema.clone(),
        };
        let is_alone = log.worker().is_none();
        let changes = evolved.iter().map(save).chain(changes).collect();
        let holds = |state: &State| is_alone || is_still_new(state);
        Ok((committer.commit_to(log, changes, &tally.by_table, holds)?, evolved))
    })
}

/// The rows of an input that loses its checkpoint must not pass for those of a later one of its name.
fn forgotten_inputs(checkpoints: &CheckpointUpdates) -> Option<Change> {
    let gone = checkpoints.iter().filter(|update| update.to.is_none());
    let renames: Vec<_> = gone.map(|update| (update.key, FORGOTTEN_INPUT.into())).collect();
    (!renames.is_empty()).then_some(Change::RenameInputs(renames))
}

/// Rows that changed no schema fit whatever another worker has added to it. Others must be decoded again.
fn evolution(
    schemas: BTreeMap<String, Schema>,
    mut bases: BTreeMap<String, Option<Schema>>,
    state: &State,
) -> Result<Vec<Evolved>> {
    let mut evolved = Vec::new();
    for (namespace, schema) in schemas {
        let base = bases.remove(&namespace).flatten();
        let current = state.namespaces.get(&namespace).map(|saved| &saved.schema);
        if [base.as_ref(), current].contains(&Some(&schema)) {
            continue;
        }
        if current != base.as_ref() {
            return Err(Error::conflict());
        }
        evolved.push((namespace, base, schema));
    }
    Ok(evolved)
}

/// Returns the new sibling columns.
fn report(
    evolved: Vec<Evolved>,
    tally: &mut IngestCounts,
    pipeline: &Pipeline,
    reporter: &Reporter,
) -> Vec<String> {
    let mut siblings = Vec::new();
    for (namespace, old, new) in evolved {
        if old.is_none() {
            reporter.emit(Event::NamespaceDiscovered {
                namespace: namespace.clone(),
                field_count: new.fields.len(),
            });
        }
        let old = old.unwrap_or_default();
        report_evolution(reporter, &namespace, &old, &new);
        let findings = warn_of_new_columns(pipeline, reporter, &namespace, &old, &new);
        siblings.extend(findings.siblings);
        findings.guesses.into_iter().for_each(|kind| *tally.guesses.entry(kind).or_default() += 1);
    }
    siblings
}
