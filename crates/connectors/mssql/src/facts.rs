//! Asks SQL Server which database it is, and which transactions are open.
//!
//! Editions and logins differ in which views they have, so each question may go unanswered.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use skippr_database::{
    Activity, Identity, OpenTransaction, Origin, ReadTarget, Reader, SECOND, Server,
    TransactionRole, hidden_rows, unless_refused,
};
use skippr_error::{Error, Result};

use crate::names::{QualifiedTable, literal};
use crate::reader::Session;

/// A row's values by their column's name, without the nulls.
type Row = HashMap<String, String>;

const IS_SECONDARY: (&str, &str) =
    ("is_secondary", "IIF(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') = 'READ_ONLY', 1, 0)");

fn number(row: &Row, name: &str) -> Option<i128> {
    row.get(name)?.parse().ok()
}

impl Session {
    /// Selects expressions as text, each under its name. `rest` follows them in the query.
    fn rows(
        &mut self,
        at: QualifiedTable,
        expressions: &[(&str, &str)],
        rest: &str,
    ) -> Result<Vec<Row>> {
        let as_text = |(name, expression): &(&str, &str)| {
            format!("CONVERT(nvarchar(400), {expression}) AS {name}")
        };
        let list = expressions.iter().map(as_text).collect::<Vec<_>>().join(", ");
        let mut rows = Vec::new();
        let query = at.run_there(format!("SELECT {list} {rest}"));
        unless_refused(self.read(&query, None, &mut |batch| {
            let start = rows.len();
            rows.resize(start + batch.rows.num_rows(), Row::new());
            for &(name, _) in expressions {
                let texts =
                    batch.rows.column_by_name(name).and_then(|texts| texts.as_string_opt::<i32>());
                for (row, text) in rows[start..].iter_mut().zip(texts.into_iter().flatten()) {
                    row.extend(text.map(|text| (name.into(), text.into())));
                }
            }
            Ok(())
        }))?;
        Ok(rows)
    }

    fn row(&mut self, at: QualifiedTable, expressions: &[(&str, &str)], rest: &str) -> Result<Row> {
        Ok(self.rows(at, expressions, rest)?.into_iter().next().unwrap_or_default())
    }

