//! What is compared of one namespace, and how its rows are hashed and named.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use serde_json::Value;
use skippr_columnar::arrow;
use skippr_columnar::print::Printer;
use skippr_connector::{Deletes, WriteMode, lineage};
use skippr_error::{Error, Result};
use skippr_schema::{Field, Type};
use skippr_wal::{Namespace, QueueId, TableQueue};
use xxhash_rust::xxh3::xxh3_64;

use super::values::{ComparedColumn, mix, push_order};
use crate::exposure::is_hash;
use crate::pipeline::Pipeline;

/// Starts the name of each column that we add ourselves, and of no field of the source.
const OUR_PREFIX: &str = "_skippr_";
/// A row that has no key is named by this many of its columns.
const LABEL_COLUMNS: usize = 3;
const LABEL_LETTERS: usize = 100;

pub(super) struct Table<'a> {
    pub name: &'a str,
    pub saved: &'a Namespace,
    /// Of the sink that is compared.
    pub id: QueueId,
    pub queue: &'a TableQueue,
    pub mode: WriteMode,
    pub columns: Vec<ComparedColumn>,
    /// Indices into `columns`. With none, the table is a multiset of rows.
    key: Vec<usize>,
    /// The source no longer has these, so their values in the sink do not count.
    pub lost_columns: Vec<&'a str>,
    /// The source has values for these, and the saved schema lacks them.
    new_columns: Mutex<BTreeSet<String>>,
    /// The columns that name a row, each with whether only a hash of it may be shown.
    label: Vec<(String, bool)>,
    /// Each with whether it is compared letter by letter.
    order_by: Vec<(String, bool)>,
}

/// A batch's hashes.
pub(super) struct Digests {
    pub keys: Vec<u64>,
    pub rows: Vec<u64>,
    /// As [`Table::columns`], and then one for all new columns.
    pub columns: Vec<Vec<u64>>,
}

