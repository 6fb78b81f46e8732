//! Standard input.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::adapters::stream;
use skippr_connector::{
    Capabilities, Connect, ConnectorContext, LogView, ReadContext, Source, SourceReader,
};
use skippr_decode::ReadOptions;
use skippr_error::{Error, Result};

/// Records piped to the command. They have no position, so whatever is piped twice lands twice.
#[derive(Deserialize, JsonSchema)]
pub struct StdinConfig {
    #[serde(flatten)]
    read: ReadOptions,
}

impl Connect<dyn Source> for StdinConfig {
    fn connect(self, _: &str, _: &ConnectorContext) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(self))
    }
}

impl Source for StdinConfig {
    fn describe(&self) -> String {
        "standard input".into()
    }

    fn read_options(&self) -> &ReadOptions {
        &self.read
    }

    fn capabilities(&self) -> Capabilities {
        stream::CAPABILITIES
    }

    fn check(&self) -> Result<String> {
        Ok("reads standard input".into())
    }

    fn open(
        self: Arc<Self>,
        context: &ReadContext,
        log: &dyn LogView,
    ) -> Result<Box<dyn SourceReader>> {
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
        stream::reader("stdin", Box::new(std::io::stdin()), context, log)
    }
}
