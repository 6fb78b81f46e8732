//! Reads numbers from text and tells which types hold them exactly.

use crate::amount::Currency;
use crate::types::Type;

/// The widest decimal that every destination has.
pub const MAX_DIGITS: u8 = 38;

/// Any number of this many digits survives the trip through a double.
pub(crate) const SAFE_DOUBLE_DIGITS: usize = 15;
const SAFE_FLOAT_DIGITS: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    None,
    Minus,
    /// A `+` that may as well start a dialling code.
    Plus,
    /// `80-`
    Trailing,
    /// `(80)`
    Brackets,
}

/// What decides the type of a number. Digit counts stop at one past [`MAX_DIGITS`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Digits {
    /// Digits before the point, without leading zeros.
    pub integer: u8,
    /// Digits after the point, without trailing zeros.
    pub scale: u8,
    /// Written with neither a point nor an exponent.
    pub whole: bool,
    /// Written with a leading `+` or zero, which a number would lose.
    pub padded: bool,
    /// Written like `1.234`, whose point separates thousands in some countries.
    pub looks_grouped: bool,
    pub has_point: bool,
    pub fits_long: bool,
    pub fits_double: bool,
    /// It matches `date_format` too, as `20310501` may.
    pub is_date: bool,
    pub sign: Sign,
    pub currency: Currency,
}

impl Digits {
    /// `NaN` or an infinity, which only a double holds.
    pub(crate) const NOT_FINITE: Digits = Digits {
        integer: MAX_DIGITS + 1,
        scale: 0,
        whole: false,
        padded: false,
        looks_grouped: false,
        has_point: false,
        fits_long: false,
        fits_double: true,
        is_date: false,
        sign: Sign::None,
        currency: Currency::NONE,
    };

    /// Whether a narrow type holds every number of these digits.
    pub(crate) fn surely_fits(self, ty: &Type) -> bool {
        match ty {
            Type::Byte => self.fits_decimal(2, 0),
            Type::Short => self.fits_decimal(4, 0),
            Type::Integer => self.fits_decimal(9, 0),
            Type::Float => self.integer + self.scale <= SAFE_FLOAT_DIGITS,
            _ => false,
        }
    }

    pub(crate) fn fits_decimal(self, precision: u8, scale: u8) -> bool {
        self.scale <= scale && self.integer <= precision - scale
    }
}

/// A number's text, taken apart.
struct Parts<'a> {
    negative: bool,
    integer: &'a [u8],
    fraction: &'a [u8],
    exponent: Option<i32>,
}

impl<'a> Parts<'a> {
    #[inline(always)]
    fn of(text: &'a [u8]) -> Option<Self> {
        let (negative, unsigned) = split_sign(text);
        let (integer, rest) = split_digits(unsigned);
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => Some(split_digits(rest)).filter(|(run, _)| !run.is_empty())?,
            _ if integer.is_empty() => return None,
            _ => (&[][..], rest),
        };
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', rest @ ..] => Some(exponent(rest)?),
            _ => return None,
        };
        Some(Self { negative, integer, fraction, exponent })
    }

    #[inline(always)]
    fn sign(&self) -> Sign {
        if self.negative { Sign::Minus } else { Sign::None }
    }

    /// The digits without zeros at either end, and how many of them stand before the point.
    fn significant(&self) -> (impl Iterator<Item = u8> + Clone + use<'a>, usize, i64) {
        let all = self.integer.iter().chain(self.fraction).copied();
        let total = self.integer.len() + self.fraction.len();
        let leading = all.clone().take_while(|&digit| digit == b'0').count();
        let trailing = all.clone().rev().take_while(|&digit| digit == b'0').count();
        let count = total.saturating_sub(leading + trailing);
        let point = self.integer.len() as i64 - leading as i64;
        let point = if count == 0 { 0 } else { point + i64::from(self.exponent.unwrap_or(0)) };
        (all.skip(leading).take(count), count, point)
    }

    /// The value times ten to the power of `scale`, if that is a whole number in range.
    fn scaled(&self, scale: u8) -> Option<i128> {
        let (mut digits, count, point) = self.significant();
        let zeros = u32::try_from(point + i64::from(scale) - count as i64).ok()?;
        let value = digits
            .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?
            .checked_mul(10i128.checked_pow(zeros)?)?;
        Some(if self.negative { -value } else { value })
    }

    fn same_number_as(&self, printed: &str) -> bool {
        Parts::of(printed.as_bytes()).is_some_and(|other| {
            let (ours, theirs) = (self.significant(), other.significant());
            (ours.1, ours.2) == (theirs.1, theirs.2) && ours.0.eq(theirs.0)
        })
    }
}

#[inline(always)]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

#[inline(always)]
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

fn exponent(text: &[u8]) -> Option<i32> {
    let (negative, unsigned) = split_sign(text);
    let (digits @ [_, ..], []) = split_digits(unsigned) else { return None };
    let size = digits
        .iter()
        .fold(0i32, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()));
    Some(if negative { -size } else { size })
}

