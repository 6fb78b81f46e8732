//! Proposes the dialects that a text may be in, and picks the one that makes the best table of it.

use super::bounds::{commonest, has_row_names, title_rows};
use super::escaped::{Escape, is_well_escaped};
use super::rows::{Head, Row};
use super::syntax::{Dialect, NO_BYTE, NO_QUOTE};
use crate::options::{Escapes, ReadOptions};

const HIVE: char = '\u{1}';
const DELIMITERS: [char; 5] = [',', '|', ';', '\t', HIVE];

/// A way to read the start of a text.
pub(super) struct Proposal<'a> {
    pub dialect: Dialect,
    pub rows: Vec<Row<'a>>,
    /// How many of the rows stand above the table.
    pub titles: usize,
    /// Rows past the sample that have a backslash.
    later: Vec<Row<'a>>,
}

/// What holds for any dialect of the text.
pub(super) fn base(text: &[u8], options: &ReadOptions) -> Dialect {
    if options.is_sheet {
        return Dialect::of_sheet();
    }
    let quote = options.quote.map_or_else(|| guess_quote(text), |quote| quote.byte());
    Dialect { quote, return_ends_row: returns_end_rows(text), ..Dialect::default() }
}

/// `delimiter` is given if a person or the file has named it.
pub(super) fn choose<'a>(
    head: Head<'a>,
    start: usize,
    base: Dialect,
    delimiter: Option<char>,
    options: &ReadOptions,
) -> Proposal<'a> {
    if base.is_sheet {
        return Proposal::new(head, start, base, options);
    }
    let propose = |delimiter| {
        Proposal::with_best_escape(head, start, base.with_delimiter(delimiter), options)
    };
    if let Some(delimiter) = delimiter {
        return propose(delimiter);
    }
    // R's `write.table` parts cells with a space, and quotes every name.
    let text = &head.text[start..];
    let first_line = text[..base.line_end(text, 0)].trim_ascii();
    let is_of_r = first_line.starts_with(&[base.quote])
        && first_line.windows(3).any(|part| part == [base.quote, b' ', base.quote]);
    let occurs = |delimiter: &char| memchr::memchr(*delimiter as u8, text).is_some();
    let proposals: Vec<_> =
        DELIMITERS.into_iter().filter(occurs).chain(is_of_r.then_some(' ')).map(propose).collect();
    // A proposal that finds titles samples further, and must not win by that alone.
    let tables = proposals.iter().filter(|proposal| proposal.score(usize::MAX).is_some());
    let end = tables.filter_map(|proposal| Some(proposal.rows.last()?.end)).min().unwrap_or(0);
    let scored =
        proposals.into_iter().filter_map(|proposal| Some((proposal.score(end)?, proposal)));
    scored.max_by_key(|&(score, _)| score).map_or_else(|| propose(NO_BYTE.into()), |(_, best)| best)
}

impl<'a> Proposal<'a> {
    fn new(head: Head<'a>, start: usize, dialect: Dialect, options: &ReadOptions) -> Self {
        let mut dialect =
            Dialect { spaced: dialect.delimiter != b' ' && !dialect.is_sheet, ..dialect };
        let mut rows = head.sample(start, dialect);
        if dialect.spaced && !is_spaced(&rows) {
            dialect.spaced = false;
            rows = head.sample(start, dialect);
        }
        let titles = if options.skip_rows.is_some() { 0 } else { title_rows(&rows, dialect) };
        let later = rows.last().map(|last| head.rows_with_backslash(last.end + 1, dialect));
        Self { dialect, rows, titles, later: later.unwrap_or_default() }
    }

