//! Works out a file's table from its start: `dialects` reads it, and `bounds` and `header` find the table.

use std::collections::HashMap;
use std::num::NonZeroU32;

use skippr_schema::Key;

use super::bounds::{has_row_names, is_short_record, surplus, width_of_data};
use super::dialects::{self, Proposal};
use super::header::{FirstRow, judge};
use super::rows::{Head, Row};
use super::syntax::Dialect;
use super::table::Table;
use crate::input::{Guess, ReadError, charset};
use crate::options::{Format, ReadOptions};

const QUOTED_TITLE_LETTERS: usize = 200;
/// Where rows are long, more text is read until it holds this many.
const FEWEST_ROWS: usize = 20;

pub(crate) struct Sniffed {
    pub table: Table,
    /// Where the rows start. Past the end of the text if the header has no line end.
    pub body: usize,
    /// Guesses that a person should hear of, each to follow the file's name.
    pub guesses: Vec<Guess>,
    /// More of the text would make the guesses surer.
    pub is_scant: bool,
    /// Nothing in the text shows that its first row is a header.
    pub is_header_presumed: bool,
}

/// `None` if `head` holds no whole first row yet.
pub(crate) fn sniff(
    head: Head,
    options: &ReadOptions,
    saved: Option<Dialect>,
    is_windows_1252: bool,
) -> Result<Option<Sniffed>, ReadError> {
    let (announced, start) = if options.is_sheet { (None, 0) } else { announcement(head.text) };
    let chosen = options.delimiter_char();
    let chosen = chosen.or((options.format == Some(Format::Tsv)).then_some('\t')).or(announced);
    let mut guesses = Vec::new();
    let (mut dialect, rows, verdict) = match saved {
        Some(saved) => {
            let dialect = chosen.map_or(saved, |delimiter| saved.with_delimiter(delimiter));
            (dialect, head.sample(start.max(saved.title_bytes), dialect), None)
        }
        None => guess(head, start, chosen, options, &mut guesses),
    };
    let Some((first, below)) = rows.split_first() else { return Ok(None) };
    let numbered = |place| Key::new(format!("column_{place}"));
    let (header, body, data): (Vec<Key>, _, _) = match dialect.headerless {
        true => {
            let width = dialect.width.map_or(first.width(), |width| width.get() as usize);
            ((1..=width).map(numbered).collect(), start.max(dialect.title_bytes), &rows[..])
        }
        false => (keys(head.text, first, dialect, is_windows_1252)?, first.end + 1, below),
    };
    dialect.surplus.get_or_insert_with(|| surplus(data, header.len()) as u32);
    let (table, is_scant) = (Table::new(dialect, header, data), rows.len() < FEWEST_ROWS);
    let is_header_presumed = options.header.is_none() && verdict == Some(FirstRow::PresumedHeader);
    Ok(Some(Sniffed { table, body, guesses, is_scant, is_header_presumed }))
}

/// Whether most rows are as wide as the first, and the text is no sentences, with or without a comma.
pub(crate) fn is_table(text: &[u8], options: &ReadOptions) -> bool {
    let (dialect, rows, _) =
        guess(Head { text, is_whole: true }, 0, None, options, &mut Vec::new());
    let width = rows.first().map(Row::width);
    let alike = rows.iter().filter(|row| Some(row.width()) == width).count();
    let is_prose = |width: usize| text.contains(&b' ') && width <= 1 + usize::from(dialect.spaced);
    !width.is_some_and(is_prose) && alike * 2 > rows.len()
}

/// The delimiter that a first line of `sep=;` names, and where that line ends.
fn announcement(head: &[u8]) -> (Option<char>, usize) {
    let length = head.iter().position(|byte| matches!(byte, b'\r' | b'\n')).unwrap_or(0);
    match head[..length].to_ascii_lowercase()[..] {
        [b's', b'e', b'p', b'=', delimiter @ ..0x80]
        | [b'"', b's', b'e', b'p', b'=', delimiter @ ..0x80, b'"'] => {
            (Some(delimiter.into()), length + 1)
        }
        _ => (None, 0),
    }
}

