//! Stops before rows go where they would make a sink's totals wrong.

use skippr_error::{Error, Result};
use skippr_wal::{Change, Log, Role, State, TableId, is_conflict};

use super::{Delivery, load_id};
use crate::modes::WriteMode;
use crate::pipeline::Pipeline;
use crate::sink::{Sink, wait_while_busy};

impl Delivery<'_> {
    /// A state that was put back from a copy would use numbers again, and its loads would pass for repeats.
    pub(super) fn check_numbering(
        &mut self,
        id: &TableId,
        sink: &dyn Sink,
        log: &mut Log,
    ) -> Result<()> {
        let (state, table) = (log.state(), log.state().table(id));
        let Some(table) =
            table.filter(|own| own.loading == 0 && state.epoch > 1 && !self.numbered.contains(id))
        else {
            return Ok(());
        };
        let own = load_id(self.pipeline, state, id, table.finished_loads);
        let last = wait_while_busy(self.reporter, &self.options.stop, || sink.last_load(&own))?;
        if last > own.sequence {
            if !self.options.append_anyway {
                return Err(Error::state(format!("{} is ahead of this pipeline's state", sink.destination()))
                    .cause(format!("it has load {last} of {}, and the state knows of {}: it may be an older copy", own.namespace, own.sequence))
                    .fix("restore the latest state; or add --append-anyway, which lands again what was read twice"));
            }
            log.commit(vec![Change::SkipLoads { table: id.clone(), last }])?;
        }
        self.numbered.insert(id.clone());
        Ok(())
    }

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
            if let Some(sink) = sink.filter(|_| role == Role::Rows) {
                self.refuse_doubling(sink, state)?;
            }
            match log.commit(vec![Change::Bind { role, destination }]) {
                Err(error) if is_conflict(&error) => return self.bind(role, log),
                bound => bound?,
            };
        }
        self.bound.insert(role);
        Ok(())
    }

    fn refuse_doubling(&self, sink: &dyn Sink, state: &State) -> Result<()> {
        let Pipeline { name, label, source, .. } = self.pipeline;
        if self.options.append_anyway
            || !self
                .pipeline
                .modes
                .any(|mode| matches!(mode, WriteMode::Append | WriteMode::ReplaceFile))
            || !source.kind().keeps_its_input()
            || !wait_while_busy(self.reporter, &self.options.stop, || {
                sink.has_loads_of_another_state(label, &state.id)
            })?
        {
            return Ok(());
        }
        Err(Error::config(format!("{} already holds rows of \"{name}\"", sink.destination()))
            .cause("the pipeline's state is new, so its source would be loaded there a second time")
            .fix(
                "empty the sink; or restore the state folder; or add --append-anyway to keep both",
            ))
    }
}
