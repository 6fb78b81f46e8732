//! The value of a cell, and how the text of a sheet spells it.
//!
//! Checkpoints hash that text, so its spelling is part of the state format.

use std::borrow::Cow;
use std::io::Write;

use calamine::{DataRef, ExcelDateTime, ExcelDateTimeType};
use skippr_schema::calendar::{self, Clock, Moment};

use crate::delimited::sheet::{ERROR, FALSE_LEAP_DAY, NO_RESULT};
use crate::json::write_string;

const MILLIS_PER_DAY: i64 = 86_400_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
/// The serial numbers that the 1900 system gives these days.
const SERIAL_OF_FALSE_LEAP_DAY: i64 = 60;
const SERIAL_OF_1904: f64 = 1462.0;
const SERIAL_OF_1970: i64 = 25_569;
/// From the year 1 to the year 9999.
const SERIALS: std::ops::Range<f64> = -693_593.0..2_958_466.0;
/// A double holds every whole number below this.
const EXACT_WHOLES: f64 = (1u64 << 53) as f64;
const SHOWN_DIGITS: usize = 15;

pub(super) enum Value<'a> {
    Empty,
    Number(f64),
    Text(Cow<'a, str>),
    Boolean(bool),
    /// A serial number of the 1900 system, with the time of day as its fraction.
    Serial(f64),
    /// A date that the file spells in ISO 8601.
    Moment(Moment),
    /// These two count days.
    Time(f64),
    Duration(f64),
    Error,
    /// A formula that has not been calculated.
    NoResult,
}

/// What a column has had in the rows so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Above {
    has_numbers: bool,
    has_dates: bool,
}

impl<'a> Value<'a> {
    #[inline]
    pub fn of(data: DataRef<'a>) -> Self {
        match data {
            DataRef::Empty => Self::Empty,
            DataRef::Int(number) => Self::Number(number as f64),
            DataRef::Float(number) => Self::Number(number),
            DataRef::String(text) => Self::Text(text.into()),
            DataRef::SharedString(text) => Self::Text(text.into()),
            DataRef::Bool(flag) => Self::Boolean(flag),
            DataRef::DateTime(time) => Self::of_serial(time),
            DataRef::DateTimeIso(text) => Self::of_iso(&text).unwrap_or(Self::Text(text.into())),
            DataRef::DurationIso(text) => match days_of_duration(&text) {
                Some(days @ 0.0..1.0) => Self::Time(days),
                Some(days) => Self::Duration(days),
                None => Self::Text(text.into()),
            },
            DataRef::Error(_) => Self::Error,
        }
    }

    fn of_serial(time: ExcelDateTime) -> Self {
        let days = time.as_f64();
        // The library tells the date system in no other way.
        let is_1904 = time == ExcelDateTime::new(days, ExcelDateTimeType::DateTime, true);
        let serial = if is_1904 { days + SERIAL_OF_1904 } else { days };
        match days {
            _ if !SERIALS.contains(&serial) => Self::Number(days),
            _ if time.is_duration() => Self::Duration(days),
            -1.0..0.0 if days > -1.0 => Self::Duration(days),
            0.0..1.0 => Self::Time(days),
            _ => Self::Serial(serial),
        }
    }

    fn of_iso(text: &str) -> Option<Self> {
        let in_days = |nanos| nanos as f64 / NANOS_PER_MILLI as f64 / MILLIS_PER_DAY as f64;
        let time = || calendar::parse_time(text.as_bytes()).map(in_days).map(Self::Time);
        calendar::parse(text.as_bytes()).map(Self::Moment).or_else(time)
    }

    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Number(0.0) | Self::Time(0.0) | Self::Duration(0.0))
    }

    /// Writes nothing for a cell that is empty.
    pub fn write(&self, above: &mut Above, out: &mut Vec<u8>) {
        match *self {
            Self::Empty => {}
            Self::Text(ref text) if text.is_empty() => {}
            // A number that was typed in as text goes with the numbers above it, if it loses nothing.
            Self::Text(ref text) if above.has_numbers && is_plain_number(text) => {
                out.extend_from_slice(text.as_bytes())
            }
            Self::Text(ref text) => write_string(text.as_bytes(), out),
            Self::Number(number) if number.is_finite() => {
                above.has_numbers = true;
                write_number(number, out);
            }
            Self::Boolean(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            Self::Serial(serial) => {
                above.has_dates = true;
                write_serial(serial, out);
            }
            Self::Moment(moment) => write_moment(moment, out),
            // A formula that looks up an empty date gives 0, which Excel shows as 0 January 1900.
            Self::Time(0.0) if above.has_dates => out.extend_from_slice(ERROR),
            Self::Time(days) => {
                let millis = millis(days).min(MILLIS_PER_DAY - 1);
                calendar::write_time(i128::from(millis) * NANOS_PER_MILLI, out);
            }
            Self::Duration(days) => {
                out.push(b'"');
                calendar::write_duration(0, 0, i128::from(millis(days)) * NANOS_PER_MILLI, out);
                out.push(b'"');
            }
            Self::Number(_) | Self::Error => out.extend_from_slice(ERROR),
            Self::NoResult => out.extend_from_slice(NO_RESULT),
        }
    }
}

/// A sheet shows no finer time, and a serial number's last digits are noise.
fn millis(days: f64) -> i64 {
    (days * MILLIS_PER_DAY as f64).round() as i64
}

