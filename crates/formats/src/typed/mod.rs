//! Parquet, Arrow and Avro inputs, as tagged lines.
//!
//! From there on they take the same road as text, so they get the same rules for evolution,
//! transforms, dead letters and resuming.

mod batches;
mod direct;
mod guard;
pub(crate) mod ipc;
mod parquet;
mod records;

use std::fs::File;
use std::io::{self, BufRead, Cursor, Read, Seek, SeekFrom};

pub(crate) use batches::{BatchLines, Batches};
pub(crate) use parquet::read_parquet;
pub use records::Records;

use crate::input::Text;

/// About how much text is made at a time.
pub(crate) const STEP_BYTES: usize = 64 << 10;

pub(crate) trait Lines: Send + 'static {
    /// Appends some whole lines, or none. False once there are no more.
    fn more(&mut self, out: &mut Vec<u8>) -> io::Result<bool>;

    fn into_text(self) -> Text
    where
        Self: Sized,
    {
        Box::new(LineReader { lines: Some(self), made: Cursor::default() })
    }
}

/// Of a line that is over the limit, just enough is kept to show that.
pub(crate) fn end_line(start: usize, record_bytes: usize, out: &mut Vec<u8>) {
    out.truncate(start + record_bytes + 1);
    out.push(b'\n');
}

struct LineReader<L> {
    /// Gone at the end.
    lines: Option<L>,
    made: Cursor<Vec<u8>>,
}

impl<L: Lines> Read for LineReader<L> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.made.fill_buf()?.is_empty() {
            let Some(lines) = &mut self.lines else { return Ok(0) };
            let mut made = std::mem::take(&mut self.made).into_inner();
            made.clear();
            if !lines.more(&mut made)? {
                self.lines = None;
            }
            self.made = Cursor::new(made);
        }
        self.made.read(out)
    }
}

pub(crate) fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// The next `length` bytes. Memory is taken as they come, since a damaged length can be any size.
pub(crate) fn read_bytes(input: impl Read, length: u64, out: &mut Vec<u8>) -> io::Result<()> {
    let is_whole = input.take(length).read_to_end(out)? as u64 == length;
    if is_whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

/// Files that were joined end in the last one's footer, which would pass for that of the first.
/// `seam` is what stands between two of them, and is looked for from `from` on.
fn refuse_joined(mut file: &File, from: u64, seam: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(from))?;
    let mut window = Vec::new();
    while file.take(STEP_BYTES as u64).read_to_end(&mut window)? > 0 {
        if memchr::memmem::find(&window, seam).is_some() {
            return Err(joined());
        }
        window.drain(..window.len().saturating_sub(seam.len()));
    }
    Ok(())
}

pub(crate) fn joined() -> io::Error {
    unsupported("it is several files joined into one")
}

/// For an input that is whole, and yet cannot be read.
pub(crate) fn unsupported(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, cause)
}
