//! Walks through the pages of a listing until it has all of its records.

mod saving;

use std::sync::atomic::Ordering;
use std::time::Instant;

use skippr_error::{Error, ErrorKind, Result};

use crate::cursor::Spelling;
use crate::fetcher::Fetcher;
use crate::job::{Job, Purpose};
use crate::ledger::{Census, Ledger, MAX_REMEMBERED, Sighting, Verdict};
use crate::listing::{Outcome, Outlet, Output};
use crate::page::{Page, PageReader, Record};
use crate::paging::{Pager, Position, Standing, asked_size, ending};
use crate::parents::Parent;
use crate::pass::{Circumstances, Conclusion, Pass};
use crate::progress::{Progress, Saved, unpack};
use crate::reply::Reply;
use crate::signs::Signs;
use crate::template::Values;

/// One pass or more, from one checkpoint to the next.
pub(crate) struct Reading<'a, 'o> {
    job: &'a Job<'a>,
    parent: &'a Parent,
    fetcher: Fetcher<'a>,
    progress: Progress,
    saved: &'a mut Saved,
    outlet: &'a mut Outlet<'o>,
    ledger: Ledger,
    pass: Pass,
    pub is_resumed: bool,
    /// The saved journal is of an earlier pass.
    has_stale_journal: bool,
    /// Records with a cursor value below this are passed over.
    lowest: Option<i64>,
    /// Records below this were forgotten, so the floor cannot stay lower.
    forgotten_below: Option<i64>,
    /// Since when, and how many bytes, no checkpoint covers.
    unsaved: (Instant, u64),
}

impl<'a, 'o> Reading<'a, 'o> {
    pub fn new(
        job: &'a Job<'a>,
        parent: &'a Parent,
        earlier: Progress,
        saved: &'a mut Saved,
        outlet: &'a mut Outlet<'o>,
    ) -> Result<Self> {
        let (mut progress, cursor) = (earlier.adapted(job)?, job.resource.cursor.as_ref());
        let (start, floor) =
            (cursor.and_then(|it| it.start_value()), progress.cursor.as_ref().map(|it| it.floor));
        let since = cursor.and_then(|cursor| match &progress.cursor {
            Some(saved) if floor > start => Some(cursor.since(saved.floor, &saved.spelling)),
            _ => cursor.start.clone(),
        });
        let dropped = job.dropped_paths();
        let reader = PageReader {
            job,
            path: progress.path.clone(),
            spelling: progress.cursor.as_ref().map(|it| it.spelling.clone()),
            parent_columns: parent.columns(job),
            formerly_dropped: Some(progress.dropped.clone())
                .filter(|former| *former != dropped && !progress.landed.is_empty()),
            dropped,
        };
        let fetcher = Fetcher::new(reader, Values { since, parent: parent.values.clone() })?;
        let mut ledger = Ledger::new(&unpack(&progress.landed)?, job.merges());
        // A merge needs no count: it takes all records again.
        progress.census = progress.census.filter(|_| !job.merges());
        ledger.is_incomplete = progress.census.is_some();
        let unfinished = progress.unfinished.take();
        let mut reading = Self {
            lowest: floor.max(start.filter(|_| !job.resource.sends_since)),
            is_resumed: unfinished.is_some(),
            has_stale_journal: false,
            pass: Pass::default(),
            forgotten_below: None,
            unsaved: (Instant::now(), 0),
            job,
            parent,
            fetcher,
            progress,
            saved,
            outlet,
            ledger,
        };
        if let Some((digest, pass)) = unfinished {
            reading
                .saved
                .journal()?
                .into_iter()
                .for_each(|seen| _ = reading.ledger.meet(seen, false));
            reading.ledger.journal.clear();
            let reached = pass
                .reached
                .or(reading.ledger.value_at_rank(pass.longest_page as usize))
                .or(pass.first_high);
            reading.pass = Pass { has_moved: pass.has_moved || pass.is_by_count, reached, ..pass };
            if digest != reading.fetcher.digest() || reading.pass.next.is_none() {
                reading.start_pass(reading.pass.restarted());
            }
        }
        Ok(reading)
    }

