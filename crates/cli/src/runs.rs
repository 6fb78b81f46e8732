//! The verb `runs`.

use chrono::Utc;
use serde_json::{Value, json};
use skippr_engine::UnfinishedRuns;
use skippr_error::Result;
use skippr_project::Project;
use skippr_wal::{
    Ending, FieldChange, Message, RunCounts, RunHistory, RunRecord, RunVerb, SchemaChange, Severity,
};

use crate::args::{Choice, ReportStyle};
use crate::global::Global;
use crate::grid::{self, number, time};
use crate::terminal::{self, count};

const SHOWN_AS_TEXT: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Show at most this many of the latest runs [default: 20 as text, else all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How to print the runs
    #[arg(long, value_name = "MODE", default_value = "text")]
    output: ReportStyle,
}

pub fn run(global: &Global, args: &Args) -> Result<()> {
    let project = global.project()?;
    let names = args.choice.all(&project)?;
    if args.output == ReportStyle::Json {
        let reports = names.iter().map(|name| runs_report(&project, name, args.limit));
        return terminal::line(
            json!({"pipelines": reports.collect::<Result<Value>>()?}).to_string(),
        );
    }
    for name in names {
        let (state, unfinished) = project.storage(name)?.state_and_runs()?;
        let runs: Vec<Run> = Run::all(&state.history, &unfinished).collect();
        terminal::text(name)?;
        print(name, &runs, args.limit.unwrap_or(SHOWN_AS_TEXT))?;
    }
    Ok(())
}

/// One pipeline's entry in the JSON of `runs`.
pub fn runs_report(project: &Project, name: &str, limit: Option<usize>) -> Result<Value> {
    let (state, unfinished) = project.storage(name)?.state_and_runs()?;
    let runs = Run::all(&state.history, &unfinished).take(limit.unwrap_or(usize::MAX));
    Ok(json!({"pipeline": name, "runs": Value::from_iter(runs.map(|run| run.as_json()))}))
}

pub struct Run<'a> {
    record: &'a RunRecord,
    history: &'a RunHistory,
    /// `None` while it is running.
    ending: Option<&'a Ending>,
}

impl<'a> Run<'a> {
    /// The latest comes first.
    pub fn all(history: &'a RunHistory, unfinished: &UnfinishedRuns) -> impl Iterator<Item = Self> {
        history.runs.iter().rev().map(move |record| {
            let is_killed = unfinished.killed.contains(&record.run.open.id);
            let ending = record.ending.as_ref().or(is_killed.then_some(&Ending::Interrupted));
            Self { record, history, ending }
        })
    }

    fn outcome(&self) -> &'static str {
        match self.ending {
            None => "running",
            Some(Ending::Ok) => "ok",
            Some(Ending::Failed { .. }) => "failed",
            Some(Ending::Interrupted) => "interrupted",
        }
    }

    /// A run that was killed is known to have lasted until its last commit.
    fn elapsed_ms(&self) -> u64 {
        let end = self.ending.map_or_else(Utc::now, |_| self.record.last_commit_at);
        (end - self.record.run.open.started_at).num_milliseconds().max(0) as u64
    }

    fn schema_changes(&self) -> impl Iterator<Item = &SchemaChange> {
        self.history.schema_changes.iter().filter(|change| change.run == Some(self.record.number))
    }

    pub fn as_json(&self) -> Value {
        let RunRecord { number, run, last_commit_at, repeats, total, tables, messages, .. } =
            self.record;
        let (error, fix) = match self.ending {
            Some(Ending::Failed { error, fix }) => (Some(error), fix.as_ref()),
            _ => (None, None),
        };
        let has_finished = matches!(self.ending, Some(Ending::Ok | Ending::Failed { .. }));
        let table = |(name, counts): (&String, &RunCounts)| {
            let changes = self.schema_changes().filter(|change| change.namespace == *name);
            let details = Vec::from_iter(changes.flat_map(schema_lines));
            with_counts(json!({"namespace": name, "schema_details": details}), counts)
        };
        let message = |Message { severity, text, fix, namespace, count, at }: &Message| {
            json!({
                "severity": severity,
                "message": text,
                "fix": fix,
                "namespace": namespace,
                "count": count,
                "at": at,
            })
        };
        let report = json!({
            "number": number,
            "verb": run.verb,
            "worker": run.open.worker,
            "outcome": self.outcome(),
            "error": error,
            "fix": fix,
            "started_at": run.open.started_at,
            "last_commit_at": last_commit_at,
            "finished_at": has_finished.then_some(last_commit_at),
            "elapsed_ms": self.elapsed_ms(),
            "repeats": repeats.map_or(0, |(count, _)| count),
            "repeats_since": repeats.map(|(_, since)| since),
            "tables": Value::from_iter(tables.iter().map(table)),
            "messages": Value::from_iter(messages.iter().map(message)),
        });
        with_counts(report, total)
    }

    /// Its own row, and one for each table if it has several.
    fn rows(&self) -> Vec<Vec<String>> {
        let RunRecord { run, total, tables, .. } = self.record;
        let verb = match run.verb {
            RunVerb::Sync => "sync",
            RunVerb::Reload => "reload",
            RunVerb::Retry => "retry",
            RunVerb::Repair => "repair",
        };
        let worker = run.open.worker.map(|worker| format!(" {}/{}", worker.index, worker.count));
        let row = |start: [String; 3], table: &str, counts: &RunCounts, millis: u64| {
            let RunCounts { rows, dead_letters, repairs, .. } = *counts;
            let figures = [rows, dead_letters, repairs].map(number);
            start
                .into_iter()
                .chain([table.into()])
                .chain(figures)
                .chain([duration(millis)])
                .collect()
        };
        let start = [
            format!("#{} {verb}{}", self.record.number, worker.unwrap_or_default()),
            time(run.open.started_at),
            self.outcome().into(),
        ];
        let subject = match tables.len() {
            0 | 1 => tables.keys().next().cloned().unwrap_or_default(),
            several => count(several as u64, "table"),
        };
        let of_tables = tables.iter().filter(|_| tables.len() > 1);
        let of_tables = of_tables
            .map(|(name, counts)| row(Default::default(), name, counts, counts.delivery_ms));
        [row(start, &subject, total, self.elapsed_ms())].into_iter().chain(of_tables).collect()
    }

    fn remarks(&self) -> Vec<String> {
        let RunRecord { repeats, total, messages, .. } = self.record;
        let mut remarks = Vec::from_iter(repeats.map(|(runs, since)| {
            format!("the same:  {} before it, since {}", count(runs, "run"), time(since))
        }));
        for change in self.schema_changes() {
            let line = |line| format!("schema:    {}: {line}", change.namespace);
            remarks.extend(schema_lines(change).into_iter().map(line));
        }
        if total.rows == 0 && total.delivered_rows > 0 {
            let rows = count(total.delivered_rows, "row");
            remarks.push(format!("sent:      {rows} that had waited in the WAL"));
        }
        let failure = match self.ending {
            Some(Ending::Failed { error, fix }) => Some((error, fix)),
            _ => None,
        };
        let is_said_last =
            |message: &&Message| failure.is_some_and(|(error, _)| *error == message.text);
        for message in messages.iter().filter(|message| !is_said_last(message)) {
            let label = if message.severity == Severity::Error { "error:  " } else { "warning:" };
            let times = (message.count > 1).then(|| format!(" ({})", count(message.count, "time")));
            remarks.push(format!("{label}   {}{}", message.text, times.unwrap_or_default()));
        }
        let listed = messages.iter().filter(|message| message.severity == Severity::Warning);
        let unlisted = total.warnings.saturating_sub(listed.map(|message| message.count).sum());
        if unlisted > 0 {
            remarks
                .push(format!("           and {}, not kept", count(unlisted, "earlier warning")));
        }
        if let Some((error, fix)) = failure {
            remarks.push(format!("error:     {error}"));
            remarks.extend(fix.iter().map(|fix| format!("fix:       {fix}")));
        }
        remarks
    }
}

