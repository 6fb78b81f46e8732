//! What keeps a table's rows from being deleted, asked by a load and also before one is committed.

use skippr_connector::{History, WriteMode, lineage};
use skippr_error::{Error, Result};
use skippr_schema::{Field, Type};

use crate::ledger::Ledger;
use crate::sharing::OtherPipeline;
use crate::{MappedColumn, Session, Table, Warehouse};

/// See [`Sink::check_deletion`](skippr_connector::Sink::check_deletion).
pub(crate) fn check(
    session: &mut dyn Session,
    warehouse: &dyn Warehouse,
    table: &Table,
    history: &History,
    is_of_all_rows: bool,
) -> Result<()> {
    let Some(existing) = session.columns(table)? else { return Ok(()) };
    refuse_dependants(session, table, "set write_mode: merge, which a reload then follows")?;
    let Some(ledger) = Ledger::open(session, warehouse)? else { return Ok(()) };
    let entries = ledger.entries(session, table)?;
    let sharer = OtherPipeline::with_rows(session, table, &entries, history, is_of_all_rows)?;
    let Some(sharer) = sharer else { return Ok(()) };
    let own_schema = "give this pipeline a schema of its own, and sync with --accept-new-sink";
    if is_of_all_rows {
        let fix = format!("{own_schema}; or, if those rows may go, empty the table first");
        return Err(sharer.refusal(table, "a reload would delete them").fix(fix));
    }
    let mut lineage = [lineage::SOURCE, lineage::LOADED_AT]
        .map(|name| MappedColumn::new(&Field::new(name, Type::String), warehouse));
    let has_consent =
        history.queue.sink.is_shared && matches!(history.mode, WriteMode::Merge { .. });
    if has_consent || !lineage.iter_mut().all(|column| column.find_in(&existing).is_some()) {
        return Ok(());
    }
    let is_named = format!("{} IS NOT NULL", lineage[0].quoted());
    let mixed = session.run(&mixed_file(table, lineage.each_ref(), &is_named, 1), &[])?;
    mixed.concat().pop().map_or(Ok(()), |file| {
        let risk = format!("a reload deletes rows by file, and some of \"{file}\" may be those");
        Err(sharer.refusal(table, &risk).fix(own_schema))
    })
}

/// `otherwise` says how to get on without dropping the key.
pub(crate) fn refuse_dependants(
    session: &mut dyn Session,
    table: &Table,
    otherwise: &str,
) -> Result<()> {
    session.dependant(table)?.map_or(Ok(()), |other| {
        Err(Error::config(format!("cannot replace rows of {table}"))
            .cause(format!("a foreign key of {other} refers to them"))
            .fix(format!("drop that key; or {otherwise}")))
    })
}

/// A query for a file that `is_named` selects, and whose rows came from over `own_commits` commits.
pub(crate) fn mixed_file(
    table: &Table,
    lineage: [&MappedColumn; 2],
    is_named: &str,
    own_commits: u8,
) -> String {
    let (table, [source, loaded_at]) = (table.quoted(), lineage.map(MappedColumn::quoted));
    format!(
        "SELECT CAST({source} AS text) FROM {table} WHERE {is_named} GROUP BY {source} \
         HAVING count(DISTINCT {loaded_at}) > {own_commits} LIMIT 1"
    )
}
