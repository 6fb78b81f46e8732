//! `load`, and its preview.

use std::collections::BTreeMap;

use clap::{ArgMatches, Command, ValueEnum};
use serde_json::{Value, json};
use skippr_columnar::arrow;
use skippr_engine::{Event, Preview, PreviewTable, Reporter};
use skippr_error::{Error, Result};
use skippr_project::{Load, LoadMode, LoadReport, LoadRequest, load_options};
use skippr_schema::Declaration;

use crate::args::{EventStyle, ReportStyle};
use crate::global::Global;
use crate::screen::{Screen, by_kind};
use crate::table::{self, Heading};
use crate::terminal::{self, count};
use crate::{connect, rows, signals, state};

const EXAMPLES: &str = "Examples:
  skipprd load ledger.xlsx                                    # look first
  skipprd load ledger.xlsx postgres://host/db --table ledger
  skipprd load 's3://bucket/logs/*.gz' lake.duckdb
  skipprd load postgres://host/shop ./lake
  curl -fsSL URL | skipprd load - out.parquet";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file, a folder, a pattern in quotes, - for stdin, s3://…, postgres://…, mysql://… or mssql://…
    source: String,
    /// postgres://…, s3://…, a folder, or a .duckdb, .parquet, .csv, .jsonl, .avro or .arrow file
    /// [default: show the schema and the first rows]
    #[arg(value_name = "DEST")]
    destination: Option<String>,
    /// The table to load [default: the source's name]. From a database: the tables to read [default: all]
    #[arg(short, long, value_name = "NAME")]
    table: Option<String>,
    /// What to do with a table that has rows [default: stop]
    #[arg(short, long, ignore_case = true)]
    mode: Option<Mode>,
    /// In a merge, the columns that tell rows apart
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    key: Vec<String>,
    /// Keep it in the config as this pipeline, which `sync` goes on with
    #[arg(long, value_name = "NAME")]
    save: Option<String>,
    /// The destination's schema, in Postgres or DuckDB
    #[arg(long, value_name = "NAME")]
    schema: Option<String>,
    /// From a database, load the rows of this SELECT
    #[arg(long, value_name = "SQL")]
    query: Option<String>,
    /// Load nothing if any record is rejected
    #[arg(long, value_name = "WHAT", value_parser = ["dead-letters"])]
    fail_on: Option<String>,
    /// In a CSV file, put no ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    raw: bool,
    /// With no destination, show this many rows
    #[arg(long, value_name = "N", default_value = "10", conflicts_with = "destination")]
    limit: u64,
    /// How to print the outcome
    #[arg(long, value_name = "MODE", default_value = "text")]
    output: ReportStyle,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Append,
    Replace,
    Merge,
    History,
}

pub fn with_options(load: Command) -> Command {
    load.next_help_heading("Reading options").args(connect::flags(&load_options(), ""))
}

pub fn run(global: &Global, args: Args, matches: &ArgMatches) -> Result<()> {
    let Args { source, destination, table, key, save, schema, query, limit, output, .. } = args;
    let options = matches.subcommand().map(|(_, load)| connect::values(&load_options(), "", load));
    let (is_preview, stop) = (destination.is_none(), signals::stop_on_signals()?);
    let request = LoadRequest {
        source,
        destination,
        table,
        schema,
        query,
        mode: args.mode.map(|mode| match mode {
            Mode::Append => LoadMode::Append,
            Mode::Replace => LoadMode::Replace,
            Mode::Merge => LoadMode::Merge,
            Mode::History => LoadMode::History,
        }),
        key,
        save,
        raw: args.raw,
        fail_on_dead_letters: args.fail_on.is_some(),
        options: options.unwrap_or_default(),
    };
    let load =
        Load::new(request, &global.config_path(), &global.overrides(), &stop).map_err(of_flags)?;
    let screen = Screen::new(EventStyle::Progress, global.log.is_some());
    let shown = screen.reporter_for(load.table(), output);
    let reporter = Reporter::new(load.table(), |_, event| {
        shown.emit(match event {
            Event::Warning { message } => Event::Warning { message: as_flags(message) },
            other => other.clone(),
        })
    });
    if is_preview {
        let preview = load.preview(limit, &reporter).map_err(of_flags);
        screen.end_progress();
        return match output {
            ReportStyle::Text => show(preview?),
            ReportStyle::Json => terminal::line(preview_as_json(&preview?)?.to_string()),
        };
    }
    let report = load.run(&reporter).map_err(of_flags);
    screen.end_progress();
    match output {
        ReportStyle::Text => lines(&report?, global).iter().try_for_each(terminal::text),
        ReportStyle::Json => terminal::line(json!(report?).to_string()),
    }
}

