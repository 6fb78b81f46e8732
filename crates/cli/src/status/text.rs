//! A status as lines for people.

use skippr_engine::{Check, LogLag};
use skippr_error::Result;
use skippr_wal::State;

use super::tables::{Share, Table};
use super::{Status, last_run};
use crate::grid::{self, number, time};
use crate::terminal::{self, count};

impl Status {
    pub(super) fn print(&self) -> Result<()> {
        let (name, (state, runs), tables) = (&self.name, &*self.snapshot, self.tables());
        let line = |label: &str, text: String| terminal::text(format!("  {label:<14}{text}"));
        terminal::text(name)?;
        if let Some(since) = last_run::running(runs) {
            let trouble =
                if self.health() == "failing" { ", failing; see `skipprd runs`" } else { "" };
            line("running:", format!("{since}{trouble}"))?;
        }
        line("last run:", last_run::as_text(state, runs))?;
        line("loaded:", count(tables.iter().map(|table| table.loaded).sum(), "row"))?;
        let sinks = self.sinks(&tables);
        for Share { destination, held, undelivered } in &sinks {
            let held = match held {
                Ok(rows) => format!("{} in {destination}", count(*rows, "row")),
                Err(why) => format!("unknown for {destination}: {why}"),
            };
            line("held:", held)?;
            let whose = if sinks.len() > 1 { format!(" for {destination}") } else { String::new() };
            line("undelivered:", count(*undelivered, "row") + &whose)?;
        }
        if let Some(LogLag { lag_bytes, lag_seconds, retained_bytes }) = self.source.log {
            let time = lag_seconds.map(|seconds| format!(", {seconds:.0} s")).unwrap_or_default();
            line("lag:", format!("{} of log{time}", size(lag_bytes)))?;
            if let Some(bytes) = retained_bytes {
                line("retained:", format!("{} of log on the server", size(bytes)))?;
            }
        }
        if let Some(messages) = self.pulse().and_then(|pulse| pulse.lag_messages) {
            line("lag:", count(messages, "message"))?;
        }
        line("dead letters:", number(state.dead_letter_count()))?;
        if state.dead_letter_count() > 0 {
            line("", format!("`skipprd deadletters retry -p {name}` tries them again"))?;
        }
        for Check { message, fix, .. } in self.source.problems.iter().chain(&self.sink.problems) {
            line("problem:", message.clone())?;
            fix.iter().try_for_each(|fix| line("fix:", fix.clone()))?;
        }
        print_tables(&tables, state)
    }
}

/// With several sinks, a table has a line for each.
fn print_tables(tables: &[Table], state: &State) -> Result<()> {
    let Some(sinks) = tables.first().map(|table| table.shares.len()) else { return Ok(()) };
    let known = |count: Option<u64>| count.map_or("unknown".into(), number);
    let head = ["table", "loaded", "held", "undelivered", "dead letters", "last loaded", "sink"];
    let mut rows = vec![Vec::from(head.map(String::from))];
    for table in tables {
        for (at, share) in table.shares.iter().enumerate() {
            let once = |text: String| if at == 0 { text } else { String::new() };
            rows.push(vec![
                once(state.table_of(table.namespace).into()),
                once(number(table.loaded)),
                known(share.held.clone().ok()),
                number(share.undelivered),
                once(known(table.dead_letters)),
                once(table.last_loaded_at.map(time).unwrap_or_default()),
                share.destination.clone(),
            ]);
        }
    }
    if sinks == 1 {
        rows.iter_mut().for_each(|row| drop(row.pop()));
    }
    terminal::line("")?;
    grid::lines(rows, &[1, 2, 3, 4]).iter().try_for_each(terminal::line)
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => count(bytes, "byte"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}
