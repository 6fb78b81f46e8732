//! Starts on objects before their turn: remote ones so that their waits overlap, and small
//! compressed ones so that every core helps to unpack them.

use std::collections::VecDeque;
use std::io;
use std::sync::mpsc::{Receiver, channel};

use rayon::{ThreadPool, ThreadPoolBuilder};
use skippr_columnar::cores;
use skippr_columnar::memory::Buffer;
use skippr_decode::Raw;

use super::Object;
use super::rotation::is_packing;

const OBJECTS: usize = 32;
const BYTES: u64 = 32 << 20;
/// Only about this much of a large object is downloaded ahead of its turn.
const START_BYTES: u64 = 8 << 20;

enum Started {
    No,
    Open(io::Result<Raw>),
    Unpacking(Receiver<io::Result<Raw>>),
}

/// Gives each object, and its bytes if it is open already.
pub(super) struct Ahead<I> {
    later: std::iter::Fuse<I>,
    started: VecDeque<(Object, Started)>,
    /// Not the pool that decodes, since these threads may wait for a download.
    unpackers: Option<ThreadPool>,
}

impl<I: Iterator<Item = Object>> Ahead<I> {
    pub fn new(objects: I) -> Self {
        Self { later: objects.fuse(), started: VecDeque::new(), unpackers: None }
    }

    fn has_room(&self) -> bool {
        let (mut bytes, mut unpacking) = (0, 0);
        for (object, started) in &self.started {
            bytes += object.bytes.min(START_BYTES);
            unpacking += usize::from(matches!(started, Started::Unpacking(_)));
        }
        self.started.len() < OBJECTS && bytes < BYTES && unpacking < most_unpacking()
    }

    fn start(&mut self, object: &Object) -> Started {
        let most_text = Buffer::Input.bytes() / most_unpacking();
        // The name is only a hint of what is worth a thread. The content decides how it is read.
        let is_packed = object.key.rsplit_once('.').is_some_and(|(_, ending)| is_packing(ending));
        if object.bytes == 0 {
            Started::No
        } else if is_packed
            && object.bytes <= most_text as u64 / 2
            && let Some(unpackers) = self.unpackers()
        {
            let (raw, (sender, receiver)) = ((object.open)(), channel());
            unpackers.spawn(move || _ = sender.send(raw.and_then(|raw| raw.unpacked(most_text))));
            Started::Unpacking(receiver)
        } else if object.is_remote {
            Started::Open((object.open)())
        } else {
            Started::No
        }
    }

    fn unpackers(&mut self) -> Option<&ThreadPool> {
        if self.unpackers.is_none() {
            // With no handler a panic would end the process. With one, the object is opened in its turn.
            let builder = ThreadPoolBuilder::new().panic_handler(drop);
            self.unpackers = builder.num_threads(cores().min(OBJECTS)).build().ok();
        }
        self.unpackers.as_ref()
    }
}

/// More than there are cores, so that one slow object leaves none idle.
fn most_unpacking() -> usize {
    (2 * cores()).min(OBJECTS)
}

impl<I: Iterator<Item = Object>> Iterator for Ahead<I> {
    type Item = (Object, Option<io::Result<Raw>>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.has_room()
            && let Some(object) = self.later.next()
        {
            let started = self.start(&object);
            self.started.push_back((object, started));
        }
        let (object, started) = self.started.pop_front()?;
        let raw = match started {
            Started::No => None,
            Started::Open(raw) => Some(raw),
            // A file that has changed since, or was half written then, is opened anew.
            Started::Unpacking(receiver) => {
                receiver.recv().ok().filter(|raw| raw.is_ok() && !object.is_being_written(false))
            }
        };
        Some((object, raw))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use skippr_decode::Text;

    use super::*;

    /// `a`, as gzip packs it.
    const PACKED: &[u8] = b"\x1F\x8B\x08\0\0\0\0\0\0\x03\x4B\x04\0\x43\xBE\xB7\xE8\x01\0\0\0";

    #[test]
    fn file_that_changes_before_its_turn_is_opened_anew() {
        let has_changed = Arc::new(AtomicBool::new(false));
        let file = |key: &str| {
            let open = Arc::new(|| Ok((Box::new(Cursor::new(PACKED)) as Text).into()));
            let has_changed = has_changed.clone();
            Object {
                writers: Some(Arc::new(move |_| has_changed.load(Ordering::Relaxed))),
                ..Object::new(key.into(), String::new(), PACKED.len() as u64, open)
            }
        };
        let mut ahead = Ahead::new([file("first.gz"), file("second.gz")].into_iter());
        let mut text = String::new();
        ahead.next().unwrap().1.unwrap().unwrap().bytes.read_to_string(&mut text).unwrap();
        assert_eq!(text, "a");
        has_changed.store(true, Ordering::Relaxed);
        assert!(ahead.next().unwrap().1.is_none());
    }
}
