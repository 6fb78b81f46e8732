//! Checks that a pipeline could run, and changes nothing.

use serde::Serialize;
use skippr_error::{Error, Result};
use skippr_wal::{Role, State, disk};

use crate::deliver::sink_checks;
use crate::pipeline::Pipeline;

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

/// `offline` leaves the source and the sinks alone.
pub fn doctor(pipeline: &Pipeline, offline: bool) -> Vec<Check> {
    let subject = |part: &str| format!("{} {part}", pipeline.name);
    let is_out_of_reach = offline && pipeline.home.is_remote();
    let state = if is_out_of_reach { Ok(State::default()) } else { pipeline.home.state() };
    let mut checks = vec![Check::of(&subject("state"), check_state(pipeline, &state))];
    checks
        .extend(pipeline.home.caution().map(|caution| Check::warning(&subject("state"), caution)));
    if !offline {
        let findings = check_source(pipeline, state.as_ref().unwrap_or(&State::default()));
        let findings =
            findings.into_iter().map(|found| found.map_err(|error| pipeline.redact(error)));
        checks.extend(findings.map(|found| Check::of(&subject("source"), found)));
    }
    let (state, sinks_start) = (state.unwrap_or_default(), checks.len());
    for (role, part) in [(Role::Rows, "sink"), (Role::DeadLetters, "dead-letter sink")] {
        let sink = pipeline.sink_for(role);
        checks
            .extend(sink.filter(|_| !offline).map(|sink| Check::of(&subject(part), sink.check())));

        if let Some(former) = state.destination_with_rows(role)
            && pipeline.destination(role).as_ref() != Some(former)
        {
            let changed = Error::config(format!("it has changed; earlier rows went to {former}"))
                .fix(format!(
                    "restore it, or leave those rows behind with `skipprd sync -p {} --once --accept-new-sink`",
                    pipeline.name
                ));
            checks.push(Check::warning(&subject(part), changed));
        }
    }
    // A sink that cannot be reached has been reported above.
    if !offline && checks[sinks_start..].iter().all(|check| check.severity != Severity::Error) {
        checks.extend(sink_checks(pipeline, &state));
    }
    checks
}

fn check_source(pipeline: &Pipeline, state: &State) -> Vec<Result<String>> {
    let Pipeline { source, modes, .. } = pipeline;
    match source.recall(&state.checkpoints).and_then(|()| modes.learn_keys(&**source)) {
        Ok(()) => source.check_each(&|namespace| modes.of(namespace).clone()),
        Err(error) => vec![Err(error)],
    }
}

fn check_state(pipeline: &Pipeline, state: &Result<State>) -> Result<String> {
    let folder = pipeline.home.folder();
    disk::check_writable(folder)
        .map_err(|error| Error::io(format!("cannot write to {}", folder.display()), &error))?;
    let state = state.as_ref().map_err(Error::clone)?;
    pipeline.check_pins(state)?;
    crate::privacy::check_key(pipeline, state)?;
    pipeline.home.require_segments(state, &pipeline.name)?;
    Ok(format!("kept in {}", pipeline.home.describe()))
}
