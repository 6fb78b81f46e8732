//! `compact`: merges the small files of each table that has reached a sink.
//!
//! A lake's files are merged through the WAL, which takes the writer's lock. Any other sink sees to
//! its own, also while a sync is delivering to it.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};
use serde_json::json;
use skippr_connector::{Compaction, Lake, Sink, Stop};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::{QueueId, State, TableId};

use crate::committer::Committer;
use crate::delivery::{self, flush_for, half_renamed, require_no_drift, wait_while_busy};
use crate::events::Reporter;
use crate::fold::{Merger, require_not_stopped};
use crate::options::SyncOptions;
use crate::pipeline::Pipeline;
use crate::storage::CompactScratch;

pub struct CompactOptions {
    /// With `None`, all namespaces and the dead letters.
    pub namespace: Option<String>,
    pub stop: Stop,
}

#[derive(Serialize)]
pub struct CompactReport {
    /// No table has failed.
    pub ok: bool,
    pub pipeline: String,
    pub tables: Vec<TableCompaction>,
    /// A sentence on each reason why some tables, or all, are not listed.
    pub notes: Vec<String>,
}

pub struct TableCompaction {
    /// `None` for the dead letters.
    pub namespace: Option<String>,
    /// Set where the pipeline has several.
    pub sink: Option<String>,
    pub outcome: Result<Compaction>,
}

impl Serialize for TableCompaction {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let namespace = &self.namespace;
        let mut json = match &self.outcome {
            Ok(done) => json!({
                "namespace": namespace,
                "ok": true,
                "files_before": done.files_before,
                "files_after": done.files_after,
                "snapshots_expired": done.snapshots_expired,
                "unused_files_removed": done.unused_files_removed,
            }),
            Err(error) => json!({
                "namespace": namespace,
                "ok": false,
                "error": error.summary(),
                "fix": error.fix,
            }),
        };
        if let Some(sink) = &self.sink {
            json["sink"] = json!(sink);
        }
        json.serialize(out)
    }
}

/// An error means that no table was begun. A table's own failure is in the report.
pub fn compact(
    pipeline: &Pipeline,
    options: &CompactOptions,
    reporter: &Reporter,
) -> Result<CompactReport> {
    let state = pipeline.read_state()?;
    let (mut chosen, mut notes) = (chosen_tables(pipeline, options, &state)?, Vec::new());
    let is_lake = |sink: &dyn Sink| sink.lake().is_some();
    // Dead letters in a folder must not keep the rows from being compacted beside a sync.
    if !pipeline.keeps_files()
        && chosen.iter().any(|(_, sink)| is_lake(*sink))
        && pipeline.storage.has_running_sync(&state)?
    {
        chosen.retain(|(_, sink)| !is_lake(*sink));
        notes.push("The files of dead letters are merged only while no sync is running.".into());
    } else if chosen.is_empty() {
        notes.push(match pipeline.sink {
            None => {
                "Nothing to compact: there is no sink, and a sync merges the WAL's files.".into()
            }
            Some(_) => "Nothing to compact: no rows have reached the sink.".into(),
        });
    }
    let has_lakes = chosen.iter().any(|(_, sink)| is_lake(*sink));
    let has_others = chosen.iter().any(|(_, sink)| !is_lake(*sink));
    let scratch =
        has_others.then(|| pipeline.storage.compact_scratch(&pipeline.name)).transpose()?;
    let committer = has_lakes.then(|| claim(pipeline, &state, reporter)).transpose()?;
    let run = Run { pipeline, options, reporter, committer, scratch };
    let mut tables = Vec::new();
    for (id, sink) in chosen {
        let outcome = run.compact(&id, sink).map_err(|error| pipeline.redact(error));
        match outcome.transpose() {
            Some(outcome) => {
                let (namespace, sink) = (
                    id.namespace().map(Into::into),
                    id.sink().and_then(|sink| pipeline.name_among_sinks(&sink)),
                );
                tables.push(TableCompaction { namespace, sink, outcome })
            }
            None => notes.push(format!("Nothing to compact in {}.", sink.destination())),
        }
    }
    notes.sort();
    notes.dedup();
    let ok = tables.iter().all(|table| table.outcome.is_ok());
    if let Some(committer) = &run.committer {
        // After a failure, this would most likely only hide it.
        let tidied = committer.tidy().and_then(|()| committer.write_state_copy());
        if ok { tidied } else { Ok(()) }?;
    }
    Ok(CompactReport { ok, pipeline: pipeline.name.clone(), tables, notes })
}

