//! Arrow dates and timestamps have no `infinity`, so that value travels in a sibling text column.
//! If the warehouse's own types have it, it is folded back into the main column.

use skippr_connector::Load;
use skippr_error::Result;
use skippr_schema::Type;

use crate::{Column, MappedColumn};

const WORDS: [&str; 2] = ["infinity", "-infinity"];

/// The index of the date or timestamp column that `sibling` belongs to.
fn main_of(sibling: &MappedColumn, columns: &[MappedColumn]) -> Option<usize> {
    let main = sibling.field.sibling_of.as_ref().filter(|_| sibling.field.ty == Type::String)?;
    let is_time = |column: &MappedColumn| {
        matches!(column.field.ty, Type::Date | Type::Timestamp | Type::TimestampNtz)
    };
    columns.iter().position(|column| column.field.name == *main && is_time(column))
}

/// Removes and returns the siblings that hold only infinities and that the table lacks. They are
/// staged, but never added to the table.
pub(crate) fn fold_siblings(
    columns: &mut Vec<MappedColumn>,
    existing: &[Column],
    load: &Load,
) -> Result<Vec<MappedColumn>> {
    let mut folded = Vec::new();
    for at in (0..columns.len()).rev() {
        let theirs =
            |column: &MappedColumn| existing.iter().find(|stored| stored.name == column.name);
        let Some(main) = main_of(&columns[at], columns).filter(|_| theirs(&columns[at]).is_none())
        else {
            continue;
        };
        let Some(ty) = theirs(&columns[main]).map(|stored| stored.ty.clone()) else { continue };
        if !columns[at].has_text(load, |text| !WORDS.contains(&text))? {
            (columns[main].foreign_type, columns[main].conversion.fallback) =
                (Some(ty), Some(columns[at].quoted()));
            folded.push(columns.remove(at));
        }
    }
    Ok(folded)
}

/// For reading back: fills each sibling with the infinities of its main column. `has` says whether
/// the table has a column.
pub(crate) fn unfold_siblings(columns: &mut [MappedColumn], has: impl Fn(&MappedColumn) -> bool) {
    for at in 0..columns.len() {
        let Some(main) = main_of(&columns[at], columns).filter(|&main| has(&columns[main])) else {
            continue;
        };
        let text = format!("CAST({} AS text)", columns[main].quoted());
        let sibling_text = if has(&columns[at]) {
            format!("CAST({} AS text)", columns[at].quoted())
        } else {
            "NULL".into()
        };
        columns[at].read_as = Some(format!(
            "CASE WHEN {text} IN ('{}') THEN {text} ELSE {sibling_text} END",
            WORDS.join("', '")
        ));
    }
}
