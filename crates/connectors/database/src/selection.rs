//! The tables and queries that a source reads, and the namespace of each.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;
use skippr_error::{Error, Result, suggest};

use crate::listing::ListedTable;
use crate::patterns::TablePattern;
use crate::provenance::Provenances;
use crate::{Reading, statement};

/// In a map of `lookback`, the key for all namespaces that have no entry.
const ALL_OTHERS: &str = "*";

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
    /// A pattern has found it. Its name is then its schema and its own, as the server spells them.
    pub is_matched: bool,
    pub cursor: Option<String>,
    /// If the table has no column of that name, it has no cursor.
    pub is_cursor_optional: bool,
    pub lookback: Option<String>,
    /// Why this table must not be read, such as that it can have no namespace.
    pub clash: Option<Error>,
}

impl Selection {
    pub fn blame(&self, error: Error) -> Error {
        Error { what: format!("cannot read {}: {}", self.namespace, error.what), ..error }
    }
}

/// What the config asks for.
pub(crate) struct ConfiguredTables {
    pub tables: Vec<Vec<String>>,
    pub patterns: Vec<TablePattern>,
    pub exclusions: Vec<TablePattern>,
    qualifies_names: bool,
    queries: BTreeMap<String, String>,
    cursor: Option<String>,
    cursors: BTreeMap<String, String>,
    lookbacks: BTreeMap<String, String>,
    place: String,
}

impl ConfiguredTables {
    pub fn new(reading: Reading, kind: statement::DatabaseKind, place: &str) -> Result<Self> {
        let screen = |(name, sql): (String, String)| {
            let place = format!("{place}: the query {name}");
            statement::screen(&sql, &place, kind, &mut Vec::new()).map(|(sql, _)| (name, sql))
        };
        let text = |value: Value| value.as_str().map_or(value.to_string(), Into::into);
        let parse = |names: &[String]| -> Vec<_> {
            names.iter().map(|name| TablePattern::parse(name)).collect()
        };
        let mut patterns = parse(&reading.tables);
        let tables = patterns.iter().filter_map(TablePattern::as_name).collect();
        patterns.retain(|pattern| pattern.as_name().is_none());
        let wanted = Self {
            tables,
            patterns,
            exclusions: parse(&reading.exclude_tables),
            qualifies_names: reading.qualify_names.unwrap_or(false),
            queries: reading.queries.into_iter().map(screen).collect::<Result<_>>()?,
            cursor: reading.cursor,
            cursors: reading.cursors,
            lookbacks: match reading.lookback {
                Some(Value::Object(each)) => {
                    each.into_iter().map(|(name, value)| (name, text(value))).collect()
                }
                all => all.map(|value| (ALL_OTHERS.into(), text(value))).into_iter().collect(),
            },
            place: place.into(),
        };
        wanted.check().map(|()| wanted)
    }

    fn check(&self) -> Result<()> {
        let refuse = |problem: &str, fix: &str| {
            Err(Error::config(format!("{}: {problem}", self.place)).fix(fix))
        };
        let mut names: Vec<String> =
            self.tables.iter().map(|table| self.usual_name(table)).collect();
        names.extend(self.queries.keys().cloned());
        if let Some(at) = (0..names.len()).find(|&at| names[..at].contains(&names[at])) {
            let problem = format!("\"{}\" is named twice", names[at]);
            return refuse(&problem, "keep one, or rename the query");
        }
        let mut patterns = self.patterns.iter().chain(&self.exclusions);
        if let Some(pattern) = patterns.find(|pattern| pattern.has_database()) {
            let problem = format!("\"{}\" cannot match tables of another database", pattern.text);
            return refuse(&problem, "write SCHEMA.TABLE, and give that database its own source");
        }
        if !self.patterns.is_empty() {
            return Ok(());
        }
        if names.is_empty() {
            return refuse("there is nothing to read", "add `tables` or `queries`");
        }
        if !self.exclusions.is_empty() {
            let problem =
                "`exclude_tables` leaves out what a pattern matches, and `tables` has none";
            return refuse(problem, "take it out, or write a pattern such as public.* in `tables`");
        }
        // Whether a table goes by its short or its qualified name depends on the state.
        let either = self.tables.iter().flat_map(|table| [short_name(table), table.join(".")]);
        self.check_settings(&names.into_iter().chain(either).collect::<Vec<_>>(), &[])
    }

