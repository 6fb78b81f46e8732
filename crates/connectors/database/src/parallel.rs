//! Runs queries side by side, each session on a thread of its own.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;

use skippr_error::{Context, Error, Result};

use crate::{Batch, Reader};

/// Runs all `queries`, as many at once as there are `readers`, which must be at least one. `take`
/// gets each batch on the calling thread, with the index of its query. The batches of one query come
/// in order, and at most two for each reader are in memory.
///
/// The first error cancels the other queries, which may cost their sessions.
pub(crate) fn read_side_by_side<'a>(
    readers: impl IntoIterator<Item = &'a mut Box<dyn Reader>>,
    queries: &[String],
    take: &mut dyn FnMut(usize, Batch) -> Result<()>,
) -> Result<()> {
    let mut readers: Vec<_> = readers.into_iter().take(queries.len()).collect();
    if let [only] = &mut readers[..] {
        let read = |(at, sql): (usize, &String)| only.read(sql, None, &mut |batch| take(at, batch));
        return queries.iter().enumerate().try_for_each(read);
    }
    if readers.is_empty() && !queries.is_empty() {
        return Err(Error::state("there is no session to read with").fix("report this as a bug"));
    }
    let next = &AtomicUsize::new(0);
    std::thread::scope(|scope| {
        // Returning drops the receiver, which ends each query at its next batch.
        let (sender, batches) = sync_channel(readers.len());
        for reader in readers {
            let sender = sender.clone();
            let read = move || {
                let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                for (at, sql) in claims.map_while(|at| Some((at, queries.get(at)?))) {
                    let cancelled = |_| Error::state("the query was cancelled");
                    let mut send = |batch| sender.send(Ok((at, batch))).map_err(cancelled);
                    if let Err(error) = reader.read(sql, None, &mut send) {
                        return drop(sender.send(Err(error)));
                    }
                }
            };
            let thread = std::thread::Builder::new().name("range reader".into());
            thread.spawn_scoped(scope, read).context(|| "cannot start a thread")?;
        }
        drop(sender);
        batches.into_iter().try_for_each(|sent| sent.and_then(|(at, batch)| take(at, batch)))
    })
}
