//! What each message comes to: rows, a change, a dead letter or nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use skippr_connector::adapters::partitioned_log::{Body, TaggedRecords};
use skippr_connector::changes::{Operation, RowChange};
use skippr_connector::{Clock, Deletes, ReadContext};
use skippr_decode::{FolderKey, Format};
use skippr_error::{Error, Result};

use crate::debezium::Changes;
use crate::keys::{Key, PrimaryKey};
use crate::metadata::{Metadata, write_with_fields};
use crate::registry::{Registry, Subject};
use crate::schemas::{Schemas, Unframed};
use crate::tagged::members;

pub(crate) const MATCH_THE_KEY: &str = "set primary_key to the columns that the messages' keys hold, or to \
    _skippr_key with include_metadata";

/// What the config says of a topic's messages.
pub(crate) struct MessageRules {
    pub topic: String,
    pub place: String,
    pub registry: Option<Arc<Registry>>,
    /// Of the keys, and of the values.
    pub subjects: [Subject; 2],
    pub metadata: Metadata,
    pub is_debezium: bool,
    /// By partition and offset.
    pub skipped: BTreeSet<(i32, i64)>,
}

impl MessageRules {
    pub fn namespace(&self) -> String {
        format!("kafka.{}", self.topic)
    }

    /// The start of the keys of its checkpoints.
    pub fn checkpoint_prefix(&self) -> String {
        format!("kafka://{}", self.topic)
    }

    /// For a message without which the table would differ from its source for good.
    pub fn stop_at(&self, message: &BorrowedMessage, cause: &str, fix: &str) -> Error {
        let (partition, offset, topic) = (message.partition(), message.offset(), &self.topic);
        Error::data(format!(
            "the message at offset {offset} of partition {partition} of {topic} cannot land, so \
             none after it does"
        ))
        .cause(cause)
        .fix(format!(
            "{fix}; or make it a dead letter with `skip_messages: [{partition}@{offset}]` at {}",
            self.place
        ))
    }
}

/// Writes the tagged lines of one message at a time, with its metadata.
pub(crate) struct RecordWriter {
    pub metadata: Metadata,
    /// `record_field_path` would lose fields that stand beside the records which it finds.
    keeps_fields_apart: bool,
    clock: Arc<dyn Clock>,
    metadata_sample: Vec<FolderKey>,
    /// The last sample of a schema, and the same with the metadata.
    samples: (Vec<u8>, Vec<u8>),
    lines: Vec<u8>,
}

impl RecordWriter {
    /// A change that takes its place and its time from its message.
    pub fn change(&self, operation: Operation, message: &BorrowedMessage) -> RowChange {
        let sent_at = message.timestamp().to_millis().and_then(|millis| millis.checked_mul(1000));
        let changed_at = sent_at.unwrap_or_else(|| self.clock.utc().timestamp_micros());
        RowChange { operation, order: message.offset(), changed_at, unsent: Vec::new() }
    }

    /// `records` are tagged objects, and have one change each or none at all.
    pub fn write(
        &mut self,
        (message, key): (&BorrowedMessage, &Key),
        sample: Option<&[u8]>,
        records: &[&[u8]],
        changes: Vec<RowChange>,
    ) -> Body<'_> {
        let mut fields = self.metadata.of(message, key);
        let within = if self.keeps_fields_apart { Vec::new() } else { std::mem::take(&mut fields) };
        self.lines.clear();
        for record in records {
            write_with_fields(record, &within, &mut self.lines);
            self.lines.push(b'\n');
        }
        if let Some(new) = sample.filter(|sample| *sample != self.samples.0) {
            self.samples = (new.into(), Vec::new());
            write_with_fields(new, &self.metadata_sample, &mut self.samples.1);
        }
        let sample = sample.map(|_| &self.samples.1[..]);
        Body::Tagged(TaggedRecords { sample, lines: &self.lines, changes, fields })
    }
}

pub(crate) struct MessageDecoder {
    rules: Arc<MessageRules>,
    keys: Schemas,
    values: Schemas,
    record_bytes: usize,
    /// A value that is one object of JSON needs no reading as a file.
    is_json: bool,
    /// Nothing is wanted of a message but its value.
    is_plain: bool,
    applies_tombstones: bool,
    writer: RecordWriter,
    pub primary_key: PrimaryKey,
    pub debezium: Option<Changes>,
}

