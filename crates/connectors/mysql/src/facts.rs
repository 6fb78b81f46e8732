//! Asks the server where a table's counter stands, and which transactions are open.

use std::time::{Duration, Instant};

use skippr_connector::server_timeout;
use skippr_database::{
    Activity, Identity, OpenTransaction, Origin, ReadTarget, SECOND, Server, TransactionRole,
};
use skippr_error::{Error, ErrorKind, Result};

use crate::connection::{Texts, first, literal};
use crate::reader::{Session, is_table};

/// InnoDB shows a copy of its transactions, which it renews only once nobody has read it for 100 ms.
const CACHE_IDLE: Duration = Duration::from_millis(110);

impl Session {
    pub(crate) fn ask_identity(&mut self, subject: &ReadTarget) -> Result<Identity> {
        let connection = &mut self.connection;
        // Nothing that a server tells of itself is the same in its replicas, so there is no cluster.
        let origin = Origin {
            address: connection.server.describe(),
            database: connection.server.database().unwrap_or_default().into(),
            ..Origin::default()
        };
        let mut identity = Identity { origin, ..Identity::default() };
        let Some(table) = subject.table.and_then(|table| self.tables.get(table)) else {
            return Ok(identity);
        };
        // InnoDB's own id changes with each rebuild, so it tells only of the table's file.
        let name = Some(table.name.join("."));
        (identity.origin.table, identity.origin.table_id) = (name.clone(), name);
        let Some(cursor) = subject.cursor else { return Ok(identity) };
        let view = if connection.is_mariadb { "INNODB_SYS_TABLES" } else { "INNODB_TABLES" };
        let path = literal(&table.name.join("/"));
        let sql = format!("SELECT TABLE_ID FROM information_schema.{view} WHERE NAME = {path}");
        identity.origin.files = connection.texts_if_allowed(&sql)?.unwrap_or_default().concat();
        let [next] = connection.row(&format!(
            "SELECT AUTO_INCREMENT FROM information_schema.TABLES WHERE {0} AND EXISTS ( \
                SELECT 1 FROM information_schema.COLUMNS WHERE {0} AND COLUMN_NAME = {1} \
                AND EXTRA LIKE '%auto_increment%')",
            is_table(&table.name),
            literal(cursor)
        ))?;
        if let Ok(next) = next.parse::<i128>() {
            (identity.counter, identity.origin.counter_id) = (Some(next - 1), Some(cursor.into()));
        }
        Ok(identity)
    }

    pub(crate) fn ask_activity(&mut self, subject: &ReadTarget) -> Result<Activity> {
        let [micros] = self.connection.row("SELECT FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000000)")?;
        let [offset, later_offset] = self.connection.zone_offsets.map(|seconds| seconds * SECOND);
        let mut activity = Activity {
            now: micros.parse().unwrap_or(0) * (SECOND / 1_000_000),
            zone_offset: offset,
            setback: offset - later_offset,
            ..Activity::default()
        };
        if subject.cursor.is_none() {
            return Ok(activity);
        }
        for [id, thread, started, has_written] in self.open_transactions()?.into_iter().map(first) {
            activity.open.push(OpenTransaction {
                id: format!("{id} of {started}"),
                name: match &*thread {
                    "0" => "a prepared transaction".into(),
                    _ => format!("the transaction of connection {thread}"),
                },
                started: started.parse::<i128>().ok().map(|seconds| seconds * SECOND),
                involvement: match &*has_written {
                    "1" => TransactionRole::PossibleWriter,
                    _ => TransactionRole::Bystander,
                },
            });
        }
        Ok(activity)
    }

    /// Those of other sessions, or none if the login lacks `PROCESS`. The list is known to be new
    /// if it shows this very query.
    fn open_transactions(&mut self) -> Result<Texts> {
        let start = Instant::now();
        while start.elapsed() < server_timeout() {
            let mark = fastrand::u64(..);
            self.connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
            let rows = self.connection.texts_if_allowed(&format!(
                "SELECT /* {mark} */ trx_id, trx_mysql_thread_id, \
                    FLOOR(UNIX_TIMESTAMP(CONVERT_TZ(trx_started, 'SYSTEM', '+00:00'))), \
                    trx_rows_modified > 0 OR trx_lock_structs > 0, \
                    trx_mysql_thread_id = CONNECTION_ID() AND trx_query LIKE '%{mark}%' \
                 FROM information_schema.INNODB_TRX"
            ));
            self.connection.run("COMMIT")?;
            let Some(mut rows) = rows? else { return Ok(Vec::new()) };
            let is_ours = |row: &Vec<String>| row.last().is_some_and(|flag| flag == "1");
            if let Some(ours) = rows.iter().position(is_ours) {
                rows.remove(ours);
                return Ok(rows);
            }
            std::thread::sleep(CACHE_IDLE + CACHE_IDLE.mul_f32(fastrand::f32() / 4.0));
        }
        Err(Error::new(ErrorKind::Retry, "the server does not show which transactions are open")
            .cause("InnoDB does not renew INNODB_TRX while another session keeps reading it")
            .fix("have that session read it less than five times a second"))
    }
}
