//! Finds the dead letters that hold a whole message about a change.
//!
//! Only the source can open such an envelope. As a record it would land with its row nested in it,
//! where no rule to drop or hash a field would find that field.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::letter::Letter;
use crate::dead_letters::UNREADABLE_MESSAGE;
use crate::pipeline::Pipeline;

pub(super) fn may_be_envelope(
    letter: &Letter,
    correction: Option<&[u8]>,
    pipeline: &Pipeline,
) -> bool {
    let source = pipeline.source.capabilities();
    // An export gives each record back as a correction, whether or not it was edited.
    let edited = correction.filter(|record| *record != letter.record);
    source.has_changes
        && source.has_tombstones
        && letter.code == UNREADABLE_MESSAGE
        && !edited.is_some_and(is_row)
}

fn is_row(record: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(record).is_ok_and(|fields| {
        let has = |name: &str| fields.contains_key(name);
        let is_change = (has("op") || has("source")) && (has("before") || has("after"));
        !(is_change || (has("payload") && (has("schema") || fields.len() == 1)))
    })
}
