//! Answers that are costly to get, shared by all requests and renewed beside them.
//!
//! So however often and from however many tabs the page polls, each question is out at most once at
//! a time, and a server that is frozen holds up no request.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

/// After an answer, this many times as long as it took goes by before the question is put again.
const RESTS: u32 = 10;
/// Even if a person asks.
const SHORTEST_REST: Duration = Duration::from_secs(1);
/// Of an answer that says that something is wrong, and whose subject has not changed.
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Cache<T>(Arc<(Entries<T>, Condvar)>);

type Entries<T> = Mutex<HashMap<String, Entry<T>>>;

struct Entry<T> {
    answer: Option<Arc<Answer<T>>>,
    is_asked: bool,
}

pub struct Answer<T> {
    pub value: Arc<T>,
    pub at: DateTime<Utc>,
    version: Option<u64>,
    took: Duration,
    finished: Instant,
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub key: &'a str,
    /// Differs whenever the answer may. `None` if that cannot be told.
    pub version: Option<u64>,
    /// The least time between two askings.
    pub rest: Duration,
    /// A person has asked for a new answer.
    pub is_urgent: bool,
    /// The request waits for a new answer until then.
    pub deadline: Instant,
}

pub trait Cached: Send + Sync + 'static {
    /// Whether it is worth asking again although nothing has changed.
    fn is_failure(&self) -> bool;
}

impl<T: Send + Sync + 'static> Cached for skippr_error::Result<T> {
    fn is_failure(&self) -> bool {
        self.is_err()
    }
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Cached> Cache<T> {
    /// The latest answer. `None` until there is one.
    pub fn get(
        &self,
        question: Question,
        ask: impl FnOnce() -> T + Send + 'static,
    ) -> Option<Arc<Answer<T>>> {
        let (Question { key, version, deadline, .. }, (entries, answered)) = (question, &*self.0);
        let mut entries = entries.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = entries.entry(key.into()).or_insert(Entry { answer: None, is_asked: false });
        if !entry.is_asked && entry.answer.as_ref().is_none_or(|answer| answer.is_due(&question)) {
            let (cache, key) = (Self(self.0.clone()), key.to_owned());
            let asking = std::thread::Builder::new().spawn(move || cache.ask(key, version, ask));
            entry.is_asked = asking.is_ok();
        }
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited =
            answered.wait_timeout_while(entries, patience, |entries| entries[key].is_asked);
        waited.unwrap_or_else(PoisonError::into_inner).0[key].answer.clone()
    }

    fn ask(&self, key: String, version: Option<u64>, ask: impl FnOnce() -> T) {
        let (started, at) = (Instant::now(), Utc::now());
        let answer = catch_unwind(AssertUnwindSafe(ask)).ok().map(|value| {
            let (took, finished) = (started.elapsed(), Instant::now());
            Arc::new(Answer { value: value.into(), at, version, took, finished })
        });
        let (entries, answered) = &*self.0;
        let mut entries = entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.insert(key, Entry { answer, is_asked: false });
        answered.notify_all();
    }
}

impl<T: Cached> Answer<T> {
    fn is_due(&self, question: &Question) -> bool {
        let age = self.finished.elapsed();
        let may_differ = question.version.is_none()
            || question.version != self.version
            || (self.value.is_failure() && age >= RETRY_AFTER);
        (question.is_urgent && age >= SHORTEST_REST)
            || (may_differ && age >= question.rest.max(self.took * RESTS))
    }
}
