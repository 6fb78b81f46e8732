//! Decides from a table's checkpoint which rows have already landed.

use std::collections::HashMap;

use skippr_error::{Error, Result};

use crate::Column;
use crate::cursor::{BOTTOM, Cursor};
use crate::progress::{CursorValue, Hashes, Progress, RowHasher, places};

/// Without a cursor, a table of more rows is not remembered row by row.
pub(crate) const MAX_COMPARED_ROWS: usize = 200_000;
pub(crate) const START_OVER: &str = "read the table again with `skipprd reload --namespace`";

pub(crate) fn outgrown() -> Error {
    Error::config(format!("it has no cursor, and over {MAX_COMPARED_ROWS} rows to compare"))
        .fix("name a cursor for it, which needs no reload; or use write_mode merge or replace")
}

#[derive(Clone, Default)]
pub(crate) struct LandedRows {
    /// Every row whose cursor is below this has landed.
    below: Option<i128>,
    /// For each hash, how many landed rows have not yet been seen in this scan. `columns` are the
    /// indexes that it covers.
    hashes: HashMap<u64, u32>,
    columns: Vec<usize>,
    keys: HashMap<u64, u32>,
    key_columns: Vec<usize>,
    /// A column that has changed, so that rows must be matched by a key that is not unique.
    changed_column: Option<String>,
    /// After a first load with no cursor: how many of that load's rows have not yet been seen in
    /// this scan.
    unseen_of_first_load: Option<u64>,
    tally: Option<LegacyRowCount>,
}

/// State formats 1 and 2 have no key hashes. Once a column has changed, such a checkpoint tells
/// only how many rows it hashed, and how high their cursor values went.
#[derive(Clone)]
struct LegacyRowCount {
    changed_column: String,
    /// `None` without a cursor.
    top: Option<i128>,
    /// Among the rows that match no hash: how many were presumed to have landed, and whether any
    /// was new.
    presumed: u64,
    has_new_rows: bool,
}

impl LandedRows {
    /// Fails if `saved` cannot tell which rows of the table, as it is now, have landed.
    pub fn new(saved: &Progress, cursor: Option<&Cursor>, columns: &[Column]) -> Result<Self> {
        let Some(hashes) = &saved.hashes else { return Self::without_hashes(saved, cursor) };
        // With no cursor, the hashes cover every row.
        if saved.cursor.is_some() && saved.cursor != cursor.map(Cursor::identity) {
            return Err(Error::config(
                "its cursor has changed, so it is not known which rows have landed",
            )
            .fix(format!("restore the cursor; or {START_OVER}")));
        }
        let mut landed = Self {
            below: saved.floor.map(|floor| floor.0),
            columns: places(&saved.columns, columns),
            key_columns: places(&saved.key_columns, columns),
            ..Self::default()
        };
        saved.settled.count_into(&mut landed.keys);
        let changed = saved.changed_column(columns);
        let Some(changed) =
            changed.filter(|_| *hashes != Hashes::default() || !landed.keys.is_empty())
        else {
            hashes.count_into(&mut landed.hashes);
            return Ok(landed);
        };
        if saved.origin.is_none() {
            hashes.count_into(&mut landed.hashes);
            landed.tally = Some(LegacyRowCount {
                changed_column: changed.clone(),
                top: landed.below.zip(cursor).map(|(floor, cursor)| floor + cursor.lookback),
                presumed: 0,
                has_new_rows: false,
            });
            return Ok(landed);
        }
        if saved.key_columns.is_empty()
            || saved.key_columns.iter().any(|name| saved.has_changed(name, columns))
        {
            return Err(unknowable(changed));
        }
        saved.keys.count_into(&mut landed.keys);
        landed.changed_column = (!saved.is_key_unique).then(|| changed.clone());
        Ok(landed)
    }

    /// For a merge, which may be given a row again. Nothing that is in doubt counts as landed.
    pub fn for_merge(saved: &Progress, columns: &[Column]) -> Self {
        let mut landed = Self {
            below: saved.floor.map(|floor| floor.0),
            columns: places(&saved.columns, columns),
            ..Self::default()
        };
        saved.hashes.iter().for_each(|hashes| hashes.count_into(&mut landed.hashes));
        landed
    }

