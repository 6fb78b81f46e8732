//! Picks the changes that a table's copy does not already have.

use arrow_array::RecordBatch;
use skippr_connector::changes::Operation;

use super::{Captured, LoggedChange, Position};

/// Whether each change is news, which may turn half of a change of key into a delete or an insert.
/// `None` if the table's ranges are of several snapshots, and a change between them cannot be placed.
pub(super) fn uncovered(
    captured: &Captured,
    rows: &RecordBatch,
    changes: &mut [LoggedChange],
) -> Option<Vec<bool>> {
    let fences = &captured.fences;
    let lowest = fences.iter().min().copied().unwrap_or(0);
    let highest = fences.iter().max().copied().unwrap_or(0);
    let mut is_new: Vec<bool> =
        changes.iter().map(|change| change.transaction >= highest).collect();
    let first = changes.partition_point(|change| change.transaction < lowest);
    let end = changes.partition_point(|change| change.transaction < highest);
    if first < end {
        let ranges = captured.ranges.as_ref()?;
        let keys = rows.column_by_name(ranges.column())?.slice(first, end - first);
        let mut start = 0;
        for alike in fences.chunk_by(Position::eq) {
            let inside = ranges.span(start..start + alike.len()).contains(&keys)?;
            for (row, _) in (first..).zip(inside).filter(|(_, is_inside)| *is_inside) {
                is_new[row] = changes[row].transaction >= alike[0];
            }
            start += alike.len();
        }
    }
    for old in 0..changes.len().saturating_sub(1) {
        match (changes[old].operation, is_new[old], is_new[old + 1]) {
            (Operation::OldKey, true, false) => changes[old].operation = Operation::Delete,
            (Operation::OldKey, false, true) if !changes[old + 1].unsent.is_empty() => return None,
            (Operation::OldKey, false, true) => changes[old + 1].operation = Operation::Insert,
            (Operation::OldKey, true, true) => {
                is_new[old] = !has_same_key(rows, old, &captured.key)
            }
            _ => {}
        }
    }
    Some(is_new)
}

/// A log that has whole rows gives an old key with every update.
fn has_same_key(rows: &RecordBatch, old: usize, key: &[String]) -> bool {
    let is_same = |name: &String| {
        rows.column_by_name(name).is_some_and(|values| {
            values.is_valid(old) && *values.slice(old, 1) == *values.slice(old + 1, 1)
        })
    };
    !key.is_empty() && key.iter().all(is_same)
}
