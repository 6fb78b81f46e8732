//! The write modes that a config asks for, and whether the source and the sinks can serve them.

use skippr_config::{DeletesName, NamespaceOptions, PipelineOptions, WriteModeName};
use skippr_connector::changes::has_change_columns;
use skippr_connector::{
    Capabilities, Deletes, Lifetime, SinkCapabilities, Splitting, WriteMode, WriteModes,
};
use skippr_error::{Error, Result};
use skippr_schema::names::normalize;
use skippr_wal::{Namespace, State, TableId};

use super::Pipeline;

/// `place` gives the file and line of a key under the pipeline's entry.
fn from_config(
    options: &PipelineOptions,
    source: Capabilities,
    usual: WriteModeName,
    place: impl Fn(&[&str]) -> String,
) -> Result<WriteModes> {
    let defaults = &options.defaults;
    // The key of a change that comes as a message is its row's.
    let knows_keys = source.declares_tables || (source.has_changes && source.has_tombstones);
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
        let name = settings.write_mode.or(defaults.write_mode).unwrap_or(usual);
        let keeps_history = name == WriteModeName::History;
        match name {
            WriteModeName::Merge | WriteModeName::History
                if primary_key.is_empty() && !knows_keys =>
            {
                let mode = if keeps_history { "history" } else { "merge" };
                refuse(
                    &format!("{mode} has no primary_key"),
                    "name the columns that tell rows apart",
                )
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
        .map(|(name, entry)| Ok((name.clone(), of(&entry.settings, &["namespaces", name])?)));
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

/// Refuses a `deletes` that would do nothing, or that the source cannot serve.
fn check_deletes(
    options: &PipelineOptions,
    source: Capabilities,
    modes: &WriteModes,
    place: impl Fn(&[&str]) -> String,
) -> Result<()> {
    let check = |settings: &NamespaceOptions, under: &[&str], is_merged: bool| {
        let refusal = |value: &str, problem: &str| {
            let place = place(&[under, &["deletes"]].concat());
            Error::config(format!("{place}: `deletes: {value}` {problem}"))
        };
        let value = match settings.deletes {
            Some(DeletesName::Apply) => "apply",
            Some(DeletesName::Mark) => "mark",
            Some(DeletesName::Ignore) | None => return Ok(()),
        };
        if !source.is_consistent && !source.has_changes && !source.has_tombstones {
            Err(refusal(value, "needs a database as the source, or Kafka")
                .cause("a file, a message or an API does not show which rows have gone")
                .fix("take it out; if the input always has all rows, use write_mode: replace"))
        } else if is_merged {
            Ok(())
        } else {
            let cause = match source.has_changes {
                true => {
                    "in `append`, a delete lands as a row whose _skippr_operation is \"delete\""
                }
                false => "no other write_mode finds a row by its key",
            };
            Err(refusal(value, "applies only to a merge or a history")
                .cause(cause)
                .fix("take it out, or use write_mode: merge with a SQL or Iceberg sink"))
        }
    };
    let mut is_inherited = false;
    for (name, entry) in &options.namespaces {
        is_inherited |= entry.settings.deletes.is_none() && merges(&modes.of(name));
        check(&entry.settings, &["namespaces", name], merges(&modes.of(name)))?;
    }
    check(&options.defaults, &[], is_inherited || merges(modes.usual()))
}

fn merges(mode: &WriteMode) -> bool {
    matches!(mode, WriteMode::Merge { .. })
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
    /// The error for a namespace that is to be merged, and has no key from the config or its source.
    pub(crate) fn missing_merge_key(&self, namespace: &str) -> Option<Error> {
        let mode = self.modes.of(namespace);
        let has_none =
            matches!(mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty());
        has_none.then(|| {
            Error::config(format!("{namespace} has no key to merge by")).fix("set primary_key")
        })
    }

    /// Call it once the sinks are set, since they decide what becomes of changes by default.
    /// `place` is as for [`Pipeline::new`].
    pub fn choose_modes(&mut self, place: impl Fn(&[&str]) -> String) -> Result<()> {
        let source = self.source.capabilities();
        let applies_changes = self.sink.is_some()
            && self.sinks_for_rows().all(|(_, sink)| sink.capabilities().applies_changes);
        if source.has_changes && self.options.defaults.write_mode.is_none() {
            self.refuse_mixed_defaults(&place(&["data_sink"]))?;
        }
        let usual = match source.has_changes && applies_changes {
            true => WriteModeName::Merge,
            false => WriteModeName::Append,
        };
        self.modes = from_config(&self.options, source, usual, &place)?;
        self.check_modes().map_err(|error| Error {
            what: format!("{}: {}", place(&["write_mode"]), error.what),
            ..error
        })?;
        check_deletes(&self.options, source, &self.modes, place)
    }

    /// By default one kind of sink merges changes and the other appends them, but the sinks of a
    /// pipeline all get the same rows.
    fn refuse_mixed_defaults(&self, place: &str) -> Result<()> {
        let named = |applies_changes| self.sink_that(|it| it.applies_changes == applies_changes);
        let Some((merging, appending)) = named(true).zip(named(false)) else { return Ok(()) };
        Err(Error::config(format!("{place}: the sinks differ in what they make of changes"))
            .cause(format!(
                "\"{merging}\" would merge them, and \"{appending}\" can only append them"
            ))
            .fix(format!(
                "set `write_mode: append`, which lands each change as a row in both; or give \
                 \"{appending}\" a pipeline of its own"
            )))
    }

    /// The name of the first such sink among several.
    fn sink_that(&self, is_so: impl Fn(SinkCapabilities) -> bool) -> Option<String> {
        let (id, _) = self.sinks_for_rows().find(|(_, sink)| is_so(sink.capabilities()))?;
        self.name_among_sinks(&id)
    }

    /// Whether the namespace's changes land as plain rows, each with its operation.
    pub(crate) fn appends_changes(&self, namespace: &str) -> bool {
        self.source.capabilities().has_changes && self.modes.of(namespace) == WriteMode::Append
    }

    fn check_modes(&self) -> Result<()> {
        let (source, modes) = (self.source.capabilities(), &self.modes);
        let sinks: Vec<_> = self.sinks_for_rows().map(|(_, sink)| sink.capabilities()).collect();
        let is_served = |mode: &WriteMode| match &sinks[..] {
            [] => name_of(mode) != WriteModeName::Merge,
            all => all.iter().all(|sink| sink.write_modes.contains(&name_of(mode))),
        };
        let is_unordered = |mode: &WriteMode| matches!(mode, WriteMode::Merge { order_by, .. } if order_by.is_empty());
        let workers = self.storage.worker().map_or(0, |worker| worker.count);
        let is_history =
            |mode: &WriteMode| matches!(mode, WriteMode::Merge { keeps_history: true, .. });
        let deletes = |mode: &WriteMode| source.has_tombstones && mode.deletes() != Deletes::Ignore;
        let has_changes = source.has_changes || modes.any(deletes);
        let refusal = if modes.any(|mode| !is_served(mode)) {
            let mode = if modes.any(is_history) { "history" } else { "merge" };
            let others = match source.has_changes {
                true => "append, which lands each change as a row",
                false => "append, replace or replace_file",
            };
            let error = Error::config(format!("write_mode: {mode} needs a SQL or Iceberg sink"));
            match self.sink_that(|sink| !sink.write_modes.contains(&WriteModeName::Merge)) {
                Some(name) => error
                    .cause(format!(
                        "all sinks of a pipeline share it, and \"{name}\" only keeps files"
                    ))
                    .fix(format!(
                        "give \"{name}\" a pipeline of its own, or use write_mode: {others}"
                    )),
                None => error.fix(format!("use one such as Postgres, or write_mode: {others}")),
            }
        } else if source.has_changes && !source.has_tombstones && modes.any(replaces) {
            Error::config("changes cannot replace a table's rows")
                .cause("after the first copy, the source brings only the rows that have changed")
                .fix("use write_mode: merge, history or append; or read whole tables with `cdc_mode: snapshot`")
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
        } else if !source.has_changes && modes.any(|mode| deletes(mode) && !is_unordered(mode)) {
            Error::config("a merge cannot both go by order_by and apply tombstones")
                .cause("a tombstone has no value to be ordered by, so the topic's order decides")
                .fix("take out order_by, or deletes")
        } else if has_changes && modes.any(merges) && !sinks.iter().all(|sink| sink.applies_changes)
        {
            Error::config("the sink cannot merge changes").fix("use write_mode: append")
        } else if has_changes && (self.sorts_records() || self.has_record_field_path()) {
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
        self.introduce_sinks()?;
        if self.modes.any(WriteMode::lacks_key) {
            let keys =
                self.source.primary_keys(&|namespace| self.modes.of(namespace).lacks_key())?;
            for (namespace, key) in keys.iter().filter(|(_, key)| !key.is_empty()) {
                let columns = key.iter().map(|field| self.key_column(namespace, field));
                self.modes.learn_key(namespace, columns.collect::<Result<_>>()?);
            }
        }
        Ok(())
    }

    /// Whether a namespace has just the rows of a table whose log is followed, and which can be copied again.
    pub(crate) fn is_mirror(&self, namespace: &str) -> bool {
        self.source.capabilities().has_changes
            && self.can_reload()
            && self.modes.of(namespace).is_mirror()
    }

    /// The column that a field of the source's primary key lands in.
    fn key_column(&self, namespace: &str, field: &str) -> Result<String> {
        if self.transform(namespace).drops(field) {
            return Err(Error::config(format!(
                "drop_fields drops \"{field}\", which is in the primary key of {namespace}"
            ))
            .cause("a merge finds each row by its key")
            .fix(format!(
                "list it in hash_fields instead, or name another key in `namespaces: \
                 {{{namespace}: {{primary_key: …}}}}`"
            )));
        }
        Ok(normalize(self.transform(namespace).renamed(field)))
    }

    /// A table holds either rows or changes as rows, and one cannot be turned into the other.
    pub(crate) fn check_kept_changes(&self, state: &State) -> Result<()> {
        let reset = format!("empty the sink and run `skipprd reset -p {}`", self.name);
        for (name, namespace) in &state.namespaces {
            let is_merged = merges(&self.modes.of(name));
            let mut segments = namespace.queues().flat_map(|queue| &queue.segments);
            if is_merged && namespace.schema.is_settled() && has_change_columns(&namespace.schema) {
                return Err(Error::config(format!("{name} cannot be merged"))
                    .cause(
                        "its changes have landed as rows so far, each with its _skippr_operation",
                    )
                    .fix(format!("set `write_mode: append` for it; or {reset} to copy it anew")));
            }
            // Only a merge from a database notes how its key is hashed.
            if !is_merged
                && self.source.capabilities().has_changes
                && namespace.key_hashing.is_some()
            {
                return Err(Error::config(format!("the changes of {name} cannot be appended"))
                    .cause("its table has been merged so far, and has one row for each key")
                    .fix(format!("merge it as before; or {reset} to copy it anew")));
            }
            if !is_merged && segments.any(|segment| segment.has_changes) {
                return Err(Error::config(format!("changes of {name} wait to be merged"))
                    .cause("they were read for a merge, and the config no longer asks for one")
                    .fix(format!(
                        "sync once more with the earlier sink and write_mode; or {reset}"
                    )));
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
