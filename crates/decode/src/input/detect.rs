//! Tells the format from the content, with the name as a hint.

use super::ReadError;
use crate::json;
use crate::options::{Format, Limits, ReadOptions};

const OTHER_FORMATS: [(&[u8], &str); 13] = [
    (b"%PDF-", "a PDF"),
    (b"{\\rtf", "a rich text document"),
    (b"\x89PNG", "an image"),
    (b"\xFF\xD8\xFF", "an image"),
    (b"GIF89a", "an image"),
    (b"SQLite format 3", "an SQLite database"),
    (b"ORC\n", "an ORC file"),
    (b"ORC\x11", "an ORC file"),
    (b"PARE\0", "an encrypted Parquet file"),
    (b"FEA1\0", "a Feather file of version 1"),
    (b"7z\xBC\xAF", "a 7z archive"),
    (b"Rar!\x1A", "a RAR archive"),
    (b"\x04\x22\x4D\x18", "compressed with LZ4"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    Json,
    Delimited,
    Xml,
}

pub(crate) fn refuse(what: &str) -> ReadError {
    ReadError::Refused {
        cause: format!("it is {what}, which is not a format that skipprd reads"),
        fix: "save it as CSV, JSON, XML, xlsx, Parquet, Avro or Arrow, or leave it out with `exclude`"
            .into(),
    }
}

pub(super) fn syntax(head: &[u8], name: &str, options: &ReadOptions) -> Result<Syntax, ReadError> {
    let has_control =
        head.iter().take(1024).any(|&byte| byte < b' ' && !byte.is_ascii_whitespace());
    let is_other = |(magic, _): &&(&[u8], _)| {
        head.starts_with(magic) && (has_control || !magic.starts_with(b"ORC"))
    };
    if let Some((_, what)) = OTHER_FORMATS.iter().find(is_other) {
        return Err(refuse(what));
    }
    if has_control && head.get(257..262) == Some(b"ustar") {
        return Err(refuse("a tar archive"));
    }
    Ok(match options.format {
        Some(Format::Json | Format::Jsonl) => Syntax::Json,
        Some(Format::Xml) => Syntax::Xml,
        Some(_) => Syntax::Delimited,
        None if is_xml(head, name)? => Syntax::Xml,
        None if is_json(head, name, options.delimiter_char())? => Syntax::Json,
        None => Syntax::Delimited,
    })
}

/// A header such as `<TICKER>,<DATE>` starts with a bracket too.
fn is_xml(head: &[u8], name: &str) -> Result<bool, ReadError> {
    let start = head.trim_ascii_start();
    let has = |text: &[u8], part: &[u8]| memchr::memmem::find(text, part).is_some();
    let is_marked_up =
        has(start, b"</") || has(start, b"/>") || name.to_lowercase().contains(".xml");
    if !(start.starts_with(b"<?xml") || start.starts_with(b"<") && is_marked_up) {
        return Ok(false);
    }
    let opening = start[..start.len().min(1024)].to_ascii_lowercase();
    let mut tags = opening.split(|&byte| byte == b'<').skip(1);
    let root =
        tags.find(|tag| tag.first().is_some_and(u8::is_ascii_alphabetic)).unwrap_or_default();
    if has(&opening, b"<!doctype html") || root.starts_with(b"html>") || root.starts_with(b"html ")
    {
        return Err(refuse("a web page"));
    }
    if has(root, b"urn:schemas-microsoft-com:office:spreadsheet") {
        return Err(refuse("an Excel 2003 XML workbook"));
    }
    Ok(true)
}

fn is_json(head: &[u8], name: &str, delimiter: Option<char>) -> Result<bool, ReadError> {
    let named = |endings: &[&str]| is_named(name, endings);
    let lines =
        || head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|l| !l.is_empty());
    let records = || lines().filter(|line| starts_record(line)).count();
    if starts_as_json(head) || records() * 2 > lines().count() {
        return Ok(true);
    }
    if named(&["json", "jsonl", "ndjson"]) {
        let is_table = lines().all(|line| {
            !matches!(line[0], b'{' | b'[') && line.iter().any(|byte| b",;|\t".contains(byte))
        });
        return Ok(!is_table || lines().count() < 2 || head.contains(&b'{'));
    }
    // Hive parts its cells with the first control characters. DOS ends a file with one, and terminals colour text.
    let is_usual = |byte: u8| matches!(byte, 1..=3 | 0x1A | 0x1B) || delimiter == Some(byte.into());
    let is_control = |byte: &&u8| **byte < b' ' && !byte.is_ascii_whitespace() && !is_usual(**byte);
    if head.iter().filter(is_control).count() * 20 > head.len() {
        return Err(refuse("binary data"));
    }
    let has_json = || head.trim_ascii_start().starts_with(b"{") || first_json_line(head).is_some();
    Ok(!named(&["csv", "tsv"]) && has_json())
}

/// Whether the name has one of these endings, perhaps before others, as `a.csv.gz` and `a.log-20260101` do.
pub(super) fn is_named(name: &str, endings: &[&str]) -> bool {
    let parts = name.rsplit('/').next().unwrap_or(name).split('.').skip(1);
    let mut words = parts.filter_map(|part| part.split(['-', '_']).next());
    words.any(|word| endings.iter().any(|ending| word.eq_ignore_ascii_case(ending)))
}

/// Where the first line starts that is a whole JSON object. No table has such a line.
pub(super) fn first_json_line(text: &[u8]) -> Option<usize> {
    let later = memchr::memmem::find_iter(text, b"\n{\"").map(|at| at + 1);
    text.starts_with(b"{\"").then_some(0).into_iter().chain(later).find(|&start| {
        let line = text[start..].split(|&byte| byte == b'\n').next().unwrap_or_default();
        json::is_valid(line.trim_ascii_end(), Limits::default().depth)
    })
}

/// A header such as `[Order Id],[Name]` starts with a bracket too.
fn starts_as_json(head: &[u8]) -> bool {
    let mut tokens = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (tokens.next(), tokens.next()),
        (Some(b'{'), None | Some(b'"' | b'}')) | (Some(b'['), None | Some(b'{' | b'[' | b']'))
    ) || head.starts_with(b"\"{\\\"")
}

/// Whether the line is an object, perhaps after a few bytes of framing.
fn starts_record(line: &[u8]) -> bool {
    let framing = if line[0].is_ascii_control() {
        line.iter().take(8).position(|&byte| byte == b'{')
    } else {
        None
    };
    matches!(line[framing.unwrap_or(0)..], [b'{', b'"' | b'\'', ..])
}
