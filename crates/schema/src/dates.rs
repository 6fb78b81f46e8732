//! Dates as people write them, such as `25/12/2026`, and the `date_format` that says how to read them.

use std::io::Write;

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime};

use crate::spelling::Side;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Years of two digits from this one on are of the 1900s, as POSIX has it.
const FIRST_OLD_YEAR: u32 = 69;

/// Whether text that starts with a letter may be a date such as `Dec 25, 2026`.
#[inline(always)]
pub(crate) fn may_start_with_month(text: &[u8]) -> bool {
    let &[first, .., last] = text else { return false };
    (b'A'..=b'S').contains(&first) & (last.is_ascii_digit() | (last == b'M')) & (text.len() >= 10)
}

fn month_named(word: &str) -> Option<u32> {
    (word.len() >= 3).then_some(())?;
    let names =
        |name: &&str| word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..3]);
    MONTHS.iter().position(names).map(|index| index as u32 + 1)
}

fn digits(part: &str, most: usize) -> Option<u32> {
    let is_digits = part.len() <= most && part.bytes().all(|byte| byte.is_ascii_digit());
    part.parse().ok().filter(|_| is_digits)
}

fn in_century(year: u32) -> u32 {
    year + if year < FIRST_OLD_YEAR { 2000 } else { 1900 }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Order {
    Dmy,
    Mdy,
    Ymd,
}

/// Writes `text` as ISO 8601. A year must have four digits: `25/12/26` has three readings.
pub(crate) fn write_iso(text: &str, side: Side, out: &mut Vec<u8>) -> Option<()> {
    let order = if side == Side::First { Order::Dmy } else { Order::Mdy };
    write_in_order(text, order, false, out)
}

fn write_in_order(text: &str, order: Order, is_chosen: bool, out: &mut Vec<u8>) -> Option<()> {
    let (date, time) = match text.find(':') {
        Some(colon) => text.split_at(text[..colon].rfind(' ')?),
        None => (text, ""),
    };
    let separator = date.chars().find(|letter| "/.- ".contains(*letter))?;
    let mut parts = date.split(separator).map(|part| part.trim_end_matches(','));
    let [a, b, c] =
        [parts.next()?, parts.next()?, parts.next().filter(|_| parts.next().is_none())?];
    let small = |part| digits(part, 2);
    let starts_with_year = a.len() == 4 || (order == Order::Ymd && c.len() <= 2);
    let (year, month, day) = match (month_named(a), month_named(b)) {
        (Some(month), _) => (c, month, small(b)?),
        (_, Some(month)) if starts_with_year => (a, month, small(c)?),
        (_, Some(month)) => (c, month, small(a)?),
        _ if separator == ' ' => return None,
        // `2026.1.5` and `1.2.10` are more often versions than dates.
        _ if separator == '.' && c.len() < 4 && (a.len() < 2 || b.len() + c.len() < 4) => {
            return None;
        }
        _ if starts_with_year => (a, small(b)?, small(c)?),
        _ if order == Order::Dmy => (c, small(b)?, small(a)?),
        _ if order == Order::Mdy => (c, small(a)?, small(b)?),
        _ => return None,
    };
    let year = match year.len() {
        4 => digits(year, 4)?,
        2 if is_chosen => in_century(small(year)?),
        _ => return None,
    };
    write!(out, "{year:04}-{month:02}-{day:02}").ok()?;
    let Some((hour, rest)) = time.trim_start().split_once(':') else { return Some(()) };
    let is_of_clock = |letter: char| letter.is_ascii_digit() || ":.".contains(letter);
    let (clock, after) =
        rest.split_at(rest.find(|letter| !is_of_clock(letter)).unwrap_or(rest.len()));
    let (hour, zone) = match (small(hour)?, after.trim_start().split_at_checked(2)) {
        (hour @ 1..=12, Some(("AM" | "am", zone))) => (hour % 12, zone),
        (hour @ 1..=12, Some(("PM" | "pm", zone))) => (hour % 12 + 12, zone),
        (hour, _) => (hour, after),
    };
    write!(out, "T{hour:02}:{clock}{zone}").ok()
}

/// How a person says that dates are written.
#[derive(Clone, Debug)]
pub struct DateFormat {
    /// Holds for dates that do not match the pattern too, such as those with a time after them.
    order: Order,
    pattern: Option<Vec<Item<'static>>>,
}

impl DateFormat {
    /// Takes `dmy`, `%d/%m/%y` or `dd/MM/yyyy`. The error says what cannot be obeyed.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let order = match &*text.trim().to_lowercase() {
            "dmy" => Order::Dmy,
            "mdy" => Order::Mdy,
            "ymd" => Order::Ymd,
            _ if text.contains('%') => return Self::of_pattern(&text.replace(".%f", "%.f")),
            _ => return Self::of_pattern(&from_letters(text).ok_or(UNKNOWN_FIELD)?),
        };
        Ok(Self { order, pattern: None })
    }

    fn of_pattern(text: &str) -> Result<Self, &'static str> {
        // The library would pass over a zone's name, and take `%f` for a count of nanoseconds.
        if ["%Z", "%f", "%s"].iter().any(|field| text.contains(field)) {
            return Err(
                "date_format has %Z, %s, or %f with no point before it, which cannot be read",
            );
        }
        let pattern = StrftimeItems::new(text).parse_to_owned().map_err(|_| UNKNOWN_FIELD)?;
        let (sample, mut written) = (DateTime::from_timestamp(SAMPLE_SECONDS, 0), String::new());
        let sample = sample.unwrap_or_default();
        sample
            .format_with_items(pattern.iter())
            .write_to(&mut written)
            .map_err(|_| UNKNOWN_FIELD)?;
        let place =
            |spellings: &[&str]| spellings.iter().find_map(|spelling| written.find(spelling));
        let (year, month, day) = (place(&["31"]), place(&["11", "Nov"]), place(&["25"]));
        let order = match month {
            Some(_) if year < day && day < month => {
                return Err(
                    "date_format has the day between year and month, which reads as ISO 8601",
                );
            }
            _ if year < month || month.is_none() => Order::Ymd,
            _ if day < month => Order::Dmy,
            _ => Order::Mdy,
        };
        let mut read = Vec::new();
        match write_by_pattern(&written, &pattern, &mut read) {
            Some(()) if read == b"2031-11-25" || read.starts_with(b"2031-11-25T18:") => {
                Ok(Self { order, pattern: Some(pattern) })
            }
            _ => Err("date_format lacks the year, the month or the day, or AM and PM for its hour"),
        }
    }

    /// `text` as ISO 8601, written into `out`. That may be a day which no month has.
    pub fn to_iso<'a>(&self, text: &[u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        out.clear();
        let text = str::from_utf8(text).ok()?;
        let by_pattern =
            self.pattern.as_ref().and_then(|pattern| write_by_pattern(text, pattern, out));
        // A pattern with `%Y` does not vouch for any century.
        let takes_short_years =
            self.pattern.as_ref().is_none_or(|pattern| pattern.contains(&SHORT_YEAR));
        by_pattern.or_else(|| write_in_order(text, self.order, takes_short_years, out))?;
        Some(out)
    }
}

