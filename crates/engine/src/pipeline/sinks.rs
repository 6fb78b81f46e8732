//! A pipeline's sinks, by the ids that the log has for them.

use skippr_connector::{History, LoadId, Partitioning, Sink, WriteMode};
use skippr_error::{Error, shell_word};
use skippr_wal::{QueueId, SinkId, State, TableQueue};

use super::Pipeline;

impl Pipeline {
    /// Every sink that the pipeline has or lacks. One that it lacks may still have had rows.
    pub(crate) fn sink_ids(&self) -> impl Iterator<Item = SinkId> {
        self.row_sink_ids().chain([SinkId::DeadLetters])
    }

    /// Has [`SinkId::First`] even with no sink, since the rows then stay in that one's queues.
    pub(crate) fn row_sink_ids(&self) -> impl Iterator<Item = SinkId> {
        [SinkId::First].into_iter().chain(self.further_sinks.keys().cloned().map(SinkId::Further))
    }

    /// One queue for each of [`Pipeline::row_sink_ids`].
    pub(crate) fn queue_ids(&self, namespace: &str) -> impl Iterator<Item = QueueId> {
        self.row_sink_ids().map(move |sink| QueueId::of_rows(namespace, &sink))
    }

    pub(crate) fn has_several_sinks(&self) -> bool {
        !self.further_sinks.is_empty()
    }

    pub(crate) fn sink_name<'a>(&'a self, id: &'a SinkId) -> &'a str {
        match id {
            SinkId::First => &self.sink_name,
            SinkId::Further(name) => name,
            SinkId::DeadLetters => "",
        }
    }

    /// The name of a sink for rows, if there are others that it must be told from.
    pub(crate) fn name_among_sinks(&self, id: &SinkId) -> Option<String> {
        (self.has_several_sinks() && *id != SinkId::DeadLetters).then(|| self.sink_name(id).into())
    }

    /// The error, with the name of the sink that it is about if there are several.
    pub(crate) fn blame(&self, id: &SinkId, error: Error) -> Error {
        match self.name_among_sinks(id) {
            Some(name) => Error { what: format!("sink \"{name}\": {}", error.what), ..error },
            None => error,
        }
    }

    /// What `doctor` and `status` call a sink.
    pub(crate) fn subject_of_checks(&self, id: &SinkId) -> String {
        match self.name_among_sinks(id) {
            Some(sink) => format!("{} sink \"{sink}\"", self.name),
            None => format!("{} sink", self.name),
        }
    }

    /// A queue's namespace for a message, with its sink if there are several.
    pub(crate) fn table_in_sink(&self, id: &QueueId) -> String {
        let namespace = id.namespace().unwrap_or("dead letters");
        match id.sink().and_then(|sink| self.name_among_sinks(&sink)) {
            Some(sink) => format!("{namespace} in sink \"{sink}\""),
            None => namespace.into(),
        }
    }

    pub(crate) fn sink_for(&self, id: &SinkId) -> Option<&dyn Sink> {
        match id {
            SinkId::First => self.sink.as_deref(),
            SinkId::Further(name) => self.further_sinks.get(name).map(|sink| &**sink),
            SinkId::DeadLetters => self.deadletter_sink.as_deref(),
        }
    }

    pub(crate) fn sink_of(&self, queue: &QueueId) -> Option<&dyn Sink> {
        self.sink_for(&queue.sink()?)
    }

    /// Whether rows end up in files: those of a lake, or with no sink those of the WAL.
    pub(crate) fn keeps_files(&self) -> bool {
        self.sink.is_none() || self.sinks_for_rows().any(|(_, sink)| sink.lake().is_some())
    }

    pub(crate) fn sinks_for_rows(&self) -> impl Iterator<Item = (SinkId, &dyn Sink)> {
        self.row_sink_ids().filter_map(|id| self.sink_for(&id).map(|sink| (id, sink)))
    }

    /// Where a sink's rows go, as the log records it.
    pub(crate) fn destination(&self, id: &SinkId) -> Option<String> {
        let sink = self.sink_for(id)?;
        let is_partitioned = *id != SinkId::DeadLetters && sink.capabilities().has_partitions;
        Some(match self.transforms.usual.partitioning.describe().filter(|_| is_partitioned) {
            Some(keys) => format!("{} by {keys}", sink.destination()),
            None => sink.destination(),
        })
    }

    /// The queues that have a sink and a load for it.
    pub(crate) fn undelivered<'s>(
        &self,
        state: &'s State,
    ) -> impl Iterator<Item = (QueueId, &'s TableQueue)> {
        state.queues().filter(|(id, queue)| queue.next_load() > 0 && self.sink_of(id).is_some())
    }

    /// The command that fills a table again, if the source allows that. Dead letters have none.
    pub(crate) fn reload_command(&self, id: &QueueId) -> Option<String> {
        self.reload_command_with(id, "")
    }

    fn reload_command_with(&self, id: &QueueId, more: &str) -> Option<String> {
        let namespace = shell_word(id.namespace().filter(|_| self.can_reload())?);
        Some(format!("`skipprd reload -p {} --namespace {namespace}{more}`", self.name))
    }

    /// What to do about a table that has lost rows.
    pub(crate) fn advice_to_refill(&self, id: &QueueId) -> String {
        // Without that option, a merge is reloaded into the rows that the table should have.
        let is_merge = matches!(self.mode_of(id), WriteMode::Merge { .. });
        match self.reload_command_with(id, if is_merge { " --drop-missing" } else { "" }) {
            Some(command) => format!("run {command} to load it again"),
            None => format!(
                "empty the sink and run `skipprd reset -p {}` to load everything again",
                self.name
            ),
        }
    }

    /// `None` if the table's rows go into one folder, as dead letters do.
    pub(crate) fn partitioning(&self, id: &QueueId) -> Option<&Partitioning> {
        Some(&self.transforms.of(id.namespace()?).partitioning).filter(|keys| !keys.is_empty())
    }

    pub(crate) fn mode_of(&self, id: &QueueId) -> WriteMode {
        id.namespace().map_or(WriteMode::Append, |name| self.modes.of(name))
    }

    pub(crate) fn history(&self, state: &State, id: &QueueId) -> History {
        let queue = state.queue(id).cloned().unwrap_or_default();
        let input = id.namespace().and_then(|name| self.source.input_of(name, &state.checkpoints));
        History {
            last: LoadId::new(&self.label, state, &id.table, queue.finished_loads),
            mode: self.mode_of(id),
            origin: input.map_or(self.origin.clone(), |input| format!("{}/{input}", self.origin)),
            former_states: state.ancestry.state_ids.clone(),
            queue,
        }
    }
}
