//! What queues and partitioned logs share.

use std::io::{self, Cursor, Read};
use std::time::Duration;

use crate::ReadMode;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_error::{Error, Result};

use skippr_decode::{
    Body, Chunk, ChunkReader, Content, Guess, Opened, ReadError, Reason, Step, Text, Unpacker,
};

const SAMPLE_WAIT: Duration = Duration::from_secs(2);
/// A message is decoded in memory, and a small one can unpack to any size. A higher
/// `limits.record_bytes` raises this.
const UNPACKED_BYTES: usize = 64 << 20;
const IDLE_VARIABLE: &str = "SKIPPR_RUNTIME_ONCE_IDLE_TIMEOUT_SECONDS";

// The `mode` of a source of messages. The fields that have this type say what it means.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ConsumeMode {
    Batch,
    Stream,
}

impl ConsumeMode {
    /// How long a scan waits for a message before it ends. `batch` is what that mode waits.
    pub fn idle_time(self, mode: ReadMode, batch: Duration) -> Result<Option<Duration>> {
        let given = std::env::var(IDLE_VARIABLE).ok().filter(|text| !text.is_empty());
        let seconds = || {
            given.map_or(Ok(60), |text| text.trim().parse::<u32>()).map_err(|_| {
                Error::config(format!("{IDLE_VARIABLE} is not a whole number"))
                    .fix("set it to seconds, such as 60")
            })
        };
        Ok(match (self, mode) {
            (_, ReadMode::Sample | ReadMode::Preview | ReadMode::Audit) => Some(SAMPLE_WAIT),
            (Self::Batch, _) => Some(batch),
            (Self::Stream, ReadMode::Drain) => Some(Duration::from_secs(seconds()?.max(1).into())),
            (Self::Stream, ReadMode::Follow) => None,
        })
    }
}

/// Reads one message as a small file. It will not be read again, so one that gives no record is kept as a dead letter.
pub fn chunks(
    body: &[u8],
    namespace: &str,
    unpacker: &Unpacker,
    guesses: &mut Vec<Guess>,
) -> Vec<Chunk> {
    let limit = limit_for(body, unpacker);
    let mut read = || {
        let content = match open(body, unpacker)? {
            Opened::Content(content) => content,
            Opened::Zip(_) | Opened::Workbook(_) => {
                let cause = "it is a workbook or an archive, which only the File, S3 and Stdin \
                             sources read";
                return Err(ReadError::Refused { cause: cause.into(), fix: String::new() });
            }
        };
        let name = format!("a message of {namespace}");
        let (mut reader, mut chunks) =
            (ChunkReader::new(content, &name, &unpacker.options, &unpacker.limits), Vec::new());
        // Typed formats have compression of their own, inside.
        let mut typed_bytes = 0;
        while let Step::Chunk(chunk) = reader.step()? {
            typed_bytes += if chunk.is_typed() { chunk.bytes() } else { 0 };
            if typed_bytes > limit {
                return Err(too_large(limit).into());
            }
            chunks.push(chunk);
        }
        guesses.extend(reader.take_guesses());
        Ok(chunks)
    };
    let is_empty_list = || body.iter().filter(|byte| !byte.is_ascii_whitespace()).eq(b"[]");
    let cause = match read() {
        Ok(chunks) if chunks.is_empty() && !is_empty_list() => "it holds no record".into(),
        Ok(chunks) => return chunks,
        Err(ReadError::Refused { cause, .. }) => cause,
        Err(ReadError::Io(error)) => error.to_string(),
    };
    vec![Chunk::rejected(body.into(), Reason::Message(cause))]
}

/// The text within a compressed message. `None` for any other, and if it cannot be unpacked.
pub fn unpacked_text(body: &[u8], unpacker: &Unpacker) -> Option<Vec<u8>> {
    let Ok(Opened::Content(Content { body: Body::Text { mut text, .. }, is_packed: true })) =
        open(body, unpacker)
    else {
        return None;
    };
    let mut unpacked = Vec::new();
    text.read_to_end(&mut unpacked).ok().map(|_| unpacked)
}

fn limit_for(body: &[u8], unpacker: &Unpacker) -> u64 {
    UNPACKED_BYTES.max(unpacker.limits.record_bytes).max(body.len()) as u64
}

fn open(body: &[u8], unpacker: &Unpacker) -> Result<Opened, ReadError> {
    let raw = (Box::new(Cursor::new(body.to_vec())) as Text).into();
    let limit = limit_for(body, unpacker);
    unpacker.open_through(raw, &|text| Box::new(Bounded { text, read: 0, limit }))
}

/// Fails once it has given more than `limit` bytes.
struct Bounded {
    text: Text,
    read: u64,
    limit: u64,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.read += count as u64;
        if self.read > self.limit { Err(too_large(self.limit)) } else { Ok(count) }
    }
}

fn too_large(limit: u64) -> io::Error {
    io::Error::other(format!(
        "it unpacks to over {limit} bytes; a higher limits.record_bytes allows that"
    ))
}
