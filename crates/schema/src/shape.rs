//! A scalar value reduced to the facts that decide its type.
//!
//! A column has few distinct shapes however many values it has. Inference and decoding both ask
//! [`Shape::fits`], so they cannot disagree on where a value goes.

use crate::number::{self, Digits, MAX_DIGITS};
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
}

/// What a value's text reads as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Text,
    /// `NA` and its like in a cell: text in a text column, null in any other.
    NullWord,
    Boolean,
    Number(Digits),
    Date,
    Timestamp,
    TimestampNtz,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub origin: Origin,
    pub form: Form,
}

impl Shape {
    #[inline(always)]
    pub fn of(text: &[u8], origin: Origin) -> Self {
        let text = if origin == Origin::Cell { text.trim_ascii() } else { text };
        let form = match text {
            [b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..] => match temporal::parse(text) {
                Some(Temporal::Date(_)) => Form::Date,
                Some(Temporal::Instant(_)) => Form::Timestamp,
                Some(Temporal::Local(_)) => Form::TimestampNtz,
                None => Form::Text,
            },
            [b'0'..=b'9' | b'-' | b'+' | b'.', ..] => {
                number::measure(text).map_or(Form::Text, Form::Number)
            }
            _ if text.len() > 5 => Form::Text,
            b"" | b"NA" | b"N/A" | b"NULL" | b"\\N" if origin == Origin::Cell => Form::NullWord,
            _ if text.eq_ignore_ascii_case(b"true") || text.eq_ignore_ascii_case(b"false") => {
                Form::Boolean
            }
            _ => Form::Text,
        };
        Self { origin, form }
    }

    /// A number that differs for different shapes, and is cheaper to compare than they are.
    #[inline(always)]
    pub fn code(self) -> u32 {
        let form = match self.form {
            Form::Text => 0,
            Form::NullWord => 1,
            Form::Boolean => 2,
            Form::Date => 3,
            Form::Timestamp => 4,
            Form::TimestampNtz => 5,
            Form::Number(Digits { integer, scale, whole, padded, fits_long, fits_double }) => {
                let flags = [whole, padded, fits_long, fits_double].map(u32::from);
                let flags = flags[0] | flags[1] << 1 | flags[2] << 2 | flags[3] << 3;
                8 | flags << 4 | u32::from(integer) << 8 | u32::from(scale) << 16
            }
        };
        form << 2 | self.origin as u32
    }

    /// Whether a column of type `ty` holds the value without loss.
    ///
    /// A `declared` type also takes what only a person can vouch for: `0042` as a number, a
    /// number as a timestamp, a date as its midnight.
    pub fn fits(self, ty: &Type, declared: bool) -> bool {
        match (self.form, ty) {
            (_, Type::String | Type::Json) => true,
            (_, Type::Null) => false,
            (Form::NullWord, _) => true,
            (Form::Number(digits), _) if digits.padded && !declared => false,
            (Form::Number(digits), Type::Long) => digits.fits_long,
            (Form::Number(digits), Type::Double) => digits.fits_double,
            (Form::Number(digits), &Type::Decimal { precision, scale }) => {
                digits.fits_decimal(precision, scale)
            }
            (Form::Number(digits), Type::Timestamp) => {
                declared && temporal::epoch_scale(digits.integer).is_some_and(|s| digits.scale <= s)
            }
            (Form::Date, Type::TimestampNtz) => declared,
            (Form::Boolean, Type::Boolean)
            | (Form::Date, Type::Date)
            | (Form::Timestamp, Type::Timestamp)
            | (Form::TimestampNtz, Type::TimestampNtz) => true,
            _ => false,
        }
    }

    /// The type of a column that holds this value alone.
    pub fn own_type(self) -> Type {
        match self.form {
            Form::Date => Type::Date,
            Form::Timestamp => Type::Timestamp,
            Form::TimestampNtz => Type::TimestampNtz,
            _ if self.origin == Origin::Quoted => Type::String,
            Form::Boolean => Type::Boolean,
            Form::Number(digits) if digits.padded => Type::String,
            Form::Number(digits) if digits.whole && digits.fits_long => Type::Long,
            Form::Number(digits) if !digits.whole && digits.fits_double => Type::Double,
            Form::Number(Digits { integer, scale, .. }) if integer + scale <= MAX_DIGITS => {
                Type::Decimal { precision: MAX_DIGITS, scale }
            }
            _ => Type::String,
        }
    }
}
