//! Decides how an `order_by` column of text is compared, or refuses it.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use skippr_connector::{TextOrder, WriteMode, read_segments};
use skippr_error::{Error, Result};
use skippr_schema::{Field, Schema, Type, calendar};
use skippr_wal::{QueueId, Segment, TableQueue};

use crate::committer::Committer;
use crate::dead_letters::schema_of;
use crate::pipeline::Pipeline;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The text columns of a namespace's next load that are not to be compared letter by letter.
/// One that is pinned as `string` is meant to be.
pub(super) fn text_orders(
    id: &QueueId,
    queue: &TableQueue,
    mode: &WriteMode,
    pipeline: &Pipeline,
    committer: &Committer,
) -> Result<BTreeMap<String, TextOrder>> {
    let mut orders = BTreeMap::new();
    let (WriteMode::Merge { order_by, .. }, Some(namespace)) = (mode, id.namespace()) else {
        return Ok(orders);
    };
    let (schema, pins) =
        (committer.read(|state| schema_of(state, &id.table).clone())?, pipeline.pins(namespace));
    let segments = &queue.segments[..queue.next_load()];
    for field in schema.fields.iter().filter(|field| order_by.contains(&field.name)) {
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
        let census = ValueKindCounts::take(pipeline, field, segments)?;
        let order = census.order();
        if order.is_none() && census.is_misleading() {
            let again = match pipeline.reload_command(id) {
                Some(command) => format!("set date_format or decimal_separator, and run {command}"),
                None => "convert it with `skipprd metadata apply`".into(),
            };
            return Err(refusal
                .cause("it is text that holds times or numbers, and they are not all in ISO 8601 or plain digits")
                .fix(format!(
                    "pin its type under `columns:` or {again}; \
                     or pin it as string, to compare it letter by letter"
                )));
        }
        orders.extend(order.map(|order| (column.clone(), order)));
    }
    Ok(orders)
}

/// How many of a column's values are of each kind. Empty ones do not count.
#[derive(Default)]
struct ValueKindCounts {
    values: u64,
    iso_times: u64,
    plain_numbers: u64,
    like_times: u64,
    like_numbers: u64,
}

impl ValueKindCounts {
    fn take(pipeline: &Pipeline, field: &Field, segments: &[Segment]) -> Result<Self> {
        let (schema, mut census) = (Schema::new(vec![field.clone()]), Self::default());
        for batch in read_segments(segments, pipeline.storage.store(), &schema) {
            for text in batch?.column(0).as_string::<i32>().iter().flatten() {
                census.values += u64::from(!text.is_empty());
                census.iso_times += u64::from(is_iso_time(text));
                census.plain_numbers += u64::from(is_plain_number(text));
                census.like_times += u64::from(looks_like_a_time(text.trim()));
                census.like_numbers += u64::from(looks_like_a_number(text.trim()));
            }
        }
        Ok(census)
    }

    fn order(&self) -> Option<TextOrder> {
        let kinds = [(self.iso_times, TextOrder::Times), (self.plain_numbers, TextOrder::Numbers)];
        kinds.into_iter().find(|(count, _)| *count == self.values).map(|(_, order)| order)
    }

    /// Now and then an id in hexadecimal has digits alone, so a few numbers mean nothing.
    fn is_misleading(&self) -> bool {
        self.like_times > 0 || self.like_numbers * 2 > self.values
    }
}

/// In one of the forms that every warehouse reads: a date, or a time with its seconds.
fn is_iso_time(text: &str) -> bool {
    let is_usual = |byte: u8| byte.is_ascii_digit() || b"-+:.TZ ".contains(&byte);
    let bytes = text.as_bytes();
    calendar::parse(bytes).is_some()
        && bytes.get(4) == Some(&b'-')
        && (bytes.len() == 10 || bytes.get(16) == Some(&b':'))
        && text.bytes().all(is_usual)
}

/// Whether it fits `decimal(38,10)` as it is written.
fn is_plain_number(text: &str) -> bool {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let are_digits = |part: &str, most| {
        (1..=most).contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    are_digits(whole, 28) && are_digits(fraction, 10)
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
                .any(|month| word.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(month)))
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
        assert!(
            numbers.into_iter().all(|text| looks_like_a_number(text) && !looks_like_a_time(text))
        );
        assert!(
            !texts.into_iter().any(|text| looks_like_a_number(text) || looks_like_a_time(text))
        );
    }
}
