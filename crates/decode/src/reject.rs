//! Why a record becomes a dead letter.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::chunk::{Chunk, Layout};
use crate::{json, retagging};

/// How much of an oversized record its dead letter keeps.
pub(crate) const KEPT_START_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The record's place in its chunk.
    pub range: Range<usize>,
    pub reason: Reason,
    /// The record as a transform left it, where the original must not be quoted. It may have tags.
    pub rewritten: Option<Vec<u8>>,
}

impl Reject {
    pub fn new(range: Range<usize>, reason: Reason) -> Self {
        let kept =
            if matches!(reason, Reason::TooLarge(_)) { KEPT_START_BYTES } else { range.len() };
        Self { range: range.start..range.end.min(range.start + kept), reason, rewritten: None }
    }

    /// The record as its dead letter keeps it. A row of a typed input is kept as JSON.
    pub fn record<'a>(&'a self, chunk: &'a Chunk) -> Cow<'a, [u8]> {
        let raw = &chunk.text[self.range.clone()];
        match (&self.rewritten, &chunk.layout) {
            (Some(rewritten), _) => Cow::Owned(json::minified(rewritten)),
            (None, Layout::Tagged { .. }) => Cow::Owned(json::minified(raw)),
            (None, _) => Cow::Borrowed(raw),
        }
    }

    /// The types that [`Reject::record`] leaves out, if it is of a typed input.
    pub fn tags(&self, chunk: &Chunk) -> Option<String> {
        matches!(chunk.layout, Layout::Tagged { .. }).then_some(())?;
        retagging::tags_of(self.rewritten.as_deref().unwrap_or(&chunk.text[self.range.clone()]))
    }

    /// `None` if its dead letter has the record as the source had it.
    pub fn stage(&self) -> Option<Stage> {
        self.rewritten.as_ref().map(|_| match self.reason {
            Reason::NoRecords => Stage::Document,
            Reason::NotAnObject | Reason::Embedded => Stage::Concealed,
            _ => Stage::Reshaped,
        })
    }

    /// Whether the rules that drop and hash fields have seen the record in the shape they expect.
    pub fn is_transformed(&self) -> bool {
        self.stage() == Some(Stage::Reshaped)
    }
}

/// How far a transform has come with a record. Part of the state format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It lacks `record_field_path`, and was searched whole for the fields to drop and hash.
    Document,
    /// It was taken from its document, and its fields were dropped and hashed.
    Concealed,
    /// Every rule has been applied.
    Reshaped,
}

/// A reason names fields and limits but never quotes a value, so it is safe to log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Syntax { expected: &'static str, at: usize },
    Xml(&'static str),
    Message(String),
    Unfinished,
    NotAnObject,
    NoRecords,
    Embedded,
    NotUtf8,
    StrayQuote,
    SurplusCells { header: usize },
    MissingCells,
    PossibleTotal,
    NoResult { field: String },
    FalseLeapDay { field: String },
    ErrorCell { field: String },
    TooLarge(usize),
    TooDeep(usize),
    TooManyColumns(usize),
    TooManyNamespaces(usize),
    PinnedType { field: String, ty: String },
    KeyType { field: String, ty: String },
    NullKey { field: String },
    SchemaChange { field: String },
}

impl Reason {
    /// The stable name that goes in `failure_code`.
    pub fn code(&self) -> &'static str {
        match self {
            Reason::Syntax { .. } => "invalid_json",
            Reason::Xml(_) => "invalid_xml",
            Reason::Message(_) => "unreadable_message",
            Reason::Embedded => "embedded_field",
            Reason::NoRecords => "no_record_field",
            Reason::Unfinished => "unfinished_record",
            Reason::NotAnObject => "not_an_object",
            Reason::NotUtf8 => "invalid_encoding",
            Reason::StrayQuote => "stray_quote",
            Reason::SurplusCells { .. } => "surplus_cells",
            Reason::MissingCells => "missing_cells",
            Reason::PossibleTotal => "possible_total",
            Reason::NoResult { .. } => "formula_without_result",
            Reason::FalseLeapDay { .. } => "impossible_date",
            Reason::ErrorCell { .. } => "error_cell",
            Reason::TooLarge(_) => "record_too_large",
            Reason::TooDeep(_) => "too_deep",
            Reason::TooManyColumns(_) => "too_many_columns",
            Reason::TooManyNamespaces(_) => "too_many_namespaces",
            Reason::PinnedType { .. } | Reason::KeyType { .. } => "type_mismatch",
            Reason::NullKey { .. } => "null_key",
            Reason::SchemaChange { .. } => "schema_change",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Syntax { expected, at } => {
                write!(f, "invalid JSON: expected {expected} at byte {at} of the record")
            }
            Reason::Xml(problem) => write!(f, "invalid XML: {problem}"),
            Reason::Message(cause) => write!(f, "the message cannot be read: {cause}"),
            Reason::Embedded => write!(
                f,
                "a field to drop or hash stands inside text; drop or hash that text whole"
            ),
            Reason::NoRecords => write!(f, "the record has nothing at record_field_path"),
            Reason::Unfinished => write!(f, "the record is cut off"),
            Reason::NotAnObject => write!(f, "a record must be a JSON object"),
            Reason::NotUtf8 => write!(f, "the record is not valid in the input's encoding"),
            Reason::StrayQuote => write!(f, "a quoted cell is not closed where the cell ends"),
            Reason::SurplusCells { header } => {
                write!(f, "the row has more cells than the header's {header}")
            }
            Reason::MissingCells => {
                write!(f, "the row lacks a cell, so that its values stand in the wrong columns")
            }
            Reason::PossibleTotal => write!(
                f,
                "the row may be a total, and the stream's earlier rows are no longer at hand to tell"
            ),
            Reason::NoResult { field } => write!(
                f,
                "the formula in \"{field}\" has no stored result; recalculate the workbook in a \
                 spreadsheet program, and save it"
            ),
            Reason::FalseLeapDay { field } => {
                write!(f, "the date in \"{field}\" is the leap day of 1900, which had none")
            }
            Reason::ErrorCell { field } => write!(f, "the cell in \"{field}\" holds an error"),
            Reason::TooLarge(limit) => write!(
                f,
                "the record is over {limit} bytes (limits.record_bytes); only its start is kept"
            ),
            Reason::TooDeep(limit) => {
                write!(f, "the record nests more than {limit} levels (limits.depth)")
            }
            Reason::TooManyColumns(limit) => {
                write!(f, "the namespace would have more than {limit} columns (limits.columns)")
            }
            Reason::TooManyNamespaces(limit) => write!(
                f,
                "the pipeline would have more than {limit} namespaces (limits.namespaces)"
            ),
            Reason::PinnedType { field, ty } => {
                write!(f, "the value of \"{field}\" does not fit its pinned type {ty}")
            }
            Reason::KeyType { field, ty } => {
                write!(f, "the value of \"{field}\", which a merge goes by, is no {ty}")
            }
            Reason::NullKey { field } => {
                write!(f, "the record has no value for its key \"{field}\"")
            }
            Reason::SchemaChange { field } => {
                write!(
                    f,
                    "the value of \"{field}\" needs a new column, which on_schema_change forbids"
                )
            }
        }
    }
}
