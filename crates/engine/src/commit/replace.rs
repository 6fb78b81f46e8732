//! What `replace` and `replace_file` ask of a scan of the source.
//!
//! Under `replace`, the rows of one scan are a *generation*. They wait in the WAL until the scan has
//! read them all, and then take the place of the table's rows in one load.

use std::collections::BTreeSet;

use skippr_connector::{Boundary, Input, LogView, WriteMode};
use skippr_error::{Error, Result};
use skippr_wal::{Change, Replaced, TableId, TableQueue};

use crate::committer::{Committer, Staging};
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::scan::IncompleteNamespaces;

/// The namespaces whose new generation one scan has begun.
pub(crate) struct ReplacedNamespaces<'a> {
    pipeline: &'a Pipeline,
    committer: &'a Committer<'a>,
    begun: BTreeSet<String>,
    with_rows: BTreeSet<String>,
    pub has_dead_letters: bool,
}

impl<'a> ReplacedNamespaces<'a> {
    /// Rows that still wait to replace others are about to be read again, perhaps corrected.
    pub fn start(pipeline: &'a Pipeline, committer: &'a Committer) -> Result<Self> {
        let (begun, with_rows) = Default::default();
        let mut replacing = Self { pipeline, committer, begun, with_rows, has_dead_letters: false };
        let (staging, mut changes) = (committer.stage(), Vec::new());
        for name in replacing.loaded(&WriteMode::Replace) {
            let has_waiting_rows = committer.state().namespaces[&name]
                .queues()
                .any(|queue| !queue.segments.is_empty());
            if has_waiting_rows
                && pipeline.source.capabilities().can_reread
                && !pipeline.keeps_files()
            {
                changes.extend(replacing.begin(&name, &staging)?);
            }
        }
        committer.commit(changes).map(|_| replacing)
    }

