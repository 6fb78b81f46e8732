//! Takes a window's pieces apart on all cores: text into shreds, and typed rows into columns.

use std::sync::Arc;

use arrow_array::RecordBatch;
use rayon::prelude::*;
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
        Self { piece, spelling: None, form: Form::Shreds(Vec::new()) }
    }

    pub fn split(window: &mut [Parsed]) -> (Vec<PieceAndSpelling<'_>>, Vec<&mut Form>) {
        window
            .iter_mut()
            .map(|Parsed { piece, spelling, form }| ((&*piece, &*spelling), form))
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

impl Namespaces<'_> {
    /// `may_settle` says that rows which cannot be recorded may still go by column. Without `log`,
    /// as in a replay, no further namespace is admitted.
    pub fn parse(
        &mut self,
        window: &mut [Parsed],
        may_settle: bool,
        log: Option<&dyn LogView>,
    ) -> Result<()> {
        if !self.pipeline.sorts_records() {
            window.iter().for_each(|parsed| self.admit(&parsed.piece.input.namespace, log));
            return window
                .par_iter_mut()
                .with_max_len(1)
                .try_for_each(|parsed| self.parse_piece(parsed, may_settle));
        }
        // Which namespaces are one too many depends on the order of the records.
        let transformed =
            window.par_iter_mut().with_max_len(1).map(|parsed| self.transform(parsed));
        let transformed: Vec<Transformed> = transformed.collect::<Result<_>>()?;
        for (parsed, records) in window.iter().zip(&transformed) {
            for name in records.namespaces() {
                self.admit(name.unwrap_or(&parsed.piece.input.namespace), log);
            }
        }
        let each = window.par_iter_mut().zip(transformed).with_max_len(1);
        each.for_each(|(parsed, records)| self.shred(parsed, records));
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
    fn shred(&self, Parsed { piece, spelling, form }: &mut Parsed, records: Transformed) {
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
        let is_dense = shred.records() * columns.stored.width() <= MAX_SPARSITY * shred.cells();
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