    /// Gives each table the namespace that it has been read into so far, if any, so that adding or
    /// removing a table renames no other.
    pub fn selections(&self, saved: &Provenances, matched: Vec<ListedTable>) -> Vec<Selection> {
        let kept_name = |table: &Vec<String>| {
            let names = [self.usual_name(table), short_name(table), table.join(".")];
            names.into_iter().find(|name| saved.get(name).is_some_and(|saved| saved.is_of(table)))
        };
        let kept: Vec<_> = self.tables.iter().map(kept_name).collect();
        let kept_by_matched = self.kept_by_matched(saved, &matched, &kept);
        let mut selections: Vec<Selection> = Vec::new();
        for (at, table) in self.tables.iter().enumerate() {
            let (short, name) = (short_name(table), kept[at].clone());
            let is_held = |namespace: &String| kept_by_matched.contains(&Some(namespace.clone()));
            let namespace = name.clone().unwrap_or_else(|| match self.usual_name(table) {
                usual if is_held(&usual) => table.join("."),
                usual => usual,
            });
            let is_taken = self.queries.contains_key(&namespace)
                || is_held(&namespace)
                || selections.iter().any(|earlier| earlier.namespace == namespace)
                || (name.is_none() && kept.contains(&Some(namespace.clone())));
            // The rows under the short name may be this table's, and would land a second time.
            let is_unsure = name.is_none()
                && namespace != short
                && !saved.contains_key(&namespace)
                && !kept.contains(&Some(short.clone()))
                && self.tables.iter().all(|other| *other != [short.clone()])
                && saved.get(&short).is_some_and(|saved| saved.lacks_schema(&short));
            let clash = clash(table, is_taken, is_unsure);
            let relation = Relation::Table(table.clone());
            selections.push(Selection { clash, ..self.selection(namespace, relation, false) });
        }
        let named: HashSet<String> = (selections.iter().map(|named| &named.namespace))
            .chain(self.queries.keys())
            .map(|namespace| namespace.to_lowercase())
            .collect();
        selections.extend(self.name_matched(saved, matched, kept_by_matched, &named));
        let query = |(name, sql): (&String, &String)| {
            self.selection(name.clone(), Relation::Query(sql.clone()), false)
        };
        selections.extend(self.queries.iter().map(query));
        selections
    }

    /// For each matched table, the namespace that it has been read into, unless a named table has that.
    fn kept_by_matched(
        &self,
        saved: &Provenances,
        matched: &[ListedTable],
        kept_by_named: &[Option<String>],
    ) -> Vec<Option<String>> {
        let by_table: HashMap<&str, &String> = (saved.iter())
            .filter_map(|(namespace, saved)| Some((saved.table()?, namespace)))
            .collect();
        let kept = |table: &ListedTable| {
            let (qualified, parts) =
                (table.qualified(), [table.schema.clone(), table.name.clone()]);
            let is_its_own = |namespace: &&String| {
                !kept_by_named.iter().flatten().any(|kept| kept == *namespace)
                    && saved.get(*namespace).is_some_and(|saved| match saved.table() {
                        Some(read) => read == qualified,
                        None => saved.is_of(&parts),
                    })
            };
            let any = by_table.get(&*qualified).copied();
            [&table.name, &qualified].into_iter().chain(any).find(is_its_own).cloned()
        };
        matched.iter().map(kept).collect()
    }

