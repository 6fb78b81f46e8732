//! Tells keys that are integers in binary from others of their length.
//!
//! The four bytes of 825373492 are also the text `1234`, and the eight of a larger number may look
//! like a registry's frame. Only the topic's other keys show which is meant.

use std::collections::BTreeSet;

use skippr_connector::adapters::partitioned_log::KeyEncoding;
use skippr_error::Result;

use crate::keys::{Key, is_text};
use crate::schemas::Schemas;

pub(crate) struct KeyReader {
    pub schemas: Schemas,
    record_bytes: usize,
    /// What `integer_keys` says.
    stated: Option<bool>,
    /// Keys stand for columns of the values, so a record can prove how its key is meant.
    are_compared: bool,
    /// Those that the topic's keys have had so far.
    pub shown: BTreeSet<KeyEncoding>,
}

fn fits_integer(bytes: &[u8]) -> bool {
    matches!(bytes.len(), 4 | 8)
}

impl KeyReader {
    pub fn new(
        schemas: Schemas,
        record_bytes: usize,
        stated: Option<bool>,
        are_compared: bool,
    ) -> Self {
        Self { schemas, record_bytes, stated, are_compared, shown: BTreeSet::new() }
    }

    /// Whether what it has been shown is worth a checkpoint.
    pub fn needs_memory(&self) -> bool {
        self.are_compared
    }

    /// The likelier reading of a key. While the topic has shown nothing, text is text.
    pub fn read<'a>(&mut self, bytes: Option<&'a [u8]>) -> Result<Key<'a>> {
        let is_integer = |bytes: &[u8]| {
            let has_only_integers = self.shown.iter().eq([&KeyEncoding::Integer]);
            self.stated.unwrap_or(has_only_integers && (self.are_compared || !is_text(bytes)))
        };
        match bytes {
            Some(bytes) if fits_integer(bytes) && is_integer(bytes) => Ok(Key::Bytes(bytes)),
            _ => Key::of(bytes, &mut self.schemas, self.record_bytes),
        }
    }

    /// What else the bytes that were read as `key` may mean.
    pub fn other_reading<'a>(&mut self, bytes: &'a [u8], key: &Key) -> Result<Option<Key<'a>>> {
        match key {
            _ if self.stated.is_some() || !fits_integer(bytes) => Ok(None),
            Key::Bytes(_) => Key::of(Some(bytes), &mut self.schemas, self.record_bytes).map(Some),
            _ => Ok(Some(Key::Bytes(bytes))),
        }
    }

    /// Whether the topic has keys of both kinds, and the one that was read as `key` may be of either.
    pub fn is_ambiguous(&self, bytes: &[u8], key: &Key) -> bool {
        self.are_compared
            && self.stated.is_none()
            && self.shown.contains(&KeyEncoding::Integer)
            && fits_integer(bytes)
            && !matches!(key, Key::Bytes(_))
    }

    /// Takes note of the key of a message that is to land.
    pub fn note(&mut self, key: &Key) {
        self.shown.extend(match key {
            Key::Absent => None,
            Key::Bytes(bytes) => fits_integer(bytes).then_some(KeyEncoding::Integer),
            Key::Text(_) | Key::Decoded(_) => Some(KeyEncoding::Other),
        });
    }
}
