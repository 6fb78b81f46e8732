//! The errors of the libraries below, as ours.

use std::fmt::Display;
use std::io;

use arrow_schema::ArrowError;
use skippr_columnar::cast::LostValue;
use skippr_error::{Error, Result};

pub(crate) trait OrInvalid<T> {
    /// `what` is a part of the table that Iceberg's rules do not allow, or that cannot be parsed.
    fn or_invalid(self, what: impl Display) -> Result<T>;
}

impl<T> OrInvalid<T> for iceberg::Result<T> {
    fn or_invalid(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| {
            Error::state(format!("{what} is not valid"))
                .cause(cause)
                .quoting_input("Iceberg's rules refuse it")
                .fix("repair the table with another engine, or give the pipeline another table")
        })
    }
}

/// Of a step that only moves values about in memory.
pub(crate) fn arranging(cause: ArrowError) -> Error {
    Error::state("cannot arrange the rows").cause(cause).quoting_input("an error of Arrow")
}

/// Of a step that gives the column `name` another type.
pub(crate) fn converting(name: &str, cause: ArrowError) -> Error {
    let error = Error::data(format!("a value does not fit the type of its column \"{name}\""));
    match LostValue::within(&cause) {
        Some(LostValue(value)) => {
            error.cause(format!("{} would change", value.chars().take(60).collect::<String>()))
        }
        None => error.cause(cause),
    }
    .quoting_input("a conversion")
    .fix("widen the column, or choose the field's type again; the rows wait in the WAL")
}

/// Of a file that is there, but cannot be decoded. An error of the storage passes through.
pub(crate) fn damaged(location: &str, cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::InvalidData {
        return Error::io(format!("cannot read {location}"), &cause);
    }
    Error::state(format!("{location} is damaged"))
        .cause(cause)
        .quoting_input("it is no valid Parquet")
        .fix("restore the file, or run `skipprd reload --namespace NAME --drop-missing`")
}

pub(crate) fn missing(location: &str) -> Error {
    Error::new(skippr_error::ErrorKind::Retry, format!("{location} is missing"))
        .cause("its snapshot has just expired, or someone has deleted it")
        .fix("run the command again; if it is still missing, restore it, or run `skipprd reload --namespace NAME --drop-missing`")
}
