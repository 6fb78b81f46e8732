//! One comparison: sums of buckets first, and then the keys of those buckets that differ.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io::Cursor;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow_array::RecordBatch;
use skippr_connector::ReadMode;
use skippr_decode::read_back;
use skippr_error::{Error, Result};
use skippr_wal::{LogTail, QueueId, State};

use super::conclusion::{Findings, conclude};
use super::evidence::{Evidence, Whereabouts, Witness};
use super::inputs::InputNumbers;
use super::pending;
use super::repair::Mending;
use super::report::{NamespaceReport, VerifyReport};
use super::sides::{Scanned, Sides};
use super::sums::Sums;
use super::table::Table;
use crate::decode::DecodedRows;
use crate::events::Reporter;
use crate::letters::{LetterTotals, LetterTrace, trace_letters};

/// A table while it is compared.
pub(super) struct Subject<'a> {
    pub table: Table<'a>,
    sums: Sums,
    pub evidence: Evidence,
    pub counts: Counts,
}

/// Of the latest reading.
#[derive(Default)]
pub(super) struct Counts {
    pub source: AtomicU64,
    pub rejected: AtomicU64,
    pub sink: AtomicU64,
    /// With the rows that are marked as deleted, and the earlier versions of a history.
    pub stored: AtomicU64,
}

impl Counts {
    fn add_records(&self, records: &DecodedRows) {
        self.source.fetch_add(records.rows.as_ref().map_or(0, |it| it.num_rows() as u64), Relaxed);
        self.rejected.fetch_add(records.rejected, Relaxed);
    }

    fn add_rows(&self, rows: &RecordBatch, stored: u64) {
        self.sink.fetch_add(rows.num_rows() as u64, Relaxed);
        self.stored.fetch_add(stored, Relaxed);
    }
}

impl Subject<'_> {
    pub fn add(&self, witness: Witness, rows: &RecordBatch, place: Whereabouts) -> Result<()> {
        self.evidence.add((&self.table, &self.sums), witness, rows, place)
    }

    fn differs(&self) -> bool {
        self.sums.share_that_differs() > 0.0
    }
}

pub(super) struct Comparison<'a> {
    sides: &'a Sides<'a>,
    subjects: Vec<Subject<'a>>,
    failures: BTreeMap<String, Error>,
    /// No one namespace was asked for.
    is_of_all: bool,
    numbers: InputNumbers,
    report: VerifyReport,
}

/// A table that a repair can do something for.
pub(super) type Patient<'a> = (Table<'a>, Mending);

impl<'a> Comparison<'a> {
    pub fn new(sides: &'a Sides<'a>, only: Option<&str>) -> Self {
        let (pipeline, state) = (sides.pipeline, &sides.dataset.state);
        let (subjects, failures, numbers, report) = Default::default();
        let mut this =
            Self { sides, subjects, failures, is_of_all: only.is_none(), numbers, report };
        for (name, saved) in &state.namespaces {
            if only.is_some_and(|only| only != name) {
                continue;
            }
            if only.is_none() && !pipeline.sorts_records() && !pipeline.source.covers(name) {
                this.report.retired_namespaces.push(name.clone());
                continue;
            }
            let columns =
                sides.source_columns.get(name).filter(|_| !pipeline.has_record_field_path());
            let id = QueueId::of_rows(name, sides.sink);
            let Some(queue) = state.queue(&id) else { continue };
            match super::require_comparable(pipeline, name)
                .and_then(|()| Table::new(pipeline, name, saved, (id, queue), columns))
            {
                Ok(table) => this.subjects.push(Subject {
                    table,
                    sums: Sums::for_rows(queue.rows()),
                    evidence: Evidence::new(pipeline.storage.scratch().path, 0.0),
                    counts: Counts::default(),
                }),
                Err(error) => _ = this.failures.insert(name.clone(), error),
            }
        }
        this
    }

