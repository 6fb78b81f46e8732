//! The adapter for numbered messages in partitions, such as a Kafka topic's.
//!
//! Each partition has a checkpoint with its next offset. The log is the only record that counts:
//! the offsets are published to the server after a commit, but never read from there.

mod gatherer;
mod offsets;
mod reader;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skippr_decode::FolderKey;
use skippr_decode::avro::AvroSchema;
use skippr_error::Result;
use skippr_wal::Durable;

use crate::changes::RowChange;
use crate::{Capabilities, Lifetime, Splitting};
pub use offsets::{last_deletes, saved_key_fields};
pub use reader::reader;

pub const CAPABILITIES: Capabilities = Capabilities {
    lifetime: Lifetime::Endless,
    can_reread: true,
    can_rewind: true,
    splitting: Splitting::KeepsOrder,
    has_named_inputs: false,
    declares_tables: false,
    is_consistent: false,
    has_changes: false,
    has_tombstones: false,
};

/// One scan's connection to a topic.
///
/// Within a partition, messages must come in the order of their offsets, and an offset must always
/// stand for the same message. One that comes a second time is dropped. Calls come one at a time,
/// though not all from one thread.
pub trait Topic: Send {
    fn namespace(&self) -> &str;

    /// A partition's checkpoint has this key, a `/` and its number.
    fn key(&self) -> &str;

    /// Goes to `positions`, the next offset by partition. It is called before the first poll, and
    /// again whenever the scan goes back. Returns the positions that it has chosen itself, as for
    /// a partition that has none. Those are committed at once.
    ///
    /// `marks` tell the partitions that were read from others of the same name. Where one does not
    /// hold, the topic must hand over no message of that partition until it has failed, or has
    /// chosen an earlier position.
    fn seek(&mut self, positions: &Positions, marks: &Marks) -> Result<Positions>;

    /// Hands over at most one message, and waits for it no longer than `wait`. After an error, the
    /// messages so far are committed, and then the scan fails.
    fn poll(&mut self, wait: Duration, take: &mut dyn FnMut(Entry)) -> Result<Polled>;

    /// Tells others how far the commits have come. It need not succeed.
    fn publish(&mut self, positions: &Positions, proof: &Durable);

    /// How many messages lie past `positions`, as far as is known.
    fn lag(&self, positions: &Positions) -> u64;

    /// Whether this scan has an end, and has not reached it.
    fn is_short_of_its_end(&self) -> bool;

    /// What it has to say since the last call.
    fn take_warnings(&mut self) -> Vec<String>;

    /// The fields of the primary key, if it has taken them from a message. They are committed with
    /// that message, since rows may wait for a merge when the topic has no message left to show them.
    fn key_fields(&self) -> Option<&[String]> {
        None
    }

    /// Tells it the key's fields as the log has them. Another worker may have found them.
    fn recall_key_fields(&mut self, _fields: Vec<String>) -> Result<()> {
        Ok(())
    }

    /// The encodings that its keys have shown, if it needs them to read later keys. Each is
    /// committed with the message that has shown it, and those that the log has are added here.
    fn key_encodings(&mut self) -> Option<&mut BTreeSet<KeyEncoding>> {
        None
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyEncoding {
    /// Big-endian, in 4 or 8 bytes.
    Integer,
    /// Text, or a registry's frame.
    Other,
}

/// The next offset of each partition.
pub type Positions = std::collections::BTreeMap<i32, i64>;

/// The last message that was read of each partition.
pub type Marks = std::collections::BTreeMap<i32, Mark>;

/// Part of the state format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub offset: i64,
    /// In milliseconds since 1970.
    pub timestamp: i64,
    /// Of the leader that took the message. Older brokers keep none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader_epoch: Option<i32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Polled {
    Busy,
    Idle,
    /// Its partitions have changed. What is not committed must go, and a seek must follow.
    Moved,
    Ended,
}

pub struct Entry<'a> {
    pub partition: i32,
    pub offset: i64,
    /// In milliseconds since 1970, if the message has one.
    pub timestamp: Option<i64>,
    pub leader_epoch: Option<i32>,
    pub body: Body<'a>,
}

pub enum Body<'a> {
    Bytes(&'a [u8]),
    /// In the registry's framing.
    Avro(&'a Arc<AvroSchema>, &'a [u8]),
    /// As `Bytes`, and each of its records gains these fields.
    WithFields(&'a [u8], Vec<FolderKey>),
    Tagged(TaggedRecords<'a>),
    /// A dead letter, and why.
    Faulty(&'a [u8], String),
    Tombstone,
    /// An offset that holds no message, such as the end of a transaction.
    Gap,
}

/// What one message has been decoded to.
pub struct TaggedRecords<'a> {
    /// A tagged record that shows their types. `None` if they add nothing to those of their neighbours.
    pub sample: Option<&'a [u8]>,
    /// Tagged lines, each with its line end.
    pub lines: &'a [u8],
    /// One for each line, or none if they are plain rows.
    pub changes: Vec<RowChange>,
    /// Fields that each record gains, also those that `record_field_path` finds within a line.
    pub fields: Vec<FolderKey>,
}
