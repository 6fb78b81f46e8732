//! Several writers on one log. Each catches up, checks its changes, and races for the next number.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_error::{Context, Error, ErrorKind, Result};

use super::{Log, taken_over};
use crate::change::Change;
use crate::record::{Commit, Record, damaged};
use crate::replay::{latest_snapshot, replay};
use crate::state::{State, Worker};
use crate::store::Store;

const CONFLICT: &str = "another worker has changed what this step relied on";

/// Nothing was committed, and the log is up to date. The step can be worked out again.
pub fn conflict() -> Error {
    Error::new(ErrorKind::Retry, CONFLICT).fix("run the command again")
}

pub fn is_conflict(error: &Error) -> bool {
    error.what == CONFLICT
}

impl Log {
    /// Reads the log and becomes one of its writers.
    pub fn join(store: Arc<dyn Store>, worker: Worker) -> Result<Self> {
        Self::read(store, Some(worker))?.enter(worker)
    }

    /// After a commit in doubt. A worker that has been replaced meanwhile stays out.
    pub fn join_again(&self) -> Result<Self> {
        let log =
            Self { writer: self.writer.clone(), ..Self::read(self.store.clone(), self.worker)? };
        match self.worker.filter(|_| log.last_own_commit().is_some()) {
            Some(worker) => log.enter(worker),
            None => Err(taken_over(log.replayed.number + 1)),
        }
    }

    fn enter(self, worker: Worker) -> Result<Self> {
        let mut log = self;
        loop {
            log.epoch = log.state().epoch + 1;
            let changes =
                log.opening(Change::Join { worker, epoch: log.epoch, writer: log.writer.clone() })?;
            if log.race(changes)? {
                return Ok(log);
            }
            log.catch_up()?;
        }
    }

    /// Lets the others clear away this worker's segments once they are delivered.
    pub fn leave(&mut self) -> Result<()> {
        self.worker.map_or(Ok(()), |Worker { index, .. }| {
            self.commit(vec![Change::Leave { index }]).map(drop)
        })
    }

    pub fn worker(&self) -> Option<Worker> {
        self.worker
    }

    /// Reads what other workers have committed.
    pub fn refresh(&mut self) -> Result<()> {
        if self.worker.is_none() {
            return Ok(());
        }
        self.require_certainty()?;
        self.catch_up()?;
        self.in_doubt = self.last_own_commit().is_none();
        if self.in_doubt { Err(taken_over(self.replayed.number + 1)) } else { Ok(()) }
    }

    pub(super) fn commit_shared(
        &mut self,
        changes: Vec<Change>,
        holds: impl Fn(&State) -> bool,
    ) -> Result<()> {
        let before = self.without_checkpoints();
        loop {
            self.refresh()?;
            let mut trial = self.without_checkpoints();
            let is_sound = |change: &Change| {
                still_holds(change, &before, self.state())
                    && (matches!(change, Change::Move(_)) || trial.apply(change.clone()).is_ok())
            };
            if !(changes.iter().all(is_sound) && holds(self.state())) {
                // Its segments are of no use now.
                self.may_have_garbage = true;
                return Err(conflict());
            }
            if self.race(changes.clone())? {
                return Ok(());
            }
        }
    }

    fn without_checkpoints(&mut self) -> State {
        let checkpoints = std::mem::take(&mut self.replayed.state.checkpoints);
        let copy = self.replayed.state.clone();
        self.replayed.state.checkpoints = checkpoints;
        copy
    }

    fn last_own_commit(&self) -> Option<u64> {
        self.state()
            .workers
            .values()
            .find(|own| own.writer == self.writer)
            .map(|own| own.last_commit)
    }

    /// Whether the changes have become the next commit.
    fn race(&mut self, changes: Vec<Change>) -> Result<bool> {
        let (number, start) = (self.replayed.number + 1, Instant::now());
        let leaves = matches!(changes[..], [Change::Leave { .. }]);
        let commit = Commit { number, writer: self.writer.clone(), changes };
        let bytes = Record::Commit.encode(&commit)?;
        self.in_doubt = true;
        let mut has_won = self.put(&Record::Commit.key(number), &bytes)?;
        if latest_snapshot(&*self.store)? >= number {
            // Either the number had been reclaimed, or the snapshot has come since. It knows which.
            (self.replayed, self.may_have_garbage) = (replay(&*self.store)?, true);
            has_won = self.last_own_commit().map_or(leaves, |last| last == number);
        } else if has_won {
            self.take(commit, bytes.len())?;
        } else {
            // So that the losers do not all try again together.
            std::thread::sleep(
                start.elapsed().min(Duration::from_secs(1)).mul_f32(2.0 * fastrand::f32()),
            );
        }
        self.in_doubt = false;
        Ok(has_won)
    }

    fn take(&mut self, commit: Commit, bytes: usize) -> Result<()> {
        self.may_have_garbage |= commit.changes.iter().any(Change::drops_segments);
        let place = self.store.locate(&Record::Commit.key(commit.number));
        self.replayed.apply(commit, bytes).map_err(|rule| damaged(&place, rule))
    }

    fn catch_up(&mut self) -> Result<()> {
        let start = self.replayed.number;
        self.in_doubt = true;
        let mut read = || loop {
            let key = Record::Commit.key(self.replayed.number + 1);
            let place = self.store.locate(&key);
            let Some(bytes) = self.store.get(&key).context(|| format!("cannot read {place}"))?
            else {
                return Ok(());
            };
            self.take(Record::Commit.decode(&bytes, &place)?, bytes.len())?;
        };
        let read: Result<()> = read();
        // Below a snapshot, commits go, and a slow writer may put others in their place.
        if latest_snapshot(&*self.store)? > start {
            (self.replayed, self.may_have_garbage) = (replay(&*self.store)?, true);
        } else {
            read?;
        }
        self.in_doubt = false;
        Ok(())
    }
}

/// Whether a change that was worked out from `before` means the same `now`.
fn still_holds(change: &Change, before: &State, now: &State) -> bool {
    match change {
        Change::Move(moved) => now.checkpoints.get(&moved.key) == moved.from.as_ref(),
        Change::Schema { namespace, schema } => {
            let [old, current] =
                [before, now].map(|state| state.namespaces.get(namespace).map(|own| &own.schema));
            current == old || current == Some(schema)
        }
        Change::Replace { table, .. }
        | Change::StartOver { table, .. }
        | Change::Seal { table }
        | Change::Withdraw { table, .. }
        | Change::Defer { table, .. }
        | Change::Overtake { table, .. }
        | Change::PlanLoad { table, .. }
        | Change::StampLoad { table, .. }
        | Change::CancelLoad { table }
        | Change::FinishLoad { table }
        | Change::NoteSink { table, .. }
        | Change::ForgetDelivered { table }
        | Change::SkipLoads { table, .. } => now
            .table(table)
            .zip(before.table(table))
            .is_some_and(|(now, before)| now.continues(before)),
        Change::Bind { role, .. } => now.destinations.get(role) == before.destinations.get(role),
        Change::NoteSource { .. } => true,
        Change::Retire { .. } | Change::Become(_) => false,
        Change::Append { .. } | Change::Leave { .. } | Change::Run(_) => true,
        Change::Privacy(news) => news
            .hash_key
            .as_ref()
            .is_none_or(|key| [before.hash_key(), Some(key)].contains(&now.hash_key())),
        Change::StartRun(_) | Change::EndRun { .. } => true,
        Change::Begin { .. } | Change::Claim { .. } | Change::Join { .. } => false,
    }
}
