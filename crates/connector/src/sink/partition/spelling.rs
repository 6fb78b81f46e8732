//! A partition's value as the name of a folder.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::Write;

use skippr_columnar::hive::{EMPTY_PARTITION, NULL_PARTITION};
use skippr_schema::names::shortened;

/// What a file system takes for a folder's name.
const FOLDER_BYTES: usize = 255;

pub(crate) struct Spelling<'a> {
    /// A value that is at most this long once fully encoded is always written so.
    usual_bytes: usize,
    /// False for a load that an earlier release planned. That release cut every longer value and
    /// had no marker for empty text. It may have written some of the load's files, so the retry
    /// must use the same folders.
    is_current: bool,
    /// Gathers the keys of which a value has been cut.
    cut_keys: &'a RefCell<BTreeSet<String>>,
}

impl<'a> Spelling<'a> {
    pub fn new(
        is_catalogued: bool,
        is_current: bool,
        cut_keys: &'a RefCell<BTreeSet<String>>,
    ) -> Self {
        Self { usual_bytes: if is_catalogued { 240 } else { 150 }, is_current, cut_keys }
    }

    /// Encodes the value fully if that fits, or else sparingly. If neither fits, it is cut and
    /// ends in a hash of the whole.
    pub fn write(&self, key: &str, value: Option<&[u8]>, out: &mut Vec<u8>) {
        let Some(value) = value else { return out.extend(NULL_PARTITION.bytes()) };
        if self.is_current && value.is_empty() {
            return out.extend(EMPTY_PARTITION.bytes());
        } else if self.is_current && value == EMPTY_PARTITION.as_bytes() {
            return out.extend(EMPTY_PARTITION.replacen('_', "%5F", 1).bytes());
        }
        let room = if self.is_current { FOLDER_BYTES.saturating_sub(key.len() + 1) } else { 0 };
        if encode(value, is_unreserved, room.max(self.usual_bytes), out)
            || encode(value, is_harmless, room, out)
        {
            return;
        }
        self.cut_keys.borrow_mut().insert(key.into());
        // Encoding may triple each byte.
        let start = shortened(String::from_utf8_lossy(value).into_owned(), self.usual_bytes / 3);
        encode(start.as_bytes(), is_unreserved, self.usual_bytes, out);
    }
}

/// Nothing that a path, a URL or a reader of partitions could take for something else.
fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

/// What Hive itself leaves as it is, but for `+`, which some readers take for a space.
fn is_harmless(byte: u8) -> bool {
    !byte.is_ascii_control() && !br##""#%'*+/:=?[\]^{"##.contains(&byte)
}

/// Percent-encodes all bytes that are not plain. Writes nothing if that takes more than `room`.
fn encode(value: &[u8], is_plain: fn(u8) -> bool, room: usize, out: &mut Vec<u8>) -> bool {
    let looks_null = value.eq_ignore_ascii_case(b"null") || value == NULL_PARTITION.as_bytes();
    let start = out.len();
    for (at, &byte) in value.iter().enumerate() {
        // Some file systems drop a dot or a space at the end of a name.
        let would_vanish = at + 1 == value.len() && matches!(byte, b'.' | b' ');
        match is_plain(byte) && !would_vanish && !(looks_null && at == 0) {
            true => out.push(byte),
            false => drop(write!(out, "%{byte:02X}")),
        }
    }
    let fits = out.len() - start <= room;
    if !fits {
        out.truncate(start);
    }
    fits
}
