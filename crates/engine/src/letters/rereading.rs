//! Makes a dead letter a piece of input again, as its source would have given it.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use skippr_connector::adapters::message_chunks;
use skippr_connector::lineage::is_lineage;
use skippr_connector::{Input, Piece};
use skippr_decode::json::syntax::minified;
use skippr_decode::{
    Chunk, FolderKey, ReadError, Reason, RecordFormat, Retried, Unpacker, retagging,
};
use skippr_error::{Error, Result};
use skippr_transform::{EditedRecord, Transform};
use skippr_wal::State;

use super::letter::Letter;
use crate::dead_letters::Context;
use crate::pipeline::Pipeline;

/// A letter that is to be tried.
pub(super) struct Candidate {
    pub letter: Letter,
    pub correction: Option<Vec<u8>>,
    /// Its record may hold a value that is to be dropped or hashed today.
    pub may_be_private: bool,
}

/// A context, ready for use.
pub(super) struct Reading {
    pub context: Context,
    format: Arc<RecordFormat>,
    former: Option<Transform>,
}

pub(super) struct Rereader<'a> {
    pipeline: &'a Pipeline,
    /// By their text. Many letters share one.
    readings: HashMap<Arc<str>, Rc<Reading>>,
}

impl<'a> Rereader<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        Self { pipeline, readings: HashMap::new() }
    }

    /// `None` for a letter that has no origin.
    pub fn reading(&mut self, letter: &Letter) -> Result<Option<Rc<Reading>>> {
        let Some(text) = letter.origin.as_ref().map(|origin| &origin.row.context) else {
            return Ok(None);
        };
        if !self.readings.contains_key(text) {
            let damaged = || {
                Error::state(format!("the context of the dead letter {} is damaged", letter.id))
                    .fix("save its record with `skipprd deadletters export`, and drop it")
            };
            let context: Context = serde_json::from_str(text).map_err(|_| damaged())?;
            let former =
                context.edits.as_ref().map(|edits| edits.rules.transform().ok_or_else(damaged));
            let (former, format) = (former.transpose()?, Arc::new(context.format.clone()));
            self.readings.insert(text.clone(), Rc::new(Reading { context, format, former }));
        }
        Ok(self.readings.get(text).cloned())
    }

    /// As [`Context::refused_by`].
    pub fn refused_by(&mut self, letter: &Letter) -> Result<Option<String>> {
        Ok(self.reading(letter)?.and_then(|reading| reading.context.refused_by.clone()))
    }

    pub fn pieces(
        &mut self,
        index: usize,
        candidate: &Candidate,
        state: &State,
    ) -> Result<Vec<Piece>> {
        let Candidate { letter, correction, .. } = candidate;
        let Some(reading) = self.reading(letter)? else { return Ok(Vec::new()) };
        let unpacker = self.pipeline.unpacker(&letter.namespace);
        let (name, options) = (letter.input().unwrap_or_default(), &unpacker.options);
        let has_folders = self.pipeline.source.capabilities().has_named_inputs;
        let folders = if has_folders { options.folder_keys_in(name) } else { Vec::new() };
        let folder_keys = reading.format.keys_from(name, folders);
        let record = correction.as_ref().unwrap_or(&letter.record);
        let chunks = self.chunks(candidate, &reading, &folder_keys, &unpacker, state);
        let input = Input::new(name.into(), letter.namespace.clone(), None);
        let piece = |mut chunk: Chunk| {
            chunk.folder_keys = folder_keys.clone();
            if let Err(ReadError::Refused { cause, .. }) = chunk.check_header(options) {
                chunk = Chunk::rejected(record.clone(), Reason::Message(cause));
            }
            (chunk.is_first, chunk.is_last) = (true, true);
            chunk.retried = Some(Box::new(Retried { index, format: reading.format.clone() }));
            Piece::new(&input, chunk)
        };
        Ok(chunks.into_iter().map(piece).collect())
    }

    fn chunks(
        &self,
        Candidate { letter, correction, .. }: &Candidate,
        Reading { context, format, former }: &Reading,
        folder_keys: &[FolderKey],
        unpacker: &Unpacker,
        state: &State,
    ) -> Vec<Chunk> {
        let record =
            format.decoded(correction.as_ref().unwrap_or(&letter.record), &unpacker.options);
        let object = || {
            retagging::check(&record)?;
            Some(minified(&record)).filter(|json| json.starts_with(b"{")).ok_or(Reason::NotAnObject)
        };
        let with_types = |json: Vec<u8>| {
            let (mut tagged, tags) =
                (Vec::new(), letter.origin.as_ref().and_then(|one| one.row.tags.as_ref()));
            if context.is_row {
                let fields =
                    state.namespaces.get(&letter.namespace).map(|saved| &saved.schema.fields[..]);
                retagging::row_as_record(
                    &json,
                    fields.unwrap_or_default(),
                    &is_lineage,
                    &mut tagged,
                );
            } else if format.has_cells() {
                retagging::as_cells(&json, &mut tagged);
            } else if let Some(old) =
                tags.and_then(|tags| retagging::with_tags(&letter.record, tags))
            {
                retagging::carry_over(&old, &json, &mut tagged);
            } else {
                tagged = json;
            }
            tagged
        };
        if let (Some(edits), Some(by)) = (&context.edits, former) {
            let restore = |json: Vec<u8>| {
                let (stage, is_presumed) = (edits.stage, edits.is_presumed);
                let edited = EditedRecord { json: &json, by, stage, is_presumed, folder_keys };
                Chunk::of_tagged(self.pipeline.transform(&letter.namespace).restore(&edited))
            };
            let restored = object().map(with_types).map(restore);
            return vec![
                restored.unwrap_or_else(|reason| Chunk::rejected(record.to_vec(), reason)),
            ];
        }
        // A row or an element may be corrected as an object, with its columns' names.
        if (format.is_typed() || (format.has_cells() && correction.is_some()))
            && let Ok(json) = object()
        {
            return vec![Chunk::of_tagged(with_types(json))];
        }
        if !format.is_known() {
            return message_chunks(&record, &letter.namespace, unpacker, &mut Vec::new());
        }
        // It was an element of an array, and must not be taken for a list of records now.
        if correction.is_none() && letter.code == Reason::NotAnObject.code() {
            return vec![format.chunk(&[b"[", &*record, b"]"].concat())];
        }
        vec![format.chunk(&record)]
    }
}
