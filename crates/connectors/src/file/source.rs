//! The `File` source.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_engine::{Feed, Object, Source};
use skippr_error::{Context, Error, Result};
use skippr_formats::ReadOptions;

use super::listing::{matches, without_endings};
use super::paths::{resolve, spell};
use crate::registry::{Connect, Surroundings};

/// Files on this machine: JSON, delimited text, XML, Parquet, Avro or Arrow, plain or compressed.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SourceConfig {
    /// A file, a folder (with all below it) or a glob such as `exports/**/*.csv`.
    path: String,
    /// Read only files that match one of these globs. One with no `/` matches a name at any depth.
    #[serde(default)]
    include: Vec<String>,
    /// Leave out files and folders that match one of these globs, within zip archives too.
    #[serde(default)]
    exclude: Vec<String>,
    /// One namespace for the pipeline (the default), one per file name, or one per top folder.
    namespace_by: Option<NamespaceBy>,
    #[serde(flatten)]
    read: ReadOptions,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum NamespaceBy {
    Pipeline,
    File,
    Folder,
}

pub(super) struct FileSource {
    /// The config's folder.
    pub folder: PathBuf,
    /// A file, or the folder below which the patterns match.
    pub root: PathBuf,
    /// What `path` asks for below the root, and how deep that can be.
    pub pattern: Option<(GlobSet, usize)>,
    pub include: GlobSet,
    pub exclude: GlobSet,
    /// Part of an archive's version, since it decides which of its files are read.
    pub exclude_text: String,
    pub namespace_by: NamespaceBy,
    pub own_paths: Vec<PathBuf>,
    pub place: String,
    read: ReadOptions,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, place: &str, around: &Surroundings) -> Result<Arc<dyn Source>> {
        if self.path.trim().is_empty() {
            return Err(
                Error::config(format!("{place}: path is empty")).fix("name a file or a folder")
            );
        }
        let folder = resolve(&around.folder, ".");
        let parts: Vec<&str> = self.path.split_inclusive('/').collect();
        // A real name may hold brackets.
        let is_literal = resolve(&folder, &self.path).exists();
        let first_glob = parts.iter().position(|part| part.contains(['*', '?', '[', '{']));
        let (literal, glob) =
            parts.split_at(first_glob.filter(|_| !is_literal).unwrap_or(parts.len()));
        let depth = if self.path.contains("**") { usize::MAX } else { glob.len() };
        let anywhere = |patterns: &[String]| {
            let widen = |pattern: &String| match pattern.trim_end_matches('/') {
                name if !name.contains('/') => format!("**/{name}"),
                path => path.trim_start_matches("./").to_owned(),
            };
            globs(patterns.iter().map(widen), place)
        };
        Ok(Arc::new(FileSource {
            root: resolve(&folder, &literal.concat()),
            pattern: match glob.concat().trim_end_matches('/') {
                "" => None,
                glob => Some((globs([glob.to_owned()], place)?, depth)),
            },
            include: anywhere(&self.include)?,
            exclude: anywhere(&self.exclude)?,
            exclude_text: self.exclude.join(","),
            namespace_by: self.namespace_by.unwrap_or(NamespaceBy::Pipeline),
            own_paths: around.own_paths.clone(),
            place: place.into(),
            read: self.read,
            folder,
        }))
    }
}

fn globs(patterns: impl IntoIterator<Item = String>, place: &str) -> Result<GlobSet> {
    let glob = |pattern: String| GlobBuilder::new(&pattern).literal_separator(true).build();
    let globs: Result<Vec<_>, _> = patterns.into_iter().map(glob).collect();
    globs.and_then(GlobSet::new).map_err(|error| {
        Error::config(format!("{place}: a glob is not valid"))
            .cause(error)
            .fix("close each [ and {, or put a backslash before it")
    })
}

impl Source for FileSource {
    fn describe(&self) -> String {
        spell(&self.folder, &self.root)
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn keeps_its_input(&self) -> bool {
        true
    }

    fn check(&self) -> Result<String> {
        let listing = self.list()?;
        listing.failures.into_iter().next().map_or(Ok(()), Err)?;
        for object in &listing.objects {
            (object.open)().context(|| format!("cannot read {}", object.key))?;
        }
        let count = listing.objects.len();
        Ok(format!("{count} file{} in {}", if count == 1 { "" } else { "s" }, self.describe()))
    }

    fn open(&self) -> Result<Feed> {
        self.list().map(Feed::Objects)
    }

    fn wants_member(&self, path: &str) -> bool {
        !matches(&self.exclude, Path::new(path))
    }

    fn member_namespace(&self, archive: &Object, path: &str) -> Option<String> {
        match self.namespace_by {
            NamespaceBy::File => path.rsplit('/').next().map(without_endings),
            NamespaceBy::Folder => {
                archive.namespace.clone().or(path.split_once('/').map(|(top, _)| top.into()))
            }
            NamespaceBy::Pipeline => None,
        }
    }
}
