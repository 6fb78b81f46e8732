//! One table or query as the server has it now, and whether it can go on from its checkpoint.

use arrow_array::cast::AsArray;
use skippr_connector::WriteMode;
use skippr_error::{Error, ErrorKind, Result, is_misspelling};
use skippr_schema::names::normalize;

use crate::cursor::{BOTTOM, Cursor};
use crate::filter::CursorFilter;
use crate::horizon::CursorBounds;
use crate::landed::{MAX_COMPARED_ROWS, outgrown};
use crate::progress::{Progress, query_hash};
use crate::selection::{Relation, Selection};
use crate::survey::TableSurvey;
use crate::{Batch, Column, Reader, continuity};

pub(crate) struct TableQuery {
    pub sql: String,
    pub table: Option<String>,
    /// What follows `FROM` in other queries on the same rows. `None` if the query cannot be a
    /// subquery.
    pub from: Option<String>,
    pub columns: Vec<Column>,
    pub cursor: Option<Cursor>,
}

impl TableQuery {
    pub fn new(selection: &Selection, reader: &mut dyn Reader) -> Result<Self> {
        selection.clash.clone().map_or(Ok(()), Err)?;
        let (sql, table) = match &selection.relation {
            Relation::Table(parts) => {
                reader.table(parts).map(|table| (format!("SELECT * FROM {table}"), Some(table)))?
            }
            Relation::Query(sql) => (sql.clone(), None),
        };
        let columns = reader.describe(&sql, None)?;
        let find = |name: &String| Cursor::find(name, selection.lookback.as_deref(), &columns);
        let applies = |name: &&String| {
            !selection.is_cursor_optional
                || columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))
        };
        let cursor = selection.cursor.as_ref().filter(applies).map(find).transpose()?;
        let mut query = Self { from: table.clone(), sql, table, columns, cursor };
        if let (None, Some(cursor)) = (&query.table, &query.cursor) {
            let (subquery, name) = (query.as_subquery(), reader.quote(&cursor.column.name));
            let described = reader.describe(&format!("SELECT {name} FROM {subquery}"), None);
            query.from = unless_refused(described)?.map(|_| subquery);
        }
        Ok(query)
    }

    /// The server may refuse it. SQL Server takes no WITH or ORDER BY in a subquery.
    pub fn as_subquery(&self) -> String {
        format!("(\n{}\n) AS whole", self.sql)
    }

    /// The primary key's columns. Empty if there is no usable key.
    pub fn primary_key(&self, reader: &mut dyn Reader) -> Result<Vec<String>> {
        let Some(table) = &self.table else { return Ok(Vec::new()) };
        let mut key = Vec::new();
        unless_refused(reader.read(&reader.key_query(table), None, &mut |batch| {
            let names = batch.rows.columns().first().and_then(|names| names.as_string_opt::<i32>());
            key.extend(names.into_iter().flatten().flatten().map(String::from));
            Ok(())
        }))?;
        // If two columns normalize to the same name, the schema decides which of them gets it.
        let is_plain = |name: &String| {
            self.columns.iter().filter(|column| normalize(&column.name) == normalize(name)).count()
                == 1
        };
        Ok(if key.iter().all(is_plain) { key } else { Vec::new() })
    }

    /// Runs a query that has all of the table's columns.
    pub fn read_rows(
        &self,
        reader: &mut dyn Reader,
        sql: &str,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        reader.read(sql, None, &mut |batch| {
            same_columns(&batch.columns, &self.columns).and_then(|()| take(batch))
        })
    }

    /// All of the next checkpoint that does not depend on the rows. Fails if `saved` no longer means
    /// what it did.
    pub fn next_progress(
        &self,
        survey: &TableSurvey,
        saved: Option<&Progress>,
        accepted: &[String],
    ) -> Result<Progress> {
        let TableSurvey { sighting, landmarks, has_range, primary_key, .. } = survey;
        let cursor = self.cursor.as_ref();
        let mut origin = sighting.identity.origin.clone();
        if let Some(saved) = saved {
            let same_cursor = cursor.filter(|cursor| saved.cursor == Some(cursor.identity()));
            continuity::check(saved, sighting, same_cursor, accepted)?;
            // An empty table says nothing yet about a sequence that has been restarted.
            if let Some(old) =
                saved.origin.as_ref().filter(|_| *has_range && sighting.highest.is_none())
            {
                origin.counter_id = old.counter_id.clone().or(origin.counter_id);
                origin.files.clone_from(&old.files);
            }
            // A replica does not tell its timeline.
            origin.timeline =
                origin.timeline.or(saved.origin.as_ref().and_then(|old| old.timeline.clone()));
        }
        let is_serial = origin.is_serial() && cursor.is_some_and(Cursor::is_number);
        Ok(Progress {
            cursor: cursor.map(Cursor::identity),
            columns: self.columns.iter().map(|column| column.name.clone()).collect(),
            types: self.columns.iter().map(|column| column.ty.to_string()).collect(),
            query: Some(query_hash(&self.sql)),
            is_key_unique: is_serial || !primary_key.is_empty(),
            key_columns: cursor
                .map(|cursor| cursor.column.name.clone())
                .into_iter()
                .chain(primary_key.iter().cloned())
                .collect(),
            origin: Some(origin),
            landmarks: landmarks.clone(),
            ..Progress::default()
        })
    }

    /// False if a merge had better read everything again, as it safely can. `append` cannot, and
    /// warns of what its earlier rows lack.
    pub fn can_go_on(
        &self,
        saved: &Progress,
        next: &Progress,
        mode: &WriteMode,
        warnings: &mut Vec<String>,
    ) -> bool {
        let doubts = Self::doubts(saved, next);
        if *mode == WriteMode::Append {
            // The engine follows a new type, and tells of it.
            warnings.extend(doubts);
            return true;
        }
        doubts.is_empty()
            && saved.changed_column(&self.columns).is_none()
            && saved.cursor == next.cursor
    }

    /// About the cursor. `is_new` if the table has no checkpoint yet.
    pub fn warnings(
        &self,
        survey: &TableSurvey,
        selection: &Selection,
        is_new: bool,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.cursor.as_ref().is_some_and(Cursor::is_rowversion)
            && !survey.activity.is_replica
            && survey.activity.lowest_open_rowversion.is_none()
        {
            warnings.push("the server does not answer MIN_ACTIVE_ROWVERSION(), so only `lookback` covers late commits".into());
        }
        if let Some(wanted) = selection.cursor.as_ref().filter(|_| is_new && self.cursor.is_none())
            && let Some(near) =
                self.columns.iter().find(|column| is_misspelling(wanted, &column.name))
        {
            warnings.push(format!(
                "it has no column \"{wanted}\", and is read with no cursor; did you mean \"{}\"?",
                near.name
            ));
        }
        warnings
    }

    /// Builds the filter for new rows. Fails if `earlier` cannot tell which have landed.
    pub fn filter(
        &self,
        survey: &TableSurvey,
        earlier: &[&Progress],
        next: Progress,
        mode: &WriteMode,
    ) -> Result<CursorFilter> {
        let highest = survey.has_range.then(|| survey.sighting.highest.unwrap_or(BOTTOM));
        // What a checkpoint says of open transactions holds for the whole table.
        let saved = earlier.iter().copied().max_by_key(|saved| saved.frontier);
        let bounds = |cursor| CursorBounds::new(cursor, &survey.activity, highest, saved);
        let cursor = self.cursor.as_ref().map(|cursor| (cursor.clone(), bounds(cursor)));
        CursorFilter::new(cursor, earlier, next, &self.columns, *mode == WriteMode::Append)
    }

    /// For `doctor`: fails if a scan would find too many rows to compare.
    pub fn check_size(
        &self,
        reader: &mut dyn Reader,
        saved: Option<&Progress>,
        mode: &WriteMode,
    ) -> Result<()> {
        let is_compared = self.cursor.is_none() && saved.is_some() && *mode == WriteMode::Append;
        let Some(table) = self.table.as_ref().filter(|_| is_compared) else { return Ok(()) };
        let mut rows = 0;
        reader.read(&reader.first_rows(MAX_COMPARED_ROWS + 1, table), None, &mut |batch| {
            rows += batch.rows.num_rows();
            Ok(())
        })?;
        if rows > MAX_COMPARED_ROWS { Err(outgrown()) } else { Ok(()) }
    }

    /// Describes each change since `saved` that the rows already landed do not reflect, but for
    /// new types.
    fn doubts(saved: &Progress, next: &Progress) -> Vec<String> {
        let table = |progress: &Progress| progress.origin.as_ref()?.table.clone();
        let is_same_table = table(saved).is_some() && table(saved) == table(next);
        let gone = saved.columns.iter().find(|name| !next.columns.contains(name));
        let added = next.columns.iter().find(|name| !saved.columns.contains(name));
        let is_other_query = saved.floor.is_some()
            && saved.query.is_some()
            && saved.query != next.query
            && !is_same_table;
        [
            gone.map(|name| {
                format!("the column \"{name}\" has gone, and rows that have landed stay as they are")
            }),
            is_other_query.then(|| "its table or query has changed, and rows below the saved cursor are not read; `skipprd reload` reads them".into()),
            added.map(|name| {
                format!("\"{name}\" is a new column, and rows that have landed do not get its values until `skipprd reload`")
            }),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

/// Fails if a query has given other columns than it was described with.
pub(crate) fn same_columns(given: &[Column], described: &[Column]) -> Result<()> {
    let is_same = |(one, other): (&Column, &Column)| one.name == other.name && one.ty == other.ty;
    match given.len() == described.len() && given.iter().zip(described).all(is_same) {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Retry, "its columns have just changed")
            .fix("run the command again")),
    }
}

/// `None` if the server has refused the statement, and would do so again.
pub fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind == ErrorKind::Config => Ok(None),
        outcome => outcome.map(Some),
    }
}
