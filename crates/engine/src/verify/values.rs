//! Hashes a column's values by what they mean, so that a sink's own spelling is no difference.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch};
use arrow_schema::{ArrowError, DataType, FieldRef, Schema, TimeUnit};
use skippr_columnar::arrow::{conform, is_json};
use skippr_columnar::print::Printer;
use skippr_schema::calendar;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::json;

/// MurmurHash3's finalizer. It is one to one, and each bit of its input reaches all of its output.
#[inline]
pub(super) fn mix(mut word: u64) -> u64 {
    word = (word ^ word >> 33).wrapping_mul(0xFF51_AFD7_ED55_8CCD);
    word = (word ^ word >> 33).wrapping_mul(0xC4CE_B9FE_1A85_EC53);
    word ^ word >> 33
}

/// Postgres stores U+FFFD for a NUL.
pub(super) fn hash_text(text: &[u8], seed: u64) -> u64 {
    if text.contains(&0) {
        let parts: Vec<&[u8]> = text.split(|&byte| byte == 0).collect();
        return xxh3_64_with_seed(&parts.join("\u{FFFD}".as_bytes()), seed);
    }
    xxh3_64_with_seed(text, seed)
}

/// One of the columns that are compared.
pub(super) struct ComparedColumn {
    pub field: FieldRef,
    /// It is text, and the sink keeps it in a type of the user's choice, such as `uuid` or `boolean`.
    pub is_respelled: bool,
    /// Keeps a value from counting as the same value in another column.
    pub seed: u64,
}

impl ComparedColumn {
    /// A hash for each value, which is 0 for a null. `array` may have a wider type than the column.
    pub fn hashes(&self, array: &ArrayRef, lane: u64) -> Result<Vec<u64>, ArrowError> {
        let seed = mix(self.seed ^ lane);
        if array.data_type() == self.field.data_type() {
            return self.hashes_of_own_type(array, seed);
        }
        let target = Arc::new(Schema::new([self.field.clone()]));
        match conform(&RecordBatch::try_from_iter([(self.field.name(), array.clone())])?, &target) {
            Ok(converted) => self.hashes_of_own_type(converted.column(0), seed),
            // The sink cannot have this value, so any hash will do that none of its own has.
            Err(_) if array.len() <= 1 => {
                Ok(vec![if array.logical_null_count() > 0 { 0 } else { !seed }; array.len()])
            }
            Err(_) => {
                let half = array.len() / 2;
                let mut hashes = self.hashes(&array.slice(0, half), lane)?;
                hashes.extend(self.hashes(&array.slice(half, array.len() - half), lane)?);
                Ok(hashes)
            }
        }
    }

    fn hashes_of_own_type(&self, array: &ArrayRef, seed: u64) -> Result<Vec<u64>, ArrowError> {
        use {DataType as D, TimeUnit::Microsecond};
        let rows = 0..array.len();
        let whole = |value: i64| mix(seed.wrapping_add(value as u64));
        // Adding zero makes -0 positive.
        let real =
            |value: f64| whole(if value.is_nan() { -1 } else { (value + 0.0).to_bits() as i64 });
        let of_json = |text: &[u8]| json::hash(text, seed).unwrap_or_else(|| hash_text(text, seed));
        let mut hashes: Vec<u64> = match array.data_type() {
            D::Boolean => array.as_boolean().values().iter().map(|bit| whole(bit.into())).collect(),
            D::Int16 => each::<Int16Type>(array, |value| whole(value.into())),
            D::Int32 => each::<Int32Type>(array, |value| whole(value.into())),
            D::Int64 => each::<Int64Type>(array, whole),
            D::Date32 => each::<Date32Type>(array, |value| whole(value.into())),
            D::Time64(Microsecond) => each::<Time64MicrosecondType>(array, whole),
            D::Timestamp(Microsecond, _) => each::<TimestampMicrosecondType>(array, whole),
            D::Float32 => each::<Float32Type>(array, |value| real(value.into())),
            D::Float64 => each::<Float64Type>(array, real),
            D::Decimal128(..) => each::<Decimal128Type>(array, |value| {
                mix(whole((value >> 64) as i64) ^ value as u64)
            }),
            D::Binary => {
                let values = array.as_binary::<i32>();
                rows.map(|row| xxh3_64_with_seed(values.value(row), seed)).collect()
            }
            D::FixedSizeBinary(_) => {
                let values = array.as_fixed_size_binary();
                rows.map(|row| xxh3_64_with_seed(values.value(row), seed)).collect()
            }
            D::Utf8 => {
                let values = array.as_string::<i32>();
                let texts = rows.map(|row| values.value(row).as_bytes());
                if is_json(&self.field) {
                    texts.map(of_json).collect()
                } else if self.is_respelled {
                    texts.map(|text| hash_any_spelling(text, seed)).collect()
                } else if values.value_data().contains(&0) {
                    texts.map(|text| hash_text(text, seed)).collect()
                } else {
                    texts.map(|text| xxh3_64_with_seed(text, seed)).collect()
                }
            }
            _ => {
                let (printer, mut text) = (Printer::new(&self.field, array)?, Vec::new());
                let printed = |row| {
                    text.clear();
                    printer.json(row, &mut text);
                    of_json(&text)
                };
                rows.map(printed).collect()
            }
        };
        if let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            hashes.iter_mut().zip(&nulls).for_each(|(hash, is_valid)| *hash *= u64::from(is_valid));
        }
        Ok(hashes)
    }
}

