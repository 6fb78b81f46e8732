//! The paths of `drop_fields` and `hash_fields`. One that matches nothing lets its field land as it is.

use crate::path::Path;
use crate::{RuleError, Transform};

/// A path whose field is to be dropped or hashed.
pub struct PrivatePath<'a> {
    transform: &'a Transform,
    path: &'a Path,
}

impl Transform {
    pub fn private_paths(&self) -> impl Iterator<Item = PrivatePath<'_>> {
        self.drops.iter().chain(&self.hashes).map(|path| PrivatePath { transform: self, path })
    }

    /// Marks the paths that `optional_fields` lists, and those that another path leaves nothing to match.
    pub(crate) fn mark_optional(&mut self, listed: &[Path]) -> Result<(), RuleError> {
        let is_same = |a: &Path, b: &Path| a.readings.iter().any(|one| b.readings.contains(one));
        let private = || self.drops.iter().chain(&self.hashes);
        if let Some(stray) = listed.iter().find(|entry| !private().any(|path| is_same(entry, path)))
        {
            return Err(RuleError {
                option: "optional_fields",
                problem: format!(
                    "names \"{}\", which is neither dropped nor hashed",
                    stray.spelled
                ),
                fix: "write it as it stands in drop_fields or hash_fields, and keep it there too",
            });
        }
        let is_optional = |path: &Path| {
            listed.iter().any(|entry| is_same(entry, path))
                || private().any(|outer| outer.covers(path) && !is_same(outer, path))
        };
        let marks: Vec<bool> = private().map(is_optional).collect();
        for (path, mark) in self.drops.iter_mut().chain(&mut self.hashes).zip(marks) {
            path.is_optional = mark;
        }
        Ok(())
    }
}

impl PrivatePath<'_> {
    /// The path by the name rule, which is the same however the config spells it.
    pub fn name(&self) -> &str {
        &self.path.readings[0]
    }

    /// All that decides which fields it matches. A match under one meaning says nothing of another.
    ///
    /// The state keeps this text, so its form must not change.
    pub fn meaning(&self) -> String {
        let records = self.transform.records.as_ref();
        let within =
            records.map(|path| format!(" within {}", path.readings[0])).unwrap_or_default();
        let flattened = if self.transform.is_flat { ", flattened" } else { "" };
        format!("{}{within}{flattened}", self.path.readings.join(" or "))
    }

    pub fn is_optional(&self) -> bool {
        self.path.is_optional
    }

    pub fn may_be_nested(&self) -> bool {
        let Transform { is_flat, records, .. } = self.transform;
        *is_flat || records.is_some() || self.path.readings.iter().any(|path| path.contains('.'))
    }

    pub fn is_hashed(&self) -> bool {
        self.path.option == "hash_fields"
    }

    /// Whether a record that this process has read had the field.
    pub fn has_matched(&self) -> bool {
        self.path.has_matched()
    }

    /// Whether it would have matched the field that landed in the column at this dotted path.
    pub fn matches_column(&self, column: &str) -> bool {
        let Transform { renames, is_flat, .. } = self.transform;
        // A column that was given its name may have had any other in the source.
        let is_renamed =
            renames.iter().any(|(_, to)| column.split('.').any(|step| step == to.name.stem));
        let is_column = |reading: &String| {
            reading == column || (*is_flat && reading.replace('.', "_") == column)
        };
        !is_renamed && self.path.readings.iter().any(is_column)
    }

    /// Whether `other` finds every field that this path does.
    pub fn is_kept_by(&self, other: &PrivatePath) -> bool {
        let is_alike = other.transform.is_flat
            || !self.transform.is_flat
            || self.path.readings.iter().all(|reading| !reading.contains(['.', '_']));
        is_alike && self.path.readings.iter().all(|reading| other.path.readings.contains(reading))
    }

    /// Says that it has matched nothing.
    pub fn absence(&self) -> String {
        self.path.absence()
    }

    /// What it may have meant. This quotes no name that could be data.
    pub fn hint(&self) -> Option<String> {
        self.transform.hint(self.path)
    }
}
