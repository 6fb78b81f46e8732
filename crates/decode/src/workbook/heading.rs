//! Arranges the first rows of a sheet, so that the rules for delimited text find its table.
//!
//! Those rules know neither margins nor merged cells, and take one row for the header. So the
//! margins are cut off here, and a header of several rows becomes one: `Q1` above `Units` is `Q1 Units`.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use calamine::Dimensions;

use super::row::Row;
use crate::delimited::FirstRow;
use crate::delimited::sheet::{FoundTable, find_table, judge_first_row};
use crate::options::ReadOptions;

/// A header of several rows must start among this many filled rows.
const MAX_TITLES: usize = 20;
const MAX_HEADER_ROWS: usize = 3;
/// How many rows below a header show what its columns hold.
const TELLING_ROWS: usize = 50;
/// A longer text is no name for a group of columns.
const LONGEST_GROUP: usize = 1024;

/// The merged cells of a sheet, by their first row.
pub(super) struct Merges(Vec<Dimensions>);

impl Merges {
    pub fn new(mut all: Vec<Dimensions>) -> Self {
        all.sort_unstable();
        all.dedup_by_key(|merge| merge.start);
        Self(all)
    }

    pub fn starting_in(&self, row: u32) -> &[Dimensions] {
        let later = &self.0[self.0.partition_point(|merge| merge.start.0 < row)..];
        &later[..later.partition_point(|merge| merge.start.0 == row)]
    }
}

pub(super) struct Heading<'a> {
    rows: Vec<Row>,
    columns: RangeInclusive<u32>,
    merges: &'a Merges,
    options: &'a ReadOptions,
}

pub(super) struct Arranged {
    pub rows: Vec<Row>,
    /// Those of the table.
    pub columns: RangeInclusive<u32>,
    /// As it will be found in the text.
    pub table: Option<FoundTable>,
    pub has_joined_header: bool,
}

impl<'a> Heading<'a> {
    /// `None` if there are no rows.
    pub fn new(rows: Vec<Row>, merges: &'a Merges, options: &'a ReadOptions) -> Option<Self> {
        let skipped = rows.iter().take_while(|row| is_skipped(row, options)).count();
        let table = &rows[if skipped < rows.len() { skipped } else { 0 }..];
        // Titles and notes have one cell, and may stand outside the table's columns.
        let first_wide = table.iter().position(|row| row.filled() > 1);
        let table = &table[first_wide.unwrap_or(0)..];
        let wide = table.iter().filter(|row| row.filled() > 1 || first_wide.is_none());
        let left = wide.flat_map(Row::cells).map(|cell| cell.0).min()?;
        let right = table.iter().flat_map(Row::cells).map(|cell| cell.0).max()?;
        Some(Self { rows, columns: left..=right, merges, options })
    }

    pub fn arrange(self) -> Arranged {
        let tops = 0..if self.options.header == Some(false) { 0 } else { MAX_TITLES };
        let joined = tops.into_iter().find_map(|top| self.with_joined_header(top));
        let has_joined_header = joined.is_some();
        let mut rows = joined.unwrap_or_else(|| self.with_titles_moved(self.rows.clone()));
        if let Some(number) = self.find(&rows).and_then(|table| table.header_row)
            && let Some(header) = rows.iter_mut().find(|row| row.number == number)
            && header.filled() > 1
        {
            *header = self.spread(header);
        }
        let table = self.find(&rows);
        Arranged { rows, columns: self.columns, table, has_joined_header }
    }

