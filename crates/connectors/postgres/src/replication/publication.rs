//! The publication, which says whose changes the log carries.
//!
//! Once a table is published, the server refuses each update and delete of it that it cannot name
//! the row of. So a table is added only when that cannot happen, and is taken out if it comes to that.

use serde::Deserialize;
use skippr_drivers::quote;
use skippr_error::{Error, Result};

use super::Replication;
use super::catalog::{self, Table};
use super::subscription::Subscription;

#[derive(Deserialize)]
pub(super) struct Publication {
    pub id: String,
    pub has_all_changes: bool,
    may_alter: bool,
    is_via_root: bool,
    has_generated_columns: bool,
}

#[derive(Deserialize)]
struct Member {
    id: u32,
    name: String,
}

/// From this version on, generated columns count towards a replica identity.
const GENERATED_COLUMNS_SINCE: u32 = 18;

impl Replication {
    pub(super) fn publication(&mut self) -> Result<Option<Publication>> {
        let query = "SELECT oid::text AS id, pubinsert AND pubupdate AND pubdelete AND pubtruncate AS has_all_changes, \
                pg_has_role(pubowner, 'USAGE') AND NOT puballtables AS may_alter, pubviaroot AS is_via_root, \
                to_json(publication)->>'pubgencols' IS NOT DISTINCT FROM 's' AS has_generated_columns \
            FROM pg_publication AS publication WHERE pubname = $1";
        self.session.row(query, &[&self.subscription.publication])
    }

    /// The statement that makes the publication, with no tables.
    pub(super) fn create_publication(&self, version: u32) -> String {
        let generated = match version >= GENERATED_COLUMNS_SINCE {
            true => ", publish_generated_columns = stored",
            false => "",
        };
        let name = quote(&self.subscription.publication);
        format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true{generated})")
    }

    pub(super) fn update_publication(&mut self, wanted: &[Vec<String>]) -> Result<()> {
        let name = self.subscription.publication.clone();
        if self.publication()?.is_none() {
            let version = "SELECT current_setting('server_version_num')::int / 10000 AS version";
            let version: serde_json::Value = self.session.rows(version, &[])?.remove(0);
            let version = version["version"].as_u64().unwrap_or_default() as u32;
            self.session.run(&self.create_publication(version))?;
        }
        let Some(publication) = self.publication()?.filter(|found| self.may_alter(found)) else {
            return Ok(());
        };
        let tables = catalog::look_up(&mut self.session, wanted, &name)?;
        let (fit, unfit): (Vec<_>, Vec<_>) = tables
            .iter()
            .flatten()
            .partition(|table| fits(table, Some(&publication), &name).is_ok());
        let is_shared = self.is_publication_shared(&self.subscription.clone())?;
        let members = "SELECT prrelid::int8 AS id, prrelid::regclass::text AS name FROM pg_publication_rel \
            WHERE prpubid = $1::oid";
        let mut changes = Vec::new();
        let members: Vec<Member> = self.session.rows(members, &[&publication.id])?;
        for &Member { id, ref name } in &members {
            let is_among = |tables: &[&Table]| tables.iter().any(|table| table.signature.id == id);
            if is_among(&unfit) || !(is_shared || is_among(&fit)) {
                changes.push(format!("DROP TABLE ONLY {name}"));
            }
        }
        let new = fit.iter().filter(|table| {
            table.signature.membership.is_none()
                && table.is_owned
                && members.iter().all(|member| member.id != table.signature.id)
        });
        changes.extend(new.map(|table| format!("ADD TABLE ONLY {}", table.quoted())));
        // Each takes a lock on its table, so none waits for another's.
        let alter =
            |change| self.session.run(&format!("ALTER PUBLICATION {} {change}", quote(&name)));
        changes.into_iter().try_for_each(alter)
    }

    fn may_alter(&self, publication: &Publication) -> bool {
        self.subscription.manages_publication && publication.may_alter
    }

    /// Whether a pipeline of the same name in another project seems to use the publication too.
    pub(super) fn is_publication_shared(&mut self, of: &Subscription) -> Result<bool> {
        let query = "SELECT FROM pg_replication_slots WHERE database = current_database() \
            AND slot_name <> $1 AND regexp_replace(slot_name, '_[0-9a-f]{8}$', '') = $2";
        self.session.has_rows(query, &[&of.slot, &of.publication])
    }

    /// Fails unless all changes of `table` are in the log, or will be once it has been published.
    pub(super) fn admit(&self, table: &Table, publication: Option<&Publication>) -> Result<()> {
        let name = &self.subscription.publication;
        fits(table, publication, name)?;
        let alter = format!("ALTER PUBLICATION {}", quote(name));
        if table.is_filtered {
            return Err(Error::config(format!(
                "the publication {name} has only some of its rows or columns"
            ))
            .fix(format!(
                "run `{alter} DROP TABLE {0}; {alter} ADD TABLE {0}`, or name another publication",
                table.quoted()
            )));
        }
        let will_be_added = !self.has_published
            && table.is_owned
            && publication.is_none_or(|publication| self.may_alter(publication));
        match table.signature.membership.is_some() || will_be_added {
            true => Ok(()),
            false if table.is_partition && self.has_published && table.is_owned => Err(
                Error::config(format!("the publication {name} has it as a part of another table"))
                    .fix("name only the partitioned table under `tables`"),
            ),
            false => Err(Error::config(format!("it is not in the publication {name}"))
                .fix(format!("run `{alter} ADD TABLE {}` as the owner of both", table.quoted()))),
        }
    }
}

/// Fails if publishing `table` would harm its writers, or would not bring all of its changes.
fn fits(table: &Table, publication: Option<&Publication>, name: &str) -> Result<()> {
    table.check()?;
    let alter = format!("ALTER PUBLICATION {} SET", quote(name));
    if table.is_partitioned && publication.is_some_and(|found| !found.is_via_root) {
        return Err(Error::config(format!("the publication {name} has its partitions one by one"))
            .fix(format!("run `{alter} (publish_via_partition_root = true)`")));
    }
    let is_in_key = |column: &&catalog::Attribute| table.key().contains(&column.name);
    let mut generated = table.identity_columns().filter(|column| column.expression.is_some());
    let unsent = match table.version >= GENERATED_COLUMNS_SINCE {
        true => generated.find(|column| {
            column.is_virtual || publication.is_some_and(|found| !found.has_generated_columns)
        }),
        false => generated.find(is_in_key),
    };
    let Some(column) = unsent else { return Ok(()) };
    let error = Error::config(format!(
        "its replica identity has the generated column \"{}\", which the log does not carry",
        column.name
    ));
    Err(match table.version >= GENERATED_COLUMNS_SINCE && !column.is_virtual {
        true => error.fix(format!("run `{alter} (publish_generated_columns = stored)`")),
        false => error.fix(format!(
            "give it a key of ordinary columns, and run `ALTER TABLE {} REPLICA IDENTITY DEFAULT`; or leave it out with exclude_tables",
            table.quoted()
        )),
    })
}
