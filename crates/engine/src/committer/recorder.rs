//! Gathers what a run has met since its last commit, so that the next one tells the history.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use skippr_connector::{Clock, SystemClock};
use skippr_wal::{Ending, Message, Pulse, RunCounts, RunNote, Severity, StartedRun};

use crate::events::Event;

pub(crate) struct Recorder {
    clock: Arc<dyn Clock>,
    run: Option<StartedRun>,
    pending: Mutex<RunNote>,
}

impl Default for Recorder {
    /// For a command that is no run. It only tells the time of each commit.
    fn default() -> Self {
        Self { clock: Arc::new(SystemClock), run: None, pending: Mutex::default() }
    }
}

impl Recorder {
    pub fn of(run: StartedRun, clock: Arc<dyn Clock>) -> Self {
        Self { clock, run: Some(run), pending: Mutex::default() }
    }

    fn pending(&self) -> MutexGuard<'_, RunNote> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the event if it is a warning or an error.
    pub fn hear(&self, event: &Event) {
        let (severity, text, fix) = match event {
            Event::Warning { message } => (Severity::Warning, message.clone(), None),
            Event::SyncError(error) => (Severity::Error, error.summary(), error.fix.as_deref()),
            _ => return,
        };
        let message = Message::new(severity, &text, fix, self.clock.utc());
        let mut pending = self.pending();
        pending.warnings += u64::from(severity == Severity::Warning);
        message.add_to(&mut pending.messages);
    }

    /// For what has happened whether or not the next commit succeeds.
    pub fn count(&self, namespace: &str, counts: RunCounts) {
        self.pending().tables.entry(namespace.into()).or_default().add(&counts);
    }

    pub fn set_pulse(&self, pulse: Pulse) {
        self.pending().pulse = Some(pulse);
    }

    pub fn end(&self, ending: Ending) {
        self.pending().ending = Some(ending);
    }

    pub(super) fn has_news(&self) -> bool {
        *self.pending() != RunNote::default()
    }

    /// Calls `commit` with all that is pending and with `counts`, which are of that commit alone. If
    /// it fails, what was pending waits for the next one.
    pub(super) fn tell<T, E>(
        &self,
        counts: &BTreeMap<String, RunCounts>,
        commit: impl FnOnce(RunNote) -> Result<T, E>,
    ) -> Result<T, E> {
        let news = std::mem::take(&mut *self.pending());
        let mut note = RunNote { at: self.clock.utc(), run: self.run.clone(), ..news.clone() };
        add_counts(&mut note, counts);
        commit(note).inspect_err(|_| {
            let mut pending = self.pending();
            let later = std::mem::replace(&mut *pending, news);
            add_counts(&mut pending, &later.tables);
            later.messages.into_iter().for_each(|message| message.add_to(&mut pending.messages));
            pending.warnings += later.warnings;
            pending.pulse = later.pulse.or(pending.pulse.take());
            pending.ending = later.ending.or(pending.ending.take());
        })
    }
}

fn add_counts(note: &mut RunNote, counts: &BTreeMap<String, RunCounts>) {
    for (name, counts) in counts {
        note.tables.entry(name.clone()).or_default().add(counts);
    }
}
