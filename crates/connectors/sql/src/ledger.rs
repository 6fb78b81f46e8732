//! The ledger, `_skippr_loads`: the last load that each table has taken. Its columns are a stored
//! format.
//!
//! It is written in the transaction that writes the rows, so the two never disagree.

use skippr_connector::{History, Load, LoadId, Loader, ONE_OFF_LABEL};
use skippr_error::{Error, ErrorKind, Result};

use crate::{DialectCapabilities, Session, Table, Warehouse, list, quote};

const NAME: &str = "_skippr_loads";
const VERSION: u32 = 1;
/// The columns for the load's token and the pipeline's origin. They are added to an older ledger.
const SIGNATURE: [&str; 2] = ["load_token", "origin"];
/// The column for what [`ownership`](crate::ownership) notes. It is added in the same way.
const USER_COLUMNS: &str = "user_columns";
/// Snowflake's `CURRENT_TIMESTAMP` has another type than the column, and needs an explicit cast.
const NOW: &str = "CAST(CURRENT_TIMESTAMP AS timestamptz)";

pub(crate) struct Ledger {
    pub table: Table,
    has_signatures: bool,
    has_user_columns: bool,
}

/// The last load that one state has made into one table.
pub(crate) struct Entry {
    pub loader: Loader,
    namespace: String,
    /// `None` if a newer release wrote the entry.
    last_load: Option<u64>,
    pub token: Option<String>,
    pub origin: Option<String>,
    pub user_columns: Option<String>,
}

impl Entry {
    pub fn is_in_series_with(&self, id: &LoadId) -> bool {
        id.is_in_series_with(&self.loader.pipeline, &self.loader.state)
    }

    pub fn is_one_off(&self) -> bool {
        self.loader.pipeline == ONE_OFF_LABEL
    }

    /// Whether the entry belongs to this pipeline, under its present state or one that was reset or
    /// lost. The rows of a one-off load are any pipeline's to change.
    pub fn is_of_pipeline(&self, history: &History) -> bool {
        let Loader { pipeline, state } = &self.loader;
        *state == history.last.state
            || self.is_one_off()
            || history.former_states.contains(state)
            || (*pipeline == history.last.pipeline
                && self.origin.as_ref().is_none_or(|origin| *origin == history.origin))
    }
}

/// A total that changes whenever the table takes a load, from any pipeline.
pub(crate) fn count_loads(entries: &[Entry]) -> u64 {
    entries.iter().filter_map(|entry| entry.last_load).fold(0, u64::saturating_add)
}

/// Finds the entry in the same series as `id`, and the number of its last load. The number is 0 if
/// nothing has been loaded yet.
pub(crate) fn position<'e>(
    entries: &'e [Entry],
    id: &LoadId,
    table: &Table,
) -> Result<(u64, Option<&'e Entry>)> {
    let Some(entry) = entries.iter().find(|entry| entry.is_in_series_with(id)) else {
        return Ok((0, None));
    };
    if entry.namespace != id.namespace {
        return Err(Error::config(format!(
            "the namespaces \"{}\" and \"{}\" would share the table {table}",
            entry.namespace, id.namespace
        ))
        .fix(format!("give one its own, as in `namespaces: {{{}: {{table: …}}}}`", id.namespace)));
    }
    let last_load = entry.last_load.ok_or_else(|| {
        Error::state(format!("{}.{NAME} was written by a newer skipprd", table.schema))
            .fix("upgrade skipprd; nothing was changed")
    })?;
    Ok((last_load, Some(entry)))
}

impl Ledger {
    fn table_in(warehouse: &dyn Warehouse) -> Table {
        Table { schema: warehouse.schema().into(), name: warehouse.identifier(NAME) }
    }

    /// `None` if the ledger does not exist yet.
    pub fn open(session: &mut dyn Session, warehouse: &dyn Warehouse) -> Result<Option<Self>> {
        Self::open_at(session, Self::table_in(warehouse))
    }

