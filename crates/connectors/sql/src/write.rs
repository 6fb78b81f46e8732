//! The statements that put rows into a table, in each write mode.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use skippr_columnar::arrow::NullArrays;
use skippr_connector::changes::UNSENT;
use skippr_connector::{Batches, Load, WriteMode, lineage};
use skippr_error::{Error, ErrorKind, Result};
use skippr_schema::{Field, Type};
use skippr_wal::Replaced;

use crate::contents::MergeEffect;
use crate::plan::{Plan, no_conversion};
use crate::sharing::OtherPipeline;
use crate::{MappedColumn, Session, Warehouse, deletion, list, mend};

pub(crate) const STAGE: &str = "_skippr_stage";
pub(crate) const WINNERS: &str = "_skippr_winners";
/// The stored rows that partial updates take their other values from.
pub(crate) const KEPT: &str = "_skippr_kept";
/// The keys that the next sweep leaves alone.
pub(crate) const SPARED: &str = "_skippr_spared";
/// In a history: the versions that are about to begin or end.
pub(crate) const VERSIONS: &str = "_skippr_versions";
/// A row's place in the log. No field can have this name.
pub(crate) const PLACE: &str = "_skippr_place";

pub(crate) struct Writer<'a> {
    pub warehouse: &'a dyn Warehouse,
    pub plan: &'a Plan,
    pub load: &'a Load<'a>,
    /// Another pipeline whose rows in the table must stay as they are.
    pub sharer: Option<&'a OtherPipeline>,
    /// Other pipelines have loaded the table too.
    pub is_shared: bool,
    /// For a merge into a table that refers to itself, where a stored row may gain a new row as its
    /// parent. Otherwise updates come first, since they may free a unique value for a new row.
    pub inserts_first: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Written {
    /// The count of values that lost a NUL.
    pub lost_nuls: u64,
    pub effect: MergeEffect,
}