    /// `tail` stands where the sides were opened. It is a conflict if all must be done again.
    pub fn run(
        mut self,
        tail: &mut LogTail,
        will_repair: bool,
    ) -> Result<(VerifyReport, Vec<Patient<'a>>)> {
        let (sides, source) = (self.sides, self.sides.pipeline.source.capabilities());
        let mut audited = self.sum()?.inputs;
        audited.extend(self.narrow()?.inputs);

        // A file that has not landed shows in no sum, and is still to be counted.
        let open = self.subjects.iter().filter(|it| source.has_named_inputs || it.differs());
        let open: Vec<&Subject> = open.collect();
        let mut previewed = Scanned::default();
        if !open.is_empty() {
            pending::add_waiting(sides, &open)?;
            previewed = pending::add_later(sides, tail, &open)?;
        }
        let (letters, totals) = self.trace_letters(tail, &open)?;
        let names = self.numbers.names();
        let mut findings = Findings {
            pipeline: sides.pipeline,
            audited: source.has_named_inputs.then_some(&audited),
            names: &names,
            letters: &letters,
            corrected: totals.corrected,
            has_read_again: false,
            will_repair,
        };
        let verdicts = self.subjects.iter().map(|subject| conclude(subject, &findings));
        let mut verdicts = verdicts.collect::<Result<Vec<_>>>()?;

        // With no log of changes, a row that came and went meanwhile shows only in another reading.
        let has_failed = |index: &usize| verdicts[*index].report.failures() > 0;
        let suspects: Vec<usize> = (0..verdicts.len()).filter(has_failed).collect();
        if !source.has_named_inputs && !source.has_changes && !suspects.is_empty() {
            let failures = self.read_again(&suspects)?.failures;
            let again: Vec<&Subject> =
                suspects.iter().map(|&index| &self.subjects[index]).collect();
            pending::add_later(sides, tail, &again)?;
            self.failures.extend(failures);
            findings.has_read_again = true;
            for index in suspects {
                verdicts[index] = conclude(&self.subjects[index], &findings)?;
            }
        }

        let (mut report, mut patients) = (self.report, Vec::new());
        for (subject, mut verdict) in self.subjects.into_iter().zip(verdicts) {
            let name = subject.table.name;
            if let Some(error) = previewed.failures.remove(name) {
                let error = sides.pipeline.redact(error);
                let (error, fix) = (error.summary(), error.fix);
                verdict.report.notes.push(format!("the next sync will fail: {error}"));
                // Without a look at what is on its way, a repair might get ahead of the sync.
                verdict.mending = Mending::default();
                (verdict.report.ok, verdict.report.fix) = (false, fix);
            } else if verdict.report.pending > 0 {
                note_failed_sync(&mut verdict.report, &subject.table, &sides.dataset.state);
            }
            if !self.failures.contains_key(name) {
                report.namespaces.push(verdict.report);
                patients.push((subject.table, verdict.mending));
            }
        }
        let seen = sides.source_columns.keys().chain(previewed.columns.keys());
        let unloaded = seen.filter(|name| !sides.dataset.state.namespaces.contains_key(*name));
        for name in BTreeSet::from_iter(unloaded) {
            match sides.pipeline.missing_merge_key(name).filter(|_| self.is_of_all) {
                Some(error) => drop(self.failures.insert(name.clone(), error)),
                None => report.unloaded_namespaces.push(name.clone()),
            }
        }
        report.namespaces.extend(self.failures.into_iter().map(|(namespace, error)| {
            let error = sides.pipeline.redact(error);
            let (error, fix) = (Some(error.summary()), error.fix);
            NamespaceReport { namespace, error, fix, ..NamespaceReport::default() }
        }));
        report.namespaces.sort_by(|one, other| one.namespace.cmp(&other.namespace));
        report.pipeline.clone_from(&sides.pipeline.name);
        report.lost_dead_letters = totals.lost;
        report.ok = totals.lost == 0 && report.namespaces.iter().all(|namespace| namespace.ok);
        patients.retain(|(_, mending)| !mending.is_empty());
        Ok((report, patients))
    }

    fn tables(&self, is_wanted: impl Fn(usize, &Subject) -> bool) -> Vec<(usize, &Table<'a>)> {
        let all = self.subjects.iter().enumerate();
        all.filter(|(index, it)| is_wanted(*index, it))
            .map(|(index, it)| (index, &it.table))
            .collect()
    }

    /// Goes on without the tables that could not be read.
    fn drop_failed(&mut self, mut scanned: Scanned) -> Scanned {
        for subject in &self.subjects {
            self.failures.extend(scanned.failures.remove_entry(subject.table.name));
        }
        self.subjects.retain(|subject| !self.failures.contains_key(subject.table.name));
        scanned
    }

