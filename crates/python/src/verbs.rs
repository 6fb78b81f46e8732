//! What a job does on its thread.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, SyncSender};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use serde::Deserialize;
use serde_json::json;
use skippr_cli::{Page, PageConfig};
use skippr_columnar::arrow::{self, conform};
use skippr_config::Config;
use skippr_connector::{Batches, Stop};
use skippr_engine::{
    Check, CompactOptions, Dataset, Event, LetterChoice, ReloadOptions, ReloadScope, Reporter,
    Rows, Severity, SyncOptions, VerifyOptions,
};
use skippr_error::{Error, Result};
use skippr_project::{Answer, Load, LoadRequest, Project, Queries, RenameRequest, catalog};
use skippr_schema::Schema;
use skippr_wal::TableId;

use crate::dead_letters::Action;
use crate::handed::{Portion, PythonSource};
use crate::position::{self, KnownPositions, PositionMove};

#[derive(Deserialize)]
pub struct Request {
    text: String,
    path: PathBuf,
    flags: Vec<String>,
    data_dir: Option<PathBuf>,
    pipeline: String,
    verb: Verb,
}

#[derive(Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
enum Verb {
    Doctor {
        offline: bool,
    },
    Discover,
    Status {
        offline: bool,
    },
    Runs {
        limit: Option<usize>,
    },
    Ui {
        addr: Option<String>,
    },
    Reset {
        offline: bool,
    },
    Sync {
        once: bool,
        accept_new_sink: bool,
        append_anyway: bool,
        accept_new_hash_key: bool,
        allow_shrink: bool,
        allow_rewrite: bool,
        fail_on: Vec<FailOn>,
        worker: Option<(u32, u32)>,
    },
    Write {
        namespace: Option<String>,
        is_uniform: bool,
        append_anyway: bool,
        allow_shrink: bool,
        /// Set if the write has a checkpoint.
        known_positions: Option<KnownPositions>,
    },
    Checkpoint {
        namespace: Option<String>,
    },
    Load {
        request: LoadRequest,
        limit: u64,
        /// Set if Python hands the data over.
        is_uniform: Option<bool>,
    },
    Rows {
        namespace: Option<String>,
        dead_letters: bool,
    },
    Query {
        sql: String,
    },
    Rename(RenameRequest),
    Reload {
        namespace: Option<String>,
        input: Option<String>,
        drop_missing: bool,
        allow_rewrite: bool,
    },
    Verify {
        namespace: Option<String>,
        repair: bool,
    },
    Compact {
        namespace: Option<String>,
    },
    DeadLetters {
        choice: LetterChoice,
        #[serde(flatten)]
        action: Action,
    },
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum FailOn {
    DeadLetters,
    Siblings,
}

pub enum Message {
    /// As JSON.
    Event(String),
    Failure(Error),
    /// A slot, and the position that the log has for it, as JSON.
    Position(String, Option<String>),
    Schema(SchemaRef),
    /// Takes up its permit for as long as it waits.
    Batch(RecordBatch),
}

pub struct Worker {
    pub messages: Sender<Message>,
    /// Bounds the batches that wait for Python.
    pub permits: SyncSender<()>,
    pub stop: Stop,
}

impl Worker {
    pub fn run(&self, request: Request, portions: Receiver<Portion>) -> Result<()> {
        let Request { text, path, flags, data_dir, pipeline: name, verb } = request;
        let overrides = skippr_cli::overrides(&flags);
        let project = overrides.clone().and_then(|mut overrides| {
            overrides.data_dir = data_dir.or(overrides.data_dir);
            match verb {
                Verb::Discover => overrides.refuse_clustered("discover")?,
                Verb::Write { .. } => overrides.refuse_clustered("write")?,
                Verb::DeadLetters { action: Action::Export { .. }, .. } => {}
                Verb::DeadLetters { .. } => overrides.refuse_clustered("deadletters")?,
                Verb::Sync { worker, .. } => {
                    overrides = overrides.for_worker(
                        worker.map(|(index, count)| skippr_wal::Worker { index, count }),
                    )?
                }
                _ => {}
            }
            // The page shows one pipeline's mistake, and the other pipelines all the same.
            let parse = if matches!(verb, Verb::Ui { .. }) {
                Config::parse_unchecked
            } else {
                Config::parse
            };
            Project::new(parse(&text, &path, catalog())?, &overrides)
                .map(|project| project.stopped_by(&self.stop))
        });
        let reporter = Reporter::new(&name, |reporter, event| {
            if matches!(event, Event::Metrics(_)) {
                return;
            }
            self.send(Message::Event(reporter.to_json(event).to_string()));
            if let Event::SyncError(error) | Event::DiscoverError(error) = event {
                self.send(Message::Failure(error.clone()));
            }
        });
        let stop = self.stop.clone();
        match verb {
            Verb::Doctor { offline } => {
                let checks = project.map_or_else(
                    |error| vec![Check::of("config", Err(error))],
                    |project| project.doctor(&name, offline),
                );
                let ok = checks.iter().all(|check| check.severity != Severity::Error);
                self.send(Message::Event(json!({"ok": ok, "checks": checks}).to_string()));
            }
            Verb::Discover => {
                skippr_engine::discover(&project?.pipeline(&name)?, &reporter, &stop);
            }
            Verb::Sync {
                once,
                accept_new_sink,
                append_anyway,
                accept_new_hash_key,
                allow_shrink,
                allow_rewrite,
                fail_on,
                ..
            } => {
                let [fail_on_dead_letters, fail_on_siblings] =
                    [FailOn::DeadLetters, FailOn::Siblings]
                        .map(|condition| fail_on.contains(&condition));
                let options = SyncOptions {
                    once,
                    accept_new_sink,
                    append_anyway,
                    accept_new_hash_key,
                    allow_shrink,
                    allow_rewrite,
                    fail_on_dead_letters,
                    fail_on_siblings,
                    stop,
                    ..SyncOptions::default()
                };
                skippr_engine::sync(&project?.pipeline(&name)?, &options, &reporter);
            }
            Verb::Write { namespace, is_uniform, append_anyway, allow_shrink, known_positions } => {
                let mut pipeline = project?.pipeline(&name)?;
                if namespace.is_none() {
                    pipeline.recall_first_name(&pipeline.storage.state()?);
                }
                let namespace = namespace.unwrap_or_else(|| pipeline.default_namespace().into());
                let position =
                    known_positions.map(|known| PositionMove::new(known, self.messages.clone()));
                pipeline.source = PythonSource::new(portions, namespace, is_uniform, position);
                skippr_engine::sync(
                    &pipeline,
                    &SyncOptions {
                        once: true,
                        append_anyway,
                        allow_shrink,
                        stop,
                        ..Default::default()
                    },
                    &reporter,
                );
            }
            Verb::Checkpoint { namespace } => {
                self.send(position::read(&project?.pipeline(&name)?, namespace.as_deref())?);
            }
            Verb::Load { request, limit, is_uniform } => {
                let is_preview = request.destination.is_none();
                let mut load = Load::new(request, &path, &overrides?, &stop)?;
                if let Some(is_uniform) = is_uniform {
                    let table = load.table().into();
                    load.read_from(PythonSource::new(portions, table, is_uniform, None));
                }
                let outcome = match is_preview {
                    true => skippr_cli::preview_as_json(&load.preview(limit, &reporter)?)?,
                    false => json!(load.run(&reporter)?),
                };
                self.send(Message::Event(outcome.to_string()));
            }
            Verb::Rows { namespace, dead_letters } => {
                let pipeline = project?.pipeline(&name)?;
                self.rows(
                    &Dataset::open(&pipeline)?,
                    namespace.as_deref(),
                    dead_letters,
                    &reporter,
                )?;
            }
            Verb::Status { offline } => {
                let status = skippr_cli::Status::of(&project?, &name, offline)?;
                self.send(Message::Event(status.as_json().to_string()));
            }
            Verb::Runs { limit } => {
                let report = skippr_cli::runs_report(&project?, &name, limit)?;
                self.send(Message::Event(report.to_string()));
            }
            Verb::Ui { addr } => {
                let page = Page::serve(addr.as_deref(), PageConfig::of(project?))?;
                self.send(Message::Event(json!({"url": page.url}).to_string()));
                page.serve_until(&stop);
            }
            Verb::Reset { offline } => {
                let notes = project?.reset(&name, offline)?;
                let outcome = json!({"ok": true, "pipeline": name, "notes": notes});
                self.send(Message::Event(outcome.to_string()));
            }
            Verb::Rename(request) => {
                self.send(Message::Event(json!(project?.rename(&request)?).to_string()));
            }
            Verb::Reload { namespace, input, drop_missing, allow_rewrite } => {
                let scope = ReloadScope::new(namespace.as_deref(), input.as_deref())?;
                let sync = SyncOptions { allow_rewrite, stop, ..SyncOptions::default() };
                let (pipeline, options) =
                    (project?.pipeline(&name)?, ReloadOptions { scope, drop_missing, sync });
                let summary = skippr_engine::reload(&pipeline, &options, &reporter, &|_| Ok(true))?;
                self.send(Message::Event(json!(summary).to_string()));
            }
            Verb::Verify { namespace, repair } => {
                let sync = SyncOptions { stop, ..SyncOptions::default() };
                let (pipeline, options) =
                    (project?.pipeline(&name)?, VerifyOptions { namespace, repair, sync });
                let report = skippr_engine::verify(&pipeline, &options, &reporter, &|_| Ok(true))?;
                self.send(Message::Event(json!(report).to_string()));
            }
            Verb::Compact { namespace } => {
                let (pipeline, options) =
                    (project?.pipeline(&name)?, CompactOptions { namespace, stop });
                let report = skippr_engine::compact(&pipeline, &options, &reporter)?;
                self.send(Message::Event(json!(report).to_string()));
                if let Some(error) = report.tables.into_iter().find_map(|table| table.outcome.err())
                {
                    return Err(error);
                }
            }
            Verb::DeadLetters { choice, action } => {
                let outcome = action.run(choice, &project?.pipeline(&name)?, &reporter, stop)?;
                self.send(Message::Event(outcome.to_string()));
            }
            Verb::Query { sql } => {
                let project = project?;
                let mut queries = Queries::new(&project)?;
                let Answer { schema, batches, .. } = queries.run(&sql, &reporter)?;
                self.stream(schema, batches)?;
            }
        }
        Ok(())
    }

