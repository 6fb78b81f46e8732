//! A typed chunk as a tree of columns, which has the same form as a shred's tree of nodes.

use std::collections::HashSet;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Fields};
use skippr_schema::names::stem;
use skippr_schema::{Key, MAX_TYPE_DEPTH, Type};

use super::cast;
use crate::avro;
use crate::chunk::{Chunk, Layout};
use crate::options::Limits;
use crate::shred::{NodeId, ROOT, Shred};

pub struct TypedColumns {
    /// The root is a struct, whose members are the top-level columns.
    pub nodes: Vec<TypedNode>,
    /// As [`Shred::constants`].
    pub constants: Option<Shred>,
    /// False if other rows of the same input might not be cast, and so call for other types.
    pub(super) has_sure_types: bool,
}

/// One field, or the items or keys of one.
pub struct TypedNode {
    pub key: Key,
    pub values: Values,
    pub len: usize,
    /// Null where the value is, or a struct around it.
    pub nulls: Option<NullBuffer>,
    pub members: Vec<NodeId>,
    /// The elements of its lists, and the values of its maps.
    pub items: Option<NodeId>,
    pub map_keys: Option<NodeId>,
}

pub enum Values {
    /// Its input gives it no type.
    Null,
    /// The array is of the Arrow type that we store this type as.
    Scalar(Type, ArrayRef),
    Struct,
    List(OffsetBuffer<i32>),
    Map(OffsetBuffer<i32>),
}

impl TypedNode {
    pub fn new(key: Key, values: Values, len: usize, nulls: Option<NullBuffer>) -> Self {
        Self { key, values, len, nulls, members: Vec::new(), items: None, map_keys: None }
    }

    /// How many of its values are not null.
    pub fn valid(&self) -> usize {
        match self.values {
            Values::Null => 0,
            _ => self.len - self.nulls.as_ref().map_or(0, NullBuffer::null_count),
        }
    }
}

impl TypedColumns {
    /// `None` if the chunk is not typed, has no rows, or must be printed for a look at each value.
    pub fn of(chunk: &Chunk, limits: &Limits) -> Option<Self> {
        // The limit is on a record's text, which can be several times the size.
        (chunk.bytes() <= limits.record_bytes as u64 / 8).then_some(())?;
        let batch = match &chunk.layout {
            Layout::Batch { rows, .. } => rows.clone(),
            Layout::Avro { schema, rows, .. } => {
                avro::to_batch(schema, &chunk.text, *rows, limits)?
            }
            _ => return None,
        };
        (batch.num_rows() > 0).then_some(())?;
        let root = TypedNode::new(Key::new(""), Values::Struct, batch.num_rows(), None);
        let mut columns = Self { nodes: vec![root], constants: None, has_sure_types: true };
        columns.add_members(ROOT, batch.schema_ref().fields(), batch.columns(), 1, limits)?;
        Some(columns)
    }

    pub fn rows(&self) -> usize {
        self.nodes[ROOT].len
    }

    /// Whether any other rows of this input would give the same types, whatever their values.
    pub fn has_sure_types(&self) -> bool {
        self.has_sure_types
    }

    /// Whether two top-level fields give one name, as they may once they are flattened.
    pub fn has_namesakes(&self) -> bool {
        let (members, mut names) = (self.nodes[ROOT].members.iter(), HashSet::new());
        !members.map(|&member| stem(&self.nodes[member].key.text)).all(|name| names.insert(name))
    }

    fn add_members(
        &mut self,
        parent: NodeId,
        fields: &Fields,
        arrays: &[ArrayRef],
        depth: usize,
        limits: &Limits,
    ) -> Option<()> {
        // Fields that give one name share a column or not by the rows in which they meet.
        let names: HashSet<String> = fields.iter().map(|field| stem(field.name())).collect();
        (names.len() == fields.len() && (1..=limits.columns).contains(&names.len()))
            .then_some(())?;
        let outer = self.nodes[parent].nulls.clone();
        for (field, array) in fields.iter().zip(arrays) {
            let member = self.add(field, array, outer.as_ref(), depth, limits)?;
            self.nodes[member].key = Key::new(field.name());
            self.nodes[parent].members.push(member);
        }
        Some(())
    }

    /// `outer` are the nulls of the struct that the field is a member of.
    fn add(
        &mut self,
        field: &Field,
        array: &ArrayRef,
        outer: Option<&NullBuffer>,
        depth: usize,
        limits: &Limits,
    ) -> Option<NodeId> {
        if let Some(words) = array.as_any_dictionary_opt() {
            let plain = arrow_select::take::take(words.values(), words.keys(), None).ok()?;
            return self.add(field, &plain, outer, depth, limits);
        }
        let levels_left = limits.depth.min(MAX_TYPE_DEPTH - 1).saturating_sub(depth);
        (levels_left > 0 || !array.data_type().is_nested()).then_some(())?;
        let nulls = NullBuffer::union(outer, array.nulls()).filter(|nulls| nulls.null_count() > 0);
        let (id, depth) = (self.nodes.len(), depth + 1);
        self.nodes.push(TypedNode::new(Key::new(""), Values::Null, array.len(), nulls.clone()));
        self.nodes[id].values = match array.data_type() {
            DataType::Null => Values::Null,
            DataType::Struct(fields) => {
                self.add_members(id, fields, array.as_struct().columns(), depth, limits)?;
                Values::Struct
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let (offsets, items) = cast::list_parts(array)?;
                self.nodes[id].items = Some(self.add(item, &items, None, depth, limits)?);
                Values::List(offsets)
            }
            DataType::Map(..) => {
                let (offsets, entries) = cast::list_parts(array)?;
                let (fields, arrays) =
                    (entries.as_struct().fields(), entries.as_struct().columns());
                let keys = self.add(&fields[0], &arrays[0], None, depth, limits)?;
                let TypedNode { values: Values::Scalar(..), nulls: None, .. } = self.nodes[keys]
                else {
                    return None;
                };
                self.nodes[id].map_keys = Some(keys);
                self.nodes[id].items = Some(self.add(&fields[1], &arrays[1], None, depth, limits)?);
                Values::Map(offsets)
            }
            _ => {
                self.has_sure_types &= cast::is_sure(field, array.data_type());
                let (ty, stored) =
                    cast::to_stored(field, &cast::with_nulls(array, nulls)?, levels_left)?;
                Values::Scalar(ty, stored)
            }
        };
        Some(id)
    }
}
