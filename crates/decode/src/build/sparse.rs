//! Builds a column that few records have from its values alone, and then spreads them out.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, StringArray, make_array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::ArrowError;
use skippr_schema::{Field, Type};

use super::Builder;
use crate::cell::Cell;
use crate::shred::NodeId;

/// At most one record in this many has the field.
const SPARSITY: usize = 6;

impl Builder<'_> {
    /// `None` if the column is not of that kind, or some of its `cells` do not go to it.
    pub(super) fn sparse_array(
        &mut self,
        field: &Field,
        cells: &[Cell],
        parents: &[Cell],
        sources: &[NodeId],
    ) -> Result<Option<ArrayRef>, ArrowError> {
        let is_simple = matches!(
            field.ty,
            Type::String
                | Type::Boolean
                | Type::Long
                | Type::Double
                | Type::Date
                | Type::Timestamp
                | Type::TimestampNtz
        );
        if !is_simple
            || cells.len() * SPARSITY > parents.len()
            || !self.misfits(&field.ty, field, cells, sources).is_empty()
        {
            return Ok(None);
        }
        // Absent parents are out of order, so a search may miss. It cannot find the wrong one.
        let place = |cell: &Cell| {
            parents
                .partition_point(|parent| parent.start <= cell.start)
                .checked_sub(1)
                .filter(|&at| parents[at].contains(cell.start))
        };
        let Some(places) = cells.iter().map(place).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        spread(&self.array(field, None, cells, sources)?, &places, parents.len()).map(Some)
    }
}

fn spread(dense: &ArrayRef, places: &[usize], length: usize) -> Result<ArrayRef, ArrowError> {
    let bits = |is_set: &dyn Fn(usize) -> bool| -> BooleanBuffer {
        let mut bits = BooleanBufferBuilder::new(length);
        bits.append_n(length, false);
        places.iter().enumerate().for_each(|(at, &place)| bits.set_bit(place, is_set(at)));
        bits.finish()
    };
    let nulls = Some(NullBuffer::new(bits(&|at| dense.is_valid(at))));
    if let Some(flags) = dense.as_boolean_opt() {
        return Ok(Arc::new(BooleanArray::new(bits(&|at| flags.value(at)), nulls)));
    }
    if let Some(texts) = dense.as_string_opt::<i32>() {
        let mut offsets = Vec::with_capacity(length + 1);
        for (&place, &start) in places.iter().chain([&length]).zip(texts.value_offsets()) {
            offsets.resize(place + 1, start);
        }
        return Ok(Arc::new(StringArray::try_new(
            OffsetBuffer::new(offsets.into()),
            texts.values().clone(),
            nulls,
        )?));
    }
    let (data, width) = (dense.to_data(), dense.data_type().primitive_width().unwrap_or(1));
    let mut values = MutableBuffer::from_len_zeroed(length * width);
    for (&place, value) in places.iter().zip(data.buffers()[0].chunks_exact(width)) {
        values[place * width..][..width].copy_from_slice(value);
    }
    data.into_builder()
        .len(length)
        .buffers(vec![values.into()])
        .nulls(nulls)
        .build()
        .map(make_array)
}
