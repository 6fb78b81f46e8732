//! The adapter for files, and for anything else that has a name and can be read more than once.
//!
//! It reads only what is new in each object, follows objects that are renamed, rotated or
//! compressed, and stops one that would land its records a second time. Each object has a
//! checkpoint, under its key.

mod ahead;
pub(super) mod archive;
mod content_index;
mod families;
mod held;
mod landed;
mod list;
mod listing;
mod progress;
mod reading;
mod recognize;
mod reread;
mod resume;
pub mod rotation;
mod routing;
mod scan;
mod sheet_history;
pub(super) mod sheet_tables;
pub mod table_logs;
pub(super) mod workbook;
mod xml_records;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{Checkpoints, State, WriteMode};

use super::refusals;
use super::window::{Events, ReadInterruption, ReadingThread, Window, WindowEnd};
use crate::source::{
    Boundary, Capabilities, Lifetime, LogView, Notice, ReadContext, ReadMode, SourceEvent,
    SourceReader, Splitting, Urgency,
};
pub use list::{ObjectAccess, ObjectList};
pub use listing::{IsGone, Listing, Object, WriterCheck, is_by_product, moved};
use progress::Renames;
pub use routing::Routing;
use scan::{Scan, SkippedObjects};
pub use workbook::SheetChoice;

/// How often a scan lists its source, if objects keep moving between the listing and their turn.
const MAX_LISTINGS: usize = 4;
/// Bounds the memory of a commit that notes which files have gone.
const MAX_DEPARTURES: usize = 20_000;

pub const CAPABILITIES: Capabilities = Capabilities {
    lifetime: Lifetime::Bounded,
    can_reread: true,
    can_rewind: false,
    splitting: Splitting::LosesOrder,
    has_named_inputs: true,
    declares_tables: false,
    is_consistent: false,
    has_changes: false,
    has_tombstones: false,
};

/// A place that holds objects.
pub trait ObjectSource: Send + Sync {
    /// All objects that are there now, read or not. It is called at the start of each scan, and
    /// again if an object fails with [`moved`]. It must change nothing.
    fn list(&self) -> Result<Listing>;

    /// Which sheets of a workbook to read.
    fn sheets(&self) -> SheetChoice {
        SheetChoice::default()
    }

    /// Whether to read the file at `path` in an archive.
    fn wants_member(&self, _path: &str) -> bool {
        true
    }

    /// The namespace of that file. `None` stands for the pipeline's default.
    fn member_namespace(&self, archive: &Object, _path: &str) -> Option<String> {
        archive.namespace.clone()
    }

    /// What `routes` make of that file.
    fn member_routing(&self, archive: &Object, _path: &str) -> Routing {
        archive.routing.clone()
    }
}

/// For [`Source::may_have_made`](crate::Source::may_have_made).
pub fn may_have_made(source: &dyn ObjectSource, checkpoints: &Checkpoints) -> Result<bool> {
    Ok(source.list()?.objects.keys().any(|key| checkpoints.contains_key(&key)))
}

/// The version in which the object of this key was last read to its end.
pub fn landed_version(key: &str, checkpoints: &Checkpoints) -> Option<String> {
    checkpoints.get(key)?.read::<progress::Progress>().ok()?.version
}

pub fn reader(
    source: Arc<dyn ObjectSource>,
    context: &ReadContext,
    log: &dyn LogView,
) -> Result<Box<dyn SourceReader>> {
    let mut reader = ObjectReader {
        source,
        context: context.clone(),
        listing: Listing::default(),
        listings: 0,
        has_moved: false,
        has_told_of_routes: false,
        reported: HashSet::new(),
        passed_over: SkippedObjects::default(),
        phase: Phase::Renaming,
        events: Events::default(),
    };
    reader.list(log)?;
    Ok(Box::new(reader))
}

struct ObjectReader {
    source: Arc<dyn ObjectSource>,
    context: ReadContext,
    listing: Listing,
    listings: usize,
    /// An object has moved since the listing.
    has_moved: bool,
    has_told_of_routes: bool,
    /// The failures of listings, so that listing again does not repeat them.
    reported: HashSet<String>,
    passed_over: SkippedObjects,
    phase: Phase,
    events: Events,
}

