//! The command line. Doc comments here are the help text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, Subcommand, ValueEnum};
use log::LevelFilter;
use skippr_columnar::memory;
use skippr_config::{StorageMode, StoreType, duration};
use skippr_error::{Error, Result};
use skippr_project::{Overrides, Project, WalStorage};
use skippr_wal::Worker;

/// Loads files, databases, APIs and queues into a lake or a warehouse: infers the schema, commits to a write-ahead log, lands each row once.
#[derive(Parser)]
#[command(name = "skipprd", version, max_term_width = 100)]
pub struct Args {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten, next_help_heading = "Global options")]
    pub global: Global,
}

#[derive(clap::Args)]
pub struct Global {
    /// The config file [default: skippr.yml or skippr.yaml]
    #[arg(long, global = true, env = "SKIPPR_CONFIG_FILE", value_name = "PATH")]
    config: Option<PathBuf>,
    /// Print logs to stderr, at this level or else info
    #[arg(long, global = true, value_name = "LEVEL", num_args = 0..=1, default_missing_value = "info",
        ignore_case = true, value_parser = PossibleValuesParser::new(LOG_LEVELS).try_map(|level| level.parse::<LevelFilter>()))]
    pub log: Option<LevelFilter>,
    /// Keeps the state apart from that of other pipelines of the same name
    #[arg(long, global = true, value_name = "NAME")]
    workspace: Option<String>,
    /// Where state is kept
    #[arg(long, global = true, value_name = "MODE", value_parser = ["local", "s3"])]
    storage_mode: Option<String>,
    /// The bucket for state
    #[arg(long, global = true, env = "SKIPPR_S3_BUCKET", value_name = "BUCKET")]
    skippr_s3_bucket: Option<String>,
    /// Where the WAL is kept
    #[arg(long, global = true, env = "WAL_STORAGE", value_name = "MODE", value_parser = ["disk", "s3", "clustered"])]
    wal_storage: Option<String>,
    /// The bucket for the WAL
    #[arg(long, global = true, env = "SKIPPR_WAL_S3_BUCKET", value_name = "BUCKET")]
    wal_s3_bucket: Option<String>,
    /// Where commits are kept
    #[arg(long, global = true, env = "SKIPPR_STORE_TYPE", value_name = "TYPE", value_parser = ["sled", "dynamodb", "cloud-tables"])]
    store_type: Option<String>,
    /// The store's table
    #[arg(long, global = true, env = "SKIPPR_STORE_NAME", value_name = "NAME")]
    store_name: Option<String>,
    /// The memory budget of this process, such as 500MB or 2GB [default: 300MB]
    #[arg(long, global = true, env = "SKIPPR_MEMORY", value_name = "SIZE", value_parser = memory_bytes)]
    memory: Option<usize>,
}

fn memory_bytes(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse().map_err(|_| "give a size such as 500MB or 2GB")?;
    let bytes = usize::try_from(size.as_u64()).unwrap_or(usize::MAX);
    let too_little = || format!("the least is {}MB", memory::LEAST_BYTES / 1_000_000);
    (bytes >= memory::LEAST_BYTES).then_some(bytes).ok_or_else(too_little)
}

/// What these global flags and the environment say, for a front with no command line. It sets the
/// memory budget too.
pub fn overrides(flags: &[String]) -> Result<Overrides> {
    let command = <Global as clap::Args>::augment_args(clap::Command::new("").no_binary_name(true));
    let global = command
        .try_get_matches_from(flags)
        .and_then(|matches| <Global as clap::FromArgMatches>::from_arg_matches(&matches));
    global.inspect(Global::set_memory_budget).map(|global| global.overrides()).map_err(|error| {
        let text = error.to_string();
        let words: Vec<&str> =
            text.split("\n\n").next().unwrap_or_default().split_whitespace().skip(1).collect();
        Error::config("a setting is not valid").cause(words.join(" "))
    })
}

const LOG_LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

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

impl Global {
    pub fn config_path(&self) -> PathBuf {
        skippr_config::locate(self.config.as_deref())
    }

    fn wal_storage(&self) -> WalStorage {
        match self.wal_storage.as_deref() {
            Some("s3") => WalStorage::S3,
            Some("clustered") => WalStorage::Clustered,
            _ => WalStorage::Disk,
        }
    }

    pub fn project(&self) -> Result<Project> {
        Project::open(&self.config_path(), &self.overrides())
    }

    pub fn set_memory_budget(&self) {
        memory::set_budget(self.memory.unwrap_or(memory::DEFAULT_BYTES));
    }

    pub fn overrides(&self) -> Overrides {
        let parsed = |flag: &Option<String>| serde_json::Value::from(flag.clone());
        Overrides {
            workspace: self.workspace.clone(),
            storage_mode: serde_json::from_value::<StorageMode>(parsed(&self.storage_mode)).ok(),
            store_type: serde_json::from_value::<StoreType>(parsed(&self.store_type)).ok(),
            store_name: self.store_name.clone(),
            state_bucket: self.skippr_s3_bucket.clone(),
            wal_storage: self.wal_storage(),
            wal_bucket: self.wal_s3_bucket.clone(),
            worker: None,
            data_dir: std::env::var_os("DATA_DIR").filter(|dir| !dir.is_empty()).map(Into::into),
        }
    }

    /// The flags that `connect` saves, each with its path under `skippr:`.
    pub fn settings(&self) -> [(&'static str, &'static [&'static str], Option<&String>); 6] {
        [
            ("workspace", &["workspace"], self.workspace.as_ref()),
            ("storage_mode", &["skipprd_el_storage_mode"], self.storage_mode.as_ref()),
            ("skippr_s3_bucket", &["skippr_s3_bucket"], self.skippr_s3_bucket.as_ref()),
            ("wal_s3_bucket", &["wal_s3_bucket"], self.wal_s3_bucket.as_ref()),
            ("store_type", &["store", "type"], self.store_type.as_ref()),
            ("store_name", &["store", "name"], self.store_name.as_ref()),
        ]
    }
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
