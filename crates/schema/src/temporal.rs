//! Reads ISO 8601 dates and times, and their near relatives such as `2026/12/25 10:00 UTC`.
//!
//! Text that would lose a digit or gain a zone is not read.

use crate::number;

const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// 0001-01-01 to 9999-12-31, in days since 1970.
const DAYS: std::ops::Range<i64> = -719_162..2_932_897;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Temporal {
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since 1970-01-01T00:00:00Z.
    Instant(i64),
    /// Microseconds since 1970-01-01T00:00:00 on an unknown clock.
    Local(i64),
}

impl Temporal {
    /// Whether 64 bits of nanoseconds reach it: from 1677 to 2262.
    #[inline(always)]
    pub(crate) fn is_near(self) -> bool {
        self.micros().unsigned_abs() <= i64::MAX as u64 / 1000
    }

    pub fn micros(self) -> i64 {
        match self {
            Temporal::Date(days) => i64::from(days) * MICROS_PER_DAY,
            Temporal::Instant(micros) | Temporal::Local(micros) => micros,
        }
    }
}

#[inline(always)]
pub fn parse(text: &[u8]) -> Option<Temporal> {
    let (date, rest) = text.split_first_chunk()?;
    on_day(day_of(date)?, rest)
}

/// Remembers the last day, which in most columns is the next value's too.
pub struct Reader {
    date: [u8; 10],
    days: i32,
    /// Some day so far had a time that was not [`Temporal::is_near`], or may have had.
    pub has_met_far_day: bool,
}

impl Default for Reader {
    fn default() -> Self {
        Self { date: *b"1970-01-01", days: 0, has_met_far_day: false }
    }
}

impl Reader {
    #[inline(always)]
    pub fn parse(&mut self, text: &[u8]) -> Option<Temporal> {
        let (date, rest) = text.split_first_chunk()?;
        if *date != self.date {
            (self.date, self.days) = (*date, day_of(date)?);
            // A time of day and an offset add up to less than two days.
            self.has_met_far_day |= !Temporal::Date(self.days.abs() + 2).is_near();
        }
        on_day(self.days, rest)
    }
}

#[inline(always)]
fn day_of(date: &[u8; 10]) -> Option<i32> {
    let (&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]
    | &[y0, y1, y2, y3, b'/', m0, m1, b'/', d0, d1]) = date
    else {
        return None;
    };
    days_since_1970(pair(y0, y1)? * 100 + pair(y2, y3)?, pair(m0, m1)?, pair(d0, d1)?)
}

#[inline(always)]
fn on_day(days: i32, rest: &[u8]) -> Option<Temporal> {
    let (time, zone) = match rest {
        [] => return Some(Temporal::Date(days)),
        [b'T' | b't' | b' ', rest @ ..] => time_of_day(rest)?,
        _ => return None,
    };
    let local = i64::from(days) * MICROS_PER_DAY + time;
    if zone.is_empty() {
        return Some(Temporal::Local(local));
    }
    let instant =
        local - offset_seconds(zone).or_else(|| worded_offset_seconds(zone))? * MICROS_PER_SECOND;
    (DAYS.start * MICROS_PER_DAY..DAYS.end * MICROS_PER_DAY)
        .contains(&instant)
        .then_some(Temporal::Instant(instant))
}

/// How many decimals turn a number of this many digits since 1970 into microseconds.
///
/// Only sizes that mean 1973 to 2286 count, so that `20240101` is not taken for a day in 1970.
pub(crate) fn epoch_scale(integer_digits: u8) -> Option<u8> {
    match integer_digits {
        9 | 10 => Some(6),
        12 | 13 => Some(3),
        15 | 16 => Some(0),
        _ => None,
    }
}

/// Reads a number since 1970, for a column that a person declared to be a timestamp.
pub fn parse_epoch(text: &[u8]) -> Option<i64> {
    number::to_decimal(text, epoch_scale(number::measure(text)?.integer)?)?.try_into().ok()
}

#[inline(always)]
fn pair(tens: u8, ones: u8) -> Option<u32> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

#[inline(always)]
fn days_since_1970(year: u32, month: u32, day: u32) -> Option<i32> {
    const BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    if year == 0 || !(1..=12).contains(&month) {
        return None;
    }
    let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let before = |month: u32| BEFORE_MONTH[month as usize - 1] + u32::from(leap && month > 2);
    if day == 0 || day > before(month + 1) - before(month) {
        return None;
    }
    let past = year - 1;
    let days = past * 365 + past / 4 - past / 100 + past / 400 + before(month) + day - 1;
    Some(days as i32 + DAYS.start as i32)
}

