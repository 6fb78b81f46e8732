//! The verb `status`.

mod findings;
mod last_run;
mod tables;
mod text;

use std::sync::Arc;

use serde_json::{Value, json};
use skippr_engine::{LetterCause, UnfinishedRuns};
use skippr_error::Result;
use skippr_project::Project;
use skippr_wal::{Pulse, State, TableQueue};

use crate::args::{self, ReportStyle};
use crate::global::Global;
use crate::state::sum;
use crate::terminal;
pub(crate) use findings::{SinkFindings, SourceFindings};
use tables::{Table, with_shares};

/// Its parts are shared, since the page renews each at its own pace.
pub struct Status {
    pub(crate) name: String,
    pub(crate) has_sink: bool,
    pub(crate) snapshot: Arc<(State, UnfinishedRuns)>,
    pub(crate) source: Arc<SourceFindings>,
    pub(crate) sink: Arc<SinkFindings>,
    /// `None` if the dead letters could not be read.
    pub(crate) letters: Option<Vec<LetterCause>>,
}

pub fn run(global: &Global, args: &args::Status) -> Result<()> {
    let project = global.project()?;
    let mut reports = Vec::new();
    for (at, name) in args.choice.all(&project)?.into_iter().enumerate() {
        let status = Status::of(&project, name, args.offline)?;
        match args.output {
            ReportStyle::Json => reports.push(status.as_json()),
            ReportStyle::Text if at == 0 => status.print()?,
            ReportStyle::Text => terminal::line("").and_then(|()| status.print())?,
        }
    }
    match args.output {
        ReportStyle::Json => terminal::line(json!({"pipelines": reports}).to_string()),
        ReportStyle::Text => Ok(()),
    }
}

impl Status {
    /// A source or a sink that cannot be reached is among its problems, and no error.
    pub fn of(project: &Project, name: &str, offline: bool) -> Result<Self> {
        let snapshot = Arc::new(project.storage(name)?.state_and_runs()?);
        let mut status =
            Self::of_state(project, name, snapshot.clone(), "--offline does not ask it");
        let (state, pipeline) = (&snapshot.0, project.pipeline(name).map(Arc::new));
        if !offline {
            status.sink = SinkFindings::ask(name, &pipeline, state).into();
            status.source = SourceFindings::ask(name, &pipeline, state).into();
        }
        if status.letters.is_none() && !(offline && state.dead_letters.has_reached_a_sink()) {
            status.letters = pipeline.and_then(|it| skippr_engine::letter_causes(&it)).ok();
        }
        Ok(status)
    }

    /// What the state alone tells. `why_unknown` stands in for the rows that the sinks hold.
    pub(crate) fn of_state(
        project: &Project,
        name: &str,
        snapshot: Arc<(State, UnfinishedRuns)>,
        why_unknown: &str,
    ) -> Self {
        Self {
            name: name.into(),
            has_sink: project.config.has_sink(name),
            source: Arc::default(),
            sink: SinkFindings::unknown(why_unknown).into(),
            letters: (snapshot.0.dead_letter_count() == 0).then(Vec::new),
            snapshot,
        }
    }

    fn state(&self) -> &State {
        &self.snapshot.0
    }

    /// How the running syncs last said that they stood, taken together. `None` if none is running.
    pub(crate) fn pulse(&self) -> Option<Pulse> {
        let (state, runs) = &*self.snapshot;
        let running = state.history.runs.iter().filter(|it| runs.running.contains(&it.run.open));
        running.map(|record| record.pulse.clone().unwrap_or_default()).reduce(|all, one| Pulse {
            is_failing: all.is_failing || one.is_failing,
            is_streaming: all.is_streaming || one.is_streaming,
            lag_messages: all.lag_messages.into_iter().chain(one.lag_messages).reduce(|a, b| a + b),
            lag_bytes: all.lag_bytes.max(one.lag_bytes),
            lag_seconds: all.lag_seconds.max(one.lag_seconds),
        })
    }

    pub(crate) fn health(&self) -> &'static str {
        let (state, runs) = &*self.snapshot;
        match &state.last_run {
            _ if self.pulse().is_some_and(|pulse| pulse.is_failing) => "failing",
            _ if !runs.interrupted.is_empty() => "interrupted",
            _ if !runs.running.is_empty() => "running",
            Some(run) if run.error.is_some() => "failed",
            Some(_) => "ok",
            None => "new",
        }
    }

    pub fn as_json(&self) -> Value {
        let ((state, runs), tables) = (&*self.snapshot, self.tables());
        let table = |Table { namespace, loaded, last_loaded_at, dead_letters, shares }: &Table| {
            let report = json!({
                "namespace": namespace,
                "table": state.table_of(namespace),
                "loaded_rows": loaded,
                "last_loaded_at": last_loaded_at,
                "dead_letters": dead_letters,
            });
            with_shares(report, shares)
        };
        let counted = if self.has_sink { TableQueue::rows } else { TableQueue::sealed_rows };
        let mut report = json!({
            "pipeline": self.name,
            "health": self.health(),
            "running": !runs.running.is_empty(),
            "last_run": last_run::as_json(state, runs),
            "last_success_at": state.history.last_success,
            "total_rows": sum(state, counted),
            "loaded_rows": tables.iter().map(|table| table.loaded).sum::<u64>(),
            "dead_letters": state.dead_letter_count(),
            "lag_messages": self.pulse().and_then(|pulse| pulse.lag_messages),
            "tables": Value::from_iter(tables.iter().map(table)),
            "sink_problems": self.sink.problems,
        });
        if state.followed_server.is_some() {
            report["log"] = json!(self.source.log);
            report["source_problems"] = json!(self.source.problems);
        }
        with_shares(report, &self.sinks(&tables))
    }
}
