//! Sources in memory: one for each adapter, and one of changes.

mod change_log;
mod files;
mod queue;
mod topic;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use skippr_connector::{
    Capabilities, Lifetime, LogView, ReadContext, Source, SourceEvent, SourceReader,
};
use skippr_decode::{Format, ReadOptions};
use skippr_error::Result;
use skippr_wal::{CheckpointUpdate, Durable, State};

use crate::faults::Environment;
pub use change_log::{ChangeLog, Edit};
pub use files::Files;
pub use queue::Messages;
pub use topic::Partitions;

/// What differs between the sources.
pub trait Upstream: Send + Sync + 'static {
    const CAPABILITIES: Capabilities;

    fn new(environment: Arc<Environment>) -> Self;

    fn reader(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>>;
}

/// One that holds lines of JSON.
pub trait Lines: Upstream {
    /// `input` picks the file or the partition.
    fn push(&self, input: &str, line: String);

    /// The lines that it has been told are committed.
    fn acknowledged(&self, observed: &Observed) -> Vec<String>;
}

/// What has passed between the engine and a source's readers.
#[derive(Default)]
pub struct Observed {
    pub committed: Vec<CheckpointUpdate>,
    pub aborts: usize,
    pub restarts: usize,
}

pub struct SimulatedSource<U> {
    pub upstream: Arc<U>,
    pub observed: Arc<Mutex<Observed>>,
    environment: Arc<Environment>,
    options: ReadOptions,
}

impl<U: Upstream> SimulatedSource<U> {
    pub fn new(environment: &Arc<Environment>) -> Self {
        Self {
            upstream: Arc::new(U::new(environment.clone())),
            observed: Arc::default(),
            environment: environment.clone(),
            options: ReadOptions { format: Some(Format::Jsonl), ..ReadOptions::default() },
        }
    }
}

impl<U: Upstream> Source for SimulatedSource<U> {
    fn describe(&self) -> String {
        "upstream".into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.options
    }

    fn capabilities(&self) -> Capabilities {
        U::CAPABILITIES
    }

    fn check(&self) -> Result<String> {
        Ok(self.describe())
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let reader = self.upstream.clone().reader(context, log)?;
        Ok(Box::new(ObservedReader { reader, source: self, uncommitted: Vec::new() }))
    }
}

/// Passes all calls on, and lets the workers run between two events.
struct ObservedReader<U> {
    reader: Box<dyn SourceReader>,
    source: Arc<SimulatedSource<U>>,
    uncommitted: Vec<CheckpointUpdate>,
}

impl<U: Upstream> SourceReader for ObservedReader<U> {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        self.source.environment.clock.interleave();
        let mut event = self.reader.next(wait, log)?;
        // How often a reading thread is late depends on real time, so the engine must not see it.
        while matches!(event, SourceEvent::Idle) && U::CAPABILITIES.lifetime == Lifetime::Bounded {
            event = self.reader.next(wait, log)?;
        }
        let mut observed = self.source.observed.lock().unwrap();
        match &event {
            SourceEvent::Boundary(boundary) => {
                self.uncommitted.extend_from_slice(&boundary.checkpoints)
            }
            SourceEvent::Abort => {
                self.uncommitted.clear();
                observed.aborts += 1;
            }
            SourceEvent::Restart => observed.restarts += 1,
            _ => {}
        }
        Ok(event)
    }

    fn committed(&mut self, proof: &Durable, log: &dyn LogView) -> Result<()> {
        self.source.observed.lock().unwrap().committed.append(&mut self.uncommitted);
        self.reader.committed(proof, log)
    }

    fn rewind(&mut self) {
        self.uncommitted.clear();
        self.reader.rewind();
    }

    fn is_still_new(&self, state: &State) -> bool {
        self.reader.is_still_new(state)
    }

    fn lag(&mut self, log: &dyn LogView) -> Option<u64> {
        self.reader.lag(log)
    }
}
