//! Encodes the values of one column chunk, page by page: with a dictionary for as long as that pays.

use std::hash::Hash;

use ahash::AHashMap;
use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::ScalarBuffer;
use arrow_schema::DataType;
use parquet::basic::Encoding;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::levels::Leaf;
use super::packing::{deltas, hybrid, width_of};

const DICTIONARY_BYTES: usize = 512 << 10;
/// So few repeats among the first values mean over 50,000 different ones.
const SAMPLE: usize = 2048;
const FEWEST_REPEATS: usize = 40;
const BOUND_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Boolean,
    Int32,
    Int64,
    Double,
    Text,
}

impl Kind {
    pub fn of(ty: &DataType) -> Option<Self> {
        use arrow_schema::TimeUnit::Second;
        Some(match ty {
            DataType::Boolean => Kind::Boolean,
            DataType::Int32 | DataType::Date32 => Kind::Int32,
            DataType::Timestamp(Second, _) => return None,
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => Kind::Int64,
            DataType::Float64 => Kind::Double,
            DataType::Utf8 => Kind::Text,
            _ => return None,
        })
    }
}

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

pub(super) struct Values {
    kind: Kind,
    pub dictionary: Dictionary,
    /// Of numbers, a double's by [`ordered`].
    range: Option<(i64, i64)>,
    text_range: Option<(Vec<u8>, Vec<u8>)>,
}

/// Turns the bits of doubles into numbers of the same order, and back. `NaN` lies past the infinities.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// A text, with the bytes that follow it.
#[derive(Clone, Copy)]
struct Text<'a> {
    rest: &'a [u8],
    length: usize,
}

