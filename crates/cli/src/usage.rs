//! Mistakes on the command line, with a tip where the parser has none.

use std::ffi::OsString;

use clap::Command;
use clap::error::{ContextKind, ErrorKind};
use skippr_project::without_passwords;

use crate::terminal;

/// Returns the exit code.
pub fn report(error: &clap::Error, root: &Command, words: &[OsString]) -> u8 {
    let plain = error.to_string();
    let hidden = without_passwords(&plain, words.iter().map(|word| word.to_string_lossy().into()));
    match hidden == plain {
        true => drop(error.print()),
        false => hidden.lines().for_each(terminal::note),
    }
    let verb =
        words.iter().fold(root, |command, word| command.find_subcommand(word).unwrap_or(command));
    if let Some(tip) = tip(error, verb) {
        terminal::note("");
        terminal::note(format!("  tip: {tip}"));
    }
    error.exit_code() as u8
}

fn tip(error: &clap::Error, verb: &Command) -> Option<String> {
    let flags = || {
        verb.get_arguments()
            .filter(|argument| !argument.is_global_set())
            .filter_map(|argument| argument.get_long())
    };
    match error.kind() {
        ErrorKind::InvalidSubcommand => Some(format!(
            "choose from {}",
            verb.get_subcommands().map(Command::get_name).collect::<Vec<_>>().join(", ")
        )),
        ErrorKind::UnknownArgument if error.get(ContextKind::SuggestedArg).is_some() => None,
        ErrorKind::UnknownArgument
            if error.get(ContextKind::InvalidArg)?.to_string().starts_with('-') =>
        {
            Some(format!("its flags are --{}", flags().collect::<Vec<_>>().join(", --")))
                .filter(|_| flags().next().is_some())
        }
        ErrorKind::UnknownArgument if verb.get_name() == "load" => {
            Some("for several files, name their folder, or put a pattern in quotes: '*.csv'".into())
        }
        ErrorKind::UnknownArgument if verb.get_name() == "query" => {
            Some("put -s before the SQL".into())
        }
        ErrorKind::UnknownArgument => {
            flags().any(|flag| flag == "pipeline").then(|| "put -p before a pipeline's name".into())
        }
        _ => None,
    }
}
