//! Finds the tables behind a view or query, and how they came by their rows.

use skippr_database::{Identity, unless_refused};
use skippr_error::Result;

use crate::facts::SEQUENCE_USES;
use crate::reader::Session;

/// How many views deep a cursor is followed.
const MAX_DEPTH: usize = 16;
const VIEW: &str = "SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid = $1::oid AND relkind = 'v'";
const READABLE_TABLE: &str = "SELECT oid::regclass::text, (relkind = 'm')::text FROM pg_class \
    WHERE oid = $1::oid AND relkind IN ('r', 'p', 'm') AND has_table_privilege(oid, 'SELECT')";

impl Session {
    /// The id of the table, and the number of its column, that `sql` passes on unchanged as `name`.
    pub(crate) fn base_column(
        &mut self,
        sql: &str,
        name: &str,
    ) -> Result<Option<(String, String)>> {
        let (mut sql, mut place) = (sql.to_string(), None);
        for _ in 0..MAX_DEPTH {
            // A role may read a view without the right to look into the schemas behind it.
            let found = unless_refused(self.isolated(None, |session| {
                let statement = session.wait(session.connection.client.prepare(&sql))?;
                let column = match place {
                    Some(place) => statement.columns().get::<usize>(place),
                    None => statement.columns().iter().find(|column| column.name() == name),
                };
                Ok(column.and_then(|column| column.table_oid().zip(column.column_id())))
            }))?;
            let Some((table, number)) = found.flatten() else { break };
            let Some([definition]) = self.row(VIEW, &[&table.to_string()])? else {
                return Ok(Some((table.to_string(), number.to_string())));
            };
            (sql, place) = (definition, Some(usize::from(number.unsigned_abs()).saturating_sub(1)));
        }
        Ok(None)
    }

    /// For [`skippr_database::Origin::files`]. Starting a query locks all the tables that it reads.
    pub(crate) fn files(&mut self, sql: &str) -> Result<Vec<String>> {
        let find = format!(
            "SELECT DISTINCT relfilenode::text FROM pg_locks JOIN pg_class ON pg_class.oid = relation \
             WHERE pid = pg_backend_pid() AND relkind = 'r' AND coalesce(pg_partition_root(relation), relation) IN \
                (SELECT uses.relation FROM ({SEQUENCE_USES}) AS uses \
                JOIN pg_sequence ON seqrelid = sequence) ORDER BY 1"
        );
        self.isolated(None, |session| {
            session.start(sql)?;
            Ok(session.connection.texts(&find, &[])?.concat())
        })
    }

    /// Learns which transaction wrote the first row of the table with this id. `VACUUM FULL` keeps that.
    pub(crate) fn ask_how_filled(&mut self, table: &str, identity: &mut Identity) -> Result<()> {
        let Some([name, is_materialized]) = self.row(READABLE_TABLE, &[table])? else {
            return Ok(());
        };
        let columns = format!("SELECT FROM pg_attribute WHERE attrelid = {table}");
        let first_row = format!(
            "SELECT CASE WHEN NOT EXISTS ({columns} AND xmin = writer) THEN writer::text \
                WHEN EXISTS ({columns} AND (atthasdef OR attidentity <> '')) THEN 'altered' ELSE 'derived' END \
             FROM (SELECT xmin AS writer FROM {name} LIMIT 1) AS first_row"
        );
        let answer = self.value_if_allowed(&first_row)?.unwrap_or_default();
        identity.origin.is_derived = answer == "derived" || is_materialized == "true";
        // A row has only the low 32 bits of a transaction's id.
        let widen =
            |(next, xid): (u64, u32)| next.checked_sub((next as u32).wrapping_sub(xid).into());
        identity.first_row_xid = identity.next_xid.zip(answer.parse().ok()).and_then(widen);
        Ok(())
    }
}