    fn sum(&mut self) -> Result<Scanned> {
        let take_records = |index: usize, records: DecodedRows, _| {
            let Subject { table, sums, counts, .. } = &self.subjects[index];
            counts.add_records(&records);
            records.rows.map_or(Ok(()), |rows| table.digests(&rows, 0).map(|all| sums.add(&all)))
        };
        let take_rows = |index: usize, rows: &RecordBatch, stored| {
            let Subject { table, sums, counts, .. } = &self.subjects[index];
            counts.add_rows(rows, stored);
            table.digests(rows, 0).map(|all| sums.subtract(&all))
        };
        let scanned =
            self.sides.read_both(&self.tables(|_, _| true), false, (&take_records, &take_rows))?;
        Ok(self.drop_failed(scanned))
    }

    fn narrow(&mut self) -> Result<Scanned> {
        let pipeline = self.sides.pipeline;
        for subject in self.subjects.iter_mut().filter(|subject| subject.differs()) {
            let Counts { source, sink, .. } = std::mem::take(&mut subject.counts);
            let rows = (source.into_inner() + sink.into_inner()) as f64;
            let expected = rows * subject.sums.share_that_differs();
            subject.evidence = Evidence::new(pipeline.storage.scratch().path, expected);
        }
        let is_named = pipeline.source.capabilities().has_named_inputs;
        let take_records = |index: usize, records: DecodedRows, sequence| {
            let subject = &self.subjects[index];
            subject.counts.add_records(&records);
            let input = if is_named { self.numbers.of(&records.input.name) } else { 0 };
            let place = Whereabouts { input, sequence, lines: &records.lines };
            records.rows.as_ref().map_or(Ok(()), |rows| subject.add(Witness::Source, rows, place))
        };
        let take_rows = |index: usize, rows: &RecordBatch, stored| {
            self.subjects[index].counts.add_rows(rows, stored);
            self.subjects[index].add(Witness::Sink, rows, Whereabouts::default())
        };
        let tables = self.tables(|_, subject| subject.differs());
        let scanned = self.sides.read_both(&tables, is_named, (&take_records, &take_rows))?;
        Ok(self.drop_failed(scanned))
    }

    fn read_again(&self, indices: &[usize]) -> Result<Scanned> {
        let tables = self.tables(|index, _| indices.contains(&index));
        let from = (ReadMode::Audit, &self.sides.dataset.state);
        self.sides.read_source(from, &tables, false, &|index, records, _| {
            let add = |rows| {
                self.subjects[index].add(Witness::SourceAgain, &rows, Whereabouts::default())
            };
            records.rows.map_or(Ok(()), add)
        })
    }

    /// Adds the refused rows to the evidence, and returns the places of the other letters.
    fn trace_letters(
        &self,
        tail: &LogTail,
        subjects: &[&Subject],
    ) -> Result<(HashSet<(u32, u64)>, LetterTotals)> {
        let pipeline = self.sides.pipeline;
        let is_named = pipeline.source.capabilities().has_named_inputs;
        let subjects = subjects.iter().filter(|subject| subject.differs());
        let subjects: HashMap<_, _> = subjects.map(|it| (it.table.name, it)).collect();
        let (mut places, silent) = (HashSet::new(), Reporter::new(&pipeline.name, |_, _| {}));
        let totals = trace_letters(
            pipeline,
            tail.state(),
            self.sides.sink,
            &silent,
            &mut |namespace, trace| {
                match (subjects.get(namespace), trace) {
                    (Some(_), LetterTrace::Record(input, line)) if is_named => {
                        places.insert((self.numbers.of(input), line));
                    }
                    (Some(subject), LetterTrace::Row(json)) => {
                        let (line, schema) =
                            (Cursor::new([json, b"\n"].concat()), &subject.table.saved.schema);
                        // A row that no longer fits the schema is none of the source's.
                        for rows in read_back::json_lines(Box::new(line), schema, schema)
                            .map_while(Result::ok)
                        {
                            subject.add(Witness::DeadLetter, &rows, Whereabouts::default())?;
                        }
                    }
                    _ => {}
                }
                Ok(())
            },
        )?;
        Ok((places, totals))
    }
}

/// What is pending counts as no difference only for as long as a sync can be expected to bring it.
fn note_failed_sync(report: &mut NamespaceReport, table: &Table, state: &State) {
    let Some(error) = state.last_run.as_ref().and_then(|run| run.error.as_ref()) else { return };
    report
        .notes
        .push(format!("what is pending may not land, since the last sync has failed: {error}"));
    if table.queue.loading > 0 {
        report.ok = false;
        report.fix = Some("its sink has not taken a load; run a sync, which says why".into());
    }
}
