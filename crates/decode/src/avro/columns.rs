//! Avro values as Arrow columns, for the schemas that have one type for each field.
//!
//! A type that refers to itself, or a union of several types, has no such columns. Nor has a value
//! that its type does not allow. Their chunks are printed instead.

use std::sync::Arc;

use arrow_array::builder::{BooleanBuilder, FixedSizeBinaryBuilder, NullBufferBuilder};
use arrow_array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, NullArray, RecordBatch, StringArray, StructArray, make_array,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{Field, FieldRef};
use skippr_columnar::arrow;
use skippr_schema::{MAX_TYPE_DEPTH, Tag, Type, fitting_types};

use super::AvroSchema;
use super::measure::take_bytes;
use super::schema::{Id, Meaning, Node, Scalar, Schema};
use super::values::{read_count, read_long};
use crate::options::Limits;

/// `bytes` hold `rows` values that have been measured.
pub(crate) fn to_batch(
    avro: &AvroSchema,
    mut bytes: &[u8],
    rows: usize,
    limits: &Limits,
) -> Option<RecordBatch> {
    let mut root = Column::new(&avro.schema, avro.schema.root, 0, &mut (limits.columns * 4))?;
    (0..rows).try_for_each(|_| root.read(&mut bytes))?;
    let (_, array) = root.finish("")?;
    let rows: &StructArray = array.as_any().downcast_ref()?;
    (rows.null_count() == 0).then(|| rows.into())
}

struct Column<'a> {
    /// Of a union: for each branch, whether it is the one that is not null.
    branches: Vec<bool>,
    nulls: NullBufferBuilder,
    values: Values<'a>,
}

