//! Finds the rows that a table refuses. It runs only after a load has failed on a value.
//!
//! Rows that break a key are found by a query, since there may be millions. All others are found by
//! bisection. A probe need not find them all, since the load is repeated until none is left.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use skippr_connector::{Batches, Load, Receipt, Refusal};
use skippr_error::{Error, ErrorKind, Result};

use crate::keys::{Keys, UniqueKey};
use crate::ledger::Ledger;
use crate::write::Writer;
use crate::{Session, orphans};

/// If this many rows are refused before any is accepted, the table is at fault. Rows that clash
/// with a unique key do not count, since they have merely been sent again.
const PATIENCE_ROWS: usize = 1000;

/// Each rollback has more parts to write again, so after this many it is cheaper to start over.
const REPLAY_PARTS: usize = 200;

/// Why rows are refused, by their place in the load.
pub(crate) type Causes = BTreeMap<usize, Arc<str>>;

pub(crate) enum Diagnosis {
    Receipt(Receipt),
    /// No row is refused. The merge succeeds if these ranges of rows are written one after the
    /// other.
    Parts(Vec<Range<usize>>),
}

#[derive(Clone, Copy)]
enum Step {
    Stage,
    Write,
}

struct Probe<'a> {
    writer: &'a Writer<'a>,
    session: &'a mut dyn Session,
    keys: &'a Keys,
    refused: Causes,
    /// The ranges of rows that a merge has accepted so far.
    taken: Vec<Range<usize>>,
    /// How many parts have been written again after a rollback.
    replayed: usize,
    /// Set once a rollback has undone parts that were not written again. A clash then proves
    /// nothing.
    has_lost_parts: bool,
    /// The probe has stopped early. The refusals so far are certain, and the next probe finds the
    /// rest.
    is_cut_short: bool,
    /// How many more rows may be refused before the table is blamed. `None` once a row has been
    /// accepted.
    patience: Option<usize>,
}

/// Must run in a transaction that is then rolled back.
pub(crate) fn diagnose(
    writer: &Writer,
    session: &mut dyn Session,
    ledger: &Ledger,
    keys: &Keys,
) -> Result<Diagnosis> {
    let mut probe = Probe {
        keys,
        writer,
        session,
        refused: Causes::new(),
        taken: Vec::new(),
        replayed: 0,
        has_lost_parts: false,
        is_cut_short: false,
        patience: Some(PATIENCE_ROWS),
    };
    probe.prepare()?;
    if !probe.has_keys() {
        probe.halve_all(Step::Write, &Causes::new())?;
    } else if probe.attempt(Step::Stage, writer.load.all_batches())?.is_some() {
        probe.halve_all(Step::Stage, &Causes::new())?;
    } else if let Some(receipt) = probe.search_staged_rows(ledger)? {
        return Ok(Diagnosis::Receipt(receipt));
    }
    Ok(match probe.refused.is_empty() {
        true => Diagnosis::Parts(probe.taken),
        false => Diagnosis::Receipt(Receipt::Refused(refusals(probe.refused, writer.load))),
    })
}

pub(crate) fn refusals(causes: Causes, load: &Load) -> Vec<Refusal> {
    let (mut segment, mut first) = (0, 0);
    let refusal = |(place, cause): (usize, Arc<str>)| {
        while place >= first + load.segments.get(segment)?.rows as usize {
            (first, segment) = (first + load.segments[segment].rows as usize, segment + 1);
        }
        Some(Refusal { segment, row: place - first, cause })
    };
    causes.into_iter().filter_map(refusal).collect()
}

