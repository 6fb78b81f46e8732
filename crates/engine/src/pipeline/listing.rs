//! Matches the sinks that a config lists with those that the log has queues for.
//!
//! The ids in the log follow the config's order. A verb that writes commits any change of the list
//! before it does anything else, and one that only reads applies it to its own copy of the state.

use skippr_connector::WriteMode;
use skippr_error::{Error, Result};
use skippr_wal::{Change, Gap, ListedSink, QueueId, SinkId, State, TableQueue};

use super::Pipeline;

impl Pipeline {
    /// The config's sinks, each with the queues that are its own. `None` if the log has them so.
    ///
    /// A sink is known by its destination, so its entry may be renamed, and else by its name. If no
    /// sink is known, the first takes the place of the log's first, as a changed destination does.
    pub(crate) fn new_listing(&self, state: &State) -> Option<Vec<ListedSink>> {
        if !self.has_several_sinks() && state.further_sinks.is_empty() {
            return None;
        }
        let ids: Vec<SinkId> = self.row_sink_ids().collect();
        let listed = |id: &SinkId| ListedSink {
            name: self.sink_name(id).into(),
            was: None,
            destination: self.destination(id),
        };
        let (mut sinks, mut known) =
            (Vec::from_iter(ids.iter().map(listed)), Vec::from_iter(state.sinks()));
        for by_destination in [true, false] {
            for sink in sinks.iter_mut().filter(|sink| sink.was.is_none()) {
                let is_it = |(id, name): &(SinkId, Option<&str>)| match by_destination {
                    true => {
                        sink.destination.is_some()
                            && state.destinations.get(id) == sink.destination.as_ref()
                    }
                    false => *name == Some(&sink.name),
                };
                sink.was = known.iter().position(is_it).map(|at| known.remove(at).0);
            }
        }
        if sinks.iter().all(|sink| sink.was.is_none()) {
            sinks[0].was = Some(known.remove(0).0);
        }
        let is_in_place = |(sink, id): (&ListedSink, &SinkId)| sink.was.as_ref() == Some(id);
        let is_as_logged = known.is_empty()
            && sinks.iter().zip(&ids).all(is_in_place)
            && state.first_sink.as_ref() == Some(&self.sink_name);
        (!is_as_logged).then_some(sinks)
    }

    /// `state`, with each sink's queues under the id that this pipeline has for it.
    pub(crate) fn with_own_sinks(&self, mut state: State) -> Result<State> {
        let listing = self.new_listing(&state).map(Change::ListSinks);
        state.rehearse(listing.as_slice()).map(|()| state)
    }

    /// The present state, for a verb that does not hold the log.
    pub(crate) fn read_state(&self) -> Result<State> {
        self.with_own_sinks(self.storage.state()?)
    }

    /// Why a queue must not be delivered, if its sink has missed rows. A `replace` brings them all.
    pub(crate) fn open_gap(&self, id: &QueueId, queue: &TableQueue) -> Option<Error> {
        let namespace = id.namespace()?;
        if queue.gap != Some(Gap::Open) || self.mode_of(id) == WriteMode::Replace {
            return None;
        }
        let when = match queue.finished_loads {
            0 => "before this sink was added",
            _ => "while this sink was out of the pipeline",
        };
        let accept =
            "sync once with --accept-new-sink to give it only the rows that wait, and new ones";
        let fix = match self.reload_command(id) {
            Some(reload) if self.is_mirror(namespace) => {
                format!("run {reload}, which copies the table again")
            }
            Some(reload) => format!("run {reload} to give it all rows; or {accept}"),
            None => format!("the source cannot be read again, so {accept}"),
        };
        let error = Error::config(format!("{namespace} would lack its earlier rows"))
            .cause(format!("they were delivered, and left the WAL, {when}"));
        Some(error.fix(fix))
    }
}
