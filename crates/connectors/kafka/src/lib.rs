//! Kafka topics, through librdkafka.

mod client;
mod continuity;
mod debezium;
mod key_encodings;
mod keys;
mod messages;
mod metadata;
mod partitions;
mod protobuf;
mod reader;
mod registry;
mod schemas;
mod security;
mod tagged;
mod tokens;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;
use skippr_connector::adapters::{ConsumeMode, partitioned_log};
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, ReadContext, ReadMode, Source, SourceReader,
};
use skippr_decode::{Format, ReadOptions};
use skippr_error::{Error, Result};
use skippr_wal::Checkpoints;

use client::{Client, Connection};
use messages::{MessageDecoder, MessageRules};
use metadata::Metadata;
use reader::{Plan, Reader};
use registry::{Registry, Subject};
use security::Security;

/// A Kafka topic's messages. Offsets commit with their rows.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    /// Such as `kafka-1:9092, kafka-2:9092`.
    brokers: Vec<String>,
    /// The topic's name.
    topic: String,
    /// The consumer group that is told the offsets, and that workers join. Default: `skippr-<topic>`.
    group_id: Option<String>,
    /// Where a pipeline with no state starts. Default: `earliest`.
    auto_offset_reset: Option<Start>,
    /// `stream`, the default, keeps reading. `batch` ends at the offsets that were the last when it began.
    mode: Option<ConsumeMode>,
    /// `true` lands each message's key, headers, timestamp, partition and offset, as `_skippr_key` and so on. Default: `false`.
    include_metadata: Option<bool>,
    /// Which of `key`, `headers`, `timestamp`, `partition` and `offset` land. Default: all.
    metadata_fields: Option<Vec<String>>,
    /// `true` reads the messages as Debezium's changes of one table. Default: `false`.
    debezium_format: Option<bool>,
    /// Whether a key of 4 or 8 bytes that also reads as text is a big-endian integer. Default: as the topic's other keys are.
    integer_keys: Option<bool>,
    /// `true` lands null for a large value that Debezium has not sent and the table does not have. Default: `false`, which stops.
    accept_missing_values: Option<bool>,
    /// Messages that become dead letters, each as `PARTITION@OFFSET`. It gets past one that stops the run.
    skip_messages: Option<Vec<String>>,
    #[serde(flatten)]
    security: Security,
    /// A registry, for messages that start with a schema's id.
    schema_registry_url: Option<String>,
    /// The subject of the topic's schemas, which may name a context, as in `:.eu:orders-value`. Default: `<topic>-value`.
    schema_registry_subject: Option<String>,
    /// The user for that registry.
    schema_registry_username: Option<String>,
    /// That user's password.
    schema_registry_password: Option<Secret>,
    /// `true` goes on with a warning when the brokers have lost messages, to retention or an unclean election. Default: `false`.
    accept_gaps: Option<bool>,
    #[serde(flatten)]
    read: ReadOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Start {
    Earliest,
    Latest,
}

