//! The source of `Session.write`, and of `skippr.load` with a frame.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};

use skippr_connector::adapters::table_scans::{self, ScanCallback, ScanOutput, TableScan};
use skippr_connector::{Capabilities, LogView, ReadContext, Source, SourceReader, WriteMode};
use skippr_decode::ReadOptions;
use skippr_error::{Error, Result};

const NAME: &str = "python";

pub struct PythonSource {
    /// `None` marks the end. Without it, nothing is committed.
    portions: Mutex<Option<Receiver<Option<ScanOutput>>>>,
    namespace: String,
    is_uniform: bool,
    options: ReadOptions,
}

impl PythonSource {
    pub fn new(
        portions: Receiver<Option<ScanOutput>>,
        namespace: String,
        is_uniform: bool,
    ) -> Arc<Self> {
        let (portions, options) = (Mutex::new(Some(portions)), ReadOptions::default());
        Arc::new(Self { portions, namespace, is_uniform, options })
    }
}

impl Source for PythonSource {
    fn describe(&self) -> String {
        NAME.into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.options
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn check(&self) -> Result<String> {
        Ok(self.describe())
    }

    fn covers(&self, namespace: &str) -> bool {
        namespace == self.namespace
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let portions = self.portions.lock().unwrap_or_else(PoisonError::into_inner).take();
        let read = move |checkpoint, _: &WriteMode, outlet: &mut ScanCallback| loop {
            match portions.as_ref().and_then(|portions| portions.recv().ok()) {
                Some(Some(portion)) => outlet(portion)?,
                Some(None) => return Ok(checkpoint),
                None => {
                    return Err(Error::data("the write was given up, and none of it has landed"));
                }
            }
        };
        let (namespace, is_uniform) = (self.namespace.clone(), self.is_uniform);
        let scan = TableScan { key: NAME.into(), namespace, is_uniform, read: Box::new(read) };
        table_scans::reader(vec![scan], self.capabilities(), context, log)
    }
}
