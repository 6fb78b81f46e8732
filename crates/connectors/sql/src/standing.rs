//! How a table and its entries in the ledger compare with the log.

use skippr_connector::{Drift, History, Inspection, WriteMode};
use skippr_error::Result;
use skippr_wal::{Contents, SinkFacts};

use crate::ledger::{Entry, Ledger, position};
use crate::{Session, Table, contents};

pub(crate) struct TableStatus {
    /// The ledger's entries for the table, from every state that has loaded it.
    pub entries: Vec<Entry>,
    pub last_load: u64,
    pub inspection: Inspection,
}

impl TableStatus {
    pub fn read(
        session: &mut dyn Session,
        ledger: Option<&Ledger>,
        table: &Table,
        history: &History,
    ) -> Result<Self> {
        let entries = ledger.map_or(Ok(Vec::new()), |ledger| ledger.entries(session, table))?;
        let (last_load, own_entry) = position(&entries, &history.last, table)?;
        let known = &history.queue.sink;
        let mut inspection = Inspection { facts: known.clone(), ..Inspection::default() };
        let Some(identity) = identity(session, ledger, table)? else {
            inspection.drift = history.relies_on_earlier_rows().then_some(Drift::Dropped);
            return Ok(Self { entries, last_load, inspection });
        };
        // The saved contents are out of date if the table has taken a load that the log does not
        // show as finished.
        let is_current = contents::is_kept(history) && last_load <= history.queue.finished_loads;
        let mut contents = known.contents.clone().filter(|_| is_current);
        // Another pipeline, or a conversion of its values, may have updated the witness since.
        if let Some(contents) = &mut contents
            && (entries.iter().any(|entry| !entry.is_of_pipeline(history))
                || !history.queue.former_types.is_empty())
        {
            contents.witness = None;
        }
        inspection.drift = match history
            .drift_of_ledger(last_load, own_entry.and_then(|entry| entry.token.as_deref()))
        {
            None => lost_rows(session, table, &identity, contents.as_ref(), history)?,
            drift => drift,
        };
        // A merge that already shared its table under an older release, which had no guard, may go
        // on doing so.
        let is_older_merge = known.table_identity.is_none()
            && history.queue.delivered_rows > 0
            && matches!(history.mode, WriteMode::Merge { .. });
        let is_shared = known.is_shared
            || (is_older_merge && entries.iter().any(|entry| !entry.is_of_pipeline(history)));
        inspection.needs_signing = known.table_identity.as_ref() != Some(&identity)
            || ledger
                .zip(own_entry)
                .is_some_and(|(ledger, entry)| ledger.is_unsigned(entry, history));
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
pub(crate) fn identity(
    session: &mut dyn Session,
    ledger: Option<&Ledger>,
    table: &Table,
) -> Result<Option<String>> {
    let of_table = session.identity(table)?;
    let Some((ledger, of_table)) = ledger.zip(of_table.as_ref().filter(|text| !text.is_empty()))
    else {
        return Ok(of_table);
    };
    Ok(Some(format!("{}/{of_table}", session.identity(&ledger.table)?.unwrap_or_default())))
}

/// Looks for lost rows. Users may delete rows on purpose, so rows are counted only if the table has
/// been recreated. A recreated table passes if it has the rows, as after a migration.
fn lost_rows(
    session: &mut dyn Session,
    table: &Table,
    identity: &str,
    contents: Option<&Contents>,
    history: &History,
) -> Result<Option<Drift>> {
    let known = history.queue.sink.table_identity.as_deref();
    let Some(known) = known.filter(|_| history.relies_on_earlier_rows()) else { return Ok(None) };
    if known == identity && !known.is_empty() {
        return Ok(None);
    }
    // If the ledger is new too, and up to date, both were restored from the same dump.
    let is_restored = (known.split_once('/').zip(identity.split_once('/')))
        .is_some_and(|((old_ledger, _), (ledger, _))| old_ledger != ledger);
    let is_suspect = !identity.is_empty() && !is_restored;
    let expected = match contents {
        Some(contents) if is_suspect => contents.rows,
        Some(contents) => contents.rows.min(1),
        None if is_suspect && history.mode == WriteMode::Append => history.queue.delivered_rows,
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

pub(crate) fn has_rows(session: &mut dyn Session, table: &Table) -> Result<bool> {
    Ok(session.identity(table)?.is_some() && count_rows(session, table, 1)? > 0)
}

/// Stops counting at `most`.
pub(crate) fn count_rows(session: &mut dyn Session, table: &Table, most: u64) -> Result<u64> {
    let sql = format!(
        "SELECT CAST(count(*) AS text) FROM (SELECT 1 AS one FROM {} LIMIT {most}) AS counted",
        table.quoted()
    );
    Ok(session.run(&sql, &[])?.concat().concat().parse().unwrap_or(0))
}
