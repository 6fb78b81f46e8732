//! The rows of one table on their way to one sink. Part of the state format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::delivery::{Deferral, FormerTypes, Lease, LoadStamp, SinkFacts, is_default};
use crate::inputs::{DeliveredInputs, InputRuns, PartId, REPLACED_INPUT, Renames};
use crate::sinks::Gap;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableId {
    /// The rows of the namespace of this name.
    Rows(String),
    DeadLetters,
    /// Dead letters that may hold values which were to be dropped or hashed. They go to no sink.
    Withheld,
    /// For each dead letter, what it takes to read its record again. They go to no sink.
    LetterContexts,
}

/// One of a pipeline's sinks. Stored as text, since it is the key of a map.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub enum SinkId {
    /// The first sink for rows, or the only one.
    First,
    /// Any other sink for rows, by the name of its entry.
    Further(String),
    DeadLetters,
}

impl From<SinkId> for String {
    fn from(id: SinkId) -> Self {
        match id {
            SinkId::First => "rows".into(),
            SinkId::Further(name) => format!("rows:{name}"),
            SinkId::DeadLetters => "dead_letters".into(),
        }
    }
}

impl From<String> for SinkId {
    fn from(text: String) -> Self {
        match text.strip_prefix("rows:") {
            Some(name) => Self::Further(name.into()),
            None if text == "rows" => Self::First,
            None => Self::DeadLetters,
        }
    }
}

/// Names a [`TableQueue`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "StoredQueueId", from = "StoredQueueId")]
pub struct QueueId {
    pub table: TableId,
    /// `None` for the table's first sink.
    pub further_sink: Option<String>,
}

/// Formats 1 and 2 had one queue for each table, and named it by the table.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredQueueId {
    First(TableId),
    Further { table: TableId, sink: String },
}

impl From<QueueId> for StoredQueueId {
    fn from(QueueId { table, further_sink }: QueueId) -> Self {
        match further_sink {
            None => Self::First(table),
            Some(sink) => Self::Further { table, sink },
        }
    }
}

impl From<StoredQueueId> for QueueId {
    fn from(stored: StoredQueueId) -> Self {
        match stored {
            StoredQueueId::First(table) => table.into(),
            StoredQueueId::Further { table, sink } => Self { table, further_sink: Some(sink) },
        }
    }
}

impl From<TableId> for QueueId {
    fn from(table: TableId) -> Self {
        Self { table, further_sink: None }
    }
}

impl QueueId {
    pub fn of_rows(namespace: &str, sink: &SinkId) -> Self {
        let further_sink = if let SinkId::Further(name) = sink { Some(name.clone()) } else { None };
        Self { table: TableId::Rows(namespace.into()), further_sink }
    }

    /// The sink that takes this queue, if the pipeline has such a sink. Withheld rows have none.
    pub fn sink(&self) -> Option<SinkId> {
        match self.table {
            TableId::Rows(_) => {
                Some(self.further_sink.clone().map_or(SinkId::First, SinkId::Further))
            }
            TableId::DeadLetters => Some(SinkId::DeadLetters),
            TableId::Withheld | TableId::LetterContexts => None,
        }
    }

    /// `None` for dead letters.
    pub fn namespace(&self) -> Option<&str> {
        if let TableId::Rows(name) = &self.table { Some(name) } else { None }
    }
}

/// A table's rows in order, for one sink. The sink has the earlier rows, and the WAL has the rest.
///
/// Each sink has a queue of its own, since each goes at its own pace and may refuse other rows.
/// The queues of a table share their segments, and a segment's file goes once no queue names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableQueue {
    pub finished_loads: u64,
    /// The rows of the finished loads that went to the present destination.
    pub delivered_rows: u64,
    /// How many of the first segments make up the load that is planned but not finished.
    pub loading: usize,
    /// The planned load's stamp. `None` if a release from before stamps planned the load.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stamp: Option<LoadStamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease: Option<Lease>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sink: SinkFacts,
    pub segments: Vec<Segment>,
    /// The segments from the last [`Replaced::All`] on will replace all rows, but more are to come,
    /// so none of them may be delivered yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unsealed: bool,
    #[serde(default, skip_serializing_if = "DeliveredInputs::is_empty")]
    pub delivered_inputs: DeliveredInputs,
    /// What the next load must convert among the rows that the sink has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub former_types: FormerTypes,
    /// The number of the last load that was planned to remove rows. A reader that misses some
    /// tells by it whether a sync has outrun it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_removal: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gap: Option<Gap>,
    /// The sink also has loads of a copy of this state, whose rows `delivered_rows` lacks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_uncounted_loads: bool,
}

