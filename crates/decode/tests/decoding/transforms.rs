//! Random rules on random records, by column and by record.

use fastrand::Rng;
use serde_json::{Map, Value, json};
use skippr_decode::ReadOptions;
use skippr_transform::{Transform, TransformRules};

use crate::properties::check_routes;

const KEYS: [&str; 5] = ["a", "b", "c", "user", "kind"];
const PATHS: [&str; 9] = ["a", "b", "c", "user", "kind", "user.a", "user.b", "c.a", "user.c.a"];

/// A field has the same kind of value in most records, unless `is_wild`.
pub fn record(random: &mut Rng, depth: usize, is_wild: bool) -> Value {
    let mut members = Map::new();
    for key in KEYS {
        let kind =
            if is_wild && random.u8(..4) == 0 { *random.choice(&KEYS).unwrap() } else { key };
        let value = match (kind, random.u8(..8)) {
            (_, 0) => continue,
            (_, 1) => Value::Null,
            ("user", _) if depth < 2 => record(random, depth + 1, is_wild),
            ("c", _) if depth < 2 => {
                (0..random.usize(..3)).map(|_| record(random, 2, is_wild)).collect()
            }
            ("a", _) => json!(random.i64(-5..500)),
            ("b", 2) if is_wild => json!("{\"a\": 1}"),
            ("b", _) => json!(crate::text(random).replace('{', "")),
            _ => json!(random.choice(["x", "Y y", "", "2031-04-05"]).unwrap()),
        };
        let key = if is_wild && random.u8(..10) == 0 { key.to_uppercase() } else { key.into() };
        members.insert(key, value);
    }
    members.into()
}

/// Checks `bytes` under random rules. `None` if those contradict each other.
pub fn check_random_rules(
    bytes: &[u8],
    record_field_path: Option<&str>,
    random: &mut Rng,
) -> Option<bool> {
    let mut paths = |most: usize| -> Vec<String> {
        (0..random.usize(..=most)).map(|_| random.choice(PATHS).unwrap().into()).collect()
    };
    let (drops, hashes, renames) = (paths(2), paths(1), paths(1));
    let sorted = if random.u8(..5) == 0 { vec!["kind".into()] } else { Vec::new() };
    let injected = [json!("prod"), json!({"a": [1, 2]})];
    let names = ["z", "z", "z", "b"];
    let rules = TransformRules {
        record_field_path,
        drop_fields: &drops,
        hash_fields: &hashes,
        optional_fields: &[drops.clone(), hashes.clone()].concat(),
        hash_key: Some("key"),
        rename_fields: renames
            .iter()
            .map(|from| (&**from, random.choice(names).unwrap()))
            .collect(),
        inject_fields: (random.u8(..3) == 0)
            .then(|| {
                (random.choice(["env", "env", "a"]).unwrap(), random.choice(&injected).unwrap())
            })
            .into_iter()
            .collect(),
        flatten_events: random.u8(..3) == 0,
        namespace_fields: &sorted,
        ..TransformRules::default()
    };
    Transform::new(&rules).ok()?;
    let path = random.choice(["", "", "in/year=2031/region=eu/f", "in/kind=q/f"]).unwrap();
    Some(check_routes(bytes, path, &ReadOptions::default(), &rules))
}

/// The share of the seeds whose input went by column.
fn share_by_column(seeds: u64, input: impl Fn(&mut Rng) -> (String, Option<&'static str>)) -> f64 {
    let check = |seed| {
        let random = &mut Rng::with_seed(seed);
        let (text, record_field_path) = input(random);
        check_random_rules(text.as_bytes(), record_field_path, random)
    };
    let outcomes: Vec<bool> = (0..seeds).filter_map(check).collect();
    outcomes.iter().filter(|&&is_by_column| is_by_column).count() as f64 / outcomes.len() as f64
}

fn lines(random: &mut Rng, is_wild: bool) -> String {
    (0..random.usize(1..8)).map(|_| format!("{}\n", record(random, 0, is_wild))).collect()
}

#[test]
fn json_is_transformed_alike_by_column_and_by_record() {
    assert!(share_by_column(1500, |random| (lines(random, false), None)) > 0.5);
    assert!(share_by_column(1500, |random| (lines(random, true), None)) > 0.2);
}

#[test]
fn records_in_an_envelope_are_transformed_alike() {
    let envelope = |random: &mut Rng, count| {
        let records: Vec<Value> = (0..count).map(|_| record(random, 0, false)).collect();
        format!("{:#}", json!({"page": 1, "data": {"items": records}}))
    };
    assert!(
        share_by_column(500, |random| (envelope(random, 3).repeat(2), Some("data.items"))) > 0.5
    );
    let many = |random: &mut Rng| {
        let records: Vec<Value> = (0..9000).map(|_| json!({"a": random.u8(..)})).collect();
        (json!({"items": records}).to_string(), Some("items"))
    };
    assert!(share_by_column(12, many) > 0.5);
}

#[test]
fn delimited_text_is_transformed_alike() {
    let table = |random: &mut Rng| {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["a", "b", "user.a", "kind"]).unwrap();
        for _ in 0..random.usize(2..8) {
            let (number, kind) =
                (random.u8(..).to_string(), random.choice(["x", "Y y", ""]).unwrap());
            writer.write_record([&number, &crate::text(random), "1.5", kind]).unwrap();
        }
        (String::from_utf8(writer.into_inner().unwrap()).unwrap(), None)
    };
    assert!(share_by_column(1000, table) > 0.5);
}
