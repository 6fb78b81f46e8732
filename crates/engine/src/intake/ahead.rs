//! Opens remote objects before their turn, so that their waits overlap.

use std::collections::VecDeque;
use std::io;

use skippr_formats::Raw;

use super::Pending;

const OBJECTS: usize = 32;
const BYTES: u64 = 32 << 20;
/// Of a large object, only about this much comes before it is read.
const START_BYTES: u64 = 8 << 20;

/// Each object, and its bytes if it is open already.
pub(super) fn opened(
    objects: Vec<Pending>,
) -> impl Iterator<Item = (Pending, Option<io::Result<Raw>>)> {
    let (mut later, mut open, mut bytes) = (objects.into_iter(), VecDeque::new(), 0);
    let weight = |pending: &Pending| pending.object.bytes.min(START_BYTES);
    std::iter::from_fn(move || {
        while open.len() < OBJECTS
            && bytes < BYTES
            && let Some(next) = later.next()
        {
            bytes += weight(&next);
            let raw = next.object.is_remote.then(|| (next.object.open)());
            open.push_back((next, raw));
        }
        open.pop_front().inspect(|(pending, _)| bytes -= weight(pending))
    })
}