    fn start_pass(&mut self, pass: Pass) {
        self.ledger.start_pass();
        // With no position kept, this run reads all of it itself.
        self.is_resumed &= pass.number > self.pass.number;
        (self.pass, self.has_stale_journal) = (pass, true);
    }

    pub fn run(&mut self, mut first: Option<Reply>) -> Result<Outcome> {
        let job = self.job;
        loop {
            if let Some(outcome) = self.walk(first.take())? {
                return Ok(outcome);
            }
            if self.progress.census.is_some() {
                return Err(outgrown(job));
            }
            // Pages may have shifted far while no run was reading. The next reading settles that.
            if self.is_resumed && self.pass.is_by_count && !self.ledger.is_incomplete {
                return self.finish(false);
            }
            self.pass.has_moved |= self.ledger.has_moved;
            let has_cursor = job.resource.cursor.is_some() && job.purpose != Purpose::All;
            // No later sync asks for a record below the floor, and after a `load` none comes.
            let is_skip_final = has_cursor || job.context.is_some_and(|it| it.is_last_scan);
            let conclusion = self.pass.conclude(&Circumstances {
                has_cursor,
                shows_fresh_records: matches!(
                    self.fetcher.reader.spelling,
                    Some(Spelling::Time { offset: Some(_), .. })
                ),
                needs_proof: is_skip_final || (!job.merges() && self.ledger.has_missing()),
                passed_over: self.ledger.count_passed_over(),
                // A merge can take the records that it has forgotten again.
                may_repeat: !self.ledger.is_incomplete || job.merges(),
            });
            match (conclusion, &self.pass.total) {
                (Conclusion::Again, _) => self.start_pass(self.pass.following()),
                (Conclusion::Short, Some((total, name))) => {
                    return Err(Error::data(format!(
                        "it gave {} records, and \"{name}\" counts {total}",
                        self.pass.count
                    ))
                    .cause("its pages may end early, or have no fixed order")
                    .fix(
                        "ask for a fixed order or for fewer records in `params`; if that \
                            count is of something else, set `paging: {total: none}`",
                    ));
                }
                (Conclusion::Whole, _) => return self.finish(true),
                _ if self.pass.has_held && self.ledger.is_incomplete => {
                    return Err(Error::data(
                        "a key has come twice among more records than can be read again",
                    )
                    .fix("if the key is not unique, set `record_key`; or use write_mode: merge"));
                }
                _ if self.ledger.is_incomplete && is_skip_final && !job.replaces() => {
                    return Err(Error::data("its pages may have shifted while they were read")
                        .cause(format!("it has over {MAX_REMEMBERED} records, too many to read again in `append`"))
                        .fix("use write_mode: merge or replace; or page by a token; or ask for fewer records at a time"));
                }
                _ => {
                    job.session.warn(format!(
                        "the pages of {} may have shifted while they were read; the next sync \
                         reads them again",
                        job.namespace
                    ));
                    return self.finish(false);
                }
            }
        }
    }

