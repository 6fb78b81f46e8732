//! Our errors, and any panic, as the exceptions of `skippr`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::prelude::*;
use skippr_error::{Error, ErrorKind, Result};

pub fn exception(py: Python, error: Error) -> PyErr {
    let class = match error.kind {
        ErrorKind::Retry | ErrorKind::Busy | ErrorKind::Conflict => "UnavailableError",
        ErrorKind::Config => "ConfigError",
        ErrorKind::Data => "DataError",
        ErrorKind::State => "StateError",
    };
    let made = py
        .import("skippr._errors")
        .and_then(|module| module.call_method1(class, (error.what, error.cause, error.fix)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub fn without_panics<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        Err(Error::state("skippr met a fault of its own")
            .cause(text.unwrap_or("unknown"))
            .fix("report this as a bug; nothing that was committed is lost"))
    })
}

/// For the thread that Python called us on.
pub fn guarded<T>(step: impl FnOnce() -> Result<T>) -> PyResult<T> {
    without_panics(step).map_err(|error| Python::attach(|py| exception(py, error)))
}

pub fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|cause| Error::config("an argument has a value that it cannot take").cause(cause))
}
