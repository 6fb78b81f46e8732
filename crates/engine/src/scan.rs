//! One scan of a source, cut into commits at its reader's boundaries.
//!
//! `sync` commits each of them, and `discover` looks at the first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use skippr_connector::{
    Boundary, Data, InputError, Lifetime, LogView, Notice, ReadContext, SourceEvent, SourceReader,
    Urgency,
};
use skippr_error::{Error, Result};
use skippr_wal::packed::{self, PackedMap};
use skippr_wal::{CheckpointUpdate, CheckpointUpdates, State};

use crate::decode::{DecodePurpose, Decoded, PendingCommit};
use crate::events::{Event, Reporter};
use crate::pipeline::Pipeline;
use crate::tally::IngestCounts;

/// How long the reader may wait for input, before the caller gets to see to other things.
const TICK: Duration = Duration::from_millis(100);
/// Bounds what is kept by a scan that has no end.
const MAX_REMEMBERED_WARNINGS: usize = 10_000;
/// After a scan has gone back this often for a wider type, its journal has no bound. So it ends even
/// if going back never helps, as when files keep changing.
const MAX_REREADS: usize = 8;

pub(crate) enum Step {
    /// Nothing for the caller to do, but its chores.
    Working,
    Ready(Box<ReadyCommit>),
    /// An input cannot be read. The scan goes on without it.
    Failed(Error),
    /// The reader has gone back to the log's positions, which must be brought up to date.
    Aborted,
    /// As [`SourceEvent::Restart`].
    Restarted,
    /// `is_whole` unless it was stopped with input left.
    Ended {
        is_whole: bool,
    },
}

pub(crate) struct ReadyCommit {
    pub decoded: Decoded,
    /// All boundaries since the last commit, as one, but for their checkpoints.
    pub boundary: Boundary,
    pub checkpoints: CheckpointUpdates,
    /// It has records, and not only positions.
    pub has_data: bool,
}

/// The namespaces of which a scan has not read all input.
#[derive(Default)]
pub(crate) struct IncompleteNamespaces {
    pub all: bool,
    pub namespaces: BTreeSet<String>,
}

pub(crate) struct SourceScan<'a> {
    pipeline: &'a Pipeline,
    reporter: &'a Reporter<'a>,
    purpose: DecodePurpose,
    pub reader: Box<dyn SourceReader>,
    pub incomplete: IncompleteNamespaces,
    pending: PendingCommit<'a>,
    uncommitted: Uncommitted,
    /// How much of a commit is kept in case a type widens.
    journal_bytes: u64,
    /// How often the scan may still go back for inputs that the journal has had no room for.
    rereads_left: usize,
    warned: PackedMap<()>,
    /// Since the last commit, by kind.
    guesses: BTreeMap<&'static str, u64>,
    ended: Option<bool>,
    progress: Progress,
    committed_progress: Progress,
}

/// What has come since the last commit, beside the data.
#[derive(Default)]
struct Uncommitted {
    boundary: Boundary,
    /// Only the last position of each key is committed.
    checkpoints: PackedMap<CheckpointUpdate>,
    tombstones: u64,
    has_data: bool,
    /// A boundary has come, and no data since.
    is_at_boundary: bool,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    bytes: u64,
    total_bytes: Option<u64>,
    records: u64,
}

