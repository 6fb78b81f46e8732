//! `query`: one statement, or those of a prompt.

use std::io::{self, IsTerminal, Write};

use skippr_error::{Context, Result};
use skippr_project::{Answer, Queries};

use crate::args::{self, Global};
use crate::rows::{self, Printable};
use crate::terminal;

pub fn run(global: &Global, args: &args::Query) -> Result<()> {
    let project = global.project()?;
    let (mut queries, reporter) = (Queries::new(&project)?, rows::warner(""));
    let mut answer = |sql: &str| {
        let Answer { schema, types, batches } = queries.run(sql, &reporter)?;
        rows::print(Printable { title: "result", schema, types, total: None, batches }, &args.rows)
    };
    if let Some(sql) = &args.sql {
        return answer(sql);
    }
    let is_person = io::stdin().is_terminal();
    if is_person {
        terminal::note(
            "End each statement with ; and leave with Ctrl-D. SHOW ALL TABLES; lists the tables.",
        );
    }
    while let Some(sql) = next_statement(is_person)? {
        match answer(&sql) {
            Err(error) if is_person => terminal::report(&error),
            answered => answered?,
        }
    }
    Ok(())
}

/// The lines up to one that ends in `;` outside quotes, or to the end of the input.
fn next_statement(is_person: bool) -> Result<Option<String>> {
    let mut sql = String::new();
    loop {
        if is_person {
            let _ =
                write!(io::stderr(), "{}", if sql.trim().is_empty() { "sql> " } else { "...> " });
        }
        let has_ended =
            io::stdin().read_line(&mut sql).context(|| "cannot read the statement")? == 0;
        if is_person
            && matches!(
                sql.trim().trim_end_matches(';'),
                "exit" | "quit" | "\\q" | ".exit" | ".quit"
            )
        {
            return Ok(None);
        }
        let is_complete =
            sql.trim_end().ends_with(';') && sql.matches('\'').count().is_multiple_of(2);
        if has_ended || is_complete {
            return Ok((!sql.trim().is_empty()).then_some(sql));
        }
    }
}
