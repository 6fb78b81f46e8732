//! A pipeline's transform, checked and ready to run.

use std::collections::BTreeSet;
use std::sync::Mutex;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use skippr_columnar::print::spelling::hex;
use skippr_error::{is_misspelling, suggest};

use crate::path::{Name, NewName, Path, dotted};

/// The options as the config gives them.
#[derive(Default)]
pub struct TransformRules<'a> {
    pub record_field_path: Option<&'a str>,
    pub drop_fields: &'a [String],
    pub hash_fields: &'a [String],
    pub optional_fields: &'a [String],
    pub hash_key: Option<&'a str>,
    pub rename_fields: Vec<(&'a str, &'a str)>,
    pub inject_fields: Vec<(&'a str, &'a serde_json::Value)>,
    pub flatten_events: bool,
    pub namespace_fields: &'a [String],
    /// Not used here, but must not be dropped.
    pub partition_fields: Vec<&'a str>,
}

/// An option that cannot work as it is.
pub struct RuleError {
    pub option: &'static str,
    pub problem: String,
    pub fix: &'static str,
}

/// The default leaves every record as it is.
#[derive(Default)]
pub struct Transform {
    pub(crate) records: Option<Path>,
    pub(crate) drops: Vec<Path>,
    pub(crate) hashes: Vec<Path>,
    pub(crate) hasher: Option<Hmac<Sha256>>,
    pub(crate) renames: Vec<(Path, NewName)>,
    /// Each key as JSON writes it, without its quotes, and its value.
    pub(crate) injected: Vec<(Vec<u8>, String)>,
    pub(crate) is_flat: bool,
    pub(crate) namespaces: Vec<Path>,
    /// Fields that records have had, kept while some path has matched none.
    pub(crate) seen: Mutex<BTreeSet<String>>,
}

impl Transform {
    pub fn new(rules: &TransformRules) -> Result<Self, RuleError> {
        let path = |option, spelled: &str| {
            let mut path = Path::new(option, spelled);
            // A field may be named as it lies in the envelope.
            rules.record_field_path.inspect(|envelope| path.also_read(&dotted(envelope), ""));
            match path.readings[0].is_empty() {
                true => Err(RuleError {
                    option,
                    problem: "names no field".into(),
                    fix: "write a field's name",
                }),
                false => Ok(path),
            }
        };
        let rename = |&(from, to): &(&str, &str)| {
            let from = path("rename_fields", from)?;
            new_name(&from, to).map(|name| (from, name))
        };
        let renames = rules.rename_fields.iter().map(rename).collect::<Result<Vec<_>, _>>()?;
        let by_either_name = |option, spelled: &str| {
            let mut path = path(option, spelled)?;
            for (from, to) in &renames {
                let old = from.readings.last().map_or("", String::as_str);
                let parent =
                    old.rsplit_once('.').filter(|_| !(rules.flatten_events && to.is_whole));
                path.also_read(
                    &dotted(&format!("{}.{}", parent.map_or("", |split| split.0), to.name.text)),
                    old,
                );
            }
            Ok(path)
        };
        let all = |option, names: &[String]| {
            names.iter().map(|name| by_either_name(option, name)).collect::<Result<Vec<_>, _>>()
        };
        let inject = |&(name, value): &(&str, &serde_json::Value)| {
            let quoted = Name::new(name).quoted;
            (quoted[1..quoted.len() - 1].to_vec(), value.to_string())
        };
        let transform = Self {
            records: rules.record_field_path.map(|spelled| Path::new("record_field_path", spelled)),
            drops: rules
                .drop_fields
                .iter()
                .map(|name| path("drop_fields", name))
                .collect::<Result<_, _>>()?,
            hashes: all("hash_fields", rules.hash_fields)?,
            hasher: hasher(rules)?,
            injected: rules.inject_fields.iter().map(inject).collect(),
            is_flat: rules.flatten_events,
            namespaces: all("namespace_fields", rules.namespace_fields)?,
            seen: Mutex::default(),
            renames: Vec::new(),
        };
        let partitions =
            rules.partition_fields.iter().map(|name| by_either_name("a partition", name));
        let partitions = partitions.collect::<Result<Vec<_>, _>>()?;
        let optional = all("optional_fields", rules.optional_fields)?;
        let mut transform = Self { renames, ..transform };
        transform.mark_optional(&optional)?;
        transform.refuse_dropping(transform.namespaces.iter().chain(&partitions))?;
        Ok(transform)
    }

    /// Whether it has no rule. It still adds the keys of an input's folders.
    pub fn is_identity(&self) -> bool {
        self.paths().next().is_none() && self.injected.is_empty() && !self.is_flat
    }

    pub fn flattens(&self) -> bool {
        self.is_flat
    }

    /// The key that a top-level field of the source has after the renames.
    pub fn renamed<'a>(&'a self, key: &'a str) -> &'a str {
        let name = Name::new(key);
        let rename = self.renames.iter().rfind(|(path, _)| self.names(path, &name));
        rename.map_or(key, |(_, new)| &new.name.text)
    }

    /// Whether a top-level field of the source is left out.
    pub fn drops(&self, key: &str) -> bool {
        let name = Name::new(key);
        self.drops.iter().any(|path| self.names(path, &name))
    }

    /// Whether a top-level field of the source is hashed.
    pub fn hashes(&self, key: &str) -> bool {
        let name = Name::new(key);
        self.hashes.iter().any(|path| self.names(path, &name))
    }

