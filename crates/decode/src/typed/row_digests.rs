//! A hash and a size for each row of a batch, worked out a column at a time.
//!
//! A hash depends on the row's values and the names of their fields. It does not depend on how
//! they are encoded: on dictionaries, on the width of an integer, on the unit of a time, or on the
//! order of the columns. Checkpoints hold these hashes, so they are part of the state format.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayAccessor, ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, DataType, Field, Fields, TimeUnit};
use skippr_columnar::print::{INT96, PARQUET_TYPE, Printer, int96_nanos};
use skippr_schema::calendar::NANOS_PER_DAY;
use xxhash_rust::xxh3::xxh3_64;

/// The hash of a null. A field with it adds nothing to its row, as if the row lacked the field.
const NULL: u64 = 0;
/// What a value counts for beside the bytes of its text or of its items.
const VALUE_BYTES: u64 = 8;

pub(crate) struct RowDigests {
    pub hashes: Vec<u64>,
    /// About how many bytes each row takes once its dictionaries and views are unpacked.
    pub sizes: Vec<u64>,
}

impl RowDigests {
    pub fn of_batch(batch: &RecordBatch) -> Result<Self, ArrowError> {
        let rows = of_members(batch.schema_ref().fields(), batch.columns(), batch.num_rows())?;
        Ok(Self {
            sizes: (0..batch.num_rows()).map(|row| rows.size(row)).collect(),
            hashes: rows.hashes,
        })
    }
}

/// The digests of an array's values.
struct Digests {
    hashes: Vec<u64>,
    /// Every value has at least this size.
    least_size: u64,
    /// What each has beyond that. Empty if none has more.
    extra_sizes: Vec<u64>,
}

impl Digests {
    fn of_fixed_size(hashes: Vec<u64>) -> Self {
        Self { hashes, least_size: VALUE_BYTES, extra_sizes: Vec::new() }
    }

    fn of_pairs(hashes_and_sizes: impl Iterator<Item = (u64, u64)>) -> Self {
        let (hashes, extra_sizes) = hashes_and_sizes.unzip();
        Self { hashes, least_size: VALUE_BYTES, extra_sizes }
    }

    fn size(&self, index: usize) -> u64 {
        self.least_size + self.extra_sizes.get(index).unwrap_or(&0)
    }

    /// Of values that stand at these places here. The place of a null may lie outside.
    fn gather(&self, places: impl Iterator<Item = usize>) -> Self {
        let digest = |place| (self.hashes.get(place).copied().unwrap_or(NULL), self.size(place));
        Self::of_pairs(places.map(digest))
    }

    /// Of lists whose items stand in these ranges here.
    fn lists(&self, ranges: impl Iterator<Item = Range<usize>>) -> Self {
        let digest = |items: Range<usize>| {
            let hashes = self.hashes.get(items.clone()).unwrap_or_default();
            let extra = self.extra_sizes.get(items).unwrap_or_default().iter().sum::<u64>();
            let hash = hashes.iter().fold(mix(1), |hash, item| mix(hash.rotate_left(23) ^ item));
            (hash, extra + self.least_size * hashes.len() as u64)
        };
        Self::of_pairs(ranges.map(digest))
    }
}

/// Spreads each bit of the input over all of the output, and gives no two inputs the same.
#[inline(always)]
fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    let value = (value ^ (value >> 32)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    value ^ (value >> 32)
}

/// A number needs no mixing of its own, since its struct or list mixes it. This keeps 0 apart from a null.
#[inline(always)]
fn of_number(bits: u64) -> u64 {
    bits ^ 0x9E37_79B9_7F4A_7C15
}