/// Fails unless the config's sinks and tables are those that the chosen rows went to.
fn chosen_tables<'p>(
    pipeline: &'p Pipeline,
    options: &CompactOptions,
    state: &State,
) -> Result<Vec<(QueueId, &'p dyn Sink)>> {
    if let Some(successor) = &state.successor {
        return Err(half_renamed(&pipeline.name, successor));
    }
    let only = options.namespace.as_deref();
    if let Some(name) = only.filter(|name| !state.namespaces.contains_key(*name)) {
        return Err(pipeline.no_namespace(name, state));
    }
    let mut chosen = Vec::new();
    for (id, queue) in state.queues().filter(|(id, _)| only.is_none() || id.namespace() == only) {
        let is_loaded = queue.has_reached_a_sink() && pipeline.open_gap(&id, queue).is_none();
        let Some(sink) = id.sink().filter(|_| is_loaded) else { continue };
        let (former, now) = (state.destinations.get(&sink), pipeline.destination(&sink));
        let Some(sink) = pipeline.sink_for(&sink).filter(|_| now.as_ref() == former) else {
            let what = if id.table == TableId::DeadLetters { "dead letters" } else { "rows" };
            return Err(Error::config(format!(
                "the destination of \"{}\" has changed",
                pipeline.name
            ))
            .cause(format!(
                "its {what} went to {}, and the config now names {}",
                former.map_or("a sink", String::as_str),
                now.as_deref().unwrap_or("no sink")
            ))
            .fix("restore that sink, or leave them behind with `skipprd sync --once --accept-new-sink`"));
        };
        chosen.push((id, sink));
    }
    pipeline.check_locations(state).map(|()| chosen)
}

fn claim<'p>(pipeline: &'p Pipeline, state: &State, reporter: &Reporter) -> Result<Committer<'p>> {
    // The lock does not show a cluster's workers, or a sync on another machine. A claim would end them.
    if pipeline.storage.is_remote() && pipeline.storage.has_running_sync(state)? {
        return Err(Error::state(format!("pipeline \"{}\" is already running", pipeline.name))
            .cause(
                "its state shows a sync; one that was killed elsewhere shows for 30 seconds more",
            )
            .fix("wait for it to finish, or stop it; df and status work meanwhile"));
    }
    let committer = delivery::claim(pipeline, &SyncOptions::default(), reporter)?;
    committer.read(|state| pipeline.storage.require_segments(state, &pipeline.name))??;
    Ok(committer)
}

struct Run<'a> {
    pipeline: &'a Pipeline,
    options: &'a CompactOptions,
    reporter: &'a Reporter<'a>,
    /// If any table is in a lake.
    committer: Option<Committer<'a>>,
    /// If any is not.
    scratch: Option<CompactScratch>,
}

impl Run<'_> {
    fn compact(&self, id: &QueueId, sink: &dyn Sink) -> Result<Option<Compaction>> {
        let (pipeline, stop) = (self.pipeline, &self.options.stop);
        require_not_stopped(stop)?;
        match (sink.lake(), &self.committer, &self.scratch) {
            (Some(lake), Some(committer), _) => {
                self.merge_lake(id, sink, lake, committer).map(Some)
            }
            (None, _, Some(scratch)) => {
                wait_while_busy(self.reporter, stop, &*pipeline.clock, || {
                    // A sync may have delivered more while the other tables had their turn.
                    sink.compact(&pipeline.history(&pipeline.read_state()?, id), &scratch.folder)
                })
            }
            _ => Ok(None),
        }
    }

    /// Goes on until nothing is left to merge, so that a second run changes nothing.
    fn merge_lake(
        &self,
        id: &QueueId,
        sink: &dyn Sink,
        lake: &dyn Lake,
        committer: &Committer,
    ) -> Result<Compaction> {
        let (pipeline, stop) = (self.pipeline, &self.options.stop);
        let history = || committer.read(|state| pipeline.history(state, id));
        let count_files = || Ok::<_, Error>(lake.list(&history()?.last)?.len() as u64);
        self.deliver(id, committer)?;
        require_no_drift(pipeline, id, &history()?, sink)?;
        let files_before = count_files()?;
        let mut merger = Merger { pipeline, committer, id, lake, stop, altered: BTreeSet::new() };
        while merger.carry_round()? {
            self.deliver(id, committer).map_err(|error| Error {
                what: format!("the merged rows wait in the WAL for the next sync: {}", error.what),
                ..error
            })?;
        }
        if !merger.altered.is_empty() {
            self.reporter.warn(format!(
                "{}: some small files stay, since files that were written with them have been \
                 removed, moved or edited",
                history()?.last.namespace
            ));
        }
        Ok(Compaction { files_before, files_after: count_files()?, ..Compaction::default() })
    }

    /// Fails unless the lake then has all of the table's rows, under their present types.
    fn deliver(&self, id: &QueueId, committer: &Committer) -> Result<()> {
        let is_delivered = || {
            committer.read(|state| {
                state.queue(id).is_none_or(|it| it.next_load() == 0 && it.former_types.is_empty())
            })
        };
        if is_delivered()? {
            return Ok(());
        }
        let options = SyncOptions { stop: self.options.stop.clone(), ..SyncOptions::default() };
        let is_own = |name: &str| id.namespace() == Some(name);
        let flushed = flush_for(self.pipeline, &options, self.reporter, committer, &is_own);
        // What has gone wrong with another table or sink is not this one's failure.
        if is_delivered().unwrap_or(false) {
            return Ok(());
        }
        flushed?;
        Err(Error::new(ErrorKind::Retry, "a load of the table is yet to be delivered")
            .fix(format!("run `skipprd sync -p {} --once`, and compact again", self.pipeline.name)))
    }
}
