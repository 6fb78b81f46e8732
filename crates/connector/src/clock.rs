//! Time, as a run sees it. A simulation puts its own clock in the place of the system's.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use chrono::{DateTime, Utc};

/// The engine and the adapters read the time and wait only through this.
pub trait Clock: Send + Sync {
    /// For measuring. It never goes back.
    fn now(&self) -> Instant;

    /// For what is stored, or compared between machines.
    fn utc(&self) -> DateTime<Utc>;

    /// Waits for at most `duration`. It may return sooner, and does once the thread is unparked, so
    /// callers check what they wait for in a loop.
    fn park(&self, duration: Duration);

    /// Called for each delivery worker, by the thread that is about to start it. A simulation uses
    /// this to let one thread run at a time, in an order that it chooses.
    fn admit_worker(&self) -> Option<Box<dyn Turn>> {
        None
    }
}

/// A worker's right to run. The worker drops it as the last thing that it does.
pub trait Turn: Send {
    /// The worker calls this first.
    fn wait(&self);
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn utc(&self) -> DateTime<Utc> {
        Utc::now()
    }

    fn park(&self, duration: Duration) {
        std::thread::park_timeout(duration);
    }
}

/// Pauses that double, up to a limit.
pub struct Backoff {
    pauses: ExponentialBackoff,
    longest: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        Self { pauses: pauses.without_max_times().build(), longest }
    }

    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or(self.longest)
    }
}

impl Default for Backoff {
    /// From a second to a minute.
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(60))
    }
}
