//! Keeps a table quick to read and to commit to: after each load as far as need be, and wholly on demand.

mod cleaning;
mod compaction;
mod expiry;

use std::sync::Arc;
use std::time::Duration;

use skippr_connector::{Compaction, ScratchFolder, Stop};
use skippr_error::Result;

pub(crate) use cleaning::cleaned_below;

use crate::catalog::{Catalog, Table};
use crate::ledger::PIPELINE_KEY;
use crate::table::{Contents, FileCache, Isolation, Retries, Transaction};

/// An append reads no manifest, so it looks at the table's files only once in so many loads.
const APPENDS_PER_LOOK: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    /// Only what saves readers more than it costs, and little enough not to hold up the next load.
    Routine,
    Thorough,
}

pub(crate) struct Upkeep<'a> {
    pub catalog: &'a dyn Catalog,
    pub cache: Arc<FileCache>,
    pub pipeline: &'a str,
    /// How long snapshots are kept, if the config says so.
    pub retention: Option<Duration>,
    pub scratch: &'a ScratchFolder,
    pub stop: &'a Stop,
}

impl<'a> Upkeep<'a> {
    /// `appended` is the number of the load if that has only added rows. What loses to another writer
    /// is left for after the next load.
    pub fn after_load(&self, mut table: Table, appended: Option<u64>) -> Result<()> {
        let mut retries = Retries::new(self.stop);
        let mut work = || {
            if appended.is_none_or(|load| load % APPENDS_PER_LOOK == 0) && !self.stop.is_requested()
            {
                table = self
                    .compact_some(table.clone(), Effort::Routine, &mut retries)?
                    .unwrap_or(table.clone());
            }
            self.clean(table.clone(), Effort::Routine, &mut retries)
        };
        match work() {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// `None` if there is no such table.
    pub fn compact(&self, name: &str) -> Result<Option<Compaction>> {
        let Some(mut table) = self.catalog.load(name)? else { return Ok(None) };
        let count_files = |table: &Table| {
            Contents::of(table.clone(), self.cache.clone()).map(|it| it.file_count())
        };
        let (files_before, mut retries) = (count_files(&table)?, Retries::new(self.stop));
        let mut files_after = None;
        loop {
            let outcome = match files_after {
                None => self.compact_all(&mut table, &mut retries).map(|()| None),
                Some(files_after) => (self.clean(table.clone(), Effort::Thorough, &mut retries))
                    .map(|cleaned| Some(Compaction { files_before, files_after, ..cleaned })),
            };
            match outcome {
                Ok(None) => files_after = Some(count_files(&table)?),
                Ok(done) => return Ok(done),
                Err(error) if error.is_conflict() => {
                    retries.pause(error)?;
                    let Some(now) = self.catalog.load(name)? else { return Ok(None) };
                    table = now;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The count of rounds has a bound, since a sync that keeps running would always bring more to do.
    fn compact_all(&self, table: &mut Table, retries: &mut Retries) -> Result<()> {
        let files = Contents::of(table.clone(), self.cache.clone())?.file_count();
        for _ in 0..files {
            match self.compact_some(table.clone(), Effort::Thorough, retries)? {
                Some(compacted) => *table = compacted,
                None => break,
            }
        }
        Ok(())
    }

    fn begin(&self, table: Table) -> Result<Transaction<'a>> {
        let mut transaction = Transaction::begin(table, self.cache.clone(), self.scratch)?;
        transaction.summary.insert(PIPELINE_KEY.into(), self.pipeline.into());
        Ok(transaction)
    }

    fn commit(&self, transaction: Transaction, retries: &mut Retries) -> Result<Table> {
        transaction.commit(self.catalog, Isolation::Rewrite, retries, &|_, _| true)
    }
}
