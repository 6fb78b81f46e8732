//! What the repairs of all formats share: their kinds, and where repaired text stands in a chunk.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::reject::{Reason, Reject};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Repair {
    Ampersand,
    BadEscape,
    Comma,
    Comment,
    ControlCharacter,
    EncodedTwice,
    Encoding,
    ErrorCell,
    LoneSurrogate,
    NotFinite,
    Padding,
    PythonLiteral,
    Quotes,
    ShortRow,
    StrayQuote,
}

impl Repair {
    /// The stable name in a run's summary.
    pub fn code(self) -> &'static str {
        match self {
            Repair::Ampersand => "bare_ampersand",
            Repair::BadEscape => "bad_escape",
            Repair::Comma => "comma",
            Repair::Comment => "comment",
            Repair::ControlCharacter => "control_character",
            Repair::EncodedTwice => "encoded_twice",
            Repair::Encoding => "windows_1252",
            Repair::ErrorCell => "error_cell",
            Repair::LoneSurrogate => "lone_surrogate",
            Repair::NotFinite => "nan_or_infinity",
            Repair::Padding => "padding",
            Repair::PythonLiteral => "python_literal",
            Repair::Quotes => "quotes",
            Repair::ShortRow => "short_row",
            Repair::StrayQuote => "stray_quote",
        }
    }
}

pub(crate) type Kinds = BTreeSet<Repair>;

/// How many records needed each kind of repair.
pub type Repairs = BTreeMap<Repair, u64>;

/// A chunk's text with its repaired records in the place of the broken ones.
///
/// Cells point into this text, so they stay in input order. It may also be made of nothing but
/// patches: the tagged lines that XML or a transform gives.
#[derive(Debug, Default)]
pub struct Patched {
    pub text: Vec<u8>,
    /// Where each patch stands here, and what it replaces in the original.
    patches: Vec<(Range<usize>, Range<usize>)>,
    /// Dead letters quote this text, and not the original.
    pub is_quoted: bool,
}

impl Patched {
    /// A text that was made from records. Each comes with its place there and in the original.
    pub(crate) fn of_records(text: Vec<u8>, places: Vec<(Range<usize>, Range<usize>)>) -> Self {
        Self { text, patches: places, is_quoted: false }
    }
    /// Makes the text since the last line a line that stands for `old`.
    pub fn end_line(&mut self, old: Range<usize>) {
        self.patches.push((self.line_start()..self.text.len(), old));
        self.text.push(b'\n');
    }

    pub fn drop_open_line(&mut self) {
        self.text.truncate(self.line_start());
    }

    fn line_start(&self) -> usize {
        self.patches.last().map_or(0, |(new, _)| new.end + 1)
    }

    pub fn reject_all(&self, reason: &Reason) -> impl Iterator<Item = Reject> {
        self.patches.iter().map(|(line, _)| self.reject(line.clone(), reason.clone()))
    }

    /// The reject for a record of this text.
    pub fn reject(&self, record: Range<usize>, reason: Reason) -> Reject {
        let rewritten = self.is_quoted.then(|| self.text[record.clone()].to_vec());
        Reject { rewritten, ..Reject::new(self.original(record), reason) }
    }

    /// What to add, wrapping, to a position in the original that lies after every patch so far.
    pub fn shift(&self) -> usize {
        self.patches.last().map_or(0, |(new, old)| new.end.wrapping_sub(old.end))
    }

    pub fn patch(&mut self, original: &[u8], old: Range<usize>, repaired: &[u8]) {
        self.copy_up_to(original, old.start);
        self.patches.push((self.text.len()..self.text.len() + repaired.len(), old));
        self.text.extend_from_slice(repaired);
    }

    /// `None` if nothing was repaired.
    pub fn finish(mut self, original: &[u8]) -> Option<Self> {
        self.patches.last()?;
        self.copy_up_to(original, original.len());
        Some(self)
    }

    fn copy_up_to(&mut self, original: &[u8], end: usize) {
        let copied = self.patches.last().map_or(0, |(_, old)| old.end);
        self.text.reserve(original.len() - copied);
        self.text.extend_from_slice(&original[copied..end]);
    }

    /// Where a record of this text stands in the original.
    pub fn original(&self, record: Range<usize>) -> Range<usize> {
        let before = self.patches.partition_point(|(new, _)| new.start <= record.start);
        match self.patches[..before].last() {
            None => record,
            Some((new, old)) if record.start < new.end => old.clone(),
            Some((new, old)) => record.start - new.end + old.end..record.end - new.end + old.end,
        }
    }
}
