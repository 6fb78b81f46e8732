//! Strict JSON, token by token. Each function takes a position and returns the one after.

use crate::cell::{Cell, Detail, Token};
use crate::tagged::{self, tag_at};
use skippr_columnar::scan::{self, Block, below, equal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Something else was expected at this position. At the end of the text, it may yet come.
    Expected(&'static &'static str, usize),
    TooDeep,
}

pub type Parsed<T> = Result<T, Fault>;

#[inline(always)]
pub fn skip_space(text: &[u8], mut at: usize) -> usize {
    while text
        .get(at)
        .is_some_and(|&byte| byte <= b' ' && matches!(byte, b' ' | b'\n' | b'\r' | b'\t'))
    {
        at += 1;
    }
    at
}

/// A string whose opening quote is at `at`. The position after it is `cell.end + 1`.
#[inline(always)]
pub(crate) fn string(text: &[u8], at: usize) -> Parsed<Cell> {
    let (mut end, mut detail) = (at + 1, Detail::Plain);
    loop {
        end =
            scan::find(text, end, |word| equal(word, b'"') | equal(word, b'\\') | below(word, 32));
        match text.get(end) {
            Some(b'"') => return Ok(Cell::new(at + 1..end, Token::String, detail)),
            Some(b'\\') => (end, detail) = (escape(text, end)?.1, Detail::Backslashes),
            _ => return Err(Fault::Expected(&"a closing quote", end)),
        }
    }
}

/// The character that the escape at `at` stands for.
pub(crate) fn escape(text: &[u8], at: usize) -> Parsed<(char, usize)> {
    let letter = match text.get(at + 1) {
        Some(&same @ (b'"' | b'\\' | b'/')) => same as char,
        Some(b'n') => '\n',
        Some(b't') => '\t',
        Some(b'r') => '\r',
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'u') => return unicode_escape(text, at),
        _ => return Err(Fault::Expected(&"a valid escape", at + 1)),
    };
    Ok((letter, at + 2))
}

fn unicode_escape(text: &[u8], at: usize) -> Parsed<(char, usize)> {
    let unit = |at: usize| {
        (at + 2..at + 6).try_fold(0, |sum, at| {
            let digit = text.get(at).and_then(|&digit| (digit as char).to_digit(16));
            Ok(sum * 16 + digit.ok_or(Fault::Expected(&"a hex digit", at))? as u16)
        })
    };
    const PAIR: &&str = &"the other half of a surrogate pair";
    let first = unit(at)?;
    if let Some(letter) = char::from_u32(first.into()) {
        return Ok((letter, at + 6));
    }
    word(text, at + 6, b"\\u", PAIR)?;
    match char::decode_utf16([first, unit(at + 6)?]).next() {
        Some(Ok(letter)) => Ok((letter, at + 12)),
        _ => Err(Fault::Expected(PAIR, at)),
    }
}

/// Appends the value of a string that has passed [`string`].
pub fn unescape(raw: &[u8], out: &mut Vec<u8>) {
    let mut at = 0;
    loop {
        let next = scan::find(raw, at, |word| equal(word, b'\\'));
        out.extend_from_slice(&raw[at..next]);
        let Ok((letter, after)) = escape(raw, next) else { return };
        out.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
        at = after;
    }
}

#[inline(always)]
fn digits(text: &[u8], start: usize) -> Parsed<usize> {
    let at = scan::find(text, start, scan::no_digit);
    if at > start { Ok(at) } else { Err(Fault::Expected(&"a digit", at)) }
}

