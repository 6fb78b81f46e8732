//! The reader's loop: take a step of the scan, commit what is ready, and tell the source.

use std::collections::BTreeSet;

use skippr_connector::{LogView, ReadContext, ReadMode, Urgency};
use skippr_error::{Error, ErrorKind, Result};
use skippr_wal::TableId;

use super::{BEAT, NAP, Run};
use crate::commit::{Committed, ReplacedNamespaces, commit};
use crate::decode::{DecodePurpose, Decoded};
use crate::privacy;
use crate::reload::{NewTypes, follow_source_types};
use crate::retype::Retyping;
use crate::scan::{ReadyCommit, SourceScan, Step};

/// While a sink is down, reading stops with this much disk left.
const RESERVE_BYTES: u64 = 1 << 30;

impl Run<'_, '_> {
    /// Scans the source to its end, anew after each conflict that its reader cannot get over.
    pub(super) fn read_source(&mut self) -> Result<()> {
        let (pipeline, committer, stop) = (self.pipeline, self.committer, &self.options.stop);
        let mode = if self.options.once { ReadMode::Drain } else { ReadMode::Follow };
        let mut stopped_namespaces = BTreeSet::new();
        loop {
            privacy::survey(pipeline, committer, stop)?;
            let context = ReadContext {
                stopped_namespaces: stopped_namespaces.clone(),
                ..pipeline.read_context(mode, stop, self.may_shrink)
            };
            let scan =
                SourceScan::open(pipeline, self.reporter, &context, DecodePurpose::Sync, committer);
            let read = scan.and_then(|mut scan| {
                let read = self.read_scan(&mut scan);
                if read.is_err() && !committer.is_in_doubt() {
                    scan.reader.not_committed();
                }
                read
            });
            match read {
                Err(error) if error.is_conflict() => {
                    log::info!("{}: {}; reading again", pipeline.name, error.what)
                }
                read => return read,
            }
            stopped_namespaces.extend(self.unfit_table.take());
            stopped_namespaces.extend(self.follow_new_types()?);
            self.recall_source()?;
        }
    }

    /// Comes before each scan, since the source may have gained a table since the last.
    pub(super) fn recall_source(&self) -> Result<()> {
        self.pipeline.source.recall(&self.committer.state().checkpoints)?;
        self.pipeline.learn_keys()
    }

    /// Returns the namespace if its table must stay unread for the rest of the pass.
    fn follow_new_types(&mut self) -> Result<Option<String>> {
        let Some((namespace, types)) = self.new_types.take() else { return Ok(None) };
        let Run { pipeline, options, reporter, committer, .. } = *self;
        self.delivery.quiesce();
        let retyping = Retyping { pipeline, options, reporter, committer, namespace: &namespace };
        let followed = follow_source_types(&retyping, &types);
        match followed {
            Ok(rows) => *self.tally.rows.entry(namespace).or_default() += rows,
            Err(error) if error.is_conflict() => {}
            Err(error) if committer.is_in_doubt() => return Err(error),
            Err(error) => {
                self.fail(error);
                return Ok(Some(namespace));
            }
        }
        Ok(None)
    }

    fn read_scan(&mut self, scan: &mut SourceScan) -> Result<()> {
        self.has_opened_source = true;
        let mut replacing = ReplacedNamespaces::start(self.pipeline, self.committer)?;
        self.tell_metrics(false);
        loop {
            let step = match self.step(scan, &mut replacing) {
                Err(error) if error.is_conflict() && scan.rewind() => Step::Aborted,
                step => step?,
            };
            if self.now() >= self.last_beat + BEAT || matches!(step, Step::Ended { .. }) {
                self.metrics.lag = scan.reader.lag(self.committer);
            }
            self.log_standing = scan.reader.log_standing().or(self.log_standing);
            match step {
                Step::Working | Step::Ready(_) => {}
                Step::Failed(error) => self.fail(error),
                Step::Aborted => self.committer.refresh()?,
                Step::Restarted => {
                    replacing = ReplacedNamespaces::start(self.pipeline, self.committer)?
                }
                Step::Ended { is_whole: true } => return self.seal(replacing, scan),
                Step::Ended { .. } if !self.options.once => return Ok(()),
                Step::Ended { .. } => {
                    return Err(Error::new(
                        ErrorKind::Retry,
                        "sync was stopped before the end of its input",
                    )
                    .fix("run it again; it goes on from its last commit"));
                }
            }
            self.chores()?;
            self.wait_for_room()?;
        }
    }

