//! Reads queries. Outside a snapshot, each is a read-only transaction of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use mysql::consts::ColumnType;
use mysql::prelude::Queryable;
use mysql::{Conn, Statement};
use skippr_database::capture::TableDefinition;
use skippr_database::{Activity, Batch, Builder, Column, Identity, ReadTarget, Reader, Server};
use skippr_error::{Error, Result};
use skippr_schema::Type;
use skippr_schema::calendar::Moment;

use crate::catalog::Name;
use crate::connection::{Answer, Connection, literal, quote, quote_table};
use crate::errors::{TABLE_HAS_CHANGED, code};
use crate::results;
use crate::server::MysqlServer;

impl Server for MysqlServer {
    fn describe(&self) -> String {
        format!("{}/{}", self.errors.server(), self.database().unwrap_or_default())
    }

    fn log_in(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(Session::new(Connection::open(self)?)))
    }
}

pub(crate) struct Session {
    pub connection: Connection,
    /// By what [`Reader::table`] has given.
    pub tables: BTreeMap<String, KnownTable>,
    /// What [`Reader::describe`] has said of each query.
    promised: BTreeMap<String, Vec<Column>>,
    /// Whether its snapshot is one that change capture has asked for.
    is_for_capture: bool,
}

pub(crate) struct KnownTable {
    pub name: Name,
    /// All its columns, if `*` may leave some out.
    select_list: Option<String>,
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            tables: BTreeMap::new(),
            promised: BTreeMap::new(),
            is_for_capture: false,
        }
    }

    pub fn for_capture(connection: Connection, tables: &[&TableDefinition]) -> Self {
        let known = |table: &&TableDefinition| {
            let list: Vec<_> = table.columns.iter().map(|column| quote(&column.name)).collect();
            let (name, select_list) = (table.name.clone(), Some(list.join(", ")));
            (quote_table(&name), KnownTable { name, select_list })
        };
        Self {
            tables: tables.iter().map(known).collect(),
            is_for_capture: true,
            ..Self::new(connection)
        }
    }

    /// Spells out the `*` of a query on a whole table that has invisible columns. They hold data,
    /// and one may be the primary key that the server has generated.
    fn with_invisible_columns(&self, sql: &str) -> String {
        let spelled = sql.strip_prefix("SELECT * FROM ").and_then(|from| {
            let is_meant = |table: &String| {
                from.strip_prefix(table).is_some_and(|rest| !rest.starts_with('`'))
            };
            let (_, table) = self.tables.iter().find(|(table, _)| is_meant(table))?;
            Some(format!("SELECT {} FROM {from}", table.select_list.as_ref()?))
        });
        spelled.unwrap_or_else(|| sql.into())
    }

    /// Prepares `sql` for `work`, as [`Connection::stream`] runs it.
    fn prepared<T: Send>(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        work: impl FnOnce(&mut Conn, &Statement, &dyn Fn(Result<T>) -> bool) -> Answer<()> + Send,
        take: &mut dyn FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let sql = self.with_invisible_columns(sql);
        let work = |conn: &mut Conn, send: &dyn Fn(Result<T>) -> bool| {
            let statement = conn.prep(sql)?;
            if statement.num_columns() == 0 || statement.num_params() > 0 {
                let problem = Error::config("the query has no columns, or has a parameter");
                send(Err(problem.fix("write one SELECT")));
                return Ok(());
            }
            let outcome = work(conn, &statement, send);
            outcome.and(conn.close(statement))
        };
        let answer = self.connection.stream(timeout, work, &mut |item| take(item?))?;
        answer.map_err(|error| match code(&error) {
            // The table has been emptied or rebuilt since the snapshot, and a new one will do.
            Some(TABLE_HAS_CHANGED) if self.is_for_capture => Error::conflict(),
            _ => self.connection.explain(&error),
        })
    }
}

fn fetch(
    conn: &mut Conn,
    statement: &Statement,
    promised: &[Column],
    send: &dyn Fn(Result<Batch>) -> bool,
) -> Answer<()> {
    let rows = conn.exec_iter(statement, ())?;
    let described = rows.columns();
    let column = |metadata| results::as_promised(results::column(metadata), promised);
    let columns: Vec<Column> = described.as_ref().iter().map(column).collect();
    let is_bit = |column: &mysql::Column| column.column_type() == ColumnType::MYSQL_TYPE_BIT;
    let are_bits: Vec<bool> = described.as_ref().iter().map(is_bit).collect();
    let mut builder = Builder::new(columns.clone());
    for row in rows {
        let targets = columns.iter().zip(&are_bits).zip(&mut builder.values);
        for (value, ((column, &is_bit), values)) in row?.unwrap().into_iter().zip(targets) {
            results::push(
                if is_bit { results::bits_as_number(value) } else { value },
                column,
                values,
            );
        }
        if builder.end_row() && !send(builder.finish()) {
            return Ok(());
        }
    }
    send(builder.finish());
    Ok(())
}

