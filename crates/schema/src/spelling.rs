//! How one file spells its numbers and dates. All the rules for `1.234` and `03/04/2031` are here.
//!
//! Such a cell is read by the first of these that shows a side:
//!
//! 1. its own column in that file,
//! 2. the file's other columns,
//! 3. the other files with that header and delimiter, which are its [`Precedent`].
//!
//! Where a column or a file shows both sides, or nothing shows any, the cell is text. The one
//! exception is `1.234` outside a file of semicolons, which has its everyday meaning.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::amount::Currency;
use crate::calendar::Clock;
use crate::locale::{Allows, PHONE_DIGITS, Reading};
use crate::names::stem;
use crate::number::{Digits, Sign};
use crate::shape::{Form, Origin, Shape};
use crate::types::{Key, Schema};

/// Bounds the state. A file of a further layout is read as a first file would be.
const MAX_LAYOUTS: usize = 1000;
/// Cells of the other side are slips while there is at most one to this many.
const CELLS_PER_SLIP: u64 = 10;
/// Where cells all agree, more votes than this add nothing.
const AMPLE_VOTES: u64 = 100;

/// Of numbers, a decimal point or else a comma. Of dates, the day first or else the month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    First,
    Second,
}

/// What some cells show of the two sides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    #[default]
    Nothing,
    First,
    Second,
    Both,
}

impl Shown {
    fn and(self, other: Shown) -> Shown {
        match (self, other) {
            (Shown::Nothing, one) | (one, Shown::Nothing) => one,
            _ if self == other => self,
            _ => Shown::Both,
        }
    }
}

/// What whole files have shown. Part of the state format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precedent {
    pub numbers: Shown,
    pub dates: Shown,
}

impl Precedent {
    #[must_use]
    pub fn and(self, other: Precedent) -> Precedent {
        Self { numbers: self.numbers.and(other.numbers), dates: self.dates.and(other.dates) }
    }

    /// What the columns of a file show together.
    pub fn of_file<'a>(
        columns: impl Iterator<Item = &'a Tally> + Clone,
        layout: FileLayout,
    ) -> Self {
        let columns = columns.map(|own| own.without_slips(layout));
        let shown = columns.clone().map(|own| own.shown()).fold(Self::default(), Self::and);
        // In a file of semicolons, `1.1` may be a position or a version, so only `1,009.10` vouches for `1,250`.
        let is_unvouched = layout.has_semicolons()
            && shown.numbers == Shown::First
            && columns
                .clone()
                .any(|own| own.separated.is_open() && own.has_only_ambiguous_numbers())
            && columns.clone().all(|own| own.separated.0[0] == 0);
        let (mut votes, mut has_weak_column) = (Votes::default(), false);
        for column in columns.filter(|own| own.numbers.outweigh(own.text_cells)) {
            votes.merge(column.numbers);
            has_weak_column |= column.numbers.has_weak_second();
        }
        let is_weak = !layout.has_semicolons()
            && votes.has_weak_second()
            && (has_weak_column || layout.delimiter == ',');
        Self { numbers: if is_weak || is_unvouched { Shown::Both } else { shown.numbers }, ..shown }
    }

    /// The option that would settle it, if cells that were read by `earlier` are now shown to be otherwise.
    pub fn overturns(self, earlier: Precedent, layout: FileLayout) -> Option<&'static str> {
        let Spelling { numbers, dates, .. } = Spelling::UNKNOWN.following(earlier, layout);
        let differs = |shown, read| match (Verdict::of(shown), read) {
            (Verdict::Clear(side), Verdict::Clear(_) | Verdict::Everyday) => side != read.side(),
            _ => false,
        };
        let of_numbers = differs(self.numbers, numbers).then_some("decimal_separator");
        of_numbers.or(differs(self.dates, dates).then_some("date_format"))
    }
}

/// A header and a delimiter. Files that share them are likely to come from one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileLayout {
    /// Part of the state format.
    hash: u64,
    delimiter: char,
}

impl FileLayout {
    pub const XML: FileLayout = FileLayout { hash: 0, delimiter: '<' };

