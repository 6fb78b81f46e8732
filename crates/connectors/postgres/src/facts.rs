//! Asks Postgres which database it is, and which transactions are open. Any role may ask all of it.

use skippr_database::{
    Activity, Identity, OpenTransaction, Origin, ReadTarget, SECOND, Server, TransactionRole,
};
use skippr_error::Result;

use crate::reader::Session;

const DATABASE: &str = "SELECT datname::text, oid::text, pg_is_in_recovery()::text, \
    pg_snapshot_xmax(pg_current_snapshot())::text FROM pg_database WHERE datname = current_database()";
const CLUSTER: &str = "SELECT system_identifier::text FROM pg_control_system()";
/// The name of a WAL file starts with its timeline.
const TIMELINE: &str = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)";
const TABLE: &str = "SELECT nspname || '.' || relname, pg_class.oid::text \
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = to_regclass($1)";

/// Each sequence with the table and column that own it, or whose default draws from it.
pub(crate) const SEQUENCE_USES: &str = "SELECT objid AS sequence, refobjid AS relation, refobjsubid AS attribute \
        FROM pg_depend WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjsubid > 0 \
    UNION ALL SELECT refobjid, adrelid, adnum FROM pg_depend JOIN pg_attrdef ON pg_attrdef.oid = objid \
        WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass";

/// In microseconds: the time, and the offset from UTC, now and in two hours, of the zone that this
/// session would have had.
const CLOCK: &str = "SELECT (extract(epoch FROM now) * 1e6)::int8::text, \
        (extract(epoch FROM (now AT TIME ZONE zone) - (now AT TIME ZONE 'UTC')) * 1e6)::int8::text, \
        (extract(epoch FROM (soon AT TIME ZONE zone) - (soon AT TIME ZONE 'UTC')) * 1e6)::int8::text, \
        pg_is_in_recovery()::text, pg_snapshot_xmin(pg_current_snapshot())::text, \
        pg_snapshot_xmax(pg_current_snapshot())::text \
    FROM (SELECT reset_val AS zone, statement_timestamp() AS now, statement_timestamp() + interval '2 hours' AS soon \
        FROM pg_settings WHERE name = 'TimeZone') AS clock";

/// Each open transaction's id, process, start, and whether it is a writer.
///
/// Locks show what `pg_stat_activity` does not, and to every role: each transaction locks its own
/// virtual id, and both a write and `nextval` keep a lock until the end, with or without a real id.
/// The tables that this session has locked are those of the query, through any view or partition.
fn open_transactions() -> String {
    format!(
        "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted), \
        tables AS (SELECT relation FROM locks WHERE pid = pg_backend_pid() AND relation >= 16384), \
        uses AS NOT MATERIALIZED ({SEQUENCE_USES}), \
        writers AS (SELECT virtualtransaction, pid FROM locks JOIN pg_class ON pg_class.oid = locks.relation \
            WHERE mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
            AND (locks.relation IN (TABLE tables) OR relkind = 'S' AND coalesce( \
                (SELECT bool_or(uses.relation IN (TABLE tables)) FROM uses WHERE sequence = locks.relation), true))) \
        SELECT virtualtransaction, open.pid::text, (extract(epoch FROM min(xact_start)) * 1e6)::int8::text, bool_or(is_writer)::text \
        FROM (SELECT *, true AS is_writer FROM writers UNION ALL SELECT virtualtransaction, pid, false FROM locks \
            WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock') AS open \
        LEFT JOIN pg_stat_activity AS activity ON activity.pid = open.pid \
        WHERE open.pid IS DISTINCT FROM pg_backend_pid() \
            AND (is_writer OR (datname = current_database() AND usesysid IS NOT NULL)) \
        GROUP BY 1, 2"
    )
}

fn nanos(micros: &str) -> Option<i128> {
    micros.parse::<i128>().ok().map(|micros| micros * (SECOND / 1_000_000))
}

impl Session {
    /// The first row of a query, whose columns are text.
    pub(crate) fn row<const N: usize>(
        &mut self,
        sql: &str,
        texts: &[&str],
    ) -> Result<Option<[String; N]>> {
        let rows = self.isolated(None, |session| session.connection.texts(sql, texts))?;
        Ok(rows.into_iter().next().and_then(|row| row.try_into().ok()))
    }

