//! Gathers a topic's messages into chunks, one partition to each.
//!
//! A chunk counts offsets as its lines, so a dead letter's line is its message's offset.

use std::collections::BTreeMap;
use std::sync::Arc;

use skippr_decode::avro::AvroSchema;
use skippr_decode::{Chunk, Format, Reason, Unpacker};
use skippr_error::Result;
use skippr_wal::{Checkpoint, CheckpointUpdate};

use super::offsets::{Offset, Offsets};
use super::{Body, Entry, Mark, TaggedRecords, Topic};
use crate::adapters::message;
use crate::adapters::window::{MIN_CHUNK_WEIGHT, Window};
use crate::changes::{Operation, RowChange};
use crate::{Input, Piece};

const CHUNK_BYTES: usize = 512 << 10;
/// Missing offsets are blank lines in JSON, up to this many.
const MAX_PADDING: i64 = 64;
/// A zero and the schema's id.
const AVRO_FRAME_BYTES: usize = 5;

/// One partition's part of the window.
struct PartitionBuffer {
    input: Arc<Input>,
    next: i64,
    last: Option<Mark>,
    /// The offset of the last message that has removed a row.
    last_delete: Option<i64>,
    open: Option<OpenChunk>,
}

/// The chunk that the next message may join.
struct OpenChunk {
    chunk: Chunk,
    schema: Option<Arc<AvroSchema>>,
    changes: Vec<RowChange>,
    /// The offset of its next line.
    line: i64,
}

/// The kind of chunk that a message needs.
#[derive(Clone, Copy)]
enum Content<'a> {
    JsonLines,
    Avro(&'a Arc<AvroSchema>),
    Tagged(&'a TaggedRecords<'a>),
}

pub(super) struct WindowBuilder {
    key: String,
    namespace: String,
    unpacker: Unpacker,
    joins_json: bool,
    lanes: BTreeMap<i32, PartitionBuffer>,
    window: Window,
    /// About how much work the window is, in bytes.
    pub weight: u64,
    pub tombstones: u64,
}

impl OpenChunk {
    fn new(content: Content, line: i64) -> Self {
        let (chunk, schema) = match content {
            Content::JsonLines => (Chunk::of_json_lines(line as u64), None),
            Content::Avro(schema) => (schema.chunk(line as u64), Some(schema.clone())),
            Content::Tagged(records) => {
                (Chunk::of_tagged_lines(records.sample.unwrap_or(b"{}"), line as u64), None)
            }
        };
        Self { chunk, schema, changes: Vec::new(), line }
    }

    fn takes(&self, content: Content, offset: i64) -> bool {
        let (chunk, missing) = (&self.chunk, offset - self.line);
        let is_alike = match content {
            Content::JsonLines => chunk.is_json() && missing <= MAX_PADDING,
            Content::Avro(schema) => {
                missing == 0
                    && self.schema.as_ref().is_some_and(|gathered| Arc::ptr_eq(gathered, schema))
            }
            Content::Tagged(records) => {
                (missing == 0 && !chunk.is_json() && self.schema.is_none())
                    && (records.fields.is_empty() && chunk.folder_keys.is_empty())
                    && self.changes.is_empty() == records.changes.is_empty()
                    && records.sample.is_none_or(|sample| chunk.text.starts_with(sample))
            }
        };
        is_alike && chunk.bytes() < CHUNK_BYTES as u64
    }
}

impl PartitionBuffer {
    fn close(&mut self, pieces: &mut Vec<Piece>) {
        pieces.extend(self.open.take().map(|OpenChunk { chunk, changes, .. }| Piece {
            changes: (!changes.is_empty()).then(|| changes.into()),
            ..Piece::new(&self.input, chunk)
        }));
    }

    /// The chunk to whose end the message at `offset` belongs.
    #[inline]
    fn chunk_for(
        &mut self,
        offset: i64,
        content: Content,
        pieces: &mut Vec<Piece>,
    ) -> &mut OpenChunk {
        if !self.open.as_ref().is_some_and(|open| open.takes(content, offset)) {
            self.close(pieces);
        }
        let open = self.open.get_or_insert_with(|| OpenChunk::new(content, offset));
        let text = &mut open.chunk.text;
        if text.len() > CHUNK_BYTES / 32 {
            text.reserve((CHUNK_BYTES * 17 / 16).saturating_sub(text.len()));
        }
        text.resize(text.len() + (offset - open.line) as usize, b'\n');
        open.line = offset + 1;
        open
    }

    /// Returns the weight that they add.
    fn add_tagged(&mut self, offset: i64, records: TaggedRecords, pieces: &mut Vec<Piece>) -> u64 {
        let removes = |change: &RowChange| {
            matches!(change.operation, Operation::Delete | Operation::Truncate | Operation::OldKey)
        };
        if records.changes.iter().any(removes) {
            self.last_delete = self.last_delete.max(Some(offset));
        }
        let before = pieces.len();
        let open = self.chunk_for(offset, Content::Tagged(&records), pieces);
        open.chunk.text.extend_from_slice(records.lines);
        open.line += records.changes.len().saturating_sub(1) as i64;
        open.changes.extend(records.changes);
        if !records.fields.is_empty() {
            open.chunk.folder_keys = records.fields.into();
        }
        records.lines.len() as u64 + (pieces.len() - before) as u64 * MIN_CHUNK_WEIGHT
    }
}

