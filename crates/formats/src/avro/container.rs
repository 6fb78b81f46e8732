//! The header and the blocks of an Avro file.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use super::MAGIC;
use super::schema::Schema;
use super::values::{Decoder, read_count, read_length, write_sample};
use crate::input::{Codec, ReadError, Text};
use crate::typed::{Lines, STEP_BYTES, damaged, end_line, read_bytes};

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
    schema: Schema,
    packing: Packing,
    marker: [u8; 16],
    block: BufReader<Text>,
    /// Of the block. `None` until the sample is out.
    records_left: Option<u64>,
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
        let schema = Schema::parse(entry("avro.schema").unwrap_or_default())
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
        let block = BufReader::with_capacity(0, Box::new(io::empty()) as Text);
        Ok(Self {
            input,
            schema,
            packing,
            marker,
            block,
            records_left: None,
            empty_values: 0,
            record_bytes,
        })
    }

    /// The count of its records, or `None` at the end of the file.
    fn next_block(&mut self) -> io::Result<Option<u64>> {
        if !self.block.fill_buf()?.is_empty() {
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
        self.block = BufReader::new(match self.packing {
            Packing::None => Box::new(Cursor::new(packed)),
            Packing::Snappy => Box::new(Cursor::new(unsnap(&packed)?)),
            Packing::Stream(codec) => codec.unpack(Cursor::new(packed))?,
        });
        Ok(Some(records))
    }
}

impl Lines for Container {
    fn more(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        match &mut self.records_left {
            None => {
                write_sample(&self.schema, self.schema.root, &mut Vec::new(), out);
                end_line(0, self.record_bytes, out);
                self.records_left = Some(0);
            }
            Some(0) => match self.next_block()? {
                None => return Ok(false),
                records => self.records_left = records,
            },
            Some(left) => {
                let (schema, input, empty_values) =
                    (&self.schema, &mut self.block, &mut self.empty_values);
                let mut decoder =
                    Decoder { schema, input, out, end: 0, empty_values, scratch: Vec::new() };
                while *left > 0 && decoder.out.len() < STEP_BYTES {
                    let start = decoder.out.len();
                    decoder.end = start + self.record_bytes + 1;
                    decoder.value(schema.root, 0)?;
                    end_line(start, self.record_bytes, decoder.out);
                    *left -= 1;
                }
            }
        }
        Ok(true)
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
