//! The unit of parallel work.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;

use crate::avro::AvroSchema;
use crate::delimited::{Omission, Table};
use crate::folder_keys::FolderKey;
use crate::input::charset::from_windows_1252;
use crate::record_format::Retried;
use crate::reject::Reason;
use crate::xml;

/// Whole records, with all that is needed to decode them on their own.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// UTF-8, unless the records are those of a typed input and have not been printed.
    pub text: Vec<u8>,
    /// Where the text starts in its input, after decompression, and after conversion from an encoding that it names.
    pub offset: u64,
    /// The line on which the text starts, from 1. In a typed input, the count of earlier rows,
    /// since printing puts a sample on the line before the first.
    pub line: u64,
    /// It has the first records of its file or message, or the last.
    pub is_first: bool,
    pub is_last: bool,
    pub(crate) layout: Layout,
    /// Its length in the input, if that has it in Windows-1252.
    pub(crate) encoded_bytes: Option<usize>,
    /// Rows that are no records.
    pub(crate) omitted: Vec<(Range<usize>, Omission)>,
    pub folder_keys: Arc<[FolderKey]>,
    /// Of a typed file or stream: a hash of the values of each row.
    pub(crate) row_hashes: Option<Vec<u64>>,
    /// Of a chunk that is rejected whole: the layout of the input that it was cut from.
    pub(crate) input_layout: Option<Box<Layout>>,
    pub retried: Option<Box<Retried>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Layout {
    Json {
        in_array: bool,
    },
    Delimited(Arc<Table>),
    Xml(Arc<xml::Records>),
    /// Tagged lines. A sample is a first line that shows the types and is no row.
    Tagged {
        has_sample: bool,
    },
    /// Avro values, one after the other, and about their size once they are decoded.
    Avro {
        schema: Arc<AvroSchema>,
        rows: usize,
        bytes: usize,
    },
    /// Arrow rows, and about their size.
    Batch {
        rows: RecordBatch,
        bytes: usize,
    },
    /// One record that the reader already knows to be unusable.
    Rejected(Reason),
}

impl Chunk {
    pub(crate) fn new(text: Vec<u8>, offset: u64, line: u64, layout: Layout) -> Self {
        let (is_first, is_last, encoded_bytes, omitted, folder_keys) = Default::default();
        Self {
            text,
            offset,
            line,
            is_first,
            is_last,
            layout,
            encoded_bytes,
            omitted,
            folder_keys,
            row_hashes: None,
            input_layout: None,
            retried: None,
        }
    }

    /// A whole input that is to be one dead letter.
    pub fn rejected(text: Vec<u8>, reason: Reason) -> Self {
        Self::new(text, 0, 1, Layout::Rejected(reason))
    }

    /// With no text yet.
    pub fn of_json_lines(line: u64) -> Self {
        Self::new(Vec::new(), 0, line, Layout::Json { in_array: false })
    }

    /// For tagged lines of the types that `sample` shows, the first of which will be on `line`.
    pub fn of_tagged_lines(sample: &[u8], line: u64) -> Self {
        let layout = Layout::Tagged { has_sample: true };
        Self::new([sample, b"\n"].concat(), 0, line.wrapping_sub(1), layout)
    }

    /// This chunk with other text: none to remember it cheaply, the same to bring it back.
    #[must_use]
    pub fn with_text(&self, text: Vec<u8>) -> Self {
        let (layout, omitted) = (self.layout.clone(), self.omitted.clone());
        Self {
            text,
            layout,
            omitted,
            folder_keys: self.folder_keys.clone(),
            row_hashes: None,
            input_layout: self.input_layout.clone(),
            retried: self.retried.clone(),
            ..*self
        }
    }

    /// How many bytes of its input it stands for.
    pub fn input_bytes(&self) -> usize {
        self.encoded_bytes.unwrap_or(self.text.len())
    }

    /// This chunk again, from the bytes that its input has for it.
    #[must_use]
    pub fn with_input(&self, bytes: Vec<u8>) -> Self {
        self.with_text(if self.encoded_bytes.is_some() { from_windows_1252(&bytes) } else { bytes })
    }

    /// Returns the text as it was, if it has changed. XML is converted record by record, since
    /// its records have been found by their places.
    pub(crate) fn convert_from_windows_1252(&mut self) -> Option<Vec<u8>> {
        match &mut self.layout {
            Layout::Xml(records) => Arc::make_mut(records).is_windows_1252 = true,
            Layout::Json { .. } | Layout::Delimited(_) if !self.text.is_ascii() => {
                self.encoded_bytes = Some(self.text.len());
                let converted = from_windows_1252(&self.text);
                return Some(std::mem::replace(&mut self.text, converted));
            }
            _ => {}
        }
        None
    }

    /// How many bytes of its input a part of the text stands for.
    pub fn input_bytes_in(&self, range: Range<usize>) -> u64 {
        let starts_letter = |byte: &&u8| **byte & 0xC0 != 0x80;
        let letters = || self.text[range.clone()].iter().filter(starts_letter).count();
        self.encoded_bytes.map_or(range.len(), |_| letters()) as u64
    }

    /// About how much memory its records take.
    pub fn bytes(&self) -> u64 {
        match self.layout {
            Layout::Batch { bytes, .. } | Layout::Avro { bytes, .. } => bytes as u64,
            _ => self.text.len() as u64,
        }
    }

    /// What [`Chunk::line`] counts, for messages.
    pub fn unit(&self) -> &'static str {
        match &self.layout {
            Layout::Delimited(table) if table.dialect.is_sheet => "row",
            Layout::Tagged { .. } | Layout::Batch { .. } | Layout::Avro { .. } => "row",
            _ => "line",
        }
    }

    pub fn is_delimited(&self) -> bool {
        matches!(self.layout, Layout::Delimited(_))
    }

    pub fn is_json(&self) -> bool {
        matches!(self.layout, Layout::Json { .. })
    }

    /// Whether it holds the rows of a typed input, which must be printed before they can be shredded.
    pub fn is_typed(&self) -> bool {
        matches!(self.layout, Layout::Batch { .. } | Layout::Avro { .. })
    }

    /// Whether all of its content is in [`Chunk::text`], so that saving that is enough to bring it back.
    pub fn is_all_text(&self) -> bool {
        !matches!(self.layout, Layout::Batch { .. })
    }

    /// The number of line ends in a part of the text.
    pub fn lines_in(&self, range: Range<usize>) -> u64 {
        self.layout.count_lines(&self.text[range])
    }
}

impl Layout {
    pub(crate) fn count_lines(&self, text: &[u8]) -> u64 {
        let by_return = matches!(self, Layout::Delimited(table) if table.dialect.return_ends_row);
        memchr::memchr_iter(if by_return { b'\r' } else { b'\n' }, text).count() as u64
    }
}
