//! Undoes compression and encodings other than UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::options::ReadOptions;

pub type Text = Box<dyn Read + Send>;

/// Files do get compressed twice, but one that unpacks to itself must not loop.
const MAX_LAYERS: usize = 3;
const BUFFER_BYTES: usize = 64 << 10;

/// The text of `raw` as UTF-8, without a byte order mark.
pub fn open_text(mut raw: Text, options: &ReadOptions) -> io::Result<Text> {
    let mut head = take_head(&mut raw)?;
    for _ in 0..MAX_LAYERS {
        let is_gzip = match head[..] {
            [0x1F, 0x8B, ..] => true,
            [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => false,
            _ => break,
        };
        let packed = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(head).chain(raw));
        raw = if is_gzip {
            Box::new(flate2::bufread::MultiGzDecoder::new(packed))
        } else {
            Box::new(zstd::Decoder::with_buffer(packed)?)
        };
        head = take_head(&mut raw)?;
    }
    let (encoding, mark) = match head[..] {
        [0xEF, 0xBB, 0xBF, ..] => (None, 3),
        [0xFF, 0xFE, ..] => (Some(UTF_16LE), 2),
        [0xFE, 0xFF, ..] => (Some(UTF_16BE), 2),
        _ if options.encoding.is_some() => {
            (options.chosen_encoding().filter(|&own| own != UTF_8), 0)
        }
        [b'\t'..=b'~', 0, 1..=255, 0] => (Some(UTF_16LE), 0),
        [0, b'\t'..=b'~', 0, 1..=255] => (Some(UTF_16BE), 0),
        _ => (None, 0),
    };
    let body = Box::new(Cursor::new(head.split_off(mark)).chain(raw));
    Ok(match encoding {
        Some(encoding) => Box::new(Transcoder::new(body, encoding)),
        None => body,
    })
}

fn take_head(input: &mut Text) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(4).read_to_end(&mut head)?;
    Ok(head)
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
