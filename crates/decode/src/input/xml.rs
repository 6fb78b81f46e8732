//! The reader's steps through XML, which has its own idea of how much text it needs.

use std::sync::Arc;

use super::{ChunkReader, ReadError, Step};
use crate::chunk::{Chunk, Layout};
use crate::xml::{Cutter, RecordNames, Supply};

impl ChunkReader {
    pub(super) fn begin_xml(&mut self) {
        self.xml = Some(Cutter::new(&self.options, self.limits));
        self.layout = Some(Layout::Xml(Arc::default()));
    }

    /// Whether the input is XML. Call it before the first step.
    pub fn is_xml(&mut self) -> Result<bool, ReadError> {
        if self.layout.is_none() && self.peek()?.trim_ascii_start().starts_with(b"<") {
            self.sniff(None)?;
        }
        Ok(self.xml.is_some())
    }

    /// For XML: tells it what the records of the other files of its table are.
    pub fn expect_xml_records(&mut self, names: &RecordNames) {
        if self.xml.is_none() {
            self.begin_xml();
        }
        self.xml.iter_mut().for_each(|cutter| cutter.expect(names));
    }

    /// Ends at `until` at the latest.
    pub(super) fn step_xml(&mut self, until: u64) -> Result<Step, ReadError> {
        let mut wanted = self.chunk_bytes;
        loop {
            let supply = match self.fill(wanted)? {
                false => Supply::Idle,
                true if self.exhausted => Supply::Nothing,
                true => Supply::More,
            };
            let Some(cutter) = &mut self.xml else { return Ok(Step::End) };
            let (end, records) =
                cutter.cut(&self.buffer, self.offset, supply, self.chunk_bytes, until)?;
            self.guesses.extend(cutter.take_guesses());
            match supply {
                _ if end > 0 => {
                    let chunk = self.take(end);
                    if !records.is_empty() {
                        return Ok(Step::Chunk(Chunk {
                            layout: Layout::Xml(Arc::new(records)),
                            ..chunk
                        }));
                    }
                }
                Supply::More if self.offset < until => wanted = self.buffer.len() * 2,
                Supply::Idle => return Ok(Step::Idle),
                _ => return Ok(Step::End),
            }
        }
    }

    /// Whether `record_path` matched nothing. Such an input is read again once that is corrected.
    pub fn has_missed_its_records(&self) -> bool {
        self.xml.as_ref().is_some_and(Cutter::has_missed)
    }
}
