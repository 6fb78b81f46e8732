//! What all SQL sinks share: plan the DDL, stage, and commit along with the load's id.
//!
//! A sink adds how it spells SQL, as a [`Dialect`], where it is, as a [`Warehouse`], and its
//! connection with its bulk loader, as a [`Session`].

mod by_index;
mod changes;
mod column;
mod constraints;
mod contents;
mod conversion;
mod deletion;
mod dialect;
mod former;
mod infinity;
mod keys;
mod ledger;
pub mod lines;
mod mapping;
mod mend;
mod merge;
mod one_off;
mod order;
mod orphans;
mod ownership;
mod partial;
mod plan;
mod probe;
mod read;
mod rekeying;
mod removal;
mod renewal;
mod retype;
mod scratch;
mod sharing;
mod sink;
mod standing;
mod swap;
mod transaction;
mod versions;
mod write;

use skippr_connector::{Batches, Load};
use skippr_drivers::quote;
use skippr_error::{Error, Result};
use skippr_schema::Schema;
use skippr_schema::names::stem;

pub use column::{Column, ColumnGeneration, MappedColumn, is_text_type};
pub use conversion::Conversion;
pub use dialect::{Dialect, DialectCapabilities};
pub use keys::{ForeignKey, UniqueKey};
pub use mapping::{MAPPING, NEW, OLD};
pub use mend::Obstacle;
pub use retype::NewValue;
pub use scratch::Scratch;
pub use sink::SqlSink;
pub use write::arranged;

/// One schema in one database: the destination of a [`SqlSink`].
///
/// It is shared by the threads that load different tables, so anything that belongs to one
/// connection goes in the [`Session`].
pub trait Warehouse: Dialect + Send + Sync {
    /// Says where the rows go, without credentials. The log records this text, and takes a change
    /// of it for a change of sink.
    fn destination(&self) -> String;

    /// The schema that the tables are in.
    fn schema(&self) -> &str;

    /// Opens a new session, with no transaction open. Each try of a load has its own session, and
    /// several may be open at once. A load may also open a second one for reading.
    ///
    /// An error of the kind `Retry` says that the server cannot be reached for now, and `Busy` that
    /// another process is using the database.
    fn connect(&self, access: Access) -> Result<Box<dyn Session>>;

    /// Runs `work` in a single transaction, and commits that only if it returns true.
    ///
    /// Within it, the session behaves as ever: `COMMIT` and `ROLLBACK` end what [`Session::begin`]
    /// began, and a statement outside of that fails by itself. But nobody else sees any of it yet.
    /// Two such transactions on one schema run one after the other.
    fn in_one_transaction(&self, _work: &mut EnclosedWork) -> Result<()> {
        Err(Error::config(format!("{} cannot create tables in a transaction", self.destination())))
    }

    /// Whether it is the database that a source calls so.
    fn is_database(&self, _name: &str) -> Result<bool> {
        Ok(false)
    }
}

