//! What `status` says of a pipeline's runs: how the last one ended, and whether one is running.

use serde_json::{Value, json};
use skippr_engine::UnfinishedRuns;
use skippr_wal::{OpenRun, State};

use crate::grid::time;
use crate::terminal::count;

/// An interrupted run comes before any that ended, since another worker's success says nothing of its share.
pub fn as_json(state: &State, runs: &UnfinishedRuns) -> Value {
    match (runs.interrupted.last(), &state.last_run) {
        (Some(run), _) => json!({
            "started_at": run.started_at,
            "finished_at": null,
            "rows": null,
            "dead_letters": null,
            "error": interruption(&runs.interrupted),
            "ok": false,
            "interrupted": true,
        }),
        (None, Some(run)) => {
            let mut report = json!(run);
            (report["ok"], report["interrupted"]) = (run.error.is_none().into(), false.into());
            report
        }
        (None, None) => Value::Null,
    }
}

pub fn as_text(state: &State, runs: &UnfinishedRuns) -> String {
    match (runs.interrupted.last(), &state.last_run) {
        (Some(run), _) => format!(
            "started {}, {}; the next sync goes on from its last commit",
            time(run.started_at),
            interruption(&runs.interrupted)
        ),
        (None, Some(run)) => match &run.error {
            Some(error) => format!("{}, failed: {error}", time(run.finished_at)),
            None => format!("{}, ok, {}", time(run.finished_at), count(run.rows, "new row")),
        },
        (None, None) => "none".into(),
    }
}

/// `None` unless a sync is running.
pub fn running(runs: &UnfinishedRuns) -> Option<String> {
    Some(format!("since {}{}", time(runs.running.first()?.started_at), workers(&runs.running)))
}

fn interruption(runs: &[OpenRun]) -> String {
    format!("interrupted{}", workers(runs))
}

/// As in ` (worker 0/2, worker 1/2)`. Empty for a single writer.
fn workers(runs: &[OpenRun]) -> String {
    let workers = runs.iter().filter_map(|run| run.worker);
    let mut names: Vec<_> =
        workers.map(|worker| format!("worker {}/{}", worker.index, worker.count)).collect();
    names.sort();
    if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) }
}
