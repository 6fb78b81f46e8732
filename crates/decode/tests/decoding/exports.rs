//! Tables in many dialects and locales. Each is read right or refused by its cause, and never changed.

use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, UTF_16LE, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252};
use fastrand::Rng;
use serde_json::{Value, json};
use skippr_decode::ReadOptions;

use crate::properties::decode;

const HEADER: [&str; 6] = ["id", "town", "amount", "units", "day", "note"];
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
static SCRIPTS: [(&Encoding, [&str; 3]); 6] = [
    (UTF_8, ["Zürich", "Москва", "東京都"]),
    (UTF_16LE, ["Zürich", "Łódź", "Total"]),
    (WINDOWS_1252, ["Besançon", "São Paulo", "Düsseldorf"]),
    (WINDOWS_1251, ["Москва", "Казань", "Новосибирск"]),
    (WINDOWS_1250, ["Łódź", "Wrocław", "Dąbrowa Górnicza"]),
    (SHIFT_JIS, ["東京都", "大阪府", "さいたま市"]),
];
const NOTES: [&str; 9] = [
    "ok",
    "red, green",
    "a;b|c",
    "said \"no\"",
    "{\"memo\":\"\"}",
    "two\nlines",
    "C:\\new\\table",
    "tab\there",
    "it's 5\" long",
];

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

/// How one program writes numbers and dates.
struct Locale {
    point: char,
    grouping: &'static str,
    /// With `#` for the figure.
    negative: &'static str,
    positive: &'static str,
    date: &'static str,
}

impl Locale {
    fn random(random: &mut Rng) -> Self {
        let (point, grouping) =
            pick(random, &[('.', ""), ('.', ","), ('.', "'"), (',', ""), (',', ".")]);
        let (negative, positive) = pick(
            random,
            &[("-#", "#"), ("-#", "+#"), ("#-", "#"), ("(#)", "#"), ("-# EUR", "# EUR")],
        );
        let date = pick(random, &["y-m-d", "y/m/d", "d/m/y", "m/d/y", "d.m.y", "d-b-y"]);
        Self { point, grouping, negative, positive, date }
    }

    fn whole(&self, value: i64) -> String {
        let digits = value.to_string();
        let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
        groups.collect::<Vec<_>>().join(self.grouping)
    }

    fn amount(&self, cents: i64) -> String {
        let figure =
            format!("{}{}{:02}", self.whole(cents.abs() / 100), self.point, cents.abs() % 100);
        (if cents < 0 { self.negative } else { self.positive }).replace('#', &figure)
    }

    fn day(&self, month: usize, day: u32) -> String {
        let field = |letter| match letter {
            'y' => "2031".into(),
            'm' => format!("{month:02}"),
            'b' => MONTHS[month - 1].into(),
            'd' => format!("{day:02}"),
            other => String::from(other),
        };
        self.date.chars().map(field).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    WhereNeeded,
    Always,
    Spark,
    MySql,
}

/// How one program writes rows.
struct Dialect {
    delimiter: char,
    quoting: Quoting,
    row_end: String,
}

impl Dialect {
    fn random(random: &mut Rng) -> Self {
        let delimiter = pick(random, &[',', ';', '|', '\t']);
        let quoting = [Quoting::WhereNeeded, Quoting::Always, Quoting::Spark, Quoting::MySql];
        let quoting = pick(random, &quoting[..if delimiter == '\t' { 4 } else { 3 }]);
        Self { delimiter, quoting, row_end: pick(random, &["\n", "\r\n"]).into() }
    }

    fn cell(&self, text: Option<&str>) -> String {
        let Some(text) = text else {
            return if self.quoting == Quoting::MySql { "\\N" } else { "" }.into();
        };
        let escaped = |marks: &str| -> String {
            let with_escape =
                |letter| marks.contains(letter).then_some('\\').into_iter().chain([letter]);
            text.chars().flat_map(with_escape).collect()
        };
        match self.quoting {
            Quoting::MySql => escaped("\\\t\n"),
            Quoting::Always => format!("\"{}\"", text.replace('"', "\"\"")),
            _ if !text.contains([self.delimiter, '"', '\n']) => text.into(),
            Quoting::Spark => format!("\"{}\"", escaped("\\\"")),
            Quoting::WhereNeeded => format!("\"{}\"", text.replace('"', "\"\"")),
        }
    }

    fn row<'a>(&self, cells: impl IntoIterator<Item = Option<&'a str>>) -> String {
        let cells: Vec<_> = cells.into_iter().map(|cell| self.cell(cell)).collect();
        cells.join(&self.delimiter.to_string()) + &self.row_end
    }
}

