//! The `S3` sink: the files of the `File` sink, as objects.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::sync::Arc;

use arrow_schema::FieldRef;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_aws::{Bucket, Entry, Login, Overwrite, side_by_side};
use skippr_aws_access::{Access, encrypting};
use skippr_config::Encryption;
use skippr_connector::{
    Connect, ConnectorContext, History, Inspection, Lake, Load, LoadId, Loader, PartFile, Receipt,
    Sink, SinkCapabilities, SinkRows,
};
use skippr_error::{Context, Result};
use skippr_export::Conversion;
use skippr_folders::{Contents, Layout, LayoutConfig, LoadFile, folder_prefix};
use skippr_schema::Schema;
use skippr_schema::names::path_component;
use skippr_wal::FormerTypes;

use super::spooled;

/// Bounds the scratch files that wait for their upload.
const FILES_PER_ROUND: usize = 32;
const SMALL_BYTES: u64 = 2 << 20;
pub(super) const SMALL_FILES_AT_ONCE: usize = 16;
const DOWNLOADS_AHEAD: usize = 8;

/// Files in a bucket, in a folder per namespace.
#[derive(Deserialize, JsonSchema)]
pub struct SinkConfig {
    /// The bucket's name. It must exist.
    s3_bucket: String,
    /// The folder to write to.
    s3_prefix: Option<String>,
    #[serde(flatten)]
    layout: LayoutConfig,
    #[serde(flatten)]
    access: Access,
    #[serde(flatten)]
    encryption: Encryption,
}

pub(crate) struct BucketSink {
    pub bucket: Bucket,
    /// Empty, or with a `/` at its end.
    pub prefix: String,
    pub layout: Layout,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
        let settings = self.access.settings(Login::Chain, place, &context.stop)?;
        Ok(Arc::new(BucketSink {
            bucket: Bucket::new(&self.s3_bucket, encrypting(settings, self.encryption)?)?,
            prefix: folder_prefix(self.s3_prefix.as_deref()),
            layout: self.layout.checked(place)?,
        }))
    }

    fn outputs(&self) -> Vec<String> {
        vec![format!("s3://{}/{}", self.s3_bucket, folder_prefix(self.s3_prefix.as_deref()))]
    }
}

impl BucketSink {
    pub fn folder_of(&self, id: &LoadId) -> String {
        self.table_folder(&id.table)
    }

    pub(super) fn table_folder(&self, table: &str) -> String {
        format!("{}{}/", self.prefix, path_component(table))
    }

    /// One of a load's files on this machine, with its key.
    pub(super) fn local_copy(
        &self,
        load: &Load,
        partition: &str,
        name: &str,
        contents: Contents,
    ) -> Result<(String, File)> {
        let (folder, file) = (self.folder_of(&load.id), load.scratch_file()?);
        let key = format!("{folder}{}", format!("{partition}/{name}").trim_start_matches('/'));
        (contents.write)(&file).context(|| {
            format!("cannot write the local copy of a file of {}", self.bucket.uri(&folder))
        })?;
        Ok((key, file))
    }

    /// Returns the partitions that the load has files in, with the receipt for those files.
    pub fn upload(&self, load: &Load) -> Result<(BTreeSet<String>, Receipt)> {
        let (mut round, mut partitions) = (Vec::new(), BTreeSet::new());
        let files = self.layout.each_file(load, |partition, name, contents| {
            let (key, file) = self.local_copy(load, partition, name, contents)?;
            partitions.extend((!partition.is_empty()).then(|| partition.to_owned()));
            // A large file's parts go side by side already.
            if file.metadata().is_ok_and(|found| found.len() > SMALL_BYTES) {
                return self.put(&key, &file);
            }
            round.push((key, file));
            if round.len() < FILES_PER_ROUND {
                Ok(())
            } else {
                self.put_all(std::mem::take(&mut round))
            }
        })?;
        self.put_all(round).map(|()| (partitions, Receipt::of_files(load, files)))
    }

    /// Removes the objects that the load replaces. `forget` is first given the partitions that
    /// this empties, since a later try could no longer tell which they were.
    pub fn remove_replaced(
        &self,
        load: &Load,
        forget: impl FnOnce(&BTreeSet<String>) -> Result<()>,
    ) -> Result<()> {
        if load.replaces().is_none() {
            return Ok(());
        }
        let folder = self.folder_of(&load.id);
        let all = self.bucket.list(&folder, None)?.into_iter().map(|entry| entry.key);
        let (replaced, kept): (Vec<_>, Vec<_>) =
            all.partition(|key| self.layout.is_removed_by(load, key));
        if replaced.is_empty() {
            return Ok(());
        }
        let partitions = |keys: &[String]| -> BTreeSet<String> {
            let folders = keys.iter().filter_map(|key| key.strip_prefix(&folder)?.rsplit_once('/'));
            folders.map(|(partition, _)| partition.into()).collect()
        };
        (load.await_readers)();
        forget(&(&partitions(&replaced) - &partitions(&kept)))?;
        side_by_side(&replaced, SMALL_FILES_AT_ONCE, |key| self.bucket.delete(key))?;
        Ok(())
    }

