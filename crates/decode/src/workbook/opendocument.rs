//! What must be known of an ods file before `calamine` reads it, and what that does not tell.
//!
//! One element may stand for a million equal cells, and the library makes a copy for each. So their
//! number and their text are counted first.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use calamine::Dimensions;
use quick_xml::events::{BytesStart, Event};

use super::package::{Package, attribute};
use super::row::{MAX_COLUMNS, MAX_ROWS};
use super::{MAX_HELD_CELLS, encrypted, too_large, too_many_cells};
use crate::input::ReadError;

#[derive(Default)]
pub(super) struct OdsSheet {
    pub merges: Vec<Dimensions>,
    /// By row and column.
    pub meanings: BTreeMap<(u32, u32), Meaning>,
}

/// What a cell is, where its stored value does not show that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Its format counts hours past 24. The file stores times of day in the same way.
    Duration,
    /// A formula whose result is stored as a number, and shown as `TRUE` or `FALSE`.
    Boolean,
    /// A formula with neither a value nor a paragraph, which empty text would have.
    NoResult,
}

#[derive(Default)]
struct Survey {
    sheets: HashMap<String, OdsSheet>,
    /// The number formats that show a duration, and the cell styles that have one.
    duration_styles: HashSet<String>,
    /// Those of the columns of the present sheet, by their place.
    columns_of_durations: Vec<bool>,
    name: String,
    sheet: OdsSheet,
    /// Where the present element stands, with its repeats.
    rows: Range<u32>,
    columns: Range<u32>,
    is_formula: bool,
    meaning: Option<Meaning>,
    /// How far the filled cells of the present sheet reach.
    extent: (u32, u32),
    cells_of_earlier_sheets: u64,
    text_bytes: u64,
}

/// By the name of the sheet.
pub(super) fn survey(
    package: &Package,
    most_bytes: u64,
) -> Result<HashMap<String, OdsSheet>, ReadError> {
    package.walk("META-INF/manifest.xml", |event| match event {
        Event::Start(tag) if tag.local_name().as_ref() == "encryption-data" => Err(encrypted()),
        _ => Ok(()),
    })?;
    let mut survey = Survey::default();
    for path in ["styles.xml", "content.xml"] {
        package.walk(path, |event| {
            match event {
                Event::Start(tag) => survey.enter(tag),
                Event::Text(text) => survey.read_text(text),
                Event::CData(text) => survey.read_text(text),
                Event::GeneralRef(_) => survey.count_text(1),
                Event::End(tag) => survey.leave(tag.name().as_ref()),
                _ => {}
            }
            if survey.cells() > MAX_HELD_CELLS {
                return Err(too_many_cells());
            }
            if survey.text_bytes > most_bytes { Err(too_large(most_bytes)) } else { Ok(()) }
        })?;
    }
    Ok(survey.sheets)
}

fn count(tag: &BytesStart, name: &str) -> u32 {
    let count = attribute(tag, name).and_then(|text| text.parse::<u64>().ok());
    count.map_or(1, |count| count.min(MAX_ROWS.into()) as u32)
}

fn has_value(tag: &BytesStart) -> bool {
    let mut all = tag.attributes();
    all.with_checks(false).flatten().any(|one| one.key.as_ref().ends_with("value"))
}

/// The next `count` places after `before`, as far as a sheet has them.
fn next(before: &Range<u32>, count: u32, most: u32) -> Range<u32> {
    before.end..(before.end + count).min(most)
}

impl Survey {
    fn cells(&self) -> u64 {
        self.cells_of_earlier_sheets + u64::from(self.extent.0) * u64::from(self.extent.1)
    }

    fn count_text(&mut self, bytes: u64) {
        self.text_bytes += bytes * self.rows.len() as u64 * self.columns.len() as u64;
    }

    fn read_text(&mut self, text: &str) {
        self.count_text(text.len() as u64);
        if self.is_formula && matches!(text, "TRUE" | "FALSE") {
            self.meaning = Some(Meaning::Boolean);
        }
    }

