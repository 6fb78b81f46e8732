//! State off this machine, and the refusal of settings that would fork a log or lose its rows.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use skippr_error::{Context, Error, Result};
use skippr_wal::{Change, Log, SEGMENTS, State, Store, random_id, read_state, segment_names};
use tempfile::NamedTempFile;

use super::{PipelineStorage, STATE_COPY, local_store};

/// Says where the log is, in every other place that a run with other settings would look.
const MARKER: &str = "log-place";

#[derive(Clone)]
pub struct Remote {
    /// Holds the commits and the snapshots.
    pub log: Arc<dyn Store>,
    /// Without it, the segments are in the local folder.
    pub segments: Option<Arc<dyn Store>>,
    /// Holds the readable copy.
    pub state_bucket: Option<Arc<dyn Store>>,
}

impl PipelineStorage {
    pub fn remote(folder: PathBuf, remote: Remote) -> Self {
        let segments = remote.segments.clone().unwrap_or_else(|| Arc::new(local_store(&folder)));
        let store = Arc::new(SplitStore { log: remote.log.clone(), segments });
        Self { remote: Some(remote), ..Self::with_store(folder, store) }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// For people.
    pub fn describe(&self) -> String {
        let [log, rows] = ["", SEGMENTS].map(|key| self.store.locate(key));
        if self.remote.is_some() {
            format!("{log}, with the WAL in {rows}")
        } else {
            self.folder.display().to_string()
        }
    }

    pub(super) fn remote_segments(&self) -> Option<&Arc<dyn Store>> {
        self.remote.as_ref()?.segments.as_ref()
    }

    /// About a log that outlives the disk which holds its rows.
    pub(crate) fn caution(&self) -> Option<Error> {
        self.remote.as_ref().filter(|remote| remote.segments.is_none()).map(|_| {
            Error::config("progress is kept off this machine, but dead letters and undelivered rows only on its disk")
                .fix("keep that disk, or add --wal-storage s3")
        })
    }

    /// Going on would skip input whose rows are gone.
    pub(crate) fn require_segments(&self, state: &State, pipeline: &str) -> Result<()> {
        let live: Vec<_> = state.queues().flat_map(|(_, table)| &table.segments).collect();
        if self.remote.is_none() || live.is_empty() {
            return Ok(());
        }
        let present = segment_names(&*self.store)?;
        // A worker may have delivered some meanwhile.
        let is_whole = live.iter().all(|segment| present.binary_search(&segment.name).is_ok());
        let later = if is_whole { State::default() } else { read_state(&*self.store)? };
        let live: Vec<_> = live
            .into_iter()
            .filter(|segment| later.queues().any(|(_, table)| table.segments.contains(segment)))
            .collect();
        let lost: Vec<_> =
            live.iter().filter(|segment| present.binary_search(&segment.name).is_err()).collect();
        if lost.is_empty() {
            return Ok(());
        }
        Err(Error::state(format!("the WAL of \"{pipeline}\" is not in {}", self.store.locate(SEGMENTS)))
            .cause(format!(
                "{} counts its input as read, but {} of the records were kept only elsewhere",
                self.store.locate(""),
                lost.iter().map(|segment| segment.rows).sum::<u64>()
            ))
            .fix(format!(
                "set WAL_STORAGE=s3 if the last sync had it, or else use its folder; if those records are gone, run \
                 `skipprd reset -p {pipeline}` and load again with --wal-storage s3"
            )))
    }

    fn marked_stores(&self) -> Vec<Arc<dyn Store>> {
        let buckets = self
            .remote
            .iter()
            .flat_map(|remote| remote.segments.iter().chain(&remote.state_bucket));
        let mut stores = vec![Arc::new(local_store(&self.folder)) as _];
        stores.extend(buckets.cloned());
        stores.dedup_by_key(|store: &mut Arc<dyn Store>| store.locate(""));
        stores
    }

    /// Two logs for one pipeline would each load everything, and delete each other's segments.
    pub(super) fn check_place(&self) -> Result<()> {
        let elsewhere = |there: &str, way_on: String| {
            Error::config(format!("this pipeline's state is in {there}"))
                .cause(format!("the settings of this run name {}", self.store.locate("")))
                .fix(format!("use the earlier --storage-mode, --wal-storage, store, region and profile; or, to leave that state behind, {way_on}"))
        };
        let others: Vec<_> = self
            .marked_stores()
            .into_iter()
            .map(|store| Ok((marker_in(&*store)?, store)))
            .collect::<Result<_>>()?;
        // Read last, since it is written first. A table of the same name in another region has another.
        let own_marker =
            self.remote.as_ref().map(|remote| marker_in(&*remote.log)).transpose()?.flatten();
        for (found, store) in others {
            let there = found.as_deref().and_then(|found| found.lines().last());
            if let Some(there) =
                there.filter(|there| found != own_marker || *there != self.store.locate(""))
            {
                let there = if there == self.store.locate("") {
                    &format!("{there} of another region or account")
                } else {
                    there
                };
                return Err(elsewhere(
                    there,
                    format!("delete {}, which gives up its WAL", store.locate(MARKER)),
                ));
            }
        }
        if self.remote.is_some() && read_state(&local_store(&self.folder))?.has_progress() {
            return Err(elsewhere(
                &self.folder.display().to_string(),
                "move the folder away".into(),
            ));
        }
        Ok(())
    }

    pub(super) fn settle_place(&self, log: &mut Log) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let mark = |store: &dyn Store, text: &str| -> Result<String> {
            loop {
                if let Some(found) = marker_in(store)? {
                    return Ok(found);
                }
                store
                    .put_if_absent(MARKER, text.as_bytes())
                    .context(|| format!("cannot write {}", store.locate(MARKER)))?;
            }
        };
        let own_marker = mark(
            &*remote.log,
            &format!("skippr-place 1 {}\n{}\n", random_id()?, self.store.locate("")),
        )?;
        self.marked_stores().iter().try_for_each(|store| mark(&**store, &own_marker).map(drop))?;
        // `--wal-storage` is no key of the config, so `discover` may have run without it.
        let discovered = read_state(&local_store(&self.folder))?.namespaces;
        let is_new = log.state().epoch <= self.worker.map_or(1, |worker| worker.count.into());
        if is_new && log.state().namespaces.is_empty() {
            let adopt = |(namespace, saved): (_, skippr_wal::Namespace)| Change::Schema {
                namespace,
                schema: saved.schema,
            };
            match log.commit(discovered.into_iter().map(adopt).collect()) {
                Err(error) if !error.is_conflict() => return Err(error),
                // Another worker has been first.
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn share_state_copy(&self) -> Result<()> {
        let Some(bucket) = self.remote.as_ref().and_then(|remote| remote.state_bucket.as_ref())
        else {
            return Ok(());
        };
        let mut copy = self.scratch().file()?;
        let share = || {
            io::copy(&mut File::open(self.folder.join(STATE_COPY))?, copy.as_file_mut())?;
            copy.rewind()?;
            bucket.delete(STATE_COPY).and_then(|()| bucket.put_file_if_absent(STATE_COPY, copy))
        };
        share().map(drop).context(|| format!("cannot write {}", bucket.locate(STATE_COPY)))
    }
}

fn marker_in(store: &dyn Store) -> Result<Option<String>> {
    match store.get(MARKER) {
        Ok(found) => Ok(found.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(None),
        Err(error) => Err(Error::io(format!("cannot read {}", store.locate(MARKER)), &error)),
    }
}

struct SplitStore {
    log: Arc<dyn Store>,
    segments: Arc<dyn Store>,
}

impl SplitStore {
    fn of(&self, key: &str) -> &dyn Store {
        if key.starts_with(SEGMENTS) { &*self.segments } else { &*self.log }
    }
}

impl Store for SplitStore {
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        self.of(key).put_if_absent(key, bytes)
    }

    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool> {
        self.of(key).put_file_if_absent(key, file)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        self.of(key).get(key)
    }

    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read>>> {
        self.of(key).read(key)
    }

    fn scratch_file(&self) -> io::Result<Option<NamedTempFile>> {
        self.log.scratch_file()
    }

    fn open(&self, key: &str) -> io::Result<File> {
        self.of(key).open(key)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.of(folder).list(folder)
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        self.of(key).delete(key)
    }

    fn locate(&self, key: &str) -> String {
        self.of(key).locate(key)
    }

    fn local_path(&self, key: &str) -> Option<PathBuf> {
        self.of(key).local_path(key)
    }
}
