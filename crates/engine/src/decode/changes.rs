//! Gives decoded rows the columns that say what has happened to them.

use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use skippr_columnar::arrow;
use skippr_connector::Piece;
use skippr_connector::changes::{self, Operation, RowChange};
use skippr_decode::{Reason, Reject};
use skippr_error::Error;
use skippr_schema::{Field, Schema};
use skippr_transform::Transform;

use crate::pipeline::Pipeline;

/// Whether a piece names rows by their keys, and says nothing of their table's other columns.
pub(super) fn holds_only_keys(piece: &Piece, pipeline: &Pipeline) -> bool {
    let source = pipeline.source.capabilities();
    let follows_log = source.has_changes || source.has_tombstones;
    let is_of_key = |change: &RowChange| match change.operation {
        Operation::Present | Operation::Sweep => true,
        // A log's delete may bring the whole old row, under columns that are new.
        Operation::Delete => !follows_log,
        _ => false,
    };
    piece.changes.as_ref().is_some_and(|all| !all.is_empty() && all.iter().all(is_of_key))
}

/// Adds the four columns to those that inference has set aside, if the table keeps changes as rows.
/// `discover` may have saved them under another write mode, so they go again until rows have them.
pub(super) fn choose_columns(set_aside: &mut Vec<Field>, are_wanted: bool) {
    let is_of_changes =
        |field: &Field| changes::COLUMNS.iter().any(|column| column.0 == field.name);
    set_aside.retain(|field| are_wanted || field.loaded || !is_of_changes(field));
    if are_wanted && !set_aside.iter().any(is_of_changes) {
        set_aside.extend(changes::COLUMNS.map(|(name, ty)| Field::new(name, ty)));
    }
}

/// The changes of `records` rows of a piece from `first_row` on, without those that were rejected.
///
/// A present whose key does not fit its column is taken out of `rejects`: no row can have landed
/// under that key, so there is none to spare.
pub(super) fn of_built_rows(
    piece: &Piece,
    (first_row, records): (usize, usize),
    rejects: &mut Vec<Reject>,
) -> Vec<RowChange> {
    let all = piece.changes.as_deref().unwrap_or_default();
    let (mut counted, mut line, mut rejected) = (0, 0, Vec::new());
    rejects.retain(|reject| {
        line += piece.chunk.lines_in(counted..reject.range.start) as usize;
        counted = reject.range.start;
        // The first line of a printed chunk shows its types.
        let row = line.saturating_sub(1);
        rejected.push(row);
        let is_misfit = matches!(reject.reason, Reason::PinnedType { .. } | Reason::KeyType { .. });
        !(is_misfit && all.get(row).is_some_and(|change| change.operation == Operation::Present))
    });
    let of_shred = all.iter().enumerate().skip(first_row).take(records);
    let kept = of_shred.filter(|(row, _)| rejected.binary_search(row).is_err());
    kept.map(|(_, change)| change.clone()).collect()
}

/// Which rows to keep, if some are presents whose key is null. Any other change without its key is
/// an error.
pub(super) fn check_keys(
    rows: &RecordBatch,
    changes: &[RowChange],
    key: &[String],
) -> Result<Option<BooleanArray>, Reason> {
    let mut is_kept: Option<Vec<bool>> = None;
    for name in key {
        let column = rows.column_by_name(name);
        let nulls = column.and_then(|column| column.logical_nulls());
        let lacks =
            |row: usize| column.is_none() || nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        for (row, change) in changes.iter().enumerate().filter(|&(row, _)| lacks(row)) {
            match change.operation {
                Operation::Truncate | Operation::Sweep => {}
                Operation::Present if column.is_some() => {
                    is_kept.get_or_insert_with(|| vec![true; changes.len()])[row] = false
                }
                _ => return Err(Reason::NullKey { field: name.clone() }),
            }
        }
    }
    Ok(is_kept.map(BooleanArray::from))
}

/// A change cannot be a dead letter: without it, the table would differ from its source for good.
pub(super) fn unfit(namespace: &str, cause: &str) -> Error {
    Error::data(format!("a change of {namespace} cannot land, so none after it does"))
        .cause(cause)
        .fix("change the pin, the key or the limit that it breaks, and run again")
}

/// As [`unfit`], for a piece of a topic, whose changes have their messages' offsets as their order.
pub(super) fn unfit_message(piece: &Piece, reject: &Reject) -> Option<Error> {
    // The first line of a printed chunk shows its types.
    let row = piece.chunk.lines_in(0..reject.range.start).saturating_sub(1) as usize;
    let offset = piece.changes.as_ref()?.get(row)?.order;
    let (topic, partition) = piece.input.name.rsplit_once('/')?;
    let mend = match &reject.reason {
        Reason::KeyType { field, .. } | Reason::PinnedType { field, .. } => format!(
            "if the column is to hold such values, pin a type that does, as with `columns: \
             {{{field}: string}}` in the pipeline"
        ),
        _ => "change the setting or the limit that it breaks".into(),
    };
    let error = Error::data(format!(
        "the message at offset {offset} of partition {partition} of {topic} cannot land, so none \
         after it does"
    ));
    Some(error.cause(&reject.reason).fix(format!(
        "{mend}; or make it a dead letter with `skip_messages: [{partition}@{offset}]` in the source"
    )))
}

/// `rows` have the table's `columns`. The four of a change are filled if those include them, and
/// are added otherwise.
pub(super) fn fill(
    rows: RecordBatch,
    changes: &[RowChange],
    columns: &Schema,
    transform: &Transform,
) -> Result<RecordBatch, ArrowError> {
    let columns_of = |key: &str| {
        let key = transform.renamed(key);
        // A flattened object has a column for each of its members.
        let is_within = |text: &str| {
            transform.flattens() && text.strip_prefix(key).is_some_and(|rest| rest.starts_with('.'))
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
    let (added, (schema, mut arrays, _)) =
        (changes::arrays(changes, columns_of), rows.into_parts());
    if !changes::has_change_columns(columns) {
        arrays.extend(added);
        return RecordBatch::try_new(arrow::schema(&changes::schema_of_segment(columns)), arrays);
    }
    for ((name, _), array) in changes::COLUMNS.iter().zip(added) {
        arrays[schema.index_of(name)?] = array;
    }
    RecordBatch::try_new(schema, arrays)
}