    /// What must stand in the log before a commit's rows.
    pub fn before_rows<'n>(
        &mut self,
        with_rows: impl Iterator<Item = &'n String>,
        boundary: &Boundary,
        staging: &Staging,
    ) -> Result<Vec<Change>> {
        let (pipeline, mut changes) = (self.pipeline, Vec::new());
        for name in with_rows.filter(|name| pipeline.modes.of(name) == WriteMode::Replace) {
            changes.extend(self.begin(name, staging)?);
            self.with_rows.insert(name.clone());
        }
        let (mirrors, renames) = (self.loaded(&WriteMode::ReplaceFile), &boundary.renamed_inputs);
        let append = |name: &String, replaced| {
            let table = TableId::Rows(name.clone());
            staging.marker(replaced).map(|segment| Change::Append { table, segment })
        };
        // A dead letter of a version that is replaced must not land any more.
        let supersede = |names: Vec<String>| {
            (pipeline.modes.has(&WriteMode::ReplaceFile) && !names.is_empty())
                .then_some(Change::SupersedeLetters(names))
        };
        // Renames go first, since an input of these rows may have taken a name that another gives up.
        if !renames.is_empty() {
            // Rows are replaced by the name of their file, so they must follow it to its new one.
            for name in &mirrors {
                changes.push(append(name, Replaced::Moved(renames.clone()))?);
            }
            let vacated: BTreeSet<&String> = renames.iter().map(|(old, _)| old).collect();
            let taken = renames.iter().map(|(_, new)| new).filter(|new| !vacated.contains(new));
            changes.extend(supersede(taken.cloned().collect()));
            changes.push(Change::RenameInputs(renames.clone()));
        }
        let rewritten = boundary.rewritten_inputs.iter().map(|input| input.name.clone());
        changes.extend(supersede(rewritten.collect()));
        for name in &mirrors {
            let feeds_it = |input: &&Input| pipeline.sorts_records() || input.namespace == *name;
            let rewritten = boundary.rewritten_inputs.iter().map(|input| &**input).filter(feeds_it);
            let files: Vec<String> = rewritten.map(|input| input.name.clone()).collect();
            if !files.is_empty() {
                changes.push(append(name, Replaced::Files(files))?);
            }
        }
        Ok(changes)
    }

    /// Lets each new generation go to the sinks, once the scan has come to its end. A namespace that
    /// had no record is replaced by no rows. Returns those that keep their old rows, with any failure
    /// that has not been reported yet.
    pub fn seal(
        mut self,
        incomplete: &IncompleteNamespaces,
        may_shrink: bool,
        reporter: &Reporter,
    ) -> Result<Vec<(String, Option<Error>)>> {
        let (pipeline, committer) = (self.pipeline, self.committer);
        let (staging, mut changes, mut kept) = (committer.stage(), Vec::new(), Vec::new());
        for name in self.loaded(&WriteMode::Replace) {
            let has_rows = self.with_rows.contains(&name);
            if incomplete.all || incomplete.namespaces.contains(&name) {
                reporter.warn(format!(
                    "not all input of {name} was read, so its rows stay as they were"
                ));
                kept.push((name, None));
                continue;
            }
            let refusal = if !has_rows && self.has_dead_letters {
                let what = format!("no record of {name} could land, so its rows were not replaced");
                Some(
                    Error::data(what).fix(format!(
                        "see why with `skipprd df -p {} --deadletters`",
                        pipeline.name
                    )),
                )
            } else if may_shrink || pipeline.source.capabilities().is_consistent {
                None
            } else {
                committer.state().namespaces[&name]
                    .queues()
                    .find_map(|queue| shrinkage(&name, queue, has_rows))
            };
            if refusal.is_some() {
                kept.push((name, refusal));
                continue;
            }
            if !has_rows {
                reporter.warn(format!(
                    "the source has no record of {name}, so `replace` leaves its table empty"
                ));
            }
            changes.extend(self.begin(&name, &staging)?);
            changes.push(Change::Seal { table: TableId::Rows(name) });
        }
        committer.commit(changes).map(|_| kept)
    }

    fn begin(&mut self, name: &str, staging: &Staging) -> Result<Option<Change>> {
        let table = TableId::Rows(name.into());
        // The WAL may have the only whole copy of the old rows, as when a lake has half of a load.
        let start_over = |segment| match self.pipeline.keeps_files() {
            true => Change::OpenGeneration { table, segment },
            false => Change::StartOver { table, segment },
        };
        self.begun
            .insert(name.into())
            .then(|| staging.marker(Replaced::All).map(start_over))
            .transpose()
    }

    /// The namespaces in this mode that have had rows.
    fn loaded(&self, mode: &WriteMode) -> Vec<String> {
        let (pipeline, state) = (self.pipeline, self.committer.state());
        let has_rows = |queue: &TableQueue| queue.finished_loads > 0 || !queue.segments.is_empty();
        let chosen = state.namespaces.iter().filter(|(name, namespace)| {
            pipeline.modes.of(name) == *mode
                && namespace.queues().any(has_rows)
                // A table that was created empty has nothing to lose.
                && (namespace.schema.is_settled() || namespace.rows.is_unsealed)
                && (pipeline.sorts_records() || pipeline.source.covers(name))
        });
        chosen.map(|(name, _)| name.clone()).collect()
    }
}

/// The refusal of a generation that would take the place of over twice its rows.
fn shrinkage(name: &str, queue: &TableQueue, has_rows: bool) -> Option<Error> {
    let generation = &queue.segments[queue.sealed_segments().len()..];
    let new: u64 = generation.iter().filter(|_| has_rows).map(|segment| segment.rows).sum();
    let old = queue.sealed_rows();
    (new * 2 < old).then(|| {
        Error::data(format!(
            "the rows of {name} were not replaced, since over half of them would go"
        ))
        .cause(format!("the table has {old}, and the input {new}"))
        .fix(
            "check that the input is whole; if it is, add --allow-shrink once (allow_shrink=True \
                 in Python), or set `allow_shrink: true`",
        )
    })
}
