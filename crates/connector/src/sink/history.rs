//! What a sink should hold of a table according to the log, and how it may differ from that.

use skippr_error::shell_word;
use skippr_wal::{Replaced, SinkFacts, State, TableId, TableQueue, WriteMode};

use super::LoadId;

/// The namespace under which a sink gets dead letters.
const DEAD_LETTERS: &str = "deadletters";
/// Ends the label of dead letters, since a namespace may be called "deadletters" too and share
/// their sink.
const REJECTED: &str = ".rejected";

/// A pipeline with one state, as a sink knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loader {
    pub pipeline: String,
    pub state: String,
}

impl LoadId {
    pub fn new(label: &str, state: &State, table: &TableId, sequence: u64) -> Self {
        let (suffix, namespace, table) = match table {
            TableId::Rows(name) => ("", &**name, state.table_of(name)),
            TableId::DeadLetters | TableId::Withheld | TableId::LetterContexts => {
                (REJECTED, DEAD_LETTERS, DEAD_LETTERS)
            }
        };
        let (pipeline, state) = (format!("{label}{suffix}"), state.id.clone());
        Self { pipeline, state, namespace: namespace.into(), table: table.into(), sequence }
    }

    /// The command that reads its namespace again, with `more` at its end, for a sink's messages.
    pub fn reload_command(&self, more: &str) -> String {
        // With a dot, the name that a sink knows may start with a workspace.
        let pipeline = if self.pipeline.contains('.') { "PIPELINE" } else { &self.pipeline };
        format!("`skipprd reload -p {pipeline} --namespace {}{more}`", shell_word(&self.namespace))
    }

    /// Tells its loads from all others that its table gets. A rename does not change it.
    pub fn series(&self) -> String {
        let is_rejected = self.table == DEAD_LETTERS && self.pipeline.ends_with(REJECTED);
        format!("{}{}", self.state, if is_rejected { REJECTED } else { "" })
    }

    /// Whether a load of this namespace by that pipeline and state is one of the same series.
    /// The state decides, since the pipeline's name may have changed.
    pub fn is_in_series_with(&self, pipeline: &str, state: &str) -> bool {
        self.state == state
            && (self.table != DEAD_LETTERS
                || self.pipeline.ends_with(REJECTED) == pipeline.ends_with(REJECTED))
    }
}

/// The log's account of one table.
#[derive(Clone)]
pub struct History {
    /// The last finished load, under the pipeline's present name.
    pub last: LoadId,
    pub queue: TableQueue,
    pub mode: WriteMode,
    /// Tells the pipeline from one of the same name that fills this table from something else.
    pub origin: String,
    /// The states that the pipeline had before it was reset.
    pub former_states: Vec<String>,
}

/// A way in which a sink differs from the log, so that further loads would give wrong totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    Dropped,
    /// The table was dropped and made anew, and has only this many rows.
    Recreated {
        rows: u64,
    },
    /// The table was made anew, and lacks the last change that was made to its rows.
    Outdated,
    /// The sink's last load is earlier than one that it has had, as after a restore.
    Behind {
        last_load: u64,
    },
    /// The sink's last load was not made by this log, but by a copy of it.
    Ahead {
        last_load: u64,
    },
}

/// What a sink holds of one table.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub drift: Option<Drift>,
    /// What the log should remember from now on, if there is no drift.
    pub facts: SinkFacts,
    /// Whether [`crate::Sink::sign`] has something to do.
    pub needs_signing: bool,
    pub missing_files: u64,
}

impl History {
    /// Whether the next load builds on rows that the sink has had. A `replace` brings them all again.
    pub fn relies_on_earlier_rows(&self) -> bool {
        let starts_over = self
            .queue
            .segments
            .first()
            .is_some_and(|segment| segment.replaces == Some(Replaced::All));
        self.queue.delivered_rows > 0 && self.mode != WriteMode::Replace && !starts_over
    }

    /// Judges a ledger that ends at `last_load`. A token that either side lacks is taken to match.
    pub fn drift_of_ledger(&self, last_load: u64, token: Option<&str>) -> Option<Drift> {
        let queue = &self.queue;
        let differs =
            |ours: Option<&String>| ours.zip(token).is_some_and(|(ours, its)| ours != its);
        let is_foreign = if last_load > queue.finished_loads {
            last_load > self.last_planned_load()
                || differs(queue.stamp.as_ref().map(|stamp| &stamp.token))
        } else {
            last_load == queue.last_delivered_load() && differs(queue.sink.token.as_ref())
        };
        if is_foreign {
            return Some(Drift::Ahead { last_load });
        }
        (self.relies_on_earlier_rows() && last_load < queue.last_delivered_load())
            .then_some(Drift::Behind { last_load })
    }

    /// Judges a sink of files, given the load number of each file of this series.
    ///
    /// Files that are gone are no drift, since readers may move or expire them on purpose.
    pub fn inspect_files(&self, loads: impl IntoIterator<Item = u64>) -> Inspection {
        let (mut last_load, mut found) = (0, 0);
        for load in loads {
            last_load = last_load.max(load);
            found += u64::from(load <= self.queue.finished_loads);
        }
        let at_least = u64::from(self.queue.delivered_rows > 0);
        let written = self.queue.sink.files.unwrap_or(found.max(at_least));
        // A load that removes files may have been cut short.
        let is_removing = self.queue.segments.first().is_some_and(|first| first.replaces.is_some());
        Inspection {
            drift: (last_load > self.last_planned_load()).then_some(Drift::Ahead { last_load }),
            facts: SinkFacts { files: Some(written), ..self.queue.sink.clone() },
            needs_signing: false,
            missing_files: if is_removing { 0 } else { written.saturating_sub(found) },
        }
    }

    fn last_planned_load(&self) -> u64 {
        self.queue.finished_loads + u64::from(self.queue.loading > 0)
    }
}
