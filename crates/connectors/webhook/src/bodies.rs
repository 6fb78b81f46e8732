//! Turns the bodies of one commit into chunks.
//!
//! A chunk costs far more than a small record, so JSON bodies share one. Only a body that is known
//! to be valid may, since a broken one could run on into the next.

use std::borrow::Cow;
use std::sync::Arc;

use hyper::HeaderMap;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use skippr_connector::adapters::{message_chunks, unpacked_text};
use skippr_connector::{Data, Input, Piece, ReadContext};
use skippr_decode::json::syntax::{compact, is_valid};
use skippr_decode::{Chunk, FolderKey, Format, Guess, Reason, Unpacker};

use crate::form;
use crate::objects::{check_growth, joined, objects_in};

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
    /// That of the shared chunks.
    input: Arc<Input>,
    unpacker: Unpacker,
    chosen_format: Option<Format>,
    /// The rows are within each record, so fields that are added to its top would not land.
    has_record_field_path: bool,
    pieces: Vec<Piece>,
    bytes_read: u64,
    guesses: Vec<Guess>,
    /// Of the chunks so far, unpacked.
    pub bytes: u64,
}

impl Bodies {
    pub fn new(context: &ReadContext, chosen_format: Option<Format>) -> Self {
        let namespace = &context.default_namespace;
        let unpacker = context.unpacker_for(namespace).into_owned();
        Self {
            input: Input::new(context.source_name.clone(), namespace.clone(), None),
            chosen_format,
            has_record_field_path: context.has_record_field_path,
            unpacker,
            pieces: Vec::new(),
            bytes_read: 0,
            guesses: Vec::new(),
            bytes: 0,
        }
    }

    /// Each record of `body` gains `fields`.
    pub fn add(&mut self, kind: BodyKind, body: &[u8], fields: &[FolderKey]) {
        self.bytes_read += body.len() as u64;
        let added = match kind {
            BodyKind::Unreadable(cause) => Err(cause),
            BodyKind::Form => match self.form_in(body) {
                Some(form) => {
                    form::to_json(&form).and_then(|json| self.add_text(Format::Json, &json, fields))
                }
                None => self.add_text(self.chosen_format.unwrap_or(Format::Json), body, fields),
            },
            BodyKind::Text(format) => {
                self.add_text(self.chosen_format.unwrap_or(format), body, fields)
            }
        };
        if let Err(cause) = added {
            self.add_apart(vec![Chunk::rejected(body.into(), Reason::Message(cause.into()))]);
        }
    }

    pub fn finish(self) -> (Data, Vec<Guess>) {
        (Data { pieces: self.pieces, bytes_read: self.bytes_read, is_uniform: false }, self.guesses)
    }

    /// The body, unpacked, if it is the form that it claims to be.
    fn form_in<'b>(&self, body: &'b [u8]) -> Option<Cow<'b, [u8]>> {
        if !self.chosen_format.is_none_or(is_json) {
            return None;
        }
        if form::is_form(body) {
            return Some(body.into());
        }
        unpacked_text(body, &self.unpacker).filter(|text| form::is_form(text)).map(Cow::Owned)
    }

    /// The error is the cause for a dead letter.
    fn add_text(
        &mut self,
        format: Format,
        body: &[u8],
        fields: &[FolderKey],
    ) -> Result<(), &'static str> {
        let may_share = is_json(format) && (fields.is_empty() || !self.has_record_field_path);
        if let Some(objects) = may_share.then(|| self.valid_objects(body)).flatten() {
            return self.add_objects(objects, fields);
        }
        self.unpacker.options.format = Some(format);
        let Self { input, unpacker, guesses, .. } = self;
        let mut chunks = message_chunks(body, &input.namespace, unpacker, guesses);
        chunks.iter_mut().for_each(|chunk| chunk.folder_keys = fields.into());
        self.add_apart(chunks);
        Ok(())
    }

    /// The records of a body that is one object, or a list of objects, with no fault.
    fn valid_objects<'b>(&self, body: &'b [u8]) -> Option<Vec<&'b str>> {
        let Unpacker { options, limits, .. } = &self.unpacker;
        let is_plain = options.encoding.is_none() && body.len() <= limits.record_bytes;
        objects_in(str::from_utf8(body).ok().filter(|_| is_plain && is_valid(body, limits.depth))?)
    }

    fn add_objects(
        &mut self,
        objects: Vec<&str>,
        fields: &[FolderKey],
    ) -> Result<(), &'static str> {
        if fields.is_empty() {
            objects.into_iter().for_each(|object| self.add_line(object));
            return Ok(());
        }
        let member = |FolderKey { name, value }: &FolderKey| {
            format!("\"{name}\":{}", String::from_utf8_lossy(value))
        };
        let fields = format!("{{{}}}", fields.iter().map(member).collect::<Vec<_>>().join(","));
        check_growth(objects.len(), &fields)?;
        objects.into_iter().for_each(|object| self.add_line(&joined(&fields, object)));
        Ok(())
    }

    fn add_line(&mut self, object: &str) {
        let has_room = |last: &mut Piece| {
            Arc::ptr_eq(&last.input, &self.input) && last.chunk.text.len() < CHUNK_BYTES
        };
        let fresh = || Piece::new(&self.input, Chunk::of_json_lines(1));
        let mut piece = self.pieces.pop_if(has_room).unwrap_or_else(fresh);
        compact(object.as_bytes(), &mut piece.chunk.text);
        piece.chunk.text.push(b'\n');
        self.pieces.push(piece);
        self.bytes += object.len() as u64;
    }

    /// As an input of its own, so that how it spells numbers and dates says nothing of other bodies.
    fn add_apart(&mut self, chunks: Vec<Chunk>) {
        let input = Input::new(self.input.name.clone(), self.input.namespace.clone(), None);
        self.bytes += chunks.iter().map(Chunk::bytes).sum::<u64>();
        self.pieces.extend(chunks.into_iter().map(|chunk| Piece::new(&input, chunk)));
    }
}

fn is_json(format: Format) -> bool {
    matches!(format, Format::Json | Format::Jsonl)
}
