//! Decodes a source's data into the Parquet files of the next commit.
//!
//! Each window of data is written under the best schema known so far. If a later one widens a type,
//! the windows before it are decoded once more at the end. So the common case reads its input once,
//! and every case gets types from all of its values.

mod changes;
mod coverage;
mod journal;
mod lineage;
mod namespaces;
mod output;
mod parsing;
mod parts;
mod reread;
mod rows;
mod spelling;
mod strangers;
mod text_columns;
mod window;
mod wrapper;

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use skippr_columnar::memory::{self, RunningLoad};
use skippr_connector::{Data, LogView};
use skippr_error::{Error, Result};
use skippr_schema::Schema;
use skippr_wal::TableId;

use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;
use journal::Journal;
use namespaces::Namespaces;
use output::Output;
use parsing::Parsed;
pub(crate) use parts::{Contents, Part};
use reread::Reread;
pub(crate) use window::{DecodedRows, decode_window};

/// A smaller commit frees too little memory to be worth a look at how much is in use.
const LARGE_COMMIT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DecodePurpose {
    /// Only the schema is wanted.
    Discover,
    Sync,
    /// As `Sync`, for rows that replace others. A sink's columns of text may be what it corrects, so
    /// they do not decide a type.
    Reload,
}

pub(crate) struct PendingCommit<'a> {
    pipeline: &'a Pipeline,
    purpose: DecodePurpose,
    namespaces: Namespaces<'a>,
    bytes: u64,
    /// Rows whose types are fixed, and then those that may be decoded again.
    kept: Output<'a>,
    output: Output<'a>,
    journal: Journal,
    /// Windows that begin after this many bytes are left out of the journal.
    journal_bytes: u64,
    is_journal_whole: bool,
    reread: Reread,
    /// How many of the journal's first windows were written under a schema that has widened since.
    stale_windows: usize,
    /// Some of the journal's pieces went by column, so inference has not seen all of their values.
    has_unseen_values: bool,
    warnings: Vec<String>,
    /// From its first data on, it has a share of the memory budget.
    running: Option<RunningLoad>,
}

/// What a commit's data has come to.
#[derive(Default)]
pub(crate) struct Decoded {
    /// Of the namespaces that had a record, or have shown their columns.
    pub schemas: BTreeMap<String, Schema>,
    /// Those among them that have shown their columns, and no record.
    pub without_records: BTreeSet<String>,
    /// What the state had for each when it was first decoded.
    pub bases: BTreeMap<String, Option<Schema>>,
    /// In the order of their rows.
    pub files: Vec<(TableId, Part)>,
    pub tally: IngestCounts,
}

impl<'a> PendingCommit<'a> {
    pub fn new(pipeline: &'a Pipeline, purpose: DecodePurpose, journal_bytes: u64) -> Self {
        let kept = Output::new(pipeline);
        Self {
            pipeline,
            purpose,
            namespaces: Namespaces::new(pipeline, purpose),
            bytes: 0,
            output: kept.emptied(),
            kept,
            journal: Journal::default(),
            journal_bytes,
            is_journal_whole: true,
            reread: Reread::default(),
            stale_windows: 0,
            has_unseen_values: false,
            warnings: Vec::new(),
            running: None,
        }
    }

    /// Whether these rows will settle some namespace's types.
    pub fn is_first_load(&self) -> bool {
        self.namespaces.has_unsettled()
    }

    pub fn is_full(&self) -> bool {
        let settles = self.purpose == DecodePurpose::Discover || self.is_first_load();
        if !settles && self.has_full_journal() {
            return true;
        }
        self.bytes
            >= if settles { self.pipeline.first_load_bytes() } else { self.pipeline.buffer_bytes() }
    }

    /// Takes in a window, and returns its count of records.
    ///
    /// If that widens a type of windows which are not in the journal, they must be read again from
    /// the source. That is a conflict, unless [`PendingCommit::needs_reread`] can tell it later.
    pub fn add(
        &mut self,
        Data { pieces, is_uniform, .. }: Data,
        log: &dyn LogView,
    ) -> Result<usize> {
        let may_settle = is_uniform && self.purpose != DecodePurpose::Discover;
        let (mut pieces, mut records) = (Vec::from_iter(pieces.into_iter().map(Parsed::new)), 0);
        while !pieces.is_empty() {
            self.running.get_or_insert_with(RunningLoad::start).reserve(self.namespaces.memory());
            let (encoded, parsed) = rayon::join(
                || self.output.encode().and_then(|()| self.kept.encode()),
                || self.namespaces.parse_some(&mut pieces, may_settle, Some(log)),
            );
            let window = pieces.drain(..encoded.and(parsed)?).collect();
            records += self.add_parsed(window, may_settle, log)?;
            if self.bytes > LARGE_COMMIT_BYTES {
                memory::give_back_if_tight();
            }
        }
        Ok(records)
    }

