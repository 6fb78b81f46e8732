//! The field catalog, and the merge that `connect` uses. Edits come as JSON.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use skippr_config::{Config, Edit, text_at};
use skippr_project::catalog;

use crate::errors::{from_json, guarded};

#[pyfunction]
pub fn config_schema() -> String {
    catalog().json_schema().to_string()
}

#[pyfunction]
pub fn suggest(wrong: &str, known: Vec<String>) -> String {
    skippr_error::suggest(wrong, known)
}

#[pyfunction]
pub fn locate(given: Option<PathBuf>) -> PathBuf {
    skippr_config::locate(given.as_deref())
}

/// The text of the file at `path`, if `is_read`, with the edits made.
#[pyfunction]
pub fn merged(path: PathBuf, is_read: bool, edits: &str) -> PyResult<String> {
    guarded(|| {
        let text = if is_read { text_at(&path)? } else { String::new() };
        skippr_config::merge(&text, &path, catalog(), &from_json::<Vec<Edit>>(edits)?)
    })
}

#[pyfunction]
pub fn names_in(text: &str, path: PathBuf, section: &str) -> PyResult<Vec<String>> {
    guarded(|| {
        Ok(Config::parse(text, &path, catalog())?
            .names_in(section)
            .into_iter()
            .map(Into::into)
            .collect())
    })
}

#[pyfunction]
pub fn variables(path: PathBuf, names: Vec<String>) -> PyResult<HashMap<String, String>> {
    guarded(|| skippr_config::variables(&path, names))
}

#[pyfunction]
pub fn save(py: Python, path: PathBuf, edits: &str) -> PyResult<()> {
    py.detach(|| guarded(|| skippr_config::save(&path, catalog(), &from_json::<Vec<Edit>>(edits)?)))
}
