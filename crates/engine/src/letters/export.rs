//! Dead letters as JSON Lines, for a person to correct.

use serde_json::json;
use skippr_error::Result;

use super::LetterChoice;
use super::letter::Letter;
use super::reading::Letters;
use crate::dead_letters::Context;
use crate::events::Reporter;
use crate::pipeline::Pipeline;
use crate::read::Dataset;

/// Gives `write` a line for each chosen letter, without its line end. Returns their count.
pub fn export_letters(
    pipeline: &Pipeline,
    choice: &LetterChoice,
    reporter: &Reporter,
    write: &mut dyn FnMut(&str) -> Result<()>,
) -> Result<u64> {
    let dataset = Dataset::open(pipeline)?;
    let letters = Letters::open(pipeline, &dataset.state, reporter)?;
    choice.check(pipeline, &letters)?;
    let (mut count, mut withheld, mut last) = (0, 0, None);
    letters.each(&mut |letter| {
        if !choice.has(&letter) {
            return Ok(());
        }
        (count, withheld) = (count + 1, withheld + u64::from(letter.is_withheld()));
        let text = letter.origin.as_ref().map(|origin| &origin.row.context);
        if last.as_ref().map(|(text, _)| text) != text {
            let is_transformed =
                |text| serde_json::from_str::<Context>(text).is_ok_and(|one| one.edits.is_some());
            last = text.map(|text| (text.clone(), is_transformed(text)));
        }
        write(&line(&letter, last.as_ref().map(|last| last.1)))
    })?;
    if withheld > 0 && pipeline.conceals() {
        reporter.warn(format!(
            "{withheld} of these records may hold values that are to be dropped or hashed; keep \
             the export as private as the source"
        ));
    }
    Ok(count)
}

fn line(letter: &Letter, is_transformed: Option<bool>) -> String {
    let mut line = json!({
        "id": letter.id,
        "record": String::from_utf8_lossy(&letter.record),
        "error": letter.error,
        "failure_code": letter.code,
        "namespace": letter.namespace,
        "source_uri": letter.source_uri,
        "line": letter.line,
        "is_transformed": is_transformed,
    });
    if let Some(bytes) = letter.base64() {
        line["record_base64"] = bytes.into();
    }
    // JSON allows these as they are, but they act on a terminal, or end a line in an editor.
    let acts = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    let mut text = String::new();
    for letter in line.to_string().chars() {
        match acts(letter) {
            true => text += &format!("\\u{:04x}", u32::from(letter)),
            false => text.push(letter),
        }
    }
    text
}
