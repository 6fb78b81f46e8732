//! The writer's side of the protocol.

mod shared;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use skippr_error::{Context, Error, Result};
use tempfile::NamedTempFile;

use crate::change::Change;
use crate::commit::Commit;
use crate::packed;
use crate::record::{Record, Snapshot, damaged};
use crate::replay::{Replayed, latest_snapshot, numbers, replay};

use crate::queue::Segment;
use crate::state::{State, Worker};
use crate::store::Store;

pub const SEGMENTS: &str = "segments";
const MIN_BACKLOG_BYTES: usize = 128 << 10;

/// The proof that a commit is durable. Only [`Log::commit`] makes one, so a source cannot be told
/// to let go of what has merely been received.
pub struct Durable(());

/// The name that a new segment will have.
pub struct SegmentSlot {
    name: String,
    store: Arc<dyn Store>,
}

impl SegmentSlot {
    /// Makes a Parquet file durable. It counts only once a commit names it.
    pub fn fill(self, file: NamedTempFile, rows: u64) -> Result<Segment> {
        let (key, Self { name, store }) = (segment_key(&self.name), self);
        let failure = || format!("cannot write {}", store.locate(&key));
        let bytes = file.as_file().metadata().context(failure)?.len();
        match store.put_file_if_absent(&key, file).context(failure)? {
            true => Ok(Segment { name, rows, bytes, ..Segment::default() }),
            false => Err(damaged(&store.locate(&key), "its name was taken")),
        }
    }
}

pub struct Log {
    store: Arc<dyn Store>,
    writer: String,
    epoch: u64,
    /// Set if other writers share the log.
    worker: Option<Worker>,
    replayed: Replayed,
    segments_made: u64,
    /// A commit failed. It may be in the store or not, and only a new replay can tell.
    in_doubt: bool,
    /// Avoids listing the segments after commits that only add.
    may_have_garbage: bool,
}

impl Log {
    /// Reads the log and takes it over. Any earlier writer fails at its next commit.
    pub fn claim(store: Arc<dyn Store>) -> Result<Self> {
        let mut log = Self::read(store, None)?;
        let changes = log.opening(Change::Claim { epoch: log.epoch })?;
        log.commit(changes).map(|_| log)
    }

    fn read(store: Arc<dyn Store>, worker: Option<Worker>) -> Result<Self> {
        let (replayed, writer) = (replay(&*store)?, random_id()?);
        let epoch = replayed.state.epoch + 1;
        Ok(Self {
            store,
            writer,
            epoch,
            worker,
            replayed,
            segments_made: 0,
            in_doubt: false,
            may_have_garbage: true,
        })
    }

    /// A writer's first commit.
    fn opening(&self, entry: Change) -> Result<Vec<Change>> {
        let begin =
            (self.replayed.number == 0).then(random_id).transpose()?.map(|id| Change::Begin { id });
        Ok(begin.into_iter().chain([entry]).collect())
    }

    pub fn state(&self) -> &State {
        &self.replayed.state
    }

    /// Whether [`Log::state`] may be ahead of the store. The log must then be claimed again.
    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// Reserves a name for a segment. Filling the slot needs no access to the log, so others can
    /// commit during a long upload.
    pub fn new_segment(&mut self) -> SegmentSlot {
        self.segments_made += 1;
        let name = format!("{:08}-{:06}.parquet", self.epoch, self.segments_made);
        SegmentSlot { name, store: self.store.clone() }
    }

    /// Copies a segment of another log into this log's store, under the same name. This log's state
    /// must name no segment, since an existing segment of that name is deleted.
    pub fn import_segment(
        &mut self,
        segment: &Segment,
        from: &dyn Store,
        mut scratch: NamedTempFile,
    ) -> Result<()> {
        let key = segment_key(&segment.name);
        self.delete(&key)?;
        io::copy(&mut segment.open(from)?, scratch.as_file_mut())
            .and_then(|_| self.store.put_file_if_absent(&key, scratch))
            .map(drop)
            .context(|| format!("cannot write {}", self.store.locate(&key)))
    }

    /// Makes all of `changes` durable, or none.
    pub fn commit(&mut self, changes: Vec<Change>) -> Result<Durable> {
        self.commit_if(changes, |_| true)
    }

    /// As [`Log::commit`], but fails with a conflict unless `holds` is true of the state just
    /// before the commit.
    pub fn commit_if(
        &mut self,
        changes: Vec<Change>,
        holds: impl Fn(&State) -> bool,
    ) -> Result<Durable> {
        self.require_certainty()?;
        if changes.is_empty() {
            return Ok(Durable(()));
        }
        if self.worker.is_some() {
            return self.commit_shared(changes, holds).map(Durable);
        }
        if !holds(self.state()) {
            // The failed commit's segments are now garbage.
            self.may_have_garbage = true;
            return Err(Error::conflict());
        }
        let number = self.replayed.number + 1;
        let commit = Commit { number, writer: self.writer.clone(), changes };
        let record = Record::Commit.encode(number, &commit, &*self.store)?;
        let bytes = record.size;

        self.in_doubt = true;
        self.may_have_garbage |= commit.changes.iter().any(Change::drops_segments);
        self.replayed.apply(commit, bytes, |rule| {
            Error::state("a commit was refused before it was written").cause(rule)
        })?;
        // A commit number at or below a snapshot looks free once its record is deleted, but no
        // replay would read it.
        if !record.put(&*self.store)? || latest_snapshot(&*self.store)? >= number {
            return Err(taken_over(number));
        }
        self.in_doubt = false;
        log::debug!("commit {number} is durable ({bytes} bytes)");
        Ok(Durable(()))
    }

