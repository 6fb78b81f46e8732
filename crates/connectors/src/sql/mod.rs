//! What all SQL sinks share: plan the DDL, stage, and commit along with the load's id.
//!
//! A warehouse adds its dialect, as a [`Warehouse`], and its bulk loader, as a [`Session`].

mod contents;
mod conversion;
mod infinity;
mod keys;
mod ledger;
pub(crate) mod lines;
mod order;
mod orphans;
mod plan;
mod probe;
mod scratch;
mod sharing;
mod sink;
mod standing;
mod transaction;
mod write;

use skippr_drivers::quote;
use skippr_engine::Batches;
use skippr_error::Result;
use skippr_schema::names::{normalize, stem};
use skippr_schema::{Field, Schema, Type};

pub(crate) use conversion::Conversion;
pub(crate) use keys::{ForeignKey, UniqueKey};
pub(crate) use scratch::Scratch;
pub(crate) use sink::SqlSink;

pub(crate) trait Warehouse: Send + Sync {
    /// Says where the rows go, without credentials.
    fn destination(&self) -> String;

    /// The schema that the tables are in.
    fn schema(&self) -> &str;

    fn connect(&self, access: Access) -> Result<Box<dyn Session>>;

    fn traits(&self) -> Traits;

    /// The name that stands for one of ours. Different names must stay different.
    fn identifier(&self, name: &str) -> String;

    /// A type that holds every value of `ty`, spelled as [`Session::columns`] spells it.
    fn column_type(&self, ty: &Type) -> String;

    /// How values of `ours` get into a column of the type `theirs`.
    fn conversion(&self, _ours: &Type, _theirs: &str) -> Conversion {
        Conversion::default()
    }

    /// SQL for `text` as `ty`, or null where it is none. Text that matches `pattern` is one.
    fn try_cast(&self, text: &str, ty: &Type, _pattern: &str) -> String {
        format!("TRY_CAST({text} AS {})", self.column_type(ty))
    }
}

/// Where warehouses differ in more than spelling.
pub(crate) struct Traits {
    /// A table that is merged into needs an index on its key to be fast.
    pub indexes_keys: bool,
    pub has_savepoints: bool,
    /// Otherwise `CREATE` commits the open transaction.
    pub has_transactional_ddl: bool,
    /// Otherwise each statement of a transaction sees the latest commit.
    pub has_snapshots: bool,
    /// A session is sure to see only the commits that came before its login.
    pub has_stale_sessions: bool,
    /// Its dates and timestamps hold `infinity`, and are read back with it.
    pub has_infinity: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// One connection. An error of the kind `Data` says that some row's value was refused.
pub(crate) trait Session {
    /// Runs one statement, with `$1` and so on standing for `texts`. Its columns must be text.
    fn run(&mut self, sql: &str, texts: &[&str]) -> Result<Vec<Vec<String>>>;

    /// Starts a transaction. If the warehouse can, it first waits for any other that names `lock`.
    fn begin(&mut self, lock: &str) -> Result<()>;

    /// Starts a transaction that only reads, and if the warehouse can, sees no later commit.
    fn begin_snapshot(&mut self) -> Result<()>;

    /// Whether a wait on the server has reached its bound. Trying again at once would only wait again.
    fn has_timed_out(&self) -> bool {
        false
    }

    /// Creates a table that only this session sees, and that need not outlast the load's transaction.
    fn create_temporary(&mut self, name: &str, columns: &str) -> Result<()> {
        self.run(&format!("CREATE TEMPORARY TABLE {name} ({columns})"), &[]).map(drop)
    }

    /// `None` if there is no such table.
    fn columns(&mut self, table: &Table) -> Result<Option<Vec<Column>>>;

    /// Whether a column whose type is spelled otherwise now has ours, as a struct may by growing.
    fn grow(&mut self, _table: &Table, _ours: &Mapped, _theirs: &Column) -> Result<bool> {
        Ok(false)
    }

    /// Another table whose rows would be deleted or changed along with this one's.
    fn dependant(&mut self, _table: &Table) -> Result<Option<String>> {
        Ok(None)
    }

    /// Text that differs for a later table of the same name, or is empty if the warehouse cannot
    /// tell. `None` if there is no such table.
    fn identity(&mut self, table: &Table) -> Result<Option<String>>;

