//! Turns one shred, or one piece's typed columns, into rows and dead letters.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{Array, RecordBatch};
use arrow_schema::ArrowError;
use skippr_columnar::arrow::{self, Columns, conform};
use skippr_config::OnSchemaChange;
use skippr_connector::Piece;
use skippr_connector::changes::{self, Operation, RowChange};
use skippr_decode::{Built, FileSpelling, Reason, RecordFormat, Reject, Shred, Stage, build};
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema};

use super::lineage;
use super::namespaces::Namespaces;
use crate::dead_letters::{Attempt, Context, ContextRow, DeadLetters, Edits, contexts};
use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;

pub(super) struct Job<'a> {
    pub piece: &'a Piece,
    pub spelling: Option<&'a FileSpelling>,
    pub namespace: &'a str,
    /// How many of the piece's records come before these.
    pub first_row: usize,
    pub work: Work<'a>,
}

pub(super) enum Work<'a> {
    /// With its rows, if they were built ahead.
    Shred(&'a Shred, Option<Built>),
    Fitted(RecordBatch),
}

#[derive(Default)]
pub(super) struct JobOutput {
    /// The rows, the dead letters, those that are withheld from sinks, and the contexts of both.
    pub batches: [Option<RecordBatch>; 4],
    pub tally: IngestCounts,
}

impl Job<'_> {
    pub fn rows_to_build(&self) -> usize {
        if let Work::Shred(shred, None) = self.work { shred.records() } else { 0 }
    }

    /// `loaded_at` is in microseconds since 1970.
    pub fn run(self, namespaces: &Namespaces, loaded_at: i64) -> Result<JobOutput> {
        let (Job { piece, spelling, namespace, first_row, work }, pipeline) =
            (self, namespaces.pipeline);
        let bug = |cause: ArrowError| {
            Error::state(format!("cannot decode {}", piece.input.name))
                .cause(cause)
                .fix("report this as a bug; nothing of this load was committed")
        };
        let no_columns = || Cow::Owned(Columns::of(&Schema::default()));
        let columns = namespaces.columns_for(piece, namespace).unwrap_or_else(no_columns);
        let (mut output, mut rejects) = (JobOutput::default(), Vec::new());
        let mut rows = match work {
            // Columns may have been added since.
            Work::Fitted(rows) => conform(&rows, &columns.arrow).map_err(bug)?,
            Work::Shred(shred, built_ahead) => {
                let contract = pipeline.on_schema_change(namespace) != OnSchemaChange::Evolve;
                let built = match built_ahead {
                    Some(built) => {
                        conform(&built.rows, &columns.arrow).map(|rows| Built { rows, ..built })
                    }
                    None => build(&piece.chunk.text, shred, &columns, contract, &pipeline.limits()),
                };
                let built = built.map_err(bug)?;
                output.add_findings(piece, shred, &built, pipeline);
                rejects = built.rejects;
                built.rows
            }
        };
        if let Some(retried) = &piece.chunk.retried {
            let key = pipeline.merge_columns(namespace).0;
            let attempt =
                Attempt::new(retried.index, namespace, &rows, &key, &rejects, &piece.chunk);
            output.tally.attempts.push(attempt.map_err(bug)?);
        } else if !rejects.is_empty() {
            let format = RecordFormat::of(&piece.chunk, spelling, pipeline.source.read_options());
            output
                .add_letters(piece, namespace, &rejects, &format, loaded_at, pipeline)
                .map_err(bug)?;
        }
        output.tally.rows.insert(namespace.into(), rows.num_rows() as u64);
        if pipeline.has_lineage() {
            rows = lineage::fill(rows, &piece.input.name, loaded_at).map_err(bug)?;
        }
        if pipeline.modes.of(namespace).keeps_history() && rows.num_rows() > 0 {
            rows = lineage::date_versions(rows, loaded_at).map_err(bug)?;
        }
        if let Some(changes) = &piece.changes {
            let changes = &changes[first_row..][..rows.num_rows()];
            let misfit = output
                .tally
                .first_dead_letter
                .clone()
                .or_else(|| missing_key(&rows, changes, namespace, pipeline));
            output.tally.breach =
                output.tally.breach.or(misfit.map(|cause| unfit_change(namespace, &cause)));
            rows = with_changes(rows, changes, &columns.stored, pipeline).map_err(bug)?;
        }
        output.batches[0] = Some(rows).filter(|rows| rows.num_rows() > 0);
        Ok(output)
    }
}

