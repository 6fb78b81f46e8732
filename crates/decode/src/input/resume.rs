//! How far an input has been read, and picking up from there.

use serde::{Deserialize, Serialize};
use skippr_schema::Key;

use super::ReadError;
use super::ending::Ending;
use super::prefix::{self, digest};
use super::reader::{ChunkReader, Step};
use super::sample::Sample;
use crate::chunk::Layout;
use crate::delimited::{self, Dialect};
use crate::xml::{Cutter, RecordNames};

const STEP_BYTES: u64 = 1 << 20;

/// Stored in checkpoints. Offsets count as [`crate::Chunk::offset`] does, so
/// a compressed file that gains a member has simply been appended to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub offset: u64,
    /// XXH3-128 of all the text before `offset`.
    pub hash: String,
    /// Finds this position from the start of a text. Format 2 saved neither this nor the sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<String>,
    #[serde(default, skip_serializing_if = "Sample::is_empty")]
    pub sample: Sample,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) in_array: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) dialect: Option<Dialect>,
    /// Only of a rotated log that goes on under the header of the file before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) header: Option<Vec<Key>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_xml: bool,
    #[serde(default, skip_serializing_if = "RecordNames::is_empty")]
    pub xml_records: RecordNames,
    /// It counts the row hashes of a typed input. Format 2 counted the rows' printed text instead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_typed: bool,
    pub ending: Ending,
}

impl Position {
    pub fn is_of_a_table(&self) -> bool {
        self.dialect.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumed {
    /// What was read before is unchanged. Reading goes on after it.
    After,
    /// The last row has grown. Reading goes on from its start.
    AtGrownRow,
    /// What was read before has changed. This reader is spent.
    Rewritten,
}

impl ChunkReader {
    /// The position after the last chunk.
    pub fn position(&self) -> Position {
        if let Some(typed) = &self.typed {
            return typed.position();
        }
        Position {
            // With no row read, the layout is better guessed again once the file has some.
            offset: if self.offset == self.body { 0 } else { self.offset },
            hash: digest(&self.hasher),
            head: prefix::head(&self.head),
            sample: self.sample.clone(),
            in_array: matches!(self.layout, Some(Layout::Json { in_array: true })),
            dialect: match &self.layout {
                Some(Layout::Delimited(table)) => Some(table.dialect),
                _ => None,
            },
            header: self.inherited_header.clone(),
            is_xml: self.xml.is_some(),
            is_typed: false,
            xml_records: self.xml.as_ref().map(Cutter::record_names).unwrap_or_default(),
            ending: self.ending,
        }
    }

    /// Whether the input has shown the layout that it had at `saved`, even if it has no record.
    pub fn is_laid_out_as(&self, saved: &Position) -> bool {
        let delimiter = |position: &Position| position.dialect.map(|dialect| dialect.delimiter);
        self.layout.is_some() && delimiter(&self.position()) == delimiter(saved)
    }

    /// Passes over what was read before, checking that it is still the same. Call it first.
    pub fn resume(&mut self, saved: &Position) -> Result<Resumed, ReadError> {
        if saved.offset == 0 {
            return Ok(Resumed::After);
        }
        (self.sample, self.is_at_start) = (saved.sample.clone(), false);
        if saved.is_typed && self.typed.is_none()
            || self.layout.is_some() && (saved.is_xml || saved.dialect.is_some())
        {
            return Ok(Resumed::Rewritten);
        }
        if let Some(typed) = &mut self.typed {
            return Ok(typed.resume(saved, self.limits.record_bytes)?);
        }
        if saved.is_xml {
            return self.resume_xml(saved);
        }
        if let Some((dialect, header)) = saved.dialect.zip(saved.header.clone()) {
            self.inherit(dialect, header)?;
        }
        match saved
            .dialect
            .filter(|_| saved.header.is_none())
            .map(|dialect| self.sniff(Some(dialect)))
        {
            None => drop(self.layout.get_or_insert(Layout::Json { in_array: saved.in_array })),
            Some(Ok(true)) => {}
            Some(Ok(false) | Err(ReadError::Refused { .. })) => return Ok(Resumed::Rewritten),
            Some(Err(error)) => return Err(error),
        }
        let closed = if let Ending::OpenRow(start) = saved.ending { start } else { saved.offset };
        while self.offset < closed && !(self.exhausted && self.buffer.is_empty()) {
            let length = STEP_BYTES.min(closed - self.offset) as usize;
            self.fill(length)?;
            self.take(length.min(self.buffer.len()));
        }
        let open = saved.offset.saturating_sub(closed) as usize;
        self.fill(open + 2)?;
        let mut hasher = self.hasher.clone();
        hasher.update(&self.buffer[..open.min(self.buffer.len())]);
        if self.offset != closed || digest(&hasher) != saved.hash {
            return Ok(Resumed::Rewritten);
        }
        if saved.ending == Ending::CutRow && self.buffer.is_empty() {
            self.ending = saved.ending;
        }
        let Some(dialect) = saved.dialect.filter(|_| open > 0) else { return Ok(Resumed::After) };
        let added = &self.buffer[open..self.buffer.len().min(open + 2)];
        if matches!(added, [] | [b'\r']) {
            self.ending = saved.ending;
        } else if !matches!(added[0], b'\r' | b'\n')
            || delimited::cut(&self.buffer[..open + added.len()], dialect) <= open
        {
            return Ok(Resumed::AtGrownRow);
        }
        self.take(open);
        Ok(Resumed::After)
    }

    /// What counts as a record depends on all that came before, so the walk is made again.
    fn resume_xml(&mut self, saved: &Position) -> Result<Resumed, ReadError> {
        self.expect_xml_records(&saved.xml_records);
        while self.offset < saved.offset {
            match self.step_xml(saved.offset) {
                Ok(Step::Chunk(_)) => {}
                Err(ReadError::Io(error)) if skippr_error::is_outside_fault(&error) => {
                    return Err(error.into());
                }
                _ => break,
            }
        }
        self.guesses.clear();
        let is_same = self.offset == saved.offset && digest(&self.hasher) == saved.hash;
        Ok(if is_same { Resumed::After } else { Resumed::Rewritten })
    }
}
