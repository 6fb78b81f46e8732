//! Requests mostly wait, so they get threads of their own and none of the decoders'.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Maps `items` on up to `width` threads, in order. No item is begun after one has failed.
pub fn side_by_side<T: Sync, R: Send, E: Send>(
    items: &[T],
    width: usize,
    step: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let at = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(at) else { return done };
            done.push((at, step(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))));
        }
    };
    let mut done = std::thread::scope(|scope| {
        let others: Vec<_> = (1..width.min(items.len())).map(|_| scope.spawn(work)).collect();
        let mut done = work();
        for thread in others {
            done.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}
