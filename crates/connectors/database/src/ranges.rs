//! Splits a table into ranges of the first column of its key.
//!
//! The server orders and compares the keys, so each row is in exactly one range whatever its
//! collation. The serde forms are part of the state format.

use std::ops::Range;
use std::sync::LazyLock;

use arrow_array::Array;
use serde::{Deserialize, Serialize};
use skippr_connector::ReadContext;
use skippr_error::Result;

use crate::bound::Bound;
use crate::{Column, Reader, unless_refused};

/// Sets [`range_rows`], so that a test needs no large table.
const RANGE_ROWS_VARIABLE: &str = "SKIPPR_TEST_RANGE_ROWS";
/// Bounds what the ranges add to a checkpoint. A larger table gets larger ranges.
const MAX_RANGES: usize = 1024;
/// Where rows are not stored in the key's order, each range costs a pass over all of the table.
const MAX_SCATTERED_RANGES: usize = 4;
/// A sample is of whole pages, so it must have several for each range.
const SAMPLED_ROWS_PER_RANGE: u64 = 4000;

/// About how many rows a range has.
pub(crate) fn range_rows() -> u64 {
    static ROWS: LazyLock<u64> = LazyLock::new(|| {
        let given = std::env::var(RANGE_ROWS_VARIABLE).ok().and_then(|text| text.parse().ok());
        given.filter(|&rows: &u32| rows > 0).unwrap_or(250_000).into()
    });
    *ROWS
}

/// One or more ranges, in the key's order. The first has no lower bound, and the last no upper one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyRanges {
    column: String,
    /// The bounds mean nothing once the column has another type.
    ty: String,
    /// Each is the lowest value of a range.
    bounds: Vec<Bound>,
    /// Whether we compare the keys just as the server does.
    is_comparable: bool,
}

impl KeyRanges {
    /// The ranges for the first copy of `table`, whose primary key is `key`. `None` if it is to be
    /// read with one query.
    pub fn for_first_copy(
        reader: &mut dyn Reader,
        table: &str,
        columns: &[Column],
        key: &[String],
        namespace: &str,
        context: &ReadContext,
    ) -> Result<Option<Self>> {
        let column = columns.iter().find(|column| key.first() == Some(&column.name));
        // The bounds would put values of a dropped or hashed column into the state.
        let column = column.filter(|column| !(context.fate_of)(namespace, &column.name).is_private);
        let Some(column) = column else { return Ok(None) };
        Ok(Some(Self::split(reader, table, column)?).filter(|ranges| ranges.len() > 1))
    }

    /// `table` is from [`Reader::table`], and `column` must lead an index and have no nulls. A
    /// small table takes one cheap query. A key that cannot be split gives one range.
    fn split(reader: &mut dyn Reader, table: &str, column: &Column) -> Result<Self> {
        let mut ranges = Self {
            column: column.name.clone(),
            ty: Bound::kind(column).unwrap_or_default(),
            bounds: Vec::new(),
            is_comparable: Bound::is_comparable(column, reader),
        };
        if ranges.ty.is_empty() {
            return Ok(ranges);
        }
        let (name, step) = (reader.quote(&column.name), range_rows().min(SAMPLED_ROWS_PER_RANGE));
        let sample = reader.sample(table, 100.0 * step as f64 / range_rows() as f64);
        let bounds = match &sample {
            Some(sample) => every_nth(reader, sample, &name, step),
            None => walk(reader, table, &name),
        };
        ranges.bounds = unless_refused(bounds)?.unwrap_or_default();
        ranges.bounds.dedup();
        ranges.thin_to(MAX_RANGES);
        if let Some(sample) = sample.filter(|_| ranges.len() > MAX_SCATTERED_RANGES)
            && !reader.is_stored_in_order(&sample, &name)?
        {
            ranges.thin_to(MAX_SCATTERED_RANGES);
        }
        // A type that comes as text may not compare with its own text.
        if let Some(condition) = ranges.get(0).condition(reader) {
            let trial = format!("SELECT {name} FROM {table} WHERE {condition}");
            if unless_refused(reader.describe(&trial, None))?.is_none() {
                ranges.bounds.clear();
            }
        }
        Ok(ranges)
    }

    /// Joins neighbours until there are at most `count` ranges.
    fn thin_to(&mut self, count: usize) {
        let all = self.len();
        if all > count {
            self.bounds = (1..count).map(|at| self.bounds[at * all / count - 1].clone()).collect();
        }
    }

    pub fn len(&self) -> usize {
        self.bounds.len() + 1
    }

    /// Whether [`KeyRange::contains`] can place its keys.
    pub fn is_comparable(&self) -> bool {
        self.is_comparable
    }

    pub fn column(&self) -> &str {
        &self.column
    }

    /// Whether a table with these columns can still be read by these ranges.
    pub fn suits(&self, columns: &[Column]) -> bool {
        let is_key = |column: &Column| {
            column.name == self.column && Bound::kind(column).as_ref() == Some(&self.ty)
        };
        self.bounds.is_empty() || columns.iter().any(is_key)
    }

