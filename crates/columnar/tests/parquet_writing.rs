//! What our encoder writes, the library's reader reads back, with bounds that hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{
    ArrayRef, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array, ListArray,
    RecordBatch, StringArray, StructArray,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector,
};
use parquet::basic::Encoding;
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::statistics::Statistics;
use skippr_columnar::memory::Buffer;
use skippr_columnar::parquet::{Encodings, read, stitch, write};

/// Its values start few or many, in any width, and may change to the other halfway.
fn numbers(random: &mut Rng, count: usize) -> Vec<Option<i64>> {
    let (widths, nulls) =
        ([random.u32(0..=64), random.u32(0..=64)], random.choice([0, 0, 1, 50, 99, 100]).unwrap());
    let base = random.choice([0, -3, i64::MIN, i64::MAX, f64::NAN.to_bits() as i64]).unwrap();
    let number = |at: usize| {
        (random.u8(..100) >= nulls)
            .then(|| base.wrapping_add(random.u64(..).unbounded_shr(widths[at * 2 / count]) as i64))
    };
    (0..count).map(number).collect()
}

fn column(random: &mut Rng, count: usize, depth: u32) -> ArrayRef {
    let values = numbers(random, count).into_iter();
    let nulls = || Some(values.clone().map(|value| value.is_some()).collect::<NullBuffer>());
    let field = |at: usize, array: &ArrayRef| {
        Arc::new(Field::new(format!("f{at}"), array.data_type().clone(), true))
    };
    match random.u8(..if depth < 3 { 11 } else { 7 }) {
        0 => Arc::new(values.collect::<Int64Array>()),
        1 => Arc::new(
            values.map(|value| Some(f64::from_bits(value? as u64))).collect::<Float64Array>(),
        ),
        2 => Arc::new(values.map(|value| Some(value? as i32)).collect::<Date32Array>()),
        3 => Arc::new(values.map(|value| Some(value? % 2 == 0)).collect::<BooleanArray>()),
        4 if depth == 0 => {
            Arc::new(values.map(|value| value.map(i128::from)).collect::<Decimal128Array>())
        }
        4..7 => {
            let start = random
                .choice(["", "\0", "é", "abcdefghijklmn"])
                .unwrap()
                .repeat(random.choice([1, 1, 35]).unwrap());
            Arc::new(
                values
                    .map(|value| Some(format!("{start}{}", value?).replace('0', "")))
                    .collect::<StringArray>(),
            )
        }
        7 | 8 => {
            let children: Vec<_> = (0..2).map(|_| column(random, count, depth + 1)).collect();
            Arc::new(StructArray::new(
                children.iter().enumerate().map(|(at, child)| field(at, child)).collect(),
                children,
                nulls(),
            ))
        }
        _ => {
            let offsets = OffsetBuffer::<i32>::from_lengths((0..count).map(|_| random.usize(..3)));
            let items = column(random, offsets[count] as usize, depth + 1);
            Arc::new(ListArray::new(
                Arc::new(Field::new("element", items.data_type().clone(), true)),
                offsets,
                items,
                nulls(),
            ))
        }
    }
}

fn check_bounds(found: &Statistics, array: &ArrayRef) {
    match found {
        Statistics::Int64(statistics) => {
            let values = || array.as_primitive::<Int64Type>().iter().flatten();
            assert_eq!(
                (statistics.min_opt().copied(), statistics.max_opt().copied()),
                (values().min(), values().max())
            );
        }
        Statistics::Double(statistics) => {
            let values = || array.as_primitive::<Float64Type>().iter().flatten();
            assert_eq!(
                statistics.min_opt().is_some(),
                values().count() > 0 && !values().any(f64::is_nan)
            );
            assert!(statistics.min_opt().zip(statistics.max_opt()).is_none_or(|(least, most)| {
                values()
                    .all(|value| least.total_cmp(&value).is_le() && most.total_cmp(&value).is_ge())
            }));
        }
        Statistics::ByteArray(statistics) => {
            let values = || array.as_string::<i32>().iter().flatten().map(str::as_bytes);
            let Some((least, most)) = statistics.min_bytes_opt().zip(statistics.max_bytes_opt())
            else {
                return assert!(values().all(|value| value.len() > 64));
            };
            assert!(
                values().all(|value| least <= value && value <= most)
                    && str::from_utf8(least).and(str::from_utf8(most)).is_ok()
            );
            assert_eq!(
                (statistics.min_is_exact(), statistics.max_is_exact()),
                (values().min() == Some(least), values().max() == Some(most))
            );
        }
        _ => {}
    }
    assert_eq!(found.null_count_opt(), Some(array.null_count() as u64));
}

