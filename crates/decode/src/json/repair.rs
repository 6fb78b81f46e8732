//! Rewrites a record that is almost JSON as JSON. It changes syntax, and never completes a value.

use super::syntax::{escape, number};
use crate::repair::{Kinds, Repair};
use skippr_columnar::print::write_string;
use skippr_columnar::scan::line_end;

/// Framing bytes before a record, such as a schema registry's five, are no longer than this.
const LONGEST_PREFIX: usize = 16;
const MAX_ENCODINGS: usize = 3;

#[derive(Default)]
pub(crate) struct Repaired {
    /// Any number of objects, back to back. `NaN` and the infinities stand in it as numbers.
    pub json: Vec<u8>,
    pub kinds: Kinds,
    /// Some backslash starts no escape, so its writer escaped none.
    has_raw_backslashes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Beyond {
    /// The text ends before the record does.
    RanOut,
    Invalid,
}

type Step<T = ()> = Result<T, Beyond>;

pub(crate) fn repair(record: &[u8], levels: usize) -> Step<Repaired> {
    let mut repaired = Repaired::default();
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    let prefix = record.iter().take(LONGEST_PREFIX).position(|&byte| byte == b'{').unwrap_or(0);
    let is_magic =
        record.first().is_some_and(is_binary) || str::from_utf8(&record[..prefix]).is_err();
    let record = &record[if is_magic { prefix } else { 0 }..];
    repaired.kinds.extend(is_magic.then_some(Repair::Padding));
    let text = str::from_utf8(record)
        .map_err(|error| error.error_len().map_or(Beyond::RanOut, |_| Beyond::Invalid))?;
    Rewriter { rest: text, out: &mut repaired }.records(levels, MAX_ENCODINGS)?;
    if repaired.has_raw_backslashes && !repaired.kinds.contains(&Repair::EncodedTwice) {
        // The strings before that backslash were read without knowing it.
        repaired.json.clear();
        Rewriter { rest: text, out: &mut repaired }.records(levels, MAX_ENCODINGS)?;
    }
    Ok(repaired)
}

/// The length of the object at the start of `text`, if it can be repaired and ends on its line.
pub(crate) fn length_on_line(text: &[u8], levels: usize) -> Option<usize> {
    // The line may be a whole file, so only as much of it is looked at as the object needs.
    let mut window = 1024;
    loop {
        let seen = &text[..text.len().min(window)];
        let line = seen[..line_end(seen, 0)].utf8_chunks().next()?.valid();
        let mut out = Repaired::default();
        let mut rewriter = Rewriter { rest: line, out: &mut out };
        match rewriter.value(levels) {
            Ok(()) => return Some(line.len() - rewriter.rest.len()),
            Err(Beyond::RanOut) if line.len() + char::MAX.len_utf8() > window => window *= 4,
            Err(_) => return None,
        }
    }
}

struct Rewriter<'a> {
    rest: &'a str,
    out: &'a mut Repaired,
}

