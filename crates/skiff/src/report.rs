//! What a verb has found. Problems are gathered, so that one run shows them all.

use skippr_error::{Error, Result};

use crate::record::Build;

#[derive(Default)]
pub struct Report {
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// As the manifest spells it.
    pub output: Option<String>,
    pub build: Option<Build>,
}

impl Report {
    pub fn is_ok(&self) -> bool {
        self.errors.is_empty()
    }

    pub(crate) fn take<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.errors.push(error)).ok()
    }
}

/// Says what the error is about.
pub(crate) fn about(subject: impl std::fmt::Display, error: Error) -> Error {
    Error { what: format!("{subject}: {}", error.what), ..error }
}