const UNKNOWN_FIELD: &str = "date_format has a field that is not known";
const SHORT_YEAR: Item =
    Item::Numeric(chrono::format::Numeric::YearMod100, chrono::format::Pad::Zero);
/// 2031-11-25T18:47:59Z, in which no two fields have the same digits.
const SAMPLE_SECONDS: i64 = 1_953_398_879;

fn write_by_pattern(text: &str, pattern: &[Item], out: &mut Vec<u8>) -> Option<()> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, pattern.iter()).ok()?;
    if let Some(short) = parsed.year_mod_100().filter(|_| parsed.year().is_none()) {
        parsed.set_year(in_century(short as u32).into()).ok()?;
    }
    // The library takes `26` for `%Y`, and `203111` for `%Y%m%d`.
    let date = parsed.to_naive_date().ok().filter(|date| (1000..=9999).contains(&date.year()))?;
    let is_compact = text.bytes().all(|byte| byte.is_ascii_digit());
    (!is_compact || text.len() == compact_length(date, pattern)).then_some(())?;
    if parsed.hour_mod_12().is_none() {
        return write!(out, "{date}").ok();
    }
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    write!(out, "{date}T{}", parsed.to_naive_time().ok()?).ok()?;
    match parsed.offset() {
        Some(_) => write!(out, "{}", parsed.to_fixed_offset().ok()?).ok(),
        None => Some(()),
    }
}

