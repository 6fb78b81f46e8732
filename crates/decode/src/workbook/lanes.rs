//! Lets several cores parse one large xlsx file.
//!
//! `calamine` parses a sheet from its start, on one thread. So the rows are dealt out in blocks to
//! a few scratch workbooks, the *lanes*, which are not compressed. Each row carries its number, by
//! which the cells of the lanes are put in order again.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use memchr::memmem;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::package::to_io;
use crate::input::zip::Member;

/// A workbook with no larger part is parsed as it is.
const LARGE_PART: u64 = 4 << 20;
const MAX_LANES: usize = 4;
/// Each lane holds the shared strings in memory, and all together may have this much of them.
const STRINGS_BYTES: u64 = 96 << 20;
const BLOCK_BYTES: usize = 128 << 10;
/// The parts that every lane needs, by the end of their names.
const SHARED_PARTS: [&str; 5] =
    ["sharedstrings.xml", "styles.xml", "theme1.xml", "workbook.xml", ".rels"];
const UNREAD_PARTS: [&str; 2] = ["xl/calcchain", "xl/pivotcache/"];
const NUMBERED_ROW: &[u8] = b"<row r=\"";

pub(super) struct Dealer {
    lanes: Vec<ZipWriter<File>>,
    part: Part,
}

enum Part {
    Unread,
    Shared,
    Sheet(Deal),
}

#[derive(Default)]
struct Deal {
    lane: usize,
    /// How many bytes the lane has had since its turn began.
    block: usize,
    last_byte: Option<u8>,
    /// The rest stays in one lane, since a tag in it may not be what it seems.
    is_uncuttable: bool,
}

impl Dealer {
    /// `None` if one lane is best.
    pub fn new(parts: &[Member], scratch: &Path) -> io::Result<Option<Self>> {
        let is_strings = |part: &&Member| part.path.to_lowercase().ends_with(SHARED_PARTS[0]);
        let strings: u64 = parts.iter().filter(is_strings).map(|part| part.bytes).sum();
        let cores = skippr_columnar::cores();
        let count = cores.min(MAX_LANES).min((STRINGS_BYTES / strings.max(1)) as usize);
        if count < 2 || parts.iter().all(|part| part.bytes < LARGE_PART) {
            return Ok(None);
        }
        let lanes = (0..count).map(|_| tempfile::tempfile_in(scratch).map(ZipWriter::new));
        Ok(Some(Self { lanes: lanes.collect::<io::Result<_>>()?, part: Part::Unread }))
    }

    pub fn start_part(&mut self, path: &str) -> io::Result<()> {
        self.end_part()?;
        let name = path.to_lowercase();
        self.part = if SHARED_PARTS.iter().any(|end| name.ends_with(end)) {
            Part::Shared
        } else if name.ends_with(".xml") && !UNREAD_PARTS.iter().any(|part| name.starts_with(part))
        {
            Part::Sheet(Deal::default())
        } else {
            return Ok(());
        };
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::STORE)
            .large_file(true);
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            lane.start_file(path, options).map_err(to_io)?;
            if number > 0 && matches!(self.part, Part::Sheet(_)) {
                lane.write_all(b"<worksheet><sheetData>")?;
            }
        }
        Ok(())
    }

    /// Takes the part's next bytes.
    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let deal = match &mut self.part {
            Part::Unread => return Ok(()),
            Part::Shared => {
                return self.lanes.iter_mut().try_for_each(|lane| lane.write_all(bytes));
            }
            Part::Sheet(deal) => deal,
        };
        // A comment or CDATA may hold anything, and only the first lane would learn of an encoding.
        deal.is_uncuttable |= memmem::find(bytes, b"<!").is_some()
            || (deal.last_byte == Some(b'<') && bytes.starts_with(b"!"))
            || (deal.last_byte.is_none() && names_other_encoding(bytes));
        deal.last_byte = bytes.last().copied().or(deal.last_byte);
        if !deal.is_uncuttable
            && deal.block >= BLOCK_BYTES
            && let Some(cut) = memmem::find(bytes, NUMBERED_ROW)
        {
            self.lanes[deal.lane].write_all(&bytes[..cut])?;
            (deal.lane, deal.block, bytes) = ((deal.lane + 1) % self.lanes.len(), 0, &bytes[cut..]);
        }
        deal.block += bytes.len();
        self.lanes[deal.lane].write_all(bytes)
    }

    /// The last lane has the sheet's own end, so a sheet that is cut off still fails.
    fn end_part(&mut self) -> io::Result<()> {
        let Part::Sheet(deal) = std::mem::replace(&mut self.part, Part::Unread) else {
            return Ok(());
        };
        let mut others = self.lanes.iter_mut().enumerate().filter(|(lane, _)| *lane != deal.lane);
        others.try_for_each(|(_, lane)| lane.write_all(b"</sheetData>"))
    }

    pub fn finish(mut self) -> io::Result<Vec<File>> {
        self.end_part()?;
        self.lanes.into_iter().map(|lane| lane.finish().map_err(to_io)).collect()
    }
}

fn names_other_encoding(start: &[u8]) -> bool {
    let first_tag = start[..memchr::memchr(b'>', start).unwrap_or(0)].to_ascii_lowercase();
    memmem::find(&first_tag, b"encoding").is_some() && memmem::find(&first_tag, b"utf-8").is_none()
}
