//! Numbers and dates as people write them in delimited text: `1.234,5`, `25/12/2026`.

use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::number::{self, Digits};
use crate::shape::Form;
use crate::temporal::{self, Temporal};

/// How a column's delimited cells are read. One reading holds for the whole column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    /// `1234.5` and ISO 8601.
    #[default]
    Plain,
    /// `1,234.5`
    DecimalPoint,
    /// `1.234,5`
    DecimalComma,
    DayFirst,
    MonthFirst,
    /// Dates that can be read in one way only, such as `25 Dec 2026` and `2026/12/25`.
    ClearDates,
    /// Two readings fit, so the cells stay text.
    UndecidedNumber,
    UndecidedDate,
}

impl Reading {
    /// A value as this reading spells it, where that is not the plain way.
    pub fn example(self) -> Option<&'static str> {
        match self {
            Reading::DecimalPoint => Some("1,234.5"),
            Reading::DecimalComma => Some("1.234,5"),
            Reading::DayFirst => Some("31/12/2026"),
            Reading::MonthFirst => Some("12/31/2026"),
            _ => None,
        }
    }
}

/// Which of two rival readings a cell allows: point or comma, day first or month first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allows {
    First,
    Second,
    /// Both, with one result.
    Both,
    /// Both, with different results.
    Either,
}

impl Allows {
    fn of<T: PartialEq>(first: Option<T>, second: Option<T>) -> Option<(Self, T)> {
        match (first, second) {
            (Some(first), Some(second)) => {
                Some((if first == second { Allows::Both } else { Allows::Either }, first))
            }
            (Some(first), None) => Some((Allows::First, first)),
            (None, second) => second.map(|second| (Allows::Second, second)),
        }
    }
}

/// What a cell that is neither a plain number nor an ISO date may be.
pub(crate) fn form_of(text: &[u8]) -> Form {
    // Most text, identifiers above all, is told by its first few bytes.
    if text.len() > 48 || !text.iter().take(12).any(|byte| b".,/-' \xC2\xE2".contains(byte)) {
        return Form::Text;
    }
    let mut plain = Vec::new();
    let mut digits = |reading| to_plain(text, reading, &mut plain).and_then(number::measure);
    let readings = (digits(Reading::DecimalPoint), digits(Reading::DecimalComma));
    if let Some((allows, digits)) = Allows::of(readings.0, readings.1) {
        return Form::Separated { allows, digits };
    }
    let mut time = |reading| to_plain(text, reading, &mut plain).and_then(temporal::parse);
    match Allows::of(time(Reading::DayFirst), time(Reading::MonthFirst)) {
        Some((allows, Temporal::Date(_))) => Form::Dated { allows, has_time: false },
        Some((allows, Temporal::Local(_))) => Form::Dated { allows, has_time: true },
        _ => Form::Text,
    }
}

impl Form {
    /// The plain form that this one has under `reading`.
    pub(crate) fn read_as(self, reading: Reading) -> Form {
        use {Allows::*, Reading::*};
        let dated = |has_time| if has_time { Form::TimestampNtz } else { Form::Date };
        match (self, reading) {
            (Form::Number(digits), DecimalComma) if digits.looks_grouped => {
                let integer = digits.integer + 3;
                Form::Number(Digits { integer, scale: 0, whole: true, fits_long: true, ..digits })
            }
            (Form::Number(digits), UndecidedNumber) if digits.looks_grouped => Form::Text,
            (Form::Number(digits), DecimalComma) if !digits.whole => Form::Text,
            (Form::Separated { allows: Either, digits }, DecimalComma) => {
                let integer = digits.integer.saturating_sub(3);
                Form::Number(Digits { integer, scale: 3, whole: false, fits_long: false, ..digits })
            }
            (Form::Separated { allows: First | Both | Either, digits }, DecimalPoint)
            | (Form::Separated { allows: Second | Both, digits }, DecimalComma) => {
                Form::Number(digits)
            }
            (Form::Dated { allows: First | Both | Either, has_time }, DayFirst)
            | (Form::Dated { allows: Second | Both | Either, has_time }, MonthFirst)
            | (Form::Dated { allows: Both, has_time }, ClearDates) => dated(has_time),
            (other, _) => other,
        }
    }
}

/// `text` as a plain number or an ISO date, written into `out`. `None` if it is not of this reading.
pub fn to_plain<'a>(text: &[u8], reading: Reading, out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    out.clear();
    let text = str::from_utf8(text).ok()?;
    match reading {
        Reading::DecimalPoint => plain_number(text, '.', ',', out),
        Reading::DecimalComma => plain_number(text, ',', '.', out),
        Reading::DayFirst | Reading::ClearDates => plain_date(text, true, out),
        Reading::MonthFirst => plain_date(text, false, out),
        Reading::Plain | Reading::UndecidedNumber | Reading::UndecidedDate => None,
    }?;
    Some(out)
}

