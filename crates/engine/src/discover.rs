//! Infers and saves the schema. Moves no checkpoint and touches no sink.

use std::collections::BTreeMap;

use skippr_connector::{LogView, ReadMode, Stop};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_wal::{Change, Namespace};

use crate::commit::{report_evolution, warn_of_new_columns};
use crate::committer::Committer;
use crate::events::{Event, Reporter};
use crate::pipeline::Pipeline;
use crate::privacy;
use crate::reload::NewTypes;
use crate::scan::{DryScan, Step};
use crate::unused_settings::UnusedSettings;

/// Returns whether all of the input could be read. Failures are reported as events.
pub fn discover(pipeline: &Pipeline, reporter: &Reporter, stop: &Stop) -> bool {
    let started = pipeline.clock.now();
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
        warn_of_new_columns(pipeline, reporter, namespace, old, new);
    }
    if ok && schemas.is_empty() {
        reporter.warn(format!("found no records in {}", pipeline.source.describe()));
    }
    reporter.emit(Event::DiscoverComplete {
        ok,
        namespaces_discovered: schemas.len(),
        total_fields: schemas.values().map(|(_, new)| new.fields.len()).sum(),
        elapsed_ms: (pipeline.clock.now() - started).as_millis() as u64,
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
    let committer = Committer::claim(&pipeline.storage, &pipeline.name)?;
    let mut before = committer.state().clone();
    pipeline.recall_first_name(&before);
    pipeline.check_pins(&before)?;
    pipeline.source.recall(&before.checkpoints)?;
    privacy::note_adoption(pipeline, &before);
    privacy::survey(pipeline, &before, stop)?;
    let context = pipeline.read_context(ReadMode::Sample, stop, true);
    let mut scan = DryScan::open(pipeline, reporter, &context, before.clone())?;
    // It looks at as much as a first load would.
    let found = loop {
        match scan.step()? {
            Step::Ready(ready) if ready.has_data => break ready.decoded.schemas,
            Step::Failed(error) => fail(error),
            Step::Ended { is_whole: true } => break BTreeMap::new(),
            Step::Ended { is_whole: false } => {
                return Err(Error::new(
                    ErrorKind::Retry,
                    "discover was stopped, and saved nothing",
                ));
            }
            Step::Working | Step::Ready(_) | Step::Aborted | Step::Restarted => {}
        }
    };
    let has_records = !found.is_empty();
    if has_records {
        privacy::require_matches(pipeline, &before, found.keys())?;
    }
    let save = |(namespace, mut schema): (String, Schema)| {
        if let Some(Namespace { schema: old, .. }) = before.namespaces.get(&namespace)
            && let Some(types) = NewTypes::between(old, &schema)
        {
            schema = types.withheld_from(&schema, old);
        }
        Change::Schema { namespace, schema }
    };
    committer.commit(found.into_iter().map(save).collect())?;
    committer.tidy()?;
    committer.write_state_copy()?;
    let after = committer.state();
    UnusedSettings::after_discovery(has_records).report(false, pipeline, &after, reporter);
    let pair = |(name, new): (&String, &Namespace)| {
        let old = before.namespaces.remove(name).unwrap_or_default();
        (name.clone(), (old.schema, new.schema.clone()))
    };
    Ok(after.namespaces.iter().map(pair).collect())
}
