//! One pass over a topic. A single writer takes every partition; workers are given theirs by the group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use skippr_connector::adapters::partitioned_log::{
    Body, Entry, KeyEncoding, Mark, Marks, Polled, Positions, Topic,
};
use skippr_error::{Error, Result};
use skippr_wal::Durable;

use crate::client::Client;
use crate::continuity::{Checks, ContinuityVerdict, Divergence, leader_epoch};
use crate::messages::{MessageDecoder, MessageRules};

/// How often the partitions and their ends are looked up again, which also shows that the brokers live.
const SURVEY: Duration = Duration::from_secs(10);
const FAREWELL: Duration = Duration::from_secs(15);
const MESSAGES_PER_LOOK: u32 = 1024;
const ANOTHER_TOPIC: &str =
    "the topic was made anew or has lost its end, or these are other brokers";
const START_AGAIN: &str = "correct the brokers; or run `skipprd reset` to read it from its start, and \
    then sync with --append-anyway to keep the sink's rows";

#[derive(Clone, Copy)]
pub(crate) struct Plan {
    pub starts_at_end: bool,
    pub accepts_gaps: bool,
    pub joins_group: bool,
    /// It ends at the offsets that were the last when it began.
    pub ends_at_start: bool,
    pub idle_time: Option<Duration>,
}

pub(crate) struct Reader {
    client: Client,
    plan: Plan,
    decoder: MessageDecoder,
    /// No message of the topic had been read before this pass, and that has not been remarked on.
    is_first_reading: bool,
    key: String,
    namespace: String,
    bounds: BTreeMap<i32, Range<i64>>,
    /// The ends when the pass began.
    goals: Positions,
    /// `None` until the group has spoken.
    assigned: Option<Vec<i32>>,
    /// Of those, the ones that have more to give, or have not reached their goal.
    unfinished: BTreeSet<i32>,
    surveyed_at: Instant,
    active_at: Instant,
    has_ended: bool,
    messages: u32,
    warnings: Vec<String>,
    checks: Checks,
    /// A partition that has failed its check, with the mark that it was checked by.
    diverged: Option<(i32, Mark, Divergence)>,
    /// The offsets that the group was last told.
    published: Option<TopicPartitionList>,
}

impl Reader {
    pub fn new(
        client: Client,
        plan: Plan,
        rules: &MessageRules,
        decoder: MessageDecoder,
    ) -> Result<Self> {
        let bounds = client.wait_until_reached().and_then(|()| client.bounds())?;
        if plan.joins_group {
            client.consumer.subscribe(&[&client.topic]).map_err(|error| client.explain(&error))?;
        }
        Ok(Self {
            key: rules.checkpoint_prefix(),
            namespace: rules.namespace(),
            goals: bounds.iter().map(|(&partition, range)| (partition, range.end)).collect(),
            decoder,
            is_first_reading: false,
            assigned: None,
            unfinished: BTreeSet::new(),
            surveyed_at: Instant::now(),
            active_at: Instant::now(),
            has_ended: false,
            messages: 0,
            warnings: Vec::new(),
            checks: Checks::default(),
            diverged: None,
            published: None,
            client,
            plan,
            bounds,
        })
    }

