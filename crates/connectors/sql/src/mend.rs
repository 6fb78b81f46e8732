//! The errors of a column that cannot follow its field's type, with the statements that mend them.
//!
//! Each ends the open transaction first, since a failed one answers no query.

use skippr_error::{Error, ErrorKind, Result};

use crate::former::Outdated;
use crate::retype::{NewValue, is_cast_exact};
use crate::swap::Swap;
use crate::{Conversion, MappedColumn, Session, Table, Warehouse, list};

/// Something of the user's that keeps a column from getting another type.
pub struct Obstacle {
    /// Such as `the view public.totals`.
    pub name: String,
    /// The statement that takes it out of the way.
    pub removal: String,
    /// The statements that bring it back. It is empty if the new type leaves no way to.
    pub restoration: String,
    /// It stops only this user, and so not the table's owner.
    pub spares_owner: bool,
}

/// Fails before any work is done that an obstacle would waste, or that would remove it.
pub(crate) fn refuse_obstacles(
    session: &mut dyn Session,
    table: &Table,
    column: &Outdated,
) -> Result<()> {
    let MappedColumn { name, ty, .. } = &column.target;
    if session.obstacles(table, name, ty, None)?.is_empty() {
        return Ok(());
    }
    Err(Error::config(failure(table, column)))
}

/// Explains why the stored values were not converted.
pub(crate) fn unconverted(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    table: &Table,
    column: &Outdated,
    error: Error,
) -> Error {
    if error.kind != ErrorKind::Data {
        return blocked(session, table, column, warehouse.traits().has_transactional_ddl, error);
    }
    let _ = session.run("ROLLBACK", &[]);
    let correct = "correct or delete the rows that hold such values, and sync again";
    let fix = match wider_column(session, warehouse, table, &column.target, &column.stored.ty, true)
    {
        Ok(Some(script)) => format!("{correct}; or first run: {script}"),
        _ => correct.into(),
    };
    Error::config(failure(table, column)).caused_by(error).fix(fix)
}

/// Explains why a column whose values a load brings anew did not get its type.
pub(crate) fn unrenewed(
    session: &mut dyn Session,
    table: &Table,
    column: &Outdated,
    error: Error,
) -> Error {
    blocked(session, table, column, false, error)
}

/// Explains why a column that keeps its type, `theirs`, stops its table.
pub(crate) fn outgrown(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    table: &Table,
    ours: &MappedColumn,
    theirs: &str,
    is_shared: bool,
) -> Error {
    let _ = session.run("ROLLBACK", &[]);
    let fix = match wider_column(session, warehouse, table, ours, theirs, is_shared) {
        Ok(Some(script)) => format!("run this, and sync again: {script}"),
        Err(error) if error.kind == ErrorKind::Retry => return error,
        _ => format!("make that column {}, converting the values that it has", ours.ty),
    };
    Error::config(format!("cannot load into {table}"))
        .cause(format!(
            "its column \"{}\" is {theirs}, which cannot hold all values of a field that is \
             now {}; the rows wait in the WAL",
            ours.name, ours.field.ty
        ))
        .fix(fix)
}

fn failure(table: &Table, Outdated { target, stored, .. }: &Outdated) -> String {
    format!(
        "cannot change \"{}\" of {table} from {} to {}",
        target.name, stored.ty, target.field.ty
    )
}

