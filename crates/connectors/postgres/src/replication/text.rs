//! Values as the server prints them in the log, into the columns that a copy gives.

use std::str::FromStr;

use skippr_database::Values;
use skippr_schema::Type;

use crate::copy::MICROS_TO_2000;

const MICROS_PER_DAY: i64 = 86_400_000_000;

/// `None` if the server does not print a value of this type so. With `is_numeric`, the text is
/// that of a number with no declared scale.
#[inline]
pub fn push(ty: &Type, is_numeric: bool, text: &[u8], values: &mut Values) -> Option<()> {
    fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
        std::str::from_utf8(text).ok()?.parse().ok()
    }
    let is_no_number = !text.last().is_some_and(u8::is_ascii_digit);
    match *ty {
        Type::Boolean => values.fixed([u8::from(text == b"t")]),
        Type::Short => values.fixed(parse::<i16>(text)?.to_ne_bytes()),
        Type::Integer => values.fixed(parse::<i32>(text)?.to_ne_bytes()),
        Type::Long => values.fixed(parse::<i64>(text)?.to_ne_bytes()),
        Type::Float => values.fixed(parse::<f32>(text)?.to_ne_bytes()),
        Type::Double => values.fixed(parse::<f64>(text)?.to_ne_bytes()),
        Type::Uuid => values.fixed(uuid::Uuid::try_parse_ascii(text).ok()?.into_bytes()),
        Type::Binary => values.varying(&unhex(text.strip_prefix(b"\\x")?)?),
        Type::Date | Type::Timestamp | Type::TimestampNtz if text.ends_with(b"infinity") => {
            values.misfit(String::from_utf8_lossy(text))
        }
        Type::Date => values.fixed(i32::try_from(date(text)?.0).ok()?.to_ne_bytes()),
        Type::Time => match time(text)? {
            MICROS_PER_DAY => values.misfit("24:00:00"),
            micros => values.fixed(micros.to_ne_bytes()),
        },
        Type::Timestamp | Type::TimestampNtz => {
            let (days, clock) = date(text)?;
            let clock = time(clock.strip_suffix(b"+00").unwrap_or(clock))?;
            let micros = i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(clock);
            match i64::try_from(micros) {
                Ok(micros) => values.fixed(micros.to_ne_bytes()),
                Err(_) => values.misfit(format!(
                    "2000-01-01 plus {} microseconds",
                    micros - i128::from(MICROS_TO_2000)
                )),
            }
        }
        Type::Decimal { .. } if is_no_number => values.misfit("NaN"),
        Type::Decimal { scale, .. } => values.fixed(unscaled(text, scale)?.to_ne_bytes()),
        _ if is_numeric && is_no_number => values.misfit(String::from_utf8_lossy(text)),
        _ => values.varying(text),
    }
    Some(())
}

fn unhex(digits: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    digits.as_chunks().0.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect()
}

/// Up to nine digits, so that no sum of such numbers overflows.
#[inline]
fn number(digits: &[u8]) -> Option<i64> {
    let add = |total: i64, digit: &u8| {
        digit.is_ascii_digit().then(|| total * 10 + i64::from(digit - b'0'))
    };
    (1..=9).contains(&digits.len()).then(|| digits.iter().try_fold(0, add))?
}

/// The days since 1970 of `2024-02-29` or `0044-03-15 12:00:00 BC`, and the time of day as text.
/// The server's years reach far beyond those of any library.
#[inline]
fn date(text: &[u8]) -> Option<(i64, &[u8])> {
    let (text, is_bc) = text.strip_suffix(b" BC").map_or((text, false), |text| (text, true));
    let (year, rest) = text.split_at(text.iter().position(|&byte| byte == b'-')?);
    let (year, month, day) = (number(year)?, number(rest.get(1..3)?)?, number(rest.get(4..6)?)?);
    // Counted from March, a year has its leap day last.
    let year = if is_bc { 1 - year } else { year } - i64::from(month <= 2);
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    let days = year * 365 + leap_days + (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    const DAYS_TO_1970: i64 = 719_468;
    Some((days - DAYS_TO_1970, rest.get(7..).unwrap_or_default()))
}

#[inline]
fn time(text: &[u8]) -> Option<i64> {
    let part = |at: usize| number(text.get(at..at + 2)?);
    let micros = match text.get(9..) {
        None => 0,
        Some(digits) => number(digits)? * 10_i64.pow(6_u32.checked_sub(digits.len() as u32)?),
    };
    Some(((part(0)? * 60 + part(3)?) * 60 + part(6)?) * 1_000_000 + micros)
}

/// The server prints a column's numbers with all digits of its scale.
#[inline]
fn unscaled(text: &[u8], scale: u8) -> Option<i128> {
    let (digits, sign) = text.strip_prefix(b"-").map_or((text, 1), |digits| (digits, -1));
    let decimals = digits.iter().rev().position(|&byte| byte == b'.').unwrap_or(0);
    let add = |total: i128, digit: &u8| {
        total.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    let total = digits.iter().filter(|&&byte| byte != b'.').try_fold(0, add)?;
    let padding = u32::from(scale).checked_sub(u32::try_from(decimals).ok()?)?;
    total.checked_mul(10_i128.checked_pow(padding)?).map(|total| sign * total)
}
