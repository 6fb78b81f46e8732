//! One scan: takes stock of the server and its tables, makes the first copies, and follows the log.
//!
//! Whatever makes that stock out of date ends the scan with a conflict. The engine then drops what
//! it has not committed, and opens another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use skippr_connector::{Input, ReadContext, ReadMode, WriteMode};
use skippr_error::{Error, ErrorKind, Result, shell_word};

use super::checkpoints::{LOG_KEY, LogProgress};
use super::outlet::Outlet;
use super::source::now;
use super::table::{Table, define, merge_key, names_of};
use super::{CaptureSource, Captured, Effect, LogSession, Position, TableDefinition, Unlogged};
use crate::progress::Progress;
use crate::selection::Selection;
use crate::{Origin, ReadTarget};

/// How long a table that has stopped is left out of a sync that keeps running.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(60);
/// How often in a row one table's migrations may make the scan start over.
const MAX_RESTARTS: u32 = 5;

/// What keeps going wrong with one table.
pub(super) enum Setback {
    Restarts(u32),
    Stopped(Error, Instant),
}

pub(super) struct Scan<'a> {
    pub source: &'a CaptureSource,
    pub context: &'a ReadContext,
    pub outlet: &'a mut Outlet,
    pub session: Box<dyn LogSession>,
    pub progress: LogProgress,
    pub origin: Origin,
    pub tables: Vec<Table>,
    /// The chosen tables that are not followed, each with what its definition was refused for.
    pub left_out: Vec<(Selection, Option<String>)>,
    /// The catalog has changed in a way that harms no row, so the scan starts over after its next commit.
    pub is_outdated: bool,
}

pub(super) fn run(
    source: &CaptureSource,
    context: &ReadContext,
    outlet: &mut Outlet,
) -> Result<()> {
    let outcome = Scan::open(source, context, outlet).and_then(|mut scan| match &context.reread {
        Some(reread) => scan.reload(reread),
        None if context.is_first_worker() => scan.lead(),
        None => scan.assist(),
    });
    if !outcome.as_ref().is_err_and(Error::is_conflict) {
        source.setbacks().clear();
    }
    outcome
}

pub(super) fn gap_error(cause: String, pipeline: &str) -> Error {
    Error::data("the changes since the last sync cannot be read").cause(cause).fix(format!(
        "undo that, if you can; or copy the tables again and go on from there, with `skipprd reload -p {} --input '*'`",
        shell_word(pipeline)
    ))
}

impl<'a> Scan<'a> {
    fn open(
        source: &'a CaptureSource,
        context: &'a ReadContext,
        outlet: &'a mut Outlet,
    ) -> Result<Self> {
        let saved = LogProgress::among(&outlet.checkpoints)?;
        let mut session = source.subscriber.connect(saved.as_ref())?;
        let mut missing = session.check()?.into_iter();
        if let Some(last) = missing.next_back() {
            missing.try_for_each(|error| outlet.fail(error, ""))?;
            return Err(last);
        }
        let progress = saved.unwrap_or_else(|| LogProgress {
            subscription: session.subscription(),
            ..Default::default()
        });
        let (origin, tables, left_out) = Default::default();
        Ok(Self {
            source,
            context,
            outlet,
            session,
            progress,
            origin,
            tables,
            left_out,
            is_outdated: false,
        })
    }

    /// The work of a lone process, or of the first worker.
    fn lead(&mut self) -> Result<()> {
        if let Some(position) = self.progress.position {
            self.require_no_gap(position)?;
        } else if self.context.mode == ReadMode::Preview {
            return Ok(());
        } else {
            // What the server is about to keep for us must never be unknown to the state.
            self.progress.subscription = self.session.subscription();
            self.outlet.save(LOG_KEY, &self.progress)?;
            self.outlet.settle()?;
        }
        self.session.warnings()?.into_iter().try_for_each(|warning| self.outlet.warn(warning))?;
        let mut goal = None;
        if self.context.mode != ReadMode::Follow {
            self.session.await_flush()?;
            goal = Some(self.session.measure(self.progress.position.unwrap_or(Position::MAX))?.end);
        }
        self.take_stock(self.context.mode != ReadMode::Preview)?;
        if self.progress.position.is_none() {
            self.start_log()?;
            self.outlet.settle()?;
        }
        self.make_first_copies()?;
        for table in &mut self.tables {
            if table.captured.as_ref().is_some_and(|captured| captured.has_older_rows) {
                let reason = "the sink had rows of it before its first copy".into();
                table.note(Unlogged { effect: Effect::Deleted, reason });
            }
        }
        // Ranges from several snapshots fit together only once the stream has reached the last.
        let copies = self.tables.iter().filter_map(|table| table.captured.as_ref());
        let last = copies.filter(|it| it.fences.len() > 1).flat_map(|it| &it.fences).max().copied();
        self.follow(goal.map(|goal| goal.max(last.unwrap_or(0))))
    }

