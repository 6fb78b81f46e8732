//! An ordinary connection beside the stream. It may last for weeks, so it holds no transaction open.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use skippr_database::Column;
use skippr_error::{Error, Result};
use tokio_postgres::types::{Kind, Type};

use crate::PostgresServer;
use crate::connection::Connection;
use crate::decode::{Wire, plan};

/// Stands for the value in [`ColumnType::conversion`].
pub(super) const VALUE: &str = "value";

pub(super) struct CatalogSession {
    pub connection: Connection,
    /// By the type's id and modifier.
    types: HashMap<(u32, i32), ColumnType>,
}

#[derive(Clone)]
pub(super) struct ColumnType {
    /// As a copy gives it.
    pub column: Column,
    pub sql_name: String,
    /// Where a copy does not give the value's own text: the SQL that it applies to [`VALUE`].
    pub conversion: Option<String>,
    pub is_enum: bool,
}

impl CatalogSession {
    pub fn open(server: &PostgresServer) -> Result<Self> {
        Ok(Self { connection: Connection::open(server)?, types: HashMap::new() })
    }

    pub fn transaction<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        // The planner overrates queries of the catalog, and compiling one takes a second.
        self.connection.begin_with(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off; SET LOCAL IntervalStyle = 'iso_8601'; \
             SET LOCAL standard_conforming_strings = on",
        )?;
        let outcome = work(&self.connection);
        let ended = self.connection.end(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" });
        outcome.and_then(|value| ended.map(|()| value))
    }

    pub fn run(&mut self, statements: &str) -> Result<()> {
        // A role's transactions may be read-only by default.
        self.transaction(|connection| {
            connection.run_all(&format!("SET LOCAL transaction_read_only = off; {statements}"))
        })
    }

    /// The rows of a query, with `$1` and so on standing for `texts`.
    pub fn rows<T: DeserializeOwned>(&mut self, query: &str, texts: &[&str]) -> Result<Vec<T>> {
        let sql = format!("SELECT to_json(found)::text FROM ({query}) AS found");
        let rows = self.transaction(|connection| connection.texts(&sql, texts))?;
        let read = |row: &Vec<String>| {
            serde_json::from_str(&row.concat()).map_err(|cause| {
                Error::state("cannot read the server's catalog")
                    .cause(cause)
                    .fix("report this as a bug")
            })
        };
        rows.iter().map(read).collect()
    }

    pub fn row<T: DeserializeOwned>(&mut self, query: &str, texts: &[&str]) -> Result<Option<T>> {
        Ok(self.rows(query, texts)?.into_iter().next())
    }

    pub fn has_rows(&mut self, query: &str, texts: &[&str]) -> Result<bool> {
        Ok(self.row::<serde::de::IgnoredAny>(query, texts)?.is_some())
    }

    /// Runs a query of one text column, with `$1` and so on standing for arrays of text.
    pub fn map_texts(
        &mut self,
        query: &str,
        arrays: &[Vec<Option<&str>>],
    ) -> Result<Vec<Option<String>>> {
        let typed: Vec<_> = arrays.iter().map(|array| (array as _, Type::TEXT_ARRAY)).collect();
        self.transaction(|connection| {
            connection.wait(async {
                let rows = connection.client.query_typed(query, &typed).await?;
                rows.iter().map(|row| row.try_get(0)).collect()
            })
        })
    }

    /// It fails if the type has been dropped.
    pub fn column_type(&mut self, id: u32, modifier: i32) -> Result<ColumnType> {
        if let Some(known) = self.types.get(&(id, modifier)) {
            return Ok(known.clone());
        }
        let found = self.transaction(|connection| {
            let spell = format!("SELECT format_type({id}, {modifier})");
            let sql_name = connection.texts(&spell, &[])?.concat().concat();
            let query = format!("SELECT CAST(NULL AS {sql_name})");
            let statement = connection.wait(connection.client.prepare(&query))?;
            let described = &statement.columns()[0];
            let (column, wire, sql) = plan(described, VALUE);
            let is_converted = match (wire, described.type_()) {
                (Wire::NumericText, ty) => *ty == Type::MONEY,
                (_, &Type::JSON | &Type::JSONB) => false,
                _ => column.ty == skippr_schema::Type::Json,
            };
            let is_enum = matches!(described.type_().kind(), Kind::Enum(_));
            Ok(ColumnType { column, sql_name, is_enum, conversion: is_converted.then_some(sql) })
        })?;
        Ok(self.types.entry((id, modifier)).or_insert(found).clone())
    }
}
