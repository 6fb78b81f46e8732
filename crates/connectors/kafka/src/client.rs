//! One consumer, what its callbacks have heard, and what its errors mean.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use skippr_error::{Error, ErrorKind, Result};

use crate::continuity::{Divergence, find_divergence, leader_epoch};
use crate::tokens::Tokens;

const PATIENCE: Duration = Duration::from_secs(15);
const SETTINGS: [(&str, &str); 14] = [
    // The WAL says where to read, and a position that is gone must not be passed over.
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    ("check.crcs", "true"),
    // Larger buffers cost more in fresh pages than they save. A larger message still comes whole.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.max.bytes", "16777216"),
    ("max.partition.fetch.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "100"),
    // Each pass waits half of this between its first broker and the next.
    ("reconnect.backoff.ms", "20"),
    ("session.timeout.ms", "10000"),
    ("topic.metadata.refresh.interval.ms", "30000"),
];

#[derive(Default)]
pub(crate) struct ConsumerEvents {
    /// The group's latest word on which partitions are ours.
    pub assignment: Option<Vec<i32>>,
    pub commit_failure: Option<KafkaError>,
    pub last_reason: Option<String>,
}

#[derive(Default)]
pub(crate) struct Listener(Mutex<ConsumerEvents>);

impl Listener {
    fn heard(&self) -> MutexGuard<'_, ConsumerEvents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, _: &str, message: &str) {
        log::debug!("kafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            self.heard().last_reason = Some(reason.into());
        }
    }
}

impl ConsumerContext for Listener {
    /// Nothing is fetched until the reader has looked up its offsets.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let is_gain = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let _ =
            if is_gain { consumer.assign(&TopicPartitionList::new()) } else { consumer.unassign() };
        if is_gain {
            self.heard().assignment =
                Some(partitions.elements().iter().map(|element| element.partition()).collect());
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.heard().commit_failure = result.err();
    }
}

/// The library would wait for this in steps of 100 ms.
impl Drop for Client {
    fn drop(&mut self) {
        if self.consumer.close_queue().is_ok() {
            while !self.consumer.closed() {
                self.consumer.poll(Duration::from_millis(2));
            }
        }
    }
}

/// All that it takes to make a client.
#[derive(Clone)]
pub(crate) struct Connection {
    pub settings: ClientConfig,
    pub tokens: Option<Arc<Tokens>>,
    pub topic: String,
    pub place: String,
}

pub(crate) struct Client {
    pub consumer: BaseConsumer<Listener>,
    pub topic: String,
    connection: Connection,
    token_due_at: Cell<SystemTime>,
}

impl Client {
    pub fn new(connection: &Connection) -> Result<Self> {
        let (mut settings, place) = (connection.settings.clone(), &connection.place);
        settings.extend(SETTINGS.map(|(key, value)| (key.into(), value.into())));
        let consumer = settings.create_with_context(Listener::default()).map_err(|error| {
            // The error's other parts hold the value, which may be the password.
            let cause = if let KafkaError::ClientConfig(_, cause, ..) = error {
                cause
            } else {
                error.to_string()
            };
            Error::config(format!("{place}: cannot set up the Kafka client"))
                .cause(cause)
                .fix("check ca_cert, client_cert, client_key, client_key_password and the other settings")
        })?;
        let (topic, connection) = (connection.topic.clone(), connection.clone());
        let client =
            Self { consumer, topic, connection, token_due_at: SystemTime::UNIX_EPOCH.into() };
        client.renew_token().map(|()| client)
    }

    /// A broker asks for the token again before it expires, and so does each new connection.
    pub fn renew_token(&self) -> Result<()> {
        let is_due = |_: &&Arc<Tokens>| SystemTime::now() >= self.token_due_at.get();
        if let Some(tokens) = self.connection.tokens.as_ref().filter(is_due) {
            self.token_due_at.set(tokens.hand_to(self.consumer.client())?);
        }
        Ok(())
    }

    fn setting(&self, key: &str) -> &str {
        self.connection.settings.get(key).unwrap_or_default()
    }

