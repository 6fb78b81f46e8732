//! How one file spells its numbers and dates. All the rules for `1.234` and `03/04/2031` are in this module.
//!
//! Such a cell is read by the first of these that shows a side:
//!
//! 1. its own column in that file,
//! 2. the file's other columns,
//! 3. the other files with that header and delimiter, which are its [`Precedent`].
//!
//! Where a column or a file shows both sides, or nothing shows any, the cell is text. The one
//! exception is `1.234` outside a file of semicolons, which has its everyday meaning.

mod precedents;
mod tally;

pub use precedents::{FileLayout, Precedent, Precedents};
pub use tally::Tally;

use crate::amount::Currency;
use crate::calendar::Clock;
use crate::locale::{Allows, PHONE_DIGITS, Reading};
use crate::number::{Digits, Sign};
use crate::shape::{Form, Origin, Shape};
use precedents::Shown;

/// Of numbers, a decimal point or else a comma. Of dates, the day first or else the month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    First,
    Second,
}

/// How the cells of one kind are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// The file shows nothing.
    Unknown,
    /// Nothing is known, and `1.234` has its everyday meaning.
    Everyday,
    Clear(Side),
    /// Only cells that can be read in no other way are of this side.
    Mixed(Side),
}

impl Verdict {
    fn of(shown: Shown) -> Self {
        match shown {
            Shown::Nothing => Verdict::Unknown,
            Shown::First => Verdict::Clear(Side::First),
            Shown::Second => Verdict::Clear(Side::Second),
            Shown::Both => Verdict::Mixed(Side::First),
        }
    }

    pub fn side(self) -> Side {
        match self {
            Verdict::Clear(side) | Verdict::Mixed(side) => side,
            Verdict::Unknown | Verdict::Everyday => Side::First,
        }
    }

    /// `None` if the cell stays in doubt.
    fn takes(self, allows: Allows) -> Option<bool> {
        match allows {
            Allows::Both => Some(true),
            Allows::Either => matches!(self, Verdict::Clear(_)).then_some(true),
            Allows::First => Some(self.side() == Side::First),
            Allows::Second => Some(self.side() == Side::Second),
        }
    }
}

/// How the cells of one column of one file are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spelling {
    pub numbers: Verdict,
    pub dates: Verdict,
    /// Some cell has decimals, thousands or a currency, so that `(3)` is no footnote.
    has_amounts: bool,
    /// Some cell starts with `-`, so that `+44` is no code, and `(0.25)` is not negative.
    has_minus: bool,
    /// Cells in another currency are text.
    currency: Currency,
    /// A date may be a time that falls on midnight, since a sheet stores the two alike.
    pub(crate) dates_are_midnights: bool,
}

impl Default for Spelling {
    fn default() -> Self {
        Self { numbers: Verdict::Everyday, ..Self::UNKNOWN }
    }
}

impl Spelling {
    pub const UNKNOWN: Spelling = Spelling {
        numbers: Verdict::Unknown,
        dates: Verdict::Unknown,
        has_amounts: false,
        has_minus: false,
        currency: Currency::NONE,
        dates_are_midnights: false,
    };

    /// A sheet stores its numbers as such, so only dates that were typed as text have a spelling.
    #[must_use]
    pub fn in_sheet(self) -> Self {
        Self { dates: self.dates, dates_are_midnights: true, ..Self::default() }
    }

    /// Whether it is up to other files how a cell of this shape is read.
    pub fn leaves_open(self, shape: Shape) -> bool {
        match shape.form {
            _ if shape.origin != Origin::Cell => false,
            Form::Number(Digits { looks_grouped: true, .. })
            | Form::Separated { allows: Allows::Either, .. } => self.numbers == Verdict::Unknown,
            Form::Dated { allows: Allows::Either, .. } => self.dates == Verdict::Unknown,
            _ => false,
        }
    }

