//! Works out a file's dialect and header from its start.

use std::collections::HashMap;

use skippr_schema::Key;

use super::syntax::Dialect;
use crate::input::ReadError;
use crate::options::{Format, ReadOptions};
use crate::shred::Cell;

/// On a tie the last wins: text and numbers hold commas far more often than the others.
const DELIMITERS: [u8; 4] = [b',', b'|', b';', b'\t'];
const SAMPLE_ROWS: usize = 100;

#[derive(Debug)]
pub(crate) struct Table {
    pub dialect: Dialect,
    pub header: Vec<Key>,
}

impl Table {
    /// Whether a whole row comes soon after an unclosed quote, so that the quote was a slip.
    pub fn row_follows(&self, from_quote: &[u8]) -> bool {
        let next = self.dialect.line_end(from_quote, 0) + 1;
        let mut rows = rows(from_quote, next, self.dialect).enumerate();
        rows.any(|(index, row)| row.cells.len() == self.header.len() || index == SAMPLE_ROWS)
    }
}

/// The table, and where its header ends. `None` if `head` holds no whole header yet.
pub(crate) fn sniff(
    head: &[u8],
    is_whole: bool,
    options: &ReadOptions,
    saved: Option<Dialect>,
) -> Result<Option<(Table, usize)>, ReadError> {
    let (announced, start) = match head {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, b'\r' | b'\n', ..] => {
            (Some(*delimiter), 6)
        }
        _ => (None, 0),
    };
    let chosen = options.delimiter.map(|delimiter| delimiter.byte());
    let chosen = chosen.or((options.format == Some(Format::Tsv)).then_some(b'\t')).or(announced);
    let dialect = saved
        .filter(|saved| chosen.is_none_or(|delimiter| delimiter == saved.delimiter))
        .unwrap_or_else(|| guess(&head[start..], chosen));
    let Some(header) = rows(head, start, dialect).next() else { return Ok(None) };
    if header.end == head.len() && !is_whole {
        return Ok(None);
    }
    let refuse =
        |cause: &str, fix: &str| ReadError::Refused { cause: cause.into(), fix: fix.into() };
    if header.stray_quote {
        return Err(refuse("a quote in its header is not closed", "correct the header"));
    }
    if std::str::from_utf8(&head[..header.end]).is_err() {
        return Err(refuse("its header is neither UTF-8 nor UTF-16", "save the file as UTF-8"));
    }
    Ok(Some((Table { dialect, header: keys(head, &header.cells) }, header.end)))
}

fn keys(head: &[u8], cells: &[Cell]) -> Vec<Key> {
    let mut uses: HashMap<String, u32> = HashMap::new();
    let key = |(index, cell): (usize, &Cell)| {
        let mut text = String::from_utf8_lossy(cell.value(head, &mut Vec::new())).into_owned();
        if text.trim().is_empty() {
            text = format!("column_{}", index + 1);
        }
        let repeat = *uses.entry(text.clone()).and_modify(|count| *count += 1).or_default();
        Key { text, repeat }
    };
    cells.iter().enumerate().map(key).collect()
}

struct Row {
    cells: Vec<Cell>,
    end: usize,
    stray_quote: bool,
}

/// The rows that are not empty.
fn rows(text: &[u8], mut at: usize, dialect: Dialect) -> impl Iterator<Item = Row> {
    let all = std::iter::from_fn(move || {
        let mut cells = Vec::new();
        let parsed = (at < text.len()).then(|| dialect.row(text, at, |cell| cells.push(cell)))?;
        let (Ok(end) | Err(end)) = parsed;
        at = end + 1;
        Some(Row { cells, end, stray_quote: parsed.is_err() })
    });
    all.filter(|row| row.stray_quote || row.cells.iter().any(|cell| !cell.span().is_empty()))
}

fn guess(head: &[u8], delimiter: Option<u8>) -> Dialect {
    let return_ends_row = returns_end_rows(head);
    let dialect_for = |delimiter| {
        let spaced = Dialect { delimiter, spaced: true, return_ends_row };
        Dialect { spaced: is_spaced(head, spaced), ..spaced }
    };
    let scores =
        DELIMITERS.into_iter().map(|delimiter| (delimiter, score(head, dialect_for(delimiter))));
    let best = || {
        scores.filter(|(_, score)| score.1 > 1).max_by_key(|&(_, score)| score).map(|best| best.0)
    };
    dialect_for(delimiter.or_else(best).unwrap_or(b','))
}

/// Whether the first line end outside quotes is a carriage return on its own.
fn returns_end_rows(head: &[u8]) -> bool {
    let mut quoted = false;
    let first = head.iter().position(|&byte| {
        quoted ^= byte == b'"';
        !quoted && matches!(byte, b'\r' | b'\n')
    });
    first.is_some_and(|at| head[at..].iter().find(|&&b| b != b'\r').is_some_and(|&b| b != b'\n'))
}

/// Whether a space follows every delimiter of the header.
fn is_spaced(head: &[u8], spaced: Dialect) -> bool {
    rows(head, 0, spaced).next().is_some_and(|header| {
        let after_space = |cell: &Cell| {
            let before = &head[..cell.start as usize];
            before.strip_suffix(b"\"").unwrap_or(before).ends_with(b" ")
        };
        header.cells.len() > 1 && header.cells[1..].iter().all(after_space)
    })
}

/// The right delimiter splits the header, and splits the other rows the same way.
fn score(head: &[u8], dialect: Dialect) -> (usize, usize) {
    let width = |row: Row| if row.stray_quote { 0 } else { row.cells.len() };
    let mut widths = rows(head, 0, dialect).take(SAMPLE_ROWS).map(width);
    let header = widths.next().unwrap_or(0);
    (widths.filter(|&width| width == header).count(), header)
}
