//! A pipeline that is ready to run.

mod acquaintance;
mod hash_key;
mod listing;
mod modes;
mod questions;
mod sinks;
mod tables;
mod transforms;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use skippr_columnar::memory::Buffer;
use skippr_config::{NamespaceOptions, OnSchemaChange, PipelineOptions};
use skippr_connector::{
    Clock, Lifetime, ONE_OFF_LABEL, ReadContext, ReadMode, Sink, Source, Stop, SystemClock,
    WriteMode, WriteModes,
};
use skippr_decode::{Limits, Unpacker};
use skippr_error::{Error, Result};
use skippr_schema::{Pin, Rules, Schema, retyped};
use skippr_transform::Transform;
use skippr_wal::State;

use crate::storage::PipelineStorage;
use hash_key::HashKey;
pub(crate) use questions::AskedSinks;
use transforms::{NamespaceTransform, Transforms};

/// A state that the config has no pipeline for.
pub struct StrayState {
    pub storage: PipelineStorage,
    /// The command that would make it the state of the pipeline that found it.
    pub rename_command: String,
}

/// Takes a label from a sink, and gives the states of that name which the config has no pipeline for.
type FindStrayStates = dyn Fn(&str) -> Vec<StrayState> + Send + Sync;

pub struct Pipeline {
    pub name: String,
    /// Tells this pipeline's loads from others' in a sink that they share.
    pub label: String,
    /// A hash of where the source is. It tells this pipeline with a lost state from another
    /// project's pipeline of the same name.
    pub origin: String,
    pub find_stray_states: Box<FindStrayStates>,
    /// The name from before a rename, once the state has been read.
    first_name: OnceLock<String>,
    pub source: Arc<dyn Source>,
    /// The first sink for rows, or the only one.
    pub sink: Option<Arc<dyn Sink>>,
    /// The name of its entry in the config.
    pub sink_name: String,
    /// Each of these gets every row too. They go by the names of their entries.
    pub further_sinks: BTreeMap<String, Arc<dyn Sink>>,
    pub deadletter_sink: Option<Arc<dyn Sink>>,
    pub storage: PipelineStorage,
    pub clock: Arc<dyn Clock>,
    /// It is run by `load`, whose rows go to the sink only once all are read, and in one step.
    pub is_one_off: bool,
    pub(crate) transforms: Transforms,
    pub(crate) hash_key: Option<HashKey>,
    /// The present pass takes over a state that does not say which private fields it has met.
    pub(crate) is_adopting: AtomicBool,
    /// See [`ReadContext::namespaces_per_chunk`].
    pub(crate) namespaces_per_chunk: Arc<AtomicUsize>,
    pub(crate) modes: WriteModes,
    /// The source has been told whether a sink writes to its database.
    knows_sinks: AtomicBool,
    options: PipelineOptions,
    /// By namespace. `None` has those of the whole pipeline.
    pins: BTreeMap<Option<String>, Vec<Pin>>,
}

impl Pipeline {
    /// `place` gives the file and line of a key under this pipeline's entry. Once the sinks are set,
    /// [`Pipeline::choose_modes`] must follow.
    pub fn new(
        name: &str,
        options: PipelineOptions,
        source: Arc<dyn Source>,
        storage: PipelineStorage,
        place: impl Fn(&[&str]) -> String,
    ) -> Result<Self> {
        let pins_of = |options: &NamespaceOptions, under: &[&str]| {
            let pin = |(field, ty): (&String, &String)| {
                ty.parse().map(|ty| Pin::new(field, ty)).map_err(|fix: String| {
                    let place = place(&[under, &["columns", field]].concat());
                    Error::config(format!("{place}: the type of \"{field}\" is not known")).fix(fix)
                })
            };
            options.columns.iter().map(pin).collect::<Result<Vec<Pin>>>()
        };
        let mut pins = BTreeMap::from([(None, pins_of(&options.defaults, &[])?)]);
        for (namespace, entry) in &options.namespaces {
            let namespace_pins = pins_of(&entry.settings, &["namespaces", namespace])?;
            pins.insert(Some(namespace.clone()), namespace_pins);
        }
        let (name, label) = (name.to_owned(), name.to_owned());
        let transforms = Transforms::new(&options, &place)?;
        tables::check_names(&options, &place)?;
        Ok(Self {
            name,
            label,
            origin: String::new(),
            find_stray_states: Box::new(|_| Vec::new()),
            first_name: OnceLock::new(),
            knows_sinks: AtomicBool::new(false),
            source,
            sink: None,
            sink_name: String::new(),
            further_sinks: BTreeMap::new(),
            deadletter_sink: None,
            storage,
            clock: Arc::new(SystemClock),
            is_one_off: false,
            hash_key: transforms.hash_key().map(HashKey::new),
            transforms,
            is_adopting: AtomicBool::new(false),
            namespaces_per_chunk: Arc::default(),
            modes: WriteModes::default(),
            options,
            pins,
        })
    }

