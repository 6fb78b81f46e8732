//! The data behind the page, as JSON. A poll reads the state; sinks are asked only once that has changed.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_schema::FieldRef;
use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use skippr_columnar::arrow::{self, conform};
use skippr_engine::{Dataset, LetterCause, Reporter, Rows, UnfinishedRuns};
use skippr_error::{Error, Result};
use skippr_project::Project;
use skippr_wal::{State, TableId, TableQueue};

use super::cache::{Answer, Cache, Cached, Question};
use super::config::{Edition, PageConfig};
use crate::rows::{texts, unprintable};
use crate::runs::Run;
use crate::state::notes_on;
use crate::status::{SinkFindings, SourceFindings, Status};

/// How long a request waits for new answers, before it makes do with those that it has.
const PATIENCE: Duration = Duration::from_millis(1_500);
const LOCAL_STATE_REST: Duration = Duration::from_secs(1);
/// Each look at a state in a bucket is some dozens of requests.
const REMOTE_STATE_REST: Duration = Duration::from_secs(10);
const SINK_REST: Duration = Duration::from_secs(10);
const SOURCE_REST: Duration = Duration::from_secs(60);
const PREVIEW_ROWS: usize = 10;
const CELL_CHARS: usize = 200;

type Snapshot = Arc<(State, UnfinishedRuns)>;

pub struct Views {
    config: PageConfig,
    states: Cache<Result<Snapshot>>,
    /// Where each pipeline reads from, if its part of the config is sound.
    setups: Cache<Result<String>>,
    sources: Cache<SourceFindings>,
    sinks: Cache<SinkFindings>,
    letters: Cache<Result<Vec<LetterCause>>>,
    previews: Cache<Result<Value>>,
}

/// One request's view of one pipeline.
struct Subject {
    edition: Edition,
    name: String,
    is_urgent: bool,
    deadline: Instant,
}

impl Cached for SourceFindings {
    fn is_failure(&self) -> bool {
        !self.problems.is_empty()
    }
}

impl Cached for SinkFindings {
    fn is_failure(&self) -> bool {
        !self.problems.is_empty() || !self.has_all_counts()
    }
}

impl Subject {
    fn question(&self, version: Option<u64>, rest: Duration) -> Question<'_> {
        Question {
            key: &self.name,
            version,
            rest,
            is_urgent: self.is_urgent,
            deadline: self.deadline,
        }
    }

    /// Changes with the config, and whenever one of the chosen tables is given a load. With
    /// `counts_wal`, so it does with rows that are only committed.
    fn version(
        &self,
        state: &State,
        counts_wal: bool,
        is_chosen: impl Fn(&TableId) -> bool,
    ) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (self.edition.number, &state.id).hash(&mut hasher);
        for (_, queue) in state.queues().filter(|(id, _)| is_chosen(&id.table)) {
            let waiting = counts_wal.then(|| queue.segments.last().map(|segment| &segment.name));
            (queue.finished_loads, queue.delivered_rows, waiting).hash(&mut hasher);
        }
        Some(hasher.finish())
    }

    /// Puts a question about this pipeline, which `ask` answers on another thread if that is due.
    fn get<T: Cached>(
        &self,
        cache: &Cache<T>,
        question: Question,
        ask: impl FnOnce(&Project, &str) -> T + Send + 'static,
    ) -> Option<Arc<Answer<T>>> {
        let (project, name) = (self.edition.project.clone(), self.name.clone());
        cache.get(question, move || ask(&project, &name))
    }
}

impl Views {
    pub fn new(config: PageConfig) -> Self {
        let (states, setups, sources, sinks, letters, previews) = Default::default();
        Self { config, states, setups, sources, sinks, letters, previews }
    }

    /// It fails for a name that the config lacks, so no request can fill the caches with others.
    fn subject(&self, name: &str, is_urgent: bool) -> Result<Subject> {
        let edition = self.config.latest();
        if !edition.project.config.pipeline_names().contains(&name) {
            return Err(Error::config(format!("there is no pipeline \"{name}\"")));
        }
        Ok(Subject { edition, name: name.into(), is_urgent, deadline: Instant::now() + PATIENCE })
    }

