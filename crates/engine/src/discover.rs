//! Infers and saves the schema. Moves no checkpoint and touches no sink.

use std::collections::BTreeMap;
use std::time::Instant;

use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_wal::Change;

use crate::events::{Event, Reporter};
use crate::pass::{Outcome, Pass};
use crate::pipeline::Pipeline;
use crate::privacy;
use crate::review::{report_evolution, review};
use crate::source::Visit;
use crate::stop::Stop;
use crate::unused_settings::UnusedSettings;

/// Returns whether all of the input could be read. Failures are reported as events.
pub fn discover(pipeline: &Pipeline, reporter: &Reporter, stop: &Stop) -> bool {
    let started = Instant::now();
    reporter.emit(Event::DiscoverStart);
    let mut ok = true;
    let mut fail = |error| {
        ok = false;
        reporter.emit(Event::DiscoverError(pipeline.redact(error)));
    };
    let schemas = run(pipeline, reporter, stop, &mut fail).map_err(fail).unwrap_or_default();
    for (namespace, (old, new)) in &schemas {
        let field_count = new.fields.len();
        reporter.emit(Event::NamespaceDiscovered { namespace: namespace.clone(), field_count });
        report_evolution(reporter, namespace, old, new);
        review(pipeline, reporter, namespace, old, new);
    }
    if ok && schemas.is_empty() {
        reporter.warn(format!("found no records in {}", pipeline.source.describe()));
    }
    reporter.emit(Event::DiscoverComplete {
        ok,
        namespaces_discovered: schemas.len(),
        total_fields: schemas.values().map(|(_, new)| new.fields.len()).sum(),
        elapsed_ms: started.elapsed().as_millis() as u64,
    });
    ok
}

/// Every namespace's schema, before and after.
fn run(
    pipeline: &Pipeline,
    reporter: &Reporter,
    stop: &Stop,
    fail: &mut impl FnMut(Error),
) -> Result<BTreeMap<String, (Schema, Schema)>> {
    let mut writer = pipeline.home.claim(&pipeline.name)?;
    let mut state = writer.log.state().clone();
    pipeline.recall_first_name(&state);
    pipeline.check_pins(&state)?;
    pipeline.source.recall(&state.checkpoints)?;
    privacy::note_adoption(pipeline, &state);
    privacy::survey(pipeline, &state, stop)?;
    let mut pass = Pass::open(pipeline, reporter, stop, Visit::Peek, true, &state)?;
    for moved in pass.renames(&state)?.moves {
        state.checkpoints.remove(&moved.key);
        state.checkpoints.extend(moved.to.map(|to| (moved.key, to)));
    }
    let mut found = BTreeMap::new();
    loop {
        match pass.step(&state)? {
            Outcome::Working => {}
            Outcome::Drafted { finished, .. } => found = finished.schemas,
            Outcome::Failed(error) => fail(error),
            Outcome::Ended { is_whole: true } => break,
            Outcome::Ended { is_whole: false } => {
                return Err(Error::new(
                    ErrorKind::Retry,
                    "discover was stopped, and saved nothing",
                ));
            }
        }
    }
    let has_records = !found.is_empty();
    if has_records {
        privacy::require_matches(pipeline, &state)?;
    }
    let save = |(namespace, schema)| Change::Schema { namespace, schema };
    writer.log.commit(found.into_iter().map(save).collect())?;
    UnusedSettings::after_discovery(has_records).report(
        false,
        pipeline,
        writer.log.state(),
        reporter,
    );
    pipeline.home.tidy(&mut writer.log)?;
    pipeline.home.write_state_copy(writer.log.state())?;
    let pair = |(name, new): (&String, &skippr_wal::Namespace)| {
        let old = state.namespaces.remove(name).unwrap_or_default();
        (name.clone(), (old.schema, new.schema.clone()))
    };
    Ok(writer.log.state().namespaces.iter().map(pair).collect())
}
