//! Stops a pipeline before its rows go where they would make a sink's totals wrong.

use skippr_error::{Error, Result};
use skippr_wal::{Change, Log, Role, State, is_conflict};

use super::Delivery;
use crate::history::Loader;
use crate::modes::WriteMode;
use crate::pipeline::Pipeline;
use crate::rename::former_self;
use crate::sink::{Sink, wait_while_busy};

impl Delivery<'_> {
    /// Records where a role's rows go, unless that would end in wrong totals.
    pub(super) fn bind(&mut self, role: Role, log: &mut Log) -> Result<()> {
        if self.bound.contains(&role) {
            return Ok(());
        }
        let (state, name) = (log.state(), &self.pipeline.name);
        let sink = self.pipeline.sink_for(role);
        let (destination, former) =
            (self.pipeline.destination(role), state.destinations.get(&role));
        if destination.as_ref() != former {
            if let Some(former) =
                state.destination_with_rows(role).filter(|_| !self.options.accept_new_sink)
            {
                let now = destination.as_deref().unwrap_or("no sink");
                return Err(Error::config(format!("the destination of \"{name}\" has changed"))
                    .cause(format!("earlier rows went to {former}, and the config now names {now}"))
                    .fix(format!(
                        "restore the old sink; or add --accept-new-sink to send only new rows there; \
                         or run `skipprd reset -p {name}` to load everything again"
                    )));
            }
            if let Some(sink) = sink.filter(|_| role == Role::Rows && !self.options.append_anyway) {
                wait_while_busy(self.reporter, &self.options.stop, || {
                    refuse_doubling(self.pipeline, sink, state)
                })?;
            }
            match log.commit(vec![Change::Bind { role, destination }]) {
                Err(error) if is_conflict(&error) => return self.bind(role, log),
                bound => bound?,
            };
        }
        self.bound.insert(role);
        Ok(())
    }
}

/// Refuses a sink that has this source's rows already: from an earlier state of the pipeline, or
/// from the pipeline under another name.
pub(super) fn refuse_doubling(pipeline: &Pipeline, sink: &dyn Sink, state: &State) -> Result<()> {
    let Pipeline { name, label, source, modes, .. } = pipeline;
    if !source.kind().keeps_its_input() {
        return Ok(());
    }
    let appends = modes.any(|mode| matches!(mode, WriteMode::Append | WriteMode::ReplaceFile));
    let is_earlier_state = |loader: &Loader| {
        let is_reset = state.ancestry.state_ids.contains(&loader.state)
            && state.ancestry.labels.contains(&loader.pipeline);
        loader.pipeline == *label || is_reset
    };
    let found = sink.find_loader(&mut |loader| match loader.state == state.id {
        true => Ok(false),
        false if is_earlier_state(loader) => Ok(appends),
        false => former_self(pipeline, loader).map(|stray| stray.is_some()),
    })?;
    let Some(loader) = found else { return Ok(()) };
    let place = sink.destination();
    let Some(stray) = former_self(pipeline, &loader)? else {
        return Err(Error::config(format!("{place} already holds rows of \"{name}\""))
            .cause("the pipeline's state is new, so its source would be loaded there a second time")
            .fix(
                "empty the sink; or restore the state folder; or add --append-anyway to keep both",
            ));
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
        "go on from its state with `{}`{reset}; or add --append-anyway to load everything again",
        stray.rename_command
    )))
}
