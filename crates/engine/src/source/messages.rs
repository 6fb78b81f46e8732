//! Feeds of messages: those that are deleted, and those that have positions.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skippr_error::Result;
use skippr_formats::AvroSchema;
use skippr_wal::Durable;

/// Messages that come again until they are deleted. Dropping it gives back the ones that were not.
pub trait Queue: Send {
    fn namespace(&self) -> &str;

    /// A commit is made at this many bytes, if not before.
    fn batch_bytes(&self) -> u64;

    /// What comes within `patience`, which may be nothing. `None` once no more will.
    fn receive(&mut self, patience: Duration) -> Result<Option<Vec<Message>>>;

    /// Returns whether all are gone for sure. Only a commit makes the proof.
    fn delete(&mut self, handles: &[String], proof: &Durable) -> Result<bool>;

    fn take_warnings(&mut self) -> Vec<String>;
}

pub struct Message {
    /// The same whenever this message comes again.
    pub id: String,
    /// What deletes it. With the source's name, it stands for the message in dead letters.
    pub handle: String,
    pub body: Vec<u8>,
    /// Why it is a dead letter whatever its body holds.
    pub fault: Option<&'static str>,
}

/// Numbered messages in partitions.
pub trait Topic: Send {
    fn namespace(&self) -> &str;

    /// A partition's key is this, a `/` and its number.
    fn key(&self) -> &str;

    /// Goes to `positions`, the next offset by partition. Returns those that it has chosen itself.
    ///
    /// `marks` tell the partitions that were read from others of the same name. Where one does not
    /// hold, the topic must hand over no message of that partition until it has failed, or has
    /// chosen an earlier position.
    fn seek(&mut self, positions: &Positions, marks: &Marks) -> Result<Positions>;

    /// Hands over at most one message.
    fn poll(&mut self, patience: Duration, take: &mut dyn FnMut(Entry)) -> Result<Polled>;

    /// Tells others how far the commits have come.
    fn publish(&mut self, positions: &Positions, proof: &Durable);

    /// How many messages lie past `positions`, as far as is known.
    fn lag(&self, positions: &Positions) -> u64;

    /// Whether it has an end, and has not reached it.
    fn is_short_of_its_end(&self) -> bool;

    fn take_warnings(&mut self) -> Vec<String>;
}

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
    /// A dead letter, and why.
    Faulty(&'a [u8], String),
    Tombstone,
    /// An offset that holds no message, such as the end of a transaction.
    Gap,
}
