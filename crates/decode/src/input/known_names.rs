//! The names that a table has had, which tell a later file's header from a first row of plain words.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use skippr_schema::Key;
use skippr_schema::names::stem;

use super::ReadError;
use crate::options::ReadOptions;

const QUOTED_NAMES: usize = 5;

/// Its clones share one set, so each file that is read teaches the next.
#[derive(Clone, Default)]
pub struct KnownNames(Arc<Mutex<BTreeSet<String>>>);

impl KnownNames {
    pub fn new<'a>(spellings: impl IntoIterator<Item = &'a str>) -> Self {
        Self(Arc::new(Mutex::new(spellings.into_iter().map(stem).collect())))
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    /// Learns a file's names. If they are only presumed to be names, and few of them are known,
    /// nothing can tell them from a record.
    pub(super) fn admit(
        &self,
        header: &[Key],
        is_presumed: bool,
        options: &ReadOptions,
    ) -> Result<(), ReadError> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let names: Vec<String> = header.iter().map(|key| stem(&key.text)).collect();
        // An empty cell gets such a name, as does each column of a file with no header.
        let written =
            || names.iter().zip(1..).filter(|(name, at)| **name != format!("column_{at}"));
        let shared = written().filter(|(name, _)| known.contains(*name)).count();
        // One value may happen to be a column's name, as `email` is in a column of channels.
        if is_presumed && shared * 2 < written().count().min(known.len()) {
            let names = match options.may_quote_input() {
                true => format!(" ({}, where the table has {})", sample(&names), sample(&*known)),
                false => String::new(),
            };
            return Err(ReadError::Refused {
                cause: format!(
                    "its first row may be a header or a record: it is plain words, and few or \
                     none of them name a column{names}"
                ),
                fix: "give it a header, if it has none; if every file has one, set `header: true`"
                    .into(),
            });
        }
        known.extend(names);
        Ok(())
    }
}

fn sample<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let quoted = names.into_iter().take(QUOTED_NAMES).map(|name| format!("\"{name:.40}\""));
    quoted.collect::<Vec<_>>().join(" ")
}
