//! Chooses each column's encoding from its first values.

use ahash::AHashSet;
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use parquet::basic::Encoding;

const SAMPLE: usize = 2048;
/// So few repeats in a whole sample mean over 50,000 values, for which a dictionary costs more than it saves.
const FEWEST_REPEATS: usize = 40;

/// For each leaf column, what it gets in place of a dictionary.
pub(super) fn without_dictionary(batches: &[RecordBatch]) -> Vec<Option<Encoding>> {
    let mut leaves: Vec<Vec<&dyn Array>> = Vec::new();
    for batch in batches {
        let mut own = Vec::new();
        batch.columns().iter().for_each(|column| add_leaves(column, &mut own));
        leaves.resize(own.len(), Vec::new());
        leaves.iter_mut().zip(own).for_each(|(all, own)| all.push(own));
    }
    leaves.iter().map(|arrays| choose(arrays)).collect()
}

fn add_leaves<'a>(array: &'a dyn Array, leaves: &mut Vec<&'a dyn Array>) {
    match array.data_type() {
        DataType::Struct(_) => {
            array.as_struct().columns().iter().for_each(|own| add_leaves(own, leaves))
        }
        DataType::List(_) => add_leaves(array.as_list::<i32>().values(), leaves),
        DataType::Map(..) => add_leaves(array.as_map().entries(), leaves),
        _ => leaves.push(array),
    }
}

fn choose(arrays: &[&dyn Array]) -> Option<Encoding> {
    let ty = arrays.first()?.data_type();
    let (encoding, width) = match ty {
        DataType::Int32
        | DataType::Int64
        | DataType::Date32
        | DataType::Time64(_)
        | DataType::Timestamp(..) => (Encoding::DELTA_BINARY_PACKED, ty.primitive_width()),
        DataType::Float32 | DataType::Float64 => (Encoding::PLAIN, ty.primitive_width()),
        DataType::Utf8 => (Encoding::DELTA_LENGTH_BYTE_ARRAY, None),
        _ => return None,
    };
    let (mut distinct, mut count, hasher) =
        (AHashSet::new(), 0, ahash::RandomState::with_seeds(1, 2, 3, 4));
    for array in arrays {
        let data = array.to_data();
        for at in (0..array.len()).filter(|&at| array.is_valid(at)) {
            let value = match width {
                Some(width) => &data.buffers()[0][(data.offset() + at) * width..][..width],
                None => array.as_string::<i32>().value(at).as_bytes(),
            };
            distinct.insert(hasher.hash_one(value));
            count += 1;
            if count - distinct.len() >= FEWEST_REPEATS {
                return None;
            }
            if count == SAMPLE {
                return Some(encoding);
            }
        }
    }
    None
}
