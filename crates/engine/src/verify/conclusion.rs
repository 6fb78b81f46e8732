//! Weighs a table's verdict against the log's counts, and says what to do about it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use skippr_connector::{Input, WriteMode};
use skippr_error::{Result, shell_word};

use super::comparison::Subject;
use super::inputs::InputAccount;
use super::pending::is_read_whole;
use super::repair::MAX_KEYS;
use super::report::{DifferenceKind, NamespaceReport};
use super::verdict::{Judge, MAX_NAMED, Verdict};
use crate::pipeline::Pipeline;

/// What all tables of a comparison share.
pub(super) struct Findings<'a> {
    pub pipeline: &'a Pipeline,
    /// The inputs that were read. `None` if the source's have no names.
    pub audited: Option<&'a HashMap<String, Arc<Input>>>,
    pub names: &'a HashMap<u32, String>,
    pub letters: &'a HashSet<(u32, u64)>,
    /// How many dead letters have landed from a file of corrections.
    pub corrected: u64,
    pub has_read_again: bool,
    pub will_repair: bool,
}

pub(super) fn conclude(subject: &Subject, findings: &Findings) -> Result<Verdict> {
    let (Subject { table, evidence, counts, .. }, pipeline) = (subject, findings.pipeline);
    let (queue, is_of_files) = (table.queue, findings.audited.is_some());
    let inputs = InputAccount::new(queue, findings.audited, findings.names);
    let rejected = counts.rejected.load(Relaxed);
    // A record that cannot land hides its key, of which the sink may have an earlier version.
    let hidden = if is_of_files { findings.corrected.min(rejected) } else { rejected };
    let unseen = inputs.unseen_rows + hidden;
    let mut judge = Judge {
        subject,
        inputs: &inputs,
        letters: findings.letters,
        keeps_extras: match table.mode {
            WriteMode::Merge { .. } if queue.sink.is_shared => true,
            WriteMode::Merge { .. } | WriteMode::Append => !is_of_files && !table.follows_deletes(),
            WriteMode::Replace | WriteMode::ReplaceFile => false,
        },
        has_read_again: findings.has_read_again,
        trusts_sweeps: true,
        allows_unseen: unseen > 0,
        will_repair: findings.will_repair,
    };
    let mut verdict = judge.decide()?;

    // The log's count of the sink's rows holds only while no load is on its way.
    let is_quiet = evidence.segments.load(Relaxed) == 0;
    let accounted = counts.stored.load(Relaxed) + verdict.report.missing;
    // A row that someone else has added looks like one that the source has just deleted.
    let has_strangers = queue.sink.contents.as_ref().is_some_and(|known| accounted > known.rows);
    judge.trusts_sweeps = !(verdict.swept > 0 && is_quiet && has_strangers);
    judge.allows_unseen &= verdict.report.unverifiable <= unseen;
    if !judge.trusts_sweeps || judge.allows_unseen != (unseen > 0) {
        verdict = judge.decide()?;
    }

    let report = &mut verdict.report;
    if !table.has_key() && unseen > 0 {
        let logged =
            if pipeline.sink.is_some() { queue.delivered_rows } else { queue.sealed_rows() };
        count_unseen_rows(report, is_quiet.then_some((accounted, logged)), unseen);
    }
    report.namespace = table.name.into();
    (report.source_rows, report.sink_rows) =
        (counts.source.load(Relaxed), counts.sink.load(Relaxed));
    report.dead_letters += rejected;
    if is_of_files {
        report.pending = evidence.pending_rows.load(Relaxed);
    }
    report.unread_inputs = inputs.unread.iter().take(MAX_NAMED).cloned().collect();
    if !table.lost_columns.is_empty() {
        let columns = table.lost_columns.join(", ");
        report.notes.push(format!("the source no longer has {columns}, which is not compared"));
    }
    report.ok = report.failures() == 0;
    if !report.ok {
        advise(&mut verdict, subject, pipeline);
    }
    Ok(verdict)
}

/// Rows with no key cannot be told from those of inputs that are gone, except by their number.
/// `totals` are the rows that the sink has or lacks, and the rows that it was given.
fn count_unseen_rows(report: &mut NamespaceReport, totals: Option<(u64, u64)>, unseen: u64) {
    let surplus = match totals {
        Some((accounted, logged)) => accounted.saturating_sub(logged).min(report.extra),
        None => 0,
    };
    let surplus = surplus.max(report.extra.saturating_sub(unseen));
    let lost = totals.map_or(0, |(accounted, logged)| logged.saturating_sub(accounted));
    (report.unverifiable, report.extra) = (report.extra - surplus, surplus);
    report.missing += lost;
    report.differences.retain(|one| surplus > 0 || one.kind != DifferenceKind::Extra);
    if surplus + lost > 0 {
        let note =
            "some rows are known only by the log's counts, since the source cannot give them again";
        report.notes.push(note.into());
    }
}

fn advise(verdict: &mut Verdict, Subject { table, .. }: &Subject, pipeline: &Pipeline) {
    let (report, name) = (&mut verdict.report, shell_word(table.name));
    let reload = format!("skipprd reload -p {} --namespace {name}", pipeline.name);
    let reload =
        match report.extra > 0 && !table.follows_deletes() && table.mode != WriteMode::Replace {
            true => format!(
                "`{reload} --drop-missing`, which also removes what the source cannot give again"
            ),
            false => format!("`{reload}`"),
        };
    if is_read_whole(pipeline, table.name) && !pipeline.source.capabilities().has_named_inputs {
        let note =
            "a sync reads all of this table, so changes since the last one count as differences";
        report.notes.push(note.into());
    }
    if verdict.newer > 0 {
        report.notes.push(format!(
            "for {} of the keys the sink has the later row by order_by, which a repair leaves",
            verdict.newer
        ));
    }
    report.fix = Some(if !table.has_key() {
        format!("rows that have no key cannot be repaired one by one; run {reload}")
    } else if report.failures() > MAX_KEYS {
        verdict.mending = Default::default();
        format!("too many keys differ for a repair; run {reload}")
    } else if report.extra > 0 && !table.follows_deletes() {
        format!("a repair deletes no row of this table; run {reload}")
    } else {
        format!("run `skipprd verify -p {} --namespace {name} --repair`", pipeline.name)
    });
}