impl WindowBuilder {
    pub fn new(topic: &dyn Topic, unpacker: Unpacker) -> Self {
        let joins_json = matches!(unpacker.options.format, Some(Format::Json | Format::Jsonl))
            && unpacker.options.encoding.is_none();
        let (key, namespace) = (topic.key().into(), topic.namespace().into());
        let (lanes, window, weight, tombstones) = Default::default();
        Self { key, namespace, unpacker, joins_json, lanes, window, weight, tombstones }
    }

    /// Forgets every message and every position.
    pub fn clear(&mut self) {
        (self.lanes, self.window, self.weight, self.tombstones) = Default::default();
    }

    pub fn start_at(&mut self, partition: i32, start: Offset) {
        let lane = self.lane(partition);
        (lane.next, lane.last, lane.last_delete) =
            (start.next(), start.last(), start.last_delete());
    }

    fn lane(&mut self, partition: i32) -> &mut PartitionBuffer {
        self.lanes.entry(partition).or_insert_with(|| {
            let input =
                Input::new(format!("{}/{partition}", self.key), self.namespace.clone(), None);
            PartitionBuffer { input, next: 0, last: None, last_delete: None, open: None }
        })
    }

    pub fn add(&mut self, Entry { partition, offset, timestamp, leader_epoch, body }: Entry) {
        self.lane(partition);
        let Self { lanes, window, unpacker, .. } = self;
        let Some(lane) = lanes.get_mut(&partition).filter(|lane| offset >= lane.next) else {
            return;
        };
        lane.next = offset + 1;
        lane.last =
            timestamp.map(|timestamp| Mark { offset, timestamp, leader_epoch }).or(lane.last);
        let pieces = &mut window.pieces;
        let is_line = |bytes: &[u8]| {
            bytes.starts_with(b"{")
                && bytes.ends_with(b"}")
                && memchr::memchr(b'\n', bytes).is_none()
                && simdutf8::basic::from_utf8(bytes).is_ok()
        };
        let rejected =
            |bytes: &[u8], cause| vec![Chunk::rejected(bytes.into(), Reason::Message(cause))];
        let (bytes, own_chunks) = match body {
            Body::Gap => return,
            Body::Tombstone => return self.tombstones += 1,
            Body::Bytes(bytes) if self.joins_json && is_line(bytes.trim_ascii_end()) => {
                let text = &mut lane.chunk_for(offset, Content::JsonLines, pieces).chunk.text;
                text.extend_from_slice(bytes.trim_ascii_end());
                text.push(b'\n');
                (bytes, Vec::new())
            }
            Body::Bytes(bytes) => {
                (bytes, message::chunks(bytes, &self.namespace, unpacker, &mut window.guesses))
            }
            Body::WithFields(bytes, fields) => {
                let mut chunks =
                    message::chunks(bytes, &self.namespace, unpacker, &mut window.guesses);
                let fields: Arc<[_]> = fields.into();
                chunks.iter_mut().for_each(|chunk| chunk.folder_keys = fields.clone());
                (bytes, chunks)
            }
            Body::Tagged(records) => {
                window.bytes_read += records.lines.len() as u64;
                return self.weight += lane.add_tagged(offset, records, pieces);
            }
            Body::Avro(schema, framed) => {
                let chunk = &mut lane.chunk_for(offset, Content::Avro(schema), pieces).chunk;
                let before = chunk.bytes();
                let appended =
                    chunk.append_avro(framed.get(AVRO_FRAME_BYTES..).unwrap_or_default());
                self.weight += chunk.bytes() - before;
                (
                    framed,
                    appended.map_or_else(|cause| rejected(framed, cause.into()), |()| Vec::new()),
                )
            }
            Body::Faulty(bytes, cause) => (bytes, rejected(bytes, cause)),
        };
        self.weight += bytes.len() as u64 + own_chunks.len() as u64 * MIN_CHUNK_WEIGHT;
        window.bytes_read += bytes.len() as u64;
        for mut chunk in own_chunks {
            lane.close(pieces);
            chunk.line = offset as u64;
            pieces.push(Piece::new(&lane.input, chunk));
        }
    }

    /// With the updates from `handed`, which it brings up to date.
    pub fn take_window(&mut self, handed: &mut Offsets) -> Result<Window> {
        let mut window = std::mem::take(&mut self.window);
        self.weight = 0;
        for (&partition, lane) in &mut self.lanes {
            lane.close(&mut window.pieces);
            let to = Offset::new(lane.next, lane.last, lane.last_delete);
            let from = handed.0.insert(partition, to);
            if from != Some(to) {
                let from = from.as_ref().map(Checkpoint::new).transpose()?;
                window.updates.push(CheckpointUpdate {
                    key: lane.input.name.clone(),
                    from,
                    to: Some(Checkpoint::new(&to)?),
                });
            }
        }
        Ok(window)
    }
}
