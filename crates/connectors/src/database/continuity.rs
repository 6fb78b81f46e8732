//! Stops a table whose checkpoint no longer means what it did: the source names another database or
//! table, or the cursor has fallen, so that new rows would pass for old ones.
//!
//! A lower highest value is no proof of that, since the newest row may have been deleted. So it counts
//! only along with a counter that went back, a sign of a restore, or other rows under old values.

use std::collections::BTreeMap;

use skippr_error::{Error, ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::cursor::Cursor;
use super::landed::START_OVER;
use super::progress::{Landmarks, Mark, Progress};
use super::{Identity, Origin};

/// What a table looks like just before it is read.
#[derive(Default)]
pub(super) struct Sighting {
    pub identity: Identity,
    /// The highest value of the cursor, if it was looked for and there is one.
    pub highest: Option<i128>,
    pub lowest: Option<i128>,
    /// Those of the values looked at that several rows have.
    pub repeated: Vec<Mark>,
    /// The rows that now have the values of the checkpoint's witnesses, hashed as those were.
    pub witnesses: BTreeMap<Mark, String>,
}

/// Both are known, and they differ.
fn differ<T: PartialEq>(old: &Option<T>, new: &Option<T>) -> bool {
    old.is_some() && new.is_some() && old != new
}

/// Whether the database may have lost its latest commits, as by a failover or a restore.
fn may_be_rewound(saved: &Progress, old: &Origin, now: &Identity) -> bool {
    differ(&old.timeline, &now.origin.timeline)
        || differ(&old.database_id, &now.origin.database_id)
        || differ(&old.cluster, &now.origin.cluster)
        || is_behind(&saved.landmarks, now)
}

fn is_behind(landmarks: &Landmarks, now: &Identity) -> bool {
    now.next_xid.is_some() && now.next_xid < landmarks.next_xid
}

/// Whether the table is a copy of the one that was read, which may be an older one.
pub(super) fn may_be_a_copy(saved: &Progress, now: &Identity) -> bool {
    saved.origin.as_ref().is_some_and(|old| {
        may_be_rewound(saved, old, now)
            || differ(&old.table_id, &now.origin.table_id)
            || old.address != now.origin.address
    })
}

/// `accepted` has the codes of the changes that the user has said are meant.
pub(super) fn check(
    saved: &Progress,
    now: &Sighting,
    cursor: Option<&Cursor>,
    accepted: &[String],
) -> Result<()> {
    // An older checkpoint adopts what it finds.
    let Some(old) = &saved.origin else { return Ok(()) };
    let (new, landmarks) = (&now.identity.origin, &saved.landmarks);
    // A code stands for one change, so one that is left in the config lets no later change through.
    let unless_accepted = |kind: &str, facts: String, error: Error, way_on: &str, meaning: &str| {
        let code = format!("{kind}-{:08x}", xxh3_64(facts.as_bytes()) as u32);
        let fix = format!(
            "{way_on}; or, if {meaning}, add `accept_changes: [{code}]` to the source; or {START_OVER}"
        );
        if accepted.contains(&code) { Ok(()) } else { Err(error.fix(fix)) }
    };
    let is_same_database = match (&old.cluster, &new.cluster) {
        (Some(old_cluster), Some(new_cluster)) => {
            old_cluster == new_cluster
                && (old.database == new.database
                    || (old.database_id.is_some() && old.database_id == new.database_id))
        }
        _ => old.database == new.database,
    };
    if !is_same_database {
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
    let (Some(cursor), Some(Mark(highest))) = (cursor, landmarks.highest) else { return Ok(()) };
    let (name, top) = (&cursor.column.name, cursor.spell(highest));
    // The cursor may be a field that is dropped or hashed, so each cause has a form with no value.
    let fallen = |cause: &str, redacted: &str| Error {
        redacted_cause: Some(format!("{redacted}, and rows with higher values have landed")),
        ..Error::config(format!("its cursor \"{name}\" has fallen"))
            .cause(format!("{cause}, and rows up to {top} have landed"))
    };
    // Rows may have been given values above the counter's, so both must have been higher.
    if let Some((counter, Mark(earlier))) = now.identity.counter.zip(landmarks.counter)
        && counter < earlier.min(highest)
    {
        let way_on = match cursor.is_rowversion() {
            true => "use write_mode replace for one sync",
            false => {
                "move its sequence past that, and give the rows that were written since higher values"
            }
        };
        return Err(fallen(
            &format!("it now counts on from {counter}"),
            "its counter has gone back",
        )
        .fix(format!("{way_on}; or {START_OVER}")));
    }
    let Some(cause) = evidence_of_a_fall(saved, old, now) else { return Ok(()) };
    let error = fallen(cause, cause);
    let facts = format!("{:?} {name} {highest}", saved.query);
    unless_accepted(
        "fallen",
        facts,
        error,
        "restore the latest data",
        "only rows above that are new",
    )
}

fn evidence_of_a_fall(saved: &Progress, old: &Origin, now: &Sighting) -> Option<&'static str> {
    let (landmarks, highest) = (&saved.landmarks, now.highest.map(Mark));
    let is_lower = highest.is_some() && highest < landmarks.highest;
    let is_copy = may_be_a_copy(saved, &now.identity);
    let may_count_again = may_be_rewound(saved, old, &now.identity)
        || differ(&old.counter_id, &now.identity.origin.counter_id);
    // For each witness whose value is still there, from the lowest: whether it is the same row.
    let matches: Vec<bool> = landmarks
        .witnesses
        .iter()
        .filter_map(|(value, hash)| Some(now.witnesses.get(value)? == hash))
        .collect();
    let are_all_others = !matches.is_empty() && !matches.contains(&true);
    let is_restarted =
        now.identity.counter.is_none() && differ(&old.counter_id, &now.identity.origin.counter_id);
    // A sequence gives each value once, so these rows are new, and a reading would not reach them.
    let lower = now.lowest.map(Mark).filter(|&lowest| Some(lowest) < landmarks.lowest);
    let repeated =
        now.repeated.iter().copied().filter(|value| landmarks.witnesses.contains_key(value));
    if old.counter_id.is_some() && repeated.chain(lower).any(|value| Some(value) < saved.floor) {
        Some("it has new rows with low values")
    } else if is_lower && is_restarted {
        Some("its sequence has been restarted")
    } else if is_lower && is_copy {
        Some("the table has been restored or made anew without its newest rows")
    } else if is_lower && highest < landmarks.lowest.min(saved.floor) {
        Some("all its values are lower than any before")
    } else if (may_count_again && matches.last() == Some(&false))
        || (are_all_others
            && (old.address != now.identity.origin.address
                || (is_lower && now.identity.counter.is_none())))
    {
        Some("other rows now have values that were read before")
    } else {
        None
    }
}