    pub fn get(&self, index: usize) -> KeyRange {
        self.span(index..index + 1)
    }

    /// Neighbouring ranges as one. `indexes` must not be empty.
    pub fn span(&self, indexes: Range<usize>) -> KeyRange {
        let start_of = |index: usize| self.bounds.get(index.checked_sub(1)?).cloned();
        KeyRange {
            column: self.column.clone(),
            from: start_of(indexes.start),
            below: start_of(indexes.end),
            is_comparable: self.is_comparable,
        }
    }
}

/// The default is the whole table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyRange {
    pub column: String,
    from: Option<Bound>,
    below: Option<Bound>,
    is_comparable: bool,
}

impl KeyRange {
    /// What follows `WHERE`. `None` for the whole table.
    pub fn condition(&self, reader: &dyn Reader) -> Option<String> {
        let name = reader.quote(&self.column);
        let compare = |(operator, bound): (&str, &Option<Bound>)| {
            Some(format!("{name} {operator} {}", bound.as_ref()?.literal(reader)))
        };
        let sides = [(">=", &self.from), ("<", &self.below)].into_iter().filter_map(compare);
        sides.reduce(|from, below| format!("{from} AND {below}"))
    }

    /// For each of `keys`, which are values of [`KeyRange::column`], whether the server would find
    /// it in this range. `None` if that cannot be told of them all, as of text or of a null.
    pub fn contains(&self, keys: &dyn Array) -> Option<Vec<bool>> {
        let mut is_inside = vec![true; keys.len()];
        for (bound, must_be_below) in [(&self.from, false), (&self.below, true)] {
            let Some(bound) = bound else { continue };
            let are_below = self.is_comparable.then(|| bound.exceeds(keys))??;
            for (is_inside, is_below) in is_inside.iter_mut().zip(are_below) {
                *is_inside &= is_below == must_be_below;
            }
        }
        Some(is_inside)
    }
}

/// The first column of each row of a query, if it can be a bound.
fn bounds_from(reader: &mut dyn Reader, sql: &str) -> Result<Vec<Option<Bound>>> {
    let mut bounds = Vec::new();
    reader.read(sql, None, &mut |batch| {
        bounds.extend((0..batch.rows.num_rows()).map(|row| Bound::of(&batch, row)));
        Ok(())
    })?;
    Ok(bounds)
}

fn every_nth(reader: &mut dyn Reader, sample: &str, name: &str, step: u64) -> Result<Vec<Bound>> {
    let sql = format!(
        "SELECT bound FROM (SELECT {name} AS bound, row_number() OVER (ORDER BY {name}) - 1 AS place \
         FROM {sample}) AS sampled WHERE place > 0 AND place % {step} = 0 ORDER BY place"
    );
    Ok(bounds_from(reader, &sql)?.into_iter().flatten().collect())
}

/// Each bound is asked for as a value above the last, so they rise in the order by which the server
/// compares them, even where it sorts by another.
fn walk(reader: &mut dyn Reader, table: &str, name: &str) -> Result<Vec<Bound>> {
    let (mut bounds, mut skipped) = (Vec::<Bound>::new(), range_rows());
    loop {
        let above = bounds.last().map(|last| format!(" WHERE {name} > {}", last.literal(reader)));
        let (above, one_row) = (above.unwrap_or_default(), reader.row_after(skipped));
        let sql = format!("SELECT {name} FROM {table}{above} ORDER BY {name} {one_row}");
        match &bounds_from(reader, &sql)?[..] {
            [Some(bound)] if !bounds.contains(bound) => {
                bounds.push(bound.clone());
                skipped = range_rows();
            }
            [None] if skipped < u64::MAX / 4 => skipped *= 2,
            _ => return Ok(bounds),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{Int32Array, StringArray};

    use super::*;
    use crate::progress::CursorValue;

    fn ranges(bounds: Range<i128>) -> KeyRanges {
        let bound = |value| Bound::Number { unscaled: CursorValue(value * 10), scale: 0 };
        let bounds = bounds.map(bound).collect();
        KeyRanges { column: "id".into(), ty: "integer".into(), bounds, is_comparable: true }
    }

    #[test]
    fn each_key_is_in_exactly_one_range_also_after_thinning() {
        let (keys, mut ranges) = (Int32Array::from_iter_values(-5..120), ranges(1..11));
        for count in [11, 4, 1] {
            ranges.thin_to(count);
            let each: Vec<_> =
                (0..count).map(|at| ranges.get(at).contains(&keys).unwrap()).collect();
            assert_eq!(ranges.len(), count);
            assert!((0..keys.len()).all(|row| each.iter().filter(|has| has[row]).count() == 1));
        }
    }

    #[test]
    fn null_or_another_type_is_not_placed() {
        let range = ranges(1..3).get(1);
        let keys = Int32Array::from(vec![9, 10, 19, 20]);
        assert_eq!(range.contains(&keys), Some(vec![false, true, true, false]));
        assert_eq!(range.contains(&Int32Array::from(vec![None])), None);
        assert_eq!(range.contains(&StringArray::from(vec!["10"])), None);
    }
}
