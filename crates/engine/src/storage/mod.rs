//! Where a pipeline keeps its state: the log's store, and a local folder with its locks, its scratch
//! files and the readable copy.

mod compact_scratch;
pub(crate) mod lease;
mod liveness;
mod readers;
mod remote;

use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use skippr_connector::ScratchFolder;
use skippr_error::{Context, Error, Result};
use skippr_wal::{FORMAT_VERSION, LocalStore, Log, State, Store, Worker, disk, packed, private};

pub(crate) use compact_scratch::CompactScratch;
pub use liveness::UnfinishedRuns;
pub use readers::Pin;
pub use remote::Remote;

const SCRATCH: &str = "scratch";
const WRITER_LOCK: &str = "writer.lock";
const STATE_COPY: &str = "skippr-state.json";

#[derive(Clone)]
pub struct PipelineStorage {
    folder: PathBuf,
    /// The folders above it that hold nothing but state, from the top.
    state_parents: Vec<PathBuf>,
    store: Arc<dyn Store>,
    remote: Option<Remote>,
    worker: Option<Worker>,
}

/// The right to write. The kernel holds the lock, so it goes with the process, however that ends.
pub(crate) struct WriterLock {
    _file: File,
}

fn local_store(folder: &Path) -> LocalStore {
    LocalStore::new(folder.into(), folder.join(SCRATCH))
}

impl PipelineStorage {
    /// Where a store for the storage in `folder` may keep files while the process lives.
    pub fn scratch_in(folder: &Path) -> PathBuf {
        folder.join(SCRATCH)
    }

    pub fn local(folder: PathBuf) -> Self {
        let store = Arc::new(local_store(&folder));
        Self::with_store(folder, store)
    }

    pub fn with_store(folder: PathBuf, store: Arc<dyn Store>) -> Self {
        Self { folder, state_parents: Vec::new(), store, remote: None, worker: None }
    }

    /// Names the folders above its own that hold nothing but state, and so are made private too.
    #[must_use]
    pub fn below(self, state_parents: Vec<PathBuf>) -> Self {
        Self { state_parents, ..self }
    }

    /// Makes its writer one of several. They may share the folder too.
    #[must_use]
    pub fn of_worker(self, worker: Option<Worker>) -> Self {
        Self { worker, ..self }
    }

    pub(crate) fn worker(&self) -> Option<Worker> {
        self.worker
    }

    /// A file or folder that is this writer's alone.
    fn of_writer(&self, name: &str) -> String {
        self.worker.map_or_else(|| name.into(), |worker| format!("{}-{name}", worker.index))
    }

    fn open_log(&self) -> Result<Log> {
        self.worker.map_or_else(
            || Log::claim(self.store.clone()),
            |worker| Log::join(self.store.clone(), worker),
        )
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// The state as it is now. Empty if nothing has run.
    pub fn state(&self) -> Result<State> {
        self.prepare_replay()?;
        skippr_wal::read_state(&*self.store)
    }

    /// As [`PipelineStorage::state`], for following the log from here on.
    pub(crate) fn tail(&self) -> Result<skippr_wal::LogTail> {
        self.prepare_replay()?;
        skippr_wal::LogTail::open(&*self.store)
    }

    fn prepare_replay(&self) -> Result<()> {
        packed::prefer_folder(self.folder.clone());
        self.check_place()
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// For a thread that may outlive a borrow.
    pub(crate) fn shared_store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    pub(crate) fn claim(&self, pipeline: &str) -> Result<(Log, WriterLock)> {
        let failure = || format!("cannot write to {}", self.folder.display());
        let scratch = self.scratch_folder();
        self.create_folders().context(failure)?;
        let mut lock = self.lock_file(&self.of_writer(WRITER_LOCK)).context(failure)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(self.busy(pipeline)),
            Err(TryLockError::Error(error)) => return Err(Error::io(failure(), &error)),
        }
        // Clear first: on a full disk, what a killed run left may be all the room there is.
        for name in disk::names_in(&scratch).context(failure)? {
            fs::remove_file(scratch.join(name)).context(failure)?;
        }
        lock.set_len(0).and_then(|()| write!(lock, "{}", std::process::id())).context(failure)?;
        self.lock_file(readers::LOCK).context(failure)?;
        self.prepare_replay()?;
        let mut log = self.open_log()?;
        self.settle_place(&mut log)?;
        Ok((log, WriterLock { _file: lock }))
    }

    /// Makes them private too, since an earlier release or a copy may have left them open.
    fn create_folders(&self) -> std::io::Result<()> {
        let own_folders = [self.folder.clone(), self.folder.join(SCRATCH), self.scratch_folder()];
        self.state_parents
            .iter()
            .chain(&own_folders)
            .try_for_each(|path| private::create_folder(path))?;
        self.state_parents.iter().for_each(|parent| private::restrict(parent));
        private::restrict_tree(&self.folder);
        Ok(())
    }

    /// The log as it really is, after a commit in doubt.
    pub(crate) fn claim_again(&self, log: &Log) -> Result<Log> {
        if self.worker.is_some() { log.join_again() } else { self.open_log() }
    }

    fn busy(&self, pipeline: &str) -> Error {
        let holder =
            fs::read_to_string(self.folder.join(self.of_writer(WRITER_LOCK))).unwrap_or_default();
        Error::state(format!("pipeline \"{pipeline}\" is already running"))
            .cause(format!(
                "another run, in the process {holder}, holds the lock in {}",
                self.folder.display()
            ))
            .fix("wait for it to finish, or stop it; df and status work meanwhile")
    }

    fn lock_file(&self, name: &str) -> std::io::Result<File> {
        private::file_options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.folder.join(name))
    }

    pub(crate) fn scratch(&self) -> ScratchFolder {
        ScratchFolder { path: self.scratch_folder() }
    }

    fn scratch_folder(&self) -> PathBuf {
        self.folder.join(self.of_writer(SCRATCH))
    }

    pub(crate) fn free_bytes(&self) -> Option<u64> {
        rustix::fs::statvfs(&self.folder).ok().map(|disk| disk.f_bavail * disk.f_frsize)
    }

    /// For people and scripts. The engine never reads it.
    pub(crate) fn write_state_copy(&self, state: &State) -> Result<()> {
        #[derive(Serialize)]
        struct Copy<'a> {
            version: u32,
            #[serde(flatten)]
            state: &'a State,
        }
        let (scratch, state) = (self.scratch().file()?, &state.for_display());
        let mut out = BufWriter::with_capacity(128 << 10, scratch.as_file());
        serde_json::to_writer_pretty(&mut out, &Copy { version: FORMAT_VERSION, state })
            .map_err(Into::into)
            .and_then(|()| out.flush())
            .context(|| self.scratch().write_failure())?;
        packed::check()?;
        fs::rename(scratch.path(), self.folder.join(STATE_COPY))
            .context(|| self.scratch().write_failure())?;
        self.share_state_copy()
    }
}
