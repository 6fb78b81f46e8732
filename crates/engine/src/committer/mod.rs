//! Owns the log while a process writes to it. The reader and the delivery workers all commit here.
//!
//! They take turns at one lock, which is held for a look at the state or for one commit, and never
//! while a source or a sink is waited for. So the state may move on while a step is worked out.
//! Each step therefore commits on a condition, and gets a conflict if that no longer holds. That
//! is the same whether the other writer was a thread or a worker on another machine.

mod compaction;
mod recorder;
mod staging;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use skippr_connector::LogView;
use skippr_error::{Error, Result};
use skippr_wal::{Change, Durable, Log, QueueId, RunCounts, State, TableQueue, Worker, packed};

use crate::storage::{PipelineStorage, WriterLock};
pub(crate) use recorder::Recorder;
pub(crate) use staging::{SegmentColumns, Staging};

pub(crate) struct Committer<'a> {
    pub storage: &'a PipelineStorage,
    pub recorder: Recorder,
    writer: Mutex<Writer>,
    /// How many [`Staging`]s there are.
    stagings: AtomicUsize,
    /// The state's count of listings when the pipeline's sinks were matched with it.
    sink_listings: Option<u64>,
    _lock: WriterLock,
}

struct Writer {
    log: Log,
    /// Why the log is in doubt, if it is. Every thread then fails with this same error.
    doubt: Option<Error>,
}

struct StateGuard<'c>(MutexGuard<'c, Writer>);

impl Deref for StateGuard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.log.state()
    }
}

impl LogView for Committer<'_> {
    fn state(&self) -> Box<dyn Deref<Target = State> + '_> {
        Box::new(StateGuard(self.lock()))
    }
}

impl<'a> Committer<'a> {
    /// Takes the log over, or joins its workers.
    pub fn claim(storage: &'a PipelineStorage, pipeline: &str) -> Result<Self> {
        let (log, lock) = storage.claim(pipeline)?;
        let writer = Mutex::new(Writer { log, doubt: None });
        Ok(Self {
            storage,
            writer,
            recorder: Default::default(),
            stagings: AtomicUsize::new(0),
            sink_listings: None,
            _lock: lock,
        })
    }

    /// From here on, every step fails once another worker has listed other sinks.
    pub fn rely_on_sinks(&mut self) {
        let listings = self.state().sink_listings;
        self.sink_listings = self.worker().map(|_| listings);
    }

    fn lock(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `step` with the lock held, unless the log is in doubt.
    pub fn with_log<T>(&self, step: impl FnOnce(&mut Log) -> Result<T>) -> Result<T> {
        let mut writer = self.lock();
        writer.doubt.clone().map_or(Ok(()), Err)?;
        if self.sink_listings.is_some_and(|count| count != writer.log.state().sink_listings) {
            return Err(Error::state("another worker has started with other sinks")
                .fix("start this one again, with the same config"));
        }
        let outcome = step(&mut writer.log);
        if writer.log.is_in_doubt() {
            writer.doubt = outcome.as_ref().err().cloned();
        }
        outcome
    }

    /// A look at a state that is surely durable. Whatever reaches a sink must come from this, and
    /// not from [`LogView::state`], which may be ahead of the store after a failed commit.
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T> {
        let seen = self.with_log(|log| Ok(look(log.state())));
        packed::check().and(seen)
    }

    pub fn worker(&self) -> Option<Worker> {
        self.storage.worker()
    }

    /// Whether a commit has failed, so that it may be in the store or not.
    pub fn is_in_doubt(&self) -> bool {
        self.lock().log.is_in_doubt()
    }

    /// Replays the log if it is in doubt. No other thread may be in mid-step.
    pub fn settle_doubt(&self) -> Result<()> {
        let mut writer = self.lock();
        if writer.log.is_in_doubt() {
            *writer = Writer { log: self.storage.claim_again(&writer.log)?, doubt: None };
        }
        Ok(())
    }

    /// Reads what other workers have committed.
    pub fn refresh(&self) -> Result<()> {
        self.with_log(Log::refresh)
    }

    pub fn commit(&self, changes: Vec<Change>) -> Result<Durable> {
        self.commit_if(changes, |_| true)
    }

    /// A conflict unless `holds` is true of the state just before the commit.
    pub fn commit_if(
        &self,
        changes: Vec<Change>,
        holds: impl Fn(&State) -> bool,
    ) -> Result<Durable> {
        self.with_log(|log| self.commit_to(log, changes, &BTreeMap::new(), holds))
    }

    /// As [`Committer::commit_if`], within [`Committer::with_log`]. The history gets `counts`, by
    /// namespace, if and only if the changes are committed.
    pub fn commit_to(
        &self,
        log: &mut Log,
        mut changes: Vec<Change>,
        counts: &BTreeMap<String, RunCounts>,
        holds: impl Fn(&State) -> bool,
    ) -> Result<Durable> {
        if changes.is_empty() {
            return log.commit(changes);
        }
        self.recorder.tell(counts, |note| {
            changes.push(Change::NoteRun(note.into()));
            log.commit_if(changes, holds)
        })
    }

    /// Commits what the recorder has gathered, if no other commit has taken it along.
    pub fn commit_news(&self) -> Result<()> {
        if !self.recorder.has_news() {
            return Ok(());
        }
        self.with_log(|log| {
            let commit = |note| log.commit(vec![Change::NoteRun(Box::new(note))]);
            self.recorder.tell(&BTreeMap::new(), commit)?;
            // A stream with no input may make nothing but these commits for weeks.
            log.snapshot_if_due(|| self.storage.has_readers())
        })
    }

    /// Commits changes that were worked out from `queue`.
    pub fn commit_on(&self, id: &QueueId, queue: &TableQueue, changes: Vec<Change>) -> Result<()> {
        self.commit_if(changes, |state| state.continues(id, queue)).map(drop)
    }

    /// Runs a step that starts from `queue`. `None` if someone else has moved that queue on, which
    /// is then also the reason for any error: its segments may be gone, or its sink further ahead.
    pub fn unless_outrun<T>(
        &self,
        id: &QueueId,
        queue: &TableQueue,
        step: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        match step() {
            Err(error) if error.is_conflict() => Ok(None),
            Err(error) if !self.is_in_doubt() => {
                self.refresh()?;
                if self.read(|state| state.continues(id, queue))? { Err(error) } else { Ok(None) }
            }
            outcome => outcome.map(Some),
        }
    }

    /// Lets go of what the state no longer needs. A reader that starts later sees this state.
    pub fn tidy(&self) -> Result<()> {
        self.with_log(|log| {
            let is_quiet = self.stagings.load(Ordering::SeqCst) == 0;
            if log.may_have_garbage() && is_quiet && !self.storage.has_readers() {
                log.sweep()?;
            }
            log.snapshot_if_due(|| self.storage.has_readers())
        })
    }

    pub fn write_state_copy(&self) -> Result<()> {
        self.with_log(|log| self.storage.write_state_copy(log.state()))
    }
}

/// For a commit that is as good if another worker has made it first.
pub(crate) fn ignore_conflict<T>(outcome: Result<T>) -> Result<()> {
    outcome.map(drop).or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
}
