//! Which files a source reads and what their namespaces are, wherever they lie.

use std::collections::BTreeMap;
use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::adapters::objects::rotation::{Age, Rotation, is_packing};
use skippr_connector::adapters::objects::{Object, Routing, SheetChoice};
use skippr_error::{Error, Result};

#[derive(Deserialize, JsonSchema)]
pub struct SelectionConfig {
    /// Read only files that match one of these globs. One with no `/` matches a name at any depth.
    #[serde(default)]
    include: Vec<String>,
    /// Leave out files and folders that match one of these globs, within zip archives too.
    #[serde(default)]
    exclude: Vec<String>,
    /// Namespaces, each with the glob of its files, such as `gl: "gl_*.csv"`. A file that matches none or two stops.
    #[serde(default)]
    routes: BTreeMap<String, String>,
    /// One namespace for the pipeline (the default), one per file name, or one per top folder. With `routes`, for the files that match none.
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
    routes: Vec<(String, GlobSet)>,
    routes_text: String,
    /// `None` if the config does not say.
    namespace_by: Option<NamespaceBy>,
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
        let route = |(namespace, glob): (&String, &String)| {
            if namespace.trim().is_empty() || glob.trim().is_empty() {
                return Err(Error::config(format!(
                    "{place}: a route lacks its namespace or its glob"
                ))
                .fix("write each as `gl: \"gl_*.csv\"`, or in a flag as --routes 'gl=gl_*.csv'"));
            }
            if namespace.contains(['*', '?', '/']) {
                return Err(Error::config(format!(
                    "{place}: a route has a glob for its namespace"
                ))
                .fix("write the namespace first, as in `gl: \"gl_*.csv\"`"));
            }
            Ok((namespace.clone(), anywhere(std::slice::from_ref(glob))?))
        };
        Ok(Self {
            routes: config.routes.iter().map(route).collect::<Result<_>>()?,
            routes_text: config
                .routes
                .iter()
                .map(|(name, glob)| format!(":{name}={glob}"))
                .collect(),
            include: anywhere(&config.include)?,
            exclude: anywhere(&config.exclude)?,
            exclude_text: config.exclude.join(","),
            namespace_by: config.namespace_by,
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

    /// Part of a file's version, since `exclude`, `routes` and `sheets` decide what becomes of its parts.
    pub fn version_suffix(&self, path: &Path) -> String {
        let is_archive = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zip"));
        let of_archive = is_archive.then(|| format!(":{}{}", self.exclude_text, self.routes_text));
        of_archive.unwrap_or_default() + &self.sheets.version_suffix()
    }

    /// The namespaces whose routes match. A file that was compressed or rotated keeps its route.
    fn matching_routes(&self, path: &Path) -> Vec<&String> {
        let of = |path: &Path| -> Vec<&String> {
            let matching = self.routes.iter().filter(|(_, glob)| matches(glob, path));
            matching.map(|(namespace, _)| namespace).collect()
        };
        let by_path = of(path);
        if !by_path.is_empty() || self.routes.is_empty() {
            return by_path;
        }
        let name = path.to_string_lossy();
        let unpacked = name.rsplit_once('.').filter(|(_, ending)| is_packing(ending));
        let live = Rotation::of(&name).filter(|it| !it.is_infix && it.age != Age::Unknown);
        let earlier =
            unpacked.map(|(stem, _)| stem.into()).into_iter().chain(live.map(|it| it.live));
        earlier
            .map(|name: String| of(Path::new(&name)))
            .find(|all| !all.is_empty())
            .unwrap_or(by_path)
    }

    pub fn routing(&self, path: &Path) -> Routing {
        match self.matching_routes(path)[..] {
            _ if self.routes.is_empty() => Routing::None,
            [] if self.namespace_by.is_none() => Routing::Unmatched,
            [] | [_] => Routing::Routed,
            [one, other, ..] => Routing::Ambiguous(one.clone(), other.clone()),
        }
    }

    /// A file in an archive goes by its own route, or else by the archive's.
    pub fn member_routing(&self, archive: &Object, path: &str) -> Routing {
        match self.matching_routes(Path::new(path)).is_empty() {
            true => archive.routing.clone(),
            false => self.routing(Path::new(path)),
        }
    }

    pub fn namespace(&self, path: &Path) -> Option<String> {
        if let [namespace] = self.matching_routes(path)[..] {
            return Some(namespace.clone());
        }
        match self.namespace_by? {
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
        let routed = self.routes.iter().map(|(namespace, _)| namespace);
        let of_archive = routed.filter(|namespace| archive.namespace.as_ref() == Some(namespace));
        if let Some(namespace) =
            self.matching_routes(Path::new(path)).into_iter().chain(of_archive).next()
        {
            return Some(namespace.clone());
        }
        match self.namespace_by? {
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

pub fn without_endings(name: &str) -> String {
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
