//! The header and the blocks of an Avro file.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use super::measure::measure;
use super::values::{read_count, read_length};
use super::{AvroRows, AvroSchema, MAGIC};
use crate::input::{Codec, ReadError, Text};
use crate::typed::{FormatReader, STEP_BYTES, TypedRows, damaged, read_bytes};

/// About how large the rows of one step are, once they are decoded.
const GROUP_BYTES: u64 = 256 << 10;
const MAX_HEADER_BYTES: u64 = 64 << 20;
/// Snappy packs no tighter than this.
const SNAPPY_EXPANSION: usize = 32;

#[derive(Clone, Copy)]
enum Packing {
    None,
    Snappy,
    Stream(Codec),
}

pub(crate) struct Container {
    input: BufReader<Text>,
    schema: Arc<AvroSchema>,
    packing: Packing,
    marker: [u8; 16],
    /// What is left of the block, unpacked: first `window` from `start` on, and then `block`.
    window: Vec<u8>,
    start: usize,
    block: Text,
    records_left: u64,
    empty_values: u32,
    record_bytes: usize,
}

impl Container {
    pub fn open(input: Text, record_bytes: usize) -> Result<Self, ReadError> {
        let mut input = BufReader::new(input);
        let (header, marker) = read_header(&mut (&mut input).take(MAX_HEADER_BYTES))?;
        let entry = |key: &str| header.get(key.as_bytes()).map(Vec::as_slice);
        let refuse = |cause| ReadError::Refused {
            cause,
            fix: "write it again with a standard Avro library".into(),
        };
        let schema = AvroSchema::parse(entry("avro.schema").unwrap_or_default())
            .map(Arc::new)
            .map_err(|problem| refuse(format!("its Avro schema {problem}")))?;
        let packing = match entry("avro.codec").unwrap_or(b"null") {
            b"null" => Packing::None,
            b"snappy" => Packing::Snappy,
            b"deflate" => Packing::Stream(Codec::Deflate),
            b"zstandard" => Packing::Stream(Codec::Zstd),
            b"bzip2" => Packing::Stream(Codec::Bzip2),
            b"xz" => Packing::Stream(Codec::Xz),
            other => {
                let name = String::from_utf8_lossy(&other[..other.len().min(20)]);
                return Err(refuse(format!("its codec \"{name}\" is not one of Avro's")));
            }
        };

        Ok(Self {
            input,
            schema,
            packing,
            marker,
            window: Vec::new(),
            start: 0,
            block: Box::new(io::empty()),
            records_left: 0,
            empty_values: 0,
            record_bytes,
        })
    }

    /// The count of its records, or `None` at the end of the file.
    fn next_block(&mut self) -> io::Result<Option<u64>> {
        if self.start < self.window.len() || self.widen_window()? {
            return Err(damaged("a block holds more than its records"));
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let (records, length) = (read_length(&mut self.input)?, read_length(&mut self.input)?);
        let mut packed = Vec::new();
        read_bytes(&mut self.input, length, &mut packed)?;
        if read_marker(&mut self.input)? != self.marker {
            return Err(damaged("a block does not end in the file's marker"));
        }
        self.block = match self.packing {
            Packing::None => Box::new(Cursor::new(packed)),
            Packing::Snappy => Box::new(Cursor::new(unsnap(&packed)?)),
            Packing::Stream(codec) => codec.unpack(Cursor::new(packed))?,
        };
        Ok(Some(records))
    }

    /// Unpacks more of the block. False if it has no more.
    fn widen_window(&mut self) -> io::Result<bool> {
        self.window.drain(..std::mem::take(&mut self.start));
        let wanted = self.window.len().max(STEP_BYTES) as u64;
        Ok((&mut self.block).take(wanted).read_to_end(&mut self.window)? > 0)
    }

    /// Passes over a record that is too large to hold, and keeps the start of its text.
    fn oversized(&mut self) -> io::Result<TypedRows> {
        let (window, mut line) = (&self.window[self.start..], Vec::new());
        let mut input = BufReader::new(window.chain(&mut self.block));
        self.schema.print(&mut input, self.record_bytes, &mut line)?;
        self.window = [input.buffer(), input.get_ref().get_ref().0].concat();
        (self.start, self.records_left, self.empty_values) = (0, self.records_left - 1, 0);
        Ok(TypedRows::Oversized(line))
    }
}

impl FormatReader for Container {
    fn no_rows(&self) -> TypedRows {
        TypedRows::Avro(AvroRows::new(self.schema.clone()))
    }

    fn next_rows(&mut self) -> io::Result<Option<TypedRows>> {
        if self.records_left == 0 {
            let Some(records) = self.next_block()? else { return Ok(None) };
            self.records_left = records;
        }
        let (mut rows, mut size) = (AvroRows::new(self.schema.clone()), 0);
        while self.records_left > 0 && size < GROUP_BYTES {
            let window = &self.window[self.start..];
            match measure(&self.schema.schema, window, &mut self.empty_values) {
                Ok(record) if record.length <= self.record_bytes => {
                    rows.push(&window[..record.length], record.size);
                    (self.start, size) = (self.start + record.length, size + record.size);
                    self.records_left -= 1;
                }
                // The rows before it go first, and the next call meets this record again.
                _ if rows.len() > 0 => break,
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                Err(error) if window.len() <= self.record_bytes => {
                    self.widen_window()?.then_some(()).ok_or(error)?
                }
                _ => return self.oversized().map(Some),
            }
        }
        Ok(Some(TypedRows::Avro(rows)))
    }
}

type Header = HashMap<Vec<u8>, Vec<u8>>;

fn read_header(input: &mut impl Read) -> io::Result<(Header, [u8; 16])> {
    read_bytes(&mut *input, MAGIC.len() as u64, &mut Vec::new())?;
    let mut header = Header::new();
    while let count @ 1.. = read_count(input)? {
        for _ in 0..count {
            let mut entry = [Vec::new(), Vec::new()];
            for part in &mut entry {
                let length = read_length(input)?;
                read_bytes(&mut *input, length, part)?;
            }
            let [key, value] = entry;
            header.insert(key, value);
        }
    }
    Ok((header, read_marker(input)?))
}

fn read_marker(input: &mut impl Read) -> io::Result<[u8; 16]> {
    let mut marker = [0; 16];
    input.read_exact(&mut marker).map(|()| marker)
}

fn unsnap(block: &[u8]) -> io::Result<Vec<u8>> {
    let (packed, &checksum) = block.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
    if snap::raw::decompress_len(packed)? > packed.len() * SNAPPY_EXPANSION {
        return Err(damaged("a block claims a size that it cannot have"));
    }
    let (bytes, mut crc) = (snap::raw::Decoder::new().decompress_vec(packed)?, flate2::Crc::new());
    crc.update(&bytes);
    if crc.sum() == u32::from_be_bytes(checksum) {
        Ok(bytes)
    } else {
        Err(damaged("a block fails its checksum"))
    }
}
