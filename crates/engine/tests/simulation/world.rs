//! A source, a sink and the checks on what passes between them.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use skippr_config::{LimitOptions, PipelineOptions};
use skippr_engine::{
    Dataset, Feed, Held, History, Home, Inspection, Kind, Listing, Load, LoadId, Loader, Object,
    Pipeline, Receipt, Reporter, Sink, Source, SyncOptions, sync,
};
use skippr_error::{Context, Result};
use skippr_formats::{ReadOptions, Text};
use skippr_schema::Schema;
use skippr_wal::{Durable, Move, TableId};
use tempfile::TempDir;

use crate::faults::{Faults, FaultyStore};

/// A part that breaks its side of the protocol, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    SinkForgetsLoads,
    SegmentsNotDurable,
}

#[derive(Default)]
struct Files {
    /// By name: the identity and the text.
    files: Mutex<BTreeMap<String, (String, String)>>,
    acknowledged: Mutex<Vec<Move>>,
    options: ReadOptions,
}

impl Source for Files {
    fn describe(&self) -> String {
        "files".into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.options
    }

    fn kind(&self) -> Kind {
        Kind::Files
    }

    fn check(&self) -> Result<String> {
        Ok(self.describe())
    }

    fn open(&self, _: skippr_engine::Visit) -> Result<Feed> {
        let object = |(key, (identity, text)): (String, (String, String))| {
            let (version, bytes) = (format!("{identity}:{}", text.len()), text.len() as u64);
            let open = move || Ok((Box::new(Cursor::new(text.clone())) as Text).into());
            Object {
                identity: Some(identity),
                writers: Some(Arc::new(|_| false)),
                ..Object::new(key, version, bytes, Arc::new(open))
            }
        };
        let objects = self.files.lock().unwrap().clone().into_iter().map(object).collect();
        Ok(Feed::Objects(Listing { objects, ..Listing::default() }))
    }

    fn acknowledge(&self, durable: &Durable) -> Result<()> {
        self.acknowledged.lock().unwrap().extend_from_slice(durable.moves());
        Ok(())
    }
}

/// Takes a load one segment at a time, as the file sink does, so a load can be half there.
struct Shelf {
    faults: Arc<Faults>,
    parts: Mutex<Vec<(LoadId, usize, Vec<RecordBatch>)>>,
    forgets: bool,
}

impl Sink for Shelf {
    fn destination(&self) -> String {
        "shelf".into()
    }

    fn check(&self) -> Result<String> {
        Ok(self.destination())
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        for (part, segment) in load.segments.iter().enumerate() {
            let batches = load.batches(segment)?.collect::<Result<_>>()?;
            let mut parts = self.parts.lock().unwrap();
            if self.forgets || !parts.iter().any(|(id, at, _)| (id, *at) == (&load.id, part)) {
                let put = || parts.push((load.id.clone(), part, batches));
                self.faults.step(put).context(|| "cannot write to the shelf")?;
            }
        }
        Ok(Receipt::of_files(load, load.segments.len() as u64))
    }

    fn read<'a>(&'a self, last: &LoadId, _: &Schema) -> Result<Held<'a>> {
        let mut parts = self.parts.lock().unwrap().clone();
        parts.retain(|(id, ..)| id.sequence <= last.sequence);
        let batches = Box::new(parts.into_iter().flat_map(|(.., batches)| batches).map(Ok));
        Ok(Held { batches, last_load: last.sequence, rows: None, parquet_files: None })
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        let parts = self.parts.lock().unwrap();
        let inspect = |history: &History| {
            let own = parts.iter().filter(|(id, ..)| id.state == history.last.state);
            Ok(history.inspect_files(own.map(|(id, ..)| id.sequence)))
        };
        Ok(tables.iter().map(inspect).collect())
    }

    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>> {
        for (LoadId { pipeline, state, .. }, ..) in self.parts.lock().unwrap().clone() {
            let loader = Loader { pipeline, state };
            if is_wanted(&loader)? {
                return Ok(Some(loader));
            }
        }
        Ok(None)
    }
}

pub struct World {
    pub faults: Arc<Faults>,
    pipeline: Pipeline,
    files: Arc<Files>,
    store: Arc<FaultyStore>,
    shelf: Arc<Shelf>,
    flaw: Option<Flaw>,
    /// Records and broken lines.
    written: Mutex<(i64, u64)>,
    _folder: TempDir,
}

