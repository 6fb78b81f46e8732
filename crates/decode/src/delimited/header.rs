//! Tells a header from a first row of data.

use skippr_schema::number;

use super::kind::{CellKind, Column};
use super::rows::Row;

/// Values of one column are seldom all this many times above or below its first.
const OTHER_SCALE: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FirstRow {
    /// Its cells differ in kind from the values below them.
    Header,
    /// They are numbers above numbers, but seem to label a series of columns.
    Series,
    /// They are text above text, but of another style.
    LikelyHeader,
    /// Nothing speaks for or against that.
    PresumedHeader,
    Data,
}

impl FirstRow {
    pub fn is_surely_header(self) -> bool {
        matches!(self, FirstRow::Header | FirstRow::Series)
    }
}

/// Each column votes. Numbers, dates and booleans are heard first, and text only if they are silent.
pub(super) fn judge(first: &Row, below: &[Row]) -> FirstRow {
    let below = without_notes(below);
    let columns: Vec<_> =
        (0..first.width()).map(|at| (at, first.kind(at), Column::of(below, at).kind)).collect();
    let voters = |test: fn(CellKind, Option<CellKind>) -> bool| -> Vec<usize> {
        let voting =
            columns.iter().filter(|(_, top, below)| top.is_some_and(|top| test(top, *below)));
        voting.map(|&(at, ..)| at).collect()
    };
    let unlike = voters(|top, below| below.is_some_and(|below| below.is_typed() && below != top));
    let alike = voters(|top, below| top.is_typed() && below.is_none_or(|below| below == top));
    // Names that are numbers follow the one that says what the rows are.
    let is_period = |&at: &usize| is_year(first.cell(at)) || first.kind(at) == Some(CellKind::Date);
    let starts_with_name = !unlike.is_empty()
        && unlike.first() < alike.first()
        && (unlike[0] == 0 || alike.len() > 2 || alike.iter().all(is_period));
    if unlike.len() > alike.len()
        || (starts_with_name && (unlike.len() == alike.len() || ascends(first, &alike)))
    {
        return FirstRow::Header;
    }
    if !alike.is_empty() {
        let is_series = [are_periods, is_numbering, is_out_of_scale, is_scale, is_only_quoted]
            .iter()
            .any(|test| test(first, &alike, below));
        return if is_series { FirstRow::Series } else { FirstRow::Data };
    }
    // A header may leave out the name of a first column, but hardly of all that have numbers.
    if columns
        .iter()
        .skip(1)
        .any(|(_, top, below)| top.is_none() && below.is_some_and(CellKind::is_typed))
    {
        return FirstRow::Data;
    }
    let named =
        voters(|top, below| top == CellKind::Words && matches!(below, Some(CellKind::Pattern(_))));
    let coded = voters(|top, below| matches!(top, CellKind::Pattern(_)) && below == Some(top));
    if named.is_empty() && (!coded.is_empty() || recurs(first, below)) {
        FirstRow::Data
    } else if !named.is_empty() || is_in_other_case(first, below) {
        FirstRow::LikelyHeader
    } else {
        FirstRow::PresumedHeader
    }
}

/// `name,city` has no capital, and each row below it has.
fn is_in_other_case(first: &Row, below: &[Row]) -> bool {
    let has_capital = |row: &Row| row.texts().flatten().any(u8::is_ascii_uppercase);
    first.texts().all(<[u8]>::is_ascii)
        && !has_capital(first)
        && !below.is_empty()
        && below.iter().all(has_capital)
}

/// Last lines of one cell, below rows of several, say nothing of the columns.
pub(super) fn without_notes<'r, 'a>(rows: &'r [Row<'a>]) -> &'r [Row<'a>] {
    rows.iter().rposition(|row| row.filled > 1).map_or(rows, |last| &rows[..=last])
}

fn numbers(row: &Row, columns: &[usize]) -> Option<Vec<f64>> {
    columns.iter().map(|&at| number::to_double(row.cell(at))).collect()
}

/// Beside a name, rising numbers are names too, as in `depth,10,20,50`.
fn ascends(first: &Row, columns: &[usize]) -> bool {
    let are_dates = columns.iter().all(|&at| first.kind(at) == Some(CellKind::Date));
    are_dates || numbers(first, columns).is_some_and(|all| all.is_sorted_by(|a, b| a < b))
}

