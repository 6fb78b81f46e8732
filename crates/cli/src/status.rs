//! The verb `status`.

use serde_json::{Value, json};
use skippr_engine::{Check, LogLag, UnfinishedRuns};
use skippr_error::Result;
use skippr_project::Project;
use skippr_wal::{State, TableQueue};

use crate::args::{self, Global, ReportStyle};
use crate::last_run;
use crate::state::sum;
use crate::terminal::{self, count};

pub struct Status<'a> {
    name: &'a str,
    state: State,
    runs: UnfinishedRuns,
    rows: u64,
    backlog: u64,
    log: Option<LogLag>,
    source_problems: Vec<Check>,
    sink_problems: Vec<Check>,
}

pub fn run(global: &Global, args: &args::Status) -> Result<()> {
    let project = global.project()?;
    let mut reports = Vec::new();
    for name in args.choice.all(&project)? {
        let status = Status::of(&project, name, args.offline)?;
        match args.output {
            ReportStyle::Json => reports.push(status.as_json()),
            ReportStyle::Text => status.print()?,
        }
    }
    match args.output {
        ReportStyle::Json => terminal::line(json!({"pipelines": reports}).to_string()),
        ReportStyle::Text => Ok(()),
    }
}

impl<'a> Status<'a> {
    /// A source or a sink that cannot be reached is among its problems, and no error.
    pub fn of(project: &Project, name: &'a str, offline: bool) -> Result<Self> {
        let (state, runs) = project.storage(name)?.state_and_runs()?;
        let (rows, backlog) = match project.config.has_sink(name) {
            true => (sum(&state, TableQueue::rows), sum(&state, TableQueue::counted_rows_in_wal)),
            false => (sum(&state, TableQueue::sealed_rows), 0),
        };
        let has_delivered = state.queues().any(|(_, table)| table.has_reached_a_sink());
        let sink_problems = match (has_delivered && !offline).then(|| project.pipeline(name)) {
            None => Vec::new(),
            Some(Ok(pipeline)) => skippr_engine::sink_checks(&pipeline, &state),
            Some(Err(error)) => {
                vec![Check::warning(&format!("{name} sink was not checked"), error)]
            }
        };
        let ask = || skippr_engine::log_lag(&project.pipeline(name)?, &state);
        let (log, source_problems) = match (state.followed_server.is_some() && !offline).then(ask) {
            None => (None, Vec::new()),
            Some(Ok(log)) => (log, Vec::new()),
            Some(Err(error)) => {
                (None, vec![Check::warning(&format!("{name} lag is not known"), error)])
            }
        };
        Ok(Self { name, state, runs, rows, backlog, log, source_problems, sink_problems })
    }

    pub fn as_json(&self) -> Value {
        let mut report = json!({
            "pipeline": self.name,
            "running": !self.runs.running.is_empty(),
            "last_run": last_run::as_json(&self.state, &self.runs),
            "total_rows": self.rows,
            "undelivered_rows": self.backlog,
            "dead_letters": self.state.dead_letter_count(),
            "sink_problems": self.sink_problems,
        });
        if self.state.followed_server.is_some() {
            report["log"] = json!(self.log);
            report["source_problems"] = json!(self.source_problems);
        }
        report
    }

    fn print(&self) -> Result<()> {
        let Self { name, state, runs, rows, backlog, .. } = self;
        let places = state.sinks().filter_map(|(id, _)| state.destinations.get(&id).cloned());
        let place =
            places.reduce(|all, one| format!("{all} and {one}")).unwrap_or("the WAL".into());
        let dead_letters = state.dead_letter_count();
        terminal::text(name)?;
        if let Some(since) = last_run::running(runs) {
            terminal::text(format!("  running:      {since}"))?;
        }
        terminal::text(format!("  last run:     {}", last_run::as_text(state, runs)))?;
        terminal::text(format!("  landed:       {} in {place}", count(rows - backlog, "row")))?;
        terminal::text(format!("  undelivered:  {}", count(*backlog, "row")))?;
        if let Some(LogLag { lag_bytes, lag_seconds, retained_bytes }) = self.log {
            let time = lag_seconds.map(|seconds| format!(", {seconds:.0} s")).unwrap_or_default();
            terminal::text(format!("  lag:          {} of log{time}", size(lag_bytes)))?;
            if let Some(bytes) = retained_bytes {
                terminal::text(format!("  retained:     {} of log on the server", size(bytes)))?;
            }
        }
        terminal::text(format!("  dead letters: {dead_letters}"))?;
        if dead_letters > 0 {
            terminal::text(format!(
                "                `skipprd deadletters retry -p {name}` tries them again"
            ))?;
        }
        for Check { message, fix, .. } in self.source_problems.iter().chain(&self.sink_problems) {
            terminal::text(format!("  problem:      {message}"))?;
            fix.iter().try_for_each(|fix| terminal::text(format!("  fix:          {fix}")))?;
        }
        Ok(())
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => count(bytes, "byte"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}
