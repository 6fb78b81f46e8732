//! The command line. Doc comments here are the help text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use skippr_config::duration;
use skippr_error::{Error, Result};
use skippr_project::Project;
use skippr_wal::Worker;

use crate::global::Global;

/// Loads files, databases, APIs and queues into a lake or a warehouse: infers the schema, commits to a write-ahead log, lands each row once.
#[derive(Parser)]
#[command(name = "skipprd", version, max_term_width = 100)]
pub struct Args {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten, next_help_heading = "Global options")]
    pub global: Global,
}

/// Gives a bare `--log` its level, so that in `--log sync` the verb is not taken for one.
pub fn with_log_level(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut words: Vec<OsString> = words.collect();
    for at in 1..words.len() {
        if words[at - 1] == "--log" && words[at].to_str().is_some_and(Verb::has_subcommand) {
            words[at - 1] = "--log=info".into();
        }
    }
    words
}

#[derive(Subcommand)]
pub enum Verb {
    /// Load a file, a bucket or a database once, with no config; or show what is in it
    Load(crate::load::Args),
    /// Add a source or a sink to the config, or change one
    Connect,
    /// Check the config, and reach each source and sink without changing anything
    Doctor(Doctor),
    /// Infer the schema and save it, without loading a row
    Discover(Discover),
    /// Load what is new in the source
    Sync(Sync),
    /// Show the rows that have landed
    Df(Df),
    /// Retry, export or drop the records that could not land
    #[command(subcommand)]
    Deadletters(DeadLetters),
    /// Run DuckDB SQL over the rows that have landed
    Query(Query),
    /// Show the last run, and each table's rows, backlog and dead letters
    Status(Status),
    /// Show the history of runs, with what each has committed
    Runs(crate::runs::Args),
    /// Serve a read-only page about every pipeline, on loopback
    Ui(crate::ui::Args),
    /// Show the saved schema as a tree
    Schema(Choice),
    /// Show or correct the saved schema, as JSON
    #[command(subcommand)]
    Metadata(Metadata),
    /// Compare the sink with the source, and name the keys that differ
    Verify(crate::verify::Args),
    /// Read a namespace or some files again under today's config, and replace their rows
    Reload(crate::reload::Args),
    /// Merge the small files of a sink's tables
    Compact(crate::compact::Args),
    /// Forget a pipeline's progress and schema. The sink is not touched
    Reset(Reset),
    /// Rename a pipeline, with its state and its place in the sinks
    Rename(Rename),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of skippr.yml, for editors
    ConfigSchema,
}

#[derive(clap::Args)]
pub struct Choice {
    /// The pipeline
    #[arg(short, long, env = "PIPELINE_NAME", value_name = "NAME")]
    pipeline: Option<String>,
}

impl Choice {
    pub fn named(&self) -> Option<&str> {
        self.pipeline.as_deref().filter(|name| !name.is_empty())
    }

    /// The named pipeline, or else every one.
    pub fn all<'a>(&'a self, project: &'a Project) -> Result<Vec<&'a str>> {
        match self.named().map_or_else(|| project.config.pipeline_names(), |name| vec![name]) {
            none if none.is_empty() => {
                Err(Error::config(format!("{} has no pipeline", project.config.path().display()))
                    .fix("add one with `skipprd connect data-source`"))
            }
            names => Ok(names),
        }
    }