fn all_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn plain_number(text: &str, point: char, grouping: char, out: &mut Vec<u8>) -> Option<()> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (integer, fraction) =
        unsigned.split_once(point).map_or((unsigned, None), |(a, b)| (a, Some(b)));
    let separator = integer.chars().find(|letter| !letter.is_ascii_digit()).unwrap_or(grouping);
    // `123 456 789` is as likely a phone number, so an ordinary space needs a fraction after it.
    let is_known = [grouping, '\'', '’', '\u{A0}', '\u{202F}'].contains(&separator)
        || (separator == ' ' && fraction.is_some());
    is_known.then_some(())?;
    let groups: Vec<&str> = integer.split(separator).collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let is_address = separator == '.' && fraction.is_none() && groups.len() == 4;
    let is_address = is_address && groups.iter().all(|group| group.parse::<u8>().is_ok());
    let is_number = groups.iter().copied().chain(fraction).all(all_digits);
    (is_number && (groups.len() == 1 || is_grouped) && !is_address).then_some(())?;
    let sign = &text[..text.len() - unsigned.len()];
    write!(out, "{sign}{}", groups.concat()).ok()?;
    fraction.map_or(Some(()), |fraction| write!(out, ".{fraction}").ok())
}

fn month_named(word: &str) -> Option<u32> {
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
    let names =
        |name: &&str| word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..3]);
    MONTHS.iter().position(names).map(|index| index as u32 + 1)
}

/// Whether text that starts with a letter may be a date such as `Dec 25, 2026`.
#[inline(always)]
pub(crate) fn may_start_with_month(text: &[u8]) -> bool {
    let &[first, .., last] = text else { return false };
    (b'A'..=b'S').contains(&first) & (last.is_ascii_digit() | (last == b'M')) & (text.len() >= 10)
}

/// A year must have four digits: the century of `25/12/26` would be a guess.
fn plain_date(text: &str, day_first: bool, out: &mut Vec<u8>) -> Option<()> {
    let (date, time) = match text.find(':') {
        Some(colon) => text.split_at(text[..colon].rfind(' ')?),
        None => (text, ""),
    };
    let separator = date.chars().find(|letter| "/.- ".contains(*letter))?;
    let mut parts = date.split(separator).map(|part| part.trim_end_matches(','));
    let parts @ [a, b, c] =
        [parts.next()?, parts.next()?, parts.next().filter(|_| parts.next().is_none())?];
    let small =
        |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2 && all_digits(part));
    let (year, month, day) = match (month_named(a), month_named(b)) {
        (Some(month), _) => (c, month, small(b)?),
        (_, Some(month)) => (c, month, small(a)?),
        _ if separator == ' ' || !parts.into_iter().all(all_digits) => return None,
        // `2026.1.5` is more often a version than a date.
        _ if a.len() == 4 && (separator != '.' || b.len() + c.len() == 4) => {
            (a, small(b)?, small(c)?)
        }
        _ if day_first => (c, small(b)?, small(a)?),
        _ => (c, small(a)?, small(b)?),
    };
    (year.len() == 4 && all_digits(year)).then_some(())?;
    write!(out, "{year}-{month:02}-{day:02}").ok()?;
    let Some((hour, rest)) = time.trim_start().split_once(':') else { return Some(()) };
    let (clock, half) =
        rest.split_at(rest.find(|letter: char| letter.is_alphabetic()).unwrap_or(rest.len()));
    let hour = match (small(hour)?, half) {
        (hour, "") => hour,
        (hour @ 1..=12, "AM" | "am") => hour % 12,
        (hour @ 1..=12, "PM" | "pm") => hour % 12 + 12,
        _ => return None,
    };
    write!(out, "T{hour:02}:{}", clock.trim_end()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reading_gives_the_plain_spelling() {
        for (text, reading, plain) in [
            ("-1.234,50", Reading::DecimalComma, "-1234.50"),
            ("1\u{202F}234", Reading::DecimalComma, "1234"),
            ("1'234.5", Reading::DecimalPoint, "1234.5"),
            ("1/2/2027 12:05 AM", Reading::MonthFirst, "2027-01-02T00:05"),
            ("01.02.2027 9:05:07", Reading::DayFirst, "2027-02-01T09:05:07"),
            ("Dec 5, 2026", Reading::ClearDates, "2026-12-05"),
            ("5-Dec-2026", Reading::MonthFirst, "2026-12-05"),
            ("2026/12/5", Reading::DayFirst, "2026-12-05"),
        ] {
            assert_eq!(to_plain(text.as_bytes(), reading, &mut Vec::new()), Some(plain.as_bytes()));
        }
    }

    #[test]
    fn lookalikes_stay_text() {
        for text in [
            "192.168.100.200",
            "1,23,4",
            "555 123 456",
            "1.2.3",
            "25/12/26",
            "31/02/2027",
            "2026.1.5",
        ] {
            assert_eq!(form_of(text.as_bytes()), Form::Text, "{text}");
        }
    }
}
