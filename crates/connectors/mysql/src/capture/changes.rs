//! Logged rows into batches of changes.

use std::sync::Arc;

use skippr_connector::changes::Operation;
use skippr_database::capture::{LoggedChange, TableChanges};
use skippr_database::{Builder, Column};
use skippr_error::Result;

use super::transactions::{Commit, Mapped};
use super::watched::Watched;
use crate::binlog::bytes::{Bytes, is_set};
use crate::binlog::charsets::{Charset, Charsets};
use crate::binlog::events::{RowsEvent, RowsKind};
use crate::binlog::table_map::{Cell, Field, TableMap};
use crate::binlog::values::Target;
use crate::types::are_alike;

/// Why the rows of an event cannot be had.
pub(super) type Unreadable = &'static str;
pub(super) const GARBLED: Unreadable = "the log has rows of it that cannot be decoded";

/// A table as one table map has it.
pub(super) struct Layout {
    mapped: Arc<Mapped>,
    map: TableMap,
    /// For each column that a query would give, its field and what that becomes.
    targets: Vec<(usize, Target)>,
    columns: Arc<[Column]>,
    /// The fields whose change calls for an old key: those of the key, or else all.
    identity: Vec<usize>,
}

impl Layout {
    pub fn new(
        mapped: &Arc<Mapped>,
        watched: &Watched,
        charsets: &mut Charsets,
    ) -> Result<Self, Unreadable> {
        let map = TableMap::parse(&mapped.body, watched.is_mariadb).ok_or(GARBLED)?;
        let mut targets = Vec::new();
        for (at, field) in map.fields.iter().enumerate() {
            if field.name.is_empty() {
                return Err("rows were logged while binlog_row_metadata was not FULL");
            }
            let data_type = watched.data_type(&mapped.name, &field.name);
            // The server keeps such columns for an index on an expression or on a long value.
            let internal_start = if watched.is_mariadb { "DB_ROW_HASH_" } else { "!hidden!" };
            let charset = match field.collation {
                0 => Charset::Binary,
                collation => charsets.of(collation).ok_or(GARBLED)?,
            };
            if data_type.is_some() || !field.name.starts_with(internal_start) {
                let column = field.column(charset, data_type.unwrap_or_default());
                targets.push((at, Target { column, charset }));
            }
        }
        let names = watched.index(&mapped.name).map_or(&[][..], |at| &watched.tables[at].key);
        let field = |name: &String| map.fields.iter().position(|field| field.name == *name);
        let identity = names.iter().map(field).collect::<Option<_>>().filter(|_| !names.is_empty());
        Ok(Self {
            mapped: mapped.clone(),
            identity: identity.unwrap_or_else(|| targets.iter().map(|(at, _)| *at).collect()),
            columns: targets.iter().map(|(_, target)| target.column.clone()).collect(),
            map,
            targets,
        })
    }

    /// A table's id and flags come first, and may change while it does not.
    pub fn is_of(&self, mapped: &Mapped) -> bool {
        self.mapped.body.get(8..) == mapped.body.get(8..)
    }

    /// Whether an update may have changed the column of this name, which is in lower case.
    pub fn may_change(&self, column: &str, event: &RowsEvent) -> bool {
        let is_it = |field: &Field| field.name.to_lowercase() == column;
        let Some(at) = self.map.fields.iter().position(is_it) else { return true };
        // A minimal image has only the columns that were set.
        if !event.present.iter().all(|present| is_set(present, at)) {
            return is_set(event.present[1], at);
        }
        let (mut rows, mut old, mut new) = (Bytes(&event.rows), Vec::new(), Vec::new());
        while !rows.0.is_empty() {
            let split = self.map.split_row(event.present[0], &mut rows, &mut old);
            let split =
                split.and_then(|()| self.map.split_row(event.present[1], &mut rows, &mut new));
            if split.is_none() || old[at] != new[at] {
                return true;
            }
        }
        false
    }
}

