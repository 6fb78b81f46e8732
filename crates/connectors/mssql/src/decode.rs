//! SQL Server's types as ours.

use mssql_tds::datatypes::column_values::{ColumnValues as Value, SqlDateTime2, SqlTime};
use mssql_tds::datatypes::sql_string::EncodingType;
use mssql_tds::datatypes::sqldatatypes::TdsDataType;
use mssql_tds::query::metadata::ColumnMetadata;
use skippr_database::{Column, Values};
use skippr_schema::Type;
use skippr_schema::calendar::{self, Clock, Moment, NANOS_PER_DAY};

const DAYS_FROM_YEAR_1: i128 = 719_162;
const DAYS_FROM_1900: i128 = 25_567;

pub(crate) fn column(metadata: &ColumnMetadata) -> Column {
    use TdsDataType as T;
    let (bytes, scale) = (metadata.type_info.length, metadata.get_scale().unwrap_or(0));
    let by_scale = |micros, nanos| if scale > 6 { nanos } else { micros };
    let ty = match (metadata.data_type, bytes) {
        (T::Bit | T::BitN, _) => Type::Boolean,
        (T::Int1 | T::Int2, _) | (T::IntN, 1 | 2) => Type::Short,
        (T::Int4, _) | (T::IntN, 4) => Type::Integer,
        (T::Int8 | T::IntN, _) => Type::Long,
        (T::Flt4, _) | (T::FltN, 4) => Type::Float,
        (T::Flt8 | T::FltN, _) => Type::Double,
        (T::Money | T::Money4 | T::MoneyN, _) => {
            Type::Decimal { precision: metadata.get_precision().unwrap_or(19), scale: 4 }
        }
        (T::Decimal | T::DecimalN | T::Numeric | T::NumericN, _) => {
            Type::Decimal { precision: metadata.get_precision().unwrap_or(38), scale }
        }
        (T::DateN, _) => Type::Date,
        (T::TimeN, _) => by_scale(Type::Time, Type::TimeNs),
        (T::DateTime | T::DateTim4 | T::DateTimeN, _) => Type::TimestampNtz,
        (T::DateTime2N, _) => by_scale(Type::TimestampNtz, Type::TimestampNtzNs),
        (T::DateTimeOffsetN, _) => by_scale(Type::Timestamp, Type::TimestampNs),
        (T::Guid, _) => Type::Uuid,
        (T::Binary | T::VarBinary | T::BigBinary | T::BigVarBinary | T::Image | T::Udt, _) => {
            Type::Binary
        }
        (T::Json, _) => Type::Json,
        _ => Type::String,
    };
    Column::new(&metadata.column_name, ty)
}

/// A value whose type is not its column's is a `sql_variant`'s, and becomes text.
pub(crate) fn push(value: Value, ty: &Type, values: &mut Values) {
    match (value, ty) {
        (Value::Null, _) => values.null(),
        (Value::String(text), Type::String) => {
            let (bytes, encoding) = text.into_parts();
            push_text(&bytes, encoding, values);
        }
        (Value::Xml(xml), Type::String) => {
            push_text(&xml.bytes[usize::from(xml.has_bom()) * 2..], EncodingType::Utf16, values)
        }
        (Value::Json(json), Type::Json) => push_text(&json.bytes, EncodingType::Utf8, values),
        (Value::Bytes(bytes), Type::Binary) => values.varying(&bytes),
        (Value::Bit(bit), Type::Boolean) => values.fixed([bit.into()]),
        (Value::TinyInt(number), Type::Short) => values.fixed(i16::from(number).to_ne_bytes()),
        (Value::SmallInt(number), Type::Short) => values.fixed(number.to_ne_bytes()),
        (Value::Int(number), Type::Integer) => values.fixed(number.to_ne_bytes()),
        (Value::BigInt(number), Type::Long) => values.fixed(number.to_ne_bytes()),
        (Value::Real(number), Type::Float) => values.fixed(number.to_ne_bytes()),
        (Value::Float(number), Type::Double) => values.fixed(number.to_ne_bytes()),
        (Value::Uuid(id), Type::Uuid) => values.fixed(id.into_bytes()),
        (Value::Date(date), Type::Date) => {
            values.fixed((date.get_days() as i32 - DAYS_FROM_YEAR_1 as i32).to_ne_bytes())
        }
        (Value::Time(time), Type::Time) => {
            values.fixed(((nanos_of(&time) / 1000) as i64).to_ne_bytes())
        }
        (Value::Time(time), Type::TimeNs) => values.fixed((nanos_of(&time) as i64).to_ne_bytes()),
        (value, Type::Decimal { .. }) if let Some((unscaled, _)) = decimal(&value) => {
            values.fixed(unscaled.to_ne_bytes())
        }
        (value, Type::Timestamp | Type::TimestampNtz)
            if let Some(micros) = moment(&value).and_then(Moment::micros) =>
        {
            values.fixed(micros.to_ne_bytes())
        }
        (value, Type::TimestampNs | Type::TimestampNtzNs)
            if let Some(nanos) = moment(&value).and_then(Moment::nanos) =>
        {
            values.fixed(nanos.to_ne_bytes())
        }
        (value, Type::String) => values.varying(spelled(&value).as_bytes()),
        (value, _) => values.misfit(spelled(&value)),
    }
}