    /// Call it before input is read, so that a renamed pipeline keeps loading its table.
    pub fn recall_first_name(&self, state: &State) {
        if let Some(name) = &state.ancestry.default_namespace {
            self.first_name.get_or_init(|| name.clone());
        }
    }

    /// The namespace of input that names none.
    pub fn default_namespace(&self) -> &str {
        self.first_name.get().unwrap_or(&self.name)
    }

    pub(crate) fn no_namespace(&self, name: &str, state: &State) -> Error {
        Error::config(format!("pipeline \"{}\" has no namespace \"{name}\"", self.name))
            .fix(skippr_error::suggest(name, state.namespaces.keys()))
    }

    /// The names under `namespaces:`.
    pub(crate) fn namespace_entries(&self) -> impl Iterator<Item = &String> {
        self.options.namespaces.keys()
    }

    /// The transform of input that comes under this namespace.
    pub(crate) fn transform(&self, namespace: &str) -> &Transform {
        &self.transforms.of(namespace).rules
    }

    /// Whether any namespace drops or hashes fields, so that no message may quote input.
    pub(crate) fn conceals(&self) -> bool {
        self.transforms.all().any(|transform| transform.rules.conceals())
    }

    /// An error of a source or a sink, as this pipeline may show it.
    pub fn redact(&self, error: Error) -> Error {
        if self.conceals() { error.redacted() } else { error }
    }

    pub(crate) fn has_lineage(&self) -> bool {
        self.options.lineage.unwrap_or(false) || self.modes.has(&WriteMode::ReplaceFile)
    }

    pub(crate) fn has_record_field_path(&self) -> bool {
        self.transforms.all().any(|transform| transform.options.record_field_path.is_some())
    }

    /// Whether a record's fields, and not its input, name its namespace.
    pub(crate) fn sorts_records(&self) -> bool {
        !self.options.transform.namespace_fields.is_empty()
    }

    /// The columns that a merge matches rows by, and those with the ones that it orders them by.
    pub(crate) fn merge_columns(&self, namespace: &str) -> (Vec<String>, Vec<String>) {
        match self.modes.of(namespace) {
            WriteMode::Merge { primary_key, order_by, .. } => {
                (primary_key.clone(), [primary_key, order_by].concat())
            }
            _ => Default::default(),
        }
    }

    /// For input that comes under this namespace.
    pub(crate) fn unpacker(&self, namespace: &str) -> Unpacker {
        let mut options = self.source.read_options().clone();
        options.private_fields =
            self.transforms.of(namespace).reading(self.limits()).private_fields;
        Unpacker { options, limits: self.limits(), scratch: self.storage.scratch().path }
    }

    pub(crate) fn read_context(
        &self,
        mode: ReadMode,
        stop: &Stop,
        may_shrink: bool,
    ) -> ReadContext {
        let not_in_schema =
            self.transforms.all().flat_map(|NamespaceTransform { options, .. }| {
                options.drop_fields.iter().chain(options.rename_fields.keys())
            });
        let (usual, by_namespace) =
            (self.transforms.usual.reading(self.limits()), &self.transforms.by_namespace);
        let readings = by_namespace
            .iter()
            .map(|(name, transform)| (name.clone(), transform.reading(self.limits())));
        let mut unpacker = self.unpacker(self.default_namespace());
        unpacker.options.private_fields.clone_from(&usual.private_fields);
        let forget_after_days = self.options.forget_deleted_after_days.filter(|&days| days > 0);
        ReadContext {
            mode,
            stop: stop.clone(),
            clock: self.clock.clone(),
            // A sample commits nothing, and so looks at every worker's share.
            worker: self.storage.worker().filter(|_| mode != ReadMode::Sample),
            is_last_scan: self.is_one_off && self.label == ONE_OFF_LABEL,
            pipeline_name: self.name.clone(),
            source_name: self.source.describe(),
            default_namespace: self.default_namespace().into(),
            modes: self.modes.clone(),
            unpacker,
            record_hasher: usual.record_hasher,
            readings: Arc::new(readings.collect()),
            window_bytes: (Buffer::Input.bytes() as u64)
                .min(self.buffer_bytes())
                .min(self.first_load_bytes()),
            namespaces_per_chunk: self.namespaces_per_chunk.clone(),
            commit_bytes: self.buffer_bytes().max(self.first_load_bytes()),
            buffer_time: self.buffer_time(),
            forget_after_seconds: forget_after_days.map(|days| days as i64 * 86_400),
            may_shrink,
            has_lineage: self.has_lineage(),
            conceals: self.conceals(),
            sorts_records: self.sorts_records(),
            has_record_field_path: self.has_record_field_path(),
            fields_not_in_schema: not_in_schema.cloned().collect(),
            fate_of: self.transforms.fates(),
            is_in_sink: self.row_finder(),
            reread: None,
            stopped_namespaces: Default::default(),
        }
    }