/// What the reader does once its events have been taken. Each phase starts from what the phase
/// before it committed.
enum Phase {
    Renaming,
    /// It goes on at this key.
    Forgetting(String),
    Planning,
    Reading(ReadingThread),
    Finishing,
}

impl SourceReader for ObjectReader {
    fn next(&mut self, wait: Duration, log: &dyn LogView) -> Result<SourceEvent> {
        if let Some(event) = self.events.pop() {
            return Ok(event);
        }
        match &self.phase {
            Phase::Finishing if !self.has_moved => return Ok(SourceEvent::End { is_whole: true }),
            _ if self.context.stop.is_requested() => {
                return Ok(SourceEvent::End { is_whole: false });
            }
            Phase::Renaming => self.follow_renames(&log.state())?,
            Phase::Forgetting(from) => self.forget_departed(&from.clone(), &log.state())?,
            Phase::Planning => self.start_reading(&log.state())?,
            Phase::Reading(thread) => {
                thread.next(wait)?.into_iter().for_each(|window| self.take(window, log))
            }
            Phase::Finishing => {
                self.events.push(SourceEvent::Restart);
                self.list(log)?;
            }
        }
        Ok(self.events.pop().unwrap_or(SourceEvent::Idle))
    }

    fn rewind(&mut self) {
        self.events.push(SourceEvent::Restart);
        self.phase = Phase::Planning;
    }

    /// A boundary is the last event of its window, so no data of the dropped rows is left to hand out.
    fn rewinds_at_boundaries(&self) -> bool {
        true
    }

    /// A file that was renamed while it was read may have landed under its other name.
    fn is_still_new(&self, state: &State) -> bool {
        let is_ours = |key: &str| {
            self.listing
                .objects
                .get(key)
                .is_some_and(|object| self.context.is_share(object.family()))
        };
        !matches!(self.phase, Phase::Reading(_) | Phase::Finishing)
            || self
                .renames(state)
                .is_ok_and(|renames| !renames.keys.iter().any(|(_, key)| is_ours(key)))
    }
}

impl ObjectReader {
    fn list(&mut self, log: &dyn LogView) -> Result<()> {
        let (mut listing, context) = (self.source.list()?, &self.context);
        for error in std::mem::take(&mut listing.failures).into_iter().rev() {
            if self.reported.insert(error.summary()) {
                self.events.fail(error, None);
            }
        }
        self.events.warn(std::mem::take(&mut listing.warnings));
        let checkpoints = &log.state().checkpoints;
        families::add_renamed(&mut listing, &context.source_name, checkpoints);
        // A table that mirrors files does not want the files rotated from them.
        let mirrors =
            |mode: &WriteMode| matches!(mode, WriteMode::Replace | WriteMode::ReplaceFile);
        if context.modes.any(mirrors) {
            listing.objects.retain(|_, object| {
                let namespace = object.namespace.as_ref().unwrap_or(&context.default_namespace);
                object.is_selected || !mirrors(&context.modes.of(namespace))
            });
        }
        families::arrange(&mut listing.objects, checkpoints);
        self.passed_over.postponed.clear();
        (self.listing, self.phase) = (listing, Phase::Renaming);
        // A reread goes by the names that the last sync saw, and leaves the rest to the next one.
        if self.context.reread.is_some() {
            self.phase = Phase::Planning;
        }
        (self.listings, self.has_moved) = (self.listings + 1, false);
        Ok(())
    }

    fn renames(&self, state: &State) -> Result<Renames> {
        let goes_by_name = self.context.modes.has(&WriteMode::ReplaceFile);
        progress::renames(&self.listing.objects, &state.checkpoints, goes_by_name)
    }

    fn follow_renames(&mut self, state: &State) -> Result<()> {
        let Renames { moves, keys } = self.renames(state)?;
        self.commit_now(Boundary {
            checkpoints: moves,
            renamed_inputs: keys,
            ..Boundary::default()
        });
        self.phase = Phase::Forgetting(String::new());
        Ok(())
    }