    fn add_parsed(
        &mut self,
        mut window: Vec<Parsed>,
        may_settle: bool,
        log: &dyn LogView,
    ) -> Result<usize> {
        let is_recorded = self.bytes < self.journal_bytes && !self.has_full_journal();
        self.bytes += window.iter().map(|parsed| parsed.input_bytes).sum::<u64>();
        self.warnings.extend(spelling::spell(&mut window, self.pipeline, log)?);
        let mut has_widened =
            self.namespaces.learn(window.iter().filter(|parsed| self.reread.note(&parsed.piece)));
        has_widened |= self.namespaces.fit_or_print(&mut window)?;
        self.reread.is_needed |= has_widened && !self.is_journal_whole;
        if self.reread.is_needed && !self.reread.is_possible {
            return Err(Error::conflict());
        }
        if has_widened {
            (self.output, self.stale_windows) = (self.output.emptied(), self.journal.len());
        }
        let records = window.iter().map(Parsed::records).sum();
        if self.reread.is_needed {
            return Ok(records);
        }
        if may_settle && window.iter().any(Parsed::cannot_be_recorded) {
            self.write_settled(window)?;
        } else {
            self.write(window, is_recorded)?;
        }
        Ok(records)
    }

    fn write(&mut self, mut window: Vec<Parsed>, is_recorded: bool) -> Result<()> {
        let is_by_column = window.iter().any(Parsed::is_by_column);
        // A discovery writes no rows, but it too must see the values behind a type that widens.
        if self.purpose == DecodePurpose::Discover && !is_by_column {
            return Ok(());
        }
        self.is_journal_whole &= is_recorded;
        self.has_unseen_values |= is_by_column;
        let (pieces, mut forms) = Parsed::split(&mut window);
        let (recorded, written) = rayon::join(
            || is_recorded.then(|| self.journal.record(&pieces, &self.pipeline.storage.scratch())),
            || {
                (self.purpose != DecodePurpose::Discover)
                    .then(|| self.output.write(&pieces, &mut forms, &self.namespaces))
            },
        );
        // The shreds of many namespaces are many small blocks, which take a while to free.
        window.into_par_iter().for_each(drop);
        recorded.transpose().and(written.transpose()).map(drop)
    }

    /// Writes uniform rows that could not be read again. That fixes their types, so that they need
    /// no copy in the journal.
    fn write_settled(&mut self, mut window: Vec<Parsed>) -> Result<()> {
        let edition = self.namespaces.editions();
        self.keep_output()?;
        if self.namespaces.editions() != edition {
            self.namespaces.fit_or_print(&mut window)?;
        }
        self.namespaces.settle();
        let (pieces, mut forms) = Parsed::split(&mut window);
        self.kept.write(&pieces, &mut forms, &self.namespaces)
    }

    /// Decodes the stale windows again, and empties the journal.
    fn keep_output(&mut self) -> Result<()> {
        let journal = std::mem::take(&mut self.journal);
        if journal.len() == 0 && self.is_journal_whole {
            return Ok(());
        }
        let mut stale_windows = std::mem::take(&mut self.stale_windows);
        // Typed columns that no longer fit show their values now, which may widen a type again.
        let mut must_look = std::mem::take(&mut self.has_unseen_values) && stale_windows > 0;
        while std::mem::take(&mut must_look) {
            for window in journal.replay(self.pipeline).take(stale_windows) {
                let mut window = window?;
                window.retain(|parsed| parsed.piece.chunk.is_typed());
                self.namespaces.parse_again(&mut window)?;
                must_look |= self.namespaces.fit_or_print(&mut window)?;
            }
            if must_look && !self.is_journal_whole {
                return Err(Error::conflict());
            } else if must_look {
                (self.output, stale_windows) = (self.output.emptied(), journal.len());
            }
        }
        let mut redone = self.output.emptied();
        let stale_windows = if self.purpose != DecodePurpose::Discover { stale_windows } else { 0 };
        for window in journal.replay(self.pipeline).take(stale_windows) {
            let mut window = window?;
            self.namespaces.parse_again(&mut window)?;
            self.namespaces.print_misfits(&mut window)?;
            let (pieces, mut forms) = Parsed::split(&mut window);
            redone.write(&pieces, &mut forms, &self.namespaces)?;
        }
        self.kept.append(redone)?;
        self.kept.append(std::mem::replace(&mut self.output, self.kept.emptied()))
    }

    pub fn finish(mut self) -> Result<Decoded> {
        self.keep_output()?;
        let coverage = std::mem::take(&mut self.kept.coverage);
        let (files, mut tally) = self.kept.finish(&self.namespaces)?;
        tally.breach = tally.breach.or_else(|| self.namespaces.unknown_merge_column());
        tally.bytes = self.bytes;
        tally.warnings.extend(self.warnings.into_iter().chain(self.namespaces.hints()));
        let bases = std::mem::take(&mut self.namespaces.bases);
        let without_records = self.namespaces.without_records();
        let landed = std::mem::take(&mut self.namespaces.landed_inputs);
        let mut schemas = self.namespaces.into_schemas();
        for (name, schema) in &mut schemas {
            let base = bases.get(name).and_then(Option::as_ref);
            let landed = landed.get(name).map(String::as_str);
            let (warning, strangers) =
                coverage.strangers(name, (base, landed), schema, self.pipeline).unzip();
            tally.warnings.extend(warning);
            if let Some(base) = base.filter(|base| base.is_settled()) {
                let strangers = strangers.unwrap_or_default();
                tally.warnings.extend(coverage.review(
                    name,
                    base,
                    schema,
                    &strangers,
                    self.pipeline,
                ));
            }
        }
        Ok(Decoded { schemas, without_records, bases, files, tally })
    }
}
