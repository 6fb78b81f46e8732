//! Tracks the row count and one sample row (the *witness*) of a table whose loads update or delete
//! rows. They show when the table has been replaced by an older copy.

use skippr_connector::{History, WriteMode, lineage};
use skippr_error::Result;
use skippr_wal::{Contents, Replaced, Witness};

use crate::merge::same_key;
use crate::write::{PLACE, Writer};
use crate::{MappedColumn, Session, Table, list, quote};

/// A witness is first looked for among this many rows.
const SAMPLE_ROWS: usize = 16;

/// What a merge has done to its table.
#[derive(Clone, Default)]
pub(crate) struct MergeEffect {
    pub added_rows: u64,
    pub removed_rows: u64,
    pub witness: Option<Witness>,
}

impl MergeEffect {
    pub fn add(&mut self, later: MergeEffect) {
        self.added_rows += later.added_rows;
        self.removed_rows += later.removed_rows;
        // A deletion may have removed the earlier witness row.
        self.witness = later.witness.or(self.witness.take().filter(|_| later.removed_rows == 0));
    }
}

/// Measures a table for which the log has no contents yet. `None` if its write mode needs none.
pub(crate) fn measure(
    session: &mut dyn Session,
    table: &Table,
    history: &History,
) -> Result<Option<Contents>> {
    if !is_kept(history) {
        return Ok(None);
    }
    Ok(Some(Contents { rows: count(session, &table.quoted())?, witness: None }))
}

pub(crate) fn is_kept(history: &History) -> bool {
    matches!(history.mode, WriteMode::Merge { .. } | WriteMode::ReplaceFile)
}

/// Runs in the load's transaction, once its rows are written.
pub(crate) fn after_load(
    session: &mut dyn Session,
    writer: &Writer,
    before: Option<Contents>,
    effect: MergeEffect,
) -> Result<Option<Contents>> {
    let Writer { load, plan, .. } = writer;
    if !is_kept(&load.history) {
        return Ok(None);
    }
    let added_rows = match writer.merging() {
        Some(_) => effect.added_rows,
        None => load.segments.iter().map(|segment| segment.rows).sum(),
    };
    // A history is given up by deleting its old versions.
    let ends_history = load.history.queue.sink.keeps_history && !load.mode.keeps_history();
    let Some(before) = before.filter(|_| load.replaces().is_none() && !ends_history) else {
        let rows = count(session, &plan.table.quoted())?;
        let is_rewrite = matches!(load.replaces(), Some(Replaced::Files(_)));
        let witness = if is_rewrite { latest_row(session, writer)? } else { effect.witness };
        return Ok(Some(Contents { rows, witness }));
    };
    Ok(Some(Contents {
        rows: (before.rows + added_rows).saturating_sub(effect.removed_rows),
        witness: effect.witness.or(before.witness.filter(|_| effect.removed_rows == 0)),
    }))
}