impl World {
    pub fn new(has_sink: bool, flaw: Option<Flaw>) -> Self {
        let (faults, files) = (Arc::<Faults>::default(), Arc::<Files>::default());
        let store = Arc::new(FaultyStore { faults: faults.clone(), objects: Mutex::default() });
        let forgets = flaw == Some(Flaw::SinkForgetsLoads);
        let shelf = Arc::new(Shelf { faults: faults.clone(), parts: Mutex::default(), forgets });
        let folder = TempDir::new().unwrap();
        // A commit every few records, so that a short story has loads, snapshots and compaction.
        let options = PipelineOptions {
            buffer_threshold_bytes: Some(if has_sink { 90 } else { 40 }),
            limits: LimitOptions { first_load_bytes: Some(100), ..LimitOptions::default() },
            ..PipelineOptions::default()
        };
        let home = Home::with_store(folder.path().into(), store.clone());
        let mut pipeline =
            Pipeline::new("p", options, files.clone(), home, |_| String::new()).unwrap();
        pipeline.sink = has_sink.then(|| shelf.clone() as Arc<dyn Sink>);
        Self {
            faults,
            pipeline,
            files,
            store,
            shelf,
            flaw,
            written: Mutex::default(),
            _folder: folder,
        }
    }

    fn write(&self, name: &str, line: String) {
        let identity = self.written.lock().unwrap().0.to_string();
        let mut files = self.files.files.lock().unwrap();
        files.entry(name.into()).or_insert((identity, String::new())).1 += &line;
    }

    pub fn append(&self, name: &str, records: u64) {
        for _ in 0..records {
            let id = self.written.lock().unwrap().0;
            self.write(name, format!("{{\"id\":{id},\"f{}\":1}}\n", id / 12));
            self.written.lock().unwrap().0 += 1;
        }
    }

    pub fn append_broken_line(&self, name: &str) {
        self.append(name, 1);
        self.write(name, "{\"id\":?}\n".into());
        self.written.lock().unwrap().1 += 1;
    }

    pub fn rename(&self, from: &str, to: &str) {
        let mut files = self.files.files.lock().unwrap();
        let file = files.remove(from).unwrap();
        files.insert(to.into(), file);
    }

    /// Between two runs, a reader must see each row at most once, and every acknowledged one.
    pub fn sync_until_done(&self) -> Result<(), String> {
        let options = SyncOptions { once: true, ..SyncOptions::default() };
        for _ in 0..60 {
            let ok = sync(&self.pipeline, &options, &Reporter::new("p", |_, _| {})).ok;
            if self.faults.restart() && self.flaw == Some(Flaw::SegmentsNotDurable) {
                self.store.objects.lock().unwrap().retain(|key, _| !key.starts_with("segments"));
            }
            self.faults.without(|| self.read().and_then(|_| self.check_acknowledgements()))?;
            if ok {
                return Ok(());
            }
        }
        Err("no run finished".into())
    }

    fn check_acknowledgements(&self) -> Result<(), String> {
        let offset = |at: &skippr_wal::Checkpoint| {
            at.read::<serde_json::Value>().unwrap()["position"]["offset"].as_u64()
        };
        let state = self.pipeline.home.state().map_err(|error| error.summary())?;
        let moves = std::mem::take(&mut *self.files.acknowledged.lock().unwrap());
        let is_ahead = |moved: &&Move| {
            moved.to.as_ref().map(offset) > state.checkpoints.get(&moved.key).map(offset)
        };
        match moves.iter().find(is_ahead) {
            Some(moved) => Err(format!("{} was acknowledged but is not committed", moved.key)),
            None => Ok(()),
        }
    }

    /// The ids that a reader sees, and the count of dead letters.
    fn read(&self) -> Result<(Vec<i64>, u64), String> {
        let reporter = Reporter::new("p", |_, _| {});
        let dataset = Dataset::open(&self.pipeline).map_err(|error| error.summary())?;
        let all = |table| -> Result<Vec<RecordBatch>, String> {
            let batches = dataset.rows(&table, &reporter).and_then(|rows| rows.batches.collect());
            batches.map_err(|error| error.summary())
        };
        let rows = if dataset.namespaces().is_empty() {
            Vec::new()
        } else {
            all(TableId::Rows("p".into()))?
        };
        let dead_letters =
            all(TableId::DeadLetters)?.iter().map(|batch| batch.num_rows() as u64).sum();
        Ok((distinct_ids(&rows)?, dead_letters))
    }

    pub fn verify(&self) -> Result<(), String> {
        let (records, broken) = *self.written.lock().unwrap();
        let expected = ((0..records).collect::<Vec<_>>(), broken);
        let found = self.faults.without(|| self.read())?;
        let shelved: Vec<_> =
            self.shelf.parts.lock().unwrap().iter().flat_map(|p| p.2.clone()).collect();
        let is_delivered = self.pipeline.sink.is_none() || distinct_ids(&shelved)? == expected.0;
        if found == expected && is_delivered {
            Ok(())
        } else {
            Err(format!("found only {found:?}"))
        }
    }
}

fn distinct_ids(batches: &[RecordBatch]) -> Result<Vec<i64>, String> {
    let of_batch = |batch: &RecordBatch| batch["id"].as_primitive::<Int64Type>().values().to_vec();
    let mut ids: Vec<i64> = batches.iter().flat_map(of_batch).collect();
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(format!("row {} landed twice", pair[0])),
        None => Ok(ids),
    }
}
