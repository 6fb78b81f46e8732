//! The table or folder that the config gives each namespace.
//!
//! Loads go where the log says. It takes the config's word before a namespace's first load.

use skippr_config::PipelineOptions;
use skippr_error::{Error, Result};
use skippr_schema::names::{normalize, stem};
use skippr_wal::{Location, Namespace, QueueId, SinkId, State, TableId, TableQueue};

use super::Pipeline;

/// `place` gives the file and line of a key under the pipeline's entry.
pub(super) fn check_names(
    options: &PipelineOptions,
    place: impl Fn(&[&str]) -> String,
) -> Result<()> {
    let check = |table: &str, under: &[&str]| {
        if normalize(table).is_empty() || table.contains(['.', '/']) {
            let place = place(&[under, &["table"]].concat());
            return Err(Error::config(format!("{place}: `table` is not the name of one table"))
                .fix("write a name without dots or slashes; the sink sets the schema or the parent folder"));
        }
        Ok(())
    };
    options.defaults.table.iter().try_for_each(|table| check(table, &[]))?;
    let mut taken: Vec<(&str, String)> = Vec::new();
    for (name, entry) in &options.namespaces {
        let Some(table) = &entry.settings.table else { continue };
        check(table, &["namespaces", name])?;
        if let Some((other, _)) = taken.iter().find(|(_, known)| *known == stem(table)) {
            let error = shared_table(name, other, table);
            let what = format!("{}: {}", place(&["namespaces", name, "table"]), error.what);
            return Err(Error { what, ..error });
        }
        taken.push((name, stem(table)));
    }
    Ok(())
}

fn shared_table(namespace: &str, other: &str, table: &str) -> Error {
    Error::config(format!(
        "the namespaces \"{other}\" and \"{namespace}\" would share the table {table}"
    ))
    .cause("each has its own columns and its own loads")
    .fix(format!("give each its own, as in `namespaces: {{{namespace}: {{table: …}}}}`"))
}

fn has_landed(namespace: &Namespace) -> bool {
    namespace.queues().any(TableQueue::has_reached_a_sink)
}

impl Pipeline {
    pub(crate) fn table_of<'a>(&'a self, namespace: &'a str) -> &'a str {
        let entry = self.options.namespaces.get(namespace);
        let named = entry.and_then(|entry| entry.settings.table.as_ref());
        named.or(self.options.defaults.table.as_ref()).map_or(namespace, String::as_str)
    }

    /// Where the config puts a namespace, if that is not where the log has it.
    pub(crate) fn new_location(&self, namespace: &str, state: &State) -> Option<Location> {
        let has_partitions =
            self.sinks_for_rows().any(|(_, sink)| sink.capabilities().has_partitions);
        let [specific, usual] = [self.transforms.of(namespace), &self.transforms.usual]
            .map(|transform| transform.partitioning.describe());
        let location = Location {
            table: Some(self.table_of(namespace))
                .filter(|table| *table != namespace)
                .map(Into::into),
            partitions: if has_partitions && specific != usual { specific } else { None },
        };
        (state.namespaces.get(namespace)?.location != location).then_some(location)
    }

    /// The sinks in which `new` is the same place as `old`, since they make no folders by partition.
    pub(crate) fn unmoved_sinks(&self, old: &Location, new: &Location) -> Vec<SinkId> {
        let is_unmoved = |id: &SinkId| {
            old.table == new.table
                && self.sink_for(id).is_some_and(|sink| !sink.capabilities().has_partitions)
        };
        self.row_sink_ids().filter(is_unmoved).collect()
    }

    /// Fails if rows of a namespace have landed elsewhere than the config says.
    pub(crate) fn check_locations(&self, state: &State) -> Result<()> {
        for (name, saved) in state.namespaces.iter().filter(|(_, saved)| has_landed(saved)) {
            let Some(new) = self.new_location(name, state) else { continue };
            let unmoved = self.unmoved_sinks(&saved.location, &new);
            let moved = self.row_sink_ids().filter(|id| !unmoved.contains(id));
            let mut moved = moved.filter_map(|id| state.queue(&QueueId::of_rows(name, &id)));
            if !moved.any(TableQueue::has_reached_a_sink) {
                continue;
            }
            let [earlier, now] = [&saved.location, &new].map(|Location { table, partitions }| {
                let by = partitions.as_ref().map(|keys| format!(" by {keys}")).unwrap_or_default();
                format!("{}{by}", table.as_ref().unwrap_or(name))
            });
            let refill = match self.reload_command(&TableId::Rows(name.clone()).into()) {
                Some(command) => format!(", after which {command} brings the earlier rows too"),
                None => {
                    format!("; or run `skipprd reset -p {}` to load everything again", self.name)
                }
            };
            return Err(Error::config(format!("the table of {name} has changed"))
                .cause(format!("earlier rows went to {earlier}, and the config now names {now}"))
                .fix(format!(
                    "restore the old one; or sync once with --accept-new-sink to send only new rows there{refill}"
                )));
        }
        Ok(())
    }

    /// Fails if `table` sends a namespace where another one goes, or has rows. The one that has
    /// landed there goes on.
    pub(crate) fn check_table_is_free(&self, namespace: &str, state: &State) -> Result<()> {
        let table = self.table_of(namespace);
        let is_there = state.namespaces.get(namespace).is_some_and(has_landed)
            && state.table_of(namespace) == table;
        if is_there {
            return Ok(());
        }
        let clashes = |(name, saved): &(&String, &Namespace)| {
            let is_same =
                |other: &str| (table != namespace || other != *name) && stem(other) == stem(table);
            *name != namespace
                && (is_same(self.table_of(name))
                    || (has_landed(saved) && is_same(state.table_of(name))))
        };
        let other = state.namespaces.iter().find(clashes);
        other.map_or(Ok(()), |(other, _)| Err(shared_table(namespace, other, table)))
    }
}