impl Probe<'_> {
    fn has_keys(&self) -> bool {
        !self.keys.unique.is_empty() || !self.keys.foreign.is_empty()
    }

    fn prepare(&mut self) -> Result<()> {
        self.writer.prepare(self.session)?;
        self.writer.renew_columns(self.session)?;
        if self.has_keys() { self.writer.prepare_to_stage(self.session) } else { Ok(()) }
    }

    /// Looks first for the refusals that are certain, and then for those that depend on which other
    /// rows land.
    fn search_staged_rows(&mut self, ledger: &Ledger) -> Result<Option<Receipt>> {
        let Self { writer, keys, .. } = *self;
        // A merge updates the row that has its key, so there an equal key need not be a clash.
        let unique_keys = if writer.merging().is_some() { &[] } else { &keys.unique[..] };
        let clash = |key: &UniqueKey| -> Arc<str> {
            format!("another row has the same value of the unique key {}", key.name).into()
        };
        for key in unique_keys {
            let cause = clash(key);
            let places = keys.clashes(key, self.session, writer)?;
            self.refused.extend(places.into_iter().map(|place| (place, cause.clone())));
        }
        if !self.refused.is_empty() {
            return Ok(None);
        }
        if let Some(receipt) = orphans::judge(self.session, ledger, writer, keys)? {
            return Ok(Some(receipt));
        }
        let (mut repeats, mut pairs) = (Causes::new(), Vec::new());
        for key in unique_keys {
            let (cause, key_pairs) = (clash(key), keys.repeats(key, self.session, writer)?);
            repeats.extend(key_pairs.iter().map(|[place, _]| (*place, cause.clone())));
            pairs.extend(key_pairs);
        }
        self.halve_all(Step::Write, &repeats)?;
        // A duplicate is refused only once the row that it duplicates is known to land.
        if self.refused.is_empty() {
            let sure = pairs.iter().filter(|[_, earliest]| !repeats.contains_key(earliest));
            self.refused.extend(sure.map(|[place, _]| (*place, repeats[place].clone())));
        }
        Ok(None)
    }

    /// Tries the rows, and returns the error if the table refuses any. With savepoints, accepted
    /// rows stay in the transaction, so that a later row that clashes with them is found too.
    fn attempt(&mut self, step: Step, rows: Batches) -> Result<Option<Error>> {
        let has_savepoints = self.writer.warehouse.traits().has_savepoints;
        if has_savepoints {
            self.session.run("SAVEPOINT probe", &[])?;
        }
        let written = match step {
            Step::Stage => self.writer.stage(self.session, rows).map(drop),
            Step::Write => self.writer.write(self.session, rows).map(drop),
        };
        let refused = match written {
            Err(error) if error.kind == ErrorKind::Data => Some(error),
            written => written.map(|()| None)?,
        };
        if has_savepoints {
            if refused.is_some() {
                self.session.run("ROLLBACK TO probe", &[])?;
            }
            self.session.run("RELEASE probe", &[])?;
        } else if refused.is_some() {
            self.session.run("ROLLBACK", &[])?;
            self.session.begin(&self.writer.plan.table.quoted())?;
            self.prepare()?;
        }
        Ok(refused)
    }

    /// Bisects all rows of the load except those in `left_out`.
    fn halve_all(&mut self, step: Step, left_out: &Causes) -> Result<()> {
        let (load, mut first) = (self.writer.load, 0);
        for batch in load.all_batches() {
            let batch = batch?;
            let places = first..first + batch.num_rows();
            first = places.end;
            let kept = places.clone().map(|place| Some(!left_out.contains_key(&place))).collect();
            let rows = arrow_select::filter::filter_record_batch(&batch, &kept)
                .map_err(|cause| Error::state("cannot arrange the rows").cause(cause))?;
            let places: Vec<usize> = places.filter(|place| !left_out.contains_key(place)).collect();
            if !places.is_empty() {
                self.halve(step, &rows, &places)?;
            }
        }
        Ok(())
    }

    /// Without savepoints, a failure also undoes the parts that a merge had accepted. Those parts
    /// decide which unique values are free, so they are written again.
    fn restore_taken(&mut self, is_clash: bool) -> Result<()> {
        let has_savepoints = self.writer.warehouse.traits().has_savepoints;
        if has_savepoints || self.taken.is_empty() || self.keys.unique.is_empty() {
            return Ok(());
        }
        if self.refused.is_empty()
            || (is_clash && !self.has_lost_parts && self.replayed < REPLAY_PARTS)
        {
            self.replayed += self.taken.len();
            return self.writer.write_parts(self.session, &self.taken).map(drop);
        }
        (self.has_lost_parts, self.is_cut_short) = (true, is_clash);
        Ok(())
    }

    fn halve(&mut self, step: Step, rows: &RecordBatch, places: &[usize]) -> Result<()> {
        if self.is_cut_short {
            return Ok(());
        }
        let Some(error) = self.attempt(step, Box::new(std::iter::once(Ok(rows.clone()))))? else {
            self.patience = None;
            // A merge leaves no row out, so its places have no gaps.
            if matches!(step, Step::Write) && self.writer.merging().is_some() {
                self.taken.push(places[0]..places[0] + places.len());
            }
            return Ok(());
        };
        let cause = error.cause.as_ref().unwrap_or(&error.what);
        let says = |sign: &str| cause.to_lowercase().contains(sign);
        let is_clash = self.keys.unique.iter().any(|key| says(&key.sign));
        self.restore_taken(is_clash)?;
        if self.is_cut_short {
            return Ok(());
        }
        let half = places.len() / 2;
        if half > 0 {
            self.halve(step, &rows.slice(0, half), &places[..half])?;
            return self.halve(step, &rows.slice(half, places.len() - half), &places[half..]);
        }
        let table = &self.writer.plan.table;
        // Bisection can separate a row from its parent in the same load, which is not the row's
        // fault.
        if self.keys.foreign.iter().any(|key| key.refers_to(table) && says(&key.sign)) {
            return Ok(());
        }
        if !is_clash {
            if self.patience == Some(0) {
                return Err(Error::config(format!(
                    "{table} refuses each of the first {PATIENCE_ROWS} rows"
                ))
                .caused_by(error)
                .fix("change the table so that it takes them; they wait in the WAL"));
            }
            self.patience = self.patience.map(|left| left - 1);
        }
        self.refused.insert(places[0], cause.as_str().into());
        Ok(())
    }
}
