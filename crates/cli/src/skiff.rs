//! `skiff`: its command line, and its reports as text or JSON.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use serde_json::{Value, json};
use skippr_error::{Error, Result};
use skippr_skiff::{Build, Report};

use crate::args::ReportStyle;
use crate::terminal::{self, count};

/// Turns reviewed SQL Server or Postgres queries into one checked DuckDB file.
#[derive(Parser)]
#[command(name = "skiff", version, max_term_width = 100)]
struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// The manifest. Its folder is the repository
    #[arg(long, global = true, value_name = "PATH", default_value = "skiff.toml")]
    manifest: PathBuf,
    /// How to print the result
    #[arg(long, global = true, value_name = "MODE", default_value = "text")]
    output: ReportStyle,
}

#[derive(Subcommand)]
enum Verb {
    /// Write a manifest, a query, a check and a .gitignore to start from
    Init,
    /// Validate the manifest, paths and queries; then log in and describe each query
    Check {
        /// Leave the servers alone
        #[arg(long)]
        offline: bool,
    },
    /// Build a new file, run the checks on it, and only then replace the output
    Refresh,
    /// Show when the output was built, from which queries, its row counts and check results
    Status,
}

/// As [`crate::skipprd`].
pub fn skiff(words: Vec<OsString>) -> u8 {
    let Args { verb, manifest, output } = Args::parse_from(words);
    // Handled, a file size limit is an error with a message and not a core dump.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
    let (mut report, mut files) = (Report::default(), Vec::new());
    match verb {
        Verb::Init => {
            files = skippr_skiff::init(&manifest)
                .map_err(|error| report.errors.push(error))
                .unwrap_or_default()
        }
        Verb::Check { offline } => report = skippr_skiff::check(&manifest, offline),
        Verb::Refresh => report = skippr_skiff::refresh(&manifest),
        Verb::Status => report = skippr_skiff::status(&manifest),
    }
    let files: Vec<String> = files.iter().map(|path| path.display().to_string()).collect();
    let shown = match output {
        ReportStyle::Json => terminal::line(as_json(&report, &files).to_string()),
        ReportStyle::Text => files
            .iter()
            .try_for_each(|file| terminal::text(format!("wrote {file}")))
            .and_then(|()| report.build.iter().try_for_each(show)),
    };
    report.errors.extend(shown.err());
    report.warnings.iter().for_each(|warning| terminal::note(format!("warning: {warning}")));
    report.errors.iter().for_each(|error| terminal::report_as("error", error));
    if output == ReportStyle::Text {
        let _ = terminal::text(closing_line(&verb, &report));
    }
    u8::from(!report.is_ok())
}

fn as_json(report: &Report, files: &[String]) -> Value {
    let error = |error: &Error| json!({"error": error.summary(), "fix": error.fix});
    let errors: Vec<Value> = report.errors.iter().map(error).collect();
    let mut json = json!({"ok": report.is_ok(), "output": report.output, "errors": errors, "warnings": report.warnings});
    for (key, value) in json!(report.build).as_object().into_iter().flatten() {
        json[key] = value.clone();
    }
    if !files.is_empty() {
        json["files"] = files.into();
    }
    json
}

fn show(build: &Build) -> Result<()> {
    let names = build
        .tables
        .iter()
        .map(|table| &table.name)
        .chain(build.checks.iter().map(|check| &check.name));
    let width = names.map(|name| name.chars().count()).max().unwrap_or(0);
    for table in &build.tables {
        let hash = table.query_sha256.get(..12).unwrap_or_default();
        terminal::text(format!(
            "table  {:width$}  {}, from {} by {} ({hash})",
            table.name,
            count(table.rows, "row"),
            table.source,
            table.query
        ))?;
    }
    for check in &build.checks {
        let outcome = match (check.failures, &*check.severity) {
            (0, _) => "passed".into(),
            (rows, "warn") => format!("warns of {}", count(rows, "row")),
            (rows, _) => format!("FAILED with {}", count(rows, "row")),
        };
        terminal::text(format!("check  {:width$}  {outcome}", check.name))?;
        check.sample.iter().try_for_each(|row| terminal::text(format!("         {row}")))?;
    }
    Ok(())
}

fn closing_line(verb: &Verb, report: &Report) -> String {
    let output = report.output.as_deref().unwrap_or("The output");
    match (verb, report.build.as_ref().and_then(|build| build.built_at.as_ref())) {
        (_, Some(time)) => format!("{output} was built at {time}."),
        (Verb::Refresh, _) => format!("{output} was not changed."),
        _ if !report.is_ok() => format!("{}.", count(report.errors.len() as u64, "problem")),
        (Verb::Init, _) => "Next, name your server in the manifest, and run `skiff check`.".into(),
        (Verb::Check { offline: true }, _) => {
            "The manifest, paths and queries are valid. No server was asked.".into()
        }
        _ => "All is valid, and the servers can run every query.".into(),
    }
}
