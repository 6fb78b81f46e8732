//! Starts on objects before their turn: remote ones so that their waits overlap, and small
//! compressed ones so that every core helps to unpack them.

use std::cell::OnceCell;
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
    unpackers: OnceCell<Option<ThreadPool>>,
}

impl<I: Iterator<Item = Object>> Ahead<I> {
    pub fn new(objects: I) -> Self {
        Self { later: objects.fuse(), started: VecDeque::new(), unpackers: OnceCell::new() }
    }

    fn open_more(&mut self) {
        let weight = |object: &Object| object.bytes.min(START_BYTES);
        let mut bytes: u64 = self.started.iter().map(|(object, _)| weight(object)).sum();
        while self.started.len() < OBJECTS
            && bytes < BYTES
            && let Some(object) = self.later.next()
        {
            bytes += weight(&object);
            let raw = (object.is_remote && object.bytes > 0).then(|| (object.open)());
            self.started.push_back((object, raw.map_or(Started::No, Started::Open)));
        }
    }

    /// Takes more objects than there are cores, so that a slow one leaves none idle.
    fn unpack_more(&mut self) {
        let count = (2 * cores()).min(OBJECTS);
        let most_text = Buffer::Input.bytes() / count;
        // The name is only a hint of what is worth a thread. The content decides how it is read.
        let is_worth_it = |object: &Object| {
            (1..=most_text as u64 / 2).contains(&object.bytes)
                && object.key.rsplit_once('.').is_some_and(|(_, ending)| is_packing(ending))
        };
        for (object, started) in self.started.iter_mut().take(count) {
            if matches!(started, Started::Unpacking(_) | Started::Open(Err(_)))
                || !is_worth_it(object)
            {
                continue;
            }
            let Some(unpackers) = self.unpackers.get_or_init(new_pool) else { return };
            let (sender, receiver) = channel();
            let raw = match std::mem::replace(started, Started::Unpacking(receiver)) {
                Started::Open(raw) => raw,
                _ => (object.open)(),
            };
            unpackers.spawn(move || _ = sender.send(raw.and_then(|raw| raw.unpacked(most_text))));
        }
    }
}

fn new_pool() -> Option<ThreadPool> {
    // With no handler a panic would end the process. With one, the object is opened in its turn.
    ThreadPoolBuilder::new().panic_handler(drop).num_threads(cores().min(OBJECTS)).build().ok()
}

impl<I: Iterator<Item = Object>> Iterator for Ahead<I> {
    type Item = (Object, Option<io::Result<Raw>>);

    fn next(&mut self) -> Option<Self::Item> {
        self.open_more();
        self.unpack_more();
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
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

    use skippr_decode::Text;

    use super::*;

    /// `a`, as gzip packs it.
    const PACKED: &[u8] = b"\x1F\x8B\x08\0\0\0\0\0\0\x03\x4B\x04\0\x43\xBE\xB7\xE8\x01\0\0\0";

    #[test]
    fn compressed_objects_are_downloaded_as_far_ahead_as_any() {
        let opened = Arc::new(AtomicUsize::new(0));
        let object = |number: usize| {
            let opened = opened.clone();
            let open = Arc::new(move || {
                opened.fetch_add(1, Ordering::Relaxed);
                Ok((Box::new(Cursor::new(PACKED)) as Text).into())
            });
            let bytes = PACKED.len() as u64;
            Object {
                is_remote: true,
                ..Object::new(format!("{number}.gz"), String::new(), bytes, open)
            }
        };
        let mut ahead = Ahead::new((0..100).map(object));
        ahead.next();
        assert_eq!(opened.load(Ordering::Relaxed), OBJECTS);
        assert_eq!(ahead.filter(|(_, raw)| raw.is_some()).count(), 99);
        assert_eq!(opened.load(Ordering::Relaxed), 100);
    }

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
