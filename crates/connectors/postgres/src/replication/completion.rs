//! Asks the server for the values that a copy has and the log does not.
//!
//! The log lacks generated columns, and spells arrays, composites and money in its own way. The
//! server works them out by the expressions that a copy uses, so the two cannot differ.

use std::collections::BTreeSet;

use skippr_drivers::quote;
use skippr_error::{Error, Result};

use super::session::{CatalogSession, VALUE};
use super::tuples::Tuples;

/// `table` is the table's name in SQL.
pub(super) fn complete(
    tuples: &mut Tuples,
    table: &str,
    session: &mut CatalogSession,
) -> Result<()> {
    for column in tuples.layout.logged..tuples.layout.columns.len() {
        generate(tuples, column, table, session)?;
    }
    for column in 0..tuples.layout.columns.len() {
        if tuples.layout.columns[column].ty.is_enum {
            check_labels(tuples, column, session)?;
        }
        if let Some(conversion) = &tuples.layout.columns[column].ty.conversion {
            let name = quote(&tuples.layout.columns[column].name);
            let value = format!("(SELECT {conversion} FROM (SELECT {name} AS {VALUE}) AS one)");
            let has_value = |row: &usize| tuples.text(*row, column).is_some();
            let rows: Vec<_> = (0..tuples.changes.len()).filter(has_value).collect();
            evaluate(tuples, column, &value, &[column], &rows, session)?;
        }
    }
    Ok(())
}

/// Fails at a label that has been renamed since. One that came and went between two looks at the
/// catalog shows nowhere else.
fn check_labels(tuples: &Tuples, column: usize, session: &mut CatalogSession) -> Result<()> {
    let labels: BTreeSet<_> =
        (0..tuples.changes.len()).map(|row| tuples.text(row, column)).collect();
    let ty = &tuples.layout.columns[column].ty.sql_name;
    let query = format!("SELECT CAST(label AS {ty})::text FROM unnest($1) AS label");
    session.map_texts(&query, &[labels.into_iter().collect()]).map(drop)
}

fn generate(
    tuples: &mut Tuples,
    column: usize,
    table: &str,
    session: &mut CatalogSession,
) -> Result<()> {
    let columns = &tuples.layout.columns;
    let (laid, unknown) = (&columns[column], || Error::data("a generated column has changed"));
    let attribute = laid.attribute.as_ref().ok_or_else(unknown)?;
    let place_of = |number: &i16| {
        columns
            .iter()
            .position(|laid| laid.attribute.as_ref().is_some_and(|it| it.number == *number))
    };
    let inputs: Vec<_> =
        attribute.inputs.iter().map(place_of).collect::<Option<_>>().ok_or_else(unknown)?;
    let (incomplete, complete): (Vec<_>, Vec<_>) = tuples
        .written_rows()
        .partition(|&row| inputs.iter().any(|&input| tuples.is_unsent(row, input)));

    let expression = attribute.expression.as_ref().ok_or_else(unknown)?;
    let computed = printed(&format!("CAST({expression} AS {})", laid.ty.sql_name));
    // Today's value may be that of a later change, which then brings it again.
    let key = tuples.layout.key.clone();
    let is_same = |&at: &usize| format!("stored.{0} = given.{0}", quote(&columns[at].name));
    let stored = format!(
        "(SELECT {} FROM {table} AS stored WHERE {} LIMIT 1)",
        printed(&format!("stored.{}", quote(&laid.name))),
        key.iter().map(is_same).collect::<Vec<_>>().join(" AND ")
    );
    evaluate(tuples, column, &computed, &inputs, &complete, session)?;
    evaluate(tuples, column, &stored, &key, &incomplete, session)
}

/// The value as the log would print it. `IS NULL` would also hold for a composite of nulls.
fn printed(value: &str) -> String {
    format!("CASE WHEN num_nonnulls({value}) = 1 THEN concat({value}) END")
}

/// Sets `column` in `rows` to the text of `value`, which may use the `inputs` by their names.
fn evaluate(
    tuples: &mut Tuples,
    column: usize,
    value: &str,
    inputs: &[usize],
    rows: &[usize],
    session: &mut CatalogSession,
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let (mut typed, mut arrays) = (Vec::new(), Vec::new());
    for (&input, number) in inputs.iter().zip(1..) {
        let laid = &tuples.layout.columns[input];
        let collation = laid.attribute.as_ref().and_then(|attribute| attribute.collation.as_ref());
        let collate = collation.map_or(String::new(), |name| format!(" COLLATE {name}"));
        let (ty, name) = (&laid.ty.sql_name, quote(&laid.name));
        typed.push(format!("CAST(text{number} AS {ty}){collate} AS {name}"));
        arrays.push(rows.iter().map(|&row| tuples.text(row, input)).collect());
    }
    // One more array gives an expression with no inputs its rows.
    arrays.push(vec![None; rows.len()]);
    let each =
        |spell: fn(usize) -> String| (1..=arrays.len()).map(spell).collect::<Vec<_>>().join(", ");
    let query = format!(
        "SELECT (SELECT {value} FROM (SELECT {}) AS given) \
         FROM unnest({}) WITH ORDINALITY AS texts ({}, place) ORDER BY place",
        typed.join(", "),
        each(|number| format!("${number}")),
        each(|number| format!("text{number}")),
    );
    let texts = session.map_texts(&query, &arrays)?;
    rows.iter().zip(texts).for_each(|(&row, text)| tuples.set(row, column, text));
    Ok(())
}