/// A cell as it is written, and what it means.
type Cell = (Option<String>, Value);

struct Export {
    text: String,
    encoding: &'static Encoding,
    has_header: bool,
    rows: Vec<[Cell; 6]>,
}

impl Export {
    fn random(random: &mut Rng) -> Self {
        let (locale, mut dialect) = (Locale::random(random), Dialect::random(random));
        let ((encoding, towns), has_header) = (pick(random, &SCRIPTS), random.u8(..5) > 0);
        let mut text = String::new();
        if has_header {
            let titles = ["", "", "Sales by town\n\n", "# made: today, by Jo\n# unit: one\n"];
            text += &pick(random, &titles).replace('\n', &dialect.row_end);
            text += &dialect.row(HEADER.map(Some));
        }
        if has_header && random.u8(..6) == 0 {
            dialect.row_end.insert(0, dialect.delimiter);
        }
        let (mut rows, mut sum) = (Vec::new(), 0);
        for id in 1..=pick(random, &[3, 8, 40, 150]) {
            let (cents, units) = (random.i64(-300_000..900_000), random.i64(0..3000));
            let (month, day) = (random.usize(1..=12), random.u32(1..=28));
            // A file shows by its first null that it is MySQL's.
            let note = (id % 7 != 1).then(|| pick(random, &NOTES));
            let town = pick(random, &towns);
            let row: [Cell; 6] = [
                (Some(id.to_string()), json!(id)),
                (Some(town.into()), json!(town)),
                (Some(locale.amount(cents)), json!(cents as f64 / 100.0)),
                (Some(locale.whole(units)), json!(units)),
                (Some(locale.day(month, day)), json!(format!("2031-{month:02}-{day:02}"))),
                (note.map(Into::into), json!(note)),
            ];
            text += &dialect.row(row.iter().map(|cell| cell.0.as_deref()));
            if has_header && random.u8(..60) == 0 {
                text += &dialect.row(HEADER.map(Some));
            }
            rows.push(row);
            sum += cents;
        }
        match random.u8(..6) {
            0 => text += &format!("({} rows)\n", rows.len()),
            1 => {
                text += &dialect.row([
                    Some("Total"),
                    None,
                    Some(&*locale.amount(sum)),
                    None,
                    None,
                    None,
                ])
            }
            2 => text += "\nSource: the towns themselves\n",
            _ => {}
        }
        Self { text, encoding, has_header, rows }
    }

    fn bytes(&self) -> Vec<u8> {
        if self.encoding == UTF_16LE {
            return format!("\u{FEFF}{}", self.text)
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect();
        }
        self.encoding.encode(&self.text).0.into()
    }
}

#[test]
fn export_is_read_right_or_refused_by_its_cause() {
    const SEEDS: u64 = 600;
    let mut in_doubt = 0;
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let (export, chunk_bytes) = (Export::random(random), pick(random, &[200, usize::MAX]));
        let context = format!("seed {seed} in {}:\n{}", export.encoding.name(), export.text);
        let mut decoded = decode(&export.bytes(), &ReadOptions::default(), chunk_bytes);
        if !decoded.is_whole {
            assert!(decoded.refusal.contains("encoding") && decoded.lines.is_empty(), "{context}");
            assert!(![UTF_8, UTF_16LE].contains(&export.encoding), "{context}");
            let encoding = Some(export.encoding.name().into());
            let options = ReadOptions { encoding, ..ReadOptions::default() };
            decoded = decode(&export.bytes(), &options, chunk_bytes);
        }
        let landed = decoded.rows();
        assert_eq!((landed.len(), &decoded.rejects), (export.rows.len(), &vec![]), "{context}");
        let mut has_doubt = false;
        for (landed, row) in landed.iter().zip(&export.rows) {
            for (place, (written, meant)) in row.iter().enumerate() {
                let numbered = format!("column_{}", place + 1);
                let value = &landed[if export.has_header { HEADER[place] } else { &numbered }];
                let is_right =
                    value == meant || (value.is_number() && value.as_f64() == meant.as_f64());
                // Only a date can be in doubt, since the amounts show how numbers are spelled.
                let is_kept = HEADER[place] == "day" && value.as_str() == written.as_deref();
                assert!(is_right || is_kept, "{value} for {meant}, {context}");
                has_doubt |= !is_right;
            }
        }
        in_doubt += u64::from(has_doubt);
    }
    assert!(in_doubt < SEEDS / 20, "{in_doubt} files have dates that stayed text");
}