fn of_members(fields: &Fields, arrays: &[ArrayRef], rows: usize) -> Result<Digests, ArrowError> {
    let mut all = Digests::of_fixed_size(vec![of_number(0); rows]);
    for (field, array) in fields.iter().zip(arrays) {
        let (member, name) = (of_array(field, array)?, xxh3_64(field.name().as_bytes()));
        // A sum does not depend on the order of the fields.
        for (sum, &hash) in all.hashes.iter_mut().zip(&member.hashes) {
            *sum = sum.wrapping_add(if hash == NULL { 0 } else { mix(hash ^ name) });
        }
        all.least_size += member.least_size;
        all.extra_sizes.resize(all.extra_sizes.len().max(member.extra_sizes.len()), 0);
        all.extra_sizes.iter_mut().zip(&member.extra_sizes).for_each(|(sum, size)| *sum += size);
    }
    Ok(all)
}

fn of_array(field: &Field, array: &dyn Array) -> Result<Digests, ArrowError> {
    use DataType::*;
    let mut digests = match array.data_type() {
        Struct(fields) => of_members(fields, array.as_struct().columns(), array.len())?,
        List(item) => {
            let lists = array.as_list::<i32>();
            between(item, lists.values(), lists.offsets().iter().map(|&offset| offset as usize))?
        }
        LargeList(item) => {
            let lists = array.as_list::<i64>();
            between(item, lists.values(), lists.offsets().iter().map(|&offset| offset as usize))?
        }
        &FixedSizeList(ref item, size) => {
            let offsets = (0..=array.len()).map(|row| row * size as usize);
            between(item, array.as_fixed_size_list().values(), offsets)?
        }
        Map(..) => {
            // Writers name a map's keys and values as they like.
            let (maps, entries) = (array.as_map(), array.as_map().entries());
            let named = |(field, name): (&std::sync::Arc<Field>, &str)| {
                field.as_ref().clone().with_name(name)
            };
            let fields: Fields = entries.fields().iter().zip(["key", "value"]).map(named).collect();
            let ranges = maps.offsets().windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
            of_members(&fields, entries.columns(), entries.len())?.lists(ranges)
        }
        Dictionary(..) => {
            let words = array.as_any_dictionary();
            match words.values().is_empty() {
                true => Digests::of_fixed_size(vec![NULL; array.len()]),
                false => {
                    of_array(field, words.values())?.gather(words.normalized_keys().into_iter())
                }
            }
        }
        _ => of_scalars(field, array).map_or_else(|| of_printed(field, array), Ok)?,
    };
    if let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner()).set_indices().for_each(|row| digests.hashes[row] = NULL);
    }
    Ok(digests)
}

/// Of lists whose items lie between one offset and the next.
fn between(
    item: &Field,
    values: &ArrayRef,
    offsets: impl Iterator<Item = usize>,
) -> Result<Digests, ArrowError> {
    let offsets: Vec<usize> = offsets.collect();
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    let items = of_array(item, &values.slice(first, last - first))?;
    Ok(items.lists(offsets.windows(2).map(|pair| pair[0] - first..pair[1] - first)))
}

