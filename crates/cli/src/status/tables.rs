//! A pipeline's counts, by table and by sink.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use skippr_wal::{QueueId, SinkId, State, TableId};

use super::Status;

/// What one sink has of a table, or of all of them.
#[derive(Clone)]
pub struct Share {
    /// With no sink, the WAL.
    pub destination: String,
    /// The error says why it is not known.
    pub held: Result<u64, String>,
    pub undelivered: u64,
}

pub struct Table<'a> {
    pub namespace: &'a str,
    pub loaded: u64,
    pub last_loaded_at: Option<DateTime<Utc>>,
    /// `None` if the letters could not be read.
    pub dead_letters: Option<u64>,
    /// One for each sink, in the order of [`Status::sinks`].
    pub shares: Vec<Share>,
}

impl Status {
    /// The first sink is `None`, as in a [`QueueId`].
    fn sink_names(&self) -> impl Iterator<Item = Option<&String>> {
        let further = self.state().further_sinks.iter().filter(|_| self.has_sink);
        [None].into_iter().chain(further.map(Some))
    }

    fn empty_share(&self, sink: Option<&String>) -> Share {
        let id = sink.cloned().map_or(SinkId::First, SinkId::Further);
        let destination = match self.state().destinations.get(&id) {
            _ if !self.has_sink => "the WAL",
            Some(destination) => destination,
            None => "its sink",
        };
        Share { destination: destination.into(), held: Ok(0), undelivered: 0 }
    }

    fn share(&self, namespace: &str, sink: Option<&String>) -> Share {
        let id = QueueId { table: TableId::Rows(namespace.into()), further_sink: sink.cloned() };
        let empty = self.empty_share(sink);
        match self.state().queue(&id) {
            None => empty,
            Some(queue) if self.has_sink => Share {
                held: self.sink.held(&id),
                undelivered: queue.counted_rows_in_wal(),
                ..empty
            },
            Some(queue) => Share {
                held: skippr_engine::held_in_wal(queue).map_err(|error| error.what),
                ..empty
            },
        }
    }

    /// A namespace that has only dead letters is among them.
    pub(super) fn tables(&self) -> Vec<Table<'_>> {
        let State { namespaces, history, .. } = self.state();
        let causes = self.letters.as_deref();
        let with_letters = causes.into_iter().flatten().map(|cause| &cause.namespace);
        let names: BTreeSet<&String> = namespaces.keys().chain(with_letters).collect();
        let tables = names.into_iter().map(|namespace| {
            let total = history.totals.get(namespace).cloned().unwrap_or_default();
            let dead_letters = causes.map(|causes| {
                causes
                    .iter()
                    .filter(|cause| cause.namespace == *namespace)
                    .map(|cause| cause.count)
                    .sum()
            });
            Table {
                namespace,
                loaded: total.loaded_rows,
                last_loaded_at: total.last_loaded_at,
                dead_letters,
                shares: self.sink_names().map(|sink| self.share(namespace, sink)).collect(),
            }
        });
        tables.collect()
    }

    /// Each sink's sum over `tables`.
    pub(super) fn sinks(&self, tables: &[Table]) -> Vec<Share> {
        let sum = |(at, sink)| {
            let shares = tables.iter().map(|table: &Table| -> &Share { &table.shares[at] });
            Share {
                held: shares.clone().map(|share| share.held.clone()).sum(),
                undelivered: shares.map(|share| share.undelivered).sum(),
                ..self.empty_share(sink)
            }
        };
        self.sink_names().enumerate().map(sum).collect()
    }
}

/// Adds the keys that the whole pipeline and each of its tables have alike.
pub fn with_shares(mut report: Value, shares: &[Share]) -> Value {
    let share = |Share { destination, held, undelivered }: &Share| {
        json!({
            "destination": destination,
            "held_rows": held.as_ref().ok(),
            "held_rows_unknown": held.as_ref().err(),
            "undelivered_rows": undelivered,
        })
    };
    report["held_rows"] = json!(shares[0].held.as_ref().ok());
    report["undelivered_rows"] = shares.iter().map(|share| share.undelivered).sum::<u64>().into();
    report["sinks"] = shares.iter().map(share).collect();
    report
}
