//! Text in the log is in its column's character set, where a query gets it converted by the server.
//!
//! The server's tables differ from everyone else's in places: its `latin1` is not quite cp1252, nor
//! its `sjis` Shift JIS. So for all but Unicode, it is asked about each character once.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use skippr_error::Result;

use super::bytes::{big, little};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Charset {
    Binary,
    Utf8,
    Ucs2,
    Utf16,
    Utf16Le,
    Utf32,
    /// Its index among those that have been met.
    Legacy(usize),
}

impl Charset {
    pub fn comma(self) -> &'static [u8] {
        match self {
            Self::Ucs2 | Self::Utf16 => b"\0,",
            Self::Utf16Le => b",\0",
            Self::Utf32 => b"\0\0\0,",
            _ => b",",
        }
    }
}

/// Converts each of some characters from the character set of that name.
pub(crate) type Convert = Box<dyn FnMut(&str, &[&[u8]]) -> Result<Vec<String>> + Send>;

pub(crate) struct Charsets {
    /// The name of each collation's character set, by the collation's id.
    names: HashMap<u32, String>,
    legacy: Vec<Legacy>,
    convert: Convert,
}

struct Legacy {
    name: String,
    /// The length of the character that starts with each byte.
    widths: [usize; 256],
    single: [Option<char>; 256],
    multiple: HashMap<u64, char>,
}

impl Charsets {
    pub fn new(names: HashMap<u32, String>, convert: Convert) -> Self {
        Self { names, legacy: Vec::new(), convert }
    }

    /// `None` if the server has no such collation.
    pub fn of(&mut self, collation: u32) -> Option<Charset> {
        Some(match &**self.names.get(&collation)? {
            "binary" => Charset::Binary,
            "utf8" | "utf8mb3" | "utf8mb4" => Charset::Utf8,
            "ucs2" => Charset::Ucs2,
            "utf16" => Charset::Utf16,
            "utf16le" => Charset::Utf16Le,
            "utf32" => Charset::Utf32,
            name => Charset::Legacy(
                self.legacy.iter().position(|known| known.name == name).unwrap_or_else(|| {
                    self.legacy.push(Legacy::new(name));
                    self.legacy.len() - 1
                }),
            ),
        })
    }

    /// As UTF-8, which is not valid where the text was not.
    #[inline]
    pub fn decode<'t>(&mut self, charset: Charset, text: &'t [u8]) -> Result<Cow<'t, [u8]>> {
        let mut out = Vec::new();
        let units = |width, read: fn(&[u8]) -> u64| text.chunks(width).map(read);
        match charset {
            Charset::Binary | Charset::Utf8 => return Ok(text.into()),
            Charset::Ucs2 => units(2, big).for_each(|unit| encode(unit as u32, &mut out)),
            Charset::Utf32 => units(4, big).for_each(|unit| encode(unit as u32, &mut out)),
            Charset::Utf16 | Charset::Utf16Le => {
                let units = units(2, if charset == Charset::Utf16 { big } else { little });
                for letter in char::decode_utf16(units.map(|unit| unit as u16)) {
                    encode(letter.map_or(u32::MAX, Into::into), &mut out);
                }
            }
            Charset::Legacy(at) => {
                let legacy = &mut self.legacy[at];
                if legacy.decode(text, &mut out).is_none() {
                    legacy.learn(text, &mut self.convert)?;
                    out.clear();
                    legacy.decode(text, &mut out);
                }
            }
        }
        Ok(out.into())
    }
}

/// The server writes half a surrogate pair as three bytes, none of which is valid.
#[inline]
fn encode(code: u32, out: &mut Vec<u8>) {
    match char::from_u32(code) {
        Some(letter) => out.extend(letter.encode_utf8(&mut [0; 4]).as_bytes()),
        None => out.extend([0xFF; 3]),
    }
}

impl Legacy {
    fn new(name: &str) -> Self {
        let widths = std::array::from_fn(|lead| match (name, lead) {
            ("ujis" | "eucjpms", 0x8F) => 3,
            ("ujis" | "eucjpms" | "big5" | "euckr" | "gb2312" | "gbk" | "gb18030", 0x81..) => 2,
            ("sjis" | "cp932", 0x81..=0x9F | 0xE0..) => 2,
            _ => 1,
        });
        Self { name: name.into(), widths, single: [None; 256], multiple: HashMap::new() }
    }

    fn characters<'t>(&self, mut text: &'t [u8]) -> impl Iterator<Item = &'t [u8]> {
        std::iter::from_fn(move || {
            let width = match (self.widths[usize::from(*text.first()?)], text.get(1)) {
                (2, Some(b'0'..=b'9')) if self.name == "gb18030" => 4,
                (width, _) => width,
            };
            text.split_off(..width.min(text.len()))
        })
    }

    fn known(&self, character: &[u8]) -> Option<char> {
        match *character {
            [byte] => self.single[usize::from(byte)],
            _ => self.multiple.get(&big(character)).copied(),
        }
    }

    /// `None` at the first character that is not known yet.
    fn decode(&self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        out.reserve(text.len());
        self.characters(text).try_for_each(|character| {
            self.known(character).map(|letter| encode(letter.into(), out))
        })
    }

    fn learn(&mut self, text: &[u8], convert: &mut Convert) -> Result<()> {
        let ascii: Vec<u8> = (0..128).collect();
        let all = self.characters(text).chain(ascii.chunks(1));
        let new: BTreeSet<&[u8]> =
            all.filter(|character| self.known(character).is_none()).collect();
        for some in Vec::from_iter(new).chunks(500) {
            let mut converted = convert(&self.name, some)?.into_iter();
            for &character in some {
                // A query, too, gets a question mark for what Unicode lacks.
                let letter = converted.next().and_then(|text| text.chars().next()).unwrap_or('?');
                match *character {
                    [byte] => self.single[usize::from(byte)] = Some(letter),
                    _ => _ = self.multiple.insert(big(character), letter),
                }
            }
        }
        Ok(())
    }
}
