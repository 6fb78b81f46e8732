//! Hands the records of one resource to the engine, and says where it may commit.

use std::time::Instant;

use skippr_connector::adapters::message_chunks;
use skippr_connector::adapters::table_scans::{ScanCallback, ScanOutput};
use skippr_decode::{Format, Unpacker};
use skippr_error::{Error, Result};
use skippr_wal::{CheckpointUpdate, Checkpoints};

use crate::job::{Job, Purpose};
use crate::listing::Output;
use crate::parents::Family;
use crate::reply::Reply;

/// Small pages are decoded together.
const BATCH_BYTES: usize = 512 << 10;

/// `saved` has the resource's checkpoints.
pub(crate) fn read(
    family: &Family,
    job: &Job,
    mut saved: Checkpoints,
    first: Option<Reply>,
    callback: &mut ScanCallback,
) -> Result<()> {
    if let Some(cursor) =
        job.resource.cursor.as_ref().filter(|it| job.is_private(job.namespace, &it.path))
    {
        return Err(Error::config(format!(
            "the cursor \"{}\" of {} is dropped or hashed",
            cursor.path, job.namespace
        ))
        .cause("the state would keep its values")
        .fix("use another cursor, or let that field land"));
    }
    let mut unpacker = job.session.unpacker.clone();
    // The page has been unpacked, and converted from any encoding that the config names.
    (unpacker.options.format, unpacker.options.encoding) = (Some(Format::Json), None);
    let mut feed = Feed {
        job,
        unpacker,
        callback,
        lines: Vec::new(),
        earlier_lines: 0,
        uncommitted: (Instant::now(), 0),
        is_covered: true,
        has_updates: false,
    };
    let outcome = family.read(job, &mut saved, first, &mut |output| feed.take(output));
    if outcome.is_ok() && job.purpose == Purpose::Replacement {
        // The rows of parents that have gone are replaced too, so they must land if those return.
        let removal = |(key, from)| CheckpointUpdate { key, from: Some(from), to: None };
        feed.take(Output::Checkpoints {
            updates: saved.iter().map(removal).collect(),
            is_midway: false,
        })?;
    }
    match outcome {
        Ok(()) => feed.flush(),
        Err(error) if feed.is_covered && feed.has_updates && job.purpose == Purpose::News => {
            feed.commit().and(Err(error))
        }
        Err(error) => Err(error),
    }
}

struct Feed<'a, 'c> {
    job: &'a Job<'a>,
    unpacker: Unpacker,
    callback: &'a mut ScanCallback<'c>,
    lines: Vec<u8>,
    /// A dead letter's line is its record's number within the scan.
    earlier_lines: u64,
    /// Since when, and how many bytes.
    uncommitted: (Instant, u64),
    /// The updates so far cover all lines so far.
    is_covered: bool,
    has_updates: bool,
}

impl Feed<'_, '_> {
    fn take(&mut self, output: Output) -> Result<()> {
        match output {
            Output::Lines(mut lines) => {
                (self.uncommitted.1, self.is_covered) =
                    (self.uncommitted.1 + lines.len() as u64, false);
                self.lines.append(&mut lines);
                if self.lines.len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
            }
            Output::Checkpoints { updates, is_midway } => {
                (self.has_updates, self.is_covered) =
                    (self.has_updates || !updates.is_empty(), true);
                updates
                    .into_iter()
                    .try_for_each(|update| (self.callback)(ScanOutput::Update(update)))?;
                let (since, bytes) = self.uncommitted;
                if is_midway || self.job.is_commit_due(since.elapsed(), bytes) {
                    self.commit()
                } else {
                    Ok(())
                }
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        let lines = std::mem::take(&mut self.lines);
        let chunks = (!lines.is_empty())
            .then(|| message_chunks(&lines, self.job.namespace, &self.unpacker, &mut Vec::new()));
        for mut chunk in chunks.into_iter().flatten() {
            (chunk.line, chunk.is_first, chunk.is_last) =
                (chunk.line + self.earlier_lines, false, false);
            (self.callback)(ScanOutput::Text(chunk))?;
        }
        self.earlier_lines += memchr::memchr_iter(b'\n', &lines).count() as u64;
        let mut warnings = self.job.session.take_warnings().into_iter();
        warnings.try_for_each(|warning| (self.callback)(ScanOutput::Warning(warning)))
    }

    fn commit(&mut self) -> Result<()> {
        self.flush()?;
        (self.uncommitted, self.has_updates) = ((Instant::now(), 0), false);
        (self.callback)(ScanOutput::Commit(None))
    }
}
