//! Typed inputs: by column as when printed, and known by their values whatever the encoding.

use std::io::Cursor;
use std::sync::Arc;

use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::*;
use fastrand::Rng;
use serde_json::Value;
use skippr_columnar::arrow::Columns;
use skippr_decode::{Position, ReadOptions, Resumed, Step, read_back};
use skippr_export::FileFormat;

use crate::properties::{check_routes, decode, reader_of};
use crate::transforms::{check_random_rules, record};

fn stream(batches: &[RecordBatch]) -> Vec<u8> {
    let mut writer =
        arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn nested_rows_are_transformed_alike_by_column_and_when_printed() {
    for format in [FileFormat::Parquet, FileFormat::Avro, FileFormat::Arrow] {
        let check = |seed| {
            let random = &mut Rng::with_seed(seed);
            let records: Value =
                (0..random.usize(4..12)).map(|_| record(random, 0, false)).collect();
            let json = decode(records.to_string().as_bytes(), &ReadOptions::default(), usize::MAX);
            let (columns, mut bytes) = (Columns::of(&json.schema).stored, Vec::new());
            let batches =
                read_back::json_lines(Box::new(Cursor::new(json.lines)), &columns, &columns);
            format.write(&columns, batches, &mut bytes).unwrap();
            check_random_rules(&bytes, None, random)
        };
        let by_column = (0..250).filter_map(check).filter(|&is_by_column| is_by_column).count();
        assert!(by_column > 100, "{format:?}: {by_column}");
    }
}

#[test]
fn each_scalar_type_lands_and_hashes_alike_by_column_and_when_printed() {
    let decimals =
        |values: Vec<i128>| Decimal128Array::from(values).with_precision_and_scale(5, 2).unwrap();
    let lists = [Some(vec![Some(1), None]), None];
    let arrays: Vec<(ArrayRef, bool)> = vec![
        (Arc::new(UInt8Array::from(vec![Some(255), None])), true),
        (Arc::new(UInt64Array::from(vec![u64::MAX, 0])), true),
        (Arc::new(Float32Array::from(vec![0.1, f32::NAN])), true),
        (Arc::new(Float64Array::from(vec![1e300, f64::NEG_INFINITY])), true),
        (Arc::new(decimals(vec![-99_999, 5])), true),
        (Arc::new(decimals(vec![5, 100_000])), false),
        (Arc::new(Date32Array::from(vec![-800_000, 3_000_000])), true),
        (Arc::new(Date64Array::from(vec![0, 86_400_000])), true),
        (Arc::new(Date64Array::from(vec![0, 1])), false),
        (Arc::new(Time32MillisecondArray::from(vec![0, 86_399_999])), true),
        (Arc::new(Time64NanosecondArray::from(vec![1, -1])), false),
        (
            Arc::new(TimestampSecondArray::from(vec![0, 253_402_300_800]).with_timezone("+02:00")),
            true,
        ),
        (Arc::new(TimestampSecondArray::from(vec![0, i64::MAX])), false),
        (Arc::new(TimestampNanosecondArray::from(vec![i64::MIN + 1, 1])), true),
        (Arc::new(LargeStringArray::from(vec!["2031-04-05", "7"])), true),
        (Arc::new(StringViewArray::from(vec![None, Some("long enough to lie in a buffer")])), true),
        (Arc::new(BinaryViewArray::from(vec![&b"\xFF"[..], b""])), true),
        (Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("x"), None])), true),
        (Arc::new(LargeListArray::from_iter_primitive::<Int32Type, _, _>(lists.clone())), true),
        (Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(lists, 2)), true),
        (Arc::new(Int32Array::from(vec![None, None])), true),
        (Arc::new(DurationSecondArray::from(vec![1, 2])), false),
    ];
    for (array, is_by_column) in arrays {
        let (ty, hash_fields) = (array.data_type().clone(), &["hashed".into()]);
        let bytes = stream(&[batch(vec![("plain", array.clone()), ("hashed", array)])]);
        let rules = skippr_transform::TransformRules {
            hash_fields,
            hash_key: Some("key"),
            ..Default::default()
        };
        assert_eq!(check_routes(&bytes, "", &ReadOptions::default(), &rules), is_by_column, "{ty}");
    }
}

fn position_after(bytes: &[u8]) -> Position {
    let mut reader = reader_of(bytes, "", &ReadOptions::default(), usize::MAX).unwrap();
    while let Step::Chunk(_) = reader.step().unwrap() {}
    reader.position()
}

#[test]
fn grown_file_is_known_by_its_values_whatever_their_encoding() {
    let words = [Some("x"), None, Some("x"), Some("y")];
    let first = batch(vec![
        ("id", Arc::new(Int32Array::from(vec![1, 2, 3]))),
        ("word", Arc::new(StringArray::from(words[..3].to_vec()))),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![1, 2, 3]))),
    ]);
    let grown = |second_id: i64| {
        let rows = batch(vec![
            ("at", Arc::new(TimestampMicrosecondArray::from(vec![1000, 2000, 3000, 4000]))),
            ("word", Arc::new(DictionaryArray::<Int8Type>::from_iter(words))),
            ("id", Arc::new(Int64Array::from(vec![1, second_id, 3, 4]))),
            ("new", Arc::new(BooleanArray::from(vec![None, None, None, Some(true)]))),
        ]);
        let bytes = stream(&[rows.slice(0, 2), rows.slice(2, 2)]);
        reader_of(&bytes, "", &ReadOptions::default(), usize::MAX).unwrap()
    };
    let (saved, mut reader) = (position_after(&stream(&[first])), grown(2));
    assert_eq!(reader.resume(&saved).unwrap(), Resumed::After);
    let Ok(Step::Chunk(rest)) = reader.step() else { panic!("the new row is missing") };
    assert_eq!((rest.line, reader.position().offset), (3, saved.offset + 8));
    assert_eq!(grown(7).resume(&saved).unwrap(), Resumed::Rewritten);
    // Checkpoints hold this hash, so it must never change.
    assert_eq!(saved.hash, "5bfa473edca901b4b5e1a58b32502118");
}
