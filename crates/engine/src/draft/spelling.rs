//! Works out how each file of a window spells its numbers and dates, from all that the file shows.

use std::sync::{Arc, PoisonError};

use rayon::prelude::*;
use skippr_error::{Error, Result, is_outside_fault};
use skippr_formats::{Chunk, ChunkReader, Evidence, ReadError, Shred, Step, shred};
use skippr_schema::Precedents;
use skippr_wal::State;

use super::namespaces::namespace_of;
use super::output::Shredded;
use crate::intake::{Input, Piece};
use crate::pipeline::Pipeline;

/// What is known of a file that is not all in one window.
#[derive(Default)]
pub(crate) struct FileEvidence {
    evidence: Evidence,
    has_seen_start: bool,
    has_surveyed: bool,
    /// It is of every record, so later windows have nothing to add.
    is_whole: bool,
}

/// Gives each piece its file's spelling, which it keeps for a replay. Returns warnings.
pub(super) fn spell(
    pieces: &mut [Piece],
    shreds: &mut [Vec<Shredded>],
    pipeline: &Pipeline,
    state: &State,
) -> Result<Vec<String>> {
    let (chosen, mut warnings) = (pipeline.source.read_options().numbers(), Vec::new());
    let mut pairs: Vec<_> = pieces.iter_mut().zip(shreds).collect();
    // The messages of a queue share an input, and each is a file of its own.
    let mut files = pairs
        .chunk_by_mut(|(a, _), (b, _)| Arc::ptr_eq(&a.input, &b.input) && !b.chunk.is_first)
        .peekable();
    while let Some(file) = files.next() {
        let all = || file.iter().flat_map(|(_, shreds)| shreds.iter().map(|own| &own.shred));
        if !all().any(Shred::has_cells) {
            continue;
        }
        let mut evidence = Evidence::default();
        all().for_each(|shred| evidence.add(shred));
        let (first, last) = (&file[0].0, &file[file.len() - 1].0);
        let is_ended = last.chunk.is_last || files.peek().is_some();
        if !(first.chunk.is_first && is_ended) {
            let saved = all().next().and_then(|own| state.namespaces.get(namespace_of(first, own)));
            let overturned =
                saved.and_then(|own| evidence.overturns(&Precedents::of(&own.schema), chosen));
            let has_landed_doubts;
            (evidence, has_landed_doubts) =
                with_rest_of_file(&evidence, first, overturned.is_some(), pipeline)?;
            let overturned = overturned.filter(|_| has_landed_doubts);
            warnings.extend(overturned.map(|option| misread(&first.input.name, option)));
        }
        let spelling = Arc::new(evidence.spelling(chosen));
        for (piece, shreds) in file {
            shreds.iter_mut().for_each(|own| own.shred.spell(&spelling));
            piece.spelling = Some(spelling.clone());
        }
    }
    Ok(warnings)
}

fn misread(name: &str, option: &str) -> String {
    format!(
        "{name} now shows another spelling than was taken for its earlier rows, so cells such as \
         1.234 or 03/04/2031 in those may have landed wrong; `skipprd reset` reads it again, and \
         {option} settles it for good"
    )
}

/// Adds what earlier windows have shown. If cells are in doubt, it looks through the file from its
/// start until they no longer are. So a `13/05` at its very end counts, and so do its rows of last week.
///
/// Also returns whether ambiguous cells may have landed before all of that was known. `is_contested`
/// asks for a look at the file's start to tell.
fn with_rest_of_file(
    window: &Evidence,
    first: &Piece,
    is_contested: bool,
    pipeline: &Pipeline,
) -> Result<(Evidence, bool)> {
    let (input, chosen) = (&first.input, pipeline.source.read_options().numbers());
    let mut known = input.evidence.lock().unwrap_or_else(PoisonError::into_inner);
    if first.chunk.is_first {
        *known = FileEvidence { has_seen_start: true, ..FileEvidence::default() };
    }
    if !known.is_whole {
        known.evidence.merge(window);
    }
    let lacks_start = !first.chunk.is_first
        && !known.has_surveyed
        && (is_contested || window.has_ambiguous_cells());
    if input.open.is_some() && !known.is_whole && (lacks_start || known.evidence.is_open(chosen)) {
        known.has_surveyed = true;
        match survey(input, &mut known, pipeline) {
            Err(ReadError::Io(error)) if is_outside_fault(&error) => {
                return Err(Error::io(format!("cannot read {}", input.name), &error));
            }
            // The reading proper will meet any other fault, and report it.
            Err(_) => known.is_whole = true,
            Ok(()) => {}
        }
    }
    let has_landed_blind = input.open.is_none() || !known.has_seen_start;
    Ok((known.evidence.clone(), has_landed_blind && known.evidence.has_ambiguous_cells()))
}

fn survey(input: &Input, known: &mut FileEvidence, pipeline: &Pipeline) -> Result<(), ReadError> {
    let (unpacker, Some(open)) = (pipeline.unpacker(), &input.open) else { return Ok(()) };
    let (content, reopen) = (unpacker.open(open()?)?.content()?, unpacker.reopener(open.clone()));
    let mut reader =
        ChunkReader::new(content, &input.name, &unpacker.options, &unpacker.limits).of_file(reopen);
    let (mut surveyed, dates) = (Evidence::default(), unpacker.options.dates().map(Arc::new));
    let shred_chunk = |chunk: &Chunk| {
        let (limits, repairs) = (&unpacker.limits, unpacker.options.repairs());
        let mut shreds = match &pipeline.transform {
            Some(own) => own.shred(own.apply(chunk, limits, repairs), limits, |_| None),
            None => shred(chunk, limits, repairs),
        };
        shreds.iter_mut().for_each(|own| own.look_again(chunk, false, dates.as_ref()));
        shreds
    };
    loop {
        let mut chunks = Vec::new();
        while chunks.len() < rayon::current_num_threads()
            && let Step::Chunk(chunk) = reader.step()?
        {
            chunks.push(chunk);
        }
        let shreds: Vec<Shred> = chunks.par_iter().flat_map_iter(shred_chunk).collect();
        shreds.iter().for_each(|own| surveyed.add(own));
        if chunks.last().is_none_or(|last| last.is_last) {
            (known.evidence, known.is_whole) = (surveyed, true);
            return Ok(());
        }
        let mut both = known.evidence.clone();
        both.merge(&surveyed);
        if !both.is_open(unpacker.options.numbers()) {
            known.evidence = both;
            return Ok(());
        }
    }
}
