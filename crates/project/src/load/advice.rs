//! The engine's messages advise someone who has a pipeline. This takes out what a load cannot follow.

use skippr_error::Error;

/// Marks of advice that needs a pipeline's state.
const NEEDS_STATE: [&str; 8] = [
    "`namespaces: ",
    " -p ",
    "skipprd reload",
    "skipprd metadata",
    "skipprd schema",
    "--accept-new-sink",
    "--append-anyway",
    "wait in the WAL",
];

const REWORDINGS: [(&str, &str); 5] = [
    ("sync again", "load again"),
    ("add `password: ${NAME}` at the command", "set PGPASSWORD, or put the password in the URL"),
    ("set host, user and database; or connection_string", "end the URL in /DATABASE"),
    ("give it a primary key", "give it a primary key, or name its unique columns with --key"),
    (" at the command", " in the command"),
];

/// Its clauses stand between semicolons. The first of a warning says what has happened.
pub(super) fn of_warning(message: &str) -> String {
    match message.split_once("; ").map(|(news, advice)| (news, of_advice(advice))) {
        Some((news, Some(advice))) => format!("{news}; {advice}"),
        Some((news, None)) => news.into(),
        None => message.into(),
    }
}

pub(super) fn of_error(error: Error) -> Error {
    let cause = error.cause.as_deref().map(of_warning);
    let fix = error.fix.as_deref().and_then(of_advice);
    // Of a key in a config that nobody has seen, only the last part means anything.
    let what = match error.what.split_once(' ') {
        Some((path, rest)) if ["data_s", "pipelines."].iter().any(|it| path.starts_with(it)) => {
            format!("`{}` {rest}", path.rsplit('.').next().unwrap_or(path))
        }
        _ => error.what.trim_start_matches("the command: ").into(),
    };
    Error { what, cause, fix, ..error }
}

fn of_advice(advice: &str) -> Option<String> {
    // What comes before the command is what to change, and that still holds.
    let clauses = advice.split("; ").flat_map(|clause| {
        [", and run `skipprd", " and run `skipprd"]
            .iter()
            .try_fold(clause, |kept, command| kept.split(command).next())
    });
    let kept: Vec<&str> =
        clauses.filter(|clause| !NEEDS_STATE.iter().any(|mark| clause.contains(mark))).collect();
    let reword = |text: String, (old, new): &(&str, &str)| text.replace(old, new);
    let text = REWORDINGS.iter().fold(kept.join("; "), reword);
    Some(text.trim_start_matches("or, ").trim_start_matches("or ").to_owned())
        .filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_for_pipelines_go_and_the_rest_stays() {
        let warning = "a guess; run `skipprd reload -p a`; or pin it, and run `skipprd sync -p a`";
        assert_eq!(of_warning(warning), "a guess; pin it");
    }
}
