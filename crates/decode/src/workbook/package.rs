//! A first look through the zip archive that an xlsx, xlsb or ods file is.
//!
//! `calamine` sets no bound on what it unpacks, and leaves checksums unread. It would also parse a
//! sheet a second time for its merged cells, which are listed after the rows. A search of the bytes
//! does all three in a fraction of that time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use calamine::Dimensions;
use memchr::memmem;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

use super::lanes::Dealer;
use super::{WorkbookFormat, over_limit, too_large};
use crate::input::ReadError;
use crate::input::zip::{self as archive, Member};
use crate::typed::damaged;

const BLOCK_BYTES: usize = 256 << 10;
/// The parser holds a text between two tags whole. That of a cell has at most 32,767 letters.
const LONGEST_TEXT: usize = 16 << 20;
/// The parts that are held in memory, by the end of their names, and the most bytes for each.
const HELD_PARTS: [(&str, u64); 5] = [
    ("sharedstrings.xml", 512 << 20),
    ("sharedstrings.bin", 512 << 20),
    ("styles.xml", 32 << 20),
    ("workbook.xml", 32 << 20),
    (".rels", 32 << 20),
];
/// No tag for merged cells is longer.
const OVERLAP: usize = 128;

impl WorkbookFormat {
    /// `None` if the archive is no workbook, or is damaged.
    pub(crate) fn of_zip(file: &File) -> Option<Self> {
        let mut archive = ZipArchive::new(BufReader::new(file)).ok()?;
        let parts = [("xl/workbook.xml", Self::Xlsx), ("xl/workbook.bin", Self::Xlsb)];
        let found = parts.into_iter().find(|(part, _)| archive.index_for_name(part).is_some());
        found.map(|(_, format)| format).or_else(|| {
            let mut kind = String::new();
            archive.by_name("mimetype").ok()?.take(100).read_to_string(&mut kind).ok()?;
            kind.starts_with("application/vnd.oasis.opendocument.spreadsheet").then_some(Self::Ods)
        })
    }
}

pub(super) struct Package {
    file: Arc<File>,
    pub parts: Vec<Member>,
    /// By the path of the sheet's part, in lower case.
    merges: HashMap<String, Vec<Dimensions>>,
}

/// What `calamine` does not tell of an xlsx file.
#[derive(Default)]
pub(super) struct XlsxFacts {
    /// By the name of the sheet.
    pub merges: HashMap<String, Vec<Dimensions>>,
    /// Its writer asks for all formulas to be calculated when it is opened.
    pub awaits_calculation: bool,
}

impl Package {
    /// Fails if the sizes that the parts declare are over a limit.
    pub fn open(file: &File, most_bytes: u64) -> Result<Self, ReadError> {
        let (parts, file) = (archive::parts(file)?, Arc::new(file.try_clone()?));
        let mut unpacked = 0;
        for part in &parts {
            let path = part.path.to_lowercase();
            unpacked = part.bytes.saturating_add(unpacked);
            if unpacked > most_bytes {
                return Err(too_large(most_bytes));
            }
            let is_over = |(end, most): &&(&str, u64)| path.ends_with(end) && part.bytes > *most;
            if let Some((end, most)) = HELD_PARTS.iter().find(is_over) {
                let most = most >> 20;
                return Err(over_limit(format!("its {end} is over the limit of {most} MiB")));
            }
        }
        Ok(Self { file, parts, merges: HashMap::new() })
    }

    /// Unpacks every part once, and fails if one is damaged or is not of its declared size.
    pub fn check(&mut self, mut dealer: Option<&mut Dealer>) -> Result<(), ReadError> {
        for part in &self.parts {
            dealer.iter_mut().try_for_each(|dealer| dealer.start_part(&part.path))?;
            let deal = |bytes: &[u8]| dealer.iter_mut().try_for_each(|dealer| dealer.write(bytes));
            self.merges.insert(part.path.to_lowercase(), search(part, &self.file, deal)?);
        }
        Ok(())
    }

    /// Shows `visit` the events of an XML part, if there is such a part.
    pub fn walk(
        &self,
        path: &str,
        mut visit: impl FnMut(&Event) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let Some(part) = self.parts.iter().find(|part| part.path.eq_ignore_ascii_case(path)) else {
            return Ok(());
        };
        let mut reader = Reader::from_reader(BufReader::new(part.open(self.file.clone())?));
        reader.config_mut().expand_empty_elements = true;
        let mut buffer = Vec::new();
        loop {
            match reader.read_event_into(&mut buffer).map_err(damaged)? {
                Event::Eof => return Ok(()),
                event => visit(&event)?,
            }
            buffer.clear();
        }
    }

