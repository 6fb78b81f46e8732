//! Gives the library's Arrow reader the pages of a file.
//!
//! Its own source keeps a decompressor of about 100 kB for each column, which in a table of thousands
//! is many times the size of their pages. Here it goes as soon as a column chunk's last page is unpacked.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

#[derive(Clone)]
pub(super) struct PageSource {
    file: Arc<SharedFile>,
    metadata: Arc<ParquetMetaData>,
}

impl PageSource {
    pub fn new(file: File, metadata: Arc<ParquetMetaData>) -> io::Result<Self> {
        let file = SharedFile { bytes: file.metadata()?.len(), file: Arc::new(file), at: 0 };
        Ok(Self { file: Arc::new(file), metadata })
    }

    pub fn file_bytes(&self) -> u64 {
        self.file.bytes
    }

    fn pages(&self, group: usize, leaf: usize) -> Result<Box<dyn PageReader>> {
        let group = self.metadata.row_group(group);
        let (chunk, rows) = (group.column(leaf), group.num_rows() as usize);
        let reader = SerializedPageReader::new(self.file.clone(), chunk, rows, None)?;
        Ok(Box::new(ChunkPages(Some(Box::new(reader)))))
    }
}

impl RowGroups for PageSource {
    fn num_rows(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let groups = 0..self.metadata.num_row_groups();
        Ok(Box::new(ColumnChunks { source: self.clone(), leaf, groups }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct ColumnChunks {
    source: PageSource,
    leaf: usize,
    groups: Range<usize>,
}

impl Iterator for ColumnChunks {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.groups.next().map(|group| self.source.pages(group, self.leaf))
    }
}

impl PageIterator for ColumnChunks {}

/// `None` once no page is left.
struct ChunkPages(Option<Box<SerializedPageReader<SharedFile>>>);

impl Iterator for ChunkPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for ChunkPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(reader) = &mut self.0 else { return Ok(None) };
        let page = reader.get_next_page()?;
        if reader.peek_next_page()?.is_none() {
            self.0 = None;
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.as_mut().map_or(Ok(None), |reader| reader.peek_next_page())
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

/// The library's readers of one `File` share its position, so they cannot run side by side.
#[derive(Clone)]
struct SharedFile {
    file: Arc<File>,
    bytes: u64,
    at: u64,
}

impl Read for SharedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.at).inspect(|&count| self.at += count as u64)
    }
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<Self>;

    fn get_read(&self, at: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(1 << 10, Self { at, ..self.clone() }))
    }

    fn get_bytes(&self, at: u64, length: usize) -> Result<Bytes> {
        if at.saturating_add(length as u64) > self.bytes {
            return Err(ParquetError::EOF("a page lies beyond the end of the file".into()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(bytes.into())
    }
}
