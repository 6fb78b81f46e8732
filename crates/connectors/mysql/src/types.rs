//! MySQL's types as ours. A query, the catalog and the log each describe a column in their own way,
//! and all three come through here, so that a value lands the same however it was read.

use chrono::NaiveDate;
use skippr_database::{Column, Values};
use skippr_schema::Type;
use skippr_schema::number::MAX_DIGITS;

const MICROS_PER_DAY: i64 = 86_400_000_000;
const UNSIGNED_LONG: Type = Type::Decimal { precision: 20, scale: 0 };

/// The smallest of our types that holds every integer of that many bytes.
pub(crate) fn integer(bytes: usize, is_unsigned: bool) -> Type {
    match bytes + usize::from(is_unsigned) {
        ..=2 => Type::Short,
        3..=4 => Type::Integer,
        5..=8 => Type::Long,
        _ => UNSIGNED_LONG,
    }
}

pub(crate) fn bits(count: usize) -> Type {
    match count {
        1 => Type::Boolean,
        ..64 => Type::Long,
        _ => UNSIGNED_LONG,
    }
}

pub(crate) fn decimal(name: &str, precision: usize, scale: usize) -> Column {
    match precision.max(scale).max(1) {
        precision if precision <= MAX_DIGITS.into() => {
            Column::new(name, Type::Decimal { precision: precision as u8, scale: scale as u8 })
        }
        _ => Column { has_any_scale: true, ..Column::new(name, Type::String) },
    }
}

pub(crate) fn are_alike(ours: &[Column], theirs: &[Column]) -> bool {
    fn shape(column: &Column) -> (&str, &Type, bool) {
        (&column.name, &column.ty, column.has_any_scale)
    }
    ours.iter().map(shape).eq(theirs.iter().map(shape))
}

#[inline]
pub(crate) fn push_integer(number: i128, ty: &Type, values: &mut Values) {
    match ty {
        Type::Boolean => values.fixed([u8::from(number != 0)]),
        Type::Short if let Ok(number) = i16::try_from(number) => values.fixed(number.to_ne_bytes()),
        Type::Integer if let Ok(number) = i32::try_from(number) => {
            values.fixed(number.to_ne_bytes())
        }
        Type::Long if let Ok(number) = i64::try_from(number) => values.fixed(number.to_ne_bytes()),
        Type::Decimal { scale: 0, .. } => values.fixed(number.to_ne_bytes()),
        _ => values.misfit(number.to_string()),
    }
}

#[inline]
pub(crate) fn push_text(bytes: &[u8], values: &mut Values) {
    if str::from_utf8(bytes).is_ok() {
        return values.varying(bytes);
    }
    values.has_lost_text = true;
    values.varying(String::from_utf8_lossy(bytes).as_bytes());
}

/// A date and time as the server holds it, which may be in no calendar, as `2026-00-00` is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Civil {
    pub date: [u32; 3],
    pub time: [u32; 3],
    pub micros: u32,
}

impl Civil {
    /// `ty` is a date or a timestamp.
    pub fn push(self, ty: &Type, values: &mut Values) {
        let [year, month, day] = self.date;
        let days = NaiveDate::from_ymd_opt(year as i32, month, day)
            .map(|date| (date - NaiveDate::default()).num_days());
        match (days, ty) {
            (Some(days), Type::Date) => values.fixed((days as i32).to_ne_bytes()),
            (Some(days), _) => {
                values.fixed((days * MICROS_PER_DAY + self.micros_of_day()).to_ne_bytes())
            }
            (None, Type::Date) => values.misfit(self.date_text()),
            (None, _) => values.misfit(format!("{} {}", self.date_text(), self.time_text(false))),
        }
    }

    /// The server's `TIME` is a duration, of which only some are a time of day.
    pub fn push_time(self, is_negative: bool, values: &mut Values) {
        match self.micros_of_day() {
            1.. if is_negative => values.misfit(format!("-{}", self.time_text(false))),
            MICROS_PER_DAY.. => values.misfit(self.time_text(false)),
            micros => values.fixed(micros.to_ne_bytes()),
        }
    }

    fn micros_of_day(self) -> i64 {
        let seconds = self.time.iter().fold(0, |total, &part| total * 60 + i64::from(part));
        seconds * 1_000_000 + i64::from(self.micros)
    }

    pub fn date_text(self) -> String {
        let [year, month, day] = self.date;
        format!("{year:04}-{month:02}-{day:02}")
    }

    pub fn time_text(self, always_has_fraction: bool) -> String {
        let [hour, minute, second] = self.time;
        match self.micros {
            0 if !always_has_fraction => format!("{hour:02}:{minute:02}:{second:02}"),
            micros => format!("{hour:02}:{minute:02}:{second:02}.{micros:06}"),
        }
    }
}
