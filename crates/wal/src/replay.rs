//! Reads the state: the latest snapshot, and the commits after it.

use serde::de::DeserializeOwned;
use skippr_error::{Context, Error, ErrorKind, Result};

use crate::change::Change;
use crate::commit::Commit;
use crate::packed;
use crate::record::{Record, Snapshot, damaged};
use crate::state::State;
use crate::store::Store;

/// A replay starts again only if a snapshot is written while it reads, so this many tries are
/// ample.
const ATTEMPTS: usize = 20;

#[derive(Default)]
pub(crate) struct Replayed {
    pub state: State,
    /// The last commit in `state`.
    pub number: u64,
    pub snapshot_bytes: usize,
    /// What the commits after the snapshot cost to read, in bytes.
    pub backlog: usize,
}

impl Replayed {
    /// Fetching a commit costs about this many bytes' worth, however small it is.
    const FETCH_BYTES: usize = 4096;

    /// `refusal` makes the error for a rule of the protocol that the commit breaks.
    pub fn apply(
        &mut self,
        commit: Commit,
        bytes: usize,
        refusal: impl FnOnce(&str) -> Error,
    ) -> Result<()> {
        if commit.number != self.number + 1 {
            return Err(refusal("it has the wrong number"));
        }
        let applied = self.state.apply_commit(commit.changes);
        // With checkpoints lost, a sound commit may seem to break a rule.
        packed::check()?;
        applied.map_err(refusal)?;
        let mut writers =
            self.state.workers.values_mut().filter(|member| member.writer == commit.writer);
        writers.next().into_iter().for_each(|member| member.last_commit = commit.number);
        self.number = commit.number;
        self.backlog += bytes + Self::FETCH_BYTES;
        Ok(())
    }
}

/// The state at one commit. Takes no lock and changes nothing.
pub fn read_state(store: &dyn Store) -> Result<State> {
    replay(store).map(|replayed| replayed.state)
}

/// Follows the log without a lock, and misses no commit.
pub struct LogTail(Replayed);

impl LogTail {
    pub fn open(store: &dyn Store) -> Result<Self> {
        replay(store).map(Self)
    }

    pub fn state(&self) -> &State {
        &self.0.state
    }

    /// Moves on to the last commit, and returns the changes on the way. It is a conflict if a
    /// snapshot has taken the place of any of them.
    pub fn catch_up(&mut self, store: &dyn Store) -> Result<Vec<Change>> {
        let last = numbers(store, Record::Commit)?.last().copied().unwrap_or(0);
        let mut changes = Vec::new();
        for number in self.0.number + 1..=last.max(latest_snapshot(store)?) {
            let place = store.locate(&Record::Commit.key(number));
            let (commit, bytes): (Commit, _) =
                Record::Commit.read(number, store)?.ok_or_else(Error::conflict)?;
            changes.extend(commit.changes.iter().cloned());
            self.0.apply(commit, bytes, |rule| damaged(&place, rule))?;
        }
        Ok(changes)
    }
}

pub(crate) fn replay(store: &dyn Store) -> Result<Replayed> {
    for _ in 0..ATTEMPTS {
        let snapshot = latest_snapshot(store)?;
        let replayed = replay_from(store, snapshot);
        // After a newer snapshot, old commits are deleted, and a stale writer may reuse their
        // numbers. So the result counts only if there is no newer snapshot.
        if latest_snapshot(store)? == snapshot {
            return replayed;
        }
    }
    Err(Error::new(ErrorKind::Retry, "the log changes faster than it can be read")
        .fix("run the command again"))
}

fn replay_from(store: &dyn Store, snapshot: u64) -> Result<Replayed> {
    let mut replayed = Replayed::default();
    if snapshot > 0 {
        let (Snapshot::<State> { number, mut state }, bytes, place) =
            fetch(Record::Snapshot, snapshot, store)?;
        state.migrate().map_err(|rule| damaged(&place, rule))?;
        packed::check()?;
        replayed = Replayed { state, number, snapshot_bytes: bytes, backlog: 0 };
    }
    let last = numbers(store, Record::Commit)?.last().copied().unwrap_or(0);
    for number in snapshot + 1..=last {
        let (commit, bytes, place) = fetch(Record::Commit, number, store)?;
        replayed.apply(commit, bytes, |rule| damaged(&place, rule))?;
    }
    Ok(replayed)
}

/// A record that must be there, with its size and its place.
fn fetch<T: DeserializeOwned>(
    kind: Record,
    number: u64,
    store: &dyn Store,
) -> Result<(T, usize, String)> {
    let place = store.locate(&kind.key(number));
    let (body, bytes) =
        kind.read(number, store)?.ok_or_else(|| damaged(&place, "it is missing"))?;
    Ok((body, bytes, place))
}

/// The number of the latest snapshot, or zero if there is none.
pub(crate) fn latest_snapshot(store: &dyn Store) -> Result<u64> {
    Ok(numbers(store, Record::Snapshot)?.last().copied().unwrap_or(0))
}

pub(crate) fn numbers(store: &dyn Store, kind: Record) -> Result<Vec<u64>> {
    let names = store.list(kind.folder());
    let names = names.context(|| format!("cannot list {}", store.locate(kind.folder())))?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}
