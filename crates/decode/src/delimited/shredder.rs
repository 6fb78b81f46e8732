//! Parses delimited rows into cells.

use std::ops::Range;

use super::footer::{Omission, is_comment, is_row_count};
use super::multiline::{MultilineRow, multiline_rows};
use super::plain::PlainRows;
use super::repair::{from_backslashes, repair};
use super::sheet;
use super::syntax::is_filler;
use super::table::Table;
use crate::cell::{Cell, Detail, Token};
use crate::options::Limits;
use crate::reject::Reason;
use crate::repair::{Patched, Repair};
use crate::shred::{Node, ROOT, Shred, ShredSize, Vetting, most_records};

/// With `patched`, broken rows are repaired into it. `omitted` are the rows that the reader has marked.
pub(crate) fn shred(
    text: &[u8],
    table: &Table,
    omitted: &[(Range<usize>, Omission)],
    size: ShredSize,
    limits: &Limits,
    mut patched: Option<&mut Patched>,
) -> Vec<Shred> {
    // Most texts have no faulty row, and so need no search for the rows that span lines by mistake.
    let mut multiline = None;
    loop {
        if let Some(all) =
            try_to_shred(text, table, omitted, size, limits, patched.as_deref_mut(), &mut multiline)
        {
            return all;
        }
    }
}

/// Fills `multiline` at the first faulty row, before anything is repaired. If it finds any such
/// row, it returns `None` and must be called again, since that may have begun further up.
fn try_to_shred(
    text: &[u8],
    table: &Table,
    mut omitted: &[(Range<usize>, Omission)],
    size: ShredSize,
    limits: &Limits,
    mut patched: Option<&mut Patched>,
    multiline: &mut Option<Vec<MultilineRow>>,
) -> Option<Vec<Shred>> {
    let vetting = Vetting::new(text, limits);
    let (is_sheet, repairs) = (table.dialect.is_sheet, patched.is_some());
    let too_wide = table.header.len() > limits.columns;
    let too_wide = too_wide.then_some(Reason::TooManyColumns(limits.columns));
    let (mut shreds, mut at, mut shift) = (Vec::new(), 0, 0);
    let mut plain = (too_wide.is_none() && vetting.passes_all() && omitted.is_empty())
        .then(|| PlainRows::of(text, table))
        .flatten();
    let count_lines = || memchr::memchr_iter(b'\n', text).count();
    let lines = plain.as_ref().map_or_else(count_lines, PlainRows::estimate) + 1;
    // A text holds no more cells than bytes, so its shreds together reserve no more.
    let mut unreserved_rows = lines.min(text.len() / table.header.len().max(1));
    let most_rows =
        if size == ShredSize::Buildable { most_records(table.header.len()) } else { usize::MAX };
    while at < text.len() {
        let rows = unreserved_rows.min(most_rows);
        unreserved_rows -= rows;
        let mut shred = with_columns(table, rows);
        while at < text.len() && shred.records() < most_rows {
            if let Some(plain) = &mut plain {
                at = plain.take(at, most_rows - shred.records(), shift, &mut shred);
                if at == text.len() || shred.records() == most_rows {
                    break;
                }
            }
            let row =
                match multiline.as_mut().and_then(|rows| rows.pop_if(|row| row.span.start == at)) {
                    Some(lines) => Row::of_lines(text, &lines),
                    None => Row::read(text, at, shift, table, &mut shred),
                };
            let (span, start) = (row.span.clone(), at.wrapping_add(shift));
            at = row.next;
            omitted = &omitted[omitted.partition_point(|(marked, _)| marked.start < span.start)..];
            let marked = omitted.first().filter(|(marked, _)| marked.start == span.start);
            if let Some(omission) = marked.map(|mark| mark.1).or_else(|| row.omission(text, table))
            {
                shred.roll_back(start);
                shred.omit(span, omission);
                continue;
            }
            let objection = || {
                vetting
                    .objection(span.clone())
                    .or(row.fault.clone())
                    .or_else(|| row.moved_values(text, table))
                    .or_else(|| is_sheet.then(|| sheet::objection(text, start, &shred, repairs))?)
            };
            let objection = too_wide.clone().or_else(objection);
            let is_faulty =
                objection.is_some() || (row.cells < table.header.len() && !row.is_empty);
            if is_faulty && multiline.is_none() && !is_sheet {
                let last_first = multiline_rows(text, table).into_iter().rev().collect();
                if !multiline.insert(last_first).is_empty() {
                    return None;
                }
            }
            match objection {
                _ if row.is_empty => shred.roll_back(start),
                None => row.keep(shift, table, &mut shred),
                Some(reason) => {
                    shred.roll_back(start);
                    let is_repairable = row.is_one_row
                        && !is_sheet
                        && matches!(reason, Reason::StrayQuote | Reason::SurplusCells { .. });
                    let mend = |patched: &mut Patched| row.mend(text, table, &mut shred, patched);
                    match patched.as_deref_mut().filter(|_| is_repairable).and_then(mend) {
                        Some(new_shift) => shift = new_shift,
                        None => shred.reject(span, reason),
                    }
                }
            }
        }
        if is_sheet {
            sheet::restore_types(text, &mut shred);
        }
        if shreds.iter().any(|earlier: &Shred| !earlier.nodes[ROOT].cells.is_empty()) {
            drop_unreached_columns(&mut shred);
        }
        shreds.push(shred);
    }
    Some(shreds)
}

