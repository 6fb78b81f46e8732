//! Stops a table whose checkpoint no longer means what it did: the source names another database or
//! table, or the cursor has fallen, so that new rows would pass for old ones.

use std::collections::BTreeMap;

use skippr_error::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::cursor::Cursor;
use crate::landed::START_OVER;
use crate::progress::{CursorValue, Landmarks, Progress};
use crate::witness::Witness;
use crate::{Identity, Origin, fall};

const MOVE_ON: &str =
    "move its sequence past that, and give the rows that were written since higher values";

/// What a table looks like just before it is read.
#[derive(Default)]
pub(crate) struct TableObservation {
    pub identity: Identity,
    /// The highest value of the cursor, if it was looked for and there is one.
    pub highest: Option<i128>,
    pub lowest: Option<i128>,
    /// The sampled values that more than one row has.
    pub repeated: Vec<CursorValue>,
    /// The rows that now have the values of the checkpoint's witnesses, hashed as those were.
    pub witnesses: BTreeMap<CursorValue, Witness>,
    /// Whether rows above the last highest value would be mistaken for rows that landed earlier
    /// with those values.
    pub has_returned_values: bool,
}

/// Both are known, and they differ.
pub(crate) fn differ<T: PartialEq>(old: &Option<T>, new: &Option<T>) -> bool {
    old.is_some() && new.is_some() && old != new
}

/// Whether the database may have lost its latest commits, as by a failover or a restore.
pub(crate) fn may_be_rewound(saved: &Progress, old: &Origin, now: &Identity) -> bool {
    differ(&old.timeline, &now.origin.timeline)
        || differ(&old.database_id, &now.origin.database_id)
        || differ(&old.cluster, &now.origin.cluster)
        || is_behind(&saved.landmarks, now)
}

fn is_behind(landmarks: &Landmarks, now: &Identity) -> bool {
    now.next_xid.is_some() && now.next_xid < landmarks.next_xid
}

/// Whether the cursor's table has been replaced, other than by building a derived table once more.
pub(crate) fn is_another_table(old: &Origin, new: &Origin) -> bool {
    let id = |origin: &Origin| origin.base_id.clone().or(origin.table_id.clone());
    differ(&id(old), &id(new)) && !(old.is_derived && new.is_derived)
}

/// Whether the table is a copy of the one that was read, which may be an older one.
pub(crate) fn may_be_a_copy(saved: &Progress, now: &Identity) -> bool {
    saved.origin.as_ref().is_some_and(|old| {
        may_be_rewound(saved, old, now)
            || is_another_table(old, &now.origin)
            || old.address != now.origin.address
    })
}

/// `accepted` has the codes of the changes that the user has said are meant.
pub(crate) fn check(
    saved: &Progress,
    now: &TableObservation,
    cursor: Option<&Cursor>,
    accepted: &[String],
) -> Result<()> {
    // A checkpoint from an older release has no origin to compare, and adopts the present one.
    let Some(old) = &saved.origin else { return Ok(()) };
    let (new, landmarks) = (&now.identity.origin, &saved.landmarks);
    // Each code stands for one change, so a code that is left in the config accepts no later
    // change.
    let unless_accepted = |kind: &str, facts: String, error: Error, way_on: &str, meaning: &str| {
        let code = format!("{kind}-{:08x}", xxh3_64(facts.as_bytes()) as u32);
        let fix = format!(
            "{way_on}; or, if {meaning}, add `accept_changes: [{code}]` to the source; or {START_OVER}"
        );
        if accepted.contains(&code) { Ok(()) } else { Err(error.fix(fix)) }
    };
    if !old.is_same_database(new) {
        let cause = match old.address == new.address {
            true => format!("{} is another server than when its rows were read", new.address),
            false => {
                format!("its rows were read from {}, and this is {}", old.address, new.address)
            }
        };
        let facts = format!("{:?}", [old, new].map(|origin| (&origin.cluster, &origin.database)));
        let error = Error::config("the source now names another database").cause(cause);
        unless_accepted(
            "moved",
            facts,
            error,
            "name the earlier one again",
            "the same data has moved there",
        )?;
    } else if differ(&old.table, &new.table) && old.table_id != new.table_id {
        let [old, new] = [old, new].map(|origin| origin.table.as_deref().unwrap_or_default());
        let error = Error::config("the source now names another table")
            .cause(format!("its rows were read from {old}, and this is {new}"));
        let way_on = "name the earlier one again, and read the other as one of `queries`";
        unless_accepted(
            "moved",
            format!("{old} {new}"),
            error,
            way_on,
            "the same data has moved there",
        )?;
    } else if now.identity.is_replica && is_behind(landmarks, &now.identity) {
        return Err(Error::new(ErrorKind::Retry, "this replica is behind what has been read")
            .fix("sync again once it has caught up, or read from its primary"));
    }
    let highest = landmarks.highest.max(landmarks.peak);
    let (Some(cursor), Some(CursorValue(highest))) = (cursor, highest) else { return Ok(()) };
    let (name, top) = (&cursor.column.name, cursor.spell(highest));
    // The cursor may be a field that is dropped or hashed, so each cause has a form with no value.
    let fallen = |cause: &str, redacted: &str| Error {
        redacted_cause: Some(format!("{redacted}, and rows with higher values have landed")),
        ..Error::config(format!("its cursor \"{name}\" has fallen"))
            .cause(format!("{cause}, and rows up to {top} have landed"))
    };
    // Rows may have been given values above the counter's, so both must have been higher.
    if let Some((counter, CursorValue(earlier))) = now.identity.counter.zip(landmarks.counter)
        && counter < earlier.min(highest)
    {
        let way_on = match cursor.is_rowversion() {
            true => "use write_mode replace for one sync",
            false => MOVE_ON,
        };
        return Err(fallen(
            &format!("it now counts on from {counter}"),
            "its counter has gone back",
        )
        .fix(format!("{way_on}; or {START_OVER}")));
    }
    let Some(cause) = fall::evidence(saved, old, now) else { return Ok(()) };
    let error = fallen(cause, cause);
    let facts = format!("{:?} {name} {highest}", saved.query);
    let way_on = match cursor.is_number() {
        true => format!("restore the latest data; or {MOVE_ON}"),
        false => "restore the latest data".into(),
    };
    unless_accepted("fallen", facts, error, &way_on, "only rows above that are new")
}
