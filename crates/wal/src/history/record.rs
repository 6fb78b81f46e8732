//! One run in the history, and what a commit tells of it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{clipped, json_bytes};
use crate::delivery::is_default;
use crate::runs::OpenRun;

/// Of one run. Its totals still count every table.
const MAX_TABLES: usize = 200;
/// Of one run. The latest stay, and its totals count all warnings.
const MAX_MESSAGES: usize = 20;
const MESSAGE_BYTES: usize = 600;
const CONCEALED: &str = "left out, since it is from before fields were dropped or hashed";

/// The commands whose runs the history has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunVerb {
    Sync,
    Reload,
    /// `deadletters retry`.
    Retry,
    /// `verify --repair`.
    Repair,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartedRun {
    #[serde(flatten)]
    pub open: OpenRun,
    pub verb: RunVerb,
    /// Its pipeline drops or hashes fields, so none of its messages quotes input.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conceals: bool,
}

/// What a commit says beside its changes: when it was made, by which run, and what that run has
/// met since its last commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunNote {
    pub at: DateTime<Utc>,
    /// `None` for a command that loads no rows, such as `discover`.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<StartedRun>,
    /// What the changes do not show, such as repairs, by namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub tables: BTreeMap<String, RunCounts>,
    #[serde(skip_serializing_if = "is_default")]
    pub messages: Vec<Message>,
    /// With those that `messages` had no room for.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub pulse: Option<Pulse>,
    #[serde(skip_serializing_if = "is_default")]
    pub ending: Option<Ending>,
}

/// Of one table in one run, or of the whole run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunCounts {
    #[serde(skip_serializing_if = "is_default")]
    pub rows: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub dead_letters: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub repairs: u64,
    /// Fields that were added, retyped or removed. A first schema counts as one.
    #[serde(skip_serializing_if = "is_default")]
    pub schema_changes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: u64,
    /// Whichever run has committed them. A row counts once for each sink.
    #[serde(skip_serializing_if = "is_default")]
    pub delivered_rows: u64,
    /// How long the sinks took over its loads.
    #[serde(skip_serializing_if = "is_default")]
    pub delivery_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub severity: Severity,
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fix: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// How often it was said, and when last.
    pub count: u64,
    pub at: DateTime<Utc>,
}

/// How a running sync stands, for readers in other processes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pulse {
    /// The source or a sink is failing.
    pub is_failing: bool,
    /// It is in a scan that has no end, so input lands as it comes.
    pub is_streaming: bool,
    pub lag_messages: Option<u64>,
    pub lag_bytes: Option<u64>,
    pub lag_seconds: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Ok,
    Failed {
        error: String,
        fix: Option<String>,
    },
    /// It never told its end, and a later run has taken its place.
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    /// Runs are counted from 1.
    pub number: u64,
    pub run: StartedRun,
    pub last_commit_at: DateTime<Utc>,
    /// `None` if it is still going, or was killed and no run has come since.
    pub ending: Option<Ending>,
    /// The runs just before it that it stands for, since they too did nothing and said the same: how
    /// many, and when the first of them started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: Option<(u64, DateTime<Utc>)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub total: RunCounts,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tables: BTreeMap<String, RunCounts>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub messages: Vec<Message>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pulse: Option<Pulse>,
    /// Its size as JSON, once it has ended.
    #[serde(default)]
    pub(super) bytes: usize,
}

impl RunCounts {
    pub fn add(&mut self, more: &Self) {
        self.rows += more.rows;
        self.dead_letters += more.dead_letters;
        self.repairs += more.repairs;
        self.schema_changes += more.schema_changes;
        self.warnings += more.warnings;
        self.delivered_rows += more.delivered_rows;
        self.delivery_ms += more.delivery_ms;
    }
}

impl Message {
    pub fn new(severity: Severity, text: &str, fix: Option<&str>, at: DateTime<Utc>) -> Self {
        let (text, fix) = (clipped(text, MESSAGE_BYTES), fix.map(|it| clipped(it, MESSAGE_BYTES)));
        Self { severity, text, fix, namespace: None, count: 1, at }
    }