    /// With what its file leaves open taken from the others of that layout, if they all agree.
    #[must_use]
    pub fn following(self, precedent: Precedent, layout: FileLayout) -> Self {
        let follow = |verdict, shown, otherwise| match (verdict, Verdict::of(shown)) {
            (Verdict::Unknown, clear @ Verdict::Clear(_)) => clear,
            (Verdict::Unknown, _) => otherwise,
            _ => verdict,
        };
        let usual = if layout.has_semicolons() { Verdict::Unknown } else { Verdict::Everyday };
        Self {
            numbers: follow(self.numbers, precedent.numbers, usual),
            dates: follow(self.dates, precedent.dates, Verdict::Unknown),
            ..self
        }
    }

    /// The plain form of a cell. One that stays in doubt keeps a form that allows either side.
    pub(crate) fn read(self, form: Form) -> Form {
        let (allows, digits) = match form {
            Form::Number(digits) if digits.looks_grouped && self.numbers != Verdict::Everyday => {
                (Allows::Either, digits)
            }
            Form::Number(digits) if digits.has_point => (Allows::First, digits),
            Form::Number(digits) => (Allows::Both, digits),
            Form::Separated { allows, digits } => (allows, digits),
            Form::Dated { allows, clock } => {
                return match (self.dates.takes(allows), clock) {
                    (None, _) => form,
                    (Some(false), _) => Form::Text,
                    (_, Clock::None) => Form::Date,
                    (_, Clock::Utc) => Form::Timestamp,
                    (_, Clock::Local) => Form::TimestampNtz,
                };
            }
            other => return other,
        };
        let is_foreign = ![digits.currency, self.currency].contains(&Currency::NONE)
            && digits.currency != self.currency;
        match self.numbers.takes(allows) {
            None => Form::Separated { allows, digits },
            Some(is_taken) if !is_taken || is_foreign => Form::Text,
            Some(_) if allows == Allows::Either && self.numbers.side() == Side::Second => {
                Form::Number(self.signed(with_decimal_comma(digits)))
            }
            Some(_) => Form::Number(self.signed(digits)),
        }
    }

    /// A sign that the column does not vouch for makes a number that only a chosen type takes.
    fn signed(self, digits: Digits) -> Digits {
        let is_vouched = match digits.sign {
            Sign::None | Sign::Minus => return digits,
            Sign::Plus => self.has_amounts || self.has_minus,
            Sign::Trailing => self.has_amounts,
            Sign::Brackets => self.has_amounts && !self.has_minus,
        };
        let is_small_plus =
            digits.sign == Sign::Plus && digits.whole && digits.integer < PHONE_DIGITS;
        match is_vouched {
            true => Digits { sign: Sign::None, ..digits },
            false => Digits { padded: digits.padded || !is_small_plus, ..digits },
        }
    }

    /// What to tell a person of how a cell of this shape is read.
    pub(crate) fn reading(self, shape: Shape) -> Reading {
        let is_first = |verdict: Verdict| verdict.side() == Side::First;
        match (shape.form, self.read(shape.form)) {
            _ if shape.origin != Origin::Cell => Reading::Plain,
            (_, Form::Separated { .. }) => Reading::UndecidedNumber,
            (_, Form::Dated { .. }) => Reading::UndecidedDate,
            (Form::Dated { allows: Allows::Both, .. }, _) => Reading::ClearDates,
            (Form::Dated { .. }, _) if is_first(self.dates) => Reading::DayFirst,
            (Form::Dated { .. }, _) => Reading::MonthFirst,
            (Form::Separated { allows: Allows::Both, .. }, _) => Reading::Plain,
            (Form::Separated { .. } | Form::Number(Digits { looks_grouped: true, .. }), _)
                if !is_first(self.numbers) =>
            {
                Reading::DecimalComma
            }
            (Form::Separated { digits, .. }, _) if digits.integer > 3 => Reading::DecimalPoint,
            _ => Reading::Plain,
        }
    }
}

/// The digits of `1.234` or `1,234` where the comma is the point, given those where it is not.
fn with_decimal_comma(digits: Digits) -> Digits {
    let (integer, scale, whole) = match digits.whole {
        true => (digits.integer.saturating_sub(3), 3, false),
        false => (digits.integer + 3, 0, true),
    };
    Digits { integer, scale, whole, fits_long: whole, ..digits }
}
