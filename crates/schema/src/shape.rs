//! A scalar value reduced to the facts that decide its type.
//!
//! A column has few distinct shapes however many values it has. Inference and decoding both ask
//! [`Shape::fits`], so they cannot disagree on where a value goes.

use crate::amount::{self, Currency};
use crate::calendar::{self, Clock};
use crate::dates::{self, DateFormat};
use crate::fitting_types::FittingTypes;
use crate::locale::{self, Allows, PHONE_DIGITS, Reading};
use crate::number::{self, Digits, MAX_DIGITS, Sign};
use crate::spelling::Spelling;
use crate::tag::Tag;
use crate::temporal::{self, Temporal};
use crate::types::Type;

/// How much the source says about a value's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// A JSON number or boolean.
    Literal,
    /// A JSON string: text, even where it reads as a number.
    Quoted,
    /// A delimited cell, which has no type of its own.
    Cell,
    /// A value of a typed input.
    Typed,
}

/// What a value's text reads as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Text,
    /// `NA` and its like in a cell: text in a text column, null in any other. Also a typed null.
    NullWord,
    Boolean,
    Number(Digits),
    Date,
    Timestamp,
    TimestampNtz,
    /// A timestamp with digits below the microsecond.
    Nanos(Clock),
    /// Postgres's `infinity`, which is text and yet belongs among times.
    Endless,
    /// A cell such as `1.234,5`, with the digits of the first side that it allows. Text until it is spelled out.
    Separated {
        allows: Allows,
        digits: Digits,
    },
    /// A cell such as `25/12/2026`. Text until it is spelled out.
    Dated {
        allows: Allows,
        clock: Clock,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub origin: Origin,
    pub form: Form,
    /// The type that a typed input gives the value.
    pub tag: Tag,
    /// Empty until the shape is examined.
    fitting_types: FittingTypes,
}

impl Shape {
    #[inline(always)]
    pub fn of(text: &[u8], origin: Origin) -> Self {
        let text = if origin == Origin::Cell { text.trim_ascii() } else { text };
        let other = || if origin == Origin::Cell { locale::form_of(text) } else { Form::Text };
        let form = match text {
            [b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..]
            | [b'0'..=b'9', _, _, _, b'/', _, _, b'/', ..] => {
                return Self::of_time(text, origin).unwrap_or_else(|| Self::new(origin, other()));
            }
            b"NaN" | b"Infinity" | b"-Infinity" => Form::Number(Digits::NOT_FINITE),
            b"infinity" | b"-infinity" => Form::Endless,
            [b'+', unsigned @ ..] if origin == Origin::Cell => match number::measure(unsigned) {
                Some(digits) if digits.whole && unsigned[0].is_ascii_digit() => {
                    let padded = digits.padded || digits.integer >= PHONE_DIGITS;
                    Form::Number(Digits { padded, sign: Sign::Plus, ..digits })
                }
                _ => other(),
            },
            [b'0'..=b'9' | b'-' | b'+' | b'.', ..] => match number::measure(text) {
                Some(digits)
                    if origin == Origin::Cell
                        && !digits.whole
                        && digits.scale == 0
                        && looks_like_a_code(text) =>
                {
                    Form::Number(Digits { padded: true, ..digits })
                }
                measured => measured.map_or_else(other, Form::Number),
            },
            _ if origin == Origin::Cell && is_null_word(text) => Form::NullWord,
            _ if origin == Origin::Cell && may_be_spelled(text) => other(),
            _ if text.len() > 5 => Form::Text,
            _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => {
                Form::Boolean
            }
            _ => Form::Text,
        };
        Self::new(origin, form)
    }