fn write_serial(serial: f64, out: &mut Vec<u8>) {
    let millis = millis(serial);
    // The 1900 system counts a 29 February 1900, so the days before that are one off. Excel has no
    // negative dates, and those who write them count true days.
    let epoch = match millis.div_euclid(MILLIS_PER_DAY) {
        SERIAL_OF_FALSE_LEAP_DAY => return out.extend_from_slice(FALSE_LEAP_DAY),
        1..SERIAL_OF_FALSE_LEAP_DAY => SERIAL_OF_1970 - 1,
        _ => SERIAL_OF_1970,
    };
    let nanos = i128::from(millis - epoch * MILLIS_PER_DAY) * NANOS_PER_MILLI;
    write_moment(Moment { nanos, clock: Clock::Local }, out);
}

/// Midnight is written as a date. A column that has other times takes it as its midnight again.
fn write_moment(moment: Moment, out: &mut Vec<u8>) {
    let millis = (moment.nanos + NANOS_PER_MILLI / 2).div_euclid(NANOS_PER_MILLI);
    let clock = if millis as i64 % MILLIS_PER_DAY == 0 { Clock::None } else { Clock::Local };
    Moment { nanos: millis * NANOS_PER_MILLI, clock }.write(out);
}

/// Rounds to the digits that a sheet shows, so that 0.1 + 0.2 is 0.3. A whole number stays exact.
fn write_number(number: f64, out: &mut Vec<u8>) {
    if number.fract() == 0.0 && number.abs() < EXACT_WHOLES {
        return out.extend_from_slice(itoa::Buffer::new().format(number as i64).as_bytes());
    }
    let mut buffer = zmij::Buffer::new();
    let shortest = buffer.format_finite(number);
    if shortest.len() <= SHOWN_DIGITS && !shortest.contains('e') {
        return out.extend_from_slice(shortest.as_bytes());
    }
    let shown = rounded(number).unwrap_or(number);
    let _ = match shown.abs() {
        1e-15..1e18 => write!(out, "{shown}"),
        f64::INFINITY => write!(out, "{number:e}"),
        _ => write!(out, "{shown:e}"),
    };
}

/// Spreadsheets round a number's shortest decimal digits, and not its exact binary value. Doing the
/// same gives one result for a file with 17 digits and for its copy that was saved with 15.
fn rounded(number: f64) -> Option<f64> {
    let shortest = format!("{:e}", number.abs());
    let (digits, exponent) = shortest.split_once('e')?;
    let digits = digits.bytes().filter(u8::is_ascii_digit).chain(std::iter::repeat(b'0'));
    let whole =
        digits.take(SHOWN_DIGITS + 1).fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
    let exponent = exponent.parse::<i32>().ok()? + 1 - SHOWN_DIGITS as i32;
    Some(format!("{}e{exponent}", (whole + 5) / 10).parse::<f64>().ok()?.copysign(number))
}

/// Whether the text is just what its number would be written as, unlike `0042` or `1.50`.
fn is_plain_number(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|number| {
        let mut written = Vec::new();
        number.is_finite() && {
            write_number(number, &mut written);
            written == text.as_bytes()
        }
    })
}

/// Reads `PT36H15M00.5S` or `-P1DT2H`.
fn days_of_duration(text: &str) -> Option<f64> {
    let (sign, text) = text.strip_prefix('-').map_or((1.0, text), |rest| (-1.0, rest));
    let text = text.strip_prefix('P')?;
    let (days, time) = text.split_once('T').unwrap_or((text, ""));
    let (mut sum, units) = (0.0, [('H', 24.0), ('M', 1440.0), ('S', 86_400.0)]);
    for (mut rest, units) in [(days, &[('D', 1.0)][..]), (time, &units)] {
        for &(unit, per_day) in units {
            if let Some((count, later)) = rest.split_once(unit) {
                (sum, rest) = (sum + count.parse::<f64>().ok()? / per_day, later);
            }
        }
        rest.is_empty().then_some(())?;
    }
    Some(sign * sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(value: Value) -> String {
        let mut out = Vec::new();
        value.write(&mut Above::default(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn number_has_the_fifteen_digits_that_a_sheet_shows() {
        for (number, text) in [
            (0.1 + 0.2, "0.3"),
            (1.0 / 3.0, "0.333333333333333"),
            (-3.0 / 7.0, "-0.428571428571429"),
            (4.35 * 100.0, "435"),
            (-0.0, "0"),
            (1234567890123456.0, "1234567890123456"),
            (1e-7, "0.0000001"),
            (1.5e300, "1.5e300"),
            (f64::MAX, "1.7976931348623157e308"),
        ] {
            assert_eq!(written(Value::Number(number)), text);
        }
    }

    #[test]
    fn serial_is_read_by_its_date_system() {
        for (serial, is_1904, text) in [
            (1.0, false, "1900-01-01"),
            (59.0, false, "1900-02-28"),
            (61.0, false, "1900-03-01"),
            (-1.0, false, "1899-12-29"),
            (46_023.999_999_999_9, false, "2026-01-02"),
            (60.5, true, "1904-03-01T12:00:00"),
            (0.75, true, "18:00:00"),
            (-0.25, true, "\"PT-21600S\""),
            (4e9, false, "4000000000"),
        ] {
            let time = ExcelDateTime::new(serial, ExcelDateTimeType::DateTime, is_1904);
            assert_eq!(written(Value::of_serial(time)), text);
        }
    }
}
