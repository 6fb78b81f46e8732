//! Cells that are merged downwards over several records.
//!
//! A label, such as a region or an order's number, holds for each of them. An amount, such as the
//! order's postage, must count once, as it does in the sheet's own sums. So it stays in the first.

use std::collections::BTreeMap;

use skippr_schema::Key;
use skippr_schema::names::normalize;

use super::heading::Merges;
use super::row::Row;

/// A column whose name ends in one of these has numbers that nobody adds up.
const NAMING_WORDS: [&str; 9] =
    ["id", "no", "nr", "num", "number", "code", "ref", "zip", "postcode"];
/// These must be the whole name, since `Last year` has amounts.
const PERIODS: [&str; 5] = ["year", "quarter", "month", "week", "day"];

/// By column: the text of a label, and its last row.
#[derive(Default)]
pub(super) struct Spans(BTreeMap<u32, (Vec<u8>, u32)>);

impl Spans {
    /// Fills in the labels from the rows above. `left` is the column of the first name in `header`.
    pub fn carry_down(&mut self, row: &mut Row, merges: &Merges, header: &[Key], left: u32) {
        if !self.0.is_empty() {
            self.0.retain(|_, (_, last)| row.number <= *last);
            self.0.iter().for_each(|(&column, (text, _))| row.fill(column, text));
        }
        for merge in merges.starting_in(row.number).iter().filter(|merge| merge.end.0 > row.number)
        {
            let (column, at) = (merge.start.1, merge.start.1.saturating_sub(left) as usize);
            let has_labels =
                || at == 0 || header.get(at).is_some_and(|key| names_labels(&key.text));
            let is_label = |cell: &&[u8]| {
                !is_number(cell) || (cell.iter().all(u8::is_ascii_digit) && has_labels())
            };
            if let Some(text) = row.get(column).filter(is_label) {
                self.0.insert(column, (text.to_vec(), merge.end.0));
            }
        }
    }
}

fn is_number(cell: &[u8]) -> bool {
    str::from_utf8(cell).is_ok_and(|text| text.parse::<f64>().is_ok())
}

fn names_labels(spelling: &str) -> bool {
    let name = normalize(spelling);
    let before_id = spelling.strip_suffix("ID").or(spelling.strip_suffix("Id"));
    before_id.is_some_and(|rest| rest.ends_with(char::is_lowercase))
        || spelling.trim_end().ends_with('#')
        || name.rsplit('_').next().is_some_and(|word| NAMING_WORDS.contains(&word))
        || PERIODS.contains(&&*name)
}
