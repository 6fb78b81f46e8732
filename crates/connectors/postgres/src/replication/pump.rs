//! Keeps a replication connection alive on a thread of its own, whether or not it is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use skippr_connector::server_timeout;
use skippr_database::capture::Position;
use skippr_error::{Context, Error, Result};

use super::pgoutput::{Frame, Message, status_update};
use super::walsender::WalSender;

/// Each holds up to a read's worth of frames, or one large row.
const WAITING_CHUNKS: usize = 16;
/// Well within the shortest timeout that can be set, which is a second.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_millis(20);
/// A server that is streaming writes each row by itself. Letting them gather spares both sides a
/// wake-up for each.
const GATHERING: Duration = Duration::from_millis(2);
const SMALL_CHUNK_BYTES: usize = 64 << 10;

pub(super) struct Pump {
    chunks: Receiver<Bytes>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<Result<()>>>,
}

#[derive(Default)]
struct Shared {
    durable: AtomicU64,
    is_closing: AtomicBool,
}

impl Pump {
    /// `sender` has begun to stream.
    pub fn start(sender: WalSender) -> Result<Self> {
        let ((outlet, chunks), shared) = (sync_channel(WAITING_CHUNKS), Arc::<Shared>::default());
        let now = Instant::now();
        let pumping =
            Pumping { sender, shared: shared.clone(), received: 0, told: 0, told_at: now };
        let thread = std::thread::Builder::new().name("replication".into());
        let thread = thread.spawn(move || pumping.run(&outlet)).context(|| "cannot start a thread");
        Ok(Self { chunks, shared, thread: Some(thread?) })
    }

    /// Whole frames, or `None` if there are none within `wait`.
    pub fn next(&mut self, wait: Duration) -> Result<Option<Bytes>> {
        match self.chunks.recv_timeout(wait) {
            Ok(chunk) => Ok(Some(chunk)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                let failure = self.thread.take().and_then(|thread| thread.join().ok()?.err());
                Err(failure.unwrap_or_else(|| {
                    Error::state("the replication stream has ended").fix("report this as a bug")
                }))
            }
        }
    }

    pub fn confirmer(&self) -> Arc<dyn Fn(Position) + Send + Sync> {
        let shared = self.shared.clone();
        Arc::new(move |position| _ = shared.durable.fetch_max(position, SeqCst))
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, SeqCst);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

struct Pumping {
    sender: WalSender,
    shared: Arc<Shared>,
    /// The end that the latest keepalive has named.
    received: Position,
    /// The durable position that the server knows.
    told: Position,
    told_at: Instant,
}

impl Pumping {
    fn run(mut self, outlet: &SyncSender<Bytes>) -> Result<()> {
        let (mut waiting, mut heard_at) = (None::<Bytes>, Instant::now());
        while !self.shared.is_closing.load(SeqCst) {
            if let Some(chunk) = waiting.take() {
                let is_small = chunk.len() < SMALL_CHUNK_BYTES;
                if let Err(TrySendError::Full(chunk)) = outlet.try_send(chunk) {
                    waiting = Some(chunk);
                }
                if is_small || waiting.is_some() {
                    std::thread::sleep(GATHERING);
                }
                heard_at = Instant::now();
            } else if let Some(chunk) = self.sender.receive(TICK)? {
                self.answer_keepalives(&chunk)?;
                waiting = Some(chunk);
            } else if heard_at.elapsed() > server_timeout() {
                return Err(self.sender.silence());
            }
            if self.told_at.elapsed() >= STATUS_INTERVAL || self.news().is_some() {
                // Its reply shows that the server is alive, and how far it has come.
                self.tell(waiting.is_none())?;
            }
        }
        self.tell(false)
    }

    fn answer_keepalives(&mut self, mut chunk: &[u8]) -> Result<()> {
        let mut must_reply = false;
        while let Some((frame, rest)) = Frame::first_of(chunk) {
            if frame.is_keepalive()
                && let Some(Message::Keepalive { end, wants_reply }) = frame.message()
            {
                (self.received, must_reply) = (end, must_reply || wants_reply);
            }
            chunk = rest;
        }
        if must_reply { self.tell(false) } else { Ok(()) }
    }

    fn news(&self) -> Option<Position> {
        Some(self.shared.durable.load(SeqCst)).filter(|&durable| durable > self.told)
    }

    /// A server that shuts down waits until its client has all of the log. It goes by the durable
    /// position if it is given one, so that is named only when it has moved.
    fn tell(&mut self, wants_reply: bool) -> Result<()> {
        let durable = self.news();
        (self.told, self.told_at) = (durable.unwrap_or(self.told), Instant::now());
        self.sender.send(&status_update(self.received.max(self.told), durable, wants_reply))
    }
}
