//! Gathers a topic's messages into windows. A partition's checkpoint holds its next offset.
//!
//! A chunk counts offsets as its lines, so a dead letter's line is its message's offset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_error::{Error, Result};
use skippr_formats::{AvroSchema, Chunk, Format, Reason, Unpacker};
use skippr_wal::{Checkpoint, Durable, Move, State};

use super::offsets::{Offset, Offsets};
use super::{Input, MIN_CHUNK_WEIGHT, Piece, STACK_BYTES, Window, message};
use crate::pipeline::Pipeline;
use crate::source::{Body, Entry, Mark, Polled, Topic};
use crate::stop::Stop;

/// One thread gathers a window, so a larger one feeds the cores no faster and takes more fresh pages.
const WINDOW_BYTES: u64 = super::WINDOW_BYTES / 2;
const CHUNK_BYTES: usize = 512 << 10;
/// Rows are committed once no message has come for the first time, or the oldest has waited the second.
const QUIET: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_secs(5);
/// Missing offsets are blank lines in JSON, up to this many.
const MAX_PADDING: i64 = 64;
/// A zero and the schema's id.
const AVRO_FRAME_BYTES: usize = 5;
/// A look at the clock costs about as much as a message does.
const POLLS_PER_LOOK: usize = 64;

pub(crate) struct Partitions {
    topic: Box<dyn Topic>,
    gatherer: Gatherer,
    window_bytes: u64,
    linger: Duration,
    /// As of the last window. `None` until the topic has been told where to start.
    handed: Option<Offsets>,
    /// When the first and the last of the draft's messages came.
    waiting: Option<(Instant, Instant)>,
    failure: Option<Error>,
    has_backlog: bool,
    /// How the gathering of the next window ended, if that was done ahead.
    gathered: Option<Polled>,
}

impl Partitions {
    pub fn new(topic: Box<dyn Topic>, pipeline: &Pipeline) -> Self {
        let (key, namespace, unpacker) =
            (topic.key().into(), topic.namespace().into(), pipeline.unpacker());
        let joins_json = matches!(unpacker.options.format, Some(Format::Json | Format::Jsonl))
            && unpacker.options.encoding.is_none();
        let gatherer = Gatherer {
            key,
            namespace,
            unpacker,
            joins_json,
            lanes: BTreeMap::new(),
            window: Window::default(),
            weight: 0,
        };
        let window_bytes =
            WINDOW_BYTES.min(pipeline.buffer_bytes()).min(pipeline.first_load_bytes());
        Self {
            topic,
            gatherer,
            window_bytes,
            linger: LINGER.min(pipeline.buffer_time()),
            handed: None,
            waiting: None,
            failure: None,
            has_backlog: false,
            gathered: None,
        }
    }

    pub fn window_bytes(&self) -> u64 {
        self.window_bytes
    }

    /// Goes back to the log's positions with the next window.
    pub fn rewind(&mut self) {
        (self.handed, self.waiting, self.gatherer.window, self.gatherer.weight) =
            (None, None, Window::default(), 0);
        self.gatherer.lanes.clear();
        // A failure that lasts is met again, after the messages before it.
        (self.gathered, self.failure) = (None, None);
    }

    fn committed(&self, state: &State) -> Result<Offsets> {
        Offsets::committed(&self.gatherer.key, state)
    }

    pub fn acknowledge(&mut self, durable: &Durable, state: &State) -> Result<()> {
        self.waiting = None;
        self.committed(state).map(|offsets| self.topic.publish(&offsets.positions(), durable))
    }

    pub fn is_short_of_its_end(&self) -> bool {
        self.topic.is_short_of_its_end()
    }

    pub fn lag(&self, state: &State) -> Option<u64> {
        self.committed(state).ok().map(|offsets| self.topic.lag(&offsets.positions()))
    }

