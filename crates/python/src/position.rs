//! The caller's positions: `Session.write(…, checkpoint=…)` and `Session.checkpoint()`.
//!
//! Each namespace has one, in a *slot* that is named after it. The slot of the pipeline's own
//! namespace has no name, so that it stays the same when the pipeline is renamed.

use std::collections::HashMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skippr_connector::{
    CALLER_POSITION_PREFIX, LogView, ReadContext, SourceEvent, SourceReader, WriteMode,
};
use skippr_engine::Pipeline;
use skippr_error::{Error, Result};
use skippr_wal::{Checkpoint, CheckpointUpdate, Checkpoints, Durable, State};

use crate::verbs::Message;

/// What a session has last read or written, as JSON, by slot.
pub type KnownPositions = HashMap<String, Option<String>>;

/// Part of the state format. The JSON is kept as text, so that numbers of any size come back exact.
#[derive(Serialize, Deserialize)]
struct Stored {
    json: String,
}

fn slot_of<'a>(namespace: &'a str, default_namespace: &str) -> &'a str {
    if namespace == default_namespace { "" } else { namespace }
}

fn key_of(slot: &str) -> String {
    format!("{CALLER_POSITION_PREFIX}{slot}")
}

/// Whether a state has a position for a namespace that is not its pipeline's own.
pub fn is_among(checkpoints: &Checkpoints, namespace: &str) -> bool {
    checkpoints.contains_key(&key_of(namespace))
}

fn json_of(checkpoint: Option<&Checkpoint>) -> Result<Option<String>> {
    checkpoint.map(|checkpoint| Ok(checkpoint.read::<Stored>()?.json)).transpose()
}

/// The answer to `Session.checkpoint`.
pub fn read(pipeline: &Pipeline, namespace: Option<&str>) -> Result<Message> {
    let state = pipeline.storage.state()?;
    pipeline.recall_first_name(&state);
    let default = pipeline.default_namespace();
    let slot = slot_of(namespace.unwrap_or(default), default);
    let json = json_of(state.checkpoints.get(&key_of(slot)).as_ref())?;
    if namespace.is_none() && json.is_none() {
        refuse_forgotten_namespace(&state, default)?;
    }
    Ok(Message::Position(slot.into(), json))
}

/// A loop that names a namespace only when it writes would start over each time.
fn refuse_forgotten_namespace(state: &State, default: &str) -> Result<()> {
    let slots: Vec<_> = state
        .checkpoints
        .with_prefix(CALLER_POSITION_PREFIX)
        .map(|(key, _)| key[CALLER_POSITION_PREFIX.len()..].to_owned())
        .collect();
    if slots.is_empty() {
        return Ok(());
    }
    Err(Error::config("checkpoint() needs the namespace that you write to")
        .cause(format!("each has a position of its own, and so far only {}", slots.join(", ")))
        .fix(format!("pass it, as in checkpoint({:?}) or checkpoint({default:?})", slots[0])))
}

/// A write's wish to move its namespace's position.
pub struct PositionMove {
    known: KnownPositions,
    messages: Sender<Message>,
}

/// A move that has been found to be safe.
///
/// It must hold no sender of messages. Python takes a job to have ended once all those are gone,
/// and the thread that waits for rows holds this until Python has let go of the job.
pub struct PendingMove {
    slot: String,
    from: Option<Checkpoint>,
    /// Set once all rows have been handed over.
    to: OnceLock<String>,
}

impl PositionMove {
    pub fn new(known: KnownPositions, messages: Sender<Message>) -> Self {
        Self { known, messages }
    }

    /// The write holds the log by now, so no other can move the position before its commit.
    pub fn begin(
        &self,
        namespace: &str,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Arc<PendingMove>> {
        let ReadContext { modes, sorts_records, default_namespace, .. } = context;
        // Such rows count only once a later commit has sealed them, which may be refused.
        if modes.of(namespace) == WriteMode::Replace
            || (*sorts_records && modes.has(&WriteMode::Replace))
        {
            return Err(Error::config("a write with a checkpoint cannot replace a table's rows")
                .cause("the rows after the position would take the place of all before it")
                .fix("use write_mode: append or merge; or write all rows, with no checkpoint"));
        }
        let slot = slot_of(namespace, default_namespace);
        let from = log.state().checkpoints.get(&key_of(slot));
        let stored = json_of(from.as_ref())?;
        if self.known.get(slot).is_some_and(|known| *known != stored) {
            return Err(Error::state(format!(
                "the checkpoint of {namespace} has moved since this session saw it"
            ))
            .cause("after another write or a reset, these rows might land twice or leave a gap")
            .fix("call checkpoint() again, and go on from there; none of the rows has landed"));
        }
        Ok(Arc::new(PendingMove { slot: slot.into(), from, to: OnceLock::new() }))
    }

    /// Python must learn of the commit even if the run fails after it, or it has no rows.
    pub fn report_commit_of(
        &self,
        pending: Arc<PendingMove>,
        reader: Box<dyn SourceReader>,
    ) -> Box<dyn SourceReader> {
        Box::new(ReportingReader { reader, pending, messages: self.messages.clone() })
    }
}

impl PendingMove {
    pub fn update(&self, json: String) -> Result<CheckpointUpdate> {
        let to = Checkpoint::new(&Stored { json: self.to.get_or_init(|| json).clone() })?;
        Ok(CheckpointUpdate { key: key_of(&self.slot), from: self.from.clone(), to: Some(to) })
    }
}

struct ReportingReader {
    reader: Box<dyn SourceReader>,
    pending: Arc<PendingMove>,
    messages: Sender<Message>,
}

impl SourceReader for ReportingReader {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        self.reader.next(wait, log)
    }

    fn committed(&mut self, proof: &Durable, log: &dyn LogView) -> Result<()> {
        let PendingMove { slot, to, .. } = &*self.pending;
        if let Some(json) = to.get() {
            let _ = self.messages.send(Message::Position(slot.clone(), Some(json.clone())));
        }
        self.reader.committed(proof, log)
    }
}
