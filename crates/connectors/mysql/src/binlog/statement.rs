//! What a logged statement may have done to rows. Whatever is not known to leave them alone counts
//! as a change.

use skippr_database::capture::Effect;

use super::tokens::{Token, Words};
use crate::catalog::Name;

pub(crate) enum Statement {
    Harmless,
    Truncate(Name),
    /// Tables have come, gone or changed their names.
    Replace(Vec<Name>),
    DropDatabase(String),
    Alter(Name, Vec<Alteration>),
    /// A write that was logged as its text, with the table that it names first. Triggers, views and
    /// functions may carry it to any other.
    Write(Option<Name>),
}

pub(crate) enum Alteration {
    Rows(Effect, &'static str),
    /// This column was dropped, renamed or declared anew.
    Column(String),
    /// The table has changed its name to this one, or its rows with this one.
    Swap(Name),
    DropForeignKey,
}

const HARMLESS_STATEMENTS: [&str; 14] = [
    "ALTER",
    "ANALYZE",
    "CREATE",
    "DROP",
    "FLUSH",
    "GRANT",
    "INSTALL",
    "OPTIMIZE",
    "RENAME",
    "REPAIR",
    "REVOKE",
    "SET",
    "UNINSTALL",
    "RELEASE",
];
const HARMLESS_CLAUSES: &str = "ADD INDEX,ADD KEY,ADD UNIQUE,ADD FULLTEXT,ADD SPATIAL,ADD CONSTRAINT,\
    ADD FOREIGN,ADD CHECK,DROP INDEX,DROP KEY,DROP CHECK,RENAME INDEX,RENAME KEY,ALTER,ALGORITHM,LOCK,\
    FORCE,COMMENT,AUTO_INCREMENT,ROW_FORMAT,KEY_BLOCK_SIZE,STATS_PERSISTENT,STATS_AUTO_RECALC,\
    STATS_SAMPLE_PAGES,DEFAULT,CHARACTER SET,CHARSET,COLLATE,ENABLE KEYS,DISABLE KEYS,ENCRYPTION,\
    COMPRESSION,WITH VALIDATION,WITHOUT VALIDATION,PARTITION BY,REMOVE PARTITIONING";
const HARMLESS_FOR_PARTITIONS: [&str; 7] =
    ["ADD", "ANALYZE", "CHECK", "COALESCE", "OPTIMIZE", "REBUILD", "REORGANIZE"];

/// `database` is the session's default.
pub(crate) fn classify(tokens: &[Token], database: &str) -> Statement {
    let mut words = Words(tokens);
    if words.eat("SET STATEMENT") {
        words = words.after("FOR").unwrap_or(words);
    }
    known(words, database).unwrap_or(Statement::Write(None))
}

fn known(mut words: Words, database: &str) -> Option<Statement> {
    let whole = words;
    if words.eat("TRUNCATE") {
        words.eat("TABLE");
        return words.table(database).map(Statement::Truncate);
    }
    if words.eat_any(&["DROP TABLE", "DROP TABLES", "RENAME TABLE", "RENAME TABLES"]) {
        words.eat("IF EXISTS");
        let mut names = Vec::new();
        for mut clause in words.clauses() {
            names.push(clause.table(database)?);
            if let Some(mut new) = clause.after("TO") {
                names.push(new.table(database)?);
            }
        }
        return Some(Statement::Replace(names));
    }
    if words.eat_any(&["CREATE TABLE", "CREATE OR REPLACE TABLE"]) {
        // MySQL logs this even if the table is there. If it was not, its going has been seen.
        return Some(match words.eat("IF NOT EXISTS") {
            true => Statement::Alter(words.table(database)?, Vec::new()),
            false => Statement::Replace(vec![words.table(database)?]),
        });
    }
    if words.eat_any(&["DROP", "CREATE OR REPLACE"]) && words.eat_any(&["DATABASE", "SCHEMA"]) {
        words.eat("IF EXISTS");
        return words.identifier().map(Statement::DropDatabase);
    }
    words = whole;
    if words.eat("ALTER") {
        let (_, ignores, _) = (words.eat("ONLINE"), words.eat("IGNORE"), words.eat("ONLINE"));
        if words.eat("TABLE") {
            return alter_table(words, ignores, database);
        }
    }
    words = whole;
    if words.0.is_empty() || words.eat_any(&HARMLESS_STATEMENTS) {
        return Some(Statement::Harmless);
    }
    words.eat_any(&["INSERT", "REPLACE", "UPDATE", "DELETE"]).then_some(())?;
    while words.eat_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "QUICK", "IGNORE", "INTO", "FROM"]) {}
    let table = words.table(database);
    let is_join = words.eat_mark(',') || words.has("JOIN") || words.has("USING");
    Some(Statement::Write(table.filter(|_| !is_join)))
}

