//! Retrying, exporting and dropping dead letters.

use std::fs::OpenOptions;
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};
use skippr_connector::Stop;
use skippr_engine::{Corrections, LetterChoice, Pipeline, Reporter, RetryRequest, SyncOptions};
use skippr_error::{Context, Result};

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Retry { from_file: Option<PathBuf>, allow_stale: bool, allow_rewrite: bool },
    Export { path: PathBuf },
    Drop,
}

impl Action {
    /// Returns what `--output json` prints.
    pub fn run(
        self,
        choice: LetterChoice,
        pipeline: &Pipeline,
        reporter: &Reporter,
        stop: Stop,
    ) -> Result<Value> {
        let options = |allow_rewrite| SyncOptions { allow_rewrite, stop, ..SyncOptions::default() };
        let name = &pipeline.name;
        match self {
            Action::Retry { from_file, allow_stale, allow_rewrite } => {
                let corrections = from_file.as_deref().map(Corrections::read).transpose()?;
                let request = RetryRequest { choice, corrections, allow_stale };
                skippr_engine::retry_letters(pipeline, &request, &options(allow_rewrite), reporter)
                    .map(|summary| summary.to_json(name))
            }
            Action::Export { path } => {
                let failure = || format!("cannot write {}", path.display());
                // A mistake in the choice must not empty a file that has corrections in it.
                skippr_engine::count_letters(pipeline, &choice, reporter)?;
                // Records may be private, as the state's own files are.
                let file = OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o600)
                    .open(&path);
                let mut out = BufWriter::new(file.context(failure)?);
                let mut write = |line: &str| writeln!(out, "{line}").context(failure);
                let exported =
                    skippr_engine::export_letters(pipeline, &choice, reporter, &mut write)?;
                out.flush().context(failure)?;
                Ok(json!({"ok": true, "pipeline": name, "exported": exported}))
            }
            Action::Drop => {
                skippr_engine::drop_letters(pipeline, &choice, None, &options(false), reporter)
                    .map(|dropped| json!({"ok": true, "pipeline": name, "dropped": dropped}))
            }
        }
    }
}