    /// `None` if the draft must go, since the partitions have changed.
    pub fn next(
        &mut self,
        patience: Duration,
        stop: &Stop,
        state: &State,
    ) -> Result<Option<Window>> {
        // The messages before a failure come first.
        self.failure.take_if(|_| self.gathered.is_none()).map_or(Ok(()), Err)?;
        self.has_backlog = false;
        let Some(mut handed) = self.handed.take() else { return self.start(state).map(Some) };
        let polled = self.gathered.take().unwrap_or_else(|| self.gather(patience, stop));
        if polled == Polled::Moved {
            return Ok(None);
        }
        let (mut window, now) = (self.gatherer.take_window(&mut handed)?, Instant::now());
        self.handed = Some(handed);
        if !window.moves.is_empty() {
            self.waiting = Some((self.waiting.map_or(now, |(first, _)| first), now));
        }
        // While a backlog lasts, a first load goes on to its full size.
        let is_settled = state.namespaces.values().any(|own| own.schema.is_settled());
        let is_due = |(first, last): (Instant, Instant)| {
            now - last >= QUIET
                || (now - first >= self.linger && (is_settled || polled == Polled::Idle))
        };
        window.ends_draft = self.failure.is_some() || self.waiting.is_some_and(is_due);
        window.is_last = self.failure.is_none() && (polled == Polled::Ended || stop.is_requested());
        self.has_backlog =
            polled == Polled::Busy && !window.is_last && window.bytes_read >= self.window_bytes / 2;
        window.warnings.extend(self.topic.take_warnings());
        Ok(Some(window))
    }

    fn gather(&mut self, patience: Duration, stop: &Stop) -> Polled {
        let (start, mut polled, mut polls) = (Instant::now(), Polled::Busy, 0);
        while polled == Polled::Busy && self.gatherer.weight < self.window_bytes {
            polls += 1;
            // A large window is worth a longer wait than an empty one.
            if polls % POLLS_PER_LOOK == 1
                && (stop.is_requested() || start.elapsed() > 10 * patience)
            {
                break;
            }
            polled = self
                .topic
                .poll(patience, &mut |entry| self.gatherer.add(entry))
                .unwrap_or_else(|error| {
                    self.failure = Some(error);
                    Polled::Idle
                });
        }
        polled
    }

    /// Gathers the next window on another thread, while `work` decodes this one.
    pub fn during<T>(&mut self, patience: Duration, stop: &Stop, work: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            if self.has_backlog {
                let gather = || self.gathered = Some(self.gather(patience, stop));
                let _ =
                    std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, gather);
            }
            work()
        })
    }

    /// A start at the end is committed at once, or a crash would move it.
    fn start(&mut self, state: &State) -> Result<Window> {
        let mut handed = self.committed(state)?;
        let (positions, marks) = (handed.positions(), handed.marks());
        let chosen = self.topic.seek(&positions, &marks)?;
        for (&partition, &next) in positions.iter().chain(&chosen) {
            let lane = self.gatherer.lane(partition);
            // A partition that has lost its end is read again from before its mark.
            let mark = marks.get(&partition).filter(|mark| mark.offset < next);
            (lane.next, lane.last) = (next, mark.copied());
        }
        let window = self.gatherer.take_window(&mut handed)?;
        self.handed = Some(handed);
        Ok(Window { is_preamble: !window.moves.is_empty(), ..window })
    }
}

/// One partition's part of the window.
struct Lane {
    input: Arc<Input>,
    next: i64,
    last: Option<Mark>,
    /// The chunk that the next message may join, its Avro schema, and the offset of its next line.
    open: Option<(Chunk, Option<Arc<AvroSchema>>, i64)>,
}

struct Gatherer {
    key: String,
    namespace: String,
    unpacker: Unpacker,
    joins_json: bool,
    lanes: BTreeMap<i32, Lane>,
    window: Window,
    weight: u64,
}

impl Lane {
    fn close(&mut self, pieces: &mut Vec<Piece>) {
        pieces.extend(self.open.take().map(|(chunk, ..)| Piece::new(&self.input, chunk)));
    }

