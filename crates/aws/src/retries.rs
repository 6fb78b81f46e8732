//! How often a request is tried again, and after what pauses.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::http::positive_variable;

const ATTEMPTS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(3200);

/// The attempts that one operation has left. Pauses double, and each is stretched by chance to at
/// most twice its length, so that workers that failed together do not come back together.
pub struct Retries(ExponentialBackoff);

impl Default for Retries {
    fn default() -> Self {
        let attempts = positive_variable("AWS_MAX_ATTEMPTS").unwrap_or(ATTEMPTS);
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(attempts as usize - 1)
            .with_jitter()
            .with_jitter_seed(fastrand::u64(..));
        Self(pauses.build())
    }
}

impl Retries {
    /// Waits before a further attempt. Returns false, at once, if none is left.
    pub fn pause(&mut self) -> bool {
        self.0.next().map(std::thread::sleep).is_some()
    }
}