    /// The named pipeline, or else the only one.
    pub fn one<'a>(&'a self, project: &'a Project) -> Result<&'a str> {
        match self.all(project)?[..] {
            [only] => Ok(only),
            ref names => Err(Error::config("there are several pipelines")
                .fix(format!("choose one with --pipeline: {}", names.join(", ")))),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum EventStyle {
    Progress,
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportStyle {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowStyle {
    Table,
    Jsonl,
    Csv,
    Parquet,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FailOn {
    DeadLetters,
    Siblings,
}

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    pub choice: Choice,
    /// Check the config and the state only
    #[arg(long)]
    pub offline: bool,
    /// How to print the checks
    #[arg(long, value_name = "MODE", default_value = "text")]
    pub output: ReportStyle,
}

#[derive(clap::Args)]
pub struct Discover {
    #[command(flatten)]
    pub choice: Choice,
    /// A live display on a terminal, a line per event, or a JSON object per event
    #[arg(long, value_name = "MODE", default_value = "progress")]
    pub output: EventStyle,
}

#[derive(clap::Args)]
pub struct Sync {
    #[command(flatten)]
    pub choice: Choice,
    /// Load what is there and exit, rather than look again every sync_frequency_seconds
    #[arg(long)]
    pub once: bool,
    /// Stop cleanly after this long, such as 90s, 15m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub max_runtime: Option<Duration>,
    /// Exit 1 if the run adds any of these
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    pub fail_on: Vec<FailOn>,
    /// With --wal-storage clustered, be this one of N workers, counted from 0
    #[arg(long, env = "SKIPPR_WORKER", value_name = "I/N", value_parser = worker)]
    pub worker: Option<Worker>,
    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:9464
    #[arg(long, env = "SKIPPR_METRICS_ADDR", value_name = "HOST:PORT")]
    pub metrics_addr: Option<String>,
    /// Go on with new rows only, although the destination has changed or has lost earlier rows
    #[arg(long)]
    pub accept_new_sink: bool,
    /// Load although the sink holds rows that this state did not load, or lacks parent rows
    #[arg(long)]
    pub append_anyway: bool,
    /// Hash new rows with a changed hash_key, though they will not join with earlier ones
    #[arg(long)]
    pub accept_new_hash_key: bool,
    /// Let `replace` take an empty input, or remove over half of a table, this once
    #[arg(long)]
    pub allow_shrink: bool,
    /// Write a bucket's earlier files again if a column has changed its type
    #[arg(long)]
    pub allow_rewrite: bool,
    /// A live display on a terminal, a line per event, or a JSON object per event
    #[arg(long, value_name = "MODE", default_value = "progress")]
    pub output: EventStyle,
}

#[derive(clap::Args)]
pub struct Df {
    #[command(flatten)]
    pub choice: Choice,
    /// The namespace, where the pipeline has several
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Show the records that could not land, with the reasons
    #[arg(long)]
    pub deadletters: bool,
    #[command(flatten)]
    pub rows: RowOptions,
}

#[derive(Subcommand)]
pub enum DeadLetters {
    /// Read them again under today's config, and land those that now fit
    Retry(Retry),
    /// Print them as JSON Lines, to correct and give to `retry --from`
    Export(Letters),
    /// Discard them
    Drop(DropLetters),
}

#[derive(clap::Args)]
pub struct Letters {
    #[command(flatten)]
    pub choice: Choice,
    /// Only those of this namespace
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Only those with this failure_code, such as invalid_json
    #[arg(long, value_name = "CODE")]
    pub code: Option<String>,
    /// How to print the outcome
    #[arg(long, value_name = "MODE", default_value = "text")]
    pub output: ReportStyle,
}

#[derive(clap::Args)]
pub struct Retry {
    #[command(flatten)]
    pub letters: Letters,
    /// Only the letters in this export, with their records as corrected there; - for stdin
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Land a letter although a newer row may have taken its place
    #[arg(long)]
    pub allow_stale: bool,
    /// Write a bucket's earlier files again if a column changes its type
    #[arg(long)]
    pub allow_rewrite: bool,
}

#[derive(clap::Args)]
pub struct DropLetters {
    #[command(flatten)]
    pub letters: Letters,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Query {
    /// Tables are PIPELINE.NAMESPACE, or PIPELINE where it has one, and PIPELINE._deadletters [default: read from a prompt]
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    pub sql: Option<String>,
    #[command(flatten)]
    pub rows: RowOptions,
}

#[derive(clap::Args)]
pub struct RowOptions {
    /// Show at most this many rows [default: 20 in a table, else all]
    #[arg(long, value_name = "N")]
    pub limit: Option<u64>,
    /// How to print the rows
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    pub output: RowStyle,
    /// Print {"header": […], "rows": [[…]]} with every value as text
    #[arg(long, conflicts_with = "output")]
    pub plain: bool,
    /// In CSV, put no ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    pub raw: bool,
}

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    pub choice: Choice,
    /// Reach no sink and no source, so the rows held and the lag stay unknown
    #[arg(long)]
    pub offline: bool,
    /// How to print the status
    #[arg(long, value_name = "MODE", default_value = "text")]
    pub output: ReportStyle,
}

#[derive(Subcommand)]
pub enum Metadata {
    /// Print the saved schema
    Show(Choice),
    /// Set the types of the fields that it names
    Apply(Apply),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("fields").required(true))]
pub struct Apply {
    #[command(flatten)]
    pub choice: Choice,
    /// The namespace
    #[arg(long, value_name = "NAME")]
    pub namespace: String,
    /// A file with {"fields": [{"name": …, "field_type": …}]} or the bare list; - for stdin
    #[arg(long, value_name = "FILE", group = "fields")]
    pub schema: Option<PathBuf>,
    /// The same JSON, given here
    #[arg(long, value_name = "JSON", group = "fields")]
    pub schema_json: Option<String>,
}

#[derive(clap::Args)]
pub struct Reset {
    /// The pipeline
    #[arg(short, long, env = "PIPELINE_NAME", value_name = "NAME")]
    pub pipeline: String,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
    /// Do not reach the source. A replication slot that it has for the pipeline stays
    #[arg(long)]
    pub offline: bool,
}

#[derive(clap::Args)]
pub struct Rename {
    /// The name that the pipeline has had
    #[arg(short, long, env = "PIPELINE_NAME", value_name = "OLD")]
    pub pipeline: String,
    /// Its new name
    #[arg(value_name = "NEW")]
    pub new_name: String,
    /// Take its state from this workspace into the present one
    #[arg(long, value_name = "NAME")]
    pub from_workspace: Option<String>,
    /// How to print the outcome
    #[arg(long, value_name = "MODE", default_value = "text")]
    pub output: ReportStyle,
}

fn worker(text: &str) -> Result<Worker, &'static str> {
    let parsed = text.split_once('/').and_then(|(index, count)| {
        Some(Worker { index: index.parse().ok()?, count: count.parse().ok()? })
    });
    parsed
        .filter(|worker| worker.index < worker.count)
        .ok_or("write it like 0/4, with the first number below the second")
}
