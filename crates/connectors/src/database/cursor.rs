//! Tells new rows from those that have landed: by a cursor, and by hashes where that cannot tell.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, make_array};
use arrow_schema::{ArrowError, DataType};
use arrow_select::filter::filter_record_batch;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use skippr_error::{Error, Result, suggest};
use skippr_formats::output::Printer;
use skippr_schema::Type;
use skippr_schema::calendar::{Clock, Moment, NANOS_PER_DAY};
use xxhash_rust::xxh3::xxh3_64;

use super::Column;

/// Without a cursor, a table of more rows is not remembered row by row.
pub(super) const MAX_COMPARED_ROWS: usize = 200_000;
const SECOND: i128 = 1_000_000_000;
const FURTHEST_ZONE: i128 = 14 * 3600 * SECOND;
/// The years 1754 to 9999, which every server's types can spell.
const SAFE_NANOS: std::ops::Range<i128> = -78_892 * NANOS_PER_DAY..2_932_896 * NANOS_PER_DAY;

/// A table's checkpoint. Part of the state format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The cursor's name and the kind of its values.
    cursor: Option<(String, String)>,
    /// Every row below this has landed. A time counts nanoseconds since 1970.
    floor: Option<String>,
    /// The columns that the hashes cover.
    columns: Vec<String>,
    /// In base64, the XXH3-64 of each other row that has landed. Absent if there were too many.
    hashes: Option<String>,
    /// Of those columns.
    #[serde(default)]
    types: Vec<String>,
    /// A hash of the SQL that was read.
    #[serde(default)]
    query: Option<String>,
}

impl Progress {
    pub fn has_lost_track(&self) -> bool {
        self.hashes.is_none()
    }

    /// What keeps this from telling exactly which rows of `now` have landed.
    fn doubt(&self, now: &Progress) -> Option<String> {
        let type_in = |progress: &Progress, name: &String| {
            progress.types.get(progress.columns.iter().position(|own| own == name)?).cloned()
        };
        let is_retyped = |name: &String| {
            type_in(self, name).is_some_and(|old| type_in(now, name).is_some_and(|new| new != old))
        };
        if let Some(name) = self.columns.iter().find(|name| !now.columns.contains(name)) {
            Some(format!(
                "a column has gone, \"{name}\", so the rows that are compared cannot be known again, and land once more"
            ))
        } else if let Some(name) = self.columns.iter().find(|name| is_retyped(name)) {
            Some(format!(
                "\"{name}\" has another type now, so the rows that are compared may land once more"
            ))
        } else if self.floor.is_some() && self.query.is_some() && self.query != now.query {
            Some("its table or query has changed, and rows below the saved cursor are not read; `skipprd reset` starts over".into())
        } else {
            let name = now.columns.iter().find(|name| !self.columns.contains(name))?;
            Some(format!(
                "\"{name}\" is a new column, and rows that have landed do not get its values"
            ))
        }
    }
}

pub(super) struct Cursor {
    at: usize,
    column: Column,
    lookback: i128,
}