/// `country,2025,2026` is a header, though each year is a number above numbers.
fn are_periods(first: &Row, columns: &[usize], below: &[Row]) -> bool {
    let has_no_year = |row: &&Row| !row.texts().any(is_year);
    let has_other_figures = |row: &Row| !columns.iter().all(|&at| is_year(row.cell(at)));
    columns.len() > 1
        && !has_other_figures(first)
        && (below.iter().filter(has_no_year).count() * 2 > below.len()
            || (counts_up(first, columns)
                && !below.is_empty()
                && below.iter().all(has_other_figures)))
}

/// `size,36,38,40` goes up in even steps, and no value below falls among them.
fn is_scale(first: &Row, columns: &[usize], below: &[Row]) -> bool {
    let names = numbers(first, columns).unwrap_or_default();
    let [low, second, .., high] = names[..] else { return false };
    let is_outside = |row: &Row| {
        numbers(row, columns)
            .is_some_and(|all| all.iter().all(|number| !(low..=high).contains(number)))
    };
    let is_even = |all: &[f64]| all.windows(2).all(|pair| pair[1] - pair[0] == second - low);
    let is_alone = !below.iter().filter_map(|row| numbers(row, columns)).any(|all| is_even(&all));
    columns[0] > 0
        && low < high
        && is_even(&names)
        && is_alone
        && below.len() > 1
        && below.iter().all(is_outside)
}

/// A writer that quotes only text shows that `"16.5"` above bare numbers is a name.
fn is_only_quoted(first: &Row, columns: &[usize], below: &[Row]) -> bool {
    let is_bare_below = |at: usize| below.iter().all(|row| !row.is_quoted(at));
    let needs_no_quotes = |at: usize| !first.cell(at).contains(&b',');
    !below.is_empty()
        && columns.iter().all(|&at| first.is_quoted(at) && needs_no_quotes(at) && is_bare_below(at))
}

fn is_year(text: &[u8]) -> bool {
    matches!(text, [b'1', b'9', _, _] | [b'2', b'0', _, _])
}

fn counts_up(row: &Row, columns: &[usize]) -> bool {
    numbers(row, columns).is_some_and(|all| all.windows(2).all(|pair| pair[1] - pair[0] == 1.0))
}

/// A year, or a rising series such as wavelengths, above values that are all of quite another size.
fn is_out_of_scale(first: &Row, columns: &[usize], below: &[Row]) -> bool {
    let Some(names) = numbers(first, columns) else { return false };
    let is_series =
        columns.iter().all(|&at| is_year(first.cell(at)) && !first.cell(at).ends_with(b"00"))
            || (columns.len() > 2 && ascends(first, columns));
    let is_far = |row: &Row| {
        columns.iter().zip(&names).all(|(&at, name)| {
            let value = number::to_double(row.cell(at)).map(f64::abs);
            value.is_none_or(|value| value > name * OTHER_SCALE || value < name / OTHER_SCALE)
        })
    };
    is_series && names.iter().all(|&name| name > 0.0) && below.len() > 1 && below.iter().all(is_far)
}

/// `,0,1,2` numbers the columns, if no other row counts up so, and it has more that sets it apart.
fn is_numbering(first: &Row, columns: &[usize], below: &[Row]) -> bool {
    let has_fraction = |row: &Row| columns.iter().any(|&at| row.cell(at).contains(&b'.'));
    let has_corner = columns[0] == 1 && matches!(first.cell(1), b"0" | b"1");
    let is_apart = has_corner || (!has_fraction(first) && below.iter().all(has_fraction));
    // That is how pandas heads columns that have no names.
    let is_of_pandas = first.cell(0).is_empty()
        && first.cell(1) == b"0"
        && below.first().is_some_and(|row| row.cell(0) == b"0");
    let is_alone =
        columns.len() > 2 && below.len() > 1 && !below.iter().any(|row| counts_up(row, columns));
    counts_up(first, columns) && (is_of_pandas || (is_alone && is_apart))
}

/// Names hardly turn up among their own values. A header that comes again is no such case.
fn recurs(first: &Row, below: &[Row]) -> bool {
    let shared = |row: &Row| {
        let pairs = first.texts().zip(row.texts());
        pairs.filter(|(name, value)| !name.is_empty() && name == value).count()
    };
    let is_header_again = |row: &&Row| {
        // Its first name may follow a byte order mark.
        shared(row) == first.filled
            || (shared(row) + 1 == first.filled
                && row.cell(0) != first.cell(0)
                && row.cell(0).ends_with(first.cell(0)))
    };
    below.iter().filter(|row| !is_header_again(row)).map(shared).sum::<usize>() > 1
}
