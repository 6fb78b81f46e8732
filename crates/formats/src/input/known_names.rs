//! The names that a table has had, which tell a later file's header from a first row of plain words.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use skippr_schema::Key;
use skippr_schema::names::stem;

use super::ReadError;

/// Its clones share one set, so each file that is read teaches the next.
#[derive(Clone, Default)]
pub struct KnownNames(Arc<Mutex<BTreeSet<String>>>);

impl KnownNames {
    pub fn new<'a>(spellings: impl IntoIterator<Item = &'a str>) -> Self {
        Self(Arc::new(Mutex::new(spellings.into_iter().map(stem).collect())))
    }

    /// Learns a file's names. If they are only presumed to be names, and could as well be a row of
    /// the known columns, nothing can tell which they are.
    pub(super) fn admit(&self, header: &[Key], is_presumed: bool) -> Result<(), ReadError> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let names: Vec<String> = header.iter().map(|key| stem(&key.text)).collect();
        let is_strange = names.iter().zip(1..).all(|(name, place)| {
            // An empty cell gets such a name, as does each column of a file with no header.
            !known.contains(name) || *name == format!("column_{place}")
        });
        if is_presumed && is_strange && names.len() <= known.len() {
            return Err(ReadError::Refused {
                cause: "its first row looks like those below it, and has none of the table's \
                        column names, so it may be a header or a record"
                    .into(),
                fix: "give the file a header with the table's names; or set `header: true` if \
                      every file starts with one, or `header: false` if none does"
                    .into(),
            });
        }
        known.extend(names);
        Ok(())
    }
}
