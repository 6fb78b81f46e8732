//! Converts a column's distinct values in this process, where the warehouse's own cast would give
//! other ones. The pairs of old and new values go into a temporary table.

use skippr_columnar::arrow;
use skippr_columnar::cast::LostValue;
use skippr_columnar::parquet::{self, Encodings};
use skippr_error::{Context, Error, ErrorKind, Result};
use skippr_schema::{Field, Schema, Type};

use crate::former::{Outdated, is_nested};
use crate::{MappedColumn, Scratch, Session, Table, Warehouse, list};

/// The temporary table, and its columns for a stored value's key and for its new value.
pub const MAPPING: &str = "_skippr_mapping";
pub const OLD: &str = "_skippr_from";
pub const NEW: &str = "_skippr_to";

/// The pairs for one column.
pub(crate) struct Mapping<'a> {
    pub warehouse: &'a dyn Warehouse,
    pub table: &'a Table,
    pub column: &'a Outdated,
}

impl Mapping<'_> {
    /// Text and JSON may spell one value in several ways, so their own text finds their pair. Any
    /// other value comes back from this process as it was.
    fn is_keyed_by_text(&self) -> bool {
        let from = self.column.latest_type();
        self.column.stored.is_text || is_nested(from) || *from == Type::Json
    }

    /// SQL for what a stored value is looked up by.
    pub fn key(&self, value: &str) -> String {
        match self.is_keyed_by_text() {
            true => self.warehouse.as_text(value, &self.column.stored.ty),
            false => value.into(),
        }
    }

    /// Fills the temporary table, going by the first of `types` that the stored values prove to
    /// have. An error of the kind `Data` says that some value has no pair.
    pub fn stage(&self, session: &mut dyn Session, types: &[&Type]) -> Result<()> {
        session.prepare_to_copy()?;
        let mut first_error = None;
        for from in types {
            match self.stage_as(session, from) {
                Err(error) if error.kind == ErrorKind::Data => _ = first_error.get_or_insert(error),
                staged => return staged,
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    /// Sets `name` to the new value of the column `source`, in each row.
    pub fn update(&self, name: &str, source: &str) -> String {
        let key = self.key(&format!("stored.{source}"));
        let (assignment, is_pair) =
            (format!("{name} = winner.{NEW}"), format!("{key} = winner.{OLD}"));
        self.warehouse.update_from(&self.table.quoted(), &assignment, MAPPING, &is_pair)
    }

    /// Whether the column `source` has a value with no pair. With `new`, that column must also hold
    /// the pair's new value.
    pub fn misses(
        &self,
        session: &mut dyn Session,
        source: &str,
        new: Option<&str>,
    ) -> Result<bool> {
        let differs = new
            .map_or(String::new(), |new| format!(" OR stored.{new} IS DISTINCT FROM pair.{NEW}"));
        let sql = format!(
            "SELECT 'row' FROM {} AS stored LEFT JOIN {MAPPING} AS pair ON {} = pair.{OLD} \
             WHERE (stored.{source} IS NOT NULL AND pair.{OLD} IS NULL){differs} LIMIT 1",
            self.table.quoted(),
            self.key(&format!("stored.{source}"))
        );
        Ok(!session.run(&sql, &[])?.is_empty())
    }

    pub fn drop(&self, session: &mut dyn Session) -> Result<()> {
        session.run(&format!("DROP TABLE {MAPPING}"), &[]).map(drop)
    }

    fn columns(&self, old: &Type, new: &Type) -> ([MappedColumn; 2], Schema) {
        let fields = [Field::new(OLD, old.clone()), Field::new(NEW, new.clone())];
        let columns = fields.each_ref().map(|field| MappedColumn::new(field, self.warehouse));
        (columns, Schema::new(fields.into()))
    }

    fn stage_as(&self, session: &mut dyn Session, from: &Type) -> Result<()> {
        let (value, to) = (self.column.target.quoted(), &self.column.target.field.ty);
        let key = if self.is_keyed_by_text() { &Type::String } else { from };
        let ((read, read_schema), (staged, schema)) =
            (self.columns(key, from), self.columns(key, to));
        let distinct = format!(
            "(SELECT DISTINCT {} AS {OLD}, {value} AS {NEW} FROM {} \
             WHERE {value} IS NOT NULL) AS found",
            self.key(&value),
            self.table.quoted()
        );
        let target = arrow::schema(&schema);
        let pairs = session.copy_out(self.table, &distinct, &read, &read_schema)?.map(|rows| {
            arrow::conform(&rows?, &target).map_err(|cause| match LostValue::within(&cause) {
                Some(LostValue(value)) => lost(&format!("the stored value {value}")),
                None => Error::data("cannot convert the stored values").cause(cause),
            })
        });
        // All are converted before any is sent, since a failed `COPY` would end the transaction.
        let file = Scratch::of_rows(&std::env::temp_dir(), &schema, Encodings::Compact, pairs)?;
        let failure = || "cannot read a scratch file";
        let pairs = parquet::read(file.0, target).context(failure)?;
        session.create_temporary(MAPPING, &list(&staged, MappedColumn::definition))?;
        session.copy(MAPPING, &staged, Box::new(pairs.map(|rows| rows.context(failure))))?;

        let has_infinity =
            |ty: &Type| matches!(ty, Type::Date | Type::Timestamp | Type::TimestampNtz);
        if self.warehouse.traits().has_infinity
            && has_infinity(from)
            && (has_infinity(to) || *to == Type::String)
        {
            let pairs = "('infinity', 'infinity'), ('-infinity', '-infinity')";
            session.run(&format!("INSERT INTO {MAPPING} VALUES {pairs}"), &[])?;
        }
        if self.misses(session, &value, None)? {
            self.drop(session)?;
            return Err(lost("a stored value"));
        }
        Ok(())
    }
}

fn lost(value: &str) -> Error {
    let cause = |value: &str| format!("{value} would not survive that");
    let error = Error::data("cannot convert the stored values").cause(cause(value));
    Error { redacted_cause: Some(cause("a stored value")), ..error }
}