    fn names(&self, path: &Path, top_level: &Name) -> bool {
        path.readings.iter().any(|path| top_level.strip(path, self.is_flat) == Some(""))
    }

    /// Appends the hash of a value's text, in hexadecimal.
    pub(crate) fn write_hash(&self, text: &[u8], out: &mut Vec<u8>) {
        if let Some(hasher) = self.hasher.clone() {
            let digest: [u8; 32] = hasher.chain_update(text).finalize().into_bytes().into();
            out.extend_from_slice(digest.map(hex).as_flattened());
        }
    }

    /// Whether a dead letter must quote its record as the rules have left it.
    pub fn quotes_edits(&self) -> bool {
        self.conceals() || self.records.is_some()
    }

    fn refuse_dropping<'a>(
        &self,
        mut needed: impl Iterator<Item = &'a Path>,
    ) -> Result<(), RuleError> {
        let is_injected = |path: &Path| {
            self.injected
                .iter()
                .any(|(key, _)| dotted(&String::from_utf8_lossy(key)) == path.readings[0])
        };
        match needed
            .find(|path| !is_injected(path) && self.drops.iter().any(|drop| drop.covers(path)))
        {
            None => Ok(()),
            Some(path) => Err(RuleError {
                option: "drop_fields",
                problem: format!("drops \"{}\", which {} needs", path.spelled, path.option),
                fix: "keep the field or hash it: its values would show in the names of tables or folders",
            }),
        }
    }

    /// Whether some values must reach no sink as they came.
    pub fn conceals(&self) -> bool {
        !self.drops.is_empty() || !self.hashes.is_empty()
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        let renamed = self.renames.iter().map(|(path, _)| path);
        self.records
            .iter()
            .chain(&self.drops)
            .chain(&self.hashes)
            .chain(renamed)
            .chain(&self.namespaces)
    }

    pub(crate) fn unmatched(&self) -> impl Iterator<Item = &Path> {
        // Without its records, no other path has had a chance.
        let count = if self.records.as_ref().is_some_and(|path| !path.has_matched()) {
            1
        } else {
            usize::MAX
        };
        self.paths().take(count).filter(|path| !path.has_matched() && !path.is_optional)
    }

    /// One for each path that has matched no field so far, but for those that drop or hash, and
    /// those that `is_excused`, given their option and their spelling.
    pub fn warnings(&self, is_excused: impl Fn(&str, &str) -> bool) -> Vec<String> {
        let has_seen_fields = self.seen.lock().is_ok_and(|seen| !seen.is_empty());
        let unmatched = self.unmatched().filter(|path| {
            has_seen_fields && !path.conceals() && !is_excused(path.option, &path.spelled)
        });
        let with_hint = |path: &Path| [Some(path.absence()), self.hint(path)].into_iter().flatten();
        unmatched.map(|path| with_hint(path).collect::<Vec<_>>().join("; ")).collect()
    }

    /// Whether a record has had the path that an option spells so. `None` if it has no such path.
    pub fn has_matched(&self, option: &str, spelled: &str) -> Option<bool> {
        let is_it = |path: &&Path| path.option == option && path.spelled == spelled;
        self.paths().find(is_it).map(Path::has_matched)
    }

    /// What a path that has matched nothing may have meant.
    pub(crate) fn hint(&self, path: &Path) -> Option<String> {
        let wrong = &path.readings[0];
        if let Some((from, _)) = self.renames.iter().find(|(_, to)| to.name.stem == *wrong) {
            return Some(format!("before it is renamed, that field is \"{}\"", from.spelled));
        }
        let seen = self.seen.lock().ok()?;
        if !self.conceals() {
            return Some(suggest(&path.spelled, &*seen));
        }
        // Keys can be private data too, so only one that all but repeats the config is quoted.
        if let Some(name) = seen.iter().find(|name| is_misspelling(wrong, name)) {
            return Some(format!("did you mean \"{name}\"?"));
        }
        let ending = format!(".{wrong}");
        seen.iter().any(|name| name.ends_with(&ending)).then(|| {
            format!(
                "that field lies within another, so it needs its whole path, as in PARENT{ending}"
            )
        })
    }
}

/// A field keeps its place, so the new name may repeat its parents but not name others.
fn new_name(from: &Path, to: &str) -> Result<NewName, RuleError> {
    let (parents, name) =
        to.rsplit_once('.').map_or((None, to), |(parents, name)| (Some(dotted(parents)), name));
    let is_in_place =
        |old: &String| old.rsplit_once('.').map(|split| split.0) == parents.as_deref();
    if name.trim().is_empty() || (parents.is_some() && !from.readings.iter().any(is_in_place)) {
        return Err(RuleError {
            option: "rename_fields",
            problem: format!("cannot give \"{}\" the name \"{to}\"", from.spelled),
            fix: "write the new name without dots: a field stays in its object",
        });
    }
    Ok(NewName { name: Name::new(name), is_whole: parents.is_none() })
}

fn hasher(rules: &TransformRules) -> Result<Option<Hmac<Sha256>>, RuleError> {
    let key = rules.hash_key.filter(|key| !key.is_empty());
    match key.and_then(|key| Hmac::new_from_slice(key.as_bytes()).ok()) {
        None if !rules.hash_fields.is_empty() => Err(RuleError {
            option: "hash_fields",
            problem: "needs a hash_key that is not empty".into(),
            fix: "add `hash_key: ${HASH_KEY}`, and set that to a long random text that you keep",
        }),
        hasher => Ok(hasher),
    }
}
