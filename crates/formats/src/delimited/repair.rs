//! Rewrites a row that has stray quotes or the wrong encoding.

use super::sniff::Table;
use crate::repair::{Kinds, Repair, from_windows_1252};

pub(super) fn repair(row: &[u8], table: &Table, has_stray_quote: bool) -> Option<(Vec<u8>, Kinds)> {
    let mut kinds = Kinds::new();
    let mut text = String::from_utf8(row.into()).ok().or_else(|| {
        kinds.insert(Repair::Encoding);
        from_windows_1252(row)
    })?;
    if has_stray_quote {
        kinds.insert(Repair::StrayQuote);
        text = quote_again(&text, table)?;
    }
    Some((text.into_bytes(), kinds))
}

/// Only a reading that gives the row exactly the header's cells is believed.
fn quote_again(mut rest: &str, table: &Table) -> Option<String> {
    let (quote, delimiter) = (table.dialect.quote as char, table.dialect.delimiter as char);
    let (single, doubled) = (quote.to_string(), format!("{quote}{quote}"));
    let mut cells = Vec::new();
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
                let inner =
                    rest[1..at].replace(&format!("\\{quote}"), &single).replace(&doubled, &single);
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
    (cells.len() == table.header.len()).then(|| cells.join(&delimiter.to_string()))
}
