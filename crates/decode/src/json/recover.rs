//! Finds where a broken record ends, so that it takes no neighbour with it and leaves no piece of
//! itself to be read as a record.

use memchr::memmem;

use super::repair::length_on_line;
use super::syntax::{Fault, skip_space, skip_value};
use skippr_columnar::scan::line_end;

/// Bounds the search through lines that each leave a bracket open.
const MAX_OPEN_LINES: usize = 64;

/// A run of valid objects this long is taken for records, not for a list inside the broken one.
const CONVINCING_BYTES: usize = 64 << 10;
const LEVELS: usize = 128;

/// `None` if that depends on text still to come.
pub(crate) fn broken_end(
    text: &[u8],
    start: usize,
    fault_at: usize,
    in_array: bool,
    more: bool,
) -> Option<usize> {
    let found = match text[start] {
        b'{' if is_block(text, start) => block_end(text, start),
        b'{' if let Some(end) = repairable_end(text, start, in_array, more) => Some(end),
        b'{' | b'[' => match next_on_line(text, start, fault_at, in_array, more)? {
            Some(end) => Some(end),
            None => match balanced_end(text, start, in_array, more) {
                Balance::At(end) => Some(end),
                Balance::RanOut if more => None,
                _ => next_line(text, start, in_array, more),
            },
        },
        b'/' | b'#' => comment_end(text, start, more),
        _ => {
            let end = line_end(text, start);
            let element = memchr::memchr(b'{', &text[start..end]).filter(|_| in_array);
            Some(element.map_or(end, |at| start + at)).filter(|&end| end < text.len())
        }
    };
    found.or((!more).then_some(text.len()))
}

/// Where a record in a loose dialect ends, if what follows it may follow a record.
fn repairable_end(text: &[u8], start: usize, in_array: bool, more: bool) -> Option<usize> {
    let end = start + length_on_line(&text[start..], LEVELS)?;
    let next = skip_space(text, end);
    let fits = match text.get(next) {
        None => !more,
        Some(b',' | b']') => in_array,
        Some(byte) => *byte == b'{',
    };
    fits.then_some(end)
}

/// A block comment ends where it is closed, unless it holds a place where a chunk may be cut.
fn comment_end(text: &[u8], start: usize, more: bool) -> Option<usize> {
    let (rest, line_end) =
        (&text[start..], Some(line_end(text, start)).filter(|&end| end < text.len()));
    if !rest.starts_with(b"/*") {
        return line_end;
    }
    let record =
        memmem::find_iter(rest, b"\n{").find(|&at| rest[..at].trim_ascii_end().ends_with(b"}"));
    match memmem::find(&rest[..record.unwrap_or(rest.len())], b"*/") {
        Some(close) => Some(start + close + 2),
        None => line_end.filter(|_| record.is_some() || !more),
    }
}

/// The space before `at` on its line, if there is nothing else. A chunk may start in mid-line.
pub(crate) fn indent_at(text: &[u8], at: usize) -> Option<usize> {
    let indent = text[..at].iter().rev().take_while(|&&byte| byte == b' ' || byte == b'\t').count();
    text[..at - indent].ends_with(b"\n").then_some(indent)
}

/// Whether the record is pretty-printed: a brace on its own, with an indented key below.
pub(crate) fn is_block(text: &[u8], start: usize) -> bool {
    let first = skip_space(text, start + 1);
    text[start] == b'{'
        && first > start + 1
        && text.get(first) == Some(&b'"')
        && indent_at(text, first) > indent_at(text, start).or(Some(0))
}

/// Indentation outlives a lost bracket or quote, so it says where a pretty-printed record ends.
fn block_end(text: &[u8], start: usize) -> Option<usize> {
    let inner = indent_at(text, skip_space(text, start + 1))?;
    let mut end = line_end(text, start);
    loop {
        let first = skip_space(text, end);
        match (*text.get(first)?, indent_at(text, first).is_some_and(|indent| indent < inner)) {
            (b'}', true) => return Some(first + 1),
            (b'{' | b'[' | b']', true) => return Some(end),
            _ => end = line_end(text, first),
        }
    }
}

