use std::io::Cursor;

use fastrand::Rng;
use serde_json::Value;
use skippr_columnar::arrow::Columns;
use skippr_decode::ReadOptions;
use skippr_decode::read_back;
use skippr_export::FileFormat;

use crate::damage;
use crate::json::{object, rows};
use crate::properties::{check_cuts, check_routes, decode};

fn file(random: &mut Rng) -> (Vec<u8>, Vec<Value>) {
    let records: Vec<Value> = (0..6).map(|_| object(random, 1)).collect();
    let json = decode(
        Value::from(records.clone()).to_string().as_bytes(),
        &ReadOptions::default(),
        usize::MAX,
    );
    let (columns, mut bytes) = (Columns::of(&json.schema).stored, Vec::new());
    let batches = read_back::json_lines(Box::new(Cursor::new(json.lines)), &columns, &columns);
    FileFormat::Avro.write(&columns, batches, &mut bytes).unwrap();
    (bytes, records)
}

#[test]
fn what_we_write_reads_back_and_no_shorter_part_passes_for_it() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let (bytes, records) = file(random);
        assert_eq!(
            rows(&decode(&bytes, &ReadOptions::default(), random.usize(1..600))),
            records,
            "seed {seed}"
        );
        let part = decode(
            &bytes[..bytes.len() - random.usize(1..100)],
            &ReadOptions::default(),
            usize::MAX,
        );
        assert!(!part.is_whole, "seed {seed}");
    }
}

#[test]
fn damaged_file_gives_the_same_result_however_it_is_cut() {
    for seed in 0..500 {
        let random = &mut Rng::with_seed(seed);
        let (mut bytes, _) = file(random);
        damage(&mut bytes, random);
        assert!(check_cuts(&bytes, &ReadOptions::default(), random.usize(1..600)), "seed {seed}");
        check_routes(&bytes, "", &ReadOptions::default(), &Default::default());
    }
}
