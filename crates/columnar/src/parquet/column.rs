//! Gathers one leaf column's pages into a column chunk. The library writes their headers, and the file.

use std::cell::RefCell;

use arrow_array::cast::AsArray;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::levels::Leaf;
use super::packing::{hybrid, width_of};
use super::values::Values;
use super::zstd_integers;

pub(super) const ZSTD_LEVEL: i32 = 1;
/// With its working copies, a page of this size fits a processor's cache.
const PAGE_BYTES: usize = 192 << 10;

pub(super) struct Column {
    descriptor: ColumnDescPtr,
    values: Values,
    waiting: Vec<Leaf>,
    waiting_bytes: usize,
    /// Each with its count of rows.
    pages: Vec<(CompressedPage, usize)>,
    page_bytes: usize,
    nulls: u64,
}

/// Its bytes, and what the file's footer says of it.
pub(super) type ClosedColumn = (Bytes, ColumnCloseResult);

fn compress(bytes: &[u8]) -> Result<Bytes> {
    thread_local!(static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default());
    let mut packed = ZSTD.with_borrow_mut(|compressor| {
        compressor.set_compression_level(ZSTD_LEVEL).and_then(|()| compressor.compress(bytes))
    })?;
    packed.shrink_to_fit();
    Ok(packed.into())
}

impl Column {
    pub fn new(descriptor: ColumnDescPtr, values: Values) -> Self {
        Self {
            descriptor,
            values,
            waiting: Vec::new(),
            waiting_bytes: 0,
            pages: Vec::new(),
            page_bytes: 0,
            nulls: 0,
        }
    }

    pub fn write(&mut self, leaf: Leaf) -> Result<()> {
        let offsets =
            leaf.array.as_string_opt::<i32>().map_or(&[0][..], |strings| strings.value_offsets());
        self.waiting_bytes +=
            (offsets[offsets.len() - 1] - offsets[0]) as usize + 8 * leaf.levels.definitions.len();
        self.waiting.push(leaf);
        if self.waiting_bytes >= PAGE_BYTES { self.end_page() } else { Ok(()) }
    }

    /// About what it would take in the file.
    pub fn bytes(&self) -> usize {
        self.page_bytes
            + self.values.dictionary.plain.len()
            + self.waiting.iter().map(Leaf::values).sum::<usize>()
    }

    fn end_page(&mut self) -> Result<()> {
        let (leaves, mut page) = (
            std::mem::take(&mut self.waiting),
            Vec::with_capacity(std::mem::take(&mut self.waiting_bytes)),
        );
        let joined =
            |levels: fn(&Leaf) -> &[u8]| leaves.iter().map(levels).collect::<Vec<_>>().concat();
        let (repetitions, definitions) =
            (joined(|leaf| &leaf.levels.repetitions), joined(|leaf| &leaf.levels.definitions));
        for (levels, top) in [
            (&repetitions, self.descriptor.max_rep_level()),
            (&definitions, self.descriptor.max_def_level()),
        ] {
            if top > 0 {
                let mut packed = Vec::new();
                hybrid(levels, width_of(top as u64), &mut packed);
                page.extend_from_slice(&(packed.len() as u32).to_le_bytes());
                page.extend_from_slice(&packed);
            }
        }
        let start = page.len();
        let encoding = self.values.encode(&leaves, &mut page);
        let has_integers =
            encoding == Encoding::PLAIN && self.descriptor.physical_type() == Type::INT64;
        let buf = match has_integers.then(|| zstd_integers::compress(&page, start)).flatten() {
            Some(frame) => frame.into_boxed_slice().into(),
            None => compress(&page)?,
        };
        let num_values = definitions.len() as u32;
        self.page_bytes += buf.len();
        self.nulls += (definitions.len() - leaves.iter().map(Leaf::values).sum::<usize>()) as u64;
        let data = Page::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push((
            CompressedPage::new(data, page.len()),
            leaves.iter().map(|leaf| leaf.rows).sum(),
        ));
        Ok(())
    }

    pub fn close(mut self) -> Result<ClosedColumn> {
        if !self.waiting.is_empty() {
            self.end_page()?;
        }
        let mut sink = TrackedWrite::new(Vec::with_capacity(self.bytes() + 64 * self.pages.len()));
        let (mut writer, dictionary) =
            (SerializedPageWriter::new(&mut sink), &self.values.dictionary);
        let (mut encodings, mut index) = (vec![Encoding::RLE], OffsetIndexBuilder::new());
        let (mut start, mut unpacked, mut slots, mut rows) = (0, 0, 0, 0);
        if dictionary.count > 0 {
            let page = Page::DictionaryPage {
                buf: compress(&dictionary.plain)?,
                num_values: dictionary.count as u32,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            let written = writer.write_page(CompressedPage::new(page, dictionary.plain.len()))?;
            (start, unpacked) = (written.bytes_written, written.uncompressed_size);
            encodings.push(Encoding::PLAIN);
        }
        for (page, own_rows) in self.pages {
            encodings.push(page.encoding());
            let written = writer.write_page(page)?;
            index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            index.append_row_count(own_rows as i64);
            (unpacked, slots, rows) = (
                unpacked + written.uncompressed_size,
                slots + i64::from(written.num_values),
                rows + own_rows as u64,
            );
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
            .set_encodings(encodings)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(unpacked as i64)
            .set_num_values(slots)
            .set_dictionary_page_offset((start > 0).then_some(0))
            .set_data_page_offset(start as i64)
            .set_statistics(self.values.statistics(self.nulls))
            .build()?;
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(index.build()),
        };
        Ok((bytes, closed))
    }
}
