//! Weighs the signs that a cursor has fallen, where no counter shows it outright.
//!
//! A lower highest value may be a deleted row, a changed row may be an update, and a new file may be
//! upkeep. So none of those counts alone.

use super::continuity::{Sighting, differ, is_another_table, may_be_a_copy, may_be_rewound};
use super::progress::{Mark, Progress};
use super::witness::Likeness;
use super::{Identity, Origin};

pub(super) fn evidence(saved: &Progress, old: &Origin, now: &Sighting) -> Option<&'static str> {
    let (landmarks, highest, identity) = (&saved.landmarks, now.highest.map(Mark), &now.identity);
    let is_lower = highest.is_some() && highest < landmarks.highest;
    // For each witness whose value is still there, from the highest.
    let witnesses: Vec<(Mark, Likeness)> = (landmarks.witnesses.iter().rev())
        .filter_map(|(&value, witness)| Some((value, now.witnesses.get(&value)?.likeness(witness))))
        .collect();
    let has_any = |wanted| witnesses.iter().any(|&(_, likeness)| likeness == wanted);
    let are_all_others =
        has_any(Likeness::Other) && !has_any(Likeness::Same) && !has_any(Likeness::Updated);
    let gone = landmarks.witnesses.keys().filter(|&&value| Some(value) > highest).count();
    let is_updated = witnesses.last().is_some_and(|&(_, likeness)| likeness == Likeness::Updated);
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

/// A sequence gives each value once, so these rows are new, and a reading would not reach them.
fn has_new_low_rows(saved: &Progress, old: &Origin, now: &Sighting) -> bool {
    let landmarks = &saved.landmarks;
    let lower = now.lowest.map(Mark).filter(|&lowest| Some(lowest) < landmarks.lowest);
    let repeated =
        now.repeated.iter().copied().filter(|value| landmarks.witnesses.contains_key(value));
    old.is_serial() && repeated.chain(lower).any(|value| Some(value) < saved.floor)
}

/// Whether values that had gone from the top are back, and nothing shows that their rows are too.
fn has_grown_back(saved: &Progress, now: &Sighting, witnesses: &[(Mark, Likeness)]) -> bool {
    let landmarks = &saved.landmarks;
    let has_counter_stayed_above = now.identity.counter.is_some()
        && landmarks.counter.is_some()
        && landmarks.counter >= landmarks.peak;
    let mut returned = witnesses.iter().filter(|&&(value, _)| Some(value) > landmarks.highest);
    now.has_returned_values
        && !has_counter_stayed_above
        && returned.all(|&(_, likeness)| likeness == Likeness::Other)
}

/// Whether something has happened that can set a counter back, and the newest witnesses are other rows.
fn has_counted_again(
    saved: &Progress,
    old: &Origin,
    now: &Identity,
    witnesses: &[(Mark, Likeness)],
) -> bool {
    let has_new_counter = differ(&old.counter_id, &now.origin.counter_id);
    let is_made_anew = is_another_table(old, &now.origin)
        || (has_new_counter && witnesses.iter().all(|&(_, likeness)| likeness != Likeness::Same));
    let mut others = witnesses.iter().take_while(|&&(_, likeness)| {
        likeness == Likeness::Other || (likeness == Likeness::Updated && is_made_anew)
    });
    // From the frontier up, a row that differs lands anyway.
    (is_made_anew || has_new_counter || has_new_file(old, now) || may_be_rewound(saved, old, now))
        && others.any(|&(value, _)| Some(value) < saved.frontier)
}
