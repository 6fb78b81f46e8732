use fastrand::Rng;
use serde_json::{Map, Value, json};
use skippr_decode::{Format, ReadOptions};

use crate::properties::{self, Decoded, check_cuts, check_repair, check_transform};
use crate::{damage, text};

fn options() -> ReadOptions {
    ReadOptions { format: Some(Format::Json), ..ReadOptions::default() }
}

fn decode(text: impl AsRef<[u8]>, chunk_bytes: usize) -> Decoded {
    properties::decode(text.as_ref(), &options(), chunk_bytes)
}

/// Each key keeps to one kind of value, so no sibling is needed.
pub fn object(random: &mut Rng, depth: usize) -> Value {
    let mut members: Vec<(String, Value)> = vec![
        ("id".into(), random.i64(..).into()),
        ("ratio".into(), (f64::from(random.i32(..)) / 8.0 + 0.0625).into()),
        ("a_key_that_is_longer_than_a_word".into(), text(random).into()),
        ("flag".into(), random.bool().into()),
        ("words".into(), (0..random.usize(..3)).map(|_| text(random)).collect()),
        ("grid".into(), (0..random.usize(..3)).map(|n| vec![n; n]).collect()),
    ];
    if depth > 0 {
        members.push(("inner".into(), object(random, depth - 1)));
        members.push(("list".into(), (0..random.usize(..3)).map(|_| object(random, 0)).collect()));
    }
    members.retain(|(key, _)| key == "id" || random.u8(..5) > 0);
    if random.u8(..4) == 0 {
        random.shuffle(&mut members);
    }
    Value::Object(members.into_iter().collect())
}

fn arrange(records: &[Value], arrangement: u64) -> String {
    let each = |print: fn(&Value) -> String| records.iter().map(print).collect();
    match arrangement % 6 {
        0 => each(|record| format!("{record}\n")),
        1 => each(|record| format!("{record}\r\n\r\n")),
        2 => each(|record| format!("{record}")),
        3 => each(|record| format!("{record:#}\n")),
        4 => json!(records).to_string(),
        _ => format!("{:#}\n", json!(records)),
    }
}

fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(members) => {
            let kept = members.iter().filter(|(_, value)| !value.is_null());
            kept.map(|(key, value)| (key.clone(), without_nulls(value)))
                .collect::<Map<_, _>>()
                .into()
        }
        scalar => scalar.clone(),
    }
}

pub fn rows(decoded: &Decoded) -> Vec<Value> {
    decoded.rows().iter().map(without_nulls).collect()
}

#[test]
fn valid_json_lands_unchanged_however_it_is_arranged_and_cut() {
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let records: Vec<Value> = (0..random.usize(1..20)).map(|_| object(random, 2)).collect();
        let decoded = decode(arrange(&records, seed), random.usize(1..2000));
        assert_eq!((decoded.rejects.len(), decoded.repairs), (0, 0), "seed {seed}");
        assert_eq!(rows(&decoded), records, "seed {seed}");
    }
}

#[test]
fn line_cut_anywhere_is_one_dead_letter_and_its_neighbours_land() {
    for seed in 0..1000 {
        let random = &mut Rng::with_seed(seed);
        let mut records: Vec<Value> = (0..5).map(|_| object(random, 1)).collect();
        let mut lines: Vec<String> = records.iter().map(Value::to_string).collect();
        let broken = random.usize(..5);
        let kept = random.usize(1..lines[broken].chars().count());
        lines[broken] = lines[broken].chars().take(kept).collect();
        records.remove(broken);
        let decoded = decode(lines.join("\n") + "\n", random.usize(1..2000));
        assert_eq!(rows(&decoded), records, "seed {seed}");
        assert_eq!(decoded.rejects, [(lines[broken].trim_end().into(), "unfinished_record")]);
    }
}

#[test]
fn damaged_json_gives_the_same_result_however_it_is_cut() {
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let records: Vec<Value> = (0..6).map(|_| object(random, 1)).collect();
        let mut bytes = arrange(&records, seed).into_bytes();
        damage(&mut bytes, random);
        assert!(check_cuts(&bytes, &options(), random.usize(1..600)), "seed {seed}");
        check_repair(&bytes, &options());
        check_transform(&bytes, &options());
    }
}

#[test]
fn damaged_line_is_one_row_or_is_all_in_dead_letters() {
    for seed in 0..3000 {
        let random = &mut Rng::with_seed(seed);
        let mut inside = object(random, 1).to_string().into_bytes().split_off(1);
        damage(&mut inside, random);
        let line = format!("{{{}", String::from_utf8_lossy(&inside)).replace(['\r', '\n'], "");
        let decoded = decode(format!("{{\"k\":1}}\n{line}\n{{\"k\":2}}\n"), random.usize(1..600));
        let rows = rows(&decoded);
        assert_eq!([&rows[0], &rows[rows.len() - 1]], [&json!({"k": 1}), &json!({"k": 2})]);
        let bare = |text: &str| text.replace([' ', ',', ']'], "");
        let kept: String = decoded.rejects.iter().map(|(record, _)| bare(record)).collect();
        assert!(
            (rows.len(), &*kept) == (3, "") || (rows.len(), &kept) == (2, &bare(&line)),
            "{line}\n{decoded:?}"
        );
    }
}

#[test]
fn what_follows_a_record_is_seen_wherever_the_cut_falls() {
    for text in
        ["{\"k\":7}],\"x\":8}\n", "[\n[}}\n", "4\n  \"a\": 1\n }\n", "[1,x {\n  \"a\"\n {\"k\":1}]"]
    {
        (1..text.len()).for_each(|cut| assert!(check_cuts(text.as_bytes(), &options(), cut)));
    }
}

#[test]
fn broken_record_leaves_no_piece_of_itself_as_a_row() {
    for broken in [
        "{\"k\":1}\n{\"k\":7},\"x\":8}\n{\"k\":2}\n",
        "{\"k\":1}{\"k\":,\"o\":{\"k\":7}}{\"k\":2}",
        "[{\"k\":1},{\"k\":\"a\"b\",\"l\":[{\"x\":7},{\"x\":8}]},{\"k\":2}]",
        "[\n {\n  \"k\": 1\n },\n {\n  \"l\": [\n   {\n    \"k\": 7\n   }\n },\n {\n  \"k\": 2\n }\n]\n",
        "{\"k\":1}\n[INFO] started {\"k\":7}\n{\"k\":2}\n",
        "{\"k\":1}\n[7,8]\n{\"k\":2}\n",
        "[null,{\"k\":1},{\"k\":2}]",
        "{\n  \"k\": 1\n}\n{\n  \"k\": 7},\n  \"x\": 8\n}\n{\n  \"k\": 2\n}\n",
        "[{\"k\":7,\"s\":\"5\" x\",\"l\":[{\"k\":8},{\"k\":9}],\"z\":1},{\"k\":1},{\"k\":2}]",
        "[{\"s\":\"open},{\"k\":1},{\"k\":2}]",
        "{\"k\":1}{\"s\":\"5\" x\"}{\"k\":2}",
        "{\"k\":1}\n{\"k\":7},{\"k\":8}]}\n{\"k\":2}\n",
        "{\"k\":1}\n{\"l\":[\n{\"k\":2}\n",
        "[{\"k\":1},{\"k\":2},{\"k\":7,\"l\":[{\"k\":8},{\"k\":9},",
    ] {
        let decoded = decode(broken, usize::MAX);
        assert_eq!(decoded.rows(), [json!({"k": 1}), json!({"k": 2})], "{broken}");
        assert_eq!(decoded.rejects.len(), 1, "{broken}");
    }
}
