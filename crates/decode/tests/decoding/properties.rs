//! Decoding from bytes to rows, and what must hold for any bytes. The fuzz targets use it too.

use std::io::Cursor;
use std::sync::Arc;

use serde_json::Value;
use skippr_columnar::arrow::Columns;
use skippr_columnar::print::write_json_lines;
use skippr_decode::{
    Chunk, ChunkReader, Evidence, Limits, Opened, ReadError, ReadOptions, Shred, Step, Text,
    Unpacker, build, observe,
};
use skippr_schema::{Profile, Rules, Schema, Type, evolve};
use skippr_transform::{Transform, TransformRules};

pub const LIMITS: Limits = Limits { record_bytes: 1 << 20, depth: 64, columns: 1500 };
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
    /// Of each shred whose records name one: its namespace, and its count of records.
    pub namespaces: Vec<(String, usize)>,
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

/// Which way chunks go through the decoder and a transform.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// By column wherever that is possible, as in a sync.
    Usual,
    ByRecord,
}

pub fn decode(bytes: &[u8], options: &ReadOptions, chunk_bytes: usize) -> Decoded {
    decode_with(
        reader_of(bytes, "", options, chunk_bytes),
        options,
        &Transform::default(),
        Route::Usual,
    )
    .0
}

/// `path` gives it its folder keys. `None` if the input is refused at its start.
pub fn reader_of(
    bytes: &[u8],
    path: &str,
    options: &ReadOptions,
    chunk_bytes: usize,
) -> Option<ChunkReader> {
    let unpacker =
        Unpacker { options: options.clone(), limits: LIMITS, scratch: std::env::temp_dir() };
    let bytes = bytes.to_vec();
    let open = Arc::new(move || Ok((Box::new(Cursor::new(bytes.clone())) as Text).into()));
    let Ok(Opened::Content(content)) = unpacker.open(open().ok()?) else { return None };
    let reader = ChunkReader::new(content, path, options, &LIMITS).chunks_up_to(chunk_bytes);
    Some(if path.is_empty() { reader } else { reader.of_file(unpacker.reopener(open)) })
}

/// Also returns whether every chunk went by column.
fn decode_with(
    reader: Option<ChunkReader>,
    options: &ReadOptions,
    transform: &Transform,
    route: Route,
) -> (Decoded, bool) {
    let Some(mut reader) = reader else { return (Decoded::default(), false) };
    let (mut chunks, mut refusal, mut bytes) = (Vec::new(), String::new(), 0);
    let is_whole = loop {
        match reader.step() {
            Ok(Step::Chunk(chunk)) if bytes + chunk.bytes() < MAX_BYTES => {
                bytes += chunk.bytes();
                chunks.push(chunk);
            }
            Err(ReadError::Refused { cause, .. }) => {
                refusal = cause;
                break false;
            }
            ended => break matches!(ended, Ok(Step::End)),
        }
    };
    let typed =
        (route == Route::Usual).then(|| decode_typed(&chunks, options, transform)).flatten();
    let (decoded, is_by_column) = match typed {
        Some(decoded) => (decoded, true),
        None => decode_text(chunks, options, transform, route),
    };
    (Decoded { is_whole, refusal, ..decoded }, is_by_column)
}

fn decode_typed(chunks: &[Chunk], options: &ReadOptions, transform: &Transform) -> Option<Decoded> {
    let all: Vec<_> = chunks
        .iter()
        .map(|chunk| transform.typed_columns(chunk, &LIMITS))
        .collect::<Option<_>>()?;
    all.first()?;
    let (mut seen, mut lines) = (Profile::default(), Vec::new());
    all.iter()
        .zip(0..)
        .for_each(|(columns, index)| columns.observe(&mut seen, index << 32, &LIMITS));
    let schema = infer(&seen, options);
    for columns in all {
        write_json_lines(&columns.fit(&Columns::of(&schema), &LIMITS)?, &mut lines).unwrap();
    }
    Some(Decoded { schema, lines: String::from_utf8(lines).unwrap(), ..Decoded::default() })
}

