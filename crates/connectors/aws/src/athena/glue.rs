//! Keeps a Glue database and its tables in step. Each step can be repeated, so a crash heals.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use skippr_aws::glue::{
    Database, OtherCatalog, exists_already, is_missing, is_outdated, table_input,
};
use skippr_aws::{Outcome, Retries, Settings};
use skippr_columnar::hive::LONGEST_NAME;
use skippr_connector::Load;
use skippr_error::{Error, Result};
use skippr_folders::LoadFile;
use skippr_schema::names::{shortened, stem};
use skippr_wal::Replaced;

use super::columns::{merged, renewed};
use crate::s3::BucketSink;

/// On a table until its partitions have been brought in line with it.
const UNFINISHED: &str = "skippr.partitions_pending";

pub(super) struct Glue {
    pub database: Database,
}

impl Glue {
    pub fn new(settings: Settings, catalog: Option<String>, database: String) -> Result<Self> {
        let catalog = catalog.filter(|name| !name.eq_ignore_ascii_case("AwsDataCatalog"));
        let catalog = catalog.map(|text| match text.bytes().all(|byte| byte.is_ascii_digit()) {
            true => OtherCatalog::Id(text),
            false => OtherCatalog::NameInAthena(text),
        });
        // Glue stores names in lower case.
        Ok(Self { database: Database::new(settings, catalog, database.to_lowercase())? })
    }

    pub fn check(&self) -> Result<String> {
        let state = if self.database.exists()? { "exists" } else { "will be created" };
        Ok(format!("the database {} {state}", self.database.name))
    }

    /// Returns the load's table, with all of its columns.
    pub fn prepare(&self, load: &Load, files: &BucketSink) -> Result<Value> {
        let mut retries = Retries::default();
        loop {
            match self.try_prepare(load, files) {
                Err(lost) if exists_already(&lost) || is_outdated(&lost) => {
                    if !retries.pause() {
                        return Err(Error { kind: skippr_error::ErrorKind::Retry, ..lost.into() }
                            .fix("someone else keeps changing the table; run the command again"));
                    }
                }
                prepared => return Ok(prepared?),
            }
        }
    }

    fn try_prepare(&self, load: &Load, files: &BucketSink) -> Outcome<Value> {
        let (name, folder) =
            (shortened(stem(&load.id.table), LONGEST_NAME), files.folder_of(&load.id));
        let (location, keys) = (files.bucket.uri(&folder), load.partition_keys());
        let mut fields = files.layout.columns(load).fields;
        let has_former_type = |name: &str| {
            load.former_types().keys().any(|path| path.split('.').next() == Some(name))
        };
        let retyped: Vec<String> = (load.columns().fields.iter().zip(&fields))
            .filter(|(column, _)| has_former_type(&column.name))
            .map(|(_, stored)| stored.name.clone())
            .collect();
        // Hive refuses a column that is a partition key too.
        fields.retain(|field| !keys.contains(&&*field.name));
        let conflict = |cause: String| {
            Error::config(format!("cannot use the Glue table {}.{name}", self.database.name))
                .cause(cause)
                .fix(format!(
                    "correct or drop that table, or name another glue_database_name at {}",
                    self.database.place()
                ))
        };
        let mut table = match self.database.table(&name) {
            Err(failure) if is_missing(&failure) => {
                self.create(new_table(
                    &name,
                    &location,
                    &keys,
                    merged(&Value::Null, &fields, &[]).map_err(conflict)?,
                ))?;
                self.database.table(&name)?
            }
            table => table?,
        };
        let saved_location = table["StorageDescriptor"]["Location"].as_str().unwrap_or_default();
        if saved_location.trim_end_matches('/') != location.trim_end_matches('/') {
            return Err(conflict(format!(
                "it reads \"{saved_location}\", and the rows go to {location}"
            ))
            .into());
        }
        let saved_keys: Vec<_> = table["PartitionKeys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|key| key["Name"].as_str())
            .collect();
        if saved_keys != keys {
            return Err(conflict(format!(
                "it is partitioned by {saved_keys:?}, and the rows by {keys:?}"
            ))
            .into());
        }
        let mut saved = table["StorageDescriptor"]["Columns"].clone();
        if load.replaces() == Some(&Replaced::All) {
            saved = renewed(&saved, &fields);
        }
        let columns = merged(&saved, &fields, &retyped).map_err(conflict)?;
        if columns != table["StorageDescriptor"]["Columns"] {
            table["StorageDescriptor"]["Columns"] = columns;
            table = self.update(table, !keys.is_empty())?;
        }
        if table["Parameters"][UNFINISHED].is_null() {
            return Ok(table);
        }
        // Athena refuses a partition whose structs differ from the table's.
        self.align_partitions(&table)?;
        if table["Parameters"][UNFINISHED] == "all" {
            self.add_partitions(&table, &partitions_in(files, &folder)?)?;
        }
        self.update(table, false)
    }

    fn create(&self, table: Value) -> Outcome<()> {
        self.database.create_if_missing()?;
        self.database.call("CreateTable", json!({"TableInput": table})).map(drop)
    }

    /// Fails if the table has changed since it was read.
    fn update(&self, table: Value, is_unfinished: bool) -> Outcome<Value> {
        let mut input = table_input(&table);
        let mut parameters = input["Parameters"].as_object().cloned().unwrap_or_default();
        match is_unfinished {
            true => drop(parameters.entry(UNFINISHED).or_insert("columns".into())),
            false => drop(parameters.remove(UNFINISHED)),
        }
        input["Parameters"] = parameters.into();
        let mut request = json!({"TableInput": input});
        table
            .get("VersionId")
            .into_iter()
            .for_each(|version| request["VersionId"] = version.clone());
        self.database.call("UpdateTable", request)?;
        self.database.table(table["Name"].as_str().unwrap_or_default())
    }
}

fn new_table(name: &str, location: &str, keys: &[&str], columns: Value) -> Value {
    const CLASSES: &str = "org.apache.hadoop.hive.ql.io.parquet";
    let mut parameters = json!({"EXTERNAL": "TRUE", "classification": "parquet"});
    // It may have been dropped while its files stayed.
    if !keys.is_empty() {
        parameters[UNFINISHED] = "all".into();
    }
    json!({
        "Name": name,
        "TableType": "EXTERNAL_TABLE",
        "Parameters": parameters,
        "PartitionKeys": keys.iter().map(|key| json!({"Name": key, "Type": "string"})).collect::<Value>(),
        "StorageDescriptor": {
            "Columns": columns,
            "Location": location,
            "InputFormat": format!("{CLASSES}.MapredParquetInputFormat"),
            "OutputFormat": format!("{CLASSES}.MapredParquetOutputFormat"),
            "SerdeInfo": {"SerializationLibrary": format!("{CLASSES}.serde.ParquetHiveSerDe"), "Parameters": {}},
            "Compressed": false,
            "NumberOfBuckets": -1,
        },
    })
}

fn partitions_in(files: &BucketSink, folder: &str) -> Outcome<BTreeSet<String>> {
    let entries = files.bucket.list(folder, None)?;
    let load_files = entries.iter().filter(|entry| LoadFile::parse(&entry.key).is_some());
    Ok(load_files
        .filter_map(|entry| Some(entry.key.strip_prefix(folder)?.rsplit_once('/')?.0.into()))
        .collect())
}