    /// The entries for a table of any schema. Must run in a transaction. There are none if this
    /// user may not read that schema's ledger.
    pub fn entries_anywhere(
        &self,
        session: &mut dyn Session,
        table: &Table,
        traits: &DialectCapabilities,
    ) -> Result<Vec<Entry>> {
        if table.schema == self.table.schema {
            return self.entries(session, table);
        }
        // A failed query would end the transaction. DuckDB, which has no savepoints, has no foreign
        // key across schemas either.
        if !traits.has_savepoints {
            return Ok(Vec::new());
        }
        session.run("SAVEPOINT ledger", &[])?;
        let theirs = Table { schema: table.schema.clone(), name: self.table.name.clone() };
        match Self::open_at(session, theirs).and_then(|ledger| {
            ledger.map_or(Ok(Vec::new()), |ledger| ledger.entries(session, table))
        }) {
            Err(error) if error.kind == ErrorKind::Config => {
                session.run("ROLLBACK TO ledger", &[]).map(|_| Vec::new())
            }
            entries => entries,
        }
    }

    fn open_at(session: &mut dyn Session, table: Table) -> Result<Option<Self>> {
        Ok(session.columns(&table)?.map(|columns| {
            let has =
                |name: &&str| columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
            Self {
                has_signatures: SIGNATURE.iter().all(has),
                has_user_columns: has(&USER_COLUMNS),
                table,
            }
        }))
    }

    /// Creates the ledger if it is missing. An existing ledger needs no privilege to create.
    pub fn open_to_write(session: &mut dyn Session, warehouse: &dyn Warehouse) -> Result<Self> {
        match Self::open(session, warehouse)? {
            Some(ledger) => ledger.upgraded(session),
            None => Self::create(session, Self::table_in(warehouse), &warehouse.traits()),
        }
    }

    fn create(
        session: &mut dyn Session,
        table: Table,
        traits: &DialectCapabilities,
    ) -> Result<Self> {
        if traits.has_transactional_ddl {
            session.begin(&table.quoted())?;
        }
        if !session.has_schema(&table.schema)? {
            session.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", quote(&table.schema)), &[])?;
        }
        let columns = "pipeline text NOT NULL, state_id text NOT NULL, namespace text NOT NULL, \
                       table_name text NOT NULL, last_load bigint NOT NULL, format_version integer NOT NULL, \
                       loaded_at timestamptz NOT NULL, load_token text, origin text, user_columns text, \
                       PRIMARY KEY (pipeline, state_id, namespace)";
        session.run(&format!("CREATE TABLE IF NOT EXISTS {} ({columns})", table.quoted()), &[])?;
        session.run("COMMIT", &[]).map(|_| Self {
            table,
            has_signatures: true,
            has_user_columns: true,
        })
    }

    /// Adds the columns that an older ledger lacks. A user who does not own the ledger cannot,
    /// and goes without them until the owner has synced.
    pub fn upgraded(self, session: &mut dyn Session) -> Result<Self> {
        let signature = SIGNATURE.into_iter().filter(|_| !self.has_signatures);
        for column in signature.chain((!self.has_user_columns).then_some(USER_COLUMNS)) {
            let add = format!(
                "ALTER TABLE {} ADD COLUMN IF NOT EXISTS {column} text",
                self.table.quoted()
            );
            match session.run(&add, &[]) {
                Err(error) if error.kind == ErrorKind::Config => return Ok(self),
                added => added?,
            };
        }
        Ok(Self { has_signatures: true, has_user_columns: true, ..self })
    }

    /// The entries of every pipeline and state that has loaded `table`.
    pub fn entries(&self, session: &mut dyn Session, table: &Table) -> Result<Vec<Entry>> {
        let signature = SIGNATURE.map(|column| (column, self.has_signatures));
        let later = signature.into_iter().chain([(USER_COLUMNS, self.has_user_columns)]);
        let later = list(later, |(column, is_there)| match is_there {
            true => format!("COALESCE({column}, '') AS {column}"),
            false => format!("'' AS {column}"),
        });
        let sql = format!(
            "SELECT pipeline, state_id, namespace, CAST(last_load AS text), \
             CAST(format_version AS text), {later} FROM {} WHERE table_name = $1",
            self.table.quoted()
        );
        let entry = |row: Vec<String>| {
            let [pipeline, state, namespace, last, version, token, origin, user_columns] =
                row.try_into().ok()?;
            let is_known = version.parse().is_ok_and(|number: u32| number <= VERSION);
            let given = |text: String| (!text.is_empty()).then_some(text);
            Some(Entry {
                loader: Loader { pipeline, state },
                namespace,
                last_load: last.parse().ok().filter(|_| is_known),
                token: given(token),
                origin: given(origin),
                user_columns: given(user_columns),
            })
        };
        Ok(session.run(&sql, &[&table.name])?.into_iter().filter_map(entry).collect())
    }

