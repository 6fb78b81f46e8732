//! A config file and the state beside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skippr_config::{Config, StorageMode, StoreType};
use skippr_connector::{ConnectorContext, Source, Stop};
use skippr_engine::{Check, Pipeline, PipelineStorage};
use skippr_error::{Context, Error, Result, suggest};
use skippr_wal::Worker;
use xxhash_rust::xxh3::xxh3_64;

use crate::registry::{self, catalog};
use crate::sinks;
use crate::state_names::{DEFAULT_WORKSPACE, StateName, States};
use crate::stores::Storage;

const DATA_DIR: &str = ".skippr";
/// Two sources with the same topic, or bucket and prefix, read different input if these differ.
const NARROWING_KEYS: [&str; 4] = ["brokers", "endpoint_url", "include", "exclude"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WalStorage {
    #[default]
    Disk,
    S3,
    Clustered,
}

/// Settings from flags and the environment, which win over the config's.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub workspace: Option<String>,
    pub storage_mode: Option<StorageMode>,
    pub store_type: Option<StoreType>,
    pub store_name: Option<String>,
    pub state_bucket: Option<String>,
    pub wal_storage: WalStorage,
    pub wal_bucket: Option<String>,
    /// Of a clustered sync.
    pub worker: Option<Worker>,
    pub data_dir: Option<PathBuf>,
}

impl Overrides {
    /// For a sync. In clustered mode, it is the only worker unless it is told otherwise.
    pub fn for_worker(self, worker: Option<Worker>) -> Result<Self> {
        match (self.wal_storage, worker) {
            (_, Some(Worker { index, count })) if index >= count => {
                Err(Error::config(format!("there is no worker {index} of {count}"))
                    .fix("count them from 0, as in 0/2 and 1/2"))
            }
            (WalStorage::Clustered, _) => {
                Ok(Self { worker: worker.or(Some(Worker { index: 0, count: 1 })), ..self })
            }
            (_, None) => Ok(self),
            (_, Some(_)) => Err(Error::config("a worker needs a log that it can share")
                .fix("add --wal-storage clustered")),
        }
    }

    /// For the verbs that would fence the workers. `verb` is named in the error.
    pub fn refuse_clustered(&self, verb: &str) -> Result<()> {
        match self.wal_storage {
            WalStorage::Clustered => Err(Error::config(format!(
                "WAL_STORAGE=clustered does not support {verb}"
            ))
            .fix(format!("run {verb} without --wal-storage clustered, and unset WAL_STORAGE"))),
            _ => Ok(()),
        }
    }
}

pub struct Project {
    pub config: Config,
    pub(crate) workspace: String,
    pub(crate) states: States,
    worker: Option<Worker>,
    stop: Stop,
}

impl Project {
    pub fn open(config_path: &Path, overrides: &Overrides) -> Result<Self> {
        Self::new(Config::load(config_path, catalog())?, overrides)
    }

    pub fn new(config: Config, overrides: &Overrides) -> Result<Self> {
        let settings = config.settings()?;
        let workspace = overrides.workspace.clone().or(settings.workspace.clone());
        let storage = Storage::new(settings, overrides.clone(), config.place(&["skippr"]))?;
        let data_dir = overrides.data_dir.clone().unwrap_or_else(|| beside(&config, DATA_DIR));
        Ok(Self {
            workspace: workspace.unwrap_or(DEFAULT_WORKSPACE.into()),
            states: States {
                is_usual_dir: data_dir == beside(&config, DATA_DIR),
                data_dir,
                storage,
            },
            worker: overrides.worker,
            stop: Stop::default(),
            config,
        })
    }

    /// The connectors of its pipelines will not keep a run waiting once `stop` is requested.
    #[must_use]
    pub fn stopped_by(self, stop: &Stop) -> Self {
        Self { stop: stop.clone(), ..self }
    }

    /// Whether reading a state takes requests to a bucket or a table.
    pub fn has_remote_state(&self) -> bool {
        self.states.storage.is_remote()
    }

    pub fn log_folder(&self) -> PathBuf {
        beside(&self.config, "logs")
    }

    /// It lies with the state, since statements may quote private values.
    pub fn query_history(&self) -> PathBuf {
        self.states.data_dir.join(".query-history")
    }

    /// A pipeline's state, which needs none of its variables.
    pub fn storage(&self, pipeline: &str) -> Result<PipelineStorage> {
        let known = self.config.pipeline_names();
        if !known.contains(&pipeline) {
            let file = self.config.path().display();
            let error = Error::config(format!("{file} has no pipeline \"{pipeline}\""));
            return Err(error.fix(suggest(pipeline, known)));
        }
        self.states
            .storage(&self.state_name(pipeline))
            .map(|storage| storage.of_worker(self.worker))
    }

