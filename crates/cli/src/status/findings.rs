//! What `status` must ask a pipeline's source and sinks. One that cannot be reached is among the
//! findings, and no error.

use std::collections::BTreeMap;
use std::sync::Arc;

use skippr_engine::{Check, LogLag, Pipeline};
use skippr_error::Result;
use skippr_wal::{QueueId, State};

#[derive(Default)]
pub struct SourceFindings {
    pub log: Option<LogLag>,
    pub problems: Vec<Check>,
}

pub struct SinkFindings {
    pub problems: Vec<Check>,
    /// Each error says why the count is not known.
    held: Result<BTreeMap<QueueId, Result<u64, String>>, String>,
}

impl SourceFindings {
    pub fn ask(name: &str, pipeline: &Result<Arc<Pipeline>>, state: &State) -> Self {
        let ask = || skippr_engine::log_lag(pipeline.as_ref().map_err(Clone::clone)?, state);
        match state.followed_server.is_some().then(ask) {
            None => Self::default(),
            Some(Ok(log)) => Self { log, problems: Vec::new() },
            Some(Err(error)) => {
                let problems = vec![Check::warning(&format!("{name} lag is not known"), error)];
                Self { log: None, problems }
            }
        }
    }
}

impl SinkFindings {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self { problems: Vec::new(), held: Err(why.into()) }
    }

    pub fn ask(name: &str, pipeline: &Result<Arc<Pipeline>>, state: &State) -> Self {
        let has_delivered = state.queues().any(|(_, table)| table.has_reached_a_sink());
        let pipeline = match pipeline {
            Ok(pipeline) => pipeline,
            Err(error) => {
                let problem =
                    Check::warning(&format!("{name} sink was not checked"), error.clone());
                let problems = Vec::from_iter(has_delivered.then_some(problem));
                return Self { problems, ..Self::unknown(error.summary()) };
            }
        };
        // Side by side, so that a sink which is frozen is waited for only once.
        std::thread::scope(|scope| {
            let held = scope.spawn(|| skippr_engine::held_rows(pipeline, state));
            let problems = has_delivered.then(|| skippr_engine::sink_checks(pipeline, state));
            let held = held.join().unwrap_or_default().into_iter();
            let held = held.map(|(id, rows)| (id, rows.map_err(|error| error.summary())));
            Self { problems: problems.unwrap_or_default(), held: Ok(held.collect()) }
        })
    }

    pub fn has_all_counts(&self) -> bool {
        self.held.as_ref().is_ok_and(|held| held.values().all(Result::is_ok))
    }

    pub fn held(&self, id: &QueueId) -> Result<u64, String> {
        let counted = self.held.as_ref()?.get(id).cloned();
        counted.unwrap_or_else(|| Err("the table is new, and has not been counted yet".into()))
    }
}