    /// Gives the table an identity, where the warehouse keeps none by itself.
    fn mark(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Each column that fills itself, with the SQL for its value. Sequences are left out.
    fn defaults(&mut self, _table: &Table) -> Result<Vec<Vec<String>>> {
        Ok(Vec::new())
    }

    /// Those that the warehouse enforces.
    fn unique_keys(&mut self, _table: &Table) -> Result<Vec<UniqueKey>> {
        Ok(Vec::new())
    }

    /// Those that the warehouse enforces.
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

    /// Loads batches whose arrays are `columns`, into a table that has their own types.
    /// Returns the count of values that lost a NUL.
    fn copy(&mut self, table: &str, columns: &[Mapped], rows: Batches) -> Result<u64>;

    /// Streams these columns of a table as rows of `schema`.
    fn select(
        self: Box<Self>,
        table: &Table,
        columns: &[Mapped],
        schema: &Schema,
    ) -> Result<Batches<'static>>;
}

pub(crate) struct Table {
    pub schema: String,
    pub name: String,
}

fn table_of(warehouse: &dyn Warehouse, namespace: &str) -> Table {
    Table { schema: warehouse.schema().into(), name: warehouse.identifier(&stem(namespace)) }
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

/// A column as the warehouse has it.
pub(crate) struct Column {
    pub name: String,
    pub ty: String,
    /// It takes no null, and has no default.
    pub is_required: bool,
    /// Its type is text, perhaps under another name, as a domain is.
    pub is_text: bool,
    pub filling: Filling,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Filling {
    #[default]
    Open,
    /// A sequence fills it, unless an insert overrides that. No update may set it.
    Identity,
    /// The table works it out from other columns.
    Generated,
}

impl Column {
    /// From a catalog's rows, each with the fields as text, of which the last two may be missing.
    /// `None` if there are none.
    pub fn all_of(rows: Vec<Vec<String>>) -> Option<Vec<Self>> {
        let column = |row: Vec<String>| {
            let mut fields = row.into_iter();
            let (name, ty, is_required) =
                (fields.next()?, fields.next()?, fields.next()? == "true");
            let filling = match fields.next().as_deref() {
                Some("identity") => Filling::Identity,
                Some("generated") => Filling::Generated,
                _ => Filling::Open,
            };
            let is_text = fields.next().map_or_else(|| is_text_type(&ty), |own| own == "true");
            Some(Self { name, ty, is_required, is_text, filling })
        };
        (!rows.is_empty()).then(|| rows.into_iter().filter_map(column).collect())
    }
}

/// One of our columns on its way into a table.
#[derive(Clone)]
pub(crate) struct Mapped {
    pub field: Field,
    pub name: String,
    /// The warehouse's type for the field's.
    pub ty: String,
    /// The column's type in a table that someone else made, where that is another.
    pub foreign_type: Option<String>,
    pub conversion: Conversion,
    pub filling: Filling,
    /// SQL for its values, where they are not just the column's.
    pub read_as: Option<String>,
}

impl Mapped {
    pub fn new(field: &Field, warehouse: &dyn Warehouse) -> Self {
        let (name, ty) = (warehouse.identifier(&field.name), warehouse.column_type(&field.ty));
        let (foreign_type, conversion, filling, read_as) = Default::default();
        Self { field: field.clone(), name, ty, foreign_type, conversion, filling, read_as }
    }

    pub fn quoted(&self) -> String {
        quote(&self.name)
    }

    /// Takes the table's own spelling of the column, such as `Full Name`, if it has one.
    pub fn find_in<'a>(&mut self, existing: &'a [Column]) -> Option<&'a Column> {
        let exact = existing.iter().find(|own| own.name == self.name);
        let found = exact
            .or_else(|| existing.iter().find(|own| normalize(&own.name) == self.field.name))?;
        self.name.clone_from(&found.name);
        Some(found)
    }

    pub fn definition(&self) -> String {
        format!("{} {}", self.quoted(), self.ty)
    }
}

pub(crate) fn is_text_type(ty: &str) -> bool {
    let name = ty.split('(').next().unwrap_or(ty);
    ["text", "varchar"].iter().any(|own| name.eq_ignore_ascii_case(own))
}

pub(crate) fn list<T>(items: impl IntoIterator<Item = T>, spell: impl Fn(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(", ")
}
