//! The one [`Storage`], which goes to a disk or to a bucket as each location says.

use std::collections::HashMap;
use std::collections::hash_map::Entry as MapEntry;
use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use skippr_aws::{Bucket, Entry, Overwrite, Page, Settings};
use skippr_error::{Context, Result};
use skippr_wal::disk;

use super::local::{self, if_found};
use super::{Location, Storage};

pub(crate) struct Files {
    usual: Settings,
    /// Settings for the locations that start with each text. The longest one counts.
    scopes: Vec<(String, Settings)>,
    may_delete: bool,
    /// By their scope and name, so that credentials and regions are looked up once.
    buckets: Mutex<HashMap<(Option<usize>, String), Bucket>>,
}

enum Target<'a> {
    Local(&'a Path),
    Object(Bucket, &'a str),
}

impl Files {
    pub fn new(usual: Settings) -> Self {
        Self::scoped(usual, Vec::new(), true)
    }

    pub fn scoped(usual: Settings, scopes: Vec<(String, Settings)>, may_delete: bool) -> Self {
        Self { usual, scopes, may_delete, buckets: Mutex::default() }
    }

    fn target<'a>(&self, location: &'a str) -> Result<Target<'a>> {
        let (name, key) = match Location::parse(location)? {
            Location::Local(path) => return Ok(Target::Local(path)),
            Location::Object { bucket, key } => (bucket, key),
        };
        let usual_spelling = format!("s3://{name}/{key}");
        let scope = (self.scopes.iter().enumerate())
            .filter(|(_, (start, _))| {
                location.starts_with(start) || usual_spelling.starts_with(start)
            })
            .max_by_key(|(_, (start, _))| start.len())
            .map(|(at, _)| at);
        let settings = scope.map_or(&self.usual, |at| &self.scopes[at].1);
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        let bucket = match buckets.entry((scope, name.into())) {
            MapEntry::Occupied(known) => known.into_mut(),
            MapEntry::Vacant(free) => free.insert(Bucket::new(name, settings.clone())?),
        };
        Ok(Target::Object(bucket.clone(), key))
    }

    /// With the endpoint, if the settings name one. It also checks them, and reaches nothing.
    pub fn describe(&self, location: &str) -> Result<String> {
        Ok(match self.target(location)? {
            Target::Local(path) => path.display().to_string(),
            Target::Object(bucket, key) => bucket.describe(key),
        })
    }

    /// Fails unless files could be written in `folder`. It writes none.
    pub fn check_writable(&self, folder: &str) -> Result<()> {
        match self.target(folder)? {
            Target::Local(path) => disk::check_writable(path).context(|| cannot("write to", path)),
            Target::Object(bucket, key) => Ok(bucket.check_writable(&as_folder(key))?),
        }
    }

    pub fn exists(&self, location: &str) -> Result<bool> {
        match self.target(location)? {
            Target::Local(path) => path.try_exists().context(|| cannot("read", path)),
            Target::Object(bucket, key) => Ok(bucket.find(key)?.is_some()),
        }
    }

    /// Replaces a small file whole. On a disk, a power cut may undo that or leave the file empty.
    pub fn overwrite(&self, location: &str, bytes: &[u8]) -> Result<()> {
        match self.target(location)? {
            Target::Local(path) => local::overwrite(path, bytes).context(|| cannot("write", path)),
            Target::Object(bucket, key) => {
                Ok(bucket.put(key, bytes, Overwrite::Allowed).map(drop)?)
            }
        }
    }

    /// The names of the folders right in `folder`.
    pub fn folders(&self, folder: &str) -> Result<Vec<String>> {
        match self.target(folder)? {
            Target::Local(path) => local::list(path, "", true).context(|| cannot("list", path)),
            Target::Object(bucket, key) => {
                let start = as_folder(key);
                let name = |key: &String| Some(key.strip_prefix(&start)?.strip_suffix('/')?.into());
                Ok(bucket.folders(&start)?.iter().filter_map(name).collect())
            }
        }
    }
}

impl Storage for Files {
    fn read(&self, location: &str) -> Result<Option<Vec<u8>>> {
        match self.target(location)? {
            Target::Local(path) => if_found(fs::read(path)).context(|| cannot("read", path)),
            Target::Object(bucket, key) => Ok(bucket.get(key)?),
        }
    }

    fn read_range(&self, location: &str, range: Range<u64>) -> Result<Vec<u8>> {
        match self.target(location)? {
            _ if range.is_empty() => Ok(Vec::new()),
            Target::Local(path) => local::read_range(path, range).context(|| cannot("read", path)),
            Target::Object(bucket, key) => {
                let of_any_size = Entry { key: key.into(), etag: String::new(), bytes: u64::MAX };
                Ok(bucket.range(&of_any_size, range)?)
            }
        }
    }

    fn create(&self, location: &str, bytes: &[u8]) -> Result<bool> {
        match self.target(location)? {
            Target::Local(path) => local::create(path, bytes).context(|| cannot("write", path)),
            Target::Object(bucket, key) => Ok(bucket.put(key, bytes, Overwrite::Never)?),
        }
    }

    fn store(&self, location: &str, file: &File, original: Option<&Path>) -> Result<()> {
        match self.target(location)? {
            Target::Local(path) => {
                local::store(path, file, original).context(|| cannot("write", path))
            }
            Target::Object(bucket, key) => {
                Ok(bucket.put_file(key, file, Overwrite::Allowed).map(drop)?)
            }
        }
    }

    fn may_delete(&self) -> bool {
        self.may_delete
    }

    fn delete(&self, location: &str) -> Result<()> {
        match self.target(location)? {
            _ if !self.may_delete => Ok(()),
            Target::Local(path) => {
                if_found(fs::remove_file(path)).map(drop).context(|| cannot("delete", path))
            }
            Target::Object(bucket, key) => Ok(bucket.delete(key)?),
        }
    }

    fn list(&self, folder: &str, prefix: &str) -> Result<Vec<String>> {
        let (bucket, start) = match self.target(folder)? {
            Target::Local(path) => {
                return local::list(path, prefix, false).context(|| cannot("list", path));
            }
            Target::Object(bucket, key) => (bucket, as_folder(key)),
        };
        let (wanted, mut names) = (format!("{start}{prefix}"), Vec::new());
        for page in bucket.pages(&wanted, Some(("delimiter", "/"))) {
            let Page { entries, .. } = page?;
            let found = entries.iter().filter_map(|entry| entry.key.strip_prefix(&start));
            names.extend(found.filter(|name| !name.is_empty()).map(String::from));
        }
        Ok(names)
    }

    fn local_path(&self, location: &str) -> Option<PathBuf> {
        match Location::parse(location) {
            Ok(Location::Local(path)) => Some(path.into()),
            _ => None,
        }
    }
}

fn as_folder(key: &str) -> String {
    match key.trim_end_matches('/') {
        "" => String::new(),
        key => format!("{key}/"),
    }
}

/// The folders of partitions are named by values of the rows, which no message may quote.
fn cannot(verb: &str, path: &Path) -> String {
    let hide =
        |part: &str| part.split_once('=').map_or(part.into(), |(name, _)| format!("{name}=…"));
    format!(
        "cannot {verb} {}",
        Vec::from_iter(path.to_string_lossy().split('/').map(hide)).join("/")
    )
}
