//! Takes the cells of each format from `calamine`.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use calamine::{
    Data, DataRef, Dimensions, Ods, Reader, SheetType, SheetVisible, Xls, XlsError, XlsOptions,
    Xlsb, Xlsx,
};

use super::feed::{self, Feed, SheetCell};
use super::lanes::Dealer;
use super::opendocument::{self, Meaning};
use super::package::{Package, to_io};
use super::values::Value;
use super::writer::{SheetWriter, Spool};
use super::{
    IsSheetChosen, MAX_HELD_CELLS, Sheet, SheetTable, Workbook, WorkbookFormat, compound, guarded,
    too_many_cells,
};
use crate::input::ReadError;
use crate::typed::damaged;

const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct SheetReader<'a> {
    pub is_chosen: &'a IsSheetChosen<'a>,
    pub scratch: &'a Path,
    pub most_bytes: u64,
    pub spool: Spool,
    pub sheets: Vec<Sheet>,
}

impl SheetReader<'_> {
    pub fn read(&mut self, Workbook { format, file }: Workbook) -> Result<(), ReadError> {
        match format {
            WorkbookFormat::Xlsx => self.read_xlsx(file),
            WorkbookFormat::Xlsb => self.read_xlsb(file),
            WorkbookFormat::Ods => self.read_ods(file),
            WorkbookFormat::Xls => self.read_xls(file),
        }
    }

    fn read_xlsx(&mut self, file: File) -> Result<(), ReadError> {
        let mut package = Package::open(&file, self.most_bytes)?;
        let mut dealer = Dealer::new(&package.parts, self.scratch)?;
        package.check(dealer.as_mut())?;
        let mut facts = package.into_xlsx_facts()?;
        let mut books = open_side_by_side(dealer.map_or(Ok(vec![file]), Dealer::finish)?)?;
        self.each_sheet(books[0].sheets_metadata().to_vec(), |name, spool| {
            let mut writer = SheetWriter::new(facts.merges.remove(name).unwrap_or_default(), spool);
            // XlsxWriter stores 0 for each formula that its caller gives no result for.
            let mut zero_is_placeholder = facts.awaits_calculation;
            let parsers = books.iter_mut().map(|book| xlsx_parser(book, name));
            feed::merge(parsers, |SheetCell { place, mut value, is_formula }| {
                if is_formula {
                    match matches!(value, Value::Empty) || (zero_is_placeholder && value.is_zero())
                    {
                        true => value = Value::NoResult,
                        false => zero_is_placeholder = false,
                    }
                }
                writer.push(place, &value)
            })?;
            writer.finish()
        })
    }

    fn read_xlsb(&mut self, file: File) -> Result<(), ReadError> {
        Package::open(&file, self.most_bytes)?.check(None)?;
        let mut book = Xlsb::new(BufReader::new(file)).map_err(to_io)?;
        self.each_sheet(book.sheets_metadata().to_vec(), |name, spool| {
            let merges = book.merge_cells_by_sheet_name(name).map_err(to_io)?;
            let mut writer = SheetWriter::new(merges, spool);
            let mut cells = book.worksheet_cells_reader(name).map_err(to_io)?;
            while let Some(cell) = cells.next_cell().map_err(to_io)? {
                writer.push(cell.get_position(), &Value::of(cell.get_value().clone()))?;
            }
            writer.finish()
        })
    }

    fn read_xls(&mut self, file: File) -> Result<(), ReadError> {
        let uncalculated = compound::survey(&file, self.most_bytes)?;
        let mut options = XlsOptions::default();
        options.max_cells = MAX_HELD_CELLS as usize;
        let mut book = match Xls::new_with_options(BufReader::new(file), options) {
            Err(XlsError::CellLimitExceeded { .. }) => return Err(too_many_cells()),
            book => book.map_err(to_io)?,
        };
        let names = book.sheets_metadata().iter().map(|sheet| sheet.name.clone());
        let mut uncalculated: HashMap<_, _> = names.zip(uncalculated).collect();
        self.each_sheet(book.sheets_metadata().to_vec(), |name, spool| {
            let merges = book.merge_cells_by_sheet_name(name).map_err(to_io)?;
            let range = book.worksheet_range(name).map_err(to_io)?;
            let lacking = uncalculated.remove(name).unwrap_or_default().into_iter();
            write_all(without_results(cells_of(&range), lacking), merges, spool)
        })
    }

    fn read_ods(&mut self, file: File) -> Result<(), ReadError> {
        let mut package = Package::open(&file, self.most_bytes)?;
        package.check(None)?;
        let mut surveyed = opendocument::survey(&package, self.most_bytes)?;
        let mut book = Ods::new(BufReader::new(file)).map_err(to_io)?;
        self.each_sheet(book.sheets_metadata().to_vec(), |name, spool| {
            let sheet = surveyed.remove(name).unwrap_or_default();
            let range = book.worksheet_range(name).map_err(to_io)?;
            let lacking =
                sheet.meanings.iter().filter(|(_, meaning)| **meaning == Meaning::NoResult);
            let as_meant = |(at, value)| match (value, sheet.meanings.get(&at)) {
                (Value::Time(days), Some(Meaning::Duration)) => (at, Value::Duration(days)),
                (Value::Number(number), Some(Meaning::Boolean)) => {
                    (at, Value::Boolean(number != 0.0))
                }
                (value, _) => (at, value),
            };
            let cells = without_results(cells_of(&range).map(as_meant), lacking.map(|(&at, _)| at));
            write_all(cells, sheet.merges, spool)
        })
    }

    fn each_sheet(
        &mut self,
        mut listed: Vec<calamine::Sheet>,
        mut read: impl FnMut(&str, &mut Spool) -> Result<SheetTable, ReadError>,
    ) -> Result<(), ReadError> {
        listed.retain(|sheet| sheet.typ == SheetType::WorkSheet);
        let mut names = HashSet::new();
        for sheet in listed {
            let name = sheet.name.replace('/', "_");
            if !names.insert(name.clone()) {
                return Err(damaged("two of its sheets have one name").into());
            }
            let is_hidden = sheet.visible != SheetVisible::Visible;
            let table =
                (self.is_chosen)(&name, is_hidden).then(|| read(&sheet.name, &mut self.spool));
            self.sheets.push(Sheet { name, is_hidden, table: table.transpose()? });
        }
        Ok(())
    }
}

