//! Tells a sync that is running from one that was killed.
//!
//! The log says which syncs have started and not ended. On its own machine, such a sync is alive
//! while it holds the lock on a scratch file. From any other, it is alive while it renews a lease.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use chrono::Utc;
use skippr_error::{Context, Result};
use skippr_wal::{OpenRun, State, private, random_id};
use tempfile::TempPath;

use super::PipelineStorage;
use super::lease::{self, Lease, LeaseTerms};

const LEASES: &str = "runs";
/// For this long, a sync that was killed on another machine still shows as running.
const LEASE: Duration = Duration::from_secs(30);

/// Shows others that a sync is alive, until it is dropped.
pub(crate) struct Heartbeat {
    pub run: OpenRun,
    _lock: (TempPath, File),
    _lease: Option<Lease>,
}

/// The syncs that have started and not ended, oldest first.
#[derive(Default)]
pub struct UnfinishedRuns {
    pub running: Vec<OpenRun>,
    pub interrupted: Vec<OpenRun>,
    /// The ids of the runs that were killed, whichever verb they are of.
    pub killed: Vec<String>,
}

impl PipelineStorage {
    /// Call it after [`PipelineStorage::claim`], and then commit the start of its run.
    pub(crate) fn show_life(&self) -> Result<Heartbeat> {
        let run = OpenRun { id: random_id()?, started_at: Utc::now(), worker: self.worker };
        // The file is locked before the log names it, so no reader's look can get in the way.
        let path = self.lock_of(&run);
        let lock = private::file_options().write(true).create_new(true).open(&path);
        let lock = lock
            .and_then(|file| Ok((TempPath::try_from_path(path)?, file)))
            .and_then(|lock| lock.1.lock().map(|()| lock))
            .context(|| self.scratch().write_failure())?;
        let lease = self.remote.as_ref().and_then(|remote| {
            let (store, id) = (remote.log.clone(), run.id.clone());
            LeaseTerms { store, folder: LEASES, id, length: LEASE }.hold_soon()
        });
        Ok(Heartbeat { run, _lock: lock, _lease: lease })
    }

    /// The state as it is now, and what has become of the syncs that it shows as open.
    pub fn state_and_runs(&self) -> Result<(State, UnfinishedRuns)> {
        let (mut state, mut dead) = (self.state()?, Vec::new());
        let unended = state.history.runs.iter().filter(|record| record.ending.is_none());
        let others = unended.map(|record| &record.run.open);
        let others = others.filter(|run| !state.open_runs.contains(run));
        for run in state.open_runs.iter().chain(others) {
            dead.extend((!self.is_alive(run)?).then(|| run.id.clone()));
        }
        // A sync that has ended well since the state was read is no longer open.
        if !dead.is_empty() {
            state = self.state()?;
        }
        let (interrupted, running) =
            state.open_runs.iter().cloned().partition(|run| dead.contains(&run.id));
        Ok((state, UnfinishedRuns { running, interrupted, killed: dead }))
    }

    /// Whether any sync that `state` shows as open is still alive.
    pub(crate) fn has_running_sync(&self, state: &State) -> Result<bool> {
        state.open_runs.iter().try_fold(false, |is_any, run| Ok(is_any || self.is_alive(run)?))
    }

    fn is_alive(&self, run: &OpenRun) -> Result<bool> {
        if let Ok(lock) = File::open(self.lock_of(run)) {
            return Ok(lock.try_lock_shared().is_err());
        }
        let Some(remote) = &self.remote else { return Ok(false) };
        // Its start stands for its first lease.
        if Utc::now() < run.started_at + LEASE {
            return Ok(true);
        }
        let leases = remote
            .log
            .list(LEASES)
            .context(|| format!("cannot list {}", remote.log.locate(LEASES)))?;
        Ok(leases.iter().any(|name| lease::holder(name) == Some(&run.id)))
    }

    fn lock_of(&self, run: &OpenRun) -> PathBuf {
        self.clone().of_worker(run.worker).scratch_folder().join(format!("{}.running", run.id))
    }
}
