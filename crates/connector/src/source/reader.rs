//! The one protocol by which input reaches the engine.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_schema::ArrowError;
use skippr_decode::{Chunk, ChunkStub, Guess, InputEvidence, Raw};
use skippr_error::{Error, Result};
use skippr_wal::{CheckpointUpdate, Durable, MessageIdsUpdate, State};

use super::{LogStanding, LogView};
use crate::changes::{ChangeBatch, RowChange};

/// One scan of a source.
///
/// The reader hands over data, and marks with a [`Boundary`] each place where a commit may fall. A
/// commit makes the data before a boundary durable together with the boundary's updates, or neither.
/// So if a reader resumes from exactly the positions in the log, every record lands once, whenever
/// the process dies. It is the reader's duty that those positions cover all of the data before the
/// boundary, and none of the data after it.
///
/// All calls come from one thread. Dropping the reader cancels the scan: it must then give back
/// whatever it has received and not been told is committed, and end its threads soon.
pub trait SourceReader {
    /// The next event. If there is none within about `wait`, it returns [`SourceEvent::Idle`], so
    /// that the engine can see to deliveries and to a stop. It may take a second or two longer while
    /// it gathers messages that are coming in.
    ///
    /// An error ends the scan, and what was not committed is dropped. For one input that cannot be
    /// read, there is [`SourceEvent::Failed`]. Once a stop is requested, it must reach
    /// [`SourceEvent::End`] promptly.
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent>;

    /// All up to the last boundary is durable, so the source may let go of it: delete the messages,
    /// or tell a server the position. It is called before the next [`SourceReader::next`].
    ///
    /// A crash may come between the commit and this call, so the source must bear being left
    /// untold. It is never called in a sample.
    fn committed(&mut self, _proof: &Durable, _log: &dyn LogView) -> Result<()> {
        Ok(())
    }

    /// The scan has failed, and it is certain that nothing since the last [`SourceReader::committed`]
    /// is in the log. After a failure without this call, that is in doubt.
    fn not_committed(&mut self) {}

    /// The engine has dropped all since the last commit, as after a conflict with another worker.
    /// The reader must go on from the log's positions. This is called only if the source has
    /// [`can_rewind`](super::Capabilities::can_rewind); any other is opened anew, but for
    /// [`SourceReader::rewinds_at_boundaries`].
    fn rewind(&mut self) {}

    /// Whether [`SourceReader::rewind`] may be called right after a boundary or the end, whatever the
    /// source's capabilities. The engine then need not remember every input of a commit.
    fn rewinds_at_boundaries(&self) -> bool {
        false
    }

    /// Whether the data that awaits its commit has not landed by another way, which its checkpoints
    /// would not show. Workers ask it at the moment of committing, and `false` is a conflict.
    fn is_still_new(&self, _state: &State) -> bool {
        true
    }

    /// How many messages the source has beyond the last commit, if it can tell.
    fn lag(&mut self, _log: &dyn LogView) -> Option<u64> {
        None
    }

    /// As [`Source::log_standing`](super::Source::log_standing), from the reader's latest look. It
    /// does not wait.
    fn log_standing(&self) -> Option<LogStanding> {
        None
    }
}

pub enum SourceEvent {
    Data(Data),
    Boundary(Boundary),
    Notice(Notice),
    /// One input cannot be read, and the scan goes on without it. If any of its data has been
    /// handed over since the last commit and must not land, [`SourceEvent::Abort`] follows.
    Failed(InputError),
    /// The engine must drop all since the last commit, boundaries included. The reader goes on from
    /// the log's positions.
    Abort,
    /// The inputs that are read whole on each scan, for `replace`, come again from their start.
    Restart,
    Idle,
    /// No event follows. If the scan stands at a boundary, that is committed.
    ///
    /// `is_whole` is false if it was stopped with input left.
    End {
        is_whole: bool,
    },
}

