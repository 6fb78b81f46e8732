//! What a run tells its front.

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Serialize;
use serde_json::Value;
use skippr_connector::LogStanding;
use skippr_error::{Error, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    DiscoverStart,
    DiscoverComplete {
        ok: bool,
        namespaces_discovered: usize,
        total_fields: usize,
        elapsed_ms: u64,
    },
    SyncStart,
    SyncStatus {
        total_rows: u64,
        dead_letters: u64,
        undelivered_rows: u64,
        elapsed_ms: u64,
    },
    SyncComplete(SyncSummary),
    NamespaceDiscovered {
        namespace: String,
        field_count: usize,
    },
    SchemaEvolved {
        namespace: String,
        fields_added: Vec<String>,
        fields_changed: Vec<String>,
        fields_removed: Vec<String>,
        /// For people, a line for each change. Empty for a namespace's first schema.
        details: Vec<String>,
    },
    /// A sink writes its earlier files again, since these columns have changed their types.
    FilesRewritten {
        namespace: String,
        columns: Vec<String>,
        done: usize,
        files: usize,
    },
    Warning {
        message: String,
    },
    DiscoverError(#[serde(serialize_with = "error_fields")] Error),
    SyncError(#[serde(serialize_with = "error_fields")] Error),
    /// For a monitor only, whenever it may have changed.
    Metrics(Metrics),
    /// For a live display only: too frequent for a log.
    Progress {
        bytes: u64,
        total_bytes: Option<u64>,
        records: u64,
    },
}

/// Counts are of this run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metrics {
    pub rows: u64,
    pub bytes: u64,
    pub dead_letters: u64,
    pub repairs: u64,
    pub tombstones: u64,
    pub backlog_rows: u64,
    pub backlog_bytes: u64,
    pub sinks: Vec<SinkSummary>,
    /// Messages that a topic has beyond the last commit.
    pub lag: Option<u64>,
    pub log: Option<LogLag>,
    pub commits: u64,
    pub commit_seconds: f64,
    /// Neither the source nor a sink is failing.
    pub is_working: bool,
    /// In seconds since 1970: when a pass last ended well, or one with no end was last working.
    pub last_success: Option<i64>,
    /// Set while it waits for its next pass: how long that wait is.
    pub pause: Option<std::time::Duration>,
}

/// How far a pipeline is behind the log of changes that it follows.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LogLag {
    pub lag_bytes: u64,
    /// `None` if the source has not told a time yet.
    pub lag_seconds: Option<f64>,
    /// `None` if the server keeps no log for its readers.
    pub retained_bytes: Option<u64>,
}

impl LogLag {
    /// Unless `is_current`, the log may have grown since that look.
    pub(crate) fn of(standing: LogStanding, now: DateTime<Utc>, is_current: bool) -> Self {
        let LogStanding { lag_bytes, retained_bytes, as_of, .. } = standing;
        let since = |as_of: i64| (now.timestamp_micros().saturating_sub(as_of) / 1000).max(0);
        let millis = if lag_bytes == 0 && is_current { Some(0) } else { as_of.map(since) };
        Self { lag_bytes, lag_seconds: millis.map(|millis| millis as f64 / 1000.0), retained_bytes }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct SyncSummary {
    pub ok: bool,
    pub namespaces_synced: usize,
    pub total_rows: u64,
    pub dead_letters: u64,
    pub dead_letters_by_code: BTreeMap<&'static str, u64>,
    pub repairs: u64,
    pub repairs_by_kind: BTreeMap<&'static str, u64>,
    /// Files whose layout, and columns whose reading, had to be guessed.
    pub guesses_by_kind: BTreeMap<&'static str, u64>,
    /// Kafka messages with no value.
    pub tombstones: u64,
    /// Sibling columns that this run added, as `namespace.column`.
    pub siblings: Vec<String>,
    /// To a sink, whichever run has committed them. Of several sinks, to the one that got the most.
    pub delivered_rows: u64,
    /// A row that waits for several sinks counts once.
    pub undelivered_rows: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sinks: Vec<SinkSummary>,
    pub elapsed_ms: u64,
}

/// How one of several sinks stands. A pipeline with one sink has none of these.
#[derive(Clone, Debug, Serialize)]
pub struct SinkSummary {
    pub sink: String,
    /// It can be reached, and none of its tables has failed.
    pub ok: bool,
    pub delivered_rows: u64,
    pub undelivered_rows: u64,
}

fn error_fields<S: serde::Serializer>(error: &Error, out: S) -> Result<S::Ok, S::Error> {
    serde_json::json!({"error": error.summary(), "fix": error.fix}).serialize(out)
}

impl Event {
    fn phase(&self) -> &'static str {
        match self {
            Event::DiscoverStart | Event::SyncStart => "start",
            Event::DiscoverComplete { .. } | Event::SyncComplete(_) => "complete",
            Event::NamespaceDiscovered { .. } | Event::SchemaEvolved { .. } => "schema",
            Event::DiscoverError(_) | Event::SyncError(_) => "error",
            Event::SyncStatus { .. }
            | Event::FilesRewritten { .. }
            | Event::Warning { .. }
            | Event::Progress { .. }
            | Event::Metrics(_) => "running",
        }
    }
}

/// Carries the events of one run of one pipeline to a front.
pub struct Reporter<'a> {
    pipeline: String,
    run_id: String,
    listener: Box<Listener<'a>>,
}

type Listener<'a> = dyn Fn(&Reporter, &Event) + Send + Sync + 'a;

impl<'a> Reporter<'a> {
    pub fn new(pipeline: &str, listener: impl Fn(&Reporter, &Event) + Send + Sync + 'a) -> Self {
        let run_id = skippr_wal::random_id().unwrap_or_default();
        Self { pipeline: pipeline.into(), run_id, listener: Box::new(listener) }
    }

    pub fn pipeline(&self) -> &str {
        &self.pipeline
    }

    pub fn emit(&self, event: Event) {
        (self.listener)(self, &event);
    }

    pub(crate) fn warn(&self, message: impl Into<String>) {
        self.emit(Event::Warning { message: message.into() });
    }

    /// The event with the fields that all events have.
    pub fn to_json(&self, event: &Event) -> Value {
        let mut json = serde_json::to_value(event).unwrap_or_default();
        json["phase"] = event.phase().into();
        json["pipeline"] = self.pipeline.clone().into();
        json["run_id"] = self.run_id.clone().into();
        json["timestamp"] = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, false).into();
        json
    }
}
