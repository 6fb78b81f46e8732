//! Sorts a segment's rows by partition in bounded memory, so that one file is open at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter};
use std::sync::mpsc::{SyncSender, sync_channel};

use ahash::AHashMap;
use arrow_array::RecordBatch;
use arrow_ipc::reader::FileReader;
use arrow_ipc::writer::FileWriter;
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::interleave::interleave;
use rayon::prelude::*;
use skippr_columnar::memory::Buffer;
use skippr_columnar::to_io;
use skippr_error::{Context, Result};

use crate::STACK_BYTES;
use crate::scratch::ScratchFolder;
use crate::sink::Batches;

const BATCH_ROWS: usize = 16 << 10;

/// Calls its second argument once for each row, with the name of that row's partition.
pub type NamePartitions<'a> = &'a mut dyn FnMut(&RecordBatch, &mut dyn FnMut(&[u8])) -> Result<()>;

/// Rows in memory, and for each partition the batch and the row of its own.
#[derive(Default)]
struct PartitionedRows {
    batches: Vec<RecordBatch>,
    bytes: usize,
    is_full: bool,
    places: AHashMap<Vec<u8>, Vec<(usize, usize)>>,
}

impl PartitionedRows {
    /// Takes half of a sink's memory, since the round before may still be on its way to the disk.
    fn fill(batches: &mut Batches, name_partitions: NamePartitions) -> Result<Self> {
        let (mut round, limit) = (Self::default(), Buffer::Sink.bytes() / 2);
        while !round.is_full
            && let Some(batch) = batches.next()
        {
            round.add(batch?, name_partitions)?;
            round.is_full = round.bytes >= limit;
        }
        Ok(round)
    }

    fn add(&mut self, rows: RecordBatch, name_partitions: NamePartitions) -> Result<()> {
        let mut place = (self.batches.len(), 0);
        name_partitions(&rows, &mut |path| {
            match self.places.get_mut(path) {
                Some(places) => places.push(place),
                None => drop(self.places.insert(path.into(), vec![place])),
            }
            place.1 += 1;
        })?;
        self.bytes += rows.get_array_memory_size() + rows.num_rows() * size_of_val(&place);
        self.batches.push(rows);
        Ok(())
    }

    fn rows_of<'a>(
        &'a self,
        places: &'a [(usize, usize)],
    ) -> impl Iterator<Item = io::Result<RecordBatch>> + 'a {
        places.chunks(BATCH_ROWS).map(|places| self.gather(places).map_err(to_io))
    }

    /// `places` are in order, and at least one.
    fn gather(&self, places: &[(usize, usize)]) -> Result<RecordBatch, ArrowError> {
        // The library does some work for every batch that it is given, used or not.
        let (first, last) = (places[0].0, places[places.len() - 1].0);
        let places = Vec::from_iter(places.iter().map(|&(batch, row)| (batch - first, row)));
        let (batches, schema) = (&self.batches[first..=last], self.batches[first].schema());
        let column = |index| {
            interleave(
                &Vec::from_iter(batches.iter().map(|rows| rows.column(index).as_ref())),
                &places,
            )
        };
        let columns =
            (0..schema.fields().len()).into_par_iter().map(column).collect::<Result<_, _>>()?;
        RecordBatch::try_new(schema, columns)
    }
}

/// The rounds that did not fit in memory.
struct Spill<'f> {
    file: FileWriter<BufWriter<&'f File>>,
    batches: usize,
    /// For each partition, the numbers of its batches in the file.
    numbers: BTreeMap<Vec<u8>, Vec<usize>>,
}

impl Spill<'_> {
    fn add(&mut self, round: PartitionedRows) -> io::Result<()> {
        for (path, places) in &round.places {
            for rows in round.rows_of(places) {
                self.file.write(&rows?).map_err(to_io)?;
                self.numbers.entry(path.clone()).or_default().push(self.batches);
                self.batches += 1;
            }
        }
        Ok(())
    }
}

/// Calls `write` once for each partition, in the order of their names. Rows keep their order. What
/// does not fit in memory goes through a scratch file.
pub fn split_by_partition(
    mut batches: Batches,
    schema: &SchemaRef,
    name_partitions: NamePartitions,
    folder: &ScratchFolder,
    mut write: impl FnMut(&[u8], Batches) -> Result<()>,
) -> Result<()> {
    let failure = || folder.write_failure();
    let scratch = folder.file()?;
    let file = FileWriter::try_new(BufWriter::new(scratch.as_file()), schema);
    let mut spill =
        Spill { file: file.map_err(to_io).context(failure)?, batches: 0, numbers: BTreeMap::new() };
    let mut last = PartitionedRows::fill(&mut batches, name_partitions)?;
    while last.is_full {
        let mut spilled = Ok(());
        last = rayon::in_place_scope(|scope| {
            scope.spawn(|_| spilled = spill.add(last));
            PartitionedRows::fill(&mut batches, name_partitions)
        })?;
        spilled.context(failure)?;
    }
    spill.file.finish().map_err(to_io).context(failure)?;
    let mut numbers = spill.numbers;
    last.places.keys().for_each(|path| _ = numbers.entry(path.clone()).or_default());
    std::thread::scope(|scope| {
        let (sender, read) = sync_channel(2);
        let (file, wanted) = (scratch.as_file(), numbers.values().flatten());
        let read_ahead =
            move || read_batches(file, wanted, &sender).or_else(|error| sender.send(Err(error)));
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, read_ahead).context(|| "cannot start a thread")?;
        for (path, numbers) in &numbers {
            let ended = || io::Error::from(io::ErrorKind::UnexpectedEof);
            let mut earlier = numbers
                .iter()
                .map(|_| read.recv().map_or_else(|_| Err(ended()), |rows| rows.map_err(to_io)));
            let latest = last.rows_of(last.places.get(path).map_or(&[], Vec::as_slice));
            write(
                path,
                Box::new(earlier.by_ref().chain(latest).map(|rows| rows.context(failure))),
            )?;
            // A sink that has this file already does not ask for its rows.
            earlier.try_for_each(|rows| rows.map(drop)).context(failure)?;
        }
        Ok(())
    })
}

fn read_batches<'n>(
    file: &File,
    numbers: impl Iterator<Item = &'n usize>,
    sender: &SyncSender<Result<RecordBatch, ArrowError>>,
) -> Result<(), ArrowError> {
    let mut reader = FileReader::try_new(file, None)?;
    for &number in numbers {
        reader.set_index(number)?;
        if reader.next().is_none_or(|rows| sender.send(rows).is_err()) {
            break;
        }
    }
    Ok(())
}