impl TableQueue {
    pub fn rows_in_wal(&self) -> u64 {
        self.segments.iter().map(|segment| segment.rows).sum()
    }

    pub fn counted_rows_in_wal(&self) -> u64 {
        self.segments.iter().map(Segment::counted_rows).sum()
    }

    pub fn bytes_in_wal(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    pub fn rows(&self) -> u64 {
        self.delivered_rows + self.counted_rows_in_wal()
    }

    /// The segments without those of a generation that is not whole yet.
    pub fn sealed_segments(&self) -> &[Segment] {
        match self.is_unsealed {
            true => &self.segments[..last_start(&self.segments).unwrap_or(0)],
            false => &self.segments,
        }
    }

    /// The index of the last sealed segment that replaces all rows before it.
    pub fn last_fresh_start(&self) -> Option<usize> {
        last_start(self.sealed_segments())
    }

    /// How many rows the table has once its sealed segments are delivered, if none is merged.
    pub fn sealed_rows(&self) -> u64 {
        let start = self.last_fresh_start();
        let waiting = self.sealed_segments()[start.unwrap_or(0)..].iter();
        waiting.map(|segment| segment.rows).sum::<u64>() + start.map_or(self.delivered_rows, |_| 0)
    }

    /// The parts that a lake may still have, though their rows no longer count, and their files.
    pub fn removed_parts(&self) -> Option<(&BTreeSet<PartId>, u64)> {
        match &self.segments.first()?.replaces {
            Some(Replaced::Parts { parts, files }) => Some((parts, *files)),
            _ => None,
        }
    }

    /// How many of the first segments the next load has. A deletion can only start a load, and a
    /// load has either rows or changes.
    pub fn next_load(&self) -> usize {
        match (self.loading, self.sealed_segments()) {
            (0, []) => 0,
            (0, [first, rest @ ..]) => {
                let joins = |segment: &&Segment| {
                    segment.replaces.is_none() && segment.has_changes == first.has_changes
                };
                1 + rest.iter().take_while(joins).count()
            }
            (planned, _) => planned,
        }
    }

    /// Whether a step that was worked out from `earlier` still applies to this queue.
    ///
    /// It does if the same load is planned, with the same segments. With no load planned, all of
    /// the earlier segments must be there. Segments that were added since make no difference.
    pub fn continues(&self, earlier: &TableQueue) -> bool {
        let relied_on = match earlier.loading {
            0 => &earlier.segments[..],
            planned => &earlier.segments[..planned],
        };
        (self.finished_loads, self.loading) == (earlier.finished_loads, earlier.loading)
            && self.segments.starts_with(relied_on)
    }

    /// Whether a fold that was worked out from `earlier` still applies. Only rows may have been added.
    pub fn folds_as(&self, earlier: &TableQueue) -> bool {
        let added = self.segments.strip_prefix(&earlier.segments[..]);
        self.continues(earlier)
            && self.delivered_inputs == earlier.delivered_inputs
            && added.is_some_and(|added| added.iter().all(|segment| segment.replaces.is_none()))
    }

    /// The number of the last load that the sink is known to have taken.
    pub fn last_delivered_load(&self) -> u64 {
        self.sink.last_load.unwrap_or(self.finished_loads)
    }

    pub fn has_deferred_rows(&self) -> bool {
        self.segments.iter().any(|segment| segment.rows > 0 && segment.deferral.is_some())
    }

    /// Whether the sink has, or may have, some of the rows.
    pub fn has_reached_a_sink(&self) -> bool {
        self.delivered_rows > 0 || self.loading > 0 || self.removed_parts().is_some()
    }

    /// The name of one input that has rows here.
    pub fn some_input(&self) -> Option<String> {
        let waiting =
            self.segments.iter().flat_map(|segment| segment.inputs.covering(segment.rows));
        let delivered = self.delivered_inputs.iter().map(|(input, _)| input);
        let mut all = delivered.chain(waiting.map(|(input, _)| input));
        all.find(|input| !input.is_empty() && !input.starts_with('\0'))
    }

    pub(crate) fn rename_inputs(&mut self, renames: &Renames) {
        self.delivered_inputs.rename(renames);
        self.segments.iter_mut().for_each(|segment| segment.inputs.rename(renames));
    }

    pub(crate) fn append(&mut self, segment: Segment) {
        let replaced: Vec<&String> = match &segment.replaces {
            Some(Replaced::Files(names)) => names.iter().collect(),
            Some(Replaced::Moved(moves)) => {
                let vacated: BTreeSet<&String> = moves.iter().map(|(old, _)| old).collect();
                moves.iter().map(|(_, new)| new).filter(|new| !vacated.contains(new)).collect()
            }
            _ => Vec::new(),
        };
        if !replaced.is_empty() {
            self.rename_inputs(&replaced.iter().map(|name| (&***name, REPLACED_INPUT)).collect());
        }
        self.segments.push(segment);
    }

    pub(crate) fn open_generation(&mut self, marker: Segment) {
        self.segments.truncate(self.sealed_segments().len());
        self.segments.push(marker);
        self.is_unsealed = true;
    }

    pub(crate) fn seal(&mut self) {
        let earlier = self.sealed_segments().len();
        if !std::mem::take(&mut self.is_unsealed) {
            return;
        }
        self.gap = None;
        if earlier > 0 {
            self.abandon_load();
            self.segments.drain(..earlier);
        }
    }

    pub(crate) fn fold(
        &mut self,
        old: &[String],
        new: Vec<Segment>,
        removal: &Removal,
    ) -> Result<(), &'static str> {
        let names = self.segments.iter().map(|segment| &segment.name);
        if old.len() < self.loading || !names.take(old.len()).eq(old) {
            return Err("segments were folded that are not the first");
        }
        self.abandon_load();
        self.segments.splice(..old.len(), new);
        self.delivered_rows = self.delivered_rows.saturating_sub(removal.rows);
        let parts = self.removed_parts().map(|(parts, _)| parts.clone()).unwrap_or_default();
        self.delivered_inputs.remove_parts(&parts, &removal.among);
        self.delivered_inputs.expect_in_next_load(self.finished_loads + 1, &removal.unplaced);
        Ok(())
    }

