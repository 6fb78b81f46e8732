//! The rows of a prepared statement into columns. Its binary protocol keeps every bit of a `FLOAT`,
//! which the text of a plain query rounds to six digits.

use mysql::Value;
use mysql::consts::{ColumnFlags, ColumnType};
use skippr_database::{Column, Values};
use skippr_schema::Type;

use crate::types::{self, Civil, push_integer, push_text};

const BINARY_COLLATION: u16 = 63;

pub(crate) fn column(metadata: &mysql::Column) -> Column {
    use ColumnType::*;
    let (name, length) = (metadata.name_str(), metadata.column_length() as usize);
    let is_unsigned = metadata.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let ty = match metadata.column_type() {
        MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => Type::Short,
        MYSQL_TYPE_SHORT => types::integer(2, is_unsigned),
        MYSQL_TYPE_INT24 => types::integer(3, is_unsigned),
        MYSQL_TYPE_LONG => types::integer(4, is_unsigned),
        MYSQL_TYPE_LONGLONG => types::integer(8, is_unsigned),
        MYSQL_TYPE_BIT => types::bits(length),
        MYSQL_TYPE_FLOAT => Type::Float,
        MYSQL_TYPE_DOUBLE => Type::Double,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // The length counts the sign and the point.
            let scale = usize::from(metadata.decimals());
            let marks = usize::from(!is_unsigned) + usize::from(scale > 0);
            return types::decimal(&name, length.saturating_sub(marks), scale);
        }
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Type::Date,
        MYSQL_TYPE_TIME => Type::Time,
        MYSQL_TYPE_DATETIME => Type::TimestampNtz,
        MYSQL_TYPE_TIMESTAMP => Type::Timestamp,
        MYSQL_TYPE_JSON => Type::Json,
        MYSQL_TYPE_NULL => Type::String,
        _ if metadata.character_set() == BINARY_COLLATION => Type::Binary,
        // MariaDB's own types are the only text that is unsigned, and a character counts four bytes.
        MYSQL_TYPE_STRING if is_unsigned && length == 36 * 4 => Type::Uuid,
        _ => Type::String,
    };
    Column::new(&name, ty)
}

/// The server picks an expression's type anew when it runs the query, or puts its rows into a
/// temporary table: a number gets another width, and a bare `NULL` becomes binary. Such a column
/// keeps the type that it was described with.
pub(crate) fn as_promised(column: Column, promised: &[Column]) -> Column {
    use Type::*;
    let is_alike = |earlier: &&Column| match (&earlier.ty, &column.ty) {
        (Short | Integer | Long | Decimal { scale: 0, .. }, Short | Integer | Long) => true,
        (Decimal { scale, .. }, Decimal { scale: now, .. }) => scale == now,
        (ty, now) => (ty, now) == (&String, &Binary),
    };
    let earlier = promised.iter().find(|earlier| earlier.name == column.name);
    earlier.filter(is_alike).cloned().unwrap_or(column)
}

#[inline]
pub(crate) fn push(value: Value, column: &Column, values: &mut Values) {
    let ty = &column.ty;
    match (value, ty) {
        (Value::NULL, _) => values.null(),
        (Value::Int(number), _) => push_integer(number.into(), ty, values),
        (Value::UInt(number), _) => push_integer(number.into(), ty, values),
        (Value::Float(number), _) => values.fixed(number.to_ne_bytes()),
        (Value::Double(number), _) => values.fixed(number.to_ne_bytes()),
        (Value::Date(year, month, day, hour, minute, second, micros), _) => {
            let date = [year.into(), month.into(), day.into()];
            Civil { date, time: [hour, minute, second].map(Into::into), micros }.push(ty, values)
        }
        (Value::Time(is_negative, days, hour, minute, second, micros), _) => {
            let time = [days.min(1000) * 24 + u32::from(hour), minute.into(), second.into()];
            Civil { time, micros, ..Civil::default() }.push_time(is_negative, values)
        }
        (Value::Bytes(bytes), Type::Binary) => values.varying(&bytes),
        (Value::Bytes(bytes), Type::String) if column.has_any_scale => {
            // ZEROFILL pads a number on its left.
            let zeros = bytes.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.');
            push_text(&bytes[zeros.count()..], values)
        }
        (Value::Bytes(bytes), Type::String | Type::Json) => push_text(&bytes, values),
        (Value::Bytes(text), Type::Uuid) if let Some(id) = uuid(&text) => {
            values.fixed(id.to_be_bytes())
        }
        (Value::Bytes(text), &Type::Decimal { precision, scale })
            if let Some(number) = unscaled(&text, precision, scale) =>
        {
            values.fixed(number.to_ne_bytes())
        }
        (Value::Bytes(text), _) => values.misfit(String::from_utf8_lossy(&text)),
    }
}

/// A `BIT` comes as bytes, with the highest first.
pub(crate) fn bits_as_number(value: Value) -> Value {
    match value {
        Value::Bytes(bytes) => {
            Value::UInt(bytes.iter().fold(0, |total, &byte| total << 8 | u64::from(byte)))
        }
        other => other,
    }
}

fn uuid(text: &[u8]) -> Option<u128> {
    u128::from_str_radix(&str::from_utf8(text).ok()?.replace('-', ""), 16).ok()
}

fn unscaled(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let fraction = digits.iter().rev().position(|&byte| byte == b'.').unwrap_or(0);
    let mut total = 0_i128;
    for &digit in digits.iter().filter(|&&byte| byte != b'.') {
        total = total.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into())?;
    }
    let total = total.checked_mul(10_i128.pow(u32::from(scale).checked_sub(fraction as u32)?))?;
    (total < 10_i128.pow(precision.into())).then_some(sign * total)
}
