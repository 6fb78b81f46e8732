//! Inputs whose values have types of their own: Parquet, Arrow, Avro, database rows and frames.
//!
//! A chunk of them goes by column, and no value is printed:
//!
//! 1. [`TypedColumns::of`] casts each array to the type that we store it as.
//! 2. [`TypedColumns::observe`] adds their types to the profile that inference reads.
//! 3. [`TypedColumns::fit`] arranges them as the table's columns.
//!
//! The first and the last step give up on a chunk in which a value might need a sibling column or
//! a dead letter. [`Chunk::print`](crate::Chunk::print) then turns that chunk into tagged lines,
//! which are decoded as text is. So there is one set of rules for values that do not fit.

mod cast;
mod columns;
mod fit;
pub(crate) mod ipc;
mod parquet;
mod profile;
mod records;
mod row_digests;
mod rows;

use std::fs::File;
use std::io::{self, BufRead, Cursor, Read, Seek, SeekFrom};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use skippr_columnar::print::Printer;

pub use columns::{TypedColumns, TypedNode, Values};
pub(crate) use parquet::read_parquet;
pub use records::Records;
pub(crate) use row_digests::RowDigests;
pub use rows::TypedRows;
pub(crate) use skippr_columnar::damaged;

use crate::input::Text;
use skippr_columnar::guard::guard;

/// About how much is read or printed at a time.
pub(crate) const STEP_BYTES: usize = 64 << 10;

/// Reads the rows of one typed format. A new format implements this, and gets positions, resuming,
/// transforms and dead letters from the code around it.
///
/// It must give the same rows in the same order whenever it reads the same bytes, since a position
/// counts them. How it groups them is up to it, but a group should fit in memory with ease.
pub trait FormatReader: Send {
    /// An empty group, which shows the input's types.
    fn no_rows(&self) -> TypedRows;

    /// The next rows, or `None` at the end. An input that is cut off or damaged is an error, and
    /// never an early end. After `WouldBlock` it may be called again; after other errors it is not.
    fn next_rows(&mut self) -> io::Result<Option<TypedRows>>;
}

/// The formats that a library reads as Arrow.
pub(crate) struct Batches {
    pub schema: SchemaRef,
    pub rows: Box<dyn Iterator<Item = io::Result<RecordBatch>> + Send>,
}

impl Batches {
    /// Refuses an input with a type that could not be printed, should a row need that.
    pub fn open(read: impl FnOnce() -> io::Result<Self>) -> io::Result<Self> {
        guard(|| {
            let batches = read()?;
            Printer::of_rows(&RecordBatch::new_empty(batches.schema.clone())).map_err(damaged)?;
            Ok(batches)
        })
    }
}

impl FormatReader for Batches {
    fn no_rows(&self) -> TypedRows {
        TypedRows::Batch(RecordBatch::new_empty(self.schema.clone()))
    }

    fn next_rows(&mut self) -> io::Result<Option<TypedRows>> {
        guard(|| self.rows.next().transpose()).map(|batch| batch.map(TypedRows::Batch))
    }
}

/// The sample and all rows as tagged lines.
pub(crate) fn print_all(mut format: Box<dyn FormatReader>, record_bytes: usize) -> Text {
    let mut rest: Option<TypedRows> = None;
    text_of_steps(Vec::new(), move |out| {
        let Some(rows) = &mut rest else {
            return rest.insert(format.no_rows()).print_sample(record_bytes, out).map(|()| true);
        };
        if rows.is_empty() {
            let Some(next) = format.next_rows()? else { return Ok(false) };
            *rows = next;
        }
        let mut printed = 0;
        rows.print_each(record_bytes, |line| {
            out.extend_from_slice(line);
            printed += 1;
            out.len() < STEP_BYTES * 16
        })?;
        *rows = rows.slice(printed..rows.len());
        Ok(true)
    })
}

/// `start`, and then what `step` appends each time that it is called, until it returns false.
pub(crate) fn text_of_steps(
    start: Vec<u8>,
    step: impl FnMut(&mut Vec<u8>) -> io::Result<bool> + Send + 'static,
) -> Text {
    Box::new(Steps { step: Some(step), made: Cursor::new(start) })
}

struct Steps<F> {
    /// Gone at the end.
    step: Option<F>,
    made: Cursor<Vec<u8>>,
}

impl<F: FnMut(&mut Vec<u8>) -> io::Result<bool>> Read for Steps<F> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.made.fill_buf()?.is_empty() {
            let Some(step) = &mut self.step else { return Ok(0) };
            let mut made = std::mem::take(&mut self.made).into_inner();
            made.clear();
            if !step(&mut made)? {
                self.step = None;
            }
            self.made = Cursor::new(made);
        }
        self.made.read(out)
    }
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
