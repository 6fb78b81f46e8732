//! Works out a file's dialect, title rows and header from its start.

use std::collections::HashMap;
use std::num::NonZeroU32;

use skippr_schema::Key;

use super::header::{has_header, title_rows};
use super::syntax::{Dialect, NO_BYTE};
use crate::cell::Cell;
use crate::input::{Guess, ReadError};
use crate::options::{Format, ReadOptions};
use crate::repair::from_windows_1252;

const DELIMITERS: [u8; 4] = [b',', b'|', b';', b'\t'];
const SAMPLE_ROWS: usize = 100;
const QUOTED_TITLE_LETTERS: usize = 200;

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

pub(crate) struct Sniffed {
    pub table: Table,
    /// Where the rows start. Past the end of the text if the header has no line end.
    pub body: usize,
    /// Guesses that a person should hear of, each to follow the file's name.
    pub guesses: Vec<Guess>,
}

/// `None` if `head` holds no whole first row yet.
pub(crate) fn sniff(
    head: &[u8],
    is_whole: bool,
    options: &ReadOptions,
    saved: Option<Dialect>,
) -> Result<Option<Sniffed>, ReadError> {
    let (announced, start) = announcement(head);
    let chosen = options.delimiter.map(|delimiter| delimiter.byte());
    let chosen = chosen.or((options.format == Some(Format::Tsv)).then_some(b'\t')).or(announced);
    let mut guesses = Vec::new();
    let dialect = match saved {
        Some(saved) => Dialect { delimiter: chosen.unwrap_or(saved.delimiter), ..saved },
        None => guess(head, start, chosen, options, &mut guesses),
    };
    let start = start.max(dialect.title_bytes);
    let Some(first) = rows(head, start, dialect).next() else { return Ok(None) };
    if first.end == head.len() && !is_whole {
        return Ok(None);
    }
    let (header, body) = match dialect.headerless {
        true => {
            let width = dialect.width.map_or(first.cells.len(), |width| width.get() as usize);
            ((1..=width).map(|place| Key::new(format!("column_{place}"))).collect(), start)
        }
        false => (keys(head, &first)?, first.end + 1),
    };
    let table = Table { dialect, header };
    // A file that was read before is checked only if it has new rows, and a header only once it is whole.
    if saved.is_none() && body <= head.len() {
        options.check_header(&table)?;
    }
    Ok(Some(Sniffed { table, body, guesses }))
}

/// Whether most rows are as wide as the first, and the text is no sentences, with or without a comma.
pub(crate) fn is_table(text: &[u8], options: &ReadOptions) -> bool {
    let dialect = guess(text, 0, None, options, &mut Vec::new());
    let widths: Vec<_> =
        rows(text, dialect.title_bytes, dialect).map(|row| row.cells.len()).collect();
    let alike = widths.iter().filter(|&width| Some(width) == widths.first()).count();
    let is_prose =
        |&width: &usize| text.contains(&b' ') && width <= 1 + usize::from(dialect.spaced);
    !widths.first().is_some_and(is_prose) && alike * 2 > widths.len()
}

/// The delimiter that a first line of `sep=;` names, and where that line ends.
fn announcement(head: &[u8]) -> (Option<u8>, usize) {
    let length = head.iter().position(|byte| matches!(byte, b'\r' | b'\n')).unwrap_or(0);
    match head[..length].to_ascii_lowercase()[..] {
        [b's', b'e', b'p', b'=', delimiter] | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => {
            (Some(delimiter), length + 1)
        }
        _ => (None, 0),
    }
}

fn decode(bytes: &[u8]) -> Option<String> {
    String::from_utf8(bytes.into()).ok().or_else(|| from_windows_1252(bytes))
}

fn keys(head: &[u8], header: &Row) -> Result<Vec<Key>, ReadError> {
    let refuse =
        |cause: &str, fix: &str| ReadError::Refused { cause: cause.into(), fix: fix.into() };
    if header.stray_quote {
        return Err(refuse(
            "a quote in its header is not closed",
            "correct the header, or set `quote`",
        ));
    }
    let mut uses: HashMap<String, u32> = HashMap::new();
    let key = |(index, cell): (usize, &Cell)| {
        let mut text = decode(cell.value(head, &mut Vec::new())).ok_or_else(|| {
            refuse("its header is in an unknown encoding", "name it with `encoding`")
        })?;
        if text.trim().is_empty() {
            text = format!("column_{}", index + 1);
        }
        let repeat = *uses.entry(text.clone()).and_modify(|count| *count += 1).or_default();
        Ok(Key { text, repeat })
    };
    header.cells.iter().enumerate().map(key).collect()
}

pub(super) struct Row {
    pub cells: Vec<Cell>,
    pub start: usize,
    pub end: usize,
    pub stray_quote: bool,
}

/// The rows that are not empty.
fn rows(text: &[u8], mut at: usize, dialect: Dialect) -> impl Iterator<Item = Row> {
    let all = std::iter::from_fn(move || {
        let (mut cells, start) = (Vec::new(), at);
        let parsed = (at < text.len()).then(|| dialect.row(text, at, |cell| cells.push(cell)))?;
        let (Ok(end) | Err(end)) = parsed;
        at = end + 1;
        Some(Row { cells, start, end, stray_quote: parsed.is_err() })
    });
    all.filter(|row| {
        row.stray_quote || row.cells.iter().any(|cell| !text[cell.span()].trim_ascii().is_empty())
    })
}

