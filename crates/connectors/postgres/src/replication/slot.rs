//! The replication slot, which makes the server keep its log for the pipeline.

use std::time::{Duration, Instant};

use serde::Deserialize;
use skippr_database::capture::{LogMeasure, Position};
use skippr_drivers::{literal, quote};
use skippr_error::{Error, ErrorKind, Result};

use super::Replication;
use super::pgoutput::spell_position;
use super::subscription::{Subscription, temporary_slot};
use super::walsender::WalSender;

/// A busy slot's reader may have just ended.
const RELEASE_TIME: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(10);

#[derive(Deserialize)]
pub(super) struct Slot {
    /// It is a `pgoutput` slot of this database.
    pub is_suitable: bool,
    is_lost: bool,
    reader: Option<i32>,
    confirmed: Option<Position>,
}

#[derive(Deserialize)]
struct Log {
    written: Position,
    flushed: Position,
    retained_from: Option<Position>,
    flush_millis: u64,
}

impl Replication {
    pub(super) fn slot(&mut self, name: &str) -> Result<Option<Slot>> {
        let query = "SELECT coalesce(plugin = 'pgoutput' AND database = current_database(), false) AS is_suitable, \
                wal_status IS NOT DISTINCT FROM 'lost' OR to_json(slot)->>'invalidation_reason' IS NOT NULL AS is_lost, \
                active_pid AS reader, confirmed_flush_lsn - '0/0' AS confirmed \
            FROM pg_replication_slots AS slot WHERE slot_name = $1";
        self.session.row(query, &[name])
    }

    fn log(&mut self) -> Result<Log> {
        let query = "SELECT pg_current_wal_insert_lsn() - '0/0' AS written, pg_current_wal_flush_lsn() - '0/0' AS flushed, \
                (SELECT restart_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = $1) AS retained_from, \
                setting::int * 3 AS flush_millis \
            FROM pg_settings WHERE name = 'wal_writer_delay'";
        Ok(self.session.rows(query, &[&self.subscription.slot])?.remove(0))
    }

    pub(super) fn measure_log(&mut self, position: Position) -> Result<LogMeasure> {
        let Log { flushed: end, retained_from, .. } = self.log()?;
        let retained_bytes = Some(retained_from.map_or(0, |from| end.saturating_sub(from)));
        Ok(LogMeasure { end, lag_bytes: end.saturating_sub(position), retained_bytes })
    }

    /// With `synchronous_commit = off`, a commit is flushed within three of the WAL writer's delays.
    /// What is left after that belongs to no commit.
    pub(super) fn wait_for_wal_writer(&mut self) -> Result<()> {
        let (start, mut log) = (Instant::now(), self.log()?);
        let written = log.written;
        while log.flushed < written && start.elapsed() < Duration::from_millis(log.flush_millis) {
            std::thread::sleep(POLL);
            log = self.log()?;
        }
        Ok(())
    }

    pub(super) fn start_slot(&mut self) -> Result<Position> {
        if let Some(former) = self.former.take().filter(|it| it.slot != self.subscription.slot) {
            self.drop_own_slot(&former)?;
        }
        let Subscription { slot: name, owns_slot, owns_publication, publication_id, .. } =
            self.subscription.clone();
        // A change that is older than the publication cannot be decoded.
        let is_after_publication = publication_id.is_none() && (owns_slot || !owns_publication);
        self.subscription.publication_id = self.publication()?.map(|found| found.id);
        let mut sender = WalSender::open(&self.session.connection)?;
        match self.slot(&name)? {
            Some(Slot { is_lost: false, confirmed: Some(start), .. }) if is_after_publication => {
                return Ok(start);
            }
            Some(Slot { is_lost: false, confirmed: Some(_), .. }) => {
                return sender.create_slot(&temporary_slot(), true).map(|(now, _)| now);
            }
            Some(_) => self.drop_slot(&name)?,
            None => {}
        }
        sender.create_slot(&name, false).map(|(start, _)| start)
    }

    pub(super) fn find_gap(&mut self, position: Position) -> Result<Option<String>> {
        let Subscription { slot: name, publication, publication_id, database_id, .. } =
            self.subscription.clone();
        if let Some(former) = &self.former {
            return Ok(Some(match former.database_id == database_id {
                true => format!(
                    "they came through the slot {} and the publication {}, and the config now names another",
                    former.slot, former.publication
                ),
                false => "the source names another database than before".into(),
            }));
        }
        let at = spell_position(position);
        Ok(Some(match self.slot(&name)? {
            None => {
                format!("the slot {name} is gone, as after a failover, a restore or an upgrade")
            }
            Some(Slot { is_lost: true, .. }) => format!(
                "the server has given up the log of the slot {name}, as it does past max_slot_wal_keep_size"
            ),
            Some(Slot { confirmed: Some(confirmed), .. }) if confirmed > position => format!(
                "the slot {name} is at {}, ahead of the last commit at {at}; another reader has \
                 used it, or the state is an older copy",
                spell_position(confirmed)
            ),
            _ if self.log()?.flushed < position => {
                format!("the server's log ends before the last commit at {at}, as after a restore")
            }
            _ if self.publication()?.map(|found| found.id) != publication_id => {
                format!("the publication {publication} has been dropped")
            }
            _ => return Ok(None),
        }))
    }

    pub(super) fn drop_slot_and_publication(&mut self, of: &Subscription) -> Result<Vec<String>> {
        let Subscription { slot, publication, .. } = of;
        let mut news = Vec::new();
        if self.drop_own_slot(of)? {
            news.push(format!("dropped the replication slot {slot}"));
        } else if self.slot(slot)?.is_some() {
            news.push(format!(
                "the replication slot {slot} was there before this pipeline, and stays; the server \
                 keeps its log until `SELECT pg_drop_replication_slot({})`",
                literal(slot)
            ));
        }
        let is_ours =
            "SELECT FROM pg_publication WHERE pubname = $1 AND pg_has_role(pubowner, 'USAGE')";
        if of.owns_publication
            && of.database_id == self.subscription.database_id
            && self.session.has_rows(is_ours, &[publication])?
            && !self.is_publication_shared(of)?
        {
            self.session.run(&format!("DROP PUBLICATION {}", quote(publication)))?;
            news.push(format!("dropped the publication {publication}"));
        }
        Ok(news)
    }

    fn drop_own_slot(&mut self, of: &Subscription) -> Result<bool> {
        let is_there = of.owns_slot && self.slot(&of.slot)?.is_some();
        if is_there { self.drop_slot(&of.slot).map(|()| true) } else { Ok(false) }
    }

    fn drop_slot(&mut self, name: &str) -> Result<()> {
        let start = Instant::now();
        while let Some(reader) = self.slot(name)?.and_then(|slot| slot.reader) {
            if start.elapsed() > RELEASE_TIME {
                return Err(Error::new(ErrorKind::Retry, format!("cannot drop the slot {name}"))
                    .cause(format!("the server's process {reader} is reading it"))
                    .fix("stop that reader, and run the command again"));
            }
            std::thread::sleep(POLL);
        }
        self.session.run(&format!("SELECT pg_drop_replication_slot({})", literal(name)))
    }
}