/// Records that are decoded together, on all cores.
#[derive(Default)]
pub struct Data {
    /// In the order in which their rows are to land.
    pub pieces: Vec<Piece>,
    /// For the display of progress: the bytes of the source that they stand for.
    pub bytes_read: u64,
    /// They are typed rows, with the same columns as all others until the next commit. The types
    /// can then be settled at once, so that the engine need not keep a copy of the rows.
    pub is_uniform: bool,
}

/// A place where a commit may fall, with what the log must then record of the source.
#[derive(Default)]
pub struct Boundary {
    pub urgency: Urgency,
    /// Each starts from where the one before it, or else the log, left that checkpoint.
    pub checkpoints: Vec<CheckpointUpdate>,
    pub message_ids: Vec<MessageIdsUpdate>,
    /// The inputs whose earlier rows go, under `replace_file` or in a reread.
    pub rewritten_inputs: Vec<Arc<Input>>,
    /// Each old name of an input with its new one. Its earlier rows follow it.
    pub renamed_inputs: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The engine commits here if it has enough.
    #[default]
    Optional,
    /// The engine commits here, before it asks for the next event.
    Commit,
    /// As `Commit`, and the rows have waited as long as they may, so they are delivered at once.
    Deliver,
}

/// Something for people to know. It changes nothing that lands.
pub enum Notice {
    /// The same text is shown once in a scan.
    Warning(String),
    Guess(Guess),
    /// This many messages had no value.
    Tombstones(u64),
    /// This much is to be read from here on, as [`Data::bytes_read`] counts it.
    TotalBytes(u64),
}

pub struct InputError {
    pub error: Error,
    /// The one namespace that lacks records because of it. `None` if any may.
    pub namespace: Option<String>,
}

/// Opens an input at its start, as often as it is needed.
pub type Opener = Arc<dyn Fn() -> io::Result<Raw> + Send + Sync>;

/// What records come from: a file, a stream, a partition, a message or a table.
pub struct Input {
    /// Names it in messages, dead letters and lineage.
    pub name: String,
    pub namespace: String,
    /// If it has this, the engine reads it again where it must, and keeps no copy of it.
    pub open: Option<Opener>,
    /// In a reread: the log cannot say which rows have landed from it.
    pub is_untracked: bool,
    /// In a reread for a merge: some records that landed from it are no longer in it.
    pub has_lost_records: AtomicBool,
    /// The engine's notes on how it spells numbers and dates.
    pub evidence: Mutex<InputEvidence>,
}

impl Input {
    pub fn new(name: String, namespace: String, open: Option<Opener>) -> Arc<Self> {
        Arc::new(Self {
            name,
            namespace,
            open,
            is_untracked: false,
            has_lost_records: AtomicBool::new(false),
            evidence: Mutex::default(),
        })
    }
}

/// Some records of one input.
pub struct Piece {
    pub input: Arc<Input>,
    pub chunk: Chunk,
    /// By which the chunk is found again, if its input can be opened again.
    pub stub: Option<ChunkStub>,
    /// If the rows are changes: what each one does.
    pub changes: Option<Arc<[RowChange]>>,
}

impl Piece {
    /// Call it while the chunk is in the processor's cache, since it may hash it.
    pub fn new(input: &Arc<Input>, chunk: Chunk) -> Self {
        let stub = input.open.as_ref().map(|_| chunk.stub());
        Self { input: input.clone(), chunk, stub, changes: None }
    }

    /// `earlier` is the count of the input's rows before these.
    pub fn of_changes(
        input: &Arc<Input>,
        batch: &ChangeBatch,
        earlier: u64,
    ) -> Result<Vec<Self>, ArrowError> {
        batch.check()?;
        let chunks = Chunk::of_batch(&batch.rows, earlier)?;
        let starts = chunks.iter().map(|chunk| (chunk.line - earlier) as usize);
        let bounds: Vec<usize> = starts.chain([batch.changes.len()]).collect();
        let piece = |(chunk, rows): (Chunk, &[usize])| Self {
            changes: Some(batch.changes[rows[0]..rows[1]].into()),
            ..Self::new(input, chunk)
        };
        Ok(chunks.into_iter().zip(bounds.windows(2)).map(piece).collect())
    }
}
