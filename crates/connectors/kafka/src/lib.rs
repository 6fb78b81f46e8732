//! Kafka topics, through librdkafka.

mod client;
mod continuity;
mod reader;
mod registry;

use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;
use skippr_connector::adapters::{ConsumeMode, partitioned_log};
use skippr_connector::paths::resolve;
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, ReadContext, ReadMode, Source, SourceReader,
};
use skippr_decode::{Format, ReadOptions};
use skippr_error::{Error, Result};

use client::Client;
use reader::{Plan, Reader};
use registry::{Registry, Subject};

/// The values of a Kafka topic's messages. Offsets commit with their rows.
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
    /// Default: `plaintext`.
    security_protocol: Option<Protocol>,
    /// Default: `PLAIN`.
    sasl_mechanism: Option<Mechanism>,
    /// The user, for SASL.
    sasl_username: Option<String>,
    /// That user's password.
    sasl_password: Option<Secret>,
    /// A PEM file with the authorities to trust, for the brokers and the registry. By default, those of this machine.
    ca_cert: Option<String>,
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

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    Scram256,
    #[serde(rename = "SCRAM-SHA-512")]
    Scram512,
}

struct KafkaSource {
    settings: ClientConfig,
    topic: String,
    place: String,
    mode: ConsumeMode,
    plan: Plan,
    registry: Option<Arc<Registry>>,
    read: ReadOptions,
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
        let protocol = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]
            [self.security_protocol.unwrap_or(Protocol::Plaintext) as usize];
        settings.set("security.protocol", protocol);
        match (protocol.starts_with("sasl"), self.sasl_username, self.sasl_password) {
            (true, Some(user), Some(password)) => {
                let mechanism = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
                    [self.sasl_mechanism.unwrap_or(Mechanism::Plain) as usize];
                settings
                    .set("sasl.mechanism", mechanism)
                    .set("sasl.username", user)
                    .set("sasl.password", password.expose());
            }
            (false, None, None) => {}
            _ => {
                return refuse(
                    "SASL is half set up",
                    "set security_protocol: sasl_ssl, with sasl_username and sasl_password",
                );
            }
        }
        let authorities = self.ca_cert.map(|path| resolve(&context.folder, &path));
        settings.extend(
            authorities.iter().map(|path| ("ssl.ca.location".into(), path.display().to_string())),
        );
        let login = self.schema_registry_username.zip(self.schema_registry_password);
        let subject = match self.schema_registry_subject {
            Some(name) => Subject::Named(name),
            None => Subject::OfTopic(format!("{}-value", self.topic)),
        };
        let registry = self
            .schema_registry_url
            .map(|url| Registry::new(&url, subject, login, authorities, place))
            .transpose()?;
        let plan = Plan {
            starts_at_end: self.auto_offset_reset == Some(Start::Latest),
            accepts_gaps: self.accept_gaps.unwrap_or(false),
            joins_group: context.cluster.is_some(),
            ends_at_start: false,
            idle_time: None,
        };
        Ok(Arc::new(KafkaSource {
            settings,
            topic: self.topic,
            place: place.into(),
            mode: self.mode.unwrap_or(ConsumeMode::Stream),
            plan,
            registry: registry.map(Arc::new),
            read: ReadOptions { format: self.read.format.or(Some(Format::Json)), ..self.read },
        }))
    }
}

impl Source for KafkaSource {
    fn describe(&self) -> String {
        format!("the topic {}", self.topic)
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        partitioned_log::CAPABILITIES
    }

    fn check(&self) -> Result<String> {
        let client = Client::new(&self.settings, &self.topic, &self.place)?;
        let bounds = client.wait_until_reached().and_then(|()| client.bounds())?;
        self.registry.iter().try_for_each(|registry| registry.check())?;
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
        let client = Client::new(&self.settings, &self.topic, &self.place)?;
        let topic = Reader::new(client, plan, self.registry.clone())?;
        Ok(partitioned_log::reader(Box::new(topic), context))
    }
}
