//! How a table and its entries in the ledger compare with the log.

use skippr_engine::{Drift, History, Inspection, WriteMode};
use skippr_error::Result;
use skippr_wal::{Contents, SinkFacts};

use super::ledger::{Entry, Ledger, position};
use super::{Session, Table, contents};

pub(super) struct Standing {
    /// Of every state that has loaded the table.
    pub entries: Vec<Entry>,
    pub last_load: u64,
    pub inspection: Inspection,
}

impl Standing {
    pub fn read(
        session: &mut dyn Session,
        ledger: Option<&Ledger>,
        table: &Table,
        history: &History,
    ) -> Result<Self> {
        let entries = ledger.map_or(Ok(Vec::new()), |ledger| ledger.entries(session, table))?;
        let (last_load, own) = position(&entries, &history.last, table)?;
        let known = &history.table.sink;
        let mut inspection = Inspection { facts: known.clone(), ..Inspection::default() };
        let Some(identity) = identity(session, ledger, table)? else {
            inspection.drift = history.relies_on_earlier_rows().then_some(Drift::Dropped);
            return Ok(Self { entries, last_load, inspection });
        };
        // A load that the log does not know to be finished has changed them.
        let is_current = contents::is_kept(history) && last_load <= history.table.finished_loads;
        let mut contents = known.contents.clone().filter(|_| is_current);
        // Another pipeline may have updated the witness since.
        if let Some(contents) = &mut contents
            && entries.iter().any(|entry| !entry.is_of_pipeline(history))
        {
            contents.witness = None;
        }
        inspection.drift =
            match history.drift_of_ledger(last_load, own.and_then(|own| own.token.as_deref())) {
                None => lost_rows(session, table, &identity, contents.as_ref(), history)?,
                drift => drift,
            };
        // Merges that shared a table before there was a guard against it go on doing so.
        let is_older_merge = known.table_identity.is_none()
            && history.table.delivered_rows > 0
            && matches!(history.mode, WriteMode::Merge { .. });
        let is_shared = known.is_shared
            || (is_older_merge && entries.iter().any(|entry| !entry.is_of_pipeline(history)));
        inspection.needs_signing = known.table_identity.as_ref() != Some(&identity)
            || ledger.zip(own).is_some_and(|(ledger, own)| ledger.is_unsigned(own, history));
        if contents.is_none() && inspection.drift.is_none() {
            contents = contents::measure(session, table, history)?;
        }
        inspection.facts =
            SinkFacts { table_identity: Some(identity), is_shared, contents, ..known.clone() };
        Ok(Self { entries, last_load, inspection })
    }
}

/// The identity of the ledger and that of the table, or empty text if the warehouse cannot tell.
/// `None` if there is no such table.
pub(super) fn identity(
    session: &mut dyn Session,
    ledger: Option<&Ledger>,
    table: &Table,
) -> Result<Option<String>> {
    let own = session.identity(table)?;
    let Some((ledger, own)) = ledger.zip(own.as_ref().filter(|own| !own.is_empty())) else {
        return Ok(own);
    };
    Ok(Some(format!("{}/{own}", session.identity(&ledger.table)?.unwrap_or_default())))
}

/// Rows may be deleted from a table on purpose, so they are counted only if it has been made
/// anew. That is fine too if it has the rows, as after a migration that copied them.
fn lost_rows(
    session: &mut dyn Session,
    table: &Table,
    identity: &str,
    contents: Option<&Contents>,
    history: &History,
) -> Result<Option<Drift>> {
    let known = history.table.sink.table_identity.as_deref();
    let Some(known) = known.filter(|_| history.relies_on_earlier_rows()) else { return Ok(None) };
    if known == identity && !known.is_empty() {
        return Ok(None);
    }
    // A ledger that is new as well, and up to date, came in one dump with the table.
    let is_restored = (known.split_once('/').zip(identity.split_once('/')))
        .is_some_and(|((old_ledger, _), (ledger, _))| old_ledger != ledger);
    let is_suspect = !identity.is_empty() && !is_restored;
    let expected = match contents {
        Some(contents) if is_suspect => contents.rows,
        Some(contents) => contents.rows.min(1),
        None if is_suspect && history.mode == WriteMode::Append => history.table.delivered_rows,
        None => 1,
    };
    let rows = count_rows(session, table, expected)?;
    if rows < expected {
        return Ok(Some(Drift::Recreated { rows }));
    }
    match contents.and_then(|contents| contents.witness.as_ref()).filter(|_| is_suspect) {
        Some(witness) if !contents::may_hold(session, table, witness)? => Ok(Some(Drift::Outdated)),
        _ => Ok(None),
    }
}

/// Stops counting at `most`.
pub(super) fn count_rows(session: &mut dyn Session, table: &Table, most: u64) -> Result<u64> {
    let sql = format!(
        "SELECT CAST(count(*) AS text) FROM (SELECT 1 AS one FROM {} LIMIT {most}) AS counted",
        table.quoted()
    );
    Ok(session.run(&sql, &[])?.concat().concat().parse().unwrap_or(0))
}
