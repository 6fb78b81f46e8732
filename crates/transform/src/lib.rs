//! Changes records between parsing and inference, so no schema, segment or sink sees them before.
//!
//! The order is fixed: find the records, add folder keys, drop, hash, rename, inject, choose the
//! namespace, flatten.
//!
//! As a rule a field means the same in every record of a chunk, and the rules are applied once to
//! its column. Where one might not, as inside a map or with a name that is taken in some records,
//! that chunk is transformed record by record. The result is the same either way.

mod by_column;
mod by_record;
mod header;
mod path;
mod private;
mod rules;

use std::collections::BTreeSet;

use rayon::prelude::*;
use skippr_decode::shred::{NodeId, ROOT, ShredSize, parse_into};
use skippr_decode::typed::TypedColumns;
use skippr_decode::{Chunk, Limits, Reason, Shred};
use skippr_schema::names::{normalize, shortened};

use by_column::{ColumnTree, Edited};
pub use by_record::EditedRecord;
use by_record::Rewritten;
pub use header::PrivateFields;
pub use private::PrivatePath;
pub use rules::{RuleError, Transform, TransformRules};

/// Only a chunk of many namespaces has enough shreds to share with other cores.
const SHREDS_PER_TASK: usize = 32;
const MAX_SEEN_FIELDS: usize = 5000;
const LONGEST_NAMESPACE: usize = 60;

/// Takes a namespace, or `None` for that of the input, and says why its records cannot land.
pub type Refusal<'a> = dyn Fn(Option<&str>) -> Option<Reason> + 'a;

/// A chunk's records after the rules, and before they are parted by namespace.
pub struct Transformed(Outcome);

enum Outcome {
    ByColumn(Vec<Edited>),
    ByRecord(Box<Rewritten>),
}

impl Transformed {
    /// Those that its records name. `None` stands for the namespace of the input.
    pub fn namespaces(&self) -> Vec<Option<&str>> {
        match &self.0 {
            Outcome::ByColumn(shreds) => shreds.iter().flat_map(Edited::namespaces).collect(),
            Outcome::ByRecord(rewritten) => rewritten.namespaces(),
        }
    }

    /// About how much memory its shreds will take, once it is parted by namespace.
    pub fn memory_when_parted(&self) -> usize {
        match &self.0 {
            Outcome::ByColumn(shreds) => shreds.iter().map(Edited::memory_when_parted).sum(),
            Outcome::ByRecord(rewritten) => rewritten.memory_when_parted(),
        }
    }

    pub fn is_by_column(&self) -> bool {
        matches!(self.0, Outcome::ByColumn(_))
    }
}

impl Transform {
    /// Parses a chunk and applies the rules. A typed chunk must have been printed.
    pub fn apply(&self, chunk: &Chunk, limits: &Limits, repairs: bool) -> Transformed {
        let is_untouched = self.is_identity() && chunk.folder_keys.is_empty();
        let edit = |shred| match is_untouched {
            true => Some(Edited::untouched(shred)),
            false => Edited::new(self, chunk, shred, limits),
        };
        let size =
            if self.namespaces.is_empty() { ShredSize::Buildable } else { ShredSize::Unbounded };
        let by_column = (is_untouched || chunk.is_json() || chunk.is_delimited())
            .then(|| parse_into(size, chunk, limits, repairs).into_iter().map(edit).collect());
        match by_column.flatten() {
            Some(shreds) => Transformed(Outcome::ByColumn(shreds)),
            None => self.apply_by_record(chunk, limits, repairs),
        }
    }

    /// As [`Transform::apply`], the slow way. Tests compare the two.
    pub fn apply_by_record(&self, chunk: &Chunk, limits: &Limits, repairs: bool) -> Transformed {
        Transformed(Outcome::ByRecord(Box::new(Rewritten::of_chunk(self, chunk, limits, repairs))))
    }

    /// The shreds of what [`Transform::apply`] made of `chunk`, each of one namespace.
    pub fn shred(
        &self,
        transformed: Transformed,
        chunk: &Chunk,
        limits: &Limits,
        refusal: &Refusal,
    ) -> Vec<Shred> {
        let mut shreds = match transformed.0 {
            Outcome::ByColumn(shreds) => {
                shreds.into_iter().flat_map(|edited| edited.into_shreds(chunk, refusal)).collect()
            }
            Outcome::ByRecord(rewritten) => rewritten.into_shreds(limits, refusal),
        };
        shreds.par_iter_mut().with_min_len(SHREDS_PER_TASK).for_each(|shred| {
            self.note_fields_if_wanted(shred);
            shred.summarize(&chunk.text, false);
        });
        shreds
    }

    /// A typed chunk's columns after the rules. `None` if it must be printed and go through
    /// [`Transform::apply`] instead.
    pub fn typed_columns(&self, chunk: &Chunk, limits: &Limits) -> Option<TypedColumns> {
        let is_by_row = self.records.is_some() || !self.namespaces.is_empty();
        let mut columns = (!is_by_row).then(|| TypedColumns::of(chunk, limits))??;
        if !self.is_identity() || !chunk.folder_keys.is_empty() {
            by_column::edit_typed(self, chunk, &mut columns, limits)?;
            self.note_fields_if_wanted(&columns);
        }
        Some(columns)
    }

    fn note_fields_if_wanted(&self, tree: &impl ColumnTree) {
        if self.unmatched().next().is_some() {
            self.note_fields(tree, usize::MAX);
            tree.constants()
                .into_iter()
                .for_each(|constants| self.note_fields(constants, usize::MAX));
        }
    }

    /// Remembers the names of fields, for the warning about a path that matches none.
    fn note_fields(&self, tree: &impl ColumnTree, levels: usize) {
        fn walk(
            tree: &impl ColumnTree,
            id: NodeId,
            prefix: &str,
            levels: usize,
            seen: &mut BTreeSet<String>,
        ) {
            tree.items(id).inspect(|&items| walk(tree, items, prefix, levels, seen));
            for &member in tree.members(id).iter().filter(|_| levels > 0) {
                if seen.len() < MAX_SEEN_FIELDS {
                    let path = format!("{prefix}{}", path::dotted(&tree.key(member).text));
                    walk(tree, member, &format!("{path}."), levels - 1, seen);
                    seen.insert(path);
                }
            }
        }
        if let Ok(mut seen) = self.seen.lock() {
            walk(tree, ROOT, "", levels, &mut seen);
        }
    }
}

/// The namespace that the values of `namespace_fields` name, given with a space after each.
fn namespace_of(values: &[u8]) -> Option<String> {
    let name = normalize(&String::from_utf8_lossy(values));
    (!name.is_empty()).then(|| shortened(name, LONGEST_NAMESPACE))
}
