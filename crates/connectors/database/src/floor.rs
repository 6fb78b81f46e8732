//! How far the rows of one scan let a cursor's floor rise.

use skippr_schema::calendar::Clock;

use crate::cursor::{BOTTOM, Cursor, SECOND};
use crate::horizon::{CursorBounds, LateRowMargin};

/// Bounds what the margin adds to a checkpoint, at 11 bytes a row.
pub(crate) const MARGIN_ROWS: usize = 50_000;

/// Follows the values of a cursor, and says how far its floor can rise.
#[derive(Clone)]
pub(crate) struct FloorTracker {
    pub cursor: Cursor,
    pub horizon: CursorBounds,
    /// The floor never goes below `start`, nor the frontier below `saved_frontier`.
    start: i128,
    pub saved_frontier: i128,
    /// The highest and lowest of the values that are not in the future.
    pub highest: i128,
    pub lowest: i128,
    /// The values at or above `margin_start`, which rises to keep this list short.
    newest: Vec<i128>,
    margin_start: i128,
}

impl FloorTracker {
    pub fn new(cursor: Cursor, horizon: CursorBounds, start: i128, saved_frontier: i128) -> Self {
        Self {
            cursor,
            horizon,
            start,
            saved_frontier,
            highest: BOTTOM,
            lowest: i128::MAX,
            newest: Vec::new(),
            margin_start: start,
        }
    }

    pub fn see(&mut self, values: &[Option<i128>]) {
        for &value in values.iter().flatten().filter(|&&value| value <= self.horizon.present) {
            (self.lowest, self.highest) = (self.lowest.min(value), self.highest.max(value));
            if value >= self.margin_start {
                self.newest.push(value);
            }
        }
        if self.newest.len() > 2 * MARGIN_ROWS {
            self.trim_margin();
        }
    }

    fn trim_margin(&mut self) {
        if let Some(surplus) = self.newest.len().checked_sub(MARGIN_ROWS + 1) {
            self.margin_start = *self.newest.select_nth_unstable(surplus).1 + 1;
            self.newest.retain(|&value| value >= self.margin_start);
        }
    }

    fn lookback_start(&self) -> i128 {
        self.highest.saturating_sub(self.horizon.lookback)
    }

    pub fn frontier(&self) -> i128 {
        self.lookback_start().min(self.horizon.ceiling).max(self.saved_frontier)
    }

    /// The floor that the values so far allow. Later values can only raise it.
    pub fn value(&self) -> i128 {
        let margin = self.horizon.margin.floor(self.highest, &self.cursor).max(self.margin_start);
        self.frontier().min(self.horizon.hold).min(margin).max(self.start)
    }

    /// The final floor, once all values are seen. Among distinct numbers, a late row can only fill
    /// a gap.
    pub fn finish(&mut self) -> i128 {
        self.trim_margin();
        self.newest.sort_unstable();
        if let (LateRowMargin::Gaps, Some(&lowest)) = (self.horizon.margin, self.newest.first()) {
            // Sequences start at 1, so nothing lower counts as a gap.
            self.margin_start = self.margin_start.max(lowest.min(1));
            if self.newest.windows(2).all(|pair| pair[0] != pair[1]) {
                let unbroken = self
                    .newest
                    .iter()
                    .zip(self.margin_start..)
                    .take_while(|(value, expected)| *value == expected);
                self.margin_start += unbroken.count() as i128;
            }
        }
        self.value()
    }

    /// Whether a row could change and keep this value, and must then land again. Other rows above the
    /// floor are known by their key, so that the margin does not make updates land as further rows.
    pub fn is_compared_in_full(&self, value: i128) -> bool {
        let CursorBounds { hold, margin, .. } = self.horizon;
        value >= self.lookback_start()
            || match self.cursor.clock() {
                Some(Clock::None) => value >= hold.min(margin.floor(i128::MAX, &self.cursor)),
                Some(_) => value % SECOND == 0 && value >= hold,
                None => false,
            }
    }
}