fn alter_table(mut words: Words, ignores: bool, database: &str) -> Option<Statement> {
    words.eat("IF EXISTS");
    let (table, mut found) = (words.table(database)?, Vec::new());
    if words.eat("WAIT") {
        words.identifier();
    }
    words.eat("NOWAIT");
    if ignores {
        found.push(Alteration::Rows(Effect::Deleted, "ALTER IGNORE may have deleted rows"));
    }
    for mut clause in words.clauses().filter(|clause| !clause.0.is_empty()) {
        // A clause on partitions is the last, and the commas after it are between their names.
        if clause.0.get(1).is_some_and(|second| second.is("PARTITION")) {
            found.extend(match clause.after("TABLE") {
                Some(mut other) => Some(Alteration::Swap(other.table(database)?)),
                None if clause.eat_any(&HARMLESS_FOR_PARTITIONS) => None,
                None if clause.eat_any(&["DROP", "TRUNCATE"]) => {
                    Some(Alteration::Rows(Effect::Deleted, "a partition was dropped or emptied"))
                }
                None => Some(Alteration::Rows(Effect::Lost, "a partition was replaced")),
            });
            break;
        }
        found.extend(alteration(clause, database)?);
    }
    Some(Statement::Alter(table, found))
}

/// The inner `None` is for a clause that leaves all rows as they are.
fn alteration(mut clause: Words, database: &str) -> Option<Option<Alteration>> {
    let rows = |effect, reason| Some(Some(Alteration::Rows(effect, reason)));
    if clause.has("PRIMARY KEY") {
        return rows(Effect::Lost, "its primary key was changed");
    }
    if clause.has("SYSTEM VERSIONING") {
        return rows(Effect::Lost, "its versioning was changed");
    }
    let is_rebuild = clause.0.first()?.is("ENGINE") && clause.has("InnoDB");
    if is_rebuild || HARMLESS_CLAUSES.split(',').any(|keywords| clause.eat(keywords)) {
        return Some(None);
    }
    if clause.eat_any(&["DROP FOREIGN KEY", "DROP CONSTRAINT"]) {
        return Some(Some(Alteration::DropForeignKey));
    }
    if clause.eat("ADD") {
        return match fills_rows(clause) {
            true => rows(Effect::Changed, "a column was added with a value for each row"),
            false => Some(None),
        };
    }
    if clause.eat_any(&["RENAME COLUMN", "DROP", "MODIFY", "CHANGE"]) {
        let _ = (clause.eat("COLUMN"), clause.eat("IF EXISTS"));
        return Some(Some(Alteration::Column(clause.identifier()?)));
    }
    if clause.eat_any(&["RENAME TO", "RENAME AS", "RENAME", "CONVERT TABLE"]) {
        clause.eat_mark('=');
        return Some(Some(Alteration::Swap(clause.table(database)?)));
    }
    rows(Effect::Lost, "it was altered in a way that may change its rows")
}

/// Whether a column that is declared so has anything but null in the rows that were there.
fn fills_rows(mut column: Words) -> bool {
    let _ = (column.eat("COLUMN"), column.eat("IF NOT EXISTS"));
    let is_list = column.eat_mark('(');
    let has_default = (0..column.0.len()).any(|at| {
        let mut rest = Words(&column.0[at..]);
        rest.eat("DEFAULT") && !rest.eat("NULL")
    });
    // Without explicit_defaults_for_timestamp, a timestamp is required unless it says otherwise.
    let is_stamp = column.has("TIMESTAMP") && (is_list || !column.has("NULL"));
    let others = ["NOT NULL", "AS", "AUTO_INCREMENT", "SERIAL", "KEY"];
    has_default || is_stamp || others.iter().any(|keywords| column.has(keywords))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Cascade,
    SetNull,
}

pub(crate) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: Name,
    pub referenced: Vec<String>,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

/// Those that change rows, from what `SHOW CREATE TABLE` says of a table in `database`.
pub(crate) fn foreign_keys(tokens: &[Token], database: &str) -> Vec<ForeignKey> {
    fn columns(words: &mut Words) -> Option<Vec<String>> {
        let mut names = Vec::new();
        while words.eat_mark('(') || words.eat_mark(',') {
            names.push(words.identifier()?.to_lowercase());
        }
        words.eat_mark(')').then_some(names)
    }
    let parse = |clause: Words| {
        let mut words = clause.after("FOREIGN KEY")?;
        let referencing = columns(&mut words)?;
        let parent = words.eat("REFERENCES").then(|| words.table(database))??;
        let referenced = columns(&mut words)?;
        let [on_delete, on_update] = ["ON DELETE", "ON UPDATE"].map(|event| {
            let mut action = words.after(event)?;
            let sets_null = action.eat("SET").then_some(Action::SetNull);
            sets_null.or(action.eat("CASCADE").then_some(Action::Cascade))
        });
        on_delete.or(on_update)?;
        Some(ForeignKey { columns: referencing, parent, referenced, on_delete, on_update })
    };
    let start = tokens.iter().position(|token| *token == Token::Mark('(')).map_or(0, |at| at + 1);
    Words(&tokens[start..]).clauses().filter_map(parse).collect()
}
