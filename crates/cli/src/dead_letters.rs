//! `deadletters retry`, `export` and `drop`.

use std::io::{self, Read};
use std::path::Path;

use indicatif::HumanCount;
use serde_json::json;
use skippr_engine::{Corrections, LetterChoice, RetryRequest, RetrySummary, SyncOptions};
use skippr_error::{Context, Result};

use crate::args::{self, DeadLetters, EventStyle, ReportStyle};
use crate::global::Global;
use crate::screen::Screen;
use crate::terminal::{self, count};
use crate::{logging, rows};

/// `Ok(false)` if a person has said no.
pub fn run(global: &Global, verb: &DeadLetters) -> Result<bool> {
    match verb {
        DeadLetters::Retry(args) => retry(global, args).map(|()| true),
        DeadLetters::Export(args) => export(global, args).map(|()| true),
        DeadLetters::Drop(args) => drop(global, args),
    }
}

fn choice(args: &args::Letters) -> LetterChoice {
    LetterChoice { namespace: args.namespace.clone(), code: args.code.clone() }
}

fn corrections(path: &Path) -> Result<Corrections> {
    if path == Path::new("-") {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).context(|| "cannot read stdin")?;
        return Corrections::parse("standard input", &bytes);
    }
    Corrections::read(path)
}

fn retry(global: &Global, args: &args::Retry) -> Result<()> {
    global.overrides().refuse_clustered("deadletters retry")?;
    let request = RetryRequest {
        choice: choice(&args.letters),
        corrections: args.from.as_deref().map(corrections).transpose()?,
        allow_stale: args.allow_stale,
    };
    let (project, pipeline, stop) = global.stoppable_pipeline(&args.letters.choice)?;
    logging::also_to(project.log_folder());
    let (name, screen) = (&pipeline.name, Screen::new(EventStyle::Text, global.log.is_some()));
    let reporter = screen.reporter_for(name, args.letters.output);
    let options = SyncOptions { allow_rewrite: args.allow_rewrite, stop, ..SyncOptions::default() };
    let summary = skippr_engine::retry_letters(&pipeline, &request, &options, &reporter)?;
    match args.letters.output {
        ReportStyle::Json => terminal::line(summary.to_json(name).to_string()),
        ReportStyle::Text => summary_lines(name, &summary).iter().try_for_each(terminal::text),
    }
}

fn summary_lines(pipeline: &str, summary: &RetrySummary) -> Vec<String> {
    let RetrySummary { retried, landed, rows, landed_before, remaining, .. } = *summary;
    let mut lines = vec![match retried {
        0 => "There is no dead letter to retry.".into(),
        _ => format!("Retried {}.", count(retried, "dead letter")),
    }];
    if retried > 0 {
        lines.push(format!("  landed:    {}, as {}", HumanCount(landed), count(rows, "row")));
    }
    if landed_before > 0 {
        lines.push(format!("  skipped:   {landed_before} that an earlier retry has landed"));
    }
    if remaining > 0 {
        let by_code = summary.remaining_by_code.iter();
        let kinds: Vec<_> =
            by_code.map(|(code, count)| format!("{count} {}", code.replace('_', " "))).collect();
        lines.push(format!("  remaining: {}", kinds.join(", ")));
        lines.push(format!(
            "             `skipprd deadletters export -p {pipeline} > FILE` gives them to correct, \
             for `retry --from FILE`"
        ));
    }
    lines
}

fn export(global: &Global, args: &args::Letters) -> Result<()> {
    let project = global.project()?;
    let pipeline = project.pipeline(args.choice.one(&project)?)?;
    let (name, reporter) = (&pipeline.name, rows::warner(&pipeline.name));
    let written =
        skippr_engine::export_letters(&pipeline, &choice(args), &reporter, &mut |line| {
            terminal::line(line)
        })?;
    match (args.output, written) {
        (ReportStyle::Json, _) => {}
        (ReportStyle::Text, 0) => terminal::note("There is no dead letter to export."),
        (ReportStyle::Text, _) => terminal::note(format!(
            "Exported {}. Correct each \"record\", and run `skipprd deadletters retry -p {name} \
             --from FILE`.",
            count(written, "dead letter")
        )),
    }
    Ok(())
}

fn drop(global: &Global, args: &args::DropLetters) -> Result<bool> {
    global.overrides().refuse_clustered("deadletters drop")?;
    let project = global.project()?;
    let pipeline = project.pipeline(args.letters.choice.one(&project)?)?;
    let (name, choice) = (&pipeline.name, choice(&args.letters));
    let (reporter, mut confirmed) = (rows::warner(name), None);
    if !args.yes {
        let chosen =
            *confirmed.insert(skippr_engine::count_letters(&pipeline, &choice, &reporter)?);
        if chosen > 0 {
            let letters = count(chosen, "dead letter");
            terminal::note(format!("This discards {letters} of \"{name}\" for good."));
            if !terminal::confirm("deadletters drop")? {
                terminal::note("Nothing was changed.");
                return Ok(false);
            }
        }
    }
    let options = SyncOptions::default();
    let dropped = skippr_engine::drop_letters(&pipeline, &choice, confirmed, &options, &reporter)?;
    match args.letters.output {
        ReportStyle::Json => {
            terminal::line(json!({"ok": true, "pipeline": name, "dropped": dropped}).to_string())
        }
        ReportStyle::Text => terminal::text(format!("Dropped {}.", count(dropped, "dead letter"))),
    }
    .map(|()| true)
}