impl<'a> SourceScan<'a> {
    pub fn open(
        pipeline: &'a Pipeline,
        reporter: &'a Reporter,
        context: &ReadContext,
        purpose: DecodePurpose,
        log: &dyn LogView,
    ) -> Result<Self> {
        // Reading again is rare, and cheaper than keeping a copy of everything.
        let is_reread =
            pipeline.source.capabilities().can_rewind && purpose != DecodePurpose::Discover;
        let journal_bytes = if is_reread { context.window_bytes / 2 } else { u64::MAX };
        let reader = pipeline.source.clone().open(context, log)?;
        let may_reread = reader.rewinds_at_boundaries() && purpose == DecodePurpose::Sync;
        Ok(Self {
            pipeline,
            reporter,
            purpose,
            reader,
            incomplete: IncompleteNamespaces {
                all: false,
                namespaces: context.stopped_namespaces.clone(),
            },
            pending: PendingCommit::new(pipeline, purpose, journal_bytes).with_rereads(may_reread),
            uncommitted: Uncommitted::default(),
            journal_bytes,
            rereads_left: if may_reread { MAX_REREADS } else { 0 },
            warned: PackedMap::new(),
            guesses: BTreeMap::new(),
            ended: None,
            progress: Progress::default(),
            committed_progress: Progress::default(),
        })
    }

    /// `log` must hold every commit that this scan has made ready.
    pub fn step(&mut self, log: &dyn LogView) -> Result<Step> {
        if let Some(is_whole) = self.ended {
            return Ok(Step::Ended { is_whole });
        }
        let event = self.reader.next(TICK, log);
        match packed::check().and(event)? {
            SourceEvent::Data(data) => self.add_data(data, log)?,
            SourceEvent::Boundary(boundary) => {
                let is_due = boundary.urgency > Urgency::Optional || self.pending.is_full();
                self.uncommitted.add(boundary);
                if is_due {
                    return self.cut();
                }
            }
            SourceEvent::Notice(notice) => self.note(notice),
            SourceEvent::Failed(InputError { error, namespace }) => {
                match namespace.filter(|_| !self.pipeline.sorts_records()) {
                    Some(name) => drop(self.incomplete.namespaces.insert(name)),
                    None => self.incomplete.all = true,
                }
                return Ok(Step::Failed(error));
            }
            SourceEvent::Abort => {
                self.drop_uncommitted();
                return Ok(Step::Aborted);
            }
            SourceEvent::Restart => return Ok(Step::Restarted),
            SourceEvent::Idle => {}
            SourceEvent::End { is_whole } => {
                self.ended = Some(is_whole);
                // Part of a first load would settle the types from part of the values.
                if self.uncommitted.is_at_boundary && (is_whole || !self.pending.is_first_load()) {
                    return self.cut();
                }
            }
        }
        Ok(Step::Working)
    }

    /// Whether any has come since the last commit.
    pub fn has_data(&self) -> bool {
        self.uncommitted.has_data
    }

    /// After a conflict, goes back to the log's positions. False if that takes a new scan.
    pub fn rewind(&mut self) -> bool {
        let can_rewind = self.pipeline.source.capabilities().can_rewind;
        if can_rewind {
            self.drop_uncommitted();
            self.reader.rewind();
            self.ended = None;
        }
        can_rewind
    }

