//! `_skippr_loads`: the last load that each table has taken. Its columns are a stored format.
//!
//! It is written in the transaction that writes the rows, so the two never disagree.

use skippr_engine::LoadId;
use skippr_error::{Error, Result};

use super::{Session, Table, quote};

const NAME: &str = "_skippr_loads";
const VERSION: u32 = 1;

pub(super) struct Ledger(Table);

impl Ledger {
    pub fn in_schema(schema: &str) -> Self {
        Self(Table { schema: schema.into(), name: NAME.into() })
    }

    pub fn exists(&self, session: &mut dyn Session) -> Result<bool> {
        session.columns(&self.0).map(|columns| columns.is_some())
    }

    /// Asks for no privilege that is not needed.
    pub fn create(&self, session: &mut dyn Session) -> Result<()> {
        if self.exists(session)? {
            return Ok(());
        }
        session.begin(&self.0.quoted())?;
        if !session.has_schema(&self.0.schema)? {
            session.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(&self.0.schema)), &[])?;
        }
        let columns = "pipeline text NOT NULL, state_id text NOT NULL, namespace text NOT NULL, \
                       table_name text NOT NULL, last_load bigint NOT NULL, format_version integer NOT NULL, \
                       loaded_at timestamptz NOT NULL, PRIMARY KEY (pipeline, state_id, namespace)";
        session.run(&format!("CREATE TABLE IF NOT EXISTS {} ({columns})", self.0.quoted()), &[])?;
        session.run("COMMIT", &[]).map(drop)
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

    pub fn record(&self, session: &mut dyn Session, id: &LoadId, table: &Table) -> Result<()> {
        let (ledger, key) = (self.0.quoted(), [&*id.pipeline, &id.state, &id.namespace]);
        session.run(
            &format!(
                "DELETE FROM {ledger} WHERE pipeline = $1 AND state_id = $2 AND namespace = $3"
            ),
            &key,
        )?;
        let insert = format!(
            "INSERT INTO {ledger} VALUES ($1, $2, $3, $4, {}, {VERSION}, CURRENT_TIMESTAMP)",
            id.sequence
        );
        session.run(&insert, &[&key[..], &[&table.name]].concat()).map(drop)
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
