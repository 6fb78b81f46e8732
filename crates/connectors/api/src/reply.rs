//! A reply whose body has arrived whole.

use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_connector::ScratchFolder;
use skippr_decode::{Limits, Opened, Raw, ReadError, ReadOptions, Text, Unpacker};
use skippr_error::{Error, ErrorKind};
use skippr_http::HeaderMap;
use tempfile::NamedTempFile;
use url::Url;
use xxhash_rust::xxh3::Xxh3Default;

use crate::client::Session;

/// A larger body goes to a scratch file.
const MEMORY_BYTES: u64 = 8 << 20;
const MAX_BYTES: u64 = 100 << 30;
/// A server that sends less in a second, on average and after some grace, would never finish.
const SLOWEST_BYTES: u64 = 1 << 10;
const HEAD_BYTES: u64 = 64 << 10;

pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// After any redirects.
    pub url: Url,
    pub body: Body,
}

/// As it was sent, so perhaps compressed.
#[derive(Clone)]
pub(crate) struct Body {
    place: Place,
    pub bytes: u64,
    pub hash: u64,
    /// Only its start was read.
    pub is_cut: bool,
}

#[derive(Clone)]
enum Place {
    Memory(Arc<[u8]>),
    File(Arc<NamedTempFile>),
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether its `Content-Type` has this word.
    pub fn claims(&self, word: &str) -> bool {
        self.header("content-type").is_some_and(|kind| kind.to_lowercase().contains(word))
    }

    /// The start of its text, for a message.
    pub fn head(&self) -> Vec<u8> {
        let unpacker = Unpacker {
            options: ReadOptions::default(),
            limits: Limits::default(),
            scratch: std::env::temp_dir(),
        };
        self.text(&unpacker, HEAD_BYTES).ok().flatten().unwrap_or_default()
    }

    /// Up to `most` bytes of its unpacked text. `None` if it is no text, as a workbook is not.
    pub fn text(&self, unpacker: &Unpacker, most: u64) -> Result<Option<Vec<u8>>, ReadError> {
        let Opened::Content(content) = unpacker.open(self.body.open()?)? else { return Ok(None) };
        if content.is_typed() {
            return Ok(None);
        }
        let mut text = Vec::with_capacity(self.body.bytes.min(most) as usize + 1);
        content.into_bytes().take(most).read_to_end(&mut text)?;
        Ok(Some(text))
    }
}

impl Body {
    /// All is received before any is decoded, so that a broken connection can be tried again.
    pub fn receive(mut from: impl Read, session: &Session) -> io::Result<Self> {
        let scratch = ScratchFolder { path: session.unpacker.scratch.clone() };
        let (started, mut hasher, mut block) =
            (Instant::now(), Xxh3Default::new(), vec![0; 64 << 10]);
        let (mut held, mut file, mut bytes) = (Vec::new(), None::<NamedTempFile>, 0);
        let is_cut = loop {
            let count = match from.read(&mut block) {
                Ok(0) => break false,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                count => count?,
            };
            bytes += count as u64;
            hasher.update(&block[..count]);
            held.extend_from_slice(&block[..count]);
            if bytes > MEMORY_BYTES && session.is_peek {
                break true;
            } else if bytes > MEMORY_BYTES {
                let file = match &mut file {
                    Some(file) => file,
                    None => file.insert(scratch.file().map_err(io::Error::other)?),
                };
                let unwritten =
                    |cause| io::Error::other(Error::io(scratch.write_failure(), &cause));
                file.write_all(&held).map_err(unwritten)?;
                held.clear();
            }
            let allowed = session.client.silence * 5 + Duration::from_secs(bytes / SLOWEST_BYTES);
            if bytes > MAX_BYTES {
                let error = Error::data(format!("its reply has over {} GiB", MAX_BYTES >> 30));
                return Err(io::Error::other(error.fix("download it, and load it as a file")));
            } else if started.elapsed() > allowed || session.stop.is_requested() {
                let error = Error::new(ErrorKind::Retry, "its reply comes too slowly");
                return Err(io::Error::other(
                    error.fix("sync again; if it needs longer, raise timeout_seconds"),
                ));
            }
        };
        let place =
            file.map_or_else(|| Place::Memory(held.into()), |file| Place::File(file.into()));
        Ok(Self { place, bytes, hash: hasher.digest(), is_cut })
    }

    pub fn open(&self) -> io::Result<Raw> {
        Ok(match &self.place {
            Place::Memory(bytes) => (Box::new(Cursor::new(bytes.clone())) as Text).into(),
            Place::File(file) => {
                Raw { file: Some(file.reopen()?), ..(Box::new(file.reopen()?) as Text).into() }
            }
        })
    }
}