impl<'a> Table<'a> {
    /// `source_columns` are those that a database has now.
    pub fn new(
        pipeline: &Pipeline,
        name: &'a str,
        saved: &'a Namespace,
        (id, queue): (QueueId, &'a TableQueue),
        source_columns: Option<&Vec<Field>>,
    ) -> Result<Self> {
        pipeline.open_gap(&id, queue).map_or(Ok(()), Err)?;
        let is_lost = |field: &&Field| {
            let name = field.sibling_of.as_ref().unwrap_or(&field.name);
            let saved_field =
                saved.schema.fields.iter().find(|other| other.name == *name).unwrap_or(field);
            // Two fields may have asked for one name, so only their keys tell which has gone.
            let feeds_it =
                |column: &Field| match saved_field.keys.is_empty() || column.keys.is_empty() {
                    true => column.name == *name,
                    false => saved_field
                        .keys
                        .iter()
                        .any(|key| column.keys.iter().any(|it| it.text == key.text)),
                };
            // Only rows show the columns that a JSON column is flattened into.
            let is_flattened = saved_field.keys.iter().any(|key| key.text.contains('.'));
            source_columns.is_some_and(|columns| !columns.iter().any(feeds_it)) && !is_flattened
        };
        let is_data =
            |field: &&Field| field.ty != Type::Null && !field.name.starts_with(OUR_PREFIX);
        let (lost, fields): (Vec<_>, Vec<_>) =
            saved.schema.fields.iter().filter(is_data).partition(is_lost);
        let mode = pipeline.modes.of(name);
        let (key_names, order_by) = match &mode {
            WriteMode::Merge { primary_key, order_by, .. } => (&primary_key[..], &order_by[..]),
            _ => (&[][..], &[][..]),
        };
        let index_of = |name: &String| fields.iter().position(|field| field.name == *name);
        let key: Vec<usize> = key_names.iter().filter_map(index_of).collect();
        if matches!(mode, WriteMode::Merge { .. })
            && (key.is_empty() || key.len() < key_names.len())
        {
            return Err(Error::config(format!("the key of {name} is not known"))
                .cause("the source has none, or no sync has loaded its columns")
                .fix(format!("run `skipprd sync -p {} --once`, which says more", pipeline.name)));
        }
        let respelled = respelled_columns(pipeline, name, (&id, queue), &fields)?;
        let column = |field: &&Field| ComparedColumn {
            field: arrow::field(&field.name, &field.ty),
            is_respelled: respelled.contains(&field.name),
            seed: xxh3_64(field.name.as_bytes()),
        };
        let names = fields.iter().map(|field| field.name.clone());
        let label: Vec<String> =
            if key.is_empty() { names.take(LABEL_COLUMNS).collect() } else { key_names.to_vec() };
        let transform = pipeline.transforms.of(name);
        let with_privacy = |column: String| {
            let is_private = transform.rules.conceals() && transform.sets_values_within(&column);
            (column, is_private)
        };
        let pins = pipeline.pins(name);
        let is_pinned_text = |column: &String| {
            let field = index_of(column).map(|index| fields[index]);
            field.is_some_and(|field| {
                field.ty == Type::String && pins.iter().any(|pin| pin.names(column, field))
            })
        };
        Ok(Self {
            name,
            saved,
            id,
            queue,
            columns: fields.iter().map(column).collect(),
            key,
            lost_columns: lost.iter().map(|field| &*field.name).collect(),
            new_columns: Mutex::default(),
            label: label.into_iter().map(with_privacy).collect(),
            order_by: order_by.iter().map(|name| (name.clone(), is_pinned_text(name))).collect(),
            mode,
        })
    }

    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    pub fn follows_deletes(&self) -> bool {
        matches!(self.mode, WriteMode::Merge { deletes, .. } if deletes != Deletes::Ignore)
    }

    pub fn failure(&self, cause: ArrowError) -> Error {
        Error::state(format!("cannot compare the rows of {}", self.name)).cause(cause)
    }

    /// Each `lane` gives hashes that are independent of the others'.
    pub fn digests(&self, batch: &RecordBatch, lane: u64) -> Result<Digests> {
        let count = batch.num_rows();
        let hashes = |column: &ComparedColumn| match batch.column_by_name(column.field.name()) {
            Some(array) => column.hashes(array, lane).map_err(|cause| self.failure(cause)),
            None => Ok(vec![0; count]),
        };
        let mut columns = self.columns.iter().map(hashes).collect::<Result<Vec<_>>>()?;
        columns.push(self.hashes_of_new_columns(batch));
        let sum = |columns: &mut dyn Iterator<Item = &Vec<u64>>| {
            let mut sums = vec![1_u64; count];
            for hashes in columns {
                sums.iter_mut().zip(hashes).for_each(|(sum, hash)| *sum = sum.wrapping_add(*hash));
            }
            sums.into_iter().map(mix).collect::<Vec<_>>()
        };
        let rows = sum(&mut columns.iter());
        let keys = match self.has_key() {
            true => sum(&mut self.key.iter().map(|&index| &columns[index])),
            false => rows.clone(),
        };
        Ok(Digests { keys, rows, columns })
    }

    /// The sink has no value in these, so it only matters whether a row has any.
    fn hashes_of_new_columns(&self, batch: &RecordBatch) -> Vec<u64> {
        let mut hashes = vec![0; batch.num_rows()];
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let name = field.name();
            let is_saved = |saved: &Field| saved.name == *name && saved.ty != Type::Null;
            if array.logical_null_count() < array.len()
                && !name.starts_with(OUR_PREFIX)
                && !self.saved.schema.fields.iter().any(is_saved)
            {
                self.new_columns
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .insert(name.clone());
                let nulls = array.logical_nulls();
                for (row, hash) in hashes.iter_mut().enumerate() {
                    *hash |= u64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
                }
            }
        }
        hashes
    }

    /// The names that an index into [`Digests::columns`] stands for.
    pub fn names_of_column(&self, index: usize) -> Vec<String> {
        let new = || self.new_columns.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match self.columns.get(index) {
            Some(column) => vec![column.field.name().clone()],
            None => new().into_iter().collect(),
        }
    }

