//! Tells from its first bytes what an input is, and undoes all that stands before its records.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use super::codec::Codec;
use super::typed::TypedReader;
use super::{ReadError, Reopen, Text, encoding};
use crate::avro;
use crate::options::{Format, Limits, ReadOptions};
use crate::typed::{Batches, FormatReader, damaged, ipc, read_parquet};
use crate::workbook::{Workbook, WorkbookFormat};

/// Files do get compressed twice, but one that unpacks to itself must not loop.
const MAX_LAYERS: usize = 3;
const BUFFER_BYTES: usize = 64 << 10;

/// An input's bytes, as its source hands them over.
pub struct Raw {
    pub bytes: Text,
    /// The same bytes, if they lie in a local file. That spares a copy of formats read from the end.
    pub file: Option<File>,
    /// They are the text that was made of a workbook's sheet.
    pub is_sheet: bool,
    /// One layer of compression has been taken off them.
    pub was_packed: bool,
}

impl Raw {
    /// Takes off one layer of compression, if there is one, and does that now for the first `most`
    /// bytes.
    pub fn unpacked(mut self, most: usize) -> io::Result<Self> {
        let head = take_head(&mut self.bytes)?;
        let (codec, bytes) = (Codec::of(&head), Cursor::new(head).chain(self.bytes));
        let Some(codec) = codec else { return Ok(Self { bytes: Box::new(bytes), ..self }) };
        let mut rest = codec.unpack(BufReader::with_capacity(BUFFER_BYTES, bytes))?;
        let mut start = Vec::new();
        if rest.by_ref().take(most as u64).read_to_end(&mut start)? < most {
            rest = Box::new(io::empty());
        }
        Ok(Self {
            was_packed: true,
            ..Self::from(Box::new(Cursor::new(start).chain(rest)) as Text)
        })
    }
}

impl From<Text> for Raw {
    fn from(bytes: Text) -> Self {
        Self { bytes, file: None, is_sheet: false, was_packed: false }
    }
}

pub enum Opened {
    Content(Content),
    Zip(File),
    Workbook(Workbook),
}

impl Opened {
    /// For an input that was no archive a moment ago.
    pub fn content(self) -> io::Result<Content> {
        match self {
            Opened::Content(content) => Ok(content),
            Opened::Zip(_) | Opened::Workbook(_) => {
                Err(damaged("it changed while it was being read"))
            }
        }
    }
}

/// An input, once it is unpacked.
pub struct Content {
    pub body: Body,
    /// It was compressed, so only its end can show that it is undamaged.
    pub is_packed: bool,
}

pub enum Body {
    /// Text, without a byte order mark. Unless it `is_utf8`, nothing names its encoding.
    Text {
        text: Text,
        is_utf8: bool,
    },
    Typed(Box<dyn FormatReader>),
    /// The text of a workbook's sheet.
    Sheet(Text),
}

impl Content {
    pub fn of_utf8(text: Text) -> Self {
        Self { body: Body::Text { text, is_utf8: true }, is_packed: false }
    }

    pub fn is_typed(&self) -> bool {
        matches!(self.body, Body::Typed(_))
    }

    /// The bytes that a [`Position`](super::Position) counts and hashes. For a typed input, those
    /// are the hashes of its rows.
    pub fn into_bytes(self) -> Text {
        match self.body {
            Body::Text { text, .. } | Body::Sheet(text) => text,
            Body::Typed(format) => TypedReader::new(format).into_row_hashes(),
        }
    }

    /// The bytes that a position of state format 2 counted. For a typed input, those are its
    /// rows as tagged lines.
    pub fn into_bytes_of_format_2(self, limits: &Limits) -> Text {
        match self.body {
            Body::Text { text, .. } | Body::Sheet(text) => text,
            Body::Typed(format) => crate::typed::print_all(format, limits.record_bytes),
        }
    }
}

#[derive(Clone)]
pub struct Unpacker {
    pub options: ReadOptions,
    pub limits: Limits,
    /// The folder for copies of inputs that must be read from their end.
    pub scratch: PathBuf,
}

impl Unpacker {
    pub fn open(&self, raw: Raw) -> Result<Opened, ReadError> {
        self.open_through(raw, &|unpacked| unpacked)
    }

