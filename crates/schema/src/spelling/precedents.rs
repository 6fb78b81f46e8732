//! What whole files have shown, which a later file of their layout follows if it shows nothing itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Spelling, Verdict};
use crate::locale::Reading;
use crate::names::stem;
use crate::types::{Key, Schema};

/// Bounds the state. A file of a further layout is read as a first file would be.
const MAX_LAYOUTS: usize = 1000;

/// What some cells show of the two sides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    #[default]
    Nothing,
    First,
    Second,
    Both,
}

impl Shown {
    fn and(self, other: Shown) -> Shown {
        match (self, other) {
            (Shown::Nothing, one) | (one, Shown::Nothing) => one,
            _ if self == other => self,
            _ => Shown::Both,
        }
    }
}

/// What whole files have shown. Part of the state format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precedent {
    pub numbers: Shown,
    pub dates: Shown,
}

impl Precedent {
    #[must_use]
    pub fn and(self, other: Precedent) -> Precedent {
        Self { numbers: self.numbers.and(other.numbers), dates: self.dates.and(other.dates) }
    }

    /// The option that would settle it, if cells that were read by `earlier` are now shown to be otherwise.
    pub fn overturns(self, earlier: Precedent, layout: FileLayout) -> Option<&'static str> {
        let Spelling { numbers, dates, .. } = Spelling::UNKNOWN.following(earlier, layout);
        let differs = |shown, read| match (Verdict::of(shown), read) {
            (Verdict::Clear(side), Verdict::Clear(_) | Verdict::Everyday) => side != read.side(),
            _ => false,
        };
        let of_numbers = differs(self.numbers, numbers).then_some("decimal_separator");
        of_numbers.or(differs(self.dates, dates).then_some("date_format"))
    }
}

/// A header and a delimiter. Files that share them are likely to come from one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileLayout {
    /// Part of the state format.
    hash: u64,
    pub(super) delimiter: char,
}

impl FileLayout {
    pub const XML: FileLayout = FileLayout { hash: 0, delimiter: '<' };
    /// Stands in the place of the delimiter for a workbook's sheet. No text can have it as one.
    pub const OF_SHEETS: char = '\n';

    pub fn new<'a>(header: impl Iterator<Item = &'a Key>, delimiter: char) -> Self {
        let mut names: Vec<String> = header.map(|key| stem(&key.text)).collect();
        names.sort();
        let hash =
            xxhash_rust::xxh3::xxh3_64(format!("{delimiter}{}", names.join("\n")).as_bytes());
        Self { hash, delimiter }
    }

    pub fn is_of_sheet(self) -> bool {
        self.delimiter == Self::OF_SHEETS
    }

    /// Where `;` parts the cells, `,` is often the point.
    pub(super) fn has_semicolons(self) -> bool {
        self.delimiter == ';'
    }

    fn key(self) -> String {
        format!("{:016x}", self.hash)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Precedents(BTreeMap<String, Precedent>);

impl Precedents {
    /// The schema's own. State format 2 kept a reading for each column instead, which is taken to
    /// hold for XML, and for files with just these columns and a delimiter that is usual for it.
    pub fn of(schema: &Schema) -> Self {
        let mut all = schema.precedents.clone();
        let has =
            |reading| schema.fields.iter().any(|field| field.loaded && field.reading == reading);
        let shown = |first, second| {
            let side = |reading, shown| if has(reading) { shown } else { Shown::Nothing };
            side(first, Shown::First).and(side(second, Shown::Second))
        };
        let precedent = Precedent {
            numbers: shown(Reading::DecimalPoint, Reading::DecimalComma),
            dates: shown(Reading::DayFirst, Reading::MonthFirst),
        };
        if all.is_empty() && precedent != Precedent::default() {
            let delimiters = match precedent.numbers {
                Shown::First => ",|\t",
                Shown::Second => ";",
                Shown::Nothing | Shown::Both => ",;|\t",
            };
            all.add(FileLayout::XML, precedent);
            for delimiter in delimiters.chars() {
                let header = schema.fields.iter().filter_map(|field| field.keys.first());
                all.add(FileLayout::new(header, delimiter), precedent);
            }
        }
        all
    }

    /// Whether any file has written its numbers like `1.234,5`.
    pub fn show_decimal_commas(&self) -> bool {
        self.0.values().any(|precedent| matches!(precedent.numbers, Shown::Second | Shown::Both))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, layout: FileLayout, shown: Precedent) {
        if self.0.len() < MAX_LAYOUTS || self.0.contains_key(&layout.key()) {
            let known = self.0.entry(layout.key()).or_default();
            *known = known.and(shown);
        }
    }

    pub fn get(&self, layout: FileLayout) -> Precedent {
        self.0.get(&layout.key()).copied().unwrap_or_default()
    }
}