    pub fn heard(&self) -> MutexGuard<'_, ConsumerEvents> {
        self.consumer.context().heard()
    }

    /// It asks in short turns, so that a wrong password is known at once. Nothing may be assigned yet.
    pub fn wait_until_reached(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            let Err(error) = self
                .consumer
                .fetch_metadata(Some(&self.topic), Duration::from_secs(1) + start.elapsed())
            else {
                return Ok(());
            };
            for _ in 0..100 {
                self.consumer.poll(Duration::ZERO);
            }
            let error = self.explain(&error);
            if error.kind != ErrorKind::Retry || start.elapsed() > PATIENCE / 3 {
                return Err(error);
            }
        }
    }

    /// Each partition's offsets, up to the first transaction that is still open.
    pub fn bounds(&self) -> Result<BTreeMap<i32, Range<i64>>> {
        self.renew_token()?;
        let metadata = self
            .consumer
            .fetch_metadata(Some(&self.topic), PATIENCE)
            .map_err(|error| self.explain(&error))?;
        if let Some(code) = metadata.topics().iter().find_map(|topic| topic.error()) {
            return Err(self.explain(&KafkaError::MetadataFetch(code.into())));
        }
        let partitions = || {
            metadata
                .topics()
                .iter()
                .flat_map(|topic| topic.partitions())
                .map(|partition| partition.id())
        };
        let ends = |which: Offset| -> KafkaResult<BTreeMap<i32, i64>> {
            let found = self.consumer.offsets_for_times(
                self.list(partitions().map(|partition| (partition, which)))?,
                PATIENCE,
            )?;
            found
                .elements()
                .iter()
                .map(|element| {
                    element
                        .error()
                        .map(|()| (element.partition(), element.offset().to_raw().unwrap_or(0)))
                })
                .collect()
        };
        let (low, high) = ends(Offset::Beginning)
            .and_then(|low| Ok((low, ends(Offset::End)?)))
            .map_err(|error| self.explain(&error))?;
        Ok(low
            .into_iter()
            .zip(high.into_values())
            .map(|((partition, low), high)| (partition, low..high))
            .collect())
    }

    /// Looks among `offsets` for messages that a leader after `epoch` has taken.
    pub fn find_divergence(
        &self,
        partition: i32,
        offsets: Range<i64>,
        epoch: Option<i32>,
    ) -> Result<Option<Divergence>> {
        let Some(epoch) = epoch else { return Ok(None) };
        // A consumer of its own leaves this one where it is.
        let probe = Self::new(&self.connection)?;
        find_divergence(offsets, epoch, |offset| probe.first_from(partition, offset))
            .map_err(|error| probe.explain(&error))
    }

    /// The offset and the epoch of the first message at or after `offset`.
    fn first_from(&self, partition: i32, offset: i64) -> KafkaResult<Option<(i64, Option<i32>)>> {
        self.consumer.assign(&self.list([(partition, Offset::Offset(offset))])?)?;
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => return Ok(Some((message.offset(), leader_epoch(&message)))),
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(None),
                Some(Err(error)) => log::debug!("kafka: {error}"),
                None => {}
            }
        }
        Err(KafkaError::MessageConsumption(Code::OperationTimedOut))
    }

    /// Another consumer in the group would take partitions that no worker then reads.
    /// Returns a warning if the brokers do not say who is in it.
    pub fn refuse_strangers(&self) -> Result<Option<String>> {
        let (group, id) = (self.setting("group.id"), self.setting("client.id"));
        let found = match self.consumer.fetch_group_list(Some(group), PATIENCE / 3) {
            Ok(found) => found,
            Err(error) => {
                return Ok(Some(format!(
                    "cannot list the members of the consumer group {group}; if it has any but this pipeline's workers, their partitions are not loaded ({error})"
                )));
            }
        };
        let mut members = found.groups().iter().flat_map(|group| group.members());
        members.find(|member| member.client_id() != id).map_or(Ok(None), |stranger| {
            Err(Error::config(format!("the consumer group {group} is not this pipeline's alone"))
                .cause(format!(
                    "{} is in it too, and takes some of the partitions",
                    stranger.client_id()
                ))
                .fix(format!("set a group_id of its own at {}", self.connection.place)))
        })
    }

    pub fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        offsets
            .into_iter()
            .try_for_each(|(partition, offset)| {
                list.add_partition_offset(&self.topic, partition, offset)
            })
            .map(|()| list)
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        use ErrorKind::{Config, Retry};
        let (place, reason) = (&self.connection.place, self.heard().last_reason.take());
        let has =
            |word: &str| reason.as_ref().is_some_and(|reason| reason.to_lowercase().contains(word));
        let (kind, fix) = match error.rdkafka_error_code() {
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => {
                (Retry, format!("create the topic, or correct it at {place}"))
            }
            Some(Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed) => {
                (Config, "allow this user to read and describe the topic and the group".into())
            }
            // The broker's own refusal comes as an alert, or as a message that is out of turn.
            _ if (has("alert") || has("client ssl")) && has("certificate") => (
                Config,
                format!(
                    "set client_cert and client_key at {place} to a pair that the brokers trust"
                ),
            ),
            _ if has("certificate") => {
                (Config, format!("check the brokers' names, and ca_cert at {place}"))
            }
            _ if has("authentication") && has("sasl") => match &self.connection.tokens {
                Some(tokens) => (Config, tokens.advice()),
                None => {
                    (Config, format!("check the user, the password and sasl_mechanism at {place}"))
                }
            },
            // Older brokers just hang up on a client whose certificate they do not trust.
            _ if self.setting("security.protocol").ends_with("ssl") => (
                Retry,
                format!(
                    "check that the brokers are running, whether they ask for a client_cert that \
                     they trust, and brokers and security_protocol at {place}"
                ),
            ),
            _ => (
                Retry,
                format!(
                    "check that the brokers are running, and brokers and security_protocol at {place}"
                ),
            ),
        };
        let brokers = self.setting("bootstrap.servers");
        Error::new(kind, format!("cannot read the topic {} at {brokers}", self.topic))
            .cause(reason.unwrap_or_else(|| error.to_string()))
            .fix(fix)
    }
}
