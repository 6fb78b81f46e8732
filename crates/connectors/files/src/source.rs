//! The `File` source.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::GlobSet;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::adapters::objects::{self, Listing, Object, ObjectSource, Routing};
use skippr_connector::paths::{resolve, spell};
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, ReadContext, Source, SourceReader,
};
use skippr_decode::ReadOptions;
use skippr_error::{Context, Error, Result};
use skippr_folders::{Selection, SelectionConfig, globs};
use skippr_wal::Checkpoints;

/// Files on this machine: JSON, delimited text, XML, workbooks, Parquet, Avro or Arrow, plain or compressed.
#[derive(Deserialize, JsonSchema)]
pub struct SourceConfig {
    /// A file, a folder (with all below it) or a glob such as `exports/**/*.csv`.
    path: String,
    #[serde(flatten)]
    selection: SelectionConfig,
    #[serde(flatten)]
    read: ReadOptions,
}

#[derive(Clone)]
pub(crate) struct FileSource {
    /// The config's folder.
    pub folder: PathBuf,
    /// A file, or the folder below which the patterns match.
    pub root: PathBuf,
    /// What `path` asks for below the root, and how deep that can be.
    pub pattern: Option<(GlobSet, usize)>,
    pub glob_text: String,
    pub selection: Selection,
    pub own_paths: Vec<PathBuf>,
    pub other_sinks: Vec<PathBuf>,
    pub place: String,
    read: ReadOptions,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Source>> {
        if self.path.trim().is_empty() {
            return Err(
                Error::config(format!("{place}: path is empty")).fix("name a file or a folder")
            );
        }
        let folder = resolve(&context.folder, ".");
        let parts: Vec<&str> = self.path.split_inclusive('/').collect();
        // A real name may hold brackets.
        let is_literal = resolve(&folder, &self.path).exists();
        let first_glob = parts.iter().position(|part| part.contains(['*', '?', '[', '{']));
        let (literal, glob) =
            parts.split_at(first_glob.filter(|_| !is_literal).unwrap_or(parts.len()));
        let depth = if self.path.contains("**") { usize::MAX } else { glob.len() };
        let others = context.other_outputs.iter().filter(|output| !output.starts_with("s3://"));
        // A sink that is one file is a database, which no source reads.
        let (databases, other_sinks): (Vec<_>, Vec<_>) =
            others.map(|output| resolve(&folder, output)).partition(|path| path.is_file());
        Ok(Arc::new(FileSource {
            root: resolve(&folder, &literal.concat()),
            pattern: match glob.concat().trim_end_matches('/') {
                "" => None,
                glob => Some((globs([glob.to_owned()], place)?, depth)),
            },
            selection: Selection::new(self.selection, place)?,
            glob_text: glob.concat(),
            own_paths: context.own_paths.iter().cloned().chain(databases).collect(),
            other_sinks,
            place: place.into(),
            read: self.read,
            folder,
        }))
    }
}

impl Source for FileSource {
    fn describe(&self) -> String {
        spell(&self.folder, &self.root)
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        objects::CAPABILITIES
    }

    fn check(&self) -> Result<String> {
        let listing = self.list()?;
        listing.failures.into_iter().next().map_or(Ok(()), Err)?;
        let mut count = 0;
        for object in listing.objects.iter().filter(|it| it.is_selected && it.bytes > 0) {
            (object.open)().context(|| format!("cannot read {}", object.key))?;
            count += 1;
        }
        Ok(format!("{count} file{} in {}", if count == 1 { "" } else { "s" }, self.describe()))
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

impl ObjectSource for FileSource {
    fn list(&self) -> Result<Listing> {
        self.walk()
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
