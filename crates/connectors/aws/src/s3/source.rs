//! The `S3` source.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_aws::{Bucket, Entry, Login};
use skippr_aws_access::Access;
use skippr_connector::adapters::objects::{
    self, Listing, Object, ObjectAccess, ObjectList, ObjectSource, Routing, is_by_product,
    table_logs,
};
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, ReadContext, Source, SourceReader,
};
use skippr_decode::{ReadOptions, Text};
use skippr_error::{Error, Result};
use skippr_folders::{LoadFile, Selection, SelectionConfig, outputs};
use skippr_wal::Checkpoints;
use skippr_wal::packed::PackedMap;

/// Objects in a bucket, in any format that a File source reads.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    /// The bucket's name.
    s3_bucket: String,
    /// Read only keys that start with this. End it with `/` to mean one folder.
    s3_prefix: Option<String>,
    /// In place of `s3_prefix`: read the object of just this key, or those in the folder of that name.
    s3_key: Option<String>,
    /// Read only keys that sort after this whole key.
    start_after: Option<String>,
    /// `true` sends no credentials, for a public bucket. That is assumed when none are found.
    anonymous: Option<bool>,
    #[serde(flatten)]
    access: Access,
    #[serde(flatten)]
    selection: SelectionConfig,
    #[serde(flatten)]
    read: ReadOptions,
}

struct BucketSource {
    bucket: Bucket,
    prefix: String,
    /// The prefix ends at the end of a name.
    is_whole_name: bool,
    start_after: Option<String>,
    selection: Selection,
    outputs: Vec<String>,
    states: Vec<String>,
    other_sinks: Vec<String>,
    read: ReadOptions,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        if self.s3_key.is_some() && self.s3_prefix.is_some() {
            let error = Error::config(format!("{place}: s3_key and s3_prefix are both set"));
            return Err(error.fix("take one out"));
        }
        let login = match self.anonymous {
            Some(true) => Login::Anonymous,
            Some(false) => Login::Chain,
            None => Login::ChainOrAnonymous,
        };
        Ok(Arc::new(BucketSource {
            bucket: Bucket::new(
                &self.s3_bucket,
                self.access.settings(login, place, &context.stop)?,
            )?,
            is_whole_name: self
                .s3_key
                .as_ref()
                .is_some_and(|key| !key.is_empty() && !key.ends_with('/')),
            prefix: self
                .s3_key
                .or(self.s3_prefix)
                .unwrap_or_default()
                .trim_start_matches('/')
                .into(),
            start_after: self.start_after,
            selection: Selection::new(self.selection, place)?,
            outputs: context.output_uris.clone(),
            states: context.state_uris.clone(),
            other_sinks: context.other_outputs.clone(),
            read: self.read,
        }))
    }
}

impl BucketSource {
    /// The key from the last folder that the prefix names whole.
    fn below_root<'a>(&self, key: &'a str) -> &'a str {
        let last_folder = self.prefix.rfind('/').map_or(0, |at| at + 1);
        let in_folder = key.strip_prefix(&self.prefix).and_then(|rest| rest.strip_prefix('/'));
        in_folder.or(key.get(last_folder..)).unwrap_or(key)
    }

    fn is_input(&self, entry: &Entry) -> bool {
        let (uri, path) = (self.bucket.uri(&entry.key), self.below_root(&entry.key));
        let is_under = |roots: &[String]| roots.iter().any(|root| uri.starts_with(root));
        let is_own =
            is_under(&self.states) || (is_under(&self.outputs) && LoadFile::parse(path).is_some());
        let is_chosen = || {
            let rest = entry.key.strip_prefix(&self.prefix).unwrap_or_default();
            (!self.is_whole_name || rest.starts_with('/'))
                && !path.split('/').any(is_by_product)
                && self.selection.includes(Path::new(path))
                && !self.selection.excludes(Path::new(path))
        };
        !entry.key.ends_with('/') && !is_own && (entry.key == self.prefix || is_chosen())
    }

    /// The ETag and the size of everything under the prefix, by key.
    fn entries(&self) -> Result<PackedMap<(String, u64)>> {
        let start = self.start_after.as_deref().map(|key| ("start-after", key));
        let mut entries = PackedMap::new();
        for page in self.bucket.pages(&self.prefix, start) {
            entries.extend(page?.entries.into_iter().map(|it| (it.key, (it.etag, it.bytes))));
        }
        Ok(entries)
    }

    fn inputs(&self, entries: &PackedMap<(String, u64)>) -> impl Iterator<Item = Entry> {
        entries.iter().map(entry).filter(|entry| self.is_input(entry))
    }

    fn objects(&self, entries: &PackedMap<(String, u64)>) -> ObjectList {
        let bucket = Arc::new(self.bucket.clone());
        let access = move |handle| {
            let (bucket, entry) = (bucket.clone(), entry(handle));
            let open = move || Ok((Box::new(bucket.download(entry.clone())?) as Text).into());
            ObjectAccess { open: Arc::new(open), writers: None }
        };
        let mut objects = ObjectList::new(access.clone());
        for Entry { key, etag, bytes } in self.inputs(entries) {
            let (uri, path) = (self.bucket.uri(&key), Path::new(self.below_root(&key)));
            let version = format!("{etag}:{bytes}{}", self.selection.version_suffix(path));
            let handle = (key.clone(), (etag, bytes));
            let object = Object {
                namespace: self.selection.namespace(path),
                routing: self.selection.routing(path),
                is_remote: true,
                ..Object::new(uri, version, bytes, access(handle.clone()).open)
            };
            objects.push(object, &handle);
        }
        objects
    }
}

