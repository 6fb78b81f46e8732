//! What an output says of its own making, in its schema `_skiff`. Those tables are a stored format.

use serde::Serialize;
use skippr_error::{Error, Result};

use crate::output::DuckDbConnection;

const VERSION: u32 = 1;
const TABLES: [&str; 4] = [
    "CREATE SCHEMA _skiff",
    "CREATE TABLE _skiff.build (format_version integer, built_at timestamptz, skiff_version text)",
    "CREATE TABLE _skiff.tables (name text, source text, query text, query_sha256 text, row_count bigint)",
    "CREATE TABLE _skiff.checks (name text, severity text, query text, query_sha256 text, failures bigint)",
];

#[derive(Default, Serialize)]
pub struct Build {
    /// In ISO 8601. Absent for what `check` describes.
    pub built_at: Option<String>,
    pub tables: Vec<TableResult>,
    pub checks: Vec<CheckResult>,
}

#[derive(Serialize)]
pub struct TableResult {
    pub name: String,
    pub source: String,
    pub query: String,
    pub query_sha256: String,
    pub rows: u64,
}

#[derive(Serialize)]
pub struct CheckResult {
    pub name: String,
    pub severity: String,
    pub query: String,
    pub query_sha256: String,
    pub failures: u64,
    /// The first of them, as JSON. Not stored.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<String>,
}

impl Build {
    pub(crate) fn write(&self, duck: &mut DuckDbConnection) -> Result<()> {
        TABLES.iter().try_for_each(|table| duck.run(table, &[]).map(drop))?;
        let built_at = self.built_at.as_deref().unwrap_or_default();
        duck.run(
            &format!("INSERT INTO _skiff.build VALUES ({VERSION}, $1, $2)"),
            &[built_at, env!("CARGO_PKG_VERSION")],
        )?;
        for TableResult { name, source, query, query_sha256, rows } in &self.tables {
            duck.run(
                &format!("INSERT INTO _skiff.tables VALUES ($1, $2, $3, $4, {rows})"),
                &[name, source, query, query_sha256],
            )?;
        }
        for CheckResult { name, severity, query, query_sha256, failures, .. } in &self.checks {
            duck.run(
                &format!("INSERT INTO _skiff.checks VALUES ($1, $2, $3, $4, {failures})"),
                &[name, severity, query, query_sha256],
            )?;
        }
        Ok(())
    }

    /// From the database that is attached as `skiff_last`.
    pub(crate) fn read(duck: &mut DuckDbConnection) -> Result<Self> {
        let foreign = |error| {
            Error { what: "the output was not built by Skiff".into(), ..error }
                .fix("run `skiff refresh` to replace it")
        };
        let mut rows = |columns: &str, table: &str| {
            duck.run(
                &format!("SELECT {columns} FROM skiff_last._skiff.{table} ORDER BY rowid"),
                &[],
            )
            .map_err(foreign)
        };
        if rows("CAST(format_version AS text)", "build")?
            .concat()
            .iter()
            .any(|text| text.parse().is_ok_and(|version: u32| version > VERSION))
        {
            return Err(Error::state("the output was built by a newer Skiff").fix("upgrade Skiff"));
        }
        let built_at = rows("strftime(built_at, '%Y-%m-%dT%H:%M:%SZ')", "build")?.concat().pop();
        let mut entries = |table| -> Result<Vec<[String; 5]>> {
            Ok(rows("CAST(COLUMNS(*) AS text)", table)?
                .into_iter()
                .filter_map(|row| row.try_into().ok())
                .collect())
        };
        let table = |[name, source, query, query_sha256, rows]: [String; 5]| TableResult {
            name,
            source,
            query,
            query_sha256,
            rows: rows.parse().unwrap_or(0),
        };
        let check = |[name, severity, query, query_sha256, failures]: [String; 5]| CheckResult {
            name,
            severity,
            query,
            query_sha256,
            failures: failures.parse().unwrap_or(0),
            sample: Vec::new(),
        };
        Ok(Self {
            built_at,
            tables: entries("tables")?.into_iter().map(table).collect(),
            checks: entries("checks")?.into_iter().map(check).collect(),
        })
    }
}
