//! Ending a run from outside, and the bound on its waits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

/// Sets [`server_timeout`], in seconds.
pub const TIMEOUT_VARIABLE: &str = "SKIPPR_DATABASE_TIMEOUT_SECONDS";

/// How long a database may give no sign of work, or keep a statement waiting for a lock.
pub fn server_timeout() -> Duration {
    static SECONDS: LazyLock<u32> = LazyLock::new(|| {
        let given = std::env::var(TIMEOUT_VARIABLE).ok().and_then(|text| text.trim().parse().ok());
        given.filter(|&seconds| seconds > 0).unwrap_or(20)
    });
    Duration::from_secs((*SECONDS).into())
}

/// Asks a run to finish what is safe to finish, and return.
#[derive(Clone, Default)]
pub struct Stop {
    pub flag: Arc<AtomicBool>,
    pub deadline: Option<Instant>,
}

impl Stop {
    pub fn is_requested(&self) -> bool {
        self.flag.load(Ordering::Relaxed) || self.deadline.is_some_and(|at| Instant::now() >= at)
    }
}