    /// Adds it to the end of `all`. If that is full, the oldest warning makes room before any error.
    pub fn add_to(mut self, all: &mut Vec<Self>) {
        if let Some(index) = all.iter().position(|earlier| earlier.text == self.text) {
            self.count += all.remove(index).count;
        } else if all.len() >= MAX_MESSAGES {
            let warning = all.iter().position(|earlier| earlier.severity == Severity::Warning);
            all.remove(warning.unwrap_or(0));
        }
        all.push(self);
    }
}

impl Ending {
    pub fn of(failure: Option<&skippr_error::Error>) -> Self {
        failure.map_or(Self::Ok, |error| Self::Failed {
            error: clipped(&error.summary(), MESSAGE_BYTES),
            fix: error.fix.as_ref().map(|fix| clipped(fix, MESSAGE_BYTES)),
        })
    }
}

impl RunRecord {
    pub(super) fn new(number: u64, run: StartedRun) -> Self {
        let (total, tables, messages) = Default::default();
        let last_commit_at = run.open.started_at;
        let (ending, repeats, pulse, bytes) = (None, None, None, 0);
        Self { number, run, last_commit_at, ending, repeats, total, tables, messages, pulse, bytes }
    }

    pub(super) fn add(
        &mut self,
        note: RunNote,
        tables: BTreeMap<String, RunCounts>,
        refused: &BTreeMap<String, u64>,
    ) {
        self.last_commit_at = note.at;
        self.pulse = note.pulse.or(self.pulse.take());
        self.total.warnings += note.warnings;
        for (name, counts) in tables {
            self.total.add(&counts);
            self.table(name).into_iter().for_each(|table| table.add(&counts));
        }
        // An earlier run may have committed the rows, and it keeps its count.
        for (name, &rows) in refused {
            let counted = self.tables.get_mut(name).map(|table| &mut table.rows);
            let rows = counted.as_ref().map_or(rows, |counted| rows.min(**counted));
            counted.into_iter().for_each(|counted| *counted -= rows);
            self.total.rows = self.total.rows.saturating_sub(rows);
        }
        for message in note.messages {
            let subject =
                message.namespace.clone().filter(|_| message.severity == Severity::Warning);
            if let Some(table) = subject.and_then(|name| self.table(name)) {
                table.warnings += message.count;
            }
            message.add_to(&mut self.messages);
        }
    }

    fn table(&mut self, name: String) -> Option<&mut RunCounts> {
        let has_room = self.tables.len() < MAX_TABLES || self.tables.contains_key(&name);
        has_room.then(|| self.tables.entry(name).or_default())
    }

    fn is_idle(&self) -> bool {
        RunCounts { warnings: 0, delivery_ms: 0, ..self.total } == RunCounts::default()
    }

    /// Whether it has done nothing, and ended just as `earlier` did.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        let [said, said_before] =
            [self, earlier].map(|record| record.messages.iter().map(|message| &message.text));
        self.is_idle()
            && earlier.is_idle()
            && (self.run.verb, &self.ending) == (earlier.run.verb, &earlier.ending)
            && said.eq(said_before)
    }

    pub(super) fn stand_for(&mut self, earlier: &Self) {
        let (count, since) = earlier.repeats.unwrap_or((0, earlier.run.open.started_at));
        self.repeats = Some((count + 1, since));
    }

    /// Call it once the run has ended.
    pub(super) fn weigh(&mut self) {
        self.pulse = None;
        self.bytes = json_bytes(self);
    }

    /// The higher it is, the longer the run is kept.
    pub(super) fn interest(&self) -> u8 {
        let is_ok = self.ending == Some(Ending::Ok);
        match self.is_idle() {
            true if is_ok => 0,
            false if is_ok && self.total.dead_letters + self.total.schema_changes == 0 => 1,
            _ => 2,
        }
    }

    /// Its messages may quote a field that is dropped or hashed by now.
    pub(super) fn conceal(&mut self) {
        if std::mem::replace(&mut self.run.conceals, true) {
            return;
        }
        self.messages.clear();
        if let Some(ending @ Ending::Failed { .. }) = &mut self.ending {
            *ending = Ending::Failed { error: format!("its error is {CONCEALED}"), fix: None };
        }
        if self.ending.is_some() {
            self.weigh();
        }
    }
}