    #[inline(always)]
    fn of_time(text: &[u8], origin: Origin) -> Option<Self> {
        let mut fitting_types = FittingTypes::default();
        let form = match temporal::parse(text) {
            Some(Temporal::Date(_)) => Form::Date,
            Some(time @ Temporal::Instant(_)) => {
                fitting_types.add(&Type::TimestampNs, time.is_near());
                Form::Timestamp
            }
            Some(time @ Temporal::Local(_)) => {
                fitting_types.add(&Type::TimestampNtzNs, time.is_near());
                Form::TimestampNtz
            }
            None => {
                let clock = calendar::parse(text)
                    .filter(|moment| moment.micros().is_none() && moment.nanos().is_some())?
                    .clock;
                fitting_types.add(&clock.type_of(1), true);
                Form::Nanos(clock)
            }
        };
        Some(Self { fitting_types, ..Self::new(origin, form) })
    }

    /// The shape that `text`, which has this one, has where a person has said how dates are written.
    #[must_use]
    pub fn obeying(self, format: &DateFormat, text: &[u8], scratch: &mut Vec<u8>) -> Self {
        let iso = format.to_iso(text.trim_ascii(), scratch);
        match (self.form, iso.and_then(|iso| Self::of_time(iso, self.origin))) {
            (Form::Number(digits), Some(date))
                if self.origin == Origin::Cell && date.form == Form::Date =>
            {
                Self { form: Form::Number(Digits { is_date: true, ..digits }), ..self }
            }
            (_, Some(time)) => time,
            (Form::Dated { allows, .. }, None) if allows != Allows::Both => {
                Self::new(self.origin, Form::Text)
            }
            (_, None) => self,
        }
    }

    /// True only of values whose form is [`Form::Text`], and of most of those. It has few branches.
    #[inline(always)]
    pub fn is_surely_text(text: &[u8], origin: Origin) -> bool {
        let (Some(&first), Some(&last)) = (text.first(), text.last()) else { return false };
        let (length, is_cell) = (text.len(), origin == Origin::Cell);
        // Among the first eight bytes of a number or a time, the only letter is an exponent's.
        let has_letter = |head: &[u8; 8]| {
            head.iter().fold(false, |any, &byte| any | ((byte >= b'A') & (byte | 32 != b'e')))
        };
        if !is_cell && length >= 16 && text.first_chunk().is_some_and(has_letter) {
            return true;
        }
        let is_word = (first >= b'A') & (first != b'\\') & (last > b' ');
        let may_be_boolean =
            (length <= 5) & (last | 32 == b'e') & ((first | 32 == b't') | (first | 32 == b'f'));
        let may_be_special =
            ((first | 32 == b'n') & (length <= 4)) | ((first | 32 == b'i') & (length == 8));
        is_word & !may_be_boolean & !may_be_special & !(is_cell && may_be_spelled(text))
    }

    #[inline(always)]
    pub fn new(origin: Origin, form: Form) -> Self {
        Self { origin, form, tag: Tag::UNTYPED, fitting_types: FittingTypes::default() }
    }

    /// A value of a typed input, or one of its nulls.
    pub fn typed(text: Option<&[u8]>, tag: Tag) -> Self {
        let blank = |form| Self { tag, ..Self::new(Origin::Typed, form) };
        match text {
            None => blank(Form::NullWord),
            Some(text) if tag == Tag::BINARY => blank(Form::Text).examined(text),
            Some(text) => match Self::of(text, Origin::Typed).form {
                // The shortest digits of so large a float are not the whole number that it is.
                Form::Number(digits)
                    if [Tag::FLOAT, Tag::DOUBLE].contains(&tag) && digits.integer > 15 =>
                {
                    blank(Form::Number(Digits::NOT_FINITE)).examined(text)
                }
                form => blank(form).examined(text),
            },
        }
    }

    /// The shape of `text`, this shape's value, with all that a second look tells.
    #[must_use]
    pub fn examined(self, text: &[u8]) -> Self {
        let text = if self.origin == Origin::Cell { text.trim_ascii() } else { text };
        Self { fitting_types: FittingTypes::of(text, self.form, self.tag), ..self }
    }

