//! Fetches the pages of one listing.

use serde_json::Value;
use skippr_error::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::client::{Request, remove_params};
use crate::config::Strategy;
use crate::job::Job;
use crate::page::{Page, PageReader};
use crate::paging::{Position, ending, last_position};
use crate::reply::Reply;
use crate::template::Values;

pub(crate) struct Fetcher<'a> {
    job: &'a Job<'a>,
    values: Values,
    /// For the plain first page.
    pub first: Request,
    pub reader: PageReader<'a>,
}

impl<'a> Fetcher<'a> {
    pub fn new(reader: PageReader<'a>, values: Values) -> Result<Self> {
        let job = reader.job;
        let mut first = job.resource.request(&values, None)?;
        if job.resource.parent.is_some() {
            first.url = job.session.onward(&job.resource.base, first.url.as_str())?;
        }
        Ok(Self { job, values, first, reader })
    }

    /// Stays the same while a position or an ETag from an earlier run means the same.
    pub fn digest(&self) -> u64 {
        let (resource, mut url) = (self.job.resource, self.first.url.clone());
        remove_params(&mut url, |pair| self.job.session.client.secrets.is_in(pair));
        let cursor = resource.cursor.as_ref().map(|cursor| &cursor.path);
        xxh3_64(
            format!(
                "{url}{:?}{:?}{:?}{cursor:?}",
                self.first.body, resource.paging, resource.records
            )
            .as_bytes(),
        )
    }

    pub fn reply(&self, at: Option<&Position>, etag: Option<String>) -> Result<Reply> {
        self.job.session.send(&Request { etag, ..self.request(at)? })
    }

    pub fn page(&mut self, reply: &Reply) -> Result<Page> {
        match reply.is_success() {
            true => self.reader.read(reply),
            false => Err(self.job.session.refusal(reply)),
        }
    }

    /// That of the first page.
    pub fn start(&mut self) -> Result<Option<Position>> {
        let resource = self.job.resource;
        let number = match (resource.paging.strategy, resource.paging.start) {
            (Some(Strategy::Offset | Strategy::Page), Some(start)) => start.into(),
            (Some(Strategy::Offset), None) => 0,
            (Some(Strategy::Page), None) => match resource.first_page.get() {
                Some(number) => *number,
                None => self.find_first_page()?,
            },
            _ => return Ok(None),
        };
        Ok(Some(Position::Number(number)))
    }

    /// To start at 1 where pages count from 0 would lose the first without a sign. An API that
    /// counts from 1 refuses page 0, or takes it for page 1.
    fn find_first_page(&mut self) -> Result<u64> {
        let unclear = |error: Error| {
            let fix = error.fix.clone().unwrap_or_default();
            error.fix(format!("{fix}; if only page 0 fails, set `paging: {{start: 1}}`"))
        };
        let Some(zero) = self.probe(&Position::Number(0)).map_err(unclear)? else {
            return Ok(*self.job.resource.first_page.get_or_init(|| 1));
        };
        if zero.records.is_empty() {
            return Ok(1);
        }
        let one = self.probe(&Position::Number(1))?;
        let ones = one.iter().flat_map(|page| &page.records);
        let identity = |record: &crate::page::Record| record.key.unwrap_or(record.hash);
        let is_same = ones.map(identity).any(|record| record == identity(&zero.records[0]));
        Ok(*self.job.resource.first_page.get_or_init(|| is_same.into()))
    }

    /// The [`ending`] of the last page, as it is while the `first` page still has what it had.
    /// If pages shift later, the pass ends on another. `None` if the API does not show its end.
    pub fn expected_last(&mut self, at: Option<&Position>, first: &Page) -> Result<Option<u64>> {
        let Some(position) = last_position(self.job, at, first) else { return Ok(None) };
        // The pass meets any failure itself.
        let last = self
            .probe(&position)
            .ok()
            .flatten()
            .and_then(|page| ending(&self.job.resource.paging, Some(&position), &page));
        let again = self.reply(at, None)?;
        // No page has the hash 0, so that pass is made again.
        let is_same = self.page(&again)?.digest() == first.digest();
        Ok(Some(last.filter(|_| is_same).unwrap_or(0)))
    }

    /// `None` if the API has no such page.
    fn probe(&mut self, at: &Position) -> Result<Option<Page>> {
        let reply =
            self.job.session.send(&Request { is_probe: true, ..self.request(Some(at))? })?;
        match reply.status {
            400 | 404 | 416 | 422 => Ok(None),
            _ => self.page(&reply).map(Some),
        }
    }

    fn request(&self, at: Option<&Position>) -> Result<Request> {
        let with = |page: Value| self.job.resource.request(&self.values, Some(page));
        at.map_or_else(|| Ok(self.first.clone()), |at| at.request(&self.first, with))
    }
}