    /// `None` if the tag does not name a style in this attribute.
    fn shows_duration(&self, tag: &BytesStart, name: &str) -> Option<bool> {
        attribute(tag, name).map(|style| self.duration_styles.contains(&style))
    }

    fn enter(&mut self, tag: &BytesStart) {
        match tag.name().as_ref() {
            "number:time-style"
                if attribute(tag, "truncate-on-overflow").is_some_and(|flag| flag == "false") =>
            {
                self.duration_styles.extend(attribute(tag, "name"))
            }
            "style:style" => {
                let inherited = || self.shows_duration(tag, "parent-style-name");
                if self.shows_duration(tag, "data-style-name").or_else(inherited) == Some(true) {
                    self.duration_styles.extend(attribute(tag, "name"));
                }
            }
            "table:table" => self.name = attribute(tag, "name").unwrap_or_default(),
            "table:table-column" => {
                let known = self.columns_of_durations.len() as u32;
                let end = next(&(0..known), count(tag, "number-columns-repeated"), MAX_COLUMNS).end;
                let is_duration = self.shows_duration(tag, "default-cell-style-name");
                self.columns_of_durations.resize(end as usize, is_duration == Some(true));
            }
            "table:table-row" => {
                self.rows = next(&self.rows, count(tag, "number-rows-repeated"), MAX_ROWS);
                self.columns = 0..0;
            }
            "table:table-cell" | "table:covered-table-cell" => self.enter_cell(tag),
            "text:p" => _ = self.meaning.take_if(|meaning| *meaning == Meaning::NoResult),
            "text:s" => self.count_text(count(tag, "c").into()),
            _ => {}
        }
    }

    fn enter_cell(&mut self, tag: &BytesStart) {
        self.columns = next(&self.columns, count(tag, "number-columns-repeated"), MAX_COLUMNS);
        let is_content = |name: &str| name.contains("value") || name.ends_with("formula");
        let mut attributes = tag.attributes();
        let content = attributes.with_checks(false).flatten();
        let content = content.filter(|one| is_content(one.key.as_ref()));
        let Some(longest) = content.map(|one| one.value.len()).max() else { return };
        self.count_text(longest as u64);
        self.extent = (self.rows.end, self.extent.1.max(self.columns.end));
        let start = (self.rows.start, self.columns.start);
        let spans = ["number-rows-spanned", "number-columns-spanned"];
        let [down, across] = spans.map(|name| count(tag, name).saturating_sub(1));
        if down + across > 0 {
            self.sheet.merges.push(Dimensions { start, end: (start.0 + down, start.1 + across) });
        }
        let formula = attribute(tag, "formula");
        self.is_formula = formula.is_some();
        let shows_duration = || {
            let of_column = self.columns_of_durations.get(start.1 as usize).copied();
            self.shows_duration(tag, "style-name").or(of_column) == Some(true)
        };
        self.meaning = match formula.as_deref() {
            _ if attribute(tag, "time-value").is_some() => {
                shows_duration().then_some(Meaning::Duration)
            }
            // These are shown in the language of the program.
            Some("of:=TRUE()" | "of:=FALSE()") if has_value(tag) => Some(Meaning::Boolean),
            Some(_) if !has_value(tag) => Some(Meaning::NoResult),
            _ => None,
        };
    }

    fn leave_cell(&mut self) {
        if let Some(meaning) = self.meaning.take() {
            for row in self.rows.clone() {
                self.sheet
                    .meanings
                    .extend(self.columns.clone().map(|column| ((row, column), meaning)));
            }
        }
        (self.columns.start, self.is_formula) = (self.columns.end, false);
    }

    fn leave(&mut self, name: &str) {
        match name {
            "table:table" => {
                self.cells_of_earlier_sheets = self.cells();
                (self.extent, self.rows, self.columns) = ((0, 0), 0..0, 0..0);
                self.columns_of_durations.clear();
                self.sheets.insert(std::mem::take(&mut self.name), std::mem::take(&mut self.sheet));
            }
            "table:table-cell" | "table:covered-table-cell" => self.leave_cell(),
            _ => {}
        }
    }
}