    pub(crate) fn finish_load(&mut self) {
        match &self.segments[0].replaces {
            Some(Replaced::All) => {
                (self.delivered_rows, self.delivered_inputs) = Default::default();
                self.has_uncounted_loads = false;
            }
            Some(Replaced::Files(_) | Replaced::Moved(_)) => {
                let rows = self.delivered_inputs.rows_of(REPLACED_INPUT);
                self.delivered_rows = self.delivered_rows.saturating_sub(rows);
                self.delivered_inputs.remove(REPLACED_INPUT);
            }
            Some(Replaced::Letters(ids)) => {
                self.delivered_rows = self.delivered_rows.saturating_sub(ids.len() as u64)
            }
            Some(Replaced::Parts { .. } | Replaced::Columns(_)) | None => {}
        }
        self.finished_loads += 1;
        for (index, segment) in self.segments.drain(..std::mem::take(&mut self.loading)).enumerate()
        {
            self.delivered_rows += segment.counted_rows();
            let runs = segment.inputs.covering(segment.counted_rows());
            self.delivered_inputs.add(self.finished_loads, index, runs);
        }
        self.delivered_inputs.finish_load(self.finished_loads);
        self.sink.last_load = Some(self.finished_loads);
        self.sink.token = self.stamp.take().map(|stamp| stamp.token);
        self.lease = None;
    }

