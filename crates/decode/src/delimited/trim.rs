//! Marks the rows of a chunk that only the whole file shows to be no records: totals, and closing notes.
//!
//! Summing every column of every file would slow all loads for the sake of a few. So totals are looked
//! for at a file's start and at its end, and everywhere only once one has been found. The rows that
//! were passed meanwhile are then read again.

use std::io::{self, Read};
use std::ops::Range;

use super::footer::{Omission, is_rule, start_of_notes};
use super::kind::CellKind;
use super::rows::{Row, rows};
use super::syntax::walk;
use super::table::Table;
use super::totals::{Totals, is_total_word, may_be_label, may_follow_total};
use crate::input::{Reopen, charset};

const HEAD_BYTES: u64 = 64 << 10;
pub(crate) const TAIL_BYTES: usize = 8 << 10;
/// How much of an input that cannot be opened again is kept for its sums.
const KEPT_BYTES: usize = 8 << 20;
const STEP_BYTES: u64 = 1 << 20;

/// A chunk of a table, and where it stands in its input.
pub(crate) struct Passage<'a> {
    pub table: &'a Table,
    /// As the input has it.
    pub raw: &'a [u8],
    /// In UTF-8.
    pub text: &'a [u8],
    pub offset: u64,
    /// Where the table's rows start.
    pub body: u64,
    /// What has been read beyond it: [`TAIL_BYTES`] at least, if the input has them.
    pub rest: &'a [u8],
    /// The input ends with the rest.
    pub is_ending: bool,
}

#[derive(Default)]
pub(crate) struct Trimmer {
    totals: Totals,
    /// The offset up to which `totals` has the rows.
    summed: u64,
    /// The text from `summed` on, of an input that cannot be opened again.
    kept: Vec<u8>,
    has_lost_rows: bool,
    /// Once the end is in sight: how many of the input's last bytes, in UTF-8, are notes.
    notes: Option<usize>,
}

impl Trimmer {
    /// The rows to leave out, by their place in the passage's text. Passages must come in order.
    pub fn omissions(
        &mut self,
        passage: &Passage,
        reopen: Option<&Reopen>,
    ) -> io::Result<Vec<(Range<usize>, Omission)>> {
        let &Passage { table, text, offset, body, rest, .. } = passage;
        let span = |row: &Row| row.start..row.end;
        let mut omitted = Vec::new();
        if offset == body {
            let first = rows(text, 0, table.dialect).next().filter(|row| is_rule(row, table));
            omitted.extend(first.map(|row| (span(&row), Omission::Rule)));
        }
        let head = &text[..text.len().min((body + HEAD_BYTES).saturating_sub(offset) as usize)];
        let tail = (rest.len() < TAIL_BYTES).then(|| {
            walk(
                &text[..(text.len() + rest.len()).saturating_sub(TAIL_BYTES)],
                table.dialect,
                |_| false,
            )
            .end
        });
        let has_label = |part: &[u8]| table.header.len() > 1 && has_label(part, table);
        if self.totals.has_total
            || has_label(head)
            || tail.is_some_and(|at| head.len() < text.len() && has_label(&text[at..]))
        {
            self.catch_up(passage, reopen)?;
            for row in rows(text, 0, table.dialect) {
                if self.has_lost_rows {
                    let is_suspect = tail.is_some_and(|at| row.start >= at) && is_bare_total(&row);
                    omitted.extend(is_suspect.then(|| (span(&row), Omission::PossibleTotal)));
                } else if self.totals.add(&row, table, &|| is_closing(&row, passage)) {
                    omitted.push((span(&row), Omission::Total));
                }
            }
            self.summed = offset + passage.raw.len() as u64;
        } else if reopen.is_none() && !self.has_lost_rows {
            self.kept.extend_from_slice(passage.raw);
            if self.kept.len() > KEPT_BYTES {
                (self.kept, self.has_lost_rows) = (Vec::new(), true);
            }
        }
        if let Some(tail) = tail.filter(|_| passage.is_ending) {
            let rest = charset::readable(rest);
            let notes = *self.notes.get_or_insert_with(|| {
                let last = [&text[tail..], &rest].concat();
                start_of_notes(&last, table).map_or(0, |start| last.len() - start)
            });
            let start = (text.len() + rest.len()).saturating_sub(notes);
            omitted.retain(|(span, _)| span.start < start);
            omitted
                .extend(rows(text, start, table.dialect).map(|row| (span(&row), Omission::Footer)));
        }
        Ok(omitted)
    }

    /// Adds the rows between `summed` and the passage to the sums.
    fn catch_up(&mut self, passage: &Passage, reopen: Option<&Reopen>) -> io::Result<()> {
        let (table, from) = (passage.table, self.summed.max(passage.body));
        let mut add = |raw: &[u8]| {
            let text = charset::readable(raw);
            rows(&text, 0, table.dialect)
                .for_each(|row| _ = self.totals.add(&row, table, &|| false));
        };
        let Some(reopen) = reopen.filter(|_| from < passage.offset) else {
            add(&std::mem::take(&mut self.kept));
            return Ok(());
        };
        let (mut earlier, mut block) = (reopen()?.take(passage.offset), Vec::new());
        io::copy(&mut (&mut earlier).take(from), &mut io::sink())?;
        while (&mut earlier).take(STEP_BYTES).read_to_end(&mut block)? > 0 {
            let end = walk(&block, table.dialect, |rest| {
                rest.len() as u64 > STEP_BYTES && table.row_follows(rest)
            })
            .end;
            add(block.drain(..end).as_slice());
        }
        add(&block);
        Ok(())
    }
}

/// Whether the input has nothing after this row but further totals and notes.
fn is_closing(row: &Row, passage: &Passage) -> bool {
    let (after, table) = (&passage.text[row.end..], passage.table);
    passage.is_ending && after.len() + passage.rest.len() <= TAIL_BYTES && {
        let after = [after, &charset::readable(passage.rest)].concat();
        rows(&after, 1, table.dialect).all(|later| may_follow_total(&later, table))
    }
}

/// A quick look at how each line starts.
fn has_label(text: &[u8], table: &Table) -> bool {
    let dialect = table.dialect;
    let mut at = 0;
    while at < text.len() {
        let (end, mut column) = (dialect.line_end(text, at), 0);
        while let Ok((cell, stop)) = dialect.cell(&text[..end], at) {
            let value = text[cell.span()].trim_ascii();
            if may_be_label(value, column, table) {
                return true;
            }
            if !value.is_empty() || stop == end {
                break;
            }
            (at, column) = (dialect.after_delimiter(&text[..end], stop), column + 1);
        }
        at = end + 1;
    }
    false
}

/// A word for total, and nothing but figures beside it.
fn is_bare_total(row: &Row) -> bool {
    let mut filled = (0..row.width()).filter(|&at| row.kind(at).is_some());
    filled.next().is_some_and(|at| is_total_word(row.cell(at)))
        && row.filled > 1
        && filled.all(|at| row.kind(at) == Some(CellKind::Number))
}