fn guess(
    head: &[u8],
    mut start: usize,
    delimiter: Option<u8>,
    options: &ReadOptions,
    guesses: &mut Vec<Guess>,
) -> Dialect {
    let quote = options.quote.map_or_else(|| guess_quote(&head[start..]), |quote| quote.byte());
    let base = Dialect { quote, return_ends_row: returns_end_rows(head), ..Dialect::default() };
    for _ in 0..options.skip_rows.unwrap_or(0).min(head.len()) {
        let end = base.line_end(head, start);
        start = head.len().min(end + if head[end..].starts_with(b"\r\n") { 2 } else { 1 });
    }
    let sample =
        |dialect: Dialect| rows(head, start, dialect).take(SAMPLE_ROWS).collect::<Vec<Row>>();
    let split_by = |delimiter: u8| {
        let spaced = Dialect { delimiter, spaced: true, ..base };
        Dialect { spaced: is_spaced(head, &sample(spaced)), ..spaced }
    };
    let scored = DELIMITERS.into_iter().filter_map(|own| {
        let dialect = split_by(own);
        Some((score(&sample(dialect), dialect)?, own))
    });
    let best = || scored.max_by_key(|&(score, _)| score).map(|(_, delimiter)| delimiter);
    let dialect = split_by(delimiter.or_else(best).unwrap_or(NO_BYTE));

    let sample = sample(dialect);
    let titles = if options.skip_rows.is_some() { 0 } else { title_rows(head, &sample) };
    if titles == 0
        && delimiter.is_none()
        && dialect.delimiter != NO_BYTE
        && sample.first().is_some_and(|row| row.cells.len() == 1)
    {
        // What looked like a title is the header of a single column.
        return guess(
            head,
            start,
            Some(NO_BYTE),
            &ReadOptions { skip_rows: Some(0), ..options.clone() },
            guesses,
        );
    }
    if titles > 0 && options.header == Some(false) {
        // With no header to mark where the table starts, these may be rows with few values.
        let widest = sample[..=titles].iter().map(|row| row.cells.len()).max();
        let width = widest.and_then(|width| NonZeroU32::new(width.try_into().ok()?));
        return Dialect { title_bytes: start, headerless: true, width, ..dialect };
    }
    if titles > 0 {
        let warning = title_warning(head, &sample[..titles], options);
        guesses.push(Guess { kind: "title", warning });
        start = sample[titles].start;
    }
    let headerless = !options.header.unwrap_or_else(|| has_header(head, &sample[titles..]));
    if headerless && options.header.is_none() {
        let warning =
            "seems to have no header, so its columns are numbered (header overrides this)".into();
        guesses.push(Guess { kind: "no_header", warning });
    }
    Dialect { title_bytes: start, headerless, ..dialect }
}

fn title_warning(head: &[u8], titles: &[Row], options: &ReadOptions) -> String {
    let text = |row: &Row| {
        let filled =
            row.cells.iter().map(|cell| &head[cell.span()]).filter(|cell| !cell.is_empty());
        filled.filter_map(decode).collect::<Vec<_>>().join(" ")
    };
    let title = if options.may_quote_input() {
        let whole = titles.iter().map(text).collect::<Vec<_>>().join(" / ");
        format!("\"{}\"", whole.chars().take(QUOTED_TITLE_LETTERS).collect::<String>())
    } else {
        format!("{} of its rows", titles.len())
    };
    format!("starts with a title, which was skipped: {title} (skip_rows overrides this)")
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

/// Whether a space follows every delimiter of the first row that has any.
fn is_spaced(head: &[u8], sample: &[Row]) -> bool {
    let after_space =
        |cell: &Cell| matches!(head[..cell.start as usize], [.., b' '] | [.., b' ', b'"' | b'\'']);
    let widest = sample.iter().rev().max_by_key(|row| row.cells.len());
    let first = sample
        .iter()
        .find(|row| widest.is_some_and(|widest| row.cells.len() * 2 > widest.cells.len()));
    first.is_some_and(|row| row.cells.len() > 1 && row.cells[1..].iter().all(after_space))
}

/// The right delimiter splits most rows the same way. `None` if this one does not make a table.
fn score(sample: &[Row], dialect: Dialect) -> Option<(usize, bool, usize)> {
    let widths: Vec<usize> =
        sample.iter().map(|row| if row.stray_quote { 0 } else { row.cells.len() }).collect();
    let share = |width: usize| widths.iter().filter(|&&other| other == width).count();
    let width =
        widths.iter().copied().filter(|&width| width > 1).max_by_key(|&width| share(width))?;
    let splits_first = widths[0] > 1;
    // Under a one-word header, `Smith, Jo` is one cell, however many rows are like it.
    let is_prose = dialect.spaced && dialect.delimiter == b',' && width == 2;
    let under_title = share(width) >= 2 && share(width) * 2 >= widths.len() && !is_prose;
    let within_header = widths.iter().filter(|&&own| 1 < own && own <= widths[0]).count();
    // Text and numbers hold commas far more often than the other delimiters, so a comma loses a tie.
    (splits_first || under_title).then_some((
        share(width).max(within_header),
        dialect.delimiter != b',',
        width,
    ))
}