impl Rewriter<'_> {
    fn records(&mut self, levels: usize, encodings: usize) -> Step {
        let mut after_record = false;
        loop {
            self.skip_filler()?;
            match self.rest.chars().next() {
                None => return Ok(()),
                Some('{') => self.value(levels)?,
                Some(',') if after_record => self.pass(1, Repair::Comma),
                Some('"') if encodings > 0 => {
                    let inner = self.string()?;
                    self.out.kinds.insert(Repair::EncodedTwice);
                    let (inner, before) = (inner.trim(), self.out.json.len());
                    let listed = inner.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
                    let mut rewriter = Rewriter { rest: listed.unwrap_or(inner), out: self.out };
                    // Any other string is a value, and must not pass for a comment or padding.
                    if rewriter.records(levels, encodings - 1).is_err()
                        || self.out.json.len() == before
                    {
                        return Err(Beyond::Invalid);
                    }
                }
                Some(_) => return Err(Beyond::Invalid),
            }
            after_record = true;
        }
    }

    fn pass(&mut self, bytes: usize, kind: Repair) {
        self.rest = &self.rest[bytes..];
        self.out.kinds.insert(kind);
    }

    fn peek(&self) -> Step<char> {
        self.rest.chars().next().ok_or(Beyond::RanOut)
    }

    fn eat(&mut self, letter: char) -> bool {
        self.rest.strip_prefix(letter).map(|rest| self.rest = rest).is_some()
    }

    /// Passes space, padding and comments.
    fn skip_filler(&mut self) -> Step {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if self.rest.starts_with("//") || self.rest.starts_with('#') {
                self.pass(self.rest.find(['\n', '\r']).unwrap_or(self.rest.len()), Repair::Comment);
            } else if let Some(comment) = self.rest.strip_prefix("/*") {
                self.pass(comment.find("*/").ok_or(Beyond::RanOut)? + 4, Repair::Comment);
            } else if let Ok(pad @ ('\0' | '\u{1A}' | '\u{1E}' | '\u{A0}' | '\u{FEFF}')) =
                self.peek()
            {
                self.pass(pad.len_utf8(), Repair::Padding);
            } else {
                return Ok(());
            }
        }
    }

    fn value(&mut self, levels: usize) -> Step {
        match self.peek()? {
            '{' | '[' | '(' if levels == 0 => Err(Beyond::Invalid),
            '{' => self.container('}', levels),
            '[' => self.container(']', levels),
            '(' => {
                self.out.kinds.insert(Repair::PythonLiteral);
                self.container(')', levels)
            }
            _ if self.at_string() => {
                self.string().map(|text| write_string(text.as_bytes(), &mut self.out.json))
            }
            _ => self.bare_value(),
        }
    }

    fn container(&mut self, close: char, levels: usize) -> Step {
        let is_object = close == '}';
        self.rest = &self.rest[1..];
        self.out.json.push(if is_object { b'{' } else { b'[' });
        self.skip_filler()?;
        while !self.eat(close) {
            if is_object {
                self.key()?;
            }
            self.value(levels - 1)?;
            let before = self.rest.len();
            self.skip_filler()?;
            let (is_apart, has_comma) = (self.rest.len() < before, self.eat(','));
            self.skip_filler()?;
            let goes_on = self.peek()? != close;
            // `1 000` and `"5" x"` are one value each, so only a clear start stands in for a comma.
            let starts_entry = (self.at_string() && (is_apart || is_object)) || self.peek()? == '{';
            if goes_on && !has_comma && !starts_entry {
                return Err(Beyond::Invalid);
            }
            self.out.kinds.extend((goes_on != has_comma).then_some(Repair::Comma));
            self.out.json.extend(goes_on.then_some(b','));
        }
        self.out.json.push(if is_object { b'}' } else { b']' });
        Ok(())
    }

    fn key(&mut self) -> Step {
        let key = if self.at_string() {
            self.string()?
        } else {
            let is_stop = |letter: char| !letter.is_alphanumeric() && !"_$-.".contains(letter);
            let length = self.rest.find(is_stop).ok_or(Beyond::RanOut)?;
            let key = Some(self.rest[..length].to_owned()).filter(|key| !key.is_empty());
            self.pass(length, Repair::Quotes);
            key.ok_or(Beyond::Invalid)?
        };
        self.skip_filler()?;
        if self.peek()? != ':' {
            return Err(Beyond::Invalid);
        }
        self.eat(':');
        write_string(key.as_bytes(), &mut self.out.json);
        self.out.json.push(b':');
        self.skip_filler()
    }

    fn bare_value(&mut self) -> Step {
        let stop = |letter: char| ",:{}[]()\"'“”‘’/#\n\r\0".contains(letter);
        let word = self.rest[..self.rest.find(stop).ok_or(Beyond::RanOut)?].trim_end();
        self.rest = &self.rest[word.len()..];
        let is_number = !word.is_empty() && number(word.as_bytes(), 0) == Ok(word.len());
        let (json, kind) = match word {
            "true" | "false" | "null" => (word, None),
            _ if is_number => (word, None),
            "True" => ("true", Some(Repair::PythonLiteral)),
            "False" => ("false", Some(Repair::PythonLiteral)),
            "None" => ("null", Some(Repair::PythonLiteral)),
            "NaN" | "nan" => ("NaN", Some(Repair::NotFinite)),
            "Infinity" | "inf" => ("Infinity", Some(Repair::NotFinite)),
            "-Infinity" | "-inf" => ("-Infinity", Some(Repair::NotFinite)),
            _ => return self.bare_text(word),
        };
        self.out.json.extend_from_slice(json.as_bytes());
        self.out.kinds.extend(kind);
        Ok(())
    }

    fn bare_text(&mut self, word: &str) -> Step {
        let may_be_cut =
            ["true", "false", "null", "undefined"].iter().any(|keyword| keyword.starts_with(word));
        let is_whole = word.ends_with(char::is_alphanumeric) && !self.rest.starts_with('/');
        // Before a quote, the word may be the start of text whose opening quote is lost.
        if may_be_cut || !is_whole || self.rest.trim_start().starts_with(['"', '\'', '#']) {
            return Err(Beyond::Invalid);
        }
        self.out.kinds.insert(Repair::Quotes);
        write_string(word.as_bytes(), &mut self.out.json);
        Ok(())
    }

    fn at_string(&self) -> bool {
        self.rest
            .strip_prefix('u')
            .unwrap_or(self.rest)
            .starts_with(['"', '\'', '“', '”', '‘', '’'])
    }

    fn string(&mut self) -> Step<String> {
        if self.rest.starts_with('u') {
            self.pass(1, Repair::PythonLiteral);
        }
        let open = self.peek()?;
        self.eat(open);
        self.out.kinds.extend((open != '"').then_some(Repair::Quotes));
        let close = match open {
            '“' => '”',
            '‘' => '’',
            same => same,
        };
        let mut escaped = false;
        let is_end = |letter: char| {
            let is_end = letter == close && !escaped;
            escaped = letter == '\\' && !escaped;
            is_end
        };
        let raw = &self.rest[..self.rest.find(is_end).ok_or(Beyond::RanOut)?];
        self.rest = &self.rest[raw.len() + close.len_utf8()..];
        self.out.kinds.extend(raw.contains(|l: char| l < ' ').then_some(Repair::ControlCharacter));
        let unescaped = unescape(raw, open == '\'', &mut self.out.kinds);
        Ok(unescaped.filter(|_| !self.out.has_raw_backslashes).unwrap_or_else(|| {
            self.out.has_raw_backslashes = true;
            // Whoever wrote `C:\data\new` escaped nothing, so its `\n` is no line break either.
            self.out.kinds.insert(Repair::BadEscape);
            raw.replace(&format!("\\{close}"), &close.to_string())
        }))
    }
}

