//! Group commit: the requests that came during one commit make the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_connector::adapters::ConsumeMode;
use skippr_connector::adapters::queue::{Retention, SeenMessages};
use skippr_connector::{
    Boundary, LogView, Notice, ReadContext, SourceEvent, SourceReader, Urgency,
};
use skippr_error::Result;
use skippr_wal::{Durable, State};
use tokio::sync::oneshot;

use crate::WebhookSource;
use crate::bodies::Bodies;
use crate::inbox::{Stored, Webhook};
use crate::refusal::Refusal;

/// Senders try again for days, which the count covers at any usual rate. In a flood, the time still
/// covers their first tries.
const RETENTION: Retention = Retention { ids: 1_000_000, seconds: 600 };
/// The most that a commit waits for senders which have just been answered.
const LONGEST_REGROUPING: Duration = Duration::from_millis(5);

pub struct WebhookReader {
    source: Arc<WebhookSource>,
    context: ReadContext,
    seen: SeenMessages,
    /// The senders of the commit under way. A repeat waits too, since its first may be among them.
    unanswered: Vec<(oneshot::Sender<Result<Stored, Refusal>>, Stored)>,
    /// When that commit began, or else the last one.
    last_commit: Instant,
    /// How many senders there seem to be, and until when the next commit waits for them all.
    regrouping: (usize, Instant),
    /// How long `sync --once` waits for a request.
    idle_time: Option<Duration>,
    /// The inbox is closed, and what it holds is all that will be committed.
    is_ending: bool,
    events: VecDeque<SourceEvent>,
}

impl WebhookReader {
    pub fn new(
        source: Arc<WebhookSource>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Self> {
        let mut seen = SeenMessages::new(context.is_first_worker(), RETENTION);
        seen.follow(&log.state().message_ids)?;
        Ok(Self {
            source,
            context: context.clone(),
            seen,
            unanswered: Vec::new(),
            last_commit: Instant::now(),
            regrouping: (0, Instant::now()),
            idle_time: ConsumeMode::Stream.idle_time(context.mode, Duration::ZERO)?,
            is_ending: false,
            events: VecDeque::new(),
        })
    }

    fn add_commit(&mut self, log: &dyn LogView) -> Result<()> {
        let (inbox, (senders, until)) = (&self.source.endpoint.inbox, self.regrouping);
        let count = inbox.wait_for(senders, until.saturating_duration_since(Instant::now()));
        self.last_commit = Instant::now();
        if self.context.worker.is_some() {
            self.seen.follow(&log.state().message_ids)?;
        }
        // A caller that has not committed the last requests has dropped them.
        self.unanswered.clear();
        let mut bodies = Bodies::new(&self.context, self.source.chosen_format);
        for Webhook { id, kind, body, fields, answer, .. } in
            std::iter::from_fn(|| inbox.take()).take(count)
        {
            let is_new = id.is_none_or(|id| self.seen.insert(&id));
            if is_new {
                bodies.add(kind, &body, &fields);
            }
            self.unanswered.push((answer, if is_new { Stored::Now } else { Stored::Before }));
            if bodies.bytes >= self.context.window_bytes {
                break;
            }
        }
        let (data, guesses) = bodies.finish();
        let message_ids = self.seen.take_updates(self.context.clock.utc().timestamp())?;
        let boundary = Boundary { urgency: Urgency::Commit, message_ids, ..Boundary::default() };
        self.events.extend(guesses.into_iter().map(Notice::Guess).map(SourceEvent::Notice));
        self.events.extend([SourceEvent::Data(data), SourceEvent::Boundary(boundary)]);
        Ok(())
    }
}

impl SourceReader for WebhookReader {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop_front() {
            return Ok(event);
        }
        let inbox = &self.source.endpoint.inbox;
        let is_idle = |time| self.last_commit.elapsed() >= time && inbox.count() == 0;
        if self.context.stop.is_requested() || self.idle_time.is_some_and(is_idle) {
            inbox.close();
            self.is_ending = true;
        }
        let waiting = inbox.wait_for(1, if self.is_ending { Duration::ZERO } else { wait });
        let warnings = inbox.take_warnings().into_iter().map(Notice::Warning);
        self.events.extend(warnings.map(SourceEvent::Notice));
        if waiting > 0 {
            self.add_commit(log)?;
        } else if self.is_ending {
            self.source.stop_listening();
            self.events.push_back(SourceEvent::End { is_whole: true });
        }
        Ok(self.events.pop_front().unwrap_or(SourceEvent::Idle))
    }

    fn committed(&mut self, _: &Durable, _: &dyn LogView) -> Result<()> {
        // Senders that post again at once would split into two groups, each of which waits out the
        // other's commit. A short wait makes them one. A lone sender is the whole group by itself.
        let senders = self.unanswered.len() + self.source.endpoint.inbox.count();
        let patience = LONGEST_REGROUPING.min(self.last_commit.elapsed());
        self.regrouping = (senders, Instant::now() + patience);
        for (answer, stored) in self.unanswered.drain(..) {
            let _ = answer.send(Ok(stored));
        }
        self.seen.note_deleted();
        Ok(())
    }

    fn not_committed(&mut self) {
        for (answer, _) in self.unanswered.drain(..) {
            let _ = answer.send(Err(Refusal::NotCommitted));
        }
    }

    fn is_still_new(&self, state: &State) -> bool {
        self.seen.is_still_new(&state.message_ids)
    }
}
