//! What a sink is to do with orphans: rows that refer to a parent row which it does not have.

use chrono::{DateTime, TimeDelta, Utc};
use skippr_wal::Deferral;

/// A sync that keeps running never sees the end of its parents' input. It gives them this long.
const RUNNING_WAIT: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Orphans {
    /// More input is on its way, so the load waits.
    Wait,
    /// They are deferred if a pipeline loads their parent table, and the other rows land.
    Judge(Patience),
    Refuse,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patience {
    /// Names this pass in a [`Deferral`].
    pub pass: String,
    /// The tables, as a [`LoadId`](super::LoadId) names them, that have rows in the WAL.
    pub undelivered: Vec<String>,
    pub wait: ParentWait,
    pub now: DateTime<Utc>,
}

/// What shows that the parent of a deferred row is not coming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParentWait {
    /// A database has a parent row no later than its child, so one more reading must find it.
    OneReading,
    /// The parent table has taken a load in a later pass.
    OneLoad,
    /// It has taken a load, and [`RUNNING_WAIT`] has passed.
    OneLoadAndTime,
    /// Nothing does, since the next reading puts its own rows in the place of these.
    UntilReplaced,
}

impl Patience {
    /// Whether the parent's rows have been read after a deferred row was. What was read before it,
    /// even in the same pass, proves nothing: the source may have gained both rows in between.
    ///
    /// `has_parent_loaded` since then, and `is_own_parent` if this pipeline loads that table.
    pub fn is_spent(&self, since: &Deferral, has_parent_loaded: bool, is_own_parent: bool) -> bool {
        let is_later_pass = since.pass != self.pass;
        match self.wait {
            ParentWait::OneReading => is_later_pass && (has_parent_loaded || is_own_parent),
            ParentWait::OneLoad => is_later_pass && has_parent_loaded,
            ParentWait::OneLoadAndTime => has_parent_loaded && self.now - since.at >= RUNNING_WAIT,
            ParentWait::UntilReplaced => false,
        }
    }
}

/// Rows may share a segment if this is equal for their deferrals. None then waits much longer for it.
pub fn deferral_cohort(deferral: &Deferral) -> i64 {
    deferral.at.timestamp() / (RUNNING_WAIT.num_seconds() / 6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_sync_gives_up_only_after_an_hour_in_which_the_parent_has_loaded() {
        let patience = Patience {
            pass: "now".into(),
            undelivered: Vec::new(),
            wait: ParentWait::OneLoadAndTime,
            now: Utc::now(),
        };
        for pass in ["now", "before a restart"] {
            let ago = |minutes| Deferral {
                pass: pass.into(),
                at: Utc::now() - TimeDelta::minutes(minutes),
                parent_loads: Default::default(),
            };
            assert!(!patience.is_spent(&ago(59), true, true));
            assert!(!patience.is_spent(&ago(61), false, true));
            assert!(patience.is_spent(&ago(61), true, false));
        }
    }
}