    /// Where to read a partition whose next offset by the log is `next`.
    fn checked(&mut self, partition: i32, next: i64, mark: Option<Mark>) -> Result<i64> {
        let (Range { start, end }, topic) = (self.bounds[&partition].clone(), &self.client.topic);
        let diverged = self.diverged.filter(|found| (found.0, Some(found.1)) == (partition, mark));
        let truncated_at = match diverged {
            Some((_, Mark { offset, .. }, Divergence::Replaced)) => {
                let what = format!(
                    "partition {partition} of {topic} has another message at offset {offset} \
                     than the one that was read"
                );
                return Err(Error::data(what).cause(ANOTHER_TOPIC).fix(START_AGAIN));
            }
            Some((.., Divergence::TruncatedAt(offset))) => (offset < next).then_some(offset),
            None if next > end => {
                let epoch = mark.and_then(|mark| mark.leader_epoch);
                let found = self.client.find_divergence(partition, start..end, epoch)?;
                let Some(Divergence::TruncatedAt(first)) = found else {
                    let what = format!(
                        "partition {partition} of {topic} ends at offset {end}, \
                         and was read up to {next}"
                    );
                    return Err(Error::data(what).cause(ANOTHER_TOPIC).fix(format!(
                        "{START_AGAIN}. After an unclean election, accept_gaps: true goes on \
                         once the partition has a new message"
                    )));
                };
                Some(first)
            }
            None => None,
        };
        let span = |offsets: Range<i64>| {
            let (first, last, count) =
                (offsets.start, offsets.end - 1, offsets.end - offsets.start);
            format!("offsets {first} to {last} of partition {partition}, {count} in all")
        };
        if let Some(first) = truncated_at {
            let what =
                format!("{topic} has lost messages that were read, as in an unclean election");
            let cause = format!("other messages are taking {}", span(first..next));
            if !self.plan.accepts_gaps {
                return Err(Error::data(what).cause(cause).fix(format!(
                    "set accept_gaps: true to read the new ones, and keep the rows of the lost \
                     ones; or, if it is another topic, {START_AGAIN}"
                )));
            }
            self.warnings.push(format!("{what}: {cause}; the rows of the lost ones stay"));
            return Ok(first.max(start));
        }
        if next < start {
            let missed = span(next..start);
            if !self.plan.accepts_gaps {
                let what =
                    format!("retention has removed messages of {topic} that were never read");
                return Err(Error::data(what).cause(missed).fix(
                    "set accept_gaps: true to go on without them; then keep them longer, \
                     or sync more often",
                ));
            }
            self.warnings.push(format!("{topic} has lost messages that were never read: {missed}"));
        }
        Ok(next.max(start))
    }

    /// What to do between messages.
    fn look_around(&mut self, is_idle: bool) -> Result<Polled> {
        self.client.renew_token()?;
        let (assignment, failure) = {
            let mut heard = self.client.heard();
            (heard.assignment.take(), heard.commit_failure.take())
        };
        // A rebalance refuses commits as a matter of course.
        let failure = failure.filter(|_| !self.plan.joins_group);
        self.warnings.extend(failure.map(|error| format!("the consumer group did not take the offsets, so lag tools are behind; no row is affected ({error})")));
        if let Some(partitions) = &assignment {
            if partitions.len() < self.bounds.len() {
                self.warnings.extend(self.client.refuse_strangers()?);
            }
            self.assigned = assignment;
            return Ok(Polled::Moved);
        }
        if self.surveyed_at.elapsed() >= SURVEY {
            let count = self.bounds.len();
            (self.bounds, self.surveyed_at) = (self.client.bounds()?, Instant::now());
            self.decoder.partitions.survey(&self.bounds);
            if self.bounds.len() != count && !self.plan.joins_group && !self.plan.ends_at_start {
                return Ok(Polled::Moved);
            }
        }
        if !is_idle {
            self.active_at = Instant::now();
        }
        let has_idled = self.plan.idle_time.is_some_and(|time| self.active_at.elapsed() >= time);
        self.has_ended = self.assigned.is_some()
            && self.unfinished.is_empty()
            && (self.plan.ends_at_start || has_idled);
        Ok(if self.has_ended {
            Polled::Ended
        } else if is_idle {
            Polled::Idle
        } else {
            Polled::Busy
        })
    }

    /// The end may lie past the last message, behind the markers of transactions.
    fn reach_end(&mut self, partition: i32, take: &mut dyn FnMut(Entry)) {
        self.unfinished.remove(&partition);
        let positions = self.client.consumer.position().unwrap_or_default();
        if let Some(Offset::Offset(next @ 1..)) =
            positions.find_partition(&self.client.topic, partition).map(|element| element.offset())
        {
            take(Entry {
                partition,
                offset: next - 1,
                timestamp: None,
                leader_epoch: None,
                body: Body::Gap,
            });
        }
    }
}

impl Topic for Reader {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    fn key(&self) -> &str {
        &self.key
    }