    fn text<'r>(&self, rows: impl IntoIterator<Item = &'r Row>, mut line: u32) -> Vec<u8> {
        let mut text = Vec::new();
        for row in rows {
            text.extend(std::iter::repeat_n(b'\n', (row.number - line) as usize));
            row.write(&self.columns, &mut text);
            line = row.number + 1;
        }
        text
    }

    fn find(&self, rows: &[Row]) -> Option<FoundTable> {
        find_table(&self.text(rows, 0), self.options)
    }

    /// A title is known by its one cell in the first column, wherever it was centred.
    fn with_titles_moved(&self, mut rows: Vec<Row>) -> Vec<Row> {
        let titles = rows.iter().position(|row| row.filled() > 1).unwrap_or(0);
        rows[..titles].iter_mut().for_each(|row| row.move_to(*self.columns.start()));
        rows
    }

    /// The rows with one header in the place of several, if those start at `top`.
    fn with_joined_header(&self, top: usize) -> Option<Vec<Row>> {
        let mut header = self.rows.get(top).filter(|row| !is_skipped(row, self.options))?.clone();
        let (first, mut end) = (header.number, top + 1);
        while end - top < MAX_HEADER_ROWS
            && let Some(joined) = self.join(first, &header, &self.rows[end..])
        {
            (header, end) = (joined, end + 1);
        }
        (end > top + 1).then_some(())?;
        let number = header.number;
        let rows =
            self.with_titles_moved([&self.rows[..top], &[header], &self.rows[end..]].concat());
        // Otherwise records stand above these rows, and they are no header.
        (self.find(&rows)?.header_row == Some(number)).then_some(rows)
    }

    /// Joins `upper` with the first of `rest`, if both are parts of a header that starts in row `first`.
    fn join(&self, first: u32, upper: &Row, rest: &[Row]) -> Option<Row> {
        let (lower, below) =
            rest.split_first().filter(|(row, _)| row.number == upper.number + 1)?;
        let below = &below[..below.len().min(TELLING_ROWS)];
        let verdict = || judge_first_row(&self.text(&rest[..=below.len()], lower.number));
        let has_group = self.merges.starting_in(upper.number).iter().any(|merge| {
            let is_title = upper.filled() == 1 && merge.start.1 <= *self.columns.start();
            let under = lower.cells().filter(|cell| merge.contains(upper.number, cell.0));
            !is_title && upper.get(merge.start.1).is_some() && under.count() > 1
        });
        let is_tied = || {
            let mut merges = (first..lower.number).flat_map(|row| self.merges.starting_in(row));
            merges.any(|merge| merge.end.0 == lower.number)
        };
        let repeats_names = || {
            let mut names = HashSet::new();
            !lower.cells().all(|(_, name)| names.insert(name))
        };
        let upper = if has_group {
            let is_header = match verdict() {
                FirstRow::Header | FirstRow::Series | FirstRow::LikelyHeader => true,
                FirstRow::PresumedHeader => is_tied() || repeats_names(),
                FirstRow::Data => is_tied(),
            };
            is_header.then(|| self.spread(upper))?
        } else if self.options.header.is_some() {
            return None;
        } else if (2..lower.filled()).contains(&upper.filled()) && repeats_names() {
            verdict().is_surely_header().then(|| self.spread_rightwards(upper, lower))?
        } else {
            (self.continues_names(upper, lower, below) && verdict().is_surely_header())
                .then(|| upper.clone())?
        };
        let mut joined = self.spread(lower);
        for (column, group) in upper.cells() {
            let name = joined.get(column).filter(|name| *name != group).map(unquoted);
            let parts = [unquoted(group)].into_iter().chain(name).collect::<Vec<_>>().join(&b' ');
            joined.set(column, |out| out.extend([b"\"", &parts[..], b"\""].concat()));
        }
        Some(joined)
    }

    /// Whether `lower` has units or the rest of the names, as `kg` under `Weight` is. A record
    /// would have a figure in some column of figures, or a text of its own in the first.
    fn continues_names(&self, upper: &Row, lower: &Row, below: &[Row]) -> bool {
        let is_text = |cell: &[u8]| cell.starts_with(b"\"");
        let has_figures = |column: u32| {
            let cells = below.iter().filter_map(|row| row.get(column));
            cells.map(|cell| if is_text(cell) { -1 } else { 1 }).sum::<i32>() > 0
        };
        let left = *self.columns.start();
        let units = lower.cells().filter(|cell| has_figures(cell.0)).count();
        let is_lone_unit = units == 1 && lower.filled() == 1 && lower.get(left).is_none();
        upper.cells().chain(lower.cells()).all(|cell| is_text(cell.1))
            && (units > 1 || is_lone_unit)
            && lower.cells().all(|cell| upper.get(cell.0).is_some())
            && (lower.get(left).is_none() || has_figures(left))
    }

    /// The row with the text of each merged cell in all of its columns.
    fn spread(&self, row: &Row) -> Row {
        let (mut spread, mut reached) = (row.clone(), *self.columns.start());
        for merge in self.merges.starting_in(row.number) {
            if let Some(text) = row.get(merge.start.1).filter(|text| text.len() <= LONGEST_GROUP) {
                let end = merge.end.1.min(*self.columns.end());
                (merge.start.1.max(reached)..=end).for_each(|column| spread.fill(column, text));
                reached = reached.max(end);
            }
        }
        spread
    }

    /// With no merged cells to go by, a group reaches as far as the next one.
    fn spread_rightwards(&self, upper: &Row, lower: &Row) -> Row {
        let (mut spread, mut group) = (upper.clone(), None);
        for column in self.columns.clone() {
            group = upper.get(column).or(group).filter(|_| lower.get(column).is_some());
            group
                .filter(|text| text.len() <= LONGEST_GROUP)
                .inspect(|text| spread.fill(column, text));
        }
        spread
    }
}

fn is_skipped(row: &Row, options: &ReadOptions) -> bool {
    (row.number as usize) < options.skip_rows.unwrap_or(0)
}

fn unquoted(cell: &[u8]) -> &[u8] {
    if let [b'"', text @ .., b'"'] = cell { text } else { cell }
}