fn decode_text(
    chunks: Vec<Chunk>,
    options: &ReadOptions,
    transform: &Transform,
    route: Route,
) -> (Decoded, bool) {
    let (mut evidence, dates) = (Evidence::default(), options.dates().map(Arc::new));
    let (mut pieces, mut is_by_column): (Vec<(Chunk, Vec<Shred>)>, _) = (Vec::new(), true);
    for mut chunk in chunks {
        is_by_column &= !chunk.is_typed();
        chunk.print(&LIMITS).unwrap();
        let transformed = match route {
            Route::Usual => transform.apply(&chunk, &LIMITS, options.repairs()),
            Route::ByRecord => transform.apply_by_record(&chunk, &LIMITS, options.repairs()),
        };
        is_by_column &= transformed.is_by_column();
        let mut shreds = transform.shred(transformed, &chunk, &LIMITS, &|_| None);
        for shred in &mut shreds {
            shred.look_again(&chunk, false, dates.as_ref());
            evidence.add(shred);
        }
        pieces.push((chunk, shreds));
    }
    let (mut seen, spelling) = (Profile::default(), evidence.spelling(options.numbers()));
    for (shred, index) in pieces.iter_mut().flat_map(|(_, shreds)| shreds).zip(0..) {
        shred.spell(&spelling);
        observe(&mut seen, shred, index << 32, &LIMITS);
    }
    let mut decoded = Decoded { schema: infer(&seen, options), ..Decoded::default() };
    let (columns, mut lines) = (Columns::of(&decoded.schema), Vec::new());
    for (chunk, shreds) in &mut pieces {
        for shred in shreds.iter_mut().filter(|shred| shred.has_output()) {
            shred.follow(&decoded.schema.precedents);
            let built = build(&chunk.text, shred, &columns, false, &LIMITS).unwrap();
            assert_eq!(built.rows.num_rows() + built.rejects.len(), shred.records());
            write_json_lines(&built.rows, &mut lines).unwrap();
            decoded.namespaces.extend(shred.namespace().map(|name| (name.into(), shred.records())));
            decoded.repairs += shred.repairs().values().sum::<u64>();
            decoded.rejects.extend(built.rejects.iter().map(|reject| {
                (String::from_utf8_lossy(&reject.record(chunk)).into(), reject.reason.code())
            }));
        }
    }
    (Decoded { lines: String::from_utf8(lines).unwrap(), ..decoded }, is_by_column)
}

fn infer(seen: &Profile, options: &ReadOptions) -> Schema {
    let rules = Rules {
        text_columns: Vec::new(),
        pins: Vec::new(),
        contract: false,
        keep_discovered: false,
        forgets_unseen: false,
        infer_cell_types: options.infer_types.unwrap_or(true),
        unsplit: Vec::new(),
        has_nanoseconds: true,
        follows_source_types: false,
        max_columns: LIMITS.columns,
    };
    evolve(&Schema::default(), seen, &rules)
}

/// Going by column gives just what going by record does. Returns whether every chunk went by column.
pub fn check_routes(
    bytes: &[u8],
    path: &str,
    options: &ReadOptions,
    rules: &TransformRules,
) -> bool {
    let [(mut usual, is_by_column), (mut by_record, _)] =
        [Route::Usual, Route::ByRecord].map(|route| {
            let transform = Transform::new(rules).ok().unwrap();
            decode_with(reader_of(bytes, path, options, usize::MAX), options, &transform, route)
        });
    for decoded in [&mut usual, &mut by_record] {
        // The two ways group rejects differently, and a field with no type has no place among the columns yet.
        decoded.rejects.sort();
        decoded
            .schema
            .fields
            .sort_by_key(|field| (field.ty == Type::Null).then(|| field.name.clone()));
    }
    assert_eq!((&usual.lines, &usual.rejects), (&by_record.lines, &by_record.rejects));
    assert_eq!(usual, by_record);
    is_by_column
}

/// Any cut gives the same rows, and dead letters with the same text. Inference finds a column for
/// every value. Returns whether that text is also parted into the same dead letters.
pub fn check_cuts(bytes: &[u8], options: &ReadOptions, chunk_bytes: usize) -> bool {
    let (cut, whole) = (decode(bytes, options, chunk_bytes), decode(bytes, options, usize::MAX));
    let rejected = |decoded: &Decoded| {
        let letters = decoded.rejects.iter().flat_map(|(record, _)| record.chars());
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
    let (transform, reader) =
        (Transform::new(&rules).ok().unwrap(), reader_of(bytes, "", options, usize::MAX));
    let plain = decode(bytes, options, usize::MAX);
    let (transformed, _) = decode_with(reader, options, &transform, Route::Usual);
    let count = |decoded: &Decoded| decoded.lines.lines().count() + decoded.rejects.len();
    assert_eq!(count(&transformed), count(&plain));
    assert!(
        transformed.schema.fields.iter().flat_map(|field| &field.keys).all(|key| key.text != "id")
    );
}
