//! `_skippr_loads`: the last load that each table has taken. Its columns are a stored format.
//!
//! It is written in the transaction that writes the rows, so the two never disagree.

use skippr_engine::LoadId;
use skippr_error::{Error, Result};

use super::{Session, Table, Traits, Warehouse, quote};

const NAME: &str = "_skippr_loads";
const VERSION: u32 = 1;

pub(super) struct Ledger(Table);

impl Ledger {
    pub fn of(warehouse: &dyn Warehouse) -> Self {
        Self(Table { schema: warehouse.schema().into(), name: warehouse.identifier(NAME) })
    }

    pub fn exists(&self, session: &mut dyn Session) -> Result<bool> {
        session.columns(&self.0).map(|columns| columns.is_some())
    }

    /// Asks for no privilege that is not needed.
    pub fn create(&self, session: &mut dyn Session, traits: &Traits) -> Result<()> {
        if self.exists(session)? {
            return Ok(());
        }
        if traits.has_transactional_ddl {
            session.begin(&self.0.quoted())?;
        }
        if !session.has_schema(&self.0.schema)? {
            session.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(&self.0.schema)), &[])?;
        }
        let columns = "pipeline text NOT NULL, state_id text NOT NULL, namespace text NOT NULL, \
                       table_name text NOT NULL, last_load bigint NOT NULL, format_version integer NOT NULL, \
                       loaded_at timestamptz NOT NULL, PRIMARY KEY (pipeline, state_id, namespace)";
        session.run(&format!("CREATE TABLE IF NOT EXISTS {} ({columns})", self.0.quoted()), &[])?;
        session.run("COMMIT", &[]).map(drop)
    }

    /// As [`Ledger::last_load`], for a reader, who may come before the ledger does.
    pub fn last_load_if_any(
        &self,
        session: &mut dyn Session,
        id: &LoadId,
        table: &Table,
    ) -> Result<u64> {
        if self.exists(session)? { self.last_load(session, id, table) } else { Ok(0) }
    }

    /// 0 before the first.
    pub fn last_load(&self, session: &mut dyn Session, id: &LoadId, table: &Table) -> Result<u64> {
        let sql = format!(
            "SELECT namespace, CAST(last_load AS text), CAST(format_version AS text) FROM {} \
             WHERE pipeline = $1 AND state_id = $2 AND table_name = $3",
            self.0.quoted()
        );
        let rows = session.run(&sql, &[&id.pipeline, &id.state, &table.name])?;
        let Some([namespace, last, version]) = rows.first().map(Vec::as_slice) else {
            return Ok(0);
        };
        if *namespace != id.namespace {
            return Err(Error::config(format!(
                "the namespaces \"{namespace}\" and \"{}\" would share the table {table}",
                id.namespace
            ))
            .fix("rename one of their files or folders, and run `skipprd reset`"));
        }
        let last =
            last.parse().ok().filter(|_| version.parse().is_ok_and(|own: u32| own <= VERSION));
        last.ok_or_else(|| {
            Error::state(format!("{} was written by a newer skipprd", self.0))
                .fix("upgrade skipprd; nothing was changed")
        })
    }

    /// False if another writer has committed this load meanwhile. That needs no unique key, which
    /// not every warehouse enforces.
    pub fn record(&self, session: &mut dyn Session, id: &LoadId, table: &Table) -> Result<bool> {
        let (ledger, number) = (self.0.quoted(), id.sequence);
        let key = [&*id.pipeline, &id.state, &id.namespace];
        let own = "pipeline = $1 AND state_id = $2 AND namespace = $3";
        session.run(&format!("DELETE FROM {ledger} WHERE {own} AND last_load < {number}"), &key)?;
        let insert = format!(
            "INSERT INTO {ledger} SELECT $1, $2, $3, $4, {number}, {VERSION}, CURRENT_TIMESTAMP"
        );
        session.run(&insert, &[&key[..], &[&table.name]].concat())?;
        // Where only changes take a lock, this one waits for any writer that has got as far.
        session
            .run(&format!("UPDATE {ledger} SET loaded_at = CURRENT_TIMESTAMP WHERE {own}"), &key)?;
        Ok(session.run(&format!("SELECT 'row' FROM {ledger} WHERE {own}"), &key)?.len() == 1)
    }

    /// The tables that `pipeline` has loaded with a state other than `state`.
    pub fn tables_of_other_states(
        &self,
        session: &mut dyn Session,
        pipeline: &str,
        state: &str,
    ) -> Result<Vec<Table>> {
        let sql = format!(
            "SELECT DISTINCT table_name FROM {} WHERE pipeline = $1 AND state_id <> $2",
            self.0.quoted()
        );
        let names = session.run(&sql, &[pipeline, state])?.into_iter().flatten();
        Ok(names.map(|name| Table { schema: self.0.schema.clone(), name }).collect())
    }
}
