//! A database whose log is followed, as a source.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use skippr_connector::{
    Capabilities, Lifetime, LogStanding, LogView, ReadContext, ReadMode, Source, SourceReader,
    WriteMode,
};
use skippr_decode::ReadOptions;
use skippr_error::{Error, Result};
use skippr_wal::Checkpoints;

use super::checkpoints::LogProgress;
use super::reader::CaptureReader;
use super::scan::{Setback, gap_error};
use super::table::{define, no_key};
use super::{CdcMode, ChangeLog, LogSession};
use crate::statement::DatabaseKind;
use crate::{DatabaseSource, Reading, Server};

pub struct CaptureSource {
    /// Names the tables, and reads them where the log plays no part.
    pub(super) tables: Arc<DatabaseSource>,
    pub(super) subscriber: Subscriber,
    pub(super) makes_first_copy: bool,
    recalled: Mutex<Option<LogProgress>>,
    /// By namespace. They outlast a scan that starts over.
    setbacks: Mutex<BTreeMap<String, Setback>>,
}

/// A pipeline's way to a server's log.
#[derive(Clone)]
pub(crate) struct Subscriber {
    log: Arc<dyn ChangeLog>,
    pipeline: String,
}

impl Subscriber {
    pub(super) fn connect(&self, saved: Option<&LogProgress>) -> Result<Box<dyn LogSession>> {
        self.log.connect(&self.pipeline, saved.map(|saved| &saved.subscription))
    }

    pub fn standing(&self, checkpoints: &Checkpoints) -> Result<Option<LogStanding>> {
        let saved = LogProgress::among(checkpoints)?;
        let Some(&LogProgress { position: Some(committed), as_of, .. }) = saved.as_ref() else {
            return Ok(None);
        };
        let (mut session, now) = (self.connect(saved.as_ref())?, now());
        session.await_flush()?;
        let measure = session.measure(committed)?;
        // A running sync moves a slot ahead of `committed`, so only a log that is not kept can tell.
        if measure.retained_bytes.unwrap_or(0) == 0
            && let Some(gap) = session.gap(committed)?
        {
            return Err(gap_error(gap, &self.pipeline));
        }
        Ok(Some(
            measure.standing(committed, if measure.end <= committed { Some(now) } else { as_of }),
        ))
    }

    pub fn release(&self, checkpoints: &Checkpoints) -> Result<Vec<String>> {
        match LogProgress::among(checkpoints)? {
            Some(saved) => self.connect(Some(&saved))?.release(),
            None => Ok(Vec::new()),
        }
    }

    /// For a pipeline that has followed the log, and no longer does.
    pub fn neglect(&self, checkpoints: &Checkpoints) -> Option<String> {
        let bytes = self.standing(checkpoints).ok()??.retained_bytes.filter(|&bytes| bytes > 0)?;
        Some(format!(
            "cdc_mode is off, and the server still keeps its log for this pipeline ({} MB so far); \
             set cdc_mode again, or drop the pipeline's replication slot",
            bytes.div_ceil(1_000_000)
        ))
    }
}

/// In microseconds since 1970.
pub(super) fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

impl CaptureSource {
    /// With [`CdcMode::Snapshot`] the source reads by queries alone.
    pub fn of(
        server: Arc<dyn Server>,
        log: Arc<dyn ChangeLog>,
        cdc_mode: CdcMode,
        kind: DatabaseKind,
        reading: Reading,
        place: &str,
        pipeline: &str,
    ) -> Result<Arc<dyn Source>> {
        let (subscriber, has_queries) =
            (Subscriber { log, pipeline: pipeline.into() }, !reading.queries.is_empty());
        let mut tables = DatabaseSource::new(server, kind, reading, place)?;
        if cdc_mode == CdcMode::Snapshot {
            tables.subscriber = Some(subscriber);
            return Ok(Arc::new(tables));
        }
        if has_queries {
            return Err(Error::config(format!("{place}: cdc_mode cannot follow `queries`"))
                .cause("the log has the changes of tables alone")
                .fix("move them to a source without cdc_mode"));
        }
        Ok(Arc::new(Self {
            tables: Arc::new(tables),
            subscriber,
            makes_first_copy: cdc_mode == CdcMode::SnapshotThenCdc,
            recalled: Mutex::default(),
            setbacks: Mutex::default(),
        }))
    }

