//! Reads one version of an object, several ranges at a time.

use std::collections::VecDeque;
use std::io::{self, BufRead, Cursor, Read};
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;

use skippr_error::Error;

use super::{Bucket, Entry};
use crate::failure::Outcome;
use crate::http::{Reply, header};

const RANGE_BYTES: u64 = 8 << 20;
const RANGES_AHEAD: usize = 4;

pub struct Download {
    object: Arc<(Bucket, Entry)>,
    /// Where the next range to ask for starts.
    asked: u64,
    coming: VecDeque<JoinHandle<Outcome<Vec<u8>>>>,
    range: Cursor<Vec<u8>>,
    failure: Option<Error>,
}

impl Bucket {
    pub fn find(&self, key: &str) -> Outcome<Option<Entry>> {
        let entry = |reply: Reply| {
            let bytes = header(&reply, "content-length")?.parse().ok()?;
            Some(Entry {
                key: key.into(),
                etag: header(&reply, "etag")?.trim_matches('"').into(),
                bytes,
            })
        };
        let request = self.request("HEAD", key, &[]);
        match self.session.send(&request) {
            Err(failure) if failure.status == 404 => Ok(None),
            reply => entry(reply?).map(Some).ok_or_else(|| self.garbled(&request)),
        }
    }

    /// Returns at once, with the first range on its way.
    pub fn download(&self, entry: Entry) -> io::Result<Download> {
        let (coming, range) = Default::default();
        let mut download = Download {
            object: Arc::new((self.clone(), entry)),
            asked: 0,
            coming,
            range,
            failure: None,
        };
        download.ask(1).map(|()| download)
    }

    pub fn range(&self, entry: &Entry, range: Range<u64>) -> Outcome<Vec<u8>> {
        let mut request = self.request("GET", &entry.key, &[]);
        request
            .headers
            .extend((!entry.etag.is_empty()).then(|| ("if-match", format!("\"{}\"", entry.etag))));
        if range != (0..entry.bytes) {
            request.headers.push(("range", format!("bytes={}-{}", range.start, range.end - 1)));
        }
        // Not every store honours the condition.
        let is_same = |reply: &Reply| {
            let etag =
                header(reply, "etag").map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
            (entry.etag.is_empty() || etag.is_none_or(|etag| etag == entry.etag))
                && reply.body().len() as u64 == range.end - range.start
        };
        match self.session.send(&request) {
            Ok(reply) if is_same(&reply) => Ok(reply.into_body()),
            Err(failure) if !matches!(failure.status, 404 | 412 | 416) => Err(failure),
            _ => Err(Error::data(request.what)
                .cause("it was changed or deleted after it was listed")
                .fix("run the command again, which reads it as it is then")
                .into()),
        }
    }
}

impl Download {
    fn ask(&mut self, ranges: usize) -> io::Result<()> {
        while self.coming.len() < ranges && self.asked < self.object.1.bytes {
            let range = self.asked..self.object.1.bytes.min(self.asked + RANGE_BYTES);
            let (object, end) = (self.object.clone(), range.end);
            self.coming.push_back(
                std::thread::Builder::new().spawn(move || object.0.range(&object.1, range))?,
            );
            self.asked = end;
        }
        Ok(())
    }
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.range.fill_buf()?.is_empty() && self.failure.is_none() {
            self.ask(RANGES_AHEAD)?;
            match self.coming.pop_front().map(JoinHandle::join) {
                Some(Ok(Ok(bytes))) => self.range = Cursor::new(bytes),
                Some(Ok(Err(failure))) => self.failure = Some(failure.into()),
                Some(Err(panic)) => std::panic::resume_unwind(panic),
                None => {}
            }
        }
        match &self.failure {
            Some(error) => Err(io::Error::other(error.clone())),
            None => self.range.read(out),
        }
    }
}
