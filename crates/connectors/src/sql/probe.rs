//! Finds the rows that a table refuses, by halving. It runs only after a load has failed on a value.

use arrow_array::RecordBatch;
use skippr_engine::Refusal;
use skippr_error::{Error, ErrorKind, Result};

use super::Session;
use super::write::Writer;

/// If this many rows are refused before any is taken, the fault is the table's.
const PATIENCE_ROWS: usize = 1000;

struct Probe<'a> {
    writer: &'a Writer<'a>,
    session: &'a mut dyn Session,
    refusals: Vec<Refusal>,
    has_taken_rows: bool,
}

/// Must run in a transaction that is then rolled back. Where there are savepoints, rows that are
/// taken stay meanwhile, so that a later row which clashes with one of them is found too.
pub(super) fn refusals(writer: &Writer, session: &mut dyn Session) -> Result<Vec<Refusal>> {
    writer.prepare(session)?;
    let mut probe = Probe { writer, session, refusals: Vec::new(), has_taken_rows: false };
    for (index, segment) in writer.load.segments.iter().enumerate() {
        let mut first = 0;
        for batch in writer.load.batches(segment)? {
            let batch = batch?;
            probe.try_rows(&batch, index, first)?;
            first += batch.num_rows();
        }
    }
    Ok(probe.refusals)
}

impl Probe<'_> {
    /// The reason, if the table refuses one of the rows.
    fn attempt(&mut self, rows: &RecordBatch) -> Result<Option<Error>> {
        let (session, has_savepoints) =
            (&mut *self.session, self.writer.warehouse.traits().has_savepoints);
        if has_savepoints {
            session.run("SAVEPOINT probe", &[])?;
        }
        let refused = match self.writer.write(session, Box::new(std::iter::once(Ok(rows.clone()))))
        {
            Err(error) if error.kind == ErrorKind::Data => Some(error),
            written => written.map(|_| None)?,
        };
        if has_savepoints {
            refused.iter().try_for_each(|_| session.run("ROLLBACK TO probe", &[]).map(drop))?;
            session.run("RELEASE probe", &[])?;
        } else if refused.is_some() {
            session.run("ROLLBACK", &[])?;
            session.begin(&self.writer.plan.table.quoted())?;
            self.writer.prepare(session)?;
        }
        Ok(refused)
    }

    fn try_rows(&mut self, rows: &RecordBatch, segment: usize, first: usize) -> Result<()> {
        let refused = self.attempt(rows)?;
        let half = rows.num_rows() / 2;
        match refused {
            None => self.has_taken_rows = true,
            Some(_) if half > 0 => {
                self.try_rows(&rows.slice(0, half), segment, first)?;
                self.try_rows(&rows.slice(half, rows.num_rows() - half), segment, first + half)?;
            }
            Some(error) if !self.has_taken_rows && self.refusals.len() >= PATIENCE_ROWS => {
                let table = &self.writer.plan.table;
                return Err(Error::config(format!(
                    "{table} refuses each of the first {PATIENCE_ROWS} rows"
                ))
                .caused_by(error)
                .fix("change the table so that it takes them; they wait in the WAL"));
            }
            Some(error) => self.refusals.push(Refusal {
                segment,
                row: first,
                cause: error.cause.unwrap_or(error.what),
            }),
        }
        Ok(())
    }
}
