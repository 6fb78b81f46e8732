//! Lines below or within a table that are no records: counts of rows, notes, and rules of dashes.

use skippr_schema::Key;

use super::kind::CellKind;
use super::multiline::multiline_rows;
use super::rows::{Row, rows};
use super::table::Table;

/// How a note under a published table starts, whatever else it holds.
const NOTE_LABELS: [&str; 7] =
    ["source:", "sources:", "note:", "notes:", "quelle:", "fuente:", "fonte:"];

/// What the clients of databases call rows, in their translations too.
const ROW_WORDS: &str = "row rows row(s) record records record(s) Zeile Zeilen fila filas ligne lignes \
    riga righe linha linhas строка строки строк 行";

/// Why a row is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Omission {
    Header,
    Rule,
    Comment,
    Footer,
    Total,
    /// The rows above it are no longer at hand to tell, so it becomes a dead letter.
    PossibleTotal,
}

impl Omission {
    /// The stable name in a run's summary, and the words for a person.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Omission::Header => ("repeated_header", "its header again"),
            Omission::Rule => ("rule", "a rule below its header"),
            Omission::Comment => ("comment", "a comment"),
            Omission::Footer => ("footer", "a footer"),
            Omission::Total | Omission::PossibleTotal => ("total_row", "a total row"),
        }
    }
}

/// `(2 rows)`, `(2 rows affected)` or `2 rows selected.`, as the clients of databases write.
pub(crate) fn is_row_count(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    let (is_bracketed, inner) = match line {
        [b'(', inner @ .., b')'] => (true, inner),
        _ => (false, line),
    };
    let mut words = inner.split(|&byte| byte == b' ');
    let is_count =
        words.next().is_some_and(|count| !count.is_empty() && count.iter().all(u8::is_ascii_digit));
    let is_rows =
        words.next().is_some_and(|noun| ROW_WORDS.split(' ').any(|word| word.as_bytes() == noun));
    let verb = words.next().map(|word| word.strip_suffix(b".").unwrap_or(word));
    is_count
        && is_rows
        && matches!(
            (verb, is_bracketed),
            (None, true) | (Some(b"affected" | b"selected" | b"in"), _)
        )
}

/// A line of one cell among rows of several, which is no value of the first column either.
/// With no header to say what the columns are, it may be a record with few values.
pub(super) fn is_comment(line: &[u8], table: &Table) -> bool {
    !table.dialect.headerless
        && (line.starts_with(b"# ") || (line.starts_with(b"#") && table.columns[0].is_typed()))
}

/// `--,----`, as `sqlcmd` draws it, or psql's `---+---`.
pub(super) fn is_rule(row: &Row, table: &Table) -> bool {
    let is_drawn = |cell: &[u8]| !cell.is_empty() && cell.iter().all(|byte| b"-+=".contains(byte));
    let is_long = |(cell, name): (&[u8], &Key)| cell.len() >= name.text.trim().len().max(2);
    let is_whole = row.width() == table.header.len() || row.cell(0).contains(&b'+');
    !table.dialect.headerless
        && is_whole
        && row.texts().all(is_drawn)
        && row.texts().zip(&table.header).any(is_long)
}

/// Where the notes start that `tail`, the last rows of a file, ends in.
pub(super) fn start_of_notes(tail: &[u8], table: &Table) -> Option<usize> {
    let all: Vec<Row> = rows(tail, 0, table.dialect).collect();
    let (width, first_column) = (table.header.len(), table.columns.first()?);
    let is_certain = |row: &Row| {
        let has_label =
            |label: &&str| row.cell(0).to_ascii_lowercase().starts_with(label.as_bytes());
        is_row_count(row.line())
            || (width > 1 && row.follows_blank && NOTE_LABELS.iter().any(has_label))
    };
    let may_be_note = |row: &Row| {
        let is_prose = match row.kind(0) {
            Some(CellKind::Pattern(_)) => row.cell(0).contains(&b' ') || row.is_comment(),
            Some(kind) => kind == CellKind::Words,
            None => row.width() == 1 && row.cell(0).len() > 2,
        };
        let has_no_values = row.filled == 1 || (row.width() < width && !row.has_typed_cell());
        is_certain(row) || (width > 1 && !row.stray_quote && is_prose && has_no_values)
    };
    // A last row with only a name is a record, unless something sets it apart.
    let has_single_spacing = !all.iter().skip(1).all(|row| row.follows_blank);
    let opens_notes = |row: &&Row| {
        let is_sentence = row.cell(0).contains(&b' ');
        let is_marked = row.is_comment() || row.cell(0).windows(2).any(|pair| pair == b": ");
        let is_apart = row.width() == 1 || row.follows_blank;
        // `not stated` may well be a value among numbers.
        let is_long = row.cell(0).split(|&byte| byte == b' ').count() > 2
            && !row.cell(0)[0].is_ascii_lowercase();
        let is_heading = [&b"notes"[..], b"footnotes"]
            .iter()
            .any(|heading| row.cell(0).eq_ignore_ascii_case(heading));
        let is_drawn = row.kind(0).is_none() && row.cell(0).len() > 4;
        is_certain(row)
            || (is_apart && (is_heading || is_drawn))
            || (first_column.is_typed()
                && (is_apart || (row.filled == 1 && (is_marked || is_long))))
            || (row.filled == 1 && is_marked && is_apart)
            || (row.filled == 1 && is_sentence && row.follows_blank && has_single_spacing)
    };
    // The last lines of a cell with undoubled quotes look much like notes.
    let in_cell = multiline_rows(tail, table).last().map_or(0, |row| row.span.end);
    let notes = all.iter().rev().take_while(|row| row.start >= in_cell && may_be_note(row)).count();
    all[all.len() - notes..].iter().find(opens_notes).map(|row| row.start)
}
