//! Finds the staged rows that break a table's unique or foreign keys, with one query for each key.
//!
//! A row is identified by its *place*: its index in the load.

use skippr_error::{ErrorKind, Result};

use crate::write::{PLACE, STAGE, Writer};
use crate::{MappedColumn, Session, Table, list, quote};

/// Places are fetched as comma-separated text, this many to a result row.
const PLACES_PER_ROW: usize = 100_000;

pub struct UniqueKey {
    pub name: String,
    /// SQL over the table's columns.
    expressions: Vec<String>,
    /// SQL that picks the rows to which the key applies.
    condition: String,
    /// Text that the warehouse's error has, in lower case, when a row clashes on this key.
    pub sign: String,
}

pub struct ForeignKey {
    pub name: String,
    /// Quoted, as are the parent's columns.
    columns: Vec<String>,
    pub parent: Table,
    parent_columns: Vec<String>,
    /// Text that the warehouse's error has, in lower case, when a row has no parent.
    pub sign: String,
}

impl UniqueKey {
    /// Parses the rows of a catalog query. Each has the key's name, condition and sign, and one of
    /// its expressions, in order.
    pub fn all_of(rows: &[Vec<String>]) -> Vec<Self> {
        let key = |parts: &[Vec<String>]| {
            let [name, condition, sign] = parts[0].first_chunk()?.clone();
            Some(Self { name, expressions: nth_of_each(parts, 3)?, condition, sign })
        };
        rows.chunk_by(|a, b| a.first() == b.first()).filter_map(key).collect()
    }

    /// Whether it is on exactly these columns, in all rows.
    pub(crate) fn is_on(&self, names: &[String]) -> bool {
        self.condition == "TRUE"
            && self.expressions.len() == names.len()
            && self
                .expressions
                .iter()
                .all(|sql| names.iter().any(|name| sql.trim_matches('"') == name))
    }

    /// Whether one of its parts is a plain column, and none of these.
    pub(crate) fn has_column_beyond(&self, names: &[String]) -> bool {
        let mut columns = self.expressions.iter().filter(|sql| !sql.contains('('));
        columns
            .any(|sql| !names.iter().any(|name| sql.trim_matches('"').eq_ignore_ascii_case(name)))
    }

    /// `name` is in lower case.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.expressions
            .iter()
            .chain([&self.condition])
            .any(|sql| sql.to_lowercase().contains(name))
    }

    fn aliases(&self) -> Vec<String> {
        (0..self.expressions.len()).map(|at| format!("key_{at}")).collect()
    }

    /// The key's values in `rows`, under their aliases.
    fn select_from(&self, rows: &str, further_columns: &str) -> String {
        let key = list(self.expressions.iter().zip(self.aliases()), |(sql, alias)| {
            format!("{sql} AS {alias}")
        });
        format!("SELECT {key}{further_columns} FROM {rows} WHERE {}", self.condition)
    }
}

impl ForeignKey {
    /// Parses the rows of a catalog query. Each has the key's name, the parent's schema and name,
    /// the sign, and one column with the parent's column, in order.
    pub fn all_of(rows: &[Vec<String>]) -> Vec<Self> {
        let quoted = |parts: &[Vec<String>], at| {
            Some(nth_of_each(parts, at)?.iter().map(|name| quote(name)).collect())
        };
        let key = |parts: &[Vec<String>]| {
            let [name, schema, parent, sign] = parts[0].first_chunk()?.clone();
            let (columns, parent_columns) = (quoted(parts, 4)?, quoted(parts, 5)?);
            Some(Self {
                name,
                columns,
                parent: Table { schema, name: parent },
                parent_columns,
                sign,
            })
        };
        rows.chunk_by(|a, b| a.first() == b.first()).filter_map(key).collect()
    }

    pub(crate) fn refers_to(&self, table: &Table) -> bool {
        (&self.parent.schema, &self.parent.name) == (&table.schema, &table.name)
    }
}

pub(crate) struct Keys {
    pub unique: Vec<UniqueKey>,
    pub foreign: Vec<ForeignKey>,
    /// A query for the staged rows as the table would hold them: in its types, with its defaults.
    staged: String,
    /// The keys that no query can test, such as a key on a column that a sequence fills, or on a
    /// parent that this user may not read. Bisection finds the rows that break them.
    unsearchable: Vec<String>,
}