    pub fn into_xlsx_facts(mut self) -> Result<XlsxFacts, ReadError> {
        let (mut paths, mut sheets, mut facts) = (HashMap::new(), Vec::new(), XlsxFacts::default());
        self.walk("xl/_rels/workbook.xml.rels", |event| {
            if let Event::Start(tag) = event {
                paths.extend(attribute(tag, "Id").zip(attribute(tag, "Target")));
            }
            Ok(())
        })?;
        self.walk("xl/workbook.xml", |event| {
            let Event::Start(tag) = event else { return Ok(()) };
            match tag.local_name().as_ref() {
                "sheet" => sheets.extend(attribute(tag, "name").zip(attribute(tag, "id"))),
                "calcPr" => {
                    facts.awaits_calculation = attribute(tag, "fullCalcOnLoad")
                        .is_some_and(|flag| flag == "1" || flag == "true")
                }
                _ => {}
            }
            Ok(())
        })?;
        for (name, id) in sheets {
            let Some(target) = paths.get(&id).map(|path| path.to_lowercase()) else { continue };
            let path = target.strip_prefix('/').map_or_else(|| format!("xl/{target}"), Into::into);
            facts.merges.extend(self.merges.remove(&path).map(|merges| (name, merges)));
        }
        Ok(facts)
    }
}

/// The value of the attribute that has this name, with any prefix.
pub(super) fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let mut all = tag.attributes();
    let found = all.with_checks(false).flatten().find(|one| one.key.local_name().as_ref() == name);
    Some(found?.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned())
}

/// Shows `visit` all bytes of a part, and returns the merged cells that it lists.
fn search(
    part: &Member,
    file: &Arc<File>,
    mut visit: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<Vec<Dimensions>, ReadError> {
    let (mut bytes, finder) = (part.open(file.clone())?, memmem::Finder::new("mergeCell "));
    let (mut block, mut merges) = (vec![0; OVERLAP + BLOCK_BYTES], Vec::new());
    let (mut kept, mut unpacked, mut without_tag) = (0, 0, 0);
    let is_xml = part.path.to_lowercase().ends_with(".xml");
    loop {
        let read = bytes.read(&mut block[kept..])?;
        let text = &block[..kept + read];
        unpacked += read as u64;
        without_tag = memchr::memrchr(b'<', text).map_or(without_tag + read, |at| text.len() - at);
        if unpacked > part.bytes {
            return Err(damaged("a part is longer than it says").into());
        }
        if is_xml && without_tag > LONGEST_TEXT {
            let most = LONGEST_TEXT >> 20;
            return Err(over_limit(format!("one of its texts is over the limit of {most} MiB")));
        }
        visit(&text[kept..])?;
        // A tag near the end may be cut in two, and is looked at with the next block.
        let settled = if read == 0 { text.len() } else { text.len().saturating_sub(OVERLAP) };
        let starts = finder.find_iter(text).take_while(|&at| at < settled && is_xml);
        merges
            .extend(starts.filter_map(|at| merged_range(&text[at..text.len().min(at + OVERLAP)])));
        if read == 0 {
            return Ok(merges);
        }
        kept = text.len() - settled;
        block.copy_within(settled..settled + kept, 0);
    }
}

/// Reads `mergeCell ref="A1:C2"/>`. The same words in a cell's text have no such end, since `>`
/// is escaped there.
fn merged_range(tag: &[u8]) -> Option<Dimensions> {
    let tag =
        str::from_utf8(&tag[..memchr::memchr2(b'>', b'<', tag).filter(|&at| tag[at] == b'>')?]);
    let (start, end) = tag.ok()?.split(['"', '\'']).nth(1)?.split_once(':')?;
    Some(Dimensions { start: position(start)?, end: position(end)? })
}

/// The row and the column of `C2`, from 0.
fn position(name: &str) -> Option<(u32, u32)> {
    let (letters, digits) = name.split_at(name.find(|letter: char| !letter.is_ascii_uppercase())?);
    let column = letters.bytes().take(3).fold(0, |sum, letter| sum * 26 + u32::from(letter - b'@'));
    digits.parse::<u32>().ok()?.checked_sub(1).zip(column.checked_sub(1))
}

/// Keeps an error of the operating system as that, so that a full disk is not taken for damage.
pub(super) fn to_io(error: impl std::error::Error + 'static) -> io::Error {
    let first: &dyn std::error::Error = &error;
    let mut causes = std::iter::successors(Some(first), |error| error.source());
    let code = causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(|| damaged(error.to_string()), io::Error::from_raw_os_error)
}
