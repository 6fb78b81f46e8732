//! Finds the records in JSON text. Cutting and shredding share this walk, so they agree on them.

use std::ops::Range;

use super::recover::{broken_end, indent_at, is_block};
use super::repair::{Beyond, repair};
use super::syntax::{Fault, Parsed, scalar, skip_space, skip_value};
use crate::options::Limits;
use crate::reject::Reason;
use skippr_columnar::scan::line_end;

pub(crate) enum Found {
    Record(Range<usize>),
    Broken(Range<usize>, Reason),
    /// No further record, or none that is certain until more text comes.
    Nothing,
}

pub(crate) struct Records<'a> {
    text: &'a [u8],
    /// More text may follow.
    more: bool,
    depth: usize,
    at: usize,
    /// The walk is inside a top-level array, whose elements are the records.
    pub in_array: bool,
    /// The last broken record was valid all the way to the end of the text.
    ran_out: bool,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], in_array: bool, more: bool, limits: &Limits) -> Self {
        Self { text, more, depth: limits.depth, at: 0, in_array, ran_out: false }
    }

    /// Moves past the next record. `parse` reads the object at a position and returns its end.
    #[inline]
    pub fn next(&mut self, parse: impl FnOnce(usize) -> Parsed<usize>) -> Found {
        let Some(start) = self.next_start() else { return Found::Nothing };
        let is_object = self.text[start] == b'{';
        let parsed =
            if is_object { parse(start) } else { skip_value(self.text, start, self.depth) };
        let fault = match parsed.map(|end| (end, self.ends_record(start, end))) {
            Ok((_, None)) => return Found::Nothing,
            Ok((end, Some(true))) => {
                self.at = end;
                return match is_object {
                    true => Found::Record(start..end),
                    false => Found::Broken(start..end, Reason::NotAnObject),
                };
            }
            Ok((end, Some(false))) => Fault::Expected(&"the end of the record", end),
            Err(fault) => fault,
        };
        self.broken(start, fault)
    }

    #[cold]
    fn broken(&mut self, start: usize, fault: Fault) -> Found {
        let fault_at = if let Fault::Expected(_, at) = fault { at } else { start };
        self.ran_out = fault_at >= self.text.len();
        if self.ran_out && self.more {
            return Found::Nothing;
        }
        let Some(end) = broken_end(self.text, start, fault_at, self.in_array, self.more) else {
            return Found::Nothing;
        };
        let end = start + self.text[start..end].trim_ascii_end().len().max(1);
        self.at = end;
        let reason = match fault {
            Fault::TooDeep => Reason::TooDeep(self.depth),
            Fault::Expected(_, at) if at >= end => Reason::Unfinished,
            Fault::Expected(expected, at) => Reason::Syntax { expected, at: at - start + 1 },
        };
        Found::Broken(start..end, reason)
    }

    /// Passes the space, commas and array brackets between two records.
    #[inline]
    fn next_start(&mut self) -> Option<usize> {
        let (mut at, mut separated) = (self.at, false);
        loop {
            at = skip_space(self.text, at);
            match self.text.get(at)? {
                b',' => {}
                b']' => self.in_array = false,
                b'[' if !(self.in_array && separated) && self.opens_records(at)? => {
                    self.in_array = true;
                }
                _ => break,
            }
            (at, separated) = (at + 1, true);
        }
        if !separated && is_line_start(self.text, at) {
            self.in_array = false;
        }
        Some(at)
    }

    /// Whether the bracket at `at` opens an array of records, rather than `[1,2]` or `[INFO]`.
    fn opens_records(&self, mut at: usize) -> Option<bool> {
        let first = skip_space(self.text, at + 1);
        if self.text.get(first).map_or(!self.more, |&byte| byte == b']') {
            return Some(true);
        }
        loop {
            at = skip_space(self.text, at + 1);
            if self.text.get(at) == Some(&b'{') {
                return Some(true);
            }
            at = match scalar(self.text, at) {
                Ok((_, end)) => skip_space(self.text, end),
                Err(Fault::Expected(_, stop)) if stop >= self.text.len() => stop,
                Err(_) => return Some(false),
            };
            match self.text.get(at) {
                Some(b',') => {}
                None if self.more => return None,
                _ => return Some(false),
            }
        }
    }

    /// Whether what follows lets a record end here. Half of `{"a":1},"b":2}` must not land.
    #[inline]
    fn ends_record(&self, start: usize, end: usize) -> Option<bool> {
        let text = self.text;
        if is_block(text, start) && indent_at(text, end - 1) != indent_at(text, start).or(Some(0)) {
            let next =
                text[end..].iter().find(|&&byte| byte != b',' && !byte.is_ascii_whitespace());
            match next {
                Some(b'"' | b'}') => return Some(false),
                None if self.more => return None,
                _ => {}
            }
        }
        let mut comma = false;
        for &byte in &self.text[end..] {
            match byte {
                b' ' | b'\t' => {}
                b',' if self.in_array => return Some(true),
                b',' if !comma => comma = true,
                b']' if self.in_array => return Some(true),
                b']' => return self.line_is_over(end),
                b'\n' | b'\r' => return Some(true),
                b'{' | b'[' => return Some(!comma),
                _ => return Some(false),
            }
        }
        (!self.more).then_some(true)
    }

    fn line_is_over(&self, at: usize) -> Option<bool> {
        let end = line_end(self.text, at);
        let is_blank = self.text[at..end]
            .iter()
            .all(|byte| byte.is_ascii_whitespace() || b",]".contains(byte));
        (!is_blank || end < self.text.len() || !self.more).then_some(is_blank)
    }
}

