//! Checks that a pipeline could run, and changes nothing.

use skippr_error::{Error, Result};
use skippr_wal::{SinkId, State, disk};

use crate::check::Check;
use crate::delivery::checks_of_sink;
use crate::pipeline::Pipeline;

/// `offline` leaves the source and the sinks alone.
pub fn doctor(pipeline: &Pipeline, offline: bool) -> Vec<Check> {
    let subject = |part: &str| format!("{} {part}", pipeline.name);
    let is_out_of_reach = offline && pipeline.storage.is_remote();
    let state = if is_out_of_reach { Ok(State::default()) } else { pipeline.read_state() };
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
    let (state, mut reached) = (state.unwrap_or_default(), Vec::new());
    for id in pipeline.sink_ids() {
        let subject = match id {
            SinkId::DeadLetters => subject("dead-letter sink"),
            _ => pipeline.subject_of_checks(&id),
        };
        if let Some(sink) = pipeline.sink_for(&id).filter(|_| !offline) {
            let found = sink.check();
            reached.extend(found.is_ok().then(|| id.clone()));
            checks.push(Check::of(&subject, found));
        }
        if let Some(former) = state.destination_with_rows(&id)
            && pipeline.destination(&id).as_ref() != Some(former)
        {
            let changed = Error::config(format!("it has changed; earlier rows went to {former}"))
                .fix(format!(
                    "restore it, or leave those rows behind with `skipprd sync -p {} --once --accept-new-sink`",
                    pipeline.name
                ));
            checks.push(Check::warning(&subject, changed));
        }
    }
    let moved = pipeline.check_locations(&state).err();
    checks.extend(moved.map(|error| Check::warning(&subject("sink"), error)));
    checks.extend(reached.iter().flat_map(|id| checks_of_sink(pipeline, &state, id)));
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
