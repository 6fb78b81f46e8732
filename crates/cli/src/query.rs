//! `query`: one statement, or those of a prompt.

use std::io::{self, IsTerminal};
use std::path::Path;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use skippr_error::{Context, Error, Result};
use skippr_project::{Answer, Queries};

use crate::args;
use crate::global::Global;
use crate::rows::{self, Printable};
use crate::terminal;

const HISTORY_LENGTH: usize = 1000;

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
    if io::stdin().is_terminal() {
        return converse(&project.query_history(), &mut answer);
    }
    let mut sql = String::new();
    while io::stdin().read_line(&mut sql).context(|| "cannot read the statement")? > 0 {
        if is_complete(&sql) {
            answer(&std::mem::take(&mut sql))?;
        }
    }
    if sql.trim().is_empty() { Ok(()) } else { answer(&sql) }
}

/// Whether it ends in a `;` outside quotes.
fn is_complete(sql: &str) -> bool {
    sql.trim_end().ends_with(';') && sql.matches('\'').count().is_multiple_of(2)
}

/// Answers a person's statements, and keeps them in the file `history` if its folder exists.
fn converse(history: &Path, answer: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
    let failure = |cause| Error::state("cannot read the statement").cause(cause);
    // The prompt stays out of output that goes to a file.
    let settings =
        Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_LENGTH);
    let settings = settings.map_err(failure)?.build();
    let mut editor = DefaultEditor::with_config(settings).map_err(failure)?;
    let _ = editor.load_history(history);
    terminal::note(
        "End each statement with ; and leave with Ctrl-D. SHOW ALL TABLES; lists the tables.",
    );
    let mut sql = String::new();
    loop {
        match editor.readline(if sql.trim().is_empty() { "sql> " } else { "...> " }) {
            Ok(line) => sql = format!("{sql}{line}\n"),
            Err(ReadlineError::Interrupted) => sql.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(other) => return Err(failure(other)),
        }
        if matches!(sql.trim().trim_end_matches(';'), "exit" | "quit" | "\\q" | ".exit" | ".quit") {
            return Ok(());
        }
        if is_complete(&sql) {
            let _ =
                editor.add_history_entry(sql.trim()).and_then(|_| editor.append_history(history));
            answer(&std::mem::take(&mut sql)).unwrap_or_else(|error| terminal::report(&error));
        }
    }
}
