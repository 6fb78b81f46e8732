//! Converts stored values to another type, exactly or not at all.
//!
//! A value converts if its text would fit a column that a person has given the new type. So rows
//! that have landed end up as they would have if that type had been chosen from the start.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, PrimitiveArray, StringArray,
};
use arrow_schema::{ArrowError, DataType, Field, TimeUnit};
use skippr_schema::{Origin, Shape, Type, calendar, fitting_types, number, temporal};

use crate::arrow::{data_type, is_json};
use crate::print::Printer;

/// A double holds every whole number up to this size.
const EXACT_IN_DOUBLE: u64 = 1 << 53;

/// A value that the new type cannot hold, as text. It is the source of the error of a conversion.
#[derive(Debug)]
pub struct LostValue(pub String);

impl std::fmt::Display for LostValue {
    // The value stays out of the message, since some pipelines may not quote their input.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a value does not fit the new type of its column")
    }
}

impl std::error::Error for LostValue {}

impl LostValue {
    pub fn within(error: &ArrowError) -> Option<&Self> {
        if let ArrowError::ExternalError(cause) = error { cause.downcast_ref() } else { None }
    }
}

/// `array` as the scalar type of `target`.
pub(crate) fn convert(array: &ArrayRef, target: &Field) -> Result<ArrayRef, ArrowError> {
    let found = array.data_type();
    // Bytes print as base64, which is not what a person means by their text.
    let ty = scalar_type(target).filter(|_| *found != DataType::Binary).ok_or_else(|| {
        let (name, wanted) = (target.name(), target.data_type());
        ArrowError::SchemaError(format!("\"{name}\" is {found}, not {wanted}"))
    })?;
    between_numbers(array, &ty).map_or_else(|| through_text(array, &ty), Ok)
}

/// The common conversions, with no text in between. `None` for any other, and for an array in which
/// some value needs a closer look.
pub fn between_numbers(array: &ArrayRef, to: &Type) -> Option<ArrayRef> {
    let longs = || match array.data_type() {
        DataType::Int8 => Some(widened::<Int8Type, Int64Type>(array)),
        DataType::Int16 => Some(widened::<Int16Type, Int64Type>(array)),
        DataType::Int32 => Some(widened::<Int32Type, Int64Type>(array)),
        DataType::Int64 => Some(array.clone()),
        _ => None,
    };
    match (array.data_type(), to) {
        (DataType::Float32, Type::Double) => Some(widened::<Float32Type, Float64Type>(array)),
        (_, Type::Long) => longs(),
        (_, Type::Integer) => narrowed::<Int32Type>(&longs()?),
        (_, Type::Short) => narrowed::<Int16Type>(&longs()?),
        (_, Type::Byte) => narrowed::<Int8Type>(&longs()?),
        (_, Type::Double) => {
            let exact =
                |value: i64| (value.unsigned_abs() <= EXACT_IN_DOUBLE).then_some(value as f64);
            Some(Arc::new(checked::<Int64Type, Float64Type>(&longs()?, exact)?))
        }
        (from, &Type::Decimal { precision, scale }) => {
            let (unscaled, old_scale) = match *from {
                DataType::Decimal128(_, scale) => (array.clone(), u8::try_from(scale).ok()?),
                _ => (widened::<Int64Type, Decimal128Type>(&longs()?), 0),
            };
            let factor = 10i128.checked_pow(scale.checked_sub(old_scale)?.into())?;
            let scaled = checked::<Decimal128Type, Decimal128Type>(&unscaled, |value| {
                value.checked_mul(factor)
            })?;
            scaled.validate_decimal_precision(precision).ok()?;
            Some(Arc::new(scaled.with_data_type(data_type(to))))
        }
        _ => None,
    }
}

pub fn widened<From: ArrowPrimitiveType, To: ArrowPrimitiveType>(array: &dyn Array) -> ArrayRef
where
    From::Native: Into<To::Native>,
{
    Arc::new(array.as_primitive::<From>().unary::<_, To>(Into::into))
}