impl JobOutput {
    /// Counts what was repaired or left out of a shred.
    fn add_findings(&mut self, piece: &Piece, shred: &Shred, built: &Built, pipeline: &Pipeline) {
        let (Piece { input, chunk, .. }, tally, conceals) =
            (piece, &mut self.tally, pipeline.conceals());
        tally.repairs.extend(shred.repairs().iter().map(|(kind, &count)| (kind.code(), count)));
        for omission in shred.omissions(chunk, !conceals) {
            *tally.guesses.entry(omission.kind).or_default() += 1;
            tally.warn(format!("{} {}", input.name, omission.warning));
        }
        for (column, doubt) in &built.doubts {
            let name = &input.name;
            tally.warn(format!("{name} has cells that do not land in \"{column}\", since {doubt}"));
        }
    }

    fn add_letters(
        &mut self,
        piece: &Piece,
        namespace: &str,
        rejects: &[Reject],
        format: &RecordFormat,
        loaded_at: i64,
        pipeline: &Pipeline,
    ) -> Result<(), ArrowError> {
        let (Piece { input, chunk, .. }, tally, conceals) =
            (piece, &mut self.tally, pipeline.conceals());
        let context_at = |stage: Option<Stage>| {
            let edits = stage.map(|stage| Edits {
                stage,
                rules: pipeline.edit_rules(),
                is_presumed: false,
            });
            Context { format: format.clone(), edits, is_row: false }.to_text()
        };
        let (mut rows, mut last) = (Vec::new(), None::<(Option<Stage>, Arc<str>)>);
        let now = pipeline.clock.utc().timestamp_micros();
        let mut letters = [(); 2].map(|()| DeadLetters::new(piece, namespace, now));
        for reject in rejects {
            let (id, line) =
                letters[usize::from(conceals && !reject.is_transformed())].push(reject);
            let stage = reject.stage();
            last.take_if(|(last_stage, _)| *last_stage != stage);
            let context = last.get_or_insert_with(|| (stage, context_at(stage))).1.clone();
            let (tags, read_at) = (reject.tags(chunk), Some(loaded_at));
            rows.push(ContextRow { id, context, tags, read_at, has_landed: false });
            let describe = || format!("{} {} {line}: {}", input.name, chunk.unit(), reject.reason);
            *tally.dead_letters.entry(reject.reason.code()).or_default() += 1;
            tally.first_dead_letter.get_or_insert_with(describe);
            if matches!(reject.reason, Reason::SchemaChange { .. })
                && pipeline.on_schema_change(namespace) == OnSchemaChange::Fail
            {
                tally.breach.get_or_insert_with(|| {
                    Error::data(format!("the schema of {namespace} would change")).cause(describe()).fix(
                        "correct the input, declare the field with `skipprd metadata apply`, or set \
                         on_schema_change",
                    )
                });
            }
        }
        let [shared, withheld] = letters.map(DeadLetters::finish);
        (self.batches[1], self.batches[2]) = (shared?, withheld?);
        self.batches[3] = Some(contexts::to_batch(&rows)?);
        Ok(())
    }
}

/// A change cannot be a dead letter: without it, the table would differ from its source for good.
fn unfit_change(namespace: &str, cause: &str) -> Error {
    Error::data(format!("a change of {namespace} cannot land, so none of its commit does"))
        .cause(cause)
        .fix("change the pin, the key or the limit that it breaks, and run again")
}

fn missing_key(
    rows: &RecordBatch,
    changes: &[RowChange],
    namespace: &str,
    pipeline: &Pipeline,
) -> Option<String> {
    let is_lacking = |name: &String| {
        let nulls = rows.column_by_name(name).map(|column| column.logical_nulls());
        let lacks = |row| {
            nulls
                .as_ref()
                .is_none_or(|nulls| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)))
        };
        changes.iter().enumerate().any(|(row, change)| {
            !matches!(change.operation, Operation::Truncate | Operation::Sweep) && lacks(row)
        })
    };
    let field = pipeline.merge_columns(namespace).0.into_iter().find(is_lacking)?;
    Some(Reason::NullKey { field }.to_string())
}

fn with_changes(
    rows: RecordBatch,
    changes: &[RowChange],
    columns: &Schema,
    pipeline: &Pipeline,
) -> Result<RecordBatch, ArrowError> {
    let columns_of = |key: &str| {
        let key = pipeline.transform.renamed(key);
        // A flattened object has a column for each of its members.
        let is_within = |text: &str| {
            pipeline.transform.flattens()
                && text.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'))
        };
        let is_fed = |field: &&Field| {
            field.keys.iter().any(|known| known.text == key || is_within(&known.text))
        };
        let fed: Vec<&str> =
            columns.fields.iter().filter(is_fed).map(|field| &*field.name).collect();
        let siblings = columns
            .fields
            .iter()
            .filter(|field| field.sibling_of.as_deref().is_some_and(|main| fed.contains(&main)));
        siblings.map(|field| &*field.name).chain(fed.iter().copied()).collect()
    };
    let arrays = rows.columns().iter().cloned().chain(changes::arrays(changes, columns_of));
    RecordBatch::try_new(arrow::schema(&changes::schema_of_segment(columns)), arrays.collect())
}