    pub fn require_no_gap(&mut self, position: Position) -> Result<()> {
        let gap = self.session.gap(position)?;
        gap.map_or(Ok(()), |gap| Err(gap_error(gap, &self.context.pipeline_name)))
    }

    pub fn start_log(&mut self) -> Result<()> {
        self.progress.as_of = Some(now());
        self.progress.position = Some(self.session.start()?);
        self.progress.subscription = self.session.subscription();
        self.outlet.save(LOG_KEY, &self.progress)
    }

    /// Finds the tables, and how each stands to its checkpoint. One worker `is_in_charge` of the
    /// server's settings, and of telling people what is wrong.
    pub fn take_stock(&mut self, is_in_charge: bool) -> Result<()> {
        let mut reader = self.source.tables.server.log_in()?;
        let resolution = self.source.tables.resolve(&mut *reader)?;
        let database =
            ReadTarget { sql: "", table: None, cursor: None, has_rowversion_cursor: false };
        self.origin = reader.identify(&database)?.origin;
        drop(reader);
        if is_in_charge {
            self.session
                .publish(&names_of(resolution.tables.iter().filter(|it| it.clash.is_none())))?;
        }
        let mut failures = resolution.unmatched;
        (self.tables, self.left_out) = Default::default();
        let definitions = define(&mut *self.session, &resolution.tables)?;
        for (selection, definition) in resolution.tables.into_iter().zip(definitions) {
            let refusal = definition.as_ref().err().map(|error| error.what.clone());
            match definition.and_then(|definition| self.admit(&selection, definition)) {
                Ok(_) if self.context.stopped_namespaces.contains(&selection.namespace) => {
                    self.left_out.push((selection, None))
                }
                Ok(mut table) => {
                    table.catch_up(&mut *self.session)?;
                    self.tables.push(table);
                }
                Err(error) => {
                    failures.push((selection.namespace.clone(), selection.blame(error)));
                    self.left_out.push((selection, refusal));
                }
            }
        }
        let is_chosen = |name: &str| {
            let key = self.source.tables.key(name);
            self.context.reread.as_ref().is_none_or(|reread| (reread.is_chosen)(&key, name))
        };
        for (name, error) in
            failures.into_iter().filter(|(name, _)| is_in_charge && is_chosen(name))
        {
            self.outlet.fail(error, &name)?;
        }
        resolution
            .warnings
            .into_iter()
            .filter(|_| is_in_charge)
            .try_for_each(|it| self.outlet.warn(it))
    }

    fn admit(&self, selection: &Selection, mut definition: TableDefinition) -> Result<Table> {
        let namespace = &selection.namespace;
        if let Some(Setback::Stopped(error, since)) = self.source.setbacks().get(namespace)
            && (self.context.mode != ReadMode::Follow || since.elapsed() < RETRY_PAUSE)
        {
            return Err(error.clone());
        }
        let (mode, key) = (self.context.modes.of(namespace), self.source.tables.key(namespace));
        let saved: Option<Progress> =
            self.outlet.checkpoints.get(&key).map(|it| it.read()).transpose()?;
        let merge_key = merge_key(&definition, namespace, &mode, self.context);
        let known = saved.as_ref().and_then(|saved| saved.capture.as_ref());
        if let (Some(known), WriteMode::Merge { .. }, None) = (known, &mode, &self.context.reread) {
            // A process goes by the key that it has first learned, so the table's own counts too.
            let changed_key = Some(&definition.key).filter(|key| **key != known.own_key);
            let new = changed_key.into_iter().chain(&merge_key).find(|new| **new != known.key);
            if let Some(new) = new {
                return Err(self.new_key(namespace, &known.key, new));
            }
        }
        let own_key = std::mem::replace(&mut definition.key, merge_key?);
        // Rows that a cursor has brought are as of no known place in the log.
        let behind = || Captured { is_behind: true, ..Captured::of(&definition, &own_key) };
        let captured = saved.map(|saved| saved.capture.unwrap_or_else(behind));
        let input = Input::new(key, namespace.clone(), None);
        Ok(Table {
            selection: selection.clone(),
            definition,
            own_key,
            mode,
            input,
            captured,
            stale: None,
        })
    }

