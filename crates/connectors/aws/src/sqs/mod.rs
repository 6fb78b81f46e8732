//! SQS queues, and the SNS topics and EventBridge buses that feed one.

mod client;
mod envelope;
mod reader;
mod receivers;

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_aws_access::Reach;
use skippr_connector::adapters::{ConsumeMode, queue};
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, ReadContext, ReadMode, Source, SourceReader,
};
use skippr_decode::{Format, ReadOptions};
use skippr_error::Result;

use client::Client;
use envelope::Envelope;
use reader::Reader;
use receivers::Plan;

/// SQS holds a receive open for this long at most.
const LONG_POLL: Duration = Duration::from_secs(20);

/// The bodies of an SQS queue's messages. Each is deleted once it is in the WAL.
#[derive(Deserialize, JsonSchema)]
pub struct SqsConfig {
    /// The queue's whole URL.
    queue_url: String,
    #[serde(flatten)]
    options: Options,
}

/// The messages of an SNS topic, through an SQS queue that is subscribed to it.
#[derive(Deserialize, JsonSchema)]
pub struct SnsConfig {
    /// The topic, whose name gives the namespace.
    topic_arn: String,
    /// The queue's whole URL.
    sqs_queue_url: String,
    #[serde(flatten)]
    options: Options,
}

/// The `detail` of EventBridge events, through an SQS queue that a rule targets.
#[derive(Deserialize, JsonSchema)]
pub struct EventbridgeConfig {
    /// The bus, whose name gives the namespace.
    event_bus_name: String,
    /// The queue's whole URL.
    sqs_queue_url: String,
    #[serde(flatten)]
    options: Options,
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    #[serde(flatten)]
    reach: Reach,
    /// `batch`, the default, ends once the queue has been empty for 20 seconds. `stream` keeps polling.
    mode: Option<ConsumeMode>,
    /// Commit and delete at this many bytes of messages, if not before. Default: 1,024,000.
    #[schemars(range(min = 1, max = 268_435_456))]
    batch_size_bytes: Option<u64>,
    /// It has no effect.
    #[expect(dead_code, reason = "the interface has the key")]
    batch_size_seconds: Option<u64>,
    #[serde(flatten)]
    read: ReadOptions,
}

struct QueueSource {
    client: Arc<Client>,
    namespace: String,
    envelope: Envelope,
    mode: ConsumeMode,
    batch_bytes: u64,
    read: ReadOptions,
}

/// A name, from itself, its ARN or its URL.
fn last_part(name: &str) -> &str {
    name.trim().trim_end_matches('/').rsplit([':', '/']).next().unwrap_or_default()
}

impl Options {
    fn source(
        self,
        url: &str,
        namespace: String,
        envelope: Envelope,
        place: &str,
        context: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(QueueSource {
            client: Arc::new(Client::new(url.trim(), self.reach.settings(place, &context.stop)?)?),
            namespace,
            envelope,
            mode: self.mode.unwrap_or(ConsumeMode::Batch),
            batch_bytes: self.batch_size_bytes.unwrap_or(1_024_000),
            read: ReadOptions { format: self.read.format.or(Some(Format::Json)), ..self.read },
        }))
    }
}

impl Connect<dyn Source> for SqsConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        self.options.source(
            &self.queue_url,
            format!("sqs.{}", last_part(&self.queue_url)),
            Envelope::None,
            place,
            context,
        )
    }
}

impl Connect<dyn Source> for SnsConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let namespace = format!("sns.{}", last_part(&self.topic_arn));
        self.options.source(
            &self.sqs_queue_url,
            namespace,
            Envelope::Sns { topic: self.topic_arn },
            place,
            context,
        )
    }
}

impl Connect<dyn Source> for EventbridgeConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        let namespace = format!("eventbridge.{}", last_part(&self.event_bus_name));
        self.options.source(&self.sqs_queue_url, namespace, Envelope::Eventbridge, place, context)
    }
}

impl Source for QueueSource {
    fn describe(&self) -> String {
        self.client.url.clone()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        queue::CAPABILITIES
    }

    fn check(&self) -> Result<String> {
        self.client.check()?;
        Ok(format!("can receive from and delete in {}", self.describe()))
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        _: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        if context.mode == ReadMode::Sample {
            self.client.require_second_receive()?;
        }
        let plan = Plan {
            idle_time: self.mode.idle_time(context.mode, LONG_POLL)?,
            is_sample: context.mode == ReadMode::Sample,
            outlasts_failures: self.mode == ConsumeMode::Stream && context.mode != ReadMode::Sample,
            batch_bytes: self.batch_bytes,
        };
        let reader = Reader::start(
            self.client.clone(),
            plan,
            self.namespace.clone(),
            self.envelope.clone(),
        )?;
        Ok(queue::reader(Box::new(reader), context))
    }
}