enum Values<'a> {
    Null,
    Scalars(Type, &'a Scalar, Scalars),
    Record(Vec<(&'a str, Column<'a>)>),
    /// With the count of each list's items, and for a map its keys.
    List(Vec<usize>, Option<Bytes>, Box<Column<'a>>),
}

enum Scalars {
    Booleans(BooleanBuilder),
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Decimals(Vec<i128>),
    Uuids(FixedSizeBinaryBuilder),
    Bytes(Bytes),
}

#[derive(Default)]
struct Bytes {
    lengths: Vec<usize>,
    all: Vec<u8>,
}

impl Bytes {
    fn push(&mut self, value: &[u8]) {
        self.lengths.push(value.len());
        self.all.extend_from_slice(value);
    }

    fn into_strings(self, nulls: Option<NullBuffer>) -> Option<ArrayRef> {
        let offsets = OffsetBuffer::from_lengths(self.lengths);
        Some(Arc::new(StringArray::try_new(offsets, self.all.into(), nulls).ok()?))
    }
}

impl<'a> Column<'a> {
    /// `room` is how many more columns there may be. A type that is used twice doubles its own.
    fn new(schema: &'a Schema, mut id: Id, depth: usize, room: &mut usize) -> Option<Self> {
        *room = room.checked_sub(1).filter(|_| depth < MAX_TYPE_DEPTH)?;
        let mut branches = Vec::new();
        if let Node::Union(ids) = &schema.nodes[id] {
            branches = ids.iter().map(|&id| !matches!(schema.nodes[id], Node::Null)).collect();
            (branches.iter().filter(|&&has_value| has_value).count() == 1).then_some(())?;
            id = ids[branches.iter().position(|&has_value| has_value)?];
        }
        let mut inner = |id| Self::new(schema, id, depth + 1, room);
        let values = match &schema.nodes[id] {
            Node::Null => Values::Null,
            Node::Scalar(tag, scalar) => {
                Values::Scalars(tag.ty(), scalar, Scalars::new(&tag.ty(), scalar)?)
            }
            Node::Record(fields) => {
                let members = fields.iter().map(|field| Some((&*field.name, inner(field.id)?)));
                Values::Record(members.collect::<Option<_>>()?)
            }
            &Node::Array(items) => Values::List(Vec::new(), None, Box::new(inner(items)?)),
            &Node::Map(Tag::STRING, values) => {
                Values::List(Vec::new(), Some(Bytes::default()), Box::new(inner(values)?))
            }
            Node::Map(..) | Node::Union(_) => return None,
        };
        Some(Self { branches, nulls: NullBufferBuilder::new(0), values })
    }

    fn read(&mut self, input: &mut &[u8]) -> Option<()> {
        if !self.branches.is_empty() && !*self.branches.get(read_long(input).ok()? as usize)? {
            self.push_null();
            return Some(());
        }
        self.nulls.append_non_null();
        match &mut self.values {
            Values::Null => Some(()),
            Values::Scalars(_, scalar, values) => values.read(scalar, input),
            Values::Record(members) => {
                members.iter_mut().try_for_each(|(_, member)| member.read(input))
            }
            Values::List(lengths, keys, items) => {
                let before = items.nulls.len();
                while let count @ 1.. = read_count(input).ok()? {
                    for _ in 0..count {
                        if let Some(keys) = keys {
                            keys.push(take_bytes(input, None).ok()?);
                        }
                        items.read(input)?;
                    }
                }
                lengths.push(items.nulls.len() - before);
                Some(())
            }
        }
    }

    fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Null => {}
            Values::Scalars(.., values) => values.push_null(),
            Values::Record(members) => {
                members.iter_mut().for_each(|(_, member)| member.push_null())
            }
            Values::List(lengths, ..) => lengths.push(0),
        }
    }

    fn finish(mut self, name: &str) -> Option<(FieldRef, ArrayRef)> {
        let (rows, nulls) = (self.nulls.len(), self.nulls.finish());
        let array: ArrayRef = match self.values {
            Values::Null => Arc::new(NullArray::new(rows)),
            Values::Scalars(ty, scalar, values) => {
                return Some((arrow::field(name, &ty), values.finish(&ty, scalar, nulls)?));
            }
            Values::Record(members) => {
                let members = members.into_iter().map(|(name, member)| member.finish(name));
                let (fields, arrays): (Vec<_>, _) = members.collect::<Option<(_, _)>>()?;
                Arc::new(StructArray::try_new(fields.into(), arrays, nulls).ok()?)
            }
            Values::List(lengths, keys, items) => {
                let offsets = OffsetBuffer::from_lengths(lengths);
                let (item, items) = items.finish("value")?;
                match keys {
                    None => Arc::new(ListArray::try_new(item, offsets, items, nulls).ok()?),
                    Some(keys) => {
                        let key = arrow::entry_fields(&Type::String, &Type::Null)[0].clone();
                        let entries =
                            StructArray::from(vec![(key, keys.into_strings(None)?), (item, items)]);
                        let field = arrow::entries(entries.fields().clone());
                        Arc::new(MapArray::try_new(field, offsets, entries, nulls, false).ok()?)
                    }
                }
            }
        };
        Some((Arc::new(Field::new(name, array.data_type().clone(), true)), array))
    }
}

impl Scalars {
    fn new(ty: &Type, scalar: &Scalar) -> Option<Self> {
        Some(match (scalar, ty) {
            (Scalar::Boolean, _) => Self::Booleans(BooleanBuilder::new()),
            (Scalar::Integer | Scalar::Moment(..) | Scalar::Time(_), _) => {
                Self::Integers(Vec::new())
            }
            (Scalar::Float, _) => Self::Floats(Vec::new()),
            (Scalar::Double, _) => Self::Doubles(Vec::new()),
            (_, Type::Uuid) => Self::Uuids(FixedSizeBinaryBuilder::new(16)),
            (&Scalar::Bytes(_, Meaning::Decimal(stated)), &Type::Decimal { scale, .. })
                if stated == i16::from(scale) =>
            {
                Self::Decimals(Vec::new())
            }
            (
                Scalar::Enum(_) | Scalar::Bytes(_, Meaning::Text | Meaning::Json | Meaning::Binary),
                _,
            ) => Self::Bytes(Bytes::default()),
            (Scalar::Bytes(..), _) => return None,
        })
    }

