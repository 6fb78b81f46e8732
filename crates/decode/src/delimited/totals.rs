//! Tells a total row from a record, by the sums of the rows above it.

use skippr_schema::{Side, locale, number};

use super::kind::{CellKind, Column};
use super::rows::Row;
use super::table::Table;

const WORDS: &str = "total totals subtotal sum summe gesamt gesamtsumme gesamtbetrag gesamtergebnis \
    insgesamt zwischensumme totaux totale totales totali totaal totalt summa suma razem celkem yhteensä \
    összesen toplam ukupno σύνολο итого всего 合計 合计 総計 总计 總計 小計 小计 합계";
/// A label of these and of such words says nothing else, unlike `Total Recall`.
const QUALIFIERS: &str = "grand sub sous overall general général generale of";
/// Figures with this many digits between them hardly add up by chance.
const TELLING_DIGITS: f64 = 3.0;
const LONGEST_LABEL: usize = 48;
/// How many earlier totals and headers a subtotal may count from.
const GROUPS: usize = 8;
/// Figures that were rounded one by one may miss their total by this share of it.
const ROUNDING: f64 = 3e-3;

/// A value under each of the two ways to spell numbers. `NaN` where it cannot be read so.
type Readings = [f64; 2];

#[derive(Clone, Default)]
struct Sums {
    rows: u64,
    columns: Vec<Readings>,
    /// The sums of the figures without their signs.
    turnover: Vec<f64>,
}

/// The sums of a table's rows so far.
#[derive(Default)]
pub(super) struct Totals {
    all: Sums,
    /// As they were after the latest totals and headers.
    groups: Vec<Sums>,
    last_row: Vec<Option<Figure>>,
    last_filled: usize,
    pub has_total: bool,
}

#[derive(Clone, Copy)]
struct Figure {
    value: Readings,
    /// What the last digit is worth, or 0 if it has no decimals.
    unit: Readings,
}

impl Figure {
    fn size(&self) -> f64 {
        self.value.iter().fold(0.0, |most: f64, value| most.max(value.abs()))
    }

    fn of(text: &[u8], scratch: &mut Vec<u8>) -> Option<Self> {
        let mut read = |side| {
            let plain = locale::to_number(text, side, scratch)?;
            let decimals = plain.iter().rev().position(|&byte| byte == b'.');
            Some((
                number::to_double(plain)?,
                decimals.map_or(0.0, |count| 0.1f64.powi(count as i32)),
            ))
        };
        let both = Some([read(Side::First), read(Side::Second)])
            .filter(|readings| *readings != [None; 2])?;
        let both = both.map(|reading| reading.unwrap_or((f64::NAN, 0.0)));
        Some(Self { value: both.map(|reading| reading.0), unit: both.map(|reading| reading.1) })
    }
}

/// How much a row's first value says that it is a total.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    /// It has no word for total.
    Other,
    /// It has one among others, as `Total North` has.
    Partial,
    Plain,
}

impl Label {
    fn of(text: &[u8]) -> Self {
        let Some(text) = str::from_utf8(text).ok().filter(|text| text.len() <= LONGEST_LABEL)
        else {
            return Label::Other;
        };
        let is_among = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
        let text = text.to_lowercase();
        let words =
            || text.split(|letter: char| !letter.is_alphabetic()).filter(|word| !word.is_empty());
        if !words().any(|word| is_among(WORDS, word)) {
            Label::Other
        } else if words().all(|word| is_among(WORDS, word) || is_among(QUALIFIERS, word))
            || words().any(|word| is_among("subtotal zwischensumme", word))
        {
            Label::Plain
        } else if text.ends_with(" sum") {
            // As in `lump sum` and `dim sum`.
            Label::Other
        } else {
            Label::Partial
        }
    }
}

pub(super) fn is_total_word(label: &[u8]) -> bool {
    Label::of(label) != Label::Other
}

/// How a row's figures compare with the sums of some rows above it.
#[derive(Default)]
struct Match {
    rows: u64,
    /// They start after an earlier total or header.
    has_group: bool,
    sums: usize,
    /// Figures that are no sums, such as averages and shares.
    others: usize,
    /// Of the figures that are sums.
    digits: f64,
}

impl Match {
    /// Small figures add up by chance, so the less they show, the more the row must look like a total.
    /// `has_text` if it has other text than its label, as a record would.
    /// `is_expected` says whether its place in the table speaks for a total.
    fn is_total(&self, label: Label, has_text: bool, is_expected: &dyn Fn() -> bool) -> bool {
        let (is_telling, has_rows) = (self.digits >= TELLING_DIGITS, self.rows > 1);
        match label {
            _ if self.sums == 0 => false,
            Label::Plain if has_rows => {
                self.sums >= self.others && (!has_text || is_telling || is_expected())
            }
            _ if has_text && !(has_rows && is_telling) => false,
            Label::Plain => self.sums > self.others && (self.sums > 1 || is_expected()),
            Label::Partial => {
                self.sums > self.others
                    && ((is_telling && (has_rows || self.sums > 1))
                        || ((has_rows || self.has_group) && is_expected()))
            }
            Label::Other => self.others == 0 && has_rows && (is_telling || is_expected()),
        }
    }
}

