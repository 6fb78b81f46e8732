//! Stops a pipeline before its rows go where they would make a sink's totals wrong.

use skippr_connector::{CALLER_POSITION_PREFIX, Loader, Sink, WriteMode};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Change, SinkId, State};

use super::worker::{Workers, lock};
use crate::committer::ignore_conflict;
use crate::options::SyncOptions;
use crate::pipeline::{Pipeline, StrayState};

pub(crate) fn half_renamed(name: &str, (workspace, successor): &(String, String)) -> Error {
    Error::state(format!("pipeline \"{name}\" is half renamed"))
        .cause(format!("its state is moving to \"{successor}\" in the workspace {workspace}"))
        .fix("run the same rename again, which finishes it")
}

impl Workers<'_> {
    /// Records in the log which source the pipeline has now.
    pub(super) fn note_pipeline(&self) -> Result<()> {
        let (pipeline, capabilities) = (self.pipeline, self.pipeline.source.capabilities());
        // Inputs with names are known by their checkpoints. A database or a topic needs a note.
        let source = (capabilities.can_reread && !capabilities.has_named_inputs)
            .then(|| pipeline.source.describe());
        self.committer.with_log(|log| {
            let state = log.state();
            // Rows that landed now would be missing from the state's copy under its new name.
            state
                .successor
                .as_ref()
                .map_or(Ok(()), |successor| Err(half_renamed(&pipeline.name, successor)))?;
            let source = source.filter(|source| state.source.as_ref() != Some(source));
            let mut changes = Vec::from_iter(source.map(|source| Change::NoteSource { source }));
            let follows_server = capabilities.has_changes && !capabilities.has_tombstones;
            if follows_server && state.followed_server.is_none() {
                changes.push(Change::NoteFollowedServer { source: pipeline.source.describe() });
            }
            log.commit(changes).map(drop)
        })
    }

    /// Guards a program's first write with a position, where [`Workers::bind`] would not do so before
    /// the commit: a write with no position has bound the sink, or there are several sinks.
    pub(super) fn refuse_starting_over(&self) -> Result<()> {
        let pipeline = self.pipeline;
        if !pipeline.source.moves_caller_position() || self.options.append_anyway {
            return Ok(());
        }
        let first = |state: &State| (!has_caller_position(state)).then(|| state.clone());
        let Some(state) = self.committer.read(first)? else { return Ok(()) };
        for id in pipeline.row_sink_ids() {
            let is_bound = state.destinations.contains_key(&id);
            let sink = pipeline.sink_for(&id).filter(|_| is_bound || pipeline.has_several_sinks());
            let Some(sink) = sink else { continue };
            match self.when_free(|| refuse_doubling(pipeline, sink, &state)) {
                // A sink that is down need not keep rows out of the log, if binding it will check them.
                Err(error)
                    if !is_bound && matches!(error.kind, ErrorKind::Retry | ErrorKind::Busy) => {}
                checked => checked?,
            }
        }
        Ok(())
    }

    /// Records where the config puts each namespace, unless its rows have landed elsewhere.
    pub(super) fn locate_tables(&self) -> Result<()> {
        let pipeline = self.pipeline;
        self.committer.with_log(|log| {
            let state = log.state();
            if !self.options.accept_new_sink {
                pipeline.check_locations(state)?;
            }
            // One that would share a table stops when its turn comes.
            let locate = |namespace: &String| {
                let location = pipeline.new_location(namespace, state)?;
                pipeline.check_table_is_free(namespace, state).ok()?;
                let unmoved =
                    pipeline.unmoved_sinks(&state.namespaces[namespace].location, &location);
                Some(Change::Locate { namespace: namespace.clone(), location, unmoved })
            };
            let changes = state.namespaces.keys().filter_map(locate).collect();
            ignore_conflict(log.commit(changes))
        })
    }

    /// As [`Workers::locate_tables`], before a load. The namespace may have appeared since.
    pub(super) fn locate_new_table(&self, namespace: &str) -> Result<()> {
        let is_misplaced = || {
            self.committer.read(|state| {
                self.pipeline.check_table_is_free(namespace, state)?;
                Ok::<_, Error>(self.pipeline.new_location(namespace, state).is_some())
            })?
        };
        // It is repeated only if another worker has located some table meanwhile.
        while is_misplaced()? {
            self.locate_tables()?;
        }
        Ok(())
    }

    pub(super) fn is_bound(&self, id: &SinkId) -> bool {
        lock(&self.bound).contains(id)
    }

    /// Records where a sink's rows go, unless that would end in wrong totals.
    pub(super) fn bind(&self, id: &SinkId) -> Result<()> {
        let destination = self.pipeline.destination(id);
        while !self.is_bound(id) {
            let is_new = |state: &State| destination.as_ref() != state.destinations.get(id);
            let Some(state) = self.committer.read(|state| is_new(state).then(|| state.clone()))?
            else {
                lock(&self.bound).insert(id.clone());
                break;
            };
            require_same_destination(self.pipeline, self.options, &state, id)?;
            if let Some(sink) = self
                .pipeline
                .sink_for(id)
                .filter(|_| *id != SinkId::DeadLetters && !self.options.append_anyway)
            {
                self.when_free(|| refuse_doubling(self.pipeline, sink, &state))?;
            }
            let bind = Change::Bind { sink: id.clone(), destination: destination.clone() };
            let is_as_seen = |now: &State| now.destinations.get(id) == state.destinations.get(id);
            ignore_conflict(self.committer.commit_if(vec![bind], is_as_seen))?;
        }
        Ok(())
    }
}