    /// The chunk to whose end the message at `offset` belongs.
    fn chunk_for(
        &mut self,
        offset: i64,
        schema: Option<&Arc<AvroSchema>>,
        record_bytes: usize,
        pieces: &mut Vec<Piece>,
    ) -> &mut Chunk {
        let fits = |(chunk, own, line): &(Chunk, Option<Arc<AvroSchema>>, i64)| {
            chunk.text.len() < CHUNK_BYTES
                && own.as_ref().map(Arc::as_ptr) == schema.map(Arc::as_ptr)
                && offset - line <= if schema.is_some() { 0 } else { MAX_PADDING }
        };
        if !self.open.as_ref().is_some_and(fits) {
            self.close(pieces);
        }
        let fresh = || {
            schema.map_or_else(
                || Chunk::of_json_lines(offset as u64),
                |own| own.chunk(offset as u64, record_bytes),
            )
        };
        let (chunk, _, line) = self.open.get_or_insert_with(|| (fresh(), schema.cloned(), offset));
        if chunk.text.len() > CHUNK_BYTES / 32 {
            chunk.text.reserve((CHUNK_BYTES * 17 / 16).saturating_sub(chunk.text.len()));
        }
        chunk.text.resize(chunk.text.len() + (offset - *line) as usize, b'\n');
        *line = offset + 1;
        chunk
    }
}

impl Gatherer {
    fn lane(&mut self, partition: i32) -> &mut Lane {
        self.lanes.entry(partition).or_insert_with(|| {
            let input =
                Input::new(format!("{}/{partition}", self.key), self.namespace.clone(), None);
            Lane { input, next: 0, last: None, open: None }
        })
    }

    fn add(&mut self, Entry { partition, offset, timestamp, leader_epoch, body }: Entry) {
        self.lane(partition);
        let Self { lanes, window, unpacker, .. } = self;
        let Some(lane) = lanes.get_mut(&partition).filter(|lane| offset >= lane.next) else {
            return;
        };
        lane.next = offset + 1;
        lane.last =
            timestamp.map(|timestamp| Mark { offset, timestamp, leader_epoch }).or(lane.last);
        let (limit, pieces) = (unpacker.limits.record_bytes, &mut window.pieces);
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
            Body::Tombstone => return window.tombstones += 1,
            Body::Bytes(bytes) if self.joins_json && is_line(bytes.trim_ascii_end()) => {
                let text = &mut lane.chunk_for(offset, None, limit, pieces).text;
                text.extend_from_slice(bytes.trim_ascii_end());
                text.push(b'\n');
                (bytes, Vec::new())
            }
            Body::Bytes(bytes) => {
                (bytes, message::chunks(bytes, &self.namespace, unpacker, &mut window.guesses))
            }
            Body::Avro(schema, framed) => {
                let chunk = lane.chunk_for(offset, Some(schema), limit, pieces);
                let before = chunk.text.len();
                let appended =
                    schema.append(framed.get(AVRO_FRAME_BYTES..).unwrap_or_default(), chunk, limit);
                self.weight += (chunk.text.len() - before) as u64;
                (framed, appended.map_or_else(|cause| rejected(framed, cause), |()| Vec::new()))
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

    /// With the moves from `handed`, which it brings up to date.
    fn take_window(&mut self, handed: &mut Offsets) -> Result<Window> {
        let mut window = std::mem::take(&mut self.window);
        self.weight = 0;
        for (&partition, lane) in &mut self.lanes {
            lane.close(&mut window.pieces);
            let to = Offset::new(lane.next, lane.last);
            let from = handed.0.insert(partition, to);
            if from != Some(to) {
                let from = from.as_ref().map(Checkpoint::new).transpose()?;
                window.moves.push(Move {
                    key: lane.input.name.clone(),
                    from,
                    to: Some(Checkpoint::new(&to)?),
                });
            }
        }
        Ok(window)
    }
}
