//! Unfinished last records, which are held back. The checkpoint keeps their text, to make a dead
//! letter if the file goes away.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use skippr_decode::{Chunk, Ending, Reason};
use skippr_error::Result;

use super::landed::LandedObjects;
use super::progress::{Progress, has_gone};
use super::{IsGone, ObjectList};
use crate::Input;
use crate::adapters::window::WindowFiller;
use skippr_wal::Checkpoints;

/// Of a longer record, only the start is kept.
const KEPT_BYTES: usize = 64 << 10;

/// Part of the state format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HeldRecord {
    line: u64,
    /// In base64. Empty where it might hold a value that is to be dropped or hashed.
    text: String,
}

impl HeldRecord {
    pub fn new((text, line): (&[u8], u64), conceals: bool) -> Self {
        let kept = if conceals { 0 } else { text.len().min(KEPT_BYTES) };
        Self { line, text: BASE64_STANDARD.encode(&text[..kept]) }
    }

    /// Whether `start`, the beginning of a file, contains this record's text. True if no text was
    /// kept.
    pub fn is_in(&self, start: &[u8]) -> bool {
        let text = BASE64_STANDARD.decode(&self.text).unwrap_or_default();
        memchr::memmem::find(start, &text[..text.len().min(1024)]).is_some()
    }
}

/// A search for it avoids parsing every checkpoint. Each ending that holds text back starts with
/// `held_`.
const HELD_ENDING: &str = "\"ending\":\"held_";

/// The keys whose checkpoints may hold a record back, each with whether its file is gone or empty.
pub(super) fn holders(
    objects: &ObjectList,
    is_gone: Option<&IsGone>,
    checkpoints: &Checkpoints,
) -> Vec<(String, bool)> {
    let with_loss = |(key, _): (String, _)| {
        let is_lost = is_gone.is_some_and(|is_gone| has_gone(&key, objects, is_gone))
            || objects.get(&key).is_some_and(|object| object.bytes == 0);
        (key, is_lost)
    };
    checkpoints.mentioning(HELD_ENDING).map(with_loss).collect()
}

/// Makes dead letters of the held records whose files are gone. Call it once all files have been
/// read, since a rotated file may have taken a record over.
pub(super) fn bury(
    holders: &[(String, bool)],
    landed: &mut LandedObjects,
    filler: &mut WindowFiller,
) -> Result<()> {
    for (key, is_lost) in holders {
        let Some(mut progress) = landed.progress(key)? else { continue };
        let mut former = std::mem::take(&mut progress.former);
        let lost = is_lost.then_some(&mut progress).into_iter().chain(&mut former);
        let mut has_buried = false;
        for content in lost.filter(|content| content.position.ending.holds_back()) {
            let HeldRecord { line, text } =
                content.held.take().unwrap_or(HeldRecord { line: 0, text: String::new() });
            let mut chunk = Chunk::rejected(
                BASE64_STANDARD.decode(text).unwrap_or_default(),
                Reason::Unfinished,
            );
            (chunk.offset, chunk.line) = (content.position.offset, line);
            let namespace =
                content.namespace.as_ref().unwrap_or(&filler.context.default_namespace).clone();
            filler.push(&Input::new(key.clone(), namespace, None), chunk);
            (content.position.ending, content.version, has_buried) = (Ending::Clean, None, true);
        }
        if has_buried {
            filler.window.updates.push(landed.set(key, Some(&Progress { former, ..progress }))?);
        }
    }
    Ok(())
}