    /// A number that differs for different shapes, and is cheaper to compare than they are.
    #[inline(always)]
    pub fn code(self) -> u64 {
        let of_digits = |digits: Digits| {
            let Digits {
                whole,
                padded,
                looks_grouped,
                has_point,
                fits_long,
                fits_double,
                is_date,
                ..
            } = digits;
            let flags = [whole, padded, looks_grouped, has_point, fits_long, fits_double, is_date];
            let flags = flags.into_iter().fold(0, |all, flag| all << 1 | u64::from(flag));
            let counts = u64::from(digits.integer) << 6 | u64::from(digits.scale);
            (((flags << 12 | counts) << 3 | digits.sign as u64) << 5 | u64::from(digits.currency.0))
                << 6
        };
        let form = match self.form {
            Form::Text => 0,
            Form::NullWord => 1,
            Form::Boolean => 2,
            Form::Date => 3,
            Form::Timestamp => 4,
            Form::TimestampNtz => 5,
            Form::Number(digits) => 6 | of_digits(digits),
            Form::Separated { allows, digits } => 7 | (allows as u64) << 4 | of_digits(digits),
            Form::Dated { allows, clock } => 8 | (allows as u64) << 4 | (clock as u64) << 6,
            Form::Nanos(clock) => 9 | (clock as u64) << 6,
            Form::Endless => 10,
        };
        // The form takes 33 bits, the fitting_types 14, and the tag's two ASCII bytes 7 each.
        let tag = u64::from(self.tag.0[0] & 127) << 7 | u64::from(self.tag.0[1] & 127);
        ((tag << 14 | u64::from(self.fitting_types.0)) << 33 | form) << 2 | self.origin as u64
    }

    /// Whether the value depends on how its file spells numbers and dates.
    pub fn is_spelled(self) -> bool {
        matches!(self.form, Form::Separated { .. } | Form::Dated { .. })
    }

    /// The shape that the value has in a file with this spelling.
    #[must_use]
    pub fn read_as(self, spelling: Spelling) -> Self {
        let form = if self.origin == Origin::Cell { spelling.read(self.form) } else { self.form };
        let read = if form == self.form { self } else { Self::new(self.origin, form) };
        let is_midnight =
            spelling.dates_are_midnights && form == Form::Date && self.origin != Origin::Typed;
        if is_midnight { Self { tag: Tag::MIDNIGHT, ..read } } else { read }
    }

    pub(crate) fn currency(self) -> Currency {
        if let Form::Number(digits) = self.form { digits.currency } else { Currency::NONE }
    }

    /// The shape that the value has in a column of this currency.
    #[must_use]
    pub fn in_currency(self, currency: Currency) -> Self {
        let is_foreign = ![Currency::NONE, currency].contains(&self.currency());
        if is_foreign { Self::new(self.origin, Form::Text) } else { self }
    }