struct KafkaSource {
    connection: Connection,
    rules: Arc<MessageRules>,
    mode: ConsumeMode,
    plan: Plan,
    read: ReadOptions,
    /// Those of the primary key, as the log has them from earlier messages.
    key_fields: Mutex<Option<Vec<String>>>,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let refuse =
            |problem: &str, fix: &str| Err(Error::config(format!("{place}: {problem}")).fix(fix));
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        if self.brokers.is_empty() || !is_name(&self.topic) {
            return refuse(
                "brokers is empty, or topic is no topic's name",
                "give HOST:PORT, and one topic",
            );
        }
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", self.brokers.join(","));
        settings.set("group.id", self.group_id.unwrap_or_else(|| format!("skippr-{}", self.topic)));
        let cluster = context
            .cluster
            .as_ref()
            .map(|name| format!("skipprd-{}", skippr_schema::names::path_component(name)));
        settings.set("client.id", cluster.as_deref().unwrap_or("skipprd"));
        let authorities = self.security.authorities(context);
        let tokens = self.security.apply(&mut settings, place, context)?.map(Arc::new);
        let login = self.schema_registry_username.zip(self.schema_registry_password);
        let registry = self
            .schema_registry_url
            .map(|url| Registry::new(&url, login, authorities, place))
            .transpose()?;
        let position = |text: &String| {
            let (partition, offset) = text.split_once('@')?;
            partition.parse().ok().zip(offset.parse().ok())
        };
        let Some(skipped) = self.skip_messages.iter().flatten().map(position).collect() else {
            return refuse(
                "skip_messages has an entry that names no message",
                "write each like 0@17",
            );
        };
        let read = ReadOptions { format: self.read.format.or(Some(Format::Json)), ..self.read };
        let is_debezium = self.debezium_format == Some(true);
        if is_debezium && !matches!(read.format, Some(Format::Json | Format::Jsonl)) {
            return refuse(
                "debezium_format does not go with this format",
                "take out format; Avro is known by its schema's id",
            );
        }
        let rules = MessageRules {
            topic: self.topic.clone(),
            place: place.into(),
            registry: registry.map(Arc::new),
            subjects: Subject::of_topic(&self.topic, self.schema_registry_subject),
            metadata: Metadata::new(self.include_metadata, self.metadata_fields, place)?,
            is_debezium,
            integer_keys: self.integer_keys,
            accepts_missing_values: self.accept_missing_values.unwrap_or(false),
            skipped,
        };
        let plan = Plan {
            starts_at_end: self.auto_offset_reset == Some(Start::Latest),
            accepts_gaps: self.accept_gaps.unwrap_or(false),
            joins_group: context.cluster.is_some(),
            ends_at_start: false,
            idle_time: None,
        };
        Ok(Arc::new(KafkaSource {
            connection: Connection { settings, tokens, topic: self.topic, place: place.into() },
            rules: Arc::new(rules),
            mode: self.mode.unwrap_or(ConsumeMode::Stream),
            plan,
            read,
            key_fields: Mutex::default(),
        }))
    }
}

impl Source for KafkaSource {
    fn describe(&self) -> String {
        format!("the topic {}", self.rules.topic)
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        let has_changes = self.rules.is_debezium;
        Capabilities { has_changes, has_tombstones: true, ..partitioned_log::CAPABILITIES }
    }

    fn recall(&self, checkpoints: &Checkpoints) -> Result<()> {
        let saved =
            partitioned_log::saved_key_fields(&self.rules.checkpoint_prefix(), checkpoints)?;
        *self.key_fields.lock().unwrap_or_else(PoisonError::into_inner) = saved;
        Ok(())
    }

    fn last_deletes(&self, checkpoints: &Checkpoints) -> Result<Vec<(String, i64)>> {
        partitioned_log::last_deletes(&self.rules.checkpoint_prefix(), checkpoints)
    }

    fn accepts_missing_values(&self) -> Option<bool> {
        Some(self.rules.accepts_missing_values)
    }

    fn primary_keys(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, Vec<String>)>> {
        let fields = self.key_fields.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let key = (self.rules.namespace(), fields.unwrap_or_default());
        Ok(Vec::from_iter(is_wanted(&key.0).then_some(key)))
    }

    fn check(&self) -> Result<String> {
        let client = Client::new(&self.connection)?;
        let bounds = client.wait_until_reached().and_then(|()| client.bounds())?;
        if let Some(registry) = &self.rules.registry {
            registry.schema(1, &self.rules.subjects[1])?;
        }
        let messages: i64 = bounds.values().map(|range| range.end - range.start).sum();
        Ok(format!(
            "{} has {} partitions and up to {messages} messages",
            self.describe(),
            bounds.len()
        ))
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        _: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let ends_at_start = self.mode == ConsumeMode::Batch || context.mode == ReadMode::Sample;
        let idle_time =
            if ends_at_start { None } else { self.mode.idle_time(context.mode, Duration::ZERO)? };
        let plan = Plan {
            ends_at_start,
            idle_time,
            joins_group: self.plan.joins_group && context.mode != ReadMode::Sample,
            ..self.plan
        };
        let decoder = MessageDecoder::new(self.rules.clone(), context)?;
        let topic = Reader::new(Client::new(&self.connection)?, plan, &self.rules, decoder)?;
        Ok(partitioned_log::reader(Box::new(topic), context))
    }
}
