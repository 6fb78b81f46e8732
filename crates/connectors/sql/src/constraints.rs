//! Gets changes past a table's own keys.
//!
//! A statement writes its rows in no set order, so a unique value may be taken before it is given
//! up, or a row may go before those that refer to it. Smaller steps keep more of the source's order,
//! and single changes keep all of it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;

use skippr_connector::changes::ChangeStep;
use skippr_connector::{Awaited, Receipt};
use skippr_error::{Error, ErrorKind, Result};

use crate::Session;
use crate::changes::ChangeWriter;
use crate::write::Writer;

/// Without savepoints, each step that fails costs a whole try of the load.
const MOST_TRIES: usize = 500;

/// The steps that have failed as a whole, by their places in the load.
pub(crate) type FailedSteps = RefCell<HashSet<Range<usize>>>;

impl ChangeWriter<'_> {
    /// Applies a step whole if it can, and otherwise in halves.
    pub fn apply_in_order(
        &mut self,
        session: &mut dyn Session,
        step: &ChangeStep,
        failed: &FailedSteps,
    ) -> Result<()> {
        let Some(halves) = step.halves() else { return self.apply(session, step) };
        if !failed.borrow().contains(&step.places()) {
            let (has_savepoints, before) =
                (self.writer.warehouse.traits().has_savepoints, self.clone());
            if has_savepoints {
                session.run("SAVEPOINT step", &[])?;
            }
            match self.apply(session, step) {
                Err(error) if error.kind == ErrorKind::Data && has_savepoints => {
                    session.run("ROLLBACK TO step", &[])?;
                    session.run("RELEASE step", &[])?;
                    *self = before;
                }
                Err(error) => {
                    failed.borrow_mut().insert(step.places());
                    return Err(error);
                }
                Ok(()) if has_savepoints => return session.run("RELEASE step", &[]).map(drop),
                Ok(()) => return Ok(()),
            }
        }
        halves.iter().try_for_each(|half| self.apply_in_order(session, half, failed))
    }
}

/// Follows a try that has ended in `error`, of the kind `Data`. `try_in_order` makes another.
pub(crate) fn get_past(
    session: &mut dyn Session,
    writer: &Writer,
    mut error: Error,
    mut try_in_order: impl FnMut(&mut dyn Session, &FailedSteps) -> Result<Receipt>,
) -> Result<Receipt> {
    let (table, failed) = (&writer.plan.table, FailedSteps::default());
    session.run("ROLLBACK", &[])?;
    let (unique, foreign) = (session.unique_keys(table)?, session.foreign_keys(table)?);
    let child = session.dependant(table)?;
    for tries in 0..MOST_TRIES {
        let cause = error.cause.as_deref().unwrap_or_default().to_lowercase();
        let broken = foreign.iter().find(|key| cause.contains(&key.sign));
        let other_table = match broken {
            Some(key) => (!key.refers_to(table)).then(|| key.parent.to_string()),
            None => child.clone().filter(|_| cause.contains("foreign key")),
        };
        if let Some(parent) = other_table {
            return Ok(Receipt::Awaits(Awaited { parent, wants_later_rows: false }));
        }
        let is_of_order = broken.is_some() || unique.iter().any(|key| cause.contains(&key.sign));
        // Each try but the first is worth making only if the last has found a step to halve.
        if !is_of_order || failed.borrow().len() < tries {
            break;
        }
        match try_in_order(session, &failed) {
            Err(next) if next.kind == ErrorKind::Data => error = next,
            done => return done,
        }
        session.run("ROLLBACK", &[])?;
    }
    Err(error)
}
