//! Deletes the earlier rows that a load replaces by name: those of some inputs, or some dead letters.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use roaring::RoaringBitmap;
use skippr_connector::lineage::{LOADED_AT, SOURCE};
use skippr_error::Result;
use skippr_wal::Replaced;

use crate::merge::with_columns;
use crate::table::Transaction;

/// The column by which dead letters are told apart.
const LETTER_ID: &str = "id";

/// Returns the name of an input whose rows came from more commits than can be this pipeline's, if any
/// does. Another pipeline may have loaded a file of that name.
pub(crate) fn delete_replaced(
    transaction: &mut Transaction,
    replaced: &Replaced,
) -> Result<Option<String>> {
    let (column, names): (_, Vec<&str>) = match replaced {
        Replaced::All | Replaced::Columns(_) | Replaced::Parts { .. } => return Ok(None),
        Replaced::Files(names) => (SOURCE, names.iter().map(String::as_str).collect()),
        Replaced::Moved(moves) => {
            (SOURCE, moves.iter().flat_map(|(old, new)| [&**old, &**new]).collect())
        }
        Replaced::Letters(ids) => (LETTER_ID, ids.iter().map(String::as_str).collect()),
    };
    let Some(id) = transaction.metadata.current_schema().field_id_by_name(column) else {
        return Ok(None);
    };
    let (wanted, columns) = (
        HashSet::<&str>::from_iter(names.iter().copied()),
        transaction.columns.select([column, LOADED_AT]),
    );
    let mut commits = HashMap::<&str, HashSet<i64>>::new();
    for file in transaction.contents.live_files() {
        if !transaction.contents.file(file).may_have_text(id, &names) {
            continue;
        }
        let live = transaction.contents.live_positions(file)?;
        let (mut positions, mut gone, mut moved) =
            (live.iter(), RoaringBitmap::new(), RoaringBitmap::new());
        for rows in transaction.contents.read(file, &columns, &live)? {
            let rows = rows?;
            let times = rows
                .column_by_name(LOADED_AT)
                .and_then(|it| it.as_primitive_opt::<TimestampMicrosecondType>());
            let texts = rows[column].as_string_opt::<i32>().into_iter().flatten();
            for ((row, text), position) in texts.enumerate().zip(positions.by_ref()) {
                let Some(&name) = text.and_then(|text| wanted.get(text)) else { continue };
                gone.insert(position);
                if matches!(replaced, Replaced::Moved(_)) && replaced.name_after(name).is_some() {
                    moved.insert(position);
                }
                if let Some(times) = times.filter(|_| column == SOURCE) {
                    commits.entry(name).or_default().insert(times.value(row));
                }
            }
        }
        let rows = transaction.contents.read(file, &transaction.columns, &moved)?;
        transaction.delete_all(file, &gone);
        transaction.append(Box::new(rows.map(|rows| renamed(rows?, replaced))))?;
    }
    let is_mixed = |(name, times): &(&str, HashSet<i64>)| {
        let is_overwritten =
            matches!(replaced, Replaced::Moved(moves) if moves.iter().all(|(old, _)| old != name));
        times.len() > usize::from(!is_overwritten)
    };
    Ok(commits.into_iter().find(is_mixed).map(|(name, _)| name.into()))
}

fn renamed(rows: RecordBatch, moves: &Replaced) -> Result<RecordBatch> {
    let names: StringArray =
        rows[SOURCE].as_string::<i32>().iter().map(|name| moves.name_after(name?)).collect();
    with_columns(rows, [(SOURCE, Arc::new(names) as ArrayRef)])
}