pub type EnclosedWork<'a> = dyn FnMut(&mut dyn Session) -> Result<bool> + 'a;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// One connection to a warehouse. One thread uses it, for one try of a load, one check or one read.
///
/// A load makes its calls in this order:
///
/// - Outside a transaction: create the ledger if it is missing, read [`Session::columns`], and add
///   or [grow](Session::grow) columns. Before that, any column whose field has changed its type is
///   converted, in a transaction of its own if DDL is transactional.
/// - [`Session::begin`], and then read the ledger, to see if the load has been taken already.
/// - Create the table and the temporary tables, with [`Session::prepare_to_copy`] in between.
///   Without [`DialectCapabilities::has_transactional_ddl`], this comes before `begin`.
/// - [`Session::copy`] the rows, merge them if need be, write the ledger's entry, and
///   [`Session::mark`] the table.
/// - Pass `COMMIT` to [`Session::run`].
///
/// The rows and the ledger's entry must become visible together, and be durable when `COMMIT`
/// returns, since the WAL then lets go of the rows. A statement outside a transaction commits by
/// itself. Dropping the session must roll back an open transaction: that is how a load is
/// abandoned, and there is no other way to cancel.
///
/// The kind of an error says what the caller does:
///
/// - `Data`: a row's value was refused. The caller rolls back and searches for that row, so the
///   session must stay usable. Do not use this kind for a fault of the whole table.
/// - `Retry`: the caller drops the session and repeats the load on a new one, up to five times,
///   unless [`Session::has_timed_out`]. This is safe after a `COMMIT` whose outcome is unknown,
///   since the next try reads the ledger.
/// - Any other goes to the engine, as [`Sink`](skippr_connector::Sink) describes.
///
/// Every wait on a server must have a bound, and should end once a stop is requested.
pub trait Session {
    /// Runs one statement, with `texts` bound to `$1`, `$2` and so on, and returns all of its rows.
    /// Every column of the result must be text. `COMMIT`, `ROLLBACK` and savepoints come this way
    /// too.
    fn run(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>>;

    /// Runs an `INSERT`, `UPDATE` or `DELETE` within a transaction, and returns the count of rows
    /// that it has changed.
    fn change(&mut self, sql: &str) -> Result<u64>;

    /// Starts a transaction that writes. If the warehouse has named locks, it first waits for any
    /// other transaction that named `lock`, and must then see what that one committed.
    fn begin(&mut self, lock: &str) -> Result<()>;

    /// Starts a transaction that only reads. With [`DialectCapabilities::has_snapshots`], it must
    /// see no later commit. Otherwise it may do nothing.
    fn begin_snapshot(&mut self) -> Result<()>;

    /// Ends any statement of this transaction that takes longer. It is needed where a reader's lock
    /// would hold up a load that alters the table.
    fn limit_statements(&mut self, _longest: std::time::Duration) -> Result<()> {
        Ok(())
    }

    /// Whether a wait on the server has reached its bound. The load is then not repeated at once,
    /// since it would only wait again.
    fn has_timed_out(&self) -> bool {
        false
    }

    /// Creates a table that only this session sees, and that need not outlast the load's transaction.
    fn create_temporary(&mut self, name: &str, columns: &str) -> Result<()> {
        self.run(&format!("CREATE TEMPORARY TABLE {name} ({columns})"), &[]).map(drop)
    }

    /// Lets the planner know how many values a temporary table has in `key`, if it needs telling.
    fn analyze_temporary(&mut self, _name: &str, _key: &[&MappedColumn]) -> Result<()> {
        Ok(())
    }

    /// Makes the open transaction's joins go by an index, or leaves them to the planner again.
    fn join_by_index(&mut self, _is_forced: bool) -> Result<()> {
        Ok(())
    }

    /// The table's columns, in order. `None` if there is no such table.
    fn columns(&mut self, table: &Table) -> Result<Option<Vec<Column>>>;

    /// Tries to give the stored column `theirs` the members that a struct of `ours` has gained.
    /// Returns the type that the column now has. Unless that is the text of `ours.ty`, values are
    /// converted to it.
    fn grow(&mut self, _table: &Table, _ours: &MappedColumn, theirs: &Column) -> Result<String> {
        Ok(theirs.ty.clone())
    }

    /// The statements that give the column `name` the type `ty`, and keep the table's identity, keys
    /// and indexes. They run in one transaction. Without
    /// [`DialectCapabilities::has_transactional_ddl`], a new column is swapped in instead.
    fn retyping(
        &mut self,
        table: &Table,
        _name: &str,
        _ty: &str,
        _value: &NewValue,
    ) -> Result<Vec<String>> {
        Err(Error::state(format!("cannot change a column of {table} in one transaction")))
    }

    /// What keeps the column `name` from getting the type `ty`, or would be lost on the way, in the
    /// order in which to remove it. With the `cause` of a failed try, it may name further suspects.
    fn obstacles(
        &mut self,
        table: &Table,
        name: &str,
        ty: &str,
        cause: Option<&str>,
    ) -> Result<Vec<Obstacle>>;

    /// Keeps others from changing the table's rows until the open transaction ends, if it can.
    fn keep_writers_out(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Whether a change of type has written the table anew since the snapshot began, so that the
    /// snapshot shows it empty. It is asked once the table has been read.
    fn is_newer_than_snapshot(&mut self, _table: &Table) -> Result<bool> {
        Ok(false)
    }

    /// Whether the table has the mark of [`Dialect::table_options`].
    fn is_made_by_us(&mut self, _table: &Table) -> Result<bool> {
        Ok(false)
    }

    /// The name of another table whose rows could be deleted or changed along with this table's, as
    /// through a foreign key.
    fn dependant(&mut self, _table: &Table) -> Result<Option<String>> {
        Ok(None)
    }

    /// Text that changes when the table is dropped and created again, such as its OID. It is empty
    /// if the warehouse cannot tell, and `None` if there is no such table.
    fn identity(&mut self, table: &Table) -> Result<Option<String>>;

    /// Gives the table an [identity](Session::identity), if the warehouse keeps none itself. It is
    /// called in every load's transaction, and must not change an identity that the table has.
    fn mark(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// For each column that has a default: its name, and the SQL for the default. Sequences are
    /// left out.
    fn defaults(&mut self, _table: &Table) -> Result<Vec<Vec<String>>> {
        Ok(Vec::new())
    }

    /// The table's unique keys, if the warehouse enforces them. They speed up the search for
    /// refused rows.
    fn unique_keys(&mut self, _table: &Table) -> Result<Vec<UniqueKey>> {
        Ok(Vec::new())
    }

    /// The table's foreign keys, if the warehouse enforces them. They show which rows lack a
    /// parent.
    fn foreign_keys(&mut self, _table: &Table) -> Result<Vec<ForeignKey>> {
        Ok(Vec::new())
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool>;

    /// Fails unless this user can create and fill tables in `schema`.
    fn check_privileges(&mut self, schema: &str) -> Result<()>;

    /// Creates what [`Session::copy`] and temporary tables need. The schema exists by then.
    fn prepare_to_copy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Bulk-loads `rows` into `table`, as part of the open transaction. `table` is SQL, and has
    /// `columns` with the types in [`MappedColumn::ty`]. The batches have those columns in order.
    ///
    /// Returns the count of values in which a NUL had to be replaced.
    fn copy(&mut self, table: &str, columns: &[MappedColumn], rows: Batches) -> Result<u64>;

    /// As [`Session::copy`], for all rows of a load. A database that reads Parquet may take the
    /// segments as they are.
    fn copy_load(&mut self, table: &str, columns: &[MappedColumn], load: &Load) -> Result<u64> {
        self.copy(table, columns, arranged(load.all_batches(), columns))
    }

    /// As [`Session::select`], for `rows` of the table, which is all that follows `FROM`. They are
    /// copied to a scratch file first, so that the session is free for other statements.
    fn copy_out(
        &mut self,
        table: &Table,
        rows: &str,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>>;

    /// Streams these columns of a table as rows of `schema`, within the snapshot if one has begun.
    /// The stream takes over the session, and dropping the stream ends it.
    fn select(
        self: Box<Self>,
        table: &Table,
        columns: &[MappedColumn],
        schema: &Schema,
    ) -> Result<Batches<'static>>;
}

pub struct Table {
    pub schema: String,
    pub name: String,
}

/// `name` is a [`LoadId::table`](skippr_connector::LoadId::table).
fn table_of(warehouse: &dyn Warehouse, name: &str) -> Table {
    Table { schema: warehouse.schema().into(), name: warehouse.identifier(&stem(name)) }
}

impl Table {
    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.schema), quote(&self.name))
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

pub fn list<T>(items: impl IntoIterator<Item = T>, spell: impl Fn(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(", ")
}
