//! Our times have no `infinity`, so it travels in a sibling of text. A table whose own times have it gets it back.

use skippr_engine::Load;
use skippr_error::Result;
use skippr_schema::Type;

use super::{Column, Mapped};

const WORDS: [&str; 2] = ["infinity", "-infinity"];

/// The place of the column of times that `sibling` holds the text of.
fn main_of(sibling: &Mapped, columns: &[Mapped]) -> Option<usize> {
    let main = sibling.field.sibling_of.as_ref().filter(|_| sibling.field.ty == Type::String)?;
    let is_time =
        |own: &Mapped| matches!(own.field.ty, Type::Date | Type::Timestamp | Type::TimestampNtz);
    columns.iter().position(|own| own.field.name == *main && is_time(own))
}

/// Takes out and returns the siblings that the table lacks, and that hold nothing else. They are only staged.
pub(super) fn fold_siblings(
    columns: &mut Vec<Mapped>,
    existing: &[Column],
    load: &Load,
) -> Result<Vec<Mapped>> {
    let mut folded = Vec::new();
    for at in (0..columns.len()).rev() {
        let theirs = |column: &Mapped| existing.iter().find(|own| own.name == column.name);
        let Some(main) = main_of(&columns[at], columns).filter(|_| theirs(&columns[at]).is_none())
        else {
            continue;
        };
        let Some(ty) = theirs(&columns[main]).map(|own| own.ty.clone()) else { continue };
        if !columns[at].has_text(load, |text| !WORDS.contains(&text))? {
            (columns[main].foreign_type, columns[main].conversion.fallback) =
                (Some(ty), Some(columns[at].quoted()));
            folded.push(columns.remove(at));
        }
    }
    Ok(folded)
}

/// Makes each such sibling show the infinities of its column again. `has` says if the table has a column.
pub(super) fn unfold_siblings(columns: &mut [Mapped], has: impl Fn(&Mapped) -> bool) {
    for at in 0..columns.len() {
        let Some(main) = main_of(&columns[at], columns).filter(|&main| has(&columns[main])) else {
            continue;
        };
        let text = format!("CAST({} AS text)", columns[main].quoted());
        let own = if has(&columns[at]) {
            format!("CAST({} AS text)", columns[at].quoted())
        } else {
            "NULL".into()
        };
        columns[at].read_as = Some(format!(
            "CASE WHEN {text} IN ('{}') THEN {text} ELSE {own} END",
            WORDS.join("', '")
        ));
    }
}
