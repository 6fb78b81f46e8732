//! The keys that all database sources have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;

#[derive(Deserialize, JsonSchema)]
pub struct Address {
    /// The server's name or address.
    pub host: Option<String>,
    /// Default: the server's usual one.
    #[schemars(range(min = 1, max = 65_535))]
    pub port: Option<u16>,
    /// The login. It needs only SELECT.
    pub user: Option<String>,
    /// The login's password.
    pub password: Option<Secret>,
    /// The database to read.
    pub database: Option<String>,
    /// All of the above in the server's own notation. A key that is set beside it wins.
    pub connection_string: Option<Secret>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Reading {
    /// Tables or views to read whole, such as `sales.orders`, or patterns for tables, such as `public.*`.
    #[serde(default)]
    pub tables: Vec<String>,
    /// Names or patterns of tables that the patterns in `tables` leave out.
    #[serde(default)]
    pub exclude_tables: Vec<String>,
    /// `true` names each new table that a pattern finds outside the default schemas `schema.table`, even if it has no namesake. Default: `false`.
    pub qualify_names: Option<bool>,
    /// A SELECT for each namespace.
    #[serde(default)]
    pub queries: BTreeMap<String, String>,
    /// A column that grows with each new or changed row, so that a sync reads only those.
    pub cursor: Option<String>,
    /// A cursor for single namespaces, in place of `cursor`. Empty text means none.
    #[serde(default)]
    pub cursors: BTreeMap<String, String>,
    /// How far below the cursor's top every row is compared again, beyond the default margin: a time such as `3d`, or a count. A map gives one for single namespaces, with `*` for all others.
    #[schemars(with = "Option<skippr_config::LiteralOrMap>")]
    pub lookback: Option<serde_json::Value>,
    /// `true` reads all tables and queries of a sync as of one moment. Default: `false`.
    pub snapshot: Option<bool>,
    /// `true` reads only the rows that row-level security shows this login. Default: `false`, which makes that an error.
    pub allow_row_security: Option<bool>,
    /// Changes of the database that are meant, each by the code in the error that it has caused.
    #[serde(default)]
    pub accept_changes: Vec<String>,
}