    /// The state alone. The error is what to show in its place.
    fn status(&self, subject: &Subject) -> Result<Status, Value> {
        let (project, name) = (&subject.edition.project, &subject.name);
        let rest = if project.has_remote_state() { REMOTE_STATE_REST } else { LOCAL_STATE_REST };
        let state = subject.get(&self.states, subject.question(None, rest), |project, name| {
            project.storage(name)?.state_and_runs().map(Arc::new)
        });
        match state.as_ref().map(|answer| &*answer.value) {
            Some(Ok(state)) => {
                Ok(Status::of_state(project, name, state.clone(), "it is being counted"))
            }
            Some(Err(error)) => {
                Err(json!({"pipeline": name, "health": "unreadable", "problem": problem(error)}))
            }
            None => Err(json!({"pipeline": name, "health": "loading"})),
        }
    }

    pub fn overview(&self) -> Value {
        let (edition, deadline) = (self.config.latest(), Instant::now() + PATIENCE);
        let config = &edition.project.config;
        let summary = |name: &str| {
            let subject =
                Subject { edition: edition.clone(), name: name.into(), is_urgent: false, deadline };
            self.status(&subject).map_or_else(
                |lack| lack,
                |status| {
                    let state = &status.snapshot.0;
                    json!({
                        "pipeline": name,
                        "health": status.health(),
                        "last_success_at": state.history.last_success,
                        "dead_letters": state.dead_letter_count(),
                        "pulse": status.pulse(),
                    })
                },
            )
        };
        json!({
            "now": Utc::now(),
            "config": config.path().display().to_string(),
            "problem": edition.problem.as_ref().map(problem),
            "pipelines": Value::from_iter(config.pipeline_names().into_iter().map(summary)),
        })
    }

    pub fn pipeline(&self, name: &str, is_urgent: bool) -> Result<Value> {
        let subject = self.subject(name, is_urgent)?;
        let mut status = match self.status(&subject) {
            Ok(status) => status,
            Err(lack) => return Ok(lack),
        };
        let snapshot = status.snapshot.clone();
        let (state, unfinished) = &*snapshot;
        let question = subject.question(Some(subject.edition.number), Duration::ZERO);
        let setup = subject.get(&self.setups, question, |project, name| {
            project.pipeline(name).map(|pipeline| pipeline.source.describe())
        });
        let setup = setup.as_ref().map(|answer| &*answer.value);
        let letters_problem = self.add_letters(&subject, &mut status);
        let counted_at = self.add_findings(&subject, &mut status);
        let mut report = status.as_json();
        for (key, value) in [
            ("source", json!(setup.and_then(|setup| setup.as_ref().ok()))),
            ("problem", json!(setup.and_then(|setup| setup.as_ref().err().map(problem)))),
            ("pulse", json!(status.pulse())),
            ("counted_at", json!(counted_at)),
            ("causes", json!(status.letters)),
            ("causes_problem", json!(letters_problem)),
            ("runs", Run::all(&state.history, unfinished).map(|run| run.as_json()).collect()),
            ("timeline", json!(state.history.timeline)),
            ("schema_changes", json!(state.history.schema_changes)),
        ] {
            report[key] = value;
        }
        Ok(report)
    }

    /// Returns when the sinks' rows were counted.
    fn add_findings(&self, subject: &Subject, status: &mut Status) -> Option<DateTime<Utc>> {
        let (state, runs) = &*status.snapshot;
        // A sync that is running tells its lag itself.
        if state.followed_server.is_some() && runs.running.is_empty() {
            let (snapshot, question) =
                (status.snapshot.clone(), subject.question(None, SOURCE_REST));
            let found = subject.get(&self.sources, question, move |project, name| {
                SourceFindings::ask(name, &project.pipeline(name).map(Arc::new), &snapshot.0)
            });
            status.source = found.map(|found| found.value.clone()).unwrap_or_default();
        }
        if !status.has_sink || state.namespaces.is_empty() {
            return None;
        }
        let (snapshot, version) =
            (status.snapshot.clone(), subject.version(state, false, |_| true));
        let found = subject.get(
            &self.sinks,
            subject.question(version, SINK_REST),
            move |project, name| {
                SinkFindings::ask(name, &project.pipeline(name).map(Arc::new), &snapshot.0)
            },
        )?;
        status.sink = found.value.clone();
        Some(found.at)
    }