/// Short rows under a wide header make many shreds of little text, and one is enough to show the
/// columns that no row reaches.
fn drop_unreached_columns(shred: &mut Shred) {
    if !shred.repairs.contains_key(&Repair::ShortRow) {
        return;
    }
    let is_padding = |node: &Node| matches!(node.cells[..], [only] if only.is_null());
    let unreached = shred.nodes[ROOT + 2..].iter().rev().take_while(|node| is_padding(node));
    let nodes = shred.nodes.len() - unreached.count();
    shred.nodes.truncate(nodes);
    shred.nodes.shrink_to_fit();
    shred.nodes[ROOT].members = (ROOT + 1..nodes).collect();
}

fn with_columns(table: &Table, rows: usize) -> Shred {
    let mut shred = Shred::default();
    let columns = table.header.iter().zip(1..).map(|(key, place)| Node::new(key.clone(), place));
    shred.nodes.extend(columns);
    shred.nodes.iter_mut().for_each(|node| node.cells.reserve_exact(rows));
    shred.nodes[ROOT].members = (ROOT + 1..shred.nodes.len()).collect();
    shred.provenance.layout = Some(table.layout);
    shred
}

struct Row {
    span: Range<usize>,
    next: usize,
    cells: usize,
    is_empty: bool,
    /// False for lines that may be several.
    is_one_row: bool,
    fault: Option<Reason>,
}

impl Row {
    /// Adds the row's cells to their columns, moved by `shift`.
    #[inline(always)]
    fn read(text: &[u8], at: usize, shift: usize, table: &Table, shred: &mut Shred) -> Self {
        let columns = &mut shred.nodes[ROOT + 1..];
        let (mut cells, mut filled, mut surplus) = (0, false, false);
        let parsed = table.dialect.row(text, at, |cell| {
            filled |= cell.start != cell.end;
            match columns.get_mut(cells) {
                Some(column) => column.cells.push(cell.shifted(shift)),
                None => surplus |= !text[cell.span()].trim_ascii().is_empty(),
            }
            cells += 1;
        });
        let (Ok(end) | Err(end)) = parsed;
        let fault = match parsed {
            Err(_) => Some(Reason::StrayQuote),
            // With a delimiter too many, values have moved even if the last cell is empty.
            Ok(_) => (surplus || (filled && cells > table.most_cells()))
                .then_some(Reason::SurplusCells { header: columns.len() }),
        };
        // In a table of one column, `""` is the only way to write a row of empty text.
        let is_value = columns.len() == 1 && cells == 1 && text[at] == table.dialect.quote;
        let is_blank = !filled || (cells == 1 && text[at..end].iter().all(is_filler));
        let span = at..end - usize::from(end > at && text[end - 1] == b'\r');
        Self {
            span,
            next: end + 1,
            cells,
            is_empty: is_blank && !is_value && fault.is_none(),
            is_one_row: true,
            fault,
        }
    }