    /// The sink may have part or all of a planned load, so its number is not used again.
    pub(crate) fn abandon_load(&mut self) {
        if std::mem::take(&mut self.loading) > 0 {
            (self.sink.last_load, self.stamp) = (Some(self.last_delivered_load()), None);
            self.finished_loads += 1;
        }
    }

    pub(crate) fn forget_delivered(&mut self) {
        if self.delivered_rows > 0 && self.last_fresh_start().is_none() {
            self.gap.get_or_insert(Gap::Accepted);
        }
        (self.delivered_rows, self.sink, self.delivered_inputs) = Default::default();
        self.has_uncounted_loads = false;
    }

    pub(crate) fn replace(
        &mut self,
        old: &[String],
        new: Vec<Segment>,
    ) -> Result<(), &'static str> {
        let is_old = |run: &[Segment]| run.iter().map(|segment| &segment.name).eq(old);
        let start = self.segments.windows(old.len().max(1)).position(is_old);
        let start = start.filter(|&start| start >= self.loading);
        let start = start.ok_or("segments were replaced that are unknown or in a load")?;
        self.segments.splice(start..start + old.len(), new);
        Ok(())
    }
}

fn last_start(segments: &[Segment]) -> Option<usize> {
    segments.iter().rposition(|segment| segment.replaces == Some(Replaced::All))
}

/// The delivered rows that a fold takes out of the log's account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub rows: u64,
    /// How many of them each input had under a [`Placement::Among`](crate::Placement::Among).
    #[serde(default, skip_serializing_if = "is_default")]
    pub among: BTreeMap<String, u64>,
    /// The inputs of the rows that are carried as [`UNPLACED_INPUTS`](crate::UNPLACED_INPUTS). Each
    /// has the count of those that its runs had placed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unplaced: BTreeMap<String, u64>,
}

/// An immutable Parquet file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
    /// The rows are changes: beside the table's columns, they have columns that give the operation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_changes: bool,
    /// How many of the changes only serve others, as an old key does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bookkeeping: u64,
    /// A fold has brought the rows back from a lake, so they are not new to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_carried: bool,
    /// Set for rows that `compact` has merged: the earlier part where they stand in a lake's order.
    /// Such rows are sorted by the paths of their partitions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<PartId>,
    /// Earlier rows that go when this segment is delivered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Replaced>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deferral: Option<Box<Deferral>>,
    #[serde(default, skip_serializing_if = "InputRuns::is_empty")]
    pub inputs: InputRuns,
}

impl Segment {
    /// Its rows as people count them.
    pub fn counted_rows(&self) -> u64 {
        self.rows.saturating_sub(self.bookkeeping)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replaced {
    All,
    /// The rows that came from the inputs of these names.
    Files(Vec<String>),
    /// Pairs of an input's old and new name. It replaces any input that had the new name.
    Moved(Vec<(String, String)>),
    /// No row goes, but the values of these top-level columns do: their types have changed in a way
    /// that no conversion can follow. The load is a merge, and brings the values again.
    Columns(Vec<String>),
    /// The dead letters with these ids, each of which the sink has had.
    Letters(Vec<String>),
    /// Whole parts of a lake, which has this many files of them. A fold leaves it as the queue's
    /// first segment, and the rows of those parts that stay follow it.
    Parts {
        parts: BTreeSet<PartId>,
        files: u64,
    },
}

impl Replaced {
    /// What the rows of this file go by afterwards. `None` if they go.
    pub fn name_after<'a>(&'a self, file: &'a str) -> Option<&'a str> {
        match self {
            Self::All => None,
            Self::Columns(_) | Self::Letters(_) | Self::Parts { .. } => Some(file),
            Self::Files(names) => Some(file).filter(|_| names.iter().all(|name| name != file)),
            Self::Moved(moves) => moves.iter().try_fold(file, |file, (old, new)| {
                (file != new).then_some(if file == old { new } else { file })
            }),
        }
    }

    /// Whether it picks rows by their input.
    pub fn is_by_input(&self) -> bool {
        matches!(self, Self::Files(_) | Self::Moved(_))
    }
}
