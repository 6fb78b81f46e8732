//! `verify`.

use serde_json::{Value, json};
use skippr_engine::{
    Difference, DifferenceKind, NamespaceReport, RepairPlan, SyncOptions, VerifyOptions,
    VerifyReport,
};
use skippr_error::Result;

use crate::args::{Choice, EventStyle, ReportStyle};
use crate::global::Global;
use crate::logging;
use crate::screen::Screen;
use crate::terminal::{self, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Compare only this namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// Mend the keys that differ
    #[arg(long)]
    repair: bool,
    /// Do not ask before a repair deletes rows
    #[arg(long, requires = "repair")]
    yes: bool,
    /// How to print the outcome
    #[arg(long, value_name = "MODE", default_value = "text")]
    output: ReportStyle,
}

pub fn run(global: &Global, args: &Args) -> Result<bool> {
    let (project, pipeline, stop) = global.stoppable_pipeline(&args.choice)?;
    if args.repair {
        logging::also_to(project.log_folder());
    }
    let options = VerifyOptions {
        namespace: args.namespace.clone(),
        repair: args.repair,
        sync: SyncOptions { stop, ..SyncOptions::default() },
    };
    let screen = Screen::new(EventStyle::Progress, global.log.is_some());
    let confirm = |plan: &RepairPlan| {
        screen.end_progress();
        if args.yes {
            return Ok(true);
        }
        terminal::note(format!(
            "Repairing {} deletes {} and writes {}.",
            in_sink(&plan.namespaces.join(", "), plan.sink.as_deref()),
            count(plan.rows_deleted, "row"),
            count(plan.rows_written, "row")
        ));
        let agrees = terminal::confirm("the repair")?;
        if !agrees {
            terminal::note("Nothing was changed.");
        }
        Ok(agrees)
    };
    let reporter = screen.reporter_for(&pipeline.name, args.output);
    let verified = skippr_engine::verify(&pipeline, &options, &reporter, &confirm);
    screen.end_progress();
    let report = verified?;
    match args.output {
        ReportStyle::Text => lines(&report).iter().try_for_each(terminal::text),
        ReportStyle::Json => terminal::line(json!(report).to_string()),
    }
    .map(|()| report.ok)
}

fn lines(report: &VerifyReport) -> Vec<String> {
    let mut lines: Vec<String> = report.namespaces.iter().flat_map(lines_of_namespace).collect();
    lines.extend(report.unloaded_namespaces.iter().map(|name| format!("{name}: not loaded yet")));
    lines.extend(report.retired_namespaces.iter().map(|name| format!("{name}: no longer read")));
    if report.lost_dead_letters > 0 {
        let letters = count(report.lost_dead_letters, "dead letter");
        lines.push(format!("The sink for dead letters has lost {letters}."));
    }
    lines
}

fn lines_of_namespace(report: &NamespaceReport) -> Vec<String> {
    let listed = |counts: &[(u64, &str)]| {
        let some = counts.iter().filter(|(number, _)| *number > 0);
        let words = some.map(|(number, word)| format!("{} {word}", indicatif::HumanCount(*number)));
        words.collect::<Vec<_>>().join(", ")
    };
    let failures =
        [(report.missing, "missing"), (report.extra, "extra"), (report.different, "different")];
    let mut headline = match &report.error {
        Some(error) => format!("not compared: {error}"),
        None if report.ok => format!("equal, {}", count(report.sink_rows, "row")),
        None if report.failures() == 0 => "stopped, and behind its source".into(),
        None => format!(
            "{}; the source has {} and the sink {}",
            listed(&failures),
            count(report.source_rows, "row"),
            indicatif::HumanCount(report.sink_rows)
        ),
    };
    let explained = listed(&[
        (report.pending, "pending"),
        (report.kept, "kept"),
        (
            report.dead_letters,
            if report.dead_letters == 1 { "dead letter" } else { "dead letters" },
        ),
        (report.unverifiable, "unverifiable"),
    ]);
    if !explained.is_empty() {
        headline += &format!(" ({explained})");
    }
    let mut details: Vec<String> = report.differences.iter().map(describe).collect();
    let unnamed = report.failures().saturating_sub(details.len() as u64);
    if unnamed > 0 && !details.is_empty() {
        details.push(format!("and {} more", indicatif::HumanCount(unnamed)));
    }
    if report.rows_written + report.rows_deleted > 0 {
        let [written, deleted] =
            [report.rows_written, report.rows_deleted].map(|n| count(n, "row"));
        details.push(format!("repaired: wrote {written} and deleted {deleted}"));
    }
    details.extend(report.unread_inputs.iter().map(|name| format!("gone or rewritten: {name}")));
    details.extend(report.notes.iter().map(|note| format!("note: {note}")));
    details.extend(report.fix.iter().map(|fix| format!("fix: {fix}")));
    let details = details.into_iter().map(|line| format!("  {line}"));
    let name = in_sink(&report.namespace, report.sink.as_deref());
    [format!("{name}: {headline}")].into_iter().chain(details).collect()
}

/// A table's name, with its sink's if the pipeline has several.
pub fn in_sink(table: &str, sink: Option<&str>) -> String {
    sink.map_or(table.into(), |sink| format!("{table} in {sink}"))
}

fn describe(Difference { kind, key, columns, input, line }: &Difference) -> String {
    let kind = match kind {
        DifferenceKind::Missing => "missing",
        DifferenceKind::Extra => "extra",
        DifferenceKind::Different => "different",
    };
    let pair = |(name, value): (&String, &Value)| format!("{name}={value}");
    let mut text = format!("{kind:<9}  {}", key.iter().map(pair).collect::<Vec<_>>().join(", "));
    if !columns.is_empty() {
        text += &format!(" in {}", columns.join(", "));
    }
    match (input, line) {
        (Some(input), Some(line)) => format!("{text} ({input}:{line})"),
        (Some(input), None) => format!("{text} ({input})"),
        (None, _) => text,
    }
}
