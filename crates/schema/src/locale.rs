//! What a delimited cell may be that is neither a plain number nor an ISO date.

use serde::{Deserialize, Serialize};

use crate::amount::{Amount, Currency};
use crate::calendar::Clock;
use crate::dates;
use crate::number::{self, Digits, Sign};
use crate::shape::Form;
use crate::spelling::Side;
use crate::temporal::{self, Temporal};

/// With this many digits in a row, what follows a `+` may be a phone number.
pub(crate) const PHONE_DIGITS: u8 = 7;

/// How a column's first cells were written, for people to see. Each file is read in its own way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    /// `1234.5` and ISO 8601.
    #[default]
    Plain,
    /// Dates that can be read in one way only, such as `25 Dec 2026`.
    ClearDates,
    /// `1,234.5`
    DecimalPoint,
    /// `1.234,5`
    DecimalComma,
    DayFirst,
    MonthFirst,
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

    /// Why undecided cells are text, and the option that ends that.
    pub fn doubt(self) -> Option<&'static str> {
        match self {
            Reading::UndecidedNumber => Some(
                "its numbers can be read with either separator as the point; decimal_separator decides",
            ),
            Reading::UndecidedDate => {
                Some("its dates can be read day first or month first; date_format decides")
            }
            _ => None,
        }
    }
}

/// Which of two rival readings a cell allows.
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

pub(crate) fn form_of(text: &[u8]) -> Form {
    // Most text, identifiers above all, is told by its first few bytes.
    let has_mark = |byte: &u8| b".,/-' $(".contains(byte) || !byte.is_ascii();
    if text.len() > 48 || !text.iter().take(12).any(has_mark) {
        return Form::Text;
    }
    let Ok(text) = str::from_utf8(text) else { return Form::Text };
    let mut plain = Vec::with_capacity(32);
    let number = Amount::of(text).and_then(|amount| form_of_amount(&amount, &mut plain));
    number.or_else(|| form_of_date(text, &mut plain)).unwrap_or(Form::Text)
}

fn form_of_amount(amount: &Amount, plain: &mut Vec<u8>) -> Option<Form> {
    let mut digits = |side| {
        plain.clear();
        amount.write(side, plain).and_then(|()| number::measure(plain))
    };
    let (allows, digits) = Allows::of(digits(Side::First), digits(Side::Second))?;
    // Where these signs are at home, nobody means 1.3 by `$1,300`.
    let has_decimal_point =
        matches!(amount.currency.sign(), Some("$" | "US$" | "£" | "¥" | "￥" | "₹" | "₩"));
    let allows = if allows == Allows::Either && has_decimal_point && digits.whole {
        Allows::First
    } else {
        allows
    };
    let may_be_phone = amount.currency == Currency::NONE
        && if digits.whole {
            digits.integer > PHONE_DIGITS + 2
        } else {
            digits.integer > 0 && amount.last_digits() >= usize::from(PHONE_DIGITS)
        };
    let sign = match amount.sign {
        Sign::Plus if !may_be_phone => Sign::None,
        sign => sign,
    };
    Some(Form::Separated { allows, digits: Digits { sign, currency: amount.currency, ..digits } })
}

fn form_of_date(text: &str, plain: &mut Vec<u8>) -> Option<Form> {
    let mut time = |side| {
        plain.clear();
        dates::write_iso(text, side, plain).and_then(|()| temporal::parse(plain))
    };
    let (allows, time) = Allows::of(time(Side::First), time(Side::Second))?;
    let clock = match time {
        Temporal::Date(_) => Clock::None,
        Temporal::Instant(_) => Clock::Utc,
        Temporal::Local(_) => Clock::Local,
    };
    Some(Form::Dated { allows, clock })
}

/// `text` as a plain number, written into `out`.
pub fn to_number<'a>(text: &[u8], side: Side, out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    out.clear();
    Amount::of(str::from_utf8(text).ok()?)?.write(side, out)?;
    Some(out)
}

/// `text` as ISO 8601, written into `out`.
pub fn to_date<'a>(text: &[u8], side: Side, out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    out.clear();
    dates::write_iso(str::from_utf8(text).ok()?, side, out)?;
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_get_their_plain_spelling() {
        for (text, side, plain) in [
            ("-1.234,50", Side::Second, "-1234.50"),
            ("1\u{202F}234", Side::Second, "1234"),
            ("1'234.5", Side::First, "1234.5"),
            ("12,34,567.5", Side::First, "1234567.5"),
            ("1.234,56-", Side::Second, "-1234.56"),
            ("($1,300.00)", Side::First, "-1300.00"),
            ("$ (2.50)", Side::First, "-2.50"),
            ("−1 200,5\u{A0}€", Side::Second, "-1200.5"),
            ("CHF -12.50", Side::First, "-12.50"),
            ("+1,5E-03", Side::Second, "1.5E-03"),
        ] {
            assert_eq!(to_number(text.as_bytes(), side, &mut Vec::new()), Some(plain.as_bytes()));
        }
    }

    #[test]
    fn dates_get_their_plain_spelling() {
        for (text, side, plain) in [
            ("1/2/2027 12:05 AM", Side::Second, "2027-01-02T00:05"),
            ("01.02.2027 9:05:07", Side::First, "2027-02-01T09:05:07"),
            ("1/2/2027 1:05 PM +01:00", Side::First, "2027-02-01T13:05 +01:00"),
            ("Dec 5, 2026", Side::First, "2026-12-05"),
            ("5-Dec-2026", Side::Second, "2026-12-05"),
            ("2026/12/5", Side::First, "2026-12-05"),
        ] {
            assert_eq!(to_date(text.as_bytes(), side, &mut Vec::new()), Some(plain.as_bytes()));
        }
    }

    #[test]
    fn lookalikes_stay_text() {
        for text in [
            "192.168.100.200",
            "1,23,4",
            "555 123 456",
            "+49 30 123456",
            "(030) 1234",
            "1.2.3",
            "1.5-2",
            "-5-",
            "EUR12",
            "$5€",
            "25/12/26",
            "31/02/2027",
            "2026.1.5",
            "1/2/2027 10:00 CET",
        ] {
            assert_eq!(form_of(text.as_bytes()), Form::Text, "{text}");
        }
    }
}
