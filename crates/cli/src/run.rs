//! `discover` and `sync`.

use std::time::Instant;

use skippr_connector::Stop;
use skippr_engine::{Event, Reporter, SyncOptions, SyncSummary};
use skippr_error::{Context, Result};
use skippr_project::Project;

use crate::args::{self, EventStyle, FailOn};
use crate::global::Global;
use crate::metrics::Monitor;
use crate::screen::Screen;
use crate::signals::stop_on_signals;
use crate::{logging, terminal};

pub fn discover(global: &Global, args: &args::Discover) -> Result<bool> {
    global.overrides().refuse_clustered("discover")?;
    let Some(name) = args.choice.named() else {
        terminal::note(
            "No pipeline was named, so nothing was done. Pass --pipeline or set PIPELINE_NAME.",
        );
        if let Ok(project) = global.project() {
            terminal::note(format!("Pipelines: {}", project.config.pipeline_names().join(", ")));
        }
        return Ok(true);
    };
    let stop = stop_on_signals()?;
    let project = global.project()?.stopped_by(&stop);
    let pipeline = project.pipeline(name)?;
    logging::also_to(project.log_folder());
    let screen = Screen::new(args.output, global.log.is_some());
    Ok(skippr_engine::discover(&pipeline, &screen.reporter(name), &stop))
}

pub fn sync(global: &Global, args: &args::Sync) -> Result<bool> {
    let deadline = args.max_runtime.and_then(|runtime| Instant::now().checked_add(runtime));
    let stop = Stop { deadline, ..stop_on_signals()? };
    let project =
        Project::open(&global.config_path(), &global.overrides().for_worker(args.worker)?)?
            .stopped_by(&stop);
    let names = args.choice.all(&project)?;
    if let [only] = names[..] {
        project.pipeline(only)?;
    }
    let monitor =
        args.metrics_addr.as_deref().map(|address| Monitor::serve(address, &names)).transpose()?;
    logging::also_to(project.log_folder());
    let options = SyncOptions {
        once: args.once,
        accept_new_sink: args.accept_new_sink,
        append_anyway: args.append_anyway,
        accept_new_hash_key: args.accept_new_hash_key,
        allow_shrink: args.allow_shrink,
        allow_rewrite: args.allow_rewrite,
        fail_on_dead_letters: args.fail_on.contains(&FailOn::DeadLetters),
        fail_on_siblings: args.fail_on.contains(&FailOn::Siblings),
        stop,
        peers: Default::default(),
    };
    let screen = Screen::new(args.output, global.log.is_some());
    let run = |name: &str| {
        let shown = screen.reporter(name);
        let reporter = Reporter::new(name, |_, event| {
            monitor.iter().for_each(|(monitor, _)| monitor.take(name, event));
            shown.emit(match event {
                // In JSON, each event names its pipeline anyway.
                Event::Warning { message }
                    if names.len() > 1 && args.output != EventStyle::Json =>
                {
                    let unprefixed = message.strip_prefix(&format!("{name}: ")).unwrap_or(message);
                    Event::Warning { message: format!("{name}: {unprefixed}") }
                }
                _ => event.clone(),
            });
        });
        // One pipeline's mistake does not keep the others from running.
        project
            .pipeline(name)
            .map(|pipeline| skippr_engine::sync(&pipeline, &options, &reporter).ok)
            .unwrap_or_else(|error| {
                [Event::SyncError(error), Event::SyncComplete(SyncSummary::default())]
                    .into_iter()
                    .for_each(|event| reporter.emit(event));
                false
            })
    };
    std::thread::scope(|scope| {
        // A source's reader runs on this thread, and may decode records itself.
        let start = |name| {
            let thread = std::thread::Builder::new().stack_size(skippr_connector::STACK_BYTES);
            thread.spawn_scoped(scope, move || run(name)).context(|| "cannot start a thread")
        };
        let runs: Vec<_> = names.iter().copied().map(start).collect::<Result<_>>()?;
        let outcomes: Vec<bool> = runs.into_iter().map(|run| run.join().unwrap_or(false)).collect();
        Ok(outcomes.into_iter().all(|ok| ok))
    })
}
