//! A column chunk's dictionary, which closes once it no longer pays.

use std::hash::Hash;

use ahash::AHashMap;

use super::packing::{hybrid, width_of};

const DICTIONARY_BYTES: usize = 512 << 10;
/// So few repeats among the first values mean over 50,000 different ones.
const SAMPLE: usize = 2048;
const FEWEST_REPEATS: usize = 40;

#[derive(Default)]
pub(super) struct Dictionary {
    /// The values in use, as its page holds them.
    pub plain: Vec<u8>,
    pub count: usize,
    is_closed: bool,
    has_been_used: bool,
    numbers: AHashMap<i64, u32>,
    /// Up to 15 bytes and their count.
    short: AHashMap<u128, u32>,
    long: AHashMap<Box<[u8]>, u32>,
}

/// A text, with the bytes that follow it.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub rest: &'a [u8],
    pub length: usize,
}

impl<'a> Text<'a> {
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.rest[..self.length]
    }

    /// The first 15 bytes, and in the last byte the length if it is less than 16.
    #[inline(always)]
    pub fn head(self) -> u128 {
        let all = u128::from_le_bytes(
            self.rest.first_chunk().copied().unwrap_or_else(|| crate::scan::padded(self.rest)),
        );
        let length = self.length.min(15);
        all & ((1 << (8 * length)) - 1) | (self.length.min(16) as u128) << 120
    }
}

#[inline(always)]
fn index_of<K: Hash + Eq>(known: &mut AHashMap<K, u32>, key: K, add: impl FnOnce() -> u32) -> u32 {
    known.get(&key).copied().unwrap_or_else(|| *known.entry(key).or_insert(add()))
}

impl Dictionary {
    /// `size` is in bytes.
    #[inline(always)]
    pub fn index_of_number(&mut self, value: i64, size: usize) -> u32 {
        index_of(&mut self.numbers, value, || {
            add([&value.to_le_bytes()[..size], &[]], &mut self.plain, &mut self.count)
        })
    }

    #[inline(always)]
    pub fn index_of_text(&mut self, text: Text) -> u32 {
        let mut add = || {
            add(
                [&(text.length as u32).to_le_bytes(), text.bytes()],
                &mut self.plain,
                &mut self.count,
            )
        };
        if text.length < 16 {
            return index_of(&mut self.short, text.head(), add);
        }
        self.long
            .get(text.bytes())
            .copied()
            .unwrap_or_else(|| *self.long.entry(text.bytes().into()).or_insert(add()))
    }

    /// Writes the page's indices. Returns the values that are new, or `None` if it gives up.
    #[inline(always)]
    pub fn encode<T: Copy>(
        &mut self,
        values: &[T],
        out: &mut Vec<u8>,
        index: impl Fn(&mut Self, T) -> u32,
    ) -> Option<Vec<T>> {
        if self.is_closed || values.is_empty() {
            return None;
        }
        let (before, mut indices, mut new) =
            ((self.plain.len(), self.count), Vec::with_capacity(values.len()), Vec::new());
        for part in values.chunks(SAMPLE) {
            indices.extend(part.iter().map(|&value| {
                let (count, index) = (self.count, index(self, value));
                new.extend((self.count != count).then_some(value));
                index
            }));
            let is_futile = !self.has_been_used
                && indices.len() == SAMPLE
                && self.count + FEWEST_REPEATS > SAMPLE;
            if is_futile || self.plain.len() > DICTIONARY_BYTES {
                self.plain.truncate(before.0);
                *self = Self {
                    plain: std::mem::take(&mut self.plain),
                    count: before.1,
                    is_closed: true,
                    ..Self::default()
                };
                return None;
            }
        }
        self.has_been_used = true;
        let width = width_of(self.count as u64 - 1).max(1);
        out.push(width as u8);
        hybrid(&indices, width, out);
        Some(new)
    }
}

fn add(parts: [&[u8]; 2], plain: &mut Vec<u8>, count: &mut usize) -> u32 {
    parts.into_iter().for_each(|part| plain.extend_from_slice(part));
    *count += 1;
    *count as u32 - 1
}
