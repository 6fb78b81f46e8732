//! The options that every verb takes, and the project that they open. Doc comments on the options
//! are the help text.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use log::LevelFilter;
use skippr_columnar::memory;
use skippr_config::{StorageMode, StoreType};
use skippr_connector::Stop;
use skippr_engine::Pipeline;
use skippr_error::{Error, Result};
use skippr_project::{Overrides, Project, WalStorage};

use crate::args::Choice;
use crate::signals::stop_on_signals;

const LOG_LEVELS: [&str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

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

    /// For a verb that works on one pipeline, and that a signal may stop.
    pub fn stoppable_pipeline(&self, choice: &Choice) -> Result<(Project, Pipeline, Stop)> {
        let stop = stop_on_signals()?;
        let project = self.project()?.stopped_by(&stop);
        let pipeline = project.pipeline(choice.one(&project)?)?;
        Ok((project, pipeline, stop))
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
