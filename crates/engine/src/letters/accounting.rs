//! Says which records the dead letters stand for.

use skippr_error::Result;
use skippr_wal::{SinkId, State};

use super::reading::Letters;
use super::rereading::Rereader;
use crate::dead_letters::REFUSED;
use crate::events::Reporter;
use crate::pipeline::Pipeline;

pub(crate) enum LetterTrace<'a> {
    /// The record could not be decoded. It starts on this line of this input.
    Record(&'a str, u64),
    /// The sink has refused this row, which is given as JSON.
    Row(&'a [u8]),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct LetterTotals {
    /// They have become rows that their inputs do not have.
    pub corrected: u64,
    /// The log counts them, and their sink no longer has them.
    pub lost: u64,
}

/// Calls `visit` with the namespace and the trace of each letter whose row `sink` lacks.
pub(crate) fn trace_letters(
    pipeline: &Pipeline,
    state: &State,
    sink: &SinkId,
    reporter: &Reporter,
    visit: &mut dyn FnMut(&str, LetterTrace) -> Result<()>,
) -> Result<LetterTotals> {
    let letters = Letters::open(pipeline, state, reporter)?;
    let (corrected, mut lost) = letters.landed_and_known();
    let (mut rereader, destination) = (Rereader::new(pipeline), pipeline.destination(sink));
    letters.each(&mut |letter| {
        lost = lost.saturating_sub(usize::from(letter.origin.is_some()));
        match letter.input().zip(letter.line) {
            _ if letter.is_superseded() => Ok(()),
            _ if rereader.refused_by(&letter)?.is_some_and(|other| Some(other) != destination) => {
                Ok(())
            }
            _ if letter.code == REFUSED => {
                visit(&letter.namespace, LetterTrace::Row(&letter.record))
            }
            Some((input, line)) => {
                visit(&letter.namespace, LetterTrace::Record(input, line as u64))
            }
            None => Ok(()),
        }
    })?;
    Ok(LetterTotals { corrected: corrected as u64, lost: lost as u64 })
}
