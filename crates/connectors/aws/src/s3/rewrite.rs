//! Gives a sink's earlier objects the types that their columns have now.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use skippr_aws::{Entry, Overwrite, side_by_side};
use skippr_connector::{Lake, Load, Receipt, ScratchFolder, SinkNotice};
use skippr_error::{Context, Result};
use skippr_export::{Conversion, FileFormat};

use super::{BucketSink, spooled};

const OBJECTS_AT_ONCE: usize = 4;
/// Holds the footer of most Parquet files.
const TAIL_BYTES: u64 = 64 << 10;

impl BucketSink {
    /// The receipt for a load that needs a rewrite which the user has not allowed.
    pub fn refuse_rewrite(&self, load: &Load) -> Result<Option<Receipt>> {
        let Some(conversion) = self.layout.conversion(load).filter(|_| !load.may_rewrite_objects)
        else {
            return Ok(None);
        };
        // This is asked on each try, so it stops at the first proof. The newest most likely has the column.
        let earlier = self.earlier_objects(load)?;
        for entry in earlier.iter().rev() {
            if self.is_outdated(entry, &conversion, load.scratch)? {
                let bytes = earlier.iter().map(|entry| entry.bytes).sum();
                return Ok(Some(Receipt::NeedsRewrite { objects: earlier.len(), bytes }));
            }
        }
        Ok(None)
    }

    /// Each object shows by itself whether it is done, so a later try goes on where this one ends.
    pub fn rewrite_outdated(&self, load: &Load) -> Result<()> {
        let Some(conversion) = self.layout.conversion(load).filter(|_| load.may_rewrite_objects)
        else {
            return Ok(());
        };
        let (earlier, scratch) = (self.earlier_objects(load)?, load.scratch);
        let check = |entry: &Entry| {
            Ok(self.is_outdated(entry, &conversion, scratch)?.then(|| entry.clone()))
        };
        let checked: Result<_> = side_by_side(&earlier, OBJECTS_AT_ONCE, check);
        let outdated: Vec<Entry> = checked?.into_iter().flatten().collect();
        if outdated.is_empty() {
            return Ok(());
        }
        let notify = |done| (load.notify)(SinkNotice::Rewriting { done, files: outdated.len() });
        notify(0);
        (load.await_readers)();
        let rewrite = |entry: &Entry| -> Result<()> {
            let new = scratch.file()?.into_file();
            self.fetch(entry, scratch)
                .and_then(|old| conversion.rewrite(&old, self.layout.encodings, &new))
                .context(|| self.rewrite_failure(entry))?;
            Ok(self.bucket.put_file(&entry.key, &new, Overwrite::Allowed).map(drop)?)
        };
        let mut done = 1..;
        for round in outdated.chunks(OBJECTS_AT_ONCE) {
            side_by_side(round, OBJECTS_AT_ONCE, rewrite)?;
            done.by_ref().take(round.len()).for_each(notify);
        }
        Ok(())
    }

    fn earlier_objects(&self, load: &Load) -> Result<Vec<Entry>> {
        let files = self.list(&load.id)?.into_iter();
        let staying = files.filter(|file| !self.layout.is_removed_by(load, &file.path));
        Ok(staying.map(|file| self.entry(&load.id, file)).collect())
    }

    fn rewrite_failure(&self, entry: &Entry) -> String {
        format!("cannot rewrite {} for a new type", self.bucket.uri(&entry.key))
    }

    fn fetch(&self, entry: &Entry, scratch: &ScratchFolder) -> io::Result<File> {
        self.bucket.download(entry.clone()).and_then(|bytes| spooled(bytes, &scratch.path))
    }

    fn is_outdated(
        &self,
        entry: &Entry,
        conversion: &Conversion,
        scratch: &ScratchFolder,
    ) -> Result<bool> {
        if self.layout.format == FileFormat::Parquet && entry.bytes > TAIL_BYTES {
            // The rest of the file stays a hole. If the footer reaches into that, all is fetched.
            let (start, file) = (entry.bytes - TAIL_BYTES, scratch.file()?.into_file());
            let tail = self.bucket.range(entry, start..entry.bytes)?;
            let length = tail[tail.len() - 8..].first_chunk().copied().map(u32::from_le_bytes);
            if length.is_some_and(|length| u64::from(length) + 8 <= TAIL_BYTES) {
                let written = file.write_all_at(&tail, start);
                return written
                    .and_then(|()| conversion.is_outdated(&file))
                    .context(|| self.rewrite_failure(entry));
            }
        }
        self.fetch(entry, scratch)
            .and_then(|file| conversion.is_outdated(&file))
            .context(|| self.rewrite_failure(entry))
    }
}
