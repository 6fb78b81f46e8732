//! Weighs the signs that a cursor has *fallen*: gone back to values that were already read, as
//! after a restore. This covers the cases that no counter shows outright.
//!
//! A lower highest value may be a deleted row, a changed row may be an update, and a new data file
//! may be maintenance. So no such sign counts alone.

use crate::continuity::{
    TableObservation, differ, is_another_table, may_be_a_copy, may_be_rewound,
};
use crate::progress::{CursorValue, Progress};
use crate::witness::RowMatch;
use crate::{Identity, Origin};

pub(crate) fn evidence(
    saved: &Progress,
    old: &Origin,
    now: &TableObservation,
) -> Option<&'static str> {
    let (landmarks, highest, identity) =
        (&saved.landmarks, now.highest.map(CursorValue), &now.identity);
    let is_lower = highest.is_some() && highest < landmarks.highest;
    // For each witness whose value is still there, from the highest.
    let witnesses: Vec<(CursorValue, RowMatch)> = (landmarks.witnesses.iter().rev())
        .filter_map(|(&value, witness)| Some((value, now.witnesses.get(&value)?.likeness(witness))))
        .collect();
    let has_any = |wanted| witnesses.iter().any(|&(_, likeness)| likeness == wanted);
    let are_all_others =
        has_any(RowMatch::Other) && !has_any(RowMatch::Same) && !has_any(RowMatch::Updated);
    let gone = landmarks.witnesses.keys().filter(|&&value| Some(value) > highest).count();
    let is_updated = witnesses.last().is_some_and(|&(_, likeness)| likeness == RowMatch::Updated);
    let is_refilled = has_new_file(old, identity)
        && identity.first_row_xid.is_some()
        && identity.first_row_xid >= landmarks.next_xid
        && !is_updated;
    let is_uncounted = identity.counter.is_none();

    if has_new_low_rows(saved, old, now) || has_grown_back(saved, now, &witnesses) {
        Some("it has new rows with low values")
    } else if is_lower && (may_be_a_copy(saved, identity) || (is_refilled && is_uncounted)) {
        Some("the table has been restored or made anew without its newest rows")
    } else if is_lower && highest < landmarks.lowest.min(saved.floor) {
        Some("all its values are lower than any before")
    } else if has_counted_again(saved, old, identity, &witnesses)
        || (are_all_others
            && (old.address != identity.origin.address || (is_lower && is_uncounted && gone > 1)))
    {
        Some("other rows now have values that were read before")
    } else {
        None
    }
}

fn has_new_file(old: &Origin, now: &Identity) -> bool {
    let files = &now.origin.files;
    // A partition that is only added or only dropped is no sign.
    old.files.iter().any(|file| !files.contains(file))
        && files.iter().any(|file| !old.files.contains(file))
}

/// Whether there are new rows below the floor, where no scan would reach them. A sequence gives
/// each value once, so a repeated or lower value must be a new row.
fn has_new_low_rows(saved: &Progress, old: &Origin, now: &TableObservation) -> bool {
    let landmarks = &saved.landmarks;
    let lower = now.lowest.map(CursorValue).filter(|&lowest| Some(lowest) < landmarks.lowest);
    let repeated =
        now.repeated.iter().copied().filter(|value| landmarks.witnesses.contains_key(value));
    old.is_serial() && repeated.chain(lower).any(|value| Some(value) < saved.floor)
}

/// Whether the highest values were deleted and are now back, with no sign that the rows are the
/// same.
fn has_grown_back(
    saved: &Progress,
    now: &TableObservation,
    witnesses: &[(CursorValue, RowMatch)],
) -> bool {
    let landmarks = &saved.landmarks;
    let has_counter_stayed_above = now.identity.counter.is_some()
        && landmarks.counter.is_some()
        && landmarks.counter >= landmarks.peak;
    let mut returned = witnesses.iter().filter(|&&(value, _)| Some(value) > landmarks.highest);
    now.has_returned_values
        && !has_counter_stayed_above
        && returned.all(|&(_, likeness)| likeness == RowMatch::Other)
}

/// Whether something has happened that can set a counter back, and the newest witnesses are other rows.
fn has_counted_again(
    saved: &Progress,
    old: &Origin,
    now: &Identity,
    witnesses: &[(CursorValue, RowMatch)],
) -> bool {
    let has_new_counter = differ(&old.counter_id, &now.origin.counter_id);
    let is_made_anew = is_another_table(old, &now.origin)
        || (has_new_counter && witnesses.iter().all(|&(_, likeness)| likeness != RowMatch::Same));
    let mut others = witnesses.iter().take_while(|&&(_, likeness)| {
        likeness == RowMatch::Other || (likeness == RowMatch::Updated && is_made_anew)
    });
    // From the frontier up, a row that differs lands anyway.
    (is_made_anew || has_new_counter || has_new_file(old, now) || may_be_rewound(saved, old, now))
        && others.any(|&(value, _)| Some(value) < saved.frontier)
}
