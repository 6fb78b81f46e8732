//! Takes a window's pieces apart on all cores: text into shreds, and typed rows into columns.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use rayon::prelude::*;
use skippr_columnar::memory::Buffer;
use skippr_connector::{LogView, Piece};
use skippr_decode::typed::TypedColumns;
use skippr_decode::{Built, FileSpelling, Reason, Shred, build_if_all_fit};
use skippr_error::{Error, Result};
use skippr_transform::Transformed;

use super::DecodePurpose;
use super::namespaces::Namespaces;

/// Rows are built ahead only if their arrays would have at most this many slots for each value.
const MAX_SPARSITY: usize = 2;

pub(super) struct Parsed {
    pub piece: Piece,
    /// The size of the piece as it was read, which printing a typed one changes.
    pub input_bytes: u64,
    /// Of delimited text and XML, once its window has been parsed. A replay reads it the same way.
    pub spelling: Option<Arc<FileSpelling>>,
    pub form: Form,
}

pub(super) enum Form {
    Shreds(Vec<Shredded>),
    /// With the rows under their table's columns, once they are known to fit.
    Columns(Box<TypedColumns>, Option<RecordBatch>),
}

pub(super) struct Shredded {
    pub shred: Shred,
    /// The rows under the columns as they were before the window, with the edition of those. As a
    /// rule they are the same after it.
    pub built_ahead: Option<(Built, u64)>,
}

/// A piece as the journal and the output need it.
pub(super) type PieceAndSpelling<'p> = (&'p Piece, &'p Option<Arc<FileSpelling>>);

impl Parsed {
    pub fn new(piece: Piece) -> Self {
        Self {
            input_bytes: piece.chunk.bytes(),
            piece,
            spelling: None,
            form: Form::Shreds(Vec::new()),
        }
    }

    pub fn split(window: &mut [Parsed]) -> (Vec<PieceAndSpelling<'_>>, Vec<&mut Form>) {
        window
            .iter_mut()
            .map(|Parsed { piece, spelling, form, .. }| ((&*piece, &*spelling), form))
            .unzip()
    }

    pub fn shreds(&self) -> impl Iterator<Item = &Shred> {
        let all = if let Form::Shreds(all) = &self.form { &all[..] } else { &[] };
        all.iter().map(|shredded| &shredded.shred)
    }

    pub fn records(&self) -> usize {
        match &self.form {
            Form::Shreds(_) => self.shreds().map(Shred::records).sum(),
            Form::Columns(columns, _) => columns.rows(),
        }
    }

    /// About what parsing has added to the piece.
    fn memory(&self) -> usize {
        let of_shred = |Shredded { shred, built_ahead }: &Shredded| {
            shred.memory() + built_ahead.as_ref().map_or(0, |_| shred.memory_when_built())
        };
        match &self.form {
            Form::Shreds(all) => all.iter().map(of_shred).sum(),
            Form::Columns(..) => self.piece.chunk.bytes() as usize,
        }
    }

    pub fn is_by_column(&self) -> bool {
        matches!(self.form, Form::Columns(..))
    }

    /// Whether the journal could neither read it again nor save it.
    pub fn cannot_be_recorded(&self) -> bool {
        self.piece.stub.is_none() && !self.piece.chunk.is_all_text()
    }
}

pub(super) fn namespace_of<'a>(piece: &'a Piece, shred: &'a Shred) -> &'a str {
    shred.namespace().unwrap_or(&piece.input.namespace)
}

/// Gives the items to `work` in their order and on all cores, until the memory that it reports
/// reaches `limit`. Returns how many it has had, which is at least one.
fn each_that_fits<T: Send>(
    items: &mut [T],
    limit: usize,
    work: impl Fn(&mut T) -> Result<usize> + Sync,
) -> Result<usize> {
    let (count, taken, memory) = (items.len(), AtomicUsize::new(0), AtomicUsize::new(0));
    // A few items that were left over would not keep the cores busy, so they may pass this.
    let (usual_limit, nearly_all) = (limit / 5 * 4, count - count / 5);
    let fitting = items.iter_mut().enumerate().map_while(|(index, item)| {
        (memory.load(Relaxed) <= usual_limit || index >= nearly_all).then_some(())?;
        taken.store(index + 1, Relaxed);
        Some(item)
    });
    let queue = Mutex::new(fitting.fuse());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let cores = (0..rayon::current_num_threads().min(count)).into_par_iter().with_max_len(1);
    cores.try_for_each(|_| {
        std::iter::from_fn(next)
            .try_for_each(|item| work(item).map(|bytes| _ = memory.fetch_add(bytes, Relaxed)))
    })?;
    Ok(taken.load(Relaxed))
}

