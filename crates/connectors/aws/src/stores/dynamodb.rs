//! A store in a DynamoDB table. An object is one item, which names further ones if it is large.

use std::fs::{self, File};
use std::io;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use skippr_aws::{Api, DYNAMODB, Failure, Outcome, Settings, side_by_side};
use skippr_error::{Error, Result};
use skippr_wal::{Store, random_id};
use tempfile::NamedTempFile;

use super::in_doubt;

/// A listing is billed by the size of its items, and follows every commit.
const INLINE_BYTES: usize = 32 << 10;
/// An item may have 400 KB.
const PART_BYTES: usize = 350 << 10;
const PARTS_AT_ONCE: usize = 4;
const CREATION: Duration = Duration::from_secs(120);

pub(super) struct TableStore {
    api: Api,
    table: String,
    path: String,
}

fn is_missing(failure: &Failure) -> bool {
    failure.code == "ResourceNotFoundException"
}

impl TableStore {
    pub fn new(table: &str, path: &str, settings: Settings) -> Result<Self> {
        Ok(Self {
            api: Api::new(DYNAMODB, settings, format!("the table {table}"))?,
            table: table.into(),
            path: path.into(),
        })
    }

    fn item_key(&self, key: &str) -> Value {
        let (folder, name) = key.split_once('/').unwrap_or(("", key));
        json!({"pk": {"S": format!("{}/{folder}", self.path)}, "sk": {"S": name}})
    }

    fn part_keys(&self, head: &Value) -> Vec<Value> {
        let count = head["parts"]["N"].as_str().and_then(|count| count.parse().ok()).unwrap_or(0);
        let upload = head["upload"]["S"].as_str().unwrap_or_default();
        (0..count).map(|part: usize| self.item_key(&format!("parts/{upload}-{part}"))).collect()
    }

    fn call(&self, operation: &str, mut input: Value) -> Outcome<Value> {
        input["TableName"] = self.table.clone().into();
        self.api.call(operation, &input).map_err(|mut failure| {
            if failure.code == "ValidationException" {
                failure.error.fix = Some("use a table with the string keys pk and sk, or a new name, which is then created".into());
            }
            failure
        })
    }

    /// A table that is not there yet holds nothing.
    fn read(&self, operation: &str, mut input: Value) -> Outcome<Value> {
        input["ConsistentRead"] = true.into();
        self.call(operation, input)
            .or_else(|failure| if is_missing(&failure) { Ok(Value::Null) } else { Err(failure) })
    }

    fn put(&self, input: Value) -> Outcome<()> {
        let mut created: Option<Instant> = None;
        loop {
            match (self.call("PutItem", input.clone()), created) {
                (Err(failure), None) if is_missing(&failure) => {
                    created = Some(self.create().map(|()| Instant::now())?)
                }
                (Err(failure), Some(at)) if is_missing(&failure) && at.elapsed() < CREATION => {
                    std::thread::sleep(Duration::from_secs(1))
                }
                (put, _) => return put.map(drop),
            }
        }
    }

    fn create(&self) -> Outcome<()> {
        log::info!("creating the DynamoDB table {}", self.table);
        let table = json!({
            "BillingMode": "PAY_PER_REQUEST",
            "AttributeDefinitions": [{"AttributeName": "pk", "AttributeType": "S"}, {"AttributeName": "sk", "AttributeType": "S"}],
            "KeySchema": [{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
        });
        match self.call("CreateTable", table) {
            Err(failure) if failure.code != "ResourceInUseException" => Err(failure),
            _ => Ok(()),
        }
    }

    fn delete_parts(&self, head: &Value) -> Outcome<()> {
        side_by_side(&self.part_keys(head), PARTS_AT_ONCE, |key| {
            self.call("DeleteItem", json!({"Key": key}))
        })
        .map(drop)
    }
}

fn with_body(mut item: Value, bytes: &[u8]) -> Value {
    item["body"] = json!({"B": BASE64_STANDARD.encode(bytes)});
    item
}

fn body(item: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(item["body"]["B"].as_str()?).ok()
}

impl Store for TableStore {
    fn put_if_absent(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
        let (mut head, upload) =
            (self.item_key(key), json!({"S": random_id().map_err(io::Error::other)?}));
        head["upload"] = upload.clone();
        if bytes.len() <= INLINE_BYTES {
            head = with_body(head, bytes);
        } else {
            head["parts"] = json!({"N": bytes.len().div_ceil(PART_BYTES).to_string()});
            let parts: Vec<_> =
                self.part_keys(&head).into_iter().zip(bytes.chunks(PART_BYTES)).collect();
            side_by_side(&parts, PARTS_AT_ONCE, |(key, bytes)| {
                self.put(json!({"Item": with_body(key.clone(), bytes)}))
            })?;
        }
        // The second clause lets a repeat of this very put succeed, and so keep its parts.
        let put = json!({
            "Item": head,
            "ConditionExpression": "attribute_not_exists(pk) OR #upload = :upload",
            "ExpressionAttributeNames": {"#upload": "upload"},
            "ExpressionAttributeValues": {":upload": upload},
        });
        match self.put(put) {
            Err(failure) if failure.code == "ConditionalCheckFailedException" => {
                Ok(self.delete_parts(&head).map(|()| false)?)
            }
            put => put.map(|()| true).map_err(in_doubt),
        }
    }

    fn put_file_if_absent(&self, key: &str, file: NamedTempFile) -> io::Result<bool> {
        self.put_if_absent(key, &fs::read(file.path())?)
    }

    fn get(&self, key: &str) -> io::Result<Option<Vec<u8>>> {
        let item = |key: &Value| {
            self.read("GetItem", json!({"Key": key})).map(|reply| reply["Item"].clone())
        };
        let head = item(&self.item_key(key))?;
        if head["parts"].is_null() {
            return Ok(body(&head));
        }
        let parts = side_by_side(&self.part_keys(&head), PARTS_AT_ONCE, |key| {
            item(key).map(|part| body(&part))
        })?;
        Ok(parts.into_iter().collect::<Option<Vec<_>>>().map(|parts| parts.concat()))
    }

    fn open(&self, key: &str) -> io::Result<File> {
        Err(io::Error::other(Error::state(format!(
            "{} is no file: a table holds no segments",
            self.locate(key)
        ))))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let mut query = json!({
            "KeyConditionExpression": "pk = :folder",
            "ExpressionAttributeValues": {":folder": self.item_key(&format!("{folder}/"))["pk"]},
            "ProjectionExpression": "sk",
        });
        let mut names = Vec::new();
        loop {
            let page = self.read("Query", query.clone())?;
            names.extend(
                page["Items"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|item| item["sk"]["S"].as_str())
                    .map(String::from),
            );
            match &page["LastEvaluatedKey"] {
                Value::Null => return Ok(names),
                last => query["ExclusiveStartKey"] = last.clone(),
            }
        }
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        let old =
            self.call("DeleteItem", json!({"Key": self.item_key(key), "ReturnValues": "ALL_OLD"}))?;
        Ok(self.delete_parts(&old["Attributes"])?)
    }

    fn locate(&self, key: &str) -> String {
        format!("dynamodb://{}/{}/{key}", self.table, self.path)
    }
}
