//! Takes the cells of each format from `calamine`.

use std::fs::File;
use std::io::{self, BufReader};
use std::sync::mpsc::sync_channel;

use calamine::{
    Data, DataRef, Dimensions, Ods, Reader, SheetType, SheetVisible, Xls, XlsError, XlsOptions,
    Xlsb, Xlsx,
};

use super::compound;
use super::opendocument::{self, Meaning};
use super::package::{Package, to_io};
use super::values::{SheetCell, Value};
use super::writer::{SheetWriter, Spool};
use super::{
    IsSheetChosen, MAX_HELD_CELLS, Sheet, SheetTable, Workbook, WorkbookFormat, too_many_cells,
};
use crate::input::ReadError;
use crate::typed::damaged;

const BATCH_CELLS: usize = 4096;
const BATCHES_AHEAD: usize = 16;

type Bytes<'a> = BufReader<&'a File>;

pub(super) struct SheetReader<'a> {
    pub is_chosen: &'a IsSheetChosen<'a>,
    pub spool: Spool,
    pub sheets: Vec<Sheet>,
}

impl SheetReader<'_> {
    pub fn read(&mut self, workbook: Workbook, most_bytes: u64) -> Result<(), ReadError> {
        let file = &workbook.file;
        let check = || Package::check(file, most_bytes);
        match workbook.format {
            WorkbookFormat::Xlsx => self.read_xlsx(check()?, file),
            WorkbookFormat::Xlsb => check().and_then(|_| self.read_xlsb(file)),
            WorkbookFormat::Ods => self.read_ods(&check()?, file, most_bytes),
            WorkbookFormat::Xls => {
                compound::check(file, most_bytes).and_then(|()| self.read_xls(file))
            }
        }
    }

    fn read_xlsx(&mut self, package: Package, file: &File) -> Result<(), ReadError> {
        let mut facts = package.into_xlsx_facts()?;
        self.each_sheet(Xlsx::new(BufReader::new(file)).map_err(to_io)?, |book, name, spool| {
            let mut cells = book.worksheet_cells_reader(name).map_err(to_io)?;
            // XlsxWriter stores 0 for each formula that its caller gives no result for.
            let mut zero_is_placeholder = facts.awaits_calculation;
            let next = || {
                let cell = cells.next_cell_with_formula_metadata().map_err(to_io)?;
                Ok(cell.map(|cell| {
                    let value = match Value::of(cell.value) {
                        value if cell.formula.is_none() => value,
                        Value::Empty => Value::NoResult,
                        value if zero_is_placeholder && value.is_zero() => Value::NoResult,
                        value => {
                            zero_is_placeholder = false;
                            value
                        }
                    };
                    (cell.pos, value)
                }))
            };
            write_sheet(next, facts.merges.remove(name).unwrap_or_default(), spool)
        })
    }

    fn read_xlsb(&mut self, file: &File) -> Result<(), ReadError> {
        self.each_sheet(Xlsb::new(BufReader::new(file)).map_err(to_io)?, |book, name, spool| {
            let merges = book.merge_cells_by_sheet_name(name).map_err(to_io)?;
            let mut cells = book.worksheet_cells_reader(name).map_err(to_io)?;
            let next = || {
                let cell = cells.next_cell().map_err(to_io)?;
                Ok(cell.map(|cell| (cell.get_position(), Value::of(cell.get_value().clone()))))
            };
            write_sheet(next, merges, spool)
        })
    }

    fn read_xls(&mut self, file: &File) -> Result<(), ReadError> {
        let mut options = XlsOptions::default();
        options.max_cells = MAX_HELD_CELLS as usize;
        let book = match Xls::new_with_options(BufReader::new(file), options) {
            Err(XlsError::CellLimitExceeded { .. }) => return Err(too_many_cells()),
            book => book.map_err(to_io)?,
        };
        self.each_sheet(book, |book, name, spool| {
            let merges = book.merge_cells_by_sheet_name(name).map_err(to_io)?;
            let range = book.worksheet_range(name).map_err(to_io)?;
            let mut cells = cells_of(&range).map(|(at, data)| (at, Value::of_held(data)));
            write_sheet(|| Ok(cells.next()), merges, spool)
        })
    }

    fn read_ods(&mut self, package: &Package, file: &File, most: u64) -> Result<(), ReadError> {
        let mut surveyed = opendocument::survey(package, most)?;
        self.each_sheet(Ods::new(BufReader::new(file)).map_err(to_io)?, |book, name, spool| {
            let sheet = surveyed.remove(name).unwrap_or_default();
            let range = book.worksheet_range(name).map_err(to_io)?;
            let lacking =
                sheet.meanings.iter().filter(|(_, meaning)| **meaning == Meaning::NoResult);
            let mut lacking = lacking.map(|(&at, _)| (at, Value::NoResult)).peekable();
            let value = |(at, data)| match (Value::of_held(data), sheet.meanings.get(&at)) {
                (Value::Time(days), Some(Meaning::Duration)) => (at, Value::Duration(days)),
                (Value::Number(number), Some(Meaning::Boolean)) => {
                    (at, Value::Boolean(number != 0.0))
                }
                (value, _) => (at, value),
            };
            let mut cells = cells_of(&range).map(value).peekable();
            let next = || {
                let is_first = |one: &SheetCell| cells.peek().is_none_or(|other| one.0 < other.0);
                Ok(lacking.next_if(is_first).or_else(|| cells.next()))
            };
            write_sheet(next, sheet.merges, spool)
        })
    }

    fn each_sheet<'f, Book: Reader<Bytes<'f>>>(
        &mut self,
        mut book: Book,
        mut read: impl FnMut(&mut Book, &str, &mut Spool) -> Result<SheetTable, ReadError>,
    ) -> Result<(), ReadError> {
        let mut listed = book.sheets_metadata().to_vec();
        listed.retain(|sheet| sheet.typ == SheetType::WorkSheet);
        let mut names = std::collections::HashSet::new();
        for sheet in listed {
            let name = sheet.name.replace('/', "_");
            if !names.insert(name.clone()) {
                return Err(damaged("two of its sheets have one name").into());
            }
            let is_hidden = sheet.visible != SheetVisible::Visible;
            let table = (self.is_chosen)(&name, is_hidden)
                .then(|| read(&mut book, &sheet.name, &mut self.spool));
            self.sheets.push(Sheet { name, is_hidden, table: table.transpose()? });
        }
        Ok(())
    }
}