impl Namespaces<'_> {
    /// Parses the first pieces of `window`, as many as fit in memory, and returns their count.
    ///
    /// `may_settle` says that rows which cannot be recorded may still go by column. Without `log`,
    /// as in a replay, no further namespace is admitted.
    pub fn parse_some(
        &mut self,
        window: &mut [Parsed],
        may_settle: bool,
        log: Option<&dyn LogView>,
    ) -> Result<usize> {
        let limit = Buffer::Parsed.bytes();
        if !self.pipeline.sorts_records() {
            window.iter().for_each(|parsed| self.admit(&parsed.piece.input.namespace, log));
            return each_that_fits(window, limit, |parsed| {
                self.parse_piece(parsed, may_settle).map(|()| parsed.memory())
            });
        }
        // Which namespaces are one too many depends on the order of the records.
        let mut window: Vec<_> = window.iter_mut().map(|parsed| (parsed, None)).collect();
        each_that_fits(&mut window, limit, |(parsed, records)| {
            let transformed = self.transform(parsed)?;
            let memory = transformed.memory_when_parted();
            *records = Some((transformed, memory));
            Ok(memory)
        })?;
        // Parting is what takes the memory, so a piece that has no room for that is parsed again later.
        let mut taken = 0;
        let fitting = window.into_iter().map_while(|(parsed, records)| {
            let ((records, memory), is_first) = (records?, taken == 0);
            taken += memory;
            (is_first || taken <= limit).then_some((parsed, records))
        });
        let transformed: Vec<(&mut Parsed, Transformed)> = fitting.collect();
        let count = transformed.len();
        for (parsed, records) in &transformed {
            for name in records.namespaces() {
                self.admit(name.unwrap_or(&parsed.piece.input.namespace), log);
            }
        }
        let each = transformed.into_par_iter().with_max_len(1);
        each.for_each(|(parsed, records)| self.shred(parsed, records));
        Ok(count)
    }

    /// Parses pieces that once fitted in memory together.
    pub fn parse_again(&mut self, mut window: &mut [Parsed]) -> Result<()> {
        while !window.is_empty() {
            let count = self.parse_some(window, false, None)?;
            window = &mut window[count..];
        }
        Ok(())
    }

    fn parse_piece(&self, parsed: &mut Parsed, may_settle: bool) -> Result<()> {
        let Piece { input, chunk, .. } = &parsed.piece;
        let is_admitted = self.columns(&input.namespace).is_some();
        let may_go_by_column =
            is_admitted && chunk.is_typed() && (may_settle || !parsed.cannot_be_recorded());
        let columns = may_go_by_column.then(|| {
            self.pipeline.transform(&input.namespace).typed_columns(chunk, &self.pipeline.limits())
        });
        match columns
            .flatten()
            .filter(|columns| columns.has_sure_types() || !parsed.cannot_be_recorded())
        {
            Some(mut columns) => {
                columns
                    .constants
                    .iter_mut()
                    .for_each(|constants| constants.look_again(chunk, true, self.dates.as_ref()));
                parsed.form = Form::Columns(Box::new(columns), None);
                Ok(())
            }
            None => self.transform(parsed).map(|records| self.shred(parsed, records)),
        }
    }

    fn transform(&self, parsed: &mut Parsed) -> Result<Transformed> {
        let (Piece { input, chunk, .. }, limits) = (&mut parsed.piece, self.pipeline.limits());
        chunk
            .print(&limits)
            .map_err(|cause| Error::data(format!("cannot read {}", input.name)).cause(cause))?;
        Ok(self.pipeline.transform(&input.namespace).apply(
            chunk,
            &limits,
            self.pipeline.source.read_options().repairs(),
        ))
    }

    /// Does all that it can while the text is still in the processor's cache.
    fn shred(&self, Parsed { piece, spelling, form, .. }: &mut Parsed, records: Transformed) {
        let refusal = |name: Option<&str>| {
            let is_refused = self.columns(name.unwrap_or(&piece.input.namespace)).is_none();
            is_refused.then(|| Reason::TooManyNamespaces(self.pipeline.max_namespaces()))
        };
        let complete = |mut shred: Shred| {
            shred.look_again(
                &piece.chunk,
                self.examines(namespace_of(piece, &shred)),
                self.dates.as_ref(),
            );
            let built_ahead = self.build_ahead(piece, &shred);
            // Only a piece that is replayed has its spelling already.
            spelling.iter().for_each(|spelling| shred.spell(spelling));
            Shredded { shred, built_ahead }
        };
        let transform = self.pipeline.transform(&piece.input.namespace);
        let shreds = transform.shred(records, &piece.chunk, &self.pipeline.limits(), &refusal);
        *form = Form::Shreds(shreds.into_iter().map(complete).collect());
    }

    fn build_ahead(&self, piece: &Piece, shred: &Shred) -> Option<(Built, u64)> {
        let name = namespace_of(piece, shred);
        let (columns, edition) = (self.columns(name)?, self.edition(name));
        // The many small shreds of sorted records are built later, a few at a time.
        let is_dense = shred.records() * columns.width <= MAX_SPARSITY * shred.cells()
            && shred.namespace().is_none();
        (self.purpose != DecodePurpose::Discover && edition > 0 && is_dense && shred.has_output())
            .then_some(())?;
        Some((
            build_if_all_fit(&piece.chunk.text, shred, columns, &self.pipeline.limits())?,
            edition,
        ))
    }

    /// Arranges typed columns as their tables' columns. Those that do not fit are printed, and the
    /// schemas learn from their values. Returns whether that has widened a type.
    pub fn fit_or_print(&mut self, window: &mut [Parsed]) -> Result<bool> {
        let mut has_widened = false;
        loop {
            let printed = self.print_misfits(window)?;
            if printed.is_empty() {
                return Ok(has_widened);
            }
            has_widened |= self.learn(printed.into_iter().map(|index| &window[index]));
        }
    }

    /// As [`Namespaces::fit_or_print`], but learns nothing. Returns the indices of the pieces that it has printed.
    pub fn print_misfits(&self, window: &mut [Parsed]) -> Result<Vec<usize>> {
        let print_if_misfit = |(index, parsed): (usize, &mut Parsed)| {
            let Form::Columns(typed, rows) = &mut parsed.form else { return None };
            let columns = self.columns_for(&parsed.piece, &parsed.piece.input.namespace);
            *rows = columns.and_then(|columns| typed.fit(&columns, &self.pipeline.limits()));
            rows.is_none().then(|| {
                self.transform(parsed).map(|records| self.shred(parsed, records)).map(|()| index)
            })
        };
        window.par_iter_mut().with_max_len(1).enumerate().filter_map(print_if_misfit).collect()
    }
}
