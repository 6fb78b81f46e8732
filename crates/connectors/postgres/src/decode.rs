//! Binary `COPY` into columns.

use skippr_database::{Batch, Builder, Column, Values};
use skippr_error::{Error, Result};
use skippr_schema::Type;
use skippr_schema::number::MAX_DIGITS;
use tokio_postgres::types::{Kind, Type as Pg};

use crate::copy::{DAYS_TO_2000, HEADER, MICROS_TO_2000};

const MICROS_PER_DAY: i64 = 86_400_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Wire {
    /// A number or a boolean, with its high byte first.
    Swapped,
    Uuid,
    Bytes,
    Date,
    Time,
    Timestamp,
    Numeric {
        scale: u8,
    },
    NumericText,
}

/// `value` is the column in SQL. What has no type of ours comes as the server's text or JSON.
pub(crate) fn plan(column: &tokio_postgres::Column, value: &str) -> (Column, Wire, String) {
    let (name, modifier) = (column.name(), column.type_modifier() - 4);
    let (precision, scale) = (modifier >> 16, modifier & 0xFFFF);
    let (ty, wire, cast) = match *column.type_() {
        Pg::BOOL => (Type::Boolean, Wire::Swapped, ""),
        Pg::INT2 => (Type::Short, Wire::Swapped, ""),
        Pg::INT4 => (Type::Integer, Wire::Swapped, ""),
        Pg::INT8 => (Type::Long, Wire::Swapped, ""),
        Pg::OID => (Type::Long, Wire::Swapped, "::int8"),
        Pg::FLOAT4 => (Type::Float, Wire::Swapped, ""),
        Pg::FLOAT8 => (Type::Double, Wire::Swapped, ""),
        Pg::UUID => (Type::Uuid, Wire::Uuid, ""),
        Pg::BYTEA => (Type::Binary, Wire::Bytes, ""),
        Pg::TEXT | Pg::VARCHAR | Pg::BPCHAR | Pg::NAME => (Type::String, Wire::Bytes, ""),
        Pg::JSON | Pg::JSONB => (Type::Json, Wire::Bytes, "::text"),
        Pg::DATE => (Type::Date, Wire::Date, ""),
        Pg::TIME => (Type::Time, Wire::Time, ""),
        Pg::TIMESTAMP => (Type::TimestampNtz, Wire::Timestamp, ""),
        Pg::TIMESTAMPTZ => (Type::Timestamp, Wire::Timestamp, ""),
        Pg::NUMERIC if (1..=MAX_DIGITS.into()).contains(&precision) && scale <= precision => (
            Type::Decimal { precision: precision as u8, scale: scale as u8 },
            Wire::Numeric { scale: scale as u8 },
            "",
        ),
        Pg::NUMERIC | Pg::MONEY => {
            return (
                Column { has_any_scale: true, ..Column::new(name, Type::String) },
                Wire::NumericText,
                format!("{value}::numeric::text"),
            );
        }
        ref other
            if matches!(other.kind(), Kind::Array(_) | Kind::Composite(_))
                || *other == Pg::RECORD =>
        {
            return (Column::new(name, Type::Json), Wire::Bytes, format!("to_json({value})::text"));
        }
        // A cast would give an address a mask that it does not show.
        _ => {
            return (
                Column::new(name, Type::String),
                Wire::Bytes,
                format!("CASE WHEN {value} IS NOT NULL THEN concat({value}) END"),
            );
        }
    };
    (Column::new(name, ty), wire, format!("{value}{cast}"))
}

pub(crate) struct Decoder {
    wires: Vec<Wire>,
    builder: Builder,
    has_begun: bool,
}

impl Decoder {
    pub fn new(columns: Vec<(Column, Wire)>) -> Self {
        let (columns, wires) = columns.into_iter().unzip();
        Self { wires, builder: Builder::new(columns), has_begun: false }
    }

