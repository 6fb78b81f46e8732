//! Checks that a pipeline could run, and changes nothing.

use skippr_error::{Error, Result};
use skippr_wal::{SinkId, State, disk};

use crate::check::{Check, Severity};
use crate::delivery::sink_checks;
use crate::pipeline::Pipeline;

/// `offline` leaves the source and the sinks alone.
pub fn doctor(pipeline: &Pipeline, offline: bool) -> Vec<Check> {
    let subject = |part: &str| format!("{} {part}", pipeline.name);
    let is_out_of_reach = offline && pipeline.storage.is_remote();
    let state = if is_out_of_reach { Ok(State::default()) } else { pipeline.storage.state() };
    let mut checks = vec![Check::of(&subject("state"), check_state(pipeline, &state))];
    checks.extend(
        pipeline.storage.caution().map(|caution| Check::warning(&subject("state"), caution)),
    );
    let new_pin = state.as_ref().ok().and_then(|state| pipeline.check_pins(state).err());
    checks.extend(new_pin.map(|pin| Check::warning(&subject("state"), pin)));
    if !offline {
        let findings = check_source(pipeline, state.as_ref().unwrap_or(&State::default()));
        let findings =
            findings.into_iter().map(|found| found.map_err(|error| pipeline.redact(error)));
        checks.extend(findings.map(|found| Check::of(&subject("source"), found)));
    }
    let (state, sinks_start) = (state.unwrap_or_default(), checks.len());
    for id in pipeline.sink_ids() {
        let (sink, part) = (
            pipeline.sink_for(&id),
            if id == SinkId::DeadLetters { "dead-letter sink" } else { "sink" },
        );
        checks
            .extend(sink.filter(|_| !offline).map(|sink| Check::of(&subject(part), sink.check())));

        if let Some(former) = state.destination_with_rows(&id)
            && pipeline.destination(&id).as_ref() != Some(former)
        {
            let changed = Error::config(format!("it has changed; earlier rows went to {former}"))
                .fix(format!(
                    "restore it, or leave those rows behind with `skipprd sync -p {} --once --accept-new-sink`",
                    pipeline.name
                ));
            checks.push(Check::warning(&subject(part), changed));
        }
    }
    let moved = pipeline.check_locations(&state).err();
    checks.extend(moved.map(|error| Check::warning(&subject("sink"), error)));
    // A sink that cannot be reached has been reported above.
    if !offline && checks[sinks_start..].iter().all(|check| check.severity != Severity::Error) {
        checks.extend(sink_checks(pipeline, &state));
    }
    checks
}

fn check_source(pipeline: &Pipeline, state: &State) -> Vec<Result<String>> {
    let Pipeline { source, modes, .. } = pipeline;
    match source.recall(&state.checkpoints).and_then(|()| pipeline.learn_keys()) {
        Ok(()) => source.check_each(&|namespace| modes.of(namespace)),
        Err(error) => vec![Err(error)],
    }
}

fn check_state(pipeline: &Pipeline, state: &Result<State>) -> Result<String> {
    let folder = pipeline.storage.folder();
    disk::check_writable(folder)
        .map_err(|error| Error::io(format!("cannot write to {}", folder.display()), &error))?;
    let state = state.as_ref().map_err(Error::clone)?;
    crate::privacy::check_key(pipeline, state)?;
    pipeline.storage.require_segments(state, &pipeline.name)?;
    Ok(format!("kept in {}", pipeline.storage.describe()))
}
