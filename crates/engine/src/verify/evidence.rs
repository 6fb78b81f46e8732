//! What is known of the keys in the buckets that differ, gathered on disk.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use skippr_connector::changes::{OPERATION, Operation};
use skippr_error::{Context, Result};

use super::spill::Spill;
use super::sums::Sums;
use super::table::Table;

/// One partition's keys are in memory at a time.
const ROWS_PER_PARTITION: f64 = 100_000.0;
const MAX_PARTITIONS: usize = 4096;
const SCRATCH_FAILURE: &str = "cannot use a scratch file for the keys that differ";

/// Who tells of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    Source,
    Sink,
    /// It is on its way to the sink, or its deletion is.
    Pending,
    /// A sweep that is on its way spares its key.
    Present,
    /// The sink has refused it.
    DeadLetter,
    /// A later reading of the source.
    SourceAgain,
}

const WITNESSES: [Witness; 6] = {
    use Witness::*;
    [Source, Sink, Pending, Present, DeadLetter, SourceAgain]
};

/// Where the source has some rows.
#[derive(Clone, Copy, Default)]
pub(super) struct Whereabouts<'a> {
    /// The number of their input. 0 if it has no name.
    pub input: u32,
    /// Later rows have a greater one.
    pub sequence: u64,
    pub lines: &'a [u64],
}

/// One witness's word on one row.
pub(super) struct Entry<'a> {
    pub key: u128,
    pub witness: Witness,
    pub row: u64,
    pub input: u32,
    pub place: (u64, u32),
    pub line: u64,
    pub order: &'a [u8],
    pub label: &'a [u8],
    /// Two bytes of each column's hash.
    pub columns: &'a [u8],
}

impl<'a> Entry<'a> {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.key.to_le_bytes());
        out.push(self.witness as u8);
        out.extend(self.row.to_le_bytes());
        out.extend(self.input.to_le_bytes());
        out.extend(self.place.0.to_le_bytes());
        out.extend(self.place.1.to_le_bytes());
        out.extend(self.line.to_le_bytes());
        for bytes in [self.order, self.label] {
            out.extend((bytes.len() as u32).to_le_bytes());
            out.extend(bytes);
        }
        out.extend(self.columns);
    }

    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
            let length = u32::from_le_bytes(take(bytes)?);
            bytes.split_off(..length as usize)
        }
        let rest = &mut bytes;
        Some(Self {
            key: u128::from_le_bytes(take(rest)?),
            witness: *WITNESSES.get(usize::from(u8::from_le_bytes(take(rest)?)))?,
            row: u64::from_le_bytes(take(rest)?),
            input: u32::from_le_bytes(take(rest)?),
            place: (u64::from_le_bytes(take(rest)?), u32::from_le_bytes(take(rest)?)),
            line: u64::from_le_bytes(take(rest)?),
            order: counted(rest)?,
            label: counted(rest)?,
            columns: rest,
        })
    }
}

pub(super) struct Evidence {
    spill: Mutex<Spill>,
    /// How many truncations, or replacements of all rows, are on their way.
    pub resets: AtomicU64,
    pub sweeps: AtomicU64,
    /// How many segments the WAL has had for the sink during the comparison.
    pub segments: AtomicU64,
    /// All rows and changes that are on their way, in any bucket.
    pub pending_rows: AtomicU64,
}

impl Evidence {
    /// For about this many rows of the source and the sink together.
    pub fn new(folder: PathBuf, rows: f64) -> Self {
        let partitions = ((rows / ROWS_PER_PARTITION) as usize + 1).min(MAX_PARTITIONS);
        let [resets, sweeps, segments, pending_rows] = Default::default();
        let spill = Mutex::new(Spill::new(folder, partitions));
        Self { spill, resets, sweeps, segments, pending_rows }
    }

    fn spill(&self) -> MutexGuard<'_, Spill> {
        self.spill.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps those of the rows that lie in a bucket that differs.
    pub fn add(
        &self,
        (table, sums): (&Table, &Sums),
        witness: Witness,
        batch: &RecordBatch,
        whereabouts: Whereabouts,
    ) -> Result<()> {
        let witnesses = self.witnesses_of(witness, batch);
        let digests = table.digests(batch, 0)?;
        let is_kept = |row: usize| witnesses[row].is_some() && sums.differs_at(digests.keys[row]);
        let chosen: BooleanArray = (0..batch.num_rows()).map(|row| Some(is_kept(row))).collect();
        if chosen.true_count() == 0 {
            return Ok(());
        }
        // Among a hundred million keys, 64 bits would now and then take two for one.
        let kept = filter_record_batch(batch, &chosen).map_err(|cause| table.failure(cause))?;
        let (high_keys, labels) = (table.digests(&kept, 1)?.keys, table.labels(batch)?);
        let (mut order, mut label, mut columns, mut record) = (vec![], vec![], vec![], vec![]);
        let mut spill = self.spill();
        for (row, high_key) in chosen.values().set_indices().zip(high_keys) {
            let witness = witnesses[row].unwrap_or(witness);
            [&mut order, &mut label, &mut columns, &mut record].into_iter().for_each(Vec::clear);
            if matches!(witness, Witness::Source | Witness::Sink) {
                labels.push_label(row, &mut label);
                labels.push_order(row, &mut order);
                let hashes = digests.columns.iter().filter(|_| table.has_key());
                columns.extend(hashes.flat_map(|hashes| (hashes[row] as u16).to_le_bytes()));
            }
            let entry = Entry {
                key: u128::from(high_key) << 64 | u128::from(digests.keys[row]),
                witness,
                row: digests.rows[row],
                input: whereabouts.input,
                place: (whereabouts.sequence, row as u32),
                line: whereabouts.lines.get(row).copied().unwrap_or(0),
                order: &order,
                label: &label,
                columns: &columns,
            };
            entry.write(&mut record);
            spill.push(high_key, &record).context(|| SCRATCH_FAILURE)?;
        }
        Ok(())
    }

    /// `None` for a change that is about the whole table.
    fn witnesses_of(&self, witness: Witness, batch: &RecordBatch) -> Vec<Option<Witness>> {
        let mut witnesses = vec![Some(witness); batch.num_rows()];
        if witness != Witness::Pending {
            return witnesses;
        }
        let operations = batch.column_by_name(OPERATION).and_then(|all| all.as_string_opt::<i32>());
        for (witness, name) in witnesses.iter_mut().zip(operations.into_iter().flatten()) {
            let counter = match name.and_then(Operation::named) {
                Some(Operation::Truncate) => &self.resets,
                Some(Operation::Sweep) => &self.sweeps,
                Some(Operation::Present) => {
                    *witness = Some(Witness::Present);
                    continue;
                }
                _ => continue,
            };
            counter.fetch_add(1, Relaxed);
            *witness = None;
        }
        let rows = witnesses.iter().filter(|witness| **witness == Some(Witness::Pending)).count();
        self.pending_rows.fetch_add(rows as u64, Relaxed);
        witnesses
    }

    pub fn partitions(&self) -> usize {
        self.spill().partitions()
    }

    /// All entries of a key are in the same partition.
    pub fn each(&self, partition: usize, mut visit: impl FnMut(Entry)) -> Result<()> {
        let visit = |record: &[u8]| Entry::read(record).into_iter().for_each(&mut visit);
        self.spill().each(partition, visit).context(|| SCRATCH_FAILURE)
    }
}