    #[inline(always)]
    fn omission(&self, text: &[u8], table: &Table) -> Option<Omission> {
        if self.is_empty {
            None
        } else if table.repeats_header(&text[self.span.start..]) {
            Some(Omission::Header)
        } else if self.cells == 1 && table.header.len() > 1 {
            let line = &text[self.span.clone()];
            let comment = is_comment(line, table).then_some(Omission::Comment);
            comment.or(is_row_count(line).then_some(Omission::Footer))
        } else {
            None
        }
    }

    #[inline(always)]
    fn moved_values(&self, text: &[u8], table: &Table) -> Option<Reason> {
        let is_short = self.cells < table.header.len() && !self.is_empty;
        (is_short && table.has_moved_values(&text[self.span.clone()]))
            .then_some(Reason::MissingCells)
    }

    #[cold]
    fn of_lines(text: &[u8], lines: &MultilineRow) -> Self {
        let Range { start, end } = lines.span;
        Self {
            span: start..end - usize::from(text[end - 1] == b'\r'),
            next: end + 1,
            cells: 0,
            is_empty: false,
            is_one_row: lines.is_certain,
            fault: Some(Reason::StrayQuote),
        }
    }

    #[inline(always)]
    fn keep(&self, shift: usize, table: &Table, shred: &mut Shred) {
        if self.cells < table.header.len() {
            let padding = Cell::new(self.span.end..self.span.end, Token::Null, Detail::Plain);
            // One null shows that a column exists. More would take memory that the text does not bound.
            let is_first = shred.nodes[ROOT].cells.is_empty();
            let missing = shred.nodes.iter_mut().skip(1 + self.cells).take_while(|_| is_first);
            missing.for_each(|column| column.cells.push(padding.shifted(shift)));
            shred.count_repairs([Repair::ShortRow]);
        }
        let row = Cell::new(self.span.clone(), Token::Object, Detail::Plain);
        shred.nodes[ROOT].cells.push(row.shifted(shift));
    }

    /// Keeps the row as repaired, if it can be. Returns the shift of the rows after it.
    #[cold]
    fn mend(
        &self,
        text: &[u8],
        table: &Table,
        shred: &mut Shred,
        patched: &mut Patched,
    ) -> Option<usize> {
        let mend = if self.fault == Some(Reason::StrayQuote) { repair } else { from_backslashes };
        let repaired = mend(&text[self.span.clone()], table)?;
        let start = self.span.start.wrapping_add(patched.shift());
        let row = Row::read(&repaired, 0, start, table, shred);
        if row.fault.is_some() || row.next <= repaired.len() {
            shred.roll_back(start);
            return None;
        }
        row.keep(start, table, shred);
        shred.count_repairs([Repair::StrayQuote]);
        patched.patch(text, self.span.clone(), &repaired);
        Some(patched.shift())
    }
}

#[cfg(test)]
mod tests {
    use skippr_schema::Key;

    use super::*;
    use crate::delimited::Dialect;
    use crate::shred::MAX_RECORDS;

    #[test]
    fn short_rows_under_a_wide_header_take_memory_in_step_with_their_text() {
        let header = (0..500).map(|place| Key::new(format!("c{place}"))).collect();
        let table = Table::new(Dialect::default(), header, &[]);
        let text = b"x\n".repeat(20 * MAX_RECORDS);
        let shreds = shred(&text, &table, &[], ShredSize::Buildable, &Limits::default(), None);
        assert_eq!(shreds.iter().map(Shred::records).sum::<usize>(), 20 * MAX_RECORDS);
        let nodes = shreds.iter().flat_map(|shred| &shred.nodes);
        let room: usize = nodes.map(|node| node.cells.capacity()).sum();
        assert!(room < 4 * text.len(), "room for {room} cells in {} bytes", text.len());
        let widths = Vec::from_iter(shreds.iter().map(|shred| shred.nodes[ROOT].members.len()));
        assert!(
            widths.len() > 20 && widths[0] == 500 && widths[1..].iter().all(|&width| width == 1)
        );
    }
}
