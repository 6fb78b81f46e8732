//! Decodes one window by itself, for a caller that looks at the rows and commits none.

use std::collections::HashSet;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use rayon::prelude::*;
use skippr_connector::{Data, Input, LogView};
use skippr_decode::shred::ROOT;
use skippr_error::Result;
use skippr_schema::Field;

use super::namespaces::Namespaces;
use super::output::jobs_of;
use super::parsing::Parsed;
use super::rows::{Job, Work};
use super::{DecodePurpose, spelling};
use crate::pipeline::Pipeline;

/// Some adjacent records of one input, as a sync would land them.
pub(crate) struct DecodedRows<'a> {
    pub namespace: &'a str,
    pub input: &'a Input,
    /// Under the saved schema, grown by whatever their window needs. Changes have their own columns too.
    pub rows: Option<RecordBatch>,
    /// How many would be dead letters.
    pub rejected: u64,
    /// If wanted: the line on which each row starts, as a dead letter would give it.
    pub lines: Vec<u64>,
    /// Their place in the window. Rows of one namespace and input come in this order.
    pub index: usize,
}

/// Calls `take` on all cores. Returns the names of the columns of each namespace in the window.
pub(crate) fn decode_window(
    pipeline: &Pipeline,
    Data { pieces, is_uniform, .. }: Data,
    log: &dyn LogView,
    wants_lines: bool,
    take: &(dyn Fn(DecodedRows) -> Result<()> + Sync),
) -> Result<Vec<(String, Vec<Field>)>> {
    let mut namespaces = Namespaces::new(pipeline, DecodePurpose::Reload);
    let mut left: Vec<Parsed> = pieces.into_iter().map(Parsed::new).collect();
    let mut index = 0;
    while !left.is_empty() {
        let count = namespaces.parse_some(&mut left, is_uniform, Some(log))?;
        let mut window: Vec<Parsed> = left.drain(..count).collect();
        spelling::spell(&mut window, pipeline, log)?;
        namespaces.learn(window.iter());
        namespaces.fit_or_print(&mut window)?;
        index += take_rows(&mut window, index, &namespaces, wants_lines, take)?;
    }
    let columns =
        |name: &String| Some((name.clone(), namespaces.columns(name)?.stored.fields.clone()));
    Ok(namespaces.bases.keys().filter_map(columns).collect())
}

/// Returns how often it has called `take`.
fn take_rows(
    window: &mut [Parsed],
    first_index: usize,
    namespaces: &Namespaces,
    wants_lines: bool,
    take: &(dyn Fn(DecodedRows) -> Result<()> + Sync),
) -> Result<usize> {
    let (pieces, mut forms) = Parsed::split(window);
    let now = namespaces.pipeline.clock.utc().timestamp_micros();
    let run = |(index, job): (usize, Job)| {
        let (namespace, input) = (job.namespace, &*job.piece.input);
        let mut lines = if wants_lines { lines_of_records(&job) } else { Vec::new() };
        let output = job.run(namespaces, now)?;
        let [rows, shared, withheld, _] = output.batches;
        let mut surplus =
            lines.len().saturating_sub(rows.as_ref().map_or(0, RecordBatch::num_rows));
        if surplus > 0 {
            let rejected: HashSet<i64> = (shared.iter().chain(&withheld))
                .flat_map(|letters| letters["line"].as_primitive::<Int64Type>().iter().flatten())
                .collect();
            lines.retain(|&line| {
                let goes = surplus > 0 && rejected.contains(&(line as i64));
                surplus -= usize::from(goes);
                !goes
            });
        }
        let rejected = output.tally.dead_letters.values().sum();
        take(DecodedRows { namespace, input, rows, rejected, lines, index: first_index + index })
    };
    let jobs = jobs_of(&pieces, &mut forms, namespaces);
    let count = jobs.len();
    jobs.into_par_iter().with_max_len(1).enumerate().try_for_each(run).map(|()| count)
}

/// Of the records that have parsed.
fn lines_of_records(job: &Job) -> Vec<u64> {
    let chunk = &job.piece.chunk;
    match &job.work {
        Work::Fitted(rows) => (1..=rows.num_rows() as u64).map(|row| chunk.line + row).collect(),
        Work::Shred(shred, _) => {
            let (mut at, mut line) = (0, chunk.line);
            let next = |start: usize| {
                let start = start.clamp(at, chunk.text.len());
                line = line.wrapping_add(chunk.lines_in(at..start));
                at = start;
                line
            };
            let records = shred.nodes[ROOT].cells.iter();
            records.map(|record| shred.original(record.span()).start).map(next).collect()
        }
    }
}
