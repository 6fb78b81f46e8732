//! Tables as `information_schema` describes them.

use std::collections::BTreeMap;

use skippr_database::Column;
use skippr_error::Result;
use skippr_schema::Type;

use crate::connection::{Connection, literal};
use crate::types;

/// A schema and a table in it.
pub(crate) type Name = [String; 2];

#[derive(Default)]
pub(crate) struct CatalogTable {
    /// As the server spells it.
    pub name: Name,
    /// Such as `BASE TABLE` or `VIEW`.
    pub kind: String,
    pub engine: String,
    pub columns: Vec<CatalogColumn>,
    /// The columns of each unique index, by its name.
    pub unique: BTreeMap<String, Vec<String>>,
}

pub(crate) struct CatalogColumn {
    pub column: Column,
    /// Such as `varchar`.
    pub data_type: String,
    /// The whole type, with the character set and the expression that generates it.
    pub declaration: String,
    pub is_nullable: bool,
    /// Whether adding this column would give the rows that are there a value.
    pub has_default: bool,
}

impl CatalogTable {
    /// The primary key, or else the first unique index that allows no null, as InnoDB itself chooses.
    pub fn key(&self) -> Vec<String> {
        let is_required = |name: &String| {
            self.columns.iter().any(|found| found.column.name == *name && !found.is_nullable)
        };
        let other = || self.unique.values().find(|columns| columns.iter().all(is_required));
        self.unique.get("PRIMARY").or_else(other).cloned().unwrap_or_default()
    }
}

/// The form in which two names are equal if they are the same table's.
pub(crate) fn fold(name: &Name, folds_names: bool) -> Name {
    name.clone().map(|part| if folds_names { part.to_lowercase() } else { part })
}

impl Connection {
    /// Those of the tables that this login can see, by their folded names. It takes three queries
    /// for each schema.
    pub fn catalog<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n Name>,
    ) -> Result<BTreeMap<Name, CatalogTable>> {
        let (mut by_schema, mut tables) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for [schema, name] in names {
            by_schema.entry(schema).or_default().push(literal(name));
        }
        let folds = self.folds_names;
        for (schema, names) in by_schema {
            let from = |view: &str| {
                format!(
                    "FROM information_schema.{view} WHERE TABLE_SCHEMA = {} AND TABLE_NAME IN ({})",
                    literal(schema),
                    names.join(", ")
                )
            };
            let select = "SELECT TABLE_SCHEMA, TABLE_NAME";
            let sql = format!("{select}, TABLE_TYPE, ENGINE {}", from("TABLES"));
            for [schema, name, kind, engine] in self.rows(&sql)? {
                let name = [schema, name];
                let key = fold(&name, folds);
                tables.insert(key, CatalogTable { name, kind, engine, ..Default::default() });
            }
            // MariaDB spells the lack of a default as a bare NULL, and a text with its quotes.
            let no_default = if self.is_mariadb { "COLUMN_DEFAULT = 'NULL'" } else { "FALSE" };
            let sql = format!(
                "{select}, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, GENERATION_EXPRESSION, \
                    NUMERIC_PRECISION, NUMERIC_SCALE, IS_NULLABLE, COLUMN_DEFAULT IS NULL OR {no_default} \
                 {} ORDER BY ORDINAL_POSITION",
                from("COLUMNS")
            );
            for [schema, name, facts @ ..] in self.rows::<11>(&sql)? {
                if let Some(table) = tables.get_mut(&fold(&[schema, name], folds)) {
                    table.columns.push(catalog_column(facts));
                }
            }
            let sql = format!(
                "{select}, INDEX_NAME, COLUMN_NAME {} AND NON_UNIQUE = 0 ORDER BY SEQ_IN_INDEX",
                from("STATISTICS")
            );
            for [schema, name, index, column] in self.rows(&sql)? {
                if let Some(table) = tables.get_mut(&fold(&[schema, name], folds)) {
                    table.unique.entry(index).or_default().push(column);
                }
            }
        }
        Ok(tables)
    }
}

fn catalog_column(facts: [String; 9]) -> CatalogColumn {
    let [name, data_type, full_type, charset, expression, precision, scale, nullable, no_default] =
        facts;
    let [precision, scale] = [precision, scale].map(|digits| digits.parse().unwrap_or(0));
    let integer = |bytes| types::integer(bytes, full_type.contains("unsigned"));
    let ty = match &*data_type {
        "tinyint" | "year" => Type::Short,
        "smallint" => integer(2),
        "mediumint" => integer(3),
        "int" => integer(4),
        "bigint" => integer(8),
        "bit" => types::bits(precision),
        "float" => Type::Float,
        "double" => Type::Double,
        "date" => Type::Date,
        "time" => Type::Time,
        "datetime" => Type::TimestampNtz,
        "timestamp" => Type::Timestamp,
        "json" => Type::Json,
        "uuid" => Type::Uuid,
        "inet4" | "inet6" => Type::String,
        _ if charset.is_empty() || charset == "binary" => Type::Binary,
        _ => Type::String,
    };
    CatalogColumn {
        column: match &*data_type {
            "decimal" => types::decimal(&name, precision, scale),
            _ => Column::new(&name, ty),
        },
        is_nullable: nullable == "YES",
        has_default: nullable != "YES" || no_default != "1" || !expression.is_empty(),
        declaration: format!("{full_type} {charset} {expression}").trim_end().into(),
        data_type,
    }
}