    fn take_pending(&mut self) -> PendingCommit<'a> {
        let empty = PendingCommit::new(self.pipeline, self.purpose, self.journal_bytes);
        std::mem::replace(&mut self.pending, empty.with_rereads(self.rereads_left > 0))
    }

    fn drop_uncommitted(&mut self) {
        self.take_pending();
        (self.uncommitted, self.progress) = (Uncommitted::default(), self.committed_progress);
    }

    fn add_data(&mut self, data: Data, log: &dyn LogView) -> Result<()> {
        if !data.pieces.is_empty() {
            (self.uncommitted.has_data, self.uncommitted.is_at_boundary) = (true, false);
        }
        self.progress.bytes += data.bytes_read;
        let added = self.pending.add(data, log);
        self.progress.records +=
            added.inspect_err(|error| self.note_decoding_failure(error))? as u64;
        let Progress { bytes, total_bytes, records } = self.progress;
        self.reporter.emit(Event::Progress { bytes, total_bytes, records });
        Ok(())
    }

    /// From now on all is kept, so that no scan goes back twice for a wider type.
    fn note_decoding_failure(&mut self, error: &Error) {
        if error.is_conflict() {
            self.journal_bytes = u64::MAX;
            let name = &self.pipeline.name;
            log::info!("{name}: a type has widened; reading again from the last commit");
        }
    }

    fn note(&mut self, notice: Notice) {
        match notice {
            Notice::Warning(warning) => _ = self.warn(warning),
            Notice::Guess(guess) => {
                if self.warn(guess.warning) {
                    *self.guesses.entry(guess.kind).or_default() += 1;
                }
            }
            Notice::Tombstones(count) => self.uncommitted.tombstones += count,
            Notice::TotalBytes(total) => {
                self.progress = Progress { total_bytes: Some(total), ..Progress::default() };
                self.committed_progress = self.progress;
            }
        }
    }

    /// Returns whether the warning is new. A scan that starts over does not repeat itself.
    fn warn(&mut self, warning: String) -> bool {
        let is_bounded = self.pipeline.source.capabilities().lifetime == Lifetime::Bounded;
        if self.warned.len() > MAX_REMEMBERED_WARNINGS && !is_bounded {
            self.warned = PackedMap::new();
        }
        let is_new = self.warned.replace(&warning, Some(&())).is_none();
        if is_new {
            self.reporter.warn(warning);
        }
        is_new
    }

    fn cut(&mut self) -> Result<Step> {
        if self.pending.needs_reread()? {
            return Ok(self.reread());
        }
        let decoded = self.take_pending().finish();
        let mut decoded = decoded.inspect_err(|error| self.note_decoding_failure(error))?;
        let Uncommitted { boundary, checkpoints, tombstones, has_data, .. } =
            std::mem::take(&mut self.uncommitted);
        let checkpoints = checkpoints.values().collect();
        self.committed_progress = self.progress;
        let warnings = std::mem::take(&mut decoded.tally.warnings);
        warnings.into_iter().for_each(|warning| _ = self.warn(warning));
        decoded.tally.add(IngestCounts {
            guesses: std::mem::take(&mut self.guesses),
            tombstones,
            ..IngestCounts::default()
        });
        Ok(Step::Ready(Box::new(ReadyCommit { decoded, boundary, checkpoints, has_data })))
    }

    /// Goes back to the last commit, with the types that the dropped rows have shown.
    fn reread(&mut self) -> Step {
        log::info!(
            "{}: a type has widened; reading again from the last commit",
            self.pipeline.name
        );
        self.rereads_left -= 1;
        let stale = self.take_pending();
        self.drop_uncommitted();
        self.pending.take_types_from(stale);
        self.reader.rewind();
        self.ended = None;
        Step::Working
    }
}

impl Uncommitted {
    fn add(&mut self, later: Boundary) {
        for mut update in later.checkpoints {
            if let Some(earlier) = self.checkpoints.get(&update.key) {
                update.from = earlier.from;
            }
            self.checkpoints.insert(&update.key, &update);
        }
        self.boundary.urgency = later.urgency;
        self.boundary.message_ids.extend(later.message_ids);
        self.boundary.rewritten_inputs.extend(later.rewritten_inputs);
        self.boundary.renamed_inputs.extend(later.renamed_inputs);
        self.is_at_boundary = true;
    }
}

/// A scan that commits nothing. It goes on as if its positions had been committed.
pub(crate) struct DryScan<'a> {
    scan: SourceScan<'a>,
    state: State,
}

impl<'a> DryScan<'a> {
    pub fn open(
        pipeline: &'a Pipeline,
        reporter: &'a Reporter,
        context: &ReadContext,
        state: State,
    ) -> Result<Self> {
        Ok(Self {
            scan: SourceScan::open(pipeline, reporter, context, DecodePurpose::Discover, &state)?,
            state,
        })
    }

    pub fn step(&mut self) -> Result<Step> {
        let step = self.scan.step(&self.state)?;
        if let Step::Ready(ready) = &step {
            for CheckpointUpdate { key, to, .. } in ready.checkpoints.iter() {
                self.state.checkpoints.replace(&key, to.as_ref());
            }
        }
        Ok(step)
    }
}