    pub fn new<'a>(header: impl Iterator<Item = &'a Key>, delimiter: char) -> Self {
        let mut names: Vec<String> = header.map(|key| stem(&key.text)).collect();
        names.sort();
        let hash =
            xxhash_rust::xxh3::xxh3_64(format!("{delimiter}{}", names.join("\n")).as_bytes());
        Self { hash, delimiter }
    }

    /// Where `;` parts the cells, `,` is often the point.
    fn has_semicolons(self) -> bool {
        self.delimiter == ';'
    }

    fn key(self) -> String {
        format!("{:016x}", self.hash)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precedents(BTreeMap<String, Precedent>);

impl Precedents {
    /// The schema's own. State format 2 kept a reading for each column instead, which is taken to
    /// hold for XML, and for files with just these columns and a delimiter that is usual for it.
    pub fn of(schema: &Schema) -> Self {
        let mut all = schema.precedents.clone();
        let has = |reading| schema.fields.iter().any(|own| own.loaded && own.reading == reading);
        let shown = |first, second| {
            let side = |reading, shown| if has(reading) { shown } else { Shown::Nothing };
            side(first, Shown::First).and(side(second, Shown::Second))
        };
        let precedent = Precedent {
            numbers: shown(Reading::DecimalPoint, Reading::DecimalComma),
            dates: shown(Reading::DayFirst, Reading::MonthFirst),
        };
        if all.is_empty() && precedent != Precedent::default() {
            let delimiters = match precedent.numbers {
                Shown::First => ",|\t",
                Shown::Second => ";",
                Shown::Nothing | Shown::Both => ",;|\t",
            };
            all.add(FileLayout::XML, precedent);
            for delimiter in delimiters.chars() {
                let header = schema.fields.iter().filter_map(|field| field.keys.first());
                all.add(FileLayout::new(header, delimiter), precedent);
            }
        }
        all
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, layout: FileLayout, shown: Precedent) {
        if self.0.len() < MAX_LAYOUTS || self.0.contains_key(&layout.key()) {
            let known = self.0.entry(layout.key()).or_default();
            *known = known.and(shown);
        }
    }

    pub fn get(&self, layout: FileLayout) -> Precedent {
        self.0.get(&layout.key()).copied().unwrap_or_default()
    }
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

/// How many cells allow only the first side, only the second, and either.
#[derive(Clone, Copy, Debug, Default)]
struct Votes([u64; 3]);

impl Votes {
    fn add(&mut self, allows: Allows) {
        match allows {
            Allows::First => self.0[0] += 1,
            Allows::Second => self.0[1] += 1,
            Allows::Either => self.0[2] += 1,
            Allows::Both => {}
        }
    }

    fn verdict(self) -> Verdict {
        let [first, second, either] = self.0;
        let side = if first >= second { Side::First } else { Side::Second };
        match (first.max(second), first.min(second)) {
            (0, _) => Verdict::Unknown,
            (2.., 1) => Verdict::Clear(side),
            (many, few) if few * 4 <= many && few * CELLS_PER_SLIP <= many + either => {
                Verdict::Clear(side)
            }
            _ => Verdict::Mixed(side),
        }
    }

    /// A column of text with an odd `1,5` in it says nothing of the others.
    fn shown(self, text_cells: u64) -> Shown {
        match self.verdict() {
            _ if !self.outweigh(text_cells) => Shown::Nothing,
            Verdict::Clear(Side::First) => Shown::First,
            Verdict::Clear(Side::Second) => Shown::Second,
            Verdict::Mixed(_) => Shown::Both,
            Verdict::Unknown | Verdict::Everyday => Shown::Nothing,
        }
    }

    fn outweigh(self, text_cells: u64) -> bool {
        self.0.iter().sum::<u64>() > text_cells
    }

    fn merge(&mut self, other: Votes) {
        self.0 = std::array::from_fn(|at| self.0[at] + other.0[at]);
    }

    /// Whether the only cells that tell are of this side, and so few among the ambiguous ones that they may be slips.
    fn has_only_slips(self, side: Side) -> bool {
        let (own, other) = (self.0[side as usize], self.0[1 - side as usize]);
        other == 0 && own > 0 && own * CELLS_PER_SLIP <= self.0[2]
    }

    /// An odd `1,5` may be a slip or a list, and is too little to make thousands of several `2.125`.
    fn has_weak_second(self) -> bool {
        matches!(self.0, [0, 1, either] if either > 2) || self.has_only_slips(Side::Second)
    }

    fn is_open(self) -> bool {
        matches!(self.0, [0, 0, either] if either > 0)
    }
}

/// What the cells of one column of one file show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    numbers: Votes,
    /// Those of the numbers that are not plain, such as `1,250`.
    separated: Votes,
    dates: Votes,
    pub text_cells: u64,
    has_amounts: bool,
    has_minus: bool,
    /// The currency that has outnumbered the others so far, and by how much.
    currency: (Currency, u64),
}

impl Tally {
    pub fn add(&mut self, shape: Shape) {
        let (allows, digits) = match shape.form {
            _ if shape.origin != Origin::Cell => return,
            Form::Number(digits) if digits.looks_grouped => (Allows::Either, digits),
            Form::Number(digits) if digits.has_point && !digits.padded => (Allows::First, digits),
            Form::Number(digits) => (Allows::Both, digits),
            Form::Separated { allows, digits } => {
                self.separated.add(allows);
                (allows, digits)
            }
            Form::Dated { allows, .. } => return self.dates.add(allows),
            form => return self.text_cells += u64::from(form == Form::Text),
        };
        self.has_minus |= digits.sign == Sign::Minus;
        if digits.sign != Sign::Plus {
            self.numbers.add(allows);
            self.has_amounts |= allows != Allows::Both || digits.currency != Currency::NONE;
        }
        self.count_currency((digits.currency, u64::from(digits.currency != Currency::NONE)));
    }

    fn count_currency(&mut self, (currency, count): (Currency, u64)) {
        let (leader, lead) = self.currency;
        self.currency = match currency == leader {
            true => (leader, lead + count),
            false if count > lead => (currency, count - lead),
            false => (leader, lead - count),
        };
    }

    pub fn merge(&mut self, other: &Tally) {
        self.numbers.merge(other.numbers);
        self.separated.merge(other.separated);
        self.dates.merge(other.dates);
        self.text_cells += other.text_cells;
        self.has_amounts |= other.has_amounts;
        self.has_minus |= other.has_minus;
        self.count_currency(other.currency);
    }

    /// Outside a file of semicolons, two odd decimal commas among a hundred `1.125` have no say.
    fn without_slips(&self, layout: FileLayout) -> Self {
        let are_slips = !layout.has_semicolons() && self.numbers.has_only_slips(Side::Second);
        Self {
            numbers: if are_slips { Votes([0, 0, self.numbers.0[2]]) } else { self.numbers },
            ..*self
        }
    }

    /// What the column tells the file's other columns.
    fn shown(&self) -> Precedent {
        let (numbers, dates) =
            (self.numbers.shown(self.text_cells), self.dates.shown(self.text_cells));
        Precedent { numbers, dates }
    }

    /// Whether the rest of the file could change how these cells are read.
    /// A file of plain decimals is not read twice for the sake of a column of `1.234`.
    pub fn is_open(&self, file: Precedent, chosen: Option<Side>) -> bool {
        let is_point = file.numbers == Shown::First || chosen.is_some();
        self.has_ambiguous_cells()
            && (self.dates.is_open()
                || ((self.numbers.is_open() || self.numbers.has_weak_second()) && !is_point))
    }

    /// Whether it has numbers such as `1.234`, and neither text nor any that show how to read them.
    pub fn has_only_ambiguous_numbers(&self) -> bool {
        self.numbers.is_open() && self.text_cells == 0
    }

    /// Whether to count further cells could change nothing. `shapes` has one of each of their shapes.
    pub fn suffices_for(&self, shapes: &Tally) -> bool {
        let suffices = |own: Votes, all: Votes| match all.0 {
            [0, 0, 0] => true,
            [0, 0, _] => own.0[2] >= AMPLE_VOTES,
            [0, _, _] | [_, 0, _] => own.0[0] + own.0[1] >= AMPLE_VOTES,
            _ => false,
        };
        shapes.text_cells == 0
            && suffices(self.numbers, shapes.numbers)
            && suffices(self.dates, shapes.dates)
    }

    /// A few of them in a column of text do not count.
    pub fn has_ambiguous_cells(&self) -> bool {
        self.numbers.0[2] + self.dates.0[2] > self.text_cells
    }

    /// `chosen` is the side of `decimal_separator`.
    pub fn spelling(&self, file: Precedent, layout: FileLayout, chosen: Option<Side>) -> Spelling {
        // Between commas, and beside decimal points, `"3,10"` is as likely a list as a number.
        let may_be_lists = file.numbers == Shown::Both
            && (layout.delimiter == ',' || (self.numbers.0[1] == 1 && !layout.has_semicolons()));
        let or_files = |own: Votes, shown| match own.verdict() {
            Verdict::Unknown => Verdict::of(shown),
            verdict => verdict,
        };
        // So may a few `2.5` among many `1.234` be slips, where the rest of the file has decimal commas.
        let may_be_slips = file.numbers == Shown::Both
            && layout.has_semicolons()
            && self.numbers.has_only_slips(Side::First);
        let numbers = match or_files(self.without_slips(layout).numbers, file.numbers) {
            Verdict::Clear(Side::First) if may_be_slips => Verdict::Mixed(Side::First),
            Verdict::Clear(Side::Second) if may_be_lists => Verdict::Mixed(Side::First),
            verdict => verdict,
        };
        Spelling {
            numbers: chosen.map_or(numbers, Verdict::Clear),
            dates: or_files(self.dates, file.dates),
            has_amounts: self.has_amounts,
            has_minus: self.has_minus,
            currency: self.currency.0,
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
    };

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
        let follow = |own, shown, otherwise| match (own, Verdict::of(shown)) {
            (Verdict::Unknown, clear @ Verdict::Clear(_)) => clear,
            (Verdict::Unknown, _) => otherwise,
            _ => own,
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
    pub fn reading(self, shape: Shape) -> Reading {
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
