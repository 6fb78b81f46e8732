//! The table that says how each dead letter's record is read again. Part of the state format.
//!
//! It stays in the WAL, since a `deadletter_sink` gets only the letters' own columns. So it also
//! tells this pipeline's letters from others in a table that they share.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow_schema::ArrowError;
use serde::{Deserialize, Serialize};
use skippr_columnar::arrow::Columns;
use skippr_config::TransformOptions;
use skippr_decode::{RecordFormat, Stage};
use skippr_schema::{Field, Schema, Type};
use skippr_transform::{Transform, TransformRules};

const FIELDS: [(&str, Type); 5] = [
    ("id", Type::String),
    // A null stands for the context of the row above, since one of a wide table is long.
    ("context", Type::String),
    ("tags", Type::String),
    ("read_at", Type::Long),
    ("has_landed", Type::Boolean),
];

pub(crate) fn columns() -> &'static Arc<Columns> {
    static COLUMNS: LazyLock<Arc<Columns>> = LazyLock::new(|| {
        Columns::of(&Schema::new(FIELDS.map(|(name, ty)| Field::new(name, ty)).into())).into()
    });
    &COLUMNS
}

/// What the letters of one input have in common.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Context {
    pub format: RecordFormat,
    /// `None` if the record is as its source had it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edits: Option<Edits>,
    /// The record is a row that a sink has refused, with the names of its columns.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_row: bool,
    /// The destination of that sink, if there were others. They have the row, so it is not for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_by: Option<String>,
}

impl Context {
    pub fn of_rows(rules: EditRules) -> Self {
        let edits = Edits { stage: Stage::Reshaped, rules, is_presumed: false };
        Self { format: RecordFormat::json(), edits: Some(edits), is_row: true, refused_by: None }
    }

    pub fn to_text(&self) -> Arc<str> {
        serde_json::to_string(self).unwrap_or_default().into()
    }
}

/// What a transform has done to a record.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Edits {
    pub stage: Stage,
    pub rules: EditRules,
    /// The letter is from before format 3, and these are the rules of its first retry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_presumed: bool,
}

/// The options of a transform that change a record. The hash key is not among them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct EditRules {
    record_field_path: Option<String>,
    drop_fields: Vec<String>,
    hash_fields: Vec<String>,
    rename_fields: BTreeMap<String, String>,
    inject_fields: Vec<(String, serde_json::Value)>,
    flatten_events: bool,
}

impl EditRules {
    pub fn of(options: &TransformOptions) -> Self {
        Self {
            record_field_path: options
                .record_field_path
                .clone()
                .filter(|path| !path.trim().is_empty()),
            drop_fields: options.drop_fields.clone(),
            hash_fields: options.hash_fields.clone(),
            rename_fields: options.rename_fields.clone(),
            inject_fields: options.inject_fields.clone(),
            flatten_events: options.flatten_events.unwrap_or(false),
        }
    }

    /// It only shows where these rules have been at work, so it needs no true key.
    pub fn transform(&self) -> Option<Transform> {
        let rules = TransformRules {
            record_field_path: self.record_field_path.as_deref(),
            drop_fields: &self.drop_fields,
            hash_fields: &self.hash_fields,
            hash_key: Some("unused"),
            rename_fields: self.rename_fields.iter().map(|(from, to)| (&**from, &**to)).collect(),
            inject_fields: self
                .inject_fields
                .iter()
                .map(|(name, value)| (&**name, value))
                .collect(),
            flatten_events: self.flatten_events,
            ..TransformRules::default()
        };
        Transform::new(&rules).ok()
    }
}

/// One row of the table.
#[derive(Clone, Default)]
pub(crate) struct ContextRow {
    pub id: String,
    /// A [`Context`] as JSON.
    pub context: Arc<str>,
    /// The types of the values of a typed input's record.
    pub tags: Option<String>,
    /// The `_skippr_loaded_at` of the commit that has read the record.
    pub read_at: Option<i64>,
    /// The letter has landed from a file of corrections, which may be given again.
    pub has_landed: bool,
}

pub(crate) fn to_batch(rows: &[ContextRow]) -> Result<RecordBatch, ArrowError> {
    let is_new = |at: usize| at == 0 || rows[at].context != rows[at - 1].context;
    let contexts = (0..rows.len()).map(|at| is_new(at).then(|| &*rows[at].context));
    let arrays: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.id))),
        Arc::new(StringArray::from_iter(contexts)),
        Arc::new(StringArray::from_iter(rows.iter().map(|row| row.tags.as_deref()))),
        Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.read_at))),
        Arc::new(BooleanArray::from_iter(rows.iter().map(|row| Some(row.has_landed)))),
    ];
    RecordBatch::try_new(columns().arrow.clone(), arrays)
}

/// Appends the next batch of a segment to its earlier rows.
pub(crate) fn append(batch: &RecordBatch, rows: &mut Vec<ContextRow>) {
    let [ids, contexts, tags] =
        ["id", "context", "tags"].map(|name| batch[name].as_string::<i32>());
    let times = batch["read_at"].as_primitive::<Int64Type>();
    let rest = tags.iter().zip(times).zip(batch["has_landed"].as_boolean());
    for ((id, context), ((tags, read_at), has_landed)) in ids.iter().zip(contexts).zip(rest) {
        let above = rows.last().map(|row| row.context.clone()).unwrap_or_default();
        rows.push(ContextRow {
            id: id.unwrap_or_default().into(),
            context: context.filter(|text| *text != &*above).map_or(above, Into::into),
            tags: tags.map(Into::into),
            read_at,
            has_landed: has_landed.unwrap_or(false),
        });
    }
}
