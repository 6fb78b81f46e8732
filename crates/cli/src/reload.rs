//! `reload`.

use serde_json::json;
use skippr_engine::{ReloadOptions, ReloadScope, ReloadSummary, SyncOptions};
use skippr_error::Result;

use crate::args::{Choice, EventStyle, ReportStyle};
use crate::global::Global;
use crate::logging;
use crate::screen::Screen;
use crate::terminal::{self, count};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("part").required(true))]
pub struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Read all of this namespace again
    #[arg(long, value_name = "NAME", group = "part")]
    namespace: Option<String>,
    /// Read the files that match again, such as 'in/2026-03-*.csv'
    #[arg(long, value_name = "GLOB", group = "part")]
    input: Option<String>,
    /// Remove rows of that part even if the source cannot give them again
    #[arg(long)]
    drop_missing: bool,
    /// Write a bucket's other files again if a column changes its type
    #[arg(long)]
    allow_rewrite: bool,
    /// Do not ask
    #[arg(long)]
    yes: bool,
    /// How to print the outcome
    #[arg(long, value_name = "MODE", default_value = "text")]
    output: ReportStyle,
}

pub fn run(global: &Global, args: &Args) -> Result<bool> {
    let (project, pipeline, stop) = global.stoppable_pipeline(&args.choice)?;
    logging::also_to(project.log_folder());
    let options = ReloadOptions {
        scope: ReloadScope::new(args.namespace.as_deref(), args.input.as_deref())?,
        drop_missing: args.drop_missing,
        sync: SyncOptions { allow_rewrite: args.allow_rewrite, stop, ..SyncOptions::default() },
    };
    let screen = Screen::new(EventStyle::Progress, global.log.is_some());
    let confirm = |planned: &ReloadSummary| {
        screen.end_progress();
        if args.yes {
            return Ok(true);
        }
        terminal::note(format!("Reloading {}.", describe(planned, ["removes", "loads"])));
        terminal::confirm("reload")
    };
    let reporter = screen.reporter_for(&pipeline.name, args.output);
    let reloaded = skippr_engine::reload(&pipeline, &options, &reporter, &confirm);
    screen.end_progress();
    let Some(summary) = reloaded? else {
        terminal::note("Nothing was changed.");
        return Ok(false);
    };
    match args.output {
        ReportStyle::Text => {
            terminal::text(format!("Reloaded {}.", describe(&summary, ["removed", "loaded"])))
        }
        ReportStyle::Json => terminal::line(json!(summary).to_string()),
    }
    .map(|()| true)
}

fn describe(summary: &ReloadSummary, [removes, loads]: [&str; 2]) -> String {
    let with_letters = |rows, letters| match letters {
        0 => count(rows, "row"),
        _ => format!("{} and {}", count(rows, "row"), count(letters, "dead letter")),
    };
    format!(
        "{} of {}: {removes} {}; {loads} {}",
        count(summary.inputs as u64, "input"),
        summary.namespaces.join(", "),
        with_letters(summary.rows_removed, summary.dead_letters_removed),
        with_letters(summary.rows_loaded, summary.dead_letters),
    )
}
