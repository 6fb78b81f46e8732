//! Which files a source reads and what their namespaces are, wherever they lie.

use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::adapters::objects::rotation::{Age, Rotation, is_packing};
use skippr_connector::adapters::objects::{Object, SheetChoice};
use skippr_error::{Error, Result};

#[derive(Deserialize, JsonSchema)]
pub struct SelectionConfig {
    /// Read only files that match one of these globs. One with no `/` matches a name at any depth.
    #[serde(default)]
    include: Vec<String>,
    /// Leave out files and folders that match one of these globs, within zip archives too.
    #[serde(default)]
    exclude: Vec<String>,
    /// One namespace for the pipeline (the default), one per file name, or one per top folder.
    namespace_by: Option<NamespaceBy>,
    /// What a file does that repeats landed records, being rewritten or a copy: `stop`, the default, or land whole with `append`.
    on_rewrite: Option<OnRewrite>,
    /// The sheets to read of each workbook, by name or by a glob such as `2026-*`. By default all that are not hidden.
    #[serde(default)]
    sheets: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OnRewrite {
    Stop,
    Append,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum NamespaceBy {
    Pipeline,
    File,
    Folder,
}

/// Its paths start below the source's root.
#[derive(Clone)]
pub struct Selection {
    include: GlobSet,
    exclude: GlobSet,
    exclude_text: String,
    namespace_by: NamespaceBy,
    pub include_text: String,
    pub lands_repeats: bool,
    pub sheets: SheetChoice,
}

impl Selection {
    pub fn new(config: SelectionConfig, place: &str) -> Result<Self> {
        let anywhere = |patterns: &[String]| {
            let widen = |pattern: &String| match pattern.trim_end_matches('/') {
                name if !name.contains('/') => format!("**/{name}"),
                path => path.trim_start_matches("./").to_owned(),
            };
            globs(patterns.iter().map(widen), place)
        };
        Ok(Self {
            include: anywhere(&config.include)?,
            exclude: anywhere(&config.exclude)?,
            exclude_text: config.exclude.join(","),
            namespace_by: config.namespace_by.unwrap_or(NamespaceBy::Pipeline),
            include_text: config.include.join(","),
            lands_repeats: config.on_rewrite == Some(OnRewrite::Append),
            sheets: SheetChoice::new(&config.sheets).map_err(|error| invalid_glob(error, place))?,
        })
    }

    pub fn includes(&self, path: &Path) -> bool {
        self.include.is_empty() || matches(&self.include, path)
    }

    pub fn excludes(&self, path: &Path) -> bool {
        !self.exclude.is_empty() && matches(&self.exclude, path)
    }

    /// Part of a file's version, since `exclude` and `sheets` decide which of its parts are read.
    pub fn version_suffix(&self, path: &Path) -> String {
        let is_archive = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip"));
        let excluded = if is_archive { format!(":{}", self.exclude_text) } else { String::new() };
        excluded + &self.sheets.version_suffix()
    }

    pub fn namespace(&self, path: &Path) -> Option<String> {
        match self.namespace_by {
            NamespaceBy::Pipeline => None,
            NamespaceBy::File => {
                let name = path.file_name()?.to_string_lossy();
                let rotation = Rotation::of(&name)
                    .filter(|rotation| !rotation.is_infix && rotation.age != Age::Unknown);
                // `app.log.1` belongs with `app.log`, and `sales-20260101` stays a table of its own.
                let live = rotation.map(|rotation| rotation.live).filter(|live| live.contains('.'));
                Some(without_endings(live.as_deref().unwrap_or(&name)))
            }
            NamespaceBy::Folder => {
                Some(path.parent()?.components().next()?.as_os_str().to_string_lossy().into_owned())
            }
        }
    }

    pub fn member_namespace(&self, archive: &Object, path: &str) -> Option<String> {
        match self.namespace_by {
            NamespaceBy::File => path.rsplit('/').next().map(without_endings),
            NamespaceBy::Folder => {
                archive.namespace.clone().or(path.split_once('/').map(|(top, _)| top.into()))
            }
            NamespaceBy::Pipeline => None,
        }
    }
}

pub fn globs(patterns: impl IntoIterator<Item = String>, place: &str) -> Result<GlobSet> {
    let glob = |pattern: String| GlobBuilder::new(&pattern).literal_separator(true).build();
    let globs: Result<Vec<_>, _> = patterns.into_iter().map(glob).collect();
    globs.and_then(GlobSet::new).map_err(|error| invalid_glob(error, place))
}

fn invalid_glob(error: globset::Error, place: &str) -> Error {
    Error::config(format!("{place}: a glob is not valid"))
        .cause(error)
        .fix("close each [ and {, or put a backslash before it")
}

/// A glob that matches a folder matches all that is in it.
pub fn matches(globs: &GlobSet, path: &Path) -> bool {
    path.ancestors().any(|part| !part.as_os_str().is_empty() && globs.is_match(part))
}

fn without_endings(name: &str) -> String {
    match name.rsplit_once('.') {
        // A codec in capitals is part of the name, since stored tables are named so.
        Some((stem, "parquet" | "avro"))
            if let Some((stem, codec)) = stem.rsplit_once('.')
                && is_packing(codec)
                && codec == codec.to_lowercase() =>
        {
            stem.into()
        }
        Some((stem, ending)) if is_packing(ending) => without_endings(stem),
        Some((stem, _)) if !stem.is_empty() => stem.into(),
        _ => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_is_named_as_its_stored_table_is() {
        for (file, namespace) in [
            ("sales.csv.GZ", "sales"),
            ("sales.snappy.parquet", "sales"),
            ("sales.SNAPPY.parquet", "sales.SNAPPY"),
        ] {
            assert_eq!(without_endings(file), namespace);
        }
    }
}
