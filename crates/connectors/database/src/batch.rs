//! Rows on their way from a wire protocol to Arrow.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, UnionArray,
    make_array,
};
use arrow_buffer::{Buffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, UnionFields, UnionMode};
use skippr_columnar::arrow::{ANY_SCALE, field};
use skippr_error::{Error, Result};
use skippr_schema::Type;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// The column is text that holds decimals, for which the server gives no precision or scale.
    pub has_any_scale: bool,
}

impl Column {
    pub fn new(name: &str, ty: Type) -> Self {
        Self { name: name.into(), ty, has_any_scale: false }
    }

    fn field(&self) -> FieldRef {
        let field = field(&self.name, &self.ty);
        match self.has_any_scale {
            true => Arc::new(
                field.as_ref().clone().with_metadata([(ANY_SCALE.into(), String::new())].into()),
            ),
            false => field,
        }
    }
}

pub struct Batch {
    pub columns: Arc<[Column]>,
    pub rows: RecordBatch,
    /// For each column, as text, the values that its type cannot hold, such as `infinity`. They are
    /// null in `rows`.
    pub misfits: Vec<Option<StringArray>>,
    pub warnings: Vec<String>,
}

impl Batch {
    pub fn empty(columns: Vec<Column>) -> Result<Self> {
        Builder::new(columns).finish()
    }

    /// Only the columns at `places`.
    pub(crate) fn project(&self, places: &[usize]) -> Result<Self> {
        Ok(Self {
            columns: places.iter().map(|&at| self.columns[at].clone()).collect(),
            rows: self.rows.project(places).map_err(garbled)?,
            misfits: places.iter().map(|&at| self.misfits[at].clone()).collect(),
            warnings: self.warnings.clone(),
        })
    }

    /// A misfit counts as a value.
    pub(crate) fn has_value(&self, column: usize, row: usize) -> bool {
        self.rows.column(column).is_valid(row)
            || self.misfits[column].as_ref().is_some_and(|texts| texts.is_valid(row))
    }

    /// The rows with their misfits put back, so that the usual schema rules can find a column for
    /// those values.
    pub(crate) fn whole(&self) -> Result<RecordBatch> {
        let (mut fields, mut arrays) =
            (self.rows.schema_ref().fields().to_vec(), self.rows.columns().to_vec());
        for (at, texts) in
            self.misfits.iter().enumerate().filter_map(|(at, misfit)| Some((at, misfit.as_ref()?)))
        {
            let branches = [fields[at].clone(), Arc::new(Field::new("text", DataType::Utf8, true))];
            let branches = UnionFields::try_new([0, 1], branches).map_err(garbled)?;
            let choices = (0..texts.len()).map(|row| i8::from(texts.is_valid(row))).collect();
            let union = UnionArray::try_new(
                branches.clone(),
                choices,
                None,
                vec![arrays[at].clone(), Arc::new(texts.clone())],
            );
            arrays[at] = Arc::new(union.map_err(garbled)?);
            fields[at] = Arc::new(Field::new(
                fields[at].name(),
                DataType::Union(branches, UnionMode::Sparse),
                true,
            ));
        }
        batch(fields, arrays, self.rows.num_rows())
    }
}

fn garbled(cause: ArrowError) -> Error {
    Error::data("the server's rows cannot be read").cause(cause).fix("cast unusual columns to text")
}

fn batch(fields: Vec<FieldRef>, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(Arc::new(arrow_schema::Schema::new(fields)), arrays, &options)
        .map_err(garbled)
}

/// One column's values, laid out as Arrow has them.
pub struct Values {
    pub bytes: Vec<u8>,
    /// Bytes per value. Zero for text and binary, which have offsets.
    width: usize,
    ends: Vec<i32>,
    nulls: NullBufferBuilder,
    misfits: Vec<(usize, String)>,
    /// Some bytes were not valid in the column's encoding.
    pub has_lost_text: bool,
}

