//! Works out how each file of a window spells its numbers and dates, from all that the file shows.

use std::sync::{Arc, PoisonError};

use rayon::prelude::*;
use skippr_connector::{Input, LogView, Piece};
use skippr_decode::{Chunk, ChunkReader, Evidence, InputEvidence, ReadError, Shred, Step};
use skippr_error::{Error, Result, is_outside_fault};
use skippr_schema::Precedents;

use super::parsing::{Form, Parsed, namespace_of};
use crate::pipeline::Pipeline;

/// Gives each piece its file's spelling, which it keeps for a replay. Returns warnings.
pub(super) fn spell(
    window: &mut [Parsed],
    pipeline: &Pipeline,
    log: &dyn LogView,
) -> Result<Vec<String>> {
    let (chosen, mut warnings) = (pipeline.source.read_options().numbers(), Vec::new());
    // Messages may share an input, and each is a file of its own.
    let goes_on = |a: &Piece, b: &Piece| Arc::ptr_eq(&a.input, &b.input) && !b.chunk.is_first;
    let mut files = window.chunk_by_mut(|a, b| goes_on(&a.piece, &b.piece)).peekable();
    while let Some(file) = files.next() {
        let all = || file.iter().flat_map(Parsed::shreds);
        if !all().any(Shred::has_cells) {
            continue;
        }
        let mut evidence = Evidence::default();
        all().for_each(|shred| evidence.add(shred));
        let (first, last) = (&file[0].piece, &file[file.len() - 1].piece);
        if let Some(retried) = &first.chunk.retried {
            evidence = retried.format.evidence().filled_from(&evidence);
        }
        let is_ended = last.chunk.is_last || files.peek().is_some();
        if !(first.chunk.is_first && is_ended) {
            let precedents = |shred| {
                Some(Precedents::of(
                    &log.state().namespaces.get(namespace_of(first, shred))?.schema,
                ))
            };
            let overturned = all()
                .next()
                .and_then(precedents)
                .and_then(|earlier| evidence.overturns(&earlier, chosen));
            let has_landed_doubts;
            (evidence, has_landed_doubts) =
                with_rest_of_file(&evidence, first, overturned.is_some(), pipeline)?;
            let overturned = overturned.filter(|_| has_landed_doubts);
            warnings.extend(overturned.map(|option| misread(&first.input.name, option)));
        }
        let spelling = Arc::new(evidence.spelling(chosen));
        for parsed in file {
            if let Form::Shreds(shreds) = &mut parsed.form {
                shreds.iter_mut().for_each(|shredded| shredded.shred.spell(&spelling));
            }
            parsed.spelling = Some(spelling.clone());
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
        *known = InputEvidence { has_seen_start: true, ..InputEvidence::default() };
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

fn survey(input: &Input, known: &mut InputEvidence, pipeline: &Pipeline) -> Result<(), ReadError> {
    let (unpacker, Some(open)) = (pipeline.unpacker(&input.namespace), &input.open) else {
        return Ok(());
    };
    let (content, reopen) = (unpacker.open(open()?)?.content()?, unpacker.reopener(open.clone()));
    if content.is_typed() {
        return Err(ReadError::Io(std::io::ErrorKind::InvalidData.into()));
    }
    let mut reader =
        ChunkReader::new(content, &input.name, &unpacker.options, &unpacker.limits).of_file(reopen);
    let (mut surveyed, dates) = (Evidence::default(), unpacker.options.dates().map(Arc::new));
    let shred_chunk = |chunk: &Chunk| {
        let (limits, repairs) = (&unpacker.limits, unpacker.options.repairs());
        let transform = pipeline.transform(&input.namespace);
        let records = transform.apply(chunk, limits, repairs);
        let mut shreds = transform.shred(records, chunk, limits, &|_| None);
        shreds.iter_mut().for_each(|shred| shred.look_again(chunk, false, dates.as_ref()));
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
        shreds.iter().for_each(|shred| surveyed.add(shred));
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
