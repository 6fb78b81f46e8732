//! The source of `Session.write`, and of `skippr.load` with a frame.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex, PoisonError};

use skippr_connector::adapters::table_scans::{self, ScanCallback, ScanOutput, TableScan};
use skippr_connector::{Capabilities, LogView, ReadContext, Source, SourceReader, WriteMode};
use skippr_decode::ReadOptions;
use skippr_error::{Error, Result};
use skippr_wal::Checkpoints;

use crate::position::{self, PositionMove};

const NAME: &str = "python";

pub enum Portion {
    Rows(ScanOutput),
    /// Without it, nothing is committed. The caller's position after the rows is JSON.
    End {
        position: Option<String>,
    },
}

pub struct PythonSource {
    portions: Mutex<Option<Receiver<Portion>>>,
    position: Option<PositionMove>,
    namespace: String,
    is_uniform: bool,
    options: ReadOptions,
}

impl PythonSource {
    pub fn new(
        portions: Receiver<Portion>,
        namespace: String,
        is_uniform: bool,
        position: Option<PositionMove>,
    ) -> Arc<Self> {
        let (portions, options) = (Mutex::new(Some(portions)), ReadOptions::default());
        Arc::new(Self { portions, position, namespace, is_uniform, options })
    }
}

impl Source for PythonSource {
    fn describe(&self) -> String {
        NAME.into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.options
    }

    /// It cannot be read again, so the adapter makes one commit of a write in every write mode.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn check(&self) -> Result<String> {
        Ok(self.describe())
    }

    fn covers(&self, namespace: &str) -> bool {
        namespace == self.namespace
    }

    fn may_have_made(&self, checkpoints: &Checkpoints) -> Result<bool> {
        Ok(position::is_among(checkpoints, &self.namespace))
    }

    fn moves_caller_position(&self) -> bool {
        self.position.is_some()
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let position = self.position.as_ref();
        let pending = position.map(|it| it.begin(&self.namespace, context, log)).transpose()?;
        let moving = pending.clone();
        let portions = self.portions.lock().unwrap_or_else(PoisonError::into_inner).take();
        let read = move |checkpoint, _: &WriteMode, outlet: &mut ScanCallback| loop {
            match portions.as_ref().and_then(|portions| portions.recv().ok()) {
                Some(Portion::Rows(rows)) => outlet(rows)?,
                Some(Portion::End { position }) => {
                    if let Some((moving, to)) = moving.as_ref().zip(position) {
                        outlet(ScanOutput::Update(moving.update(to)?))?;
                    }
                    return Ok(checkpoint);
                }
                None => {
                    return Err(Error::data("the write was given up, and none of it has landed"));
                }
            }
        };
        let (namespace, is_uniform) = (self.namespace.clone(), self.is_uniform);
        let scan = TableScan { key: NAME.into(), namespace, is_uniform, read: Box::new(read) };
        let reader = table_scans::reader(vec![scan], self.capabilities(), context, log)?;
        Ok(match position.zip(pending) {
            Some((position, pending)) => position.report_commit_of(pending, reader),
            None => reader,
        })
    }
}
