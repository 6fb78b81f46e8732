//! Takes a column of structs and lists apart into leaves, with Parquet's levels for where each value stands.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, UInt32Array};
use arrow_buffer::NullBuffer;
use arrow_schema::{ArrowError, DataType};

/// One leaf's share of one batch.
pub(super) struct Leaf {
    pub array: ArrayRef,
    /// Null where the value is, or a struct around it.
    pub nulls: Option<NullBuffer>,
    pub levels: Levels,
    pub rows: usize,
}

#[derive(Clone)]
pub(super) struct Levels {
    /// The members of a struct that have no value at all share those of the struct.
    pub definitions: Arc<Vec<u8>>,
    /// Empty outside lists.
    pub repetitions: Arc<Vec<u8>>,
    /// The greatest of each so far.
    defined: u8,
    repeated: u8,
    /// The slots from this level up stand for the elements of the array at hand, in order.
    floor: u8,
}

pub(super) fn leaves(column: &ArrayRef, out: &mut Vec<Leaf>) -> Result<(), ArrowError> {
    let levels = Levels {
        definitions: Arc::new(vec![0; column.len()]),
        repetitions: Arc::default(),
        defined: 0,
        repeated: 0,
        floor: 0,
    };
    descend(column, None, levels, column.len(), out)
}

fn descend(
    array: &ArrayRef,
    outer: Option<&NullBuffer>,
    mut levels: Levels,
    rows: usize,
    out: &mut Vec<Leaf>,
) -> Result<(), ArrowError> {
    let own_nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    let has_values = array.null_count() < array.len();
    let nulls = NullBuffer::union(outer.filter(|_| has_values), own_nulls);
    if has_values {
        levels.define(own_nulls);
    }
    levels.defined += 1;
    match array.data_type() {
        DataType::Struct(_) => array
            .as_struct()
            .columns()
            .iter()
            .try_for_each(|child| descend(child, nulls.as_ref(), levels.clone(), rows, out)),
        DataType::List(_) => {
            let elements = elements(array.as_list(), nulls.as_ref())?;
            descend(&elements, None, levels.repeat(array.as_list(), elements.len()), rows, out)
        }
        _ => {
            out.push(Leaf { array: array.clone(), nulls, levels, rows });
            Ok(())
        }
    }
}

/// Without any that stand hidden behind a null.
fn elements(list: &ListArray, nulls: Option<&NullBuffer>) -> Result<ArrayRef, ArrowError> {
    let offsets = list.value_offsets();
    let range = |at: usize| offsets[at] as u32..offsets[at + 1] as u32;
    match nulls.filter(|nulls| (!nulls.inner()).set_indices().any(|at| !range(at).is_empty())) {
        Some(nulls) => arrow_select::take::take(
            list.values(),
            &UInt32Array::from_iter_values(nulls.valid_indices().flat_map(range)),
            None,
        ),
        None => Ok(list
            .values()
            .slice(offsets[0] as usize, (offsets[list.len()] - offsets[0]) as usize)),
    }
}

impl Levels {
    /// One level more for each element that is not null, and has no null around it.
    fn define(&mut self, nulls: Option<&NullBuffer>) {
        let (top, floor) = (self.defined, self.floor);
        let slots = Arc::make_mut(&mut self.definitions).iter_mut();
        match nulls {
            None => slots.for_each(|level| *level += u8::from(*level == top)),
            Some(nulls) if nulls.len() == slots.len() => {
                let slots = slots.into_slice();
                nulls.valid_indices().for_each(|at| slots[at] += u8::from(slots[at] == top));
            }
            Some(nulls) => slots
                .filter(|level| **level >= floor)
                .zip(nulls)
                .for_each(|(level, is_valid)| *level += u8::from((*level == top) & is_valid)),
        }
    }

    /// The levels of the `count` elements of `list`.
    fn repeat(&self, list: &ListArray, count: usize) -> Self {
        let (defined, repeated) = (self.defined + 1, self.repeated + 1);
        let most = self.definitions.len() + count;
        let (mut definitions, mut repetitions, mut end) =
            (vec![defined; most], vec![repeated; most], 0);
        let mut lengths = list.value_offsets().windows(2).map(|pair| (pair[1] - pair[0]) as usize);
        for (at, &level) in self.definitions.iter().enumerate() {
            let length = if level >= self.floor { lengths.next().unwrap_or(0) } else { 0 };
            let length = length * usize::from(level == self.defined);
            definitions[end] = level + u8::from(length > 0);
            repetitions[end] = self.repetitions.get(at).copied().unwrap_or(0);
            end += length.max(1);
        }
        definitions.truncate(end);
        repetitions.truncate(end);
        let (definitions, repetitions) = (Arc::new(definitions), Arc::new(repetitions));
        Self { definitions, repetitions, defined, repeated, floor: defined }
    }
}

impl Leaf {
    pub fn values(&self) -> usize {
        self.array.len() - self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    /// Appends what `get` gives for each value's place.
    #[inline(always)]
    pub fn gather<T>(&self, out: &mut Vec<T>, get: impl FnMut(usize) -> T) {
        out.reserve(self.values());
        match &self.nulls {
            None => out.extend((0..self.array.len()).map(get)),
            Some(nulls) => out.extend(nulls.valid_indices().map(get)),
        }
    }
}
