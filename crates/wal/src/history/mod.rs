//! What has happened to a pipeline, within fixed bounds. Part of the state format.
//!
//! Rows, deliveries and schema changes are worked out from a commit's own changes, and the rest comes
//! in its [`RunNote`]. So the history has exactly what a run has committed, however that run ends.

mod record;
mod schema_log;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::change::Change;
use crate::queue::{QueueId, Segment, TableId};
use crate::state::State;
pub use record::{
    Ending, Message, Pulse, RunCounts, RunNote, RunRecord, RunVerb, Severity, StartedRun,
};
pub use schema_log::{FieldChange, SchemaChange};
pub use timeline::{Slot, Timeline};

const MAX_RUNS: usize = 200;
/// Of the runs that have ended, as JSON. Every snapshot has them.
const MAX_RUN_BYTES: usize = 128 << 10;
/// This many of the latest runs stay for as long as an earlier one can go in their place.
const RECENT_RUNS: usize = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunHistory {
    /// In the order of their starts.
    pub runs: Vec<RunRecord>,
    /// Oldest first. They outlast the runs that made them.
    pub schema_changes: Vec<SchemaChange>,
    pub timeline: Timeline,
    /// By namespace.
    pub totals: BTreeMap<String, TableTotal>,
    /// When a pass of a sync last ended well.
    pub last_success: Option<DateTime<Utc>>,
    runs_started: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableTotal {
    /// Rows and changes, those included that later ones have overwritten or removed.
    pub loaded_rows: u64,
    pub last_loaded_at: Option<DateTime<Utc>>,
}

/// What one commit does that the history keeps.
#[derive(Default)]
struct Effects {
    tables: BTreeMap<String, RunCounts>,
    /// Rows that were counted at an earlier commit, and that the first sink has now refused.
    refused: BTreeMap<String, u64>,
    schema_changes: Vec<SchemaChange>,
}

impl State {
    /// Applies all changes of one commit, and adds them to the history.
    pub(crate) fn apply_commit(&mut self, changes: Vec<Change>) -> Result<(), &'static str> {
        let (mut effects, mut note) = (Effects::default(), None);
        for change in changes {
            match change {
                Change::NoteRun(found) => note = Some(*found),
                Change::Run(ref run) if run.error.is_none() => {
                    self.history.last_success = Some(run.finished_at);
                    self.apply(change)?;
                }
                _ => {
                    effects.observe(&change, self);
                    self.apply(change)?;
                }
            }
        }
        for message in note.iter_mut().flat_map(|note| &mut note.messages) {
            // A message about one table starts with its name.
            let subject = message.text.split_once(": ").map(|(subject, _)| subject);
            message.namespace =
                subject.filter(|name| self.namespaces.contains_key(*name)).map(Into::into);
        }
        self.history.add(effects, note);
        Ok(())
    }

    /// A state from before the history counts the rows that it has as loaded, and knows its last run.
    pub(crate) fn begin_history(&mut self) {
        let success = self.last_run.as_ref().filter(|run| run.error.is_none());
        self.history.last_success =
            self.history.last_success.or(success.map(|run| run.finished_at));
        for (name, namespace) in &self.namespaces {
            let queue = &namespace.rows;
            let loaded_rows = queue.delivered_rows + new_rows(queue.sealed_segments());
            if loaded_rows > 0 && !self.history.totals.contains_key(name) {
                let total = TableTotal { loaded_rows, last_loaded_at: None };
                self.history.totals.insert(name.clone(), total);
            }
        }
    }
}

fn new_rows(segments: &[Segment]) -> u64 {
    segments.iter().filter(|segment| !segment.is_carried).map(Segment::counted_rows).sum()
}

impl Effects {
    /// `state` is as it stands just before the change.
    fn observe(&mut self, change: &Change, state: &State) {
        let queue_of = |name: &String| state.namespaces.get(name).map(|saved| &saved.rows);
        match change {
            // The rows of a `replace` count once they are sealed, since until then they may never land.
            Change::Append { table: TableId::Rows(name), segment }
                if queue_of(name).is_some_and(|queue| !queue.is_unsealed) =>
            {
                self.table(name).rows += segment.counted_rows()
            }
            Change::Seal { table: TableId::Rows(name) } => {
                let generation =
                    queue_of(name).map(|queue| &queue.segments[queue.sealed_segments().len()..]);
                self.table(name).rows += generation.map_or(0, new_rows);
            }
            Change::Quarantine {
                queue: QueueId { table: TableId::Rows(name), further_sink },
                segment,
                ..
            } => {
                self.table(name).dead_letters += segment.rows;
                if further_sink.is_none() {
                    *self.refused.entry(name.clone()).or_default() += segment.rows;
                }
            }
            Change::FinishLoad { queue: id } => {
                if let Some((name, queue)) = id.namespace().zip(state.queue(id)) {
                    self.table(name).delivered_rows += new_rows(&queue.segments[..queue.loading]);
                }
            }
            Change::Schema { namespace, schema } => {
                let old = state.namespaces.get(namespace).map(|saved| &saved.schema);
                if let Some(change) = SchemaChange::between(namespace, old, schema) {
                    self.table(namespace).schema_changes += change.count();
                    self.schema_changes.push(change);
                }
            }
            _ => {}
        }
    }

