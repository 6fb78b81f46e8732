//! Takes numbers and strings off the front of a slice. `None` means that it was too short.

use std::io::Read;

use flate2::read::{DeflateDecoder, ZlibDecoder};

#[derive(Clone, Copy)]
pub(crate) struct Bytes<'b>(pub &'b [u8]);

#[inline]
pub(crate) fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |total, &byte| total << 8 | u64::from(byte))
}

#[inline]
pub(crate) fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |total, &byte| total << 8 | u64::from(byte))
}

/// A two's complement number of 1 to 8 bytes, with its lowest first.
#[inline]
pub(crate) fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len().clamp(1, 8);
    (little(bytes) << unused) as i64 >> unused
}

/// Counts from the lowest bit of the first byte.
#[inline]
pub(crate) fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
}

impl<'b> Bytes<'b> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'b [u8]> {
        self.0.split_off(..count)
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// With its lowest byte first.
    #[inline]
    pub fn number(&mut self, width: usize) -> Option<usize> {
        self.take(width).map(|bytes| little(bytes) as usize)
    }

    /// A string behind its length, which takes `width` bytes.
    #[inline]
    pub fn counted(&mut self, width: usize) -> Option<&'b [u8]> {
        let length = self.number(width)?;
        self.take(length)
    }

    /// The protocol's integer of 1, 3, 4 or 9 bytes.
    pub fn packed(&mut self) -> Option<usize> {
        match self.byte()? {
            252 => self.number(2),
            253 => self.number(3),
            254 => self.number(8),
            small => Some(small.into()),
        }
    }

    pub fn packed_string(&mut self) -> Option<&'b [u8]> {
        let length = self.packed()?;
        self.take(length)
    }

    /// The rest, as MariaDB compresses an event or a column: a byte of flags, the length, and the
    /// deflated bytes.
    pub fn inflate(mut self) -> Option<Vec<u8>> {
        let flags = self.byte().filter(|flags| flags & 0xF0 == 0x80)?;
        let (length, mut plain) = (big(self.take(usize::from(flags & 7))?), Vec::new());
        let read = match flags & 8 {
            0 => ZlibDecoder::new(self.0).take(length).read_to_end(&mut plain),
            _ => DeflateDecoder::new(self.0).take(length).read_to_end(&mut plain),
        };
        (read.ok()? as u64 == length).then_some(plain)
    }
}
