//! Renders a run's events as a live display, as lines of text or as JSON.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use skippr_engine::{Event, Metrics, Reporter, SyncSummary};

use crate::args::{EventStyle, ReportStyle};
use crate::terminal::{self, count, printable};

const MAX_DETAILS: usize = 20;

pub struct Screen {
    style: EventStyle,
    bars: MultiProgress,
    is_live: bool,
}

impl Screen {
    pub fn new(style: EventStyle, has_logs: bool) -> Self {
        let is_live = style == EventStyle::Progress && !has_logs && std::io::stderr().is_terminal();
        let target =
            if is_live { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        Self { style, bars: MultiProgress::with_draw_target(target), is_live }
    }

    /// For a command that ends with a report. One in JSON is all that goes to standard output.
    pub fn reporter_for(&self, pipeline: &str, report: ReportStyle) -> Reporter<'_> {
        match report {
            ReportStyle::Text => self.reporter(pipeline),
            ReportStyle::Json => Reporter::new(pipeline, |_, event| note_aside(event)),
        }
    }

    pub fn reporter(&self, pipeline: &str) -> Reporter<'_> {
        let bar =
            self.bars.add(ProgressBar::no_length()).with_prefix(printable(pipeline).into_owned());
        set_style(&bar, "{spinner} {prefix} {elapsed}");
        if self.is_live {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let is_discovering = AtomicBool::new(false);
        Reporter::new(pipeline, move |reporter, event| {
            if let Event::Metrics(Metrics { rows, pause, .. }) = *event {
                pause.into_iter().for_each(|pause| show_pause(&bar, rows, pause));
                return;
            }
            if let Event::Progress { bytes, total_bytes, records } = *event {
                return show_progress(&bar, bytes, total_bytes, records);
            }
            if matches!(event, Event::SyncComplete(_) | Event::DiscoverComplete { .. }) {
                bar.finish_and_clear();
            }
            self.bars.suspend(|| self.show(reporter, event, &is_discovering));
        })
    }

    /// Takes the live display away, for good.
    pub fn end_progress(&self) {
        let _ = self.bars.clear();
        self.bars.set_draw_target(ProgressDrawTarget::hidden());
    }

    fn show(&self, reporter: &Reporter, event: &Event, is_discovering: &AtomicBool) {
        let pipeline = reporter.pipeline();
        let mut lines = lines(pipeline, event);
        // The spec's `[done]` line is not an event, and comes before the first result.
        let is_result = matches!(
            event,
            Event::NamespaceDiscovered { .. } | Event::DiscoverComplete { ok: true, .. }
        );
        if matches!(event, Event::DiscoverStart) {
            is_discovering.store(true, Ordering::Relaxed);
        } else if is_result && is_discovering.swap(false, Ordering::Relaxed) {
            lines.insert(0, "[done]  Discovering".into());
        }
        match event {
            Event::Warning { message } => {
                log::warn!("{pipeline}: {message}");
                terminal::note(format!("warning: {message}"));
            }
            Event::SyncError(error) | Event::DiscoverError(error) => {
                log::error!("{pipeline}: {}", error.summary());
                terminal::report(error);
            }
            Event::FilesRewritten { .. } => note_aside(event),
            Event::SyncStatus { .. } => lines.iter().for_each(|line| log::debug!("{line}")),
            _ => lines.iter().for_each(|line| log::info!("{line}")),
        }
        // The load matters more than its commentary, so a broken stdout does not stop it.
        let _ = match (self.style, event) {
            (EventStyle::Json, _) => terminal::line(reporter.to_json(event).to_string()),
            (_, Event::SyncStart | Event::DiscoverStart | Event::SyncStatus { .. })
                if self.is_live =>
            {
                Ok(())
            }
            (EventStyle::Progress, Event::SyncComplete(summary)) if self.is_live => {
                let seconds = summary.elapsed_ms as f64 / 1000.0;
                let outcome = if summary.ok { "landed" } else { "failed, with" };
                let headline = format!(
                    "{pipeline}: {outcome} {} in {seconds:.1} s",
                    count(summary.total_rows, "new row")
                );
                [headline].iter().chain(&lines[1..]).try_for_each(terminal::text)
            }
            _ => lines
                .iter()
                .filter(|line| !(self.is_live && line.starts_with("[done]")))
                .try_for_each(terminal::text),
        };
    }
}

/// Shows warnings and the progress of a rewrite on stderr, for a verb whose stdout is its result.
pub fn note_aside(event: &Event) {
    let line = match *event {
        Event::Warning { ref message } => format!("warning: {message}"),
        Event::FilesRewritten { ref namespace, ref columns, done: 0, files } => format!(
            "{namespace}: rewriting {} for the new type of {}; if this is stopped, the next sync goes on with it",
            count(files as u64, "earlier file"),
            columns.join(", ")
        ),
        // A line for each tenth.
        Event::FilesRewritten { ref namespace, done, files, .. }
            if done * 10 / files.max(1) > (done - 1) * 10 / files.max(1) =>
        {
            format!("{namespace}: rewrote {done} of {}", count(files as u64, "file"))
        }
        _ => return,
    };
    log::info!("{line}");
    terminal::note(line);
}

fn set_style(bar: &ProgressBar, template: &str) {
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style.progress_chars("━╸ "));
    }
}

