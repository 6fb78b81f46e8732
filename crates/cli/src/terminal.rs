//! Standard output and standard error. A closed pipe is not an error, and text stays text.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};

use skippr_error::{Context, Error, ErrorKind, Result};

use crate::colour::paint_label;

/// False once nobody reads any more.
pub fn write(bytes: &[u8]) -> Result<bool> {
    let mut out = io::stdout().lock();
    still_open(out.write_all(bytes).and_then(|()| out.flush()))
}

pub fn still_open(written: io::Result<()>) -> Result<bool> {
    match written {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::io("cannot write to standard output", &error)),
    }
}

/// Output that is already safe, such as JSON.
pub fn line(line: impl AsRef<str>) -> Result<()> {
    write(format!("{}\n", line.as_ref()).as_bytes()).map(drop)
}

/// A line that may hold names from the input.
pub fn text(text: impl AsRef<str>) -> Result<()> {
    line(paint_label(&printable(text.as_ref()), &io::stdout()))
}

pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", paint_label(&printable(text.as_ref()), &io::stderr()));
}

/// Asks whether `verb` is to go on. It fails where nobody can answer.
pub fn confirm(verb: &str) -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Err(
            Error::state(format!("{verb} was not confirmed, and changed nothing")).fix("add --yes")
        );
    }
    note("Go on? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context(|| "cannot read the answer")?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

pub fn report(error: &Error) {
    let label = if error.kind == ErrorKind::Config { "[skippr] config failed" } else { "error" };
    report_as(label, error);
}

pub fn report_as(label: &str, error: &Error) {
    note(format!("{label}: {}", error.what));
    error.cause.iter().for_each(|cause| note(format!("  cause: {cause}")));
    error.fix.iter().for_each(|fix| note(format!("  fix:   {fix}")));
}

/// Spells out the characters that would move the cursor, recolour or reorder a terminal's text.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |letter: char| {
        letter.is_control() || matches!(letter, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let spell = |letter: char| {
        if acts(letter) { letter.escape_default().to_string() } else { letter.into() }
    };
    text.chars().map(spell).collect::<String>().into()
}

/// `1,234 rows`, `1 row`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}
