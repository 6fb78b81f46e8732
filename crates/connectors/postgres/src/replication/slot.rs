//! The replication slot, which makes the server keep its log for the pipeline.

use std::time::{Duration, Instant};

use serde::Deserialize;
use skippr_database::capture::{LogMeasure, Position};
use skippr_drivers::{literal, quote};
use skippr_error::{Error, ErrorKind, Result};

use super::Replication;
use super::pgoutput::{parse_position, spell_position};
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
    timeline: u32,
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
                setting::int * 3 AS flush_millis, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8 AS timeline \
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
        let Subscription { slot: name, owns_slot, owns_publication, publication_id, .. } =
            self.subscription.clone();
        // A change that is older than the publication cannot be decoded.
        let is_after_publication = publication_id.is_none() && (owns_slot || !owns_publication);
        self.subscription.publication_id = self.publication()?.map(|found| found.id);
        self.subscription.database_id = self.database_id.clone();
        self.subscription.timeline = Some(self.log()?.timeline);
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
        if database_id != self.database_id {
            return Ok(Some("the source names another database than before".into()));
        }
        let log = self.log()?;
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
            _ if log.flushed < position || !self.follow_timeline(log.timeline, position)? => {
                format!(
                    "the server's log does not have the last commit at {at}, as after a restore"
                )
            }
            _ if self.publication()?.map(|found| found.id) != publication_id => {
                format!("the publication {publication} has been dropped")
            }
            _ => return Ok(None),
        }))
    }

    /// A failover or a restore begins a new timeline. That has our position only if it has branched
    /// off after it; if not, the same number now stands for other changes.
    fn follow_timeline(&mut self, timeline: u32, position: Position) -> Result<bool> {
        let Some(ours) = self.subscription.timeline.filter(|&ours| ours != timeline) else {
            return Ok(true);
        };
        if timeline < ours {
            return Ok(false);
        }
        let mut sender = WalSender::open(&self.session.connection)?;
        let history = sender.command(&format!("TIMELINE_HISTORY {timeline}"))?.pop();
        // Each line has an earlier timeline, and the position at which it was left.
        let left_at = |line: &str| {
            let mut fields = line.split_whitespace();
            (fields.next()?.parse() == Ok(ours)).then(|| parse_position(fields.next()?))?
        };
        let has_it = history.unwrap_or_default().lines().find_map(left_at) >= Some(position);
        self.subscription.timeline = Some(if has_it { timeline } else { ours });
        Ok(has_it)
    }

    /// A pipeline that has lost its state has left such a slot behind. So may another project's, that
    /// is merely between two syncs, which is why none is dropped.
    pub(super) fn idle_namesakes(&mut self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Namesake {
            name: String,
            kept: Option<String>,
        }
        let query = "SELECT slot_name AS name, pg_size_pretty(pg_current_wal_lsn() - restart_lsn) AS kept \
            FROM pg_replication_slots WHERE database = current_database() AND NOT active AND slot_name <> $1 \
                AND regexp_replace(slot_name, '_[0-9a-f]{8}$', '') = regexp_replace($1, '_[0-9a-f]{8}$', '')";
        let warning = |Namesake { name, kept }| {
            format!(
                "the slot {name}, of another state of this pipeline, makes the server keep {} of log; if that \
                 state is gone, run `SELECT pg_drop_replication_slot('{name}')`",
                kept.unwrap_or("none".into())
            )
        };
        Ok(self.session.rows(query, &[&self.subscription.slot])?.into_iter().map(warning).collect())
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
            && of.database_id == self.database_id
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
