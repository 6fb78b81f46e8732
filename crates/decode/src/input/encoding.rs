//! Undoes an encoding that the input or a person names. `charset` sees to text that names none.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Text;
use super::charset::Census;
use crate::options::ReadOptions;

const BUFFER_BYTES: usize = 64 << 10;
const LONGEST_DECLARATION: usize = 256;

/// `head` and then `raw`, without a byte order mark, and whether that is UTF-8 for sure.
pub(super) fn as_named(
    mut head: Vec<u8>,
    mut raw: Text,
    options: &ReadOptions,
) -> io::Result<(Text, bool)> {
    let (marked, chosen) = (Encoding::for_bom(&head), options.chosen_encoding());
    let encoding = match head[..] {
        _ if marked.is_some() || chosen.is_some() => marked.map(|mark| mark.0).or(chosen),
        [b'\t'..=b'~', 0, 1..=255, 0, ..] => Some(UTF_16LE),
        [0, b'\t'..=b'~', 0, 1..=255, ..] => Some(UTF_16BE),
        [b'<', b'?', b'x', b'm'] => declared(&mut head, &mut raw)?,
        _ => None,
    };
    let body = Box::new(Cursor::new(head.split_off(marked.map_or(0, |mark| mark.1))).chain(raw));
    let text: Text = match encoding.filter(|&encoding| encoding != UTF_8) {
        // One source may have files in UTF-8 beside those that need `encoding`.
        Some(encoding)
            if chosen.is_some() && encoding.is_ascii_compatible() && !options.is_stream =>
        {
            Box::new(UnlessUtf8 {
                input: Some(body),
                encoding,
                ascii: Cursor::default(),
                rest: None,
            })
        }
        Some(encoding) => Box::new(Transcoder::new(body, encoding)),
        None => body,
    };
    Ok((text, encoding.is_some()))
}

/// Passes ASCII on. What follows its first other byte decides whether the rest is converted.
struct UnlessUtf8 {
    /// Gone once that is decided.
    input: Option<Text>,
    encoding: &'static Encoding,
    ascii: Cursor<Vec<u8>>,
    rest: Option<Text>,
}

impl Read for UnlessUtf8 {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(mut input) =
            self.input.take_if(|_| self.ascii.position() == self.ascii.get_ref().len() as u64)
        {
            let mut block = Vec::new();
            (&mut input).take(BUFFER_BYTES as u64).read_to_end(&mut block)?;
            if block.is_ascii() {
                (self.ascii, self.input) = (Cursor::new(block), Some(input));
            } else {
                (&mut input).take(BUFFER_BYTES as u64).read_to_end(&mut block)?;
                let is_utf8 = Census::of(&block).is_plainly_utf8();
                let rest: Text = Box::new(Cursor::new(block).chain(input));
                self.rest = Some(if is_utf8 {
                    rest
                } else {
                    Box::new(Transcoder::new(rest, self.encoding))
                });
            }
        }
        match &mut self.rest {
            Some(rest) => rest.read(out),
            None => self.ascii.read(out),
        }
    }
}

/// Reads an XML declaration into `head`. One that says UTF-16 in single bytes is wrong, and common.
fn declared(head: &mut Vec<u8>, raw: &mut Text) -> io::Result<Option<&'static Encoding>> {
    while head.len() < LONGEST_DECLARATION
        && !head.ends_with(b">")
        && raw.take(1).read_to_end(head)? > 0
    {}
    let mut parts = head.split(|byte| b"\"'".contains(byte));
    let label =
        parts.find(|part| part.trim_ascii_start().starts_with(b"encoding")).and(parts.next());
    // One that says ASCII or UTF-8 may well be neither, so it counts for nothing.
    let label = label.filter(|label| !label.to_ascii_lowercase().ends_with(b"ascii"));
    Ok(label
        .and_then(Encoding::for_label_no_replacement)
        .filter(|encoding| ![UTF_8, UTF_16LE, UTF_16BE].contains(encoding)))
}

/// `encoding_rs_io` would put U+FFFD for bytes that cannot be decoded, and the damaged record would load.
struct Transcoder {
    input: BufReader<Text>,
    /// Gone once the input has ended.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
}

impl Transcoder {
    /// Stands for what cannot be decoded. It is no UTF-8, so its record is rejected.
    const UNDECODABLE: u8 = 0x81;

    fn new(input: Text, encoding: &'static Encoding) -> Self {
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        let decoder = Some(encoding.new_decoder_without_bom_handling());
        Self { input, decoder, decoded: Cursor::default() }
    }
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() {
            let Some(decoder) = &mut self.decoder else { return Ok(0) };
            let bytes = self.input.fill_buf()?;
            let is_last = bytes.is_empty();
            let text = self.decoded.get_mut();
            text.resize(BUFFER_BYTES, 0);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
            text.truncate(written);
            match result {
                DecoderResult::Malformed(..) => text.push(Self::UNDECODABLE),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
            }
            self.input.consume(read);
            self.decoded.set_position(0);
        }
        self.decoded.read(out)
    }
}
