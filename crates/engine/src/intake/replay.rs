//! Brings back the windows of a load, for when a type widens after they were written.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use skippr_error::{Context, Error, ErrorKind, Result, is_outside_fault};
use skippr_formats::{Chunk, Text, Unpacker};
use xxhash_rust::xxh3::xxh3_64;

use super::{Input, Piece};
use crate::home::Home;

/// A piece without its text.
struct Entry {
    piece: Piece,
    length: usize,
}

impl Piece {
    fn with_chunk(&self, chunk: Chunk) -> Self {
        Self { input: self.input.clone(), chunk, spelling: self.spelling.clone(), hash: self.hash }
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    windows: Vec<Vec<Entry>>,
    /// The text of inputs that cannot be opened again.
    spool: Option<File>,
}

impl Journal {
    pub fn len(&self) -> usize {
        self.windows.len()
    }

    pub fn record(&mut self, pieces: &[Piece], home: &Home) -> Result<()> {
        for piece in pieces.iter().filter(|piece| piece.input.open.is_none()) {
            let spool = match &mut self.spool {
                Some(spool) => spool,
                none => none.insert(home.scratch_file()?.into_file()),
            };
            spool.write_all(&piece.chunk.text).context(|| home.write_failure())?;
        }
        let entry = |piece: &Piece| Entry {
            piece: piece.with_chunk(piece.chunk.with_text(Vec::new())),
            length: if piece.input.open.is_some() {
                piece.chunk.input_bytes()
            } else {
                piece.chunk.text.len()
            },
        };
        self.windows.push(pieces.iter().map(entry).collect());
        Ok(())
    }

    /// The recorded windows, from the first.
    pub fn replay(&self, unpacker: Unpacker) -> impl Iterator<Item = Result<Vec<Piece>>> {
        let mut cursor = Cursor { unpacker, spool: self.spool.as_ref(), spooled: 0, open: None };
        self.windows.iter().map(move |entries| entries.iter().map(|e| cursor.fetch(e)).collect())
    }
}

struct Cursor<'a> {
    unpacker: Unpacker,
    spool: Option<&'a File>,
    spooled: u64,
    /// The input being read, and how far.
    open: Option<(Arc<Input>, Text, u64)>,
}

impl Cursor<'_> {
    fn fetch(&mut self, entry: &Entry) -> Result<Piece> {
        let Piece { input, chunk, hash, .. } = &entry.piece;
        let mut bytes = vec![0; entry.length];
        let read = self.read(input, chunk.offset, &mut bytes);
        let chunk =
            if input.open.is_some() { chunk.with_input(bytes) } else { chunk.with_text(bytes) };
        match read {
            Ok(()) if hash.is_none_or(|own| own == xxh3_64(&chunk.text)) => {
                Ok(entry.piece.with_chunk(chunk))
            }
            Err(error) if is_outside_fault(&error) => {
                Err(Error::io(format!("cannot read {} again", input.name), &error))
            }
            _ => Err(Error::new(
                ErrorKind::Retry,
                format!("{} changed while it was being loaded", input.name),
            )
            .fix("run the command again; nothing of this load was committed")),
        }
    }

    fn read(&mut self, input: &Arc<Input>, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let Some(open) = &input.open else {
            self.spool.ok_or(io::ErrorKind::UnexpectedEof)?.read_exact_at(out, self.spooled)?;
            self.spooled += out.len() as u64;
            return Ok(());
        };
        let (_, text, at) = match &mut self.open {
            Some(current) if Arc::ptr_eq(&current.0, input) => current,
            other => other.insert((input.clone(), self.unpacker.open(open()?)?.content()?.text, 0)),
        };
        io::copy(&mut text.take(offset - *at), &mut io::sink())?;
        *at = offset + out.len() as u64;
        text.read_exact(out)
    }
}