    pub fn send(&self, message: Message) {
        let _ = self.messages.send(message);
    }

    fn rows(
        &self,
        dataset: &Dataset,
        namespace: Option<&str>,
        dead_letters: bool,
        reporter: &Reporter,
    ) -> Result<()> {
        let Rows { schema, batches, .. } = match (namespace, &dataset.namespaces()[..]) {
            _ if dead_letters => dataset.dead_letters(namespace, reporter)?,
            (Some(name), _) | (None, &[name]) => {
                dataset.rows(&TableId::Rows(name.into()), reporter)?
            }
            (None, []) => {
                return self
                    .stream(arrow::schema(&Schema::default()), Box::new(std::iter::empty()));
            }
            (None, all) => {
                return Err(Error::data(format!(
                    "pipeline \"{}\" has several namespaces",
                    reporter.pipeline()
                ))
                .fix(format!("choose one with namespace=: {}", all.join(", "))));
            }
        };
        let columns = arrow::schema(schema);
        let conformed = |batch: Result<RecordBatch>| {
            conform(&batch?, &columns)
                .map_err(|cause| Error::state("cannot read the rows").cause(cause))
        };
        self.stream(columns.clone(), Box::new(batches.map(conformed)))
    }

    fn stream(&self, schema: SchemaRef, batches: Batches) -> Result<()> {
        self.send(Message::Schema(schema));
        for batch in
            batches.take_while(|_| self.permits.send(()).is_ok() && !self.stop.is_requested())
        {
            self.send(Message::Batch(batch?));
        }
        Ok(())
    }
}
