//! Turns a table's envelopes and tombstones into the changes that its write mode needs.

use std::collections::HashMap;
use std::sync::Arc;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use skippr_connector::adapters::partitioned_log::Body;
use skippr_connector::changes::{Operation, RowChange};
use skippr_connector::{Deletes, WriteMode};
use skippr_error::Result;

use super::{ConnectType, Converter, Event};
use crate::keys::{Key, PrimaryKey, is_text};
use crate::messages::{HAS_NO_ORDER, MessageRules, RecordWriter};
use crate::partitions::Partitions;
use crate::schemas::{Schemas, Unframed};
use crate::tagged::{is_null, members, text, write_object, written};

const CHECK_THE_TOPIC: &str = "check that Debezium writes this topic, with no transform that unwraps \
    its envelopes, and check schema_registry_url";
const USE_ITS_KEY: &str = "take out primary_key, so that it is the key of the messages; or have \
    Debezium use those columns, with message.key.columns";
const GIVE_A_KEY: &str = "have Debezium copy the table to a new topic, with message.key.columns or \
    with one partition; or use write_mode: append, which lands each change as a row";

pub(crate) struct Changes {
    rules: Arc<MessageRules>,
    keys: Converter,
    values: Converter,
    record_bytes: usize,
    is_merged: bool,
    applies_deletes: bool,
    /// For each partition whose last message was a delete, the key of that.
    deleted: HashMap<i32, Vec<u8>>,
    /// An envelope has come with no schema.
    pub has_lacked_schema: bool,
}

impl Changes {
    pub fn new(rules: Arc<MessageRules>, mode: &WriteMode, record_bytes: usize) -> Self {
        Self {
            rules,
            keys: Converter::new(),
            values: Converter::new(),
            record_bytes,
            is_merged: matches!(mode, WriteMode::Merge { .. }),
            applies_deletes: mode.deletes() != Deletes::Ignore,
            deleted: HashMap::new(),
            has_lacked_schema: false,
        }
    }