    pub(super) fn setbacks(&self) -> MutexGuard<'_, BTreeMap<String, Setback>> {
        self.setbacks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn recalled(&self) -> MutexGuard<'_, Option<LogProgress>> {
        self.recalled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn examine(&self, mode_of: &dyn Fn(&str) -> WriteMode) -> Result<Vec<Result<String>>> {
        let resolution = self.tables.resolve(&mut *self.tables.server.log_in()?)?;
        let saved = self.recalled().clone();
        let mut session = self.subscriber.connect(saved.as_ref())?;
        let mut faults = session.check()?;
        if let Some(position) = saved.and_then(|saved| saved.position).filter(|_| faults.is_empty())
        {
            faults.extend(
                session.gap(position)?.map(|gap| gap_error(gap, &self.subscriber.pipeline)),
            );
        }
        let is_ready = faults.is_empty();
        faults.extend(resolution.unmatched.into_iter().map(|(_, error)| error));
        let mut fit = Vec::new();
        for (table, definition) in
            resolution.tables.iter().zip(define(&mut *session, &resolution.tables)?)
        {
            let mode = mode_of(&table.namespace);
            let is_keyless =
                matches!(&mode, WriteMode::Merge { primary_key, .. } if primary_key.is_empty());
            match definition {
                Ok(_) if is_keyless => faults.push(table.blame(no_key(&table.namespace))),
                Ok(_) => fit.push(table.namespace.as_str()),
                Err(error) => faults.push(table.blame(error)),
            }
        }
        let found = format!("can follow the changes of {} in {}", fit.join(", "), self.describe());
        let found = (is_ready && !fit.is_empty()).then_some(Ok(found));
        let notes = if is_ready { session.warnings()? } else { Vec::new() };
        Ok(found
            .into_iter()
            .chain(notes.into_iter().map(Ok))
            .chain(faults.into_iter().map(Err))
            .collect())
    }
}

impl Source for CaptureSource {
    fn describe(&self) -> String {
        self.tables.describe()
    }

    fn read_options(&self) -> &ReadOptions {
        self.tables.read_options()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            lifetime: Lifetime::Endless,
            has_changes: true,
            ..self.tables.capabilities()
        }
    }

    fn check(&self) -> Result<String> {
        self.tables.check()
    }

    fn check_each(&self, mode_of: &dyn Fn(&str) -> WriteMode) -> Vec<Result<String>> {
        self.examine(mode_of).unwrap_or_else(|error| vec![Err(error)])
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        match context.mode {
            ReadMode::Sample | ReadMode::Audit => self.tables.clone().open(context, log),
            _ => Ok(Box::new(CaptureReader::start(self, context, log)?)),
        }
    }

    fn covers(&self, namespace: &str) -> bool {
        self.tables.covers(namespace)
    }

    fn recall(&self, checkpoints: &Checkpoints) -> Result<()> {
        *self.recalled() = LogProgress::among(checkpoints)?;
        self.tables.recall(checkpoints)
    }

    fn input_of(&self, namespace: &str, checkpoints: &Checkpoints) -> Option<String> {
        self.tables.input_of(namespace, checkpoints)
    }

    fn may_have_made(&self, checkpoints: &Checkpoints) -> Result<bool> {
        self.tables.may_have_made(checkpoints)
    }

    fn primary_keys(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, Vec<String>)>> {
        let mut tables = self.tables.resolve(&mut *self.tables.server.log_in()?)?.tables;
        tables.retain(|table| is_wanted(&table.namespace));
        let saved = self.recalled().clone();
        let definitions = define(&mut *self.subscriber.connect(saved.as_ref())?, &tables)?;
        let keys = definitions.into_iter().map(|found| found.map_or(Vec::new(), |found| found.key));
        Ok(tables.into_iter().map(|table| table.namespace).zip(keys).collect())
    }

    fn database(&self) -> Result<Option<String>> {
        self.tables.database()
    }

    fn avoid(&self, schema: &str, moved: &[String]) {
        self.tables.avoid(schema, moved)
    }

    fn log_standing(&self, checkpoints: &Checkpoints) -> Result<Option<LogStanding>> {
        self.subscriber.standing(checkpoints)
    }

    fn release(&self, checkpoints: &Checkpoints) -> Result<Vec<String>> {
        self.subscriber.release(checkpoints)
    }
}
