//! Works out a context for the dead letters of formats 1 and 2, which kept none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use skippr_connector::{ReadContext, ReadMode, SourceEvent, Stop};
use skippr_decode::{RecordFormat, Stage, retagging};
use skippr_error::Result;
use skippr_wal::State;

use super::letter::{Letter, Origin};
use crate::dead_letters::{Context, ContextRow, Edits, REFUSED};
use crate::pipeline::Pipeline;

/// Gives each letter that has no origin one, where that can be told. A delimited row needs its
/// file's header, so its file must still have that row.
pub(super) fn presume_origins(
    letters: &mut [&mut Letter],
    pipeline: &Pipeline,
    stop: &Stop,
) -> Result<()> {
    let mut rows: HashMap<String, Vec<&mut Letter>> = HashMap::new();
    for letter in letters.iter_mut().filter(|letter| letter.origin.is_none()) {
        match presumed(letter, pipeline) {
            Some(context) => letter.origin = Some(origin(context.to_text())),
            None => {
                rows.entry(letter.source_uri.clone().unwrap_or_default()).or_default().push(letter)
            }
        }
    }
    if rows.is_empty() || !pipeline.source.capabilities().has_named_inputs {
        return Ok(());
    }
    let (context, unread) = (pipeline.read_context(ReadMode::Sample, stop, true), State::default());
    let mut reader =
        pipeline.source.clone().open(&ReadContext { worker: None, ..context }, &unread)?;
    while !rows.is_empty() {
        let pieces = match reader.next(Duration::from_millis(100), &unread)? {
            SourceEvent::Data(data) => data.pieces,
            SourceEvent::End { .. } => break,
            _ => continue,
        };
        for piece in pieces {
            let Some(wanted) = rows.get_mut(&piece.input.name) else { continue };
            let format = RecordFormat::of(&piece.chunk, None, pipeline.source.read_options());
            let context = Context { format, ..Context::default() }.to_text();
            let is_here = |letter: &mut &mut Letter| {
                letter.position.is_some_and(|at| piece.chunk.has_record(&letter.record, at as u64))
            };
            wanted
                .extract_if(.., is_here)
                .for_each(|one| one.origin = Some(origin(context.clone())));
        }
        rows.retain(|_, wanted| !wanted.is_empty());
    }
    Ok(())
}

pub(super) fn origin(context: Arc<str>) -> Origin {
    Origin { row: ContextRow { context, ..ContextRow::default() }, ..Origin::default() }
}

/// `None` for a delimited row.
fn presumed(letter: &Letter, pipeline: &Pipeline) -> Option<Context> {
    let of = |format| Context { format, ..Context::default() };
    let transform = pipeline.transforms.of(&letter.namespace);
    let stage = match &*letter.code {
        REFUSED => return Some(Context::of_rows(transform.edit_rules())),
        "unreadable_message" => return Some(Context::default()),
        "stray_quote" | "surplus_cells" | "missing_cells" | "possible_total" => return None,
        "invalid_xml" => return Some(of(RecordFormat::xml())),
        "invalid_json" | "not_an_object" | "too_deep" if !letter.record.starts_with(b"<") => {
            return Some(of(RecordFormat::json()));
        }
        "no_record_field" => Stage::Document,
        "embedded_field" => Stage::Concealed,
        _ => Stage::Reshaped,
    };
    match letter.record.trim_ascii_start().first() {
        Some(b'<') => Some(of(RecordFormat::xml())),
        Some(b'{' | b'[') => {
            // The rules of that time are not known. Today's are the best guess, and a hash is
            // known by its look, so a wrong guess neither hashes twice nor lets a value through.
            let may_be_edited =
                transform.rules.quotes_edits() && retagging::check(&letter.record).is_ok();
            let edits = Edits { stage, rules: transform.edit_rules(), is_presumed: true };
            Some(Context { edits: may_be_edited.then_some(edits), ..of(RecordFormat::json()) })
        }
        _ => None,
    }
}