    fn without_hashes(saved: &Progress, cursor: Option<&Cursor>) -> Result<Self> {
        let Some(cursor) = cursor else {
            let has_way_on = saved.first_load.is_some();
            let fix = format!("use write_mode merge or replace; or name a cursor, {START_OVER}");
            return Err(if has_way_on { outgrown() } else { outgrown().fix(fix) });
        };
        let first = saved.first_load.as_ref().ok_or_else(undivided)?;
        let highest = first.highest.get(&cursor.column.name).ok_or_else(undivided)?;
        Ok(Self {
            below: highest.map(|highest| highest.0 + 1),
            unseen_of_first_load: Some(first.rows),
            ..Self::default()
        })
    }

    /// Whether every row is new, so that none needs a look.
    pub fn is_empty(&self) -> bool {
        self.below.is_none()
            && self.unseen_of_first_load.is_none()
            && self.hashes.is_empty()
            && self.keys.is_empty()
    }

    /// Whether this row has landed. Of two equal rows, one may have and the other not.
    pub fn has(&mut self, value: Option<i128>, row: usize, hasher: &mut RowHasher) -> Result<bool> {
        let is_below = value.is_some_and(|value| value < self.below.unwrap_or(BOTTOM));
        if let Some(unseen) =
            self.unseen_of_first_load.as_mut().filter(|_| is_below || value.is_none())
        {
            *unseen = unseen.checked_sub(1).ok_or_else(undivided)?;
            return Ok(true);
        }
        if is_below {
            return Ok(true);
        }
        for (counts, columns) in
            [(&mut self.hashes, &self.columns), (&mut self.keys, &self.key_columns)]
        {
            if counts.is_empty() {
                continue;
            }
            match (counts.get_mut(&hasher.hash(row, columns.iter().copied())), &self.changed_column)
            {
                // More rows have this key than have landed, and nothing says which is the new one.
                (Some(0), Some(changed)) => return Err(unknowable(changed)),
                (Some(0) | None, _) => {}
                (Some(count), _) => {
                    *count -= 1;
                    return Ok(true);
                }
            }
        }
        let Some(tally) = &mut self.tally else { return Ok(false) };
        let is_presumed = tally.top.is_some() && value <= tally.top;
        tally.presumed += u64::from(is_presumed);
        tally.has_new_rows |= !is_presumed;
        Ok(is_presumed)
    }

    /// Call it once all rows are seen. Fails if rows were presumed to have landed, and the counts
    /// do not agree.
    pub fn confirm(&self) -> Result<()> {
        let Some(tally) = &self.tally else { return Ok(()) };
        let unmatched: u64 = self.hashes.values().copied().map(u64::from).sum();
        if tally.presumed > unmatched || (tally.presumed < unmatched && tally.has_new_rows) {
            return Err(unknowable(&tally.changed_column));
        }
        Ok(())
    }

    /// The hashes, and the keys, of the rows that have landed and were not seen again.
    pub fn missing(&self) -> [Vec<u64>; 2] {
        [&self.hashes, &self.keys].map(|counts| {
            counts
                .iter()
                .flat_map(|(&hash, &count)| std::iter::repeat_n(hash, count as usize))
                .collect()
        })
    }

    pub fn floor(&self) -> Option<CursorValue> {
        self.below.filter(|_| self.unseen_of_first_load.is_none()).map(CursorValue)
    }
}

fn unknowable(column: &str) -> Error {
    Error::config("it is not known which of its rows have landed")
        .cause(format!(
            "the column \"{column}\" has gone or has another type, and no key tells the rows apart"
        ))
        .fix(format!("use write_mode replace, or merge with a primary_key; or {START_OVER}"))
}

fn undivided() -> Error {
    Error::config("it is not known which of its rows have landed")
        .cause("there were too many to remember, and this cursor does not set them apart from later ones")
        .fix(format!("use write_mode merge or replace; or {START_OVER}"))
}