    fn table(&mut self, name: &str) -> &mut RunCounts {
        self.tables.entry(name.into()).or_default()
    }
}

impl RunHistory {
    fn add(&mut self, mut effects: Effects, note: Option<RunNote>) {
        let at = note.as_ref().map(|note| note.at);
        for (name, counts) in effects.tables.iter().filter(|(_, counts)| counts.rows > 0) {
            let total = self.totals.entry(name.clone()).or_default();
            total.loaded_rows += counts.rows;
            total.last_loaded_at = at.or(total.last_loaded_at);
        }
        for (name, &rows) in &effects.refused {
            let total = self.totals.entry(name.clone()).or_default();
            total.loaded_rows = total.loaded_rows.saturating_sub(rows);
        }
        let Some(mut note) = note else { return };
        for (name, counts) in std::mem::take(&mut note.tables) {
            effects.table(&name).add(&counts);
        }
        let (Effects { mut tables, refused, schema_changes }, at) = (effects, note.at);
        tables.retain(|_, counts| *counts != RunCounts::default());

        let errors = note.messages.iter().filter(|message| message.severity == Severity::Error);
        let slot = Slot {
            rows: tables.values().map(|counts| counts.rows).sum(),
            dead_letters: tables.values().map(|counts| counts.dead_letters).sum(),
            failures: errors.map(|error| error.count).sum(),
        };
        self.timeline.add(at, slot, refused.values().sum());

        let index = note.run.take().map(|run| self.open(run));
        let run = index.map(|index| self.runs[index].number);
        if !schema_changes.is_empty() {
            let dated = schema_changes.into_iter().map(|change| SchemaChange { at, run, ..change });
            self.schema_changes.extend(dated);
            schema_log::trim(&mut self.schema_changes);
        }
        let Some(index) = index else { return };
        let ending = note.ending.take();
        self.runs[index].add(note, tables, &refused);
        if let Some(ending) = ending {
            self.close(index, ending);
        }
    }

    /// The place of the run's record, which is begun if this is its first commit.
    fn open(&mut self, run: StartedRun) -> usize {
        let is_it = |record: &RunRecord| record.run.open.id == run.open.id;
        if let Some(index) = self.runs.iter().rposition(is_it) {
            return index;
        }
        let is_fenced =
            |earlier: &RunRecord| earlier.ending.is_none() && run.open.fences(&earlier.run.open);
        while let Some(index) = self.runs.iter().position(is_fenced) {
            let failure = Slot { failures: 1, ..Slot::default() };
            self.timeline.add(self.runs[index].last_commit_at, failure, 0);
            self.close(index, Ending::Interrupted);
        }
        if run.conceals {
            self.runs.iter_mut().for_each(RunRecord::conceal);
        }
        self.runs_started += 1;
        self.runs.push(RunRecord::new(self.runs_started, run));
        self.runs.len() - 1
    }

    fn close(&mut self, index: usize, ending: Ending) {
        let (earlier, [record, ..]) = self.runs.split_at_mut(index) else { return };
        record.ending = Some(ending);
        let worker = record.run.open.worker;
        let previous = earlier.iter().rposition(|other| other.run.open.worker == worker);
        let repeated = previous.filter(|&previous| record.repeats(&earlier[previous]));
        if let Some(previous) = repeated {
            record.stand_for(&earlier[previous]);
        }
        record.weigh();
        repeated.into_iter().for_each(|previous| drop(self.runs.remove(previous)));
        self.prune();
    }

    /// Runs that did nothing go first, and those that a person may want to look into go last.
    fn prune(&mut self) {
        let bytes = |runs: &[RunRecord]| runs.iter().map(|record| record.bytes).sum::<usize>();
        while self.runs.len() > MAX_RUNS || bytes(&self.runs) > MAX_RUN_BYTES {
            let recent = self.runs.len().saturating_sub(RECENT_RUNS);
            let but_latest = self.runs[..self.runs.len() - 1].iter().enumerate();
            let ended = but_latest.filter(|(_, record)| record.ending.is_some());
            let least = ended.min_by_key(|&(index, record)| match index < recent {
                true => record.interest(),
                false => u8::MAX,
            });
            let Some((index, _)) = least else { return };
            self.runs.remove(index);
        }
    }
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// The start of `text`, with an ellipsis if it has more than `bytes`.
fn clipped(text: &str, bytes: usize) -> String {
    match text.len() > bytes {
        true => format!("{}…", &text[..text.floor_char_boundary(bytes)]),
        false => text.into(),
    }
}
