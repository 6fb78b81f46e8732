//! Hashes of how a text starts, by which it is known under another name.

use std::io::{self, Read};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

/// The most that a head covers.
pub(super) const HEAD_BYTES: usize = 4096;

/// A hash of the first bytes of `start`. Their count is a power of two, so that a text has only a
/// few heads to look up, however much of it an earlier reading had reached.
pub(super) fn head(start: &[u8]) -> Option<String> {
    let length = 1 << start.len().min(HEAD_BYTES).checked_ilog2()?;
    Some(format!("{:016x}", xxh3_64(&start[..length])))
}

/// Every head that a reading of this text can have saved, from the longest.
pub fn heads(start: &[u8]) -> impl Iterator<Item = String> {
    let lengths = (0..=HEAD_BYTES.ilog2()).rev().map(|power| 1 << power);
    lengths.filter_map(|length| head(start.get(..length)?))
}

/// The hash of the text before each of the ascending `offsets`, as far as the text goes.
pub fn hashes_at(mut text: impl Read, offsets: &[u64]) -> io::Result<Vec<String>> {
    let (mut hasher, mut at, mut hashes) = (Xxh3Default::new(), 0, Vec::new());
    let mut block = Vec::new();
    for &offset in offsets {
        while at < offset {
            block.clear();
            if (&mut text).take((offset - at).min(1 << 20)).read_to_end(&mut block)? == 0 {
                return Ok(hashes);
            }
            hasher.update(&block);
            at += block.len() as u64;
        }
        hashes.push(digest(&hasher));
    }
    Ok(hashes)
}

pub(super) fn digest(hasher: &Xxh3Default) -> String {
    format!("{:032x}", hasher.digest128())
}
