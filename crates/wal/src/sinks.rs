//! Which sinks a state has queues for, as they join, leave and change places. Part of the state format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::queue::{Replaced, Segment, SinkId, TableId, TableQueue};
use crate::state::{Namespace, State};

/// One of the sinks for rows, as a commit lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedSink {
    pub name: String,
    /// The id that its queues have had so far. `None` if it joins.
    pub was: Option<SinkId>,
    /// A sink that has left is known by this when it joins again.
    pub destination: Option<String>,
}

/// Says that a sink has missed rows of a table, which the WAL no longer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// The user has chosen to go on without them.
    Accepted,
    /// Nothing is delivered until the user has chosen, or all rows are replaced.
    Open,
}

impl TableQueue {
    /// Whether it is of a sink that was added too late for some rows, and has been given none.
    pub fn awaits_first_load(&self) -> bool {
        self.gap == Some(Gap::Open) && self.finished_loads == 0
    }

    /// Whether a sink that is given these segments has the whole table.
    fn has_all_rows_in_wal(&self) -> bool {
        let has_lost_none = self.gap.is_none()
            && self.delivered_rows == 0
            && self.segments.iter().all(is_for_any_sink);
        has_lost_none || self.last_fresh_start().is_some()
    }

    /// The queue of a sink that joins, from the `donor` that has the most in the WAL. `earlier` is
    /// its own, if it has been there before.
    fn joining(earlier: Option<Self>, donor: &Self) -> Self {
        let (start, gap) = match (&earlier, donor.last_fresh_start()) {
            (Some(queue), _) if queue.gap != Some(Gap::Open) => return queue.clone(),
            (_, Some(start)) => (start, None),
            // It may have had any of the rows that still wait for the donor.
            (Some(_), None) => (donor.sealed_segments().len(), Some(Gap::Open)),
            (None, None) => (0, (!donor.has_all_rows_in_wal()).then_some(Gap::Open)),
        };
        let given = donor.segments[start..].iter().filter(|segment| is_for_any_sink(segment));
        let segments = given.map(|segment| Segment { deferral: None, ..segment.clone() }).collect();
        Self { segments, gap, is_unsealed: donor.is_unsealed, ..earlier.unwrap_or_default() }
    }

    /// What is remembered of a sink that leaves. It names no segment, so it holds none in the WAL.
    fn left(mut self) -> Self {
        self.abandon_load();
        let gap = if self.segments.is_empty() { self.gap } else { Some(Gap::Open) };
        Self { segments: Vec::new(), gap, is_unsealed: false, lease: None, ..self }
    }
}

/// False for a segment that only rearranges what one sink has.
fn is_for_any_sink(segment: &Segment) -> bool {
    !segment.is_carried
        && !matches!(segment.replaces, Some(Replaced::Parts { .. } | Replaced::Columns(_)))
}

impl Namespace {
    fn list_sinks(
        &mut self,
        sinks: &[ListedSink],
        destinations: &BTreeMap<SinkId, String>,
    ) -> Result<(), &'static str> {
        let most = |queue: &&TableQueue| (queue.has_all_rows_in_wal(), queue.rows_in_wal());
        let donor = self.queues().max_by_key(most).cloned().unwrap_or_default();
        let further = std::mem::take(&mut self.further_queues).into_iter();
        let mut queues: BTreeMap<_, _> =
            further.map(|(name, queue)| (SinkId::Further(name), queue)).collect();
        queues.insert(SinkId::First, std::mem::take(&mut self.rows));
        for (place, ListedSink { name, was, destination }) in sinks.iter().enumerate() {
            let queue = match was {
                Some(id) => queues.remove(id).ok_or("a sink was listed that has no queue")?,
                None => {
                    let earlier = destination.as_ref().and_then(|it| self.left_queues.remove(it));
                    TableQueue::joining(earlier, &donor)
                }
            };
            match place {
                0 => self.rows = queue,
                _ => drop(self.further_queues.insert(name.clone(), queue)),
            }
        }
        for (id, queue) in queues {
            let destination =
                destinations.get(&id).filter(|_| queue.finished_loads > 0 || queue.loading > 0);
            self.left_queues.extend(destination.map(|place| (place.clone(), queue.left())));
        }
        Ok(())
    }
}

impl State {
    /// The ids of the sinks for rows, each with its name in the config if that has been noted.
    pub fn sinks(&self) -> impl Iterator<Item = (SinkId, Option<&str>)> {
        let further = self.further_sinks.iter();
        let further = further.map(|name| (SinkId::Further(name.clone()), Some(&**name)));
        [(SinkId::First, self.first_sink.as_deref())].into_iter().chain(further)
    }

    pub(crate) fn list_sinks(&mut self, sinks: &[ListedSink]) -> Result<(), &'static str> {
        let (first, further) = sinks.split_first().ok_or("a list of sinks is empty")?;
        let before = self.destinations.clone();
        self.destinations.retain(|id, _| *id == SinkId::DeadLetters);
        for (place, ListedSink { name, was, destination }) in sinks.iter().enumerate() {
            let has_left = |place: &&String| {
                self.namespaces.values().any(|saved| saved.left_queues.contains_key(*place))
            };
            let bound = match was {
                Some(id) => before.get(id),
                None => destination.as_ref().filter(has_left),
            };
            let id = if place == 0 { SinkId::First } else { SinkId::Further(name.clone()) };
            self.destinations.extend(bound.map(|destination| (id, destination.clone())));
        }
        self.first_sink = Some(first.name.clone()).filter(|name| !name.is_empty());
        self.further_sinks = further.iter().map(|sink| sink.name.clone()).collect();
        self.sink_listings += 1;
        self.namespaces.values_mut().try_for_each(|saved| saved.list_sinks(sinks, &before))
    }

    /// Notes that the sinks which have left do not get this segment.
    pub(crate) fn note_missed(&mut self, table: &TableId, segment: &Segment) {
        if let TableId::Rows(name) = table
            && let Some(saved) = self.namespaces.get_mut(name)
            && (segment.rows > 0 || segment.replaces.is_some())
        {
            saved.left_queues.values_mut().for_each(|queue| queue.gap = Some(Gap::Open));
        }
    }
}
