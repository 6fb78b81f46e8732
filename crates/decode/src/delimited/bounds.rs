//! Finds where a table starts among the first rows of a file, and how wide it is.

use std::cell::LazyCell;
use std::collections::HashSet;

use super::header::{FirstRow, judge, without_notes};
use super::kind::{CellKind, Column};
use super::rows::Row;
use super::syntax::Dialect;

/// How many lines of several cells may stand above a table, comments aside.
const MAX_WIDE_TITLES: usize = 40;

/// How many of the first rows stand above the table: the most that all look like titles to the next.
pub(super) fn title_rows(rows: &[Row], dialect: Dialect) -> usize {
    if let [header, first, below @ ..] = rows
        && header.width() == 1
        && has_row_names(header, &rows[1..], dialect)
        && judge(first, below) == FirstRow::Data
    {
        return 0;
    }
    let is_last_comment = |at: usize| !rows.get(at + 1).is_some_and(Row::is_comment);
    let may_start =
        |&at: &usize| rows[at].filled > 1 && (!rows[at].is_comment() || is_last_comment(at));
    let starts = (1..rows.len()).filter(may_start).take(MAX_WIDE_TITLES);
    starts
        .filter(|&at| starts_table(&rows[..at], &rows[at], &rows[at + 1..], dialect))
        .last()
        .unwrap_or(0)
}

fn starts_table(titles: &[Row], first: &Row, below: &[Row], dialect: Dialect) -> bool {
    let verdict = LazyCell::new(|| judge(first, below));
    let is_sure = || verdict.is_surely_header();
    let is_header = || is_sure() || !first.has_typed_cell();
    let is_title = |row: &Row| {
        let (is_narrower, is_emptier) = (row.width() < first.width(), row.filled < first.filled);
        if row.is_comment() {
            // Above data, a comment of the same shape is the header.
            let has_other_shape = row.width() != first.width() && row.filled != first.filled;
            if has_other_shape
                || first.is_comment()
                || is_sure()
                || (first.follows_blank && is_header())
            {
                return true;
            }
        }
        // A header that leaves names out, as in `,value`, has no text in front.
        let is_sparse = row.filled * 2 <= first.filled && !row.cell(0).is_empty();
        // `Name,Address,,` right above text may as well be a header that leaves its last names out.
        let may_be_header = row.filled > 1 && !is_narrower && !first.follows_blank;
        let is_lone_text =
            is_narrower && row.filled == 1 && !row.kind(0).is_some_and(CellKind::is_typed);
        let is_preamble =
            row.cell(0).ends_with(b":") || (titles.len() > 1 && !row.has_typed_cell());
        let is_set_off = first.follows_blank && (is_emptier || is_preamble);
        let is_sentence = row.is_spaced() && !first.is_spaced() && row.cell(0).contains(&b' ');
        is_lone_text
            || (is_sparse && !may_be_header && is_header())
            || ((is_sparse || is_narrower || is_set_off || is_sentence) && is_sure())
    };
    let alike = LazyCell::new(|| {
        let named =
            (0..first.width()).rfind(|&at| !first.cell(at).is_empty()).map_or(0, |last| last + 1);
        below.iter().filter(|row| (named..=first.width() + 1).contains(&row.width())).count()
    });
    // Under a one-word header, `a;b` and `Smith, Jo` are single cells, unless they are plainly a table.
    let is_plain = || {
        let is_prose = dialect.spaced && dialect.delimiter == b',' && first.width() == 2;
        let is_marked =
            first.follows_blank || titles.iter().all(|row| row.is_comment() || row.width() > 1);
        let words = titles.iter().filter(|row| !row.line().contains(&b' ')).count();
        let are_decimals = || {
            below
                .iter()
                .chain([first])
                .all(|row| CellKind::of(row.line()) == Some(CellKind::Number))
        };
        is_marked
            || is_sure()
            || (!is_prose && *alike + 1 >= titles.len() && words < 2 && !are_decimals())
    };
    let notes = || if is_sure() { below.len() - without_notes(below).len() } else { 0 };
    // A report of a day with no records ends in its header, with titles that are set off or padded.
    let is_empty_report = || {
        below.is_empty()
            && first.filled > 2
            && !first.has_typed_cell()
            && titles.iter().all(|row| row.filled == 1)
            && (first.follows_blank || titles[0].width() == first.width())
    };
    titles.iter().all(is_title)
        && (*alike * 2 > below.len() - notes() || is_empty_report())
        && is_plain()
        && !is_table_too(titles, first)
}