    fn read<'b>(&mut self, scalar: &Scalar, input: &mut &'b [u8]) -> Option<()> {
        let size = match *scalar {
            Scalar::Boolean => Some(1),
            Scalar::Float => Some(4),
            Scalar::Double => Some(8),
            Scalar::Bytes(size, _) => size,
            _ => None,
        };
        let bytes = |input: &mut &'b [u8]| take_bytes(input, size).ok();
        match (self, scalar) {
            (Self::Integers(all), _) => all.push(read_long(input).ok()?),
            (Self::Booleans(all), _) => all.append_value(bytes(input)? == [1]),
            (Self::Floats(all), _) => all.push(f32::from_le_bytes(bytes(input)?.try_into().ok()?)),
            (Self::Doubles(all), _) => all.push(f64::from_le_bytes(bytes(input)?.try_into().ok()?)),
            (Self::Decimals(all), _) => all.push(super::values::small_number(bytes(input)?)?),
            (Self::Uuids(all), Scalar::Bytes(_, Meaning::Text)) => {
                all.append_value(fitting_types::to_uuid(bytes(input)?)?).ok()?
            }
            (Self::Uuids(all), _) => all.append_value(bytes(input)?).ok()?,
            (Self::Bytes(all), Scalar::Enum(symbols)) => {
                all.push(symbols.get(read_long(input).ok()? as usize)?.as_bytes())
            }
            (Self::Bytes(all), _) => all.push(bytes(input)?),
        }
        Some(())
    }

    fn push_null(&mut self) {
        match self {
            Self::Booleans(all) => all.append_null(),
            Self::Integers(all) => all.push(0),
            Self::Floats(all) => all.push(0.0),
            Self::Doubles(all) => all.push(0.0),
            Self::Decimals(all) => all.push(0),
            Self::Uuids(all) => all.append_null(),
            Self::Bytes(all) => all.push(&[]),
        }
    }

    fn finish(self, ty: &Type, scalar: &Scalar, nulls: Option<NullBuffer>) -> Option<ArrayRef> {
        let untyped: ArrayRef = match self {
            Self::Booleans(mut all) => Arc::new(all.finish()),
            Self::Uuids(mut all) => Arc::new(all.finish()),
            Self::Floats(all) => Arc::new(Float32Array::new(all.into(), nulls)),
            Self::Doubles(all) => Arc::new(Float64Array::new(all.into(), nulls)),
            Self::Decimals(all) => Arc::new(Decimal128Array::new(all.into(), nulls)),
            Self::Bytes(all) if *ty != Type::Binary => return all.into_strings(nulls),
            Self::Bytes(Bytes { lengths, all }) => {
                let offsets = OffsetBuffer::from_lengths(lengths);
                Arc::new(BinaryArray::try_new(offsets, all.into(), nulls).ok()?)
            }
            Self::Integers(all) if matches!(ty, Type::Integer | Type::Date) => {
                let narrow: Option<Vec<i32>> =
                    all.into_iter().map(|value| value.try_into().ok()).collect();
                Arc::new(Int32Array::new(narrow?.into(), nulls))
            }
            Self::Integers(all) => {
                // Milliseconds are stored as microseconds.
                let is_millis =
                    matches!(scalar, Scalar::Moment(1_000_000, _) | Scalar::Time(1_000_000));
                let factor = if is_millis { 1000 } else { 1 };
                let counts: Option<Vec<i64>> =
                    all.into_iter().map(|count| count.checked_mul(factor)).collect();
                Arc::new(Int64Array::new(counts?.into(), nulls))
            }
        };
        untyped
            .to_data()
            .into_builder()
            .data_type(arrow::data_type(ty))
            .build()
            .ok()
            .map(make_array)
    }
}
