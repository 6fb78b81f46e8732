//! A pipeline with its source, storage and sinks, and the ways to run it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skippr_config::{LimitOptions, PipelineOptions};
use skippr_connector::{Clock, Sink};
use skippr_engine::{Event, Pipeline, PipelineStorage, Reporter, SyncOptions, sync};
use skippr_wal::{SEGMENTS, State};
use tempfile::TempDir;

use crate::faults::{Environment, Flaw};
use crate::sources::{SimulatedSource, Upstream};
use crate::store::{FaultyStore, Objects};

/// The tables of a story that has more than the pipeline's own, which is `p`.
pub const TABLES: [&str; 2] = ["orders", "users"];

/// Whether a run is one pass, or goes on through its failures until a pass has gone well.
#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    Once,
    Continuously,
}

pub struct World<U> {
    pub environment: Arc<Environment>,
    pub source: Arc<SimulatedSource<U>>,
    /// The config. Each run reads it anew, as a new process would.
    pub options: PipelineOptions,
    pub runs: Runs,
    pub sinks: Vec<Arc<dyn Sink>>,
    objects: Objects,
    folder: TempDir,
}

impl<U: Upstream> World<U> {
    pub fn new(environment: &Arc<Environment>, sinks: Vec<Arc<dyn Sink>>) -> Self {
        // A commit every few records, so that a short story has several loads, and compaction.
        let options = PipelineOptions {
            buffer_threshold_bytes: Some(if sinks.is_empty() { 40 } else { 90 }),
            buffer_threshold_seconds: Some(2),
            sync_frequency_seconds: Some(2),
            limits: LimitOptions { first_load_bytes: Some(100), ..LimitOptions::default() },
            ..PipelineOptions::default()
        };
        Self {
            environment: environment.clone(),
            source: Arc::new(SimulatedSource::new(environment)),
            options,
            runs: Runs::Once,
            sinks,
            objects: Objects::default(),
            folder: TempDir::new().unwrap(),
        }
    }

    fn pipeline(&self, environment: Arc<Environment>) -> Pipeline {
        let clock = Arc::new(environment.clock.clone());
        let store = Arc::new(FaultyStore { environment, objects: self.objects.clone() });
        let storage = PipelineStorage::with_store(self.folder.path().into(), store);
        let (options, source) = (self.options.clone(), self.source.clone());
        let mut pipeline = Pipeline::new("p", options, source, storage, |_| String::new()).unwrap();
        let further = self.sinks.iter().cloned().enumerate().skip(1);
        pipeline.further_sinks = further.map(|(place, sink)| (place.to_string(), sink)).collect();
        (pipeline.sink, pipeline.clock) = (self.sinks.first().cloned(), clock);
        pipeline.sink_name = "0".into();
        pipeline.choose_modes(|_| String::new()).unwrap();
        pipeline
    }

    /// For the test's own looks, which neither fail nor let another thread run.
    pub fn onlooker(&self) -> Pipeline {
        self.pipeline(Environment::new(0, None))
    }

    pub fn store(&self) -> FaultyStore {
        FaultyStore { environment: Environment::new(0, None), objects: self.objects.clone() }
    }

    pub fn state(&self) -> State {
        skippr_wal::read_state(&self.store()).unwrap()
    }

    /// One run. The error is the last that it has reported.
    pub fn sync(&self) -> Result<(), String> {
        let options = SyncOptions { once: self.runs == Runs::Once, ..SyncOptions::default() };
        let (faults, error) = (&self.environment.faults, Mutex::new(String::new()));
        let listen = |_: &Reporter, event: &Event| match event {
            Event::SyncError(reported) => *error.lock().unwrap() = reported.summary(),
            Event::Metrics(metrics) if metrics.pause.is_some() => {
                let is_over = metrics.is_working || faults.has_crashed();
                options.stop.flag.store(is_over, SeqCst);
            }
            _ => {}
        };
        let pipeline = self.pipeline(self.environment.clone());
        let ok = sync(&pipeline, &options, &Reporter::new("p", listen)).ok;
        let has_crashed = faults.restart();
        if has_crashed && self.environment.has(Flaw::SegmentsNotDurable) {
            self.objects.lock().unwrap().retain(|key, _| !key.starts_with(SEGMENTS));
        }
        if ok && !has_crashed { Ok(()) } else { Err(error.into_inner().unwrap()) }
    }

    /// `check` must hold after each run that has failed, before the next can mend anything.
    pub fn sync_until_done(&self, check: impl Fn() -> Result<(), String>) -> Result<(), String> {
        let mut last_error = String::new();
        for _ in 0..60 {
            let Err(error) = self.sync() else { return Ok(()) };
            last_error = error;
            check()?;
        }
        Err(format!("no run finished: {last_error}"))
    }

    /// Runs `script` beside a sync that keeps running, and then stops that. The sync moves only
    /// while the script waits on the clock.
    pub fn during_sync(&self, script: impl FnOnce()) {
        let (pipeline, clock) = (self.pipeline(self.environment.clone()), &self.environment.clock);
        let (options, has_ended) = (SyncOptions::default(), AtomicBool::new(false));
        let turn = clock.admit_worker().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let turn = turn;
                turn.wait();
                sync(&pipeline, &options, &Reporter::new("p", |_, _| {}));
                has_ended.store(true, SeqCst);
            });
            // The scope joins the sync, which needs the baton even if an assertion has failed.
            let outcome = catch_unwind(AssertUnwindSafe(script));
            options.stop.flag.store(true, SeqCst);
            while !has_ended.load(SeqCst) {
                clock.park(Duration::from_secs(1));
            }
            outcome.unwrap_or_else(|panic| resume_unwind(panic));
        });
    }
}
