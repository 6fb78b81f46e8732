//! Changes a column's type. `ALTER TABLE` takes no subquery, no key column and no table that has an
//! index, so in those cases the table is made anew from its own definition.

use skippr_drivers::{literal, quote};
use skippr_error::{Error, Result};
use skippr_sql::{MAPPING, NEW, NewValue, OLD, Obstacle, Session, Table, list};

use crate::catalog;
use crate::nested::{split, split_name};

const COPY: &str = "_skippr_copy";

pub(crate) fn statements(
    session: &mut dyn Session,
    table: &Table,
    name: &str,
    ty: &str,
    value: &NewValue,
) -> Result<Vec<String>> {
    let (names, quoted) = ([&*table.schema, &table.name], table.quoted());
    let (columns, attached) =
        (session.run(catalog::DEFINED_COLUMNS, &names)?, session.run(catalog::ATTACHED, &names)?);
    let definition = session.run(catalog::DEFINITION, &names)?.concat();
    let [create, comment, is_plain] = &definition[..] else { return Err(unreadable(table)) };
    let value = match value {
        NewValue::Sql(value) if is_plain == "true" && attached.is_empty() => {
            let name = quote(name);
            return Ok(vec![format!(
                "ALTER TABLE {quoted} ALTER COLUMN {name} TYPE {ty} USING {value}"
            )]);
        }
        NewValue::Sql(value) => value.clone(),
        NewValue::Mapped(key) => format!("(SELECT {NEW} FROM {MAPPING} WHERE {OLD} = {key})"),
    };
    let columns: Vec<[String; 4]> =
        columns.into_iter().filter_map(|row| row.try_into().ok()).collect();
    let at = columns.iter().position(|[column, ..]| column.eq_ignore_ascii_case(name));
    let parts = at.and_then(|at| redefined(create, at, &columns[at][1], ty));
    let parts = parts.ok_or_else(|| unreadable(table))?;
    let stored = columns.iter().filter(|[.., is_generated]| is_generated != "true");
    let values = list(stored, |[column, ..]| match column.eq_ignore_ascii_case(name) {
        true => format!("{value} AS {}", quote(column)),
        false => quote(column),
    });
    let mut statements = vec![
        format!("CREATE TEMPORARY TABLE {COPY} AS SELECT {values} FROM {quoted} ORDER BY rowid"),
        format!("DROP TABLE {quoted}"),
        format!("CREATE TABLE {quoted} ({parts})"),
        format!("INSERT INTO {quoted} BY NAME SELECT * FROM {COPY}"),
        format!("DROP TABLE {COPY}"),
    ];
    let comments = columns
        .iter()
        .map(|[column, _, comment, _]| (format!("COLUMN {quoted}.{}", quote(column)), comment));
    let comments = comments.chain([(format!("TABLE {quoted}"), comment)]);
    for (object, comment) in comments.filter(|(_, comment)| !comment.is_empty()) {
        statements.push(format!("COMMENT ON {object} IS {}", literal(comment)));
    }
    statements.extend(attached.concat());
    Ok(statements)
}

/// What stands in the brackets of a `CREATE TABLE`, with a new type for the column at an index.
fn redefined(create: &str, at: usize, old: &str, new: &str) -> Option<String> {
    let mut is_quoted = false;
    let (_, inside) = create.split_once(|letter: char| {
        is_quoted ^= letter == '"';
        letter == '(' && !is_quoted
    })?;
    let mut parts: Vec<String> =
        split(inside.strip_suffix(");")?).into_iter().map(Into::into).collect();
    let (name, rest) = split_name(parts.get(at)?)?;
    parts[at] = format!("{} {new}{}", quote(&name), rest.strip_prefix(old)?);
    Some(parts.join(", "))
}

fn unreadable(table: &Table) -> Error {
    Error::config(format!("cannot change {table}"))
        .cause("its definition is not in a form that this release knows")
        .fix("change the column's type with DuckDB's own client, and sync again")
}

/// DuckDB cannot drop a foreign key, so the table that has one must be copied without it.
pub(crate) fn obstacles(session: &mut dyn Session, table: &Table) -> Result<Vec<Obstacle>> {
    let obstacle = |name: String| {
        let child = Table { schema: table.schema.clone(), name };
        Obstacle {
            name: format!(
                "a foreign key of {child}, which can go only along with its other constraints"
            ),
            removal: format!("CREATE OR REPLACE TABLE {0} AS FROM {0}", child.quoted()),
            restoration: String::new(),
            spares_owner: false,
        }
    };
    let children = session.run(catalog::CHILDREN, &[&table.schema, &table.name])?.concat();
    Ok(children.into_iter().map(obstacle).collect())
}
