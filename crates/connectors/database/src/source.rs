//! A database's tables and queries as a source. If one fails, the others are still read.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use skippr_connector::adapters::table_scans::{self, Findings};
use skippr_connector::{
    Capabilities, Lifetime, LogView, ReadContext, Source, SourceReader, Splitting, WriteMode,
};
use skippr_decode::ReadOptions;
use skippr_error::Result;
use skippr_wal::Checkpoints;

use crate::capture::Subscriber;
use crate::feedback::SinkSchema;
use crate::listing::{ListedTable, Resolution, list_tables};
use crate::pass::Pass;
use crate::provenance::{self, Provenance, Provenances};
use crate::scan::TableQuery;
use crate::selection::{ConfiguredTables, Relation, Selection};
use crate::session::{CheckpointedTable, Session};
use crate::sharing::worker_among_others;
use crate::table_sync::{self, PassSettings};
use crate::{Reader, Reading, Server, statement};

pub struct DatabaseSource {
    pub(crate) server: Arc<dyn Server>,
    /// The prefix of each checkpoint's key.
    scheme: &'static str,
    wanted: ConfiguredTables,
    recalled: Mutex<Recollection>,
    sink_schema: OnceLock<SinkSchema>,
    snapshot: bool,
    accepted: Vec<String>,
    /// For a server that has a log, which the pipeline may have followed earlier.
    pub(crate) subscriber: Option<Subscriber>,
}

/// What is known since the last [`Source::recall`].
#[derive(Default)]
struct Recollection {
    checkpoints: Checkpoints,
    saved: Provenances,
    /// The server's tables. All steps of a pass go by one listing.
    listed: Option<Vec<ListedTable>>,
    tables: Vec<Selection>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DatabaseSource {
    pub fn of(
        server: Arc<dyn Server>,
        kind: statement::DatabaseKind,
        reading: Reading,
        place: &str,
    ) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Self::new(server, kind, reading, place)?))
    }

    pub(crate) fn new(
        server: Arc<dyn Server>,
        kind: statement::DatabaseKind,
        reading: Reading,
        place: &str,
    ) -> Result<Self> {
        let (snapshot, accepted) =
            (reading.snapshot.unwrap_or(false), reading.accept_changes.clone());
        let wanted = ConfiguredTables::new(reading, kind, place)?;
        let tables = wanted.remembered(&Provenances::new());
        Ok(Self {
            server,
            scheme: kind.scheme(),
            recalled: Mutex::new(Recollection { tables, ..Recollection::default() }),
            wanted,
            snapshot,
            accepted,
            subscriber: None,
            sink_schema: OnceLock::new(),
        })
    }

    /// The key of a namespace's checkpoint.
    pub(crate) fn key(&self, namespace: &str) -> String {
        format!("{}://{namespace}", self.scheme)
    }

    /// The tables and queries as they are now. With patterns that takes one query, and else none.
    /// A table keeps the namespace that it has been given since the last [`Source::recall`].
    pub(crate) fn resolve(&self, reader: &mut dyn Reader) -> Result<Resolution> {
        let needs_listing = self.has_patterns() || self.sink_schema.get().is_some();
        let listed = if needs_listing { list_tables(reader)? } else { Vec::new() };
        let recalled = &mut *lock(&self.recalled);
        let resolution = self.choose(&recalled.saved, &listed);
        for selection in &resolution.tables {
            if let Selection { is_matched: true, clash: None, relation, namespace, .. } = selection
                && let Relation::Table(parts) = relation
            {
                let given = || Provenance::of_table(parts.join("."));
                recalled.saved.entry(namespace.clone()).or_insert_with(given);
            }
        }
        (recalled.listed, recalled.tables) = (Some(listed), resolution.tables.clone());
        Ok(resolution)
    }

    /// As [`DatabaseSource::resolve`], by the listing that this pass has made, if any.
    fn resolve_once(&self, reader: &mut dyn Reader) -> Result<Resolution> {
        let mut recalled = lock(&self.recalled);
        let Some(listed) = &recalled.listed else {
            drop(recalled);
            return self.resolve(reader);
        };
        let resolution = self.choose(&recalled.saved, listed);
        recalled.tables.clone_from(&resolution.tables);
        Ok(resolution)
    }

    fn choose(&self, saved: &Provenances, listed: &[ListedTable]) -> Resolution {
        let mut resolution = self.wanted.resolve(saved, listed);
        if let Some(schema) = self.sink_schema.get() {
            resolution.tables.iter_mut().for_each(|table| schema.guard(table, listed));
        }
        resolution
    }

    pub(crate) fn has_patterns(&self) -> bool {
        !self.wanted.patterns.is_empty()
    }

    fn provenances(&self, checkpoints: &Checkpoints) -> Provenances {
        let prefix = self.key("");
        let read = |(key, checkpoint): (String, skippr_wal::Checkpoint)| {
            Some((key.strip_prefix(&prefix)?.into(), checkpoint.read().ok()?))
        };
        checkpoints.with_prefix(&prefix).filter_map(read).collect()
    }

    fn with_checkpoints(&self, tables: Vec<Selection>) -> Vec<CheckpointedTable> {
        let recalled = lock(&self.recalled);
        let with_checkpoint = |selection: Selection| {
            let checkpoint = recalled.checkpoints.get(&self.key(&selection.namespace));
            (selection, checkpoint)
        };
        tables.into_iter().map(with_checkpoint).collect()
    }

    fn log_in(&self) -> Result<Session> {
        Session::open(&self.server)
    }
}

