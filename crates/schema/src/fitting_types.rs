//! Which of the types that only typed inputs bring can hold a value.
//!
//! Finding out costs a second look at each value, so text gets it only where such a column exists.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::calendar::{self, Clock};
use crate::number;
use crate::shape::Form;
use crate::tag::Tag;
use crate::types::Type;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FittingTypes(pub(crate) u16);

impl FittingTypes {
    pub(crate) fn of(text: &[u8], form: Form, tag: Tag) -> Self {
        let mut fitting_types = Self::default();
        match form {
            _ if tag == Tag::BINARY => {
                let bytes = to_bytes(text);
                fitting_types.add(&Type::Binary, bytes.is_some());
                fitting_types
                    .add(&Type::String, bytes.is_some_and(|bytes| str::from_utf8(&bytes).is_ok()));
                return fitting_types;
            }
            Form::Number(digits) => {
                if let Some(value) = digits.fits_long.then(|| number::to_long(text)).flatten() {
                    fitting_types.add(&Type::Byte, i8::try_from(value).is_ok());
                    fitting_types.add(&Type::Short, i16::try_from(value).is_ok());
                    fitting_types.add(&Type::Integer, i32::try_from(value).is_ok());
                }
                // Text means what it says, but a double means its bits.
                let is_exact = |value: f64| value.is_nan() || f64::from(value as f32) == value;
                let fits = number::to_double(text).is_some_and(is_exact)
                    || (tag != Tag::DOUBLE && number::fits_float(text, digits));
                fitting_types.add(&Type::Float, digits.fits_double && fits);
            }
            _ => {
                fitting_types.add_times(text);
                fitting_types.add(&Type::Uuid, to_uuid(text).is_some());
            }
        }
        // Only text with no type of its own can be vouched for as base64.
        fitting_types.add(&Type::Binary, tag == Tag::UNTYPED && to_bytes(text).is_some());
        fitting_types
    }

    fn add_times(&mut self, text: &[u8]) {
        if let Some(nanos) = calendar::parse_time(text) {
            self.add(&Type::TimeNs, true);
            self.add(&Type::Time, nanos % 1000 == 0);
        } else if let Some(moment) = calendar::parse(text) {
            if moment.clock == Clock::None {
                return self.add(&Type::Date, moment.days().is_some());
            }
            self.add(&moment.clock.type_of(1000), moment.micros().is_some());
            self.add(&moment.clock.type_of(1), moment.nanos().is_some());
        }
    }

    pub(crate) fn add(&mut self, ty: &Type, holds: bool) {
        self.0 |= if holds { bit(ty) } else { 0 };
    }

    pub(crate) fn has(self, ty: &Type) -> bool {
        self.0 & bit(ty) != 0
    }
}

fn bit(ty: &Type) -> u16 {
    1 << match ty {
        Type::Byte => 0,
        Type::Short => 1,
        Type::Integer => 2,
        Type::Float => 3,
        Type::Time => 4,
        Type::TimeNs => 5,
        Type::TimestampNs => 6,
        Type::TimestampNtzNs => 7,
        Type::Uuid => 8,
        Type::Binary => 9,
        Type::Date => 10,
        Type::Timestamp => 11,
        Type::TimestampNtz => 12,
        Type::String => 13,
        _ => return 0,
    }
}

/// Binary values travel as base64.
pub fn to_bytes(text: &[u8]) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

pub fn to_uuid(text: &[u8]) -> Option<[u8; 16]> {
    // The parser also takes braces, a URN and bare digits, none of which would be printed back.
    let is_hyphenated = text.len() == uuid::fmt::Hyphenated::LENGTH;
    is_hyphenated.then(|| uuid::Uuid::try_parse_ascii(text).ok())?.map(uuid::Uuid::into_bytes)
}