    /// Of a shape that has been read: why its cell is text, if that is for want of a decision.
    pub fn doubt(self) -> Option<&'static str> {
        match self.form {
            Form::Separated { .. } => Reading::UndecidedNumber.doubt(),
            Form::Dated { .. } => Reading::UndecidedDate.doubt(),
            _ => None,
        }
    }

    /// Whether a column of type `ty` holds the value without loss.
    ///
    /// A `declared` type also takes what only a person can vouch for: `0042` as a number, a
    /// number as a timestamp, a date as its midnight.
    pub fn fits(self, ty: &Type, declared: bool) -> bool {
        match (self.form, ty) {
            (Form::Text, Type::String) if self.tag == Tag::BINARY => self.fitting_types.has(ty),
            (_, Type::String | Type::Json) => true,
            (_, Type::Null) => false,
            (Form::NullWord, _) => true,
            (Form::Number(Digits { is_date: true, .. }), Type::Date) => true,
            (Form::Number(digits), _) if digits.padded && !declared => false,
            // Base64, and years outside 1 to 9999, are taken on the word of a type or a person.
            (_, Type::Binary | Type::Date | Type::Timestamp | Type::TimestampNtz)
                if self.fitting_types.has(ty) && (declared || self.origin == Origin::Typed) =>
            {
                true
            }
            (_, Type::Binary) => false,
            (Form::Number(digits), _)
                if self.origin != Origin::Typed
                    && self.fitting_types == FittingTypes::default()
                    && ty.needs_examining() =>
            {
                digits.surely_fits(ty)
            }
            _ if ty.needs_examining() => self.fitting_types.has(ty),
            (Form::Number(digits), Type::Long) => digits.fits_long,
            (Form::Number(digits), Type::Double) => digits.fits_double,
            (Form::Number(digits), &Type::Decimal { precision, scale }) => {
                digits.fits_decimal(precision, scale)
            }
            (Form::Number(digits), Type::Timestamp) => {
                declared && temporal::epoch_scale(digits.integer).is_some_and(|s| digits.scale <= s)
            }
            (Form::Date, Type::TimestampNtz) => declared || self.tag == Tag::MIDNIGHT,
            (Form::Boolean, Type::Boolean)
            | (Form::Date, Type::Date)
            | (Form::Timestamp, Type::Timestamp)
            | (Form::TimestampNtz, Type::TimestampNtz) => true,
            _ => false,
        }
    }

    /// The type of a column that holds this value alone.
    pub fn own_type(self) -> Type {
        if self.origin == Origin::Typed && self.fits(&self.tag.ty(), false) {
            return self.tag.ty();
        }
        match self.form {
            Form::Date => Type::Date,
            Form::Timestamp => Type::Timestamp,
            Form::TimestampNtz => Type::TimestampNtz,
            Form::Nanos(clock) => clock.type_of(1),
            _ if self.origin == Origin::Quoted => Type::String,
            Form::Boolean => Type::Boolean,
            Form::Number(digits) if digits.is_date => Type::Date,
            Form::Number(digits) if digits.padded || digits.sign == Sign::Plus => Type::String,
            Form::Number(digits) if digits.whole && digits.fits_long => Type::Long,
            Form::Number(digits) if !digits.whole && digits.fits_double => Type::Double,
            Form::Number(Digits { integer, scale, .. }) if integer + scale <= MAX_DIGITS => {
                Type::Decimal { precision: MAX_DIGITS, scale }
            }
            _ => Type::String,
        }
    }
}

#[inline(always)]
fn is_null_word(text: &[u8]) -> bool {
    let is = |word: &&[u8]| text.eq_ignore_ascii_case(word);
    text.len() <= 4
        && (matches!(text, b"" | b"NA" | b"\\N") || [&b"null"[..], b"n/a", b"#n/a"].iter().any(is))
}

/// Whether a cell that starts with no digit may be a date or an amount.
#[inline(always)]
fn may_be_spelled(text: &[u8]) -> bool {
    let &[first, .., last] = text else { return false };
    // It ends in a digit, a sign, a bracket or `PM`, unless it is like `−5 €`.
    ((last <= b'9') | (last == b'M') | (first == 0xE2))
        && (dates::may_start_with_month(text) | amount::may_start_with_currency(text))
}

/// Programs write an exponent with a point or a sign. `12E3` is more often a part number.
#[cold]
fn looks_like_a_code(text: &[u8]) -> bool {
    text.iter().all(|byte| byte.is_ascii_digit() || *byte == b'E')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_surely_text_is_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = [
            "",
            " ",
            "-",
            "1",
            "e",
            "x",
            "é",
            "NaN",
            "Infinity",
            "NA",
            "N/A",
            "NULL",
            "\\N",
            "true",
            "FALSE",
            "Dec 25, 2026",
            " 1:00 PM",
            "2026-12-25",
            "T10:00",
            "12345678",
            "null",
            "#N/A",
            "infinity",
            "€",
            "USD ",
            "R$",
        ];
        let mut sure = 0;
        for _ in 0..100_000 {
            let text: String = (0..3).map(|_| random.choice(parts).unwrap()).collect();
            for origin in [Origin::Quoted, Origin::Cell]
                .into_iter()
                .filter(|&origin| Shape::is_surely_text(text.as_bytes(), origin))
            {
                assert_eq!(Shape::of(text.as_bytes(), origin).form, Form::Text, "{text:?}");
                sure += 1;
            }
        }
        assert!(sure > 50_000);
    }
}