    /// A step that makes a commit ready is seen through here, and comes back as [`Step::Working`].
    fn step(&mut self, scan: &mut SourceScan, replacing: &mut ReplacedNamespaces) -> Result<Step> {
        match scan.step(self.committer)? {
            Step::Ready(ready) => self.commit(*ready, replacing, scan).map(|()| Step::Working),
            other => Ok(other),
        }
    }

    fn commit(
        &mut self,
        ready: ReadyCommit,
        replacing: &mut ReplacedNamespaces,
        scan: &mut SourceScan,
    ) -> Result<()> {
        // Rows that were decoded under a database's old types are dropped, and read again.
        let Decoded { schemas, bases, .. } = &ready.decoded;
        self.new_types =
            schemas.iter().filter(|_| self.pipeline.can_reload()).find_map(|(name, new)| {
                Some((name.clone(), NewTypes::between(bases.get(name)?.as_ref()?, new)?))
            });
        if self.new_types.is_some() {
            return Err(Error::conflict());
        }
        // A mirror loses nothing by a new copy, so the other tables can go on without it.
        let unfit =
            ready.decoded.tally.unfit_table.clone().filter(|name| self.pipeline.is_mirror(name));
        match ready.decoded.tally.breach.clone() {
            Some(breach) if let Some(namespace) = unfit => {
                let reload = self.pipeline.reload_command(&TableId::Rows(namespace.clone()).into());
                let ways = breach.fix.iter().cloned().chain(reload.map(|it| {
                    format!("or run {it}, after which a row that cannot land is a dead letter")
                }));
                let fix = ways.collect::<Vec<_>>().join("; ");
                self.fail(breach.fix(fix));
                self.unfit_table = Some(namespace);
                return Err(Error::conflict());
            }
            // It cannot be read again, so the offenders are kept as dead letters.
            Some(breach)
                if self.is_only_scan() && !self.pipeline.source.capabilities().has_changes =>
            {
                self.fail(breach)
            }
            Some(breach) => return Err(breach),
            None => {}
        }
        let (start, has_data, urgency) = (self.now(), ready.has_data, ready.boundary.urgency);
        let Committed { durable, tally, siblings, is_first_load } =
            commit(ready, replacing, &*scan.reader, self.pipeline, self.reporter, self.committer)?;
        if has_data {
            self.metrics.commits += 1;
            self.metrics.commit_seconds += (self.now() - start).as_secs_f64();
            self.delivery.note_commit(urgency == Urgency::Deliver);
        }
        self.note_settings_in_use(&tally, is_first_load);
        self.tally.add(tally);
        self.siblings.extend(siblings);
        scan.reader.committed(&durable, self.committer)?;
        self.tell_metrics(false);
        self.maintain()
    }

    fn seal(&mut self, replacing: ReplacedNamespaces, scan: &mut SourceScan) -> Result<()> {
        // A stream that was stopped has not been read to its end.
        scan.incomplete.all |=
            self.is_only_scan() && (self.failure.is_some() || self.options.stop.is_requested());
        let may_shrink = std::mem::replace(&mut self.may_shrink, self.pipeline.allows_shrink());
        for (namespace, refusal) in replacing.seal(&scan.incomplete, may_shrink, self.reporter)? {
            // Its rows are committed, but will never be seen.
            self.tally.rows.remove(&namespace);
            refusal.into_iter().for_each(|error| self.fail(error));
        }
        Ok(())
    }

    /// Keeps the WAL from growing without bound while a sink is slow, or down.
    fn wait_for_room(&mut self) -> Result<()> {
        let mut has_warned = false;
        while !self.options.stop.is_requested() {
            if self.delivery.is_failing()
                && self.pipeline.storage.free_bytes().is_some_and(|free| free < RESERVE_BYTES)
            {
                let problem = "reading has paused: the sink is failing and the disk is nearly full";
                if self.options.once && !self.is_only_scan() {
                    return Err(
                        Error::new(ErrorKind::Retry, problem).fix("repair the sink and run again")
                    );
                }
                if !std::mem::replace(&mut has_warned, true) {
                    self.reporter.warn(problem);
                }
            } else if !self.delivery.is_far_behind() {
                break;
            }
            self.pipeline.clock.park(NAP);
            self.chores()?;
        }
        Ok(())
    }
}
