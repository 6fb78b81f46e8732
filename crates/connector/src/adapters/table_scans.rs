//! The adapter for rows that have no position between them, such as the result of a query.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow_array::RecordBatch;
use skippr_decode::Chunk;
use skippr_decode::typed::Records;
use skippr_error::{Error, Result};
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints, Deletes, WriteMode};

use super::window::{
    Abandoned, Events, ReadInterruption, ReadingThread, Window, WindowEnd, WindowFiller,
};
use crate::changes::ChangeBatch;
use crate::{
    Capabilities, Input, LogView, Piece, ReadContext, ReadMode, SourceEvent, SourceReader, Urgency,
};

/// One reading of a table. Its rows are committed all or not at all, unless it asks for commits, or
/// a later scan would merge or replace them anyway. If it fails, the other tables go on.
pub struct TableScan {
    /// Names it in checkpoints, messages and dead letters.
    pub key: String,
    pub namespace: String,
    /// All portions are batches or changes with the same columns.
    pub is_uniform: bool,
    pub read: Box<ScanFunction>,
}

/// Takes the last checkpoint, gives its outlet the rows after that, and returns the next checkpoint.
/// It runs on a thread of its own, and must end when its outlet fails.
pub type ScanFunction = dyn FnOnce(Option<Checkpoint>, &WriteMode, &mut ScanCallback) -> Result<Option<Checkpoint>>
    + Send;
pub type ScanCallback<'a> = dyn FnMut(ScanOutput) -> Result<()> + 'a;

pub enum ScanOutput {
    Batch(RecordBatch),
    Records(Records),
    /// Records as text. It says itself on which line it starts.
    Text(Chunk),
    Changes(ChangeBatch),
    Warning(String),
    /// Moves a checkpoint other than the scan's own, or shows that one has not moved. It is part
    /// of the next commit that the scan asks for, or of its last.
    Update(CheckpointUpdate),
    /// Commits all so far, with this as the scan's checkpoint. A later failure does not undo that.
    Commit(Option<Checkpoint>),
}

/// What a source has found while it looked for its tables.
#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    /// Each with the name that was looked for.
    pub unmatched: Vec<(String, Error)>,
}

/// Reads the tables one after the other. A source that workers can split leaves out, in each
/// scan, what is not this worker's.
pub fn reader(
    scans: Vec<TableScan>,
    capabilities: Capabilities,
    context: &ReadContext,
    log: &dyn LogView,
) -> Result<Box<dyn SourceReader>> {
    reader_with(Findings::default(), scans, capabilities, context, log)
}

/// As [`reader`], and reports `findings` first.
pub fn reader_with(
    findings: Findings,
    scans: Vec<TableScan>,
    capabilities: Capabilities,
    context: &ReadContext,
    log: &dyn LogView,
) -> Result<Box<dyn SourceReader>> {
    let is_wanted = |TableScan { key, namespace, .. }: &TableScan| {
        !context.stopped_namespaces.contains(namespace)
            && context.reread.as_ref().is_none_or(|reread| (reread.is_chosen)(key, namespace))
    };
    let scans: Vec<_> = scans.into_iter().filter(is_wanted).collect();
    let saved =
        |TableScan { key, .. }: &TableScan| Some((key.clone(), log.state().checkpoints.get(key)?));
    let mut checkpoints: Checkpoints = scans.iter().filter_map(saved).collect();
    let namespaces = scans.iter().map(|scan| (scan.key.clone(), scan.namespace.clone())).collect();
    let thread = ReadingThread::start(context, move |filler| {
        scans.into_iter().try_for_each(|scan| read(scan, &mut checkpoints, capabilities, filler))
    })?;
    let mut events = Events::default();
    events.warn(findings.warnings);
    for (name, error) in findings.unmatched {
        events.fail(error, Some(name));
    }
    Ok(Box::new(TableReader { context: context.clone(), namespaces, thread, events }))
}

struct TableReader {
    context: ReadContext,
    /// By the key of each scan.
    namespaces: BTreeMap<String, String>,
    thread: ReadingThread,
    events: Events,
}

