//! Casts that lose nothing. Each gives `None` for an array in which any value would not survive it.

use std::sync::Arc;

use arrow_array::builder::{GenericByteBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayAccessor, ArrayRef, Decimal128Array, Int64Array, StringArray, make_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, TimeUnit};
use skippr_columnar::arrow::{ANY_SCALE, data_type, is_json, is_uuid};
use skippr_columnar::cast::{checked, widened};
use skippr_columnar::print::{INT96, PARQUET_TYPE, int96_nanos};
use skippr_schema::Type;
use skippr_schema::number::MAX_DIGITS;

use crate::json;

const MILLIS_PER_DAY: i64 = 86_400_000;

/// Whether [`to_stored`] takes every array of this type that is valid in Arrow.
pub(super) fn is_sure(field: &Field, ty: &DataType) -> bool {
    *ty != DataType::Date64 && !field.metadata().contains_key(PARQUET_TYPE)
}

/// The type that a scalar array calls for, and its values as we store that type. `levels` is how
/// deep a `json` value may nest.
pub(super) fn to_stored(
    field: &Field,
    array: &ArrayRef,
    levels: usize,
) -> Option<(Type, ArrayRef)> {
    use {DataType as D, TimeUnit::*};
    (!field.metadata().contains_key(ANY_SCALE)).then_some(())?;
    if let Some(ty) = field.metadata().get(PARQUET_TYPE) {
        let bytes = array.as_fixed_size_binary_opt().filter(|_| ty == INT96)?;
        let nanos = |bytes: Option<&[u8]>| match bytes {
            Some(bytes) => i64::try_from(int96_nanos(bytes)?).ok().map(Some),
            None => Some(None),
        };
        return as_moments(bytes.iter().map(nanos).collect::<Option<_>>()?, Type::TimestampNtzNs);
    }
    let same = |ty| Some((ty, array.clone()));
    let micros_in = |unit| match unit {
        Second => 1_000_000,
        Millisecond => 1000,
        Microsecond | Nanosecond => 1,
    };
    match *array.data_type() {
        D::Boolean => same(Type::Boolean),
        D::Int8 => same(Type::Byte),
        D::Int16 => same(Type::Short),
        D::Int32 => same(Type::Integer),
        D::Int64 => same(Type::Long),
        D::Float32 => same(Type::Float),
        D::Float64 => same(Type::Double),
        D::Date32 => same(Type::Date),
        D::UInt8 => Some((Type::Short, widened::<UInt8Type, Int16Type>(array))),
        D::UInt16 => Some((Type::Integer, widened::<UInt16Type, Int32Type>(array))),
        D::UInt32 => Some((Type::Long, widened::<UInt32Type, Int64Type>(array))),
        D::Float16 => Some((Type::Float, widened::<Float16Type, Float32Type>(array))),
        D::UInt64 => as_decimals(&widened::<UInt64Type, Decimal128Type>(array), 20, 0),
        D::Decimal32(precision, scale) => {
            as_decimals(&widened::<Decimal32Type, Decimal128Type>(array), precision, scale)
        }
        D::Decimal64(precision, scale) => {
            as_decimals(&widened::<Decimal64Type, Decimal128Type>(array), precision, scale)
        }
        D::Decimal128(precision, scale) => as_decimals(array, precision, scale),
        D::Date64 => {
            let days =
                |millis: i64| (millis % MILLIS_PER_DAY == 0).then_some(millis / MILLIS_PER_DAY);
            let dates =
                checked::<Date64Type, Date32Type>(array, |millis| days(millis)?.try_into().ok())?;
            Some((Type::Date, Arc::new(dates)))
        }
        D::Time32(unit) | D::Time64(unit) => {
            let (ty, per_milli) =
                if unit == Nanosecond { (Type::TimeNs, 1_000_000) } else { (Type::Time, 1000) };
            let counts = scaled(array, micros_in(unit))?;
            let is_in_day = |count| (0..MILLIS_PER_DAY * per_milli).contains(&count);
            counts.iter().flatten().all(is_in_day).then(|| as_moments(counts, ty))?
        }
        D::Timestamp(unit, ref zone) => {
            let ty = match (unit, zone) {
                (Nanosecond, Some(_)) => Type::TimestampNs,
                (Nanosecond, None) => Type::TimestampNtzNs,
                (_, Some(_)) => Type::Timestamp,
                (_, None) => Type::TimestampNtz,
            };
            as_moments(scaled(array, micros_in(unit))?, ty)
        }
        D::Utf8 | D::LargeUtf8 | D::Utf8View => {
            let texts = match array.data_type() {
                D::Utf8 => array.clone(),
                D::LargeUtf8 => copied::<Utf8Type>(array.as_string::<i64>())?,
                _ => copied::<Utf8Type>(array.as_string_view())?,
            };
            match is_json(field) {
                true => Some((Type::Json, minified(texts.as_string(), levels)?)),
                false => Some((Type::String, texts)),
            }
        }
        D::FixedSizeBinary(16) if is_uuid(field) => same(Type::Uuid),
        _ if is_uuid(field) => None,
        D::Binary => same(Type::Binary),
        D::LargeBinary => Some((Type::Binary, copied::<BinaryType>(array.as_binary::<i64>())?)),
        D::BinaryView => Some((Type::Binary, copied::<BinaryType>(array.as_binary_view())?)),
        D::FixedSizeBinary(_) => {
            Some((Type::Binary, copied::<BinaryType>(array.as_fixed_size_binary())?))
        }
        _ => None,
    }
}

