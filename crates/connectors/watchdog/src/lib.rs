//! Bounds every wait on a server, without cutting short a statement that is merely slow.
//!
//! A server says nothing while it works on a statement, and nothing when it is frozen. So while a
//! wait lasts, the watchdog asks a probe what the server is doing, and gives up only once the
//! probe has shown no sign of work for the length of [`server_timeout`].

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use skippr_connector::{Stop, TIMEOUT_VARIABLE, server_timeout};
use skippr_error::{Context, Error, ErrorKind, Result};
use tokio::time::{sleep, timeout};

const TICK: Duration = Duration::from_millis(100);
/// Once the run is to stop: how often the probe asks, and how long it may find no sign of life.
const STOPPING_PROBE_INTERVAL: Duration = Duration::from_secs(1);
const STOPPING_TIMEOUT: Duration = Duration::from_secs(4);
/// Once the run is to stop, even a statement that is being worked on gets no more than this.
const STOPPING_GRACE: Duration = Duration::from_secs(20);
/// How many timeouts a server gets that answers, but does not show what became of the statement.
const UNKNOWN_TIMEOUTS: u32 = 30;
/// A process that is frozen in the middle of a statement looks like one that computes.
const LONGEST_SILENCE: Duration = Duration::from_secs(12 * 3600);

/// What a probe has found out about the statement that is awaited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    /// The server is executing the statement.
    Working,
    /// The server answers, but not about this statement.
    Unknown,
    /// The statement is waiting for a lock that another session holds.
    Locked,
    /// The server did not answer the probe.
    Silent,
}

/// The probe of a wait that should be short whatever the server is doing, such as a login.
pub async fn no_probe() -> Liveness {
    Liveness::Silent
}

/// Bounds the waits on one server. Clones share their state, and may be used on any thread.
#[derive(Clone, Default)]
pub struct Watchdog {
    stop: Stop,
    /// A run that is stopping gives up on a server once, and not again for each of its tables.
    has_given_up: Arc<AtomicBool>,
}

impl Watchdog {
    pub fn new(stop: &Stop) -> Self {
        Self { stop: stop.clone(), has_given_up: Arc::default() }
    }

    /// Awaits `work`, or drops it and fails with the kind `Retry`. `server` names the server in
    /// that error. Nothing is retried, and the server is not told: the statement may still take
    /// effect, so the caller must cancel it or abandon the connection.
    ///
    /// `probe` is called every quarter of `limit`, concurrently with `work`, so it needs a
    /// connection of its own. A probe that hangs counts as no sign of life. The wait ends after:
    ///
    /// - `limit` with no sign of life, or two seconds more if the statement is waiting for a lock;
    /// - 30 times `limit` without [`Liveness::Working`];
    /// - 12 hours, or `limit` if that is longer, even if the server is working.
    ///
    /// Once a stop is requested, the wait ends after 4 seconds with no sign of life, or 20 seconds
    /// in any case. After that, every later call on this watchdog fails at once.
    pub async fn watch<T>(
        &self,
        server: &str,
        limit: Duration,
        probe: impl AsyncFn() -> Liveness,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        if self.has_given_up.load(Ordering::Relaxed) {
            return Err(stopped(server, Liveness::Unknown));
        }
        let mut work = pin!(work);
        if let Ok(done) = timeout(TICK, &mut work).await {
            return Ok(done);
        }
        match select(work, Box::pin(self.until_stalled(server, limit, probe))).await {
            Either::Left((done, _)) => Ok(done),
            Either::Right((error, _)) => Err(error),
        }
    }

