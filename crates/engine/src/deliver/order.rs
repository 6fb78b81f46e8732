//! Refuses an `order_by` column that a sink would sort otherwise than its values mean.

use arrow_array::cast::AsArray;
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema, Type};
use skippr_wal::{Segment, State};

use crate::modes::WriteMode;
use crate::pipeline::Pipeline;
use crate::sink::read_segments;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Looks at the rows of a namespace's next load. A column that is pinned as `string` is meant to
/// be compared as text.
pub(super) fn check(
    pipeline: &Pipeline,
    state: &State,
    namespace: &str,
    segments: &[Segment],
) -> Result<()> {
    let WriteMode::Merge { order_by, .. } = pipeline.modes.of(namespace) else { return Ok(()) };
    let (saved, pins) = (&state.namespaces[namespace], pipeline.pins(namespace));
    for field in saved.schema.fields.iter().filter(|field| order_by.contains(&field.name)) {
        let column = &field.name;
        let refusal =
            Error::config(format!("cannot order the rows of {namespace} by \"{column}\""));
        if matches!(field.ty, Type::Json | Type::Struct(_) | Type::Array(_) | Type::Map(..)) {
            return Err(refusal
                .cause("it holds objects or arrays, which have no order")
                .fix("name a column of times or numbers in order_by; the rows wait in the WAL"));
        }
        if field.ty != Type::String || pins.iter().any(|pin| pin.names(column, field)) {
            continue;
        }
        let Some((meaning, types)) = meaning_of_text(pipeline, field, segments)? else { continue };
        let name = &pipeline.name;
        let empty = if saved.rows.has_reached_a_sink() { ", empty the table" } else { "" };
        return Err(refusal
            .cause(format!("it is text that holds {meaning}, and text sorts letter by letter"))
            .fix(format!(
                "pin its type under `columns:` as {types}{empty}, run `skipprd reset -p {name}` and \
                 sync again; or, if all its values have one width and form, pin it as string"
            )));
    }
    Ok(())
}

/// What the column holds if that is not plain text, with the types that would order it.
fn meaning_of_text(
    pipeline: &Pipeline,
    field: &Field,
    segments: &[Segment],
) -> Result<Option<(&'static str, &'static str)>> {
    let schema = Schema { fields: vec![field.clone()] };
    let (mut numbers, mut values) = (0, 0);
    for batch in read_segments(segments, pipeline.home.store(), &schema) {
        for text in batch?.column(0).as_string::<i32>().iter().flatten().map(str::trim) {
            if looks_like_a_time(text) {
                return Ok(Some(("times", "timestamp_ns, timestamp_ntz_ns or date")));
            }
            numbers += u64::from(looks_like_a_number(text));
            values += u64::from(!text.is_empty());
        }
    }
    // Now and then, an id in hexadecimal has digits alone.
    Ok((numbers > 0 && numbers * 2 >= values).then_some(("numbers", "long or decimal(38,9)")))
}

fn looks_like_a_number(text: &str) -> bool {
    let is_part = |byte: u8| byte.is_ascii_digit() || b"+-.,' ".contains(&byte);
    text.bytes().any(|byte| byte.is_ascii_digit())
        && (text.bytes().all(is_part) || text.parse::<f64>().is_ok_and(f64::is_finite))
}

/// A date of three numbers or a time of day at the start, or a month's name beside numbers.
fn looks_like_a_time(text: &str) -> bool {
    let end = text.find(|letter: char| !letter.is_ascii_digit() && !"-/.:".contains(letter));
    let start = &text[..end.unwrap_or(text.len())];
    let widths = |marks: &[char]| start.split(marks).map(str::len).collect::<Vec<_>>();
    let is_date = matches!(
        widths(&['-', '/', '.'])[..],
        [4, 1..=2, 1..=2] | [1..=2, 1..=2, 4] | [1..=2, 1..=2, 2]
    );
    let is_clock = matches!(widths(&[':', '.'])[..], [1..=2, 2, ..]) && start.contains(':');
    let words = || text.split([' ', '-', '/', ',', ':', '.']).filter(|word| !word.is_empty());
    let is_month = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_alphabetic())
            && MONTHS
                .iter()
                .any(|month| word.get(..3).is_some_and(|own| own.eq_ignore_ascii_case(month)))
    };
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    is_date || is_clock || (words().any(is_month) && words().any(is_number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_numbers_are_told_from_ids_and_words() {
        let times = ["2026-01-01T09:00:00.5Z", "1/2/2026", "9:05", "Fri, 2 Jan 2026", "02-JAN-26"];
        let numbers = ["9", "-1,234.5", "1e9", "1.10"];
        let texts = ["01ARZ3NDEKTSV4RRFFQ69G5FAV", "550e8400-e29b-41d4", "march", "v", "é", ""];
        assert!(times.into_iter().all(looks_like_a_time));
        assert!(numbers.into_iter().all(|own| looks_like_a_number(own) && !looks_like_a_time(own)));
        assert!(!texts.into_iter().any(|own| looks_like_a_number(own) || looks_like_a_time(own)));
    }
}
