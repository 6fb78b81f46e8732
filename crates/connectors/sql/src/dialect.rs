//! How one warehouse spells what the SQL core has to say.

use skippr_schema::Type;

use crate::{Conversion, MappedColumn};

/// The SQL that differs between warehouses. The methods only build text: they never reach a server,
/// and always give the same answer. The defaults suit Postgres, DuckDB and Snowflake. Names and
/// values that are passed in are already SQL, except for the name given to [`Dialect::identifier`].
///
/// Beyond these methods, the core relies on names in double quotes, `CAST(x AS text)`, `LIMIT`,
/// `IS DISTINCT FROM`, window functions and `md5`.
pub trait Dialect {
    fn traits(&self) -> DialectCapabilities;

    /// The warehouse's name for a table or column, unquoted. Different names must stay different.
    fn identifier(&self, name: &str) -> String;

    /// A type that holds every value of `ty`, spelled as
    /// [`Session::columns`](crate::Session::columns) spells it.
    fn column_type(&self, ty: &Type) -> String;

    /// The reverse of [`Dialect::column_type`] for a struct, a list or a map, where those are types
    /// of the warehouse's own. `None` for any other type.
    fn nested_type(&self, _ty: &str) -> Option<Type> {
        None
    }

    /// The type of exact numbers that has the most room on both sides of the point.
    fn widest_number(&self) -> &'static str {
        "DECIMAL(38,18)"
    }

    /// A statement that takes a column from the type `from` to that of `ours`, if that needs no
    /// look at its values and nothing can be in its way.
    fn widen_in_place(&self, _table: &str, _ours: &MappedColumn, _from: &Type) -> Option<String> {
        None
    }

    /// Text that tells `value`, which is text or JSON of the type `ty`, from any other.
    fn as_text(&self, value: &str, _ty: &str) -> String {
        format!("CAST({value} AS text)")
    }

    /// What follows the columns of a `CREATE TABLE`. Without transactional DDL it marks the table as
    /// ours, since that may outlast a first load which never commits.
    fn table_options(&self) -> &'static str {
        ""
    }

    /// How values of `ours` get into a column of the type `theirs`.
    fn conversion(&self, _ours: &Type, _theirs: &str) -> Conversion {
        Conversion::default()
    }

    /// SQL that casts `text` to `ty`, and gives null if it cannot. A warehouse with no `TRY_CAST`
    /// can test `pattern`, which matches text that can be cast.
    fn try_cast(&self, text: &str, ty: &Type, _pattern: &str) -> String {
        format!("TRY_CAST({text} AS {})", self.column_type(ty))
    }

    /// Sets `assignments` in each row of `table`, as `stored`, that `condition` pairs with one of
    /// `rows`, as `winner`. No row has two partners.
    fn update_from(&self, table: &str, assignments: &str, rows: &str, condition: &str) -> String {
        format!(
            "UPDATE {table} AS stored SET {assignments} FROM {rows} AS winner WHERE {condition}"
        )
    }

    /// As [`Dialect::update_from`], and deletes those rows.
    fn delete_using(&self, table: &str, rows: &str, condition: &str) -> String {
        format!("DELETE FROM {table} AS stored USING {rows} AS winner WHERE {condition}")
    }

    /// A statement that empties a temporary table. It must not end the open transaction.
    fn empty_temporary(&self, table: &str) -> String {
        format!("TRUNCATE TABLE {table}")
    }

    /// A statement that adds a column. It must do nothing if another writer has just added that
    /// column.
    fn add_column(&self, table: &str, definition: &str) -> String {
        format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {definition}")
    }

    /// What follows the columns of an `INSERT` that sets a column which a sequence fills.
    fn override_identity(&self) -> &'static str {
        ""
    }

    /// The aggregate that joins texts with commas, in any order.
    fn join_texts(&self, text: &str) -> String {
        format!("string_agg({text}, ',')")
    }

    /// The timestamp that is `count` microseconds after `time`.
    fn add_microseconds(&self, time: &str, count: &str) -> String {
        format!("({time} + ({count}) * INTERVAL '1 microsecond')")
    }

    /// The condition that `text` has `part` in it.
    fn contains(&self, text: &str, part: &str) -> String {
        format!("POSITION({part} IN {text}) > 0")
    }
}

/// Where warehouses differ in more than spelling.
pub struct DialectCapabilities {
    /// A table that is merged into needs an index on its key to be fast.
    pub indexes_keys: bool,
    pub has_savepoints: bool,
    /// If false, `CREATE` commits the open transaction.
    pub has_transactional_ddl: bool,
    /// If false, each statement of a transaction sees the latest commit.
    pub has_snapshots: bool,
    /// A session is sure to see only the commits that came before its login.
    pub has_stale_sessions: bool,
    /// Dates and timestamps can hold `infinity`, and are read back with it.
    pub has_infinity: bool,
    /// How many sessions may load tables at once.
    pub concurrent_loads: usize,
}
