//! A pipeline that is ready to run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use skippr_config::{NamespaceOptions, OnSchemaChange, PipelineOptions};
use skippr_error::{Error, Result};
use skippr_formats::Limits;
use skippr_schema::{Pin, Rules};
use skippr_wal::{Role, State};

use crate::home::Home;
use crate::sink::Sink;
use crate::source::Source;

pub struct Pipeline {
    pub name: String,
    /// Tells this pipeline's loads from others' in a sink that they share.
    pub label: String,
    pub source: Arc<dyn Source>,
    pub sink: Option<Arc<dyn Sink>>,
    pub deadletter_sink: Option<Arc<dyn Sink>>,
    pub home: Home,
    options: PipelineOptions,
    /// By namespace. `None` has those of the whole pipeline.
    pins: BTreeMap<Option<String>, Vec<Pin>>,
}

impl Pipeline {
    /// `place` gives the file and line of a key under this pipeline's entry.
    pub fn new(
        name: &str,
        options: PipelineOptions,
        source: Arc<dyn Source>,
        home: Home,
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
        for (namespace, own) in &options.namespaces {
            pins.insert(Some(namespace.clone()), pins_of(own, &["namespaces", namespace])?);
        }
        let (name, label) = (name.to_owned(), name.to_owned());
        Ok(Self { name, label, source, sink: None, deadletter_sink: None, home, options, pins })
    }

    pub(crate) fn sink_for(&self, role: Role) -> Option<&dyn Sink> {
        match role {
            Role::Rows => self.sink.as_deref(),
            Role::DeadLetters => self.deadletter_sink.as_deref(),
        }
    }

    pub(crate) fn sync_frequency(&self) -> Duration {
        Duration::from_secs(self.options.sync_frequency_seconds.unwrap_or(900))
    }

    pub(crate) fn buffer_bytes(&self) -> u64 {
        self.options.buffer_threshold_bytes.unwrap_or(128 << 20)
    }

    pub(crate) fn buffer_time(&self) -> Duration {
        Duration::from_secs(self.options.buffer_threshold_seconds.unwrap_or(60))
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
        let own = self.options.namespaces.get(namespace).and_then(|own| own.on_schema_change);
        own.or(self.options.defaults.on_schema_change).unwrap_or_default()
    }

    /// A namespace's own pins come first, and so win.
    pub(crate) fn pins(&self, namespace: &str) -> Vec<Pin> {
        let scopes = [Some(namespace.to_owned()), None];
        scopes.iter().filter_map(|scope| self.pins.get(scope)).flatten().cloned().collect()
    }

    pub(crate) fn rules(&self, namespace: &str, keep_discovered: bool) -> Rules {
        Rules {
            pins: self.pins(namespace),
            contract: self.on_schema_change(namespace) != OnSchemaChange::Evolve,
            keep_discovered,
            infer_cell_types: self.source.read_options().infer_types.unwrap_or(true),
            numbers: self.source.read_options().numbers(),
            dates: self.source.read_options().dates(),
            max_columns: self.limits().columns,
        }
    }

    /// A pin must not retype a column behind the rows that it already has.
    pub(crate) fn check_pins(&self, state: &State) -> Result<()> {
        let mut conflict = None;
        for (namespace, saved) in &state.namespaces {
            let pins = self.pins(namespace);
            saved.schema.visit(|path, field| {
                let pin = pins.iter().find(|pin| pin.names(path, field));
                if let Some(pin) = pin.filter(|pin| field.loaded && pin.ty != field.ty) {
                    let (name, ty) = (&self.name, &pin.ty);
                    let error = Error::config(format!(
                        "\"{path}\" of {namespace} is pinned as {ty}"
                    ))
                    .cause(format!("it already has rows as {}", field.ty))
                    .fix(format!(
                        "convert undelivered rows with `skipprd metadata apply -p {name}`, or load all again \
                             after `skipprd reset -p {name}`"
                    ));
                    conflict.get_or_insert(error);
                }
            });
        }
        conflict.map_or(Ok(()), Err)
    }
}
