//! The transform of each namespace: the pipeline's, with what the namespace's entry adds to it.
//!
//! Lists and maps add up, so an entry cannot let a field land that the pipeline drops or hashes.
//! Any other option of an entry takes the place of the pipeline's.

use std::collections::BTreeMap;
use std::sync::Arc;

use skippr_config::{PipelineOptions, Secret, TransformOptions};
use skippr_connector::{FateOf, FieldFate, NamespaceReading, Partitioning};
use skippr_decode::{Limits, RecordHasher};
use skippr_error::{Error, Result};
use skippr_schema::names::normalize;
use skippr_schema::{Field, Type};
use skippr_transform::{PrivatePath, RuleError, Transform, TransformRules};

use crate::dead_letters::EditRules;

pub(crate) struct Transforms {
    /// For a namespace whose entry has none.
    pub usual: NamespaceTransform,
    pub by_namespace: BTreeMap<String, NamespaceTransform>,
}

pub(crate) struct NamespaceTransform {
    /// The pipeline's own, if the entry only sets partitions.
    pub rules: Arc<Transform>,
    pub partitioning: Partitioning,
    pub options: TransformOptions,
}

impl Transforms {
    /// `place` gives the file and line of a key under the pipeline's entry.
    pub fn new(options: &PipelineOptions, place: impl Fn(&[&str]) -> String) -> Result<Self> {
        let refusal = |under: &[&str], RuleError { option, problem, fix }| {
            let mut keys = [under, &["transform", option]].concat();
            keys.truncate(keys.len() - usize::from(option == "transform"));
            let place = place(&keys);
            Error::config(format!("{place}: {option} {problem}")).fix(fix)
        };
        let entries = || {
            let entries = options.namespaces.iter();
            entries.filter_map(|(name, entry)| Some((name, entry.transform.as_ref()?)))
        };
        let mut usual = options.transform.clone();
        usual.hash_key =
            usual.hash_key.or(entries().find_map(|(_, options)| options.hash_key.clone()));
        let usual = NamespaceTransform::new(usual).map_err(|error| refusal(&[], error))?;
        let mut by_namespace = BTreeMap::new();
        for (name, options) in entries() {
            let added =
                usual.with(options).map_err(|error| refusal(&["namespaces", name], error))?;
            by_namespace.insert(name.clone(), added);
        }
        Ok(Self { usual, by_namespace })
    }

    pub fn of(&self, namespace: &str) -> &NamespaceTransform {
        self.by_namespace.get(namespace).unwrap_or(&self.usual)
    }

    pub fn all(&self) -> impl Iterator<Item = &NamespaceTransform> {
        [&self.usual].into_iter().chain(self.by_namespace.values())
    }

    pub fn fates(&self) -> Arc<FateOf> {
        let usual = self.usual.rules.clone();
        let by_namespace: BTreeMap<_, _> = self
            .by_namespace
            .iter()
            .map(|(name, transform)| (name.clone(), transform.rules.clone()))
            .collect();
        Arc::new(move |namespace, field| {
            let rules = by_namespace.get(namespace).unwrap_or(&usual);
            FieldFate {
                column: (!rules.drops(field)).then(|| normalize(rules.renamed(field))),
                is_private: rules.drops(field) || rules.hashes(field),
            }
        })
    }

    /// The key, if any namespace has a field to hash.
    pub fn hash_key(&self) -> Option<Secret> {
        let hashes = self.all().any(|transform| !transform.options.hash_fields.is_empty());
        self.usual.options.hash_key.clone().filter(|_| hashes)
    }

    /// Whether a path of some namespace is one that the whole pipeline drops or hashes.
    pub fn is_inherited(&self, path: &PrivatePath) -> bool {
        self.usual.rules.private_paths().any(|usual| usual.name() == path.name())
    }

