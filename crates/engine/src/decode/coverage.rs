//! Notices a column that had values and gets none from a new file, as when an export has renamed it.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow_array::{Array, RecordBatch};
use arrow_schema::FieldRef;
use skippr_connector::Piece;
use skippr_connector::lineage::is_lineage;
use skippr_error::{likeness, shell_word};
use skippr_schema::{Field, Schema};

use super::strangers::{self, Shape};
use crate::pipeline::Pipeline;

/// Bounds the memory of a commit of very many files. A change of columns shows in the first ones.
const MAX_FILES: usize = 1000;
/// Once all namespaces together have this many files, each gets no more than `MIN_FILES`.
const MAX_FILES_IN_ALL: usize = 20_000;
const MIN_FILES: usize = 20;
const MAX_NAMES: usize = 5;
/// Below this, two names have too little in common for one to suggest the other.
const MIN_LIKENESS: f64 = 0.3;

/// For each namespace, the top-level columns that each file of a commit has values in.
#[derive(Default)]
pub(super) struct Coverage {
    files: BTreeMap<String, Vec<FileColumns>>,
    file_count: usize,
}

struct FileColumns {
    name: String,
    /// The commit has the file's start, so this is more than what has been appended to it.
    is_new: bool,
    /// They are shared with the schemas of the rows, and only their names count.
    columns: Vec<FieldRef>,
}

impl FileColumns {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|field| field.name().as_str())
    }
}

impl Coverage {
    /// Call it in the order of the rows.
    pub fn note(&mut self, namespace: &str, piece: &Piece, rows: &RecordBatch) {
        let has_values = |array: &dyn Array| array.logical_null_count() < array.len();
        let fields = rows.schema_ref().fields().iter().zip(rows.columns());
        let columns = fields.filter(|(_, array)| has_values(array)).map(|(field, _)| field.clone());
        let (name, is_new) = (piece.input.name.clone(), piece.chunk.is_first);
        self.add(namespace, FileColumns { name, is_new, columns: columns.collect() });
    }

    fn add(&mut self, namespace: &str, mut file: FileColumns) {
        let files = self.files.entry(namespace.into()).or_default();
        let is_full =
            files.len() >= if self.file_count < MAX_FILES_IN_ALL { MAX_FILES } else { MIN_FILES };
        match files.last_mut() {
            Some(last) if last.name == file.name => {
                let known: HashSet<&str> = last.names().collect();
                file.columns.retain(|field| !known.contains(field.name().as_str()));
                last.columns.append(&mut file.columns);
            }
            _ if is_full => {}
            _ => {
                files.push(file);
                self.file_count += 1;
            }
        }
    }

    pub fn append(&mut self, later: Coverage) {
        for (namespace, files) in later.files {
            files.into_iter().for_each(|file| self.add(&namespace, file));
        }
    }

    /// As [`strangers::review`], of this commit's new files. `base` is the schema before it.
    pub fn strangers(
        &self,
        namespace: &str,
        (base, landed): (Option<&Schema>, Option<&str>),
        schema: &Schema,
        pipeline: &Pipeline,
    ) -> Option<(String, HashSet<&str>)> {
        if !pipeline.source.capabilities().has_named_inputs || pipeline.sorts_records() {
            return None;
        }
        // The columns that every row is given say nothing of its file.
        let is_own = |field: &&Field| {
            !is_lineage(&field.name)
                && !pipeline.transforms.of(namespace).sets_values_of(&field.name)
        };
        let origins: HashMap<&str, &str> = (schema.fields.iter().filter(is_own))
            .map(|field| (&*field.name, field.sibling_of.as_deref().unwrap_or(&field.name)))
            .collect();
        let loaded = base.iter().flat_map(|base| &base.fields).filter(|field| field.loaded);
        let columns: HashSet<&str> =
            loaded.filter_map(|field| origins.get(&*field.name).copied()).collect();
        let earlier = (!columns.is_empty()).then_some(Shape { file: None, columns });
        let files =
            self.files.get(namespace)?.iter().filter(|file| file.is_new).map(|file| Shape {
                file: Some(&file.name),
                columns: file.names().filter_map(|name| origins.get(name).copied()).collect(),
            });
        strangers::review(
            namespace,
            &Vec::from_iter(earlier.into_iter().chain(files)),
            landed,
            pipeline,
        )
    }

