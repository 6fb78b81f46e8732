//! What a delimited file's header must hold where fields are dropped or hashed.
//!
//! A file with no header has its first row taken for one. That row's values would become the names
//! of columns, and no path would find the fields below them.

use skippr_error::is_misspelling;

use crate::Transform;
use crate::path::Name;
use skippr_decode::{Header, HeaderCheck, ReadError};

/// The fields to drop or hash, as a reader needs to know them.
#[derive(Clone, Debug)]
pub struct PrivateFields {
    fields: Vec<PrivateField>,
    is_flat: bool,
}

#[derive(Clone, Debug)]
struct PrivateField {
    /// Its path and option, for messages.
    description: String,
    readings: Vec<String>,
    is_optional: bool,
}

impl Transform {
    /// `None` if it neither drops nor hashes.
    pub fn private_fields(&self) -> Option<PrivateFields> {
        let fields = self.drops.iter().chain(&self.hashes).map(|path| PrivateField {
            description: format!("\"{}\" of {}", path.spelled, path.option),
            readings: path.readings.clone(),
            is_optional: path.is_optional,
        });
        self.conceals().then(|| PrivateFields { fields: fields.collect(), is_flat: self.is_flat })
    }
}

impl HeaderCheck for PrivateFields {
    /// Refuses a table in which a field could not be found.
    fn check(&self, header: &Header) -> Result<(), ReadError> {
        let names: Vec<Name> = header.keys.iter().map(|key| Name::new(&key.text)).collect();
        let folders: Vec<Name> =
            header.folder_keys.iter().map(|key| Name::new(&key.name)).collect();
        let has = |reading: &String| {
            names.iter().chain(&folders).any(|name| name.strip(reading, self.is_flat) == Some(""))
        };
        // Numbered columns cannot show that an optional field is absent.
        let seems_headerless = header.is_missing && !header.is_stated;
        let is_missing = |field: &&PrivateField| {
            (seems_headerless || !field.is_optional) && !field.readings.iter().any(has)
        };
        let Some(PrivateField { description, readings, .. }) = self.fields.iter().find(is_missing)
        else {
            return Ok(());
        };
        let (cause, fix) = if seems_headerless {
            (
                format!("it seems to have no header, so {description} cannot be found in it"),
                "give it a header, or set `header: true` if it has one; or set `header: false`, and \
                 name its columns column_1, column_2 and so on",
            )
        } else if header.is_missing {
            (
                format!(
                    "its columns are column_1 to column_{}, and none is {description}",
                    names.len()
                ),
                "correct the path, or list it in transform.optional_fields if a file may lack it",
            )
        } else {
            let similar = names.iter().position(|name| is_misspelling(&readings[0], &name.stem));
            let hint = similar.map(|at| format!(" (cell {} is spelled much like it)", at + 1));
            (
                format!(
                    "its header lacks {description}{}, and a first row that lacks it may be data",
                    hint.unwrap_or_default()
                ),
                "correct the path, or give the file a header; if files may lack that field, list it \
                 in transform.optional_fields",
            )
        };
        Err(ReadError::Refused { cause, fix: fix.into() })
    }
}
