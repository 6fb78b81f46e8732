//! Encodes the values of one column chunk page by page, and keeps their bounds.

use arrow_schema::DataType;
use parquet::basic::Encoding;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::dictionary::{Dictionary, Text};
use super::packing::deltas;
use super::page::OpenPage;
use super::row_group::Encodings;

const BOUND_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PhysicalType {
    Boolean,
    Int32,
    Int64,
    Double,
    Text,
}

impl PhysicalType {
    pub fn of(ty: &DataType) -> Option<Self> {
        use arrow_schema::TimeUnit::Second;
        Some(match ty {
            DataType::Boolean => PhysicalType::Boolean,
            DataType::Int32 | DataType::Date32 => PhysicalType::Int32,
            DataType::Timestamp(Second, _) => return None,
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => PhysicalType::Int64,
            DataType::Float64 => PhysicalType::Double,
            DataType::Utf8 => PhysicalType::Text,
            _ => return None,
        })
    }
}

pub(super) struct Values {
    kind: PhysicalType,
    encodings: Encodings,
    pub dictionary: Dictionary,
    /// Of numbers, a double's by [`ordered`].
    range: Option<(i64, i64)>,
    text_range: Option<(Vec<u8>, Vec<u8>)>,
}

/// Turns the bits of doubles into numbers of the same order, and back. `NaN` lies past the infinities.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Values {
    pub fn new(kind: PhysicalType, encodings: Encodings) -> Self {
        Self { kind, encodings, dictionary: Dictionary::new(), range: None, text_range: None }
    }

    pub fn encode(&mut self, page: &OpenPage, out: &mut Vec<u8>) -> Encoding {
        match self.kind {
            PhysicalType::Text => self.encode_texts(page, out),
            _ => self.encode_numbers(&page.numbers, out),
        }
    }

    fn encode_numbers(&mut self, numbers: &[i64], out: &mut Vec<u8>) -> Encoding {
        let size = if self.kind == PhysicalType::Int32 { 4 } else { 8 };
        let new = (self.kind != PhysicalType::Boolean)
            .then(|| self.dictionary.encode_numbers(numbers, size, out))
            .flatten();
        let key = |number| {
            if self.kind == PhysicalType::Double { ordered(number) } else { number }
        };
        let widen =
            |(least, most): (i64, i64), number| (least.min(key(number)), most.max(key(number)));
        let range = self.range.unwrap_or((i64::MAX, i64::MIN));
        let (least, most) = match new {
            Some(new) => new.iter().map(|&bits| bits as i64).fold(range, widen),
            None => numbers.iter().copied().fold(range, widen),
        };
        self.range = Some((least, most)).filter(|_| least <= most);
        match self.kind {
            _ if new.is_some() => return Encoding::RLE_DICTIONARY,
            PhysicalType::Int64 if self.encodings == Encodings::Compact && !numbers.is_empty() => {
                deltas(numbers, out);
                return Encoding::DELTA_BINARY_PACKED;
            }
            PhysicalType::Boolean => out.extend(
                numbers
                    .chunks(8)
                    .map(|bits| bits.iter().rev().fold(0, |all, &bit| all << 1 | bit as u8)),
            ),
            PhysicalType::Int32 => {
                out.extend(numbers.iter().flat_map(|&number| (number as i32).to_le_bytes()))
            }
            _ => out.extend(numbers.iter().flat_map(|number| number.to_le_bytes())),
        }
        Encoding::PLAIN
    }

    fn encode_texts(&mut self, page: &OpenPage, out: &mut Vec<u8>) -> Encoding {
        if let Some(new) = self.dictionary.encode_texts(page.texts(), out) {
            widen_text_range(&mut self.text_range, new);
            return Encoding::RLE_DICTIONARY;
        }
        widen_text_range(&mut self.text_range, page.texts());
        if self.encodings == Encodings::Basic || page.values() == 0 {
            for text in page.texts() {
                out.extend_from_slice(&(text.length as u32).to_le_bytes());
                out.extend_from_slice(text.bytes());
            }
            return Encoding::PLAIN;
        }
        deltas(&Vec::from_iter(page.texts().map(|text| text.length as i64)), out);
        out.extend_from_slice(&page.text);
        Encoding::DELTA_LENGTH_BYTE_ARRAY
    }

    pub fn statistics(&self, nulls: u64) -> Statistics {
        fn of<T>(range: Option<(T, T)>, nulls: u64) -> ValueStatistics<T> {
            let (least, most) = range.unzip();
            ValueStatistics::new(least, most, None, Some(nulls), false)
        }
        let range = self.range;
        match self.kind {
            PhysicalType::Boolean => {
                Statistics::Boolean(of(range.map(|(least, most)| (least != 0, most != 0)), nulls))
            }
            PhysicalType::Int32 => {
                Statistics::Int32(of(range.map(|(least, most)| (least as i32, most as i32)), nulls))
            }
            PhysicalType::Int64 => Statistics::Int64(of(range, nulls)),
            PhysicalType::Double => {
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
            PhysicalType::Text => {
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

fn widen_text_range<'a>(
    range: &mut Option<(Vec<u8>, Vec<u8>)>,
    texts: impl Iterator<Item = Text<'a>>,
) {
    // Most are told apart by their heads.
    let mut texts = texts.map(|text| (text.head().swap_bytes() >> 8, text.bytes()));
    let Some(first) = texts.next() else { return };
    let (mut least, mut most) = (first, first);
    for keyed in texts {
        if keyed.0 <= least.0 || keyed.0 >= most.0 {
            (least, most) = (least.min(keyed), most.max(keyed));
        }
    }
    // One byte more than a bound keeps shows that it was cut.
    let kept = |text: &[u8]| text[..text.len().min(BOUND_BYTES + 1)].to_vec();
    let earlier = range.take().unwrap_or_else(|| (kept(least.1), kept(most.1)));
    *range = Some((earlier.0.min(kept(least.1)), earlier.1.max(kept(most.1))));
}

fn lower_bound(text: &[u8]) -> Vec<u8> {
    text[..text.len().min(BOUND_BYTES)]
        .utf8_chunks()
        .next()
        .map_or("", |chunk| chunk.valid())
        .into()
}

fn upper_bound(text: &[u8]) -> Option<Vec<u8>> {
    let mut bound = lower_bound(text);
    if text.len() > BOUND_BYTES {
        bound.truncate(bound.iter().rposition(|&byte| byte < 0x7F)? + 1);
        *bound.last_mut()? += 1;
    }
    Some(bound)
}