/// Writes and reads a random column for each seed. Returns the encodings that were used.
fn round_trips(choice: Encodings, seeds: Range<u64>) -> BTreeSet<Encoding> {
    let mut encodings = BTreeSet::new();
    for seed in seeds {
        let random = &mut Rng::with_seed(seed);
        let count =
            if seed % 8 == 0 { random.usize(60_000..140_000) } else { random.usize(1..3000) };
        let rows =
            RecordBatch::try_from_iter_with_nullable([("c", column(random, count, 0), true)])
                .unwrap();
        let (step, mut file) = (random.usize(1..=count.min(5000)), Vec::new());
        let batches = (0..count).step_by(step).map(|at| Ok(rows.slice(at, step.min(count - at))));
        write(&rows.schema(), batches, choice, &mut file).unwrap();

        let file = Bytes::from(file);
        for skipped in [0, count / 2] {
            let options = ArrowReaderOptions::new()
                .with_offset_index_policy(PageIndexPolicy::Required)
                .with_schema(rows.schema());
            let reader =
                ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options)
                    .unwrap();
            let chunk = reader.metadata().row_group(0).column(0);
            encodings.extend(chunk.encodings());
            if !rows.column(0).data_type().is_nested() {
                check_bounds(chunk.statistics().unwrap(), rows.column(0));
            }
            let wanted = vec![RowSelector::skip(skipped), RowSelector::select(count - skipped)];
            let batches: Vec<_> = reader
                .with_row_selection(wanted.into())
                .build()
                .unwrap()
                .map(Result::unwrap)
                .collect();
            assert!(
                concat_batches(&rows.schema(), &batches).unwrap()
                    == rows.slice(skipped, count - skipped),
                "seed {seed}"
            );
        }
    }
    encodings
}

const BASIC: [Encoding; 3] = [Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY];

#[test]
fn any_column_reads_back_whole_and_from_its_middle() {
    assert_eq!(round_trips(Encodings::default(), 0..250), BASIC.into());
}

#[test]
fn compact_columns_read_back_too() {
    let deltas = [Encoding::DELTA_BINARY_PACKED, Encoding::DELTA_LENGTH_BYTE_ARRAY];
    assert_eq!(
        round_trips(Encodings::Compact, 150..400),
        BASIC.into_iter().chain(deltas).collect()
    );
}

#[test]
fn large_file_is_cut_into_even_row_groups_and_read_by_several_threads() {
    let (random, count) = (&mut Rng::with_seed(1), 250_000);
    let noise = Int64Array::from_iter_values((0..count).map(|_| random.i64(..)));
    let mut columns = vec![("noise".to_owned(), Arc::new(noise) as ArrayRef, true)];
    columns.extend((0..3).map(|at| (format!("c{at}"), column(random, count, 2), true)));
    let rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let file = tempfile::tempfile().unwrap();
    let batches = (0..count).step_by(10_000).map(|at| Ok(rows.slice(at, 10_000)));
    write(&rows.schema(), batches, Encodings::Basic, &file).unwrap();

    let reader = ParquetRecordBatchReaderBuilder::try_new(file.try_clone().unwrap()).unwrap();
    let groups = reader.metadata().row_groups();
    assert_eq!(Vec::from_iter(groups.iter().map(|group| group.num_rows())), [245_760, 4240]);
    let read_all =
        || read(file.try_clone().unwrap(), rows.schema()).unwrap().collect::<Result<Vec<_>, _>>();
    assert!(concat_batches(&rows.schema(), &read_all().unwrap()).unwrap() == rows);

    file.write_all_at(&[0xFF; 64], groups[1].column(0).data_page_offset() as u64).unwrap();
    assert!(read_all().is_err(), "a damaged column must not end the rows early");
}

#[test]
fn long_text_that_repeats_is_read_back_in_small_batches() {
    let texts = Arc::new(StringArray::new_repeated("x".repeat(50_000), 1000)) as ArrayRef;
    let rows = RecordBatch::try_from_iter_with_nullable([("text", texts, true)]).unwrap();
    let (part, joined) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    write(&rows.schema(), [Ok(rows.clone())].into_iter(), Encodings::Basic, &part).unwrap();
    stitch(&[part], &rows.schema(), &joined).unwrap();
    let sizes: Vec<usize> =
        read(joined, rows.schema()).unwrap().map(|batch| batch.unwrap().num_rows()).collect();
    assert_eq!(sizes.iter().sum::<usize>(), 1000);
    assert!(sizes[0] * 50_000 <= Buffer::Rows.bytes(), "{sizes:?}");
}
