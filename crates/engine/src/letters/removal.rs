//! The changes that take dead letters out of the WAL and the sink, and that put others in.

use std::collections::{HashMap, HashSet};

use skippr_connector::read_segment;
use skippr_error::{Error, Result};
use skippr_wal::{Change, Replaced, Segment, State, TableId};

use super::LetterChoice;
use super::letter::{Letter, Origin, Place};
use super::reading::{Letters, keep, origins_in, unreadable};
use crate::committer::{Committer, SegmentColumns, Staging};
use crate::dead_letters::{self, ContextRow, contexts};
use crate::delivery::{claim, flush};
use crate::events::Reporter;
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::read::Dataset;

const BATCH_ROWS: usize = 4096;

/// Letters by their ids. An id with no place is of a letter of which only the context is left.
#[derive(Default)]
pub(super) struct RemovedLetters(pub HashMap<String, Option<Place>>);

impl RemovedLetters {
    pub fn add(&mut self, letter: &Letter) {
        self.0.insert(letter.id.clone(), Some(letter.place.clone()));
    }

    fn of(letters: &Letters, goes: impl Fn(&Letter) -> bool) -> Result<Self> {
        let mut removal = Self::default();
        letters.each(&mut |letter| {
            if goes(&letter) {
                removal.add(&letter);
            }
            Ok(())
        })?;
        Ok(removal)
    }

    pub fn changes(
        &self,
        pipeline: &Pipeline,
        state: &State,
        staging: &Staging,
    ) -> Result<Vec<Change>> {
        let (store, mut changes) = (pipeline.storage.store(), Vec::new());
        if self.0.is_empty() {
            return Ok(changes);
        }
        let mut rewrite = |table: TableId, old: &Segment, new: Segment| {
            let new = Some(new).filter(|new| new.rows > 0).into_iter().collect();
            changes.push(Change::Rewrite { queue: table.into(), old: vec![old.name.clone()], new });
        };
        let (mut touched, mut delivered) = (HashSet::new(), Vec::new());
        for (id, place) in &self.0 {
            match place {
                Some(Place::Sink) => delivered.push(id.clone()),
                Some(Place::Waiting(name) | Place::Withheld(name)) => _ = touched.insert(&**name),
                None => {}
            }
        }
        let columns = SegmentColumns::of(&dead_letters::columns().stored, false);
        for (table, queue) in
            [(TableId::DeadLetters, &state.dead_letters), (TableId::Withheld, &state.withheld)]
        {
            for old in queue.segments.iter().filter(|segment| touched.contains(&*segment.name)) {
                let left = read_segment(old, store, &columns.schema)?
                    .map(|batch| keep(&batch?, "id", |id| !self.0.contains_key(id)));
                rewrite(table.clone(), old, staging.write(left, &columns)?);
            }
        }
        for old in &state.letter_contexts.segments {
            let mut origins = origins_in(old, store)?;
            origins.retain(|origin| !self.0.contains_key(&origin.row.id));
            if (origins.len() as u64) < old.rows {
                rewrite(TableId::LetterContexts, old, write_origins(&origins, staging)?);
            }
        }
        if !delivered.is_empty() {
            delivered.sort();
            let segment = staging.marker(Replaced::Letters(delivered))?;
            changes.push(Change::Append { table: TableId::DeadLetters, segment });
        }
        Ok(changes)
    }
}

fn write_origins(origins: &[Origin], staging: &Staging) -> Result<Segment> {
    let batches = origins.chunks(BATCH_ROWS).map(|some| {
        let rows: Vec<ContextRow> = some.iter().map(|origin| origin.row.clone()).collect();
        contexts::to_batch(&rows).map_err(unreadable)
    });
    let written =
        staging.write(batches, &SegmentColumns::of(&contexts::columns().stored, false))?;
    Ok(Segment { inputs: origins.iter().map(|origin| (&*origin.input, 1)).collect(), ..written })
}

