//! Brings back the windows of a commit, for when a type widens after they were written.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use skippr_connector::changes::RowChange;
use skippr_connector::{Input, Piece, ScratchFolder};
use skippr_decode::{Chunk, ChunkStub, FileSpelling, Rereader};
use skippr_error::{Context, Error, ErrorKind, Result, is_outside_fault};

use super::parsing::{Parsed, PieceAndSpelling};
use crate::pipeline::Pipeline;

/// About what the entries of a full journal take for their inputs.
const MAX_INPUT_BYTES: usize = 16 << 20;
/// About what they take for each input, and for each column whose spelling they keep.
const INPUT_BYTES: usize = 1000;
const COLUMN_BYTES: usize = 300;

/// A piece without its records.
struct Entry {
    input: Arc<Input>,
    place: ChunkLocation,
    changes: Option<Arc<[RowChange]>>,
    spelling: Option<Arc<FileSpelling>>,
}

enum ChunkLocation {
    InInput(ChunkStub),
    /// The chunk without its text, and the length of that.
    InSpool(Chunk, usize),
}

#[derive(Default)]
pub(super) struct Journal {
    windows: Vec<Vec<Entry>>,
    /// The text of inputs that cannot be opened again.
    spool: Option<File>,
    input_bytes: usize,
}

impl Journal {
    pub fn len(&self) -> usize {
        self.windows.len()
    }

    /// Whether it has so many inputs that it should take no more. Chunks do not count, since they are
    /// few unless the inputs are small.
    pub fn is_full(&self) -> bool {
        self.input_bytes >= MAX_INPUT_BYTES
    }

    pub fn record(&mut self, pieces: &[PieceAndSpelling], scratch: &ScratchFolder) -> Result<()> {
        let mut entries = Vec::<Entry>::with_capacity(pieces.len());
        for &(Piece { input, chunk, stub, changes }, spelling) in pieces {
            let place = match stub {
                Some(stub) => ChunkLocation::InInput(stub.clone()),
                None => {
                    let spool = match &mut self.spool {
                        Some(spool) => spool,
                        none => none.insert(scratch.file()?.into_file()),
                    };
                    spool.write_all(&chunk.text).context(|| scratch.write_failure())?;
                    ChunkLocation::InSpool(chunk.with_text(Vec::new()), chunk.text.len())
                }
            };
            if entries.last().is_none_or(|last| !Arc::ptr_eq(&last.input, input)) {
                let columns = spelling.as_ref().map_or(0, |spelling| spelling.column_count());
                self.input_bytes += INPUT_BYTES + columns * COLUMN_BYTES;
            }
            entries.push(Entry {
                input: input.clone(),
                place,
                changes: changes.clone(),
                spelling: spelling.clone(),
            });
        }
        self.windows.push(entries);
        Ok(())
    }

    /// The recorded windows, from the first, not yet parsed.
    pub fn replay<'a>(
        &'a self,
        pipeline: &'a Pipeline,
    ) -> impl Iterator<Item = Result<Vec<Parsed>>> {
        let mut cursor = Cursor { pipeline, spool: self.spool.as_ref(), spooled: 0, open: None };
        self.windows
            .iter()
            .map(move |entries| entries.iter().map(|entry| cursor.fetch(entry)).collect())
    }
}

struct Cursor<'a> {
    pipeline: &'a Pipeline,
    spool: Option<&'a File>,
    spooled: u64,
    /// The input that is being read again.
    open: Option<(Arc<Input>, Rereader)>,
}

impl Cursor<'_> {
    fn fetch(&mut self, Entry { input, place, changes, spelling }: &Entry) -> Result<Parsed> {
        let (chunk, stub) = match place {
            ChunkLocation::InInput(stub) => (self.reread(input, stub), Some(stub.clone())),
            ChunkLocation::InSpool(chunk, length) => {
                (self.unspool(*length).map(|text| chunk.with_text(text)), None)
            }
        };
        match chunk {
            Ok(chunk) => {
                let piece = Piece { input: input.clone(), chunk, stub, changes: changes.clone() };
                Ok(Parsed { spelling: spelling.clone(), ..Parsed::new(piece) })
            }
            Err(error) if is_outside_fault(&error) => {
                Err(Error::io(format!("cannot read {} again", input.name), &error))
            }
            Err(_) => Err(Error::new(
                ErrorKind::Retry,
                format!("{} changed while it was being loaded", input.name),
            )
            .fix("run the command again; nothing of this load was committed")),
        }
    }

    fn unspool(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut text = vec![0; length];
        self.spool.ok_or(io::ErrorKind::UnexpectedEof)?.read_exact_at(&mut text, self.spooled)?;
        self.spooled += length as u64;
        Ok(text)
    }

    fn reread(&mut self, input: &Arc<Input>, stub: &ChunkStub) -> io::Result<Chunk> {
        let (_, reader) = match &mut self.open {
            Some(current) if Arc::ptr_eq(&current.0, input) => current,
            other => {
                let open = input.open.as_ref().ok_or(io::ErrorKind::NotSeekable)?;
                other.insert((
                    input.clone(),
                    Rereader::new(
                        self.pipeline.unpacker(&input.namespace).open(open()?)?.content()?,
                    ),
                ))
            }
        };
        reader.fetch(stub)
    }
}
