//! The settings that every source of bytes shares. Their doc comments are the manual's text.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Jsonl,
    Csv,
    Tsv,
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

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct ReadOptions {
    /// How to read every input. By default each one's content decides, with its name as a hint.
    pub format: Option<Format>,
    /// What separates the cells of delimited text. Guessed per file by default.
    pub delimiter: Option<Delimiter>,
    /// `false` keeps every delimited cell as text. Default: `true`.
    pub infer_types: Option<bool>,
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
