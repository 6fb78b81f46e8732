//! Decides, once for an input, whether text that names no encoding is UTF-8 or Windows-1252.
//!
//! The decision waits for the first byte that is not ASCII. Windows-1252 is converted chunk by chunk,
//! and not as a stream, so that a saved position does not depend on it.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, MACINTOSH, WINDOWS_1252};

use super::{ChunkReader, ReadError};
use crate::options::ReadOptions;

/// So many bytes that are not ASCII speak for the rest of a file.
const ENOUGH_BYTES: usize = 256 << 10;
const SAMPLE_BYTES: usize = 256 << 10;
const LONGEST_LINE: u64 = 1 << 20;
/// No text in another encoding passes for this many bytes of UTF-8.
const TELLING_BYTES: usize = 16;
const FRAMING_BYTES: usize = 16;
const QUOTED_BYTES: usize = 80;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Charset {
    /// All of the text so far is ASCII.
    Open,
    Utf8,
    Windows1252,
    /// The input is refused, as soon as it has a new record.
    Unsure {
        cause: String,
        fix: String,
    },
}

/// What the bytes that are not ASCII show.
#[derive(Default)]
pub(super) struct Census {
    valid: usize,
    invalid: usize,
    has_telling_letter: bool,
    /// It has a byte that is no letter in Windows-1252, as text from DOS or an old Mac has.
    has_undefined_byte: bool,
    /// Lines that are not ASCII, as the detector gets them.
    sample: Vec<u8>,
    first_invalid: Vec<u8>,
}

impl Census {
    pub fn of(text: &[u8]) -> Self {
        let mut census = Self::default();
        text.split_inclusive(|&byte| byte == b'\n').for_each(|line| census.add(line));
        census
    }

    fn add(&mut self, line: &[u8]) {
        // The framing before a record of JSON is binary, and no text in any encoding.
        let brace = line.iter().take(FRAMING_BYTES).position(|&byte| byte == b'{');
        let is_framed =
            |&at: &usize| line[at..].starts_with(b"{\"") && line.trim_ascii_end().ends_with(b"}");
        let line = &line[brace.filter(is_framed).unwrap_or(0)..];
        if line.is_ascii() {
            return;
        }
        for part in line.utf8_chunks() {
            self.valid += part.valid().bytes().filter(|byte| !byte.is_ascii()).count();
            self.invalid += part.invalid().len();
            self.has_undefined_byte |= matches!(part.invalid(), [0x81 | 0x8D | 0x8F | 0x90 | 0x9D]);
            self.has_telling_letter |= has_telling_letter(part.valid());
        }
        if self.invalid > 0 && self.first_invalid.is_empty() {
            let start = line
                .iter()
                .position(|byte| !byte.is_ascii())
                .unwrap_or(0)
                .saturating_sub(QUOTED_BYTES / 4);
            self.first_invalid = line[start..].iter().take(QUOTED_BYTES).copied().collect();
        }
        self.sample.extend(line.iter().take(SAMPLE_BYTES - self.sample.len()));
    }

    fn of_input(text: impl Read) -> io::Result<Self> {
        let (mut census, mut text, mut line) = (Self::default(), BufReader::new(text), Vec::new());
        while census.valid + census.invalid < ENOUGH_BYTES
            && (&mut text).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0
        {
            census.add(&line);
            line.clear();
        }
        Ok(census)
    }

    /// Whether it is UTF-8 beyond doubt, but for a damaged byte here and there.
    pub fn is_plainly_utf8(&self) -> bool {
        self.invalid * 10 <= self.valid && (self.has_telling_letter || self.valid >= TELLING_BYTES)
    }

    fn verdict(&self, options: &ReadOptions) -> Charset {
        if self.invalid == 0 || self.valid > self.invalid {
            return Charset::Utf8;
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&self.sample, false);
        let guess = match detector.guess(None, Utf8Detection::Deny) {
            // That is also its answer when no encoding that it knows fits.
            guess if guess == WINDOWS_1252 && self.has_undefined_byte => MACINTOSH,
            guess if guess == WINDOWS_1252 => return Charset::Windows1252,
            guess => guess,
        };
        let (name, usual) = (guess.name().to_lowercase(), WINDOWS_1252.name());
        let read = |encoding: &'static Encoding| {
            encoding.decode_without_bom_handling(self.first_invalid.trim_ascii()).0
        };
        let lines = format!(
            ": a line reads \"{}\" as {name}, and \"{}\" as {usual}",
            read(guess),
            read(WINDOWS_1252)
        );
        Charset::Unsure {
            cause: format!(
                "it is not UTF-8, and its encoding cannot be told for sure{}",
                if options.may_quote_input() { &lines } else { "" }
            ),
            fix: format!(
                "give the source the right one, such as `encoding: {name}` or `encoding: {usual}`, \
                 which holds for all of its files that are not UTF-8; or, if this one is only damaged, \
                 `encoding: utf-8`, which makes dead letters of such records"
            ),
        }
    }
}

/// `JOSÉ’S` in Windows-1252 is valid UTF-8 by chance. The bytes of `é`, `€` or `“` never are so.
fn has_telling_letter(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, 0xC2 | 0xC3 | 0xE2))
}

/// A line that is plainly UTF-8, as a later tool may have appended, is left as it is.
pub(crate) fn from_windows_1252(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len() + text.len() / 8);
    for line in text.split_inclusive(|&byte| byte == b'\n' || byte == b'\r') {
        match str::from_utf8(line).is_ok_and(has_telling_letter) {
            true => out.extend_from_slice(line),
            false => out.extend(WINDOWS_1252.decode_without_bom_handling(line).0.as_bytes()),
        }
    }
    out
}

/// For a look at text that has not been converted, where a wrong letter does no harm.
pub(crate) fn readable(text: &[u8]) -> Cow<'_, [u8]> {
    if str::from_utf8(text).is_ok() { text.into() } else { from_windows_1252(text).into() }
}

impl ChunkReader {
    /// `text` is some whole lines of the input. What has been read beyond them stands in for the
    /// rest of an input that cannot be opened again.
    pub(super) fn settle_charset(&self, text: &[u8], beyond: &[u8]) -> io::Result<Charset> {
        if text.is_ascii() {
            return Ok(Charset::Open);
        }
        if simdutf8::basic::from_utf8(text).is_ok_and(has_telling_letter) {
            return Ok(Charset::Utf8);
        }
        let census = Census::of(text);
        let census = match &self.reopen {
            _ if census.valid + census.invalid == 0 => return Ok(Charset::Open),
            _ if census.invalid == 0 && census.is_plainly_utf8() => census,
            // The line to show is a new one, since earlier ones may have landed in another encoding.
            Some(reopen) if census.invalid > 0 => {
                Census { first_invalid: census.first_invalid, ..Census::of_input(reopen()?)? }
            }
            Some(reopen) => Census::of_input(reopen()?)?,
            None => Census::of(&[text, beyond].concat()),
        };
        Ok(match census.verdict(&self.options) {
            Charset::Windows1252
                if self.options.delimiter_char().is_some_and(|delimiter| !delimiter.is_ascii()) =>
            {
                Charset::Unsure {
                    cause: "it is not UTF-8, so its delimiter cannot be found".into(),
                    fix: "give the source `encoding: windows-1252`".into(),
                }
            }
            verdict => verdict,
        })
    }

    pub(super) fn refuse_unsure_charset(&self) -> Result<(), ReadError> {
        match &self.charset {
            Charset::Unsure { cause, fix } => {
                Err(ReadError::Refused { cause: cause.clone(), fix: fix.clone() })
            }
            _ => Ok(()),
        }
    }
}
