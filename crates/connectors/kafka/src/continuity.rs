//! Whether a partition is still the log that was read, going by its last message that was read.
//!
//! After an unclean election, the new leader lacks the end of the log, and gives those offsets to
//! other messages. Each message bears the epoch of the leader that took it, and epochs only grow
//! along a log. So a later epoch at an offset that was read shows that the log has been truncated.

use std::collections::BTreeMap;
use std::ops::Range;

use rdkafka::message::BorrowedMessage;
use skippr_connector::adapters::partitioned_log::Mark;

/// `None` if the broker keeps no epochs.
#[expect(unsafe_code, reason = "the rdkafka crate does not wrap this call of librdkafka")]
pub(crate) fn leader_epoch(message: &BorrowedMessage) -> Option<i32> {
    // SAFETY: the pointer is valid for as long as `message` is borrowed, and the call only reads it.
    let epoch = unsafe { rdkafka::bindings::rd_kafka_message_leader_epoch(message.ptr()) };
    (epoch >= 0).then_some(epoch)
}

/// How a partition has turned out to differ from what was read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Divergence {
    /// It has another message at the mark, and no election explains that.
    Replaced,
    /// From this offset on, it has other messages than those that were read.
    TruncatedAt(i64),
}

#[derive(Debug, PartialEq)]
pub(crate) enum ContinuityVerdict {
    Unread,
    /// It is the marked message itself.
    Marked,
    Replaced(Mark),
    /// It is from a later leader than the mark, and the log may have been truncated before `next`.
    Suspect {
        mark: Mark,
        next: i64,
    },
    /// The leader has changed while we were reading, so the marks must be checked again.
    /// librdkafka finds a truncation by itself only with brokers from version 2.4 on.
    Elected,
}

struct Check {
    mark: Mark,
    /// The first offset that was not read. Markers of transactions may lie between the two.
    next: i64,
    has_found_mark: bool,
}

/// One partition, since the last seek.
struct PartitionRead {
    /// While it is read again from its mark, until it reaches new offsets.
    check: Option<Check>,
    /// Where it ended at the seek. Elections before that are part of its history.
    end: i64,
    /// Of its latest message.
    epoch: Option<i32>,
}

#[derive(Default)]
pub(crate) struct Checks(BTreeMap<i32, PartitionRead>);

impl Checks {
    /// `unread` are the offsets from the first that was not read to the partition's end.
    pub fn begin(&mut self, partition: i32, mark: Option<Mark>, unread: Range<i64>) {
        let check = mark.map(|mark| Check { mark, next: unread.start, has_found_mark: false });
        self.0.insert(partition, PartitionRead { check, end: unread.end, epoch: None });
    }

    pub fn judge(
        &mut self,
        partition: i32,
        offset: i64,
        timestamp: Option<i64>,
        epoch: Option<i32>,
    ) -> ContinuityVerdict {
        let Some(reading) = self.0.get_mut(&partition) else { return ContinuityVerdict::Unread };
        let before = std::mem::replace(&mut reading.epoch, epoch);
        if offset >= reading.end && before.is_some() && epoch > before {
            return ContinuityVerdict::Elected;
        }
        let Some(Check { mark, next, has_found_mark }) = reading.check.take() else {
            return ContinuityVerdict::Unread;
        };
        if offset < next {
            let has_found_mark = has_found_mark || offset == mark.offset;
            reading.check = Some(Check { mark, next, has_found_mark });
        }
        let order = epoch.zip(mark.leader_epoch).map(|(found, saved)| found.cmp(&saved));
        // Compaction may have removed the marked message, so that a later one comes first.
        if order.is_some_and(|order| order.is_gt()) && (offset < next || !has_found_mark) {
            ContinuityVerdict::Suspect { mark, next }
        } else if offset != mark.offset {
            ContinuityVerdict::Unread
        } else if timestamp == Some(mark.timestamp) && order.is_none_or(|order| order.is_eq()) {
            ContinuityVerdict::Marked
        } else {
            ContinuityVerdict::Replaced(mark)
        }
    }
}

/// How `offsets`, which were read up to a message of `epoch`, now differ. `first_from` gives the
/// offset and epoch of the first message at or after an offset.
pub(crate) fn find_divergence<E>(
    offsets: Range<i64>,
    epoch: i32,
    mut first_from: impl FnMut(i64) -> Result<Option<(i64, Option<i32>)>, E>,
) -> Result<Option<Divergence>, E> {
    let Some(first) = first_of_later_epoch(offsets.clone(), epoch, &mut first_from)? else {
        return Ok(None);
    };
    // With no message left from before, it may as well be a mirror, whose rows we have.
    let has_older = first_from(offsets.start)?.is_some_and(|(oldest, _)| oldest < first);
    Ok(Some(if has_older { Divergence::TruncatedAt(first) } else { Divergence::Replaced }))
}

/// The first message among `offsets` that a leader after `epoch` has taken, found by halving.
fn first_of_later_epoch<E>(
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
    const SUSPECT: ContinuityVerdict = ContinuityVerdict::Suspect { mark: MARK, next: 7 };

    /// Of messages with the mark's timestamp, each given by its offset and epoch.
    fn last_verdict(messages: &[(i64, i32)]) -> ContinuityVerdict {
        let mut checks = Checks::default();
        checks.begin(0, Some(MARK), 7..9);
        let judge = |&(offset, epoch)| checks.judge(0, offset, Some(1), Some(epoch));
        messages.iter().map(judge).collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn later_epoch_is_suspect_unless_the_whole_log_was_there() {
        assert_eq!(last_verdict(&[(5, 2)]), ContinuityVerdict::Marked);
        assert_eq!(last_verdict(&[(5, 2), (7, 3)]), ContinuityVerdict::Unread);
        assert_eq!(last_verdict(&[(8, 2)]), ContinuityVerdict::Unread);
        assert_eq!(last_verdict(&[(5, 1)]), ContinuityVerdict::Replaced(MARK));
        assert_eq!(last_verdict(&[(5, 3)]), SUSPECT);
        assert_eq!(last_verdict(&[(5, 2), (6, 3)]), SUSPECT);
        assert_eq!(last_verdict(&[(8, 3)]), SUSPECT);
        assert_eq!(last_verdict(&[(5, 2), (9, 3)]), ContinuityVerdict::Elected);
    }

    #[test]
    fn log_with_nothing_from_before_the_election_is_another_log() {
        let elected_at = |election| {
            find_divergence(0..6, 0, |from| {
                Ok::<_, ()>(Some((from, Some(i32::from(from >= election)))))
            })
        };
        assert_eq!(elected_at(0), Ok(Some(Divergence::Replaced)));
        assert_eq!(elected_at(1), Ok(Some(Divergence::TruncatedAt(1))));
        assert_eq!(elected_at(6), Ok(None));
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
