//! Takes a load one segment at a time, as the file sink does, so a load can be half there.

use std::sync::{Arc, Mutex};

use arrow_array::RecordBatch;
use skippr_connector::{
    History, Inspection, Lake, Load, LoadId, Loader, PartFile, Receipt, Sink, SinkCapabilities,
    SinkRows,
};
use skippr_error::{Context, Result};
use skippr_schema::Schema;
use skippr_wal::FormerTypes;

use super::{id_of, rows_of};
use crate::faults::{Environment, Flaw};

pub struct Folder {
    environment: Arc<Environment>,
    /// Each with its load, and its segment's place in that.
    files: Mutex<Vec<(LoadId, usize, Vec<RecordBatch>)>>,
}

impl Folder {
    pub fn new(environment: &Arc<Environment>) -> Arc<Self> {
        Arc::new(Self { environment: environment.clone(), files: Mutex::default() })
    }

    pub fn ids(&self, table: &str) -> Vec<i64> {
        self.batches(table, u64::MAX).iter().flat_map(rows_of).map(|row| id_of(&row)).collect()
    }

    fn batches(&self, table: &str, last_load: u64) -> Vec<RecordBatch> {
        let files = self.files.lock().unwrap();
        let of_table =
            files.iter().filter(|(id, ..)| id.namespace == table && id.sequence <= last_load);
        of_table.flat_map(|(.., batches)| batches.clone()).collect()
    }

    fn loads(&self) -> Result<Vec<LoadId>> {
        let ids = || self.files.lock().unwrap().iter().map(|(id, ..)| id.clone()).collect();
        self.environment.faults.read("folder", ids).context(|| "cannot list the folder")
    }
}

impl Sink for Folder {
    fn destination(&self) -> String {
        "folder".into()
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities::FILES
    }

    fn check(&self) -> Result<String> {
        Ok(self.destination())
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let environment = &self.environment;
        let with_rows = load.segments.iter().enumerate().filter(|(_, segment)| segment.rows > 0);
        for (place, segment) in with_rows.clone() {
            let batches = load.batches(segment)?.collect::<Result<_>>()?;
            let put = || {
                let mut files = self.files.lock().unwrap();
                if !environment.has(Flaw::SinkForgetsLoads) {
                    files.retain(|(id, at, _)| (id, *at) != (&load.id, place));
                }
                files.push((load.id.clone(), place, batches));
            };
            environment.faults.write("folder", put).context(|| "cannot write to the folder")?;
            environment.clock.interleave();
        }
        let is_removed = |(id, place, _): &(LoadId, usize, _)| {
            id.namespace == load.id.namespace
                && load.removes(&id.pipeline, &id.state, (id.sequence, *place))
        };
        let next_removed = || self.files.lock().unwrap().iter().position(is_removed);
        while let Some(at) = next_removed() {
            let remove = || drop(self.files.lock().unwrap().remove(at));
            environment.faults.write("folder", remove).context(|| "cannot write to the folder")?;
            environment.clock.interleave();
        }
        Ok(Receipt::of_files(load, with_rows.count() as u64))
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        let files = self.loads()?;
        let inspect = |history: &History| {
            let LoadId { state, namespace, .. } = &history.last;
            let of_table =
                files.iter().filter(|id| (&id.state, &id.namespace) == (state, namespace));
            Ok(history.inspect_files(of_table.map(|id| id.sequence)))
        };
        Ok(tables.iter().map(inspect).collect())
    }

    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>> {
        for LoadId { pipeline, state, .. } in self.loads()? {
            let loader = Loader { pipeline, state };
            if is_wanted(&loader)? {
                return Ok(Some(loader));
            }
        }
        Ok(None)
    }
}

impl Lake for Folder {
    fn list(&self, last: &LoadId) -> Result<Vec<PartFile>> {
        let files = self.files.lock().unwrap();
        let of_table = files
            .iter()
            .filter(|(id, ..)| id.namespace == last.namespace && id.sequence <= last.sequence);
        let file = |part| PartFile {
            part,
            position: None,
            path: String::new(),
            bytes: 0,
            version: String::new(),
        };
        Ok(of_table.map(|(id, place, _)| file((id.sequence, *place))).collect())
    }

    fn read_files<'a>(
        &'a self,
        last: &LoadId,
        wanted: Vec<PartFile>,
        _: &Schema,
        _: &FormerTypes,
    ) -> SinkRows<'a> {
        let files = self.files.lock().unwrap();
        let chosen = files.iter().filter(|(id, place, _)| {
            id.namespace == last.namespace
                && wanted.iter().any(|file| file.part == (id.sequence, *place))
        });
        let batches: Vec<_> = chosen.flat_map(|(.., batches)| batches.clone()).map(Ok).collect();
        let batches = Box::new(batches.into_iter());
        SinkRows { batches, last_load: last.sequence, rows: None, parquet_files: None }
    }
}
