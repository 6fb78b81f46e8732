//! Decoding from bytes to rows, and what must hold for any bytes. The fuzz targets use it too.

use std::io::Cursor;
use std::sync::Arc;

use serde_json::Value;
use skippr_formats::arrow::Columns;
use skippr_formats::output::write_json_lines;
use skippr_formats::{
    ChunkReader, Evidence, Limits, Opened, ReadError, ReadOptions, Step, Text, Transform,
    TransformRules, Unpacker, build, observe, shred,
};
use skippr_schema::{Profile, Rules, Schema, evolve};

const LIMITS: Limits = Limits { record_bytes: 1 << 20, depth: 64, columns: 1500 };
/// A few bytes of a typed input can stand for any number of rows.
const MAX_BYTES: u64 = 256 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct Decoded {
    pub schema: Schema,
    /// As JSON Lines.
    pub lines: String,
    /// Each rejected record with its failure code.
    pub rejects: Vec<(String, &'static str)>,
    pub repairs: u64,
    /// The input was read to its end.
    pub is_whole: bool,
    /// Why it was not, if the reader has said.
    pub refusal: String,
}

impl Decoded {
    pub fn rows(&self) -> Vec<Value> {
        self.lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn decode(bytes: &[u8], options: &ReadOptions, chunk_bytes: usize) -> Decoded {
    decode_with(bytes, options, chunk_bytes, None)
}

fn decode_with(
    bytes: &[u8],
    options: &ReadOptions,
    chunk_bytes: usize,
    transform: Option<&Transform>,
) -> Decoded {
    let unpacker =
        Unpacker { options: options.clone(), limits: LIMITS, scratch: std::env::temp_dir() };
    let Ok(Opened::Content(content)) =
        unpacker.open((Box::new(Cursor::new(bytes.to_vec())) as Text).into())
    else {
        return Decoded::default();
    };
    let mut reader = ChunkReader::new(content, "", options, &LIMITS).chunks_up_to(chunk_bytes);
    let (mut pieces, mut evidence, dates) =
        (Vec::new(), Evidence::default(), options.dates().map(Arc::new));
    let mut refusal = String::new();
    let is_whole = loop {
        match reader.step() {
            Ok(Step::Chunk(chunk)) if chunk.offset + (chunk.text.len() as u64) < MAX_BYTES => {
                let mut shreds = match transform {
                    Some(own) => {
                        own.shred(own.apply(&chunk, &LIMITS, options.repairs()), &LIMITS, |_| None)
                    }
                    None => shred(&chunk, &LIMITS, options.repairs()),
                };
                for shred in &mut shreds {
                    shred.look_again(&chunk, false, dates.as_ref());
                    evidence.add(shred);
                }
                pieces.push((chunk, shreds));
            }
            Err(ReadError::Refused { cause, .. }) => {
                refusal = cause;
                break false;
            }
            ended => break matches!(ended, Ok(Step::End)),
        }
    };
    let (mut seen, spelling) = (Profile::default(), evidence.spelling(options.numbers()));
    for (chunk, shreds) in &mut pieces {
        for shred in shreds {
            shred.spell(&spelling);
            observe(&mut seen, shred, chunk.offset << 32, &LIMITS);
        }
    }
    let rules = Rules {
        text_columns: Vec::new(),
        pins: Vec::new(),
        contract: false,
        keep_discovered: false,
        forgets_unseen: false,
        infer_cell_types: options.infer_types.unwrap_or(true),
        unsplit: Vec::new(),
        max_columns: LIMITS.columns,
    };
    let mut decoded = Decoded {
        schema: evolve(&Schema::default(), &seen, &rules),
        is_whole,
        refusal,
        ..Decoded::default()
    };
    let (columns, mut lines) = (Columns::of(&decoded.schema), Vec::new());
    for (chunk, shreds) in &mut pieces {
        for shred in shreds.iter_mut().filter(|shred| shred.has_output()) {
            shred.follow(&decoded.schema.precedents);
            let built = build(&chunk.text, shred, &columns, false, &LIMITS).unwrap();
            assert_eq!(built.rows.num_rows() + built.rejects.len(), shred.records());
            write_json_lines(&built.rows, &mut lines).unwrap();
            decoded.repairs += shred.repairs().values().sum::<u64>();
            decoded.rejects.extend(built.rejects.iter().map(|reject| {
                (String::from_utf8_lossy(&reject.record(chunk)).into(), reject.reason.code())
            }));
        }
    }
    Decoded { lines: String::from_utf8(lines).unwrap(), ..decoded }
}

/// Any cut gives the same rows, and dead letters with the same text. Inference finds a column for
/// every value. Returns whether that text is also parted into the same dead letters.
pub fn check_cuts(bytes: &[u8], options: &ReadOptions, chunk_bytes: usize) -> bool {
    let (cut, whole) = (decode(bytes, options, chunk_bytes), decode(bytes, options, usize::MAX));
    let rejected = |own: &Decoded| {
        let letters = own.rejects.iter().flat_map(|(record, _)| record.chars());
        letters
            .filter(|letter| !letter.is_ascii_whitespace() && !"[],".contains(*letter))
            .collect::<String>()
    };
    assert_eq!(cut.is_whole, whole.is_whole);
    if whole.is_whole {
        assert_eq!((rejected(&cut), &cut.lines), (rejected(&whole), &whole.lines));
    }
    let is_narrow = whole.schema.width() < LIMITS.columns / 2 && bytes.len() < LIMITS.columns;
    assert!(!is_narrow || whole.rejects.iter().all(|(_, code)| *code != "too_many_columns"));
    !whole.is_whole || cut.rejects == whole.rejects
}

/// What parses without repair is not changed by it.
pub fn check_repair(bytes: &[u8], options: &ReadOptions) {
    let strict = decode(bytes, &ReadOptions { repair: Some(false), ..options.clone() }, usize::MAX);
    if strict.rejects.is_empty() {
        assert_eq!(decode(bytes, options, usize::MAX), strict);
    }
}

/// A transform loses no record, and a field that it drops is in no schema.
pub fn check_transform(bytes: &[u8], options: &ReadOptions) {
    let (drop_fields, hash_fields) =
        (&["id".into(), "inner.id".into()], &["a".into(), "words".into()]);
    let rules = TransformRules {
        drop_fields,
        hash_fields,
        hash_key: Some("key"),
        rename_fields: vec![("b", "c")],
        flatten_events: bytes.len().is_multiple_of(2),
        ..TransformRules::default()
    };
    let transform = Transform::new(&rules).ok().flatten();
    let (plain, transformed) = (
        decode(bytes, options, usize::MAX),
        decode_with(bytes, options, usize::MAX, transform.as_ref()),
    );
    let count = |own: &Decoded| own.lines.lines().count() + own.rejects.len();
    assert_eq!(count(&transformed), count(&plain));
    assert!(
        transformed.schema.fields.iter().flat_map(|field| &field.keys).all(|key| key.text != "id")
    );
}
