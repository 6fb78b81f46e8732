//! Standard input.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_engine::{Feed, Kind, Source, Stream, Visit};
use skippr_error::{Error, Result};
use skippr_formats::ReadOptions;

use crate::registry::{Connect, Surroundings};

/// Records piped to the command. They have no position, so whatever is piped twice lands twice.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SourceConfig {
    #[serde(flatten)]
    read: ReadOptions,
}

impl Connect<dyn Source> for SourceConfig {
    fn connect(self, _: &str, _: &Surroundings) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self))
    }
}

impl Source for SourceConfig {
    fn describe(&self) -> String {
        "standard input".into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn kind(&self) -> Kind {
        Kind::Stream
    }

    fn check(&self) -> Result<String> {
        Ok("reads standard input".into())
    }

    fn open(&self, _: Visit) -> Result<Feed> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if TAKEN.swap(true, Ordering::Relaxed) {
            return Err(Error::config("two pipelines would share standard input")
                .fix("choose one with --pipeline"));
        }
        if std::io::stdin().is_terminal() {
            return Err(Error::config(
                "this pipeline reads standard input, and nothing is piped to it",
            )
            .fix("pipe records in, as in: cat rows.jsonl | skipprd sync --once"));
        }
        Ok(Feed::Stream(Stream { name: "stdin".into(), bytes: Box::new(std::io::stdin()) }))
    }
}