    async fn until_stalled(
        &self,
        server: &str,
        limit: Duration,
        probe: impl AsyncFn() -> Liveness,
    ) -> Error {
        let start = Instant::now();
        let (found, last_alive, last_working) =
            (Cell::new(Liveness::Silent), Cell::new(start), Cell::new(start));
        let ask = async {
            let mut asked = start;
            loop {
                sleep(TICK).await;
                let is_stopping = self.stop.is_requested();
                if asked.elapsed() < if is_stopping { STOPPING_PROBE_INTERVAL } else { limit / 4 } {
                    continue;
                }
                found.set(probe().await);
                asked = Instant::now();
                match found.get() {
                    Liveness::Working => {
                        last_alive.set(asked);
                        last_working.set(asked);
                    }
                    Liveness::Unknown => last_alive.set(asked),
                    Liveness::Locked | Liveness::Silent => {}
                }
            }
        };
        let judge = async {
            let mut stopping_since = None;
            loop {
                sleep(TICK).await;
                let quiet = last_alive.get().elapsed();
                if self.stop.is_requested() {
                    let stopping = stopping_since.get_or_insert_with(Instant::now).elapsed();
                    let has_been_asked = stopping >= 2 * STOPPING_PROBE_INTERVAL;
                    if (has_been_asked && quiet >= STOPPING_TIMEOUT) || stopping >= STOPPING_GRACE {
                        self.has_given_up.store(true, Ordering::Relaxed);
                        return stopped(server, found.get());
                    }
                }
                // The server's own bound on a lock should come first, since it keeps the session.
                if found.get() == Liveness::Locked {
                    if quiet >= limit + Duration::from_secs(2) {
                        return locked(server);
                    }
                } else if quiet >= limit
                    || last_working.get().elapsed() >= limit * UNKNOWN_TIMEOUTS
                    || start.elapsed() >= LONGEST_SILENCE.max(limit)
                {
                    return silent(server, start.elapsed());
                }
            }
        };
        match select(pin!(judge), pin!(ask)).await {
            Either::Left((error, _)) | Either::Right((error, _)) => error,
        }
    }

    /// As [`Watchdog::watch`], for a blocking call, with [`server_timeout`] as the limit. The call
    /// runs on its own thread, which is left running if the wait is given up. There is no probe, so
    /// the server counts as `assumed` throughout. Do not call this from async code.
    pub fn watch_blocking<T: Send + 'static>(
        &self,
        server: &str,
        assumed: Liveness,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let work = async { tokio::task::spawn_blocking(call).await };
        let done = Runtime::new()?.block_on(self.watch(
            server,
            server_timeout(),
            async || assumed,
            work,
        ))?;
        done.map_err(|cause| {
            Error::state(format!("the driver for {server} has failed"))
                .cause(cause)
                .fix("report this as a bug")
        })
    }
}

fn silent(server: &str, waited: Duration) -> Error {
    Error::new(ErrorKind::Retry, format!("gave up waiting for {server}"))
        .cause(format!("it has not answered for {} s", waited.as_secs()))
        .fix(format!("check the server and the network, or raise {TIMEOUT_VARIABLE}"))
}

/// The error for a wait on a lock that has reached its bound.
pub fn locked(server: &str) -> Error {
    Error::new(ErrorKind::Retry, format!("gave up waiting for {server}"))
        .cause("another session holds a lock that this statement needs")
        .fix(format!("let that session's transaction end, or raise {TIMEOUT_VARIABLE}"))
}

fn stopped(server: &str, found: Liveness) -> Error {
    let cause = match found {
        Liveness::Locked => "the run is to stop, and another session holds a lock that it needs",
        Liveness::Silent => "the run is to stop, and the server does not answer",
        Liveness::Working | Liveness::Unknown => "the run is to stop",
    };
    Error::new(ErrorKind::Retry, format!("gave up waiting for {server}"))
        .cause(cause)
        .fix("run it again; it goes on from its last commit")
}

/// Drives one connection on the caller's thread. Spawned tasks run only during
/// [`Runtime::block_on`].
pub struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    pub fn new() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map(|runtime| Self(Some(runtime))).context(|| "cannot start a connection")
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.inner().block_on(Box::pin(work))
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.inner().spawn(work)
    }

    fn inner(&self) -> &tokio::runtime::Runtime {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl Drop for Runtime {
    /// The usual drop would wait for a name lookup, or a call, that has been given up.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