enum Balance {
    At(usize),
    Never,
    RanOut,
}

/// Most broken records still close their brackets.
fn balanced_end(text: &[u8], start: usize, in_array: bool, more: bool) -> Balance {
    let mut skipper = Skipper::default();
    let Some(length) = skipper.feed(&text[start..]) else { return Balance::RanOut };
    let end = start + length;
    if skipper.depth > 0 {
        return Balance::Never;
    }
    let mut rest = text[end..].iter().filter(|byte| !matches!(byte, b' ' | b'\t' | b'\r'));
    match (rest.next(), rest.next()) {
        (None, _) | (Some(b','), None) if more => Balance::RanOut,
        (None, _) | (Some(b','), None) => Balance::At(end),
        (Some(b'\n' | b'{'), _) | (Some(b','), Some(b'\n')) => Balance::At(end),
        (Some(b']'), _) | (Some(b','), Some(b'{')) if in_array => Balance::At(end),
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

/// Where records share a line, the broken one ends before the first run of valid objects that no
/// bracket of its own closes. Quotes cannot be trusted here: one too few turns them all around.
fn next_on_line(
    text: &[u8],
    start: usize,
    fault_at: usize,
    in_array: bool,
    more: bool,
) -> Option<Option<usize>> {
    let line = &text[..line_end(text, start)];
    let is_open = more && line.len() == text.len();
    // A string that lacks its closing quote ends at the next record's first quote.
    let last_quote = line.get(start..fault_at).map(|valid| memchr::memrchr(b'"', valid));
    let Some(last_quote) = last_quote else { return Some(None) };
    let mut from = start + last_quote.map_or(1, |at| at.max(2) - 1);
    while let Some(found) = line.get(from..).and_then(|rest| memmem::find(rest, b"{\"")) {
        let (candidate, mut at) = (from + found, from + found);
        let before = line[..candidate].trim_ascii_end();
        let before = if in_array { before.strip_suffix(b",") } else { Some(before) };
        from = candidate + 1;
        let Some(before) = before.filter(|before| before.trim_ascii_end().ends_with(b"}")) else {
            continue;
        };
        while line.get(at) == Some(&b'{') && at - candidate < CONVINCING_BYTES {
            match skip_value(line, at, LEVELS) {
                Ok(end) => at = skip_space(line, end),
                Err(Fault::Expected(_, stop)) if stop >= line.len() && is_open => return None,
                Err(_) => break,
            }
            if in_array && line.get(at) == Some(&b',') {
                at = skip_space(line, at + 1);
            }
        }
        let after = skip_space(line, at + usize::from(in_array && line.get(at) == Some(&b']')));
        match line.get(after) {
            None if is_open => return None,
            None | Some(b'{') if at > candidate => return Some(Some(before.len())),
            _ => from = from.max(at),
        }
    }
    (!is_open).then_some(None)
}

/// The end of the line before the next one that starts a record.
fn next_line(text: &[u8], start: usize, in_array: bool, more: bool) -> Option<usize> {
    let mut end = line_end(text, start);
    let first_line = text[start..end].trim_ascii_end();
    let spans_lines = matches!(first_line.last(), Some(b'{' | b'[' | b','));
    let wraps_a_list = first_line.ends_with(b"[") && !in_array;
    let indent = indent_at(text, start).unwrap_or(0);
    while end < text.len() {
        let next_end = line_end(text, end + 1);
        let line = &text[end + 1..next_end];
        let content = line.trim_ascii_start();
        let own_indent = line.len() - content.len();
        let starts_record = match content.first() {
            Some(b'{') if own_indent == 0 && text[..end].trim_ascii_end().ends_with(b"}") => true,
            Some(b'{') if wraps_a_list && is_list_item(text, next_end, more)? => false,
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

/// Whether the line that ends here is followed by more of a list. `None` if that is to come.
fn is_list_item(text: &[u8], line_end: usize, more: bool) -> Option<bool> {
    let next = text.get(skip_space(text, line_end));
    let has_comma = text[..line_end].trim_ascii_end().ends_with(b",");
    (next.is_some() || !more).then_some(has_comma || next == Some(&b']'))
}