fn keys(
    text: &[u8],
    header: &Row,
    dialect: Dialect,
    is_windows_1252: bool,
) -> Result<Vec<Key>, ReadError> {
    let refuse =
        |cause: &str, fix: &str| ReadError::Refused { cause: cause.into(), fix: fix.into() };
    if header.stray_quote {
        return Err(refuse(
            "a quote in its header is not closed",
            "correct the header, or set `quote`",
        ));
    }
    let mut uses: HashMap<String, u32> = HashMap::new();
    let key = |(index, name): (usize, Vec<u8>)| {
        let name = if is_windows_1252 { charset::from_windows_1252(&name) } else { name };
        let mut text = String::from_utf8(name).map_err(|_| {
            refuse(
                "its header is not valid in the file's encoding",
                "correct the header, or set `encoding`",
            )
        })?;
        if text.trim().is_empty() {
            text = format!("column_{}", index + 1);
        }
        let repeat = *uses.entry(text.clone()).and_modify(|count| *count += 1).or_default();
        Ok(Key { text, repeat })
    };
    let names = header.cells.iter().map(|cell| cell.value(text, &mut Vec::new()).to_vec());
    dialect.has_row_names.then(Vec::new).into_iter().chain(names).enumerate().map(key).collect()
}

/// The dialect, the first rows of its table, and the verdict on the first of them if it heads the others.
fn guess<'a>(
    head: Head<'a>,
    mut start: usize,
    delimiter: Option<char>,
    options: &ReadOptions,
    guesses: &mut Vec<Guess>,
) -> (Dialect, Vec<Row<'a>>, Option<FirstRow>) {
    let (text, base) = (head.text, dialects::base(&head.text[start..], options));
    for _ in 0..options.skip_rows.unwrap_or(0).min(text.len()) {
        let end = base.line_end(text, start);
        start = text.len().min(end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 });
    }
    let Proposal { dialect, mut rows, titles, .. } =
        dialects::choose(head, start, base, delimiter, options);
    let mut dialect = Dialect { title_bytes: start, ..dialect };
    let is_record = options.header.is_none() && is_short_record(&rows[..titles], &rows[titles..]);
    if is_record || (titles > 0 && options.header == Some(false)) {
        guesses.extend(is_record.then(no_header));
        // With no header to mark where the table starts, these may be rows with few values.
        let width = rows[..=titles].iter().map(Row::width).max().and_then(stored_width);
        return (Dialect { headerless: true, width, ..dialect }, rows, None);
    }
    if titles > 0 {
        guesses.push(Guess { kind: "title", warning: title_warning(&rows[..titles], options) });
        rows.drain(..titles);
        dialect.title_bytes = rows[0].start;
    }
    let Some((first, below)) = rows.split_first() else { return (dialect, rows, None) };
    if options.header != Some(false) && has_row_names(first, below, dialect) {
        let warning = "has no header cell for its first column, so that is column_1".into();
        guesses.push(Guess { kind: "row_names", warning });
        return (Dialect { has_row_names: true, ..dialect }, rows, None);
    }
    let verdict = judge(first, below);
    if verdict == FirstRow::Series && options.header.is_none() {
        let warning =
            "has numbers in its first row, which were taken for names (header overrides this)"
                .into();
        guesses.push(Guess { kind: "header_of_numbers", warning });
    }
    if options.header.unwrap_or(verdict != FirstRow::Data) {
        return (dialect, rows, Some(verdict));
    }
    guesses.extend(options.header.is_none().then(no_header));
    let width =
        Some(width_of_data(&rows)).filter(|&width| width != first.width()).and_then(stored_width);
    (Dialect { headerless: true, width, ..dialect }, rows, None)
}

fn no_header() -> Guess {
    let warning = "seems to have no header, so its columns are numbered (header overrides this)";
    Guess { kind: "no_header", warning: warning.into() }
}

fn stored_width(width: usize) -> Option<NonZeroU32> {
    NonZeroU32::new(width.try_into().ok()?)
}

fn title_warning(titles: &[Row], options: &ReadOptions) -> String {
    let text = |row: &Row| {
        let filled = row.texts().filter(|cell| !cell.is_empty()).collect::<Vec<_>>().join(&b' ');
        String::from_utf8_lossy(&charset::readable(&filled)).into_owned()
    };
    let title = if options.may_quote_input() {
        let whole = titles.iter().map(text).collect::<Vec<_>>().join(" / ");
        format!("\"{}\"", whole.chars().take(QUOTED_TITLE_LETTERS).collect::<String>())
    } else {
        format!("{} of its rows", titles.len())
    };
    format!("starts with a title, which was skipped: {title} (skip_rows overrides this)")
}