impl MessageDecoder {
    pub fn new(rules: Arc<MessageRules>, context: &ReadContext) -> Result<Self> {
        let (namespace, mut metadata) = (rules.namespace(), rules.metadata.clone());
        if context.conceals {
            let fate_of = |field: &str| (context.fate_of)(&namespace, field);
            metadata = metadata.concealing(fate_of, &rules.place)?;
        }
        let (mode, options) = (context.modes.of(&namespace), &context.unpacker.options);
        let applies_tombstones = mode.deletes() != Deletes::Ignore;
        let [keys, values] =
            rules.subjects.clone().map(|subject| Schemas::new(rules.registry.clone(), subject));
        let record_bytes = context.unpacker.limits.record_bytes;
        let keeps_fields_apart = context.has_record_field_path;
        Ok(Self {
            keys,
            values,
            record_bytes,
            is_json: matches!(options.format, Some(Format::Json | Format::Jsonl))
                && options.encoding.is_none(),
            is_plain: metadata.is_empty() && !applies_tombstones,
            applies_tombstones,
            writer: RecordWriter {
                metadata_sample: if keeps_fields_apart { Vec::new() } else { metadata.sample() },
                metadata,
                keeps_fields_apart,
                clock: context.clock.clone(),
                samples: Default::default(),
                lines: Vec::new(),
            },
            primary_key: PrimaryKey::new(context, &namespace),
            debezium: rules.is_debezium.then(|| Changes::new(rules.clone(), &mode, record_bytes)),
            rules,
        })
    }

    #[inline]
    pub fn decode<'a>(&'a mut self, message: &'a BorrowedMessage) -> Result<Body<'a>> {
        let Self { rules, keys, values, writer, primary_key, .. } = self;
        let (payload, record_bytes) = (message.payload(), self.record_bytes);
        if !rules.skipped.is_empty()
            && rules.skipped.contains(&(message.partition(), message.offset()))
        {
            return Ok(Body::Faulty(payload.unwrap_or_default(), "skip_messages names it".into()));
        }
        let value = payload.map(|bytes| values.unframe(bytes)).transpose()?;
        if let Some(changes) = &mut self.debezium {
            return changes.decode(message, (keys, value), primary_key, writer);
        }
        let value = match value {
            None if !self.applies_tombstones => return Ok(Body::Tombstone),
            Some(Unframed::Bytes(bytes)) if self.is_plain => return Ok(Body::Bytes(bytes)),
            Some(Unframed::Avro(schema, ..)) if self.is_plain => {
                return Ok(Body::Avro(schema, payload.unwrap_or_default()));
            }
            value => value,
        };
        let wants_key = self.applies_tombstones || writer.metadata.has_key();
        let key = Key::of(message.key().filter(|_| wants_key), keys, record_bytes)?;
        let mismatch = |cause: String| rules.stop_at(message, &cause, MATCH_THE_KEY);
        let Some(value) = value else {
            let record = primary_key.record_of(&key).map_err(mismatch)?;
            let delete = writer.change(Operation::Delete, message);
            return Ok(writer.write((message, &key), None, &[&record], vec![delete]));
        };
        let text = if let Unframed::Bytes(text) = value { Some(text) } else { None };
        let decoded = (text.is_none() || self.is_json).then(|| value.decode(record_bytes));
        let decoded = match decoded {
            Some(Ok(decoded)) if decoded.json.starts_with(b"{") => decoded,
            Some(Err(cause)) if text.is_none() => {
                return Ok(Body::Faulty(payload.unwrap_or_default(), cause));
            }
            // Plain rows land in their order among the changes, and so are merged just as well.
            _ => {
                let fields = writer.metadata.of(message, &key);
                return Ok(Body::WithFields(text.or(payload).unwrap_or_default(), fields));
            }
        };
        let mut changes = Vec::new();
        if self.applies_tombstones {
            // A record that lacks its key stays a plain row, which becomes a dead letter.
            let has_key = if primary_key.is_message_key() {
                !matches!(key, Key::Absent | Key::Bytes(_))
            } else {
                let record = members(&decoded.json).unwrap_or_default();
                let values = primary_key.values_in(&record);
                if let Some(values) = values.as_ref().filter(|_| !matches!(key, Key::Absent)) {
                    primary_key.check(&key, values).map_err(mismatch)?;
                }
                values.is_some()
            };
            changes.extend(has_key.then(|| writer.change(Operation::Update, message)));
        }
        Ok(writer.write((message, &key), Some(decoded.sample), &[&decoded.json], changes))
    }
}
