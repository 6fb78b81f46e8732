//! How far a cursor's floor may rise without passing a row that is yet to be committed.
//!
//! All of it is measured before the table is read. Two things hold the floor back:
//!
//! - An open transaction holds it for as long as it is open, at the lowest value that it could write.
//! - A margin covers what the server cannot show: values that an application chooses, and the
//!   transactions that a replica has not heard of. The margin gives way once it holds too many rows.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use skippr_error::Result;
use skippr_schema::calendar::Clock;

use crate::cursor::{BOTTOM, Cursor, HOUR, SECOND};
use crate::progress::{CursorValue, Progress};
use crate::{Activity, OpenTransaction, ReadTarget, Reader, TransactionRole};

/// Covers the hour that repeats when daylight saving ends, and an application's slow clock.
const MARGIN: i128 = 2 * HOUR;
/// A timestamp with no zone may be in any zone, and this is the furthest behind UTC.
const WESTERNMOST_ZONE: i128 = -12 * HOUR;
/// The assumed age of a transaction that the first pass finds open, if the server hides its start.
const ASSUMED_AGE: i128 = 24 * HOUR;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Reads the server's activity, after waiting up to `patience` for open transactions to end, so
/// that fewer rows must be remembered. `awaited` holds the transactions that an earlier wait gave
/// up on.
pub(crate) fn settled_activity(
    reader: &mut dyn Reader,
    subject: &ReadTarget,
    cursor: &Cursor,
    patience: Duration,
    awaited: &mut HashSet<String>,
) -> Result<Activity> {
    let (mut activity, start) = (reader.activity(subject)?, Instant::now());
    let is_worth_waiting = |transaction: &OpenTransaction| {
        !awaited.contains(&transaction.id)
            && match cursor.clock() {
                Some(_) => transaction.started.is_none(),
                None => transaction.involvement != TransactionRole::Bystander,
            }
    };
    while activity.open.iter().any(is_worth_waiting) && start.elapsed() < patience {
        std::thread::sleep(POLL_INTERVAL);
        let later = reader.activity(subject)?;
        activity
            .open
            .retain(|old| old.involvement != TransactionRole::Prepared && later.is_open(&old.id));
        activity.oldest_xid = later.oldest_xid;
        // A transaction that was prepared meanwhile may have another id now.
        activity.open.extend(
            later.open.into_iter().filter(|new| new.involvement == TransactionRole::Prepared),
        );
    }
    if start.elapsed() >= patience {
        awaited.extend(activity.open.iter().map(|transaction| transaction.id.clone()));
    }
    Ok(activity)
}

#[derive(Clone)]
pub(crate) struct CursorBounds {
    /// A higher value lies in the future, and says nothing about the values that are still to come.
    pub present: i128,
    /// No transaction that begins from now on writes below this, or below the highest value so far.
    pub ceiling: i128,
    /// How far below the highest value every row is compared in full.
    pub lookback: i128,
    /// The lowest value that each open transaction could write.
    pub held: BTreeMap<String, i128>,
    /// The lowest value in `held`, and the name of its transaction.
    pub hold: i128,
    pub holder: String,
    pub margin: LateRowMargin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LateRowMargin {
    /// The server says exactly which values are settled.
    None,
    /// The margin reaches [`MARGIN`] below the highest value or this time, whichever is lower.
    Before(i128),
    /// The margin reaches down to the lowest number that no row has.
    Gaps,
    /// An open transaction may be writing values of its own choice, so the margin reaches as far as
    /// it can.
    Full,
}

impl LateRowMargin {
    /// The margin's lower end, if it could hold any number of rows.
    pub fn floor(self, highest: i128, cursor: &Cursor) -> i128 {
        match self {
            LateRowMargin::None => i128::MAX,
            LateRowMargin::Before(time) => cursor.stamp(highest.min(time).saturating_sub(MARGIN)),
            LateRowMargin::Gaps | LateRowMargin::Full => BOTTOM,
        }
    }

