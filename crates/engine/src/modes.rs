//! Write modes, and what replacing asks of a pass over the source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use skippr_config::{NamespaceOptions, PipelineOptions, WriteModeName};
use skippr_error::{Error, Result};
use skippr_formats::arrow::Columns;
use skippr_schema::Schema;
use skippr_schema::names::normalize;
use skippr_wal::{Change, Log, Replaced, Segment, State, TableId};

use crate::compact::write_segment;
use crate::events::Reporter;
use crate::pipeline::Pipeline;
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
    learned: OnceLock<BTreeMap<String, WriteMode>>,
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
        let learned = self.learned.get().and_then(|learned| learned.get(namespace));
        learned.or(self.own.get(namespace)).unwrap_or(&self.default)
    }

    /// Asks the source for the keys that the config leaves out.
    pub fn learn_keys(&self, source: &dyn Source) -> Result<()> {
        let lacks_key = |mode: &WriteMode| matches!(mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty());
        if self.learned.get().is_some() || !self.any(lacks_key) {
            return Ok(());
        }
        let mut learned = BTreeMap::new();
        for (namespace, key) in source.primary_keys()? {
            let Some(WriteMode::Merge { order_by, .. }) =
                Some(self.of(&namespace)).filter(|mode| lacks_key(mode))
            else {
                continue;
            };
            if key.is_empty() {
                return Err(Error::config(format!("{namespace} has no primary key to merge by, or one whose name is too like another column's"))
                    .fix(format!(
                        "name its columns in `namespaces: {{{namespace}: {{primary_key: …}}}}`"
                    )));
            }
            let primary_key = key.iter().map(|name| normalize(name)).collect();
            learned.insert(namespace, WriteMode::Merge { primary_key, order_by: order_by.clone() });
        }
        self.learned.get_or_init(|| learned);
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

/// The namespaces whose new generation of rows one pass has begun.
#[derive(Default)]
pub(crate) struct Replacing {
    begun: BTreeSet<String>,
    with_rows: BTreeSet<String>,
    pub has_dead_letters: bool,
}

impl Replacing {
    /// Rows that still wait to replace others are about to be read again, perhaps corrected.
    pub fn start(pipeline: &Pipeline, log: &mut Log) -> Result<Self> {
        let (mut replacing, mut changes) = (Self::default(), Vec::new());
        for name in loaded(log.state(), pipeline, &WriteMode::Replace) {
            if pipeline.source.kind().keeps_its_input()
                && !log.state().namespaces[&name].rows.segments.is_empty()
            {
                changes.extend(replacing.begin(&name, pipeline, log)?);
            }
        }
        if changes.is_empty() { Ok(replacing) } else { log.commit(changes).map(|_| replacing) }
    }

    /// Rows are replaced by the name of their file, so they must follow it to its new one.
    pub fn follow(
        renamed: &[(String, String)],
        pipeline: &Pipeline,
        log: &mut Log,
    ) -> Result<Vec<Change>> {
        let namespaces = loaded(log.state(), pipeline, &WriteMode::ReplaceFile);
        let moved = |name| {
            let segment = marker(Replaced::Moved(renamed.into()), pipeline, log)?;
            Ok(Change::Append { table: TableId::Rows(name), segment })
        };
        namespaces.into_iter().map(moved).collect()
    }

    /// What must stand in the log before a commit's rows.
    ///
    /// `rewritten` has the names of files that changed, by the namespace of their input.
    pub fn before_rows(
        &mut self,
        with_rows: &BTreeMap<String, Schema>,
        rewritten: BTreeMap<String, Vec<String>>,
        pipeline: &Pipeline,
        log: &mut Log,
    ) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for name in with_rows.keys().filter(|name| *pipeline.modes.of(name) == WriteMode::Replace) {
            changes.extend(self.begin(name, pipeline, log)?);
            self.with_rows.insert(name.clone());
        }
        for name in loaded(log.state(), pipeline, &WriteMode::ReplaceFile) {
            let own =
                rewritten.iter().filter(|(input, _)| pipeline.sorts_records() || **input == name);
            let files: Vec<String> = own.flat_map(|(_, files)| files).cloned().collect();
            if !files.is_empty() {
                changes.push(Change::Append {
                    table: TableId::Rows(name),
                    segment: marker(Replaced::Files(files), pipeline, log)?,
                });
            }
        }
        Ok(changes)
    }

    /// Once the whole source has been read. A namespace that had no record is replaced by no rows.
    pub fn seal(mut self, pipeline: &Pipeline, reporter: &Reporter, log: &mut Log) -> Result<()> {
        let mut changes = Vec::new();
        for name in loaded(log.state(), pipeline, &WriteMode::Replace) {
            if !self.with_rows.contains(&name) && self.has_dead_letters {
                return Err(Error::data(format!(
                    "no record of {name} could land, so its rows were not replaced"
                ))
                .fix(format!("see why with `skipprd df -p {} --deadletters`", pipeline.name)));
            }
            if !self.with_rows.contains(&name) {
                reporter.warn(format!(
                    "the source has no record of {name}, so `replace` leaves its table empty"
                ));
            }
            changes.extend(self.begin(&name, pipeline, log)?);
            changes.push(Change::Seal { table: TableId::Rows(name) });
        }
        if changes.is_empty() { Ok(()) } else { log.commit(changes).map(drop) }
    }

    fn begin(&mut self, name: &str, pipeline: &Pipeline, log: &mut Log) -> Result<Option<Change>> {
        let start_over = |segment| Change::StartOver { table: TableId::Rows(name.into()), segment };
        self.begun
            .insert(name.into())
            .then(|| marker(Replaced::All, pipeline, log).map(start_over))
            .transpose()
    }
}

/// The namespaces in this mode that have had rows.
fn loaded(state: &State, pipeline: &Pipeline, mode: &WriteMode) -> Vec<String> {
    let has_rows =
        |own: &skippr_wal::Namespace| own.rows.finished_loads > 0 || !own.rows.segments.is_empty();
    let chosen = state
        .namespaces
        .iter()
        .filter(|(name, _)| pipeline.sorts_records() || pipeline.source.covers(name))
        .filter(|(name, own)| pipeline.modes.of(name) == mode && has_rows(own));
    chosen.map(|(name, _)| name.clone()).collect()
}

/// A segment with no rows, which holds a deletion's place in the log.
fn marker(replaced: Replaced, pipeline: &Pipeline, log: &mut Log) -> Result<Segment> {
    let empty =
        write_segment(std::iter::empty(), &Columns::of(&Schema::default()), &pipeline.home, log)?;
    Ok(Segment { replaces: Some(replaced), ..empty })
}