fn entry((key, (etag, bytes)): (String, (String, u64))) -> Entry {
    Entry { key, etag, bytes }
}

impl Source for BucketSource {
    fn describe(&self) -> String {
        self.bucket.uri(&self.prefix)
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        objects::CAPABILITIES
    }

    fn check(&self) -> Result<String> {
        let entries = self.entries()?;
        let mut inputs = self.inputs(&entries).filter(|entry| entry.bytes > 0).peekable();
        inputs.peek().map(|entry| self.bucket.range(entry, 0..1)).transpose()?;
        let count = inputs.count();
        Ok(format!("{count} object{} in {}", if count == 1 { "" } else { "s" }, self.describe()))
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        objects::reader(self, context, log)
    }

    fn may_have_made(&self, checkpoints: &Checkpoints) -> Result<bool> {
        objects::may_have_made(self, checkpoints)
    }
}

impl ObjectSource for BucketSource {
    fn list(&self) -> Result<Listing> {
        let entries = self.entries()?;
        let is_in_log = table_logs::is_in_log(Path::new(&self.prefix));
        let logs = entries.keys().filter(|_| !is_in_log);
        let tables = logs.filter_map(|key| table_logs::of_key(&self.bucket.uri(&key))).collect();
        let (objects, top) = (self.objects(&entries), self.bucket.uri(""));
        let (prefix, start) = (self.prefix.clone(), self.start_after.clone().unwrap_or_default());
        let is_gone = move |uri: &str| {
            uri.strip_prefix(&top).is_some_and(|key| {
                key.starts_with(&prefix) && key > &*start && !entries.contains_key(key)
            })
        };
        let mut listing = Listing {
            objects,
            is_gone: Some(Box::new(is_gone)),
            lands_repeats: self.selection.lands_repeats,
            ..Listing::default()
        };
        table_logs::screen(
            &mut listing,
            &tables,
            |key| key.into(),
            |path| path.display().to_string(),
        );
        let root = self.describe();
        let is_below = |sink: &&String| {
            sink.starts_with(&root) && sink.trim_end_matches('/') != root.trim_end_matches('/')
        };
        let sinks: Vec<_> = self.other_sinks.iter().filter(is_below).cloned().collect();
        outputs::screen(&mut listing, &root, &sinks, &self.selection.include_text);
        Ok(listing)
    }

    fn sheets(&self) -> objects::SheetChoice {
        self.selection.sheets.clone()
    }

    fn wants_member(&self, path: &str) -> bool {
        !self.selection.excludes(Path::new(path))
    }

    fn member_namespace(&self, archive: &Object, path: &str) -> Option<String> {
        self.selection.member_namespace(archive, path)
    }

    fn member_routing(&self, archive: &Object, path: &str) -> Routing {
        self.selection.member_routing(archive, path)
    }
}
