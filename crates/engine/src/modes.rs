//! The write mode of each namespace.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use skippr_config::{NamespaceOptions, PipelineOptions, WriteModeName};
use skippr_error::{Error, Result};
use skippr_schema::names::normalize;
use skippr_wal::State;

use crate::source::Source;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    #[default]
    Append,
    /// Both lists hold the names of top-level columns.
    Merge {
        primary_key: Vec<String>,
        order_by: Vec<String>,
    },
    Replace,
    ReplaceFile,
}

/// The write mode of each namespace.
#[derive(Clone, Default)]
pub(crate) struct Modes {
    default: WriteMode,
    own: BTreeMap<String, WriteMode>,
    /// The merges that go by the source's primary keys.
    learned: OnceLock<BTreeMap<String, OnceLock<WriteMode>>>,
}

impl Modes {
    /// `place` gives the file and line of a key under the pipeline's entry.
    pub fn new(
        options: &PipelineOptions,
        source_has_keys: bool,
        place: impl Fn(&[&str]) -> String,
    ) -> Result<Self> {
        let defaults = &options.defaults;
        let of = |own: &NamespaceOptions, under: &[&str]| {
            let refuse = |problem: &str, fix: &str| {
                Err(Error::config(format!(
                    "{}: {problem}",
                    place(&[under, &["write_mode"]].concat())
                ))
                .fix(fix))
            };
            let columns = |names: &Vec<String>, usual: &Vec<String>| -> Vec<String> {
                (if names.is_empty() { usual } else { names })
                    .iter()
                    .map(|name| normalize(name))
                    .collect()
            };
            let (primary_key, order_by) = (
                columns(&own.primary_key, &defaults.primary_key),
                columns(&own.order_by, &defaults.order_by),
            );
            match own.write_mode.or(defaults.write_mode).unwrap_or_default() {
                WriteModeName::Merge if primary_key.is_empty() && !source_has_keys => {
                    refuse("merge has no primary_key", "name the columns that tell rows apart")
                }
                WriteModeName::Merge => Ok(WriteMode::Merge { primary_key, order_by }),
                _ if !own.primary_key.is_empty() || !own.order_by.is_empty() => refuse(
                    "primary_key and order_by apply only to a merge",
                    "add `write_mode: merge`",
                ),
                WriteModeName::Append => Ok(WriteMode::Append),
                WriteModeName::Replace => Ok(WriteMode::Replace),
                WriteModeName::ReplaceFile => Ok(WriteMode::ReplaceFile),
            }
        };
        let own = options
            .namespaces
            .iter()
            .map(|(name, own)| Ok((name.clone(), of(own, &["namespaces", name])?)));
        let modes = Self {
            default: of(defaults, &[])?,
            own: own.collect::<Result<_>>()?,
            learned: OnceLock::new(),
        };
        let replaces =
            |mode: &WriteMode| matches!(mode, WriteMode::Replace | WriteMode::ReplaceFile);
        if !options.transform.namespace_fields.is_empty()
            && modes.any(replaces)
            && modes.any(|mode| *mode != modes.default)
        {
            return Err(Error::config(format!(
                "{}: only some namespaces replace their rows",
                place(&["namespaces"])
            ))
            .cause(
                "with namespace_fields, one file feeds them all, and is read again for all or none",
            )
            .fix("give them one write_mode, or split the pipeline"));
        }
        Ok(modes)
    }

    pub fn of(&self, namespace: &str) -> &WriteMode {
        let learned = self.learned.get().and_then(|learned| learned.get(namespace)?.get());
        learned.or(self.own.get(namespace)).unwrap_or(&self.default)
    }

    /// Asks the source for the keys that the config leaves out. A namespace whose key it cannot tell
    /// stays a merge with no key, which the source refuses to read, and is asked about again next time.
    pub fn learn_keys(&self, source: &dyn Source) -> Result<()> {
        let lacks_key = |mode: &WriteMode| matches!(mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty());
        if !self.any(lacks_key) {
            return Ok(());
        }
        let keys = source.primary_keys(&|namespace| lacks_key(self.of(namespace)))?;
        let unknown = || keys.iter().map(|(name, _)| (name.clone(), OnceLock::new())).collect();
        let learned = self.learned.get_or_init(unknown);
        for (namespace, key) in keys.iter().filter(|(_, key)| !key.is_empty()) {
            if let (Some(mode), WriteMode::Merge { order_by, .. }) =
                (learned.get(namespace), self.of(namespace))
            {
                let primary_key = key.iter().map(|name| normalize(name)).collect();
                mode.get_or_init(|| WriteMode::Merge { primary_key, order_by: order_by.clone() });
            }
        }
        Ok(())
    }

    pub fn any(&self, test: impl Fn(&WriteMode) -> bool) -> bool {
        self.own.values().chain([&self.default]).any(test)
    }

    pub fn has(&self, mode: &WriteMode) -> bool {
        self.any(|own| own == mode)
    }

    /// Half a generation must not be delivered as if it were appended.
    pub fn check(&self, pipeline: &str, state: &State) -> Result<()> {
        let is_left = |(name, own): &(&String, &skippr_wal::Namespace)| {
            own.rows.is_unsealed && *self.of(name) != WriteMode::Replace
        };
        state.namespaces.iter().find(is_left).map_or(Ok(()), |(name, _)| {
            Err(Error::config(format!("a run that was to replace \"{name}\" did not finish")).fix(
                format!(
                    "sync once more with write_mode: replace, or run `skipprd reset -p {pipeline}`"
                ),
            ))
        })
    }
}
