//! Gives a table the schema and the partitions that a load needs, and converts its rows to those.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::{Array, RecordBatch};
use iceberg::spec::{MAIN_BRANCH, NestedField, PrimitiveType, Schema};
use skippr_columnar::arrow::{self, conform_array};
use skippr_connector::{Load, SinkNotice};
use skippr_error::{Error, Result};

use crate::errors::{OrInvalid, arranging, converting};
use crate::ledger::LedgerEntry;
use crate::partitions::{PartitionKey, configured_keys, keys_of, spec_for};
use crate::schema::{Columns, Evolution, Refinements, TYPES_PROPERTY, refinements, to_ours};
use crate::table::Transaction;

pub(crate) struct Layout {
    keys: Vec<PartitionKey>,
    refined: Refinements,
    /// [`Evolution::converted`].
    converted: BTreeMap<String, Option<String>>,
    reused_column: Option<String>,
    /// [`Evolution::renewed`].
    pub renewed: Vec<[String; 2]>,
    /// For the ledger.
    pub configured_partitions: Vec<String>,
    pub dropped: BTreeSet<String>,
}

impl Layout {
    /// `entry` is that of the pipeline's last load.
    pub fn set(
        transaction: &mut Transaction,
        load: &Load,
        entry: Option<&LedgerEntry>,
    ) -> Result<Self> {
        let table = transaction.contents.table.clone();
        let (old, mut evolution) =
            (table.metadata.current_schema(), Evolution::new(&table, load, entry));
        let schema = evolution.evolve()?;
        let configured = configured_keys(load, &schema);
        let described = Vec::from_iter(
            configured.iter().map(|(path, transform)| format!("{transform}({path})")),
        );
        // Until the config asks for something else, a spec that someone has given the table stays.
        let keys = match entry.map_or(described.is_empty(), |entry| entry.partitions == described) {
            true => keys_of(table.metadata.default_partition_spec(), old),
            false => configured,
        };
        let spec = spec_for(&keys, &schema, &table.metadata)?;
        transaction.set_layout(schema, spec)?;
        let Evolution { ids, converted, reused_column, renewed, dropped, .. } = evolution;
        let (refined, reused_column) =
            (ids.refined, reused_column.filter(|_| table.metadata.snapshots().len() > 0));
        if let Some(column) = &reused_column {
            if let Some(name) = table.refs.keys().find(|name| *name != MAIN_BRANCH) {
                return Err(Error::config(format!("it is partitioned by \"{column}\", which has a new type"))
                    .cause(format!("its earlier snapshots cannot be read after that, and the tag or branch \"{name}\" needs one"))
                    .fix("drop its tags and branches, or give the pipeline another table; the rows wait in the WAL"));
            }
            transaction.forget_snapshots();
        }
        if refined != refinements(&table.metadata) {
            transaction.set_property((
                TYPES_PROPERTY.into(),
                serde_json::to_string(&refined).unwrap_or_default(),
            ));
        }
        Ok(Self {
            keys,
            refined,
            converted,
            reused_column,
            renewed,
            configured_partitions: described,
            dropped,
        })
    }

    /// Whether a row that someone adds meanwhile would lose the values of a column.
    pub fn renumbers_columns(&self) -> bool {
        !self.converted.is_empty() || !self.renewed.is_empty()
    }

    /// Writes all rows again if a column has a type that Iceberg cannot promote to.
    pub fn convert(&self, transaction: &mut Transaction, load: &Load) -> Result<()> {
        let files = transaction.contents.live_files();
        if self.converted.is_empty() || files.is_empty() {
            return Ok(());
        }
        let (base, new) =
            (transaction.contents.table.metadata.clone(), transaction.metadata.clone());
        // These columns are read under their old ids. The others have kept theirs.
        let fields =
            new.current_schema().as_struct().fields().iter().zip(new.last_column_id() + 1..);
        let fields = fields.map(|(field, unused_id)| {
            let Some(origin) = self.converted.get(&field.name) else { return field.clone() };
            match origin
                .as_ref()
                .and_then(|name| base.current_schema().as_struct().field_by_name(name))
            {
                Some(old) => NestedField { name: field.name.clone(), ..(**old).clone() }.into(),
                None => NestedField::optional(unused_id, &field.name, PrimitiveType::String.into())
                    .into(),
            }
        });
        let mixed = Schema::builder().with_fields(fields).build().or_invalid("the schema")?;
        // A value goes by way of our own types, since Iceberg has text for some of them.
        let types =
            [to_ours(&mixed, &refinements(&base))?, to_ours(new.current_schema(), &self.refined)?];
        let [old_types, new_types] = types.each_ref().map(arrow::schema);
        let stored = transaction.columns.arrow.clone();
        let convert = |rows: RecordBatch| {
            let arrays = rows.columns().iter().zip(stored.fields()).enumerate().map(
                |(at, (array, field))| {
                    let mut steps =
                        [&old_types.fields()[at], &new_types.fields()[at], field].into_iter();
                    let converted = match self.converted.contains_key(field.name()) {
                        true => {
                            steps.try_fold(array.clone(), |array, step| conform_array(&array, step))
                        }
                        false => Ok(array.clone()),
                    };
                    converted.map_err(|cause| converting(field.name(), cause))
                },
            );
            RecordBatch::try_new(stored.clone(), arrays.collect::<Result<_>>()?).map_err(arranging)
        };
        let columns = Columns::of(&mixed)?;
        // The notice names the fields that have former types.
        let notify = |done| {
            if !load.former_types().is_empty() {
                (load.notify)(SinkNotice::Rewriting { done, files: files.len() });
            }
        };
        notify(0);
        for (done, file) in files.iter().enumerate() {
            transaction.rewrite_as(&[*file], &columns, convert)?;
            notify(done + 1);
        }
        Ok(())
    }

    /// Drops the old values of the columns that were read again, unless a row that was not has some.
    /// Returns what to tell the user once the load has landed.
    pub fn finish(&self, transaction: &mut Transaction) -> Result<Vec<String>> {
        let (mut warnings, mut unneeded) = (Vec::new(), Vec::new());
        warnings.extend(self.reused_column.iter().map(|name| {
            format!("the table is or was partitioned by \"{name}\", which has a new type, so its earlier snapshots have expired")
        }));
        for [name, spare] in &self.renewed {
            let (contents, column) = (&transaction.contents, transaction.columns.select([spare]));
            let mut batches = contents
                .live_files()
                .into_iter()
                .flat_map(|file| contents.read_live(file, &column));
            let is_empty = |rows: &RecordBatch| rows.column(0).null_count() == rows.num_rows();
            match batches.find(|rows| !rows.as_ref().is_ok_and(is_empty)).transpose()? {
                None => unneeded.push(spare),
                Some(_) => warnings.push(format!(
                    "some rows were not read again, so \"{name}\" is null in them, and the new column \"{spare}\" keeps their old values"
                )),
            }
        }
        if !unneeded.is_empty() {
            let schema = transaction.metadata.current_schema();
            let fields =
                schema.as_struct().fields().iter().filter(|field| !unneeded.contains(&&field.name));
            let builder = Schema::builder()
                .with_fields(fields.cloned())
                .with_identifier_field_ids(schema.identifier_field_ids());
            let schema = builder.build().or_invalid("the schema")?;
            let spec = spec_for(&self.keys, &schema, &transaction.metadata)?;
            transaction.set_layout(schema, spec)?;
        }
        Ok(warnings)
    }
}
