//! The protocol's one critical step: segments, then the commit. Only then may a source be told.

use std::collections::BTreeMap;
use std::fs::File;

use skippr_error::{Context, Result};
use skippr_schema::Schema;
use skippr_wal::{Change, Durable, Log, State, conflict};
use tempfile::NamedTempFile;

use crate::draft::{Finished, Tally};
use crate::events::{Event, Reporter};
use crate::pass::Pass;
use crate::pipeline::Pipeline;
use crate::privacy;
use crate::replace::Replacing;
use crate::review::{report_evolution, review};

pub(crate) struct Committed {
    pub durable: Durable,
    pub tally: Tally,
    pub siblings: Vec<String>,
    /// It has settled some namespace's types.
    pub is_first_load: bool,
}

/// A namespace, with its schema before and after.
type Evolved = (String, Option<Schema>, Schema);

pub(crate) fn commit(
    finished: Finished,
    replacing: &mut Replacing,
    pass: &Pass,
    pipeline: &Pipeline,
    reporter: &Reporter,
    log: &mut Log,
) -> Result<Committed> {
    let Finished { mut schemas, bases, moves, files, written } = finished;
    let mut tally = written.tally;
    let privacy = privacy::before_commit(pipeline, log.state(), &tally)?;
    schemas.retain(|namespace, _| tally.rows.contains_key(namespace));
    replacing.has_dead_letters |= !tally.dead_letters.is_empty();
    let deletions = replacing.before_rows(&schemas, files, pipeline, log)?;
    let evolved = evolution(schemas, bases, log.state())?;
    let save = |(namespace, _, schema): &Evolved| Change::Schema {
        namespace: namespace.clone(),
        schema: schema.clone(),
    };
    let mut changes: Vec<Change> =
        evolved.iter().map(save).chain(deletions).chain(privacy).collect();
    for (table, part) in written.files {
        let file = File::open(&part.path).context(|| pipeline.home.write_failure())?;
        let segment = log.put_segment(NamedTempFile::from_parts(file, part.path), part.rows)?;
        changes.push(Change::Append { table, segment });
    }
    changes.extend(moves.into_iter().map(Change::Move));
    let durable = log.commit_if(changes, |state| pass.is_still_new(state))?;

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

/// Rows that changed no schema fit whatever another worker has added to it. Others must be decoded again.
fn evolution(
    schemas: BTreeMap<String, Schema>,
    mut bases: BTreeMap<String, Option<Schema>>,
    state: &State,
) -> Result<Vec<Evolved>> {
    let mut evolved = Vec::new();
    for (namespace, schema) in schemas {
        let (base, schema) = (bases.remove(&namespace).flatten(), schema.settled());
        let current = state.namespaces.get(&namespace).map(|saved| &saved.schema);
        if [base.as_ref(), current].contains(&Some(&schema)) {
            continue;
        }
        if current != base.as_ref() {
            return Err(conflict());
        }
        evolved.push((namespace, base, schema));
    }
    Ok(evolved)
}

/// Returns the new sibling columns.
fn report(
    evolved: Vec<Evolved>,
    tally: &mut Tally,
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
        let findings = review(pipeline, reporter, &namespace, &old, &new);
        siblings.extend(findings.siblings);
        findings.guesses.into_iter().for_each(|kind| *tally.guesses.entry(kind).or_default() += 1);
    }
    siblings
}
