//! Arrow IPC, as a file or as a stream.
//!
//! The framing is read here, since the library takes as much memory as a damaged length asks for.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::convert::fb_to_schema;
use arrow_ipc::reader::FileDecoder;
use arrow_ipc::{Block, MessageHeader, MetadataVersion, root_as_footer, root_as_message};
use arrow_schema::SchemaRef;

use super::{Batches, damaged, joined, read_bytes, refuse_joined, unsupported};
use crate::input::Text;

pub(crate) const FILE_MAGIC: &[u8] = b"ARROW1";
pub(crate) const CONTINUATION: [u8; 4] = [0xFF; 4];
/// No codec of Arrow's packs tighter than this.
const MAX_EXPANSION: i64 = 1 << 16;

pub(crate) fn read_stream(input: Text) -> io::Result<Batches> {
    let mut input = BufReader::new(input);
    let first = Message::read(&mut input)?.ok_or_else(|| damaged("it has no schema"))?;
    let (schema, mut decoder) = decoder_for(first.header()?.header_as_schema())?;
    let mut next = move || {
        while let Some(message) = Message::read(&mut input)? {
            if let Some(rows) = message.decode(&mut decoder)? {
                return Ok(Some(rows));
            }
        }
        // Streams that were written one after another must not end at the first.
        match input.read(&mut [0])? {
            0 => Ok(None),
            _ => Err(joined()),
        }
    };
    Ok(Batches { schema, rows: Box::new(std::iter::from_fn(move || next().transpose())) })
}

pub(crate) fn read_file(mut file: File) -> io::Result<Batches> {
    let (mut ending, mut footer) = ([0; 10], Vec::new());
    let end = file.metadata()?.len().saturating_sub(10);
    file.seek(SeekFrom::Start(end)).and_then(|_| file.read_exact(&mut ending))?;
    let length = ending.first_chunk().map_or(0, |&length| u32::from_le_bytes(length).into());
    let start = end.checked_sub(length).filter(|_| ending.ends_with(FILE_MAGIC));
    file.seek(SeekFrom::Start(start.ok_or_else(|| damaged("it has no footer"))?))?;
    read_bytes(&mut file, length, &mut footer)?;
    let footer = root_as_footer(&footer).map_err(|_| damaged("its footer is not valid"))?;
    let (schema, mut decoder) = decoder_for(footer.schema())?;
    let blocks: Vec<Block> = [footer.dictionaries(), footer.recordBatches()]
        .into_iter()
        .flatten()
        .flatten()
        .copied()
        .collect();
    let data_end =
        blocks.iter().map(|block| block.offset().saturating_add(block.bodyLength()) as u64).max();
    refuse_joined(&file, data_end.unwrap_or(0).min(end), b"\0ARROW1ARROW1")?;
    let mut read = move |start: u64| {
        file.seek(SeekFrom::Start(start.min(end)))?;
        Message::read(&mut file)?.ok_or_else(|| damaged("a batch is missing"))?.decode(&mut decoder)
    };
    let rows = blocks.into_iter().filter_map(move |block| read(block.offset() as u64).transpose());
    Ok(Batches { schema, rows: Box::new(rows) })
}

fn decoder_for(schema: Option<arrow_ipc::Schema>) -> io::Result<(SchemaRef, FileDecoder)> {
    let schema = schema.ok_or_else(|| damaged("it has no usable schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(unsupported("it is big-endian Arrow, which skipprd does not read"));
    }
    let schema = Arc::new(fb_to_schema(schema));
    // The first version stands for any.
    Ok((schema.clone(), FileDecoder::new(schema, MetadataVersion::V1)))
}

struct Message {
    bytes: Buffer,
    body_start: usize,
}

impl Message {
    const PREFIX_BYTES: usize = 8;

    /// `None` at the end of the stream.
    fn read(input: &mut impl Read) -> io::Result<Option<Self>> {
        let mut length = Vec::new();
        if input.take(4).read_to_end(&mut length)? == 0 {
            return Ok(None);
        }
        if length == CONTINUATION {
            length.clear();
            read_bytes(&mut *input, 4, &mut length)?;
        }
        let length: [u8; 4] = length.try_into().map_err(|_| io::ErrorKind::UnexpectedEof)?;
        if length == [0; 4] {
            return Ok(None);
        }
        let mut bytes = [CONTINUATION, length].concat();
        read_bytes(&mut *input, u32::from_le_bytes(length).into(), &mut bytes)?;
        let (body_start, body_bytes) = (bytes.len(), parse(&bytes)?.bodyLength());
        read_bytes(input, body_bytes as u64, &mut bytes)?;
        Ok(Some(Self { bytes: Buffer::from_vec(bytes), body_start }))
    }

    fn header(&self) -> io::Result<arrow_ipc::Message<'_>> {
        parse(&self.bytes[..self.body_start])
    }

    /// `None` for a dictionary, which the decoder keeps.
    fn decode(&self, decoder: &mut FileDecoder) -> io::Result<Option<RecordBatch>> {
        let header = self.header()?;
        let batch =
            header.header_as_record_batch().or_else(|| header.header_as_dictionary_batch()?.data());
        let packed =
            batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
        if packed.is_some_and(|buffers| buffers.iter().any(|buffer| self.overstates(buffer))) {
            return Err(damaged("a buffer claims a size that it cannot have"));
        }
        let block = Block::new(0, self.body_start as i32, header.bodyLength());
        match header.header_type() {
            MessageHeader::DictionaryBatch => {
                decoder.read_dictionary(&block, &self.bytes).map(|()| None)
            }
            _ => decoder.read_record_batch(&block, &self.bytes),
        }
        .map_err(damaged)
    }

    fn overstates(&self, packed: &arrow_ipc::Buffer) -> bool {
        let bytes =
            self.bytes[self.body_start..].get(packed.offset() as usize..).unwrap_or_default();
        let most = packed.length().clamp(0, bytes.len() as i64) * MAX_EXPANSION;
        packed.length() > 0
            && bytes.first_chunk().is_some_and(|&size| i64::from_le_bytes(size) > most)
    }
}

fn parse(framed: &[u8]) -> io::Result<arrow_ipc::Message<'_>> {
    root_as_message(&framed[Message::PREFIX_BYTES..]).map_err(|_| damaged("a message is not valid"))
}