/// The changes that add these letters, and that remember the ids in `landed`. They must follow
/// those that remove the same ids.
pub(super) fn additions(
    letters: &[Letter],
    landed: &[&str],
    staging: &Staging,
) -> Result<Vec<Change>> {
    let (columns, mut changes) =
        (SegmentColumns::of(&dead_letters::columns().stored, false), Vec::new());
    let (withheld, shared): (Vec<_>, Vec<_>) = letters.iter().partition(|one| one.is_withheld());
    for (table, some) in [(TableId::DeadLetters, shared), (TableId::Withheld, withheld)] {
        if !some.is_empty() {
            let batches =
                some.chunks(BATCH_ROWS).map(|few| Letter::to_batch(few).map_err(unreadable));
            changes.push(Change::Append { table, segment: staging.write(batches, &columns)? });
        }
    }
    let named = |id: &str, origin: Origin| Origin {
        row: ContextRow { id: id.into(), ..origin.row },
        ..origin
    };
    let trace = Origin {
        row: ContextRow { has_landed: true, ..ContextRow::default() },
        ..Origin::default()
    };
    let origins = letters.iter().filter_map(|one| Some(named(&one.id, one.origin.clone()?)));
    let origins: Vec<Origin> =
        origins.chain(landed.iter().map(|id| named(id, trace.clone()))).collect();
    if !origins.is_empty() {
        let segment = write_origins(&origins, staging)?;
        changes.push(Change::Append { table: TableId::LetterContexts, segment });
    }
    Ok(changes)
}

/// The changes that remove the letters for whose namespace and input `goes` is true, with their
/// count. An input goes by the name that it has now.
pub(crate) fn without(
    pipeline: &Pipeline,
    state: &State,
    staging: &Staging,
    reporter: &Reporter,
    goes: &dyn Fn(&str, Option<&str>) -> bool,
) -> Result<(Vec<Change>, u64)> {
    let letters = Letters::open(pipeline, state, reporter)?;
    let removal = RemovedLetters::of(&letters, |letter| goes(&letter.namespace, letter.input()))?;
    Ok((removal.changes(pipeline, state, staging)?, removal.0.len() as u64))
}

pub fn count_letters(
    pipeline: &Pipeline,
    choice: &LetterChoice,
    reporter: &Reporter,
) -> Result<u64> {
    let dataset = Dataset::open(pipeline)?;
    let letters = Letters::open(pipeline, &dataset.state, reporter)?;
    choice.check(pipeline, &letters)?;
    Ok(RemovedLetters::of(&letters, |letter| choice.has(letter))?.0.len() as u64)
}

/// Discards the chosen letters, and returns their count. It refuses if there are more than
/// `confirmed`, which is how many a person was told of.
pub fn drop_letters(
    pipeline: &Pipeline,
    choice: &LetterChoice,
    confirmed: Option<u64>,
    options: &SyncOptions,
    reporter: &Reporter,
) -> Result<u64> {
    let committer = claim(pipeline, options, reporter)?;
    let state = settled_state(pipeline, options, reporter, &committer)?;
    let letters = Letters::open(pipeline, &state, reporter)?;
    choice.check(pipeline, &letters)?;
    let removal = RemovedLetters::of(&letters, |letter| choice.has(letter))?;
    let count = removal.0.len() as u64;
    if confirmed.is_some_and(|confirmed| count > confirmed) {
        return Err(Error::state("more dead letters have come, so none was dropped")
            .fix("run the command again"));
    }
    let staging = committer.stage();
    committer.commit(removal.changes(pipeline, &state, &staging)?)?;
    drop(staging);
    let has_load = committer.read(|state| state.dead_letters.next_load() > 0)?;
    if has_load
        && pipeline.deadletter_sink.is_some()
        && let Err(error) = flush(pipeline, options, reporter, &committer)
    {
        // The trouble may be with another table, and the letters are gone either way.
        if committer.read(|state| state.dead_letters.next_load() > 0)? {
            let cause = error.summary();
            reporter.warn(format!("the next sync takes them out of the dead-letter sink: {cause}"));
        }
    }
    committer.tidy()?;
    committer.write_state_copy().map(|()| count)
}

/// The state, once no load of dead letters is under way. Its sink could yet refuse a letter, which
/// would then come back as withheld after it has been removed.
pub(super) fn settled_state(
    pipeline: &Pipeline,
    options: &SyncOptions,
    reporter: &Reporter,
    committer: &Committer,
) -> Result<State> {
    let is_loading = || committer.read(|state| state.dead_letters.loading > 0);
    committer.read(|state| pipeline.storage.require_segments(state, &pipeline.name))??;
    if is_loading()?
        && let Err(error) = flush(pipeline, options, reporter, committer)
        && is_loading()?
    {
        return Err(error);
    }
    committer.read(State::clone)
}