/// With `may_cast`, the user's own statements may change the type. Otherwise the next sync does.
fn blocked(
    session: &mut dyn Session,
    table: &Table,
    column: &Outdated,
    may_cast: bool,
    error: Error,
) -> Error {
    if !matches!(error.kind, ErrorKind::Config | ErrorKind::Data) {
        return error;
    }
    let _ = session.run("ROLLBACK", &[]);
    let (target, what) = (&column.target, failure(table, column));
    let obstacles = session.obstacles(table, &target.name, &target.ty, error.cause.as_deref());
    let Some(obstacles) = obstacles.ok().filter(|found| !found.is_empty()) else {
        return Error { what, kind: ErrorKind::Config, ..error };
    };
    let takes_two_steps =
        obstacles.iter().any(|one| one.spares_owner || !one.restoration.is_empty());
    let cast = NewValue::Sql(format!("CAST({} AS {})", target.quoted(), target.ty));
    let statements =
        (may_cast && takes_two_steps && is_cast_exact(session, table, column).unwrap_or(false))
            .then(|| session.retyping(table, &target.name, &target.ty, &cast).ok());
    let fix = match statements.flatten() {
        Some(statements) => around(&obstacles, &statements, true),
        None => {
            let removals = script(obstacles.iter().map(|obstacle| &*obstacle.removal));
            match script(obstacles.iter().rev().map(|obstacle| &*obstacle.restoration)) {
                later if later.is_empty() => removals,
                later => format!("{removals} after that sync, run: {later}"),
            }
        }
    };
    let who = if obstacles.iter().any(|one| one.spares_owner) { " as its owner" } else { "" };
    Error::config(what)
        .cause(format!(
            "the rows wait in the WAL, since this is in the way: {}",
            list(&obstacles, |obstacle| obstacle.name.clone())
        ))
        .fix(format!("run this{who}, and sync again: {fix}"))
}

/// Statements that give the column a type which holds both its stored values and those of `ours`.
/// `None` if each cast that is tried would change a stored value.
fn wider_column(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    table: &Table,
    ours: &MappedColumn,
    theirs: &str,
    is_shared: bool,
) -> Result<Option<String>> {
    let is_transactional = warehouse.traits().has_transactional_ddl;
    let mut types = vec![ours.ty.as_str()];
    if ours.field.ty.is_number() {
        // Our own type may be too narrow for what another writer has yet to bring.
        types.insert(usize::from(!is_shared), warehouse.widest_number());
    }
    types.retain(|ty| *ty != theirs);
    let throughs = [None, Some("text")].map(|through| Conversion { through, ..Default::default() });
    let name = ours.quoted();
    for (ty, conversion) in types.iter().flat_map(|ty| throughs.iter().map(move |one| (ty, one))) {
        let value = conversion.cast(&name, ty);
        let back = conversion.cast(&value, theirs);
        let changed = format!(
            "SELECT 'row' FROM {} WHERE {back} IS DISTINCT FROM {name} LIMIT 1",
            table.quoted()
        );
        match session.run(&changed, &[]) {
            Ok(rows) if rows.is_empty() => {}
            Err(error) if error.kind == ErrorKind::Retry => return Err(error),
            _ => continue,
        }
        let statements = match is_transactional {
            true => session.retyping(table, &ours.name, ty, &NewValue::Sql(value))?,
            false => Swap::of(warehouse, table, ours).statements(ty, &value),
        };
        let obstacles = session.obstacles(table, &ours.name, ty, None)?;
        return Ok(Some(around(&obstacles, &statements, is_transactional)));
    }
    Ok(None)
}

/// A script that takes the obstacles away, runs `statements`, and brings them back.
fn around(obstacles: &[Obstacle], statements: &[String], is_transactional: bool) -> String {
    let obstacles = obstacles.iter().filter(|obstacle| !obstacle.spares_owner);
    let mut all: Vec<&str> = obstacles.clone().map(|obstacle| &*obstacle.removal).collect();
    all.extend(statements.iter().map(String::as_str));
    all.extend(obstacles.rev().map(|obstacle| &*obstacle.restoration));
    if is_transactional && all.len() > 1 {
        all.insert(0, "BEGIN");
        all.push("COMMIT");
    }
    script(all.into_iter())
}

fn script<'a>(statements: impl Iterator<Item = &'a str>) -> String {
    let statements = statements.filter(|sql| !sql.is_empty());
    statements
        .map(|sql| format!("{};", on_one_line(sql.trim_end_matches(';'))))
        .collect::<Vec<_>>()
        .join(" ")
}

/// A server lays a view's query out on many lines, while a fix is shown on one.
fn on_one_line(sql: &str) -> String {
    let (mut line, mut quote) = (String::new(), None);
    for letter in sql.chars() {
        quote = match (quote, letter) {
            (None, '"' | '\'') => Some(letter),
            _ => quote.filter(|&open| open != letter),
        };
        if quote.is_some() || !letter.is_whitespace() {
            line.push(letter);
        } else if !line.ends_with(' ') {
            line.push(' ');
        }
    }
    line
}
