//! The settings that every source of bytes shares. Their doc comments are the manual's text.

use std::sync::Arc;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_schema::{DateFormat, Key, Side};

use crate::delimited::{NO_QUOTE, Table};
use crate::folder_keys::FolderKey;
use crate::input::ReadError;

use crate::xml;

/// No record may nest deeper, whatever `limits.depth` says.
pub const DEEPEST: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Jsonl,
    Csv,
    Tsv,
    Xml,
    Avro,
    Parquet,
    Arrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Escapes {
    Backslash,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Quote {
    #[serde(rename = "\"")]
    Double,
    #[serde(rename = "'")]
    Single,
    None,
}

impl Quote {
    pub(crate) fn byte(self) -> u8 {
        match self {
            Quote::Double => b'"',
            Quote::Single => b'\'',
            Quote::None => NO_QUOTE,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DecimalSeparator {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct ReadOptions {
    /// How to read every input. By default each one's content decides, with its name as a hint.
    pub format: Option<Format>,
    /// The encoding of text that is not UTF-8, such as `shift_jis`. UTF-16 and Windows-1252 are recognised.
    pub encoding: Option<String>,
    /// `false` makes a broken record a dead letter, without trying to repair it. Default: `true`.
    pub repair: Option<bool>,
    /// The one character between the cells of delimited text, or `tab`, or its code such as `\x01`. Guessed per file by default.
    pub delimiter: Option<String>,
    /// `false` keeps every delimited cell and XML value as text. Default: `true`.
    pub infer_types: Option<bool>,
    /// What stands around a delimited cell. Guessed per file by default.
    pub quote: Option<Quote>,
    /// Whether a backslash in a delimited cell escapes the next character. Guessed per file by default.
    pub escape: Option<Escapes>,
    /// How many lines stand above the table. Title rows are guessed per file by default, unless `header` is `false`.
    pub skip_rows: Option<usize>,
    /// Whether the table's first row names its columns. Guessed per file by default.
    pub header: Option<bool>,
    /// What stands before the decimals in delimited cells and XML. Guessed per file by default.
    pub decimal_separator: Option<DecimalSeparator>,
    /// How dates are written in text, such as `dmy` or `%m/%d/%y`. Guessed per file by default.
    pub date_format: Option<String>,
    /// The XML elements that are the records, such as `orders/order`. By default the root's repeated children.
    pub record_path: Option<String>,
    /// `false` takes no columns from the names of folders, such as `country=FR`. Default: `true`.
    pub folder_keys: Option<bool>,
    /// No key of the config. The input may pause, so nothing can wait for more of it.
    #[serde(skip)]
    pub is_stream: bool,
    /// No key of the config. The input is the text of a workbook's sheet.
    #[serde(skip)]
    pub is_sheet: bool,
    /// No key of the config. Each input is one event, so the root of XML is its record.
    #[serde(skip)]
    pub is_event: bool,
    /// No key of the config. Where it is set, headers must hold these, and no message quotes input.
    #[serde(skip)]
    pub private_fields: Option<Arc<dyn HeaderCheck>>,
}

/// The columns that a delimited file gives its rows.
pub struct Header<'a> {
    pub keys: &'a [Key],
    pub folder_keys: &'a [FolderKey],
    /// The keys are numbered, since the first row was taken for data.
    pub is_missing: bool,
    /// The config says whether there is a header, so that was no guess.
    pub is_stated: bool,
}

/// Judges the header of each delimited file, before any of its rows is handed out.
pub trait HeaderCheck: std::fmt::Debug + Send + Sync {
    /// An error refuses the whole file. It must not quote the header, which may be data.
    fn check(&self, header: &Header) -> Result<(), ReadError>;
}

impl ReadOptions {
    /// The error says what is wrong with an option that takes free text, and the fix.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        if self.encoding.is_some() && self.chosen_encoding().is_none() {
            return Err((
                "the encoding is not known",
                "use a name such as utf-8, windows-1251 or shift_jis",
            ));
        }
        if let Some(Err(problem)) = self.date_format.as_deref().map(DateFormat::parse) {
            return Err((
                problem,
                "write dmy, mdy or ymd, or a pattern such as %d/%m/%y or %Y%m%d",
            ));
        }
        let is_usable = |delimiter: char| {
            !"\r\n\"\0".contains(delimiter)
                && self.quote.is_none_or(|quote| delimiter != quote.byte().into())
        };
        if self.delimiter.is_some() && !self.delimiter_char().is_some_and(is_usable) {
            return Err((
                "delimiter is not one character, or is a quote or a line end",
                "write one such as \";\", or tab, or a code such as \\x01",
            ));
        }
        if self.record_path.as_ref().is_some_and(|path| xml::steps(path).is_none()) {
            return Err((
                "record_path is not a path of element names",
                "write names with / between them, such as orders/order",
            ));
        }
        Ok(())
    }

    /// Those that apply to a sheet. One source may have both workbooks and text that needs the others.
    pub(crate) fn of_sheet(&self) -> Self {
        let (delimiter, encoding) = (None, None);
        Self { is_sheet: true, format: Some(Format::Csv), delimiter, encoding, ..self.clone() }
    }

    pub(crate) fn delimiter_char(&self) -> Option<char> {
        let text = self.delimiter.as_deref()?;
        let code = text.strip_prefix("\\x").or(text.strip_prefix("\\u"));
        match text {
            "tab" | "\\t" => Some('\t'),
            "space" => Some(' '),
            _ => code.map_or_else(
                || text.parse().ok(),
                |code| char::from_u32(u32::from_str_radix(code, 16).ok()?),
            ),
        }
    }

    pub(crate) fn chosen_encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label_no_replacement(
            self.encoding.as_ref()?.replace("latin-1", "latin1").as_bytes(),
        )
    }

    /// Whether a warning or an error may repeat what an input says.
    pub(crate) fn may_quote_input(&self) -> bool {
        self.private_fields.is_none()
    }

    pub(crate) fn check_header(
        &self,
        table: &Table,
        folders: &[FolderKey],
    ) -> Result<(), ReadError> {
        let header = Header {
            keys: &table.header,
            folder_keys: folders,
            is_missing: table.dialect.headerless,
            is_stated: self.header.is_some(),
        };
        self.private_fields.as_ref().map_or(Ok(()), |fields| fields.check(&header))
    }

    pub fn folder_keys_in(&self, path: &str) -> Vec<FolderKey> {
        if self.folder_keys.unwrap_or(true) { FolderKey::all_in(path) } else { Vec::new() }
    }

    /// Whether equal files at these paths would give equal rows.
    pub fn has_same_folder_keys(&self, path: &str, other: &str) -> bool {
        self.folder_keys_in(path) == self.folder_keys_in(other)
    }

    pub fn repairs(&self) -> bool {
        self.repair.unwrap_or(true)
    }

    pub fn numbers(&self) -> Option<Side> {
        self.decimal_separator.map(|separator| match separator {
            DecimalSeparator::Point => Side::First,
            DecimalSeparator::Comma => Side::Second,
        })
    }

    pub fn dates(&self) -> Option<DateFormat> {
        DateFormat::parse(self.date_format.as_ref()?).ok()
    }
}

/// Bounds on one record, which keep bad input from taking all memory.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub record_bytes: usize,
    pub depth: usize,
    pub columns: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { record_bytes: 64 << 20, depth: 128, columns: 1500 }
    }
}

impl Limits {
    /// How many members of one object a profile lists. The top level has no `json` column to fall
    /// back on, so it gets room for other spellings.
    pub(crate) fn profiled_members(&self, is_top_level: bool) -> usize {
        if is_top_level { self.columns * 4 } else { self.columns }
    }
}
