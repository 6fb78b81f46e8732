//! Rewrites a row that has stray quotes.

use super::escaped::{Escape, is_well_escaped};
use super::rows::Row;
use super::syntax::Dialect;
use super::table::Table;

pub(super) fn repair(row: &[u8], table: &Table) -> Option<Vec<u8>> {
    let text = str::from_utf8(row).ok()?;
    from_backslashes(row, table).or_else(|| quote_again(text, table).map(String::into_bytes))
}

/// For a file whose first `\"` comes too late for the sample to show that it escapes so.
pub(super) fn from_backslashes(text: &[u8], table: &Table) -> Option<Vec<u8>> {
    let dialect = Dialect { escape: Escape::InQuotes, ..table.dialect };
    let (row, quote) = (Row::at(text, 0, dialect), dialect.quote);
    let is_escaped =
        |at| !row.is_quoted(at) || is_well_escaped(row.raw(at), dialect.escaped_detail());
    let is_whole = !row.stray_quote && row.end == text.len() && row.width() == table.most_cells();
    (table.dialect.escape == Escape::Nowhere && is_whole && (0..row.width()).all(is_escaped))
        .then_some(())?;
    let (mut repaired, mut copied) = (Vec::new(), 0);
    for cell in row.cells.iter().filter(|cell| cell.detail == dialect.escaped_detail()) {
        repaired.extend_from_slice(&text[copied..cell.start as usize]);
        for &byte in cell.value(text, &mut Vec::new()) {
            repaired.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == quote)));
        }
        copied = cell.end as usize;
    }
    Some([&repaired, &text[copied..]].concat())
}

/// Only a reading that gives the row exactly the header's cells is believed.
fn quote_again(mut rest: &str, table: &Table) -> Option<String> {
    let (quote, delimiter) = (table.dialect.quote as char, table.dialect.delimiter_char());
    let (single, doubled) = (quote.to_string(), format!("{quote}{quote}"));
    let (escaped, mut cells) = (format!("\\{quote}"), Vec::new());
    loop {
        let plain = rest.find(delimiter).unwrap_or(rest.len());
        let has_line_break = rest[..plain].bytes().any(|byte| table.dialect.ends_row(byte));
        let closes = |&(at, _): &(usize, &str)| {
            at > 0
                && !rest[..at].ends_with('\\')
                && rest[at + 1..].chars().next().is_none_or(|next| next == delimiter)
        };
        let (cell, length) = match rest.match_indices(quote).find(closes) {
            // Only within quotes does a row go on past a line break.
            _ if !rest.starts_with(quote) && has_line_break => return None,
            _ if !rest.starts_with(quote) => (rest[..plain].replace(quote, &doubled), plain),
            // `"5" nail`: the quotes are part of a cell that is not quoted.
            _ if rest[..plain].matches(quote).count() == 2
                && !rest[..plain].ends_with(quote)
                && !rest[..plain].contains('\\')
                && !has_line_break =>
            {
                (rest[..plain].replace(quote, &doubled), plain)
            }
            Some((at, _)) => {
                let parts = rest[1..at].split(&escaped).map(|part| part.replace(&doubled, &single));
                let inner = parts.collect::<Vec<_>>().join(&single);
                // With a quote left open at the line's end, the cell may go on below.
                if at + 1 == rest.len()
                    && inner.matches(quote).count() % 2 == 1
                    && inner.contains(&format!(" {quote}"))
                {
                    return None;
                }
                (inner.replace(quote, &doubled), at + 1)
            }
            None => return None,
        };
        cells.push(if length == 0 { String::new() } else { format!("{quote}{cell}{quote}") });
        let Some(after) = rest[length..].strip_prefix(delimiter) else { break };
        rest = after.strip_prefix(' ').filter(|_| table.dialect.spaced).unwrap_or(after);
    }
    (cells.len() == table.most_cells()).then(|| cells.join(&delimiter.to_string()))
}