    /// About the paths that have matched nothing, but for those that drop or hash. A path of the
    /// whole pipeline need match in only one namespace.
    pub fn warnings(&self) -> Vec<String> {
        let is_inherited =
            |option: &str, spelled: &str| self.usual.rules.has_matched(option, spelled).is_some();
        let is_matched = |option: &str, spelled: &str| {
            self.all().any(|transform| transform.rules.has_matched(option, spelled) == Some(true))
        };
        let is_excused = |option: &str, spelled: &str| {
            !is_inherited(option, spelled) || is_matched(option, spelled)
        };
        let mut warnings: Vec<String> =
            self.all().flat_map(|transform| transform.rules.warnings(is_excused)).collect();
        for (name, transform) in &self.by_namespace {
            let of_rules = transform.rules.warnings(is_inherited);
            warnings.extend(of_rules.into_iter().map(|warning| format!("{name}: {warning}")));
        }
        warnings
    }
}

impl NamespaceTransform {
    fn new(options: TransformOptions) -> Result<Self, RuleError> {
        if options.batch_time_unit.is_some() && options.batch_time_fields.is_empty() {
            let (problem, fix) =
                ("has no time to go by".into(), "name a column in batch_time_fields");
            return Err(RuleError { option: "batch_time_unit", problem, fix });
        }
        let partitions = options.batch_partition_fields.iter().chain(&options.batch_time_fields);
        let rules = Transform::new(&TransformRules {
            record_field_path: record_field_path(&options),
            drop_fields: &options.drop_fields,
            hash_fields: &options.hash_fields,
            optional_fields: &options.optional_fields,
            hash_key: options.hash_key.as_ref().map(Secret::expose),
            rename_fields: options
                .rename_fields
                .iter()
                .map(|(old, new)| (&**old, &**new))
                .collect(),
            inject_fields: options
                .inject_fields
                .iter()
                .map(|(key, value)| (&**key, value))
                .collect(),
            flatten_events: options.flatten_events.unwrap_or(false),
            namespace_fields: &options.namespace_fields,
            partition_fields: partitions.map(String::as_str).collect(),
        })?;
        Ok(Self { rules: Arc::new(rules), partitioning: Partitioning::new(&options), options })
    }

    /// The pipeline's transform with a namespace's `own` options.
    fn with(&self, specific: &TransformOptions) -> Result<Self, RuleError> {
        let refuse =
            |option, problem: &str, fix| Err(RuleError { option, problem: problem.into(), fix });
        if !specific.namespace_fields.is_empty() {
            let fix = "move it to the pipeline's own transform";
            return refuse(
                "namespace_fields",
                "names the namespaces, so it cannot be set for one",
                fix,
            );
        }
        let keys = specific.hash_key.as_ref().zip(self.options.hash_key.as_ref());
        if keys.is_some_and(|(specific, usual)| specific.expose() != usual.expose()) {
            let fix = "use one key, so that hashes join across tables; or split the pipeline";
            return refuse("hash_key", "differs from another of this pipeline", fix);
        }
        let merged = Self::new(merged(&self.options, specific))?;
        if merged.edit_rules() == self.edit_rules() && specific.optional_fields.is_empty() {
            return Ok(Self { rules: self.rules.clone(), ..merged });
        }
        if !self.options.namespace_fields.is_empty() {
            return refuse(
                "transform",
                "of one namespace can only set partitions, since namespace_fields names a record's \
                 namespace after it is transformed",
                "move these options to the pipeline's own transform; a path need match in only one namespace",
            );
        }
        let is_lost = |usual: &PrivatePath| {
            let mut paths = merged.rules.private_paths();
            !paths.any(|path| path.is_hashed() == usual.is_hashed() && usual.is_kept_by(&path))
        };
        let lost = self.rules.private_paths().find(is_lost).map(|path| path.name().to_owned());
        match lost {
            None => Ok(merged),
            Some(name) => refuse(
                "transform",
                &format!(
                    "of this namespace could keep the pipeline from finding \"{name}\" to drop or hash"
                ),
                "do not override rename_fields, flatten_events or record_field_path for it; or list \
                 the field under each namespace, and not for the whole pipeline",
            ),
        }
    }

