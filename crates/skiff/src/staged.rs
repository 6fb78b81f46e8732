//! One query's rows in a Parquet file, and the SELECT that gives them their names and types.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampNanosecondType;
use arrow_array::{ArrayRef, RecordBatch, new_null_array};
use arrow_schema::{DataType, Schema, SchemaRef};
use skippr_columnar::arrow::field;
use skippr_columnar::parquet::Writer;
use skippr_connector_duckdb::column_type as duckdb_type;
use skippr_database::{Batch, Column};
use skippr_drivers::{literal, quote};
use skippr_error::{Context, Error, Result};
use skippr_schema::number::MAX_DIGITS;
use skippr_schema::{Type, calendar};

pub(crate) struct Staged {
    pub select: String,
    pub path: PathBuf,
    pub rows: u64,
    pub warnings: Vec<String>,
    /// DuckDB 1 has all of its types.
    pub is_portable: bool,
}

/// What a column's values have shown, beyond its type.
#[derive(Clone, Default)]
struct ColumnObservations {
    has_misfits: bool,
    /// Some time is not a whole count of microseconds.
    has_nanos: bool,
    whole_digits: usize,
    scale: usize,
}

/// Each column has a second, of text, for its misfits.
pub(crate) struct Stage {
    path: PathBuf,
    columns: Arc<[Column]>,
    schema: SchemaRef,
    writer: Writer<File>,
    seen: Vec<ColumnObservations>,
    pub rows: u64,
    warnings: Vec<String>,
}

impl Stage {
    pub fn new(path: &Path, columns: Arc<[Column]>) -> Result<Self> {
        require_names(&columns)?;
        let pair = |(at, column): (usize, &Column)| {
            [field(&format!("v{at}"), &column.ty), field(&format!("t{at}"), &Type::String)]
        };
        let schema =
            Arc::new(Schema::new(columns.iter().enumerate().flat_map(pair).collect::<Vec<_>>()));
        let writer = File::create(path)
            .and_then(|file| Writer::new(file, &schema))
            .context(|| unwritable(path))?;
        Ok(Self {
            path: path.into(),
            seen: vec![ColumnObservations::default(); columns.len()],
            columns,
            schema,
            writer,
            rows: 0,
            warnings: Vec::new(),
        })
    }

    pub fn write(&mut self, batch: Batch) -> Result<()> {
        let (count, mut arrays) = (batch.rows.num_rows(), Vec::<ArrayRef>::new());
        for (((values, misfits), column), seen) in
            batch.rows.columns().iter().zip(batch.misfits).zip(&*self.columns).zip(&mut self.seen)
        {
            seen.has_misfits |= misfits.is_some();
            let has_nanos = |text: &str| {
                calendar::parse(text.as_bytes()).is_none_or(|moment| moment.nanos % 1000 != 0)
            };
            seen.has_nanos |= misfits.iter().flatten().flatten().any(has_nanos)
                || values.as_primitive_opt::<TimestampNanosecondType>().is_some_and(|timestamps| {
                    timestamps.iter().flatten().any(|nanos| nanos % 1000 != 0)
                });
            for number in values
                .as_string_opt::<i32>()
                .filter(|_| column.has_any_scale)
                .into_iter()
                .flatten()
                .flatten()
            {
                let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
                seen.whole_digits =
                    seen.whole_digits.max(whole.trim_start_matches(['-', '0']).len());
                seen.scale = seen.scale.max(fraction.len());
            }
            arrays.extend([
                values.clone(),
                misfits.map_or_else(
                    || new_null_array(&DataType::Utf8, count),
                    |texts| Arc::new(texts),
                ),
            ]);
        }
        self.rows += count as u64;
        self.warnings.extend(batch.warnings);
        self.warnings.sort();
        self.warnings.dedup();
        let rows = RecordBatch::try_new(self.schema.clone(), arrays).map_err(io::Error::other);
        rows.and_then(|rows| self.writer.write(&[rows])).context(|| unwritable(&self.path))
    }

    pub fn finish(mut self) -> Result<Staged> {
        self.writer.finish().context(|| unwritable(&self.path))?;
        let (mut values, mut is_portable) = (Vec::new(), true);
        for (at, (column, seen)) in self.columns.iter().zip(&self.seen).enumerate() {
            let (ty, is_usual) = type_of(column, seen);
            is_portable &= !matches!(ty, Type::TimestampNs | Type::TimeNs);
            // As its misfits are spelled.
            let value = match (&column.ty, &ty) {
                (Type::TimestampNtzNs, Type::String) => {
                    format!("replace(CAST(v{at} AS text), ' ', 'T')")
                }
                (Type::TimestampNs, Type::String) => {
                    format!("replace(replace(CAST(v{at} AS text), ' ', 'T'), '+00', 'Z')")
                }
                _ => format!("v{at}"),
            };
            let ty = duckdb_type(&ty);
            if !is_usual {
                self.warnings.push(format!(
                    "\"{}\" is {ty}, as its usual type cannot hold all of its values exactly",
                    column.name
                ));
            }
            values.push(format!(
                "coalesce(CAST({value} AS {ty}), CAST(t{at} AS {ty})) AS {}",
                quote(&column.name)
            ));
        }
        // A path is a glob to DuckDB.
        let pattern: String = self
            .path
            .to_string_lossy()
            .chars()
            .map(
                |letter| if "*?[".contains(letter) { format!("[{letter}]") } else { letter.into() },
            )
            .collect();
        let select = format!(
            "SELECT {} FROM read_parquet({}, hive_partitioning = false)",
            values.join(", "),
            literal(&pattern)
        );
        Ok(Staged {
            select,
            path: self.path,
            rows: self.rows,
            warnings: self.warnings,
            is_portable,
        })
    }
}

/// With whether it is the type that the source's own leads one to expect.
fn type_of(column: &Column, seen: &ColumnObservations) -> (Type, bool) {
    match (&column.ty, seen.has_misfits) {
        (_, false)
            if column.has_any_scale && seen.whole_digits + seen.scale <= MAX_DIGITS.into() =>
        {
            (Type::Decimal { precision: MAX_DIGITS, scale: seen.scale as u8 }, true)
        }
        (ty, false) => (ty.clone(), !column.has_any_scale),
        // DuckDB has the same words for these.
        (ty @ (Type::Date | Type::Time | Type::Timestamp | Type::TimestampNtz), true) => {
            (ty.clone(), true)
        }
        (Type::TimestampNs, true) if !seen.has_nanos => (Type::Timestamp, false),
        (Type::TimestampNtzNs, true) if !seen.has_nanos => (Type::TimestampNtz, false),
        _ => (Type::String, false),
    }
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn require_names(columns: &[Column]) -> Result<()> {
    let mut taken = HashSet::new();
    let fault = |(column, place): (&Column, usize)| match column.name.trim() {
        "" | "?column?" => Some(format!("column {place} has no name")),
        name => (!taken.insert(name.to_lowercase()))
            .then(|| format!("column {place} is a duplicate of \"{name}\"")),
    };
    match &columns.iter().zip(1..).filter_map(fault).collect::<Vec<_>>()[..] {
        [] => Ok(()),
        faults => {
            Err(Error::config(faults.join(", and "))
                .fix("give each column a name of its own, with AS"))
        }
    }
}