    /// A backslash is text, unless the sample shows that its writer meant an escape.
    fn with_best_escape(
        head: Head<'a>,
        start: usize,
        dialect: Dialect,
        options: &ReadOptions,
    ) -> Self {
        let guesses_quote = options.quote.is_none();
        let is_hive = dialect.delimiter_char() == HIVE && guesses_quote;
        let dialect = Dialect { quote: if is_hive { NO_QUOTE } else { dialect.quote }, ..dialect };
        let with =
            |escape, quote| Self::new(head, start, Dialect { escape, quote, ..dialect }, options);
        let (plain, is_chosen) =
            (with(Escape::Nowhere, dialect.quote), options.escape == Some(Escapes::Backslash));
        if !is_chosen && (options.escape.is_some() || !head.text.contains(&b'\\')) {
            // Single quotes need not stand in the header, if only they make the rows whole.
            let may_be_single =
                guesses_quote && plain.faulty_rows() > 0 && !head.text.contains(&b'"');
            let single = may_be_single.then(|| with(Escape::Nowhere, b'\''));
            return single.filter(|proposal| proposal.faulty_rows() == 0).unwrap_or(plain);
        }
        let mut everywhere = with(Escape::Everywhere, dialect.quote);
        // Unless they are asked to, MySQL and Postgres put no quotes around cells between tabs.
        let quoting =
            everywhere.rows.iter().filter(|row| (0..row.width()).any(|at| row.is_quoted(at)));
        if dialect.delimiter == b'\t'
            && guesses_quote
            && quoting.count() * 2 <= everywhere.rows.len()
        {
            everywhere = with(Escape::Everywhere, NO_QUOTE);
        }
        let in_quotes = with(Escape::InQuotes, dialect.quote);
        let is_better =
            |proposal: &Self, other: &Self| proposal.faulty_rows() < other.faulty_rows();
        let has_null = everywhere.witnesses().flat_map(Row::texts).any(|text| text == b"\\N");
        let is_everywhere = everywhere.is_well_escaped()
            && !is_better(&plain, &everywhere)
            && (has_null
                || is_chosen
                || (is_better(&everywhere, &plain) && is_better(&everywhere, &in_quotes)));
        match is_everywhere {
            true => everywhere,
            false
                if is_chosen || (in_quotes.is_well_escaped() && is_better(&in_quotes, &plain)) =>
            {
                in_quotes
            }
            false => plain,
        }
    }

    pub fn table(&self) -> &[Row<'a>] {
        &self.rows[self.titles..]
    }

    /// The rows that show whether backslashes are escapes.
    fn witnesses(&self) -> impl Iterator<Item = &Row<'a>> {
        self.table().iter().chain(&self.later)
    }

    fn is_well_escaped(&self) -> bool {
        let (detail, everywhere) =
            (self.dialect.escaped_detail(), self.dialect.escape == Escape::Everywhere);
        self.witnesses().all(|row| {
            let mut escaped = (0..row.width())
                .filter(|&at| everywhere || row.is_quoted(at))
                .map(|at| row.raw(at));
            escaped.all(|text| (everywhere && text == b"\\N") || is_well_escaped(text, detail))
        })
    }

    fn faulty_rows(&self) -> usize {
        let width = self.table().first().map_or(0, Row::width);
        let fits =
            |row: &Row| row.width() >= width && row.texts().skip(width).all(<[u8]>::is_empty);
        self.witnesses().filter(|row| row.stray_quote || !fits(row)).count()
    }

    /// The right delimiter splits most rows the same way. `None` if this one does not make a table.
    /// Only rows that start before `end` count.
    fn score(&self, end: usize) -> Option<(usize, bool, usize)> {
        let (table, first) = (self.table(), self.table().first()?.width());
        let has_data = !table.iter().all(Row::is_comment);
        let counted = table.iter().filter(|row| {
            row.start < end
                && !(row.stray_quote || row.is_split_in_quotes() || (has_data && row.is_comment()))
        });
        // A row counts by its lines, so that a dialect gains nothing by cutting through a quoted cell.
        let widths: Vec<usize> = counted
            .filter(|row| row.width() > 1)
            .flat_map(|row| std::iter::repeat_n(row.width(), row.lines_before(end)))
            .collect();
        let width = commonest(widths.iter().copied()).or(table[0].is_comment().then_some(first))?;
        let count =
            |test: &dyn Fn(usize) -> bool| widths.iter().filter(|&&cells| test(cells)).count();
        let agreeing = count(&|cells| cells == width).max(count(&|cells| cells <= first));
        // R names one column, and no more, with a header of one cell.
        let is_split = first > 1 || has_row_names(&table[0], &table[1..], self.dialect);
        // Text and numbers hold commas far more often than the other delimiters, so a comma loses a tie.
        is_split.then_some((agreeing, self.dialect.delimiter != b',', width))
    }
}

/// Single quotes count only if they stand around the first line's first and last cell.
fn guess_quote(text: &[u8]) -> u8 {
    match text.split(|byte| matches!(byte, b'\r' | b'\n')).next() {
        Some([b'\'', .., b'\'']) => b'\'',
        _ => b'"',
    }
}

/// Whether the first line end outside quotes is a carriage return on its own.
fn returns_end_rows(head: &[u8]) -> bool {
    let mut quoted = false;
    let first = head.iter().position(|&byte| {
        quoted ^= byte == b'"';
        !quoted && matches!(byte, b'\r' | b'\n')
    });
    let is_alone = |at: usize| head[at..].iter().find(|&&byte| byte != b'\r') != Some(&b'\n');
    first.is_some_and(is_alone)
}

/// Whether a space follows every delimiter of the first row that has most of them.
fn is_spaced(sample: &[Row]) -> bool {
    let rows = || sample.iter().filter(|row| !row.is_comment());
    let widest = rows().map(Row::width).max().unwrap_or(0);
    rows().find(|row| row.width() * 2 > widest).is_some_and(Row::is_spaced)
}
