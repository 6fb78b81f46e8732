//! Counts a pipeline's dead letters by their table and their cause.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use skippr_connector::WriteMode;
use skippr_error::{Error, Result, shell_word};

use super::letter::Letter;
use super::reading::Letters;
use crate::dead_letters::{NO_RECORD, POSSIBLY_SUPERSEDED, REFUSED, SUPERSEDED};
use crate::events::Reporter;
use crate::patience::Answers;
use crate::pipeline::Pipeline;
use crate::read::Dataset;

const PATIENCE: Duration = Duration::from_secs(10);
/// Each letter is read, and its context held in memory.
const MAX_LETTERS: u64 = 200_000;
const EXAMPLES: usize = 3;
const RECORD_CHARS: usize = 300;

/// The letters of one namespace that have one `failure_code`.
#[derive(Clone, Debug, Serialize)]
pub struct LetterCause {
    pub namespace: String,
    pub code: String,
    pub count: u64,
    /// The last few.
    pub examples: Vec<LetterExample>,
    pub advice: &'static str,
    /// To run in this order.
    pub commands: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LetterExample {
    pub error: String,
    pub source_uri: Option<String>,
    pub line: Option<i64>,
    /// Its start. `None` if it may hold a value to drop or hash.
    pub record: Option<String>,
}

/// The most frequent cause comes first.
pub fn letter_causes(pipeline: &Arc<Pipeline>) -> Result<Vec<LetterCause>> {
    let reader = pipeline.clone();
    let read = move |answer: std::sync::mpsc::Sender<_>| drop(answer.send(read_causes(&reader)));
    let causes = Answers::of("the store of dead letters".into(), PATIENCE, read).next();
    causes.map_err(|error| pipeline.redact(error))
}

fn read_causes(pipeline: &Pipeline) -> Result<Vec<LetterCause>> {
    let (dataset, silent) = (Dataset::open(pipeline)?, Reporter::new(&pipeline.name, |_, _| {}));
    let name = shell_word(&pipeline.name);
    if dataset.state.dead_letter_count() > MAX_LETTERS {
        return Err(Error::data("there are too many dead letters to sort by cause here")
            .fix(format!("run `skipprd query`, and group {name}._deadletters by failure_code")));
    }
    let mut causes = BTreeMap::new();
    Letters::open(pipeline, &dataset.state, &silent)?.each(&mut |letter| {
        let key = (letter.namespace.clone(), letter.code.clone());
        let cause = causes.entry(key).or_insert_with(|| LetterCause::of(&letter, pipeline));
        cause.count += 1;
        if cause.examples.len() == EXAMPLES {
            cause.examples.remove(0);
        }
        // A letter from before a field became private may still have its value.
        let record = (!letter.is_withheld() && !pipeline.conceals())
            .then(|| String::from_utf8_lossy(&letter.record).chars().take(RECORD_CHARS).collect());
        let Letter { error, source_uri, line, .. } = letter;
        cause.examples.push(LetterExample { error, source_uri, line, record });
        Ok(())
    })?;
    let mut causes: Vec<LetterCause> = causes.into_values().collect();
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
    Ok(causes)
}

impl LetterCause {
    fn of(Letter { namespace, code, .. }: &Letter, pipeline: &Pipeline) -> Self {
        let name = shell_word(&pipeline.name);
        let chosen =
            format!("-p {name} --namespace {} --code {}", shell_word(namespace), shell_word(code));
        let [retry, drop] =
            ["retry", "drop"].map(|verb| format!("skipprd deadletters {verb} {chosen}"));
        let (advice, commands) = match &**code {
            _ if pipeline.modes.of(namespace) == WriteMode::Replace => (
                "Each sync reads the whole input. Correct that or the config, sync, and drop these.",
                vec![format!("skipprd sync -p {name} --once"), drop],
            ),
            SUPERSEDED => ("Their file has been replaced since, so they can go.", vec![drop]),
            NO_RECORD => ("They hold no record, so they can go.", vec![drop]),
            POSSIBLY_SUPERSEDED => (
                "Newer rows may have taken their place. To land them all the same:",
                vec![format!("{retry} --allow-stale")],
            ),
            "possible_total" => ("If they are rows and not totals, land them.", vec![retry]),
            REFUSED => ("Change the sink's table so that it takes them, then retry.", vec![retry]),
            "too_deep" | "too_many_columns" | "too_many_namespaces" => {
                ("Raise the limit that the error names, then retry.", vec![retry])
            }
            "schema_change" => (
                "Declare the field with `skipprd metadata apply`, or set on_schema_change, then retry.",
                vec![retry],
            ),
            "no_record_field" | "embedded_field" => {
                ("Correct the transform, then retry.", vec![retry])
            }
            _ => (
                match &**code {
                    "type_mismatch" => {
                        "If the type is wrong, pin another and retry. If the values are, export \
                         them, correct each \"record\" in the file, and retry from it."
                    }
                    _ => "Export them, correct each \"record\" in the file, and retry from it.",
                },
                vec![
                    format!("skipprd deadletters export {chosen} > letters.jsonl"),
                    format!("skipprd deadletters retry -p {name} --from letters.jsonl"),
                ],
            ),
        };
        let (namespace, code) = (namespace.clone(), code.clone());
        Self { namespace, code, count: 0, examples: Vec::new(), advice, commands }
    }
}