fn show_pause(bar: &ProgressBar, rows: u64, pause: Duration) {
    set_style(bar, "{prefix}: {msg}");
    bar.set_message(format!(
        "landed {}; looking again every {}\n  Ctrl-C stops it; with --once it ends by itself",
        count(rows, "new row"),
        indicatif::HumanDuration(pause)
    ));
}

fn show_progress(bar: &ProgressBar, bytes: u64, total_bytes: Option<u64>, records: u64) {
    match total_bytes.filter(|&total| total > bytes) {
        Some(total) => {
            set_style(
                bar,
                "{spinner} {prefix} {bar:30} {bytes} of {total_bytes}, {msg}, {eta} left",
            );
            bar.set_length(total);
        }
        None => set_style(bar, "{spinner} {prefix} {bytes}, {msg}, {elapsed}"),
    }
    bar.set_position(bytes);
    bar.set_message(count(records, "record"));
}

fn lines(pipeline: &str, event: &Event) -> Vec<String> {
    match event {
        Event::DiscoverStart => {
            vec![format!("Discover started: pipeline={pipeline}"), "[start] Discovering".into()]
        }
        Event::DiscoverComplete { ok: true, namespaces_discovered, total_fields, elapsed_ms } => {
            vec![format!(
                "Discover complete: pipeline={pipeline} namespaces={namespaces_discovered} fields={total_fields} elapsed={elapsed_ms}ms"
            )]
        }
        Event::SyncStart => vec![format!("Sync started: pipeline={pipeline}")],
        Event::SyncStatus { total_rows, dead_letters, undelivered_rows, .. } => vec![format!(
            "Sync status: pipeline={pipeline} rows={total_rows} dead_letters={dead_letters} undelivered={undelivered_rows}"
        )],
        Event::SyncComplete(summary) => summary_lines(pipeline, summary),
        Event::NamespaceDiscovered { namespace, field_count } => {
            let noun = if *field_count == 1 { "field" } else { "fields" };
            vec![format!("Namespace discovered: {namespace} ({field_count} {noun})")]
        }
        Event::SchemaEvolved { namespace, details, .. } => {
            let mut lines = vec![format!("Schema evolved: {namespace}")];
            lines.extend(details.iter().take(MAX_DETAILS).map(|detail| format!("  {detail}")));
            let more = details.len().saturating_sub(MAX_DETAILS);
            lines.extend(
                (more > 0).then(|| format!("  and {more} more; `skipprd schema` shows all")),
            );
            lines
        }
        _ => Vec::new(),
    }
}

fn summary_lines(pipeline: &str, summary: &SyncSummary) -> Vec<String> {
    let SyncSummary { namespaces_synced, total_rows, dead_letters, repairs, elapsed_ms, .. } =
        summary;
    let outcome = if summary.ok { "complete" } else { "failed" };
    let mut lines = vec![format!(
        "Sync {outcome}: pipeline={pipeline} namespaces={namespaces_synced} rows={total_rows} \
         dead_letters={dead_letters} repairs={repairs} elapsed={elapsed_ms}ms"
    )];
    if *repairs > 0 {
        lines.push(format!("  repaired: {}", by_kind(&summary.repairs_by_kind)));
    }
    if !summary.guesses_by_kind.is_empty() {
        let kinds = by_kind(&summary.guesses_by_kind);
        lines.push(format!(
            "  guessed:  {kinds}; see any warnings above, and `skipprd schema -p {pipeline}`"
        ));
        lines.push(format!("            to read those files again with other options, `skipprd reload -p {pipeline} --input …`"));
    }
    if !summary.siblings.is_empty() {
        let columns = count(summary.siblings.len() as u64, "sibling column");
        lines.push(format!(
            "  added:    {columns} for values of another type; see `skipprd schema -p {pipeline}`"
        ));
    }
    if *dead_letters > 0 {
        let kinds = by_kind(&summary.dead_letters_by_code);
        lines.push(format!("  rejected: {kinds}; see `skipprd df -p {pipeline} --deadletters`"));
        lines.push(format!(
            "            once the cause is fixed, `skipprd deadletters retry -p {pipeline}`"
        ));
    }
    if summary.tombstones > 0 {
        lines.push(format!("  skipped:  {}", count(summary.tombstones, "tombstone")));
    }
    if summary.delivered_rows > *total_rows {
        let rows = count(summary.delivered_rows - total_rows, "row");
        lines.push(format!("  sent:     {rows} that had waited in the WAL for the sink"));
    }
    if summary.undelivered_rows > 0 {
        let rows = count(summary.undelivered_rows, "row");
        lines.push(format!("  waiting:  {rows} in the WAL, for the next run to deliver"));
    }
    for sink in &summary.sinks {
        let (sent, waiting) = (count(sink.delivered_rows, "row"), sink.undelivered_rows);
        let failed = if sink.ok { "" } else { "failed; " };
        lines.push(format!("  sink:     {}: {failed}sent {sent}, {waiting} waiting", sink.sink));
    }
    lines
}

/// As in `2 stray quote, 1 trailing comma`.
pub fn by_kind(counts: &BTreeMap<&str, u64>) -> String {
    let kinds = counts.iter().map(|(kind, count)| format!("{count} {}", kind.replace('_', " ")));
    kinds.collect::<Vec<_>>().join(", ")
}