impl Values {
    fn new(column: &Column) -> Self {
        let width = match column.ty {
            Type::Boolean => 1,
            Type::Uuid => 16,
            _ => column.field().data_type().primitive_width().unwrap_or(0),
        };
        let (bytes, nulls) =
            (Vec::with_capacity(width.max(8) * 1024), NullBufferBuilder::new(BATCH_ROWS));
        Self { bytes, width, ends: vec![0], nulls, misfits: Vec::new(), has_lost_text: false }
    }

    /// Adds a fixed-width value, in native byte order.
    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self, bytes: [u8; N]) {
        self.bytes.extend_from_slice(&bytes);
        self.nulls.append_non_null();
    }

    /// Ends a text or binary value with these bytes.
    #[inline(always)]
    pub fn varying(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len() as i32);
        self.nulls.append_non_null();
    }

    pub fn null(&mut self) {
        match self.width {
            0 => self.ends.push(self.bytes.len() as i32),
            width => self.bytes.resize(self.bytes.len() + width, 0),
        }
        self.nulls.append_null();
    }

    pub fn misfit(&mut self, text: impl Into<String>) {
        self.misfits.push((self.nulls.len(), text.into()));
        self.null();
    }

    fn finish(mut self, ty: &DataType) -> Result<(ArrayRef, Option<StringArray>), ArrowError> {
        let (count, nulls) = (self.nulls.len(), self.nulls.finish());
        let misfits = (!self.misfits.is_empty()).then(|| {
            let mut misfits = self.misfits.into_iter().peekable();
            (0..count)
                .map(|row| misfits.next_if(|misfit| misfit.0 == row).map(|misfit| misfit.1))
                .collect()
        });
        if *ty == DataType::Boolean {
            return Ok((
                Arc::new(BooleanArray::new(
                    self.bytes.iter().map(|&byte| byte != 0).collect(),
                    nulls,
                )),
                misfits,
            ));
        }
        let buffers = (self.width == 0)
            .then(|| Buffer::from_vec(self.ends))
            .into_iter()
            .chain([Buffer::from_vec(self.bytes)]);
        let data =
            ArrayData::builder(ty.clone()).len(count).nulls(nulls).buffers(buffers.collect());
        Ok((make_array(data.align_buffers(true).build()?), misfits))
    }
}

pub struct Builder {
    columns: Arc<[Column]>,
    pub values: Vec<Values>,
    rows: usize,
}

impl Builder {
    pub fn new(columns: Vec<Column>) -> Self {
        Self { values: columns.iter().map(Values::new).collect(), columns: columns.into(), rows: 0 }
    }

    /// Returns whether the batch is full.
    #[inline]
    pub fn end_row(&mut self) -> bool {
        self.rows += 1;
        self.rows >= BATCH_ROWS
            || self.values.iter().map(|builder| builder.bytes.len()).sum::<usize>() >= BATCH_BYTES
    }

    /// Returns the batch, and starts the next.
    pub fn finish(&mut self) -> Result<Batch> {
        let fields: Vec<FieldRef> = self.columns.iter().map(Column::field).collect();
        let values =
            std::mem::replace(&mut self.values, self.columns.iter().map(Values::new).collect());
        let lossy = values.iter().zip(&fields).filter(|(builder, _)| builder.has_lost_text);
        let warnings = lossy
            .map(|(_, field)| {
                format!(
                    "\"{}\" has bytes that are no text in its encoding; U+FFFD stands for them",
                    field.name()
                )
            })
            .collect();
        let finished = values
            .into_iter()
            .zip(&fields)
            .map(|(builder, field)| builder.finish(field.data_type()));
        let (arrays, misfits) =
            finished.collect::<Result<(Vec<_>, Vec<_>), _>>().map_err(garbled)?;
        Ok(Batch {
            columns: self.columns.clone(),
            rows: batch(fields, arrays, std::mem::take(&mut self.rows))?,
            misfits,
            warnings,
        })
    }
}
