//! What the server and the login need for the binary log to be followed.

use skippr_error::{Error, Result};

use super::continuity::{Subscription, peek};
use super::position::{FILE_START, LogPlace, no_binlog, position};
use crate::connection::{Connection, first, literal, quote};
use crate::errors::is_denied;

/// Each setting, the value that it must have, and what goes wrong otherwise.
const SETTINGS: [(&str, &str, &str); 4] = [
    ("binlog_format", "ROW", "the log may have statements in place of rows"),
    ("binlog_row_image", "FULL", "the log leaves columns out of a row"),
    ("binlog_row_metadata", "FULL", "the log does not name a table's columns"),
    ("binlog_row_value_options", "", "the log has only parts of JSON values"),
];
const REPLICA_UPDATES: [&str; 2] = ["log_replica_updates", "log_slave_updates"];

impl Connection {
    pub(super) fn missing_prerequisites(&mut self) -> Result<Vec<Error>> {
        let mut missing = self.wrong_settings()?;
        let status = match self.log_status()? {
            Err(error) if is_denied(&error) => {
                missing.push(self.missing_privilege("REPLICATION CLIENT", "*.*")?);
                None
            }
            answer => answer.map_err(|error| self.explain(&error))?.into_iter().next(),
        };
        let mut file = 0;
        if let Some([name, offset, only, ignored]) = status.map(first) {
            file = LogPlace::parse([name, offset])?.file;
            if !only.is_empty() || !ignored.is_empty() {
                missing.push(
                    Error::config("the server filters its binary log")
                        .cause("a TRUNCATE or an ALTER is then logged or not by the database that its session uses")
                        .fix("take binlog_do_db and binlog_ignore_db out of its option file, and restart it"),
                );
            }
        }
        let base = Subscription::of(self)?.base;
        if peek(&self.server, &base, position(file, FILE_START))?
            .is_err_and(|error| is_denied(&error))
        {
            missing.push(self.missing_privilege("REPLICATION SLAVE", "*.*")?);
        }
        Ok(missing)
    }

    pub(super) fn wrong_settings(&mut self) -> Result<Vec<Error>> {
        let names = SETTINGS.map(|(name, ..)| name).into_iter().chain(REPLICA_UPDATES);
        let names: Vec<String> = names.chain(["log_bin", "wsrep_on"]).map(literal).collect();
        let sql = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({})", names.join(", "));
        let variables = self.rows(&sql)?;
        let value = |name: &str| {
            variables.iter().find(|[known, _]| known == name).map(|[_, value]| &**value)
        };
        let mut wrong = Vec::from_iter((value("log_bin") != Some("ON")).then(no_binlog));
        for (name, wanted, harm) in SETTINGS {
            // Only MySQL has the setting that must be empty.
            let found = value(name).unwrap_or_default();
            if !found.eq_ignore_ascii_case(wanted) {
                let fix = match self.is_mariadb {
                    true => format!(
                        "run `SET GLOBAL {name} = '{wanted}'`, and set it in the server's option file too"
                    ),
                    false => format!("run `SET PERSIST {name} = '{wanted}'`"),
                };
                wrong.push(
                    Error::config(format!("the server's {name} is {found}")).cause(harm).fix(fix),
                );
            }
        }
        if let Some(name) = REPLICA_UPDATES.into_iter().find(|name| value(name) == Some("OFF"))
            && (value("wsrep_on") == Some("ON") || self.is_replica()?)
        {
            wrong.push(
                Error::config("the server is a replica that does not log what it replicates")
                    .fix(format!("set `{name} = ON` in its option file and restart it, or read from its primary")),
            );
        }
        Ok(wrong)
    }

    fn is_replica(&mut self) -> Result<bool> {
        let sql = if self.is_mariadb { "SHOW ALL SLAVES STATUS" } else { "SHOW REPLICA STATUS" };
        if let Some(channels) = self.texts_if_allowed(sql)? {
            return Ok(!channels.is_empty());
        }
        // MariaDB asks a further privilege for that, but tells anyone whether it replicates now.
        let [_, running] = self.row("SHOW GLOBAL STATUS LIKE 'Slaves_running'")?;
        Ok(running.parse().is_ok_and(|count: u32| count > 0))
    }

    /// `object` is SQL, such as `*.*`.
    pub(super) fn missing_privilege(&mut self, privilege: &str, object: &str) -> Result<Error> {
        let [account] = self.row("SELECT CURRENT_USER()")?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(Error::config(format!("this login lacks the privilege {privilege}")).fix(format!(
            "run: GRANT {privilege} ON {object} TO {}@{}",
            quote(user),
            quote(host)
        )))
    }
}