impl SourceReader for TableReader {
    fn next(&mut self, wait: Duration, _: &dyn LogView) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop() {
            return Ok(event);
        }
        if self.context.stop.is_requested() {
            self.events.push(SourceEvent::End { is_whole: false });
            return Ok(SourceEvent::Abort);
        }
        if let Some(mut window) = self.thread.next(wait)? {
            for setback in std::mem::take(&mut window.setbacks) {
                if let ReadInterruption::Failed { key, error } = setback {
                    self.events.fail(error, self.namespaces.get(&key).cloned());
                }
            }
            let is_last = window.end == WindowEnd::Last;
            self.events.add(window);
            if is_last {
                self.events.push(SourceEvent::End { is_whole: true });
            }
        }
        Ok(self.events.pop().unwrap_or(SourceEvent::Idle))
    }
}

/// `checkpoints` are those of the scans, with all that earlier ones have committed.
fn read(
    scan: TableScan,
    checkpoints: &mut Checkpoints,
    capabilities: Capabilities,
    filler: &mut WindowFiller,
) -> Result<(), Abandoned> {
    let TableScan { key, namespace, is_uniform, read } = scan;
    let (mode, is_sample) =
        (filler.context.modes.of(&namespace), filler.context.mode == ReadMode::Sample);
    // Rows that a later scan would merge or replace again do no harm. Changes cannot be applied
    // twice, and a scan that looks for deleted rows must know of every row that has landed.
    let is_repeatable = match &mode {
        WriteMode::Merge { deletes, .. } => *deletes == Deletes::Ignore,
        other => *other != WriteMode::Append,
    };
    let may_repeat = filler.context.mode == ReadMode::Audit
        || (capabilities.can_reread && !capabilities.has_changes && is_repeatable);
    let within_table =
        if may_repeat && !is_sample { WindowEnd::default() } else { WindowEnd::WithinInput };
    // A sample ends at its first commit, and must show every table.
    let unless_sample = |end| if is_sample { WindowEnd::WithinInput } else { end };
    let commit = unless_sample(WindowEnd::Boundary(Urgency::Commit));
    let (input, mut rows) = (Input::new(key.clone(), namespace, None), 0);
    let (is_reread, mut updates) = (filler.context.reread.is_some(), Vec::new());
    let from = checkpoints.get(&key).filter(|_| !is_reread);
    let mut take_updates = |updates: &mut Vec<CheckpointUpdate>, to: Option<Checkpoint>| {
        let from = checkpoints.get(&key);
        updates.extend((to != from).then_some(CheckpointUpdate { key: key.clone(), from, to }));
        for CheckpointUpdate { key, to, .. } in updates.iter() {
            checkpoints.replace(key, to.as_ref());
        }
        std::mem::take(updates)
    };
    let stopped = |Abandoned| Error::state("the run has stopped");
    let mut outlet = |portion| {
        let pieces_of = |chunks: Vec<Chunk>| {
            chunks.into_iter().map(|chunk| Piece::new(&input, chunk)).collect()
        };
        let (count, pieces) = match portion {
            ScanOutput::Batch(batch) => {
                (batch.num_rows() as u64, Chunk::of_batch(&batch, rows).map(pieces_of))
            }
            ScanOutput::Records(records) => {
                (records.count(), Ok(pieces_of(vec![records.into_chunk(rows)])))
            }
            ScanOutput::Text(chunk) => (0, Ok(pieces_of(vec![chunk]))),
            ScanOutput::Changes(batch) => {
                (batch.changes.len() as u64, Piece::of_changes(&input, &batch, rows))
            }
            ScanOutput::Warning(warning) => {
                filler.window.warnings.push(warning);
                return Ok(());
            }
            ScanOutput::Update(update) => {
                updates.push(update);
                return Ok(());
            }
            ScanOutput::Commit(to) => {
                filler.window.updates = take_updates(&mut updates, to);
                return filler.send(commit).map_err(stopped);
            }
        };
        rows += count;
        let unreadable = |cause| {
            Error::data(format!("cannot read {key}"))
                .cause(cause)
                .fix("cast that column to another type")
        };
        for piece in pieces.map_err(unreadable)? {
            if filler.is_full() {
                filler.send(within_table).map_err(stopped)?;
            }
            filler.window.is_uniform = is_uniform;
            filler.window.bytes_read += piece.chunk.bytes();
            filler.push_piece(piece);
        }
        Ok(())
    };
    match read(from, &mode, &mut outlet) {
        Ok(to) => {
            filler.window.rewritten.extend(is_reread.then_some(input));
            filler.window.updates = take_updates(&mut updates, to);
            filler.send(commit)
        }
        Err(error) => {
            filler.window = Window::default();
            filler.window.fail(&key, error);
            filler.send(unless_sample(WindowEnd::Abort))
        }
    }
}