/// `None` if `convert` gives that for any value.
pub fn checked<From: ArrowPrimitiveType, To: ArrowPrimitiveType>(
    array: &dyn Array,
    convert: impl Fn(From::Native) -> Option<To::Native>,
) -> Option<PrimitiveArray<To>> {
    array.as_primitive::<From>().try_unary(|value| convert(value).ok_or(())).ok()
}

fn narrowed<To: ArrowPrimitiveType<Native: TryFrom<i64>>>(longs: &dyn Array) -> Option<ArrayRef> {
    Some(Arc::new(checked::<Int64Type, To>(longs, |value| value.try_into().ok())?))
}

fn scalar_type(field: &Field) -> Option<Type> {
    use {DataType as D, TimeUnit::*};
    Some(match *field.data_type() {
        D::Utf8 if is_json(field) => Type::Json,
        D::Utf8 => Type::String,
        D::Boolean => Type::Boolean,
        D::Int8 => Type::Byte,
        D::Int16 => Type::Short,
        D::Int32 => Type::Integer,
        D::Int64 => Type::Long,
        D::Float32 => Type::Float,
        D::Float64 => Type::Double,
        D::Decimal128(precision, scale) => Type::Decimal { precision, scale: scale as u8 },
        D::Date32 => Type::Date,
        D::Time64(Microsecond) => Type::Time,
        D::Time64(Nanosecond) => Type::TimeNs,
        D::Timestamp(Microsecond, Some(_)) => Type::Timestamp,
        D::Timestamp(Microsecond, None) => Type::TimestampNtz,
        D::Timestamp(Nanosecond, Some(_)) => Type::TimestampNs,
        D::Timestamp(Nanosecond, None) => Type::TimestampNtzNs,
        D::Binary => Type::Binary,
        D::FixedSizeBinary(16) => Type::Uuid,
        _ => return None,
    })
}

fn through_text(array: &ArrayRef, ty: &Type) -> Result<ArrayRef, ArrowError> {
    let field = match array.data_type() {
        DataType::FixedSizeBinary(16) => crate::arrow::field("", &Type::Uuid),
        other => Arc::new(Field::new("", other.clone(), true)),
    };
    let texts = Texts { printer: Printer::new(&field, array)?, rows: array.len(), ty };
    let micros = |text: &[u8]| {
        let usual = temporal::parse(text).map(temporal::Temporal::micros);
        usual.or_else(|| temporal::parse_epoch(text)).or_else(|| calendar::parse(text)?.micros())
    };
    let boolean = |text: &[u8]| Some(text.eq_ignore_ascii_case(b"true"));
    Ok(match *ty {
        Type::Byte => texts.primitive::<Int8Type>(narrow)?,
        Type::Short => texts.primitive::<Int16Type>(narrow)?,
        Type::Integer => texts.primitive::<Int32Type>(narrow)?,
        Type::Long => texts.primitive::<Int64Type>(number::to_long)?,
        Type::Float => texts.primitive::<Float32Type>(number::to_float)?,
        Type::Double => texts.primitive::<Float64Type>(number::to_double)?,
        Type::Decimal { scale, .. } => {
            texts.primitive::<Decimal128Type>(|text| number::to_decimal(text, scale))?
        }
        Type::Date => texts.primitive::<Date32Type>(|text| calendar::parse(text)?.days())?,
        Type::Time => texts
            .primitive::<Time64MicrosecondType>(|text| Some(calendar::parse_time(text)? / 1000))?,
        Type::TimeNs => texts.primitive::<Time64NanosecondType>(calendar::parse_time)?,
        Type::Timestamp | Type::TimestampNtz => {
            texts.primitive::<TimestampMicrosecondType>(micros)?
        }
        Type::TimestampNs | Type::TimestampNtzNs => {
            texts.primitive::<TimestampNanosecondType>(|text| calendar::parse(text)?.nanos())?
        }
        Type::Boolean => Arc::new(BooleanArray::from(texts.parse(boolean)?)),
        Type::Binary => Arc::new(BinaryArray::from_iter(texts.parse(fitting_types::to_bytes)?)),
        Type::Uuid => {
            let uuids = texts.parse(fitting_types::to_uuid)?.into_iter();
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?)
        }
        _ => {
            let string = |text: &[u8]| String::from_utf8(text.into()).ok();
            Arc::new(StringArray::from(texts.parse(string)?))
        }
    })
}

