//! A `.duckdb` file as a sink. It is open only while a load is written or read.

mod catalog;
mod creation;
mod enclosure;
mod nested;
mod retyping;
mod session;
mod spare;

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::paths::{resolve, spell};
use skippr_connector::{Connect, ConnectorContext, Sink};
use skippr_drivers::quote;
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::Type;
use skippr_sql::{
    Access, Dialect, DialectCapabilities, EnclosedWork, Session, SqlSink, Warehouse, list,
};
use skippr_wal::{WorkFolder, disk};

use session::DuckDbSession;
use spare::Spare;

/// A DuckDB file, with a table per namespace. It needs the DuckDB library.
#[derive(Deserialize, JsonSchema)]
pub struct SinkConfig {
    /// The `.duckdb` file. It is created if need be.
    path: String,
    /// It is created if need be. Default: `main`.
    schema: Option<String>,
}

#[derive(Clone)]
struct DuckDbFile {
    path: PathBuf,
    /// The path as messages and the log spell it.
    name: String,
    schema: String,
    spare: Spare,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
        let (path, schema) =
            (resolve(&context.folder, &self.path), self.schema.unwrap_or("main".into()));
        if path.is_dir() || schema.is_empty() {
            return Err(Error::config(format!("{place}: path names a folder, or schema is empty"))
                .fix("name a file such as lake.duckdb"));
        }
        let name = spell(&resolve(&context.folder, "."), &path);
        Ok(Arc::new(SqlSink(DuckDbFile { path, name, schema, spare: Spare::default() })))
    }

    fn outputs(&self) -> Vec<String> {
        ["", ".wal"].map(|ending| format!("{}{ending}", self.path)).into()
    }
}

impl Warehouse for DuckDbFile {
    fn destination(&self) -> String {
        format!("{} (DuckDB), schema {}", self.name, self.schema)
    }

    fn schema(&self) -> &str {
        &self.schema
    }

    fn connect(&self, access: Access) -> Result<Box<dyn Session>> {
        Ok(Box::new(DuckDbSession::open(self.clone(), access)?))
    }

    fn in_one_transaction(&self, work: &mut EnclosedWork) -> Result<()> {
        if creation::exists(&self.path) {
            return DuckDbSession::open(self.clone(), Access::Write)?.enclose(work).map(drop);
        }
        // A new file gets its name only once it has the rows, so a failure leaves none.
        let failure = || format!("cannot create {}", self.name);
        let folder = self.path.parent().unwrap_or(&self.path);
        let aside = disk::create_folder(folder).and_then(|()| WorkFolder::new_in(folder));
        let aside = aside.context(failure)?;
        // Creating a database locks its folder, and the work folder itself is locked already.
        let filled = aside.path().join("new/file.duckdb");
        let file = Self { path: filled.clone(), ..self.clone() };
        let mut session = DuckDbSession::open(file, Access::Write)?;
        if !session.enclose(work)? {
            return Ok(());
        }
        // The file moves without its log.
        session.run("CHECKPOINT", &[])?;
        drop(session);
        creation::create(&self.path, |to| std::fs::rename(&filled, to)).context(failure)?;
        match filled.exists() {
            true => Err(Error::new(ErrorKind::Retry, failure())
                .cause("another program has made it meanwhile")
                .fix("run the command again")),
            false => Ok(()),
        }
    }
}

impl Dialect for DuckDbFile {
    fn traits(&self) -> DialectCapabilities {
        DialectCapabilities {
            indexes_keys: false,
            has_savepoints: false,
            has_transactional_ddl: true,
            has_snapshots: true,
            has_stale_sessions: false,
            has_infinity: false,
            concurrent_loads: 1,
        }
    }

    fn identifier(&self, name: &str) -> String {
        name.into()
    }

    fn column_type(&self, ty: &Type) -> String {
        column_type(ty)
    }

    fn nested_type(&self, ty: &str) -> Option<Type> {
        nested::parse(ty)
    }
}

pub fn column_type(ty: &Type) -> String {
    match ty {
        Type::Decimal { precision, scale } => return format!("DECIMAL({precision},{scale})"),
        Type::Struct(fields) => {
            return format!(
                "STRUCT({})",
                list(fields, |field| format!("{} {}", quote(&field.name), column_type(&field.ty)))
            );
        }
        Type::Array(element) => return format!("{}[]", column_type(element)),
        Type::Map(key, value) => {
            return format!("MAP({}, {})", column_type(key), column_type(value));
        }
        Type::Null => "\"NULL\"",
        Type::Boolean => "BOOLEAN",
        Type::Byte => "TINYINT",
        Type::Short => "SMALLINT",
        Type::Integer => "INTEGER",
        Type::Long => "BIGINT",
        Type::Float => "FLOAT",
        Type::Double => "DOUBLE",
        Type::String => "VARCHAR",
        Type::Binary => "BLOB",
        Type::Uuid => "UUID",
        Type::Json => "JSON",
        Type::Date => "DATE",
        Type::Time => "TIME",
        Type::TimeNs => "TIME_NS",
        Type::Timestamp => "TIMESTAMP WITH TIME ZONE",
        Type::TimestampNs => "TIMESTAMPTZ_NS",
        Type::TimestampNtz => "TIMESTAMP",
        Type::TimestampNtzNs => "TIMESTAMP_NS",
    }
    .into()
}
