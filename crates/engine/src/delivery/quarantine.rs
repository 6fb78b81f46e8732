//! Takes rows out of their load: those that a sink cannot hold, and those that must wait.

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_connector::{Load, Refusal};
use skippr_error::{Error, Result};
use skippr_wal::{Change, Deferral, InputRuns, QueueId, Segment, TableId};

use crate::committer::{Committer, SegmentColumns, Staging};
use crate::dead_letters::{self, Context, ContextRow, contexts};
use crate::pipeline::Pipeline;

/// Makes dead letters of `refusals`, which come in order. One commit does all of it, so each row
/// is in one table at every moment.
pub(super) fn quarantine(
    id: &QueueId,
    load: &Load,
    refusals: &[Refusal],
    pipeline: &Pipeline,
    committer: &Committer,
) -> Result<()> {
    let (staging, mut changes) = (committer.stage(), Vec::new());
    let now = pipeline.clock.utc().timestamp_micros();
    // A sink that has been taken out may have these rows too, and may come back.
    let has_others = committer.read(|state| {
        let saved = id.namespace().and_then(|name| state.namespaces.get(name));
        saved.is_some_and(|saved| pipeline.has_several_sinks() || !saved.left_queues.is_empty())
    })?;
    let sink = id.sink().filter(|_| has_others);
    let context = Context {
        refused_by: sink.and_then(|sink| pipeline.destination(&sink)),
        ..Context::of_rows(pipeline.transforms.of(&load.id.namespace).edit_rules())
    };
    let context = context.to_text();
    for refusals in refusals.chunk_by(|a, b| a.segment == b.segment) {
        let split = SegmentSplit { load, old: &load.segments[refusals[0].segment], refusals };
        let (runs, mut rows_of_contexts) = (split.inputs(true), Vec::new());
        let runs = || runs.covering(refusals.len() as u64);
        let mut inputs = runs().flat_map(|(name, rows)| std::iter::repeat_n(name, rows as usize));
        let letters = split.part(true)?.map(|part| match (id.namespace(), part?) {
            (Some(name), (rows, here)) => {
                let causes = here.iter().map(|refusal| &*refusal.cause);
                let inputs = inputs.by_ref().take(here.len());
                let letters =
                    dead_letters::of_refused(&rows, name, causes, inputs, now).map_err(bug)?;
                let ids = letters["id"].as_string::<i32>().iter().flatten();
                rows_of_contexts.extend(ids.map(|id| ContextRow {
                    id: id.into(),
                    context: context.clone(),
                    ..ContextRow::default()
                }));
                Ok(letters)
            }
            (None, (rows, _)) => Ok(rows),
        });
        let new = split.write(false, &staging)?;
        let segment =
            staging.write(letters, &SegmentColumns::of(&dead_letters::columns().stored, false))?;
        // A dead letter that its own sink refuses stays in the WAL.
        let to =
            if id.table == TableId::DeadLetters { TableId::Withheld } else { TableId::DeadLetters };
        changes.push(Change::Quarantine {
            queue: id.clone(),
            old: split.old.name.clone(),
            new,
            to,
            segment,
        });
        if !rows_of_contexts.is_empty() {
            let batch = contexts::to_batch(&rows_of_contexts).map_err(bug);
            let columns = SegmentColumns::of(&contexts::columns().stored, false);
            let inputs = runs().collect();
            let segment = Segment { inputs, ..staging.write(std::iter::once(batch), &columns)? };
            changes.push(Change::Append { table: TableId::LetterContexts, segment });
        }
    }
    committer.commit_on(id, &load.history.queue, changes)
}

/// Moves `waiting`, which come in order, to just behind the load. Rows that have waited before
/// keep their first deferral.
pub(super) fn defer(
    id: &QueueId,
    load: &Load,
    waiting: &[Refusal],
    deferral: &Deferral,
    committer: &Committer,
) -> Result<()> {
    let (staging, mut changes) = (committer.stage(), Vec::new());
    // Each goes in front of those that were moved before it, so the last is moved first.
    for refusals in waiting.chunk_by(|a, b| a.segment == b.segment).rev() {
        let split = SegmentSplit { load, old: &load.segments[refusals[0].segment], refusals };
        let (new, mut segment) = (split.write(false, &staging)?, split.write(true, &staging)?);
        segment.deferral.get_or_insert_with(|| Box::new(deferral.clone()));
        changes.push(Change::Defer {
            queue: id.clone(),
            old: split.old.name.clone(),
            new,
            segment,
        });
    }
    committer.commit_on(id, &load.history.queue, changes)
}

/// A segment and the rows to take out of it. It is read once for each part, so that neither has
/// to fit in memory.
struct SegmentSplit<'a> {
    load: &'a Load<'a>,
    old: &'a Segment,
    refusals: &'a [Refusal],
}

impl SegmentSplit<'_> {
    /// Each batch of one part, with the refusals of the batch that it was cut from.
    fn part(
        &self,
        is_refused: bool,
    ) -> Result<impl Iterator<Item = Result<(RecordBatch, &[Refusal])>>> {
        let (refusals, mut first) = (self.refusals, 0);
        Ok(self.load.batches(self.old)?.map(move |batch| {
            let batch = batch?;
            let (start, mut chosen) = (first, vec![!is_refused; batch.num_rows()]);
            first += batch.num_rows();
            let here = &refusals[refusals.partition_point(|one| one.row < start)
                ..refusals.partition_point(|one| one.row < first)];
            here.iter().for_each(|refusal| chosen[refusal.row - start] = is_refused);
            Ok((filter_record_batch(&batch, &BooleanArray::from(chosen)).map_err(bug)?, here))
        }))
    }

    fn write(&self, is_refused: bool, staging: &Staging) -> Result<Segment> {
        let rows = self.part(is_refused)?.map(|part| part.map(|(rows, _)| rows));
        let segment = staging.write(rows, &SegmentColumns::of(self.load.schema, false))?;
        let (deferral, inputs) = (self.old.deferral.clone(), self.inputs(is_refused));
        Ok(Segment { deferral, inputs, ..segment })
    }

    fn inputs(&self, is_refused: bool) -> InputRuns {
        let mut refused = self.refusals.iter().map(|refusal| refusal.row).peekable();
        self.old
            .inputs
            .select(self.old.rows, |row| refused.next_if_eq(&row).is_some() == is_refused)
    }
}

fn bug(cause: ArrowError) -> Error {
    Error::state("cannot set aside the rows that the sink refused").cause(cause)
}
