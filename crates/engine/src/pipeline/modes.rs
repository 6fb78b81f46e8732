//! The write modes that a config asks for, and whether the source and the sinks can serve them.

use skippr_config::{DeletesName, NamespaceOptions, PipelineOptions, WriteModeName};
use skippr_connector::{Capabilities, Deletes, Lifetime, Splitting, WriteMode, WriteModes};
use skippr_error::{Error, Result};
use skippr_schema::names::normalize;
use skippr_wal::{Namespace, State, TableId};

use super::Pipeline;

/// `place` gives the file and line of a key under the pipeline's entry.
pub(super) fn from_config(
    options: &PipelineOptions,
    source: Capabilities,
    place: impl Fn(&[&str]) -> String,
) -> Result<WriteModes> {
    let defaults = &options.defaults;
    let of = |settings: &NamespaceOptions, under: &[&str]| {
        let refuse = |problem: &str, fix: &str| {
            Err(Error::config(format!("{}: {problem}", place(&[under, &["write_mode"]].concat())))
                .fix(fix))
        };
        let columns = |names: &Vec<String>, usual: &Vec<String>| -> Vec<String> {
            (if names.is_empty() { usual } else { names })
                .iter()
                .map(|name| normalize(name))
                .collect()
        };
        let (primary_key, order_by) = (
            columns(&settings.primary_key, &defaults.primary_key),
            columns(&settings.order_by, &defaults.order_by),
        );
        let deletes = match settings.deletes.or(defaults.deletes) {
            Some(DeletesName::Apply) => Deletes::Apply,
            Some(DeletesName::Mark) => Deletes::Mark,
            None if source.has_changes => Deletes::Apply,
            Some(DeletesName::Ignore) | None => Deletes::Ignore,
        };
        let usual = if source.has_changes { WriteModeName::Merge } else { WriteModeName::Append };
        let name = settings.write_mode.or(defaults.write_mode).unwrap_or(usual);
        let keeps_history = name == WriteModeName::History;
        match name {
            WriteModeName::Merge | WriteModeName::History
                if primary_key.is_empty() && !source.declares_tables =>
            {
                refuse("merge has no primary_key", "name the columns that tell rows apart")
            }
            WriteModeName::Merge | WriteModeName::History => {
                Ok(WriteMode::Merge { primary_key, order_by, deletes, keeps_history })
            }
            _ if !settings.primary_key.is_empty() || !settings.order_by.is_empty() => {
                refuse("primary_key and order_by apply only to a merge", "add `write_mode: merge`")
            }
            WriteModeName::Append => Ok(WriteMode::Append),
            WriteModeName::Replace => Ok(WriteMode::Replace),
            WriteModeName::ReplaceFile => Ok(WriteMode::ReplaceFile),
        }
    };
    let configured = options
        .namespaces
        .iter()
        .map(|(name, entry)| Ok((name.clone(), of(entry, &["namespaces", name])?)));
    let default = of(defaults, &[])?;
    let modes = WriteModes::new(default.clone(), configured.collect::<Result<_>>()?);
    if !options.transform.namespace_fields.is_empty()
        && modes.any(replaces)
        && modes.any(|mode| *mode != default)
    {
        return Err(Error::config(format!(
            "{}: only some namespaces replace their rows",
            place(&["namespaces"])
        ))
        .cause("with namespace_fields, one file feeds them all, and is read again for all or none")
        .fix("give them one write_mode, or split the pipeline"));
    }
    Ok(modes)
}

fn replaces(mode: &WriteMode) -> bool {
    matches!(mode, WriteMode::Replace | WriteMode::ReplaceFile)
}

fn name_of(mode: &WriteMode) -> WriteModeName {
    match mode {
        WriteMode::Append => WriteModeName::Append,
        WriteMode::Merge { .. } => WriteModeName::Merge,
        WriteMode::Replace => WriteModeName::Replace,
        WriteMode::ReplaceFile => WriteModeName::ReplaceFile,
    }
}

