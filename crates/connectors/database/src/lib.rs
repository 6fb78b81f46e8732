//! Reads databases, for the `Postgres`, `Mssql` and `Mysql` sources and for Skiff.

mod batch;
mod bound;
pub mod capture;
mod census;
mod config;
mod continuity;
mod cursor;
mod facts;
mod fall;
mod feedback;
mod filter;
mod first_copy;
mod floor;
mod horizon;
mod key_mapping;
mod landed;
mod listing;
mod parallel;
mod pass;
mod patterns;
mod progress;
mod provenance;
mod ranges;
mod retained;
mod scan;
mod selection;
mod session;
mod sharing;
mod source;
pub mod statement;
mod survey;
mod sweep;
mod table_sync;
pub mod tls;
mod witness;

use std::time::Duration;

use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::Type;
use skippr_schema::calendar::Moment;

pub use batch::{Batch, Column};
pub use batch::{Builder, Values};
pub use config::{Address, Reading};
pub use cursor::SECOND;
pub use facts::{Activity, Identity, OpenTransaction, Origin, ReadTarget, TransactionRole};
pub use scan::unless_refused;
pub use source::DatabaseSource;
pub use tls::SslMode;

/// How to reach one database. It is shared between threads, and holds no connection itself.
pub trait Server: Send + Sync {
    /// Names the server and the database, without secrets and without connecting. Messages show
    /// this text, and the log records it as the pipeline's source.
    fn describe(&self) -> String;

    /// Opens a new session, within a bounded time. It is called for each pass and each check, and
    /// again when a session is no longer [usable](Reader::is_usable). An error of the kind `Retry`
    /// says that the server cannot be reached for now.
    fn log_in(&self) -> Result<Box<dyn Reader>>;

    /// As [`Source::database`](skippr_connector::Source::database).
    fn running_database(&self) -> Result<Option<String>> {
        Ok(None)
    }
}

/// A database session that only reads. Calls block and come one at a time, though not always from
/// the thread that logged in. Dropping the reader ends the session and any snapshot.
///
/// A pass shares one reader among its tables. For each table it resolves the name, describes the
/// columns and reads the primary key. It then calls [`Reader::identify`], measures the cursor's
/// range, calls [`Reader::activity`], and at last reads the rows. The order matters: a transaction
/// that `activity` does not list can only draw a number above the measured range. So outside a
/// snapshot, each query must see all that was committed before the query began. With `snapshot:
/// true`, all tables are measured first, then [`Reader::begin_snapshot`] is called, and then all
/// are read.
///
/// The reader keeps no position and repeats no query. An error fails only the current table. Its
/// kind is `Config` if the server would refuse the statement again, and `Retry` if a later pass may
/// succeed. Before the next table, the caller asks [`Reader::is_usable`].
///
/// With no `timeout`, a query may run for as long as the server shows signs of life. A wait for a
/// lock or for a silent server must still have a bound, and should end once a stop is requested.
pub trait Reader: Send {
    /// Makes all later queries see the database as of one moment. It is called at most once.
    fn begin_snapshot(&mut self) -> Result<()>;

    /// Whether the session can run further queries after an error, in the same snapshot if there is
    /// one. If not, the caller logs in again, or in a snapshot fails the remaining tables.
    fn is_usable(&self) -> bool;

    /// The columns that [`Reader::read`] would give for `sql`. It fetches no rows.
    fn describe(&mut self, sql: &str, timeout: Option<Duration>) -> Result<Vec<Column>>;

