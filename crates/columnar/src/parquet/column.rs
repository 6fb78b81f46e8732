//! Gathers one leaf column's pages into a column chunk. The library writes their headers, and the file.

use std::cell::RefCell;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::zstd_safe::CParameter;

use super::levels::Leaf;
use super::page::OpenPage;
use super::row_group::Encodings;
use super::values::{PhysicalType, Values};
use super::zstd_integers;

pub(super) const ZSTD_LEVEL: i32 = 1;
/// What zstd takes for large inputs. With the 6 that it takes for a page, each text's length and first
/// two letters make a match, which doubles the time and saves next to nothing.
const SHORTEST_MATCH: u32 = 7;
/// With its working copies, a page of this size fits a processor's cache.
const PAGE_BYTES: usize = 192 << 10;

pub(super) struct Column {
    encodings: Encodings,
    page: OpenPage,
    /// Most columns of a wide or a small table never fill a page, and so take no room for this.
    encoded: Option<Box<EncodedPages>>,
}

struct EncodedPages {
    values: Values,
    /// Each with its count of rows.
    pages: Vec<(CompressedPage, usize)>,
    bytes: usize,
    nulls: u64,
    /// Of the values, by which a reader can size its batches.
    text_bytes: Option<i64>,
}

/// Its bytes, and what the file's footer says of it.
pub(super) type ClosedColumn = (Bytes, ColumnCloseResult);

fn compress(bytes: &[u8]) -> Result<Bytes> {
    thread_local!(static ZSTD: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default());
    let mut packed = ZSTD.with_borrow_mut(|compressor| {
        compressor.set_compression_level(ZSTD_LEVEL)?;
        compressor.set_parameter(CParameter::MinMatch(SHORTEST_MATCH))?;
        compressor.compress(bytes)
    })?;
    packed.shrink_to_fit();
    Ok(packed.into())
}

impl Column {
    pub fn new(page: OpenPage, encodings: Encodings) -> Self {
        Self { encodings, page, encoded: None }
    }

    pub fn write(&mut self, leaf: &Leaf) -> Result<()> {
        self.page.add(leaf);
        if self.page.bytes() >= PAGE_BYTES { self.end_page() } else { Ok(()) }
    }

    /// For rows in which the top-level column is null.
    pub fn write_nulls(&mut self, rows: usize) {
        self.page.add_nulls(rows);
    }

    /// About what it would take in the file.
    pub fn bytes(&self) -> usize {
        let of_pages =
            |encoded: &EncodedPages| encoded.bytes + encoded.values.dictionary.plain.len();
        self.page.values() + self.encoded.as_deref().map_or(0, of_pages)
    }

    pub fn memory(&self) -> usize {
        let of_pages = |encoded: &EncodedPages| encoded.bytes + encoded.values.dictionary.memory();
        size_of::<Self>() + self.page.memory() + self.encoded.as_deref().map_or(0, of_pages)
    }

    fn end_page(&mut self) -> Result<()> {
        let mut encoded = self.take_encoded();
        encoded.add(&mut self.page)?;
        self.encoded = Some(encoded);
        Ok(())
    }

    fn take_encoded(&mut self) -> Box<EncodedPages> {
        self.encoded.take().unwrap_or_else(|| {
            let values = Values::new(self.page.kind, self.encodings);
            let text_bytes = (self.page.kind == PhysicalType::Text).then_some(0);
            Box::new(EncodedPages { values, pages: Vec::new(), bytes: 0, nulls: 0, text_bytes })
        })
    }

    pub fn close(mut self, descriptor: ColumnDescPtr) -> Result<ClosedColumn> {
        if self.page.rows > 0 {
            self.end_page()?;
        }
        self.take_encoded().close(descriptor)
    }
}

impl EncodedPages {
    /// Leaves `open` empty.
    fn add(&mut self, open: &mut OpenPage) -> Result<()> {
        let mut page = Vec::with_capacity(open.bytes() + 64);
        open.write_levels(&mut page);
        let start = page.len();
        let encoding = self.values.encode(open, &mut page);
        let has_integers = encoding == Encoding::PLAIN && open.kind == PhysicalType::Int64;
        let buf = match has_integers.then(|| zstd_integers::compress(&page, start)).flatten() {
            Some(frame) => frame.into_boxed_slice().into(),
            None => compress(&page)?,
        };
        self.bytes += buf.len();
        self.text_bytes = self.text_bytes.map(|bytes| bytes + open.text.len() as i64);
        self.nulls += (open.slots - open.values()) as u64;
        let data = Page::DataPage {
            buf,
            num_values: open.slots as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push((CompressedPage::new(data, page.len()), open.rows));
        open.clear();
        Ok(())
    }

    fn close(self, descriptor: ColumnDescPtr) -> Result<ClosedColumn> {
        let dictionary = &self.values.dictionary;
        let room = self.bytes + dictionary.plain.len() + 64 * (self.pages.len() + 1);
        let mut sink = TrackedWrite::new(Vec::with_capacity(room));
        let mut writer = SerializedPageWriter::new(&mut sink);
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
        for (page, page_rows) in self.pages {
            encodings.push(page.encoding());
            let written = writer.write_page(page)?;
            index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            index.append_row_count(page_rows as i64);
            (unpacked, slots, rows) = (
                unpacked + written.uncompressed_size,
                slots + i64::from(written.num_values),
                rows + page_rows as u64,
            );
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(descriptor)
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
            .set_encodings(encodings)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(unpacked as i64)
            .set_num_values(slots)
            .set_unencoded_byte_array_data_bytes(self.text_bytes)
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