    /// Keeps the state from growing with files that are long gone.
    fn forget_departed(&mut self, from: &str, state: &State) -> Result<()> {
        let (context, Listing { objects, is_gone, .. }) = (&self.context, &self.listing);
        self.phase = Phase::Planning;
        if let (Some(is_gone), Some(seconds)) = (is_gone, context.forget_after_seconds)
            && context.is_first_worker()
        {
            let (now, saved) =
                (context.clock.utc().timestamp(), state.checkpoints.starting_at(from));
            let departures = progress::departures(objects, &**is_gone, saved, now, seconds);
            let mut checkpoints: Vec<_> =
                departures.take(MAX_DEPARTURES + 1).collect::<Result<_>>()?;
            if checkpoints.len() > MAX_DEPARTURES
                && let Some(next) = checkpoints.pop()
            {
                self.phase = Phase::Forgetting(next.key);
            }
            self.commit_now(Boundary { checkpoints, ..Boundary::default() });
        }
        Ok(())
    }

    fn commit_now(&mut self, boundary: Boundary) {
        if !boundary.checkpoints.is_empty() {
            self.events
                .push(SourceEvent::Boundary(Boundary { urgency: Urgency::Commit, ..boundary }));
        }
    }

    fn start_reading(&mut self, state: &State) -> Result<()> {
        let (context, listed) = (&self.context, &self.listing.objects);
        if state.namespaces.is_empty()
            && listed.iter().all(|object| object.bytes == 0)
            && context.mode != ReadMode::Sample
            && context.worker.is_none()
        {
            self.events.warn([format!(
                "{} has no file to read; if it should, check its path, `include` and `exclude`",
                context.source_name
            )]);
        }
        if context.reread.is_none() && context.is_first_worker() && !self.has_told_of_routes {
            self.events.warn(routing::misplaced(listed, &state.checkpoints, context));
            self.has_told_of_routes = true;
        }
        let warn = |warning| self.events.warn([warning]);
        let scan = Scan::plan(
            self.source.clone(),
            context,
            &self.listing,
            state,
            &self.passed_over,
            warn,
        )?;
        let (pending, name) = (scan.objects(), &context.pipeline_name);
        log::info!("{name}: {} of {} inputs to read", pending.len(), listed.len());
        let total_bytes = pending.iter().map(|object| object.bytes).sum();
        self.events.push(SourceEvent::Notice(Notice::TotalBytes(total_bytes)));
        self.phase = Phase::Reading(ReadingThread::start(context, move |filler| scan.run(filler))?);
        Ok(())
    }

    fn take(&mut self, mut window: Window, log: &dyn LogView) {
        for setback in std::mem::take(&mut window.setbacks) {
            match setback {
                ReadInterruption::Failed { key, error } => self.fail(key, error, log),
                ReadInterruption::Postponed { family } => {
                    self.passed_over.postponed.insert(family);
                }
                ReadInterruption::Moved { key } => self.note_moved(key, log),
            }
        }
        let end = window.end;
        self.events.add(window);
        if end == WindowEnd::Last {
            self.phase = Phase::Finishing;
        } else if end == WindowEnd::Abort {
            // Other objects' rows are dropped along with the failed one's, and are read again.
            self.rewind();
        }
    }

    fn note_moved(&mut self, key: String, log: &dyn LogView) {
        let error = refusals::keeps_moving(&key);
        if self.listings < MAX_LISTINGS && self.context.mode != ReadMode::Sample {
            self.has_moved = true;
        } else if self.context.modes.has(&WriteMode::Replace) {
            self.fail(key, error, log);
        } else {
            self.events.warn([format!("{}, and waits for a later sync", error.what)]);
        }
    }

    fn fail(&mut self, key: String, error: Error, log: &dyn LogView) {
        // An archive or a workbook may feed any namespace, and a failure that is not about one
        // file's data may affect any input.
        let is_confined = error.kind == ErrorKind::Data
            && !key.to_lowercase().contains(".zip")
            && !progress::has_members(&key, &log.state().checkpoints);
        let object = self.listing.objects.get(&key).filter(|_| is_confined);
        let default = &self.context.default_namespace;
        let namespace = object.map(|object| object.namespace.unwrap_or_else(|| default.clone()));
        self.events.fail(error, namespace);
        self.passed_over.failed.insert(key);
    }
}
