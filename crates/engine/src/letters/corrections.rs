//! An export that a person has edited.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use skippr_error::{Context, Error, Result};

use super::letter::Letter;

const AS_EXPORTED: &str = "keep each letter a JSON object with its \"id\" and \"record\", as \
                           `skipprd deadletters export` writes it; nothing was retried";

/// Corrected records, by the ids of their letters.
pub struct Corrections {
    name: String,
    by_id: HashMap<String, Correction>,
}

struct Correction {
    line: usize,
    record: String,
    bytes: Option<Vec<u8>>,
    is_transformed: Option<bool>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    record: Option<&'a RawValue>,
    #[serde(borrow)]
    record_base64: Option<&'a RawValue>,
    #[serde(borrow)]
    is_transformed: Option<&'a RawValue>,
}

impl Corrections {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&path.display().to_string(), &bytes)
    }

    /// Takes any arrangement of objects, with any line ends, in UTF-8 or UTF-16. No error quotes a
    /// record, which may be private.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let mut corrections = Self { name: name.into(), by_id: HashMap::new() };
        let text = as_text(bytes).map_err(|line| {
            corrections
                .mistake(line, "is not UTF-8")
                .fix("save the file as UTF-8; nothing was retried")
        })?;
        let mut counted = (0, 1);
        for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
            let value = value.map_err(|error| {
                let problem = error.to_string();
                // An open string or object shows only where the next line starts.
                let line = error.line() - usize::from(error.column() == 0 && error.line() > 1);
                corrections
                    .mistake(line, "is not valid JSON")
                    .cause(problem)
                    .fix("within \"record\", write \\\" for a quote and \\\\ for a backslash; nothing was retried")
            })?;
            for entry in serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]) {
                let start = entry.get().as_ptr().addr() - text.as_ptr().addr();
                counted = (start, counted.1 + text[counted.0..start].matches('\n').count());
                corrections.add(entry, counted.1)?;
            }
        }
        Ok(corrections)
    }

    fn mistake(&self, line: usize, problem: &str) -> Error {
        Error::data(format!("line {line} of {} {problem}", self.name)).fix(AS_EXPORTED)
    }

    fn add(&mut self, entry: &RawValue, line: usize) -> Result<()> {
        let entry = Some(entry.get()).filter(|text| text.starts_with('{'));
        let entry: Entry =
            entry.and_then(|text| serde_json::from_str(text).ok()).ok_or_else(|| {
                self.mistake(line, "is not an object with one \"id\" and one \"record\"")
            })?;
        let text = |value: &RawValue| serde_json::from_str::<String>(value.get()).ok();
        let id =
            entry.id.and_then(text).ok_or_else(|| self.mistake(line, "has no \"id\" as text"))?;
        // A record that is JSON may be written as it is, with no quotes around it.
        let record = entry.record.and_then(|record| {
            if record.get().starts_with(['{', '[']) {
                Some(record.get().into())
            } else {
                text(record)
            }
        });
        let record =
            record.ok_or_else(|| self.mistake(line, "has no \"record\" as text or JSON"))?;
        let bytes = entry.record_base64.map(|value| {
            let bytes = text(value).and_then(|text| BASE64_STANDARD.decode(text).ok());
            bytes.ok_or_else(|| self.mistake(line, "has a \"record_base64\" that is not base64"))
        });
        let is_transformed = entry.is_transformed.and_then(|flag| flag.get().parse().ok());
        let correction = Correction { line, record, bytes: bytes.transpose()?, is_transformed };
        match self.by_id.insert(id, correction) {
            None => Ok(()),
            Some(Correction { line: first, .. }) => Err(self
                .mistake(line, &format!("has the same id as line {first}"))
                .fix("keep one of the two; nothing was retried")),
        }
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = &str> {
        self.by_id.keys().map(String::as_str)
    }

    pub(super) fn unknown(&self, ids: &[&str], pipeline: &str) -> Option<Error> {
        let first = ids.iter().map(|id| self.by_id[*id].line).min()?;
        let error =
            self.mistake(first, &format!("has an id that no dead letter of \"{pipeline}\" has"));
        let others = match ids.len() - 1 {
            0 => String::new(),
            count => format!("; so have {count} more of its lines"),
        };
        Some(
            error
                .cause(format!(
                    "the id was changed, or its letter has been retried or dropped{others}"
                ))
                .fix("delete those lines, or export the letters again; nothing was retried"),
        )
    }

    /// A source's record must not be read as one that a transform has left.
    pub(super) fn check_form(&self, letter: &Letter, is_transformed: Option<bool>) -> Result<()> {
        let differs =
            |one: &&Correction| one.is_transformed.zip(is_transformed).is_some_and(|(a, b)| a != b);
        self.by_id.get(&letter.id).filter(differs).map_or(Ok(()), |correction| {
            Err(self
                .mistake(
                    correction.line,
                    "is older than its letter, which has been transformed since",
                )
                .fix("export that letter again, and correct it there; nothing was retried"))
        })
    }

    /// The letter's new record. `None` if it is as it was.
    pub(super) fn record_of(&self, letter: &Letter) -> Result<Option<Vec<u8>>> {
        let Some(Correction { line, record, bytes, .. }) = self.by_id.get(&letter.id) else {
            return Ok(None);
        };
        if *record == String::from_utf8_lossy(&letter.record) {
            return Ok(bytes.clone().filter(|bytes| *bytes != letter.record));
        }
        if record.trim().is_empty() {
            return Err(self.mistake(*line, "has an empty \"record\"").fix(
                "delete the line to leave its letter as it is, or discard that with `skipprd \
                 deadletters drop`; nothing was retried",
            ));
        }
        if letter.base64().is_some() && record.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self
                .mistake(*line, "still has U+FFFD in the place of bytes that were not text")
                .fix("write the letters that were meant; nothing was retried"));
        }
        Ok(Some(record.clone().into()))
    }
}

/// The error is the first line that is not text. PowerShell's `>` writes UTF-16.
fn as_text(bytes: &[u8]) -> Result<String, usize> {
    let from_utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
        String::from_utf16(&units).map_err(|_| 1_usize)
    };
    let text = match bytes {
        [0xFF, 0xFE, ..] => from_utf16(u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] => from_utf16(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes)
            .map_err(|error| bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count())?
            .into(),
    };
    Ok(text.trim_start_matches('\u{FEFF}').into())
}