    /// Prints what names and orders the rows of `batch`.
    pub fn labels<'b>(&self, batch: &'b RecordBatch) -> Result<Labels<'b>> {
        let printer = |name: &str| {
            let (index, field) = batch.schema_ref().column_with_name(name)?;
            Some(Printer::new(field, batch.column(index)).map_err(|cause| self.failure(cause)))
        };
        let printers = |columns: &[(String, bool)]| {
            let with_flag = |(name, flag): &(String, bool)| Ok((printer(name).transpose()?, *flag));
            columns.iter().map(with_flag).collect::<Result<Vec<_>>>()
        };
        Ok(Labels {
            label: printers(&self.label)?,
            order: printers(&self.order_by)?,
            lineage: printer(lineage::SOURCE).transpose()?,
        })
    }

    /// The columns and values of what [`Labels::push_label`] has written, and the input if it has one.
    pub fn read_label(&self, label: &[u8]) -> (serde_json::Map<String, Value>, Option<String>) {
        let mut values: Vec<Box<serde_json::value::RawValue>> =
            serde_json::from_slice(label).unwrap_or_default();
        let input = values.split_off(self.label.len().min(values.len())).pop();
        // A double would round a decimal, so any number that is not whole stays text.
        let value = |raw: Box<serde_json::value::RawValue>| match serde_json::from_str(raw.get()) {
            Ok(Value::Number(number)) if number.is_f64() => raw.get().into(),
            parsed => parsed.unwrap_or_else(|_| raw.get().into()),
        };
        let names = self.label.iter().map(|(name, _)| name.clone());
        let key = names.zip(values.into_iter().map(value)).collect();
        (key, input.and_then(|raw| serde_json::from_str(raw.get()).ok()))
    }
}

pub(super) struct Labels<'b> {
    label: Vec<(Option<Printer<'b>>, bool)>,
    order: Vec<(Option<Printer<'b>>, bool)>,
    lineage: Option<Printer<'b>>,
}

impl Labels<'_> {
    /// Appends a JSON array. Rows may have landed before their column became private, so it shows
    /// only the hashes of such a column.
    pub fn push_label(&self, row: usize, out: &mut Vec<u8>) {
        out.push(b'[');
        for (printer, is_private) in &self.label {
            let start = out.len();
            match printer {
                Some(printer) if *is_private && !is_hash(&printer.string(row)) => {
                    out.extend(b"\"(private)\"")
                }
                Some(printer) => printer.json(row, out),
                None => out.extend(b"null"),
            }
            if let Some(printer) = printer.as_ref().filter(|_| out.len() - start > LABEL_LETTERS) {
                let cut: String = printer.string(row).chars().take(LABEL_LETTERS).collect();
                out.splice(start.., Value::from(cut + "…").to_string().into_bytes());
            }
            out.push(b',');
        }
        self.lineage.iter().for_each(|input| input.json(row, out));
        skippr_columnar::print::close(b']', out);
    }

    pub fn push_order(&self, row: usize, out: &mut Vec<u8>) {
        for (printer, by_letter) in &self.order {
            match printer {
                Some(printer) => push_order(printer, row, *by_letter, out),
                None => out.push(0),
            }
        }
    }
}

/// The text fields for which the user has made a column of another type.
fn respelled_columns(
    pipeline: &Pipeline,
    name: &str,
    (id, queue): (&QueueId, &TableQueue),
    fields: &[&Field],
) -> Result<Vec<String>> {
    let has_user_columns = queue.sink.user_columns.as_ref().is_some_and(|all| !all.is_empty());
    let Some(sink) = pipeline.sink_of(id).filter(|_| has_user_columns) else {
        return Ok(Vec::new());
    };
    // A sink names the columns of text only among fields that are none.
    let texts = fields.iter().filter(|field| field.ty == Type::String);
    let probes: Vec<Field> = texts.map(|field| Field::new(&field.name, Type::Long)).collect();
    let plain = sink.text_columns(pipeline.table_of(name), &probes.iter().collect::<Vec<_>>())?;
    Ok(probes.into_iter().map(|field| field.name).filter(|name| !plain.contains(name)).collect())
}
