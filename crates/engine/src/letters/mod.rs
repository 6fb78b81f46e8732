//! The verbs on dead letters: showing, exporting, dropping and retrying them.

mod accounting;
mod causes;
mod corrections;
mod envelopes;
mod export;
mod letter;
mod older;
mod reading;
mod removal;
mod rereading;
mod retry;
mod round;
mod showing;
mod staleness;

use skippr_error::{Error, Result, suggest};

use crate::pipeline::Pipeline;
pub(crate) use accounting::{LetterTotals, LetterTrace, trace_letters};
pub use causes::{LetterCause, letter_causes};
pub use corrections::Corrections;
pub use export::export_letters;
use letter::Letter;
pub(crate) use removal::without;
pub use removal::{count_letters, drop_letters};
pub use retry::{RetryRequest, RetrySummary, retry_letters};

/// Which dead letters a verb is about. The default is all.
#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct LetterChoice {
    pub namespace: Option<String>,
    /// A `failure_code`.
    pub code: Option<String>,
}

impl LetterChoice {
    fn has(&self, letter: &Letter) -> bool {
        self.namespace.as_ref().is_none_or(|name| *name == letter.namespace)
            && self.code.as_ref().is_none_or(|code| *code == letter.code)
    }

    /// A misspelt choice would look like one that has no letters.
    fn check(&self, pipeline: &Pipeline, letters: &reading::Letters) -> Result<()> {
        let codes = crate::dead_letters::CODES;
        if let Some(code) = self.code.as_deref().filter(|code| !codes.contains(code)) {
            return Err(Error::config(format!("there is no failure code \"{code}\""))
                .fix(suggest(code, codes)));
        }
        let state = letters.state;
        let Some(name) =
            self.namespace.as_ref().filter(|name| !state.namespaces.contains_key(*name))
        else {
            return Ok(());
        };
        // A namespace may have had no record that could land.
        let mut is_known = false;
        letters.each(&mut |letter| {
            is_known |= letter.namespace == *name;
            Ok(())
        })?;
        if is_known { Ok(()) } else { Err(pipeline.no_namespace(name, state)) }
    }
}
