//! ISO 8601 over the whole range of typed inputs: any year, to the nanosecond.

use std::io::Write;

use crate::temporal::{self, Temporal};
use crate::types::Type;

const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND as i128;
/// The calendar repeats itself every 400 years.
const DAYS_PER_CYCLE: i64 = 146_097;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    /// A date.
    None,
    Utc,
    Local,
}

impl Clock {
    /// The type of moments on this clock that count `unit` nanoseconds each.
    pub fn type_of(self, unit: i128) -> Type {
        match (self, unit) {
            (Clock::None, _) => Type::Date,
            (Clock::Utc, 1) => Type::TimestampNs,
            (Clock::Utc, _) => Type::Timestamp,
            (Clock::Local, 1) => Type::TimestampNtzNs,
            (Clock::Local, _) => Type::TimestampNtz,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Since 1970 began.
    pub nanos: i128,
    pub clock: Clock,
}

impl Moment {
    pub fn days(self) -> Option<i32> {
        self.count(NANOS_PER_DAY)
    }

    pub fn micros(self) -> Option<i64> {
        self.count(1000)
    }

    pub fn nanos(self) -> Option<i64> {
        self.nanos.try_into().ok()
    }

    fn count<T: TryFrom<i128>>(self, unit: i128) -> Option<T> {
        (self.nanos % unit == 0).then(|| (self.nanos / unit).try_into().ok())?
    }

    /// The year, month, day, hour and minute.
    pub fn civil(self) -> [i64; 5] {
        let (days, nanos) = self.split();
        let ([year, month, day], minutes) = (civil_date(days), nanos / NANOS_PER_SECOND / 60);
        [year, month, day, minutes / 60, minutes % 60]
    }

    fn split(self) -> (i64, i64) {
        let days = self.nanos.div_euclid(NANOS_PER_DAY);
        (days as i64, (self.nanos - days * NANOS_PER_DAY) as i64)
    }

    pub fn write(self, out: &mut Vec<u8>) {
        let (days, nanos) = self.split();
        let [year, month, day] = civil_date(days);
        match year {
            0..=9999 => write_digits::<4>(year, out),
            _ => drop(write!(out, "{year:+05}")),
        }
        for part in [month, day] {
            out.push(b'-');
            write_digits::<2>(part, out);
        }
        if self.clock != Clock::None {
            out.push(b'T');
            write_time(nanos.into(), out);
            out.extend((self.clock == Clock::Utc).then_some(b'Z'));
        }
    }
}

/// Counts from a 1 March, so that a leap day is the last of its year.
fn civil_date(days: i64) -> [i64; 3] {
    let days = days + 719_468;
    let (cycle, day) = (days.div_euclid(DAYS_PER_CYCLE), days.rem_euclid(DAYS_PER_CYCLE));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let day = day - (153 * month + 2) / 5 + 1;
    [cycle * 400 + year + i64::from(month >= 10), (month + 2) % 12 + 1, day]
}

fn write_digits<const N: usize>(mut value: i64, out: &mut Vec<u8>) {
    let mut digits = [0; N];
    for digit in digits.iter_mut().rev() {
        (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
    }
    out.extend_from_slice(&digits);
}

/// A count that is no time of day is written as the hours that it comes to.
pub fn write_time(nanos: i128, out: &mut Vec<u8>) {
    out.extend((nanos < 0).then_some(b'-'));
    let per_second = NANOS_PER_SECOND as u128;
    let seconds = (nanos.unsigned_abs() / per_second) as u64;
    match seconds / 3600 {
        hours @ ..100 => write_digits::<2>(hours as i64, out),
        hours => drop(write!(out, "{hours}")),
    }
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        write_digits::<2>(part as i64, out);
    }
    write_fraction((nanos.unsigned_abs() - u128::from(seconds) * per_second) as i64, out);
}

fn write_fraction(nanos: i64, out: &mut Vec<u8>) {
    out.extend((nanos > 0).then_some(b'.'));
    match nanos {
        0 => {}
        _ if nanos % 1_000_000 == 0 => write_digits::<3>(nanos / 1_000_000, out),
        _ if nanos % 1000 == 0 => write_digits::<6>(nanos / 1000, out),
        _ => write_digits::<9>(nanos, out),
    }
}

/// Such as `P1M2DT0.500S`. The parts stay apart, since months and days have no fixed length.
pub fn write_duration(months: i64, days: i64, nanos: i128, out: &mut Vec<u8>) {
    out.push(b'P');
    for (count, unit) in [(months, 'M'), (days, 'D')].into_iter().filter(|part| part.0 != 0) {
        let _ = write!(out, "{count}{unit}");
    }
    if nanos != 0 || (months, days) == (0, 0) {
        let (sign, per_second) = (if nanos < 0 { "-" } else { "" }, NANOS_PER_SECOND as u128);
        let _ = write!(out, "T{sign}{}", nanos.unsigned_abs() / per_second);
        write_fraction((nanos.unsigned_abs() % per_second) as i64, out);
        out.push(b'S');
    }
}

/// Hands the common parser the same day of a year in its range, without the fraction.
pub fn parse(text: &[u8]) -> Option<Moment> {
    let (year, rest) = text.split_at(1 + text.get(1..)?.iter().take(13).position(|&b| b == b'-')?);
    let is_year = if matches!(year[0], b'+' | b'-') { year.len() > 4 } else { year.len() == 4 };
    let year: i64 = str::from_utf8(year).ok().filter(|_| is_year)?.parse().ok()?;
    let (head, fraction, zone) = split_fraction(rest, "-01-01T00:00:00".len())?;
    let mut plain = Vec::with_capacity(32);
    write_digits::<4>(2000 + year.rem_euclid(400), &mut plain);
    plain.extend(head.iter().chain(zone));
    let parsed = temporal::parse(&plain)?;
    let clock = match parsed {
        Temporal::Date(_) => Clock::None,
        Temporal::Instant(_) => Clock::Utc,
        Temporal::Local(_) => Clock::Local,
    };
    let shift = i128::from((year.div_euclid(400) - 5) * DAYS_PER_CYCLE) * NANOS_PER_DAY;
    Some(Moment { nanos: i128::from(parsed.micros()) * 1000 + i128::from(fraction) + shift, clock })
}

/// Nanoseconds since midnight.
pub fn parse_time(text: &[u8]) -> Option<i64> {
    let (head, fraction, []) = split_fraction(text, "00:00:00".len())? else { return None };
    let (micros, []) = temporal::time_of_day(head)? else { return None };
    Some(micros * 1000 + fraction)
}

/// The text before a point at `at`, the nanoseconds that follow it, and the rest.
fn split_fraction(text: &[u8], at: usize) -> Option<(&[u8], i64, &[u8])> {
    let Some((head, [b'.', rest @ ..])) = text.split_at_checked(at) else {
        return Some((text, 0, &[]));
    };
    let (digits, rest) = rest.split_at(rest.iter().take_while(|b| b.is_ascii_digit()).count());
    let is_exact = !digits.is_empty() && digits.iter().skip(9).all(|&digit| digit == b'0');
    let padded = digits.iter().chain(&[b'0'; 9]).take(9);
    let nanos = padded.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    (is_exact && !rest.starts_with(b".")).then_some((head, nanos, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(moment: Moment) -> String {
        let mut out = Vec::new();
        moment.write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn known_moments_print_as_iso_8601() {
        let at = |nanos, clock| printed(Moment { nanos, clock });
        assert_eq!(at(-1, Clock::Utc), "1969-12-31T23:59:59.999999999Z");
        assert_eq!(
            at(11_016 * NANOS_PER_DAY + 500_000_000, Clock::Local),
            "2000-02-29T00:00:00.500"
        );
        assert_eq!(at(2_932_897 * NANOS_PER_DAY, Clock::None), "+10000-01-01");
        assert_eq!(at(-719_529 * NANOS_PER_DAY, Clock::None), "-0001-12-31");
    }

    #[test]
    fn every_moment_reads_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let count = i128::from(random.i64(..) >> random.u32(..40));
            let days = i128::from(random.i32(..) >> random.u32(..20));
            for (nanos, clock) in [
                (count, Clock::Utc),
                (count * 1000, Clock::Local),
                (days * NANOS_PER_DAY, Clock::None),
            ] {
                let moment = Moment { nanos, clock };
                assert_eq!(parse(printed(moment).as_bytes()), Some(moment));
            }
        }
    }

    #[test]
    fn digit_past_the_nanosecond_is_not_cut() {
        assert_eq!(parse_time(b"00:00:01.000000002"), Some(1_000_000_002));
        assert_eq!(parse_time(b"00:00:01.0000000021"), None);
        assert_eq!(parse_time(b"24:00:00"), None);
    }
}
