//! A database's tables, and the log of their changes that a replication slot would hold.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use skippr_connector::changes::{ChangeBatch, Operation, RowChange};
use skippr_connector::{
    Boundary, Capabilities, Data, Input, Lifetime, LogView, Piece, ReadContext, SourceEvent,
    SourceReader, Splitting,
};
use skippr_error::{Context, Result};
use skippr_wal::{Checkpoint, CheckpointUpdate, Durable};

use super::Upstream;
use crate::faults::{Environment, Flaw};

const SLOT: &str = "slot";

/// By `id`: the columns `version` and `note`.
pub type Table = BTreeMap<i64, (i64, String)>;

/// Each number is an `id`.
#[derive(Clone, Copy)]
pub enum Edit {
    Insert(i64),
    /// Leaves `note` as it is, and does not send it.
    Update(i64),
    /// As `Update`, and gives the row the second id.
    ChangeKey(i64, i64),
    Delete(i64),
    Truncate,
}

pub struct ChangeLog {
    environment: Arc<Environment>,
    tables: Mutex<BTreeMap<&'static str, Table>>,
    /// An edit's index is its position, and the `version` that it writes.
    edits: Mutex<Vec<(&'static str, Edit)>>,
    /// The edits before this position are gone.
    confirmed: Mutex<usize>,
}

impl ChangeLog {
    pub fn edit(&self, name: &'static str, edit: Edit) {
        let (mut tables, mut edits) = (self.tables.lock().unwrap(), self.edits.lock().unwrap());
        let (table, version) = (tables.entry(name).or_default(), edits.len() as i64);
        match edit {
            Edit::Insert(id) => drop(table.insert(id, (version, note(version)))),
            Edit::Update(id) => table.get_mut(&id).unwrap().0 = version,
            Edit::ChangeKey(old, new) => {
                let (_, note) = table.remove(&old).unwrap();
                table.insert(new, (version, note));
            }
            Edit::Delete(id) => drop(table.remove(&id)),
            Edit::Truncate => table.clear(),
        }
        edits.push((name, edit));
    }

    pub fn table(&self, name: &str) -> Table {
        self.tables.lock().unwrap().get(name).cloned().unwrap_or_default()
    }

    pub fn unconfirmed(&self) -> usize {
        self.edits.lock().unwrap().len() - *self.confirmed.lock().unwrap()
    }
}

fn note(version: i64) -> String {
    format!("note {version}")
}

fn batch(edit: Edit, version: i64) -> ChangeBatch {
    let rows = match edit {
        Edit::Insert(id) => vec![(Operation::Insert, Some(id))],
        Edit::Update(id) => vec![(Operation::Update, Some(id))],
        Edit::ChangeKey(old, new) => {
            vec![(Operation::OldKey, Some(old)), (Operation::Update, Some(new))]
        }
        Edit::Delete(id) => vec![(Operation::Delete, Some(id))],
        Edit::Truncate => vec![(Operation::Truncate, None)],
    };
    let (operations, ids): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let is_written = |operation| matches!(operation, Operation::Insert | Operation::Update);
    let versions = operations.iter().map(|&operation| is_written(operation).then_some(version));
    let notes =
        operations.iter().map(|&operation| (operation == Operation::Insert).then(|| note(version)));
    let columns: [(_, ArrayRef, _); 3] = [
        ("id", Arc::new(Int64Array::from(ids)), true),
        ("version", Arc::new(Int64Array::from_iter(versions)), true),
        ("note", Arc::new(StringArray::from_iter(notes)), true),
    ];
    let change = |operation| RowChange {
        operation,
        order: version,
        changed_at: version,
        unsent: Vec::from_iter((operation == Operation::Update).then(|| "note".into())),
    };
    ChangeBatch {
        rows: RecordBatch::try_from_iter_with_nullable(columns).unwrap(),
        changes: operations.into_iter().map(change).collect(),
    }
}

impl Upstream for ChangeLog {
    const CAPABILITIES: Capabilities = Capabilities {
        lifetime: Lifetime::Endless,
        can_reread: false,
        can_rewind: false,
        splitting: Splitting::Impossible,
        has_named_inputs: false,
        declares_tables: false,
        is_consistent: true,
        has_changes: true,
        has_tombstones: false,
    };

    fn new(environment: Arc<Environment>) -> Self {
        let (tables, edits, confirmed) = Default::default();
        Self { environment, tables, edits, confirmed }
    }

    fn reader(
        self: Arc<Self>,
        _: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let saved = log.state().checkpoints.get(SLOT);
        let position = saved.as_ref().map_or(Ok(0), Checkpoint::read::<usize>)?;
        assert!(position >= *self.confirmed.lock().unwrap(), "confirmed before its commit");
        let skips = saved.is_some() && self.environment.has(Flaw::ResumesPastItsPosition);
        let next = position + usize::from(skips);
        Ok(Box::new(SlotReader { source: self, next, saved, is_within_edit: false }))
    }
}

struct SlotReader {
    source: Arc<ChangeLog>,
    next: usize,
    /// As of the last boundary.
    saved: Option<Checkpoint>,
    is_within_edit: bool,
}

impl SourceReader for SlotReader {
    fn next(&mut self, _: Duration, _: &dyn LogView) -> Result<SourceEvent> {
        if std::mem::take(&mut self.is_within_edit) {
            let to = Checkpoint::new(&self.next)?;
            let from = self.saved.replace(to.clone());
            let checkpoints = vec![CheckpointUpdate { key: SLOT.into(), from, to: Some(to) }];
            return Ok(SourceEvent::Boundary(Boundary { checkpoints, ..Boundary::default() }));
        }
        let ChangeLog { environment, edits, .. } = &*self.source;
        let fetch = || edits.lock().unwrap().get(self.next).copied();
        let fetched = environment.faults.read(SLOT, fetch).context(|| "cannot read the slot")?;
        let Some((table, edit)) = fetched else { return Ok(SourceEvent::End { is_whole: true }) };
        let input = Input::new(table.into(), table.into(), None);
        let pieces = Piece::of_changes(&input, &batch(edit, self.next as i64), 0).unwrap();
        (self.next, self.is_within_edit) = (self.next + 1, true);
        Ok(SourceEvent::Data(Data { pieces, ..Data::default() }))
    }

    fn committed(&mut self, _: &Durable, _: &dyn LogView) -> Result<()> {
        let ChangeLog { environment, confirmed, .. } = &*self.source;
        let confirm = || *confirmed.lock().unwrap() = self.next;
        environment.faults.write(SLOT, confirm).context(|| "cannot confirm the position")
    }
}