    pub(crate) fn allows_shrink(&self) -> bool {
        self.options.allow_shrink.unwrap_or(false)
    }

    pub(crate) fn sync_frequency(&self) -> Duration {
        Duration::from_secs(self.options.sync_frequency_seconds.unwrap_or(900))
    }

    pub(crate) fn buffer_bytes(&self) -> u64 {
        self.options.buffer_threshold_bytes.unwrap_or(128 << 20)
    }

    pub(crate) fn buffer_time(&self) -> Duration {
        // An early commit would settle the types of a slow stream from its first rows.
        let usual = if self.is_one_off { 365 * 86_400 } else { 60 };
        Duration::from_secs(self.options.buffer_threshold_seconds.unwrap_or(usual))
    }

    pub(crate) fn first_load_bytes(&self) -> u64 {
        self.options.limits.first_load_bytes.unwrap_or(1 << 30)
    }

    pub(crate) fn max_namespaces(&self) -> usize {
        self.options.limits.namespaces.unwrap_or(1000)
    }

    pub(crate) fn limits(&self) -> Limits {
        let (chosen, usual) = (&self.options.limits, Limits::default());
        Limits {
            record_bytes: chosen.record_bytes.unwrap_or(usual.record_bytes),
            depth: chosen.depth.unwrap_or(usual.depth),
            columns: chosen.columns.unwrap_or(usual.columns),
        }
    }

    pub(crate) fn on_schema_change(&self, namespace: &str) -> OnSchemaChange {
        let chosen = self
            .options
            .namespaces
            .get(namespace)
            .and_then(|entry| entry.settings.on_schema_change);
        chosen.or(self.options.defaults.on_schema_change).unwrap_or_default()
    }

    /// A namespace's own pins come first, and so win.
    pub(crate) fn pins(&self, namespace: &str) -> Vec<Pin> {
        [self.pins_under(Some(namespace)), self.pins_under(None)].concat()
    }

    /// The pins in one namespace's entry, or with `None` those of the whole pipeline.
    pub(crate) fn pins_under(&self, namespace: Option<&str>) -> &[Pin] {
        self.pins.get(&namespace.map(Into::into)).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn rules(&self, namespace: &str, keep_discovered: bool) -> Rules {
        Rules {
            pins: self.pins(namespace),
            contract: self.on_schema_change(namespace) != OnSchemaChange::Evolve,
            keep_discovered,
            forgets_unseen: !self.transform(namespace).is_identity(),
            infer_cell_types: self.source.read_options().infer_types.unwrap_or(true),
            text_columns: Vec::new(),
            unsplit: self.merge_columns(namespace).1,
            has_nanoseconds: self
                .sinks_for_rows()
                .all(|(_, sink)| sink.capabilities().has_nanoseconds),
            follows_source_types: self.source.capabilities().declares_tables,
            max_columns: self.limits().columns,
        }
    }

    /// Whether any part of the source can be read a second time.
    pub(crate) fn can_reload(&self) -> bool {
        let source = self.source.capabilities();
        source.can_reread && (source.lifetime == Lifetime::Bounded || source.declares_tables)
    }

    /// The first namespace in which a pin gives a column that has rows another type, with its
    /// schema as it is and as it is pinned.
    pub(crate) fn new_pins(&self, state: &State) -> Option<(String, Schema, Schema)> {
        state.namespaces.iter().find_map(|(namespace, saved)| {
            let pins = Some(self.pins(namespace)).filter(|pins| !pins.is_empty())?;
            let pinned = saved.schema.clone().pinned(&pins);
            (pinned != saved.schema).then(|| (namespace.clone(), saved.schema.clone(), pinned))
        })
    }

    /// For a verb that converts no rows. A pin must not retype a column behind those that it has.
    pub(crate) fn check_pins(&self, state: &State) -> Result<()> {
        let Some((namespace, old, new)) = self.new_pins(state) else { return Ok(()) };
        let Some((path, old, new)) = retyped(&old, &new).into_iter().next() else { return Ok(()) };
        Err(Error::config(format!("\"{path}\" of {namespace} is pinned as {new}"))
            .cause(format!("it has rows as {old}"))
            .fix(format!(
                "run `skipprd sync -p {} --once`, which converts them if no value is lost",
                self.name
            )))
    }
}
