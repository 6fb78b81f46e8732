//! Which of a table's snapshots may expire.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use iceberg::spec::{MAIN_BRANCH, SnapshotRetention};

use crate::catalog::{Table, number};
use crate::ledger::{PIPELINE_KEY, ancestors, is_our_table};

/// Iceberg's own default.
const USUAL_RETENTION: Duration = Duration::from_secs(5 * 24 * 3600);
/// Each commit and each query parses all snapshots. So unless someone has chosen a time, no more stay.
const MOST_SNAPSHOTS: usize = 100;
/// Expiry takes a commit, so routinely it waits until a limit is passed by this factor.
const SLACK: f64 = 1.2;

pub(super) struct Expired {
    pub id: i64,
    pub sequence_number: i64,
    /// How long ago it ceased to be the current one. A query may have begun just before that.
    pub idle: Duration,
}

pub(super) struct Retention<'t> {
    table: &'t Table,
    pub chosen: Option<Duration>,
}

impl<'t> Retention<'t> {
    pub fn of(table: &'t Table, configured: Option<Duration>) -> Self {
        let property = number(&table.metadata, "history.expire.max-snapshot-age-ms");
        Self { table, chosen: configured.or(property.map(Duration::from_millis)) }
    }

    pub fn due(&self) -> Vec<Expired> {
        self.expired(1.0, 0)
    }

    pub fn overdue(&self) -> Vec<Expired> {
        self.expired(SLACK, 0)
    }

    /// Those that are due once the commit that expires them has added its own snapshot.
    pub fn due_with_commit(&self) -> Vec<Expired> {
        self.expired(1.0, 1)
    }

    /// `coming` is how many snapshots are about to be added.
    fn expired(&self, factor: f64, coming: i32) -> Vec<Expired> {
        let (metadata, now) = (&self.table.metadata, chrono::Utc::now().timestamp_millis());
        let time = self.chosen.unwrap_or(USUAL_RETENTION);
        let kept = kept_by_refs(self.table, time, now, coming);
        let pairs = metadata.history().windows(2);
        let mut followed: HashMap<i64, i64> =
            pairs.map(|pair| (pair[0].snapshot_id, pair[1].timestamp_ms)).collect();
        followed.extend(metadata.current_snapshot_id().map(|id| (id, now)));
        let mut all = Vec::from_iter(metadata.snapshots());
        all.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.sequence_number()));
        let (mut expired, mut next_made) = (Vec::new(), now);
        for (snapshot, later) in all.into_iter().zip(coming..) {
            let (id, sequence_number) = (snapshot.snapshot_id(), snapshot.sequence_number());
            let since = followed.get(&id).copied().unwrap_or(next_made);
            let idle = Duration::from_millis(now.saturating_sub(since).try_into().unwrap_or(0));
            next_made = snapshot.timestamp_ms();
            // In somebody else's table, the history that other engines have made is theirs to give up.
            let is_ours = self.chosen.is_some()
                || is_our_table(metadata)
                || snapshot.summary().additional_properties.contains_key(PIPELINE_KEY);
            let is_due = idle.as_secs_f64() >= time.as_secs_f64() * factor
                || (self.chosen.is_none() && f64::from(later) >= MOST_SNAPSHOTS as f64 * factor);
            if is_ours && is_due && !kept.contains(&id) {
                expired.push(Expired { id, sequence_number, idle });
            }
        }
        expired
    }
}

/// The snapshots that tags name, and those that branches ask to keep. One other than the main branch
/// keeps all that it alone has, since we do not write to it.
fn kept_by_refs(table: &Table, usual: Duration, now: i64, coming: i32) -> HashSet<i64> {
    let metadata = &table.metadata;
    let fewest: i32 = number(metadata, "history.expire.min-snapshots-to-keep").unwrap_or(1);
    let on_main: HashSet<i64> =
        ancestors(metadata, metadata.current_snapshot_id()).map(|it| it.snapshot_id()).collect();
    let mut kept = HashSet::from_iter(metadata.current_snapshot_id().filter(|_| coming == 0));
    for (name, reference) in &table.refs {
        let later = if name == MAIN_BRANCH { coming } else { 0 };
        kept.extend((later == 0).then_some(reference.snapshot_id));
        let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } =
            reference.retention
        else {
            continue;
        };
        let age = max_snapshot_age_ms
            .or((name != MAIN_BRANCH).then(|| usual.as_millis().try_into().unwrap_or(i64::MAX)));
        let retained = ancestors(metadata, Some(reference.snapshot_id)).zip(later..).filter(
            |(snapshot, count)| {
                *count < min_snapshots_to_keep.unwrap_or(fewest)
                    || age.is_some_and(|age| now.saturating_sub(snapshot.timestamp_ms()) < age)
                    || !on_main.contains(&snapshot.snapshot_id())
            },
        );
        kept.extend(retained.map(|(snapshot, _)| snapshot.snapshot_id()));
    }
    kept
}