    /// Reads the pass's pages. Returns the outcome if that settles it with no conclusion.
    fn walk(&mut self, mut first: Option<Reply>) -> Result<Option<Outcome>> {
        let (job, digest, mut pager) = (self.job, self.fetcher.digest(), Pager::default());
        let mut is_saved_position = self.pass.next.is_some();
        loop {
            let is_first_page = self.pass.pages == 0;
            let at = if is_first_page { self.fetcher.start()? } else { self.pass.next.clone() };
            let etag = self
                .progress
                .etag
                .take()
                .filter(|(saved_digest, _)| *saved_digest == digest)
                .map(|(_, etag)| etag);
            let is_conditional = etag.is_some();
            let reply = first.take().map_or_else(|| self.fetcher.reply(at.as_ref(), etag), Ok)?;
            let is_by_count = at.as_ref().is_some_and(|at| at.is_by_count(&job.resource.paging));
            match reply.status {
                304 if is_conditional => return Ok(Some(Outcome::Read)),
                status if is_first_page && job.resource.skip_statuses.contains(&status) => {
                    return Ok(Some(Outcome::Read));
                }
                404 | 410
                    if is_first_page && self.pass.number == 0 && job.resource.parent.is_some() =>
                {
                    return Ok(Some(Outcome::Gone(job.session.refusal(&reply))));
                }
                // A token from an earlier run may have expired, which APIs say in many ways.
                _ if std::mem::take(&mut is_saved_position)
                    && !self.fetcher.page(&reply).is_ok_and(|page| !page.records.is_empty()) =>
                {
                    self.start_pass(self.pass.restarted());
                    continue;
                }
                404 if !is_first_page
                    && !self.pass.is_more_promised
                    && matches!(at, Some(Position::Number(_))) =>
                {
                    return Ok(None);
                }
                400 | 404 | 416 | 422
                    if !is_first_page
                        && is_by_count
                        && (self.pass.is_at_stated_end() || pager.has_had_empty_page()) =>
                {
                    return Ok(None);
                }
                _ => {}
            }
            let page = self.fetcher.page(&reply)?;
            let is_repeated = pager.is_repeated(&page);
            self.refuse_blank(at.as_ref(), &page, reply.status)?;
            let has_links = self.progress.has_links || page.signs.has_links;
            self.progress.has_links =
                job.session.client.has_had_links.fetch_or(has_links, Ordering::Relaxed)
                    || has_links;
            let standing = Standing {
                is_first_page,
                count: self.pass.count + if is_repeated { 0 } else { page.records.len() as u64 },
                longest_page: self.pass.longest_page,
                has_had_links: self.progress.has_links,
                asked_size: asked_size(&page.url).or_else(|| job.resource.size_in_body()),
            };
            let is_old = self.is_old(&page)?;
            let next =
                if is_old { None } else { pager.next(job, at.as_ref(), &page, &standing)? };
            let is_by_count =
                next.as_ref().is_some_and(|next| next.is_by_count(&job.resource.paging));
            let has_all =
                page.signs.total.as_ref().is_some_and(|(total, _)| *total <= standing.count);
            if is_first_page && is_by_count && !has_all && self.wants_proof() {
                self.pass.expected_last = self.fetcher.expected_last(at.as_ref(), &page)?;
            }
            self.pass.note(&page);
            if !is_repeated {
                self.pass.last =
                    ending(&job.resource.paging, at.as_ref(), &page).or(self.pass.last);
            }
            // A record that has changed since the pass began may have moved.
            let is_fresh = |record: &Record| {
                record.value.is_some_and(|it| (self.pass.started..=page.time + 1).contains(&it))
            };
            let has_fresh =
                !is_first_page && self.pass.is_by_count && page.records.iter().any(is_fresh);
            self.pass.has_moved |= has_fresh || (is_repeated && next.is_some());
            (self.pass.is_by_count, self.pass.is_cut_short) =
                (self.pass.is_by_count || is_by_count, is_old);
            self.pass.next = next;
            if !is_repeated {
                self.take(&page)?;
            }
            if job.purpose == Purpose::Sample {
                return Ok(Some(Outcome::Read));
            } else if self.pass.next.is_none() {
                self.progress.etag = page.etag.filter(|_| is_first_page).map(|etag| (digest, etag));
                return Ok(None);
            } else if job.is_commit_due(self.unsaved.0.elapsed(), self.unsaved.1) {
                self.save_midway(true)?;
            }
        }
    }

