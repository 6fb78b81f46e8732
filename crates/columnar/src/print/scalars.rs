//! Each of Arrow's scalar types as one of ours, and its values as text.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayAccessor};
use arrow_schema::{ArrowError, DataType, Field, IntervalUnit, TimeUnit};
use skippr_schema::calendar::{self, Clock, Moment, NANOS_PER_DAY};
use skippr_schema::{Tag, Type};

use super::spelling;
use super::tags::push_tag;
use super::{WriteJson, write_string};
use crate::arrow::{ANY_SCALE, OPEN_SCALE, is_json, is_uuid};

/// Field metadata that names the Parquet type of 12 bytes which Arrow would read with loss.
pub const PARQUET_TYPE: &str = "skippr.parquet_type";
pub const INT96: &str = "int96";
pub const INTERVAL: &str = "interval";
const JULIAN_DAY_OF_1970: i128 = 2_440_588;

type FormatFn = fn(&[u8], &mut Vec<u8>);
type Print<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub(super) struct Scalar<'a> {
    pub tag: Tag,
    style: Style<'a>,
}

enum Style<'a> {
    /// The same in JSON and in text.
    Bare(Print<'a>),
    /// In quotes in JSON, and never in need of escapes.
    Quoted(Print<'a>),
    /// JSON has no `NaN` or infinity, so there they are strings.
    Float(Box<dyn Fn(usize) -> f64 + 'a>),
    Text(Box<dyn Fn(usize) -> &'a [u8] + 'a>),
    /// Decimals as text, each with its own scale.
    Digits(Box<dyn Fn(usize) -> &'a [u8] + 'a>),
}

impl<'a> Scalar<'a> {
    pub fn new(field: &Field, array: &'a dyn Array) -> Result<Self, ArrowError> {
        use {DataType as D, TimeUnit::*};
        Ok(match *array.data_type() {
            D::Boolean => {
                let word = |value, out: &mut Vec<u8>| {
                    out.extend(if value { &b"true"[..] } else { b"false" })
                };
                Self::of(Type::Boolean, Style::Bare(each(array.as_boolean(), word)))
            }
            D::Int8 => Self::integer::<Int8Type>(array, Type::Byte),
            D::Int16 => Self::integer::<Int16Type>(array, Type::Short),
            D::Int32 => Self::integer::<Int32Type>(array, Type::Integer),
            D::Int64 => Self::integer::<Int64Type>(array, Type::Long),
            D::UInt8 => Self::integer::<UInt8Type>(array, Type::Short),
            D::UInt16 => Self::integer::<UInt16Type>(array, Type::Integer),
            D::UInt32 => Self::integer::<UInt32Type>(array, Type::Long),
            D::UInt64 => {
                Self::integer::<UInt64Type>(array, Type::Decimal { precision: 20, scale: 0 })
            }
            D::Float16 => {
                let values = array.as_primitive::<Float16Type>();
                Self::of(Type::Float, Style::Float(Box::new(|at| values.value(at).to_f64())))
            }
            D::Float32 => {
                let values = array.as_primitive::<Float32Type>();
                Self::of(Type::Float, Style::Float(Box::new(|at| values.value(at).into())))
            }
            D::Float64 => {
                let values = array.as_primitive::<Float64Type>();
                Self::of(Type::Double, Style::Float(Box::new(|at| values.value(at))))
            }
            D::Decimal32(precision, scale) => {
                Self::decimal::<Decimal32Type>(array, precision, scale)
            }
            D::Decimal64(precision, scale) => {
                Self::decimal::<Decimal64Type>(array, precision, scale)
            }
            D::Decimal128(precision, scale) => {
                Self::decimal::<Decimal128Type>(array, precision, scale)
            }
            D::Decimal256(precision, scale) => {
                Self::decimal::<Decimal256Type>(array, precision, scale)
            }
            D::Utf8 => Self::string(field, array.as_string::<i32>()),
            D::LargeUtf8 => Self::string(field, array.as_string::<i64>()),
            D::Utf8View => Self::string(field, array.as_string_view()),
            D::Binary => Self::bytes(field, array.as_binary::<i32>()),
            D::LargeBinary => Self::bytes(field, array.as_binary::<i64>()),
            D::BinaryView => Self::bytes(field, array.as_binary_view()),
            D::FixedSizeBinary(_) => Self::bytes(field, array.as_fixed_size_binary()),
            D::Date32 => Self::nanos::<Date32Type>(array, NANOS_PER_DAY, Type::Date, write_date),
            D::Date64 => Self::nanos::<Date64Type>(array, MILLI, Type::Date, write_date),
            D::Time32(Second) => Self::time::<Time32SecondType>(array, SECOND),
            D::Time32(_) => Self::time::<Time32MillisecondType>(array, MILLI),
            D::Time64(Nanosecond) => Self::time::<Time64NanosecondType>(array, 1),
            D::Time64(_) => Self::time::<Time64MicrosecondType>(array, MICRO),
            D::Timestamp(Second, _) => Self::timestamp::<TimestampSecondType>(array, SECOND),
            D::Timestamp(Millisecond, _) => {
                Self::timestamp::<TimestampMillisecondType>(array, MILLI)
            }
            D::Timestamp(Microsecond, _) => {
                Self::timestamp::<TimestampMicrosecondType>(array, MICRO)
            }
            D::Timestamp(Nanosecond, _) => Self::timestamp::<TimestampNanosecondType>(array, 1),
            D::Duration(Second) => Self::duration::<DurationSecondType>(array, SECOND),
            D::Duration(Millisecond) => Self::duration::<DurationMillisecondType>(array, MILLI),
            D::Duration(Microsecond) => Self::duration::<DurationMicrosecondType>(array, MICRO),
            D::Duration(Nanosecond) => Self::duration::<DurationNanosecondType>(array, 1),
            D::Interval(IntervalUnit::YearMonth) => {
                Self::interval::<IntervalYearMonthType>(array, |months| (months, 0, 0))
            }
            D::Interval(IntervalUnit::DayTime) => {
                Self::interval::<IntervalDayTimeType>(array, |interval| {
                    (0, interval.days, i128::from(interval.milliseconds) * MILLI)
                })
            }
            D::Interval(IntervalUnit::MonthDayNano) => {
                Self::interval::<IntervalMonthDayNanoType>(array, |interval| {
                    (interval.months, interval.days, interval.nanoseconds.into())
                })
            }
            ref other => return Err(ArrowError::NotYetImplemented(format!("printing {other}"))),
        })
    }

    fn of(ty: Type, style: Style<'a>) -> Self {
        Self { tag: Tag::of(&ty), style }
    }

    fn integer<T: ArrowPrimitiveType<Native: itoa::Integer>>(
        array: &'a dyn Array,
        ty: Type,
    ) -> Self {
        Self::of(ty, Style::Bare(primitive::<T>(array, spelling::integer)))
    }

    fn decimal<T: ArrowPrimitiveType<Native: ToString>>(
        array: &'a dyn Array,
        precision: u8,
        scale: i8,
    ) -> Self {
        let print = primitive::<T>(array, move |value, out| {
            spelling::decimal(&value.to_string(), scale.into(), out)
        });
        Self {
            tag: spelling::decimal_tag(precision.into(), scale.into()),
            style: Style::Bare(print),
        }
    }

    fn string(field: &Field, values: impl ArrayAccessor<Item = &'a str> + 'a) -> Self {
        if field.metadata().contains_key(ANY_SCALE) {
            let style = Style::Digits(Box::new(move |at| values.value(at).as_bytes()));
            return Self { tag: spelling::decimal_tag(i64::MAX, OPEN_SCALE), style };
        }
        let ty = if is_json(field) { Type::Json } else { Type::String };
        Self::of(ty, Style::Text(Box::new(move |at| values.value(at).as_bytes())))
    }

    fn bytes(field: &Field, values: impl ArrayAccessor<Item = &'a [u8]> + 'a) -> Self {
        let (ty, write): (_, FormatFn) =
            match field.metadata().get(PARQUET_TYPE).map(String::as_str) {
                Some(INT96) => (Type::TimestampNtzNs, write_int96),
                Some(INTERVAL) => (Type::String, spelling::interval),
                _ if is_uuid(field) => (Type::Uuid, spelling::uuid),
                _ => (Type::Binary, spelling::binary),
            };
        Self::of(ty, Style::Quoted(each(values, write)))
    }

    /// Values that count `unit` nanoseconds each.
    fn nanos<T: Count>(
        array: &'a dyn Array,
        unit: i128,
        ty: Type,
        write: impl Fn(i128, &mut Vec<u8>) + 'a,
    ) -> Self {
        Self::of(
            ty,
            Style::Quoted(primitive::<T>(array, move |count, out| write(count.into() * unit, out))),
        )
    }

    fn time<T: Count>(array: &'a dyn Array, unit: i128) -> Self {
        let ty = if unit == 1 { Type::TimeNs } else { Type::Time };
        Self::nanos::<T>(array, unit, ty, calendar::write_time)
    }

    fn timestamp<T: Count>(array: &'a dyn Array, unit: i128) -> Self {
        let has_zone = matches!(array.data_type(), DataType::Timestamp(_, Some(_)));
        let clock = if has_zone { Clock::Utc } else { Clock::Local };
        let write = move |nanos, out: &mut Vec<u8>| Moment { nanos, clock }.write(out);
        Self::nanos::<T>(array, unit, clock.type_of(unit), write)
    }

    fn duration<T: Count>(array: &'a dyn Array, unit: i128) -> Self {
        Self::nanos::<T>(array, unit, Type::String, |nanos, out| {
            calendar::write_duration(0, 0, nanos, out)
        })
    }

    fn interval<T: ArrowPrimitiveType>(
        array: &'a dyn Array,
        parts: fn(T::Native) -> (i32, i32, i128),
    ) -> Self {
        let print = primitive::<T>(array, move |value, out| {
            let (months, days, nanos) = parts(value);
            calendar::write_duration(months.into(), days.into(), nanos, out);
        });
        Self::of(Type::String, Style::Quoted(print))
    }

    /// Base64 counts, since it may start with `+`.
    pub fn is_text(&self) -> bool {
        [Tag::STRING, Tag::BINARY].contains(&self.tag)
    }

    pub fn text(&self, at: usize, out: &mut Vec<u8>) {
        match &self.style {
            Style::Bare(print) | Style::Quoted(print) => print(at, out),
            Style::Float(value) if self.tag == Tag::FLOAT => spelling::float(value(at) as f32, out),
            Style::Float(value) => spelling::float(value(at), out),
            Style::Text(value) | Style::Digits(value) => out.extend_from_slice(value(at)),
        }
    }

    pub fn json(&self, at: usize, out: &mut Vec<u8>) {
        match &self.style {
            Style::Bare(print) => print(at, out),
            Style::Quoted(print) => {
                out.push(b'"');
                print(at, out);
                out.push(b'"');
            }
            Style::Float(_) => {
                let start = out.len();
                self.text(at, out);
                spelling::quote_if_not_finite(start, out);
            }
            Style::Text(value) if self.tag == Tag::JSON => out.extend_from_slice(value(at)),
            Style::Text(value) => write_string(value(at), out),
            Style::Digits(value) => out.extend_from_slice(value(at)),
        }
    }

    pub fn tagged(&self, at: usize, write_json: WriteJson, out: &mut Vec<u8>) {
        match &self.style {
            Style::Text(value) if self.tag == Tag::JSON => write_json(value(at), out),
            Style::Float(value) => {
                push_tag(self.tag, out);
                spelling::exact_float(value(at), out);
            }
            Style::Digits(value) => {
                let scale = value(at).iter().rev().position(|&byte| byte == b'.').unwrap_or(0);
                push_tag(spelling::decimal_tag(i64::MAX, OPEN_SCALE.max(scale as i64)), out);
                self.json(at, out);
            }
            _ => {
                push_tag(self.tag, out);
                self.json(at, out);
            }
        }
    }
}

const MICRO: i128 = 1000;
const MILLI: i128 = 1000 * MICRO;
const SECOND: i128 = 1000 * MILLI;

trait Count: ArrowPrimitiveType<Native: Into<i128>> {}
impl<T: ArrowPrimitiveType<Native: Into<i128>>> Count for T {}

fn each<'a, A: ArrayAccessor + 'a>(
    values: A,
    write: impl Fn(A::Item, &mut Vec<u8>) + 'a,
) -> Print<'a> {
    Box::new(move |at, out| write(values.value(at), out))
}

fn primitive<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut Vec<u8>) + 'a,
) -> Print<'a> {
    each(array.as_primitive::<T>(), write)
}

/// Arrow's dates in milliseconds should be whole days, and some are not.
fn write_date(nanos: i128, out: &mut Vec<u8>) {
    Moment { nanos, clock: if nanos % NANOS_PER_DAY == 0 { Clock::None } else { Clock::Local } }
        .write(out);
}

/// The nanoseconds since 1970 of a Parquet INT96, which holds those of a day and its Julian number.
pub fn int96_nanos(bytes: &[u8]) -> Option<i128> {
    let (&nanos, &day) = bytes.first_chunk().zip(bytes.last_chunk())?;
    let days = i128::from(i32::from_le_bytes(day)) - JULIAN_DAY_OF_1970;
    Some(days * NANOS_PER_DAY + i128::from(i64::from_le_bytes(nanos)))
}

fn write_int96(bytes: &[u8], out: &mut Vec<u8>) {
    if let Some(nanos) = int96_nanos(bytes) {
        Moment { nanos, clock: Clock::Local }.write(out);
    }
}