    pub(crate) fn state_name(&self, pipeline: &str) -> StateName {
        StateName { workspace: self.workspace.clone(), pipeline: pipeline.into() }
    }

    pub fn doctor(&self, name: &str, offline: bool) -> Vec<Check> {
        let pipeline = self.pipeline(name);
        let found = pipeline.as_ref().map(|_| format!("valid in {}", self.config.path().display()));
        let mut checks = vec![Check::of(&format!("{name} config"), found.map_err(Clone::clone))];
        checks.extend(pipeline.iter().flat_map(|ready| skippr_engine::doctor(ready, offline)));
        checks
    }

    /// As [`skippr_engine::reset`]. With `offline`, the source is not reached.
    pub fn reset(&self, name: &str, offline: bool) -> Result<Vec<String>> {
        let open: &dyn Fn() -> Result<Pipeline> = &|| self.pipeline(name);
        skippr_engine::reset(name, &self.storage(name)?, (!offline).then_some(open))
    }

    /// A pipeline whose variables are not set is left out. Its files are still known by their names.
    fn outputs_of_others(&self, name: &str) -> Vec<String> {
        let others = self.config.pipeline_names().into_iter().filter(|other| *other != name);
        let entries = others.filter_map(|other| self.config.pipeline(other).ok());
        let sinks = entries.flat_map(|entry| entry.sinks.into_iter().chain(entry.deadletter_sink));
        sinks.flat_map(|sink| registry::outputs(&sink)).collect()
    }

    pub fn pipeline(&self, name: &str) -> Result<Pipeline> {
        self.pipeline_reading(name, None)
    }

    /// The pipeline, with `other_source` in place of the one that the config names.
    pub fn pipeline_reading(
        &self,
        name: &str,
        other_source: Option<Arc<dyn Source>>,
    ) -> Result<Pipeline> {
        let storage = self.storage(name)?;
        let entry = self.config.pipeline(name)?;
        let absolute = |path: &Path| {
            std::path::absolute(path).context(|| format!("cannot find {}", path.display()))
        };
        let folder = absolute(self.config.folder())?;
        let mut own_paths = vec![absolute(self.config.path())?, absolute(&self.states.data_dir)?];
        let sinks = entry.sinks.iter().chain(&entry.deadletter_sink);
        let (output_uris, paths): (Vec<_>, Vec<_>) =
            sinks.flat_map(registry::outputs).partition(|output| output.starts_with("s3://"));
        own_paths.extend(paths.iter().map(|path| folder.join(path)));
        let context = ConnectorContext {
            pipeline: name.into(),
            folder,
            own_paths,
            output_uris,
            state_uris: self.states.storage.uris(),
            other_outputs: self.outputs_of_others(name),
            schema_sink: None,
            variables: Vec::new(),
            stop: self.stop.clone(),
            cluster: self.worker.map(|_| format!("{}.{name}", self.workspace)),
        };

        let source = registry::source(&entry.source, &context)?;
        source.read_options().check().map_err(|(problem, fix)| {
            Error::config(format!("{}: {problem}", entry.source.place)).fix(fix)
        })?;
        // Each project has its own `in/` and its own standard input.
        let is_local = matches!(&*entry.source.tag, "File" | "Stdin");
        let project = is_local.then(|| skippr_connector::paths::resolve(&context.folder, "."));
        let options: serde_json::Value = entry.source.options()?;
        let origin = format!(
            "{}\n{}\n{}",
            project.unwrap_or_default().display(),
            source.describe(),
            serde_json::json!(NARROWING_KEYS.map(|key| options.get(key).filter(|_| !is_local)))
        );
        let place = |keys: &[&str]| self.config.place(&[&["pipelines", name], keys].concat());
        let source = other_source.unwrap_or(source);
        let mut pipeline = Pipeline::new(name, entry.options, source, storage, place)?;
        let mut sinks =
            sinks::open_all(&entry.sinks, &context, &place(&["data_sink"]))?.into_iter();
        if let Some((name, first)) = sinks.next() {
            (pipeline.sink_name, pipeline.sink) = (name, Some(first));
        }
        pipeline.further_sinks = sinks.collect();
        pipeline.deadletter_sink =
            entry.deadletter_sink.map(|sink| registry::sink(&sink, &context)).transpose()?;
        pipeline.choose_modes(place)?;
        let (state_name, states) = (self.state_name(name), self.states.clone());
        let configured: Vec<_> =
            self.config.pipeline_names().into_iter().map(|name| self.state_name(name)).collect();
        pipeline.label = state_name.label();
        pipeline.origin = format!("{:016x}", xxh3_64(origin.as_bytes()));
        pipeline.find_stray_states =
            Box::new(move |label| states.strays(label, &state_name, &configured));
        Ok(pipeline)
    }
}

fn beside(config: &Config, name: &str) -> PathBuf {
    config.path().with_file_name(name)
}
