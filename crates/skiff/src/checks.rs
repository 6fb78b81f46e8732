//! Runs the checks in a DuckDB that can read the new file and the last one, and nothing else.

use std::path::Path;

use serde_json::Value;
use skippr_columnar::print::Printer;
use skippr_drivers::quote;
use skippr_error::{Error, Result};

use crate::manifest::{Check, Manifest};
use crate::output::{BuildFolder, DuckDbConnection, failed, is_out_of_memory};
use crate::record::CheckResult;

const SHOWN_ROWS: usize = 5;
const SHOWN_BYTES: usize = 400;
const ADDED_COLUMNS: &str = "WITH own AS (FROM duckdb_columns() WHERE schema_name = 'main' AND lower(table_name) = lower($1)) \
    SELECT column_name, data_type FROM own WHERE database_name = 'skiff_new' \
    AND lower(column_name) NOT IN (SELECT lower(column_name) FROM own WHERE database_name = $2)";
const SEALED: [&str; 4] = [
    "SET autoload_known_extensions = false",
    "SET enable_external_access = false",
    "SET allowed_configs = ['memory_limit']",
    "SET lock_configuration = true",
];

/// By DuckDB's own parser, which can describe only a SELECT.
pub(crate) fn require_one_select(check: &Check, duck: &mut DuckDbConnection) -> Result<()> {
    let sql = &check.query.sql;
    let parsed = duck
        .run("SELECT CAST(json_serialize_sql(CAST($1 AS text)) AS text)", &[sql])?
        .concat()
        .concat();
    // A deep expression is more than the JSON reader takes, and only the start is needed.
    let head: Value = serde_json::from_str(&parsed).unwrap_or_default();
    let (problem, offset) = match head["statements"].as_array().map(Vec::len) {
        Some(1) => return Ok(()),
        None if parsed.starts_with(r#"{"error":false"#)
            && !sql.trim().trim_end_matches(';').contains(';') =>
        {
            return Ok(());
        }
        Some(0) => ("there is no statement".into(), 0),
        _ if head["error_type"] == "parser" => (
            format!(
                "this is not valid SQL for DuckDB: {}",
                head["error_message"].as_str().unwrap_or_default()
            ),
            head["position"].as_str().and_then(|position| position.parse().ok()).unwrap_or(0),
        ),
        _ => ("a check must be one read-only SELECT".into(), 0),
    };
    let line = sql.chars().take(offset).filter(|&letter| letter == '\n').count() + 1;
    Err(Error::config(format!("{}:{line}: {problem}", check.query.path))
        .fix("write one SELECT whose rows are the failures"))
}

/// `previous` has the last output's tables, with an empty one for each that it lacks and nulls for new columns.
pub(crate) fn sandbox(
    manifest: &Manifest,
    workshop: &BuildFolder,
    last: Option<&Path>,
) -> Result<DuckDbConnection> {
    let mut duck = workshop.duckdb()?;
    workshop.attach(&mut duck, &workshop.new_file(), "skiff_new")?;
    duck.run("ATTACH ':memory:' AS previous", &[])?;
    let is_wanted =
        manifest.checks.iter().any(|check| check.query.sql.to_lowercase().contains("previous"));
    if let Some(last) = last.filter(|last| is_wanted && last.exists()) {
        workshop.attach(&mut duck, last, "skiff_last")?;
    }
    for (database, rows) in [("skiff_last", ""), ("skiff_new", " LIMIT 0")] {
        let names = duck.run("SELECT table_name FROM duckdb_tables() WHERE database_name = $1 AND schema_name = 'main'", &[database])?;
        for name in names.concat() {
            let added: String = duck
                .run(ADDED_COLUMNS, &[&name, database])?
                .iter()
                .map(|row| format!(", CAST(NULL AS {}) AS {}", row[1], quote(&row[0])))
                .collect();
            let name = quote(&name);
            duck.run(&format!("CREATE VIEW IF NOT EXISTS previous.main.{name} AS SELECT *{added} FROM {database}.main.{name}{rows}"), &[])?;
        }
    }
    ["USE skiff_new"]
        .iter()
        .chain(&SEALED)
        .try_for_each(|setting| duck.run(setting, &[]).map(drop))?;
    Ok(duck)
}

pub(crate) fn run(check: &Check, duck: &mut DuckDbConnection) -> Result<CheckResult> {
    let mut outcome = failures(&check.query.sql, duck);
    if is_out_of_memory(&outcome) {
        outcome = duck.lift_memory_limit().and_then(|()| failures(&check.query.sql, duck));
    }
    let (failures, sample) = outcome.map_err(|error| {
        let fix = if error.summary().contains("_NS") {
            "cast the column of nanoseconds first, as with `column::TIMESTAMPTZ`"
        } else {
            "correct it; a check can read only the new tables and those of `previous`"
        };
        Error { what: format!("check {} ({}) cannot run", check.name, check.query.path), ..error }
            .fix(fix)
    })?;
    Ok(CheckResult {
        name: check.name.clone(),
        query: check.query.path.clone(),
        query_sha256: check.query.sha256.clone(),
        severity: if check.is_fatal { "error" } else { "warn" }.into(),
        failures,
        sample,
    })
}

/// Their count, and the first few as JSON.
fn failures(sql: &str, duck: &mut DuckDbConnection) -> Result<(u64, Vec<String>)> {
    let (mut count, mut sample) = (0, Vec::new());
    for batch in duck.0.stream(sql, &[]).map_err(failed)?.1 {
        let batch = batch.map_err(failed)?;
        count += batch.num_rows() as u64;
        let rows = Printer::of_rows(&batch).map_err(|error| failed(error.into()))?;
        for at in 0..batch.num_rows().min(SHOWN_ROWS - sample.len()) {
            let row = rows.string(at);
            sample.push(if row.len() > SHOWN_BYTES {
                format!("{}…", &row[..row.floor_char_boundary(SHOWN_BYTES)])
            } else {
                row
            });
        }
    }
    Ok((count, sample))
}
