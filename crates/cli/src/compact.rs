//! `compact`.

use serde_json::json;
use skippr_connector::Compaction;
use skippr_engine::{CompactOptions, CompactReport};
use skippr_error::{Error, Result};

use crate::args::{Choice, EventStyle, ReportStyle};
use crate::global::Global;
use crate::logging;
use crate::screen::Screen;
use crate::terminal::{self, count};
use crate::verify::in_sink;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Only this namespace. Without it, all of them and the dead letters
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// How to print the outcome
    #[arg(long, value_name = "MODE", default_value = "text")]
    output: ReportStyle,
}

pub fn run(global: &Global, args: &Args) -> Result<bool> {
    let (project, pipeline, stop) = global.stoppable_pipeline(&args.choice)?;
    logging::also_to(project.log_folder());
    let options = CompactOptions { namespace: args.namespace.clone(), stop };
    let screen = Screen::new(EventStyle::Progress, global.log.is_some());
    let reporter = screen.reporter_for(&pipeline.name, args.output);
    let report = skippr_engine::compact(&pipeline, &options, &reporter);
    screen.end_progress();
    let report = report?;
    match args.output {
        ReportStyle::Text => show(&report),
        ReportStyle::Json => terminal::line(json!(report).to_string()),
    }
    .map(|()| report.ok)
}

fn show(report: &CompactReport) -> Result<()> {
    for table in &report.tables {
        let name = table.namespace.as_deref().unwrap_or("dead letters");
        let name = in_sink(name, table.sink.as_deref());
        match &table.outcome {
            Ok(done) => terminal::text(format!("{name}: {}", describe(done)))?,
            Err(error) => terminal::report(&Error {
                what: format!("{name}: {}", error.what),
                ..error.clone()
            }),
        }
    }
    report.notes.iter().try_for_each(terminal::text)
}

fn describe(done: &Compaction) -> String {
    let (before, after) = (count(done.files_before, "file"), count(done.files_after, "file"));
    let mut text = match before == after {
        true => format!("{after}, as before"),
        false => format!("{before} became {after}"),
    };
    if done.snapshots_expired > 0 {
        text += &format!("; {} expired", count(done.snapshots_expired, "snapshot"));
    }
    if done.unused_files_removed > 0 {
        text += &format!("; {} removed", count(done.unused_files_removed, "unused file"));
    }
    text
}
