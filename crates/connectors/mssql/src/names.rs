//! Names and text in T-SQL, and the database that a table's name points to.

pub(crate) fn bracketed(name: &str) -> String {
    format!("[{}]", name.replace(']', "]]"))
}

pub(crate) fn literal(text: &str) -> String {
    format!("N'{}'", text.replace('\'', "''"))
}

/// A table's name, split at its schema. The catalog, the rowversions and the open transactions
/// that matter for a table are those of its own database, which need not be the session's.
#[derive(Clone, Copy, Default)]
pub(crate) struct QualifiedTable<'a> {
    /// Such as `[sales]`, or `[server].[sales]`. `None` is the session's database.
    database: Option<&'a str>,
    /// The name within that database. Empty for a query.
    pub table: &'a str,
}

impl<'a> QualifiedTable<'a> {
    /// `name` has each of its parts in brackets.
    pub fn of(name: &'a str, session_database: &str) -> Self {
        // Within a part, closing brackets come in pairs.
        let ends_part = |&at: &usize| {
            name[..=at].bytes().rev().take_while(|&byte| byte == b']').count() % 2 == 1
        };
        let mut ends = name.rmatch_indices("].[").map(|(at, _)| at).filter(ends_part);
        match ends.nth(1) {
            Some(end) if name[..=end] != bracketed(session_database) => {
                Self { database: Some(&name[..=end]), table: &name[end + 2..] }
            }
            _ => Self { database: None, table: name },
        }
    }

    /// `query`, to be run in the table's database.
    pub fn run_there(self, query: String) -> String {
        match self.database {
            Some(database) => format!("EXEC {database}.sys.sp_executesql {}", literal(&query)),
            None => query,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_splits_before_its_schema_whatever_its_parts_hold() {
        for (name, database, table) in [
            ("[dbo].[t]", None, "[dbo].[t]"),
            ("[own].[dbo].[t]", None, "[own].[dbo].[t]"),
            ("[dbo].[a]].[b]", None, "[dbo].[a]].[b]"),
            ("[x]]].[dbo].[a]].[b]", Some("[x]]]"), "[dbo].[a]].[b]"),
            ("[link].[x].[dbo].[t]", Some("[link].[x]"), "[dbo].[t]"),
        ] {
            let located = QualifiedTable::of(name, "own");
            assert_eq!((located.database, located.table), (database, table));
        }
    }
}
