//! One load as one snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::TableUpdate;
use iceberg::spec::TableMetadata;
use skippr_connector::lineage::VALID_FROM;
use skippr_connector::{Drift, Load, Receipt, SinkNotice, WriteMode};
use skippr_error::{Error, Result};
use skippr_wal::{Replaced, SinkFacts};

use crate::catalog::{Catalog, Table};
use crate::layout::Layout;
use crate::ledger::{self, CREATOR_PROPERTY, ENTRY_VERSION, LedgerEntry, PIPELINE_KEY};
use crate::merge::Merge;
use crate::replacement::delete_replaced;
use crate::schema::Evolution;
use crate::table::{Contents, FileCache, Isolation, Retries, Transaction};

pub(crate) struct Delivery<'a> {
    pub catalog: &'a dyn Catalog,
    pub cache: Arc<FileCache>,
    pub name: &'a str,
    pub load: &'a Load<'a>,
}

impl<'a> Delivery<'a> {
    /// Returns the table too, if this call has changed it.
    pub fn run(&self, retries: &mut Retries) -> Result<(Receipt, Option<Table>)> {
        // A merge first tries to see the rows that others append, but does not give way to them for ever.
        let mut isolation = Isolation::Serializable;
        loop {
            match self.attempt(isolation, retries) {
                Err(error) if error.is_conflict() => retries.pause(error)?,
                result => return result,
            }
            isolation = Isolation::Snapshot;
        }
    }

    fn attempt(
        &self,
        isolation: Isolation,
        retries: &mut Retries,
    ) -> Result<(Receipt, Option<Table>)> {
        let load = self.load;
        let table = match self.catalog.load(self.name)? {
            Some(table) => table,
            None if load.history.relies_on_earlier_rows() => {
                return Ok((Receipt::Drifted(Drift::Dropped), None));
            }
            None => self.create()?,
        };
        let inspection = ledger::inspect(Some(&table.metadata), &load.history)?;
        if let Some(drift) = inspection.drift {
            return Ok((Receipt::Drifted(drift), None));
        }
        let entries = ledger::entries(&table.metadata)?;
        let facts = SinkFacts {
            is_shared: inspection.facts.is_shared
                || (load.may_change_shared_rows
                    && self.key().is_some()
                    && self.sharer(&entries).is_some()),
            merge_key: self.key().unwrap_or_default().0.to_vec(),
            keeps_history: load.mode.keeps_history(),
            ..inspection.facts
        };
        let is_taken = ledger::position(&table.metadata, &load.id)?.0 >= load.id.sequence;
        let changed = match is_taken && load.former_types().is_empty() {
            true => None,
            false => self.write(table, &entries, is_taken, isolation, retries)?,
        };
        Ok((Receipt::Taken { facts, lost_nuls: 0 }, changed))
    }

    fn create(&self) -> Result<Table> {
        let properties = [
            (CREATOR_PROPERTY, &*self.load.id.pipeline),
            ("write.parquet.compression-codec", "zstd"),
            ("write.metadata.delete-after-commit.enabled", "true"),
            ("write.metadata.previous-versions-max", "20"),
        ];
        let properties = properties.map(|(name, value)| (name.into(), value.into()));
        self.catalog.create(self.name, Evolution::first_schema(self.load)?, properties.into())
    }

    /// The command that replaces all rows.
    fn refill(&self) -> String {
        self.load.id.reload_command(" --drop-missing")
    }

    /// The primary key and `order_by` of a merge.
    fn key(&self) -> Option<(&'a [String], &'a [String])> {
        let WriteMode::Merge { primary_key, order_by, .. } = &self.load.mode else { return None };
        Some((primary_key, order_by))
    }

