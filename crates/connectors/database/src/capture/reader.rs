//! The engine's end of a scan, whose work is done on a thread of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use skippr_connector::{
    LogStanding, LogView, ReadContext, STACK_BYTES, SourceEvent, SourceReader, Stop,
};
use skippr_error::{Context, Error, Result};
use skippr_wal::Durable;

use super::CaptureSource;
use super::checkpoints::LogProgress;
use super::outlet::{Message, Outlet, Shared};
use super::scan;

/// For the thread to tell the server the last commit, and to close its stream.
const CLOSING_TIME: Duration = Duration::from_secs(3);

pub(super) struct CaptureReader {
    messages: Receiver<Message>,
    shared: Arc<Shared>,
    stop: Stop,
    has_aborted: bool,
}

impl CaptureReader {
    pub fn start(
        source: Arc<CaptureSource>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Self> {
        let ((sender, messages), shared) = (sync_channel(0), Arc::<Shared>::default());
        let mut outlet = Outlet::new(sender, shared.clone(), log.state().checkpoints.clone());
        let (context, stop) = (context.clone(), context.stop.clone());
        let run = move || {
            let outcome = scan::run(&source, &context, &mut outlet);
            outlet.send(match outcome {
                Ok(()) => Message::Event(SourceEvent::End { is_whole: true }),
                Err(error) => Message::Failure(error),
            })
        };
        let thread = std::thread::Builder::new().name("capture".into()).stack_size(STACK_BYTES);
        thread.spawn(run).context(|| "cannot start a thread")?;
        Ok(Self { messages, shared, stop, has_aborted: false })
    }
}

impl SourceReader for CaptureReader {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        if self.stop.is_requested() {
            return Ok(match std::mem::replace(&mut self.has_aborted, true) {
                false => SourceEvent::Abort,
                true => SourceEvent::End { is_whole: false },
            });
        }
        match self.messages.recv_timeout(wait) {
            Ok(Message::Event(event)) => Ok(event),
            Ok(Message::Failure(error)) => Err(error),
            Ok(Message::Refresh(answer)) => {
                drop(answer.send(log.state().checkpoints.clone()));
                Ok(SourceEvent::Idle)
            }
            Err(RecvTimeoutError::Timeout) => Ok(SourceEvent::Idle),
            Err(RecvTimeoutError::Disconnected) => Err(Error::state("change capture has stopped")
                .fix("report this as a bug; nothing that was committed is lost")),
        }
    }

    fn committed(&mut self, _: &Durable, log: &dyn LogView) -> Result<()> {
        let position =
            LogProgress::among(&log.state().checkpoints)?.and_then(|saved| saved.position);
        if let (Some(confirm), Some(position)) = (&self.shared.news().confirm, position) {
            confirm(position);
        }
        Ok(())
    }

    fn log_standing(&self) -> Option<LogStanding> {
        self.shared.news().standing
    }
}

impl Drop for CaptureReader {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, Relaxed);
        let deadline = Instant::now() + CLOSING_TIME;
        while self.messages.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok()
        {
        }
    }
}
