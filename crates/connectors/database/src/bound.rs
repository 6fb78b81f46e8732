//! A value of a key at which a range begins. Its serde form is part of the state format.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};
use skippr_columnar::print::{Printer, spelling};
use skippr_schema::Type;
use skippr_schema::calendar::{Clock, Moment, NANOS_PER_DAY};

use crate::cursor::{SAFE_NANOS, SECOND};
use crate::progress::CursorValue;
use crate::{Batch, Column, Reader};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Bound {
    Number {
        unscaled: CursorValue,
        scale: u8,
    },
    /// In days since 1970.
    Date(i64),
    /// In seconds since 1970. Servers round fractions, and each in its own way.
    Instant(i64),
    LocalTime(i64),
    Uuid([u8; 16]),
    Bytes(Vec<u8>),
    /// It has no backslash and no control character, which servers and their modes read differently.
    Text(String),
}

impl Bound {
    /// Names the columns whose bounds hold for one another. `None` if the column can have none.
    pub fn kind(column: &Column) -> Option<String> {
        use Type::*;
        match column.ty {
            Short | Integer | Long => Some("integer".into()),
            Decimal { .. }
            | Date
            | Timestamp
            | TimestampNs
            | TimestampNtz
            | TimestampNtzNs
            | Uuid
            | Binary
            | String => Some(column.ty.to_string()),
            _ => None,
        }
    }

    pub fn is_comparable(column: &Column, reader: &dyn Reader) -> bool {
        match column.ty {
            Type::String => false,
            Type::Uuid | Type::Binary => reader.orders_bytewise(&column.ty),
            _ => true,
        }
    }

    /// The value in the batch's first column, or the next whole second. `None` if no literal would
    /// surely stand for it.
    pub fn of(batch: &Batch, row: usize) -> Option<Self> {
        let (column, array) = (batch.columns.first()?, batch.rows.columns().first()?);
        let value = array.is_valid(row).then(|| array.slice(row, 1))?;
        let number = || numbers(&value)?.0.pop();
        let seconds = || {
            let nanos = number().filter(|nanos| SAFE_NANOS.contains(nanos))?;
            (nanos + SECOND - 1).div_euclid(SECOND).try_into().ok()
        };
        Some(match column.ty {
            Type::Short | Type::Integer | Type::Long => {
                Self::Number { unscaled: CursorValue(number()?), scale: 0 }
            }
            Type::Decimal { scale, .. } => Self::Number { unscaled: CursorValue(number()?), scale },
            Type::Date => Self::Date(seconds().map(|seconds: i64| seconds / 86_400)?),
            Type::Timestamp | Type::TimestampNs => Self::Instant(seconds()?),
            Type::TimestampNtz | Type::TimestampNtzNs => Self::LocalTime(seconds()?),
            Type::Uuid => Self::Uuid(value.as_fixed_size_binary_opt()?.value(0).try_into().ok()?),
            Type::Binary => Self::Bytes(value.as_binary_opt::<i32>()?.value(0).into()),
            Type::String => {
                let is_unsafe = |c: char| c == '\\' || c == '\u{FFFD}' || c.is_control();
                let text = Printer::new(batch.rows.schema_ref().field(0), &value).ok()?.string(0);
                (!text.contains(is_unsafe)).then_some(Self::Text(text))?
            }
            _ => return None,
        })
    }

    pub fn literal(&self, reader: &dyn Reader) -> String {
        let time = |count: i64, unit: i128, clock| {
            reader.time_literal(Moment { nanos: i128::from(count) * unit, clock })
        };
        let mut text = Vec::new();
        match self {
            Self::Number { unscaled, scale } => {
                spelling::decimal(&unscaled.0.to_string(), (*scale).into(), &mut text);
                String::from_utf8_lossy(&text).into()
            }
            Self::Date(days) => time(*days, NANOS_PER_DAY, Clock::None),
            Self::Instant(seconds) => time(*seconds, SECOND, Clock::Utc),
            Self::LocalTime(seconds) => time(*seconds, SECOND, Clock::Local),
            Self::Uuid(bytes) => {
                spelling::uuid(bytes, &mut text);
                reader.text_literal(&String::from_utf8_lossy(&text))
            }
            Self::Bytes(bytes) => {
                text.extend(bytes.iter().flat_map(|&byte| spelling::hex(byte)));
                reader.bytes_literal(&String::from_utf8_lossy(&text))
            }
            Self::Text(text) => reader.text_literal(text),
        }
    }

    /// For each of `keys`, whether it is below this bound, by value or byte by byte. `None` if one
    /// is null, or they are of another kind.
    pub fn exceeds(&self, keys: &dyn Array) -> Option<Vec<bool>> {
        let by_value = |bound: i128, expected: Unit| {
            let (values, unit) = numbers(keys)?;
            (unit == expected).then(|| values.into_iter().map(|value| value < bound).collect())
        };
        match self {
            Self::Number { unscaled, scale } => by_value(unscaled.0, Unit::Scale(*scale)),
            Self::Date(days) => by_value(i128::from(*days) * NANOS_PER_DAY, Unit::Nanosecond),
            Self::Instant(seconds) | Self::LocalTime(seconds) => {
                by_value(i128::from(*seconds) * SECOND, Unit::Nanosecond)
            }
            Self::Uuid(bound) => {
                keys.as_fixed_size_binary_opt()?.iter().map(|key| Some(key? < &bound[..])).collect()
            }
            Self::Bytes(bound) => {
                keys.as_binary_opt::<i32>()?.iter().map(|key| Some(key? < &bound[..])).collect()
            }
            Self::Text(_) => None,
        }
    }
}

#[derive(PartialEq)]
enum Unit {
    /// This many digits stand after the point.
    Scale(u8),
    Nanosecond,
}

/// Numbers, dates or timestamps as whole numbers. `None` for other types, or if one is null.
fn numbers(array: &dyn Array) -> Option<(Vec<i128>, Unit)> {
    fn scaled<T: Copy + Into<i128>>(values: &[T], factor: i128) -> Vec<i128> {
        values.iter().map(|&value| value.into() * factor).collect()
    }
    let (whole, time) = (|values| (values, Unit::Scale(0)), |values| (values, Unit::Nanosecond));
    Some(match (array.null_count() == 0).then(|| array.data_type())? {
        DataType::Int16 => whole(scaled(array.as_primitive::<Int16Type>().values(), 1)),
        DataType::Int32 => whole(scaled(array.as_primitive::<Int32Type>().values(), 1)),
        DataType::Int64 => whole(scaled(array.as_primitive::<Int64Type>().values(), 1)),
        &DataType::Decimal128(_, scale) => (
            scaled(array.as_primitive::<Decimal128Type>().values(), 1),
            Unit::Scale(scale.try_into().ok()?),
        ),
        DataType::Date32 => {
            time(scaled(array.as_primitive::<Date32Type>().values(), NANOS_PER_DAY))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            time(scaled(array.as_primitive::<TimestampMicrosecondType>().values(), 1000))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            time(scaled(array.as_primitive::<TimestampNanosecondType>().values(), 1))
        }
        _ => return None,
    })
}
