//! One finding of `doctor` or `status`.

use serde::Serialize;
use skippr_error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub ok: bool,
    pub severity: Severity,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggested_fix_command: Option<String>,
}

impl Check {
    pub fn warning(subject: &str, about: Error) -> Self {
        Self { severity: Severity::Warning, ..Self::of(subject, Err(about)) }
    }

    pub fn of(subject: &str, outcome: Result<String>) -> Self {
        let ok = outcome.is_ok();
        let (severity, found, fix) = match outcome {
            Ok(found) => (Severity::Info, found, None),
            Err(error) => (Severity::Error, error.summary(), error.fix),
        };
        // A fix puts the command that it names between backticks.
        let quoted = fix.as_ref().and_then(|fix| fix.split('`').nth(1));
        let is_command = |text: &&str| text.starts_with("skipprd ");
        let suggested_fix_command = quoted.filter(is_command).map(Into::into);
        Self { ok, severity, message: format!("{subject}: {found}"), fix, suggested_fix_command }
    }
}
