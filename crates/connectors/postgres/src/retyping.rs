//! Changes a column's type, and finds what of the user's is in the way of that.

use skippr_drivers::quote;
use skippr_error::Result;
use skippr_sql::{MAPPING, NEW, NewValue, OLD, Obstacle, Session, Table};

const LOOKUP: &str = "pg_temp._skippr_lookup";

/// One `ALTER TABLE` builds the table's indexes anew, and fires none of its triggers.
pub(crate) fn statements(table: &Table, name: &str, ty: &str, value: &NewValue) -> Vec<String> {
    let alter =
        format!("ALTER TABLE {} ALTER COLUMN {} TYPE {ty} USING", table.quoted(), quote(name));
    match value {
        NewValue::Sql(value) => vec![format!("{alter} {value}")],
        // `USING` takes no subquery, though it takes a function that runs one.
        NewValue::Mapped(key) => vec![
            format!("CREATE INDEX ON {MAPPING} USING hash ({OLD})"),
            format!("ANALYZE {MAPPING}"),
            format!(
                "CREATE FUNCTION {LOOKUP}(anyelement) RETURNS {ty} LANGUAGE sql STABLE STRICT \
                 AS 'SELECT {NEW} FROM {MAPPING} WHERE {OLD} = $1'"
            ),
            format!("{alter} {LOOKUP}({key})"),
            format!("DROP FUNCTION {LOOKUP}"),
        ],
    }
}

pub(crate) fn obstacles(
    session: &mut dyn Session,
    table: &Table,
    name: &str,
    ty: &str,
    cause: Option<&str>,
) -> Result<Vec<Obstacle>> {
    let rows = session.run(include_str!("obstacles.sql"), &[&table.quoted(), name, ty])?;
    let rows: Vec<[String; 5]> = rows.into_iter().filter_map(|row| row.try_into().ok()).collect();
    let is_blamed = |[kind, sign, ..]: &[String; 5]| {
        kind == "owner"
            || kind == "certain"
            || (!sign.is_empty() && cause.is_some_and(|cause| cause.contains(sign)))
    };
    // The server does not say in which expression an operator no longer fits its column.
    let is_unexplained = cause.is_some() && !rows.iter().any(is_blamed);
    let rows =
        rows.into_iter().filter(|row| is_blamed(row) || (is_unexplained && row[0] == "expression"));
    let obstacle = |[kind, _, name, removal, restoration]: [String; 5]| Obstacle {
        name,
        removal,
        restoration,
        spares_owner: kind == "owner",
    };
    Ok(rows.map(obstacle).collect())
}
