//! A database's tables and queries as a source.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use arrow_array::cast::AsArray;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_config::Secret;
use skippr_engine::{Extract, Feed, Kind, Outlet, Portion, Source, Visit, WriteMode};
use skippr_error::{Error, ErrorKind, Result};
use skippr_formats::ReadOptions;
use skippr_wal::Checkpoint;

use super::cursor::{Cursor, MAX_COMPARED_ROWS, Progress, Sieve};
use super::{Batch, Column, Reader, Server, statement};
use skippr_schema::names::normalize;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Address {
    /// The server's name or address.
    pub host: Option<String>,
    /// Default: the server's usual one.
    #[schemars(range(min = 1, max = 65_535))]
    pub port: Option<u16>,
    /// The login. It needs only SELECT.
    pub user: Option<String>,
    /// The login's password.
    pub password: Option<Secret>,
    /// The database to read.
    pub database: Option<String>,
    /// All of the above in the server's own notation. A key that is set beside it wins.
    pub connection_string: Option<Secret>,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Reading {
    /// Tables or views to read whole, such as `sales.orders`.
    #[serde(default)]
    tables: Vec<String>,
    /// A SELECT for each namespace.
    #[serde(default)]
    queries: BTreeMap<String, String>,
    /// A column that grows with each new or changed row, so that a sync reads only those.
    cursor: Option<String>,
    /// A cursor for single namespaces, in place of `cursor`. Empty text means none.
    #[serde(default)]
    cursors: BTreeMap<String, String>,
    /// How far below the cursor's top to look for late commits: a time such as `5m`, or a count. Default: 0.
    #[schemars(with = "Option<skippr_config::Literal>")]
    lookback: Option<serde_json::Value>,
    /// `true` reads all tables and queries of a sync as of one moment. Default: `false`.
    snapshot: Option<bool>,
    /// `true` reads only the rows that row-level security shows this login. Default: `false`, which makes that an error.
    pub allow_row_security: Option<bool>,
}

#[derive(Clone)]
enum Origin {
    /// The parts of its name.
    Table(Vec<String>),
    Query(String),
}

#[derive(Clone)]
struct Selection {
    namespace: String,
    origin: Origin,
    cursor: Option<String>,
    lookback: Option<String>,
}

pub(crate) struct DatabaseSource {
    server: Arc<dyn Server>,
    /// Starts each checkpoint's key.
    scheme: &'static str,
    selections: Vec<Selection>,
    snapshot: bool,
}

impl DatabaseSource {
    pub fn of(
        server: Arc<dyn Server>,
        kind: statement::Kind,
        reading: Reading,
        place: &str,
    ) -> Result<Arc<dyn Source>> {
        let tables: Vec<Vec<String>> = reading.tables.iter().map(|name| parts_of(name)).collect();
        let last = |parts: &Vec<String>| parts.last().map(|own| own.to_lowercase());
        let table = |parts: &Vec<String>| {
            let is_alone = tables.iter().filter(|other| last(other) == last(parts)).count() == 1;
            (
                parts[if is_alone { parts.len() - 1 } else { 0 }..].join("."),
                Origin::Table(parts.clone()),
            )
        };
        let query = |(name, sql): (String, String)| {
            let screened = statement::screen(
                &sql,
                &format!("{place}: the query {name}"),
                kind,
                &mut Vec::new(),
            );
            screened.map(|(sql, _)| (name, Origin::Query(sql)))
        };
        let queries: Vec<_> = reading.queries.into_iter().map(query).collect::<Result<_>>()?;
        let lookback =
            reading.lookback.map(|own| own.as_str().map_or_else(|| own.to_string(), Into::into));
        let mut selections: Vec<Selection> = Vec::new();
        for (namespace, origin) in tables.iter().map(table).chain(queries) {
            if selections.iter().any(|own| own.namespace == namespace) {
                return Err(Error::config(format!("{place}: \"{namespace}\" is named twice"))
                    .fix("keep one, or rename the query"));
            }
            let cursor = reading
                .cursors
                .get(&namespace)
                .or(reading.cursor.as_ref())
                .filter(|name| !name.is_empty())
                .cloned();
            selections.push(Selection { namespace, origin, cursor, lookback: lookback.clone() });
        }
        let names = || selections.iter().map(|own| &own.namespace);
        if let Some(unknown) = reading.cursors.keys().find(|name| names().all(|own| own != *name)) {
            return Err(Error::config(format!(
                "{place}: `cursors` names \"{unknown}\", which is not read"
            ))
            .fix(skippr_error::suggest(unknown, names())));
        }
        if selections.is_empty() {
            return Err(Error::config(format!("{place}: there is nothing to read"))
                .fix("add `tables` or `queries`"));
        }
        Ok(Arc::new(Self {
            server,
            scheme: if kind == statement::Kind::Postgres { "postgres" } else { "mssql" },
            selections,
            snapshot: reading.snapshot.unwrap_or(false),
        }))
    }
}

/// Splits at the dots that stand outside quotes and brackets.
fn parts_of(name: &str) -> Vec<String> {
    let (mut parts, mut part, mut closer) = (Vec::new(), String::new(), None);
    let mut letters = name.trim().chars().peekable();
    while let Some(letter) = letters.next() {
        match (closer, letter) {
            (None, '.') => parts.push(std::mem::take(&mut part)),
            (None, '"') => closer = Some('"'),
            (None, '[') => closer = Some(']'),
            (Some(own), _) if own == letter && letters.next_if_eq(&own).is_none() => closer = None,
            _ => part.push(letter),
        }
    }
    parts.push(part);
    parts
}

impl Selection {
    fn blame(&self, error: Error) -> Error {
        Error { what: format!("cannot read {}: {}", self.namespace, error.what), ..error }
    }

    fn describe(&self, reader: &mut dyn Reader) -> Result<(String, Vec<Column>, Option<Cursor>)> {
        let sql = match &self.origin {
            Origin::Table(parts) => format!("SELECT * FROM {}", reader.table(parts)?),
            Origin::Query(sql) => sql.clone(),
        };
        let columns = reader.describe(&sql, None)?;
        let cursor =
            self.cursor.as_ref().map(|name| Cursor::find(name, self.lookback.as_deref(), &columns));
        Ok((sql, columns.clone(), cursor.transpose()?))
    }

    fn read(
        &self,
        reader: &mut dyn Reader,
        from: Option<Checkpoint>,
        mode: &WriteMode,
        outlet: &mut Outlet,
    ) -> Result<Option<Checkpoint>> {
        let ((sql, columns, cursor), mut warnings) = (self.describe(reader)?, Vec::new());
        let saved = from
            .as_ref()
            .filter(|_| *mode != WriteMode::Replace)
            .map(Checkpoint::read::<Progress>)
            .transpose()?;
        let is_blind = saved.as_ref().is_some_and(Progress::has_lost_track);
        if is_blind && *mode == WriteMode::Append && cursor.is_none() {
            let warning = format!(
                "{} was loaded once and is not read again: it has no cursor, and over {MAX_COMPARED_ROWS} rows to compare; \
                 use write_mode merge or replace, or reset and set a cursor",
                self.namespace
            );
            return outlet(Portion::Warning(warning)).map(|()| from);
        }
        let mut sieve = Sieve::new(
            cursor,
            saved.filter(|_| !is_blind || *mode == WriteMode::Append),
            &columns,
            &sql,
            *mode != WriteMode::Append,
            &mut warnings,
        )?;
        let narrowed = self.narrowed(sql, &sieve, reader, &mut warnings)?;
        reader.read(&narrowed, None, &mut |mut batch| {
            if !batch
                .columns
                .iter()
                .map(|own| (&own.name, &own.ty))
                .eq(columns.iter().map(|own| (&own.name, &own.ty)))
            {
                return Err(Error::new(ErrorKind::Retry, "its columns have just changed")
                    .fix("run the command again"));
            }
            warnings.append(&mut batch.warnings);
            warnings.dedup();
            let new = sieve
                .sift(&batch.rows, batch.whole()?)
                .map_err(|cause| Error::state("cannot compare its rows").cause(cause))?;
            outlet(Portion::Batch(new))
        })?;
        let progress = sieve.finish(&mut warnings);
        warnings.iter().try_for_each(|warning| {
            outlet(Portion::Warning(format!("{}: {warning}", self.namespace)))
        })?;
        Checkpoint::new(&progress).map(Some)
    }

    fn narrowed(
        &self,
        sql: String,
        sieve: &Sieve,
        reader: &mut dyn Reader,
        warnings: &mut Vec<String>,
    ) -> Result<String> {
        let Some(condition) = sieve.condition(|name| reader.quote(name)) else { return Ok(sql) };
        if matches!(self.origin, Origin::Table(_)) {
            return Ok(format!("{sql} WHERE {condition}"));
        }
        // SQL Server takes no WITH or ORDER BY in a subquery.
        let wrapped = format!("SELECT * FROM (\n{sql}\n) AS whole WHERE {condition}");
        match reader.describe(&wrapped, None) {
            Err(error) if error.kind == ErrorKind::Config => {
                warnings.push("its query cannot be a subquery, so all its rows are read to find the new ones; a view would spare that".into());
                Ok(sql)
            }
            described => described.map(|_| wrapped),
        }
    }
}

impl Source for DatabaseSource {
    fn describe(&self) -> String {
        self.server.describe()
    }

    fn read_options(&self) -> &ReadOptions {
        static USUAL: LazyLock<ReadOptions> = LazyLock::new(ReadOptions::default);
        &USUAL
    }

    fn kind(&self) -> Kind {
        Kind::Database
    }

    fn covers(&self, namespace: &str) -> bool {
        self.selections.iter().any(|own| own.namespace == namespace)
    }

    fn check(&self) -> Result<String> {
        let mut reader = self.server.log_in()?;
        for own in &self.selections {
            own.describe(&mut *reader).map_err(|error| own.blame(error))?;
        }
        let names: Vec<&str> = self.selections.iter().map(|own| &*own.namespace).collect();
        Ok(format!("can read {} from {}", names.join(", "), self.describe()))
    }

    fn primary_keys(&self) -> Result<Vec<(String, Vec<String>)>> {
        let mut reader = self.server.log_in()?;
        let mut key_of = |own: &Selection| {
            let (Origin::Table(parts), mut key) = (&own.origin, Vec::new()) else {
                return Ok(Vec::new());
            };
            let (_, columns, _) = own.describe(&mut *reader)?;
            let table = reader.table(parts)?;
            reader.read(&reader.key_query(&table), None, &mut |batch| {
                let names =
                    batch.rows.columns().first().and_then(|names| names.as_string_opt::<i32>());
                key.extend(names.into_iter().flatten().flatten().map(String::from));
                Ok(())
            })?;
            // Which of two such columns gets the plain name is the schema's choice.
            let has_rival = |name: &String| {
                columns.iter().filter(|own| normalize(&own.name) == normalize(name)).count() > 1
            };
            if key.iter().any(has_rival) {
                key.clear();
            }
            Ok(key)
        };
        self.selections
            .iter()
            .map(|own| Ok((own.namespace.clone(), key_of(own).map_err(|error| own.blame(error))?)))
            .collect()
    }

    fn open(&self, visit: Visit) -> Result<Feed> {
        let mut reader = self.server.log_in()?;
        if self.snapshot {
            reader.begin_snapshot()?;
        }
        let session = Arc::new(Mutex::new(Some(reader)));
        let extract = |own: &Selection| {
            let (session, server, snapshot, selection) =
                (session.clone(), self.server.clone(), self.snapshot, own.clone());
            let read = move |from, mode: &WriteMode, outlet: &mut Outlet| {
                // A session that has failed is not used again.
                let mut slot = session.lock().unwrap_or_else(PoisonError::into_inner);
                let mut reader = match slot.take() {
                    Some(reader) => reader,
                    None if snapshot => {
                        return Err(selection.blame(Error::new(
                            ErrorKind::Retry,
                            "the snapshot ended with an earlier failure",
                        )));
                    }
                    None => server.log_in()?,
                };
                let done = match visit {
                    Visit::Peek => selection
                        .describe(&mut *reader)
                        .and_then(|(_, columns, _)| {
                            outlet(Portion::Batch(Batch::empty(columns)?.rows))
                        })
                        .map(|()| from),
                    _ => selection.read(&mut *reader, from, mode, outlet),
                };
                *slot = done.is_ok().then_some(reader);
                done.map_err(|error| selection.blame(error))
            };
            Extract {
                key: format!("{}://{}", self.scheme, own.namespace),
                namespace: own.namespace.clone(),
                is_uniform: true,
                read: Box::new(read),
            }
        };
        Ok(Feed::Extracts(self.selections.iter().map(extract).collect()))
    }
}
