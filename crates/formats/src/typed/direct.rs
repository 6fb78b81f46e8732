//! Batches that a source hands over. Where their types are the columns', no value is printed.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Time64MicrosecondType};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, make_array, new_null_array};
use arrow_schema::{ArrowError, DataType, Field};
use skippr_schema::Key;

use crate::arrow::{ANY_SCALE, Columns, is_json, is_uuid};
use crate::chunk::{Chunk, Layout};
use crate::json;
use crate::options::Limits;
use crate::output::Printer;

const CHUNK_BYTES: usize = 1 << 20;
const MICROS_PER_DAY: i64 = 86_400_000_000;

fn bytes_of(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|own| own.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

impl Chunk {
    /// `earlier` is the count of the rows before these. Each chunk's text is the sample alone.
    pub fn of_batch(batch: &RecordBatch, earlier: u64) -> Result<Vec<Chunk>, ArrowError> {
        let (mut sample, count) = (Vec::new(), batch.num_rows());
        Printer::of_rows(&RecordBatch::new_empty(batch.schema()))?.sample(&mut sample);
        sample.push(b'\n');
        let row_bytes = bytes_of(batch) / count.max(1) + 1;
        let step = (CHUNK_BYTES / row_bytes).max(1);
        let chunk = |start: usize| {
            let rows = batch.slice(start, step.min(count - start));
            let layout = Layout::Batch { bytes: rows.num_rows() * row_bytes, rows };
            Chunk::new(sample.clone(), 0, earlier + start as u64, layout)
        };
        Ok((0..count.max(1)).step_by(step).map(chunk).collect())
    }

    pub fn is_batch(&self) -> bool {
        matches!(self.layout, Layout::Batch { .. })
    }

    /// Turns a batch into the tagged lines that any typed input becomes.
    pub fn print(&mut self) -> Result<(), ArrowError> {
        if let Layout::Batch { rows, .. } = &self.layout {
            let printer = Printer::of_rows(rows)?;
            for at in 0..rows.num_rows() {
                printer.tagged(at, &mut self.text);
                self.text.push(b'\n');
            }
            drop(printer);
            self.layout = Layout::Typed;
        }
        Ok(())
    }

    /// The batch under `columns`, if printing and parsing it would give just that.
    pub fn adopted(&self, columns: &Columns, limits: &Limits) -> Option<RecordBatch> {
        let Layout::Batch { rows, bytes } = &self.layout else { return None };
        // Text can be several times the size.
        (*bytes <= limits.record_bytes / 8).then_some(())?;
        let (fields, targets) = (&columns.stored.fields, columns.arrow.fields());
        let mut arrays: Vec<Option<ArrayRef>> = vec![None; fields.len()];
        for (source, array) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            let key = Key::new(source.name());
            let at = fields
                .iter()
                .position(|own| own.keys.contains(&key) && own.displaced_by.is_empty())?;
            arrays[at]
                .replace(converted(source, array, &targets[at], limits)?)
                .is_none()
                .then_some(())?;
        }
        let or_nulls = |(array, target): (Option<ArrayRef>, &Arc<Field>)| {
            array.unwrap_or_else(|| new_null_array(target.data_type(), rows.num_rows()))
        };
        let rows = RecordBatch::try_new(
            columns.arrow.clone(),
            arrays.into_iter().zip(targets).map(or_nulls).collect(),
        )
        .ok()?;
        let is_whole =
            |name: &String| rows.column_by_name(name).is_some_and(|own| own.null_count() == 0);
        columns.required.iter().all(is_whole).then_some(rows)
    }
}

fn converted(
    source: &Field,
    array: &ArrayRef,
    target: &Field,
    limits: &Limits,
) -> Option<ArrayRef> {
    use DataType::*;
    (is_json(source) == is_json(target)
        && !source.metadata().contains_key(ANY_SCALE)
        && is_uuid(source) == is_uuid(target))
    .then_some(())?;
    match (array.data_type(), target.data_type()) {
        (Utf8, Utf8) if is_json(target) => minified(array.as_string(), limits),
        _ if is_json(target) => None,
        (LargeUtf8, Utf8) => {
            Some(Arc::new(array.as_string::<i64>().iter().collect::<StringArray>()))
        }
        (Utf8View, Utf8) => Some(Arc::new(array.as_string_view().iter().collect::<StringArray>())),
        (Timestamp(unit, Some(_)), wanted @ Timestamp(own, Some(_))) if unit == own => {
            array.to_data().into_builder().data_type(wanted.clone()).build().ok().map(make_array)
        }
        (found, wanted) if found != wanted || found.is_nested() => None,
        (&Decimal128(precision, _), _) => array
            .as_primitive::<Decimal128Type>()
            .validate_decimal_precision(precision)
            .ok()
            .map(|()| array.clone()),
        (Time64(_), _) => {
            let mut times = array.as_primitive_opt::<Time64MicrosecondType>()?.iter().flatten();
            times.all(|time| (0..MICROS_PER_DAY).contains(&time)).then(|| array.clone())
        }
        _ => Some(array.clone()),
    }
}

fn minified(texts: &StringArray, limits: &Limits) -> Option<ArrayRef> {
    let mut out = arrow_array::builder::StringBuilder::with_capacity(texts.len(), 0);
    for text in texts {
        match text.map(str::as_bytes) {
            Some(text)
                if !json::is_valid(text, limits.depth.saturating_sub(1))
                    || text.trim_ascii() == b"null" =>
            {
                return None;
            }
            Some(text) => out.append_value(str::from_utf8(&json::minified(text)).ok()?),
            None => out.append_null(),
        }
    }
    Some(Arc::new(out.finish()))
}