/// With no header below it, one word right above a column of text may be a record that has only its name.
pub(super) fn is_short_record(titles: &[Row], table: &[Row]) -> bool {
    let ([title], [first, below @ ..]) = (titles, table) else { return false };
    let is_word = title.width() == 1 && !title.is_comment() && !title.line().contains(&b' ');
    is_word
        && !first.follows_blank
        && first.kind(0) == Some(CellKind::Words)
        && judge(first, below) == FirstRow::Data
}

/// Rows of an earlier table must not pass for a title, and so be lost.
fn is_table_too(titles: &[Row], header: &Row) -> bool {
    let names: HashSet<&[u8]> = header.texts().filter(|name| !name.is_empty()).collect();
    let wide = || titles.iter().enumerate().filter(|(_, row)| row.filled > 1 && !row.is_comment());
    wide().any(|(at, row)| {
        let alike = titles[at + 1..]
            .iter()
            .take_while(|later| later.width() == row.width() && later.filled >= row.filled);
        let below = &titles[at + 1..][..alike.count()];
        let shares_names = row.texts().filter(|name| names.contains(name)).count() > 1;
        let is_label = row.cell(0).ends_with(b":");
        // The lines of a preamble start with a name, and not with a number or a date.
        below.len() > if shares_names || Column::of(below, 0).is_typed() { 0 } else { 2 }
            && !is_label
            && judge(row, below).is_surely_header()
    })
}

/// Whether all rows have a name in front for which the header has no cell, as R writes them.
///
/// A header that lacks its last name looks the same, so the first column must be marked as R marks
/// it, by quotes, or in a file of tabs be the only text or count from 1.
pub(super) fn has_row_names(header: &Row, below: &[Row], dialect: Dialect) -> bool {
    let width = header.width();
    let is_one_wider = !below.is_empty() && below.iter().all(|row| row.width() == width + 1);
    if !is_one_wider || below.iter().all(|row| row.cell(width).is_empty()) {
        return false;
    }
    let is_quoted =
        (0..width).all(|at| header.is_quoted(at)) && below.iter().all(|row| row.is_quoted(0));
    let is_only_text = || (0..=width).all(|at| Column::of(below, at).is_typed() == (at > 0));
    let is_numbered = || {
        !header.cell(0).eq_ignore_ascii_case(b"id")
            && below
                .iter()
                .zip(1..)
                .all(|(row, number)| row.cell(0) == number.to_string().as_bytes())
    };
    let mut names = HashSet::new();
    (is_quoted || (dialect.delimiter == b'\t' && (is_only_text() || is_numbered())))
        && below.iter().all(|row| names.insert(row.cell(0)))
}

/// How many blank cells the rows all have past the last column. One row, or one in ten, may be at fault.
pub(super) fn surplus(rows: &[Row], width: usize) -> usize {
    let full: Vec<&Row> =
        rows.iter().filter(|row| row.width() >= width && !row.stray_quote).collect();
    let Some(usual) = commonest(full.iter().map(|row| row.width())) else { return 0 };
    let has_it =
        |row: &&&Row| row.width() >= usual && row.texts().skip(width).all(<[u8]>::is_empty);
    let faulty = full.len() - full.iter().filter(has_it).count();
    let is_lone_slip = faulty == 1 && full.len() > 3 && full.iter().all(|row| row.width() > width);
    if faulty * 10 <= full.len() || is_lone_slip { usual - width } else { 0 }
}

/// The width of a table with no header, whose first row may be as faulty as any other.
pub(super) fn width_of_data(rows: &[Row]) -> usize {
    let usual = commonest(rows.iter().filter(|row| !row.stray_quote).map(Row::width)).unwrap_or(0);
    let is_clear = rows.iter().filter(|row| row.width() == usual).count() * 4 >= rows.len() * 3;
    match rows.first().filter(|first| !is_clear && (!first.stray_quote || usual == 0)) {
        Some(first) => first.width().max(usual),
        None => usual,
    }
}

/// The least, on a tie.
pub(super) fn commonest(widths: impl Iterator<Item = usize>) -> Option<usize> {
    let mut widths: Vec<usize> = widths.collect();
    widths.sort_unstable();
    widths.chunk_by(usize::eq).rev().max_by_key(|run| run.len()).map(|run| run[0])
}
