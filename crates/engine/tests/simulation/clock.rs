//! Virtual time, and a baton that lets one thread run at a time in an order that a seed fixes.
//!
//! Time moves only when every thread is parked. The adapters' own reading threads take no part, so
//! whatever they call must not park.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use skippr_connector::{Clock, Turn};

/// In virtual time. No story lasts this long unless a run waits for ever.
const LONGEST_STORY: Duration = Duration::from_secs(3600);
/// In real time. It turns a deadlock into a failure.
const LONGEST_TURN: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct VirtualClock {
    start: Instant,
    shared: Arc<(Mutex<Threads>, Condvar)>,
}

struct Threads {
    elapsed: Duration,
    /// The number of the one that runs. The test's own is 0.
    holder: usize,
    admitted: usize,
    /// When each of the others may run again.
    parked: BTreeMap<usize, Duration>,
    random: fastrand::Rng,
}

impl VirtualClock {
    pub fn new(seed: u64) -> Self {
        let (elapsed, parked) = Default::default();
        let random = fastrand::Rng::with_seed(seed);
        let threads = Threads { elapsed, holder: 0, admitted: 0, parked, random };
        Self { start: Instant::now(), shared: Arc::new((Mutex::new(threads), Condvar::new())) }
    }

    /// Lets others run, now and then for long enough that a sink gets a second worker. The caller
    /// must hold no lock, since the next thread may need it.
    pub fn interleave(&self) {
        let millis = self.threads().random.choice([0, 0, 0, 0, 5, 5, 100, 1500]).unwrap();
        self.park(Duration::from_millis(millis));
    }

    /// Whether `holds` came true within a virtual minute.
    pub fn wait_until(&self, mut holds: impl FnMut() -> bool) -> bool {
        let deadline = self.now() + Duration::from_secs(60);
        while !holds() && self.now() < deadline {
            self.park(Duration::from_secs(1));
        }
        holds()
    }

    fn threads(&self) -> MutexGuard<'_, Threads> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pass_baton(&self, threads: &mut Threads) {
        let Some(&earliest) = threads.parked.values().min() else { return };
        threads.elapsed = threads.elapsed.max(earliest);
        let ready = threads.parked.iter().filter(|(_, at)| **at <= threads.elapsed);
        let ready: Vec<usize> = ready.map(|(&thread, _)| thread).collect();
        threads.holder = threads.random.choice(ready).unwrap();
        threads.parked.remove(&threads.holder);
        self.shared.1.notify_all();
    }

    fn await_baton(&self, threads: MutexGuard<Threads>, thread: usize) {
        let is_elsewhere = |threads: &mut Threads| threads.holder != thread;
        let (threads, wait) =
            self.shared.1.wait_timeout_while(threads, LONGEST_TURN, is_elsewhere).unwrap();
        assert!(!wait.timed_out(), "thread {} is blocked with the baton", threads.holder);
        assert!(threads.elapsed < LONGEST_STORY, "a run does not end");
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> Instant {
        self.start + self.threads().elapsed
    }

    fn utc(&self) -> DateTime<Utc> {
        DateTime::from_timestamp(1_800_000_000, 0).unwrap() + self.threads().elapsed
    }

    fn park(&self, duration: Duration) {
        let mut threads = self.threads();
        let (thread, until) = (threads.holder, threads.elapsed + duration);
        threads.parked.insert(thread, until);
        self.pass_baton(&mut threads);
        self.await_baton(threads, thread);
    }

    fn admit_worker(&self) -> Option<Box<dyn Turn>> {
        let mut threads = self.threads();
        threads.admitted += 1;
        let (thread, parent) = (threads.admitted, threads.holder);
        threads.parked.insert(thread, Duration::ZERO);
        Some(Box::new(BatonTurn { clock: self.clone(), thread, parent }))
    }
}

struct BatonTurn {
    clock: VirtualClock,
    thread: usize,
    parent: usize,
}

impl Turn for BatonTurn {
    fn wait(&self) {
        self.clock.await_baton(self.clock.threads(), self.thread);
    }
}

impl Drop for BatonTurn {
    fn drop(&mut self) {
        let mut threads = self.clock.threads();
        // A worker unparks the thread that started it, which this clock cannot see.
        threads.parked.entry(self.parent).and_modify(|until| *until = Duration::ZERO);
        self.clock.pass_baton(&mut threads);
    }
}
