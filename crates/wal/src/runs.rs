//! Runs that have started and not ended. Part of the state format.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::state::{State, Worker};

/// A run that is still going, or else was killed. The log cannot tell which.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenRun {
    pub id: String,
    pub started_at: DateTime<Utc>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<Worker>,
}

impl OpenRun {
    /// Whether the start of this run has put an end to the `earlier` one.
    pub(crate) fn fences(&self, earlier: &Self) -> bool {
        let workers = earlier.worker.zip(self.worker);
        workers.is_none_or(|(old, new)| old.index == new.index || old.index >= new.count)
    }
}

impl State {
    /// The new run takes the place of every run that it has fenced.
    pub(crate) fn start_run(&mut self, run: OpenRun) {
        self.open_runs.retain(|earlier| !run.fences(earlier));
        self.open_runs.push(run);
    }
}
