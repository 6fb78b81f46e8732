//! A source of changes, as small as one can be. `tests/test_changes.py` drives the SQL sinks with it.
//!
//! It syncs the pipeline `p` of `./skippr.yml` once, but reads `changes.jsonl` in place of the
//! pipeline's own source. Each line is one change to a table of `id`, `name` and `body`, such as
//! `{"operation": "update", "id": 1, "name": "Ada", "unsent": ["body"]}`.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde::Deserialize;
use skippr_connector::adapters::table_scans::{self, ScanCallback, ScanOutput, TableScan};
use skippr_connector::changes::{ChangeBatch, Operation, RowChange};
use skippr_connector::{Capabilities, LogView, ReadContext, Source, SourceReader, WriteMode};
use skippr_decode::ReadOptions;
use skippr_engine::{Event, Reporter, SyncOptions, sync};
use skippr_error::{Context, Error, Result};
use skippr_project::{Overrides, Project};
use skippr_wal::Checkpoint;

const LOG: &str = "changes.jsonl";

#[derive(Deserialize)]
struct Line {
    operation: String,
    id: Option<i64>,
    name: Option<String>,
    body: Option<String>,
    /// In microseconds since 1970. By default, the line's number.
    at: Option<i64>,
    #[serde(default)]
    unsent: Vec<String>,
}

struct ChangeLog(ReadOptions);

impl Source for ChangeLog {
    fn describe(&self) -> String {
        LOG.into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { can_reread: true, has_changes: true, ..Capabilities::default() }
    }

    fn check(&self) -> Result<String> {
        Ok(self.describe())
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
        let scan = TableScan {
            key: LOG.into(),
            namespace: "p".into(),
            is_uniform: true,
            read: Box::new(read),
        };
        table_scans::reader(vec![scan], self.capabilities(), context, log)
    }
}

/// The checkpoint is the count of lines that have been read.
fn read(
    from: Option<Checkpoint>,
    _: &WriteMode,
    outlet: &mut ScanCallback,
) -> Result<Option<Checkpoint>> {
    let done = from.map_or(Ok(0), |checkpoint| checkpoint.read())?;
    let text = std::fs::read_to_string(LOG).context(|| format!("cannot read {LOG}"))?;
    let lines = text.lines().skip(done).map(serde_json::from_str);
    let lines: Vec<Line> = lines.collect::<Result<_, _>>().map_err(damaged)?;
    let columns: [(_, ArrayRef, _); 3] = [
        ("id", Arc::new(Int64Array::from_iter(lines.iter().map(|line| line.id))), true),
        (
            "name",
            Arc::new(StringArray::from_iter(lines.iter().map(|line| line.name.as_ref()))),
            true,
        ),
        (
            "body",
            Arc::new(StringArray::from_iter(lines.iter().map(|line| line.body.as_ref()))),
            true,
        ),
    ];
    let change = |(line, order): (&Line, i64)| {
        let operation =
            Operation::named(&line.operation).ok_or_else(|| damaged(&line.operation))?;
        Ok(RowChange {
            operation,
            order,
            changed_at: line.at.unwrap_or(order),
            unsent: line.unsent.clone(),
        })
    };
    outlet(ScanOutput::Changes(ChangeBatch {
        rows: RecordBatch::try_from_iter_with_nullable(columns).map_err(damaged)?,
        changes: lines.iter().zip(done as i64..).map(change).collect::<Result<_>>()?,
    }))?;
    Checkpoint::new(&(done + lines.len())).map(Some)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("{LOG} has a line that is no change")).cause(cause)
}

fn main() -> Result<ExitCode> {
    let project = Project::open(Path::new("skippr.yml"), &Overrides::default())?;
    let pipeline =
        project.pipeline_reading("p", Some(Arc::new(ChangeLog(ReadOptions::default()))))?;
    let reporter = Reporter::new("p", |_, event| {
        if let Event::SyncError(error) = event {
            eprintln!("{error}");
        }
    });
    let summary = sync(&pipeline, &SyncOptions { once: true, ..SyncOptions::default() }, &reporter);
    Ok(if summary.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
