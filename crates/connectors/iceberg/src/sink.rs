//! The tables of one namespace of a catalog, as a sink.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use iceberg::{TableRequirement, TableUpdate};
use skippr_columnar::arrow::{self, conform};
use skippr_config::WriteModeName;
use skippr_connector::{
    Compaction, Drift, History, Inspection, Load, LoadId, Loader, ReadBack, Receipt, ScratchFolder,
    Sink, SinkCapabilities, SinkNotice, SinkRows, Stop, WriteMode,
};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::names::stem;
use skippr_schema::{Field, Schema, Type};

use crate::catalog::Catalog;
use crate::delivery::Delivery;
use crate::ledger::{self, LedgerEntry};
use crate::schema::{Columns, refinements, to_ours};
use crate::table::{Contents, FileCache, Retries};
use crate::upkeep::Upkeep;

pub(crate) struct IcebergSink {
    pub catalog: Box<dyn Catalog>,
    /// How long snapshots are kept, if the config says so.
    pub retention: Option<Duration>,
    pub stop: Stop,
    pub caches: Mutex<HashMap<String, Arc<FileCache>>>,
}

impl IcebergSink {
    fn cache(&self, name: &str) -> Arc<FileCache> {
        self.caches
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(name.into())
            .or_default()
            .clone()
    }

    fn upkeep<'a>(&'a self, id: &'a LoadId, scratch: &'a ScratchFolder) -> Upkeep<'a> {
        Upkeep {
            catalog: &*self.catalog,
            cache: self.cache(&stem(&id.table)),
            pipeline: &id.pipeline,
            retention: self.retention,
            scratch,
            stop: &self.stop,
        }
    }

    fn try_to_read(&self, last: &LoadId, schema: &Schema) -> Result<SinkRows<'static>> {
        let name = stem(&last.table);
        let Some(table) = self.catalog.load(&name)? else { return Ok(SinkRows::nothing(0)) };
        let (last_load, _) = ledger::position(&table.metadata, last)?;
        let typed = schema.fields.iter().filter(|field| field.ty != Type::Null);
        let columns =
            Columns::of(table.metadata.current_schema())?.select(typed.map(|field| &field.name));
        let (contents, target) = (Contents::of(table, self.cache(&name))?, arrow::schema(schema));
        let rows = contents.count_rows()?;
        let batches = contents
            .live_files()
            .into_iter()
            .flat_map(move |file| contents.read_live(file, &columns));
        let batches = batches.map(move |batch| {
            conform(&batch?, &target).map_err(|cause| {
                Error::new(ErrorKind::Retry, format!("the table {name} has a column of another type than its field"))
                    .cause(cause)
                .quoting_input("a conversion")
                    .fix("run the command again if a sync is changing it; or give the field the column's type")
            })
        });
        Ok(SinkRows {
            batches: Box::new(batches),
            last_load,
            rows: Some(rows),
            parquet_files: None,
        })
    }

    fn sign_table(&self, history: &History) -> Result<()> {
        let Some(table) = self.catalog.load(&stem(&history.last.table))? else { return Ok(()) };
        let Some(entry) = ledger::entry(&table.metadata, &history.last)? else {
            return Ok(());
        };
        let signed = LedgerEntry {
            pipeline: history.last.pipeline.clone(),
            origin: history.origin.clone(),
            ..entry.clone()
        };
        if signed == entry {
            return Ok(());
        }
        let (r#ref, snapshot_id) =
            (iceberg::spec::MAIN_BRANCH.into(), table.metadata.current_snapshot_id());
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: table.metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch { r#ref, snapshot_id },
        ];
        let update =
            TableUpdate::SetProperties { updates: [signed.as_property(&history.last)].into() };
        self.catalog.commit(&table, requirements, vec![update]).map(drop)
    }
}

/// Adds the table's name to an error.
fn blame(verb: &str, id: &LoadId, error: Error) -> Error {
    Error { what: format!("cannot {verb} the table {}: {}", stem(&id.table), error.what), ..error }
}

impl Sink for IcebergSink {
    fn destination(&self) -> String {
        self.catalog.describe()
    }

    fn capabilities(&self) -> SinkCapabilities {
        use WriteModeName::{Append, Merge, Replace, ReplaceFile};
        SinkCapabilities {
            write_modes: &[Append, Merge, Replace, ReplaceFile],
            applies_changes: true,
            has_nanoseconds: false,
            has_partitions: false,
            has_ledger: true,
            concurrent_loads: 2,
        }
    }