/// Spells the config's keys as this command's flags: `date_format: dmy` as `--date-format dmy`.
fn as_flags(message: &str) -> String {
    let message: Vec<String> = message.split('`').map(block_as_flags).collect();
    load_options().iter().fold(message.join("`"), |message, option| {
        let (key, flag) = (&option.name, option.name.replace('_', "-"));
        // A key of several words is no word of English, and messages give it without marks.
        let message: String = match key.contains('_') {
            true => message
                .replace(&format!(" {key} "), &format!(" --{flag} "))
                .replace(&format!("({key} "), &format!("(--{flag} ")),
            false => message,
        };
        [(": ", " "), (":`", "`"), ("`", "`")].iter().fold(
            message,
            |message, (after_key, after_flag)| {
                message.replace(&format!("`{key}{after_key}"), &format!("`--{flag}{after_flag}"))
            },
        )
    })
}

/// `paging: {strategy: page, param: p}` as `--paging-strategy page --paging-param p`.
fn block_as_flags(text: &str) -> String {
    let keys = text.strip_prefix("paging: {").and_then(|rest| rest.strip_suffix('}'));
    let flag = |pair: &str| format!("--paging-{}", pair.replacen(": ", " ", 1));
    keys.map_or(text.into(), |keys| keys.split(", ").map(flag).collect::<Vec<_>>().join(" "))
}

/// There is no config to blame, either.
fn of_flags(error: Error) -> Error {
    let (what, fix) = (as_flags(&error.what), error.fix.as_deref().map(as_flags));
    Error { kind: skippr_error::ErrorKind::Data, what, fix, ..error }
}

fn lines(report: &LoadReport, global: &Global) -> Vec<String> {
    let (summary, seconds) = (&report.summary, report.elapsed_ms as f64 / 1000.0);
    let (rows, place) = (count(summary.total_rows, "row"), &report.destination);
    let mut lines = vec![format!("Loaded {rows} into {place} in {seconds:.1} s")];
    lines.extend(summary.tables.iter().map(|table| {
        let columns = count(table.columns as u64, "column");
        format!("  {}: {}, {columns}", table.table, count(table.rows, "row"))
    }));
    lines.extend(counts(&summary.repairs_by_kind, &summary.guesses_by_kind));
    if let Some(file) = &report.rejected_file {
        lines.push(format!(
            "  rejected: {}; they are in {file}",
            by_kind(&summary.dead_letters_by_code)
        ));
    }
    if let Some(name) = &report.pipeline {
        let (file, word) = (global.config_path(), skippr_error::shell_word(name));
        lines.push(format!("Saved the pipeline \"{name}\" in {}; `skipprd sync -p {word} --once` goes on from here", file.display()));
    }
    let unsaved =
        |name| format!("  first set {name}, in the environment or in .env; no password was saved");
    lines.extend(report.variables.iter().map(unsaved));
    lines
}

fn counts(repairs: &BTreeMap<&str, u64>, guesses: &BTreeMap<&str, u64>) -> Vec<String> {
    let kinds = [("repaired:", repairs), ("guessed: ", guesses)].into_iter();
    let found = kinds.filter(|(_, counts)| !counts.is_empty());
    found.map(|(label, counts)| format!("  {label} {}", by_kind(counts))).collect()
}

fn show(preview: Preview) -> Result<()> {
    for PreviewTable { table, schema, first_rows, rows_read, is_whole } in preview.tables {
        terminal::text(&table)?;
        state::tree(&schema.fields, "")?;
        terminal::line("")?;
        if rows_read == 0 && !is_whole {
            continue;
        }
        let types: Vec<String> = schema.fields.iter().map(|field| field.ty.to_string()).collect();
        let cells = first_rows.iter().map(rows::texts).collect::<Result<Vec<_>>>()?.concat();
        let title = if is_whole { table } else { format!("the start of {table}") };
        table::print(&title, Heading::all_of(&arrow::schema(&schema), &types), &cells, rows_read)?;
        terminal::line("")?;
    }
    let mut lines = counts(&preview.repairs_by_kind, &preview.guesses_by_kind);
    if !preview.dead_letters_by_code.is_empty() {
        lines.push(format!("  rejected: {}", by_kind(&preview.dead_letters_by_code)));
    }
    lines.push("Nothing was loaded. To load it, add a destination such as out.duckdb".into());
    lines.iter().try_for_each(terminal::text)
}

pub fn preview_as_json(preview: &Preview) -> Result<Value> {
    let table = |table: &PreviewTable| {
        // As text, since a reader of JSON may round a number.
        let rows = table.first_rows.iter().map(rows::texts).collect::<Result<Vec<_>>>()?.concat();
        Ok(json!({
            "table": table.table,
            "fields": Vec::from_iter(table.schema.fields.iter().map(Declaration::from)),
            "first_rows": rows,
            "rows_read": table.rows_read,
            "is_whole": table.is_whole,
        }))
    };
    Ok(json!({
        "ok": true,
        "tables": preview.tables.iter().map(table).collect::<Result<Vec<_>>>()?,
        "dead_letters_by_code": preview.dead_letters_by_code,
        "repairs_by_kind": preview.repairs_by_kind,
        "guesses_by_kind": preview.guesses_by_kind,
    }))
}