fn is_line_start(text: &[u8], at: usize) -> bool {
    at > 0 && text[at - 1] == b'\n'
}

/// The records from `from` on that are objects, or may be once they are repaired.
pub(crate) fn objects<'a>(
    text: &'a [u8],
    from: usize,
    in_array: bool,
    limits: &Limits,
) -> impl Iterator<Item = Range<usize>> + use<'a> {
    let (mut records, depth) = (Records::new(&text[from..], in_array, false, limits), limits.depth);
    let all =
        std::iter::from_fn(move || match records.next(|at| skip_value(&text[from..], at, depth)) {
            Found::Record(span) | Found::Broken(span, _) => {
                Some(from + span.start..from + span.end)
            }
            Found::Nothing => None,
        });
    all.filter(|span| text[span.clone()].iter().take(8).any(|&byte| byte == b'{'))
}

/// The end of the last record that is certainly whole, and the state of the walk there.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cut {
    pub end: usize,
    pub in_array: bool,
}

/// Cuts text that more will follow.
pub(crate) fn cut(text: &[u8], in_array: bool, limits: &Limits) -> Cut {
    last_line_boundary(text, in_array).unwrap_or_else(|| walk(text, in_array, true, limits).0)
}

/// Cuts text that more may follow much later, so no whole record should be left waiting.
pub(crate) fn cut_last(text: &[u8], in_array: bool, more: bool, limits: &Limits) -> (Cut, Tail) {
    let skip = last_line_boundary(text, in_array).unwrap_or(Cut { end: 0, in_array });
    let (rest, tail) = walk(&text[skip.end..], skip.in_array, more, limits);
    (Cut { end: skip.end + rest.end, ..rest }, tail)
}

/// What comes after the last whole record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tail {
    Nothing,
    /// An array that is not closed.
    OpenArray,
    /// A record that its writer may still be writing.
    OpenRecord,
}

/// In valid JSON, `}` and then `{` at the start of a line can only be two records. That finds a
/// cut in JSON Lines without reading them.
fn last_line_boundary(text: &[u8], in_array: bool) -> Option<Cut> {
    if in_array {
        return None;
    }
    memchr::memmem::rfind_iter(text, b"\n{").find_map(|at| {
        let before = text[..at].trim_ascii_end();
        before.ends_with(b"}").then_some(Cut { end: before.len(), in_array: false })
    })
}

fn walk(text: &[u8], in_array: bool, more: bool, limits: &Limits) -> (Cut, Tail) {
    let mut records = Records::new(text, in_array, more, limits);
    let mut cut = Cut { end: 0, in_array };
    loop {
        let end = match records.next(|at| skip_value(text, at, limits.depth)) {
            Found::Nothing if records.in_array => return (cut, Tail::OpenArray),
            Found::Nothing => return (cut, Tail::Nothing),
            Found::Broken(record, _)
                if records.ran_out
                    && is_one_open_record(&text[record.start..], records.in_array) =>
            {
                return (cut, Tail::OpenRecord);
            }
            // Its writer's dialect is not strict JSON, and it has no newline yet.
            Found::Broken(record, _)
                if record.end == text.len()
                    && text[record.start] == b'{'
                    && repair(&text[record.clone()], limits.depth).err()
                        == Some(Beyond::RanOut)
                    && !text[record.clone()].contains(&b'\n') =>
            {
                return (cut, Tail::OpenRecord);
            }
            Found::Record(record) | Found::Broken(record, _) => record.end,
        };
        cut = Cut { end, in_array: records.in_array };
    }
}

/// Whether `rest`, valid as far as it goes, is a record being written and not a line that is over.
fn is_one_open_record(rest: &[u8], in_array: bool) -> bool {
    let (first, later) = rest.split_at(line_end(rest, 0));
    if in_array || later.is_empty() || first.trim_ascii() == b"{" {
        return true;
    }
    let later = later.trim_ascii_end();
    let last_line = memchr::memrchr(b'\n', later).map(|at| &later[at + 1..]);
    last_line.is_some_and(|line| !line.starts_with(b"{") || line.ends_with(b","))
}