/// The array with these nulls, which include its own.
pub(super) fn with_nulls(array: &ArrayRef, nulls: Option<NullBuffer>) -> Option<ArrayRef> {
    if nulls.as_ref().map_or(0, NullBuffer::null_count) == array.null_count() {
        return Some(array.clone());
    }
    array.to_data().into_builder().nulls(nulls).build().ok().map(make_array)
}

/// The offsets, from 0, of any kind of list or a map, and just the items that they span.
pub(super) fn list_parts(array: &ArrayRef) -> Option<(OffsetBuffer<i32>, ArrayRef)> {
    fn rebased(offsets: Vec<usize>, items: &dyn Array) -> Option<(OffsetBuffer<i32>, ArrayRef)> {
        let (&first, &last) = offsets.first().zip(offsets.last())?;
        i32::try_from(last - first).ok()?;
        let from_zero: Vec<i32> = offsets.iter().map(|offset| (offset - first) as i32).collect();
        Some((OffsetBuffer::new(from_zero.into()), items.slice(first, last - first)))
    }
    let narrow = |offsets: &[i32]| offsets.iter().map(|&offset| offset as usize).collect();
    match *array.data_type() {
        DataType::List(_) => {
            rebased(narrow(array.as_list::<i32>().offsets()), array.as_list::<i32>().values())
        }
        DataType::Map(..) => rebased(narrow(array.as_map().offsets()), array.as_map().entries()),
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            rebased(lists.offsets().iter().map(|&offset| offset as usize).collect(), lists.values())
        }
        DataType::FixedSizeList(_, size) => {
            let offsets = (0..=array.len()).map(|row| row * size as usize).collect();
            rebased(offsets, array.as_fixed_size_list().values())
        }
        _ => None,
    }
}

fn as_decimals(array: &dyn Array, precision: u8, scale: i8) -> Option<(Type, ArrayRef)> {
    let is_stored = (1..=MAX_DIGITS).contains(&precision) && (0..=precision as i8).contains(&scale);
    let decimals: &Decimal128Array = array.as_primitive_opt().filter(|_| is_stored)?;
    decimals.validate_decimal_precision(precision).ok()?;
    let decimals = decimals.clone().with_precision_and_scale(precision, scale).ok()?;
    Some((Type::Decimal { precision, scale: scale as u8 }, Arc::new(decimals)))
}

/// The counts of an array of times, each multiplied by `factor`.
fn scaled(array: &dyn Array, factor: i64) -> Option<Int64Array> {
    let is_narrow = matches!(array.data_type(), DataType::Time32(_));
    let counts = retyped(array, if is_narrow { DataType::Int32 } else { DataType::Int64 })?;
    let counts = if is_narrow { widened::<Int32Type, Int64Type>(&counts) } else { counts };
    match factor {
        1 => Some(counts.as_primitive().clone()),
        _ => checked::<Int64Type, Int64Type>(&counts, |count| count.checked_mul(factor)),
    }
}

fn as_moments(counts: Int64Array, ty: Type) -> Option<(Type, ArrayRef)> {
    retyped(&counts, data_type(&ty)).map(|moments| (ty, moments))
}

fn retyped(array: &dyn Array, ty: DataType) -> Option<ArrayRef> {
    array.to_data().into_builder().data_type(ty).build().ok().map(make_array)
}

/// Text or bytes in one buffer, with offsets of 32 bits.
fn copied<'a, T: ByteArrayType<Offset = i32>>(
    values: impl ArrayAccessor<Item = &'a T::Native>,
) -> Option<ArrayRef> {
    let valid = || (0..values.len()).map(|row| values.is_valid(row).then(|| values.value(row)));
    let bytes: usize = valid().flatten().map(|value| AsRef::<[u8]>::as_ref(value).len()).sum();
    i32::try_from(bytes).ok()?;
    let mut copy = GenericByteBuilder::<T>::with_capacity(values.len(), bytes);
    valid().for_each(|value| copy.append_option(value));
    Some(Arc::new(copy.finish()))
}

fn minified(texts: &StringArray, levels: usize) -> Option<ArrayRef> {
    let mut out = StringBuilder::with_capacity(texts.len(), 0);
    for text in texts {
        match text.map(str::as_bytes) {
            Some(text) if !json::is_valid(text, levels) || text.trim_ascii() == b"null" => {
                return None;
            }
            Some(text) => out.append_value(str::from_utf8(&json::minified(text)).ok()?),
            None => out.append_null(),
        }
    }
    Some(Arc::new(out.finish()))
}
