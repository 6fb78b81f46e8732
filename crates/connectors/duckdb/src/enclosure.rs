//! Several loads in one transaction. DuckDB has no savepoints, so going back to one means rolling
//! all back, and running again what came before it.

use skippr_drivers::{Connection, Failure};
use skippr_sql::Scratch;

#[derive(Default)]
pub(crate) struct Enclosure {
    /// Each statement that may have changed something, with its texts.
    statements: Vec<(String, Vec<String>)>,
    /// Where the open inner transaction begins among those.
    inner_start: Option<usize>,
    /// The rows that the statements read.
    pub files: Vec<Scratch>,
}

impl Enclosure {
    /// As [`Connection::texts`]. `BEGIN`, `COMMIT` and `ROLLBACK` concern an inner transaction.
    pub fn run(
        &mut self,
        duckdb: &mut Connection,
        sql: &str,
        texts: &[&str],
    ) -> Result<Vec<Vec<String>>, Failure> {
        match sql {
            "BEGIN" => self.inner_start = Some(self.statements.len()),
            "COMMIT" => self.inner_start = None,
            "ROLLBACK" => {
                if let Some(start) = self.inner_start.take() {
                    self.statements.truncate(start);
                    self.replay(duckdb)?;
                }
            }
            _ => {
                let rows = duckdb.texts(sql, texts);
                match &rows {
                    Ok(_) => self.note(sql, texts),
                    // The failure has spoiled the whole transaction.
                    Err(_) if self.inner_start.is_none() => self.replay(duckdb)?,
                    Err(_) => {}
                }
                return rows;
            }
        }
        Ok(Vec::new())
    }

    /// Of a statement that has run.
    pub fn note(&mut self, sql: &str, texts: &[&str]) {
        if !sql.starts_with("SELECT") && !sql.starts_with("COPY (") {
            self.statements.push((sql.into(), texts.iter().map(|&text| text.into()).collect()));
        }
    }

    fn replay(&self, duckdb: &mut Connection) -> Result<(), Failure> {
        duckdb.texts("ROLLBACK", &[])?;
        duckdb.texts("BEGIN", &[])?;
        self.statements.iter().try_for_each(|(sql, texts)| {
            duckdb.texts(sql, &Vec::from_iter(texts.iter().map(String::as_str))).map(drop)
        })
    }
}