    /// The server sends whole rows in each message.
    #[inline]
    pub fn feed(
        &mut self,
        mut message: &[u8],
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let garbled = || {
            Error::data("the server's rows cannot be read")
                .cause("they are not in the binary format of COPY")
        };
        if !std::mem::replace(&mut self.has_begun, true) {
            message = message.strip_prefix(HEADER).ok_or_else(garbled)?;
        }
        while !matches!(message, [] | [0xFF, 0xFF]) {
            message = self.row(message).ok_or_else(garbled)?;
            if self.builder.end_row() {
                take(self.builder.finish()?)?;
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<Batch> {
        self.builder.finish()
    }

    #[inline]
    fn row<'a>(&mut self, message: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = message.get(2..)?;
        for (wire, values) in self.wires.iter().zip(&mut self.builder.values) {
            let (length, after) = rest.split_first_chunk()?;
            rest = after;
            match usize::try_from(i32::from_be_bytes(*length)) {
                Ok(length) => push(*wire, rest.split_off(..length)?, values)?,
                Err(_) => values.null(),
            }
        }
        Some(rest)
    }
}

#[inline(always)]
fn push(wire: Wire, bytes: &[u8], values: &mut Values) -> Option<()> {
    let long = || bytes.try_into().ok().map(i64::from_be_bytes);
    match wire {
        Wire::Swapped => match *bytes {
            [byte] => values.fixed([byte]),
            [a, b] => values.fixed(i16::from_be_bytes([a, b]).to_ne_bytes()),
            [a, b, c, d] => values.fixed(i32::from_be_bytes([a, b, c, d]).to_ne_bytes()),
            _ => values.fixed(long()?.to_ne_bytes()),
        },
        Wire::Uuid => values.fixed::<16>(bytes.try_into().ok()?),
        Wire::NumericText if !bytes.last()?.is_ascii_digit() => {
            values.misfit(String::from_utf8_lossy(bytes))
        }
        Wire::Bytes | Wire::NumericText => values.varying(bytes),
        Wire::Date => match i32::from_be_bytes(bytes.try_into().ok()?) {
            i32::MAX => values.misfit("infinity"),
            i32::MIN => values.misfit("-infinity"),
            days => values.fixed(days.checked_add(DAYS_TO_2000)?.to_ne_bytes()),
        },
        Wire::Time => match long()? {
            MICROS_PER_DAY => values.misfit("24:00:00"),
            micros => values.fixed(micros.to_ne_bytes()),
        },
        Wire::Timestamp => match long()? {
            i64::MAX => values.misfit("infinity"),
            i64::MIN => values.misfit("-infinity"),
            micros => match micros.checked_add(MICROS_TO_2000) {
                Some(micros) => values.fixed(micros.to_ne_bytes()),
                None => values.misfit(format!("2000-01-01 plus {micros} microseconds")),
            },
        },
        Wire::Numeric { scale } => match bytes.get(4)? {
            0xC0 => values.misfit("NaN"),
            _ => values.fixed(unscaled(bytes, scale)?.to_ne_bytes()),
        },
    }
    Some(())
}

/// After a count, a weight, a sign and a scale come the digits, in base 10,000.
#[inline]
fn unscaled(bytes: &[u8], scale: u8) -> Option<i128> {
    let ([_, weight, sign, _], digits) = bytes.as_chunks::<2>().0.split_first_chunk()?;
    let (mut total, mut exponent) =
        (0_i128, 4 * (i32::from(i16::from_be_bytes(*weight)) + 1) + i32::from(scale));
    for digit in digits {
        // The last digit may reach past the scale, with zeros.
        let kept = exponent.clamp(0, 4);
        let digit = u16::from_be_bytes(*digit) / 10_u16.pow(4 - kept as u32);
        total = total.wrapping_mul(10_i128.pow(kept as u32)).wrapping_add(digit.into());
        exponent -= kept;
    }
    if exponent > 0 && total != 0 {
        total = total.checked_mul(10_i128.checked_pow(exponent as u32)?)?;
    }
    Some(if sign[0] == 0x40 { -total } else { total })
}
