use csv::{QuoteStyle, Terminator, WriterBuilder};
use fastrand::Rng;
use serde_json::{Value, json};
use skippr_decode::{Format, ReadOptions};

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

/// What becomes of `row` between good rows under the header `a,b,c`, wherever the text is cut.
fn outcome(row: &str) -> (Vec<Value>, Vec<String>) {
    let first = if row.starts_with('1') { "0" } else { "j" };
    let good = json!({"a": first, "b": "x", "c": "y"});
    let mut outcomes = Vec::new();
    for around in [format!("{first},x,y\n"), format!("\"{first}\",\"x\",\"y\"\n")] {
        for after in [&format!("\n{around}"), "\n", ""] {
            let text = format!("a,b,c\n{}{row}{after}", around.repeat(3));
            for chunk_bytes in (1..text.len()).chain([usize::MAX]) {
                let decoded = decode(text.as_bytes(), chunk_bytes);
                let (kept, rows): (Vec<_>, _) =
                    decoded.rows().into_iter().partition(|row| *row == good);
                assert_eq!(kept.len(), 3 + usize::from(after.len() > 1), "{text:?}");
                outcomes.push((rows, decoded.rejects.into_iter().map(|reject| reject.0).collect()));
                assert_eq!(outcomes.first(), outcomes.last(), "{text:?} in {chunk_bytes}");
            }
        }
    }
    outcomes.remove(0)
}

#[test]
fn cell_with_line_breaks_and_undoubled_quotes_lands_whole_in_any_column() {
    for cell in [
        "He said \"hi\"\nand left",
        "a 5\" nail\r\n\r\nand more",
        "first\nsaid \"hi\" twice\nlast",
        "one \"x\"\ntwo \"y\"\nthree",
        "ends with a \"break\" there\n",
        "says \\\"hi\\\"\nand more",
    ] {
        for (place, first) in [(0, "1"), (1, "1"), (2, "1"), (1, "k"), (2, "k")] {
            let mut cells = [first.to_owned(), "2".into(), "3".into()];
            cells[place] = format!("\"{cell}\"");
            let row = cells.join(",");
            cells[place] = cell.replace('\\', "");
            let expected = json!({"a": cells[0], "b": cells[1], "c": cells[2]});
            assert_eq!(outcome(&row), (vec![expected], vec![]), "{row:?}");
        }
    }
}

#[test]
fn rows_and_cells_of_that_kind_may_follow_each_other() {
    let (rows, rejects) = outcome("1,\"a \"x\" y\nb\",\"c \"y\" z\nd\"\n2,\"e \"x\" y\nf\",3");
    let first = json!({"a": "1", "b": "a \"x\" y\nb", "c": "c \"y\" z\nd"});
    let second = json!({"a": "2", "b": "e \"x\" y\nf", "c": "3"});
    assert_eq!((rows, rejects), (vec![first, second], vec![]));
}

#[test]
fn lines_that_may_be_one_row_or_several_are_one_dead_letter() {
    for row in [
        "1,\"said \"hi\" once\nthen, much, later\nleft\",3",
        "1,\"said \"hi\", twice\nand left\",3",
        "1,\"size 5\"\nand more\",3",
        "1,\"said \"no\", then left\nsee you\nThanks,\",3",
        "1,\"said \"no\", then left\nThanks, Ann\",3",
        "\"said \"hi\" once\n\"Quality first\"\",2,3",
        "\"size 5\"\n\"Bye\" she said\nsize 6\"\",2,3",
        "1,2,\"size 5\"\nand more\"",
        "k,\"said \"hi\" once\n\"Bye\" she said\nand left\",3",
    ] {
        assert_eq!(outcome(row), (vec![], vec![row.to_owned()]), "{row:?}");
    }
}

#[test]
fn inches_and_repaired_rows_join_no_lines() {
    for (rows, count) in [
        ("1,2,\"a \"b\" c\"\nk,2,\"d \"e\" f\"", 2),
        ("1,2,\"a\"\nk,2,\"said \"hi\"\nand left\"", 2),
        ("1,\"a\",3\n2,nail 6\"", 2),
        ("1,2,\"a\"\n2,3,nail 6\"", 2),
        ("1,2,\"a\"\n2,3,4\n3,cap 5\"", 3),
        ("k,2,\"a\"\nl,3,4\nm,cap 5\"", 3),
        ("1,2,\"5\" nail\"\n2,3,nail 6\"", 2),
        ("1,\"a \"big\" box\",3\n2,\"a \"big\" bag\",4\n3,says \"hi\"", 3),
    ] {
        let (landed, rejects) = outcome(rows);
        assert_eq!((landed.len(), rejects), (count, vec![]), "{rows:?}");
    }
}

/// An exporter that puts quotes around its text and escapes nothing.
#[test]
fn record_of_a_naive_exporter_lands_whole_or_is_a_dead_letter() {
    const LINES: [&str; 11] = [
        "I clicked \"Save\" twice",
        "He said \"no way\", then left.",
        "\"Quality first\"",
        "\"Bye\" she said",
        "Monitor 27\"",
        "Cable 6\" long",
        "Thanks,",
        "please check",
        "red, green, blue and more",
        "2 cables, black",
        "",
    ];
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let (delimiter, place) = (*random.choice(&[",", ";", "\t"]).unwrap(), random.usize(2..5));
        let (mut text, mut records) = (["id", "a", "b", "c", "d"].join(delimiter), Vec::new());
        for id in 0..30 {
            let lines = (0..random.usize(..4)).map(|_| random.choice(LINES).unwrap());
            let mut cells = [id.to_string(), "u".into(), "v".into(), "w".into(), "x".into()];
            cells[place] = ["Hello"].into_iter().chain(lines).collect::<Vec<_>>().join("\n");
            cells[place].replace_range(..5, random.choice(["Hi", LINES[0], LINES[4]]).unwrap());
            let quoted = cells[1..].iter().map(|cell| format!("{delimiter}\"{cell}\""));
            text += &format!("\n{id}{}", quoted.collect::<String>());
            records.push(cells);
        }
        let options = ReadOptions { skip_rows: Some(0), header: Some(true), ..options() };
        let decoded = properties::decode(text.as_bytes(), &options, random.usize(1..2000));
        let mut landed = Vec::new();
        for row in decoded.rows() {
            let cells =
                ["id", "a", "b", "c", "d"].map(|name| row[name].as_str().unwrap_or("").to_owned());
            assert!(records.contains(&cells), "seed {seed}: {cells:?}");
            landed.push(cells);
        }
        let is_well_formed = |cells: &&[String; 5]| !cells[place].contains('"');
        assert!(
            records.iter().filter(is_well_formed).all(|record| landed.contains(record)),
            "seed {seed}"
        );
    }
}
