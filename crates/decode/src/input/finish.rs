//! Gives a chunk that has been cut all that only its whole input can tell.

use std::sync::Arc;

use super::charset::Charset;
use super::{ChunkReader, CutOff, ReadError};
use crate::chunk::{Chunk, Layout};
use crate::delimited::{Passage, is_row_count};

impl ChunkReader {
    pub(super) fn finish(&mut self, chunk: &mut Chunk) -> Result<(), ReadError> {
        if self.charset == Charset::Open && !matches!(chunk.layout, Layout::Rejected(_)) {
            self.charset = self.settle_charset(&chunk.text, &self.buffer)?;
        }
        self.refuse_unsure_charset()?;
        let raw = (self.charset == Charset::Windows1252)
            .then(|| chunk.convert_from_windows_1252())
            .flatten();
        chunk.is_first = std::mem::take(&mut self.is_at_start);
        chunk.is_last = self.exhausted && self.buffer.is_empty();
        chunk.folder_keys = self.folder_keys.clone();
        let Layout::Delimited(table) = &chunk.layout else { return Ok(()) };
        // The header of a file that was resumed has not been checked yet.
        self.options.check_header(table, &self.folder_keys)?;
        if !self.folder_keys.is_empty() {
            let added_keys = self.folder_keys.iter().filter(|key| !key.is_among(&table.header));
            chunk.folder_keys = added_keys.cloned().collect::<Arc<[_]>>();
        }
        let passage = Passage {
            table,
            raw: raw.as_deref().unwrap_or(&chunk.text),
            text: &chunk.text,
            offset: chunk.offset,
            body: self.body,
            rest: &self.buffer,
            is_ending: self.exhausted,
        };
        chunk.omitted = self.trimmer.omissions(&passage, self.reopen.as_ref())?;
        let ends_in_count =
            chunk.omitted.last().is_some_and(|(span, _)| is_row_count(&chunk.text[span.clone()]));
        self.cut_off.take_if(|sign| *sign == CutOff::Row && ends_in_count);
        Ok(())
    }
}
