//! Which stores hold a pipeline's log and segments.

use std::path::PathBuf;
use std::sync::Arc;

use skippr_config::{StorageMode, StoreType};
use skippr_engine::{PipelineStorage, Remote};
use skippr_error::{Error, Result};
use skippr_folders::folder_prefix;
use skippr_wal::Store;

use crate::project::{Overrides, WalStorage};
use crate::registry::StateStores;

const ROOT: &str = "skippr/";

#[derive(Clone)]
enum LogPlace {
    Table(String),
    /// With the folder in it.
    Bucket(String, String),
}

/// The settings for state, checked against each other.
#[derive(Clone)]
pub(crate) struct Storage {
    log: Option<LogPlace>,
    state_bucket: Option<String>,
    wal_bucket: Option<String>,
    aws: StateStores,
}

impl Storage {
    pub fn new(saved: skippr_config::Settings, given: Overrides, place: String) -> Result<Self> {
        let either = |given: Option<String>, saved: Option<String>| {
            given.into_iter().chain(saved).find(|value| !value.is_empty())
        };
        let need = |value: Option<String>, user: &str, key: &str, flag: &str| {
            value.ok_or_else(|| {
                Error::config(format!("{user} needs {key}"))
                    .fix(format!("add it under `skippr:` in the config, or pass {flag}"))
            })
        };
        let store = saved.store.unwrap_or_default();
        let (bucket, name) = (
            either(given.state_bucket, saved.skippr_s3_bucket),
            either(given.store_name, store.name),
        );
        let state_bucket =
            |user| need(bucket.clone(), user, "skippr_s3_bucket", "--skippr-s3-bucket");
        let name = |user| need(name, user, "store.name", "--store-name");
        let wal_bucket = either(given.wal_bucket, saved.wal_s3_bucket).or(bucket.clone());
        let wal_bucket = (given.wal_storage != WalStorage::Disk)
            .then(|| need(wal_bucket, "--wal-storage s3", "wal_s3_bucket", "--wal-s3-bucket"))
            .transpose()?;
        let is_in_s3 =
            given.storage_mode.or(saved.skipprd_el_storage_mode) == Some(StorageMode::S3);
        let copy_bucket = is_in_s3.then(|| state_bucket("storage mode s3")).transpose()?;
        let log = match given.store_type.or(store.kind).unwrap_or(StoreType::Sled) {
            StoreType::Dynamodb => Some(LogPlace::Table(name("the store dynamodb")?)),
            StoreType::CloudTables => {
                let user = "the store cloud-tables";
                Some(LogPlace::Bucket(state_bucket(user)?, folder_prefix(Some(&name(user)?))))
            }
            // Segments in a bucket would be of no use without their log.
            StoreType::Sled => copy_bucket
                .clone()
                .or(wal_bucket.clone())
                .map(|bucket| LogPlace::Bucket(bucket, ROOT.into())),
        };
        Ok(Self {
            log,
            state_bucket: copy_bucket,
            wal_bucket,
            aws: StateStores::new(saved.encryption, place)?,
        })
    }

    /// `path` is `<workspace>/<pipeline>`.
    pub fn storage(&self, folder: PathBuf, path: &str) -> Result<PipelineStorage> {
        let Some(log) = &self.log else { return Ok(PipelineStorage::local(folder)) };
        let mut opened: Vec<Arc<dyn Store>> = Vec::new();
        let mut in_bucket = |name: &str, root: &str| -> Result<Arc<dyn Store>> {
            let store = self.aws.in_bucket(
                name,
                format!("{root}{path}/"),
                PipelineStorage::scratch_in(&folder),
            )?;
            let same = opened.iter().find(|other| other.locate("") == store.locate("")).cloned();
            let store = same.unwrap_or(store);
            opened.push(store.clone());
            Ok(store)
        };
        let remote = Remote {
            log: match log {
                LogPlace::Table(name) => self.aws.in_table(name, path)?,
                LogPlace::Bucket(name, root) => in_bucket(name, root)?,
            },
            segments: self.wal_bucket.as_ref().map(|name| in_bucket(name, ROOT)).transpose()?,
            state_bucket: self
                .state_bucket
                .as_ref()
                .map(|name| in_bucket(name, ROOT))
                .transpose()?,
        };
        Ok(PipelineStorage::remote(folder, remote))
    }

    pub fn is_remote(&self) -> bool {
        self.log.is_some()
    }

    /// Where state may lie in buckets, so that no source reads it.
    pub fn uris(&self) -> Vec<String> {
        let mut uris: Vec<_> = self
            .state_bucket
            .iter()
            .chain(&self.wal_bucket)
            .map(|name| format!("s3://{name}/{ROOT}"))
            .collect();
        if let Some(LogPlace::Bucket(name, root)) = &self.log {
            uris.push(format!("s3://{name}/{root}"));
        }
        uris
    }
}
