//! Opens remote objects before their turn, so that their waits overlap.

use std::collections::VecDeque;
use std::io;

use skippr_decode::Raw;

use super::Object;

const OBJECTS: usize = 32;
const BYTES: u64 = 32 << 20;
/// Only about this much of a large object is downloaded ahead of its turn.
const START_BYTES: u64 = 8 << 20;

/// Each object, and its bytes if it is open already.
pub(super) fn opened(
    objects: impl Iterator<Item = Object>,
) -> impl Iterator<Item = (Object, Option<io::Result<Raw>>)> {
    let (mut later, mut open, mut bytes) = (objects.fuse(), VecDeque::new(), 0);
    let weight = |object: &Object| object.bytes.min(START_BYTES);
    std::iter::from_fn(move || {
        while open.len() < OBJECTS
            && bytes < BYTES
            && let Some(next) = later.next()
        {
            bytes += weight(&next);
            let raw = (next.is_remote && next.bytes > 0).then(|| (next.open)());
            open.push_back((next, raw));
        }
        open.pop_front().inspect(|(object, _)| bytes -= weight(object))
    })
}
