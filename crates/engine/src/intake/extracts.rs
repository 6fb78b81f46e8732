//! Reads typed rows, with a draft for each extract.

use skippr_error::{Error, Result};
use skippr_formats::Chunk;
use skippr_wal::{Checkpoint, Move};

use super::{Abandoned, Filler, Input, Window};
use crate::modes::WriteMode;
use crate::source::{Extract, Kind, Portion};

pub(super) fn read(
    extract: Extract,
    from: Option<Checkpoint>,
    is_peek: bool,
    filler: &mut Filler,
) -> Result<(), Abandoned> {
    let Extract { key, namespace, is_uniform, read } = extract;
    let mode = filler.modes.of(&namespace).clone();
    // Rows that a later run would merge or replace again do no harm.
    let holds_draft =
        is_peek || filler.source.kind() != Kind::Database || mode == WriteMode::Append;
    let (input, mut rows) = (Input::new(key.clone(), namespace, None), 0);
    let mut outlet = |portion| {
        let (count, chunks) = match portion {
            Portion::Batch(batch) => (batch.num_rows() as u64, Chunk::of_batch(&batch, rows)),
            Portion::Records(records) => (records.count(), Ok(vec![records.into_chunk(rows)])),
            Portion::Warning(warning) => {
                filler.window.warnings.push(warning);
                return Ok(());
            }
        };
        rows += count;
        let unreadable = |cause| {
            Error::data(format!("cannot read {key}"))
                .cause(cause)
                .fix("cast that column to another type")
        };
        for chunk in chunks.map_err(unreadable)? {
            if filler.is_full() {
                filler.send().map_err(|Abandoned| Error::state("the run has stopped"))?;
            }
            (filler.window.holds_draft, filler.window.is_uniform) = (holds_draft, is_uniform);
            filler.window.bytes_read += chunk.bytes();
            filler.push(&input, chunk);
        }
        Ok(())
    };
    match read(from.clone(), &mode, &mut outlet) {
        Ok(to) => {
            filler.window.ends_draft = !is_peek;
            filler.window.moves.extend((to != from).then_some(Move { key, from, to }));
        }
        Err(error) => {
            filler.window = Window {
                failures: vec![(key, error)],
                spoils_earlier: !is_peek,
                ..Window::default()
            }
        }
    }
    filler.send()
}