/// The place of one of `winners` that is about to change the table. A trigger may stamp every row
/// that is written, so the digest can only be read afterwards.
pub(crate) fn choose_witness(
    session: &mut dyn Session,
    writer: &Writer,
    winners: &str,
    key: &[&MappedColumn],
    is_no_older: &str,
) -> Result<Option<u64>> {
    let (table, columns) = (writer.plan.table.quoted(), witnessed(writer));
    let is_new = list(key.first(), |column| format!("stored.{} IS NULL", column.quoted()));
    let (stored, winner) = (digest("stored", &columns), digest("winner", &columns));
    // A `LIMIT` on the join itself would tempt a planner to scan the table for each row.
    for rows in [&format!("(SELECT * FROM {winners} AS staged LIMIT {SAMPLE_ROWS})"), winners] {
        let sql = format!(
            "SELECT CAST(min(winner.{PLACE}) AS text) FROM {rows} AS winner \
             LEFT JOIN {table} AS stored ON {} \
             WHERE {is_new} OR ({is_no_older} AND {stored} <> {winner})",
            same_key(key)
        );
        if let Ok(place) = session.run(&sql, &[])?.concat().concat().parse() {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

/// The row `stored` that `is_pair` pairs with one of the `winners` for which `is_chosen` holds.
pub(crate) fn read_witness(
    session: &mut dyn Session,
    writer: &Writer,
    winners: &str,
    is_pair: &str,
    is_chosen: &str,
) -> Result<Option<Witness>> {
    let columns = witnessed(writer);
    let sql = format!(
        "SELECT {} FROM {} AS stored \
         JOIN (SELECT * FROM {winners} AS staged WHERE {is_chosen} LIMIT 1) AS winner \
         ON {is_pair} LIMIT 1",
        digest("stored", &columns),
        writer.plan.table.quoted()
    );
    Ok(session.run(&sql, &[])?.concat().pop().map(|digest| Witness { columns, digest }))
}

/// A witness must stay one when it is marked as deleted, or its version ends.
fn witnessed(writer: &Writer) -> Vec<(String, String)> {
    let is_lasting = |column: &&MappedColumn| {
        ![lineage::DELETED_AT, lineage::VALID_TO].contains(&&*column.field.name)
    };
    typed(writer.plan.columns.iter().filter(is_lasting))
}

/// False only if the table still has the witness's columns, and no row matches the witness.
pub(crate) fn may_hold(
    session: &mut dyn Session,
    table: &Table,
    witness: &Witness,
) -> Result<bool> {
    let existing = session.columns(table)?.unwrap_or_default();
    let is_there = |(name, ty): &(String, String)| {
        existing.iter().any(|column| column.name == *name && column.ty.eq_ignore_ascii_case(ty))
    };
    if !witness.columns.iter().all(is_there) {
        return Ok(true);
    }
    let (table, digest) = (table.quoted(), digest("stored", &witness.columns));
    let sql = format!("SELECT 'row' FROM {table} AS stored WHERE {digest} = $1 LIMIT 1");
    Ok(!session.run(&sql, &[&witness.digest])?.is_empty())
}

fn latest_row(session: &mut dyn Session, writer: &Writer) -> Result<Option<Witness>> {
    let columns = typed(writer.plan.named(&[lineage::LOADED_AT.into()]));
    let Some((name, _)) = columns.first() else { return Ok(None) };
    let (table, name) = (writer.plan.table.quoted(), quote(name));
    let latest = format!("(SELECT max({name}) AS {name} FROM {table}) AS latest");
    let sql =
        format!("SELECT {} FROM {latest} WHERE {name} IS NOT NULL", digest("latest", &columns));
    Ok(session.run(&sql, &[])?.concat().pop().map(|digest| Witness { columns, digest }))
}

/// Each column's name, and its type in the table.
fn typed<'a>(columns: impl IntoIterator<Item = &'a MappedColumn>) -> Vec<(String, String)> {
    let pair = |column: &MappedColumn| {
        (column.name.clone(), column.foreign_type.as_ref().unwrap_or(&column.ty).clone())
    };
    columns.into_iter().map(pair).collect()
}

/// SQL for a hash of these columns of `row`. Groups keep the expression shallow in a wide table.
fn digest(row: &str, columns: &[(String, String)]) -> String {
    let hash = |parts: Vec<String>| format!("md5({})", parts.join(" || '|' || "));
    let text = |(name, _): &(String, String)| {
        format!("COALESCE(CAST({row}.{} AS text), '~')", quote(name))
    };
    hash(columns.chunks(40).map(|group| hash(group.iter().map(text).collect())).collect())
}

/// `rows` is all that follows `FROM`.
pub(crate) fn count(session: &mut dyn Session, rows: &str) -> Result<u64> {
    let sql = format!("SELECT CAST(count(*) AS text) FROM {rows}");
    Ok(session.run(&sql, &[])?.concat().concat().parse().unwrap_or(0))
}