impl Pipeline {
    /// Call it once the sinks are set.
    pub fn check_modes(&self) -> Result<()> {
        let (source, modes) = (self.source.capabilities(), &self.modes);
        let sinks: Vec<_> = self.sinks_for_rows().map(|(_, sink)| sink.capabilities()).collect();
        let is_served = |mode: &WriteMode| match &sinks[..] {
            [] => name_of(mode) != WriteModeName::Merge,
            all => all.iter().all(|sink| sink.write_modes.contains(&name_of(mode))),
        };
        let is_unordered = |mode: &WriteMode| matches!(mode, WriteMode::Merge { order_by, .. } if order_by.is_empty());
        let workers = self.storage.worker().map_or(0, |worker| worker.count);
        let refusal = if modes.any(|mode| !is_served(mode)) {
            Error::config("write_mode: merge needs a SQL sink")
                .fix("use one such as Postgres, or write_mode: append, replace or replace_file")
        } else if source.lifetime == Lifetime::Endless && modes.any(replaces) {
            Error::config("a queue never holds all rows, so it cannot replace them")
                .fix("use write_mode: append or merge")
        } else if workers > 0
            && (modes.has(&WriteMode::Replace) || source.splitting == Splitting::Impossible)
        {
            Error::config("workers can share neither `replace` nor standard input")
                .fix("run this pipeline with --wal-storage s3")
        } else if workers > 1
            && source.splitting == Splitting::LosesOrder
            && modes.any(is_unordered)
        {
            Error::config("workers cannot merge files without order_by")
                .cause("they commit files in no fixed order, so an older record could win")
                .fix(
                    "set order_by to the columns that tell which record is newer, or run one \
                     worker, as --worker 0/1",
                )
        } else if !source.has_named_inputs && modes.has(&WriteMode::ReplaceFile) {
            Error::config("replace_file needs a source of files")
                .fix("use write_mode: replace or merge")
        } else if source.has_changes
            && (modes.any(|mode| name_of(mode) != WriteModeName::Merge)
                || !sinks.iter().all(|sink| sink.applies_changes))
        {
            Error::config("changes can only be merged, by a sink that applies them")
                .fix("use a SQL sink with write_mode: merge")
        } else if source.has_changes && (self.sorts_records() || self.has_record_field_path()) {
            Error::config("a change must stay one row of its own table")
                .fix("take out namespace_fields and record_field_path")
        } else {
            return Ok(());
        };
        Err(refusal)
    }

    /// Asks the source for the keys that the config leaves out. A namespace whose key it cannot tell
    /// stays a merge with no key, which the source refuses to read, and is asked about again next time.
    pub(crate) fn learn_keys(&self) -> Result<()> {
        let lacks_key = |mode: &WriteMode| matches!(mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty());
        if self.modes.any(lacks_key) {
            let keys =
                self.source.primary_keys(&|namespace| lacks_key(&self.modes.of(namespace)))?;
            for (namespace, key) in keys.iter().filter(|(_, key)| !key.is_empty()) {
                self.modes.learn_key(namespace, key.iter().map(|name| normalize(name)).collect());
            }
        }
        Ok(())
    }

    /// Half of the rows of a `replace` must not be delivered as if they were appended.
    pub(crate) fn check_unfinished_replace(&self, state: &State) -> Result<()> {
        let is_left = |(name, namespace): &(&String, &Namespace)| {
            namespace.rows.is_unsealed && self.modes.of(name) != WriteMode::Replace
        };
        let Some((name, _)) = state.namespaces.iter().find(is_left) else { return Ok(()) };
        let other = self.reload_command(&TableId::Rows(name.clone()).into());
        let other = other.unwrap_or_else(|| format!("`skipprd reset -p {}`", self.name));
        let fix = format!("sync once more with write_mode: replace, or run {other}");
        Err(Error::config(format!("a run that was to replace \"{name}\" did not finish")).fix(fix))
    }
}