fn push_text(bytes: &[u8], encoding: EncodingType, values: &mut Values) {
    let (text, has_lost_text) = match encoding.resolved_encoding() {
        Some(encoding) => encoding.decode_without_bom_handling(bytes),
        None => (String::from_utf8_lossy(bytes), str::from_utf8(bytes).is_err()),
    };
    values.has_lost_text |= has_lost_text;
    values.varying(text.as_bytes());
}

/// The driver's field counts tenths of a microsecond, whatever its name.
fn nanos_of(time: &SqlTime) -> i128 {
    i128::from(time.time_nanoseconds) * 100
}

/// Unscaled, with the scale.
fn decimal(value: &Value) -> Option<(i128, u8)> {
    Some(match value {
        Value::Money(money) => {
            (((i64::from(money.msb_part) << 32) | i64::from(money.lsb_part as u32)).into(), 4)
        }
        Value::SmallMoney(money) => (money.int_val.into(), 4),
        Value::Decimal(parts) | Value::Numeric(parts) => {
            let size = i128::try_from(parts.magnitude()).ok()?;
            (if parts.is_positive { size } else { -size }, parts.scale)
        }
        _ => return None,
    })
}

fn moment(value: &Value) -> Option<Moment> {
    let exact = |moment: &SqlDateTime2| {
        (i128::from(moment.days) - DAYS_FROM_YEAR_1) * NANOS_PER_DAY + nanos_of(&moment.time)
    };
    let since_1900 =
        |days: i128, millis: i128| (days - DAYS_FROM_1900) * NANOS_PER_DAY + millis * 1_000_000;
    let (nanos, clock) = match value {
        Value::Date(date) => {
            ((i128::from(date.get_days()) - DAYS_FROM_YEAR_1) * NANOS_PER_DAY, Clock::None)
        }
        Value::DateTime2(moment) => (exact(moment), Clock::Local),
        Value::DateTimeOffset(moment) => (exact(&moment.datetime2), Clock::Utc),
        Value::SmallDateTime(moment) => {
            (since_1900(moment.days.into(), i128::from(moment.time) * 60_000), Clock::Local)
        }
        // It counts 300ths of a second, which the server shows as the nearest millisecond.
        Value::DateTime(moment) => {
            (since_1900(moment.days.into(), (i128::from(moment.time) * 10 + 1) / 3), Clock::Local)
        }
        _ => return None,
    };
    Some(Moment { nanos, clock })
}

fn spelled(value: &Value) -> String {
    let mut text = Vec::new();
    match value {
        _ if let Some(moment) = moment(value) => moment.write(&mut text),
        _ if let Some((unscaled, scale)) = decimal(value) => {
            skippr_columnar::print::spelling::decimal(
                &unscaled.to_string(),
                scale.into(),
                &mut text,
            )
        }
        Value::Time(time) => calendar::write_time(nanos_of(time), &mut text),
        Value::Bit(bit) => return u8::from(*bit).to_string(),
        Value::TinyInt(number) => return number.to_string(),
        Value::SmallInt(number) => return number.to_string(),
        Value::Int(number) => return number.to_string(),
        Value::BigInt(number) => return number.to_string(),
        Value::Real(number) => return number.to_string(),
        Value::Float(number) => return number.to_string(),
        Value::Uuid(id) => return id.to_string(),
        Value::Bytes(bytes) => {
            return bytes.iter().fold("0x".into(), |text, byte| text + &format!("{byte:02X}"));
        }
        other => return format!("{other:?}"),
    }
    String::from_utf8_lossy(&text).into()
}
