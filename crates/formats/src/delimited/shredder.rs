//! Parses delimited rows into cells.

use super::sniff::Table;
use crate::options::Limits;
use crate::reject::Reason;
use crate::shred::{Cell, Detail, MAX_RECORDS, Node, ROOT, Shred, Token, Vetting};

pub(crate) fn shred(text: &[u8], table: &Table, limits: &Limits) -> Vec<Shred> {
    let vetting = Vetting::new(text, limits);
    let too_wide = table.header.len() > limits.columns;
    let too_wide = too_wide.then_some(Reason::TooManyColumns(limits.columns));
    let mut shreds = Vec::new();
    let mut at = 0;
    while at < text.len() {
        let mut shred = with_columns(table);
        while at < text.len() && shred.records() < MAX_RECORDS {
            let row = read_row(text, at, table, &mut shred.nodes[ROOT + 1..]);
            let span = at..row.end - usize::from(row.end > at && text[row.end - 1] == b'\r');
            at = row.end + 1;
            if row.is_empty {
                shred.roll_back(span.start);
            } else if let Some(reason) =
                vetting.objection(span.clone()).or(row.fault).or_else(|| too_wide.clone())
            {
                shred.reject(span, reason);
            } else {
                shred.short_rows += usize::from(row.cells < table.header.len());
                let padding = Cell::new(span.end..span.end, Token::Null, Detail::Plain);
                shred
                    .nodes
                    .iter_mut()
                    .skip(1 + row.cells)
                    .for_each(|node| node.cells.push(padding));
                shred.nodes[ROOT].cells.push(Cell::new(span, Token::Object, Detail::Plain));
            }
        }
        shreds.push(shred);
    }
    shreds
}

fn with_columns(table: &Table) -> Shred {
    let mut shred = Shred::new();
    let columns = table.header.iter().zip(1..).map(|(key, place)| Node::new(key.clone(), place));
    shred.nodes.extend(columns);
    shred.nodes[ROOT].members = (ROOT + 1..shred.nodes.len()).collect();
    shred
}

struct Row {
    end: usize,
    cells: usize,
    is_empty: bool,
    fault: Option<Reason>,
}

#[inline]
fn read_row(text: &[u8], at: usize, table: &Table, columns: &mut [Node]) -> Row {
    let (mut cells, mut filled, mut surplus) = (0, false, false);
    let parsed = table.dialect.row(text, at, |cell| {
        filled |= cell.start != cell.end;
        match columns.get_mut(cells) {
            Some(column) => column.cells.push(cell),
            None => surplus |= cell.start != cell.end,
        }
        cells += 1;
    });
    let (Ok(end) | Err(end)) = parsed;
    let fault = match parsed {
        Err(_) => Some(Reason::StrayQuote),
        Ok(_) => surplus.then_some(Reason::SurplusCells { header: columns.len() }),
    };
    // In a table of one column, `""` is the only way to write a row of empty text.
    let is_value = columns.len() == 1 && cells == 1 && text[at] == b'"';
    let is_blank = !filled || (cells == 1 && text[at..end].trim_ascii().is_empty());
    Row { end, cells, is_empty: is_blank && !is_value && fault.is_none(), fault }
}
