//! One login to Snowflake.

use skippr_connector::Batches;
use skippr_drivers::{Connection, quote};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Schema;
use skippr_sql::{Column, ColumnGeneration, MappedColumn, Obstacle, Session, Table, is_text_type};
use skippr_watchdog::{Liveness, Watchdog};

use crate::errors::Errors;

const TEMPORARY_STAGE: &str = "SKIPPR_UPLOADS";
/// What `DESCRIBE` adds to a type that was declared with no length.
const GREATEST_LENGTHS: [&str; 4] =
    ["VARCHAR(16777216)", "VARCHAR(134217728)", "BINARY(8388608)", "BINARY(67108864)"];

pub(crate) struct Login {
    pub connection: Connection,
    pub errors: Errors,
    pub schema: String,
    /// A named stage, which may have a path.
    pub stage: Option<String>,
    pub watchdog: Watchdog,
}

impl Login {
    pub fn stage(&self) -> &str {
        self.stage.as_deref().unwrap_or(TEMPORARY_STAGE)
    }
}

/// `DESCRIBE` and `PUT` take no bound values, so none are bound anywhere.
fn with_literals(sql: &str, texts: &[&str]) -> String {
    let (mut filled, mut rest, mut is_in_name) = (String::new(), sql, false);
    while let Some(at) = rest.find(['"', '$']) {
        let (mark, after) = (&rest[at..=at], &rest[at + 1..]);
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let number = after[..digits].parse::<usize>().ok().filter(|_| mark == "$" && !is_in_name);
        filled += &rest[..at];
        is_in_name ^= mark == "\"";
        rest = match number.and_then(|number| texts.get(number.checked_sub(1)?)) {
            Some(text) => {
                filled += &format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"));
                &after[digits..]
            }
            None => {
                filled += mark;
                after
            }
        };
    }
    filled + rest
}

/// From a row of `DESCRIBE TABLE`: the name, type, kind, `null?` and default.
fn column_of(row: Vec<String>) -> Option<Column> {
    let [name, ty, _, takes_null, default] = row.first_chunk()?.clone();
    let ty = ty.split(" COLLATE ").next()?;
    let ty = if GREATEST_LENGTHS.contains(&ty) { ty.split('(').next()? } else { ty };
    Some(Column {
        name,
        ty: ty.into(),
        is_required: takes_null == "N" && default.is_empty(),
        is_text: is_text_type(ty),
        filling: ColumnGeneration::Open,
    })
}

impl Session for Login {
    fn run(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>> {
        // The driver's own timeouts end a statement whose server has fallen silent.
        let (mut connection, sql) = (self.connection.clone(), with_literals(sql, texts));
        self.watchdog
            .watch_blocking(&self.errors.server(), Liveness::Working, move || {
                connection.texts(&sql, &[])
            })?
            .map_err(|failure| self.errors.of_statement(&failure))
    }

    fn change(&mut self, sql: &str) -> Result<u64> {
        let (mut connection, sql) = (self.connection.clone(), sql.to_owned());
        self.watchdog
            .watch_blocking(&self.errors.server(), Liveness::Working, move || {
                connection.count(&sql)
            })?
            .map_err(|failure| self.errors.of_statement(&failure))
    }

    fn begin(&mut self, _lock: &str) -> Result<()> {
        self.run("BEGIN", &[]).map(drop)
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        Ok(())
    }

    fn columns(&mut self, table: &Table) -> Result<Option<Vec<Column>>> {
        let find = "SELECT 'table' FROM information_schema.tables WHERE table_schema = $1 AND table_name = $2";
        if self.run(find, &[&table.schema, &table.name])?.is_empty() {
            return Ok(None);
        }
        let rows = self.run(&format!("DESCRIBE TABLE {}", table.quoted()), &[])?;
        Ok(Some(rows.into_iter().filter_map(column_of).collect()))
    }

    fn obstacles(
        &mut self,
        table: &Table,
        name: &str,
        _ty: &str,
        _cause: Option<&str>,
    ) -> Result<Vec<Obstacle>> {
        let described = self.run(&format!("DESCRIBE TABLE {}", table.quoted()), &[])?;
        Ok(super::obstacles::find(table, name, &described))
    }

    fn is_made_by_us(&mut self, table: &Table) -> Result<bool> {
        let find = "SELECT 'table' FROM information_schema.tables \
            WHERE table_schema = $1 AND table_name = $2 AND comment = 'Made by skipprd'";
        self.run(find, &[&table.schema, &table.name]).map(|rows| !rows.is_empty())
    }

    /// The time of its creation. A catalog that keeps none gives the start of 1970.
    fn identity(&mut self, table: &Table) -> Result<Option<String>> {
        let sql = "SELECT CAST(DATE_PART(epoch_microsecond, created) AS VARCHAR) \
            FROM information_schema.tables WHERE table_schema = $1 AND table_name = $2";
        let created = self.run(sql, &[&table.schema, &table.name])?.concat().pop();
        Ok(created.map(|time| if time == "0" { String::new() } else { time }))
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool> {
        let find = "SELECT 'schema' FROM information_schema.schemata WHERE schema_name = $1";
        self.run(find, &[schema]).map(|rows| !rows.is_empty())
    }

    /// Reading the catalog takes the database and a running warehouse. Grants come through roles
    /// within roles, so the one sure test of the right to create a table is to make one.
    fn check_privileges(&mut self, schema: &str) -> Result<()> {
        let name = format!("_SKIPPR_CHECK_{}", skippr_wal::random_id()?.to_uppercase());
        let (object, columns) = match self.has_schema(schema)? {
            true => (format!("TABLE {}.{name}", quote(schema)), " (unused BOOLEAN)"),
            false => (format!("SCHEMA {name}"), ""),
        };
        self.run(&format!("CREATE {object}{columns}"), &[])?;
        self.run(&format!("DROP {object}"), &[]).map(drop)
    }

    fn prepare_to_copy(&mut self) -> Result<()> {
        self.run(&format!("USE SCHEMA {}", quote(&self.schema)), &[])?;
        let Some(stage) = self.stage.clone() else {
            return self
                .run(&format!("CREATE TEMPORARY STAGE IF NOT EXISTS {TEMPORARY_STAGE}"), &[])
                .map(drop);
        };
        // A role may use a stage without the right to create one.
        match self.run(&format!("LIST @{stage}/skippr/none"), &[]) {
            Err(Error { kind: ErrorKind::Config, .. }) => {
                let name = stage.split('/').next().unwrap_or_default();
                self.run(&format!("CREATE STAGE IF NOT EXISTS {name}"), &[]).map(drop)
            }
            listed => listed.map(drop),
        }
    }

    fn copy(&mut self, table: &str, columns: &[MappedColumn], rows: Batches) -> Result<u64> {
        super::upload::copy(self, table, columns, rows).map(|()| 0)
    }

    fn copy_out(
        &mut self,
        table: &Table,
        rows: &str,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>> {
        super::select::copy_out(self, table, rows, columns, schema)
    }

    fn select(
        self: Box<Self>,
        table: &Table,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>> {
        super::select::select(*self, table, columns, schema)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_stay_text_and_names_stay_names() {
        assert_eq!(
            with_literals(r#"SELECT $2, "a""$1" WHERE x = $1"#, &["it's $2", "\\"]),
            r#"SELECT '\\', "a""$1" WHERE x = 'it''s $2'"#
        );
    }
}
