//! The unit of parallel work.

use std::sync::Arc;

use arrow_array::RecordBatch;

use crate::delimited::Table;
use crate::reject::Reason;
use crate::xml;

/// Whole records, as UTF-8 text, with all that is needed to parse them on their own.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub text: Vec<u8>,
    /// Where the text starts in its input, after decompression and conversion to UTF-8.
    pub offset: u64,
    /// The line on which the text starts, from 1. In a typed input, the row.
    pub line: u64,
    pub(crate) layout: Layout,
}

#[derive(Clone, Debug)]
pub(crate) enum Layout {
    Json {
        in_array: bool,
    },
    Delimited(Arc<Table>),
    Xml(Arc<xml::Records>),
    /// The tagged lines of a typed input. The first of them is a sample, and no row.
    Typed,
    /// Rows that are not printed yet, and about their size.
    Batch {
        rows: RecordBatch,
        bytes: usize,
    },
    /// One record that the reader already knows to be unusable.
    Rejected(Reason),
}

impl Chunk {
    /// A whole input that is to be one dead letter.
    pub fn rejected(text: Vec<u8>, reason: Reason) -> Self {
        Self { text, offset: 0, line: 1, layout: Layout::Rejected(reason) }
    }

    /// With no text yet.
    pub fn of_json_lines(line: u64) -> Self {
        Self { text: Vec::new(), offset: 0, line, layout: Layout::Json { in_array: false } }
    }

    /// This chunk with other text: none to remember it cheaply, the same to bring it back.
    #[must_use]
    pub fn with_text(&self, text: Vec<u8>) -> Self {
        Self { text, offset: self.offset, line: self.line, layout: self.layout.clone() }
    }

    pub fn bytes(&self) -> u64 {
        (if let Layout::Batch { bytes, .. } = self.layout { bytes } else { self.text.len() }) as u64
    }

    /// What [`Chunk::line`] counts, for messages.
    pub fn unit(&self) -> &'static str {
        if matches!(self.layout, Layout::Typed) { "row" } else { "line" }
    }

    /// The number of line ends in a part of the text.
    pub fn lines_in(&self, range: std::ops::Range<usize>) -> u64 {
        self.layout.count_lines(&self.text[range])
    }
}

impl Layout {
    pub(crate) fn count_lines(&self, text: &[u8]) -> u64 {
        let by_return = matches!(self, Layout::Delimited(table) if table.dialect.return_ends_row);
        memchr::memchr_iter(if by_return { b'\r' } else { b'\n' }, text).count() as u64
    }
}
