//! Reads a pipeline's dead letters, each once, from its sink and from the WAL.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use arrow_select::filter::filter_record_batch;
use skippr_connector::{Batches, read_segment, read_segments};
use skippr_error::{Error, Result};
use skippr_wal::{Replaced, Segment, State, Store, TableId};

use super::letter::{Letter, Origin, Place};
use crate::dead_letters::{self, contexts};
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::read::Dataset;

pub(super) fn unreadable(cause: ArrowError) -> Error {
    Error::state("cannot read the dead letters").cause(cause)
}

/// The letters of `batch` whose value in `column` is wanted.
pub(super) fn keep(
    batch: &RecordBatch,
    column: &str,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let chosen = BooleanArray::from_unary(batch[column].as_string::<i32>(), is_wanted);
    filter_record_batch(batch, &chosen).map_err(unreadable)
}

/// The letters that are not withheld, in order, and without those that a marker has removed.
pub(super) fn shared<'a>(
    dataset: &'a Dataset,
    reporter: &'a Reporter,
) -> Result<Vec<(Place, Batches<'a>)>> {
    let Dataset { pipeline, state, .. } = dataset;
    let (queue, store, schema) =
        (&state.dead_letters, pipeline.storage.store(), &dead_letters::columns().stored);
    let hide = |batches: Batches<'a>, ids: Rc<HashSet<String>>| -> Batches<'a> {
        Box::new(batches.map(move |batch| keep(&batch?, "id", |id| !ids.contains(id))))
    };
    // A marker is only about the letters before it. One that still fails comes again after it.
    let (mut parts, mut removed) = (Vec::new(), Rc::new(HashSet::new()));
    for (at, segment) in queue.segments.iter().enumerate().rev() {
        if let Some(Replaced::Letters(ids)) = &segment.replaces {
            Rc::make_mut(&mut removed).extend(ids.iter().cloned());
        } else {
            let is_planned = at < queue.loading;
            let place =
                if is_planned { Place::Sink } else { Place::Waiting((*segment.name).into()) };
            let batches = read_segments(std::slice::from_ref(segment), store, schema);
            parts.push((place, hide(Box::new(batches), removed.clone())));
        }
    }
    if queue.delivered_rows > 0 {
        // The sink may have taken loads that this state does not show as finished.
        let with_rows = queue.segments.iter().filter(|segment| segment.rows > 0);
        for segment in with_rows {
            for batch in read_segment(segment, store, schema)? {
                let batch = batch?;
                let ids = batch["id"].as_string::<i32>().iter().flatten();
                Rc::make_mut(&mut removed).extend(ids.map(String::from));
            }
        }
        let delivered = dataset.delivered(&TableId::DeadLetters.into(), queue, reporter)?;
        parts.push((Place::Sink, hide(delivered.batches, removed)));
    }
    parts.reverse();
    Ok(parts)
}

/// The rows of a segment of contexts.
pub(super) fn origins_in(segment: &Segment, store: &dyn Store) -> Result<Vec<Origin>> {
    let mut rows = Vec::new();
    for batch in read_segment(segment, store, &contexts::columns().stored)? {
        contexts::append(&batch?, &mut rows);
    }
    let runs = segment.inputs.covering(segment.rows);
    let inputs = runs.flat_map(|(name, rows)| std::iter::repeat_n(Arc::from(name), rows as usize));
    Ok(rows.into_iter().zip(inputs).map(|(row, input)| Origin { row, input, rank: 0 }).collect())
}

/// The letters that one state has made, each with its origin.
pub(super) struct Letters<'a> {
    pub pipeline: &'a Pipeline,
    pub state: &'a State,
    reporter: &'a Reporter<'a>,
    origins: HashMap<String, Origin>,
}

impl<'a> Letters<'a> {
    pub fn open(pipeline: &'a Pipeline, state: &'a State, reporter: &'a Reporter) -> Result<Self> {
        let mut origins = HashMap::new();
        for segment in &state.letter_contexts.segments {
            for mut origin in origins_in(segment, pipeline.storage.store())? {
                origin.rank = origins.len();
                origins.insert(std::mem::take(&mut origin.row.id), origin);
            }
        }
        Ok(Self { pipeline, state, reporter, origins })
    }

    /// Whether a letter of this id has landed from a file of corrections.
    pub fn has_landed(&self, id: &str) -> bool {
        self.origins.get(id).is_some_and(|origin| origin.row.has_landed)
    }

    /// How many have landed from a file of corrections, and how many others the log knows.
    pub fn landed_and_known(&self) -> (usize, usize) {
        let landed = self.origins.values().filter(|origin| origin.row.has_landed).count();
        (landed, self.origins.len() - landed)
    }

    /// The sink's table may also have the letters of other pipelines, and of this one before a
    /// reset. Those have no context here. Neither have letters from before format 3, but the log
    /// knows how many of them there are.
    pub fn each(&self, visit: &mut dyn FnMut(Letter) -> Result<()>) -> Result<()> {
        let (store, schema) = (self.pipeline.storage.store(), &dead_letters::columns().stored);
        let withheld = self.state.withheld.segments.iter().map(|segment| {
            let batches = read_segments(std::slice::from_ref(segment), store, schema);
            (Place::Withheld((*segment.name).into()), Box::new(batches) as Batches)
        });
        let known = self.landed_and_known().1;
        let mut older = (self.state.dead_letter_count() as usize).saturating_sub(known);
        let (dataset, mut doubtful) = (Dataset::of(self.pipeline, self.state.clone())?, Vec::new());
        for (place, batches) in shared(&dataset, self.reporter)?.into_iter().chain(withheld) {
            for batch in batches {
                for mut letter in Letter::all_in(&batch?, &place).map_err(unreadable)? {
                    letter.origin = self.origins.get(&letter.id).cloned();
                    match (&letter.origin, &place) {
                        (Some(origin), _) if origin.row.has_landed => {}
                        (Some(_), _) => visit(letter)?,
                        (None, Place::Sink) => doubtful.extend((older > 0).then_some(letter)),
                        (None, _) => {
                            older = older.saturating_sub(1);
                            visit(letter)?
                        }
                    }
                }
            }
        }
        self.own_among(doubtful, older).into_iter().try_for_each(visit)
    }

    /// `count` of the `doubtful` letters are this state's.
    fn own_among(&self, mut doubtful: Vec<Letter>, count: usize) -> Vec<Letter> {
        let State { checkpoints, namespaces, .. } = self.state;
        let signs: [&dyn Fn(&Letter) -> bool; 2] =
            [&|letter| namespaces.contains_key(&letter.namespace), &|letter| {
                letter.source_uri.as_ref().is_none_or(|name| checkpoints.contains_key(name))
            }];
        for is_like_ours in signs {
            if doubtful.len() > count {
                doubtful.retain(is_like_ours);
            }
        }
        if doubtful.len() <= count {
            return doubtful;
        }
        if count > 0 {
            self.reporter.warn(format!(
                "{count} dead letters of an earlier release are left out, since their table has \
                 others that they cannot be told from"
            ));
        }
        Vec::new()
    }
}