/// `None` if a backslash starts no escape.
fn unescape(mut raw: &str, is_python: bool, kinds: &mut Kinds) -> Option<String> {
    let mut text = String::new();
    while let Some(at) = raw.find('\\') {
        text += &raw[..at];
        raw = &raw[at..];
        let hex = |digits: usize| {
            let digits =
                raw.get(2..2 + digits).filter(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()));
            u32::from_str_radix(digits?, 16).ok()
        };
        let (letter, length, kind) = match (escape(raw.as_bytes(), 0), raw.as_bytes().get(1)?) {
            (Ok((letter, length)), _) => (letter, length, None),
            (_, b'\'') => ('\'', 2, (!is_python).then_some(Repair::BadEscape)),
            (_, b'u') => (hex(4).map(|_| '\u{FFFD}')?, 6, Some(Repair::LoneSurrogate)),
            (_, b'x') if is_python => (char::from_u32(hex(2)?)?, 4, Some(Repair::PythonLiteral)),
            (_, b'U') if is_python => (char::from_u32(hex(8)?)?, 10, Some(Repair::PythonLiteral)),
            _ => return None,
        };
        text.push(letter);
        kinds.extend(kind);
        raw = &raw[length..];
    }
    Some(text + raw)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syntax_is_mended_and_values_stay() {
        for (broken, json, kind) in [
            (&br#"{"a":[1,2,],}"#[..], r#"{"a":[1,2]}"#, Repair::Comma),
            (br#"{"a":1 "b":["x" "y"]}"#, r#"{"a":1,"b":["x","y"]}"#, Repair::Comma),
            (
                br#"{'a': (True, None), 'b': u'\xe9\''}"#,
                r#"{"a":[true,null],"b":"é'"}"#,
                Repair::PythonLiteral,
            ),
            (b"{id: 007, city: New York}", r#"{"id":"007","city":"New York"}"#, Repair::Quotes),
            ("{“a”: ‘b’}".as_bytes(), r#"{"a":"b"}"#, Repair::Quotes),
            (b"{\"a\": 1 /* x */} // y", r#"{"a":1}"#, Repair::Comment),
            (br#"{"p":"C:\data\new"}"#, r#"{"p":"C:\\data\\new"}"#, Repair::BadEscape),
            (b"{\"a\":\"x\ny\"}", r#"{"a":"x\ny"}"#, Repair::ControlCharacter),
            (br#"{"a":"\ud83d!"}"#, "{\"a\":\"\u{FFFD}!\"}", Repair::LoneSurrogate),
            (b"\0\0\0\x01\xF4{\"a\":1}\0", r#"{"a":1}"#, Repair::Padding),
            (br#""[{\"a\":1},{\"a\":2}]""#, r#"{"a":1}{"a":2}"#, Repair::EncodedTwice),
            (b"{\"a\": 1 #x\n}", r#"{"a":1}"#, Repair::Comment),
            (br#"{"p":"C:\new","q":"C:\d"}"#, r#"{"p":"C:\\new","q":"C:\\d"}"#, Repair::BadEscape),
            (b"{\"a\":-inf}", r#"{"a":-Infinity}"#, Repair::NotFinite),
        ] {
            let repaired = repair(broken, 8).unwrap_or_else(|_| panic!("{json}"));
            assert_eq!(str::from_utf8(&repaired.json).unwrap(), json);
            assert!(repaired.kinds.contains(&kind), "{json}");
        }
    }

    #[test]
    fn nothing_is_invented_completed_or_dropped() {
        for broken in [
            &br#"{"a":"half"#[..],
            br#"{"a":1"#,
            br#"{"a":}"#,
            br#"{"a":tru}"#,
            br#"{"a":1.}"#,
            b"{a: Room #5\n}",
            br#"{"a":[1,,2]}"#,
            br#"{"a":1,234}"#,
            br#"{"a":"5" x"}"#,
            br#"{"a":http://x}"#,
            br#"{"a":1}]}"#,
            br#"INFO {"a":1}"#,
            br#""// text""#,
            b"{\"a\":\"\xC3\xA9\xC3\"}",
        ] {
            assert!(repair(broken, 8).is_err(), "{}", String::from_utf8_lossy(broken));
        }
    }
}
