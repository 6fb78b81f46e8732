//! A Glue table's partitions, in batches.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use skippr_aws::glue::is_missing;
use skippr_aws::{Outcome, Retries, side_by_side};
use skippr_columnar::hive::{EMPTY_PARTITION, NULL_PARTITION};
use skippr_error::{Error, ErrorKind};

use super::glue::Glue;

/// Glue's limit.
const BATCH: usize = 100;
const DELETIONS_AT_ONCE: usize = 4;

/// The partition's value that a folder's name spells.
fn decoded(value: &str) -> String {
    let text = percent_decode_str(value).decode_utf8_lossy();
    match &*text {
        // Text that spells a marker stays encoded, and so has a partition of its own.
        NULL_PARTITION | EMPTY_PARTITION => value.into(),
        // Glue takes no empty value, and the partition of the marker has its own folder.
        "" => "__EMPTY_OLD__".into(),
        _ => text.into(),
    }
}

/// `None` if the path does not have the table's keys.
fn values_of(path: &str, table: &Value) -> Option<Vec<String>> {
    let folders = path.split('/').filter_map(|folder| folder.split_once('='));
    let values: Vec<_> = folders.map(|(_, value)| decoded(value)).collect();
    (Some(values.len()) == table["PartitionKeys"].as_array().map(Vec::len)).then_some(values)
}

impl Glue {
    /// Each is a path such as `year=2026/month=12`. Those that exist stay as they are.
    pub(super) fn add_partitions(&self, table: &Value, paths: &BTreeSet<String>) -> Outcome<()> {
        let storage = &table["StorageDescriptor"];
        let root = storage["Location"].as_str().unwrap_or_default().trim_end_matches('/');
        let partition = |path: &String| {
            let mut storage = storage.clone();
            storage["Location"] = format!("{root}/{path}/").into();
            Some(json!({"Values": values_of(path, table)?, "StorageDescriptor": storage}))
        };
        Vec::from_iter(paths).chunks(BATCH).try_for_each(|paths| {
            self.batch(
                "BatchCreatePartition",
                table,
                "PartitionInputList",
                paths.iter().copied().filter_map(partition).collect(),
            )
        })
    }

    /// Those that are gone already are passed over.
    pub(super) fn remove_partitions(&self, table: &Value, paths: &BTreeSet<String>) -> Outcome<()> {
        let all: Vec<_> = paths.iter().filter_map(|path| values_of(path, table)).collect();
        let remove = |values: &Vec<String>| {
            let request = json!({"TableName": table["Name"], "PartitionValues": values});
            match self.database.call("DeletePartition", request) {
                Err(failure) if !is_missing(&failure) => Err(failure),
                _ => Ok(()),
            }
        };
        side_by_side(&all, DELETIONS_AT_ONCE, remove).map(drop)
    }

    /// Gives every partition the table's columns.
    pub(super) fn align_partitions(&self, table: &Value) -> Outcome<()> {
        let columns = &table["StorageDescriptor"]["Columns"];
        let update = |old: &Value| {
            let mut storage = Some(old["StorageDescriptor"].clone())
                .filter(|descriptor| descriptor.is_object() && descriptor["Columns"] != *columns)?;
            storage["Columns"] = columns.clone();
            let parameters = old["Parameters"].as_object().cloned().unwrap_or_default();
            let new = json!({"Values": old["Values"], "StorageDescriptor": storage, "Parameters": parameters});
            Some(json!({"PartitionValueList": old["Values"], "PartitionInput": new}))
        };
        let mut request = json!({"TableName": table["Name"], "MaxResults": BATCH});
        loop {
            let page = self.database.call("GetPartitions", request.clone())?;
            for old in page["Partitions"].as_array().map_or(&[][..], Vec::as_slice).chunks(BATCH) {
                self.batch(
                    "BatchUpdatePartition",
                    table,
                    "Entries",
                    old.iter().filter_map(update).collect(),
                )?;
            }
            match page["NextToken"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => request["NextToken"] = token.into(),
                None => return Ok(()),
            }
        }
    }

    /// Glue answers with success, and lists the entries that failed.
    fn batch(&self, operation: &str, table: &Value, key: &str, entries: Vec<Value>) -> Outcome<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let (request, mut retries) =
            (json!({"TableName": table["Name"], key: entries}), Retries::default());
        loop {
            let reply = self.database.call(operation, request.clone())?;
            let mut errors = reply["Errors"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|failure| &failure["ErrorDetail"]);
            let Some(error) = errors.find(|detail| detail["ErrorCode"] != "AlreadyExistsException")
            else {
                return Ok(());
            };
            if !retries.pause() {
                let [code, message] = ["ErrorCode", "ErrorMessage"]
                    .map(|key| error[key].as_str().unwrap_or_default());
                return Err(Error::new(
                    ErrorKind::Retry,
                    format!("glue:{operation} failed for the table {}", table["Name"]),
                )
                .cause(format!("{code}: {message}"))
                .fix("remove the cause and run the command again")
                .into());
            }
        }
    }
}
