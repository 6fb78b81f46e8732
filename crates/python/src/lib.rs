//! `skippr._native`. Python's own code is in `python/skippr`, and polls the jobs that are started here.
//!
//! No thread of ours ever takes the GIL, so none can deadlock with Python or outlive it in a call.

mod config;
mod dead_letters;
mod errors;
mod handed;
mod job;
mod logs;
mod position;
mod records;
mod verbs;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyfunction]
fn skipprd(py: Python, words: Vec<OsString>) -> PyResult<u8> {
    py.detach(|| errors::guarded(|| Ok(skippr_cli::skipprd(words))))
}

#[pyfunction]
fn skiff(py: Python, words: Vec<OsString>) -> PyResult<u8> {
    py.detach(|| errors::guarded(|| Ok(skippr_cli::skiff(words))))
}

#[pyfunction]
fn use_libraries(paths: HashMap<String, PathBuf>) {
    skippr_drivers::look_in_python(Box::new(move |name| paths.get(name).cloned()));
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<job::Job>()?;
    module.add_function(wrap_pyfunction!(skipprd, module)?)?;
    module.add_function(wrap_pyfunction!(skiff, module)?)?;
    module.add_function(wrap_pyfunction!(use_libraries, module)?)?;
    module.add_function(wrap_pyfunction!(logs::take_logs, module)?)?;
    module.add_function(wrap_pyfunction!(config::config_schema, module)?)?;
    module.add_function(wrap_pyfunction!(config::suggest, module)?)?;
    module.add_function(wrap_pyfunction!(config::locate, module)?)?;
    module.add_function(wrap_pyfunction!(config::merged, module)?)?;
    module.add_function(wrap_pyfunction!(config::names_in, module)?)?;
    module.add_function(wrap_pyfunction!(config::variables, module)?)?;
    module.add_function(wrap_pyfunction!(config::save, module)?)
}