impl Keys {
    /// Must run outside a transaction, since it tries out queries that may fail.
    pub fn read(session: &mut dyn Session, writer: &Writer) -> Result<Self> {
        let (table, columns) = (&writer.plan.table, &writer.plan.columns);
        let values =
            list(columns, |column| format!("{} AS {}", column.converted(), column.quoted()));
        let mut keys = Self {
            unique: session.unique_keys(table)?,
            foreign: session.foreign_keys(table)?,
            staged: format!("SELECT {values}, {PLACE} FROM {STAGE}"),
            unsearchable: Vec::new(),
        };
        for default in session.defaults(table)? {
            let [name, value] = &default[..] else { continue };
            let filled =
                format!("SELECT *, {value} AS {} FROM ({}) AS given", quote(name), keys.staged);
            if columns.iter().all(|column| column.name != *name)
                && can_run(session, writer, &filled)?
            {
                keys.staged = filled;
            }
        }
        let unique = keys.unique.iter().map(|key| (key.name.clone(), keys.clashing(key, table)));
        let foreign = keys.foreign.iter().map(|key| (key.name.clone(), keys.orphaned(key, table)));
        for (name, query) in unique.chain(foreign).collect::<Vec<_>>() {
            if !can_run(session, writer, &query)? {
                keys.unsearchable.push(name);
            }
        }
        Ok(keys)
    }

    /// The rows whose key is already in the table.
    pub fn clashes(
        &self,
        key: &UniqueKey,
        session: &mut dyn Session,
        writer: &Writer,
    ) -> Result<Vec<usize>> {
        let rows = self.clashing(key, &writer.plan.table);
        self.numbers(Some(&key.name), session, writer, &rows, &format!("CAST({PLACE} AS text)"))
    }

    /// Each row that repeats the key of an earlier row in the load, paired with the first such row.
    pub fn repeats(
        &self,
        key: &UniqueKey,
        session: &mut dyn Session,
        writer: &Writer,
    ) -> Result<Vec<[usize; 2]>> {
        let (sent, parts) = (self.sent(key), key.aliases());
        let rows = format!(
            "SELECT * FROM (SELECT {PLACE}, min({PLACE}) OVER (PARTITION BY {}) AS earliest \
             FROM ({sent}) AS sent WHERE {}) AS ranked WHERE earliest < {PLACE}",
            parts.join(", "),
            all_given("sent", &parts)
        );
        let pair = format!("CAST({PLACE} AS text) || ',' || CAST(earliest AS text)");
        Ok(self.numbers(Some(&key.name), session, writer, &rows, &pair)?.as_chunks().0.to_vec())
    }

    /// The rows whose parent row is missing. If the table refers to itself, a parent in the load
    /// counts.
    pub fn orphans(
        &self,
        key: &ForeignKey,
        session: &mut dyn Session,
        writer: &Writer,
    ) -> Result<Vec<usize>> {
        let rows = self.orphaned(key, &writer.plan.table);
        self.numbers(Some(&key.name), session, writer, &rows, &format!("CAST({PLACE} AS text)"))
    }

    /// Pairs of rows of which the second cannot land without the first: a child and its parent in
    /// the same load, and the versions of one row, which a merge must apply in their order.
    pub fn dependencies(
        &self,
        session: &mut dyn Session,
        writer: &Writer,
    ) -> Result<Vec<[usize; 2]>> {
        let (table, staged, mut pairs) = (&writer.plan.table, &self.staged, Vec::new());
        let pair = format!("CAST(leader AS text) || ',' || CAST({PLACE} AS text)");
        for key in self.foreign.iter().filter(|key| key.refers_to(table)) {
            let same = equal("parent", "sent", &key.parent_columns, &key.columns);
            let rows = format!(
                "SELECT parent.{PLACE} AS leader, sent.{PLACE} FROM ({staged}) AS sent \
                 JOIN ({staged}) AS parent ON {same} \
                 WHERE NOT EXISTS (SELECT 1 FROM {} AS parent WHERE {same})",
                table.quoted()
            );
            pairs.extend(
                self.numbers(Some(&key.name), session, writer, &rows, &pair)?.as_chunks().0,
            );
        }
        if let Some((primary_key, _)) = writer.merging() {
            let key = list(writer.plan.named(primary_key), MappedColumn::converted);
            let rows = format!(
                "SELECT * FROM (SELECT {PLACE}, min({PLACE}) OVER (PARTITION BY {key}) AS leader \
                 FROM {STAGE}) AS ranked WHERE leader < {PLACE}"
            );
            for &[first, later] in self.numbers(None, session, writer, &rows, &pair)?.as_chunks().0
            {
                pairs.extend([[first, later], [later, first]]);
            }
        }
        Ok(pairs)
    }