    /// A server that fails may give a page with nothing in it, which must not pass for the last.
    fn refuse_blank(&self, at: Option<&Position>, page: &Page, status: u16) -> Result<()> {
        let Signs { has_more, page_count, total, knows_next, has_links, .. } = &page.signs;
        let is_blank = page.records.is_empty()
            && has_more.is_none()
            && page_count.is_none()
            && total.is_none();
        // A record's own id promises nothing.
        let is_led_here = match at {
            Some(Position::Url(_)) => true,
            Some(Position::Token(_)) => {
                !self.job.resource.paging.path.as_ref().is_some_and(|path| path.contains("-1"))
            }
            _ => false,
        };
        let is_failed = page.is_null && status != 204 && !knows_next && !has_links;
        if is_blank && (self.pass.is_more_promised || (is_led_here && is_failed)) {
            let what = "a page is blank, and the one before it said that more follow";
            return Err(
                Error::new(ErrorKind::Retry, what).fix("sync again once the server is well")
            );
        }
        Ok(())
    }

    /// Whether two more requests are worth it, to show that no record has slipped by.
    fn wants_proof(&self) -> bool {
        let cursor = self.job.resource.cursor.as_ref();
        self.job.purpose != Purpose::Sample && cursor.is_none_or(|cursor| !cursor.is_newest_first)
    }

    /// Whether `newest_first` makes this the last page that is worth reading.
    fn is_old(&self, page: &Page) -> Result<bool> {
        if !self.job.resource.cursor.as_ref().is_some_and(|cursor| cursor.is_newest_first) {
            return Ok(false);
        }
        let values: Vec<_> = page.records.iter().filter_map(|record| record.value).collect();
        if !values.iter().rev().is_sorted() {
            return Err(Error::config(
                "newest_first is set, and its records come in another order",
            )
            .fix("ask for that order in `params`, or take newest_first out"));
        }
        Ok(values.last().is_some_and(|value| Some(*value) < self.lowest))
    }

    fn take(&mut self, page: &Page) -> Result<()> {
        let (mut lines, may_hold) =
            (Vec::new(), self.pass.number == 0 && !self.ledger.is_incomplete);
        for record in &page.records {
            record
                .former_hash
                .into_iter()
                .for_each(|former| self.ledger.rename(former, record.hash));
            let is_below = record.value.is_some_and(|value| Some(value) < self.lowest);
            let verdict = match is_below {
                true => Verdict::Landed,
                false => self.ledger.meet(Sighting::new(record, self.pass.pages), may_hold),
            };
            self.pass.count += u64::from(verdict != Verdict::Repeated);
            self.pass.has_held |= verdict == Verdict::Held;
            self.pass.has_found_skipped |= verdict == Verdict::New
                && !self.ledger.is_incomplete
                && (record.value.is_none() || record.value <= self.pass.earlier_high);
            if let Some(landed) = self.progress.census {
                self.compare_census(landed)?;
            } else if matches!(verdict, Verdict::New | Verdict::Changed) {
                lines.extend_from_slice(&page.lines[record.line.clone()]);
            }
        }
        if self.ledger.is_full() {
            self.make_room()?;
        }
        self.unsaved.1 += lines.len() as u64;
        if lines.is_empty() { Ok(()) } else { (self.outlet)(Output::Lines(lines)) }
    }

    /// Of too many records to remember, only those can land that follow all that have.
    fn compare_census(&mut self, landed: Census) -> Result<()> {
        if self.ledger.census.count == landed.count {
            self.progress.census = None;
            if self.ledger.census != landed {
                return Err(outgrown(self.job));
            }
        }
        Ok(())
    }
}

fn outgrown(job: &Job) -> Error {
    Error::config("it is not known which of its records have landed")
        .cause(format!(
            "it was read with no cursor, has over {MAX_REMEMBERED} records, and some have \
            changed or moved"
        ))
        .fix(format!(
            "use write_mode: merge or replace; or name a `cursor`, and run {}",
            job.reload()
        ))
}
