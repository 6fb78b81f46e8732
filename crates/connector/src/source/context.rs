//! What a reader is told of its pipeline.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use skippr_decode::{HeaderCheck, RecordHasher, Unpacker};
use skippr_wal::{State, Worker};
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::Clock;
use crate::modes::WriteModes;
use crate::stop::Stop;

pub use skippr_columnar::STACK_BYTES;

/// How long a scan may last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// A look that leaves the input as it was. Nothing of it is committed.
    Sample,
    /// Until the input runs dry.
    Drain,
    /// For as long as the source likes.
    Follow,
    /// As `Drain`, but nothing is committed, and the source's server is left as it is. It shows what
    /// the next sync would bring.
    Preview,
    /// Every row that the inputs have now, as plain rows, whatever has landed. Nothing is committed,
    /// and the source's server is left as it is.
    Audit,
}

#[derive(Clone)]
pub struct ReadContext {
    pub mode: ReadMode,
    pub stop: Stop,
    pub clock: Arc<dyn Clock>,
    /// Set if other workers read the same source, and this one is to read only its share.
    pub worker: Option<Worker>,
    /// No later scan will come for what this one leaves.
    pub is_last_scan: bool,
    /// For messages.
    pub pipeline_name: String,
    pub source_name: String,
    /// The namespace of input that names none.
    pub default_namespace: String,
    pub modes: WriteModes,
    /// Records are read with [`ReadContext::unpacker_for`], since headers are checked by namespace.
    pub unpacker: Unpacker,
    pub record_hasher: RecordHasher,
    /// Of the namespaces that have a transform of their own.
    pub readings: Arc<BTreeMap<String, NamespaceReading>>,
    /// The most that one [`Data`](super::Data) should hold, unless one record is larger.
    pub window_bytes: u64,
    /// How many namespaces the records have been sorted into so far. Each costs the decoder the same
    /// in every chunk, so many call for larger chunks.
    pub namespaces_per_chunk: Arc<AtomicUsize>,
    /// The most that a commit holds if the reader offers a boundary often enough.
    pub commit_bytes: u64,
    /// How long rows may wait for their commit and delivery.
    pub buffer_time: Duration,
    /// The checkpoint of an input that has been gone for this long may be dropped.
    pub forget_after_seconds: Option<i64>,
    /// A `replace` may take an input that seems to be cut off.
    pub may_shrink: bool,
    /// Rows get the columns of [`lineage`](crate::lineage).
    pub has_lineage: bool,
    /// Fields are dropped or hashed, so no text of a record may be kept or quoted.
    pub conceals: bool,
    /// A record's fields name its namespace, and its input does not.
    pub sorts_records: bool,
    /// In some namespace, `record_field_path` finds the rows within each record, and the rest of it
    /// does not land. [`ReadContext::record_hasher_for`] tells whether that holds for a given one.
    pub has_record_field_path: bool,
    /// The source's fields that the transform takes away, or gives another name.
    pub fields_not_in_schema: Vec<String>,
    pub fate_of: Arc<FateOf>,
    /// Asks the SQL sinks whether a namespace's table has rows. One that cannot be asked may have.
    pub is_in_sink: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    /// Set if the scan is a `reload`, or an audit of named inputs.
    pub reread: Option<Arc<Reread>>,
    /// A source that declares its tables leaves these out, since the engine has stopped them.
    pub stopped_namespaces: BTreeSet<String>,
}

/// What a namespace's transform means for the reading of its inputs.
pub struct NamespaceReading {
    pub private_fields: Option<Arc<dyn HeaderCheck>>,
    pub record_hasher: RecordHasher,
}

/// A scan that reads only inputs which have a checkpoint and are chosen, each from its start.
///
/// The reader lists each among a boundary's `rewritten_inputs` once it has read it to its end. An
/// input that no longer has all that landed from it must fail, unless `drops_missing` is set.
pub struct Reread {
    /// Takes an input's name and its namespace.
    pub is_chosen: Box<IsChosen>,
    /// A person has named the inputs, so one that was edited counts as a correction of its rows.
    pub takes_corrections: bool,
    pub drops_missing: bool,
    /// Inputs that have a rank here are read in that order.
    pub ranks: HashMap<String, usize>,
}

/// Takes a namespace and one of its top-level fields, as the source spells it.
pub type FateOf = dyn Fn(&str, &str) -> FieldFate + Send + Sync;

/// What the transform does to a field.
pub struct FieldFate {
    /// The column that it lands in. `None` if it is dropped.
    pub column: Option<String>,
    /// It is dropped or hashed, so none of its values may be kept.
    pub is_private: bool,
}

pub type IsChosen = dyn Fn(&str, &str) -> bool + Send + Sync;

impl ReadContext {
    pub fn unpacker_for(&self, namespace: &str) -> Cow<'_, Unpacker> {
        let mut unpacker = Cow::Borrowed(&self.unpacker);
        if let Some(reading) = self.readings.get(namespace) {
            unpacker.to_mut().options.private_fields.clone_from(&reading.private_fields);
        }
        unpacker
    }

    pub fn record_hasher_for(&self, namespace: &str) -> &RecordHasher {
        self.readings.get(namespace).map_or(&self.record_hasher, |reading| &reading.record_hasher)
    }

    /// Whether the input of this key is this worker's to read. That only spares work: positions in
    /// the log are what keep an input from landing twice.
    pub fn is_share(&self, key: &str) -> bool {
        self.worker.is_none_or(|worker| {
            xxh3_64(key.as_bytes()) % u64::from(worker.count) == u64::from(worker.index)
        })
    }

    /// Whether this is the worker that does what only one may, such as forgetting old positions.
    pub fn is_first_worker(&self) -> bool {
        self.worker.is_none_or(|worker| worker.index == 0)
    }
}

/// The log's state, with every commit so far.
pub trait LogView: Sync {
    /// Nothing can be committed while the result is held. So copy what is needed, and never wait
    /// for a server with it in hand, nor ask for it twice.
    fn state(&self) -> Box<dyn Deref<Target = State> + '_>;
}

impl LogView for State {
    fn state(&self) -> Box<dyn Deref<Target = State> + '_> {
        Box::new(self)
    }
}