fn compact_length(date: NaiveDate, pattern: &[Item]) -> usize {
    let mut written = String::new();
    let moment = date.and_time(NaiveTime::MIN).and_utc();
    moment.format_with_items(pattern.iter()).write_to(&mut written).map_or(0, |()| written.len())
}

/// A pattern of spreadsheets and of Java, such as `dd/MM/yyyy HH:mm`, with `%` fields.
fn from_letters(text: &str) -> Option<String> {
    let (mut pattern, mut has_hour) = (String::new(), false);
    let letters: Vec<char> = text.replace("'T'", "T").chars().collect();
    let has_half = text.contains(['a', 'A']);
    for run in letters.chunk_by(|a, b| a == b) {
        let field = match (run[0].to_ascii_lowercase(), run.len()) {
            ('y', 2) => "%y",
            ('y', 1 | 4) => "%Y",
            ('m', 1 | 2) if has_hour && !pattern.contains("%M") => "%M",
            ('m', 1 | 2) => "%m",
            ('m', 3) => "%b",
            ('m', 4) => "%B",
            ('d', 1 | 2) => "%d",
            ('h', 1 | 2) if has_half => "%I",
            ('h', 1 | 2) => "%H",
            ('s', 1 | 2) => "%S",
            ('s', _) if pattern.pop() == Some('.') => "%.f",
            ('a', 1) => "%p",
            (letter, _) if letter.is_ascii_alphabetic() && run[0] != 'T' => return None,
            _ => &run.iter().collect::<String>(),
        };
        has_hour |= ["%H", "%I"].contains(&field);
        pattern += field;
    }
    Some(pattern)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: &str, text: &str) -> Option<String> {
        let format = DateFormat::parse(format).unwrap();
        format
            .to_iso(text.as_bytes(), &mut Vec::new())
            .map(|iso| String::from_utf8_lossy(iso).into())
    }

    #[test]
    fn format_is_obeyed() {
        for (format, text, iso) in [
            ("dmy", "01/02/27", "2027-02-01"),
            ("mdy", "1/2/69 1:05 PM", "1969-01-02T13:05"),
            ("ymd", "27-02-01", "2027-02-01"),
            ("%d-%b-%y", "05-MAR-68", "2068-03-05"),
            ("%y%m%d", "270201", "2027-02-01"),
            ("%d/%m/%Y", "01/02/2027 10:00", "2027-02-01T10:00"),
            ("%d.%m.%Y %H.%M.%S.%f", "01.02.2027 10.20.30.5", "2027-02-01T10:20:30.500"),
            ("%d/%b/%Y:%H:%M:%S %z", "01/Feb/2027:10:20:30 -0700", "2027-02-01T10:20:30-07:00"),
            ("%Y-%j", "2027-032", "2027-02-01"),
            ("DD/MM/YY hh:mm", "01/02/27 18:05", "2027-02-01T18:05:00"),
        ] {
            assert_eq!(read(format, text).as_deref(), Some(iso), "{format}");
        }
    }

    #[test]
    fn text_that_only_resembles_the_format_is_no_date() {
        for (format, text) in [("%d/%m/%Y", "01/02/27"), ("%Y%m%d", "202721"), ("dmy", "1.2.10")] {
            assert_eq!(read(format, text), None, "{format}");
        }
    }

    #[test]
    fn format_that_cannot_be_obeyed_is_refused() {
        for format in ["%d/%m", "%Y-%d-%m", "%d/%m/%Y %I:%M", "%d/%m/%Y %Z", "%Q", "day first", ""]
        {
            assert!(DateFormat::parse(format).is_err(), "{format}");
        }
    }
}
