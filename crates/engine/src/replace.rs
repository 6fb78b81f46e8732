//! What `replace` and `replace_file` ask of a pass over the source.

use std::collections::{BTreeMap, BTreeSet};

use skippr_error::{Error, Result};
use skippr_formats::arrow::Columns;
use skippr_schema::Schema;
use skippr_wal::{Change, Log, Replaced, Segment, State, Table, TableId};

use crate::compact::write_segment;
use crate::events::Reporter;
use crate::modes::WriteMode;
use crate::pipeline::Pipeline;
use crate::source::Kind;

/// What a commit does to the earlier rows of files, under `replace_file`.
#[derive(Default)]
pub(crate) struct ChangedFiles {
    /// The files whose rows go, by the namespace of their input.
    pub rewritten: BTreeMap<String, Vec<String>>,
    /// Each old name with its new one.
    pub renamed: Vec<(String, String)>,
}

/// The namespaces of which a pass has not read all input.
#[derive(Default)]
pub(crate) struct Incomplete {
    pub all: bool,
    pub namespaces: BTreeSet<String>,
}

/// The namespaces whose new generation of rows one pass has begun.
#[derive(Default)]
pub(crate) struct Replacing {
    begun: BTreeSet<String>,
    with_rows: BTreeSet<String>,
    pub has_dead_letters: bool,
}

impl Replacing {
    /// Rows that still wait to replace others are about to be read again, perhaps corrected.
    pub fn start(pipeline: &Pipeline, log: &mut Log) -> Result<Self> {
        let (mut replacing, mut changes) = (Self::default(), Vec::new());
        for name in loaded(log.state(), pipeline, &WriteMode::Replace) {
            if pipeline.source.kind().keeps_its_input()
                && !log.state().namespaces[&name].rows.segments.is_empty()
            {
                changes.extend(replacing.begin(&name, pipeline, log)?);
            }
        }
        if changes.is_empty() { Ok(replacing) } else { log.commit(changes).map(|_| replacing) }
    }

    /// Rows are replaced by the name of their file, so they must follow it to its new one.
    pub fn follow(
        renamed: &[(String, String)],
        pipeline: &Pipeline,
        log: &mut Log,
    ) -> Result<Vec<Change>> {
        let namespaces = loaded(log.state(), pipeline, &WriteMode::ReplaceFile);
        let moved = |name| {
            let segment = marker(Replaced::Moved(renamed.into()), pipeline, log)?;
            Ok(Change::Append { table: TableId::Rows(name), segment })
        };
        namespaces.into_iter().map(moved).collect()
    }

    /// What must stand in the log before a commit's rows.
    pub fn before_rows(
        &mut self,
        with_rows: &BTreeMap<String, Schema>,
        ChangedFiles { rewritten, renamed }: ChangedFiles,
        pipeline: &Pipeline,
        log: &mut Log,
    ) -> Result<Vec<Change>> {
        let mut changes =
            if renamed.is_empty() { Vec::new() } else { Self::follow(&renamed, pipeline, log)? };
        for name in with_rows.keys().filter(|name| *pipeline.modes.of(name) == WriteMode::Replace) {
            changes.extend(self.begin(name, pipeline, log)?);
            self.with_rows.insert(name.clone());
        }
        for name in loaded(log.state(), pipeline, &WriteMode::ReplaceFile) {
            let own =
                rewritten.iter().filter(|(input, _)| pipeline.sorts_records() || **input == name);
            let files: Vec<String> = own.flat_map(|(_, files)| files).cloned().collect();
            if !files.is_empty() {
                changes.push(Change::Append {
                    table: TableId::Rows(name),
                    segment: marker(Replaced::Files(files), pipeline, log)?,
                });
            }
        }
        Ok(changes)
    }

    /// Lets each new generation go to the sink, once the pass has come to its end. A namespace that
    /// had no record is replaced by no rows. Returns those that keep their old rows, with any failure
    /// that has not been reported yet.
    pub fn seal(
        mut self,
        incomplete: &Incomplete,
        may_shrink: bool,
        pipeline: &Pipeline,
        reporter: &Reporter,
        log: &mut Log,
    ) -> Result<Vec<(String, Option<Error>)>> {
        let (mut changes, mut kept) = (Vec::new(), Vec::new());
        for name in loaded(log.state(), pipeline, &WriteMode::Replace) {
            let has_rows = self.with_rows.contains(&name);
            if incomplete.all || incomplete.namespaces.contains(&name) {
                reporter.warn(format!(
                    "not all input of {name} was read, so its rows stay as they were"
                ));
                kept.push((name, None));
                continue;
            }
            let refusal = if !has_rows && self.has_dead_letters {
                Some(
                    Error::data(format!(
                        "no record of {name} could land, so its rows were not replaced"
                    ))
                    .fix(format!("see why with `skipprd df -p {} --deadletters`", pipeline.name)),
                )
            } else {
                // A database says for sure that rows are gone. A file or a pipe may just have failed.
                let is_guarded = !may_shrink && pipeline.source.kind() != Kind::Database;
                shrinkage(&name, &log.state().namespaces[&name].rows, has_rows)
                    .filter(|_| is_guarded)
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
            changes.extend(self.begin(&name, pipeline, log)?);
            changes.push(Change::Seal { table: TableId::Rows(name) });
        }
        log.commit(changes).map(|_| kept)
    }

    fn begin(&mut self, name: &str, pipeline: &Pipeline, log: &mut Log) -> Result<Option<Change>> {
        let start_over = |segment| Change::StartOver { table: TableId::Rows(name.into()), segment };
        self.begun
            .insert(name.into())
            .then(|| marker(Replaced::All, pipeline, log).map(start_over))
            .transpose()
    }
}

/// The refusal of a generation that would take the place of over twice its rows.
fn shrinkage(name: &str, table: &Table, has_rows: bool) -> Option<Error> {
    let (old, new) = (table.delivered_rows, if has_rows { table.rows_in_wal() } else { 0 });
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

/// The namespaces in this mode that have had rows.
fn loaded(state: &State, pipeline: &Pipeline, mode: &WriteMode) -> Vec<String> {
    let has_rows =
        |own: &skippr_wal::Namespace| own.rows.finished_loads > 0 || !own.rows.segments.is_empty();
    let chosen = state
        .namespaces
        .iter()
        .filter(|(name, _)| pipeline.sorts_records() || pipeline.source.covers(name))
        .filter(|(name, own)| pipeline.modes.of(name) == mode && has_rows(own));
    chosen.map(|(name, _)| name.clone()).collect()
}

/// A segment with no rows, which holds a deletion's place in the log.
fn marker(replaced: Replaced, pipeline: &Pipeline, log: &mut Log) -> Result<Segment> {
    let empty =
        write_segment(std::iter::empty(), &Columns::of(&Schema::default()), &pipeline.home, log)?;
    Ok(Segment { replaces: Some(replaced), ..empty })
}
