//! Prometheus metrics, and the routes that an orchestrator probes.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use skippr_engine::{Event, Metrics};
use skippr_error::{Error, Result};

const THREADS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);
const REQUEST_BYTES: u64 = 16 << 10;

/// A name, a type, the help, and the value.
type Family = (&'static str, &'static str, &'static str, fn(&Metrics) -> Option<f64>);

const FAMILIES: [Family; 12] = [
    ("rows_total", "counter", "Rows committed", |own| Some(own.rows as f64)),
    ("bytes_total", "counter", "Bytes of records committed", |own| Some(own.bytes as f64)),
    ("dead_letters_total", "counter", "Records that could not land", |own| {
        Some(own.dead_letters as f64)
    }),
    ("repairs_total", "counter", "Repairs of broken input", |own| Some(own.repairs as f64)),
    ("tombstones_total", "counter", "Kafka messages with no value", |own| {
        Some(own.tombstones as f64)
    }),
    ("commits_total", "counter", "Commits of input", |own| Some(own.commits as f64)),
    ("commit_seconds_total", "counter", "Time that those commits took", |own| {
        Some(own.commit_seconds)
    }),
    ("backlog_rows", "gauge", "Rows that wait in the WAL for a sink", |own| {
        Some(own.backlog_rows as f64)
    }),
    ("backlog_bytes", "gauge", "Their size in the WAL", |own| Some(own.backlog_bytes as f64)),
    ("lag_messages", "gauge", "Kafka offsets past the last commit", |own| {
        own.lag.map(|lag| lag as f64)
    }),
    ("last_success_timestamp_seconds", "gauge", "When all was last well", |own| {
        Some(own.last_success.unwrap_or(0) as f64)
    }),
    ("up", "gauge", "1 while neither the source nor a sink is failing", |own| {
        Some(u8::from(own.is_working).into())
    }),
];

/// The latest figures, by pipeline.
#[derive(Clone)]
pub struct Monitor(Arc<Mutex<BTreeMap<String, Metrics>>>);

impl Monitor {
    pub fn serve(address: &str, pipelines: &[&str]) -> Result<Self> {
        let monitor = Self(Arc::new(Mutex::new(
            pipelines.iter().map(|&name| (name.into(), Metrics::default())).collect(),
        )));
        let whole =
            if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
        let start = |listener: TcpListener| {
            log::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
            (0..THREADS).try_for_each(|_| {
                let (listener, monitor) = (listener.try_clone()?, monitor.clone());
                let answer_all = move || {
                    listener.incoming().flatten().for_each(|client| drop(monitor.answer(&client)))
                };
                std::thread::Builder::new().name("metrics".into()).spawn(answer_all).map(drop)
            })
        };
        let refused = |cause| {
            Error::config(format!("cannot serve metrics at {address}"))
                .cause(cause)
                .fix("give --metrics-addr a free HOST:PORT")
        };
        TcpListener::bind(whole).and_then(start).map_err(refused).map(|()| monitor)
    }

    pub fn take(&self, pipeline: &str, event: &Event) {
        match (event, self.figures().get_mut(pipeline)) {
            (Event::Metrics(latest), Some(own)) => *own = latest.clone(),
            (Event::SyncError(_), Some(own)) => own.is_working = false,
            _ => {}
        }
    }

    fn figures(&self) -> MutexGuard<'_, BTreeMap<String, Metrics>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, mut client: &TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(PATIENCE)).and(client.set_write_timeout(Some(PATIENCE)))?;
        let lines = BufReader::new(client.take(REQUEST_BYTES)).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let mut words = head.first().map_or("", String::as_str).split([' ', '?']);
        let (method, path) = (words.next(), words.next().unwrap_or_default());
        let (status, body) = match path {
            "/metrics" => ("200 OK", self.exposition()),
            // A restart would not mend one pipeline, and would stop the others.
            "/healthz" | "/health" => ("200 OK", "ok\n".into()),
            "/readyz" | "/ready" => match self.figures().iter().find(|(_, own)| !own.is_working) {
                Some((name, _)) => {
                    ("503 Service Unavailable", format!("{name} is starting or failing\n"))
                }
                None => ("200 OK", "ok\n".into()),
            },
            _ => ("404 Not Found", "try /metrics, /healthz or /readyz\n".into()),
        };
        let headers = format!(
            "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close",
            body.len()
        );
        client.write_all(
            format!(
                "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{}",
                if method == Some("HEAD") { "" } else { &body }
            )
            .as_bytes(),
        )
    }

    fn exposition(&self) -> String {
        let (figures, mut text) = (self.figures().clone(), String::new());
        for (name, kind, help, value) in FAMILIES {
            let _ = writeln!(text, "# HELP skippr_{name} {help}.\n# TYPE skippr_{name} {kind}");
            for (pipeline, value) in
                figures.iter().filter_map(|(pipeline, own)| Some((pipeline, value(own)?)))
            {
                let label =
                    pipeline.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
                let _ = writeln!(text, "skippr_{name}{{pipeline=\"{label}\"}} {value}");
            }
        }
        text
    }
}