    /// Marks the columns of `schema` that a file has left empty, and returns what to say of them.
    /// `base` is the schema before this commit. `strangers` have had a warning of their own.
    pub fn review(
        &self,
        namespace: &str,
        base: &Schema,
        schema: &mut Schema,
        strangers: &HashSet<&str>,
        pipeline: &Pipeline,
    ) -> Vec<String> {
        let loaded: HashSet<&str> =
            base.fields.iter().filter(|field| field.loaded).map(|field| &*field.name).collect();
        let (mut warnings, mut told) = (Vec::new(), HashSet::new());
        for file in self.files.get(namespace).into_iter().flatten().filter(|file| file.is_new) {
            let names: HashSet<&str> = file.names().collect();
            let with_values = schema.fields.iter().filter(|field| names.contains(&*field.name));
            let fed: HashSet<&String> =
                with_values.map(|field| field.sibling_of.as_ref().unwrap_or(&field.name)).collect();
            let untold = schema.fields.iter().filter(|field| {
                field.sibling_of.is_none()
                    && !is_lineage(&field.name)
                    && !told.contains(&field.name)
            });
            let (old, new): (Vec<&Field>, Vec<&Field>) =
                untold.partition(|field| loaded.contains(&*field.name));
            let is_left_out = |field: &&Field| {
                !fed.contains(&field.name)
                    && !field.is_sporadic
                    && !pipeline.transforms.of(namespace).sets_values_of(&field.name)
            };
            let empty: Vec<&Field> = old.into_iter().filter(is_left_out).collect();
            let new = new.into_iter().filter(|field| fed.contains(&field.name)).collect();
            if !strangers.contains(&*file.name) {
                warnings.extend(describe(namespace, &file.name, &empty, new, pipeline));
            }
            told.extend(empty.iter().map(|field| field.name.clone()));
        }
        schema.fields.iter_mut().for_each(|field| field.is_sporadic |= told.contains(&field.name));
        warnings
    }
}

fn describe(
    namespace: &str,
    file: &str,
    empty: &[&Field],
    mut new: Vec<&Field>,
    pipeline: &Pipeline,
) -> Vec<String> {
    let (mut warnings, mut unexplained) = (Vec::new(), Vec::new());
    for old in empty {
        let Some(renamed) = likely_rename(old, empty, &new).map(|at| new.remove(at)) else {
            unexplained.push(format!("\"{}\"", old.name));
            continue;
        };
        let (old, new) = (&old.name, &renamed.name);
        warnings.push(format!(
            "{namespace}: \"{old}\" had values, and gets none from {file}; it seems to be called \
             \"{new}\" there. If so, set `rename_fields: {{{new}: {old}}}` under `transform`, and run \
             `skipprd reload -p {} --namespace {}`",
            pipeline.name,
            shell_word(namespace)
        ));
    }
    if !unexplained.is_empty() {
        let more = unexplained.split_off(unexplained.len().min(MAX_NAMES)).len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let names = unexplained.join(", ");
        warnings.push(format!(
            "{namespace}: {file} has no value for {names}{more}, which earlier rows have"
        ));
    }
    warnings
}

/// The index in `new` of the column of the same kind whose name is most alike, or of the only one.
fn likely_rename(old: &Field, empty: &[&Field], new: &[&Field]) -> Option<usize> {
    let is_alike = |other: &Field| {
        let (a, b) = (&old.ty, &other.ty);
        a.label() == b.label()
            || (a.is_number() && b.is_number())
            || (a.is_moment() && b.is_moment())
    };
    let candidates: Vec<usize> = (0..new.len()).filter(|&at| is_alike(new[at])).collect();
    let rivals = || empty.iter().filter(|other| other.name != old.name && is_alike(other));
    let score = |at: usize| likeness(&old.name, &new[at].name);
    let best = candidates.iter().copied().max_by(|&a, &b| score(a).total_cmp(&score(b)))?;
    let is_only_pair = candidates.len() == 1 && rivals().next().is_none();
    let is_closest = score(best) >= MIN_LIKENESS
        && rivals().all(|rival| likeness(&rival.name, &new[best].name) <= score(best));
    (is_only_pair || is_closest).then_some(best)
}
