//! `check`, `refresh` and `status`.

use std::path::{Path, PathBuf};

use chrono::{SecondsFormat, Utc};
use skippr_drivers::quote;
use skippr_error::{Error, Result};

use crate::checks;
use crate::extract::{ExtractMode, extract};
use crate::manifest::{Manifest, Table};
use crate::output::{BuildFolder, DuckDbConnection, is_out_of_memory, refuse_open_changes};
use crate::record::{Build, TableResult};
use crate::report::{Report, about};
use crate::staged::Staged;

fn with_report(verb: impl FnOnce(&mut Report) -> Result<()>) -> Report {
    let mut report = Report::default();
    let outcome = verb(&mut report);
    report.take(outcome);
    report
}

/// With only the checks that are one SELECT.
fn reviewed(path: &Path, report: &mut Report) -> Result<Manifest> {
    let mut manifest = Manifest::load(path, report)?;
    if !manifest.checks.is_empty() {
        let mut duck = BuildFolder::temporary()?.duckdb()?;
        manifest
            .checks
            .retain(|check| report.take(checks::require_one_select(check, &mut duck)).is_some());
    }
    Ok(manifest)
}

fn output_of(manifest: &Manifest) -> Result<PathBuf> {
    manifest.repository.output(manifest.output.as_deref().unwrap_or_default())
}

/// Online, it builds the tables with no rows, so that the checks' names and types are tried too.
pub fn check(path: &Path, offline: bool) -> Report {
    with_report(|report| {
        let manifest = reviewed(path, report)?;
        if offline {
            return Ok(());
        }
        let workshop = BuildFolder::temporary()?;
        let staged = extract(&manifest, ExtractMode::Describe, &workshop.folder, report);
        // A check of a table that is missing would only repeat that.
        let has_all_tables = report.is_ok();
        if !manifest.checks.is_empty() && !staged.is_empty() {
            build_tables(staged, &workshop)?;
            let mut duck = checks::sandbox(&manifest, &workshop, None)?;
            let errors =
                manifest.checks.iter().filter_map(|check| checks::run(check, &mut duck).err());
            // Only what is wrong whatever the rows are.
            let is_certain = |error: &Error| {
                let has = |kind: &str| error.summary().contains(&format!("{kind} Error"));
                has("Binder") || has("Permission") || (has("Catalog") && has_all_tables)
            };
            report.errors.extend(errors.filter(is_certain));
        }
        Ok(())
    })
}

pub fn refresh(path: &Path) -> Report {
    with_report(|report| {
        let manifest = reviewed(path, report)?;
        if !report.is_ok() {
            return Ok(());
        }
        let output = output_of(&manifest)?;
        refuse_open_changes(&output)?;
        let workshop = BuildFolder::beside(&output)?;
        // Fails before any query is run, if the library is missing.
        workshop.duckdb()?;
        let staged = extract(&manifest, ExtractMode::Rows, &workshop.folder, report);
        if !report.is_ok() {
            return Ok(());
        }
        let mut build = Build { tables: build_tables(staged, &workshop)?, ..Build::default() };
        let mut duck = checks::sandbox(&manifest, &workshop, Some(&output))?;
        build.checks = manifest
            .checks
            .iter()
            .filter_map(|check| report.take(checks::run(check, &mut duck)))
            .collect();
        drop(duck);
        for check in build.checks.iter().filter(|check| check.failures > 0) {
            let failed = format!(
                "check {} has failed, with {} row{}",
                check.name,
                check.failures,
                if check.failures == 1 { "" } else { "s" }
            );
            match &*check.severity {
                "warn" => report.warnings.push(failed),
                _ => report.errors.push(Error::data(failed).fix(format!(
                    "correct the data or {}, or make its severity \"warn\"",
                    check.query
                ))),
            }
        }
        let published =
            if report.is_ok() { publish(&mut build, &workshop, &manifest) } else { Ok(()) };
        report.build = Some(build);
        published
    })
}

fn build_tables(staged: Vec<(&Table, Staged)>, workshop: &BuildFolder) -> Result<Vec<TableResult>> {
    let is_portable = staged.iter().all(|(_, table)| table.is_portable);
    let (mut duck, mut results) = (workshop.builder(is_portable)?, Vec::new());
    for (table, Staged { select, path, rows, .. }) in staged {
        let create = format!("CREATE TABLE main.{} AS {select}", quote(&table.name));
        let mut created = duck.run(&create, &[]);
        if is_out_of_memory(&created) {
            created = duck.lift_memory_limit().and_then(|()| duck.run(&create, &[]));
        }
        created.map_err(|error| about(format!("table {}", table.name), error))?;
        let _ = std::fs::remove_file(path);
        let (query, query_sha256) = (table.query.path.clone(), table.query.sha256.clone());
        results.push(TableResult {
            name: table.name.clone(),
            source: table.source.clone(),
            query,
            query_sha256,
            rows,
        });
    }
    close(duck).map(|()| results)
}

/// Closing alone would keep quiet about a full disk.
fn close(mut duck: DuckDbConnection) -> Result<()> {
    duck.run("CHECKPOINT skiff_new", &[]).map(drop)
}

fn publish(build: &mut Build, workshop: &BuildFolder, manifest: &Manifest) -> Result<()> {
    build.built_at = Some(Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true));
    let mut duck = workshop.builder(false)?;
    // The path is judged again, since the queries may have taken hours.
    let published = build
        .write(&mut duck)
        .and_then(|()| close(duck))
        .and_then(|()| workshop.publish(&output_of(manifest)?));
    published.inspect_err(|_| build.built_at = None)
}

pub fn status(path: &Path) -> Report {
    with_report(|report| {
        let mut review = Report::default();
        let manifest = Manifest::load(path, &mut review)?;
        let Some(name) = &manifest.output else {
            report.errors = review.errors;
            return Ok(());
        };
        report.output = Some(name.clone());
        let output = output_of(&manifest)?;
        if !output.exists() {
            return Err(
                Error::state(format!("{name} has not been built")).fix("run `skiff refresh`")
            );
        }
        let workshop = BuildFolder::temporary()?;
        let mut duck = workshop.duckdb()?;
        workshop.attach(&mut duck, &output, "skiff_last")?;
        let build = Build::read(&mut duck)?;
        let tables = manifest
            .tables
            .iter()
            .map(|table| &table.query)
            .filter(|now| build.tables.iter().all(|then| then.query_sha256 != now.sha256));
        let checks = manifest
            .checks
            .iter()
            .map(|check| &check.query)
            .filter(|now| build.checks.iter().all(|then| then.query_sha256 != now.sha256));
        report.warnings.extend(tables.chain(checks).map(|query| {
            format!("{} is new or has changed since the output was built", query.path)
        }));
        if !review.is_ok() {
            report
                .warnings
                .push("the project has problems now; `skiff check --offline` shows them".into());
        }
        report.build = Some(build);
        Ok(())
    })
}