fn of_scalars(field: &Field, array: &dyn Array) -> Option<Digests> {
    use {DataType::*, TimeUnit::*};
    let nanos_in = |unit: &TimeUnit| match unit {
        Second => 1_000_000_000,
        Millisecond => 1_000_000,
        Microsecond => 1000,
        Nanosecond => 1,
    };
    Some(match array.data_type() {
        Null => Digests::of_fixed_size(vec![NULL; array.len()]),
        Boolean => {
            let values = array.as_boolean().values().iter();
            Digests::of_fixed_size(values.map(|value| of_number(value.into())).collect())
        }
        Int8 => numbers::<Int8Type>(array, |value| value as u64),
        Int16 => numbers::<Int16Type>(array, |value| value as u64),
        Int32 => numbers::<Int32Type>(array, |value| value as u64),
        Int64 => numbers::<Int64Type>(array, |value| value as u64),
        UInt8 => numbers::<UInt8Type>(array, u64::from),
        UInt16 => numbers::<UInt16Type>(array, u64::from),
        UInt32 => numbers::<UInt32Type>(array, u64::from),
        UInt64 => numbers::<UInt64Type>(array, |value| value),
        Float16 => numbers::<Float16Type>(array, |value| float_bits(value.to_f64())),
        Float32 => numbers::<Float32Type>(array, |value| float_bits(value.into())),
        Float64 => numbers::<Float64Type>(array, float_bits),
        &Decimal32(_, scale) => {
            numbers::<Decimal32Type>(array, |value| decimal_bits(value.into(), scale))
        }
        &Decimal64(_, scale) => {
            numbers::<Decimal64Type>(array, |value| decimal_bits(value.into(), scale))
        }
        &Decimal128(_, scale) => {
            numbers::<Decimal128Type>(array, |value| decimal_bits(value, scale))
        }
        Date32 => times::<i32>(array, NANOS_PER_DAY as u64),
        Date64 => times::<i64>(array, nanos_in(&Millisecond)),
        Time32(unit) => times::<i32>(array, nanos_in(unit)),
        Time64(unit) | Timestamp(unit, _) | Duration(unit) => times::<i64>(array, nanos_in(unit)),
        Utf8 => texts(array.as_string::<i32>()),
        LargeUtf8 => texts(array.as_string::<i64>()),
        Utf8View => texts(array.as_string_view()),
        Binary => texts(array.as_binary::<i32>()),
        LargeBinary => texts(array.as_binary::<i64>()),
        BinaryView => texts(array.as_binary_view()),
        FixedSizeBinary(_) if field.metadata().get(PARQUET_TYPE).is_some_and(|ty| ty == INT96) => {
            let nanos = |row| int96_nanos(array.as_fixed_size_binary().value(row)).unwrap_or(0);
            Digests::of_fixed_size(
                (0..array.len()).map(|row| of_number(nanos(row) as u64)).collect(),
            )
        }
        FixedSizeBinary(_) => texts(array.as_fixed_size_binary()),
        _ => return None,
    })
}

/// For the rare types, such as unions. Their text is what stays the same.
fn of_printed(field: &Field, array: &dyn Array) -> Result<Digests, ArrowError> {
    let (printer, mut text) = (Printer::new(field, array)?, Vec::new());
    Ok(Digests::of_pairs((0..array.len()).map(|row| {
        text.clear();
        printer.text(row, &mut text);
        (xxh3_64(&text), text.len() as u64)
    })))
}

fn numbers<T: ArrowPrimitiveType>(array: &dyn Array, bits: impl Fn(T::Native) -> u64) -> Digests {
    let values = array.as_primitive::<T>().values().iter();
    Digests::of_fixed_size(values.map(|&value| of_number(bits(value))).collect())
}

/// Any of Arrow's times, each of which counts `unit` nanoseconds in an `N`.
fn times<N: arrow_buffer::ArrowNativeType + Into<i64>>(array: &dyn Array, unit: u64) -> Digests {
    let data = array.to_data();
    let counts = data.buffer::<N>(0)[..array.len()].iter();
    let nanos = counts.map(|&count| (count.into() as u64).wrapping_mul(unit));
    Digests::of_fixed_size(nanos.map(of_number).collect())
}

fn texts<T: AsRef<[u8]>>(array: impl ArrayAccessor<Item = T>) -> Digests {
    Digests::of_pairs((0..array.len()).map(|row| {
        let value = array.value(row);
        (xxh3_64(value.as_ref()), value.as_ref().len() as u64)
    }))
}

/// Writers disagree on the bits of a NaN.
fn float_bits(value: f64) -> u64 {
    (if value.is_nan() { f64::NAN } else { value }).to_bits()
}

fn decimal_bits(unscaled: i128, scale: i8) -> u64 {
    unscaled as u64 ^ mix((unscaled >> 64) as u64 ^ ((scale as u64) << 56))
}