    /// A port is all that picks an instance, so a wrong one would read another instance's tables.
    pub(crate) fn require_instance(&mut self, wanted: &str) -> Result<()> {
        let name = "COALESCE(SERVERPROPERTY('InstanceName'), N'MSSQLSERVER')";
        match self
            .row(QualifiedTable::default(), &[("instance_name", name)], "")?
            .get("instance_name")
        {
            Some(found) if found.to_lowercase() != wanted.to_lowercase() => {
                Err(Error::config(format!("cannot reach {}", self.server.describe()))
                    .cause(format!("the instance on that port is {found}"))
                    .fix(format!("give the port of {wanted} at {}", self.server.place)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn ask_identity(&mut self, subject: &ReadTarget) -> Result<Identity> {
        let at = QualifiedTable::of(subject.table.unwrap_or_default(), &self.server.database);
        // A database keeps its family through backups and failovers, and a recovery starts a new fork.
        let mut recovery = self.row(
            at,
            &[("family", "family_guid"), ("fork", "recovery_fork_guid")],
            "FROM sys.database_recovery_status WHERE database_id = DB_ID()",
        )?;
        let mut database = self.row(
            at,
            &[("database_name", "DB_NAME()"), ("last_rowversion", "CONVERT(bigint, @@DBTS)")],
            "",
        )?;
        let origin = Origin {
            address: self.server.describe(),
            cluster: recovery.remove("family"),
            database: database
                .remove("database_name")
                .unwrap_or_else(|| self.server.database.clone()),
            timeline: recovery.remove("fork"),
            ..Origin::default()
        };
        let counter =
            number(&database, "last_rowversion").filter(|_| subject.has_rowversion_cursor);
        let mut identity = Identity { origin, counter, ..Identity::default() };
        let Some(table) = subject.table.map(|_| literal(at.table)) else { return Ok(identity) };
        let id = format!("OBJECT_ID({table})");
        let is_identity = format!(
            "COLUMNPROPERTY({id}, {}, 'IsIdentity') = 1",
            literal(subject.cursor.unwrap_or_default())
        );
        let mut found = self.row(
            at,
            &[
                ("table_name", &format!("OBJECT_SCHEMA_NAME({id}) + N'.' + OBJECT_NAME({id})")),
                ("table_id", &id),
                (
                    "last_identity",
                    &format!("CASE WHEN {is_identity} THEN IDENT_CURRENT({table}) END"),
                ),
            ],
            "",
        )?;
        (identity.origin.table, identity.origin.table_id) =
            (found.remove("table_name"), found.remove("table_id"));
        if let Some(last) = number(&found, "last_identity") {
            (identity.counter, identity.origin.counter_id) =
                (Some(last), identity.origin.table_id.clone());
        }
        if !self.server.allows_row_security {
            let filters = format!(
                "FROM sys.security_policies AS p JOIN sys.security_predicates AS f ON f.object_id = p.object_id \
                 WHERE p.is_enabled = 1 AND f.predicate_type = 0 AND f.target_object_id = {id}"
            );
            if let Some(policy) =
                self.row(at, &[("policy_name", "p.name")], &filters)?.get("policy_name")
            {
                return Err(hidden_rows("turn the policy off")
                    .cause(format!("the policy {policy} filters it")));
            }
        }
        Ok(identity)
    }

    pub(crate) fn ask_activity(&mut self, subject: &ReadTarget) -> Result<Activity> {
        let at = QualifiedTable::of(subject.table.unwrap_or_default(), &self.server.database);
        let clock = self.row(
            at,
            &[
                (
                    "now_micros",
                    "DATEDIFF_BIG(microsecond, CONVERT(datetime2, '1970-01-01'), SYSUTCDATETIME())",
                ),
                ("offset_minutes", "DATEPART(tzoffset, SYSDATETIMEOFFSET())"),
            ],
            "",
        )?;
        let versions = self.row(
            at,
            &[("lowest_active", "CONVERT(bigint, MIN_ACTIVE_ROWVERSION())"), IS_SECONDARY],
            "",
        )?;
        let now = number(&clock, "now_micros")
            .unwrap_or_else(|| chrono::Utc::now().timestamp_micros().into())
            * 1000;
        let mut activity = Activity {
            now,
            zone_offset: number(&clock, "offset_minutes").unwrap_or(0) * 60 * SECOND,
            lowest_open_rowversion: number(&versions, "lowest_active"),
            is_replica: number(&versions, IS_SECONDARY.0) == Some(1),
            ..Activity::default()
        };
        if subject.has_rowversion_cursor {
            return Ok(activity);
        }
        // These views take VIEW SERVER STATE. Without it, only the margin covers open transactions.
        let id = format!("OBJECT_ID({})", literal(at.table));
        let locks_table = format!(
            "IIF(EXISTS (SELECT 1 FROM sys.dm_tran_locks AS l WHERE l.request_owner_id = t.transaction_id \
             AND l.resource_type = 'OBJECT' AND l.resource_database_id = DB_ID() \
             AND l.resource_associated_entity_id = {id} AND l.request_mode IN ('IX', 'SIX', 'UIX', 'X')), 1, 0)"
        );
        let open = self.rows(
            at,
            &[
                ("transaction_id", "t.transaction_id"),
                ("age_seconds", "DATEDIFF(second, t.transaction_begin_time, GETDATE())"),
                ("locks_table", &locks_table),
                ("is_table", &format!("OBJECTPROPERTY({id}, 'IsUserTable')")),
                ("has_written", "IIF(d.database_transaction_begin_time IS NULL, 0, 1)"),
            ],
            "FROM sys.dm_tran_active_transactions AS t \
             JOIN sys.dm_tran_database_transactions AS d ON d.transaction_id = t.transaction_id \
             WHERE d.database_id = DB_ID() AND t.transaction_type IN (1, 4)",
        )?;
        for row in &open {
            let Some(id) = row.get("transaction_id").cloned() else { continue };
            let is = |name| number(row, name) == Some(1);
            let involvement = match (is("locks_table"), is("has_written") && !is("is_table")) {
                (true, _) => TransactionRole::Writer,
                (false, true) => TransactionRole::PossibleWriter,
                (false, false) => TransactionRole::Bystander,
            };
            // The age is in local time, which may have been put back an hour since.
            let started = number(row, "age_seconds").map(|age| now - (age + 3601) * SECOND);
            activity.open.push(OpenTransaction {
                name: format!("the transaction {id}"),
                id,
                started,
                involvement,
            });
        }
        Ok(activity)
    }
}
