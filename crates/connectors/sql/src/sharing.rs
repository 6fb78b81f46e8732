//! Keeps a pipeline from deleting or overwriting rows that another has loaded into the same table.

use skippr_connector::{History, Load, WriteMode};
use skippr_error::{Error, Result};
use skippr_wal::Replaced;

use crate::ledger::{Entry, Ledger};
use crate::standing::{TableStatus, count_rows};
use crate::{Session, Table};

/// Another pipeline that has rows in a load's table. Rows do not record which pipeline loaded them.
pub(crate) struct OtherPipeline {
    name: String,
}

impl OtherPipeline {
    /// Finds a pipeline whose rows a merge or `replace_file` must leave alone. Fails if the load
    /// would delete all of that pipeline's rows. Runs in the load's transaction, before anything is
    /// deleted.
    pub fn find(
        session: &mut dyn Session,
        ledger: &Ledger,
        table: &Table,
        standing: &TableStatus,
        load: &Load,
    ) -> Result<Option<Self>> {
        let (history, replaces_all) = (&load.history, load.replaces() == Some(&Replaced::All));
        let is_merge = matches!(load.mode, WriteMode::Merge { .. });
        let others = || standing.entries.iter().filter(|entry| !entry.is_of_pipeline(history));
        let is_allowed =
            load.may_change_shared_rows || (is_merge && standing.inspection.facts.is_shared);
        // Dead letters are deleted by their ids, which no other pipeline's have.
        let deletes_by_file =
            matches!(load.replaces(), Some(Replaced::Files(_) | Replaced::Moved(_)));
        let is_at_stake = replaces_all || ((is_merge || deletes_by_file) && !is_allowed);
        if others().next().is_none() || !is_at_stake {
            return forget_replaced(session, ledger, standing, load).map(|()| None);
        }
        let Some(sharer) =
            Self::with_rows(session, table, &standing.entries, history, replaces_all)?
        else {
            return others().try_for_each(|entry| ledger.forget(session, entry)).map(|()| None);
        };
        if !replaces_all {
            return Ok(Some(sharer));
        }
        Err(sharer.refusal(table, "replace would delete them").fix(
            "give this pipeline a schema of its own, and add --accept-new-sink; or, if those rows \
             may go, empty the table and sync again",
        ))
    }

    /// The first other pipeline among `entries`, unless the table can hold no row of any.
    pub fn with_rows(
        session: &mut dyn Session,
        table: &Table,
        entries: &[Entry],
        history: &History,
        replaces_all: bool,
    ) -> Result<Option<Self>> {
        let others = || entries.iter().filter(|entry| !entry.is_of_pipeline(history));
        let Some(other) = others().next() else { return Ok(None) };
        // Earlier releases left an entry in the ledger after a `replace` had deleted its rows.
        let may_be_stale = replaces_all && others().all(|entry| entry.origin.is_none());
        let own_rows = if may_be_stale { history.queue.delivered_rows } else { 0 };
        let has_rows = count_rows(session, table, own_rows + 1)? > own_rows;
        Ok(has_rows.then(|| Self::of(other, history)))
    }

    fn of(entry: &Entry, history: &History) -> Self {
        let name = &entry.loader.pipeline;
        let place = if *name == history.last.pipeline { " of another project" } else { "" };
        Self { name: format!("the pipeline \"{name}\"{place}") }
    }

    /// `risk` says what the load would do to the other pipeline's rows.
    pub fn refusal(&self, table: &Table, risk: &str) -> Error {
        Error::config(format!("{table} has rows that {} loaded", self.name)).cause(risk).fix(
            "give this pipeline a schema of its own, and add --accept-new-sink; or, if that is \
             meant, sync once with --append-anyway",
        )
    }
}

/// A `replace` deletes the rows of the pipeline's earlier states, so their entries go too.
fn forget_replaced(
    session: &mut dyn Session,
    ledger: &Ledger,
    standing: &TableStatus,
    load: &Load,
) -> Result<()> {
    let is_replaced = |entry: &&Entry| {
        load.replaces() == Some(&Replaced::All) && entry.loader.state != load.id.state
    };
    standing.entries.iter().filter(is_replaced).try_for_each(|entry| ledger.forget(session, entry))
}
