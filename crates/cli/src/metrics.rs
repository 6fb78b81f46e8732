//! Prometheus metrics, and the routes that an orchestrator probes.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::{Response, StatusCode};
use skippr_engine::{Event, Metrics, SinkSummary};
use skippr_error::{Error, Result};

use crate::http::{self, Server};

/// How long a client has to send its request and take the answer.
const PATIENCE: Duration = Duration::from_secs(2);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A name, a type, the help, and the value.
type Family = (&'static str, &'static str, &'static str, fn(&Metrics) -> Option<f64>);

const FAMILIES: [Family; 15] = [
    ("rows_total", "counter", "Rows committed", |metrics| Some(metrics.rows as f64)),
    ("bytes_total", "counter", "Bytes of records committed", |metrics| Some(metrics.bytes as f64)),
    ("dead_letters_total", "counter", "Records that could not land", |metrics| {
        Some(metrics.dead_letters as f64)
    }),
    ("repairs_total", "counter", "Repairs of broken input", |metrics| Some(metrics.repairs as f64)),
    ("tombstones_total", "counter", "Kafka messages with no value", |metrics| {
        Some(metrics.tombstones as f64)
    }),
    ("commits_total", "counter", "Commits of input", |metrics| Some(metrics.commits as f64)),
    ("commit_seconds_total", "counter", "Time that those commits took", |metrics| {
        Some(metrics.commit_seconds)
    }),
    ("backlog_rows", "gauge", "Rows that wait in the WAL for a sink", |metrics| {
        Some(metrics.backlog_rows as f64)
    }),
    ("backlog_bytes", "gauge", "Their size in the WAL", |metrics| {
        Some(metrics.backlog_bytes as f64)
    }),
    ("lag_messages", "gauge", "Kafka offsets past the last commit", |metrics| {
        metrics.lag.map(|lag| lag as f64)
    }),
    ("log_lag_bytes", "gauge", "The source's log of changes past the last commit", |metrics| {
        metrics.log.map(|log| log.lag_bytes as f64)
    }),
    ("log_lag_seconds", "gauge", "How far the last commit is behind that log", |metrics| {
        metrics.log?.lag_seconds
    }),
    ("log_retained_bytes", "gauge", "The log that the source keeps for this pipeline", |metrics| {
        metrics.log?.retained_bytes.map(|bytes| bytes as f64)
    }),
    ("last_success_timestamp_seconds", "gauge", "When all was last well", |metrics| {
        Some(metrics.last_success.unwrap_or(0) as f64)
    }),
    ("up", "gauge", "1 while neither the source nor a sink is failing", |metrics| {
        Some(u8::from(metrics.is_working).into())
    }),
];

/// As [`Family`], of each of a pipeline's several sinks.
type SinkFamily = (&'static str, &'static str, &'static str, fn(&SinkSummary) -> u64);

const SINK_FAMILIES: [SinkFamily; 3] = [
    ("sink_rows_total", "counter", "Rows delivered to one of several sinks", |it| {
        it.delivered_rows
    }),
    ("sink_backlog_rows", "gauge", "Rows that wait in the WAL for it", |it| it.undelivered_rows),
    ("sink_up", "gauge", "1 while neither it nor a table in it is failing", |it| it.ok.into()),
];

/// The latest figures, by pipeline.
#[derive(Clone)]
pub struct Monitor(Arc<Mutex<BTreeMap<String, Metrics>>>);

impl Monitor {
    /// The routes answer for as long as the server is kept.
    pub fn serve(address: &str, pipelines: &[&str]) -> Result<(Self, Server)> {
        let monitor = Self(Arc::new(Mutex::new(
            pipelines.iter().map(|&name| (name.into(), Metrics::default())).collect(),
        )));
        let whole =
            if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
        let refused = |cause| {
            Error::config(format!("cannot serve metrics at {address}"))
                .cause(cause)
                .fix("give --metrics-addr a free HOST:PORT")
        };
        let routes = monitor.clone();
        let server =
            Server::start(whole, PATIENCE, move |request| routes.answer(request.uri.path()));
        let server = server.map_err(refused)?;
        log::info!("serving metrics at http://{}/metrics", server.address);
        Ok((monitor, server))
    }

    pub fn take(&self, pipeline: &str, event: &Event) {
        match (event, self.figures().get_mut(pipeline)) {
            (Event::Metrics(latest), Some(metrics)) => *metrics = latest.clone(),
            (Event::SyncError(_), Some(metrics)) => metrics.is_working = false,
            _ => {}
        }
    }

    fn figures(&self) -> MutexGuard<'_, BTreeMap<String, Metrics>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, path: &str) -> Response<String> {
        let (status, body) = match path {
            "/metrics" => (StatusCode::OK, self.exposition()),
            // A restart would not mend one pipeline, and would stop the others.
            "/healthz" | "/health" => (StatusCode::OK, "ok\n".into()),
            "/readyz" | "/ready" => {
                match self.figures().iter().find(|(_, metrics)| !metrics.is_working) {
                    Some((name, _)) => (
                        StatusCode::SERVICE_UNAVAILABLE,
                        format!("{name} is starting or failing\n"),
                    ),
                    None => (StatusCode::OK, "ok\n".into()),
                }
            }
            _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
        };
        http::response(status, PROMETHEUS_TEXT, body)
    }

    fn exposition(&self) -> String {
        let (figures, mut text) = (self.figures().clone(), String::new());
        let head = |name, kind, help| {
            format!("# HELP skippr_{name} {help}.\n# TYPE skippr_{name} {kind}\n")
        };
        let escape =
            |label: &str| label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        for (name, kind, help, value) in FAMILIES {
            text += &head(name, kind, help);
            for (pipeline, value) in
                figures.iter().filter_map(|(pipeline, metrics)| Some((pipeline, value(metrics)?)))
            {
                let label = escape(pipeline);
                let _ = writeln!(text, "skippr_{name}{{pipeline=\"{label}\"}} {value}");
            }
        }
        let has_sinks = figures.values().any(|metrics| !metrics.sinks.is_empty());
        for (name, kind, help, value) in SINK_FAMILIES.into_iter().filter(|_| has_sinks) {
            text += &head(name, kind, help);
            for (pipeline, metrics) in &figures {
                for sink in &metrics.sinks {
                    let labels = format!(
                        "pipeline=\"{}\",sink=\"{}\"",
                        escape(pipeline),
                        escape(&sink.sink)
                    );
                    let _ = writeln!(text, "skippr_{name}{{{labels}}} {}", value(sink));
                }
            }
        }
        text
    }
}