impl Reader for Session {
    fn begin_snapshot(&mut self) -> Result<()> {
        self.connection.run("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    }

    fn is_usable(&self) -> bool {
        self.connection.is_open()
    }

    fn describe(&mut self, sql: &str, timeout: Option<Duration>) -> Result<Vec<Column>> {
        let mut found = Vec::new();
        let work = |_: &mut Conn, statement: &Statement, send: &dyn Fn(_) -> bool| {
            send(Ok(statement.columns().iter().map(results::column).collect()));
            Ok(())
        };
        self.prepared(sql, timeout, work, &mut |columns| {
            found = columns;
            Ok(())
        })?;
        self.promised.insert(sql.into(), found.clone());
        Ok(found)
    }

    fn read(
        &mut self,
        sql: &str,
        timeout: Option<Duration>,
        take: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let within = self.promised.iter().filter(|(query, _)| sql.contains(*query));
        let promised = within.max_by_key(|(query, _)| query.len()).map(|(_, columns)| columns);
        let promised = promised.cloned().unwrap_or_default();
        self.prepared(
            sql,
            timeout,
            |conn, statement, send| fetch(conn, statement, &promised, send),
            take,
        )
    }

    fn quote(&self, name: &str) -> String {
        quote(name)
    }

    fn table(&mut self, parts: &[String]) -> Result<String> {
        let name = self.connection.server.qualify(parts)?;
        let columns = self.connection.rows(&format!(
            "SELECT COLUMN_NAME, EXTRA FROM information_schema.COLUMNS WHERE {} ORDER BY ORDINAL_POSITION",
            is_table(&name)
        ))?;
        let list: Vec<String> = columns.iter().map(|[column, _]| quote(column)).collect();
        let has_invisible = columns.iter().any(|[_, extra]| extra.contains("INVISIBLE"));
        let (table, select_list) = (quote_table(&name), has_invisible.then(|| list.join(", ")));
        self.tables.insert(table.clone(), KnownTable { name, select_list });
        Ok(table)
    }

    fn key_query(&self, table: &str) -> String {
        format!(
            "SELECT COLUMN_NAME FROM information_schema.STATISTICS WHERE {} AND INDEX_NAME = 'PRIMARY' \
             ORDER BY SEQ_IN_INDEX",
            self.tables.get(table).map_or("FALSE".into(), |table| is_table(&table.name))
        )
    }

    fn first_rows(&self, count: usize, from: &str) -> String {
        format!("SELECT * FROM {from} LIMIT {count}")
    }

    fn identify(&mut self, subject: &ReadTarget) -> Result<Identity> {
        self.ask_identity(subject)
    }

    fn activity(&mut self, subject: &ReadTarget) -> Result<Activity> {
        self.ask_activity(subject)
    }

    fn tables_query(&self) -> String {
        "SELECT TABLE_SCHEMA, TABLE_NAME, IF(BINARY TABLE_SCHEMA = DATABASE(), 'yes', 'no') \
         FROM information_schema.TABLES WHERE TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED') \
         AND TABLE_SCHEMA NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')"
            .into()
    }

    fn as_text(&self, number: &str) -> String {
        format!("CAST({number} AS char(40))")
    }

    /// Older schemas have the zero date where others have a null.
    fn has_no_value(&self, cursor: &str, is_time: bool) -> String {
        format!("{cursor} IS NULL{}", if is_time { format!(" OR {cursor} = 0") } else { "".into() })
    }

    /// The session is in UTC, and the server takes no `Z`.
    fn time_literal(&self, moment: Moment) -> String {
        let mut text = Vec::new();
        moment.write(&mut text);
        literal(&String::from_utf8_lossy(&text).replace('T', " ").replace('Z', ""))
    }

    /// MariaDB sorts a UUID by its last part first.
    fn orders_bytewise(&self, ty: &Type) -> bool {
        *ty == Type::Binary
    }

    fn row_after(&self, skipped: u64) -> String {
        format!("LIMIT 1 OFFSET {skipped}")
    }
}

/// A condition for a view of `information_schema`.
pub(crate) fn is_table([schema, name]: &Name) -> String {
    format!("TABLE_SCHEMA = {} AND TABLE_NAME = {}", literal(schema), literal(name))
}
