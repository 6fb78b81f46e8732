//! Turns one shred, or one piece's typed columns, into rows and dead letters.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_columnar::arrow::{Columns, conform};
use skippr_config::OnSchemaChange;
use skippr_connector::Piece;
use skippr_connector::changes::{Operation, RowChange, has_change_columns};
use skippr_decode::{Built, FileSpelling, Reason, RecordFormat, Reject, Shred, Stage, build};
use skippr_error::{Error, Result};
use skippr_schema::Schema;

use super::changes::{self, holds_only_keys};
use super::lineage;
use super::namespaces::Namespaces;
use crate::dead_letters::{Attempt, Context, ContextRow, DeadLetters, Edits, contexts};
use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;

/// What a column takes in each batch and in the encoder's list of leaves, even if it is all null.
const COLUMN_BYTES: usize = 128;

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
    /// About how much more memory it takes once it has run.
    pub fn memory(&self, namespaces: &Namespaces) -> usize {
        let width = namespaces.columns(self.namespace).map_or(0, |columns| columns.width);
        let rows =
            if let Work::Shred(shred, None) = self.work { shred.memory_when_built() } else { 0 };
        rows + width * COLUMN_BYTES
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
        let mut built_changes = None;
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
                if piece.changes.is_some() && !rejects.is_empty() {
                    let records = (first_row, shred.records());
                    built_changes = Some(changes::of_built_rows(piece, records, &mut rejects));
                }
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
            if pipeline.source.capabilities().has_tombstones && output.tally.breach.is_none() {
                output.tally.breach = changes::unfit_message(piece, &rejects[0]);
            }
        }
        output.tally.rows.insert(namespace.into(), rows.num_rows() as u64);
        if pipeline.has_lineage() {
            rows = lineage::fill(rows, &piece.input.name, loaded_at).map_err(bug)?;
        }
        if pipeline.modes.of(namespace).keeps_history() && rows.num_rows() > 0 {
            rows = lineage::date_versions(rows, loaded_at).map_err(bug)?;
        }
        if let Some(all) = &piece.changes {
            let changes = built_changes.as_deref();
            let changes = changes.unwrap_or_else(|| &all[first_row..][..rows.num_rows()]);
            rows = output.add_changes(rows, changes, namespace, &columns, pipeline).map_err(bug)?;
            if holds_only_keys(piece, pipeline) {
                output.tally.bare_deletes = output.tally.rows.values().sum();
            }
        }
        output.tally.assign_to(namespace);
        output.batches[0] = Some(rows).filter(|rows| rows.num_rows() > 0);
        Ok(output)
    }
}

impl JobOutput {
    /// Returns the rows with what each of them does, and counts them anew.
    fn add_changes(
        &mut self,
        rows: RecordBatch,
        changes: &[RowChange],
        namespace: &str,
        columns: &Columns,
        pipeline: &Pipeline,
    ) -> Result<RecordBatch, ArrowError> {
        let checked = changes::check_keys(&rows, changes, &pipeline.merge_columns(namespace).0);
        let tally = &mut self.tally;
        let missing_key = || checked.as_ref().err().map(Reason::to_string);
        if let Some(cause) = tally.first_dead_letter.clone().or_else(missing_key) {
            tally.unfit_table.get_or_insert_with(|| namespace.into());
            tally.breach.get_or_insert_with(|| changes::unfit(namespace, &cause));
        }
        let if_any = |wanted| {
            changes.iter().any(|change| change.operation == wanted).then(|| namespace.into())
        };
        tally.with_presents.extend(if_any(Operation::Present));
        tally.read_whole.extend(if_any(Operation::Read));
        if !has_change_columns(&columns.stored) {
            let counted = changes.iter().filter(|change| !change.operation.is_bookkeeping());
            tally.rows.insert(namespace.into(), counted.count() as u64);
        }
        let rows = changes::fill(rows, changes, &columns.stored, pipeline.transform(namespace))?;
        match checked {
            Ok(Some(is_kept)) => filter_record_batch(&rows, &is_kept),
            _ => Ok(rows),
        }
    }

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
        let (Piece { input, chunk, .. }, tally) = (piece, &mut self.tally);
        let transform = pipeline.transforms.of(&input.namespace);
        let conceals = transform.rules.conceals();
        let context_at = |stage: Option<Stage>| {
            let edits = stage.map(|stage| Edits {
                stage,
                rules: transform.edit_rules(),
                is_presumed: false,
            });
            Context { format: format.clone(), edits, ..Context::default() }.to_text()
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
