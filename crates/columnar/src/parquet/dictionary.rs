//! A column chunk's dictionary, which closes once it no longer pays.

use ahash::RandomState;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::packing::{Hybrid, width_of};

const DICTIONARY_BYTES: usize = 512 << 10;
/// So few repeats among the first values mean over 50,000 different ones.
const SAMPLE: usize = 2048;
const FEWEST_REPEATS: usize = 40;
/// With so many slots for each value, most searches end at their first.
const SLOTS_PER_VALUE: usize = 4;
const FIRST_SLOTS: usize = 256;
const EMPTY: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Dictionary {
    /// The values in use, as its page holds them.
    pub plain: Vec<u8>,
    pub count: usize,
    is_closed: bool,
    numbers: Index<u64>,
    /// By the [`Text::head`] of a short text, and by the hash of a long one.
    texts: Index<u128>,
    /// Where each text stands in `plain`.
    starts: Vec<u32>,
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
        const MASKS: [u128; 17] = {
            let (mut masks, mut length) = ([u128::MAX >> 8; 17], 0);
            while length < 16 {
                (masks[length], length) = ((1 << (8 * length)) - 1, length + 1);
            }
            masks
        };
        let all = match self.rest.first_chunk() {
            Some(&bytes) => bytes,
            None => crate::scan::padded(self.rest),
        };
        let length = self.length.min(16);
        u128::from_le_bytes(all) & MASKS[length] | (length as u128) << 120
    }
}

/// Finds the index of a key, in the order of their adding. It takes half the time of a general hash
/// map, since nothing is ever removed.
#[derive(Default)]
struct Index<K> {
    keys: Vec<K>,
    /// Open addressing. The count is a power of two.
    slots: Vec<u32>,
    /// Random, so that no input can be made to collide.
    seed: u64,
}

impl<K: Copy + PartialEq + Into<u128>> Index<K> {
    fn memory(&self) -> usize {
        size_of::<K>() * self.keys.capacity() + size_of_val(&self.slots[..])
    }

    #[inline(always)]
    fn first_slot(&self, key: K) -> usize {
        let (high, low) = ((key.into() >> 64) as u64, key.into() as u64);
        let product = u128::from(low ^ self.seed) * u128::from(high ^ self.seed.rotate_left(29));
        let folded = ((product >> 64) as u64 ^ product as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (folded >> 40) as usize & self.slots.len().wrapping_sub(1)
    }

    /// `is_same` tells apart two values that have one key.
    #[inline(always)]
    fn find(&self, key: K, is_same: impl Fn(usize) -> bool) -> Option<u32> {
        let mut slot = self.first_slot(key);
        loop {
            let index = *self.slots.get(slot)?;
            if *self.keys.get(index as usize)? == key && is_same(index as usize) {
                return Some(index);
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
    }

    fn add(&mut self, key: K) {
        self.keys.push(key);
        let mut first = self.keys.len() - 1;
        if self.keys.len() * SLOTS_PER_VALUE > self.slots.len() {
            (self.slots, first) = (vec![EMPTY; (4 * self.slots.len()).max(FIRST_SLOTS)], 0);
        }
        for index in first..self.keys.len() {
            let mut slot = self.first_slot(self.keys[index]);
            while self.slots[slot] != EMPTY {
                slot = (slot + 1) & (self.slots.len() - 1);
            }
            self.slots[slot] = index as u32;
        }
    }
}

impl Dictionary {
    pub fn new() -> Self {
        let (mut dictionary, seed) = (Self::default(), RandomState::new().hash_one(0));
        (dictionary.numbers.seed, dictionary.texts.seed) = (seed, seed);
        dictionary
    }

    pub fn memory(&self) -> usize {
        let texts = self.texts.memory() + size_of::<u32>() * self.starts.capacity();
        self.plain.capacity() + self.numbers.memory() + texts
    }

    /// Writes the page's indices. Returns the values that are new, or `None` if it gives up.
    /// `size` is in bytes.
    pub fn encode_numbers(
        &mut self,
        values: &[i64],
        size: usize,
        out: &mut Vec<u8>,
    ) -> Option<&[u64]> {
        let first_new = self.count;
        self.encode(values.iter(), out, |dictionary, &value| {
            match dictionary.numbers.find(value as u64, |_| true) {
                Some(index) => index,
                None => dictionary.add_number(value, size),
            }
        })?;
        Some(&self.numbers.keys[first_new..])
    }

    /// As [`Dictionary::encode_numbers`].
    pub fn encode_texts<'t>(
        &mut self,
        texts: impl ExactSizeIterator<Item = Text<'t>>,
        out: &mut Vec<u8>,
    ) -> Option<impl Iterator<Item = Text<'_>>> {
        let first_new = self.count;
        self.encode(texts, out, |dictionary, text| {
            let (key, found) = match text.length < 16 {
                true => (text.head(), dictionary.texts.find(text.head(), |_| true)),
                false => dictionary.find_long_text(text.bytes()),
            };
            match found {
                Some(index) => index,
                None => dictionary.add_text(key, text.bytes()),
            }
        })?;
        let dictionary = &*self;
        Some((first_new..self.count).map(move |index| dictionary.text(index)))
    }

    fn text(&self, index: usize) -> Text<'_> {
        let start = self.starts[index] as usize;
        let end = self.starts.get(index + 1).map_or(self.plain.len(), |&next| next as usize - 4);
        Text { rest: &self.plain[start..], length: end - start }
    }

    #[inline(never)]
    fn find_long_text(&self, bytes: &[u8]) -> (u128, Option<u32>) {
        let key = 16 << 120 | u128::from(xxh3_64_with_seed(bytes, self.texts.seed));
        (key, self.texts.find(key, |index| self.text(index).bytes() == bytes))
    }

    #[inline(never)]
    fn add_number(&mut self, value: i64, size: usize) -> u32 {
        self.numbers.add(value as u64);
        self.add_plain(&value.to_le_bytes()[..size])
    }

    #[inline(never)]
    fn add_text(&mut self, key: u128, bytes: &[u8]) -> u32 {
        self.texts.add(key);
        self.plain.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.starts.push(self.plain.len() as u32);
        self.add_plain(bytes)
    }

    fn add_plain(&mut self, bytes: &[u8]) -> u32 {
        self.plain.extend_from_slice(bytes);
        self.count += 1;
        self.count as u32 - 1
    }

    #[inline(always)]
    fn encode<T>(
        &mut self,
        mut values: impl ExactSizeIterator<Item = T>,
        out: &mut Vec<u8>,
        index: impl Fn(&mut Self, T) -> u32,
    ) -> Option<()> {
        if self.is_closed || values.len() == 0 {
            return None;
        }
        let (bytes, count, mut indices) = (self.plain.len(), self.count, vec![0; values.len()]);
        for (number, part) in indices.chunks_mut(SAMPLE).enumerate() {
            for (slot, value) in part.iter_mut().zip(&mut values) {
                *slot = index(self, value);
            }
            let is_futile = count == 0
                && number == 0
                && part.len() == SAMPLE
                && self.count + FEWEST_REPEATS > SAMPLE;
            if is_futile || self.plain.len() > DICTIONARY_BYTES {
                let plain = self.plain[..bytes].to_vec();
                *self = Self { plain, count, is_closed: true, ..Self::default() };
                return None;
            }
        }
        let width = width_of(self.count as u64 - 1).max(1);
        let mut packed = Hybrid::new(width);
        packed.extend(&indices);
        out.push(width as u8);
        out.append(&mut packed.finish());
        Some(())
    }
}
