//! Our decoders against `serde_json` and `csv`, on seeded input that is cut into chunks at random.

mod delimited;
mod json;

use std::io::Cursor;

use serde_json::Value;
use skippr_formats::arrow::Columns;
use skippr_formats::output::write_json_lines;
use skippr_formats::{ChunkReader, Content, Limits, ReadOptions, Step, build, observe, shred};
use skippr_schema::{Profile, Rules, Schema, evolve};

#[derive(Debug, PartialEq)]
struct Decoded {
    schema: Schema,
    rows: Vec<Value>,
    /// Each rejected record with its failure code.
    rejects: Vec<(String, &'static str)>,
}

fn decode(text: &[u8], name: &str, options: &ReadOptions, chunk_bytes: usize) -> Decoded {
    let limits = Limits::default();
    let input = Content { text: Box::new(Cursor::new(text.to_vec())), is_typed: false };
    let mut reader = ChunkReader::new(input, name, options, &limits).chunks_up_to(chunk_bytes);
    let (mut pieces, mut seen) = (Vec::new(), Profile::default());
    while let Ok(Step::Chunk(chunk)) = reader.step() {
        let shreds = shred(&chunk, &limits, options.repairs());
        shreds.iter().for_each(|shred| observe(&mut seen, shred, chunk.offset << 32, &limits));
        pieces.push((chunk, shreds));
    }
    let rules = Rules {
        pins: Vec::new(),
        contract: false,
        keep_discovered: false,
        infer_cell_types: options.infer_types.unwrap_or(true),
        numbers: None,
        dates: None,
        max_columns: limits.columns,
    };
    let schema = evolve(&Schema::default(), &seen, &rules);
    let (columns, mut lines, mut rejects) = (Columns::of(&schema), Vec::new(), Vec::new());
    for (chunk, shreds) in &pieces {
        for shred in shreds {
            let built = build(&chunk.text, shred, &columns, false, &limits).unwrap();
            write_json_lines(&built.rows, &mut lines).unwrap();
            rejects.extend(built.rejects.into_iter().map(|reject| {
                (String::from_utf8_lossy(&chunk.text[reject.range]).into(), reject.reason.code())
            }));
        }
    }
    let rows =
        serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap).collect();
    Decoded { schema, rows, rejects }
}

fn text(random: &mut fastrand::Rng) -> String {
    const PARTS: [&str; 16] =
        ["a", "é", "🚲", " ", "\"", "\\", "\n", "\r\n", "\t", ",", ";", "}", "{", "]", "}\n{", "z"];
    let parts = (0..random.usize(..6)).map(|_| random.choice(PARTS).unwrap());
    ["w"].into_iter().chain(parts).collect()
}

/// Overwrites, drops or adds a few bytes that matter to a parser.
fn damage(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..5) {
        let at = random.usize(..bytes.len());
        let byte = *random.choice(b"{}[]\",:\\\n\r 1e\xFF").unwrap();
        match random.u8(..3) {
            0 => bytes[at] = byte,
            1 => bytes.insert(at, byte),
            _ => bytes.retain({
                let mut index = 0..;
                move |_| index.next() != Some(at)
            }),
        }
    }
}
