//! The paths to drop or hash, each with the part of the config that asks for it.

use skippr_error::{Error, Result, is_misspelling, suggest};
use skippr_transform::PrivatePath;
use skippr_wal::State;

use crate::pipeline::Pipeline;

pub(super) struct PrivateRule<'a> {
    pipeline: &'a Pipeline,
    /// `None` for a path of the whole pipeline, which may match in any namespace.
    pub namespace: Option<&'a str>,
    pub path: PrivatePath<'a>,
}

pub(super) fn all(pipeline: &Pipeline) -> impl Iterator<Item = PrivateRule<'_>> {
    let transforms = &pipeline.transforms;
    let usual = transforms.usual.rules.private_paths().map(|path| (None, path));
    let specific = transforms.by_namespace.iter().flat_map(move |(name, transform)| {
        let paths = transform.rules.private_paths().filter(|path| !transforms.is_inherited(path));
        paths.map(|path| (Some(name.as_str()), path))
    });
    usual.chain(specific).map(move |(namespace, path)| PrivateRule { pipeline, namespace, path })
}

/// What the state calls a path of a namespace's transform. Part of the state format.
pub(crate) fn name_in_state(pipeline: &Pipeline, namespace: &str, path: &PrivatePath) -> String {
    match pipeline.transforms.is_inherited(path) {
        true => path.name().into(),
        false => format!("{} of {namespace}", path.name()),
    }
}

impl PrivateRule<'_> {
    pub fn name(&self) -> String {
        name_in_state(self.pipeline, self.namespace.unwrap_or_default(), &self.path)
    }

    /// Its counterparts in the namespaces that have a transform of their own.
    fn copies(&self) -> impl Iterator<Item = PrivatePath<'_>> {
        let transforms = self.pipeline.transforms.by_namespace.values();
        let paths = transforms.flat_map(|transform| transform.rules.private_paths());
        paths.filter(|path| self.namespace.is_none() && path.name() == self.path.name())
    }

    /// Whether a record that this process has read had the field.
    pub fn has_matched(&self) -> bool {
        self.path.has_matched() || self.copies().any(|path| path.has_matched())
    }

    pub fn hint(&self) -> Option<String> {
        self.path.hint().or_else(|| self.copies().find_map(|path| path.hint()))
    }

    /// Says that it has matched nothing.
    pub fn absence(&self) -> String {
        match self.namespace {
            Some(name) => format!("under namespaces.{name}, {}", self.path.absence()),
            None => self.path.absence(),
        }
    }

    /// Whether it would have matched a column that has rows.
    pub fn is_loaded_column(&self, state: &State) -> bool {
        let (mut is_found, namespaces) = (false, state.namespaces.iter());
        for (_, saved) in
            namespaces.filter(|(name, _)| self.namespace.is_none_or(|namespace| namespace == *name))
        {
            saved.schema.visit(|column, field| {
                is_found |= field.loaded && self.path.matches_column(column)
            });
        }
        is_found
    }
}

/// The entries that drop or hash fields, and name none of the `known` namespaces.
fn unknown_entries<'p>(pipeline: &'p Pipeline, known: &[&String]) -> Vec<&'p str> {
    let declares_tables = pipeline.source.capabilities().declares_tables;
    let is_known = |entry: &str| {
        known.iter().any(|name| *name == entry)
            || (declares_tables && pipeline.source.covers(entry))
    };
    let entries =
        all(pipeline).filter(|rule| !rule.has_matched()).filter_map(|rule| rule.namespace);
    let mut unknown: Vec<&str> = entries.filter(|entry| !is_known(entry)).collect();
    unknown.dedup();
    unknown
}

/// Refuses an entry that seems meant for one of the `known` namespaces, and misspells it. That
/// holds even if all of its paths are optional.
pub(super) fn require_namespaces(pipeline: &Pipeline, known: &[&String]) -> Result<()> {
    for entry in unknown_entries(pipeline, known) {
        let is_meant = |name: &str| {
            pipeline.namespace_entries().all(|other| other != name)
                && (is_misspelling(entry, name) || entry.rsplit('.').next() == Some(name))
        };
        if let Some(meant) = known.iter().find(|name| is_meant(name)) {
            return Err(Error::config(format!(
                "`namespaces` drops or hashes fields of \"{entry}\", which has had no record"
            ))
            .cause(format!("those of \"{meant}\" could land as they are, so nothing of this load was committed"))
            .fix(format!(
                "correct the name; or, if both exist, give \"{meant}\" an entry too, as `{meant}: {{}}`"
            )));
        }
    }
    Ok(())
}

/// Warnings of entries that have hidden nothing, since no record has had their namespace.
pub(crate) fn idle_entries(has_read_all: bool, pipeline: &Pipeline, state: &State) -> Vec<String> {
    if !has_read_all && !pipeline.source.capabilities().declares_tables {
        return Vec::new();
    }
    let known: Vec<&String> = state.namespaces.keys().collect();
    let warning = |entry: &str| {
        let nearest = suggest(entry, &known);
        format!("`namespaces` has settings for \"{entry}\", which has had no record; {nearest}")
    };
    unknown_entries(pipeline, &known).into_iter().map(warning).collect()
}