impl Cursor {
    pub fn find(name: &str, lookback: Option<&str>, columns: &[Column]) -> Result<Self> {
        let exact = columns.iter().position(|own| own.name == name);
        let at = exact
            .or(columns.iter().position(|own| own.name.eq_ignore_ascii_case(name)))
            .ok_or_else(|| {
                let nearest = suggest(name, columns.iter().map(|own| &own.name));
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

    fn clock(&self) -> Option<Clock> {
        match self.column.ty {
            Type::Date => Some(Clock::None),
            Type::Timestamp | Type::TimestampNs => Some(Clock::Utc),
            Type::TimestampNtz | Type::TimestampNtzNs => Some(Clock::Local),
            _ => None,
        }
    }

    /// A later time, such as a mistyped year, must not move the floor past rows that are yet to come.
    fn present(&self) -> i128 {
        let now = i128::from(chrono::Utc::now().timestamp() + 1) * SECOND;
        match self.clock() {
            None => i128::MAX,
            Some(Clock::Utc) => now,
            Some(_) => now + FURTHEST_ZONE,
        }
    }

    fn identity(&self) -> (String, String) {
        (self.column.name.clone(), if self.clock().is_some() { "time" } else { "number" }.into())
    }

    /// As SQL, a value at or below `floor`. Servers round times, so the exact test is ours.
    fn literal(&self, floor: i128) -> Option<String> {
        let Some(clock) = self.clock() else {
            return Some(if self.column.ty == Type::Binary {
                format!("0x{:016X}", floor.max(0))
            } else {
                floor.to_string()
            });
        };
        let step = if clock == Clock::None { NANOS_PER_DAY } else { SECOND };
        let (nanos, mut text) = ((floor.div_euclid(step) - 1) * step, Vec::new());
        SAFE_NANOS.contains(&nanos).then(|| Moment { nanos, clock }.write(&mut text))?;
        Some(format!("'{}'", String::from_utf8_lossy(&text)))
    }

    fn values(&self, array: &ArrayRef) -> Result<Vec<Option<i128>>, ArrowError> {
        fn scaled<T: Into<i128>>(
            values: impl Iterator<Item = Option<T>>,
            unit: i128,
        ) -> Vec<Option<i128>> {
            values.map(|value| Some(value?.into() * unit)).collect()
        }
        Ok(match self.column.ty {
            Type::Short => scaled(array.as_primitive::<Int16Type>().iter(), 1),
            Type::Integer => scaled(array.as_primitive::<Int32Type>().iter(), 1),
            Type::Decimal { .. } => scaled(array.as_primitive::<Decimal128Type>().iter(), 1),
            Type::Date => scaled(array.as_primitive::<Date32Type>().iter(), NANOS_PER_DAY),
            Type::Binary => scaled(
                array
                    .as_binary::<i32>()
                    .iter()
                    .map(|own| own?.try_into().ok().map(u64::from_be_bytes)),
                1,
            ),
            _ => {
                let counts =
                    make_array(array.to_data().into_builder().data_type(DataType::Int64).build()?);
                let is_micros = matches!(self.column.ty, Type::Timestamp | Type::TimestampNtz);
                scaled(counts.as_primitive::<Int64Type>().iter(), if is_micros { 1000 } else { 1 })
            }
        })
    }
}

/// One reading of one table.
pub(super) struct Sieve {
    cursor: Option<Cursor>,
    saved_floor: Option<i128>,
    /// How often each hash has landed, and the places of the columns that those cover.
    landed: HashMap<u64, u32>,
    landed_columns: Vec<usize>,
    next: Progress,
    floor: Option<i128>,
    /// The rows at or above the floor, and those with no cursor value. `None` once there are too many.
    near: Option<Vec<(Option<i128>, u64)>>,
    pruned_at: usize,
}

impl Sieve {
    pub fn new(
        cursor: Option<Cursor>,
        saved: Option<Progress>,
        columns: &[Column],
        sql: &str,
        merges: bool,
        warn: &mut Vec<String>,
    ) -> Result<Self> {
        let next = Progress {
            cursor: cursor.as_ref().map(Cursor::identity),
            columns: columns.iter().map(|own| own.name.clone()).collect(),
            types: columns.iter().map(|own| own.ty.to_string()).collect(),
            query: Some(format!("{:016x}", xxh3_64(sql.as_bytes()))),
            ..Progress::default()
        };
        let doubt = saved.as_ref().and_then(|saved| saved.doubt(&next));
        // A merge can read everything again at no harm.
        let saved = saved.filter(|_| !merges || doubt.is_none());
        warn.extend(doubt.filter(|_| !merges));
        let Progress { floor, columns: old, hashes, .. } = match saved {
            Some(saved) if saved.cursor == next.cursor => saved,
            // Its hashes cover every row.
            Some(saved) if saved.cursor.is_none() && !saved.has_lost_track() => saved,
            Some(_) => {
                return Err(Error::config(
                    "its cursor has changed, so it is not known which rows have landed",
                )
                .fix("restore the cursor; or load it again, after `skipprd reset`"));
            }
            None => Progress::default(),
        };
        let (hashes, mut landed) = (
            BASE64_STANDARD.decode(hashes.unwrap_or_default()).unwrap_or_default(),
            HashMap::new(),
        );
        hashes
            .as_chunks()
            .0
            .iter()
            .for_each(|hash| *landed.entry(u64::from_be_bytes(*hash)).or_default() += 1);
        let landed_columns: Vec<usize> =
            old.iter().filter_map(|name| next.columns.iter().position(|own| own == name)).collect();
        let floor = floor.and_then(|text| text.parse().ok());
        Ok(Self {
            cursor,
            saved_floor: floor,
            landed,
            landed_columns,
            next,
            floor,
            near: Some(Vec::new()),
            pruned_at: 0,
        })
    }

    /// A condition that spares reading most old rows. `quote` spells a column's name.
    pub fn condition(&self, quote: impl Fn(&str) -> String) -> Option<String> {
        let cursor = self.cursor.as_ref()?;
        let (name, value) = (quote(&cursor.column.name), cursor.literal(self.saved_floor?)?);
        Some(format!("{name} >= {value} OR {name} IS NULL"))
    }

    /// The new ones among `whole`, which are the rows of `typed` with their misfits.
    pub fn sift(
        &mut self,
        typed: &RecordBatch,
        whole: RecordBatch,
    ) -> Result<RecordBatch, ArrowError> {
        if self.near.is_none() && self.landed.is_empty() {
            return Ok(whole);
        }
        let values = match &self.cursor {
            Some(cursor) => cursor.values(typed.column(cursor.at))?,
            None => vec![None; typed.num_rows()],
        };
        let lookback = self.cursor.as_ref().map_or(0, |cursor| cursor.lookback);
        let present = self.cursor.as_ref().map_or(i128::MAX, Cursor::present);
        let top = values.iter().flatten().filter(|&&value| value <= present).max();
        self.floor = self.floor.max(top.map(|top| top - lookback));
        let (printers, all, mut text) =
            (Printer::of_columns(&whole)?, Vec::from_iter(0..self.next.columns.len()), Vec::new());
        let mut hash = |row: usize, columns: &[usize]| {
            text.clear();
            for &column in columns {
                printers[column].json(row, &mut text);
                text.push(b',');
            }
            xxh3_64(&text)
        };
        let mut is_new = Vec::with_capacity(values.len());
        for (row, value) in values.into_iter().enumerate() {
            let reaches = |floor: Option<i128>| value.is_none() || value >= floor;
            if let Some(near) = self.near.as_mut().filter(|_| reaches(self.floor)) {
                near.push((value, hash(row, &all)));
            }
            let mut has_landed = || {
                let count = self
                    .landed
                    .get_mut(&hash(row, &self.landed_columns))
                    .filter(|count| **count > 0);
                count.map(|count| *count -= 1).is_some()
            };
            is_new.push(
                reaches(self.saved_floor) && (self.landed_columns.is_empty() || !has_landed()),
            );
        }
        drop(printers);
        self.near.take_if(|near| self.cursor.is_none() && near.len() > MAX_COMPARED_ROWS);
        if self.near.as_ref().is_some_and(|near| near.len() > 2 * self.pruned_at) {
            self.prune();
        }
        filter_record_batch(&whole, &BooleanArray::from(is_new))
    }

    fn prune(&mut self) {
        if let Some(near) = &mut self.near {
            near.retain(|(value, _)| value.is_none() || *value >= self.floor);
            self.pruned_at = near.len();
        }
    }

    pub fn finish(mut self, warn: &mut Vec<String>) -> Progress {
        self.prune();
        match self.near.as_ref().map(Vec::len) {
            Some(count) if count > MAX_COMPARED_ROWS => {
                warn.push(format!("{count} rows have the latest cursor values or none, and each sync compares them again"));
            }
            _ => {}
        }
        let hashes = self.near.map(|near| {
            let mut hashes: Vec<[u8; 8]> =
                near.iter().map(|(_, hash)| hash.to_be_bytes()).collect();
            hashes.sort_unstable();
            BASE64_STANDARD.encode(hashes.as_flattened())
        });
        Progress { floor: self.floor.map(|own| own.to_string()), hashes, ..self.next }
    }
}
