//! What the user has given a column, and what would be lost if a new column were swapped in for it.

use skippr_drivers::quote;
use skippr_sql::{Obstacle, Table, list};

/// Places in a row of `DESCRIBE TABLE`.
const TAKES_NULL: usize = 3;
const DEFAULT: usize = 4;
const PRIMARY_KEY: usize = 5;
const UNIQUE_KEY: usize = 6;
const POLICY: usize = 10;

/// `described` is the result of `DESCRIBE TABLE`.
pub(crate) fn find(table: &Table, name: &str, described: &[Vec<String>]) -> Vec<Obstacle> {
    let Some(row) = described.iter().find(|row| row[0] == name) else { return Vec::new() };
    let (cell, mut found) = (|at: usize| row.get(at).map_or("", String::as_str), Vec::new());
    let mut add = |name: &str, removal: String, restoration: Option<String>| {
        let alter = |change: String| format!("ALTER TABLE {} {change}", table.quoted());
        let (removal, restoration) = (alter(removal), restoration.map(alter).unwrap_or_default());
        found.push(Obstacle { name: name.into(), removal, restoration, spares_owner: false });
    };
    let column = format!("ALTER COLUMN {}", quote(name));
    if cell(PRIMARY_KEY) == "Y" {
        let parts = described.iter().filter(|row| row.get(PRIMARY_KEY).is_some_and(|is| is == "Y"));
        let key = format!("ADD PRIMARY KEY ({})", list(parts, |row| quote(&row[0])));
        add("the primary key", "DROP PRIMARY KEY".into(), Some(key));
    }
    if cell(UNIQUE_KEY) == "Y" {
        let key = format!("UNIQUE ({})", quote(name));
        add("its unique key", format!("DROP {key}"), Some(format!("ADD {key}")));
    }
    if cell(TAKES_NULL) == "N" {
        add(
            "its NOT NULL",
            format!("{column} DROP NOT NULL"),
            Some(format!("{column} SET NOT NULL")),
        );
    }
    if !cell(DEFAULT).is_empty() {
        add("its default", format!("{column} DROP DEFAULT"), None);
    }
    if !cell(POLICY).is_empty() {
        // A policy is made for one type, so the user has to set one that fits the new type.
        let name =
            format!("the masking policy {}, for which the new type needs another", cell(POLICY));
        add(&name, format!("{column} UNSET MASKING POLICY"), None);
    }
    found
}
