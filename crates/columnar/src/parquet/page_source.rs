//! Gives the library's Arrow reader the pages of a file.
//!
//! Its own source keeps a decompressor of about 100 kB for each column, which in a table of thousands
//! is many times the size of their pages. Here a small column chunk is unpacked at once, and keeps none.

use std::collections::VecDeque;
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

const SMALL_CHUNK_BYTES: usize = 64 << 10;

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
        let mut rest = SerializedPageReader::new(self.file.clone(), chunk, rows, None)?;
        let (mut unpacked, mut bytes) = (VecDeque::new(), 0);
        while bytes < SMALL_CHUNK_BYTES
            && let Some(page) = rest.get_next_page()?
        {
            bytes += page.buffer().len() + size_of::<Page>();
            unpacked.push_back(page);
        }
        let rest = rest.peek_next_page()?.map(|_| Box::new(rest));
        Ok(Box::new(ChunkPages { unpacked, rest }))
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

struct ChunkPages {
    unpacked: VecDeque<Page>,
    rest: Option<Box<SerializedPageReader<SharedFile>>>,
}

impl Iterator for ChunkPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.unpacked.pop_front().map(Ok).or_else(|| self.rest.as_mut()?.next())
    }
}

impl PageReader for ChunkPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.next().transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        let Some(page) = self.unpacked.front() else {
            return self.rest.as_mut().map_or(Ok(None), |rest| rest.peek_next_page());
        };
        let num_rows = match page {
            Page::DataPageV2 { num_rows, .. } => Some(*num_rows as usize),
            _ => None,
        };
        let is_dict = page.is_dictionary_page();
        let num_levels = (!is_dict).then_some(page.num_values() as usize);
        Ok(Some(PageMetadata { num_rows, num_levels, is_dict }))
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
