//! Reads databases, for the `Postgres` and `Mssql` sources and for Skiff.

mod batch;
mod config;
mod continuity;
mod cursor;
mod facts;
mod fall;
mod filter;
mod horizon;
mod landed;
mod progress;
mod provenance;
mod retained;
mod scan;
mod selection;
mod source;
pub mod statement;
mod survey;
mod witness;

use std::time::Duration;

use skippr_error::{Error, ErrorKind, Result};

pub use batch::{Batch, Column};
pub(crate) use batch::{Builder, Values};
pub(crate) use config::{Address, Reading};
pub(crate) use cursor::SECOND;
pub use facts::{Activity, Identity, Involvement, OpenTransaction, Origin, Subject};
pub(crate) use scan::unless_refused;
pub(crate) use source::DatabaseSource;

/// How to reach one database.
pub trait Server: Send + Sync {
    /// Holds no secret.
    fn describe(&self) -> String;

    fn log_in(&self) -> Result<Box<dyn Reader>>;
}

/// A session that only reads.
pub trait Reader: Send {
    /// All later queries see the database as of one moment.
    fn begin_snapshot(&mut self) -> Result<()>;

    /// Whether it can run further queries, in the same snapshot, after an error.
    fn is_usable(&self) -> bool;

    /// A query's columns, without running it.
    fn describe(&mut self, sql: &str, timeout: Option<Duration>) -> Result<Vec<Column>>;

    /// Gives `take` at least one batch. If that fails or time runs out, the server cancels the query.
    fn read(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()>;

    fn quote(&self, name: &str) -> String;

    /// As SQL, from the parts of its name.
    fn table(&mut self, parts: &[String]) -> Result<String> {
        Ok(parts.iter().map(|part| self.quote(part)).collect::<Vec<_>>().join("."))
    }

    /// A query for the names in the primary key of what [`Reader::table`] gave.
    fn key_query(&self, table: &str) -> String;

    /// A query for at most `count` of the rows that `from` names, which is all that follows `FROM`.
    fn first_rows(&self, count: usize, from: &str) -> String;

    /// Which database and table `subject` is read from, and how far they have come.
    fn identify(&mut self, subject: &Subject) -> Result<Identity>;

    /// The server's clock, and then the transactions that are open. Call it outside a snapshot.
    fn activity(&mut self, subject: &Subject) -> Result<Activity>;
}

/// `way_to_see_all` is the server's own way to exempt a reader from row-level security.
pub(crate) fn hidden_rows(way_to_see_all: &str) -> Error {
    Error::config("row-level security may hide some of its rows").fix(format!(
        "{way_to_see_all}; or, if only the rows that it lets through are meant, set allow_row_security to true on the source"
    ))
}

pub(crate) fn timed_out(timeout: Option<Duration>) -> Error {
    let seconds = timeout.unwrap_or_default().as_secs();
    Error::new(ErrorKind::Retry, format!("the query was cancelled after {seconds} s"))
        .fix("make it faster, or raise timeout_secs")
}
