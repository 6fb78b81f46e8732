//! Several writers on one log. Each catches up, checks its changes, and races for the next number.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_error::{Error, Result};

use super::{Log, taken_over};
use crate::change::Change;
use crate::commit::Commit;
use crate::queue::QueueId;
use crate::record::{Record, damaged};
use crate::replay::{latest_snapshot, replay};
use crate::state::{State, Worker};
use crate::store::Store;

impl Log {
    /// Reads the log and becomes one of its writers.
    pub fn join(store: Arc<dyn Store>, worker: Worker) -> Result<Self> {
        Self::read(store, Some(worker))?.enter(worker)
    }

    /// Joins again after a commit whose outcome is unknown. Fails if this worker has been replaced
    /// meanwhile.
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
                    && (change.is_of_checkpoints()
                        || matches!(change, Change::MessageIds(_))
                        || trial.apply(change.clone()).is_ok())
            };
            // A queue's id may stand for another sink once the sinks have been listed anew.
            let has_same_sinks = self.state().sink_listings == before.sink_listings;
            if !(has_same_sinks && changes.iter().all(is_sound) && holds(self.state())) {
                // The failed commit's segments are now garbage.
                self.may_have_garbage = true;
                return Err(Error::conflict());
            }
            if self.race(changes.clone())? {
                return Ok(());
            }
        }
    }

    /// A copy of the state without the parts that grow with the input, and without the history.
    fn without_checkpoints(&mut self) -> State {
        let state = &mut self.replayed.state;
        let large =
            (std::mem::take(&mut state.checkpoints), std::mem::take(&mut state.message_ids));
        let history = std::mem::take(&mut state.history);
        let copy = state.clone();
        state.history = history;
        (state.checkpoints, state.message_ids) = large;
        copy
    }

    fn last_own_commit(&self) -> Option<u64> {
        self.state()
            .workers
            .values()
            .find(|worker| worker.writer == self.writer)
            .map(|worker| worker.last_commit)
    }

    /// Tries to write the changes as the next commit, and returns whether this writer won.
    fn race(&mut self, changes: Vec<Change>) -> Result<bool> {
        let (number, start) = (self.replayed.number + 1, Instant::now());
        let leaves = matches!(changes[..], [Change::Leave { .. }]);
        let commit = Commit { number, writer: self.writer.clone(), changes };
        let record = Record::Commit.encode(number, &commit, &*self.store)?;
        let bytes = record.size;
        self.in_doubt = true;
        let mut has_won = record.put(&*self.store)?;
        if latest_snapshot(&*self.store)? >= number {
            // Either a snapshot had already covered this number, or one has been written since. The
            // snapshot's `last_commit` for this worker shows which.
            (self.replayed, self.may_have_garbage) = (replay(&*self.store)?, true);
            has_won = self.last_own_commit().map_or(leaves, |last| last == number);
        } else if has_won {
            self.take(commit, bytes)?;
        } else {
            // Jitter, so that the losing writers do not all try again together.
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
        self.replayed.apply(commit, bytes, |rule| damaged(&place, rule))
    }

    fn catch_up(&mut self) -> Result<()> {
        let start = self.replayed.number;
        self.in_doubt = true;
        let mut read = || {
            while let Some((commit, bytes)) =
                Record::Commit.read(self.replayed.number + 1, &*self.store)?
            {
                self.take(commit, bytes)?;
            }
            Ok(())
        };
        let read: Result<()> = read();
        // Commits below a snapshot are deleted, and a slow writer may reuse their numbers.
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
    let continues =
        |id: &QueueId| before.queue(id).is_some_and(|earlier| now.continues(id, earlier));
    match change {
        Change::Checkpoint(update) => now.checkpoints.get(&update.key) == update.from,
        Change::Checkpoints(updates) => {
            updates.iter().all(|update| now.checkpoints.get(&update.key) == update.from)
        }
        Change::MessageIds(update) => {
            now.message_ids.contains_key(&update.key) != update.block.is_some()
        }
        Change::Lease { queue, .. } => {
            let [old, current] =
                [before, now].map(|state| state.queue(queue).map(|queue| &queue.lease));
            old == current
        }
        Change::Schema { namespace, schema } => {
            let [old, current] = [before, now]
                .map(|state| state.namespaces.get(namespace).map(|saved| &saved.schema));
            current == old || current == Some(schema)
        }
        Change::StartOver { table, .. }
        | Change::OpenGeneration { table, .. }
        | Change::Seal { table } => continues(&table.clone().into()),
        Change::Fold { queue, .. } => {
            before.queue(queue).zip(now.queue(queue)).is_some_and(|(old, new)| new.folds_as(old))
        }
        Change::Replace { queue, .. }
        | Change::Rewrite { queue, .. }
        | Change::FinishConversion { queue, .. }
        | Change::Quarantine { queue, .. }
        | Change::Defer { queue, .. }
        | Change::Overtake { queue, .. }
        | Change::PlanLoad { queue, .. }
        | Change::StampLoad { queue, .. }
        | Change::CancelLoad { queue }
        | Change::FinishLoad { queue }
        | Change::NoteSink { queue, .. }
        | Change::ForgetDelivered { queue }
        | Change::SkipLoads { queue, .. } => continues(queue),
        Change::Bind { sink, .. } => now.destinations.get(sink) == before.destinations.get(sink),
        Change::NoteSource { .. }
        | Change::NoteFollowedServer { .. }
        | Change::RenameInputs(_)
        | Change::ListSinks(_)
        | Change::AppendTo { .. }
        | Change::SetGap { .. } => true,
        Change::Locate { namespace, .. } => {
            let [now, before] = [now, before].map(|state| state.namespaces.get(namespace));
            now.map(|saved| &saved.location) == before.map(|saved| &saved.location)
        }
        Change::SupersedeLetters(_) | Change::NoteKeyHashing { .. } => true,
        Change::Retire { .. } | Change::Become(_) => false,
        Change::Append { .. } | Change::Leave { .. } | Change::Run(_) => true,
        Change::Privacy(news) => news
            .hash_key
            .as_ref()
            .is_none_or(|key| [before.hash_key(), Some(key)].contains(&now.hash_key())),
        Change::StartRun(_) | Change::EndRun { .. } | Change::NoteRun(_) => true,
        Change::Begin { .. } | Change::Claim { .. } | Change::Join { .. } => false,
    }
}