/// The cells that are not empty, row by row, each with its place in the sheet.
fn cells_of<T: calamine::CellType>(
    range: &calamine::Range<T>,
) -> impl Iterator<Item = ((u32, u32), &T)> {
    let (top, left) = range.start().unwrap_or_default();
    range
        .used_cells()
        .map(move |(row, column, cell)| ((top + row as u32, left + column as u32), cell))
}

/// Parsing takes most of a workbook's time, so the text is made on another thread.
fn write_sheet<'a>(
    mut next: impl FnMut() -> io::Result<Option<SheetCell<'a>>>,
    merges: Vec<Dimensions>,
    spool: &mut Spool,
) -> Result<SheetTable, ReadError> {
    std::thread::scope(|scope| {
        let (sender, batches) = sync_channel::<Vec<SheetCell>>(BATCHES_AHEAD);
        let write = move || {
            let mut writer = SheetWriter::new(merges, spool);
            batches.into_iter().flatten().try_for_each(|cell| writer.push(cell))?;
            writer.finish()
        };
        let writer = std::thread::Builder::new().name("sheet".into()).spawn_scoped(scope, write)?;
        loop {
            let mut batch = Vec::with_capacity(BATCH_CELLS);
            while batch.len() < BATCH_CELLS
                && let Some(cell) = next()?
            {
                batch.push(cell);
            }
            let is_last = batch.len() < BATCH_CELLS;
            if sender.send(batch).is_err() || is_last {
                break;
            }
        }
        drop(sender);
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl<'a> Value<'a> {
    fn of_held(data: &'a Data) -> Self {
        Self::of(match data {
            Data::Int(number) => DataRef::Int(*number),
            Data::Float(number) => DataRef::Float(*number),
            Data::String(text) => DataRef::SharedString(text),
            Data::Bool(flag) => DataRef::Bool(*flag),
            Data::DateTime(time) => DataRef::DateTime(*time),
            Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
            Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
            Data::Error(error) => DataRef::Error(error.clone()),
            Data::Empty => DataRef::Empty,
        })
    }
}
