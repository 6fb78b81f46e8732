//! What inference learns from typed columns: their types, their counts, and one value of each.
//!
//! That is enough for as long as the columns fit the schema that comes of it. If other input gives a
//! field a type that they do not fit, the caller must print them and observe every value.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type, TimestampMicrosecondType};
use arrow_schema::{DataType, TimeUnit};
use skippr_columnar::arrow;
use skippr_columnar::print::Printer;
use skippr_schema::{Extent, Profile, Shape, Spelling, Tag, ValueKind};

use super::{TypedColumns, TypedNode, Values};
use crate::observe::observe_constants;
use crate::options::Limits;
use crate::shred::{NodeId, ROOT};

impl TypedColumns {
    /// As [`observe`](crate::observe) does for a shred.
    pub fn observe(&self, profile: &mut Profile, base: u64, limits: &Limits) {
        self.observe_node(profile, ROOT, (self.rows(), 0), base, limits);
        if let Some(constants) = &self.constants {
            let places = self.nodes[ROOT].members.len() as u32;
            observe_constants(profile, constants, base + self.nodes.len() as u64, places, limits);
        }
    }

    /// The node has a value or a null in `count` of its slots, and stands at `place` in its struct.
    fn observe_node(
        &self,
        profile: &mut Profile,
        id: NodeId,
        (count, place): (usize, u32),
        base: u64,
        limits: &Limits,
    ) {
        // Ids run in the order in which a row would be printed.
        let (node, position) = (&self.nodes[id], base + id as u64);
        if profile.count == 0 {
            (profile.first_seen, profile.place) = (position, place);
        }
        // The type counts as one more value, so that a column of nulls still has it.
        profile.count += count as u64 + 1;
        let containers = node.valid() + 1;
        let (kind, votes) = match &node.values {
            Values::Null => return,
            Values::Scalar(ty, array) => {
                let missing = Shape::typed(None, Tag::of(ty));
                for shape in [missing].into_iter().chain(first_shape(node)) {
                    profile.add(shape, Spelling::default());
                }
                profile.extent = profile.extent.max(Extent::of_stored(ty, magnitude(array)));
                (ValueKind::of_scalar(ty), node.valid())
            }
            Values::Struct => {
                profile.objects += containers as u64;
                (ValueKind::Object, containers)
            }
            Values::List(_) => {
                profile.arrays += containers as u64;
                (ValueKind::Array, containers)
            }
            Values::Map(_) => {
                profile.maps += containers as u64;
                (ValueKind::Map, containers)
            }
        };
        profile.votes.add(position, kind, votes);

        for (inner, known) in
            [(node.items, &mut profile.items), (node.map_keys, &mut profile.map_keys)]
        {
            if let Some(inner) = inner {
                let slots = (self.nodes[inner].len, 0);
                self.observe_node(known.get_or_insert_default(), inner, slots, base, limits);
            }
        }
        let room = limits.profiled_members(id == ROOT);
        for (&member, place) in node.members.iter().zip(1..) {
            let key = &self.nodes[member].key;
            if profile.members.len() < room || profile.members.contains_key(key) {
                let known = profile.members.entry(key.clone()).or_default();
                self.observe_node(known, member, (node.valid(), place), base, limits);
            } else {
                profile.overflowed = true;
            }
        }
    }
}

/// An upper bound on the whole numbers that the array stores. Joining their bits is far cheaper than
/// comparing them, and is at most twice too high.
fn magnitude(array: &ArrayRef) -> u128 {
    let of_longs = |values: &[i64]| {
        values.iter().fold(0, |all, value| all | (value ^ (value >> 63))) as u128 + 1
    };
    match array.data_type() {
        DataType::Int64 => of_longs(array.as_primitive::<Int64Type>().values()),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            of_longs(array.as_primitive::<TimestampMicrosecondType>().values())
        }
        DataType::Decimal128(..) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            values.iter().fold(0, |all, value| all | value.unsigned_abs())
        }
        DataType::Int8 | DataType::Int16 | DataType::Int32 => 1 << 31,
        _ => 0,
    }
}

fn first_shape(node: &TypedNode) -> Option<Shape> {
    let Values::Scalar(ty, array) = &node.values else { return None };
    let printer = Printer::new(&arrow::field("", ty), array).ok()?;
    let (row, mut text) = ((0..node.len).find(|&row| !printer.is_null(row))?, Vec::new());
    printer.text(row, &mut text);
    Some(Shape::typed(Some(&text), Tag::of(ty)))
}