    /// As a dead letter remembers it.
    pub fn edit_rules(&self) -> EditRules {
        EditRules::of(&self.options)
    }

    /// What a reader must know of it.
    pub fn reading(&self, limits: Limits) -> NamespaceReading {
        NamespaceReading {
            private_fields: self.rules.private_fields().map(|fields| Arc::new(fields) as _),
            record_hasher: RecordHasher::new(limits, record_field_path(&self.options)),
        }
    }

    pub fn hashes(&self, column: &str) -> bool {
        self.rules.private_paths().any(|path| path.is_hashed() && path.matches_column(column))
    }

    /// As [`Self::hashes`], also for a top-level column that a rename has named.
    pub fn may_hash(&self, column: &str) -> bool {
        let is_its_field = |field: &String| normalize(self.rules.renamed(field)) == column;
        self.hashes(column) || self.options.hash_fields.iter().any(is_its_field)
    }

    /// Whether the config, and not only the source, decides what the column holds.
    pub fn sets_values_of(&self, column: &str) -> bool {
        self.rules.private_paths().any(|path| path.matches_column(column))
            || self.options.inject_fields.iter().any(|(name, _)| normalize(name) == column)
    }

    /// As [`Self::sets_values_of`], for the top-level column or for any field within it.
    pub fn sets_values_within(&self, column: &str) -> bool {
        let is_within = |name: &str| name.split('.').next() == Some(column);
        self.sets_values_of(column) || self.rules.private_paths().any(|path| is_within(path.name()))
    }

    /// Whether it gives the field's values to columns of other names.
    pub fn moves(&self, field: &Field) -> bool {
        let is_nested = matches!(field.ty, Type::Json | Type::Struct(_));
        (is_nested && self.rules.flattens())
            || field.keys.iter().any(|key| self.rules.renamed(&key.text) != key.text)
    }
}

fn record_field_path(options: &TransformOptions) -> Option<&str> {
    options.record_field_path.as_deref().filter(|path| !path.trim().is_empty())
}

fn merged(usual: &TransformOptions, specific: &TransformOptions) -> TransformOptions {
    let both = |usual: &[String], specific: &[String]| -> Vec<String> {
        usual.iter().chain(specific.iter().filter(|path| !usual.contains(path))).cloned().collect()
    };
    let either = |usual: &[String], specific: &[String]| {
        if specific.is_empty() { usual } else { specific }.to_vec()
    };
    let is_overridden = |name: &str| {
        specific.inject_fields.iter().any(|(field, _)| normalize(field) == normalize(name))
    };
    let injected = usual.inject_fields.iter().filter(|(name, _)| !is_overridden(name));
    let is_renamed =
        |old: &str| specific.rename_fields.keys().any(|field| normalize(field) == normalize(old));
    let renamed = usual.rename_fields.iter().filter(|(old, _)| !is_renamed(old));
    TransformOptions {
        record_field_path: specific.record_field_path.clone().or(usual.record_field_path.clone()),
        drop_fields: both(&usual.drop_fields, &specific.drop_fields),
        hash_fields: both(&usual.hash_fields, &specific.hash_fields),
        optional_fields: both(&usual.optional_fields, &specific.optional_fields),
        hash_key: usual.hash_key.clone(),
        rename_fields: renamed
            .chain(&specific.rename_fields)
            .map(|(old, new)| (old.clone(), new.clone()))
            .collect(),
        inject_fields: injected.chain(&specific.inject_fields).cloned().collect(),
        flatten_events: specific.flatten_events.or(usual.flatten_events),
        namespace_fields: usual.namespace_fields.clone(),
        batch_partition_fields: either(
            &usual.batch_partition_fields,
            &specific.batch_partition_fields,
        ),
        batch_time_fields: either(&usual.batch_time_fields, &specific.batch_time_fields),
        batch_time_unit: specific.batch_time_unit.or(usual.batch_time_unit),
    }
}