/// Measures `text`, if it is a number.
#[inline(always)]
pub fn measure(text: &[u8]) -> Option<Digits> {
    let parts = Parts::of(text)?;
    let padded = text[0] == b'+' || matches!(parts.integer, [b'0', _, ..]);
    let whole = parts.fraction.is_empty() && parts.exponent.is_none();
    let short = parts.integer.len() + parts.fraction.len() <= SAFE_DOUBLE_DIGITS;
    if padded || !short || parts.exponent.is_some() {
        return Some(measure_unusual(text, &parts, whole, padded));
    }
    let integer = if parts.integer == b"0" { 0 } else { parts.integer.len() as u8 };
    let scale = parts.fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |at| at + 1);
    let scale = scale as u8;
    let looks_grouped = parts.fraction.len() == 3 && (1..=3).contains(&integer);
    Some(Digits {
        integer,
        scale,
        whole,
        padded,
        looks_grouped,
        has_point: !whole,
        fits_long: scale == 0,
        sign: parts.sign(),
        ..Digits::NOT_FINITE
    })
}

fn measure_unusual(text: &[u8], parts: &Parts, whole: bool, padded: bool) -> Digits {
    let (_, count, point) = parts.significant();
    let capped = |digits: i64| digits.clamp(0, i64::from(MAX_DIGITS) + 1) as u8;
    let exact = parts.scaled(0);
    let value = to_double(text).filter(|value| value.is_finite());
    let fits_double = value.is_some_and(|value| {
        let shortest = || parts.same_number_as(zmij::Buffer::new().format_finite(value));
        if whole {
            exact == Some(value as i128) && shortest()
        } else {
            // Printers break a tie in the last digit in different ways.
            let others = || [format!("{value:.16e}"), format!("{value:e}")];
            shortest() || (count <= 17 && others().iter().any(|text| parts.same_number_as(text)))
        }
    });
    Digits {
        integer: capped(point),
        scale: capped(count as i64 - point),
        whole,
        padded,
        looks_grouped: false,
        has_point: !parts.fraction.is_empty(),
        fits_long: exact.is_some_and(|value| i64::try_from(value).is_ok()),
        fits_double,
        sign: parts.sign(),
        ..Digits::NOT_FINITE
    }
}

#[inline(always)]
pub fn to_long(text: &[u8]) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    if (1..=18).contains(&digits.len()) {
        let plain = digits.iter().try_fold(0i64, |sum, digit| {
            digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'))
        });
        if let Some(size) = plain {
            return Some(if negative { -size } else { size });
        }
    }
    to_decimal(text, 0)?.try_into().ok()
}

/// The nearest double. [`measure`] tells whether that is the same number.
#[inline(always)]
pub fn to_double(text: &[u8]) -> Option<f64> {
    fast_float2::parse(text).ok()
}

pub fn to_float(text: &[u8]) -> Option<f32> {
    fast_float2::parse(text).ok()
}

/// Whether a 32-bit float prints back as the same number.
pub(crate) fn fits_float(text: &[u8], digits: Digits) -> bool {
    let prints_back = |value: f32| {
        let is_exact = !digits.whole || to_decimal(text, 0) == Some(value as i128);
        let mut printer = zmij::Buffer::new();
        is_exact && Parts::of(text).is_none_or(|parts| parts.same_number_as(printer.format(value)))
    };
    digits.surely_fits(&Type::Float) || to_float(text).is_some_and(prints_back)
}

/// The unscaled value of a decimal of this scale, if no digit is lost.
pub fn to_decimal(text: &[u8], scale: u8) -> Option<i128> {
    Parts::of(text)?.scaled(scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digits(text: &str) -> Digits {
        measure(text.as_bytes()).unwrap()
    }

    #[test]
    fn text_that_only_starts_like_a_number_is_not_one() {
        for text in ["", "-", ".", "1.", "1e", "1e+", "1_000", "0x10", "1.2.3", "inf", "NaN", "e5"]
        {
            assert_eq!(measure(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn double_holds_only_what_prints_back() {
        for text in ["0.1", "0.10000000000000001", "1e308", "5e-324", "9007199254740992", "0e999"] {
            assert!(digits(text).fits_double, "{text}");
        }
        for text in ["9007199254740993", "0.30000000000000003", "1e309", "1e-400", "1e9999999999"] {
            assert!(!digits(text).fits_double, "{text}");
        }
    }

    #[test]
    fn long_ends_at_64_bits() {
        assert_eq!(to_long(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(to_long(b"9223372036854775808"), None);
        assert!(!digits("9223372036854775808").fits_long);
        assert_eq!(to_long(b"1.20e2"), Some(120));
        assert_eq!(to_long(b"1.5"), None);
    }

    #[test]
    fn decimal_never_rounds() {
        assert_eq!(to_decimal(b"-12.50", 1), Some(-125));
        assert_eq!(to_decimal(b"12.55", 1), None);
        assert_eq!(to_decimal(b"0.000", 2), Some(0));
        assert_eq!(to_decimal(b"5e-3", 4), Some(50));
    }

    #[test]
    fn short_cut_agrees_with_the_general_measure() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let size = 10i64.pow(random.u32(1..8));
            let text = format!("{}.{:03}", random.i64(-size..size), random.u32(..20) * 50);
            let parts = Parts::of(text.as_bytes()).unwrap();
            let short_cut = Digits { looks_grouped: false, ..digits(&text) };
            assert_eq!(short_cut, measure_unusual(text.as_bytes(), &parts, false, false));
        }
    }

    #[test]
    fn every_printed_double_is_a_double() {
        let mut random = fastrand::Rng::with_seed(2);
        for value in (0..20_000).map(|_| f64::from_bits(random.u64(..))).filter(|v| v.is_finite()) {
            for text in [format!("{value:e}"), format!("{value:.16e}")] {
                assert!(digits(&text).fits_double, "{text}");
                assert_eq!(to_double(text.as_bytes()), Some(value));
            }
        }
    }
}
