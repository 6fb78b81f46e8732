//! Warns of settings that apply to nothing: a namespace's entry, a pin, or a transform's path.
//!
//! A commit may hold only one of many tables, so these are judged once the whole source has been read.

use std::collections::HashSet;

use skippr_error::{is_misspelling, suggest};
use skippr_wal::State;

use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::privacy;

/// Says each warning once in a run.
#[derive(Default)]
pub(crate) struct UnusedSettings {
    /// Records have been read since the last report.
    pub has_records: bool,
    /// Some of them were the first of their namespace.
    pub has_first_load: bool,
    reported: HashSet<String>,
}

impl UnusedSettings {
    pub fn after_discovery(has_records: bool) -> Self {
        Self { has_records, has_first_load: has_records, reported: HashSet::new() }
    }

    /// `has_read_all` if no part of the source is unread, or left to another worker or a later call.
    pub fn report(
        &mut self,
        has_read_all: bool,
        pipeline: &Pipeline,
        state: &State,
        reporter: &Reporter,
    ) {
        let mut warnings = Vec::new();
        if std::mem::take(&mut self.has_records) {
            warnings.extend(pipeline.transforms.warnings());
            warnings.extend(privacy::idle_entries(has_read_all, pipeline, state));
        }
        warnings.extend(privacy::warnings(pipeline, state));
        if std::mem::take(&mut self.has_first_load) {
            warnings.extend(unused_entries(has_read_all, pipeline, state));
            warnings.extend(unused_pins(pipeline, state));
        }
        // The hint after the semicolon may change as more is read.
        let is_new = |warning: &String| self.reported.insert(warning.split("; ").take(1).collect());
        warnings.into_iter().filter(is_new).for_each(|warning| reporter.warn(warning));
    }
}

/// About entries under `namespaces`.
fn unused_entries(has_read_all: bool, pipeline: &Pipeline, state: &State) -> Vec<String> {
    let names_its_tables =
        pipeline.source.capabilities().declares_tables && !pipeline.sorts_records();
    let entries: Vec<&String> = pipeline.namespace_entries().collect();
    let warning = |entry: &&String| {
        let is_table = names_its_tables && pipeline.source.covers(entry);
        if is_table || state.namespaces.contains_key(*entry) {
            return None;
        }
        // While its records may yet come, only a like name with no entry of its own shows a mistake.
        let mut without_entry = state.namespaces.keys().filter(|name| !entries.contains(name));
        let meant = without_entry.find(|name| is_misspelling(entry, name));
        (meant.is_some() || has_read_all || names_its_tables).then(|| {
            let nearest = suggest(entry, state.namespaces.keys());
            format!("`namespaces` has settings for \"{entry}\", which has had no record; {nearest}")
        })
    };
    entries.iter().filter_map(warning).collect()
}

/// About the pins of the whole pipeline. One namespace that has the field is enough.
fn unused_pins(pipeline: &Pipeline, state: &State) -> Vec<String> {
    let (mut unused, mut paths) = (pipeline.pins_under(None).to_vec(), Vec::new());
    for namespace in state.namespaces.values() {
        namespace.schema.visit(|path, field| {
            unused.retain(|pin| !pin.names(path, field));
            paths.push(path.to_owned());
        });
    }
    let warning = |field: &str| {
        format!("{} has no field \"{field}\" to pin; {}", pipeline.name, suggest(field, &paths))
    };
    unused.iter().map(|pin| warning(&pin.field)).collect()
}
