//! Calls to Glue about one database.

use std::sync::OnceLock;

use serde_json::{Value, json};
use skippr_error::{Error, Result};

use crate::api::Api;
use crate::failure::{Failure, Outcome};
use crate::session::{ATHENA, GLUE, Settings};

/// What `GetTable` gives that `UpdateTable` takes back, and would drop if it were left out.
const TABLE_INPUT: [&str; 8] = [
    "Name",
    "Description",
    "Owner",
    "Retention",
    "StorageDescriptor",
    "PartitionKeys",
    "TableType",
    "Parameters",
];

/// A catalog other than the account's own.
pub enum OtherCatalog {
    Id(String),
    /// Athena is asked for its id.
    NameInAthena(String),
}

pub struct Database {
    api: Api,
    pub name: String,
    catalog_name: Option<(Api, String)>,
    catalog_id: OnceLock<String>,
}

impl Database {
    pub fn new(settings: Settings, catalog: Option<OtherCatalog>, name: String) -> Result<Self> {
        let api = Api::new(GLUE, settings.clone(), format!("the database {name}"))?;
        let mut database = Self { api, name, catalog_name: None, catalog_id: OnceLock::new() };
        match catalog {
            Some(OtherCatalog::Id(id)) => database.catalog_id = id.into(),
            Some(OtherCatalog::NameInAthena(name)) => {
                database.catalog_name =
                    Some((Api::new(ATHENA, settings, format!("the catalog {name}"))?, name))
            }
            None => {}
        }
        Ok(database)
    }

    pub fn place(&self) -> &str {
        self.api.place()
    }

    /// Adds the catalog and the database to `input`.
    pub fn call(&self, operation: &str, mut input: Value) -> Outcome<Value> {
        if let Some((athena, name)) =
            self.catalog_name.as_ref().filter(|_| self.catalog_id.get().is_none())
        {
            let found = athena.call("GetDataCatalog", &json!({"Name": name}))?;
            let id =
                found["DataCatalog"]["Parameters"]["catalog-id"].as_str().ok_or_else(|| {
                    Error::config(format!(
                        "{}: the catalog {name} is not one of Glue",
                        athena.place()
                    ))
                    .fix("use AwsDataCatalog")
                })?;
            self.catalog_id.get_or_init(|| id.into());
        }
        if let Some(id) = self.catalog_id.get() {
            input["CatalogId"] = id.clone().into();
        }
        if !operation.ends_with("Database") {
            input["DatabaseName"] = self.name.clone().into();
        }
        self.api.call(operation, &input)
    }

    pub fn exists(&self) -> Outcome<bool> {
        match self.call("GetDatabase", json!({"Name": self.name})) {
            Err(failure) if is_missing(&failure) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// It looks first, since a user may lack the right to create a database.
    pub fn create_if_missing(&self) -> Outcome<()> {
        if self.exists()? {
            return Ok(());
        }
        match self.call("CreateDatabase", json!({"DatabaseInput": {"Name": self.name}})) {
            Err(failure) if !exists_already(&failure) => Err(failure),
            _ => Ok(()),
        }
    }

    pub fn table(&self, name: &str) -> Outcome<Value> {
        Ok(self.call("GetTable", json!({"Name": name}))?["Table"].take())
    }
}

pub fn is_missing(failure: &Failure) -> bool {
    failure.code == "EntityNotFoundException"
}

pub fn exists_already(failure: &Failure) -> bool {
    failure.code == "AlreadyExistsException"
}

/// Someone else has changed the table since it was read.
pub fn is_outdated(failure: &Failure) -> bool {
    matches!(&*failure.code, "ConcurrentModificationException" | "VersionMismatchException")
}

/// The `TableInput` that leaves `table` as it is.
pub fn table_input(table: &Value) -> Value {
    let kept = |key: &'static str| {
        Some((key, table.get(key).filter(|value| !value.is_null() && **value != "")?.clone()))
    };
    TABLE_INPUT.into_iter().filter_map(kept).collect()
}
