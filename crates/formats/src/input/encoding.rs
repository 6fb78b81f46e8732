//! Undoes encodings other than UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Text;
use crate::options::ReadOptions;

const BUFFER_BYTES: usize = 64 << 10;
const LONGEST_DECLARATION: usize = 256;

/// `head` and then `raw` as UTF-8, without a byte order mark.
pub(super) fn as_utf8(mut head: Vec<u8>, mut raw: Text, options: &ReadOptions) -> io::Result<Text> {
    let (encoding, mark) = match head[..] {
        [0xEF, 0xBB, 0xBF, ..] => (None, 3),
        [0xFF, 0xFE, ..] => (Some(UTF_16LE), 2),
        [0xFE, 0xFF, ..] => (Some(UTF_16BE), 2),
        _ if options.encoding.is_some() => {
            (options.chosen_encoding().filter(|&own| own != UTF_8), 0)
        }
        [b'\t'..=b'~', 0, 1..=255, 0, ..] => (Some(UTF_16LE), 0),
        [0, b'\t'..=b'~', 0, 1..=255, ..] => (Some(UTF_16BE), 0),
        [b'<', b'?', b'x', b'm'] => (declared(&mut head, &mut raw)?, 0),
        _ => (None, 0),
    };
    let body = Box::new(Cursor::new(head.split_off(mark)).chain(raw));
    Ok(match encoding {
        Some(encoding) => Box::new(Transcoder::new(body, encoding)),
        None => body,
    })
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
    // Most that say ASCII and hold more are UTF-8, and the others are repaired.
    let label = label.filter(|label| !label.to_ascii_lowercase().ends_with(b"ascii"));
    Ok(label
        .and_then(Encoding::for_label_no_replacement)
        .filter(|own| ![UTF_8, UTF_16LE, UTF_16BE].contains(own)))
}

struct Transcoder {
    input: BufReader<Text>,
    /// Gone once the input has ended.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
}

impl Transcoder {
    /// Stands for what cannot be decoded. Neither UTF-8 nor Windows-1252 has it, so its record is rejected.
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
