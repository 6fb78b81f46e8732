//! Numbers as people write them: `1.234,5`, `+12.50`, `80,00-`, `($250.00)`.

use serde::{Deserialize, Serialize};

use crate::number::Sign;
use crate::spelling::Side;

/// Signs that may touch their number come first, and of those the longer ones.
const CURRENCIES: [&str; 31] = [
    "US$", "R$", "$", "€", "£", "¥", "￥", "₹", "₩", "₽", "₺", "₪", "₫", "₴", "₱", "USD", "EUR",
    "GBP", "CHF", "JPY", "CNY", "CAD", "AUD", "INR", "SEK", "NOK", "DKK", "PLN", "kr", "zł", "Kč",
];
const SPACES: [char; 3] = [' ', '\u{A0}', '\u{202F}'];

/// A currency as a cell names it. `$` and `USD` are two, since only a person knows if they are one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "Option<String>", from = "Option<String>")]
pub struct Currency(pub(crate) u8);

impl From<Currency> for Option<String> {
    fn from(currency: Currency) -> Self {
        currency.sign().map(Into::into)
    }
}

impl From<Option<String>> for Currency {
    fn from(sign: Option<String>) -> Self {
        Self::named(sign.as_deref())
    }
}

impl Currency {
    pub(crate) const NONE: Currency = Currency(0);

    pub fn named(sign: Option<&str>) -> Self {
        Self(CURRENCIES.iter().position(|known| Some(*known) == sign).map_or(0, |at| at as u8 + 1))
    }

    pub(crate) fn sign(self) -> Option<&'static str> {
        CURRENCIES.get(usize::from(self.0).checked_sub(1)?).copied()
    }

    /// The currency at either end of `text`, and the rest. `EUR12` is a code, and no amount.
    fn split_off(text: &str) -> Option<(Self, &str)> {
        CURRENCIES.iter().zip(1..).find_map(|(sign, number)| {
            let rest = text.strip_prefix(sign).or_else(|| text.strip_suffix(sign))?;
            let figure = rest.trim_matches(SPACES);
            let may_touch = !sign.ends_with(char::is_alphabetic);
            (may_touch || figure.len() < rest.len()).then_some((Self(number), figure))
        })
    }
}

/// Whether a cell that starts with no digit may be an amount, such as `€5` or `USD 5`.
#[inline(always)]
pub(crate) fn may_start_with_currency(text: &[u8]) -> bool {
    let &[first, second, ..] = text else { return false };
    let is_symbol = matches!(first, b'$' | b'(' | 0xC2 | 0xE2 | 0xEF) | (second == b'$');
    let is_word =
        matches!(text, [_, _, _, b' ', .., b'0'..=b'9' | b'-' | b')'] | [b'U', b'S', b'$', ..])
            | matches!(text, [b'k', b'r', b' ', ..]);
    is_symbol | is_word
}

/// A cell without its sign and its currency.
pub(crate) struct Amount<'a> {
    pub sign: Sign,
    pub currency: Currency,
    figure: &'a str,
}

impl<'a> Amount<'a> {
    pub fn of(text: &'a str) -> Option<Self> {
        // A spreadsheet's format for accounts writes zero as `$ -`.
        if text.ends_with(" -")
            && let Some((currency, "-")) = Currency::split_off(text)
        {
            return Some(Self { sign: Sign::None, currency, figure: "0" });
        }
        let mut amount = Self { sign: Sign::None, currency: Currency::NONE, figure: text };
        let is_bare = |figure: &str| {
            figure.starts_with(|first: char| first.is_ascii_digit() || first == '.')
                && figure.ends_with(|last: char| last.is_ascii_digit())
        };
        // The sign may stand inside the currency, as in `$-5`, or outside, as in `-$5`.
        while !is_bare(amount.figure) {
            match split_sign(amount.figure).filter(|_| amount.sign == Sign::None) {
                Some(signed) => (amount.sign, amount.figure) = signed,
                None if amount.currency != Currency::NONE => return None,
                None => (amount.currency, amount.figure) = Currency::split_off(amount.figure)?,
            }
        }
        Some(amount)
    }

    /// How many digits it ends in.
    pub fn last_digits(&self) -> usize {
        self.figure.bytes().rev().take_while(u8::is_ascii_digit).count()
    }

    /// Writes it as a plain number. `None` if it is not spelled with that side's decimal separator.
    pub fn write(&self, side: Side, out: &mut Vec<u8>) -> Option<()> {
        let (point, grouping) = if side == Side::First { ('.', ',') } else { (',', '.') };
        let (integer, fraction) = match self.figure.split_once(point) {
            Some((integer, fraction)) => (integer, Some(fraction)),
            None => (self.figure, None),
        };
        let is_exponent = |letter| matches!(letter, 'e' | 'E' | '+' | '-');
        let is_fraction =
            |digits: &str| digits.chars().all(|c| c.is_ascii_digit() || is_exponent(c));
        fraction.is_none_or(is_fraction).then_some(())?;
        if let Some(separator) = integer.chars().find(|letter| !letter.is_ascii_digit()) {
            // `123 456 789` is as likely a phone number, so an ordinary space needs more with it.
            let is_amount = fraction.is_some() || self.currency != Currency::NONE;
            let is_known = [grouping, '\'', '’', '\u{A0}', '\u{202F}'].contains(&separator);
            let is_address = !is_amount && separator == '.' && is_ip_address(integer);
            let is_separator = is_known || (separator == ' ' && is_amount);
            (is_separator && is_grouped(integer, separator) && !is_address).then_some(())?;
        }
        out.extend((!matches!(self.sign, Sign::None | Sign::Plus)).then_some(b'-'));
        out.extend(integer.bytes().filter(u8::is_ascii_digit));
        out.extend(
            fraction.into_iter().flat_map(|digits| [b'.'].into_iter().chain(digits.bytes())),
        );
        Some(())
    }
}

fn split_sign(text: &str) -> Option<(Sign, &str)> {
    let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
    (text.strip_prefix(['-', '−']).map(|rest| (Sign::Minus, rest)))
        .or_else(|| text.strip_prefix('+').map(|rest| (Sign::Plus, rest)))
        .or_else(|| text.strip_suffix('-').map(|rest| (Sign::Trailing, rest)))
        .or_else(|| in_brackets().map(|rest| (Sign::Brackets, rest)))
}

/// Thousands, or India's `12,34,567`.
fn is_grouped(integer: &str, separator: char) -> bool {
    let has_digits = |group: &str, count: usize| {
        group.len() == count && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    let mut groups = integer.split(separator);
    let (Some(first), Some(last)) = (groups.next(), groups.next_back()) else { return false };
    let goes_by = |size: usize| {
        (1..=size).any(|count| has_digits(first, count))
            && groups.clone().all(|group| has_digits(group, size))
    };
    !first.starts_with('0') && has_digits(last, 3) && (goes_by(3) || separator == ',' && goes_by(2))
}

fn is_ip_address(text: &str) -> bool {
    text.parse::<std::net::Ipv4Addr>().is_ok()
}
