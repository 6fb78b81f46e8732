//! What the server and the role need before any table can be followed.

use serde::Deserialize;
use skippr_drivers::quote;
use skippr_error::{Error, Result};

use super::Replication;

#[derive(Deserialize)]
struct Facts {
    version: u32,
    is_replica: bool,
    wal_level: String,
    role: String,
    database: String,
    may_replicate: bool,
    may_create: bool,
    senders: u32,
    slots: i64,
    used_slots: i64,
}

/// Amazon RDS lets the members of a role of its own replicate.
const FACTS: &str = "SELECT current_setting('server_version_num')::int / 10000 AS version, \
        pg_is_in_recovery() AS is_replica, current_setting('wal_level') AS wal_level, \
        rolname AS role, current_database() AS database, \
        rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'MEMBER'), false) AS may_replicate, \
        has_database_privilege(current_database(), 'CREATE') AS may_create, \
        current_setting('max_wal_senders')::int AS senders, current_setting('max_replication_slots')::int AS slots, \
        (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> $1 AND NOT temporary) AS used_slots \
    FROM pg_roles WHERE rolname = session_user";
/// One for the stream, and one while a snapshot is taken.
const SLOTS: i64 = 2;

impl Replication {
    pub(super) fn missing_prerequisites(&mut self) -> Result<Vec<Error>> {
        let (slot, name) = (self.subscription.slot.clone(), self.subscription.publication.clone());
        let facts: Facts = self.session.rows(FACTS, &[&slot])?.remove(0);
        let (role, publication) = (quote(&facts.role), self.publication()?);
        let (own_slot, mut missing) = (self.slot(&slot)?, Vec::new());
        let mut lack = |is_lacking: bool, cause: String, fix: String| {
            let what = format!("cannot capture the changes of {}", facts.database);
            missing.extend(is_lacking.then(|| Error::config(what).cause(cause).fix(fix)));
        };
        let restart =
            |setting: String| format!("run `ALTER SYSTEM SET {setting}`, and restart the server");
        lack(
            facts.version < 14,
            format!("the server's version is {}", facts.version),
            "upgrade it to 14 or later, or read it with a cursor".into(),
        );
        lack(
            self.is_renamed,
            format!(
                "the pipeline has the slot {slot} and the publication {name}, and the config names another"
            ),
            "name those again; or run `skipprd reset`, after which each table is copied again"
                .into(),
        );
        lack(facts.is_replica, "the server is a replica".into(), "name the primary".into());
        lack(
            facts.wal_level != "logical",
            format!("wal_level is {}", facts.wal_level),
            restart("wal_level = logical".into()),
        );
        lack(
            !facts.may_replicate,
            format!("the role {role} may not replicate"),
            format!(
                "run `ALTER ROLE {role} REPLICATION`, or on Amazon RDS `GRANT rds_replication TO {role}`"
            ),
        );
        lack(
            i64::from(facts.senders) < SLOTS,
            format!("max_wal_senders is {}", facts.senders),
            restart("max_wal_senders = 10".into()),
        );
        lack(
            own_slot.is_none() && facts.slots < facts.used_slots + SLOTS,
            format!(
                "a pipeline needs {SLOTS} slots, and others have {} of {}",
                facts.used_slots, facts.slots
            ),
            restart(format!("max_replication_slots = {}", facts.used_slots + 10)),
        );
        lack(
            own_slot.is_some_and(|found| !found.is_suitable),
            format!("the slot {slot} is not a pgoutput slot of this database"),
            "set replication_slot_name to another, or take it out".into(),
        );
        lack(
            publication.is_none() && !facts.may_create,
            format!("there is no publication {name}, and the role {role} may not create one"),
            format!(
                "run `{}`, or `GRANT CREATE ON DATABASE {} TO {role}`",
                self.create_publication(facts.version),
                quote(&facts.database)
            ),
        );
        lack(
            publication.is_some_and(|found| !found.has_all_changes),
            format!("the publication {name} leaves some kinds of change out"),
            format!(
                "run `ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate')`",
                quote(&name)
            ),
        );
        Ok(missing)
    }
}
