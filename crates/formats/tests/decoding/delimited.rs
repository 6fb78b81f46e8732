use csv::{QuoteStyle, Terminator, WriterBuilder};
use fastrand::Rng;
use serde_json::{Value, json};
use skippr_formats::{Format, ReadOptions};

use crate::properties::{self, Decoded, check_cuts, check_repair, check_transform};
use crate::{damage, text};

fn options() -> ReadOptions {
    ReadOptions { format: Some(Format::Csv), infer_types: Some(false), ..ReadOptions::default() }
}

fn decode(text: &[u8], chunk_bytes: usize) -> Decoded {
    properties::decode(text, &options(), chunk_bytes)
}

fn table(random: &mut Rng) -> (Vec<u8>, Vec<Value>) {
    let ends = [Terminator::CRLF, Terminator::Any(b'\n')];
    let mut writer = WriterBuilder::new()
        .delimiter(*random.choice(b",;|\t").unwrap())
        .terminator(random.choice(ends).unwrap())
        .quote_style(random.choice([QuoteStyle::Necessary, QuoteStyle::Always]).unwrap())
        .from_writer(Vec::new());
    writer.write_record(["a", "b", "c"]).unwrap();
    let row = |_| {
        let cells = [text(random), text(random), text(random)];
        writer.write_record(&cells).unwrap();
        json!({"a": cells[0], "b": cells[1], "c": cells[2]})
    };
    let rows = (0..12).map(row).collect();
    (writer.into_inner().unwrap(), rows)
}

#[test]
fn what_the_csv_crate_writes_lands_cell_for_cell_however_it_is_cut() {
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        let (bytes, rows) = table(random);
        let decoded = decode(&bytes, random.usize(1..300));
        assert_eq!((decoded.rows(), decoded.rejects), (rows, Vec::new()), "seed {seed}");
    }
}

#[test]
fn damaged_table_gives_the_same_result_however_it_is_cut() {
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let (mut bytes, _) = table(random);
        damage(&mut bytes, random);
        assert!(check_cuts(&bytes, &options(), random.usize(1..100)), "seed {seed}");
        check_repair(&bytes, &options());
        check_transform(&bytes, &options());
    }
}

#[test]
fn unclosed_quote_costs_only_its_own_row() {
    for table in ["a,b\n1,x\n2,\"open\n3,y\n", "a,b\n1,x\n2,\"open\n3,\"y\"\n"] {
        let decoded = decode(table.as_bytes(), usize::MAX);
        assert_eq!(decoded.rows(), [json!({"a": "1", "b": "x"}), json!({"a": "3", "b": "y"})]);
        assert_eq!(decoded.rejects, [("2,\"open".into(), "stray_quote")]);
    }
}