    /// Another pipeline that has loaded the table. Rows do not record whose they are.
    fn sharer<'e>(&self, entries: &'e HashMap<String, LedgerEntry>) -> Option<&'e LedgerEntry> {
        entries.values().find(|entry| !entry.is_of_pipeline(&self.load.history))
    }

    /// If the load `is_taken` already, only the rows' types may have to change.
    fn write(
        &self,
        table: Table,
        entries: &HashMap<String, LedgerEntry>,
        is_taken: bool,
        isolation: Isolation,
        retries: &mut Retries,
    ) -> Result<Option<Table>> {
        let (load, own_property) = (self.load, ledger::property_of(&self.load.id));
        let replaced = load.replaces().filter(|_| !is_taken);
        let has_rows = Contents::has_rows(&table, self.cache.clone())?;
        let mut transaction = Transaction::begin(table, self.cache.clone(), load.scratch)?;
        let had_rows = has_rows && replaced != Some(&Replaced::All);
        if had_rows && !is_taken {
            self.require_same_kind_of_rows(&transaction, entries)?;
            self.require_columns_of_rows(&transaction.metadata, entries.get(&own_property))?;
        }
        let load_without_rows = Load { segments: &[], ..load.clone() };
        let our_entry = entries.get(&own_property);
        let layout = Layout::set(
            &mut transaction,
            if is_taken { &load_without_rows } else { load },
            our_entry,
        )?;
        if is_taken && Arc::ptr_eq(&transaction.metadata, &transaction.contents.table.metadata) {
            return Ok(None);
        }
        let reads_rows = self.key().is_some() || replaced.is_some() || layout.renumbers_columns();
        if reads_rows {
            transaction.contents.list()?;
        }
        if replaced == Some(&Replaced::All) {
            transaction.remove_all_files();
        }
        layout.convert(&mut transaction, load)?;
        let earlier_files = transaction.contents.live_files();
        let mixed_input = replaced.map_or(Ok(None), |it| delete_replaced(&mut transaction, it))?;
        if !is_taken {
            self.write_rows(
                &mut transaction,
                &layout,
                had_rows && !our_entry.is_some_and(|entry| entry.keeps_history),
            )?;
        }
        let sharer = self.sharer(entries).filter(|_| has_rows);
        if let Some(sharer) = sharer.filter(|_| !is_taken) {
            let has_touched = transaction.has_touched(&earlier_files) || !layout.renewed.is_empty();
            self.spare_shared_rows(sharer, has_touched, mixed_input)?;
        }
        let warnings = layout.finish(&mut transaction)?;
        self.record(&mut transaction, &layout, entries.iter().filter(|_| !had_rows));

        let isolation = match (reads_rows, layout.renumbers_columns()) {
            (false, _) => Isolation::Append,
            (true, true) => Isolation::Serializable,
            (true, false) => isolation,
        };
        // Another merge may have added a key that this one adds too.
        let is_unaffected = |then: &TableMetadata, now: &TableMetadata| match reads_rows {
            true => ledger::entries(then) == ledger::entries(now),
            false => then.properties().get(&own_property) == now.properties().get(&own_property),
        };
        let table = transaction.commit(self.catalog, isolation, retries, &is_unaffected)?;
        warnings.into_iter().for_each(|warning| (load.notify)(SinkNotice::Warning(warning)));
        Ok(Some(table))
    }

    /// `has_undated_rows` says that the table's rows may not be versions of a history.
    fn write_rows(
        &self,
        transaction: &mut Transaction<'a>,
        layout: &Layout,
        has_undated_rows: bool,
    ) -> Result<()> {
        let load = self.load;
        let Some(key) = self.key() else {
            if load.has_changes() {
                return Err(Error::config("it cannot apply changes")
                    .fix("set write_mode: merge; the changes wait in the WAL"));
            }
            let segments = transaction.add_segments(load)?;
            return transaction.store_segments(segments);
        };
        if let Some([name, _]) = layout.renewed.iter().find(|[name, _]| key.0.contains(name)) {
            return Err(Error::config(format!(
                "its key column \"{name}\" has a type that its values do not convert to"
            ))
            .fix(format!("load it again with {}", self.refill())));
        }
        let spares = Vec::from_iter(layout.renewed.iter().map(|[_, spare]| spare));
        Merge::new(transaction, load, key, &spares)?
            .run(has_undated_rows && load.mode.keeps_history())
    }

    /// A rollback takes back the rows of a conversion, but not the new field id of their column.
    fn require_columns_of_rows(
        &self,
        table: &TableMetadata,
        our_entry: Option<&LedgerEntry>,
    ) -> Result<()> {
        let is_rolled_back = our_entry.is_some_and(|entry| {
            ledger::position(table, &self.load.id).is_ok_and(|(last, _)| last < entry.last_load)
        });
        let then = table.current_snapshot().and_then(|it| table.schema_by_id(it.schema_id()?));
        let now = table.current_schema();
        let mut columns =
            then.filter(|_| is_rolled_back).into_iter().flat_map(|it| it.as_struct().fields());
        let Some(lost) =
            columns.find(|it| now.field_id_by_name(&it.name).is_some_and(|id| id != it.id))
        else {
            return Ok(());
        };
        Err(Error::state(format!(
            "it was rolled back to before \"{}\" got its present type",
            lost.name
        ))
        .cause("that column now reads as null in all of its rows")
        .fix(format!("make its latest snapshot the current one again; or run {}", self.refill())))
    }

    /// Rows that were told apart in another way would be taken for what they are not.
    fn require_same_kind_of_rows(
        &self,
        transaction: &Transaction,
        entries: &HashMap<String, LedgerEntry>,
    ) -> Result<()> {
        let load = self.load;
        if !load.mode.keeps_history()
            && transaction.columns.has(VALID_FROM)
            && entries.values().any(|it| it.keeps_history)
        {
            return Err(Error::config("it keeps a history")
                .cause("it has several versions of a row, and write_mode is not history")
                .fix(format!(
                    "set write_mode: history; or give up the old versions with {}",
                    self.refill()
                )));
        }
        let (former, key) = (&load.history.queue.sink.merge_key, self.key().unwrap_or_default().0);
        let is_same = former.len() == key.len() && former.iter().all(|name| key.contains(name));
        if is_same || former.is_empty() || key.is_empty() || load.may_change_shared_rows {
            return Ok(());
        }
        let [former, key] = [former, key].map(|names| names.join(", "));
        let reloading =
            if load.can_reload { format!("or run {}; ", self.refill()) } else { String::new() };
        Err(Error::config("its key has changed")
            .cause(format!("its rows were merged by ({former}), and these would be by ({key})"))
            .fix(format!(
                "set primary_key: [{former}] if that still tells rows apart; {reloading}or, if its \
                 rows are right under the new key, sync once with --append-anyway"
            )))
    }

    fn spare_shared_rows(
        &self,
        sharer: &LedgerEntry,
        has_touched: bool,
        mixed_input: Option<String>,
    ) -> Result<()> {
        let load = self.load;
        let is_allowed = load.may_change_shared_rows;
        let (risk, way_on) = match (load.replaces(), mixed_input) {
            (Some(Replaced::All), _) => (
                "replace would delete them".into(),
                "if those rows may go, empty the table and sync again",
            ),
            (_, Some(file)) if !is_allowed => (
                format!("this load would delete all rows of \"{file}\", and some may be those"),
                "if that is meant, sync once with --append-anyway",
            ),
            _ if self.key().is_some()
                && has_touched
                && !is_allowed
                && !load.history.queue.sink.is_shared =>
            {
                (
                    "this merge would change rows, which may be those".into(),
                    "if that is meant, sync once with --append-anyway",
                )
            }
            _ => return Ok(()),
        };
        let place =
            if sharer.pipeline == load.history.last.pipeline { " of another project" } else { "" };
        Err(Error::config(format!("it has rows that the pipeline \"{}\"{place} loaded", sharer.pipeline))
            .cause(risk)
            .fix(format!("give this pipeline a table_namespace of its own, and add --accept-new-sink; or, {way_on}")))
    }

    /// Notes the load in the snapshot and in the ledger. The `emptied` entries have no rows left.
    fn record<'e>(
        &self,
        transaction: &mut Transaction,
        layout: &Layout,
        emptied: impl Iterator<Item = (&'e String, &'e LedgerEntry)>,
    ) {
        let (load, history) = (self.load, &self.load.history);
        let entry = LedgerEntry {
            version: ENTRY_VERSION,
            pipeline: history.last.pipeline.clone(),
            state: load.id.state.clone(),
            origin: history.origin.clone(),
            last_load: load.id.sequence,
            token: history.queue.stamp.as_ref().map(|stamp| stamp.token.clone()),
            after_sequence_number: transaction.metadata.last_sequence_number(),
            schema_id: transaction.metadata.current_schema_id(),
            partitions: layout.configured_partitions.clone(),
            dropped: layout.dropped.clone(),
            keeps_history: load.mode.keeps_history(),
        };
        // A pipeline that only appends leaves the others' entries, which stand in nobody's way.
        let is_needless = |entry: &LedgerEntry| {
            entry.state != load.id.state
                && (entry.is_of_pipeline(history)
                    || load.replaces().is_some()
                    || self.key().is_some())
        };
        let removals = Vec::from_iter(
            emptied.filter(|(_, entry)| is_needless(entry)).map(|(name, _)| name.clone()),
        );
        transaction
            .updates
            .extend((!removals.is_empty()).then_some(TableUpdate::RemoveProperties { removals }));
        transaction
            .summary
            .extend([ledger::summary_of(&load.id), (PIPELINE_KEY.into(), entry.pipeline.clone())]);
        transaction.set_property(entry.as_property(&load.id));
    }
}