    pub fn decode<'a>(
        &mut self,
        message: &BorrowedMessage,
        (key_schemas, value): (&mut Schemas, Option<Unframed>),
        partitions: &Partitions,
        primary_key: &mut PrimaryKey,
        writer: &'a mut RecordWriter,
    ) -> Result<Body<'a>> {
        let rules = self.rules.clone();
        let stop = |cause: &str, fix| rules.stop_at(message, cause, fix);
        let unreadable = |cause: String| stop(&cause, CHECK_THE_TOPIC);
        let key = self.key_of(message, key_schemas)?;
        let last_deleted = self.deleted.remove(&message.partition());
        let payload = value.map(|value| self.values.open(value, self.record_bytes)).transpose();
        let Some(payload) = payload.map_err(unreadable)?.filter(|it| !is_null(&it.json)) else {
            // It only repeats the delete before it, unless compaction has removed that.
            let is_news = message.key().is_some() && message.key() != last_deleted.as_deref();
            if !(is_news && self.applies_deletes) {
                return Ok(if self.applies_deletes { Body::Gap } else { Body::Tombstone });
            }
            learn_key(&key, primary_key, &rules, message)?;
            let record = primary_key.record_of(&key).map_err(|cause| stop(&cause, USE_ITS_KEY))?;
            let delete = writer.change(Operation::Delete, message);
            return Ok(writer.write((message, &key), None, &[&record], vec![delete]));
        };
        let has_no_key = matches!(key, Key::Absent);
        let Some(Event { operation, mut row, old_row, mut unsent, changed_at }) =
            Event::of(&payload, self.is_merged && has_no_key).map_err(unreadable)?
        else {
            return Ok(Body::Gap);
        };
        self.has_lacked_schema |= matches!(payload.ty, ConnectType::Unchanged);
        add_key_fields(&mut row, &key);
        if operation == Operation::Insert && self.is_merged && rules.accepts_missing_values {
            unsent.clear();
        }
        match operation {
            Operation::Truncate if self.is_merged && !primary_key.is_known() => {
                // No row has landed yet, or its key would be known.
                return Ok(Body::Gap);
            }
            Operation::Truncate if self.applies_deletes && partitions.count > 1 => {
                return Err(stop(
                    "it is a truncate, and with several partitions it is not known which changes \
                     came before it",
                    "give such a table's topic one partition, and copy the table anew",
                ));
            }
            Operation::Insert if self.is_merged && !unsent.is_empty() => {
                return Err(stop(
                    &format!(
                        "a row has changed its key, and Postgres has not sent its large \"{}\"",
                        unsent[0]
                    ),
                    "set `accept_missing_values: true` to land null for it; then give the table \
                     REPLICA IDENTITY FULL, and have Debezium copy that row again",
                ));
            }
            Operation::Truncate => {}
            _ if self.is_merged => {
                learn_key(&key, primary_key, &rules, message)?;
                if has_no_key && partitions.are_several_used() {
                    return Err(stop(HAS_NO_ORDER, GIVE_A_KEY));
                }
                // A delete has made-up values in the columns outside the table's own key.
                if !has_no_key {
                    primary_key.record_of(&key).map_err(|cause| stop(&cause, USE_ITS_KEY))?;
                }
            }
            _ => {}
        }
        if operation == Operation::Delete {
            self.deleted.extend(message.key().map(|key| (message.partition(), key.into())));
        }
        let mut change = writer.change(operation, message);
        change.changed_at = changed_at.unwrap_or(change.changed_at);
        let mut old_key = old_row.filter(|old| has_other_key(old, &row, primary_key));
        if self.is_merged && matches!(payload.ty, ConnectType::Unchanged) {
            for record in old_key.iter_mut().chain([&mut row]) {
                let marked = members(record).and_then(|all| primary_key.with_text_marked(&all));
                *record = marked.unwrap_or(std::mem::take(record));
            }
        }
        let mut changes = Vec::from_iter(
            old_key.as_ref().map(|_| RowChange { operation: Operation::OldKey, ..change.clone() }),
        );
        changes.push(RowChange { unsent, ..change });
        let records: Vec<&[u8]> = old_key.as_deref().into_iter().chain([&row[..]]).collect();
        Ok(writer.write((message, &key), Some(payload.row_sample), &records, changes))
    }

    /// Its fields get their types as those of the row do.
    fn key_of<'m>(
        &mut self,
        message: &'m BorrowedMessage,
        schemas: &mut Schemas,
    ) -> Result<Key<'m>> {
        let Some(bytes) = message.key() else { return Ok(Key::Absent) };
        let unframed = schemas.unframe(bytes)?;
        let is_record = match &unframed {
            Unframed::Avro(schema, ..) => !schema.is_wrapped(),
            _ => true,
        };
        let mut json = Vec::new();
        match self.keys.open(unframed, self.record_bytes) {
            Ok(payload) if is_null(&payload.json) => Ok(Key::Absent),
            Ok(payload) if is_record && payload.ty.write(&payload.json, &mut json).is_some() => {
                Ok(Key::Decoded(json))
            }
            _ if is_text(bytes) => Ok(Key::Text(bytes)),
            _ => Key::of(Some(bytes), schemas, self.record_bytes),
        }
    }
}

/// Takes the primary key from the first message, and holds the later ones to it.
fn learn_key(
    key: &Key,
    primary_key: &mut PrimaryKey,
    rules: &MessageRules,
    message: &BorrowedMessage,
) -> Result<()> {
    if primary_key.is_known() && primary_key.learned.is_none() {
        return Ok(());
    }
    match (key.field_names().filter(|names| !names.is_empty()), &primary_key.learned) {
        (Some(names), None) => primary_key.learn(names),
        (None, None) => Err(rules.stop_at(
            message,
            "its key is missing or no record, so it does not show the table's primary key",
            "set primary_key, or use write_mode: append",
        )),
        (names, Some(known)) if names.as_ref() != Some(known) => Err(rules.stop_at(
            message,
            &format!(
                "its key has other fields than {}, which rows are merged by",
                known.join(", ")
            ),
            "if the table's primary key has changed, set primary_key to the new one",
        )),
        _ => Ok(()),
    }
}

/// A delete may come with no row, and a key may have fields that tell the shards of a table apart.
fn add_key_fields(row: &mut Vec<u8>, key: &Key) {
    let Key::Decoded(key) = key else { return };
    let Some((of_key, mut own)) = members(key).zip(members(row)) else { return };
    let count = own.len();
    for member in of_key {
        if own.iter().all(|other| other.0 != member.0) {
            own.push(member);
        }
    }
    if own.len() > count {
        *row = written(|out| write_object(own, out));
    }
}

/// Only for a table with no key of its own. Debezium makes any other change of key a delete and an insert.
fn has_other_key(old_row: &[u8], row: &[u8], primary_key: &mut PrimaryKey) -> bool {
    let [old, new] = [old_row, row].map(|row| primary_key.values_in(&members(row)?));
    old.zip(new).is_some_and(|(old, new)| old.into_iter().map(text).ne(new.into_iter().map(text)))
}