    /// One value that a hosted service may keep to itself.
    pub(crate) fn value_if_allowed(&mut self, sql: &str) -> Result<Option<String>> {
        match self.row(sql, &[]) {
            Err(_) if self.connection.is_open() && !self.connection.has_timed_out() => Ok(None),
            row => Ok(row?.map(|[value]| value)),
        }
    }

    pub(crate) fn ask_identity(&mut self, subject: &ReadTarget) -> Result<Identity> {
        let [database, database_id, is_replica, next_xid] =
            self.row(DATABASE, &[])?.unwrap_or_default();
        let is_replica = is_replica == "true";
        let origin = Origin {
            address: self.connection.server.describe(),
            cluster: self.value_if_allowed(CLUSTER)?,
            database,
            database_id: Some(database_id),
            timeline: if is_replica { None } else { self.value_if_allowed(TIMELINE)? },
            ..Origin::default()
        };
        let mut identity =
            Identity { origin, next_xid: next_xid.parse().ok(), is_replica, ..Identity::default() };
        if let Some(table) = subject.table {
            (identity.origin.table, identity.origin.table_id) =
                self.row(TABLE, &[table])?.map(|[name, id]| (name, id)).unzip();
        }
        let Some(cursor) = subject.cursor else { return Ok(identity) };
        identity.origin.files = self.files(subject.sql)?;
        let Some((table, column)) = self.base_column(subject.sql, cursor)? else {
            return Ok(identity);
        };
        self.ask_how_filled(&table, &mut identity)?;
        if identity.origin.table_id.as_ref() != Some(&table) {
            identity.origin.base_id = Some(table.clone());
        }
        // Restarting a sequence gives it a new file.
        let find = format!(
            "SELECT sequence::regclass::text, sequence || '/' || relfilenode FROM ({SEQUENCE_USES}) AS uses \
             JOIN pg_class ON pg_class.oid = sequence AND relkind = 'S' \
             WHERE relation = $1::oid AND attribute = $2::int ORDER BY 2"
        );
        if let Some([sequence, id]) = self.row(&find, &[&table, &column])? {
            identity.origin.counter_id = Some(id);
            // A role without this privilege would leave an error in the server's log at every sync.
            if self
                .row::<1>(
                    "SELECT 'readable' WHERE has_sequence_privilege($1, 'SELECT')",
                    &[&sequence],
                )?
                .is_some()
            {
                let last = format!(
                    "SELECT (last_value::numeric - (NOT is_called)::int)::text FROM {sequence}"
                );
                identity.counter = self.value_if_allowed(&last)?.and_then(|last| last.parse().ok());
            }
        }
        Ok(identity)
    }

    pub(crate) fn ask_activity(&mut self, subject: &ReadTarget) -> Result<Activity> {
        let [now, offset, later_offset, is_replica, xmin, xmax] =
            self.row(CLOCK, &[])?.unwrap_or_default();
        let [now, zone_offset, later_offset] =
            [now, offset, later_offset].map(|micros| nanos(&micros).unwrap_or(0));
        let mut activity = Activity {
            now,
            zone_offset,
            setback: zone_offset - later_offset,
            is_replica: is_replica == "true",
            ..Activity::default()
        };
        if activity.is_replica {
            // A replica knows only of transactions that have written, and older ones than its last commit.
            activity.oldest_xid = xmin.parse().ok();
            let newest = xmax.parse::<u64>().ok().filter(|_| xmin != xmax);
            activity.open.extend(newest.map(|xid| OpenTransaction {
                id: Activity::id_of_those_before(xid),
                name: format!("the transaction {xmin} on the primary"),
                started: None,
                involvement: TransactionRole::PossibleWriter,
            }));
            return Ok(activity);
        }
        let rows = self.isolated(None, |session| {
            session.start(subject.sql)?;
            // The server would otherwise repeat what it showed first in this transaction.
            session.connection.run_all("SELECT pg_stat_clear_snapshot()")?;
            session.connection.texts(&open_transactions(), &[])
        })?;
        for [id, pid, started, is_writer] in
            rows.into_iter().filter_map(|row| <[String; 4]>::try_from(row).ok())
        {
            let (name, involvement) = match (&*pid, &*is_writer) {
                ("", _) => ("a prepared transaction".into(), TransactionRole::Prepared),
                (_, "true") => {
                    (format!("the transaction of process {pid}"), TransactionRole::Writer)
                }
                _ => (format!("the transaction of process {pid}"), TransactionRole::Bystander),
            };
            activity.open.push(OpenTransaction { id, name, started: nanos(&started), involvement });
        }
        Ok(activity)
    }
}