#[inline(always)]
pub(crate) fn number(text: &[u8], start: usize) -> Parsed<usize> {
    let mut at = start + usize::from(text[start] == b'-');
    at = if text.get(at) == Some(&b'0') { at + 1 } else { digits(text, at)? };
    if text.get(at) == Some(&b'.') {
        at = digits(text, at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        at = digits(text, at + 1 + usize::from(matches!(text.get(at + 1), Some(b'+' | b'-'))))?;
    }
    Ok(at)
}

#[inline(always)]
fn word<const N: usize>(
    text: &[u8],
    at: usize,
    word: &[u8; N],
    name: &'static &'static str,
) -> Parsed<usize> {
    match text[at..].first_chunk() {
        Some(found) if found == word => Ok(at + N),
        _ => {
            let same = text[at..].iter().zip(word).take_while(|(found, wanted)| found == wanted);
            Err(Fault::Expected(name, at + same.count()))
        }
    }
}

/// Any value but an object or an array.
#[inline(always)]
pub(crate) fn scalar(text: &[u8], at: usize) -> Parsed<(Cell, usize)> {
    const VALUE: &&str = &"a value";
    let (end, token) = match text.get(at) {
        Some(b'"') => return string(text, at).map(|cell| (cell, cell.end as usize + 1)),
        Some(b'-' | b'0'..=b'9') => (number(text, at)?, Token::Number),
        Some(b't') => (word(text, at, b"true", VALUE)?, Token::Boolean),
        Some(b'f') => (word(text, at, b"false", VALUE)?, Token::Boolean),
        Some(b'n') => (word(text, at, b"null", VALUE)?, Token::Null),
        _ => return Err(Fault::Expected(VALUE, at)),
    };
    Ok((Cell::new(at..end, token, Detail::Plain), end))
}

/// As [`scalar`], from one look at the bytes, for a short string with no escape or a short number with no exponent.
#[inline(always)]
pub(crate) fn short_scalar(bytes: &[u8; 48], at: usize) -> Option<(Cell, usize)> {
    let block = |start: usize| Block::from_array(std::array::from_fn(|lane| bytes[start + lane]));
    let first = bytes[0];
    if first == b'"' {
        let marks =
            |bytes| (equal(bytes, b'"') | equal(bytes, b'\\') | below(bytes, 32)).to_bitmask();
        let near = marks(block(1));
        let end =
            1 + if near != 0 { near } else { marks(block(17)) << 16 }.trailing_zeros() as usize;
        return (bytes[end] == b'"')
            .then(|| (Cell::new(at + 1..at + end, Token::String, Detail::Plain), at + end + 1));
    }
    let sign = usize::from(first == b'-');
    let stops = scan::no_digit(block(0)).to_bitmask() & !(sign as u32);
    let mut end = stops.trailing_zeros() as usize;
    let mut is_valid = (end > sign) & ((bytes[sign] != b'0') | (end == sign + 1));
    if bytes[end] == b'.' {
        let point =
            std::mem::replace(&mut end, (stops & stops.wrapping_sub(1)).trailing_zeros() as usize);
        is_valid &= end > point + 1;
    }
    (is_valid & (end < 16) & (bytes[end] | 32 != b'e'))
        .then(|| (Cell::new(at..at + end, Token::Number, Detail::Plain), at + end))
}

/// `NaN` or an infinity, which only a repaired record holds.
pub(crate) fn not_finite(text: &[u8], at: usize) -> Option<(Cell, usize)> {
    let word = ["NaN", "Infinity", "-Infinity"]
        .into_iter()
        .find(|word| text.get(at..).is_some_and(|rest| rest.starts_with(word.as_bytes())))?;
    Some((Cell::new(at..at + word.len(), Token::Number, Detail::Plain), at + word.len()))
}

/// A key and its colon.
#[inline]
pub fn key(text: &[u8], at: usize) -> Parsed<(Cell, usize)> {
    if text.get(at) != Some(&b'"') {
        return Err(Fault::Expected(&"a quoted key", at));
    }
    let key = string(text, at)?;
    Ok((key, word(text, skip_space(text, key.end as usize + 1), b":", &"a colon")?))
}

/// Calls `entry` at the start of each entry of the container that opens at `at`.
#[inline(always)]
pub fn entries(
    text: &[u8],
    at: usize,
    close: u8,
    mut entry: impl FnMut(usize) -> Parsed<usize>,
) -> Parsed<usize> {
    let mut at = skip_space(text, at + 1);
    if text.get(at) == Some(&close) {
        return Ok(at + 1);
    }
    loop {
        at = entry(at)?;
        if let Some([b',', b'!'..=u8::MAX]) = text[at..].first_chunk() {
            at += 1;
            continue;
        }
        at = skip_space(text, at);
        match text.get(at) {
            Some(b',') => at = skip_space(text, at + 1),
            Some(&byte) if byte == close => return Ok(at + 1),
            _ => return Err(Fault::Expected(&"a comma or a closing bracket", at)),
        }
    }
}

/// Checks a value that may nest `levels` deep, and keeps nothing of it.
pub(crate) fn skip_value(text: &[u8], at: usize, levels: usize) -> Parsed<usize> {
    skip::<false>(text, at, levels)
}

/// As [`skip_value`], in text that we made: it may hold tags, and numbers that are not finite.
pub fn skip_own_value(text: &[u8], at: usize, levels: usize) -> Parsed<usize> {
    skip::<true>(text, at, levels)
}

fn skip<const IS_OWN: bool>(text: &[u8], mut at: usize, levels: usize) -> Parsed<usize> {
    if IS_OWN && tag_at(text, at).is_some() {
        at += tagged::LENGTH;
    }
    match text.get(at) {
        Some(b'{' | b'[') if levels == 0 => Err(Fault::TooDeep),
        Some(b'{') => entries(text, at, b'}', |at| {
            skip::<IS_OWN>(text, skip_space(text, key(text, at)?.1), levels - 1)
        }),
        Some(b'[') => entries(text, at, b']', |at| skip::<IS_OWN>(text, at, levels - 1)),
        _ => Ok(scalar(text, at)
            .or_else(|fault| not_finite(text, at).filter(|_| IS_OWN).ok_or(fault))?
            .1),
    }
}

/// Whether it is one value of strict JSON. Its strings are not checked to be UTF-8.
pub fn is_valid(text: &[u8], levels: usize) -> bool {
    skip_value(text, skip_space(text, 0), levels)
        .is_ok_and(|end| skip_space(text, end) == text.len())
}

/// Appends JSON without tags or the space between its tokens. What is not finite becomes a string.
pub fn minify(json: &[u8], out: &mut Vec<u8>) {
    let mut at = skip_space(json, 0);
    while at < json.len() {
        if tag_at(json, at).is_some() {
            at += tagged::LENGTH;
            continue;
        }
        let unquoted =
            matches!(json[at], b'N' | b'I' | b'-').then(|| not_finite(json, at)).flatten();
        let end = unquoted.map_or_else(|| token_end(json, at), |(_, end)| end);
        out.extend(unquoted.map(|_| b'"'));
        out.extend_from_slice(&json[at..end]);
        out.extend(unquoted.map(|_| b'"'));
        at = skip_space(json, end);
    }
}

pub fn minified(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    minify(json, &mut out);
    out
}

/// Appends JSON as it is, but on one line.
pub fn compact(json: &[u8], out: &mut Vec<u8>) {
    if memchr::memchr(b'\n', json).is_none() {
        return out.extend_from_slice(json);
    }
    let mut at = skip_space(json, 0);
    while at < json.len() {
        let end = token_end(json, at);
        out.extend_from_slice(&json[at..end]);
        at = skip_space(json, end);
    }
}

fn token_end(json: &[u8], at: usize) -> usize {
    match json[at] {
        b'"' => string(json, at).map_or(json.len(), |cell| cell.end as usize + 1),
        _ => at + 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_scalar_agrees_with_the_general_one() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let letters =
                &b"0123456789012345678901234567890123456789..\",-eE\\\n"[..random.usize(10..49)];
            let mut text: [u8; 48] = std::array::from_fn(|_| *random.choice(letters).unwrap());
            text[0] = *random.choice(b"\"\"-01.t").unwrap();
            if let Some(found) = short_scalar(&text, 0) {
                assert_eq!(format!("{:?}", Parsed::Ok(found)), format!("{:?}", scalar(&text, 0)));
                taken += 1;
            }
        }
        assert!(taken > 5_000, "only {taken} of the texts were short");
    }
}
