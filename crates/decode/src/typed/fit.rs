//! Arranges typed columns as the columns of their table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, MapArray, RecordBatch, StructArray, new_null_array};
use arrow_schema::Fields;
use skippr_columnar::arrow::{self, Columns};
use skippr_columnar::cast;
use skippr_schema::{Field, Key, Type};

use super::{TypedColumns, TypedNode, Values};
use crate::build::Constants;
use crate::options::Limits;
use crate::shred::{NodeId, ROOT};

impl TypedColumns {
    /// The rows under `columns`. `None` unless every value lands in the column of its own field,
    /// which is then just what printing and decoding them would give.
    pub fn fit(&self, columns: &Columns, limits: &Limits) -> Option<RecordBatch> {
        let mut arrays = self.members(ROOT, &columns.stored.fields, columns.arrow.fields())?;
        if let Some(constants) = &self.constants {
            let constants = Constants::build(constants, columns, false, limits).ok()?;
            constants.refusal.is_none().then(|| constants.fill(&mut arrays, self.rows()))?.ok()?;
        }
        let rows = RecordBatch::try_new(columns.arrow.clone(), arrays).ok()?;
        let is_whole = |name: &String| {
            rows.column_by_name(name).is_some_and(|column| column.logical_null_count() == 0)
        };
        columns.required.iter().all(is_whole).then_some(rows)
    }

    fn members(&self, id: NodeId, fields: &[Field], targets: &Fields) -> Option<Vec<ArrayRef>> {
        let own_fields =
            fields.iter().enumerate().filter(|(_, field)| field.displaced_by.is_empty());
        let by_key: HashMap<&Key, usize> = own_fields
            .flat_map(|(index, field)| field.keys.iter().map(move |key| (key, index)))
            .collect();
        let mut arrays = vec![None; fields.len()];
        for &member in
            self.nodes[id].members.iter().filter(|&&member| self.nodes[member].valid() > 0)
        {
            let index = *by_key.get(&self.nodes[member].key)?;
            arrays[index].replace(self.array(member, &fields[index].ty)?).is_none().then_some(())?;
        }
        let nulls = |index: usize| new_null_array(targets[index].data_type(), self.nodes[id].len);
        Some(
            arrays
                .into_iter()
                .enumerate()
                .map(|(index, array)| array.unwrap_or_else(|| nulls(index)))
                .collect(),
        )
    }

    fn array(&self, id: NodeId, ty: &Type) -> Option<ArrayRef> {
        let node @ TypedNode { nulls, items, map_keys, .. } = &self.nodes[id];
        Some(match (&node.values, ty) {
            _ if node.valid() == 0 => new_null_array(&arrow::data_type(ty), node.len),
            (Values::Scalar(found, array), _) if found == ty => array.clone(),
            (Values::Scalar(_, array), _) => cast::between_numbers(array, ty)?,
            (Values::Struct, Type::Struct(fields)) => {
                let targets = arrow::fields(fields);
                let children = self.members(id, fields, &targets)?;
                Arc::new(StructArray::try_new(targets, children, nulls.clone()).ok()?)
            }
            (Values::List(offsets), Type::Array(item)) => {
                let (field, items) = (arrow::element(item), self.array((*items)?, item)?);
                Arc::new(ListArray::try_new(field, offsets.clone(), items, nulls.clone()).ok()?)
            }
            (Values::Map(offsets), Type::Map(key, value)) => {
                let fields = arrow::entry_fields(key, value);
                let children = vec![self.array((*map_keys)?, key)?, self.array((*items)?, value)?];
                let entries = StructArray::try_new(fields.clone(), children, None).ok()?;
                let (field, offsets) = (arrow::entries(fields), offsets.clone());
                Arc::new(MapArray::try_new(field, offsets, entries, nulls.clone(), false).ok()?)
            }
            _ => return None,
        })
    }
}
