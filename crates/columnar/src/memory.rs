//! The one memory budget of the process, and the share of it that each kind of buffer may take.
//!
//! Memory belongs to the process, as the thread pool does, so the budget is global. Loads that run
//! side by side divide it evenly.

use std::sync::atomic::{AtomicUsize, Ordering};

pub const DEFAULT_BYTES: usize = 300_000_000;
/// The program and its threads take a good part of this before any row is read.
pub const LEAST_BYTES: usize = 100_000_000;
/// However many loads run, each gets this much, since smaller buffers would make tiny row groups.
const LEAST_BYTES_OF_LOAD: usize = 30_000_000;
/// What no buffer can have: the program's code, its stacks, and the allocator's spare pages.
const FIXED_BYTES: usize = 40_000_000;
/// More for each core would only take the work out of the processor's caches.
const INPUT_BYTES_PER_CORE: usize = 4 << 20;

static BUDGET: AtomicUsize = AtomicUsize::new(DEFAULT_BYTES);
/// What a host such as Python had taken when the budget was set.
static RESIDENT_BEFORE: AtomicUsize = AtomicUsize::new(0);
static RESERVED: AtomicUsize = AtomicUsize::new(0);
static LOADS: AtomicUsize = AtomicUsize::new(0);

pub fn set_budget(bytes: usize) {
    BUDGET.store(bytes.max(LEAST_BYTES), Ordering::Relaxed);
    if LOADS.load(Ordering::Relaxed) == 0 {
        RESIDENT_BEFORE.store(resident_bytes(), Ordering::Relaxed);
    }
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    resident.and_then(|count| count.trim().parse::<usize>().ok()).unwrap_or(0) << 10
}

/// Returns to the system what the allocator keeps for reuse, which it would else do after a second.
pub fn give_back() {
    mimalloc::collect(true);
}

/// As [`give_back`], if the process is near its budget. Pages that come back must be zeroed again.
pub fn give_back_if_tight() {
    let taken = resident_bytes().saturating_sub(RESIDENT_BEFORE.load(Ordering::Relaxed));
    if taken > BUDGET.load(Ordering::Relaxed) / 4 * 3 {
        give_back();
        // Each thread has pages of its own, which only it can let go.
        rayon::broadcast(|_| give_back());
    }
}

/// Counts a load among those that divide the budget, for as long as it lives.
pub struct RunningLoad {
    reserved: usize,
}

impl RunningLoad {
    pub fn start() -> Self {
        LOADS.fetch_add(1, Ordering::Relaxed);
        Self { reserved: 0 }
    }

    /// Says how much it holds that no buffer bounds, such as its schemas. The buffers get the rest.
    pub fn reserve(&mut self, bytes: usize) {
        RESERVED.fetch_add(bytes, Ordering::Relaxed);
        RESERVED.fetch_sub(std::mem::replace(&mut self.reserved, bytes), Ordering::Relaxed);
    }
}

impl Drop for RunningLoad {
    fn drop(&mut self) {
        self.reserve(0);
        LOADS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A load may have all of these full at once. They leave a quarter for its checkpoints, and for the
/// memory that the allocator has not given back yet.
#[derive(Clone, Copy)]
pub enum Buffer {
    /// A window of input. One is decoded while the next is read.
    Input,
    /// The part of a window that has been parsed.
    Parsed,
    /// Arrow rows on their way from the parser to the encoder.
    Rows,
    /// Parquet row groups that are not finished.
    RowGroups,
    /// Rows that a sink holds to sort or to merge them.
    Sink,
}

impl Buffer {
    pub fn bytes(self) -> usize {
        let of_all = BUDGET
            .load(Ordering::Relaxed)
            .saturating_sub(FIXED_BYTES + RESERVED.load(Ordering::Relaxed));
        let of_load = (of_all / LOADS.load(Ordering::Relaxed).max(1)).max(LEAST_BYTES_OF_LOAD);
        let percent = |share: usize| of_load / 100 * share;
        match self {
            Buffer::Input => percent(6).min(INPUT_BYTES_PER_CORE * crate::cores()),
            Buffer::Parsed => percent(18),
            Buffer::Rows => percent(8),
            Buffer::RowGroups => percent(22),
            Buffer::Sink => percent(15),
        }
    }
}