    fn seek(&mut self, positions: &Positions, marks: &Marks) -> Result<Positions> {
        self.checks = Checks::default();
        (self.bounds, self.surveyed_at, self.active_at) =
            (self.client.bounds()?, Instant::now(), Instant::now());
        (self.has_ended, self.is_first_reading) = (false, marks.is_empty());
        self.decoder.partitions.survey(&self.bounds);
        if !self.plan.joins_group {
            self.assigned = Some(self.bounds.keys().copied().collect());
        }
        // A partition that is added later is read from its start.
        let starts_at_end = self.plan.starts_at_end && positions.is_empty();
        let unread = self.bounds.iter().filter(|(partition, _)| !positions.contains_key(partition));
        let mut chosen: Positions = unread
            .map(|(&partition, range)| {
                (partition, if starts_at_end { range.end } else { range.start })
            })
            .collect();
        let mut starts = Positions::new();
        for partition in self
            .assigned
            .clone()
            .into_iter()
            .flatten()
            .filter(|partition| self.bounds.contains_key(partition))
            .collect::<Vec<_>>()
        {
            let next = positions.get(&partition).or(chosen.get(&partition)).copied().unwrap_or(0);
            let mark = marks.get(&partition).copied();
            let start = self.checked(partition, next, mark)?;
            chosen.extend((start != next).then_some((partition, start)));
            // Retention may have removed the marked message, and then nothing can be checked.
            let readable = self.bounds[&partition].start..start;
            let mark = mark.filter(|mark| readable.contains(&mark.offset));
            self.checks.begin(partition, mark, start..self.bounds[&partition].end);
            starts.insert(partition, mark.map_or(start, |mark| mark.offset));
        }
        self.unfinished = starts
            .iter()
            .filter(|(partition, start)| self.goals.get(partition) > Some(start))
            .map(|(partition, _)| *partition)
            .collect();
        if self.assigned.is_some() {
            let offsets = self.client.list(
                starts.into_iter().map(|(partition, start)| (partition, Offset::Offset(start))),
            );
            offsets
                .and_then(|offsets| self.client.consumer.assign(&offsets))
                .map_err(|error| self.client.explain(&error))?;
        }
        Ok(chosen)
    }

    fn poll(&mut self, patience: Duration, take: &mut dyn FnMut(Entry)) -> Result<Polled> {
        // A poll that may wait reads the clock once more, which shows when messages are small.
        let consumer = &self.client.consumer;
        let error = match consumer.poll(Duration::ZERO).or_else(|| consumer.poll(patience)) {
            None => None,
            Some(Err(error)) => Some(error),
            Some(Ok(message)) => {
                let (partition, offset) = (message.partition(), message.offset());
                let timestamp = message.timestamp().to_millis();
                let leader_epoch = leader_epoch(&message);
                let verdict = self.checks.judge(partition, offset, timestamp, leader_epoch);
                let diverged = match verdict {
                    ContinuityVerdict::Unread | ContinuityVerdict::Marked => None,
                    ContinuityVerdict::Replaced(mark) => {
                        Some((partition, mark, Divergence::Replaced))
                    }
                    ContinuityVerdict::Suspect { mark, next } => {
                        let read = self.bounds[&partition].start..next;
                        let found =
                            self.client.find_divergence(partition, read, mark.leader_epoch)?;
                        found.map(|found| (partition, mark, found))
                    }
                    ContinuityVerdict::Elected => return Ok(Polled::Moved),
                };
                if diverged.is_some() {
                    // What other partitions have given must go too. The seek that follows says why.
                    self.diverged = diverged;
                    return Ok(Polled::Moved);
                }
                let body = match verdict {
                    ContinuityVerdict::Marked => Body::Gap,
                    _ => self.decoder.decode(&message)?,
                };
                take(Entry { partition, offset, timestamp, leader_epoch, body });
                drop(message);
                let is_at_goal = self.goals.get(&partition) <= Some(&(offset + 1))
                    && self.unfinished.remove(&partition);
                self.messages = (self.messages + 1) % MESSAGES_PER_LOOK;
                if self.plan.idle_time.is_some() {
                    self.active_at = Instant::now();
                }
                return if is_at_goal || self.messages == 0 {
                    self.look_around(false)
                } else {
                    Ok(Polled::Busy)
                };
            }
        };
        match error {
            None => {}
            Some(KafkaError::PartitionEOF(partition)) => {
                self.reach_end(partition, take);
                return self
                    .look_around(true)
                    .map(|polled| if polled == Polled::Idle { Polled::Busy } else { polled });
            }
            // A truncated log has this code too. The seek that follows, or its check, says what is gone.
            Some(error)
                if matches!(
                    error.rdkafka_error_code(),
                    Some(Code::AutoOffsetReset | Code::OffsetOutOfRange)
                ) =>
            {
                // Messages that were read and not yet committed go with the draft, and leave no mark.
                let reason = self.client.heard().last_reason.take();
                if let Some(reason) = reason.filter(|reason| reason.contains("truncation")) {
                    self.warnings.push(format!("{} has lost its end: {reason}", self.client.topic));
                }
                return Ok(Polled::Moved);
            }
            // The library connects again by itself, and the next survey fails if it cannot.
            Some(error)
                if matches!(
                    error.rdkafka_error_code(),
                    Some(
                        Code::BrokerTransportFailure
                            | Code::AllBrokersDown
                            | Code::Resolve
                            | Code::OperationTimedOut
                            | Code::PollExceeded
                    )
                ) =>
            {
                log::debug!("kafka: {error}");
            }
            Some(error) => return Err(self.client.explain(&error)),
        }
        self.look_around(true)
    }

