//! Tells the format from the content, with the name as a hint.

use super::ReadError;
use crate::options::Format;

const OTHER_FORMATS: [(&[u8], &str); 12] = [
    (b"PAR1", "a Parquet file"),
    (b"Obj\x01", "an Avro file"),
    (b"ARROW1", "an Arrow file"),
    (b"PK\x03\x04", "a zip archive or a workbook"),
    (b"\xD0\xCF\x11\xE0", "an old Office document"),
    (b"%PDF-", "a PDF"),
    (b"\xFD7zXZ", "compressed with xz"),
    (b"\x89PNG", "an image"),
    (b"\xFF\xD8\xFF", "an image"),
    (b"SQLite format 3", "an SQLite database"),
    (b"<?xml", "XML"),
    (b"BZh91AY&SY", "compressed with bzip2"),
];

pub(crate) fn is_json(head: &[u8], name: &str, chosen: Option<Format>) -> Result<bool, ReadError> {
    let refuse = |what: &str| ReadError::Refused {
        cause: format!("it is {what}, and only JSON and delimited text can be read"),
        fix: "convert it, or leave it out with `exclude`".into(),
    };
    if let Some((_, what)) = OTHER_FORMATS.iter().find(|(magic, _)| head.starts_with(magic)) {
        return Err(refuse(what));
    }
    if let Some(format) = chosen {
        return Ok(matches!(format, Format::Json | Format::Jsonl));
    }
    let start = head.trim_ascii_start();
    if start.starts_with(b"<") && memchr::memmem::find(start, b"</").is_some() {
        return Err(refuse("XML or HTML"));
    }
    let name = name.to_lowercase();
    let named = |endings: &[&str]| name.split('.').skip(1).any(|part| endings.contains(&part));
    let lines =
        || head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|l| !l.is_empty());
    let records = lines().filter(|line| starts_record(line)).count();
    if starts_as_json(head) || records * 2 > lines().count() {
        return Ok(true);
    }
    if named(&["json", "jsonl", "ndjson"]) {
        let is_table = lines().all(|line| {
            !matches!(line[0], b'{' | b'[') && line.iter().any(|byte| b",;|\t".contains(byte))
        });
        return Ok(!is_table || lines().count() < 2 || head.contains(&b'{'));
    }
    let is_control = |byte: &&u8| **byte < b' ' && !byte.is_ascii_whitespace();
    if head.iter().filter(is_control).count() * 20 > head.len() {
        return Err(refuse("binary data"));
    }
    Ok(!named(&["csv", "tsv"]) && head.trim_ascii_start().starts_with(b"{"))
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