fn narrow<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    number::to_long(text)?.try_into().ok()
}

/// An array's values as text, on their way to the type `ty`.
struct Texts<'a> {
    printer: Printer<'a>,
    rows: usize,
    ty: &'a Type,
}

impl Texts<'_> {
    fn parse<T>(&self, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Vec<Option<T>>, ArrowError> {
        let (mut text, is_text) = (Vec::new(), matches!(self.ty, Type::String | Type::Json));
        let value = |row| {
            if self.printer.is_null(row) {
                return Ok(None);
            }
            text.clear();
            match self.ty {
                Type::Json => self.printer.json(row, &mut text),
                _ => self.printer.text(row, &mut text),
            }
            let fits =
                is_text || Shape::of(&text, Origin::Quoted).examined(&text).fits(self.ty, true);
            let lost = || LostValue(String::from_utf8_lossy(&text).into_owned());
            let parsed = fits.then(|| parse(&text)).flatten();
            parsed.map(Some).ok_or_else(|| ArrowError::ExternalError(Box::new(lost())))
        };
        (0..self.rows).map(value).collect()
    }

    fn primitive<T: ArrowPrimitiveType>(
        &self,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Result<ArrayRef, ArrowError> {
        let array: PrimitiveArray<T> = self.parse(parse)?.into_iter().collect();
        Ok(Arc::new(array.with_data_type(data_type(self.ty))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arrow::field;

    /// The text of a value after it has had each of the types in turn, or the value that was lost.
    fn converted(text: &str, types: &[&str]) -> Result<String, String> {
        let mut array: ArrayRef = Arc::new(StringArray::from(vec![Some(text), None]));
        for ty in types.iter().chain(&["string"]) {
            let lost = |error| LostValue::within(&error).unwrap().0.clone();
            array = convert(&array, &field("", &ty.parse().unwrap())).map_err(lost)?;
        }
        assert!(array.is_null(1));
        Ok(array.as_string::<i32>().value(0).into())
    }

    #[test]
    fn values_convert_exactly() {
        let moment = "2026-01-01T10:00:00Z";
        for (text, types, expected) in [
            ("100", &["integer", "long", "double", "decimal(38,2)"][..], "100.00"),
            ("0.1", &["double", "decimal(38,20)"], "0.10000000000000000000"),
            ("0.1", &["float", "double"], "0.10000000149011612"),
            ("1000000000000000000", &["long", "double", "long"], "1000000000000000000"),
            ("1.50", &["decimal(5,2)", "decimal(2,1)"], "1.5"),
            ("1767261600", &["long", "timestamp", "timestamp_ns"], moment),
            ("2026-01-01", &["date", "timestamp_ntz"], "2026-01-01T00:00:00"),
        ] {
            assert_eq!(converted(text, types), Ok(expected.into()));
        }
    }

    #[test]
    fn value_that_would_change_is_named() {
        for (text, types) in [
            ("9007199254740993", &["long", "double"][..]),
            ("1.25", &["double", "decimal(5,1)"]),
            ("300", &["long", "byte"]),
            ("2026-01-01T10:00:00", &["timestamp_ntz", "timestamp"]),
            ("9999-01-01T10:00:00Z", &["timestamp", "timestamp_ns"]),
            ("n/a", &["long"]),
        ] {
            assert_eq!(converted(text, types), Err(text.into()));
        }
    }
}