/// The changes of one table that no portion has yet.
pub(super) struct PendingChanges {
    table: usize,
    columns: Arc<[Column]>,
    /// A builder sets room aside for each column, so a quiet table has none.
    builder: Option<Builder>,
    changes: Vec<LoggedChange>,
    finished: Vec<TableChanges>,
}

impl PendingChanges {
    pub fn new(table: usize, columns: &[Column]) -> Self {
        Self {
            table,
            columns: columns.into(),
            builder: None,
            changes: Vec::new(),
            finished: Vec::new(),
        }
    }

    /// Returns about how many bytes the changes take.
    pub fn add(
        &mut self,
        layout: &Layout,
        event: &RowsEvent,
        commit: Commit,
        charsets: &mut Charsets,
    ) -> Result<Result<usize, Unreadable>> {
        let is_whole = |present: &&[u8]| layout.targets.iter().all(|(at, _)| is_set(present, *at));
        if !event.present.iter().all(is_whole) {
            return Ok(Err("a session has logged rows while its binlog_row_image was not FULL"));
        }
        if !Arc::ptr_eq(&self.columns, &layout.columns) {
            if !are_alike(&self.columns, &layout.columns) {
                self.finish_batch()?;
            }
            self.columns = layout.columns.clone();
        }
        let (mut rows, mut old, mut new) = (Bytes(&event.rows), Vec::new(), Vec::new());
        let (mut bytes, mut is_readable) = (event.rows.len(), true);
        while !rows.0.is_empty() && is_readable {
            let is_update = event.kind == RowsKind::Update;
            if (is_update && layout.map.split_row(event.present[0], &mut rows, &mut old).is_none())
                || layout.map.split_row(event.present[1], &mut rows, &mut new).is_none()
            {
                return Ok(Err(GARBLED));
            }
            if is_update && layout.identity.iter().any(|&at| old[at] != new[at]) {
                is_readable &= self.push(layout, &old, charsets)?;
                self.end_row(Operation::OldKey, commit)?;
            }
            is_readable &= self.push(layout, &new, charsets)?;
            let operation = match event.kind {
                RowsKind::Write => Operation::Insert,
                RowsKind::Update => Operation::Update,
                RowsKind::Delete => Operation::Delete,
            };
            self.end_row(operation, commit)?;
            bytes += size_of::<LoggedChange>() + 4 * layout.targets.len();
        }
        Ok(if is_readable { Ok(bytes) } else { Err(GARBLED) })
    }

    pub fn truncate(&mut self, commit: Commit) -> Result<()> {
        self.builder().values.iter_mut().for_each(|values| values.null());
        self.end_row(Operation::Truncate, commit)
    }

    pub fn take(&mut self) -> Result<Vec<TableChanges>> {
        self.finish_batch().map(|()| std::mem::take(&mut self.finished))
    }

    fn builder(&mut self) -> &mut Builder {
        self.builder.get_or_insert_with(|| Builder::new(self.columns.to_vec()))
    }

    /// Returns whether all values could be read.
    #[inline]
    fn push(&mut self, layout: &Layout, cells: &[Cell], charsets: &mut Charsets) -> Result<bool> {
        let mut is_readable = true;
        for ((at, target), values) in layout.targets.iter().zip(&mut self.builder().values) {
            match cells[*at] {
                Some(cell) if target.push(&layout.map.fields[*at], cell, charsets, values)? => {}
                unread => {
                    is_readable &= unread.is_none();
                    values.null();
                }
            }
        }
        Ok(is_readable)
    }

    fn end_row(&mut self, operation: Operation, commit: Commit) -> Result<()> {
        let (transaction, committed_at) = (commit.position, commit.time);
        self.changes.push(LoggedChange {
            operation,
            transaction,
            committed_at,
            unsent: Vec::new(),
        });
        match self.builder().end_row() && operation != Operation::OldKey {
            true => self.finish_batch(),
            false => Ok(()),
        }
    }

    fn finish_batch(&mut self) -> Result<()> {
        if let Some(mut builder) = self.builder.take() {
            let (batch, changes) = (builder.finish()?, std::mem::take(&mut self.changes));
            self.finished.push(TableChanges { table: self.table, batch, changes });
        }
        Ok(())
    }
}
