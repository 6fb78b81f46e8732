//! Workbooks: xlsx, xlsm, xlsb, xls and ods.
//!
//! A workbook is read once, and each sheet is written to a scratch file as delimited text with one
//! line for each of its rows. From there on a sheet is read as any table is, so titles, totals,
//! checkpoints and dead letters follow the same rules. `delimited/sheet.rs` describes that text.

mod compound;
mod feed;
mod heading;
mod lanes;
mod opendocument;
mod package;
mod readers;
mod row;
mod spans;
mod values;
mod writer;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use skippr_schema::Key;

use crate::input::zip::Part;
use crate::input::{Raw, ReadError, Text, Unpacker};
use skippr_columnar::guard::guard_as;
use writer::Spool;

/// A workbook may unpack to this many bytes, and to [`GROWTH`] more for each byte of its own.
const FREE_BYTES: u64 = 256 << 20;
const GROWTH: u64 = 200;
/// The library holds all cells of an xls or ods file in memory, with the empty ones between them.
const MAX_HELD_CELLS: u64 = 20_000_000;

#[derive(Clone, Copy)]
pub(crate) enum WorkbookFormat {
    Xlsx,
    Xlsb,
    Ods,
    /// A compound file. It may turn out to be an encrypted xlsx, or no workbook at all.
    Xls,
}

pub struct Workbook {
    pub(crate) format: WorkbookFormat,
    pub(crate) file: File,
}

pub struct Sheet {
    /// It has no `/`, so that it can end a path.
    pub name: String,
    pub is_hidden: bool,
    /// `None` if the sheet was not chosen.
    pub table: Option<SheetTable>,
}

pub struct SheetTable {
    pub header: Vec<Key>,
    pub has_rows: bool,
    /// Several rows were taken for its header.
    pub has_joined_header: bool,
    place: Range<u64>,
}

impl SheetTable {
    /// The length of its text.
    pub fn bytes(&self) -> u64 {
        self.place.end - self.place.start
    }
}

/// The sheets of a workbook that has been read, in their order. Charts and macros are no sheets.
pub struct Sheets {
    pub all: Vec<Sheet>,
    text: Arc<File>,
}

/// Takes a sheet's name, and whether it is hidden.
pub type IsSheetChosen<'a> = dyn Fn(&str, bool) -> bool + 'a;

impl Workbook {
    /// Fails as a whole if any chosen sheet is damaged or over a limit.
    pub fn read(self, is_chosen: &IsSheetChosen, unpacker: &Unpacker) -> Result<Sheets, ReadError> {
        let most_bytes = FREE_BYTES + GROWTH * self.file.metadata()?.len();
        let text = Arc::new(tempfile::tempfile_in(&unpacker.scratch)?);
        let spool = Spool::new(text.clone(), most_bytes, unpacker.options.of_sheet());
        let (scratch, sheets) = (&*unpacker.scratch, Vec::new());
        let mut reader = readers::SheetReader { is_chosen, scratch, most_bytes, spool, sheets };
        guarded(|| Ok(reader.read(self)))??;
        Ok(Sheets { all: reader.sheets, text })
    }
}

impl Sheets {
    /// The text of a chosen sheet.
    pub fn open(&self, name: &str) -> io::Result<Raw> {
        let table = self.all.iter().find(|sheet| sheet.name == name);
        let table = table.and_then(|sheet| sheet.table.as_ref());
        let place = &table.ok_or_else(|| crate::typed::damaged("a sheet has gone"))?.place;
        let part = Part { archive: self.text.clone(), at: place.start };
        let text: Text = Box::new(part.take(place.end - place.start));
        Ok(Raw { is_sheet: true, ..text.into() })
    }
}

/// The library panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    guard_as("its parts contradict each other", read)
}

fn over_limit(cause: impl Into<String>) -> ReadError {
    let fix = "if it is a real workbook, split it or save its sheets as CSV".into();
    ReadError::Refused { cause: cause.into(), fix }
}

fn too_large(most_bytes: u64) -> ReadError {
    over_limit(format!(
        "it unpacks to over {} MiB, which is the limit for a workbook of its size",
        most_bytes >> 20
    ))
}

fn too_many_cells() -> ReadError {
    over_limit(format!(
        "its sheets span over {MAX_HELD_CELLS} cells, which is the limit for xls and ods files"
    ))
}

fn encrypted() -> ReadError {
    ReadError::Refused {
        cause: "it is an encrypted workbook".into(),
        fix: "save it without a password, or leave it out with `exclude`".into(),
    }
}
