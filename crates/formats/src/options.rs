//! The settings that every source of bytes shares. Their doc comments are the manual's text.

use std::sync::Arc;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_schema::Reading;

use crate::delimited::{NO_BYTE, Table};
use crate::input::ReadError;
use crate::transform::PrivateFields;
use crate::xml;

/// No record may nest deeper, whatever `limits.depth` says.
pub(crate) const DEEPEST: usize = 1024;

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
pub enum Delimiter {
    #[serde(rename = ",")]
    Comma,
    #[serde(rename = ";")]
    Semicolon,
    #[serde(rename = "|")]
    Pipe,
    #[serde(rename = "tab")]
    Tab,
}

impl Delimiter {
    pub(crate) fn byte(self) -> u8 {
        match self {
            Delimiter::Comma => b',',
            Delimiter::Semicolon => b';',
            Delimiter::Pipe => b'|',
            Delimiter::Tab => b'\t',
        }
    }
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
            Quote::None => NO_BYTE,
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
    /// The text's encoding, such as `shift_jis`. By default UTF-8, UTF-16 or else Windows-1252.
    pub encoding: Option<String>,
    /// `false` makes a broken record a dead letter, without trying to repair it. Default: `true`.
    pub repair: Option<bool>,
    /// What separates the cells of delimited text. Guessed per file by default.
    pub delimiter: Option<Delimiter>,
    /// `false` keeps every delimited cell and XML value as text. Default: `true`.
    pub infer_types: Option<bool>,
    /// What stands around a delimited cell. Guessed per file by default.
    pub quote: Option<Quote>,
    /// How many lines stand above the table. Title rows are guessed per file by default, unless `header` is `false`.
    pub skip_rows: Option<usize>,
    /// Whether the table's first row names its columns. Guessed per file by default.
    pub header: Option<bool>,
    /// What stands before the decimals in delimited cells. Guessed per column by default.
    pub decimal_separator: Option<DecimalSeparator>,
    /// The order of day and month in delimited cells, such as `dmy` or `%m/%d/%Y`. Guessed per column by default.
    pub date_format: Option<String>,
    /// The XML elements that are the records, such as `orders/order`. By default the root's repeated children.
    pub record_path: Option<String>,
    /// No key of the config. Where it is set, headers must hold these, and no message quotes input.
    #[serde(skip)]
    pub private_fields: Option<Arc<PrivateFields>>,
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
        if self.date_format.is_some() && self.dates().is_none() {
            return Err((
                "date_format names no day and month",
                "write dmy or mdy, or a pattern such as %d/%m/%Y",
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

    pub(crate) fn chosen_encoding(&self) -> Option<&'static Encoding> {
        Encoding::for_label_no_replacement(
            self.encoding.as_ref()?.replace("latin-1", "latin1").as_bytes(),
        )
    }

    /// Whether a warning or an error may repeat what an input says.
    pub(crate) fn may_quote_input(&self) -> bool {
        self.private_fields.is_none()
    }

    pub(crate) fn check_header(&self, table: &Table) -> Result<(), ReadError> {
        self.private_fields.as_ref().map_or(Ok(()), |fields| fields.check(table, self.header))
    }

    pub fn repairs(&self) -> bool {
        self.repair.unwrap_or(true)
    }

    pub fn numbers(&self) -> Option<Reading> {
        self.decimal_separator.map(|separator| match separator {
            DecimalSeparator::Point => Reading::DecimalPoint,
            DecimalSeparator::Comma => Reading::DecimalComma,
        })
    }

    pub fn dates(&self) -> Option<Reading> {
        let format = self.date_format.as_ref()?.to_lowercase();
        let (day, month) = (format.find('d')?, format.find(['m', 'b'])?);
        Some(match format.find('y') {
            Some(year) if year < day.min(month) => Reading::ClearDates,
            _ if day < month => Reading::DayFirst,
            _ => Reading::MonthFirst,
        })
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
