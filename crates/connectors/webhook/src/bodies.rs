//! Turns the bodies of one commit into chunks.
//!
//! A chunk costs far more than a small record, so JSON bodies share one. Only a body that is known
//! to be valid may, since a broken one could run on into the next.

use std::sync::Arc;

use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use serde_json::value::RawValue;
use skippr_connector::adapters::message_chunks;
use skippr_connector::{Data, Input, Piece, ReadContext};
use skippr_decode::json::syntax::{compact, is_valid};
use skippr_decode::{Chunk, Format, Guess, Reason, Unpacker};

use crate::form;

const CHUNK_BYTES: usize = 512 << 10;

/// What a request's headers say of its body.
#[derive(Clone, Copy)]
pub enum BodyKind {
    /// Compression and the typed formats are told by their first bytes, whatever this is.
    Text(Format),
    Form,
    Unreadable(&'static str),
}

impl BodyKind {
    pub fn of(headers: &HeaderMap) -> Self {
        let value = |name| {
            let text = headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
            text.unwrap_or_default().split(';').next().unwrap_or_default().trim().to_lowercase()
        };
        if ["br", "deflate", "compress"].contains(&&*value(CONTENT_ENCODING)) {
            return Self::Unreadable("its Content-Encoding is neither gzip nor zstd");
        }
        match &*value(CONTENT_TYPE) {
            "application/x-www-form-urlencoded" => Self::Form,
            "text/csv" | "application/csv" => Self::Text(Format::Csv),
            "text/tab-separated-values" => Self::Text(Format::Tsv),
            other if other.ends_with("/xml") || other.ends_with("+xml") => Self::Text(Format::Xml),
            other if other.starts_with("multipart/") => Self::Unreadable("it is multipart"),
            _ => Self::Text(Format::Json),
        }
    }
}

pub struct Bodies {
    input: Arc<Input>,
    unpacker: Unpacker,
    /// The config's `format`, which counts for more than a request's `Content-Type`.
    chosen_format: Option<Format>,
    chunks: Vec<Chunk>,
    /// The last chunk is JSON lines that the next body may join.
    is_last_shared: bool,
    bytes_read: u64,
    guesses: Vec<Guess>,
    /// Of the chunks so far, unpacked.
    pub bytes: u64,
}

impl Bodies {
    pub fn new(context: &ReadContext) -> Self {
        let namespace = &context.default_namespace;
        let unpacker = context.unpacker_for(namespace).into_owned();
        Self {
            input: Input::new(context.source_name.clone(), namespace.clone(), None),
            chosen_format: unpacker.options.format,
            unpacker,
            chunks: Vec::new(),
            is_last_shared: false,
            bytes_read: 0,
            guesses: Vec::new(),
            bytes: 0,
        }
    }

    pub fn add(&mut self, kind: BodyKind, body: &[u8]) {
        self.bytes_read += body.len() as u64;
        let may_be_form = self.chosen_format.is_none_or(is_json);
        match kind {
            BodyKind::Unreadable(cause) => self.reject(body, cause),
            BodyKind::Form if may_be_form && form::is_form(body) => match form::to_json(body) {
                Some(json) => self.add_text(Format::Json, &json),
                None => self.reject(body, "it is a form that is not UTF-8"),
            },
            BodyKind::Form => self.add_text(self.chosen_format.unwrap_or(Format::Json), body),
            BodyKind::Text(format) => self.add_text(self.chosen_format.unwrap_or(format), body),
        }
    }

    pub fn finish(self) -> (Data, Vec<Guess>) {
        let pieces = self.chunks.into_iter().map(|chunk| Piece::new(&self.input, chunk)).collect();
        (Data { pieces, bytes_read: self.bytes_read, is_uniform: false }, self.guesses)
    }

    fn add_text(&mut self, format: Format, body: &[u8]) {
        if let Some(objects) = is_json(format).then(|| self.valid_objects(body)).flatten() {
            return objects.into_iter().for_each(|object| self.add_line(object));
        }
        self.unpacker.options.format = Some(format);
        let Self { input, unpacker, guesses, .. } = self;
        for chunk in message_chunks(body, &input.namespace, unpacker, guesses) {
            self.add_chunk(chunk);
        }
    }

    /// The records of a body that is one object, or a list of objects, with no fault.
    fn valid_objects<'b>(&self, body: &'b [u8]) -> Option<Vec<&'b str>> {
        let Unpacker { options, limits, .. } = &self.unpacker;
        let is_plain = options.encoding.is_none() && body.len() <= limits.record_bytes;
        let text =
            str::from_utf8(body).ok().filter(|_| is_plain && is_valid(body, limits.depth))?;
        let values = match text.trim_ascii() {
            list if list.starts_with('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(list).ok()?;
                items.into_iter().map(RawValue::get).collect()
            }
            value => vec![value],
        };
        values.iter().all(|value| value.starts_with('{')).then_some(values)
    }

    fn add_line(&mut self, object: &str) {
        let has_room = |chunk: &Chunk| self.is_last_shared && chunk.text.len() < CHUNK_BYTES;
        let mut chunk =
            self.chunks.pop_if(|chunk| has_room(chunk)).unwrap_or_else(|| Chunk::of_json_lines(1));
        compact(object.as_bytes(), &mut chunk.text);
        chunk.text.push(b'\n');
        self.chunks.push(chunk);
        (self.bytes, self.is_last_shared) = (self.bytes + object.len() as u64, true);
    }

    fn reject(&mut self, body: &[u8], cause: &str) {
        self.add_chunk(Chunk::rejected(body.into(), Reason::Message(cause.into())));
    }

    fn add_chunk(&mut self, chunk: Chunk) {
        (self.bytes, self.is_last_shared) = (self.bytes + chunk.bytes(), false);
        self.chunks.push(chunk);
    }
}

fn is_json(format: Format) -> bool {
    matches!(format, Format::Json | Format::Jsonl)
}
