//! Whether a partition is still the log that was read, going by its last message that was read.
//!
//! After an unclean election, the new leader lacks the end of the log, and gives those offsets to
//! other messages. Each message bears the epoch of the leader that took it, and epochs only grow
//! along a log. So a later epoch at an offset that was read shows that the log has been truncated.

use std::collections::BTreeMap;
use std::ops::Range;

use rdkafka::message::BorrowedMessage;
use skippr_engine::Mark;

/// `None` if the broker keeps no epochs.
#[expect(unsafe_code, reason = "the rdkafka crate does not wrap this call of librdkafka")]
pub(super) fn leader_epoch(message: &BorrowedMessage) -> Option<i32> {
    // SAFETY: the pointer is valid for as long as `message` is borrowed, and the call only reads it.
    let epoch = unsafe { rdkafka::bindings::rd_kafka_message_leader_epoch(message.ptr()) };
    (epoch >= 0).then_some(epoch)
}

/// How a partition has turned out to differ from what was read.
#[derive(Clone, Copy)]
pub(super) enum Divergence {
    /// It has another message at the mark, and no election explains that.
    Replaced,
    /// From this offset on, it has other messages than those that were read.
    TruncatedAt(i64),
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Unread,
    /// It is the marked message itself.
    Marked,
    Replaced(Mark),
    /// It is from a later leader than the mark, and the log may have been truncated before `next`.
    Suspect {
        mark: Mark,
        next: i64,
    },
}

struct Check {
    mark: Mark,
    /// The first offset that was not read. Markers of transactions may lie between the two.
    next: i64,
    has_found_mark: bool,
}

/// The partitions that are read again from their marks, until they reach new offsets.
#[derive(Default)]
pub(super) struct Checks(BTreeMap<i32, Check>);

impl Checks {
    pub fn begin(&mut self, partition: i32, mark: Mark, next: i64) {
        self.0.insert(partition, Check { mark, next, has_found_mark: false });
    }

    pub fn judge(
        &mut self,
        partition: i32,
        offset: i64,
        timestamp: Option<i64>,
        epoch: Option<i32>,
    ) -> Verdict {
        let Some(check) = self.0.get_mut(&partition) else { return Verdict::Unread };
        let Check { mark, next, has_found_mark } = *check;
        let order = epoch.zip(mark.leader_epoch).map(|(found, saved)| found.cmp(&saved));
        check.has_found_mark |= offset == mark.offset;
        if offset >= next {
            self.0.remove(&partition);
        }
        // Compaction may have removed the marked message, so that a later one comes first.
        if order.is_some_and(|order| order.is_gt()) && (offset < next || !has_found_mark) {
            Verdict::Suspect { mark, next }
        } else if offset != mark.offset {
            Verdict::Unread
        } else if timestamp == Some(mark.timestamp) && order.is_none_or(|order| order.is_eq()) {
            Verdict::Marked
        } else {
            Verdict::Replaced(mark)
        }
    }
}

/// The first message among `offsets` that a leader after `epoch` has taken, found by halving.
/// `first_from` gives the offset and epoch of the first message at or after an offset.
pub(super) fn first_of_later_epoch<E>(
    offsets: Range<i64>,
    epoch: i32,
    mut first_from: impl FnMut(i64) -> Result<Option<(i64, Option<i32>)>, E>,
) -> Result<Option<i64>, E> {
    let (mut open, mut first) = (offsets.clone(), None);
    while !open.is_empty() {
        let middle = open.start.midpoint(open.end - 1);
        match first_from(middle)? {
            Some((offset, found)) if found <= Some(epoch) => open.start = offset + 1,
            later => (open.end, first) = (middle, later.map(|(offset, _)| offset)),
        }
    }
    Ok(first.filter(|first| offsets.contains(first)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARK: Mark = Mark { offset: 5, timestamp: 1, leader_epoch: Some(2) };
    const SUSPECT: Verdict = Verdict::Suspect { mark: MARK, next: 7 };

    /// Of messages with the mark's timestamp, each given by its offset and epoch.
    fn last_verdict(messages: &[(i64, i32)]) -> Verdict {
        let mut checks = Checks::default();
        checks.begin(0, MARK, 7);
        let judge = |&(offset, epoch)| checks.judge(0, offset, Some(1), Some(epoch));
        messages.iter().map(judge).collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn later_epoch_is_suspect_unless_the_whole_log_was_there() {
        assert_eq!(last_verdict(&[(5, 2)]), Verdict::Marked);
        assert_eq!(last_verdict(&[(5, 2), (7, 3)]), Verdict::Unread);
        assert_eq!(last_verdict(&[(8, 2)]), Verdict::Unread);
        assert_eq!(last_verdict(&[(5, 1)]), Verdict::Replaced(MARK));
        assert_eq!(last_verdict(&[(5, 3)]), SUSPECT);
        assert_eq!(last_verdict(&[(5, 2), (6, 3)]), SUSPECT);
        assert_eq!(last_verdict(&[(8, 3)]), SUSPECT);
    }

    #[test]
    fn halving_agrees_with_a_scan_of_any_compacted_log() {
        for (kept, election) in (0..256).flat_map(|kept| (0..9).map(move |at| (kept, at))) {
            let log = (0..8).filter(|offset| kept >> offset & 1 == 1);
            let log = log.map(|offset| (offset, Some(i32::from(offset >= election))));
            let first_from = |from| Ok::<_, ()>(log.clone().find(|(offset, _)| *offset >= from));
            let scanned =
                log.clone().map(|(offset, _)| offset).find(|at| (election..6).contains(at));
            assert_eq!(first_of_later_epoch(0..6, 0, first_from), Ok(scanned));
        }
    }
}