    fn check(&self) -> Result<String> {
        self.catalog.check().map(|()| format!("can reach {}", self.destination()))
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let name = &stem(&load.id.table);
        let delivery = Delivery { catalog: &*self.catalog, cache: self.cache(name), name, load };
        let (receipt, changed) = delivery
            .run(&mut Retries::new(&self.stop))
            .map_err(|error| blame("load into", &load.id, error))?;
        let is_append = load.mode == WriteMode::Append && load.replaces().is_none();
        let upkeep = |table| {
            self.upkeep(&load.id, load.scratch)
                .after_load(table, is_append.then_some(load.id.sequence))
        };
        // The load has landed, whatever becomes of this.
        if let Some(Err(error)) = changed.map(upkeep) {
            (load.notify)(SinkNotice::Warning(format!(
                "its table was not tidied: {}",
                error.redacted().summary()
            )));
        }
        Ok(receipt)
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        if tables.is_empty() {
            return self.catalog.list_tables().map(|_| Vec::new());
        }
        let inspect = |history: &History| {
            let table = self.catalog.load(&stem(&history.last.table));
            let found = table
                .and_then(|table| ledger::inspect(table.as_ref().map(|it| &*it.metadata), history));
            match found.map_err(|error| blame("check", &history.last, error)) {
                Err(error) if error.kind == ErrorKind::Retry => Err(error),
                found => Ok(found),
            }
        };
        tables.iter().map(inspect).collect()
    }

    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>> {
        let mut loaders = BTreeSet::new();
        for name in self.catalog.list_tables()? {
            match self.catalog.load(&name) {
                Ok(Some(table)) if Contents::has_rows(&table, Arc::default()).unwrap_or(true) => {
                    loaders.extend(
                        ledger::entries(&table.metadata)
                            .unwrap_or_default()
                            .values()
                            .map(LedgerEntry::loader),
                    );
                }
                Err(error) if error.kind == ErrorKind::Retry => return Err(error),
                // A table that we cannot open is somebody else's.
                _ => {}
            }
        }
        for loader in loaders {
            if is_wanted(&loader)? {
                return Ok(Some(loader));
            }
        }
        Ok(None)
    }

    fn text_columns(&self, table: &str, fields: &[&Field]) -> Result<Vec<String>> {
        let Some(table) = self.catalog.load(&stem(table))? else { return Ok(Vec::new()) };
        let stored = to_ours(table.metadata.current_schema(), &refinements(&table.metadata))?;
        let is_text = |field: &&&Field| {
            (field.ty.is_number() || field.ty.is_moment() || field.ty == Type::Boolean)
                && stored
                    .fields
                    .iter()
                    .any(|column| column.name == field.name && column.ty == Type::String)
        };
        Ok(fields.iter().filter(is_text).map(|field| field.name.clone()).collect())
    }

    fn has_rows(&self, table: &str) -> Result<bool> {
        let table = self.catalog.load(&stem(table))?;
        table.map_or(Ok(false), |table| Contents::has_rows(&table, self.cache(&table.name)))
    }

    fn check_deletion(&self, history: &History, is_of_all_rows: bool) -> Result<()> {
        let check = || {
            let name = stem(&history.last.table);
            let Some(table) = self.catalog.load(&name)? else { return Ok(()) };
            let entries = ledger::entries(&table.metadata)?;
            let sharer = entries.values().find(|entry| !entry.is_of_pipeline(history));
            let has_rows = Contents::of(table, self.cache(&name))?.count_rows()? > 0;
            if let Some(sharer) = sharer.filter(|_| is_of_all_rows && has_rows) {
                return Err(Error::config(format!(
                    "it has rows that the pipeline \"{}\" loaded",
                    sharer.pipeline
                ))
                .cause("loading it again would delete them")
                .fix("if those rows may go, empty the table first"));
            }
            Ok(())
        };
        check().map_err(|error| blame("delete from", &history.last, error))
    }

    fn sign(&self, tables: &[History]) -> Result<()> {
        tables.iter().try_for_each(|history| {
            let mut retries = Retries::new(&self.stop);
            loop {
                match self.sign_table(history) {
                    Err(error) if error.is_conflict() => retries.pause(error)?,
                    signed => return signed,
                }
            }
        })
    }

    fn compact(&self, table: &History, scratch: &ScratchFolder) -> Result<Option<Compaction>> {
        let name = stem(&table.last.table);
        let compacted = self.catalog.load(&name).and_then(|found| {
            // Expiring its snapshots would hide that, and delete the files of the rows that it lacks.
            if let Some(Drift::Behind { .. }) =
                ledger::inspect(found.as_ref().map(|it| &*it.metadata), table)?.drift
            {
                return Err(Error::state(
                    "it is behind this pipeline's state, as after a rollback",
                )
                .fix("run `skipprd sync --once`, which says how to go on"));
            }
            self.upkeep(&table.last, scratch).compact(&name)
        });
        compacted.map_err(|error| blame("compact", &table.last, error))
    }
}

impl ReadBack for IcebergSink {
    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<SinkRows<'a>> {
        self.try_to_read(last, schema).map_err(|error| blame("read", last, error))
    }
}