    fn new_key(&self, namespace: &str, old: &[String], new: &[String]) -> Error {
        let (old, new) = (old.join(", "), new.join(", "));
        Error::data(format!("its key has changed from ({old}) to ({new})")).fix(format!(
            "copy it again by the new key, with `skipprd reload -p {} --namespace {}`",
            shell_word(&self.context.pipeline_name),
            shell_word(namespace)
        ))
    }

    /// Puts the table's state into the next commit.
    pub fn save(&mut self, index: usize) -> Result<()> {
        let Table { definition, captured, input, .. } = &self.tables[index];
        let origin = Origin { table: Some(definition.name.join(".")), ..self.origin.clone() };
        let progress =
            Progress { origin: Some(origin), capture: captured.clone(), ..Progress::default() };
        self.outlet.save(&input.name, &progress)
    }

    /// Notes of the tables that the stream will go on without that they must be copied again.
    pub fn leave_behind(&mut self, is_left: impl Fn(&str) -> bool) -> Result<()> {
        let prefix = self.source.tables.key("");
        let mut left = BTreeMap::new();
        for (key, checkpoint) in self.outlet.checkpoints.iter() {
            if key.strip_prefix(&prefix).is_some_and(&is_left) {
                left.insert(key.clone(), checkpoint.read::<Progress>()?);
            }
        }
        for (key, mut progress) in left {
            progress.capture.iter_mut().for_each(|captured| captured.is_behind = true);
            self.outlet.save(&key, &progress)?;
        }
        Ok(())
    }

    /// A failure that is the table's own stops it, and the others start over without it.
    pub fn blame(&self, index: usize, error: Error) -> Error {
        let table = &self.tables[index];
        match error.kind {
            _ if error.is_conflict() => self.restart_for(index),
            ErrorKind::Config | ErrorKind::Data => {
                self.source
                    .setbacks()
                    .insert(table.namespace().into(), Setback::Stopped(error, Instant::now()));
                Error::conflict()
            }
            _ => table.selection.blame(error),
        }
    }

    /// For a table that has been altered under the scan.
    pub fn restart_for(&self, index: usize) -> Error {
        let (mut setbacks, namespace) = (self.source.setbacks(), self.tables[index].namespace());
        let setback = match setbacks.get(namespace) {
            Some(Setback::Restarts(MAX_RESTARTS..)) => Setback::Stopped(
                Error::new(
                    ErrorKind::Retry,
                    "it is altered or truncated faster than it can be copied",
                )
                .fix("sync again once that has ended"),
                Instant::now(),
            ),
            Some(Setback::Restarts(count)) => Setback::Restarts(count + 1),
            _ => Setback::Restarts(1),
        };
        setbacks.insert(namespace.into(), setback);
        Error::conflict()
    }

    /// A snapshot does not hide a truncate or a rewrite that has come after it. So a table's
    /// definition must be the same after a copy as before the snapshot, even if the copy has failed.
    pub fn confirm_copy(&mut self, index: usize, copied: Result<()>) -> Result<()> {
        self.outlet.check()?;
        let table = &self.tables[index];
        let found = define(&mut *self.session, std::slice::from_ref(&table.selection))?.remove(0);
        if !found.is_ok_and(|now| now.signature == table.definition.signature) {
            return Err(self.restart_for(index));
        }
        copied.map_err(|error| self.blame(index, error))?;
        self.source.setbacks().remove(table.namespace());
        Ok(())
    }
}
