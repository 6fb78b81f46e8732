//! The files in a zip archive, each an input of its own.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::codec::Codec;
use super::{ReadError, Text, detect};
use crate::typed::{damaged, joined};

/// Documents are zip archives too. Each kind is told by one of its parts.
const DOCUMENTS: [(&str, &str); 4] = [
    ("word/document.xml", "a Word document"),
    ("[Content_Types].xml", "an Office document"),
    ("mimetype", "an OpenDocument file or an e-book"),
    ("Index/Document.iwa", "a Numbers or Pages document"),
];

#[derive(Clone, Debug)]
pub struct Member {
    pub path: String,
    pub bytes: u64,
    pub checksum: u32,
    start: u64,
    packed_bytes: u64,
    method: CompressionMethod,
    is_encrypted: bool,
}

/// The files that are not empty, by path.
pub fn members(archive: &File) -> Result<Vec<Member>, ReadError> {
    let all = parts(archive)?;
    match DOCUMENTS.iter().find(|(part, _)| all.iter().any(|member| member.path == *part)) {
        Some((_, what)) => Err(detect::refuse(what)),
        None => Ok(all),
    }
}

/// As [`members`], for an archive that may be a document.
pub(crate) fn parts(archive: &File) -> Result<Vec<Member>, ReadError> {
    let mut archive = ZipArchive::new(BufReader::new(archive)).map_err(to_io)?;
    if archive.offset() > 0 {
        return Err(joined().into());
    }
    if archive.has_duplicate_names() {
        let cause = "two files in it have one name".into();
        return Err(ReadError::Refused { cause, fix: "pack it again with each name once".into() });
    }
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(to_io)?;
        if entry.is_file() && entry.size() > 0 {
            members.push(Member {
                path: entry.name().map_err(to_io)?.replace('\\', "/"),
                bytes: entry.size(),
                checksum: entry.crc32(),
                start: entry.data_start().unwrap_or_default(),
                packed_bytes: entry.compressed_size(),
                method: entry.compression(),
                is_encrypted: entry.encrypted(),
            });
        }
    }
    members.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(members)
}

impl Member {
    /// The library's own reader borrows its archive, and so cannot be handed to another thread.
    pub fn open(&self, archive: Arc<File>) -> io::Result<Text> {
        let unsupported = |cause| Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        let packed = BufReader::with_capacity(
            64 << 10,
            Part { archive, at: self.start }.take(self.packed_bytes),
        );
        let bytes = match self.method {
            _ if self.is_encrypted => return unsupported("it is encrypted"),
            CompressionMethod::STORE => Box::new(packed),
            CompressionMethod::DEFLATE => Codec::Deflate.unpack(packed)?,
            CompressionMethod::DEFLATE64 => Codec::Deflate64.unpack(packed)?,
            CompressionMethod::BZIP2 => Codec::Bzip2.unpack(packed)?,
            CompressionMethod::ZSTD => Codec::Zstd.unpack(packed)?,
            CompressionMethod::XZ => Codec::Xz.unpack(packed)?,
            _ => {
                return unsupported(
                    "it is packed by a method other than deflate, bzip2, zstd or xz",
                );
            }
        };
        Ok(Box::new(Checked { bytes: flate2::CrcReader::new(bytes), checksum: self.checksum }))
    }
}

/// Reads at a position of its own, so that members can be read side by side.
pub(crate) struct Part {
    pub archive: Arc<File>,
    pub at: u64,
}

impl Read for Part {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.archive.read_at(out, self.at).inspect(|&read| self.at += read as u64)
    }
}

struct Checked {
    bytes: flate2::CrcReader<Text>,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.bytes.read(out)? {
            0 if !out.is_empty() && self.bytes.crc().sum() != self.checksum => {
                Err(damaged("it fails its checksum"))
            }
            read => Ok(read),
        }
    }
}

fn to_io(error: ZipError) -> io::Error {
    match error {
        ZipError::Io(error) => error,
        other => damaged(other),
    }
}
