//! Which columns of a table the user has made. Those keep their types.

use skippr_connector::Load;
use skippr_error::Result;

use crate::ledger::Ledger;
use crate::{Column, Session, Table};

/// The names of the columns that the table had before any pipeline loaded it. `None` if an older
/// release loaded it first: a column then counts as ours if it has a type that we would have made.
pub(crate) fn user_columns(
    session: &mut dyn Session,
    ledger: &Ledger,
    table: &Table,
    existing: &[Column],
    load: &Load,
) -> Result<Option<Vec<String>>> {
    let queue = &load.history.queue;
    if queue.sink.user_columns.is_some() || queue.delivered_rows > 0 {
        return Ok(queue.sink.user_columns.clone());
    }
    // This is the state's first load, but an earlier state or another pipeline may have had one.
    noted(session, ledger, table, existing)
}

/// As [`user_columns`], going by the ledger alone.
pub(crate) fn noted(
    session: &mut dyn Session,
    ledger: &Ledger,
    table: &Table,
    existing: &[Column],
) -> Result<Option<Vec<String>>> {
    let (entries, identity) = (ledger.entries(session, table)?, session.identity(table)?);
    let notes = entries.iter().filter_map(|entry| parse(entry.user_columns.as_ref()?));
    if let Some((_, names)) = notes.clone().find(|(its, _)| Some(its) == identity.as_ref()) {
        return Ok(Some(names));
    }
    if notes.count() < entries.len() {
        return Ok(None);
    }
    let is_ours = session.is_made_by_us(table)?;
    Ok(Some(existing.iter().filter(|_| !is_ours).map(|column| column.name.clone()).collect()))
}

/// What the ledger keeps. The table's identity shows if the user has made it anew since.
pub(crate) fn note(identity: &str, names: &[String]) -> String {
    serde_json::json!([identity, names]).to_string()
}

fn parse(note: &str) -> Option<(String, Vec<String>)> {
    serde_json::from_str(note).ok()
}