impl Writer<'_> {
    /// Creates the tables where that cannot be part of the load's transaction.
    pub fn prepare_early(&self, session: &mut dyn Session) -> Result<()> {
        if self.warehouse.traits().has_transactional_ddl {
            Ok(())
        } else {
            self.create_tables(session)
        }
    }

    /// The first step of the load's transaction.
    pub fn prepare(&self, session: &mut dyn Session) -> Result<()> {
        if self.warehouse.traits().has_transactional_ddl {
            self.create_tables(session)?;
        }
        self.delete_replaced(session)?;
        self.rekey(session)
    }

    /// Follows [`Writer::prepare`], so that [`Writer::stage`] works for any load.
    pub fn prepare_to_stage(&self, session: &mut dyn Session) -> Result<()> {
        if self.needs_stage() { Ok(()) } else { self.create_temporary(session, STAGE) }
    }

    pub fn create_table(&self, session: &mut dyn Session) -> Result<()> {
        if !self.plan.is_new {
            return Ok(());
        }
        self.plan.create_table(session, self.warehouse.table_options())?;
        self.index(session)
    }

    pub fn create_temporary(&self, session: &mut dyn Session, name: &str) -> Result<()> {
        let typed = |column: &MappedColumn| {
            format!("{} {}", column.quoted(), column.foreign_type.as_ref().unwrap_or(&column.ty))
        };
        let more = [self.stage_column(PLACE, Type::Long), self.stage_column(UNSENT, Type::String)];
        let columns = match name {
            STAGE => list(&self.staged_columns(), MappedColumn::definition),
            SPARED => {
                let (primary_key, _) = self.merging().unwrap_or_default();
                list(self.key_columns(primary_key)?, MappedColumn::definition)
            }
            KEPT => list(self.plan.columns.iter().chain(&more), typed),
            _ => list(self.plan.columns.iter().chain(&more[..1]), typed),
        };
        session.create_temporary(name, &columns)
    }

    fn create_tables(&self, session: &mut dyn Session) -> Result<()> {
        self.create_table(session)?;
        session.prepare_to_copy()?;
        if self.needs_stage() {
            self.create_temporary(session, STAGE)?;
        }
        let (has_changes, keeps_history) =
            (self.load.has_changes(), self.load.mode.keeps_history());
        // Changes make theirs on demand where they can.
        if self.merging().is_none()
            || (has_changes && self.warehouse.traits().has_transactional_ddl)
        {
            return Ok(());
        }
        let more: &[&str] = if has_changes { &[KEPT, SPARED] } else { &[WINNERS] };
        let mut more = more.iter().chain(keeps_history.then_some(&VERSIONS));
        more.try_for_each(|name| self.create_temporary(session, name))
    }

    /// `primary_key` and `order_by`.
    pub fn merging(&self) -> Option<(&[String], &[String])> {
        match &self.load.mode {
            WriteMode::Merge { primary_key, order_by, .. } => Some((primary_key, order_by)),
            _ => None,
        }
    }

    /// Whether rows go through the staging table, and not straight into the table.
    fn needs_stage(&self) -> bool {
        self.merging().is_some()
            || self.plan.columns.iter().any(|column| column.foreign_type.is_some())
    }

    /// A column that only the staging table has.
    pub fn stage_column(&self, name: &str, ty: Type) -> MappedColumn {
        MappedColumn::new(&Field::new(name, ty), self.warehouse)
    }

    fn staged_columns(&self) -> Vec<MappedColumn> {
        let place = self.stage_column(PLACE, Type::Long);
        let unsent = self.load.has_changes().then(|| self.stage_column(UNSENT, Type::String));
        [&self.plan.columns[..], &self.plan.folded, &[place], unsent.as_slice()].concat()
    }

    /// Deleting in the load's transaction shows readers the old rows until the commit, and leaves
    /// views and grants as they are.
    fn delete_replaced(&self, session: &mut dyn Session) -> Result<()> {
        let delete = format!("DELETE FROM {}", self.plan.table.quoted());
        if matches!(self.load.replaces(), Some(Replaced::All | Replaced::Files(_))) {
            let otherwise = "run `skipprd reset`, and use write_mode: merge";
            deletion::refuse_dependants(session, &self.plan.table, otherwise)?;
        }
        match (self.load.replaces(), &self.plan.named(&[lineage::SOURCE.into()])[..]) {
            (Some(Replaced::Moved(renamed)), [source]) => {
                renamed.iter().try_for_each(|(old, new)| {
                    let (table, source) = (self.plan.table.quoted(), source.quoted());
                    self.spare_shared_rows(session, &format!("{source} = $1"), &[new], 0)?;
                    self.spare_shared_rows(session, &format!("{source} = $1"), &[old], 1)?;
                    session.run(&format!("{delete} WHERE {source} = $1"), &[new])?;
                    session
                        .run(
                            &format!("UPDATE {table} SET {source} = $1 WHERE {source} = $2"),
                            &[new, old],
                        )
                        .map(drop)
                })
            }
            (Some(Replaced::All), _) => session.run(&delete, &[]).map(drop),
            (Some(Replaced::Files(names)), [source]) => names.chunks(1000).try_for_each(|names| {
                let marks = list(1..=names.len(), |number| format!("${number}"));
                let names: Vec<&str> = names.iter().map(String::as_str).collect();
                let is_named = format!("{} IN ({marks})", source.quoted());
                self.spare_shared_rows(session, &is_named, &names, 1)?;
                session.run(&format!("{delete} WHERE {is_named}"), &names).map(drop)
            }),
            (Some(Replaced::Letters(ids)), _) => ids.chunks(1000).try_for_each(|ids| {
                let marks = list(1..=ids.len(), |number| format!("${number}"));
                let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
                let id = list(self.plan.named(&["id".into()]), MappedColumn::quoted);
                session.run(&format!("{delete} WHERE {id} IN ({marks})"), &ids).map(drop)
            }),
            _ => Ok(()),
        }
    }

    /// Fails if a file that `is_named` selects has rows from more commits than `own_commits`, the
    /// commits known to be this pipeline's. Another pipeline may have loaded a file of the same
    /// name.
    fn spare_shared_rows(
        &self,
        session: &mut dyn Session,
        is_named: &str,
        names: &[&str],
        own_commits: u8,
    ) -> Result<()> {
        let lineage = self.plan.named(&[lineage::SOURCE.into(), lineage::LOADED_AT.into()]);
        let (Some(sharer), [source, loaded_at]) = (self.sharer, &lineage[..]) else {
            return Ok(());
        };
        let sql =
            deletion::mixed_file(&self.plan.table, [source, loaded_at], is_named, own_commits);
        session.run(&sql, names)?.concat().pop().map_or(Ok(()), |file| {
            let risk =
                format!("this load would delete all rows of \"{file}\", and some may be those");
            Err(sharer.refusal(&self.plan.table, &risk))
        })
    }

    /// Replaces the staging table's contents with these rows. Returns the count of values that lost
    /// a NUL.
    pub fn stage(&self, session: &mut dyn Session, rows: Batches) -> Result<u64> {
        let staged = self.staged_columns();
        session.run(&self.warehouse.empty_temporary(STAGE), &[])?;
        let lost_nuls = session.copy(STAGE, &staged, arranged(rows, &staged))?;
        self.refuse_misfits(session).map(|()| lost_nuls)
    }

    /// Writes the rows at these places one part after the other. No part spans two batches.
    pub fn write_parts(
        &self,
        session: &mut dyn Session,
        parts: &[Range<usize>],
    ) -> Result<Written> {
        let (mut all, mut parts, mut first) = (Written::default(), parts.iter().peekable(), 0);
        let mut batches = self.load.all_batches();
        while parts.peek().is_some()
            && let Some(batch) = batches.next().transpose()?
        {
            while let Some(part) = parts.next_if(|part| part.end <= first + batch.num_rows()) {
                let rows = batch.slice(part.start - first, part.len());
                let Written { lost_nuls, effect } =
                    self.write(session, Box::new(std::iter::once(Ok(rows))))?;
                all.lost_nuls += lost_nuls;
                all.effect.add(effect);
            }
            first += batch.num_rows();
        }
        Ok(all)
    }

    pub fn write_load(&self, session: &mut dyn Session) -> Result<Written> {
        if self.needs_stage() {
            return self.write(session, self.load.all_batches());
        }
        let lost_nuls =
            session.copy_load(&self.plan.table.quoted(), &self.plan.columns, self.load)?;
        Ok(Written { lost_nuls, ..Written::default() })
    }

    pub fn write(&self, session: &mut dyn Session, rows: Batches) -> Result<Written> {
        let appended = |lost_nuls| Written { lost_nuls, ..Written::default() };
        let Plan { table, columns, .. } = self.plan;
        if !self.needs_stage() {
            return session.copy(&table.quoted(), columns, arranged(rows, columns)).map(appended);
        }
        let lost_nuls = self.stage(session, rows)?;
        if let Some((primary_key, order_by)) = self.merging() {
            return self
                .merge(session, primary_key, order_by)
                .map(|effect| Written { lost_nuls, effect });
        }
        let (table, names, values) = (
            table.quoted(),
            list(columns, MappedColumn::quoted),
            list(columns, MappedColumn::converted),
        );
        let overriding = self.plan.overriding(self.warehouse);
        session
            .run(
                &format!("INSERT INTO {table} ({names}){overriding} SELECT {values} FROM {STAGE}"),
                &[],
            )
            .map(|_| appended(lost_nuls))
    }

    /// Whether a value that does not fit is the fault of the column's type, and not of its row. In a
    /// shared table, another pipeline may have chosen that type for a column that we made.
    fn is_outgrown(&self, column: &MappedColumn) -> bool {
        let Plan { outgrown, user_columns, .. } = self.plan;
        let is_ours = user_columns.as_ref().is_some_and(|names| !names.contains(&column.name));
        outgrown.contains(&column.name)
            || (self.is_shared && is_ours && column.field.ty.is_number())
    }

    /// Fails if conversion to its column's type would change any staged value.
    fn refuse_misfits(&self, session: &mut dyn Session) -> Result<()> {
        for column in &self.plan.columns {
            let Some((theirs, is_changed)) = column.foreign_type.as_ref().zip(column.is_changed())
            else {
                continue;
            };
            let changed = format!("SELECT 'changed' FROM {STAGE} WHERE {is_changed} LIMIT 1");
            let misfit = format!(
                "the value of \"{}\" does not fit its column's type, {theirs}",
                column.name
            );
            match session.run(&changed, &[]) {
                Ok(rows) if rows.is_empty() => {}
                Err(error) if error.kind == ErrorKind::Config => {
                    return Err(no_conversion(&self.plan.table, column, theirs, &self.load.id));
                }
                Err(error) if error.kind != ErrorKind::Data => return Err(error),
                _ if self.is_outgrown(column) => {
                    let (table, is_shared) = (&self.plan.table, self.is_shared);
                    return Err(mend::outgrown(
                        session,
                        self.warehouse,
                        table,
                        column,
                        theirs,
                        is_shared,
                    ));
                }
                _ => {
                    return Err(
                        Error::data(format!("{} refuses a row", self.plan.table)).cause(misfit)
                    );
                }
            }
        }
        Ok(())
    }
}

/// The batches with exactly these columns.
pub fn arranged<'a>(rows: Batches<'a>, columns: &'a [MappedColumn]) -> Batches<'a> {
    let fields = columns.iter().map(|column| column.field.clone()).collect();
    let (schema, mut place) =
        (skippr_columnar::arrow::schema(&skippr_schema::Schema::new(fields)), 0);
    Box::new(rows.map(move |batch| {
        let batch = batch?;
        let places = place..place + batch.num_rows() as i64;
        place = places.end;
        let mut nulls = NullArrays::new(batch.num_rows());
        let arrays = schema.fields().iter().map(|field| match batch.column_by_name(field.name()) {
            Some(array) if array.data_type() == field.data_type() => array.clone(),
            _ if field.name() == PLACE => {
                Arc::new(Int64Array::from_iter_values(places.clone())) as ArrayRef
            }
            _ => nulls.of(field.data_type()),
        });
        RecordBatch::try_new(schema.clone(), arrays.collect())
            .map_err(|cause| Error::state("cannot arrange the rows").cause(cause))
    }))
}
