//! The delimited text that stands for a sheet of a workbook, whose cells have types.
//!
//! | Cell | Is written as |
//! |---|---|
//! | Text, or a duration | A JSON string, so no cell has a line break |
//! | A number, a boolean, a date | It is, with no quotes |
//! | A time of day | `14:30:00` |
//! | An error | `#N/A` |
//! | A formula with no result | `=` |

use skippr_schema::{Form, Key, Origin, Shape, Tag, Type};

use super::escaped::Escape;
use super::header::{FirstRow, judge};
use super::rows::Head;
use super::sniff::sniff;
use super::syntax::Dialect;
use crate::cell::{Cell, Detail, Token};
use crate::json;
use crate::options::ReadOptions;
use crate::reject::Reason;
use crate::repair::Repair;
use crate::shred::{ROOT, Shred};

pub(crate) const ERROR: &[u8] = b"#N/A";
pub(crate) const NO_RESULT: &[u8] = b"=";
pub(crate) const FALSE_LEAP_DAY: &[u8] = b"1900-02-29";

impl Dialect {
    pub(super) fn of_sheet() -> Self {
        Self { escape: Escape::InQuotes, is_sheet: true, surplus: Some(0), ..Self::default() }
    }
}

/// Its rows count from 0.
pub(crate) struct FoundTable {
    pub header: Vec<Key>,
    /// `None` if the columns are numbered.
    pub header_row: Option<u32>,
    pub first_record: u32,
}

/// The table in the first rows of a sheet.
pub(crate) fn find_table(text: &[u8], options: &ReadOptions) -> Option<FoundTable> {
    let found = sniff(Head { text, is_whole: true }, options, None, false).ok()??;
    let first_record = memchr::memchr_iter(b'\n', text.get(..found.body)?).count() as u32;
    let header_row = first_record.checked_sub(1).filter(|_| !found.table.dialect.headerless);
    Some(FoundTable { header: found.table.header, header_row, first_record })
}

pub(crate) fn judge_first_row(text: &[u8]) -> FirstRow {
    let rows = Head { text, is_whole: true }.sample(0, Dialect::of_sheet());
    rows.split_first().map_or(FirstRow::Data, |(first, below)| judge(first, below))
}

fn is_quoted(cell: &Cell, text: &[u8]) -> bool {
    text[..cell.start as usize].ends_with(b"\"")
}

/// Why the row that has just been added to the shred, from `start` on, cannot land.
pub(super) fn objection(text: &[u8], start: usize, shred: &Shred, repairs: bool) -> Option<Reason> {
    shred.nodes[ROOT + 1..].iter().find_map(|column| {
        let cell = column.cells.last().filter(|cell| cell.start as usize >= start)?;
        let field = || column.key.text.clone();
        match &text[cell.span()] {
            // Only the correction of a dead letter can have a faulty escape.
            _ if cell.detail != Detail::Plain => {
                let string = json::syntax::string(text, cell.start as usize - 1);
                (!string.is_ok_and(|string| string.end == cell.end)).then_some(Reason::StrayQuote)
            }
            _ if is_quoted(cell, text) => None,
            NO_RESULT => Some(Reason::NoResult { field: field() }),
            FALSE_LEAP_DAY => Some(Reason::FalseLeapDay { field: field() }),
            ERROR if !repairs => Some(Reason::ErrorCell { field: field() }),
            _ => None,
        }
    })
}

/// Gives the cells the types that they had in the sheet.
pub(super) fn restore_types(text: &[u8], shred: &mut Shred) {
    let (mut errors, time) = (0, Tag::of(&Type::Time));
    let cells = shred.nodes[ROOT + 1..].iter_mut().flat_map(|column| &mut column.cells);
    for cell in cells.filter(|cell| cell.token == Token::Untyped) {
        match &text[cell.span()] {
            value if is_quoted(cell, text) => {
                // `N/A` and `31/01/2026` are read as in any table. Text such as `1.50` is no number.
                let is_read = !Shape::is_surely_text(value, Origin::Cell)
                    && matches!(
                        Shape::of(value, Origin::Cell).form,
                        Form::NullWord | Form::Dated { .. }
                    );
                cell.token = if is_read { Token::Untyped } else { Token::String };
            }
            ERROR => (cell.token, errors) = (Token::Null, errors + 1),
            [_, _, b':', _, _, b':', _, _, ..] => (cell.token, cell.tag) = (Token::Typed, time),
            _ => {}
        }
    }
    shred.count_repairs(std::iter::repeat_n(Repair::ErrorCell, errors));
}
