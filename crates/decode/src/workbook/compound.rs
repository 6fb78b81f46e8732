//! A first look through the compound file that an xls file is.
//!
//! `calamine` gives each cell a copy of its shared string, so a small file could fill the memory.
//! Those copies are counted first. Nor does it say which cells are formulas, so those are found here.

use std::fs::File;
use std::io::{BufReader, Read};

use super::package::to_io;
use super::{encrypted, too_large};
use crate::input::{ReadError, refuse};

const FORMULA: u16 = 0x0006;
const END: u16 = 0x000A;
const PASSWORD: u16 = 0x002F;
const CONTINUATION: u16 = 0x003C;
const SHEET: u16 = 0x0085;
const SHARED_STRINGS: u16 = 0x00FC;
const SHARED_STRING_CELL: u16 = 0x00FD;
const START: u16 = 0x0809;

/// Excel and LibreOffice save this stream. Libraries, which do not calculate, leave it out.
const PROPERTIES: &str = "\u{5}SummaryInformation";

/// For each sheet in its order, the places of the formulas that have no result. Fails if the file is
/// encrypted, is no workbook, or has over `most_bytes` in its cells.
pub(super) fn survey(file: &File, most_bytes: u64) -> Result<Vec<Vec<(u32, u32)>>, ReadError> {
    let mut compound = cfb::CompoundFile::open(BufReader::new(file)).map_err(to_io)?;
    if compound.exists("EncryptedPackage") {
        return Err(encrypted());
    }
    let Some(name) = ["Workbook", "Book"].into_iter().find(|name| compound.is_stream(name)) else {
        return Err(refuse("an old Office document with no workbook in it"));
    };
    let mut stream = Vec::new();
    let whole = compound.open_stream(name).map_err(to_io)?;
    whole.take(most_bytes).read_to_end(&mut stream).map_err(to_io)?;
    let (mut lengths, mut sheets) = (Vec::new(), Vec::new());
    let mut globals = records(&stream, 0).peekable();
    while let Some((kind, body)) = globals.next() {
        match kind {
            PASSWORD => return Err(encrypted()),
            SHEET => sheets.extend(number::<4>(body, 0)),
            SHARED_STRINGS => {
                let more = std::iter::from_fn(|| globals.next_if(|next| next.0 == CONTINUATION));
                let mut strings = Strings { part: body, later: more.map(|record| record.1) };
                strings.skip(8);
                lengths = std::iter::from_fn(|| strings.next_length()).collect();
            }
            _ => {}
        }
    }
    let mut bytes = 0;
    for (kind, body) in sheets.iter().flat_map(|&start| records(&stream, start)) {
        let index = number::<4>(body, 6).filter(|_| kind == SHARED_STRING_CELL);
        // A string that could not be measured may be as long as any.
        let copied = index.map_or(0, |at| lengths.get(at).copied().unwrap_or(u16::MAX.into()));
        bytes += (4 + body.len() + copied) as u64;
        if bytes > most_bytes {
            return Err(too_large(most_bytes));
        }
    }
    let is_calculated = compound.exists(PROPERTIES);
    let of_sheet = |start| if is_calculated { Vec::new() } else { uncalculated(&stream, start) };
    Ok(sheets.into_iter().map(of_sheet).collect())
}

/// The format demands a result, so libraries store empty text or 0. As in an xlsx file, those count
/// as none until a formula of the sheet has another.
fn uncalculated(stream: &[u8], start: usize) -> Vec<(u32, u32)> {
    let place_if_placeholder = |(_, body): (u16, &[u8])| match body.get(6..14)? {
        [3, .., 0xFF, 0xFF] | [0, 0, 0, 0, 0, 0, 0, 0] => {
            Some((number::<2>(body, 0)? as u32, number::<2>(body, 2)? as u32))
        }
        _ => None,
    };
    let formulas = records(stream, start).filter(|(kind, _)| *kind == FORMULA);
    let mut places: Vec<_> = formulas.map_while(place_if_placeholder).collect();
    places.sort_unstable();
    places
}

fn number<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let digits = bytes.get(at..at + BYTES)?.iter().rev();
    Some(digits.fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

/// The kind and the body of each record of the sheet at `at`, with those of the charts in it.
fn records(stream: &[u8], mut at: usize) -> impl Iterator<Item = (u16, &[u8])> {
    let mut depth = 0;
    std::iter::from_fn(move || {
        let (kind, length) = (number::<2>(stream, at)? as u16, number::<2>(stream, at + 2)?);
        let body = stream.get(at + 4..at + 4 + length)?;
        at += 4 + length;
        depth += i64::from(kind == START) - i64::from(kind == END);
        (kind != END || depth > 0).then_some((kind, body))
    })
}

/// The table of shared strings, which may be cut into further records at any place.
struct Strings<'a, Later> {
    part: &'a [u8],
    later: Later,
}

impl<'a, Later: Iterator<Item = &'a [u8]>> Strings<'a, Later> {
    fn skip(&mut self, mut count: usize) -> Option<()> {
        while count > self.part.len() {
            (count, self.part) = (count - self.part.len(), self.later.next()?);
        }
        self.part = &self.part[count..];
        Some(())
    }

    fn take<const BYTES: usize>(&mut self) -> Option<usize> {
        while self.part.is_empty() {
            self.part = self.later.next()?;
        }
        number::<BYTES>(self.part, 0).inspect(|_| self.part = &self.part[BYTES..])
    }

    /// In letters.
    fn next_length(&mut self) -> Option<usize> {
        let (length, mut flags) = (self.take::<2>()?, self.take::<1>()?);
        let runs = if flags & 8 != 0 { self.take::<2>()? } else { 0 };
        let phonetic_bytes = if flags & 4 != 0 { self.take::<4>()? } else { 0 };
        let mut left = length;
        loop {
            let width = 1 + (flags & 1);
            let here = left.min(self.part.len() / width);
            (left, self.part) = (left - here, &self.part[here * width..]);
            if left == 0 {
                return self.skip(runs * 4 + phonetic_bytes).map(|()| length);
            }
            // Each record that goes on with the letters says anew how wide they are.
            self.part = self.later.next()?;
            flags = self.take::<1>()?;
        }
    }
}