    /// Whether the entry lacks the pipeline's present name or origin.
    pub fn is_unsigned(&self, entry: &Entry, history: &History) -> bool {
        entry.loader.pipeline != history.last.pipeline
            || (!history.origin.is_empty() && entry.origin.as_ref() != Some(&history.origin))
    }

    pub fn sign(&self, session: &mut dyn Session, entry: &Entry, history: &History) -> Result<()> {
        let mut texts = [&entry.key()[..], &[&history.last.pipeline]].concat();
        let mut changes = "pipeline = $4".to_owned();
        if self.has_signatures {
            changes += ", origin = $5";
            texts.push(&history.origin);
        }
        let sql = format!("UPDATE {} SET {changes} WHERE {KEY}", self.table.quoted());
        session.run(&sql, &texts).map(drop)
    }

    /// Records the load. Returns false if another writer has committed a load of this number
    /// meanwhile. The check relies on no unique key, since some warehouses enforce none.
    pub fn record(
        &self,
        session: &mut dyn Session,
        load: &Load,
        table: &Table,
        user_columns: Option<&str>,
    ) -> Result<bool> {
        let (ledger, number, history) = (self.table.quoted(), load.id.sequence, &load.history);
        let key = [&*history.last.pipeline, &load.id.state, &load.id.namespace];
        session.run(&format!("DELETE FROM {ledger} WHERE {KEY} AND last_load < {number}"), &key)?;
        let mut texts = [&key[..], &[&table.name]].concat();
        let (mut columns, mut values) = (
            "pipeline, state_id, namespace, table_name, last_load, format_version, loaded_at"
                .to_owned(),
            format!("$1, $2, $3, $4, {number}, {VERSION}, {NOW}"),
        );
        if self.has_signatures {
            let token = history.queue.stamp.as_ref().map_or("", |stamp| &stamp.token);
            columns += &format!(", {}", SIGNATURE.join(", "));
            values += ", $5, $6";
            texts.extend([token, &history.origin]);
        }
        if let Some(note) = user_columns.filter(|_| self.has_user_columns) {
            texts.push(note);
            columns += &format!(", {USER_COLUMNS}");
            values += &format!(", ${}", texts.len());
        }
        session.run(&format!("INSERT INTO {ledger} ({columns}) SELECT {values}"), &texts)?;
        // Where only writes take locks, this update waits for any other writer that has reached
        // this point.
        session.run(&format!("UPDATE {ledger} SET loaded_at = {NOW} WHERE {KEY}"), &key)?;
        Ok(session.run(&format!("SELECT 'row' FROM {ledger} WHERE {KEY}"), &key)?.len() == 1)
    }

    /// Deletes an entry whose rows are gone. If its pipeline still runs, it will find the ledger
    /// behind its log.
    pub fn forget(&self, session: &mut dyn Session, entry: &Entry) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE {KEY}", self.table.quoted());
        session.run(&sql, &entry.key()).map(drop)
    }

    /// Each table that has been loaded, once for each of its loaders.
    pub fn loaders(&self, session: &mut dyn Session) -> Result<Vec<(Loader, Table)>> {
        let sql = format!("SELECT pipeline, state_id, table_name FROM {}", self.table.quoted());
        let pair = |row: Vec<String>| {
            let [pipeline, state, name] = row.try_into().ok()?;
            Some((Loader { pipeline, state }, Table { schema: self.table.schema.clone(), name }))
        };
        Ok(session.run(&sql, &[])?.into_iter().filter_map(pair).collect())
    }
}

/// Picks the row of [`Entry::key`].
const KEY: &str = "pipeline = $1 AND state_id = $2 AND namespace = $3";

impl Entry {
    fn key(&self) -> [&str; 3] {
        [&self.loader.pipeline, &self.loader.state, &self.namespace]
    }
}