    fn sent(&self, key: &UniqueKey) -> String {
        key.select_from(&format!("({}) AS staged", self.staged), &format!(", {PLACE}"))
    }

    fn clashing(&self, key: &UniqueKey, table: &Table) -> String {
        let (sent, stored) = (self.sent(key), key.select_from(&table.quoted(), ""));
        let same = equal("stored", "sent", &key.aliases(), &key.aliases());
        format!(
            "SELECT {PLACE} FROM ({sent}) AS sent WHERE EXISTS (SELECT 1 FROM ({stored}) AS stored WHERE {same})"
        )
    }

    fn orphaned(&self, key: &ForeignKey, table: &Table) -> String {
        let (staged, same) =
            (&self.staged, equal("parent", "sent", &key.parent_columns, &key.columns));
        let lacks =
            |rows: &str| format!("NOT EXISTS (SELECT 1 FROM {rows} AS parent WHERE {same})");
        let mut conditions = vec![all_given("sent", &key.columns), lacks(&key.parent.quoted())];
        if key.refers_to(table) {
            conditions.push(lacks(&format!("({staged})")));
        }
        format!("SELECT {PLACE} FROM ({staged}) AS sent WHERE {}", conditions.join(" AND "))
    }

    /// Evaluates `text` for each of `rows`, and parses the numbers in the results.
    fn numbers(
        &self,
        key: Option<&String>,
        session: &mut dyn Session,
        writer: &Writer,
        rows: &str,
        text: &str,
    ) -> Result<Vec<usize>> {
        if key.is_some_and(|key| self.unsearchable.contains(key)) {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT {} FROM ({rows}) AS found GROUP BY {PLACE} - {PLACE} % {PLACES_PER_ROW}",
            writer.warehouse.join_texts(text)
        );
        let has_savepoints = writer.warehouse.traits().has_savepoints;
        if has_savepoints {
            session.run("SAVEPOINT keys", &[])?;
        }
        let found = match session.run(&sql, &[]) {
            // The key's expression fails on some value. Bisection will find that row.
            Err(error) if has_savepoints && error.kind == ErrorKind::Data => {
                session.run("ROLLBACK TO keys", &[]).map(|_| Vec::new())?
            }
            found => found?,
        };
        let texts = found.iter().flatten().flat_map(|joined| joined.split(','));
        Ok(texts.filter_map(|number| number.parse().ok()).collect())
    }
}

/// Tries the query on a stand-in for the stage, without fetching a row.
fn can_run(session: &mut dyn Session, writer: &Writer, query: &str) -> Result<bool> {
    let nulls = list(&writer.plan.columns, |column| {
        format!("CAST(NULL AS {}) AS {}", column.ty, column.quoted())
    });
    match session
        .run(&format!("WITH {STAGE} AS (SELECT {nulls}, 0 AS {PLACE}) {query} LIMIT 0"), &[])
    {
        Err(error) if error.kind == ErrorKind::Retry => Err(error),
        tried => Ok(tried.is_ok()),
    }
}

fn nth_of_each(rows: &[Vec<String>], at: usize) -> Option<Vec<String>> {
    rows.iter().map(|row| row.get(at).cloned()).collect()
}

fn equal(left: &str, right: &str, lefts: &[String], rights: &[String]) -> String {
    let pairs = lefts.iter().zip(rights).map(|(a, b)| format!("{left}.{a} = {right}.{b}"));
    pairs.collect::<Vec<_>>().join(" AND ")
}

fn all_given(row: &str, columns: &[String]) -> String {
    let tests = columns.iter().map(|column| format!("{row}.{column} IS NOT NULL"));
    tests.collect::<Vec<_>>().join(" AND ")
}
