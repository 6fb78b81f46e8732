//! Fields that have one value in all rows of a chunk. They are built once, as a row of their own.

use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_schema::ArrowError;
use skippr_columnar::arrow::Columns;

use super::Builder;
use crate::options::Limits;
use crate::reject::Reason;
use crate::shred::{ROOT, Shred};

pub(crate) struct Constants {
    /// One for each top-level column, with one slot.
    arrays: Vec<ArrayRef>,
    /// Why no row can land, if a value has no column.
    pub refusal: Option<Reason>,
    pub has_made_do: bool,
}

impl Constants {
    pub fn build(
        shred: &Shred,
        columns: &Columns,
        contract: bool,
        limits: &Limits,
    ) -> Result<Self, ArrowError> {
        let mut builder = Builder::new(&[], shred, columns, contract, limits);
        builder.refuse_unknown_keys(&columns.stored.fields);
        let arrays = builder.columns_of(shred, &shred.nodes[ROOT].cells)?;
        let refusal = builder.refusals.into_iter().next().map(|(_, reason)| reason);
        Ok(Self { arrays, refusal, has_made_do: builder.has_made_do })
    }

    /// Puts each value in all `rows` of its column.
    pub fn fill(&self, columns: &mut [ArrayRef], rows: usize) -> Result<(), ArrowError> {
        let zeros = UInt32Array::from_value(0, rows);
        for (column, value) in columns.iter_mut().zip(&self.arrays) {
            if value.logical_null_count() == 0 {
                *column = arrow_select::take::take(value, &zeros, None)?;
            }
        }
        Ok(())
    }
}