    pub(super) fn entry(
        &self,
        id: &LoadId,
        PartFile { path, bytes, version, .. }: PartFile,
    ) -> Entry {
        Entry { key: self.folder_of(id) + &path, etag: version, bytes }
    }

    fn put_all(&self, files: Vec<(String, File)>) -> Result<()> {
        side_by_side(&files, SMALL_FILES_AT_ONCE, |(key, file)| self.put(key, file)).map(drop)
    }

    /// A repeat has the same rows, so the condition only spares those who watch the bucket an event.
    fn put(&self, key: &str, file: &File) -> Result<()> {
        match self.bucket.put_file(key, file, Overwrite::Never) {
            Err(failure) if failure.status == 501 => {
                self.bucket.put_file(key, file, Overwrite::Allowed)
            }
            put => put,
        }?;
        Ok(())
    }
}

impl Sink for BucketSink {
    fn capabilities(&self) -> SinkCapabilities {
        self.layout.capabilities()
    }

    fn destination(&self) -> String {
        self.layout.destination(&self.bucket.describe(&self.prefix))
    }

    fn check(&self) -> Result<String> {
        self.bucket.pages(&self.prefix, Some(("max-keys", "1"))).next().transpose()?;
        self.bucket.check_writable(&self.prefix)?;
        Ok(format!("can write to {}", self.destination()))
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        if let Some(refusal) = self.refuse_rewrite(load)? {
            return Ok(refusal);
        }
        self.rewrite_outdated(load)?;
        let (_, receipt) = self.upload(load)?;
        self.remove_replaced(load, |_| Ok(())).map(|()| receipt)
    }

    fn deliver_all(&self, loads: &[Load], must_be_empty: bool) -> Result<Vec<(usize, Receipt)>> {
        self.deliver_held(loads, must_be_empty)
    }

    fn has_rows(&self, table: &str) -> Result<bool> {
        Ok(self.occupants(table)?.has_rows())
    }

    fn count_up_to(&self, table: &str, most: u64) -> Result<u64> {
        self.occupants(table)?.count_rows(most, &|path| self.footer(table, path))
    }

    fn file_columns(&self, table: &str) -> Result<Vec<FieldRef>> {
        self.occupants(table)?.columns(&|path| self.footer(table, path))
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        if tables.is_empty() {
            self.bucket.pages(&self.prefix, Some(("max-keys", "1"))).next().transpose()?;
        }
        let inspect = |history: &History| {
            let entries = self.bucket.list(&self.folder_of(&history.last), None)?;
            let files = entries.iter().filter_map(|entry| LoadFile::parse(&entry.key));
            Ok(Ok(history.inspect_files(files.filter_map(|file| file.sequence_in(&history.last)))))
        };
        tables.iter().map(inspect).collect()
    }

    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>> {
        let mut seen = BTreeSet::new();
        for folder in self.bucket.folders(&self.prefix)? {
            for page in self.bucket.pages(&folder, None) {
                let entries = page?.entries;
                let files: Vec<_> =
                    entries.iter().filter_map(|entry| LoadFile::parse(&entry.key)).collect();
                for loader in files.iter().map(LoadFile::loader) {
                    if seen.insert(loader.clone()) && is_wanted(&loader)? {
                        return Ok(Some(loader));
                    }
                }
                // Someone else's folder may hold millions of objects.
                if files.is_empty() {
                    break;
                }
            }
        }
        Ok(None)
    }
}

impl Lake for BucketSink {
    fn is_in_bucket(&self) -> bool {
        true
    }

    fn list(&self, last: &LoadId) -> Result<Vec<PartFile>> {
        let folder = self.folder_of(last);
        let all = self.bucket.list(&folder, None)?.into_iter().filter_map(|entry| {
            Some((entry.key.strip_prefix(&folder)?.into(), entry.bytes, entry.etag))
        });
        Ok(self.layout.files_through(last, all))
    }

    fn read_files<'a>(
        &'a self,
        last: &LoadId,
        files: Vec<PartFile>,
        schema: &Schema,
        former: &FormerTypes,
    ) -> SinkRows<'a> {
        let id = last.clone();
        let files = files.into_iter().map(move |file| self.entry(&id, file));
        let mut later = files.map(|entry| (entry.clone(), self.bucket.download(entry)));
        let (mut coming, conversion) =
            (VecDeque::new(), Conversion::new(self.layout.format, schema, former));
        let files = std::iter::from_fn(move || {
            coming.extend(later.by_ref().take(DOWNLOADS_AHEAD - coming.len()));
            let (listed, download) = coming.pop_front()?;
            let spool = |bytes| spooled(bytes, &std::env::temp_dir());
            // A sync may have converted the object since it was listed, which keeps its rows.
            let again = |error| match conversion.is_needed().then(|| self.bucket.find(&listed.key))
            {
                Some(Ok(Some(now))) if now.etag != listed.etag => {
                    self.bucket.download(now).and_then(spool)
                }
                _ => Err(error),
            };
            let file = download.and_then(spool).or_else(again);
            Some(Layout::read(file, &self.bucket.uri(&listed.key), &conversion))
        });
        SinkRows {
            batches: Box::new(files.flatten()),
            last_load: last.sequence,
            rows: None,
            parquet_files: None,
        }
    }
}