impl<'a> Text<'a> {
    #[inline(always)]
    fn bytes(self) -> &'a [u8] {
        &self.rest[..self.length]
    }

    /// The first 15 bytes, and in the last byte the length if it is less than 16.
    #[inline(always)]
    fn head(self) -> u128 {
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
    /// Writes the page's indices. Returns the values that are new, or `None` if it gives up.
    #[inline(always)]
    fn encode<T: Copy>(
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

impl Values {
    pub fn new(kind: Kind) -> Self {
        Self { kind, dictionary: Dictionary::default(), range: None, text_range: None }
    }

    pub fn encode(&mut self, page: &[Leaf], out: &mut Vec<u8>) -> Encoding {
        if self.kind == Kind::Text {
            let mut texts = Vec::new();
            for leaf in page {
                let (offsets, bytes) = (
                    leaf.array.as_string::<i32>().value_offsets(),
                    leaf.array.as_string::<i32>().value_data(),
                );
                leaf.gather(&mut texts, |at| Text {
                    rest: &bytes[offsets[at] as usize..],
                    length: (offsets[at + 1] - offsets[at]) as usize,
                });
            }
            return self.encode_texts(&texts, out);
        }
        let mut numbers = Vec::new();
        for leaf in page {
            let data = leaf.array.to_data();
            let (buffer, start, count) = (data.buffers()[0].clone(), data.offset(), data.len());
            match self.kind {
                Kind::Boolean => {
                    let all = leaf.array.as_boolean().values();
                    leaf.gather(&mut numbers, |at| all.value(at).into())
                }
                Kind::Int32 => {
                    let all = ScalarBuffer::<i32>::new(buffer, start, count);
                    leaf.gather(&mut numbers, |at| all[at].into())
                }
                _ => {
                    let all = ScalarBuffer::<i64>::new(buffer, start, count);
                    leaf.gather(&mut numbers, |at| all[at])
                }
            }
        }
        self.encode_numbers(&numbers, out)
    }

    fn encode_numbers(&mut self, numbers: &[i64], out: &mut Vec<u8>) -> Encoding {
        let size = if self.kind == Kind::Int32 { 4 } else { 8 };
        let index = |own: &mut Dictionary, value: i64| {
            index_of(&mut own.numbers, value, || {
                add([&value.to_le_bytes()[..size], &[]], &mut own.plain, &mut own.count)
            })
        };
        let new = (self.kind != Kind::Boolean)
            .then(|| self.dictionary.encode(numbers, out, index))
            .flatten();
        let keys = new
            .as_deref()
            .unwrap_or(numbers)
            .iter()
            .map(|&own| if self.kind == Kind::Double { ordered(own) } else { own });
        let (least, most) = keys
            .fold(self.range.unwrap_or((i64::MAX, i64::MIN)), |(least, most), own| {
                (least.min(own), most.max(own))
            });
        self.range = Some((least, most)).filter(|_| least <= most);
        match self.kind {
            _ if new.is_some() => return Encoding::RLE_DICTIONARY,
            Kind::Int64 if !numbers.is_empty() => {
                deltas(numbers, out);
                return Encoding::DELTA_BINARY_PACKED;
            }
            Kind::Boolean => out.extend(
                numbers
                    .chunks(8)
                    .map(|bits| bits.iter().rev().fold(0, |all, &bit| all << 1 | bit as u8)),
            ),
            Kind::Int32 => out.extend(numbers.iter().flat_map(|&own| (own as i32).to_le_bytes())),
            _ => out.extend(numbers.iter().flat_map(|own| own.to_le_bytes())),
        }
        Encoding::PLAIN
    }

    fn encode_texts(&mut self, texts: &[Text], out: &mut Vec<u8>) -> Encoding {
        let index = |own: &mut Dictionary, text: Text| {
            let mut add = || {
                add(
                    [&(text.length as u32).to_le_bytes(), text.bytes()],
                    &mut own.plain,
                    &mut own.count,
                )
            };
            if text.length < 16 {
                return index_of(&mut own.short, text.head(), add);
            }
            own.long
                .get(text.bytes())
                .copied()
                .unwrap_or_else(|| *own.long.entry(text.bytes().into()).or_insert(add()))
        };
        let new = self.dictionary.encode(texts, out, index);
        self.widen_text_range(new.as_deref().unwrap_or(texts));
        if new.is_some() {
            return Encoding::RLE_DICTIONARY;
        }
        if texts.is_empty() {
            return Encoding::PLAIN;
        }
        deltas(&texts.iter().map(|own| own.length as i64).collect::<Vec<_>>(), out);
        // Texts that follow each other in memory are copied as one.
        for run in texts.chunk_by(|own, next| std::ptr::eq(&own.rest[own.length..], next.rest)) {
            let last = run[run.len() - 1];
            out.extend_from_slice(
                &run[0].rest[..run[0].rest.len() - last.rest.len() + last.length],
            );
        }
        Encoding::DELTA_LENGTH_BYTE_ARRAY
    }

    fn widen_text_range(&mut self, texts: &[Text]) {
        // Most are told apart by their heads.
        let key = |own: &Text| own.head().swap_bytes() >> 8;
        let Some(first) = texts.first() else { return };
        let (mut least, mut most) = ((key(first), first.bytes()), (key(first), first.bytes()));
        for own in texts.iter().map(|own| (key(own), own.bytes())) {
            (least, most) =
                (if own < least { own } else { least }, if own > most { own } else { most });
        }
        // One byte more than a bound keeps shows that it was cut.
        let kept = |text: &[u8]| text[..text.len().min(BOUND_BYTES + 1)].to_vec();
        let range = self.text_range.take().unwrap_or_else(|| (kept(least.1), kept(most.1)));
        self.text_range = Some((range.0.min(kept(least.1)), range.1.max(kept(most.1))));
    }

    pub fn statistics(&self, nulls: u64) -> Statistics {
        fn of<T>(range: Option<(T, T)>, nulls: u64) -> ValueStatistics<T> {
            let (least, most) = range.unzip();
            ValueStatistics::new(least, most, None, Some(nulls), false)
        }
        let range = self.range;
        match self.kind {
            Kind::Boolean => {
                Statistics::Boolean(of(range.map(|(least, most)| (least != 0, most != 0)), nulls))
            }
            Kind::Int32 => {
                Statistics::Int32(of(range.map(|(least, most)| (least as i32, most as i32)), nulls))
            }
            Kind::Int64 => Statistics::Int64(of(range, nulls)),
            Kind::Double => {
                let double = |key| f64::from_bits(ordered(key) as u64);
                // Readers disagree on where `NaN` stands, and the format wants both zeros inside.
                let range = range
                    .map(|(least, most)| (double(least), double(most)))
                    .filter(|(least, most)| least <= most);
                Statistics::Double(of(
                    range
                        .map(|(least, most)| (if least == 0.0 { -0.0 } else { least }, most + 0.0)),
                    nulls,
                ))
            }
            Kind::Text => {
                let range = self.text_range.as_ref().and_then(|(least, most)| {
                    Some((lower_bound(least).into(), upper_bound(most)?.into()))
                });
                let (is_least, is_most) = self
                    .text_range
                    .as_ref()
                    .map(|(least, most)| (least.len() <= BOUND_BYTES, most.len() <= BOUND_BYTES))
                    .filter(|_| range.is_some())
                    .unwrap_or_default();
                Statistics::ByteArray(
                    of(range, nulls).with_min_is_exact(is_least).with_max_is_exact(is_most),
                )
            }
        }
    }
}

fn lower_bound(text: &[u8]) -> Vec<u8> {
    text[..text.len().min(BOUND_BYTES)].utf8_chunks().next().map_or("", |own| own.valid()).into()
}

fn upper_bound(text: &[u8]) -> Option<Vec<u8>> {
    let mut bound = lower_bound(text);
    if text.len() > BOUND_BYTES {
        bound.truncate(bound.iter().rposition(|&byte| byte < 0x7F)? + 1);
        *bound.last_mut()? += 1;
    }
    Some(bound)
}
