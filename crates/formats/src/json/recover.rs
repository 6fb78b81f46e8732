//! Finds where a broken record ends, so that it takes no neighbour with it and leaves no piece of
//! itself to be read as a record.

use memchr::memmem;

use super::syntax::{key, skip_space};
use crate::scan::line_end;

/// Bounds the search through lines that each leave a bracket open.
const MAX_OPEN_LINES: usize = 64;

/// `None` if that depends on text still to come.
pub(crate) fn broken_end(text: &[u8], start: usize, in_array: bool, more: bool) -> Option<usize> {
    let found = match text[start] {
        b'{' | b'[' => match balanced_end(text, start, in_array) {
            Balance::At(end) => Some(end),
            Balance::RanOut if more => None,
            _ => next_element(text, start, in_array).or_else(|| next_line(text, start, in_array)),
        },
        _ => {
            let end = line_end(text, start);
            let element = memchr::memchr(b'{', &text[start..end]).filter(|_| in_array);
            Some(element.map_or(end, |at| start + at)).filter(|&end| end < text.len())
        }
    };
    found.or((!more).then_some(text.len()))
}

enum Balance {
    At(usize),
    Never,
    RanOut,
}

/// Most broken records still close their brackets.
fn balanced_end(text: &[u8], start: usize, in_array: bool) -> Balance {
    let mut skipper = Skipper::default();
    let Some(length) = skipper.feed(&text[start..]) else { return Balance::RanOut };
    let end = start + length;
    if skipper.depth > 0 {
        return Balance::Never;
    }
    let mut rest = text[end..].iter().filter(|byte| !matches!(byte, b' ' | b'\t' | b'\r'));
    match (rest.next(), rest.next()) {
        (None, _) | (Some(b','), None) => Balance::RanOut,
        (Some(b'\n' | b'{'), _) | (Some(b','), Some(b'\n' | b'{')) => Balance::At(end),
        (Some(b']'), _) if in_array => Balance::At(end),
        _ => Balance::Never,
    }
}

/// Follows brackets and quotes over text that comes in pieces.
#[derive(Default)]
pub(crate) struct Skipper {
    depth: usize,
    in_string: bool,
    escaped: bool,
    after_newline: bool,
    /// The last byte that is not space.
    last: u8,
    open_lines: usize,
}

impl Skipper {
    /// How much of `text` belongs to the record, once it has closed or a new line starts another.
    pub fn feed(&mut self, text: &[u8]) -> Option<usize> {
        for (at, &byte) in text.iter().enumerate() {
            if std::mem::replace(&mut self.after_newline, byte == b'\n') && byte == b'{' {
                self.open_lines += 1;
                if !matches!(self.last, b',' | b'[' | b':') || self.is_runaway() {
                    return Some(at);
                }
            }
            match byte {
                b'\n' => (self.in_string, self.escaped) = (false, false),
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth == 1 => {
                    self.depth = 0;
                    return Some(at + 1);
                }
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if !byte.is_ascii_whitespace() {
                self.last = byte;
            }
        }
        None
    }

    fn is_runaway(&self) -> bool {
        self.open_lines > MAX_OPEN_LINES && self.depth > MAX_OPEN_LINES
    }
}

/// In an array on one line, the next element is the next object that starts with the same key.
fn next_element(text: &[u8], start: usize, in_array: bool) -> Option<usize> {
    let (_, opening_end) = key(text, skip_space(text, start + 1)).ok().filter(|_| in_array)?;
    let line = &text[..line_end(text, start)];
    memmem::find_iter(line.get(opening_end..)?, &text[start..opening_end]).find_map(|at| {
        let before = text[..opening_end + at].trim_ascii_end();
        before.ends_with(b",").then(|| before.len() - 1)
    })
}

/// Whether the record's first line leaves its contents to the lines below.
pub(crate) fn opens_a_block(text: &[u8], start: usize) -> bool {
    text[start..line_end(text, start)].trim_ascii() == b"{"
}

/// The end of the line before the next one that starts a record.
fn next_line(text: &[u8], start: usize, in_array: bool) -> Option<usize> {
    let mut end = line_end(text, start);
    let first_line = text[start..end].trim_ascii_end();
    let spans_lines = matches!(first_line.last(), Some(b'{' | b'[' | b','));
    let wraps_a_list = first_line.ends_with(b"[") && !in_array;
    let indent = text[..start].iter().rev().take_while(|&&b| b == b' ' || b == b'\t').count();
    while end < text.len() {
        let next_end = line_end(text, end + 1);
        let line = &text[end + 1..next_end];
        let content = line.trim_ascii_start();
        let own_indent = line.len() - content.len();
        let starts_record = match content.first() {
            Some(b'{') if own_indent == 0 && text[..end].trim_ascii_end().ends_with(b"}") => true,
            Some(b'{') if wraps_a_list && is_list_item(text, next_end)? => false,
            Some(b'{' | b'[') => !spans_lines || own_indent <= indent,
            Some(b']') => in_array && (own_indent < indent || own_indent == 0),
            _ => false,
        };
        if starts_record {
            return Some(end);
        }
        end = next_end;
    }
    None
}

/// Whether the line that ends here is followed by more of a list. `None` at the end of the text.
fn is_list_item(text: &[u8], line_end: usize) -> Option<bool> {
    let next = text.get(skip_space(text, line_end));
    let has_comma = text[..line_end].trim_ascii_end().ends_with(b",");
    (line_end < text.len()).then_some(has_comma || next == Some(&b']'))
}