fn print(name: &str, runs: &[Run], limit: usize) -> Result<()> {
    if runs.is_empty() {
        return terminal::text(format!(
            "  No run yet. Start one with `skipprd sync -p {name} --once`."
        ));
    }
    // The latest is printed last, next to the prompt.
    let shown: Vec<_> = runs.iter().take(limit).rev().map(|run| (run, run.rows())).collect();
    let head = ["run", "started", "outcome", "table", "rows", "dead letters", "repairs", "time"];
    let rows = shown.iter().flat_map(|(_, rows)| rows.clone());
    let mut lines =
        grid::lines([head.map(String::from).into()].into_iter().chain(rows), &[4, 5, 6, 7])
            .into_iter();
    if runs.len() > limit {
        let earlier = count((runs.len() - limit) as u64, "earlier run");
        terminal::text(format!("  {earlier} not shown (--limit N)"))?;
    }
    lines.by_ref().take(1).try_for_each(terminal::line)?;
    for (run, rows) in &shown {
        lines.by_ref().take(rows.len()).try_for_each(terminal::line)?;
        run.remarks().iter().try_for_each(|remark| terminal::text(format!("      {remark}")))?;
    }
    Ok(())
}

fn with_counts(mut report: Value, counts: &RunCounts) -> Value {
    for (key, count) in [
        ("rows", counts.rows),
        ("dead_letters", counts.dead_letters),
        ("repairs", counts.repairs),
        ("schema_changes", counts.schema_changes),
        ("warnings", counts.warnings),
        ("delivered_rows", counts.delivered_rows),
        ("delivery_ms", counts.delivery_ms),
    ] {
        report[key] = count.into();
    }
    report
}

fn schema_lines(change: &SchemaChange) -> Vec<String> {
    if change.is_first {
        return vec![format!("created with {}", count(change.unlisted_fields, "field"))];
    }
    let lines = change.fields.iter().map(|FieldChange { field, from, to }| match (from, to) {
        (Some(from), Some(to)) => format!("changed {field}: {from} -> {to}"),
        (None, Some(to)) => format!("added {field}: {to}"),
        (_, None) => format!("removed {field}"),
    });
    let more = (change.unlisted_fields > 0).then(|| format!("and {} more", change.unlisted_fields));
    lines.chain(more).collect()
}

fn duration(millis: u64) -> String {
    match millis / 1_000 {
        0 => format!("{millis} ms"),
        1..120 => format!("{:.1} s", millis as f64 / 1e3),
        seconds @ 120..7_200 => format!("{} min", seconds / 60),
        seconds @ 7_200..172_800 => format!("{} h", seconds / 3_600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