fn label_of<'a>(row: &Row<'a>, table: &Table) -> Option<&'a [u8]> {
    let (column, cell) = row.texts().enumerate().find(|(_, cell)| !cell.is_empty())?;
    may_be_label(cell, column, table).then_some(cell)
}

/// Whether the row could be a further total or a note, and so shows that no records follow.
pub(super) fn may_follow_total(row: &Row, table: &Table) -> bool {
    label_of(row, table).is_some() || !row.has_typed_cell() || row.follows_blank
}

/// Whether a row's first value, in this column, could be the label of a total.
pub(super) fn may_be_label(cell: &[u8], column: usize, table: &Table) -> bool {
    let is_among_figures = table.columns.get(column).is_some_and(|kind| kind.is_typed());
    cell.first().is_some_and(|first| !first.is_ascii_digit())
        && (is_total_word(cell)
            || (is_among_figures && CellKind::of(cell) == Some(CellKind::Words)))
}

impl Totals {
    /// Takes the next row. Returns whether it is a total, and so no part of the sums.
    /// `is_closing` says whether no record follows it.
    pub fn add(&mut self, row: &Row, table: &Table, is_closing: &dyn Fn() -> bool) -> bool {
        let mut scratch = Vec::new();
        let figure = |(cell, column): (_, &Column)| {
            column
                .kind
                .is_none_or(|kind| kind == CellKind::Number)
                .then(|| Figure::of(cell, &mut scratch))?
        };
        let figures: Vec<_> = row.texts().zip(&table.columns).map(figure).collect();
        let is_total = label_of(row, table).map(Label::of).is_some_and(|label| {
            let is_text = |at: &usize| row.kind(*at).is_some_and(|kind| !kind.is_typed());
            let has_text = (0..row.width()).filter(is_text).count() > 1;
            // A total leaves out what describes a record, or comes after other totals.
            let stands_out = row.filled < self.last_filled || self.has_total;
            let is_expected = || (stands_out && label != Label::Other) || is_closing();
            let is_plain = label == Label::Plain;
            // The total of a table with no rows.
            let has_only_zeros =
                figures.iter().flatten().map(Figure::size).reduce(f64::max) == Some(0.0);
            if is_plain && self.all.rows == 0 && has_only_zeros && !has_text && is_closing() {
                return true;
            }
            let mut starts = self.groups.iter().map(Some).chain([None]);
            starts.any(|start| {
                self.compare(&figures, start, is_plain).is_total(label, has_text, &is_expected)
            })
        });
        self.has_total |= is_total;
        if is_total || figures.iter().all(Option::is_none) {
            self.groups.drain(..(self.groups.len() + 1).saturating_sub(GROUPS));
            self.groups.push(self.all.clone());
            return is_total;
        }
        self.all.rows += 1;
        self.all.columns.resize(table.header.len(), [0.0; 2]);
        for (sum, figure) in self.all.columns.iter_mut().zip(&figures) {
            figure.inspect(|figure| *sum = [sum[0] + figure.value[0], sum[1] + figure.value[1]]);
        }
        self.all.turnover.resize(table.header.len(), 0.0);
        for (sum, figure) in self.all.turnover.iter_mut().zip(&figures) {
            figure.inspect(|figure| *sum += figure.size());
        }
        (self.last_row, self.last_filled) = (figures, row.filled);
        false
    }

    /// With the rows since `start`, or with all. With `may_balance`, a zero counts as the sum of
    /// figures that cancel out, as in a ledger.
    fn compare(
        &self,
        figures: &[Option<Figure>],
        start: Option<&Sums>,
        may_balance: bool,
    ) -> Match {
        let rows = self.all.rows - start.map_or(0, |start| start.rows);
        let mut found = Match { rows, has_group: start.is_some(), ..Match::default() };
        for (column, figure) in
            figures.iter().enumerate().filter_map(|(at, figure)| Some((at, (*figure)?)))
        {
            let sum_in =
                |sums: &Sums, side: usize| sums.columns.get(column).map_or(0.0, |sum| sum[side]);
            let turnover_in = |sums: &Sums| sums.turnover.get(column).copied().unwrap_or(0.0);
            let turnover = turnover_in(&self.all) - start.map_or(0.0, turnover_in);
            let is_sum = (0..2).any(|side| {
                let sum = sum_in(&self.all, side) - start.map_or(0.0, |start| sum_in(start, side));
                let rounding =
                    (figure.unit[side] * (rows + 1) as f64 / 2.0).min(sum.abs() * ROUNDING);
                (sum - figure.value[side]).abs() <= rounding + sum.abs().max(turnover) * 1e-12
            });
            // A zero below zeros shows nothing, and neither does a year that every row has.
            let above = self.last_row.get(column).copied().flatten();
            let is_carried = above.is_some_and(|above| above.value[0] == figure.value[0]);
            if is_sum && figure.size() == 0.0 {
                found.sums += usize::from(may_balance && turnover > 0.0);
            } else if is_sum {
                let side = usize::from(figure.value[0].is_nan());
                let unit = Some(figure.unit[side]).filter(|&unit| unit > 0.0).unwrap_or(1.0);
                found.digits += (figure.value[side].abs() / unit).log10().floor() + 1.0;
                found.sums += 1;
            }
            found.others += usize::from(!is_sum && !is_carried);
        }
        found
    }
}