    /// Runs one `SELECT` and passes its rows to `take`, in order. If it succeeds, `take` has had at
    /// least one batch, which may be empty. An error may follow some of the batches.
    ///
    /// If `take` fails or `timeout` passes, the query is cancelled, which may cost the session.
    fn read(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()>;

    /// One identifier, quoted as SQL.
    fn quote(&self, name: &str) -> String;

    /// A table's name as SQL, from its parts, such as schema and name. It may ask the server how
    /// the name is spelled. A missing table is reported by the first query on it.
    fn table(&mut self, parts: &[String]) -> Result<String> {
        Ok(parts.iter().map(|part| self.quote(part)).collect::<Vec<_>>().join("."))
    }

    /// A query for the names of the primary key's columns, in order. `table` is from
    /// [`Reader::table`].
    fn key_query(&self, table: &str) -> String;

    /// A query for at most `count` rows, in any order. `from` is all that follows `FROM`.
    fn first_rows(&self, count: usize, from: &str) -> String;

    /// Which database and table `subject` is read from, and where their counters stand. The caller
    /// compares this with the checkpoint, to notice a restore or a replaced table.
    fn identify(&mut self, subject: &ReadTarget) -> Result<Identity>;

    /// Reads the server's clock, and after it the open transactions. It must be called outside a
    /// snapshot, and is polled while the caller waits for transactions to end.
    fn activity(&mut self, subject: &ReadTarget) -> Result<Activity>;

    /// A query for the base tables that a pattern may match, with no views, partitions, temporary
    /// tables or system schemas. Its three columns are text: the schema and the name, spelled as in
    /// [`Origin::table`], and `yes` if the name alone finds the table.
    fn tables_query(&self) -> String {
        "SELECT table_schema, table_name, CASE WHEN table_schema = CURRENT_SCHEMA THEN 'yes' ELSE 'no' END \
         FROM information_schema.tables \
         WHERE table_type = 'BASE TABLE' AND lower(table_schema) <> 'information_schema'"
            .into()
    }

    /// `text` has no backslash and no control character.
    fn text_literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// An expression for a number's digits.
    fn as_text(&self, number: &str) -> String {
        format!("CAST({number} AS varchar(40))")
    }

    /// A condition for the rows in which a cursor, given by its quoted name, has no value.
    fn has_no_value(&self, cursor: &str, _is_time: bool) -> String {
        format!("{cursor} IS NULL")
    }

    fn bytes_literal(&self, hex: &str) -> String {
        format!("X'{hex}'")
    }

    /// A literal that compares with a column of the moment's clock. It is a whole second or day.
    fn time_literal(&self, moment: Moment) -> String {
        let mut text = Vec::new();
        moment.write(&mut text);
        format!("'{}'", String::from_utf8_lossy(&text))
    }

    /// Whether the server compares values of `ty`, which is UUID or binary, byte by byte from the first.
    fn orders_bytewise(&self, _ty: &Type) -> bool {
        false
    }

    /// What follows `ORDER BY` and its columns, to give only the row after the first `skipped`.
    fn row_after(&self, skipped: u64) -> String {
        format!("OFFSET {skipped} ROWS FETCH NEXT 1 ROWS ONLY")
    }

    /// What follows `FROM` to read about `percent` of a table at a like share of the cost. Without
    /// it, a table is split into ranges by stepping through its key with [`Reader::row_after`].
    fn sample(&self, _table: &str, _percent: f64) -> Option<String> {
        None
    }

    /// Whether the rows of a [`Reader::sample`] are stored roughly in the order of the quoted
    /// `column`, so that a range of it lies on few pages.
    fn is_stored_in_order(&mut self, _sample: &str, _column: &str) -> Result<bool> {
        Ok(true)
    }

    /// Conditions that part `table` by where its rows are stored, into pieces of roughly `rows` rows
    /// that are cheap to read alone. Within one snapshot, each row meets just one. Empty if the
    /// server has no such conditions.
    fn storage_ranges(&mut self, _table: &str, _rows: u64) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Begins a snapshot in which to read `table`, unless one has begun, and returns a name by which
    /// other sessions can join it. `None` if the server cannot share one; nothing has changed then.
    fn export_snapshot(&mut self, _table: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Makes a new session see `table` just as the one that has exported `name` does. After an
    /// error the session is dropped.
    fn join_snapshot(&mut self, _name: &str, _table: &str) -> Result<()> {
        Err(Error::config("the server cannot share a snapshot"))
    }

    /// Ends a snapshot that [`Reader::export_snapshot`] has begun. One from
    /// [`Reader::begin_snapshot`] goes on.
    fn end_exported_snapshot(&mut self) -> Result<()> {
        Ok(())
    }

    /// In a snapshot, keeps the tables of `sql` from being rewritten until it ends. A server needs
    /// this only if it would show such a table as empty, and not fail the query.
    fn hold_tables(&mut self, _sql: &str) -> Result<()> {
        Ok(())
    }
}

/// `way_to_see_all` is the server's own way to exempt a reader from row-level security.
pub fn hidden_rows(way_to_see_all: &str) -> Error {
    Error::config("row-level security may hide some of its rows").fix(format!(
        "{way_to_see_all}; or, if only the rows that it lets through are meant, set allow_row_security to true on the source"
    ))
}

pub fn timed_out(timeout: Option<Duration>) -> Error {
    let seconds = timeout.unwrap_or_default().as_secs();
    Error::new(ErrorKind::Retry, format!("the query was cancelled after {seconds} s"))
        .fix("make it faster, or raise timeout_secs")
}