    fn publish(&mut self, positions: &Positions, _: &Durable) {
        let next_offsets =
            self.assigned.iter().flatten().filter_map(|partition| {
                Some((*partition, Offset::Offset(*positions.get(partition)?)))
            });
        let offsets = self.client.list(next_offsets).ok().filter(|list| list.count() > 0);
        if let Some(Err(error)) =
            offsets.as_ref().map(|offsets| self.client.consumer.commit(offsets, CommitMode::Async))
        {
            self.client.heard().commit_failure = Some(error);
        }
        self.published = offsets;
    }

    fn lag(&self, positions: &Positions) -> u64 {
        let behind = |partition: &i32| {
            Some((self.bounds.get(partition)?.end - positions.get(partition)?).max(0) as u64)
        };
        self.assigned.iter().flatten().filter_map(behind).sum()
    }

    fn is_short_of_its_end(&self) -> bool {
        self.plan.ends_at_start && !self.has_ended
    }

    fn take_warnings(&mut self) -> Vec<String> {
        let lacks_schema = self.decoder.debezium.as_ref().is_some_and(|it| it.has_lacked_schema);
        if lacks_schema && std::mem::take(&mut self.is_first_reading) {
            self.warnings.push(format!(
                "the changes of {} come with no Connect schema, so times land as counts and \
                 decimals as base64; for their true types, have Debezium use Avro, or JSON with \
                 schemas.enable=true",
                self.client.topic
            ));
        }
        std::mem::take(&mut self.warnings)
    }

    fn key_fields(&self) -> Option<&[String]> {
        self.decoder.primary_key.learned.as_deref()
    }

    fn recall_key_fields(&mut self, fields: Vec<String>) -> Result<()> {
        self.decoder.primary_key.learn(fields)
    }

    fn key_encodings(&mut self) -> Option<&mut BTreeSet<KeyEncoding>> {
        let keys = &mut self.decoder.keys;
        keys.needs_memory().then_some(&mut keys.shown)
    }
}

/// A worker that leaves starts a rebalance, which refuses the last offsets of those that end with it.
impl Drop for Reader {
    fn drop(&mut self) {
        let Some(offsets) =
            self.published.take().filter(|_| self.plan.joins_group && self.has_ended)
        else {
            return;
        };
        let (consumer, start) = (&self.client.consumer, Instant::now());
        let is_rebalance = |error: KafkaError| {
            matches!(
                error.rdkafka_error_code(),
                Some(
                    Code::RebalanceInProgress
                        | Code::IllegalGeneration
                        | Code::UnknownMemberId
                        | Code::AssignmentLost
                )
            )
        };
        while consumer.commit(&offsets, CommitMode::Sync).is_err_and(is_rebalance)
            && start.elapsed() < FAREWELL
        {
            consumer.poll(Duration::from_millis(200));
        }
    }
}