#[inline(always)]
pub(crate) fn time_of_day(text: &[u8]) -> Option<(i64, &[u8])> {
    let &[h0, h1, b':', m0, m1, ref rest @ ..] = text else { return None };
    let (second, (micros, rest)) = match *rest {
        [b':', s0, s1, b'.' | b',', ref rest @ ..] => (pair(s0, s1)?, fraction(rest)?),
        [b':', s0, s1, ref rest @ ..] => (pair(s0, s1)?, (0, rest)),
        _ => (0, (0, rest)),
    };
    let (hour, minute) = (pair(h0, h1)?, pair(m0, m1)?);
    let seconds = i64::from(hour * 3600 + minute * 60 + second);
    (hour < 24 && minute < 60 && second < 60).then(|| (seconds * MICROS_PER_SECOND + micros, rest))
}

#[inline(always)]
fn fraction(text: &[u8]) -> Option<(i64, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
    let (kept, finer) = digits.split_at(digits.len().min(6));
    if kept.is_empty() || finer.iter().any(|&digit| digit != b'0') {
        return None;
    }
    let value = kept.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    Some((value * [100_000, 10_000, 1_000, 100, 10, 1][kept.len() - 1], rest))
}

#[inline(always)]
fn offset_seconds(zone: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *zone {
        [b'Z' | b'z'] => return Some(0),
        [sign, h0, h1] => (sign, pair(h0, h1)?, 0),
        [sign, h0, h1, b':', m0, m1] | [sign, h0, h1, m0, m1] => {
            (sign, pair(h0, h1)?, pair(m0, m1)?)
        }
        _ => return None,
    };
    let seconds = (hours < 24 && minutes < 60).then(|| i64::from(hours * 3600 + minutes * 60))?;
    match sign {
        b'+' => Some(seconds),
        b'-' => Some(-seconds),
        _ => None,
    }
}

/// ` UTC`, ` -0700`, ` GMT+01:00`, or Go's ` -0700 MST`. Other names alone do not tell an offset.
#[cold]
fn worded_offset_seconds(zone: &[u8]) -> Option<i64> {
    let mut words = zone.strip_prefix(b" ").unwrap_or(zone).splitn(2, |&byte| byte == b' ');
    let (offset, name) = (words.next()?, words.next());
    let is_name =
        |name: &[u8]| (3..=5).contains(&name.len()) && name.iter().all(u8::is_ascii_uppercase);
    match offset.strip_prefix(b"UTC").or(offset.strip_prefix(b"GMT")) {
        Some([]) => name.is_none().then_some(0),
        rest => offset_seconds(rest.unwrap_or(offset)).filter(|_| name.is_none_or(is_name)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_count_leap_days() {
        assert_eq!(parse(b"1970-01-01"), Some(Temporal::Date(0)));
        assert_eq!(parse(b"2000-03-01"), Some(Temporal::Date(11_017)));
        assert_eq!(parse(b"9999-12-31"), Some(Temporal::Date(DAYS.end as i32 - 1)));
        assert!(parse(b"2024-02-29").is_some());
        assert_eq!(parse(b"1900-02-29"), None);
    }

    #[test]
    fn offset_makes_an_instant_and_its_absence_does_not() {
        assert_eq!(parse(b"1970-01-01T05:45:00.25+05:45"), Some(Temporal::Instant(250_000)));
        assert_eq!(parse(b"1969-12-31 23:00-01"), Some(Temporal::Instant(0)));
        assert_eq!(parse(b"1970-01-01 00:00:01.500000000"), Some(Temporal::Local(1_500_000)));
    }

    #[test]
    fn zone_may_be_set_apart_or_named_utc() {
        for text in [
            "1970-01-01 00:00:01 UTC",
            "1970/01/01 00:00:01,000 Z",
            "1969-12-31 17:00:01 -0700",
            "1969-12-31 17:00:01 -0700 MST",
            "1970-01-01 01:00:01 GMT+01:00",
        ] {
            assert_eq!(parse(text.as_bytes()), Some(Temporal::Instant(1_000_000)), "{text}");
        }
    }

    #[test]
    fn text_that_would_change_is_not_a_time() {
        for text in [
            "2026-01-01T00:00:00.1234567Z",
            "2016-12-31T23:59:60Z",
            "2026-01-01T24:00:00",
            "9999-12-31T23:00:00-05:00",
            "0000-00-00",
            "2026-01-01T10:00:00.",
            "2026-01-01 notes",
            "2026-01-01 10:00 CST",
            "2026-01-01 10:00 -11:00 lunch",
            "2026-01-01 10:00 - 11:00",
        ] {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn epoch_unit_follows_its_size() {
        for text in ["1767225600.5", "1767225600500", "1767225600500000"] {
            assert_eq!(parse_epoch(text.as_bytes()), Some(1_767_225_600_500_000));
        }
    }
}
