//! One call of a `Session`, on threads of its own.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{
    Receiver, RecvTimeoutError, SyncSender, TrySendError, channel, sync_channel,
};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_pyarrow::{PyArrowType, ToPyArrow};
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use skippr_columnar::STACK_BYTES;
use skippr_connector::Stop;
use skippr_connector::adapters::table_scans::ScanOutput;
use skippr_error::{Error, ErrorKind};

use crate::errors::{exception, from_json, guarded, without_panics};
use crate::handed::Portion;
use crate::verbs::{Message, Request, Worker};
use crate::{logs, records};

const BATCHES_AHEAD: usize = 2;
const PORTIONS_AHEAD: usize = 16;

#[pyclass(frozen, module = "skippr._native")]
pub struct Job {
    /// The messages, and a permit for each batch among them.
    inbox: Mutex<(Receiver<Message>, Receiver<()>)>,
    portions: SyncSender<Portion>,
    stop: Stop,
}

#[pymethods]
impl Job {
    #[new]
    fn start(request: &str) -> PyResult<Self> {
        logs::start();
        guarded(|| {
            let request: Request = from_json(request)?;
            let ((messages, inbox), (permits, spent)) = (channel(), sync_channel(BATCHES_AHEAD));
            let ((portions, handed), stop) = (sync_channel(PORTIONS_AHEAD), Stop::default());
            let worker = Worker { messages, permits, stop: stop.clone() };
            // The threads of one shared pool would be missing in a child that an orchestrator forks.
            let pool = rayon::ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
            pool.map_err(|cause| {
                Error::new(ErrorKind::Retry, "cannot start a thread").cause(cause)
            })?
            .spawn(move || {
                if let Err(error) = without_panics(|| worker.run(request, handed)) {
                    worker.send(Message::Failure(error));
                }
            });
            Ok(Self { inbox: Mutex::new((inbox, spent)), portions, stop })
        })
    }

    /// A message's kind and its value. The kind is `idle` if none came in time, and `end` after the last.
    fn next<'py>(
        &self,
        py: Python<'py>,
        seconds: f64,
    ) -> PyResult<(&'static str, Option<Bound<'py, PyAny>>)> {
        let message = py.detach(|| {
            let inbox = self.inbox.lock().unwrap_or_else(PoisonError::into_inner);
            let message = inbox.0.recv_timeout(Duration::from_secs_f64(seconds));
            if matches!(message, Ok(Message::Batch(_))) {
                let _ = inbox.1.try_recv();
            }
            message
        });
        Ok(match message {
            Ok(Message::Event(json)) => ("event", Some(json.into_pyobject(py)?.into_any())),
            Ok(Message::Failure(error)) => {
                ("failure", Some(exception(py, error).into_value(py).into_bound(py).into_any()))
            }
            Ok(Message::Position(slot, json)) => {
                ("position", Some((slot, json).into_pyobject(py)?.into_any()))
            }
            Ok(Message::Schema(schema)) => ("schema", Some(schema.to_pyarrow(py)?)),
            Ok(Message::Batch(batch)) => ("batch", Some(batch.to_pyarrow(py)?)),
            Err(RecvTimeoutError::Timeout) => ("idle", None),
            Err(RecvTimeoutError::Disconnected) => ("end", None),
        })
    }

    fn stop(&self) {
        self.stop.flag.store(true, Ordering::Relaxed);
    }

    fn is_stopped(&self) -> bool {
        self.stop.is_requested()
    }

    /// Hands over the next of `items`. False at their end, or if the job has ended.
    fn put_records(&self, items: &Bound<PyIterator>, simplify: &Bound<PyAny>) -> PyResult<bool> {
        let records = records::take(items, simplify)?;
        Ok(records.count() > 0
            && self.put(items.py(), Portion::Rows(ScanOutput::Records(records)))?)
    }

    fn put_batch(&self, py: Python, batch: PyArrowType<RecordBatch>) -> PyResult<bool> {
        self.put(py, Portion::Rows(ScanOutput::Batch(batch.0)))
    }

    fn put_end(&self, py: Python, position: Option<String>) -> PyResult<bool> {
        self.put(py, Portion::End { position })
    }
}

impl Job {
    fn put(&self, py: Python, mut portion: Portion) -> PyResult<bool> {
        loop {
            match self.portions.try_send(portion) {
                Err(TrySendError::Full(back)) => portion = back,
                sent => return Ok(sent.is_ok()),
            }
            py.detach(|| std::thread::sleep(Duration::from_millis(2)));
            py.check_signals()?;
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop();
    }
}
