//! The tables and queries that a source reads, and the namespace of each.

use std::collections::BTreeMap;

use skippr_error::{Error, Result, suggest};

use crate::progress::{Progress, query_hash};
use crate::{Reading, statement};

#[derive(Clone)]
pub(crate) enum Relation {
    /// The parts of its name.
    Table(Vec<String>),
    Query(String),
}

#[derive(Clone)]
pub(crate) struct Selection {
    pub namespace: String,
    pub relation: Relation,
    pub cursor: Option<String>,
    pub lookback: Option<String>,
    /// Why this table can have no namespace, and so must not be read.
    pub clash: Option<Error>,
}

impl Selection {
    pub fn blame(&self, error: Error) -> Error {
        Error { what: format!("cannot read {}: {}", self.namespace, error.what), ..error }
    }
}

/// What the config asks for.
pub(crate) struct ConfiguredTables {
    tables: Vec<Vec<String>>,
    queries: BTreeMap<String, String>,
    cursor: Option<String>,
    cursors: BTreeMap<String, String>,
    lookback: Option<String>,
    place: String,
}

impl ConfiguredTables {
    pub fn new(reading: Reading, kind: statement::DatabaseKind, place: &str) -> Result<Self> {
        let screen = |(name, sql): (String, String)| {
            let place = format!("{place}: the query {name}");
            statement::screen(&sql, &place, kind, &mut Vec::new()).map(|(sql, _)| (name, sql))
        };
        let text = |value: serde_json::Value| value.as_str().map_or(value.to_string(), Into::into);
        let wanted = Self {
            tables: reading.tables.iter().map(|name| parts_of(name)).collect(),
            queries: reading.queries.into_iter().map(screen).collect::<Result<_>>()?,
            cursor: reading.cursor,
            cursors: reading.cursors,
            lookback: reading.lookback.map(text),
            place: place.into(),
        };
        let mut names: Vec<String> =
            wanted.tables.iter().map(|table| wanted.usual_name(table)).collect();
        names.extend(wanted.queries.keys().cloned());
        if let Some(at) = (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
            return Err(Error::config(format!("{place}: \"{}\" is named twice", names[at]))
                .fix("keep one, or rename the query"));
        }
        if names.is_empty() {
            return Err(Error::config(format!("{place}: there is nothing to read"))
                .fix("add `tables` or `queries`"));
        }
        // Whether a table goes by its short or its qualified name depends on the state.
        let either = wanted.tables.iter().flat_map(|table| [short_name(table), table.join(".")]);
        wanted.check_cursors(names.into_iter().chain(either).collect()).map(|()| wanted)
    }

    /// Gives each table the namespace that it has been read into so far, if any, so that adding or
    /// removing a table renames no other. `saved` finds a namespace's checkpoint.
    pub fn selections(&self, saved: impl Fn(&str) -> Option<Progress>) -> Vec<Selection> {
        let kept_name = |table: &Vec<String>| {
            let mut names = vec![self.usual_name(table), short_name(table), table.join(".")];
            names.dedup();
            names.into_iter().find(|name| saved(name).is_some_and(|saved| is_of(&saved, table)))
        };
        let kept: Vec<_> = self.tables.iter().map(kept_name).collect();
        let mut selections: Vec<Selection> = Vec::new();
        for (at, table) in self.tables.iter().enumerate() {
            let (short, name) = (short_name(table), kept[at].clone());
            let namespace = name.clone().unwrap_or_else(|| self.usual_name(table));
            let is_taken = self.queries.contains_key(&namespace)
                || selections.iter().any(|earlier| earlier.namespace == namespace)
                || (name.is_none() && kept.contains(&Some(namespace.clone())));
            // The rows under the short name may be this table's, and would land a second time.
            let is_unsure = name.is_none()
                && namespace != short
                && saved(&namespace).is_none()
                && !kept.contains(&Some(short.clone()))
                && self.tables.iter().all(|other| *other != [short.clone()])
                && saved(&short).is_some_and(|saved| lacks_schema(&saved, &short));
            let mut selection = self.selection(namespace, Relation::Table(table.clone()));
            if is_taken {
                let problem =
                    format!("another table or query has the namespace of {}", table.join("."));
                let fix = "write the new table with its schema, or give the query another name";
                selection.clash = Some(Error::config(problem).fix(fix));
            } else if is_unsure {
                let problem =
                    format!("it is not known which table the namespace {short} has been read from");
                let fix = "sync once with only the earlier table of that name in `tables`, and then add the other";
                selection.clash = Some(Error::config(problem).fix(fix));
            }
            selections.push(selection);
        }
        let query = |(name, sql): (&String, &String)| {
            self.selection(name.clone(), Relation::Query(sql.clone()))
        };
        selections.extend(self.queries.iter().map(query));
        selections
    }

    /// Fails if `cursors` has a key that is not in `names`.
    pub fn check_cursors(&self, names: Vec<String>) -> Result<()> {
        let is_table = |name: &String| self.tables.iter().any(|table| table.join(".") == *name);
        let unknown = self.cursors.keys().find(|name| !names.contains(name) && !is_table(name));
        unknown.map_or(Ok(()), |unknown| {
            let problem =
                format!("{}: `cursors` names \"{unknown}\", which is not read", self.place);
            Err(Error::config(problem).fix(suggest(unknown, &names)))
        })
    }

    /// The table's name without its schema, unless two tables would then clash.
    fn usual_name(&self, table: &[String]) -> String {
        let short = short_name(table);
        let is_namesake =
            |other: &&Vec<String>| short_name(other).to_lowercase() == short.to_lowercase();
        if self.tables.iter().filter(is_namesake).count() == 1 { short } else { table.join(".") }
    }

    fn selection(&self, namespace: String, relation: Relation) -> Selection {
        let by_table = match &relation {
            Relation::Table(parts) => self.cursors.get(&parts.join(".")),
            Relation::Query(_) => None,
        };
        let cursor = self.cursors.get(&namespace).or(by_table).or(self.cursor.as_ref());
        let cursor = cursor.filter(|name| !name.is_empty()).cloned();
        Selection { namespace, relation, cursor, lookback: self.lookback.clone(), clash: None }
    }
}

fn short_name(table: &[String]) -> String {
    table.last().cloned().unwrap_or_default()
}

/// Whether a checkpoint was made by reading this table. Older ones have only a hash of their SQL.
fn is_of(saved: &Progress, table: &[String]) -> bool {
    let spelled = |open: &str, close: &str| {
        let quote =
            |part: &String| format!("{open}{}{close}", part.replace(close, &close.repeat(2)));
        table.iter().map(quote).collect::<Vec<_>>().join(".")
    };
    let spellings = [spelled("\"", "\""), spelled("\"", "\"").to_lowercase(), spelled("[", "]")];
    let resolved = saved.origin.as_ref().and_then(|origin| origin.table.as_ref());
    resolved.is_some_and(|name| *name == table.join(".") || *name == table.join(".").to_lowercase())
        || spellings
            .iter()
            .any(|name| saved.query == Some(query_hash(&format!("SELECT * FROM {name}"))))
}

/// Whether a checkpoint may be that of a table called `short` in any schema.
fn lacks_schema(saved: &Progress, short: &str) -> bool {
    let resolved = saved.origin.as_ref().and_then(|origin| origin.table.as_ref());
    resolved.is_none() && (saved.query.is_none() || is_of(saved, &[short.into()]))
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
            (Some(closing), _) if closing == letter && letters.next_if_eq(&closing).is_none() => {
                closer = None
            }
            _ => part.push(letter),
        }
    }
    parts.push(part);
    parts
}