const CAPABILITIES: Capabilities = Capabilities {
    lifetime: Lifetime::Bounded,
    can_reread: true,
    can_rewind: false,
    splitting: Splitting::KeepsOrder,
    has_named_inputs: false,
    declares_tables: true,
    is_consistent: true,
    has_changes: false,
    has_tombstones: false,
};

impl Source for DatabaseSource {
    fn describe(&self) -> String {
        self.server.describe()
    }

    fn read_options(&self) -> &ReadOptions {
        static USUAL: LazyLock<ReadOptions> = LazyLock::new(ReadOptions::default);
        &USUAL
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn recall(&self, checkpoints: &Checkpoints) -> Result<()> {
        let saved = self.provenances(checkpoints);
        let tables = self.wanted.remembered(&saved);
        if !self.has_patterns() {
            self.wanted.check_names(&tables)?;
        }
        *lock(&self.recalled) =
            Recollection { checkpoints: checkpoints.clone(), saved, listed: None, tables };
        Ok(())
    }

    fn covers(&self, namespace: &str) -> bool {
        let recalled = lock(&self.recalled);
        recalled.tables.iter().any(|selection| selection.namespace == namespace)
            || (recalled.listed.is_none() && self.wanted.may_match(namespace))
    }

    fn repeats_all_rows(&self, namespace: &str) -> bool {
        let recalled = lock(&self.recalled);
        let progress = recalled.checkpoints.get(&self.key(namespace)).map(|saved| saved.read());
        matches!(progress, Some(Ok(crate::progress::Progress { cursor: None, .. })))
    }

    fn input_of(&self, namespace: &str, checkpoints: &Checkpoints) -> Option<String> {
        provenance::input_of(&checkpoints.get(&self.key(namespace))?)
    }

    fn may_have_made(&self, checkpoints: &Checkpoints) -> Result<bool> {
        let mut tables = self.wanted.remembered(&self.provenances(checkpoints));
        tables.retain(|selection| selection.is_matched);
        tables.extend(lock(&self.recalled).tables.iter().cloned());
        let found = tables.iter().find_map(|table| checkpoints.get(&self.key(&table.namespace)));
        found.map_or(Ok(false), |found| provenance::may_be_from(&found, &*self.server))
    }

    fn database(&self) -> Result<Option<String>> {
        self.server.running_database()
    }

    fn avoid(&self, schema: &str, moved: &[String]) {
        self.sink_schema.get_or_init(|| SinkSchema { name: schema.into(), moved: moved.to_vec() });
        lock(&self.recalled).listed = None;
    }

    fn release(&self, checkpoints: &Checkpoints) -> Result<Vec<String>> {
        self.subscriber
            .as_ref()
            .map_or(Ok(Vec::new()), |subscriber| subscriber.release(checkpoints))
    }

    fn check(&self) -> Result<String> {
        self.log_in().map(|_| format!("can log in to {}", self.describe()))
    }

    fn check_each(&self, mode_of: &dyn Fn(&str) -> WriteMode) -> Vec<Result<String>> {
        let resolved = self
            .log_in()
            .and_then(|mut session| Ok((self.resolve_once(session.reader()?)?, session)));
        let (Resolution { tables, unmatched, .. }, mut session) = match resolved {
            Ok(resolved) => resolved,
            Err(error) => return vec![Err(error)],
        };
        let mut findings: Vec<_> = unmatched.into_iter().map(|(_, error)| Err(error)).collect();
        let mut readable = Vec::new();
        for recalled @ (selection, _) in &self.with_checkpoints(tables) {
            match table_sync::check(
                &mut session,
                recalled,
                &mode_of(&selection.namespace),
                &self.accepted,
            ) {
                Ok(()) => readable.push(selection.namespace.clone()),
                Err(error) => findings.push(Err(selection.blame(error))),
            }
        }
        if !readable.is_empty() {
            findings.insert(
                0,
                Ok(format!("can read {} from {}", readable.join(", "), self.describe())),
            );
        }
        findings
    }

    fn primary_keys(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, Vec<String>)>> {
        let (mut session, mut keys) = (None, Vec::new());
        let tables = match self.has_patterns() {
            true => self.resolve_once(session.insert(self.log_in()?).reader()?)?.tables,
            false => lock(&self.recalled).tables.clone(),
        };
        for selection in tables {
            let mut key = Vec::new();
            if is_wanted(&selection.namespace) {
                let reader = match &mut session {
                    Some(session) => session,
                    none => none.insert(self.log_in()?),
                }
                .reader()?;
                // What is wrong with this table is reported when it is read.
                key = TableQuery::new(&Selection { cursor: None, ..selection.clone() }, reader)
                    .and_then(|scan| scan.primary_key(reader))
                    .unwrap_or_default();
            }
            keys.push((selection.namespace, key));
        }
        Ok(keys)
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let (mut session, checkpoints) = (self.log_in()?, log.state().checkpoints.clone());
        if worker_among_others(context).is_some() {
            // Another worker may have given a table its namespace since the recall.
            lock(&self.recalled).saved = self.provenances(&checkpoints);
        }
        let Resolution { tables, unmatched, mut warnings } =
            self.resolve_once(session.reader()?)?;
        if let Some(subscriber) = &self.subscriber {
            warnings.extend(subscriber.neglect(&checkpoints));
        }
        let settings = PassSettings { context: context.clone(), accepted: self.accepted.clone() };
        let key_of = |namespace: &str| self.key(namespace);
        let scans =
            Pass::new(settings, session, tables, self.snapshot, key_of, &checkpoints).scans();
        let is_told = context.is_first_worker() && context.reread.is_none();
        let findings = if is_told { Findings { warnings, unmatched } } else { Findings::default() };
        table_scans::reader_with(findings, scans, CAPABILITIES, context, log)
    }
}
