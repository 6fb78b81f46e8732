//! The bytes of a file, for a reader that asks for a page at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use parquet::file::reader::{ChunkReader, Length};
use skippr_error::{Context, Result};

use crate::errors::missing;
use crate::storage::Storage;

/// A request costs about as much as this many bytes do, so a bucket is read in blocks.
const BLOCK_BYTES: u64 = 2 << 20;
/// Each column is read at a place of its own.
const BLOCKS_KEPT: usize = 48;

#[derive(Clone)]
pub(crate) struct FileSource {
    place: Arc<Place>,
    bytes: u64,
}

enum Place {
    Disk(File),
    Bucket { storage: Arc<dyn Storage>, location: String, blocks: Mutex<VecDeque<(u64, Bytes)>> },
}

impl FileSource {
    pub fn of(file: File) -> io::Result<Self> {
        Ok(Self { bytes: file.metadata()?.len(), place: Arc::new(Place::Disk(file)) })
    }

    pub fn open(storage: &Arc<dyn Storage>, location: &str, bytes: u64) -> Result<Self> {
        let Some(path) = storage.local_path(location) else {
            let (storage, location) = (storage.clone(), location.into());
            let place = Place::Bucket { storage, location, blocks: Mutex::default() };
            return Ok(Self { place: Arc::new(place), bytes });
        };
        match File::open(path).and_then(Self::of) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(missing(location)),
            opened => opened.context(|| format!("cannot read {location}")),
        }
    }

    fn read_at(&self, out: &mut [u8], start: u64) -> io::Result<usize> {
        let (storage, location, blocks) = match &*self.place {
            Place::Disk(file) => return file.read_at(out, start),
            _ if start >= self.bytes => return Ok(0),
            Place::Bucket { storage, location, blocks } => (storage, location, blocks),
        };
        let mut blocks = blocks.lock().unwrap_or_else(PoisonError::into_inner);
        let first = start - start % BLOCK_BYTES;
        let kept = blocks.iter().position(|(at, _)| *at == first).and_then(|at| blocks.remove(at));
        let block = match kept {
            Some((_, block)) => block,
            None => {
                let range = first..self.bytes.min(first + BLOCK_BYTES);
                storage.read_range(location, range).map_err(io::Error::other)?.into()
            }
        };
        let count = block.get((start - first) as usize..).unwrap_or_default().read(out);
        blocks.push_front((first, block));
        blocks.truncate(BLOCKS_KEPT);
        count
    }
}

pub(crate) struct Cursor(FileSource, u64);

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(out, self.1).inspect(|count| self.1 += *count as u64)
    }
}

impl Length for FileSource {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for FileSource {
    type T = io::BufReader<Cursor>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(io::BufReader::with_capacity(1024, Cursor(self.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.bytes {
            return Err(skippr_columnar::damaged("it is cut off").into());
        }
        let mut bytes = vec![0; length];
        Cursor(self.clone(), start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