/// Fails if a sink's earlier rows went elsewhere than the config says, unless that is accepted.
pub(super) fn require_same_destination(
    pipeline: &Pipeline,
    options: &SyncOptions,
    state: &State,
    id: &SinkId,
) -> Result<()> {
    let (name, destination) = (&pipeline.name, pipeline.destination(id));
    let is_refused =
        |former: &&String| Some(*former) != destination.as_ref() && !options.accept_new_sink;
    let Some(former) = state.destination_with_rows(id).filter(is_refused) else { return Ok(()) };
    let now = destination.as_deref().unwrap_or("no sink");
    let refill = match pipeline.can_reload() && *id != SinkId::DeadLetters {
        true => format!(
            ", after which `skipprd reload -p {name} --namespace NAME` brings a table's earlier \
             rows too"
        ),
        false => format!("; or run `skipprd reset -p {name}` to load everything again"),
    };
    Err(Error::config(format!("the destination of \"{name}\" has changed"))
        .cause(format!("earlier rows went to {former}, and the config now names {now}"))
        .fix(format!(
            "restore the old sink; or add --accept-new-sink to send only new rows there{refill}"
        )))
}

/// Refuses a sink that has this source's rows already: from an earlier state of the pipeline, or
/// from the pipeline under another name.
pub(super) fn refuse_doubling(pipeline: &Pipeline, sink: &dyn Sink, state: &State) -> Result<()> {
    let Pipeline { name, label, source, modes, .. } = pipeline;
    // A program's rows may have waited in the log for the sink, and any later run delivers them.
    let is_written = source.moves_caller_position() || has_caller_position(state);
    if !(source.capabilities().can_reread || is_written) {
        return Ok(());
    }
    let appends = modes.any(|mode| matches!(mode, WriteMode::Append | WriteMode::ReplaceFile));
    let is_earlier_state = |loader: &Loader| {
        let is_reset = state.ancestry.state_ids.contains(&loader.state)
            && state.ancestry.labels.contains(&loader.pipeline);
        loader.pipeline == *label || is_reset
    };
    let found =
        sink.find_loader(&mut |loader| match loader.state == state.id {
            true => Ok(false),
            // In a lake, `replace` removes only the files of states that are known to be its own.
            false if is_earlier_state(loader) => Ok(appends
                || (sink.lake().is_some() && !state.ancestry.state_ids.contains(&loader.state))),
            false => former_self(pipeline, loader).map(|stray| stray.is_some()),
        })?;
    let Some(loader) = found else { return Ok(()) };
    let place = sink.destination();
    let in_python = if is_written { " (append_anyway=True in Python)" } else { "" };
    let Some(stray) = former_self(pipeline, &loader)? else {
        return Err(Error::config(format!("{place} already holds rows of \"{name}\""))
            .cause("the pipeline's state is new, so its source would be loaded there a second time")
            .fix(format!(
                "empty the sink; or restore the state folder; or add --append-anyway{in_python} to \
                 keep both"
            )));
    };
    let reset = match state.has_progress() {
        true => format!(" (after skipprd reset -p {name})"),
        false => String::new(),
    };
    Err(Error::config(format!(
        "\"{name}\" would load again what \"{}\" has loaded",
        loader.pipeline
    ))
    .cause(format!(
        "{place} holds its rows from the same source, so the pipeline or its workspace seems to \
             have been renamed"
    ))
    .fix(format!(
        "go on from its state with `{}`{reset}; or add --append-anyway{in_python} to load \
         everything again",
        stray.rename_command
    )))
}

fn has_caller_position(state: &State) -> bool {
    state.checkpoints.with_prefix(CALLER_POSITION_PREFIX).next().is_some()
}

/// The stray state that made `loader`'s loads, if it has read what `pipeline` is about to read.
fn former_self(pipeline: &Pipeline, loader: &Loader) -> Result<Option<StrayState>> {
    for stray in (pipeline.find_stray_states)(&loader.pipeline) {
        match stray.storage.state() {
            Ok(state) if state.id == loader.state && has_same_source(pipeline, &state)? => {
                return Ok(Some(stray));
            }
            Err(error) if error.kind == ErrorKind::Retry && stray.storage.is_remote() => {
                return Err(error);
            }
            // A state that this user cannot open is somebody else's.
            _ => {}
        }
    }
    Ok(None)
}

fn has_same_source(pipeline: &Pipeline, other: &State) -> Result<bool> {
    let source = &pipeline.source;
    let is_same_server = match &other.source {
        Some(described) => *described == source.describe(),
        // Either it reads files, or it is from before sources were noted and loads had tokens.
        None => other.queues().all(|(_, queue)| queue.sink.token.is_none()),
    };
    let has_same_tables = is_same_server && other.namespaces.keys().any(|name| source.covers(name));
    Ok(source.may_have_made(&other.checkpoints)?
        || (has_same_tables && !source.capabilities().has_named_inputs))
}
