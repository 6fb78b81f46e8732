//! Reads a chunk from its input a second time, so that it need not be kept in memory or on disk.

use std::io::{self, Read};

use xxhash_rust::xxh3::xxh3_64;

use super::typed::{TypedReader, bytes_of};
use super::{Body, Content, Text};
use crate::chunk::{Chunk, Layout};
use crate::typed::damaged;

/// A chunk without its records.
#[derive(Clone)]
pub struct ChunkStub {
    chunk: Chunk,
    /// In rows for a typed input, and otherwise in the input's bytes.
    length: usize,
    hash: u64,
}

impl ChunkStub {
    /// A hash of the chunk's records and of its place in its input.
    pub fn fingerprint(&self) -> u64 {
        self.hash.wrapping_add(self.chunk.offset)
    }
}

impl Chunk {
    /// Call it on a chunk as its reader gave it.
    pub fn stub(&self) -> ChunkStub {
        let mut chunk = self.with_text(Vec::new());
        if self.is_typed() {
            chunk.layout = Layout::Tagged { has_sample: true };
        }
        let length = self.row_hashes.as_ref().map_or(self.input_bytes(), Vec::len);
        ChunkStub { chunk, length, hash: self.content_hash() }
    }

    fn content_hash(&self) -> u64 {
        self.row_hashes
            .as_ref()
            .map_or_else(|| xxh3_64(&self.text), |rows| xxh3_64(&bytes_of(rows)))
    }
}

/// One input, opened again.
pub struct Rereader(Input);

enum Input {
    /// With the count of the bytes that have been read.
    Text(Text, u64),
    Typed(Box<TypedReader>),
}

impl Rereader {
    pub fn new(content: Content) -> Self {
        Self(match content.body {
            Body::Text { text, .. } | Body::Sheet(text) => Input::Text(text, 0),
            Body::Typed(format) => Input::Typed(Box::new(TypedReader::new(format))),
        })
    }

    /// Stubs must come in the order of the input. It fails if the records are no longer the same.
    pub fn fetch(&mut self, stub: &ChunkStub) -> io::Result<Chunk> {
        let ChunkStub { chunk: model, length, hash } = stub;
        let chunk = match &mut self.0 {
            Input::Text(text, read) => {
                let mut bytes = vec![0; *length];
                io::copy(&mut text.take(model.offset - *read), &mut io::sink())?;
                *read = model.offset + *length as u64;
                text.read_exact(&mut bytes)?;
                model.with_input(bytes)
            }
            Input::Typed(reader) => Chunk {
                is_first: model.is_first,
                folder_keys: model.folder_keys.clone(),
                ..reader.chunk_at(model.offset, *length)?
            },
        };
        if chunk.content_hash() == *hash { Ok(chunk) } else { Err(damaged("it has changed")) }
    }
}
