//! How a dead letter's record was read, so that it can be read that way again without its input.
//!
//! [`RecordFormat`] is part of the state format.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skippr_schema::FileLayout;

use crate::chunk::{Chunk, Layout};
use crate::delimited::{SavedTable, Table};
use crate::folder_keys::FolderKey;
use crate::input::ReadError;
use crate::options::ReadOptions;
use crate::reject::Reason;
use crate::shred::Provenance;
use crate::spelling::{Evidence, FileSpelling};
use crate::xml;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordFormat {
    syntax: Syntax,
    /// What its file showed of numbers and dates.
    #[serde(skip_serializing_if = "Evidence::is_empty")]
    evidence: Evidence,
    /// The config named no encoding, so bytes that are not UTF-8 are still as the input had them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_unconverted: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Syntax {
    /// It is a whole message, or what a release before format 3 has kept.
    #[default]
    Unknown,
    Json,
    Delimited(SavedTable),
    Xml(xml::Records),
    /// JSON whose values had types of their own.
    Typed,
}

/// Marks a chunk that is one dead letter.
#[derive(Clone, Debug)]
pub struct Retried {
    /// Which of the letters of this retry it is.
    pub index: usize,
    pub format: Arc<RecordFormat>,
}

impl RecordFormat {
    pub fn of(chunk: &Chunk, spelling: Option<&FileSpelling>, options: &ReadOptions) -> Self {
        let layout = match &chunk.layout {
            Layout::Rejected(_) => chunk.input_layout.as_deref(),
            layout => Some(layout),
        };
        let syntax = match layout {
            Some(Layout::Json { .. }) => Syntax::Json,
            Some(Layout::Delimited(table)) => Syntax::Delimited(table.saved()),
            Some(Layout::Xml(records)) => Syntax::Xml(records.without_spans()),
            Some(Layout::Tagged { .. } | Layout::Avro { .. } | Layout::Batch { .. }) => {
                Syntax::Typed
            }
            Some(Layout::Rejected(_)) | None => Syntax::Unknown,
        };
        let evidence = spelling.map(|spelling| spelling.evidence.clone()).unwrap_or_default();
        Self { syntax, evidence, is_unconverted: options.encoding.is_none() }
    }

    pub fn json() -> Self {
        Self { syntax: Syntax::Json, ..Self::default() }
    }

    pub fn xml() -> Self {
        Self { syntax: Syntax::Xml(xml::Records::default()), ..Self::default() }
    }

    pub fn is_known(&self) -> bool {
        !matches!(self.syntax, Syntax::Unknown)
    }

    pub fn is_typed(&self) -> bool {
        matches!(self.syntax, Syntax::Typed)
    }

    /// Whether its values are typed by their spelling, as those of delimited text and XML are.
    pub fn has_cells(&self) -> bool {
        matches!(self.syntax, Syntax::Delimited(_) | Syntax::Xml(_))
    }

    /// The fields that a record of this format gains from `path`: those of `folders`, and its sheet.
    pub fn keys_from(&self, path: &str, folders: Vec<FolderKey>) -> Arc<[FolderKey]> {
        match &self.syntax {
            Syntax::Delimited(table) if table.dialect.is_sheet => {
                FolderKey::with_sheet(&folders, path, &table.header)
            }
            _ => folders.into(),
        }
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Of tagged lines that stand for records of this format.
    pub(crate) fn provenance(&self) -> Provenance {
        let layout = match &self.syntax {
            Syntax::Delimited(table) => Some(table.layout()),
            Syntax::Xml(_) => Some(FileLayout::XML),
            _ => None,
        };
        Provenance { layout, is_xml: matches!(self.syntax, Syntax::Xml(_)), is_sample: false }
    }

    /// Converts bytes that were no text when they were read, if the config has named their encoding since.
    pub fn decoded<'a>(&self, bytes: &'a [u8], options: &ReadOptions) -> Cow<'a, [u8]> {
        let is_open = self.is_unconverted && str::from_utf8(bytes).is_err();
        let encoding = options.chosen_encoding().filter(|one| is_open && one.is_ascii_compatible());
        encoding
            .and_then(|one| one.decode_without_bom_handling_and_without_replacement(bytes))
            .map_or(bytes.into(), |text| text.into_owned().into_bytes().into())
    }

    /// A record as its input had it. A format that is not known is taken for JSON.
    pub fn chunk(&self, record: &[u8]) -> Chunk {
        let (text, layout) = match &self.syntax {
            Syntax::Delimited(saved) => {
                let table = Table::restored(saved);
                let line_end = if table.dialect.return_ends_row { b"\r" } else { b"\n" };
                ([record, line_end].concat(), Layout::Delimited(Arc::new(table)))
            }
            Syntax::Xml(records) => {
                let text = record.trim_ascii();
                (text.to_vec(), Layout::Xml(Arc::new(records.with_only(text))))
            }
            _ => ([record, b"\n"].concat(), Layout::Json { in_array: false }),
        };
        Chunk::new(text, 0, 1, layout)
    }
}

impl Chunk {
    /// One record as a tagged line, which must be valid.
    pub fn of_tagged(mut line: Vec<u8>) -> Self {
        line.push(b'\n');
        Self::new(line, 0, 1, Layout::Tagged { has_sample: false })
    }

    /// Fails if its header lacks a field that has been made private since it was first read.
    pub fn check_header(&self, options: &ReadOptions) -> Result<(), ReadError> {
        match &self.layout {
            Layout::Delimited(table) => options.check_header(table, &self.folder_keys),
            _ => Ok(()),
        }
    }

    /// This text as one dead letter, which remembers the layout of the input that it was cut from.
    pub(crate) fn into_rejected(self, reason: Reason) -> Self {
        let input_layout = self.input_layout.clone().or(Some(Box::new(self.layout.clone())));
        Self { layout: Layout::Rejected(reason), input_layout, ..self }
    }

    /// Whether it is the part of its input that has this record at this position.
    pub fn has_record(&self, record: &[u8], position: u64) -> bool {
        (self.offset..self.offset + self.input_bytes() as u64).contains(&position)
            && memchr::memmem::find(&self.text, record).is_some()
    }
}