    /// Where the margin would have begun, had the release that saved `floor` kept one.
    pub fn reach_back(self, floor: i128, cursor: &Cursor, rows: usize) -> i128 {
        match (self, cursor.clock()) {
            (LateRowMargin::None, _) => floor,
            (LateRowMargin::Before(_), _) => self.floor(floor, cursor),
            // Such a floor may lie as far in the future as the easternmost zone.
            (_, Some(_)) => floor.saturating_sub(14 * HOUR - WESTERNMOST_ZONE + MARGIN),
            (_, None) => floor.saturating_sub(rows as i128),
        }
    }
}

impl CursorBounds {
    /// `highest` is the highest value of a numeric cursor, measured before `activity`, if it is
    /// known.
    pub fn new(
        cursor: &Cursor,
        activity: &Activity,
        highest: Option<i128>,
        saved: Option<&Progress>,
    ) -> Self {
        let now = activity.now;
        let has_no_zone = matches!(cursor.clock(), Some(Clock::Local | Clock::None));
        let (west, east, setback) = match has_no_zone {
            true => (WESTERNMOST_ZONE, activity.zone_offset.max(0), activity.setback.max(0)),
            false => (0, 0, 0),
        };
        let is_exact = cursor.is_rowversion() && !activity.is_replica;
        // A number is drawn when it is written, so only a writer can have a low one.
        let can_hold = |transaction: &&OpenTransaction| {
            !is_exact
                && (cursor.clock().is_some()
                    || transaction.involvement != TransactionRole::Bystander)
        };
        let open: Vec<_> = activity.open.iter().filter(can_hold).collect();
        // Older checkpoints know nothing of transactions.
        let saved = saved.filter(|saved| saved.origin.is_some() && saved.cursor.is_some());
        // The extra second covers a column that rounds, and a start that the server has yet to
        // publish.
        let stamp = |time: i128| cursor.stamp(time + west - SECOND);
        let bound = |transaction: &OpenTransaction| {
            let by_value = saved.map(|saved| match saved.held.get(&transaction.id) {
                Some(&earlier) => CursorValue::value(earlier),
                None if transaction.involvement == TransactionRole::Prepared => {
                    CursorValue::value(saved.floor)
                }
                None => CursorValue::value(saved.frontier),
            });
            match (cursor.clock(), transaction.started, by_value) {
                (Some(_), Some(started), _) => Some(by_value.unwrap_or(BOTTOM).max(stamp(started))),
                (Some(_), None, None | Some(BOTTOM)) => Some(stamp(now - ASSUMED_AGE)),
                // Holding a whole first load for what is likely another table's writer would cost too much.
                (None, _, None) if transaction.involvement == TransactionRole::PossibleWriter => {
                    None
                }
                _ => Some(by_value.unwrap_or(BOTTOM)),
            }
        };
        let mut held: BTreeMap<_, _> = (saved.iter().flat_map(|saved| &saved.held))
            .filter(|(id, _)| activity.is_open(id))
            .map(|(id, &bound)| (id.clone(), CursorValue::value(bound)))
            .collect();
        held.extend(open.iter().filter_map(|open| Some((open.id.clone(), bound(open)?))));
        let lowest = held.iter().min_by_key(|(_, bound)| **bound);
        let holder = open.iter().find(|open| lowest.is_some_and(|(id, _)| open.id == *id));
        let has_writer = open.iter().any(|open| open.involvement != TransactionRole::Bystander);
        let (present, ceiling) = match cursor.clock() {
            Some(_) => (now + east, cursor.stamp(now + east - SECOND)),
            None if is_exact => (i128::MAX, activity.lowest_open_rowversion.unwrap_or(i128::MAX)),
            None => (i128::MAX, highest.unwrap_or(i128::MAX)),
        };
        Self {
            present,
            ceiling,
            lookback: cursor.lookback + setback,
            hold: lowest.map_or(i128::MAX, |(_, &bound)| bound),
            holder: holder.map_or("a transaction on the primary".into(), |open| open.name.clone()),
            held,
            margin: match cursor.clock() {
                _ if is_exact => LateRowMargin::None,
                _ if has_writer => LateRowMargin::Full,
                Some(_) => LateRowMargin::Before(now + west),
                None => LateRowMargin::Gaps,
            },
        }
    }
}
