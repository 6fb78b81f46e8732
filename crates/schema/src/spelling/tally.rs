//! Counts the cells that can be read in one way only, and weighs them against the slips among them.

use serde::{Deserialize, Serialize};

use super::precedents::{FileLayout, Precedent, Shown};
use super::{Side, Spelling, Verdict};
use crate::amount::Currency;
use crate::locale::Allows;
use crate::number::Sign;
use crate::shape::{Form, Origin, Shape};

/// Cells of the other side are slips while there is at most one to this many.
const CELLS_PER_SLIP: u64 = 10;
/// Where cells all agree, more votes than this add nothing.
const AMPLE_VOTES: u64 = 100;

/// How many cells allow only the first side, only the second, and either.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Votes {
    first: u64,
    second: u64,
    either: u64,
}

impl Votes {
    fn add(&mut self, allows: Allows) {
        match allows {
            Allows::First => self.first += 1,
            Allows::Second => self.second += 1,
            Allows::Either => self.either += 1,
            Allows::Both => {}
        }
    }

    fn verdict(self) -> Verdict {
        let Votes { first, second, either } = self;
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
        self.first + self.second + self.either > text_cells
    }

    fn merge(&mut self, other: Votes) {
        self.first += other.first;
        self.second += other.second;
        self.either += other.either;
    }

    /// Whether the only cells that tell are of this side, and so few among the ambiguous ones that they may be slips.
    fn has_only_slips(self, side: Side) -> bool {
        let (ours, other) =
            if side == Side::First { (self.first, self.second) } else { (self.second, self.first) };
        other == 0 && ours > 0 && ours * CELLS_PER_SLIP <= self.either
    }

    /// An odd `1,5` may be a slip or a list, and is too little to make thousands of several `2.125`.
    fn has_weak_second(self) -> bool {
        matches!(self, Votes { first: 0, second: 1, either: 3.. })
            || self.has_only_slips(Side::Second)
    }

    fn is_open(self) -> bool {
        matches!(self, Votes { first: 0, second: 0, either: 1.. })
    }
}

/// What the cells of one column of one file show. Part of the state format, in dead letters' contexts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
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

    /// See [`Spelling::in_sheet`].
    #[must_use]
    pub fn of_dates(self) -> Self {
        Self { dates: self.dates, text_cells: self.text_cells, ..Self::default() }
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

    /// Adds the tally of one record that it may have counted already. So that counts only where
    /// the file has shown nothing, or else a slip would vote twice.
    pub fn fill_from(&mut self, record: &Tally) {
        let file = *self;
        self.merge(record);
        if file.numbers.verdict() != Verdict::Unknown {
            (self.numbers, self.separated) = (file.numbers, file.separated);
        }
        if file.dates.verdict() != Verdict::Unknown {
            self.dates = file.dates;
        }
        if file.currency.0 != Currency::NONE {
            self.currency = file.currency;
        }
    }

    /// Outside a file of semicolons, two odd decimal commas among a hundred `1.125` have no say.
    fn without_slips(&self, layout: FileLayout) -> Self {
        let are_slips = !layout.has_semicolons() && self.numbers.has_only_slips(Side::Second);
        Self {
            numbers: if are_slips { Votes { second: 0, ..self.numbers } } else { self.numbers },
            ..*self
        }
    }

    /// What the column tells the file's other columns.
    fn shown(&self) -> Precedent {
        let (numbers, dates) =
            (self.numbers.shown(self.text_cells), self.dates.shown(self.text_cells));
        Precedent { numbers, dates }
    }

    /// What the columns of a file show together.
    pub fn of_file<'a>(columns: impl Iterator<Item = &'a Tally>, layout: FileLayout) -> Precedent {
        let columns: Vec<Tally> = columns.map(|column| column.without_slips(layout)).collect();
        let shown = columns.iter().map(Tally::shown).fold(Precedent::default(), Precedent::and);
        let is_weak = match layout.has_semicolons() {
            true => shown.numbers == Shown::First && has_weak_points(&columns),
            false => has_weak_commas(&columns, layout),
        };
        Precedent { numbers: if is_weak { Shown::Both } else { shown.numbers }, ..shown }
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
        let suffices = |votes: Votes, all: Votes| match [all.first, all.second, all.either] {
            [0, 0, 0] => true,
            [0, 0, _] => votes.either >= AMPLE_VOTES,
            [0, _, _] | [_, 0, _] => votes.first + votes.second >= AMPLE_VOTES,
            _ => false,
        };
        shapes.text_cells == 0
            && suffices(self.numbers, shapes.numbers)
            && suffices(self.dates, shapes.dates)
    }

    /// A few of them in a column of text do not count.
    pub fn has_ambiguous_cells(&self) -> bool {
        self.numbers.either + self.dates.either > self.text_cells
    }

    /// `chosen` is the side of `decimal_separator`.
    pub fn spelling(&self, file: Precedent, layout: FileLayout, chosen: Option<Side>) -> Spelling {
        // Between commas, and beside decimal points, `"3,10"` is as likely a list as a number.
        let may_be_lists = file.numbers == Shown::Both
            && (layout.delimiter == ',' || (self.numbers.second == 1 && !layout.has_semicolons()));
        let or_files = |votes: Votes, shown| match votes.verdict() {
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
            dates_are_midnights: false,
        }
    }
}

/// In a file of semicolons, `1.1` may be a position or a version, so only `1,009.10` vouches for `1,250`.
fn has_weak_points(columns: &[Tally]) -> bool {
    columns.iter().any(|column| column.separated.is_open() && column.has_only_ambiguous_numbers())
        && columns.iter().all(|column| column.separated.first == 0)
}

/// In any other file, a few decimal commas do not decide for their own column. Between commas,
/// where lists look just like them, they do not decide for the others either.
fn has_weak_commas(columns: &[Tally], layout: FileLayout) -> bool {
    let (mut votes, mut has_weak_column) = (Votes::default(), false);
    for column in columns.iter().filter(|column| column.numbers.outweigh(column.text_cells)) {
        votes.merge(column.numbers);
        has_weak_column |= column.numbers.has_weak_second();
    }
    votes.has_weak_second() && (has_weak_column || layout.delimiter == ',')
}
