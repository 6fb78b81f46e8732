//! Tables in AWS Glue, which keeps the location of each one's metadata and swaps it under a version.

mod columns;

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{Schema, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use serde_json::{Value, json};
use skippr_aws::glue::{self, Database, OtherCatalog, exists_already, is_missing, is_outdated};
use skippr_aws::{Outcome, Settings};
use skippr_error::{Error, Result};
use skippr_schema::names::{path_component, shortened};

use super::metadata::{self, PendingMetadata, conflict};
use super::{Catalog, Table};
use crate::storage::{Files, Storage};
use crate::table::{METADATA_FOLDER, folder_of};

const LONGEST_NAME: usize = 255;
const METADATA_LOCATION: &str = "metadata_location";

pub(crate) struct GlueCatalog {
    database: Database,
    files: Arc<Files>,
    location: String,
    description: String,
}

fn is_iceberg(entry: &Value) -> bool {
    entry["Parameters"]["table_type"].as_str().is_some_and(|ty| ty.eq_ignore_ascii_case("iceberg"))
}

/// Glue stores names in lower case.
fn glue_name(name: &str) -> String {
    shortened(name.to_lowercase(), LONGEST_NAME)
}

impl GlueCatalog {
    pub fn new(
        settings: Settings,
        catalog_id: Option<String>,
        namespace: &str,
        warehouse: &str,
        files: Files,
    ) -> Result<Self> {
        let database = glue_name(namespace);
        let location = Self::location(warehouse, namespace);
        let account = catalog_id.as_ref().map(|id| format!(" of {id}")).unwrap_or_default();
        Ok(Self {
            description: format!(
                "the Glue database {database}{account}, in {}",
                files.describe(&location)?
            ),
            files: Arc::new(files),
            database: Database::new(settings, catalog_id.map(OtherCatalog::Id), database)?,
            location,
        })
    }

    /// The folder of a database's new tables, named as other engines name it.
    pub fn location(warehouse: &str, namespace: &str) -> String {
        format!("{warehouse}/{}.db", path_component(&glue_name(namespace)))
    }

    /// Glue's record of a table.
    fn entry(&self, name: &str) -> Outcome<Option<Value>> {
        match self.database.table(&glue_name(name)) {
            Err(failure) if is_missing(&failure) => Ok(None),
            found => found.map(Some),
        }
    }

    fn unusable(&self, name: &str, cause: &str) -> Error {
        Error::config(format!("cannot use the Glue table {}.{name}", self.database.name))
            .cause(cause)
            .fix(format!(
                "rename or drop it, or use another table_namespace at {}",
                self.database.place()
            ))
    }

    fn read(&self, name: &str, entry: &Value) -> Result<Table> {
        let location =
            entry["Parameters"][METADATA_LOCATION].as_str().filter(|_| is_iceberg(entry));
        let location = location.ok_or_else(|| {
            self.unusable(
                name,
                "it is no Iceberg table: it lacks table_type=ICEBERG or metadata_location",
            )
        })?;
        let file = self.files.read(location)?.ok_or_else(|| {
            Error::state(format!("cannot read the Iceberg table {}.{name}", self.database.name))
                .cause(format!("Glue names {location}, which is gone"))
                .fix("restore that file, or drop the table from Glue and load it again")
        })?;
        metadata::read_table(
            (&self.database.name, name),
            location.into(),
            &file,
            self.files.clone(),
        )
    }

    /// Returns the file's location, which no other writer can choose.
    fn write(&self, pending: &PendingMetadata, number: u64) -> Result<String> {
        let (folder, id) = (folder_of(&pending.metadata, METADATA_FOLDER), uuid::Uuid::now_v7());
        let location = format!("{folder}/{number:05}-{id}{}", pending.ending);
        self.files.create(&location, &pending.file).map(|_| location)
    }

    /// Glue has refused to point at `location`, which may be because a try whose reply was lost
    /// has done so. Otherwise the file is removed, once it is sure that no try can still succeed.
    fn settle(&self, name: &str, location: &str, former: Option<(&Table, &Value)>) -> Result<()> {
        let lost = || conflict(&format!("{}.{name}", self.database.name));
        let entry = self.entry(name)?.ok_or_else(lost)?;
        let latest = self.read(name, &entry)?;
        if metadata::has_been_at(&latest, location) {
            return Ok(());
        }
        let is_decided = former.is_none_or(|(base, version)| {
            entry["VersionId"] != *version
                && metadata::has_been_at(&latest, &base.metadata_location)
        });
        if is_decided {
            self.remove(location);
        }
        Err(lost())
    }

    fn remove(&self, location: &str) {
        if let Err(error) = self.files.delete(location) {
            log::warn!("unused metadata stays: {}", error.summary());
        }
    }
}

/// `entry`, pointed at new metadata. All that others have put in it stays.
fn table_input(entry: &Value, metadata: &TableMetadata, location: &str) -> Value {
    let mut input = glue::table_input(entry);
    if let Some(previous) = entry["Parameters"].get(METADATA_LOCATION) {
        input["Parameters"]["previous_metadata_location"] = previous.clone();
    }
    input["Parameters"][METADATA_LOCATION] = location.into();
    input["StorageDescriptor"]["Location"] = metadata.location().into();
    input["StorageDescriptor"]["Columns"] =
        columns::columns(metadata.current_schema(), &entry["StorageDescriptor"]["Columns"]);
    input
}

impl Catalog for GlueCatalog {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn check(&self) -> Result<()> {
        self.database.exists()?;
        self.files.check_writable(&self.location)
    }

    fn list_tables(&self) -> Result<Vec<String>> {
        let (mut names, mut input) = (Vec::new(), json!({}));
        loop {
            let page = match self.database.call("GetTables", input.clone()) {
                Err(failure) if is_missing(&failure) => return Ok(names),
                page => page?,
            };
            let tables = page["TableList"].as_array().into_iter().flatten();
            let tables = tables.filter(|entry| is_iceberg(entry));
            names.extend(tables.filter_map(|entry| entry["Name"].as_str().map(String::from)));
            match page["NextToken"].as_str() {
                Some(token) if !token.is_empty() && input["NextToken"] != token => {
                    input["NextToken"] = token.into();
                }
                _ => return Ok(names),
            }
        }
    }

    fn load(&self, name: &str) -> Result<Option<Table>> {
        let Some(entry) = self.entry(name)? else { return Ok(None) };
        match self.read(name, &entry) {
            // Later commits may have removed the file since Glue named it.
            Err(error) => match self.entry(name)? {
                Some(newer) if newer["VersionId"] == entry["VersionId"] => Err(error),
                newer => newer.map(|newer| self.read(name, &newer)).transpose(),
            },
            table => table.map(Some),
        }
    }

    fn create(
        &self,
        name: &str,
        schema: Schema,
        properties: HashMap<String, String>,
    ) -> Result<Table> {
        self.database.create_if_missing()?;
        let folder = format!("{}/{}", self.location, path_component(&glue_name(name)));
        let full_name = format!("{}.{name}", self.database.name);
        let first = PendingMetadata::first(&full_name, &folder, schema, properties)?;
        let location = self.write(&first, 0)?;
        let entry = json!({
            "Name": glue_name(name),
            "TableType": "EXTERNAL_TABLE",
            "Parameters": {"table_type": "ICEBERG"},
        });
        let input = json!({"TableInput": table_input(&entry, &first.metadata, &location)});
        match self.database.call("CreateTable", input) {
            Err(failure) if exists_already(&failure) => {
                self.settle(name, &location, None)?;
            }
            created => drop(created?),
        }
        Ok(first.into_table((&self.database.name, name), location, self.files.clone()))
    }

    fn commit(
        &self,
        base: &Table,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<Table> {
        let built = metadata::apply(base, &requirements, updates)?;
        let next = PendingMetadata::encode(&base.full_name, built.metadata)?;
        let is_base =
            |entry: &Value| entry["Parameters"][METADATA_LOCATION] == *base.metadata_location;
        let entry =
            self.entry(&base.name)?.filter(is_base).ok_or_else(|| conflict(&base.full_name))?;
        let version = entry.get("VersionId").filter(|id| id.is_string()).ok_or_else(|| {
            self.unusable(&base.name, "it has no VersionId, so one commit could overwrite another")
        })?;
        let file_name = base.metadata_location.rsplit('/').next().unwrap_or_default();
        let number = file_name.split('-').next().and_then(|digits| digits.parse::<u32>().ok());
        let location = self.write(&next, number.map_or(0, |number| u64::from(number) + 1))?;
        // Glue would otherwise keep every version, up to a quota that frequent commits soon reach.
        let input = json!({
            "TableInput": table_input(&entry, &next.metadata, &location),
            "VersionId": version,
            "SkipArchive": true,
        });
        match self.database.call("UpdateTable", input) {
            Err(failure) if is_missing(&failure) || is_outdated(&failure) => {
                self.settle(&base.name, &location, Some((base, version)))?;
            }
            updated => drop(updated?),
        }
        if metadata::previous_versions_kept(&next.metadata).is_some() {
            // A table that was registered from another's metadata has that one's files in its log.
            let folder = folder_of(&next.metadata, METADATA_FOLDER) + "/";
            let expired = built.expired_metadata_logs.iter().map(|entry| &entry.metadata_file);
            expired.filter(|file| file.starts_with(&folder)).for_each(|file| self.remove(file));
        }
        Ok(next.into_table((&self.database.name, &base.name), location, self.files.clone()))
    }
}
