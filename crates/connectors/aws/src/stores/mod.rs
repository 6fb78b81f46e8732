//! Stores for a pipeline's log and segments.

mod bucket;
mod dynamodb;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use skippr_aws::{Bucket, Failure, Settings};
use skippr_aws_access::encrypting;
use skippr_config::Encryption;
use skippr_error::{Error, Result};
use skippr_wal::Store;

use bucket::BucketStore;
use dynamodb::TableStore;

/// Opens them, without reaching AWS yet.
#[derive(Clone)]
pub struct StateStores(Settings);

impl StateStores {
    /// `place` is the file and line of the settings, for messages.
    pub fn new(encryption: Encryption, place: String) -> Result<Self> {
        encrypting(Settings { place, ..Settings::default() }, encryption).map(Self)
    }

    pub fn in_bucket(
        &self,
        name: &str,
        prefix: String,
        scratch: PathBuf,
    ) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(BucketStore::new(Bucket::new(name, self.0.clone())?, prefix, scratch)))
    }

    pub fn in_table(&self, name: &str, path: &str) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(TableStore::new(name, path, self.0.clone())?))
    }
}

/// A put that got no clear refusal may have taken effect.
fn in_doubt(failure: Failure) -> io::Error {
    let kind = if failure.may_pass() { io::ErrorKind::TimedOut } else { io::ErrorKind::Other };
    io::Error::new(kind, Error::from(failure))
}
