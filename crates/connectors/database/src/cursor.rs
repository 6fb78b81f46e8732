//! A table's cursor column, whose values are handled as whole numbers.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, RecordBatch, make_array};
use arrow_schema::{ArrowError, DataType};
use skippr_error::{Error, Result, suggest};
use skippr_schema::Type;
use skippr_schema::calendar::{Clock, Moment, NANOS_PER_DAY};

use crate::{Column, Reader};

/// A time counts nanoseconds since 1970.
pub const SECOND: i128 = 1_000_000_000;
pub(crate) const HOUR: i128 = 3600 * SECOND;
/// Lower than any value of a cursor.
pub(crate) const BOTTOM: i128 = i128::MIN;
/// The years 1754 to 9999, which every server's types can spell.
pub(crate) const SAFE_NANOS: std::ops::Range<i128> =
    -78_892 * NANOS_PER_DAY..2_932_896 * NANOS_PER_DAY;

#[derive(Clone)]
pub(crate) struct Cursor {
    /// The column's index in the table.
    pub at: usize,
    pub column: Column,
    pub lookback: i128,
}

impl Cursor {
    pub fn find(name: &str, lookback: Option<&str>, columns: &[Column]) -> Result<Self> {
        let exact = columns.iter().position(|column| column.name == name);
        let at = exact
            .or(columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
            .ok_or_else(|| {
                let nearest = suggest(name, columns.iter().map(|column| &column.name));
                Error::config(format!("it has no column \"{name}\" to be its cursor"))
                    .fix(format!("{nearest} (`cursors` names one per table)"))
            })?;
        let mut cursor = Self { at, column: columns[at].clone(), lookback: 0 };
        let wrong = |fix| Error::config("lookback does not suit the cursor").fix(fix);
        cursor.lookback = match (cursor.clock(), &cursor.column.ty, lookback.unwrap_or("0")) {
            (Some(_), _, text) => skippr_config::duration(text).map_err(wrong)?.as_nanos() as i128,
            (
                _,
                Type::Short
                | Type::Integer
                | Type::Long
                | Type::Binary
                | Type::Decimal { scale: 0, .. },
                text,
            ) => text.trim().parse::<u64>().map_err(|_| wrong("write a whole number"))?.into(),
            _ => {
                return Err(Error::config(format!(
                    "\"{name}\" cannot be a cursor, as it is {}",
                    if cursor.column.has_any_scale {
                        "a number with no scale".into()
                    } else {
                        cursor.column.ty.to_string()
                    }
                ))
                .fix("choose a whole number, a date, a timestamp or a rowversion"));
            }
        };
        Ok(cursor)
    }

    /// `None` unless the cursor is a date or a timestamp. A date has `Clock::None`.
    pub fn clock(&self) -> Option<Clock> {
        match self.column.ty {
            Type::Date => Some(Clock::None),
            Type::Timestamp | Type::TimestampNs => Some(Clock::Utc),
            Type::TimestampNtz | Type::TimestampNtzNs => Some(Clock::Local),
            _ => None,
        }
    }

    pub fn is_rowversion(&self) -> bool {
        self.column.ty == Type::Binary
    }

    /// Whether the cursor is an ordinary integer, such as an identity.
    pub fn is_number(&self) -> bool {
        self.clock().is_none() && !self.is_rowversion()
    }

    /// A lower bound on the cursor value of a row that is written at `time`.
    pub fn stamp(&self, time: i128) -> i128 {
        let step = if self.clock() == Some(Clock::None) { NANOS_PER_DAY } else { SECOND };
        time.saturating_sub(time.rem_euclid(step))
    }

    /// The cursor's name and the kind of its values, as a checkpoint stores them.
    pub fn identity(&self) -> (String, String) {
        (self.column.name.clone(), if self.clock().is_some() { "time" } else { "number" }.into())
    }

    /// A SQL literal at or below `floor`. Servers round times, so the exact comparison is made
    /// here, not in SQL.
    pub fn literal(&self, floor: i128, reader: &dyn Reader) -> Option<String> {
        if floor == BOTTOM {
            return None;
        }
        let Some(clock) = self.clock() else {
            return Some(if self.column.ty == Type::Binary {
                format!("0x{:016X}", floor.max(0))
            } else {
                floor.to_string()
            });
        };
        let step = if clock == Clock::None { NANOS_PER_DAY } else { SECOND };
        let nanos = (floor.div_euclid(step) - 1) * step;
        SAFE_NANOS.contains(&nanos).then(|| reader.time_literal(Moment { nanos, clock }))
    }

    /// The cursor's value in each row. A value that its type cannot hold, such as `infinity`, is
    /// `None`.
    pub fn values(&self, rows: &RecordBatch) -> Result<Vec<Option<i128>>, ArrowError> {
        let mut values = Vec::with_capacity(rows.num_rows());
        self.visit(rows, |value| values.push(value)).map(|()| values)
    }

    pub fn highest(&self, rows: &RecordBatch) -> Result<Option<i128>, ArrowError> {
        let mut highest = None;
        self.visit(rows, |value| highest = highest.max(value)).map(|()| highest)
    }

    pub fn visit(
        &self,
        rows: &RecordBatch,
        take: impl FnMut(Option<i128>),
    ) -> Result<(), ArrowError> {
        fn scaled<T: Into<i128>>(
            values: impl Iterator<Item = Option<T>>,
            unit: i128,
            take: impl FnMut(Option<i128>),
        ) {
            values.map(|value| Some(value?.into() * unit)).for_each(take)
        }
        let array = rows.column(self.at);
        match self.column.ty {
            Type::Short => scaled(array.as_primitive::<Int16Type>().iter(), 1, take),
            Type::Integer => scaled(array.as_primitive::<Int32Type>().iter(), 1, take),
            Type::Decimal { .. } => scaled(array.as_primitive::<Decimal128Type>().iter(), 1, take),
            Type::Date => scaled(array.as_primitive::<Date32Type>().iter(), NANOS_PER_DAY, take),
            Type::Binary => {
                let versions = array.as_binary::<i32>().iter();
                scaled(
                    versions.map(|bytes| bytes?.try_into().ok().map(u64::from_be_bytes)),
                    1,
                    take,
                )
            }
            _ => {
                let counts =
                    make_array(array.to_data().into_builder().data_type(DataType::Int64).build()?);
                let is_micros = matches!(self.column.ty, Type::Timestamp | Type::TimestampNtz);
                let unit = if is_micros { 1000 } else { 1 };
                scaled(counts.as_primitive::<Int64Type>().iter(), unit, take)
            }
        }
        Ok(())
    }

    /// A value, as a message shows it.
    pub fn spell(&self, value: i128) -> String {
        let mut text = Vec::new();
        match self.clock().filter(|_| SAFE_NANOS.contains(&value)) {
            Some(clock) => Moment { nanos: value, clock }.write(&mut text),
            None => return value.to_string(),
        }
        String::from_utf8_lossy(&text).into()
    }
}
