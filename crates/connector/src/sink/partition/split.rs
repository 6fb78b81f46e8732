//! Sorts a segment's rows by partition in bounded memory, so that one file is open at a time.

use std::collections::BTreeMap;
use std::io::{self, BufWriter};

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
    places: AHashMap<Vec<u8>, Vec<(usize, usize)>>,
}

impl PartitionedRows {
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

/// Calls `write` once for each partition, in the order of their names. Rows keep their order. What
/// does not fit in memory goes through a scratch file.
pub fn split_by_partition(
    batches: Batches,
    schema: &SchemaRef,
    name_partitions: NamePartitions,
    folder: &ScratchFolder,
    mut write: impl FnMut(&[u8], Batches) -> Result<()>,
) -> Result<()> {
    let failure = || folder.write_failure();
    let scratch = folder.file()?;
    let mut spill = FileWriter::try_new(BufWriter::new(scratch.as_file()), schema)
        .map_err(to_io)
        .context(failure)?;
    // For each partition, the numbers of its batches in the scratch file.
    let (mut spilled, mut count) = (BTreeMap::<Vec<u8>, Vec<usize>>::new(), 0);
    let mut round = PartitionedRows::default();
    for batch in batches {
        if round.bytes >= Buffer::Sink.bytes() {
            let full = std::mem::take(&mut round);
            for (path, places) in &full.places {
                for rows in full.rows_of(places) {
                    rows.and_then(|rows| spill.write(&rows).map_err(to_io)).context(failure)?;
                    spilled.entry(path.clone()).or_default().push(count);
                    count += 1;
                }
            }
        }
        round.add(batch?, name_partitions)?;
    }
    spill.finish().map_err(to_io).context(failure)?;
    let mut spill = FileReader::try_new(scratch.as_file(), None).map_err(to_io).context(failure)?;
    for path in round.places.keys() {
        spilled.entry(path.clone()).or_default();
    }
    for (path, numbers) in &spilled {
        let earlier = numbers.iter().filter_map(|&number| match spill.set_index(number) {
            Ok(()) => spill.next(),
            Err(error) => Some(Err(error)),
        });
        let latest = round.rows_of(round.places.get(path).map_or(&[], Vec::as_slice));
        let rows = earlier.map(|rows| rows.map_err(to_io)).chain(latest);
        write(path, Box::new(rows.map(|rows| rows.context(failure))))?;
    }
    Ok(())
}