    /// A new table gets its short name only if nothing else has that, has had it, or could want it.
    /// `named` has the namespaces of the named tables and the queries, in lower case.
    fn name_matched(
        &self,
        saved: &Provenances,
        matched: Vec<ListedTable>,
        kept: Vec<Option<String>>,
        named: &HashSet<String>,
    ) -> Vec<Selection> {
        let mut namesakes: HashMap<String, usize> = HashMap::new();
        let may_be_short = |table: &ListedTable| table.needs_no_schema || !self.qualifies_names;
        for table in matched.iter().filter(|table| may_be_short(table)) {
            *namesakes.entry(table.name.to_lowercase()).or_default() += 1;
        }
        let select = |(table, kept): (ListedTable, Option<String>)| {
            let (qualified, lowered) = (table.qualified(), table.name.to_lowercase());
            let is_unique =
                may_be_short(&table) && namesakes[&lowered] == 1 && !named.contains(&lowered);
            let earlier = saved.get(&table.name);
            let may_be_its_own = earlier.is_some_and(|saved| saved.lacks_schema(&table.name));
            let is_unsure =
                kept.is_none() && may_be_its_own && !is_unique && !named.contains(&lowered);
            let namespace = kept.unwrap_or_else(|| {
                let is_free = is_unique && (earlier.is_none() || may_be_its_own);
                if is_free { table.name.clone() } else { qualified }
            });
            let parts = vec![table.schema, table.name];
            let clash = clash(&parts, self.queries.contains_key(&namespace), is_unsure);
            Selection { clash, ..self.selection(namespace, Relation::Table(parts), true) }
        };
        matched.into_iter().zip(kept).map(select).collect()
    }

    /// Fails if `cursors` or `lookback` has a key that is none of these namespaces and tables.
    pub fn check_names(&self, selections: &[Selection]) -> Result<()> {
        let table = |selection: &Selection| match &selection.relation {
            Relation::Table(parts) => Some(parts.join(".")),
            Relation::Query(_) => None,
        };
        let namespaces: Vec<_> = selections.iter().map(|each| each.namespace.clone()).collect();
        self.check_settings(&namespaces, &selections.iter().filter_map(table).collect::<Vec<_>>())
    }

    fn check_settings(&self, namespaces: &[String], tables: &[String]) -> Result<()> {
        let cursors = self.cursors.keys().map(|name| ("cursors", name));
        let lookbacks = self.lookbacks.keys().filter(|name| *name != ALL_OTHERS);
        let unknown = cursors
            .chain(lookbacks.map(|name| ("lookback", name)))
            .find(|(_, name)| !namespaces.contains(name) && !tables.contains(name));
        unknown.map_or(Ok(()), |(key, name)| {
            let problem = format!("{}: `{key}` names \"{name}\", which is not read", self.place);
            Err(Error::config(problem).fix(suggest(name, namespaces)))
        })
    }

    /// The table's name without its schema, unless two named tables would then clash.
    fn usual_name(&self, table: &[String]) -> String {
        let short = short_name(table);
        let is_namesake =
            |other: &&Vec<String>| short_name(other).to_lowercase() == short.to_lowercase();
        if self.tables.iter().filter(is_namesake).count() == 1 { short } else { table.join(".") }
    }

    fn selection(&self, namespace: String, relation: Relation, is_matched: bool) -> Selection {
        let entry = |entries: &BTreeMap<String, String>| {
            let by_table = || match &relation {
                Relation::Table(parts) => entries.get(&parts.join(".")),
                Relation::Query(_) => None,
            };
            entries.get(&namespace).or_else(by_table).cloned()
        };
        let (cursor, lookback) = (entry(&self.cursors), entry(&self.lookbacks));
        Selection {
            is_cursor_optional: is_matched && cursor.is_none(),
            cursor: cursor.or(self.cursor.clone()).filter(|name| !name.is_empty()),
            lookback: lookback.or(self.lookbacks.get(ALL_OTHERS).cloned()),
            namespace,
            relation,
            is_matched,
            clash: None,
        }
    }
}

fn short_name(table: &[String]) -> String {
    table.last().cloned().unwrap_or_default()
}

fn clash(table: &[String], is_taken: bool, is_unsure: bool) -> Option<Error> {
    if is_taken {
        let problem = format!("another table or query has the namespace of {}", table.join("."));
        let fix = "write the new table with its schema, or give the query another name";
        return Some(Error::config(problem).fix(fix));
    }
    is_unsure.then(|| {
        let short = short_name(table);
        Error::config(format!("it is not known which table the namespace {short} has been read from"))
            .fix("sync once with only the earlier table of that name in `tables`, and then add the other")
    })
}