/// Opening one parses its shared strings, which takes a while.
fn open_side_by_side(files: Vec<File>) -> io::Result<Vec<Xlsx<BufReader<File>>>> {
    let open =
        |file| guarded(|| Xlsx::new(BufReader::with_capacity(BUFFER_BYTES, file)).map_err(to_io));
    std::thread::scope(|scope| {
        let start = |file| std::thread::Builder::new().spawn_scoped(scope, move || open(file));
        let threads = files.into_iter().map(start).collect::<io::Result<Vec<_>>>()?;
        let ended = threads.into_iter().map(|thread| thread.join());
        ended.map(|book| book.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

fn xlsx_parser<'a>(
    book: &'a mut Xlsx<BufReader<File>>,
    name: &'a str,
) -> impl FnOnce(&mut Feed<'a>) -> io::Result<()> + Send {
    move |feed| {
        let mut cells = book.worksheet_cells_reader(name).map_err(to_io)?;
        loop {
            match cells.next_cell_with_formula_metadata() {
                Ok(Some(cell)) => {
                    feed.push(cell.pos, Value::of(cell.value), cell.formula.is_some())?
                }
                Ok(None) => return Ok(()),
                Err(error) => return Err(to_io(error)),
            }
        }
    }
}

/// The cells that are not empty, row by row, each with its place in the sheet.
fn cells_of(range: &calamine::Range<Data>) -> impl Iterator<Item = ((u32, u32), Value<'_>)> {
    let (top, left) = range.start().unwrap_or_default();
    range.used_cells().map(move |(row, column, data)| {
        ((top + row as u32, left + column as u32), Value::of_held(data))
    })
}

/// Puts a formula with no result at each of `places`, after any cell that it is to overwrite. Both
/// must be in order.
fn without_results<'a>(
    cells: impl Iterator<Item = ((u32, u32), Value<'a>)>,
    places: impl Iterator<Item = (u32, u32)>,
) -> impl Iterator<Item = ((u32, u32), Value<'a>)> {
    let (mut cells, mut places) = (cells.peekable(), places.peekable());
    std::iter::from_fn(move || {
        let earlier = places.next_if(|place| cells.peek().is_none_or(|cell| *place < cell.0));
        earlier.map(|place| (place, Value::NoResult)).or_else(|| cells.next())
    })
}

fn write_all<'a>(
    mut cells: impl Iterator<Item = ((u32, u32), Value<'a>)>,
    merges: Vec<Dimensions>,
    spool: &mut Spool,
) -> Result<SheetTable, ReadError> {
    let mut writer = SheetWriter::new(merges, spool);
    cells.try_for_each(|(place, value)| writer.push(place, &value))?;
    writer.finish()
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
