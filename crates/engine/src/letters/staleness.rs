//! Finds the dead letters whose rows would undo newer ones.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use skippr_connector::lineage::LOADED_AT;
use skippr_connector::{Deletes, WriteMode};
use skippr_error::Result;
use skippr_wal::{QueueId, SinkId, TableId};

use super::letter::Letter;
use super::reading::unreadable;
use super::rereading::Candidate;
use crate::dead_letters::{Attempt, POSSIBLY_SUPERSEDED, UNREADABLE_MESSAGE, keys};
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::read::Dataset;

/// Whether a message that came after the letter's may have removed its row. The table keeps no
/// trace of that, so any later delete counts. `last_deletes` are those of the source.
pub(super) fn may_be_deleted(
    letter: &Letter,
    last_deletes: &[(String, i64)],
    pipeline: &Pipeline,
) -> bool {
    // A message may have been skipped for a key that is not its row's, whose deletes are then in
    // any partition.
    let may_have_strayed = [UNREADABLE_MESSAGE, POSSIBLY_SUPERSEDED].contains(&&*letter.code);
    // Further into a message, the line is more than its offset.
    let offset = letter.line.filter(|_| letter.position.unwrap_or(0) == 0);
    let may_be_later = |(input, line): &(String, i64)| match letter.source_uri.as_ref().zip(offset)
    {
        Some((source_uri, offset)) if source_uri == input => *line > offset,
        Some(_) => may_have_strayed,
        None => true,
    };
    pipeline.modes.of(&letter.namespace).deletes() != Deletes::Ignore
        && last_deletes.iter().any(may_be_later)
}

/// The indices of the candidates that have a key whose row in a merged table may be newer.
///
/// With `order_by` the sink keeps the newer row by itself. Without it the last to land wins, and
/// only `lineage` can show that the table's row was read before the letter's record.
pub(super) fn outdated_by_merge<'a>(
    attempts: impl Iterator<Item = &'a Attempt>,
    candidates: &[Candidate],
    only: Option<SinkId>,
    pipeline: &Pipeline,
    reporter: &Reporter,
) -> Result<HashSet<usize>> {
    let mut wanted: BTreeMap<&str, HashMap<&str, Vec<usize>>> = BTreeMap::new();
    for attempt in attempts {
        for key in &attempt.keys {
            let of_namespace = wanted.entry(&attempt.namespace).or_default();
            of_namespace.entry(key).or_default().push(attempt.letter);
        }
    }
    let mut outdated = HashSet::new();
    for (namespace, letters) in wanted {
        let WriteMode::Merge { primary_key, order_by, .. } = pipeline.modes.of(namespace) else {
            continue;
        };
        let dataset = Dataset::open(pipeline)?;
        if !order_by.is_empty() || !dataset.namespaces().contains(&namespace) {
            continue;
        }
        let rows = match &only {
            Some(sink) => dataset.rows_in(&QueueId::of_rows(namespace, sink), reporter)?,
            None => dataset.rows(&TableId::Rows(namespace.into()), reporter)?,
        };
        for batch in rows.batches {
            let batch = batch?;
            let times = batch.column_by_name(LOADED_AT);
            let times =
                times.and_then(|times| times.as_primitive_opt::<TimestampMicrosecondType>());
            for (row, key) in keys(&batch, &primary_key).map_err(unreadable)?.iter().enumerate() {
                let loaded_at = times.filter(|all| all.is_valid(row)).map(|all| all.value(row));
                let may_be_newer = |index: &&usize| {
                    let origin = candidates[**index].letter.origin.as_ref();
                    let read_at = origin.and_then(|origin| origin.row.read_at);
                    loaded_at.zip(read_at).is_none_or(|(row, letter)| row >= letter)
                };
                outdated.extend(letters.get(&**key).into_iter().flatten().filter(may_be_newer));
            }
        }
    }
    Ok(outdated)
}