    /// As [`Unpacker::open`], with `filter` around what each layer of compression unpacks to.
    pub fn open_through(
        &self,
        raw: Raw,
        filter: &dyn Fn(Text) -> Text,
    ) -> Result<Opened, ReadError> {
        let Raw { mut bytes, mut file, is_sheet, was_packed } = raw;
        if is_sheet {
            return Ok(Opened::Content(Content { body: Body::Sheet(bytes), is_packed: false }));
        }
        let mut head = take_head(&mut bytes)?;
        let is_packed = was_packed || Codec::of(&head).is_some();
        for _ in usize::from(was_packed)..MAX_LAYERS {
            let Some(codec) = Codec::of(&head) else { break };
            let packed = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(head).chain(bytes));
            bytes = filter(codec.unpack(packed)?);
            (head, file) = (take_head(&mut bytes)?, None);
        }
        let whole = |bytes| Box::new(Cursor::new(head.clone()).chain(bytes)) as Text;
        let format: Box<dyn FormatReader> = match head[..] {
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
                let file = self.as_file(whole(bytes), file)?;
                return Ok(match WorkbookFormat::of_zip(&file) {
                    Some(format) => Opened::Workbook(Workbook { format, file }),
                    None => Opened::Zip(file),
                });
            }
            [0xD0, 0xCF, 0x11, 0xE0, ..] => {
                let file = self.as_file(whole(bytes), file)?;
                return Ok(Opened::Workbook(Workbook { format: WorkbookFormat::Xls, file }));
            }
            [b'O', b'b', b'j', 1, ..] => {
                Box::new(avro::Container::open(whole(bytes), self.limits.record_bytes)?)
            }
            // A header may start with these letters, but no control character follows them there.
            [b'P', b'A', b'R', b'1', 0..9 | 14..32, ..] => {
                let file = self.as_file(whole(bytes), file)?;
                Box::new(Batches::open(|| read_parquet(file))?)
            }
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0] => {
                let file = self.as_file(whole(bytes), file)?;
                Box::new(Batches::open(|| ipc::read_file(file))?)
            }
            [0xFF, 0xFF, 0xFF, 0xFF, ..] => {
                Box::new(Batches::open(|| ipc::read_stream(whole(bytes)))?)
            }
            _ => {
                self.refuse_if_typed_is_chosen(&head)?;
                let (text, is_utf8) = encoding::as_named(head, bytes, &self.options)?;
                return Ok(Opened::Content(Content {
                    body: Body::Text { text, is_utf8 },
                    is_packed,
                }));
            }
        };
        Ok(Opened::Content(Content { body: Body::Typed(format), is_packed }))
    }

    /// For an input that `open` gives as often as it is asked.
    pub fn reopener(&self, open: Arc<dyn Fn() -> io::Result<Raw> + Send + Sync>) -> Reopen {
        let unpacker = self.clone();
        Arc::new(move || Ok(unpacker.open(open()?)?.content()?.into_bytes()))
    }

    fn as_file(&self, mut bytes: Text, file: Option<File>) -> io::Result<File> {
        let Some(file) = file else {
            let mut copy = tempfile::tempfile_in(&self.scratch)?;
            return io::copy(&mut bytes, &mut copy).and_then(|_| copy.rewind()).map(|()| copy);
        };
        Ok(file)
    }

    fn refuse_if_typed_is_chosen(&self, head: &[u8]) -> Result<(), ReadError> {
        match self.options.format {
            Some(format @ (Format::Avro | Format::Parquet | Format::Arrow)) if !head.is_empty() => {
                Err(ReadError::Refused {
                    cause: format!("`format` says {format:?}, and it does not start as that does"),
                    fix: "take out `format`, or leave the file out with `exclude`".into(),
                })
            }
            _ => Ok(()),
        }
    }
}

/// Waits for no more than it must, since a stream may have sent one short line so far.
fn take_head(input: &mut Text) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(4).read_to_end(&mut head)?;
    if matches!(head[..], [b'B', b'Z', b'h', _] | [0xFD, ..]) || head == b"PAR1" || head == b"ARRO"
    {
        input.take(4).read_to_end(&mut head)?;
    }
    Ok(head)
}