    /// Returns why the letters cannot be read, if so.
    fn add_letters(&self, subject: &Subject, status: &mut Status) -> Option<Value> {
        if status.letters.is_some() {
            return None;
        }
        let state = &status.snapshot.0;
        let version = subject.version(state, true, |table| !matches!(table, TableId::Rows(_)));
        let question = subject.question(version, rest_for(&state.dead_letters));
        let found = subject.get(&self.letters, question, |project, name| {
            skippr_engine::letter_causes(&Arc::new(project.pipeline(name)?))
        })?;
        status.letters = Result::as_ref(&found.value).ok().cloned();
        Result::as_ref(&found.value).err().map(problem)
    }

    /// One table's fields and its first rows.
    pub fn rows(&self, name: &str, namespace: &str, is_urgent: bool) -> Result<Value> {
        let subject = self.subject(name, is_urgent)?;
        let snapshot = match self.status(&subject) {
            Ok(status) => status.snapshot,
            Err(lack) => return Ok(lack),
        };
        let saved = snapshot.0.namespaces.get(namespace);
        let saved =
            saved.ok_or_else(|| Error::config(format!("no row of \"{namespace}\" has landed")))?;
        let mut fields = Vec::new();
        saved.schema.visit(|path, field| {
            fields
                .push(json!({"path": path, "type": field.ty.to_string(), "notes": notes_on(field)}))
        });
        let (table, key) = (TableId::Rows(namespace.into()), json!([name, namespace]).to_string());
        let version = subject.version(&snapshot.0, true, |other| *other == table);
        let question = Question { key: &key, ..subject.question(version, rest_for(&saved.rows)) };
        let found = subject
            .get(&self.previews, question, move |project, name| preview(project, name, &table));
        let found = found.as_ref().map(|answer| Result::as_ref(&answer.value));
        Ok(json!({
            "namespace": namespace,
            "fields": fields,
            "preview": found.and_then(Result::ok),
            "problem": found.and_then(Result::err).map(problem),
        }))
    }
}

/// Rows that are all in the WAL cost no sink anything.
fn rest_for(queue: &TableQueue) -> Duration {
    if queue.has_reached_a_sink() { SINK_REST } else { LOCAL_STATE_REST }
}

fn preview(project: &Project, name: &str, table: &TableId) -> Result<Value> {
    let (pipeline, silent) = (project.pipeline(name)?, Reporter::new(name, |_, _| {}));
    let read = || {
        let dataset = Dataset::open(&pipeline)?.limited_to(PREVIEW_ROWS as u64);
        let Rows { schema, mut batches, .. } = dataset.rows(table, &silent)?;
        let (columns, mut rows) = (arrow::schema(schema), Vec::new());
        while rows.len() < PREVIEW_ROWS
            && let Some(batch) = batches.next().transpose()?
        {
            let wanted = batch.slice(0, batch.num_rows().min(PREVIEW_ROWS - rows.len()));
            rows.extend(texts(&conform(&wanted, &columns).map_err(unprintable)?)?);
        }
        for cell in rows.iter_mut().flatten().flatten() {
            if let Some((end, _)) = cell.char_indices().nth(CELL_CHARS) {
                cell.replace_range(end.., "…");
            }
        }
        let column = |field: &FieldRef| json!({"name": field.name(), "is_number": field.data_type().is_numeric()});
        Ok(json!({"columns": Value::from_iter(columns.fields().iter().map(column)), "rows": rows}))
    };
    read().map_err(|error| pipeline.redact(error))
}

pub fn problem(error: &Error) -> Value {
    json!({"message": error.summary(), "fix": error.fix})
}
