//! The loads of `skipprd load`. A bucket has no step that changes several objects, so all bytes are
//! sent first, as uploads that are completed only at the end.

use std::io;

use skippr_aws::side_by_side;
use skippr_connector::{Load, Receipt};
use skippr_error::{Context, Result};
use skippr_folders::{Footer, Occupants};

use super::sink::{BucketSink, SMALL_FILES_AT_ONCE};

impl BucketSink {
    pub(super) fn occupants(&self, table: &str) -> Result<Occupants> {
        let folder = self.table_folder(table);
        let files = self.bucket.list(&folder, None)?.into_iter();
        Ok(Occupants::among(
            files.filter_map(|entry| Some((entry.key.strip_prefix(&folder)?.into(), entry.bytes))),
        ))
    }

    pub(super) fn footer(&self, table: &str, name: &str) -> Result<Footer> {
        let key = self.table_folder(table) + name;
        let footer =
            self.bucket.find(&key)?.ok_or(io::ErrorKind::NotFound.into()).and_then(|entry| {
                let read = |range| {
                    self.bucket.range(&entry, range).map_err(|it| io::Error::other(it.error))
                };
                Footer::read(entry.bytes, read)
            });
        footer.context(|| format!("cannot read {}", self.bucket.uri(&key)))
    }

    /// See [`Sink::deliver_all`](skippr_connector::Sink::deliver_all).
    pub(super) fn deliver_held(
        &self,
        loads: &[Load],
        must_be_empty: bool,
    ) -> Result<Vec<(usize, Receipt)>> {
        let (mut held, mut displaced, mut receipts) = (Vec::new(), Vec::new(), Vec::new());
        for (at, load) in loads.iter().enumerate() {
            let files = self.layout.each_file(load, |partition, name, contents| {
                let (key, file) = self.local_copy(load, partition, name, contents)?;
                held.push(self.bucket.hold_file(&key, &file)?);
                Ok(())
            })?;
            receipts.push((at, Receipt::of_files(load, files)));
        }
        for load in loads {
            let (table, folder) = (&load.id.table, self.folder_of(&load.id));
            let place = self.bucket.uri(&folder);
            let names = self.occupants(table)?.displaced_by(load, must_be_empty, &place)?;
            displaced.extend(names.iter().map(|name| format!("{folder}{name}")));
        }
        if let Err(failure) = side_by_side(&held, SMALL_FILES_AT_ONCE, |upload| upload.release()) {
            // Each key is new, so an object that has it is ours.
            held.iter().for_each(|upload| drop(self.bucket.delete(&upload.key)));
            return Err(failure.into());
        }
        side_by_side(&displaced, SMALL_FILES_AT_ONCE, |key| self.bucket.delete(key)).map_err(
            |failure| {
                failure.error.fix(
                    "the new rows have landed beside earlier ones; once deleting is allowed, load \
                     again with --mode replace",
                )
            },
        )?;
        Ok(receipts)
    }
}
