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
use crate::key_encodings::KeyReader;
use crate::keys::{Key, PrimaryKey};
use crate::metadata::{KEY, KEY_BYTES, Metadata, write_with_fields};
use crate::partitions::Partitions;
use crate::registry::{Registry, Subject};
use crate::schemas::{Schemas, Unframed};
use crate::tagged::members;

pub(crate) const MATCH_THE_KEY: &str = "set primary_key to the columns that the messages' keys hold, or to \
    _skippr_key with include_metadata";
const GIVE_KEYS: &str = "have the producer give each message its row's key, in a new topic; or take \
    out deletes, and set order_by to the columns that tell which record is newer";
pub(crate) const HAS_NO_ORDER: &str = "it has no key, and the topic has messages in several \
    partitions, so the order of its row's changes is not known";

/// What the config says of a topic's messages.
pub(crate) struct MessageRules {
    pub topic: String,
    pub place: String,
    pub registry: Option<Arc<Registry>>,
    /// Of the keys, and of the values.
    pub subjects: [Subject; 2],
    pub metadata: Metadata,
    pub is_debezium: bool,
    pub integer_keys: Option<bool>,
    pub accepts_missing_values: bool,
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
    pub keys: KeyReader,
    values: Schemas,
    record_bytes: usize,
    /// A value that is one object of JSON needs no reading as a file.
    is_json: bool,
    /// Nothing is wanted of a message but its value.
    is_plain: bool,
    applies_tombstones: bool,
    writer: RecordWriter,
    pub primary_key: PrimaryKey,
    pub partitions: Partitions,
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
        let primary_key = PrimaryKey::new(context, &namespace);
        let are_compared =
            applies_tombstones && !rules.is_debezium && !primary_key.is_message_key();
        Ok(Self {
            keys: KeyReader::new(keys, record_bytes, rules.integer_keys, are_compared),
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
            primary_key,
            partitions: Partitions::default(),
            debezium: rules.is_debezium.then(|| Changes::new(rules.clone(), &mode, record_bytes)),
            rules,
        })
    }

    #[inline]
    pub fn decode<'a>(&'a mut self, message: &'a BorrowedMessage) -> Result<Body<'a>> {
        let Self { rules, keys, values, writer, primary_key, partitions, .. } = self;
        let (payload, record_bytes) = (message.payload(), self.record_bytes);
        if !rules.skipped.is_empty()
            && rules.skipped.contains(&(message.partition(), message.offset()))
        {
            return Ok(Body::Faulty(payload.unwrap_or_default(), "skip_messages names it".into()));
        }
        let value = payload.map(|bytes| values.unframe(bytes)).transpose()?;
        if let Some(changes) = &mut self.debezium {
            partitions.note_message(message.partition());
            let parts = (&mut keys.schemas, value);
            return changes.decode(message, parts, partitions, primary_key, writer);
        }
        let value = match value {
            None if !self.applies_tombstones => return Ok(Body::Tombstone),
            Some(Unframed::Bytes(bytes)) if self.is_plain => return Ok(Body::Bytes(bytes)),
            Some(Unframed::Avro(schema, ..)) if self.is_plain => {
                return Ok(Body::Avro(schema, payload.unwrap_or_default()));
            }
            value => value,
        };
        partitions.note_message(message.partition());
        let wants_key = self.applies_tombstones || writer.metadata.has_key();
        let key_bytes = message.key().filter(|_| wants_key);
        let mut key = match key_bytes {
            // Every key lands there then, also one that happens to read as text.
            Some(bytes) if primary_key.has_field(KEY_BYTES) => Key::Bytes(bytes),
            bytes => keys.read(bytes)?,
        };
        let key_bytes = key_bytes.unwrap_or_default();
        if let Key::Bytes(_) = key {
            check_binary_key(message, rules, primary_key, &writer.metadata)?;
        }
        let mismatch = |cause: String| rules.stop_at(message, &cause, MATCH_THE_KEY);
        let Some(value) = value else {
            if keys.is_ambiguous(key_bytes, &key) {
                return Err(rules.stop_at(
                    message,
                    "its key may or may not be an integer in binary, and the topic has both kinds",
                    "say which with `integer_keys: true` or `false`",
                ));
            }
            let record = primary_key.record_of(&key).map_err(mismatch)?;
            keys.note(&key);
            let delete = writer.change(Operation::Delete, message);
            return Ok(writer.write((message, &key), None, &[&record], vec![delete]));
        };
        // Its row's tombstone may be in another partition, and be read before it or after.
        let is_unordered = self.applies_tombstones
            && matches!(key, Key::Absent)
            && !primary_key.is_message_key()
            && partitions.are_several_used();
        let unordered = || rules.stop_at(message, HAS_NO_ORDER, GIVE_KEYS);
        let text = if let Unframed::Bytes(text) = value { Some(text) } else { None };
        let decoded = (text.is_none() || self.is_json).then(|| value.decode(record_bytes));
        let decoded = match decoded {
            Some(Ok(decoded)) if decoded.json.starts_with(b"{") => decoded,
            Some(Err(cause)) if text.is_none() => {
                return Ok(Body::Faulty(payload.unwrap_or_default(), cause));
            }
            _ if is_unordered => return Err(unordered()),
            // Plain rows land in their order among the changes, and so are merged just as well.
            _ => {
                keys.note(&key);
                let fields = writer.metadata.of(message, &key);
                return Ok(Body::WithFields(text.or(payload).unwrap_or_default(), fields));
            }
        };
        // A record that lacks its key stays a plain row, which becomes a dead letter.
        let (mut is_change, mut marked) = (false, None);
        if self.applies_tombstones && primary_key.is_message_key() {
            is_change = !matches!(key, Key::Absent);
        } else if self.applies_tombstones {
            let record = members(&decoded.json).unwrap_or_default();
            marked = primary_key.with_text_marked(&record);
            let values = primary_key.values_in(&record);
            is_change = values.is_some();
            if is_change && is_unordered {
                return Err(unordered());
            }
            if let Some(values) = values.filter(|_| !matches!(key, Key::Absent))
                && let Err(cause) = primary_key.check(&key, &values)
            {
                let other = keys.other_reading(key_bytes, &key)?;
                let proven = other.filter(|other| primary_key.check(other, &values).is_ok());
                key = proven.ok_or_else(|| mismatch(cause))?;
            }
        }
        keys.note(&key);
        let changes = Vec::from_iter(is_change.then(|| writer.change(Operation::Update, message)));
        let record = marked.as_deref().unwrap_or(&decoded.json);
        Ok(writer.write((message, &key), Some(decoded.sample), &[record], changes))
    }
}

/// Fails if the merge goes by a field of the metadata in which this binary key does not land.
fn check_binary_key(
    message: &BorrowedMessage,
    rules: &MessageRules,
    primary_key: &PrimaryKey,
    metadata: &Metadata,
) -> Result<()> {
    let field = metadata.field_of_binary_keys();
    match [KEY, KEY_BYTES].into_iter().find(|&name| name != field && primary_key.has_field(name)) {
        Some(named) if metadata.has_key() => Err(rules.stop_at(
            message,
            &format!("its key is binary, so it lands in {field} and not in {named}"),
            &format!("set `primary_key: {field}`, which then holds keys of every kind"),
        )),
        _ => Ok(()),
    }
}