fn each<T: ArrowPrimitiveType>(array: &ArrayRef, hash: impl Fn(T::Native) -> u64) -> Vec<u64> {
    array.as_primitive::<T>().values().iter().map(|value| hash(*value)).collect()
}

/// Of text that stands for a boolean, a time, a UUID, an address or JSON.
fn hash_any_spelling(text: &[u8], seed: u64) -> u64 {
    let word = String::from_utf8_lossy(text.trim_ascii()).to_lowercase();
    let is_any = |words: [&str; 4]| words.iter().any(|full| full.starts_with(&word));
    let digits: String = word.chars().filter(|letter| !"{}-:.".contains(*letter)).collect();
    let address = word.strip_suffix("/32").or(word.strip_suffix("/128")).unwrap_or(&word);
    let time = calendar::parse_time(text)
        .or_else(|| calendar::parse_time(format!("{word:0>5}:00").as_bytes()))
        .or_else(|| calendar::parse_time(format!("0{word}").as_bytes()));
    let meaning = if is_any(["false", "no", "off", "0"]) && !word.is_empty() {
        "false".into()
    } else if is_any(["true", "yes", "on", "1"]) && !word.is_empty() {
        "true".into()
    } else if let Ok(address) = address.parse::<std::net::IpAddr>() {
        address.to_string()
    } else if let Some(nanos) = time {
        format!("{nanos} ns")
    } else if let Some(hash) = json::hash(text, seed) {
        return hash;
    } else if [12, 16, 32].contains(&digits.len())
        && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    {
        digits
    } else {
        return hash_text(text, seed);
    };
    hash_text(meaning.as_bytes(), seed)
}

/// Appends bytes that sort as a merge orders these values. A null is the least.
pub(super) fn push_order(printer: &Printer, row: usize, by_letter: bool, out: &mut Vec<u8>) {
    const SCALE: u8 = 10;
    if printer.is_null(row) {
        return out.push(0);
    }
    let text = printer.string(row);
    let sortable = |number: i128| (number as u128 ^ 1 << 127).to_be_bytes();
    let real = text.parse::<f64>().ok().filter(|_| !by_letter);
    if let Some(moment) = calendar::parse(text.as_bytes()).filter(|_| !by_letter) {
        out.push(1);
        out.extend(sortable(moment.nanos));
    } else if let Some(real) = real {
        // The double decides first, and the digits tell apart what it has rounded together.
        let bits = (real + 0.0).to_bits();
        out.push(2);
        out.extend(if real < 0.0 { !bits } else { bits | 1 << 63 }.to_be_bytes());
        let whole =
            text.parse::<i128>().ok().and_then(|it| it.checked_mul(10_i128.pow(SCALE.into())));
        let exact = whole.or_else(|| {
            let (whole, fraction) = text.split_once('.')?;
            format!("{whole}{fraction:0<10.10}").parse().ok()
        });
        out.extend(sortable(exact.unwrap_or(0)));
    } else {
        out.push(3);
        out.extend(text.bytes().chain([0]));
    }
}
