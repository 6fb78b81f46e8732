//! What is measured of a table and its server before the rows are read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use arrow_array::cast::AsArray;
use skippr_engine::server_timeout;
use skippr_error::Result;

use super::continuity::{Sighting, may_be_a_copy};
use super::cursor::{BOTTOM, Cursor};
use super::filter::{MAX_HELD_ROWS, incomparable};
use super::horizon::settled_activity;
use super::progress::{Landmarks, Mark, Progress, RowHasher, places};
use super::scan::TableScan;
use super::{Activity, Reader, Subject};

/// How long open transactions get to end, unless so many rows are at stake that the table would stop.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// How many of the lowest rows, and of the highest, are kept as witnesses.
const WITNESSES: usize = 4;
/// With this many rows at the witnesses' values, those values tell no rows apart.
const MAX_WITNESS_ROWS: usize = 64;

/// All that must be measured before the rows are read, or before a snapshot is taken.
#[derive(Default)]
pub(super) struct Survey {
    pub sighting: Sighting,
    pub landmarks: Landmarks,
    /// Whether `sighting.highest` was looked for, so that `None` means an empty table.
    pub has_range: bool,
    pub primary_key: Vec<String>,
    pub activity: Activity,
}

impl TableScan {
    fn subject(&self) -> Subject<'_> {
        Subject {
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
    ) -> Result<Survey> {
        let mut survey = Survey { primary_key: self.primary_key(reader)?, ..Survey::default() };
        let identity = reader.identify(&self.subject())?;
        (survey.landmarks.counter, survey.landmarks.next_xid) =
            (identity.counter.map(Mark), identity.next_xid);
        survey.sighting.identity = identity;
        let Some(cursor) = &self.cursor else { return Ok(survey) };
        let saved = saved.filter(|saved| saved.cursor == Some(cursor.identity()));
        match (&self.from, saved) {
            (Some(from), _) if cursor.is_number() => {
                self.survey_numbers(reader, cursor, from, saved, &mut survey)?
            }
            (Some(from), Some(saved)) if may_be_a_copy(saved, &survey.sighting.identity) => {
                survey.sighting.highest =
                    self.highest_near(reader, cursor, from, Mark::value(saved.landmarks.highest))?;
            }
            _ => {}
        }
        // The order matters: whoever draws a number after this look draws one above the highest.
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

    /// Finds the range of a number, and the witnesses, old and new.
    fn survey_numbers(
        &self,
        reader: &mut dyn Reader,
        cursor: &Cursor,
        from: &str,
        saved: Option<&Progress>,
        survey: &mut Survey,
    ) -> Result<()> {
        let (name, mut range) = (reader.quote(&cursor.column.name), None);
        let ends = format!(
            "CAST(min({name}) AS varchar(40)) AS lowest, CAST(max({name}) AS varchar(40)) AS highest"
        );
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
        let near_ends = (0..WITNESSES as i128).flat_map(|step| [lowest + step, highest - step]);
        let values: BTreeSet<i128> = near_ends
            .chain(old.iter().flat_map(|old| old.witnesses.keys().map(|mark| mark.0)))
            .collect();
        let values: Vec<String> = values.iter().map(i128::to_string).collect();
        let sql = reader.first_rows(
            MAX_WITNESS_ROWS,
            &format!("{from} WHERE {name} IN ({})", values.join(", ")),
        );
        let old_columns = saved
            .filter(|saved| saved.changed_column(&self.columns).is_none())
            .map(|saved| places(&saved.columns, &self.columns));
        let mut found: BTreeMap<i128, Vec<(u64, Option<u64>)>> = BTreeMap::new();
        self.read_rows(reader, &sql, &mut |batch| {
            let whole = batch.whole()?;
            let mut hasher = RowHasher::new(&whole).map_err(incomparable)?;
            for (row, value) in
                cursor.values(&batch.rows).map_err(incomparable)?.into_iter().enumerate()
            {
                let as_before =
                    old_columns.as_ref().map(|columns| hasher.hash(row, columns.iter().copied()));
                found
                    .entry(value.unwrap_or(BOTTOM))
                    .or_default()
                    .push((hasher.hash(row, 0..self.columns.len()), as_before));
            }
            Ok(())
        })?;
        let is_whole = found.values().map(Vec::len).sum::<usize>() < MAX_WITNESS_ROWS;
        let repeated = found.iter().filter(|(_, rows)| rows.len() > 1);
        survey.sighting.repeated = repeated.map(|(&value, _)| Mark(value)).collect();
        found.retain(|_, rows| is_whole && rows.len() == 1);
        for (at, (&value, rows)) in found.iter().enumerate() {
            let (hash, as_before) = rows[0];
            survey
                .sighting
                .witnesses
                .extend(as_before.map(|hash| (Mark(value), format!("{hash:016x}"))));
            if at < WITNESSES || at + WITNESSES >= found.len() {
                survey.landmarks.witnesses.insert(Mark(value), format!("{hash:016x}"));
            }
        }
        (survey.landmarks.lowest, survey.landmarks.highest) =
            (Some(Mark(lowest)), Some(Mark(highest)));
        (survey.sighting.lowest, survey.sighting.highest) = (Some(lowest), Some(highest));
        Ok(())
    }

    /// The highest value if it is near `expected` or above, or else a lower one. `None` if there are no rows.
    fn highest_near(
        &self,
        reader: &mut dyn Reader,
        cursor: &Cursor,
        from: &str,
        expected: i128,
    ) -> Result<Option<i128>> {
        let Some(literal) = cursor.literal(expected) else { return Ok(None) };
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
