//! The process's scratch file for blocks. It has no name, so it goes with the process, however that
//! ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use xxhash_rust::xxh3::xxh3_64;

use super::lock;

static FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);
/// The file is closed once it has no block left.
static CURRENT: Mutex<Weak<ScratchFile>> = Mutex::new(Weak::new());

/// Names the folder for the scratch file, if one has yet to be made. Where that cannot be written,
/// the system's temporary folder serves, though its files may well be kept in memory.
pub fn prefer_folder(folder: PathBuf) {
    *lock(&FOLDER) = Some(folder);
}

struct ScratchFile {
    file: File,
    /// A forked child must not write to its parent's file.
    process: u32,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    end: u64,
    /// The offsets of the slots that can be used again, by their size.
    free: BTreeMap<usize, Vec<u64>>,
}

impl ScratchFile {
    fn current() -> io::Result<Arc<Self>> {
        let (mut current, process) = (lock(&CURRENT), std::process::id());
        if let Some(scratch) = current.upgrade().filter(|scratch| scratch.process == process) {
            return Ok(scratch);
        }
        let preferred = lock(&FOLDER).as_ref().and_then(|path| tempfile::tempfile_in(path).ok());
        let file = preferred.map_or_else(tempfile::tempfile, Ok)?;
        // An unnamed file gets its mode from the umask. Some file systems have no modes.
        file.set_permissions(crate::private::file_permissions()).ok();
        let scratch = Arc::new(Self { file, process, space: Mutex::default() });
        *current = Arc::downgrade(&scratch);
        Ok(scratch)
    }
}

/// Some bytes in the scratch file. Dropping it frees their space.
pub(super) struct Slot {
    scratch: Arc<ScratchFile>,
    offset: u64,
    length: usize,
    checksum: u64,
}

impl Slot {
    pub fn write(bytes: &[u8]) -> io::Result<Self> {
        let (scratch, size) = (ScratchFile::current()?, bytes.len().next_power_of_two());
        let mut space = lock(&scratch.space);
        let offset = space.free.get_mut(&size).and_then(Vec::pop).unwrap_or_else(|| {
            space.end += size as u64;
            space.end - size as u64
        });
        drop(space);
        let slot = Self { scratch, offset, length: bytes.len(), checksum: xxh3_64(bytes) };
        slot.scratch.file.write_all_at(bytes, offset).map(|()| slot)
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        self.scratch.file.read_exact_at(&mut bytes, self.offset)?;
        match xxh3_64(&bytes) == self.checksum {
            true => Ok(bytes),
            false => Err(io::Error::other("it fails its checksum")),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut space = lock(&self.scratch.space);
        space.free.entry(self.length.next_power_of_two()).or_default().push(self.offset);
    }
}