    /// Writes a snapshot once replaying costs as much as reading one, and lets older records go.
    /// That rule keeps the cost per commit flat however large the state grows.
    /// While `has_readers`, the commits that it covers stay, since a [`LogTail`](crate::LogTail) may
    /// have yet to read them. A later snapshot deletes them.
    pub fn snapshot_if_due(&mut self, has_readers: impl FnOnce() -> bool) -> Result<()> {
        if self.replayed.backlog < self.replayed.snapshot_bytes.max(MIN_BACKLOG_BYTES) {
            return Ok(());
        }
        self.write_snapshot(has_readers())
    }

    pub fn snapshot(&mut self) -> Result<()> {
        self.write_snapshot(false)
    }

    fn write_snapshot(&mut self, keeps_commits: bool) -> Result<()> {
        self.require_certainty()?;
        let number = self.replayed.number;
        let snapshot = Snapshot { number, state: self.state() };
        let record = Record::Snapshot.encode(number, &snapshot, &*self.store)?;
        let bytes = record.size;
        record.put(&*self.store)?;
        (self.replayed.snapshot_bytes, self.replayed.backlog) = (bytes, 0);
        let first_commit = if keeps_commits { 0 } else { number + 1 };
        for (kind, keep_from) in [(Record::Commit, first_commit), (Record::Snapshot, number)] {
            for old in numbers(&*self.store, kind)?.into_iter().filter(|&old| old < keep_from) {
                self.delete(&kind.key(old))?;
            }
        }
        Ok(())
    }

    pub fn may_have_garbage(&self) -> bool {
        self.may_have_garbage
    }

    /// Deletes the segments that the state does not name: delivered, replaced or never committed.
    ///
    /// No reader may be at an earlier commit, and no segment of this writer may await its commit.
    pub fn sweep(&mut self) -> Result<()> {
        self.require_certainty()?;
        let segments = self.state().queues().flat_map(|(_, queue)| &queue.segments);
        let live: HashSet<&String> = segments.map(|segment| &segment.name).collect();
        for name in segment_names(&*self.store)? {
            // Another worker's segments, or a later epoch's, may await commits that this one has not seen.
            let is_done = |epoch: u64| {
                epoch == self.epoch
                    || (epoch <= self.state().epoch
                        && self.state().workers.values().all(|worker| worker.epoch != epoch))
            };
            if name.split('-').next().and_then(|epoch| epoch.parse().ok()).is_some_and(is_done)
                && !live.contains(&name)
            {
                self.delete(&segment_key(&name))?;
            }
        }
        self.may_have_garbage = false;
        Ok(())
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.store.delete(key).context(|| format!("cannot delete {}", self.store.locate(key)))
    }

    fn require_certainty(&self) -> Result<()> {
        match self.in_doubt {
            true => Err(Error::state("the last commit is in doubt").fix("run the command again")),
            false => packed::check(),
        }
    }
}

impl Segment {
    pub fn open(&self, store: &dyn Store) -> Result<File> {
        let key = segment_key(&self.name);
        let opened = store.open(&key).and_then(|file| Ok((file.metadata()?.len(), file)));
        match opened {
            Ok((bytes, file)) if bytes == self.bytes => Ok(file),
            Ok(_) => Err(damaged(&self.locate(store), "its size is not the one committed")),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(damaged(&self.locate(store), "it is missing"))
            }
            Err(error) => Err(Error::io(format!("cannot read {}", self.locate(store)), &error)),
        }
    }

    pub fn local_path(&self, store: &dyn Store) -> Option<PathBuf> {
        store.local_path(&segment_key(&self.name))
    }

    pub fn locate(&self, store: &dyn Store) -> String {
        store.locate(&segment_key(&self.name))
    }
}

fn taken_over(number: u64) -> Error {
    Error::state("another writer has taken over this pipeline")
        .cause(format!("commit {number} was not this writer's to make"))
        .fix("let the other writer run, or stop it and run the command again")
}

/// The names of all segments in the store, sorted.
pub fn segment_names(store: &dyn Store) -> Result<Vec<String>> {
    store.list(SEGMENTS).context(|| format!("cannot list {}", store.locate(SEGMENTS)))
}

fn segment_key(name: &str) -> String {
    format!("{SEGMENTS}/{name}")
}

pub fn random_id() -> Result<String> {
    let id = getrandom::u64().map_err(|error| Error::state("cannot make an id").cause(error))?;
    Ok(format!("{id:016x}"))
}
