//! What is measured of a table and its server before the rows are read.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use arrow_array::cast::AsArray;
use skippr_connector::server_timeout;
use skippr_error::Result;

use crate::continuity::{TableObservation, may_be_a_copy};
use crate::cursor::{BOTTOM, Cursor};
use crate::filter::{MAX_HELD_ROWS, incomparable};
use crate::horizon::settled_activity;
use crate::progress::{CursorValue, Landmarks, Progress, RowHasher, places};
use crate::scan::TableQuery;
use crate::witness::{self, Witness};
use crate::{Activity, ReadTarget, Reader};

/// How long open transactions get to end, unless so many rows are at stake that the table would stop.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// If this many rows have the sampled values, those values cannot identify a row.
const MAX_WITNESS_ROWS: usize = 1024;
/// How many witnesses are kept for values above the table's present highest.
const MAX_GONE_WITNESSES: usize = 64;

/// All that must be measured before the rows are read, or before a snapshot is taken.
#[derive(Default)]
pub(crate) struct TableSurvey {
    pub sighting: TableObservation,
    pub landmarks: Landmarks,
    /// Whether `sighting.highest` was looked for, so that `None` means an empty table.
    pub has_range: bool,
    pub primary_key: Vec<String>,
    pub activity: Activity,
}

impl TableQuery {
    pub fn subject(&self) -> ReadTarget<'_> {
        ReadTarget {
            sql: &self.sql,
            table: self.table.as_deref(),
            cursor: self.cursor.as_ref().map(|cursor| &*cursor.column.name),
            has_rowversion_cursor: self.cursor.as_ref().is_some_and(Cursor::is_rowversion),
        }
    }

    /// `awaited` is as for [`settled_activity`]. Without it, no transaction is waited for.
    pub fn survey(
        &self,
        reader: &mut dyn Reader,
        saved: Option<&Progress>,
        awaited: Option<&mut HashSet<String>>,
    ) -> Result<TableSurvey> {
        let mut survey =
            TableSurvey { primary_key: self.primary_key(reader)?, ..TableSurvey::default() };
        let identity = reader.identify(&self.subject())?;
        (survey.landmarks.counter, survey.landmarks.next_xid) =
            (identity.counter.map(CursorValue), identity.next_xid);
        survey.sighting.identity = identity;
        let Some(cursor) = &self.cursor else { return Ok(survey) };
        let saved = saved.filter(|saved| saved.cursor == Some(cursor.identity()));
        match (&self.from, saved) {
            (Some(from), _) if cursor.is_number() => {
                self.survey_numbers(reader, cursor, from, saved, &mut survey)?
            }
            (Some(from), Some(saved)) if may_be_a_copy(saved, &survey.sighting.identity) => {
                survey.sighting.highest = self.highest_near(
                    reader,
                    cursor,
                    from,
                    CursorValue::value(saved.landmarks.highest),
                )?;
            }
            _ => {}
        }
        // The range must be measured first: a transaction that starts after this check draws a
        // number above it.
        let lowest_new = survey.landmarks.lowest.max(saved.and_then(|saved| saved.frontier));
        let span = lowest_new
            .zip(survey.landmarks.highest)
            .map_or(0, |(low, high)| high.0.saturating_sub(low.0));
        let patience = if span > MAX_HELD_ROWS as i128 { server_timeout() } else { SHORT_WAIT };
        survey.activity = match awaited {
            Some(awaited) => settled_activity(reader, &self.subject(), cursor, patience, awaited)?,
            None => reader.activity(&self.subject())?,
        };
        Ok(survey)
    }

    /// Finds the range of a numeric cursor, and reads the rows for the old and the new witnesses.
    fn survey_numbers(
        &self,
        reader: &mut dyn Reader,
        cursor: &Cursor,
        from: &str,
        saved: Option<&Progress>,
        survey: &mut TableSurvey,
    ) -> Result<()> {
        let (name, mut range) = (reader.quote(&cursor.column.name), None);
        let [lowest, highest] = ["min", "max"].map(|end| reader.as_text(&format!("{end}({name})")));
        let ends = format!("{lowest} AS lowest, {highest} AS highest");
        reader.read(&format!("SELECT {ends} FROM {from}"), None, &mut |batch| {
            let end = |name| batch.rows.column_by_name(name)?.as_string_opt::<i32>()?.iter().next();
            if let Some(ends) = end("lowest").zip(end("highest")) {
                let [lowest, highest] = [ends.0, ends.1].map(|text| text?.parse::<i128>().ok());
                // A numeric's highest may be NaN, which leaves it unknown.
                (range, survey.has_range) =
                    (lowest.zip(highest), highest.is_some() || ends.1.is_none());
            }
            Ok(())
        })?;
        let old = saved.map(|saved| &saved.landmarks);
        let Some((lowest, highest)) = range else {
            // An empty table says nothing yet, so what fills it is judged by the earlier landmarks.
            survey.landmarks = Landmarks {
                counter: survey.landmarks.counter,
                next_xid: survey.landmarks.next_xid,
                ..old.cloned().unwrap_or_default()
            };
            return Ok(());
        };
        let sample = witness::sample(lowest, highest);
        let mut values = sample.clone();
        values.extend(old.iter().flat_map(|old| old.witnesses.keys().map(|mark| mark.0)));
        let values: Vec<String> = values.iter().map(i128::to_string).collect();
        let sql = reader.first_rows(
            MAX_WITNESS_ROWS,
            &format!("{from} WHERE {name} IN ({})", values.join(", ")),
        );
        let old_columns = saved
            .filter(|saved| saved.changed_column(&self.columns).is_none())
            .map(|saved| places(&saved.columns, &self.columns));
        let all_columns: Vec<usize> = (0..self.columns.len()).collect();
        let mut found: BTreeMap<i128, Vec<(Witness, Option<Witness>)>> = BTreeMap::new();
        self.read_rows(reader, &sql, &mut |batch| {
            let whole = batch.whole()?;
            let mut hasher = RowHasher::new(&whole).map_err(incomparable)?;
            for (row, value) in
                cursor.values(&batch.rows).map_err(incomparable)?.into_iter().enumerate()
            {
                let mut witness = |places: &[usize]| {
                    Witness::of(&mut hasher, &batch.rows, row, &self.columns, places)
                };
                let both = (witness(&all_columns), old_columns.as_deref().map(witness));
                found.entry(value.unwrap_or(BOTTOM)).or_default().push(both);
            }
            Ok(())
        })?;
        let is_whole = found.values().map(Vec::len).sum::<usize>() < MAX_WITNESS_ROWS;
        let repeated = found.iter().filter(|(_, rows)| rows.len() > 1);
        survey.sighting.repeated = repeated.map(|(&value, _)| CursorValue(value)).collect();
        found.retain(|_, rows| is_whole && rows.len() == 1);
        for (value, mut rows) in found {
            let Some((witness, as_before)) = rows.pop() else { continue };
            survey
                .sighting
                .witnesses
                .extend(as_before.map(|witness| (CursorValue(value), witness)));
            if sample.contains(&value) {
                survey.landmarks.witnesses.insert(CursorValue(value), witness);
            }
        }
        if let Some(saved) = saved {
            let (old, top) = (&saved.landmarks, CursorValue(highest));
            let gone = old.witnesses.iter().filter(|(value, _)| **value > top);
            let gone =
                gone.take(MAX_GONE_WITNESSES).map(|(value, witness)| (*value, witness.clone()));
            survey.landmarks.witnesses.extend(gone);
            survey.landmarks.peak = old.peak.max(old.highest).filter(|&peak| peak > top);
            survey.sighting.has_returned_values =
                self.has_returned_values(reader, cursor, from, saved)?;
        }
        (survey.landmarks.lowest, survey.landmarks.highest) =
            (Some(CursorValue(lowest)), Some(CursorValue(highest)));
        (survey.sighting.lowest, survey.sighting.highest) = (Some(lowest), Some(highest));
        Ok(())
    }

    /// See [`TableObservation::has_returned_values`].
    fn has_returned_values(
        &self,
        reader: &mut dyn Reader,
        cursor: &Cursor,
        from: &str,
        saved: &Progress,
    ) -> Result<bool> {
        let top = saved.landmarks.highest.max(saved.landmarks.overshoot);
        let vacated = top.zip(saved.frontier).filter(|(low, high)| low < high);
        let Some((CursorValue(low), CursorValue(high))) = vacated else { return Ok(false) };
        let name = reader.quote(&cursor.column.name);
        let rows = format!("{from} WHERE {name} > {low} AND {name} < {high}");
        let (mut settled, mut has_any) = (HashMap::new(), false);
        saved.settled.count_into(&mut settled);
        let key_columns = places(&saved.key_columns, &self.columns);
        let sql = reader.first_rows(MAX_WITNESS_ROWS, &rows);
        self.read_rows(reader, &sql, &mut |batch| {
            let whole = batch.whole()?;
            let mut hasher = RowHasher::new(&whole).map_err(incomparable)?;
            let values = cursor.values(&batch.rows).map_err(incomparable)?;
            has_any |= values.into_iter().enumerate().any(|(row, value)| {
                value.map(CursorValue) < saved.floor
                    || settled.contains_key(&hasher.hash(row, key_columns.iter().copied()))
            });
            Ok(())
        })?;
        Ok(has_any)
    }

    /// The highest value if it is near `expected` or above, or else a lower one. `None` if there are no rows.
    fn highest_near(
        &self,
        reader: &mut dyn Reader,
        cursor: &Cursor,
        from: &str,
        expected: i128,
    ) -> Result<Option<i128>> {
        let Some(literal) = cursor.literal(expected, reader) else { return Ok(None) };
        let (name, mut highest) = (reader.quote(&cursor.column.name), None);
        let any = reader.first_rows(1, &format!("{from} WHERE {name} IS NOT NULL"));
        for sql in [any, format!("SELECT * FROM {from} WHERE {name} >= {literal}")] {
            self.read_rows(reader, &sql, &mut |batch| {
                highest = highest.max(cursor.highest(&batch.rows).map_err(incomparable)?);
                Ok(())
            })?;
        }
        Ok(highest)
    }
}
