//! A file of the index: sorted entries in blocks, and then the data files that they are of.
//!
//! Each block has a checksum, so a run need not be made durable: one that a crash has torn is noticed,
//! deleted, and made again.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skippr_error::Error;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::sorter::Source;
use super::{KeyHash, hash_of};

const BLOCK_BYTES: usize = 4096;
/// The last 16 bytes hold the checksum.
const BLOCK_ENTRIES: usize = BLOCK_BYTES / 16 - 1;
const BLOCKS_PER_READ: u64 = 32;

#[derive(Serialize, Deserialize)]
struct Footer {
    /// Random. It is in each checksum, so that no block of another run can pass.
    id: u64,
    entries: u64,
    /// Each with its count of rows.
    files: Vec<(String, u32)>,
}

pub(super) struct Run {
    file: File,
    path: PathBuf,
    footer: Footer,
    /// The number of each file's first row.
    firsts: Vec<u64>,
}

fn checksum(entries: &[u8], run: u64, block: u64) -> [u8; 16] {
    u128::from(xxh3_64_with_seed(entries, run.wrapping_add(block))).to_le_bytes()
}

impl Run {
    /// Fails unless it was written with this seed.
    pub fn open(path: &Path, seed: u64) -> io::Result<Self> {
        let (file, mut tail) = (File::open(path)?, [[0; 8]; 2]);
        let end = file.metadata()?.len().checked_sub(16).ok_or(io::ErrorKind::InvalidData)?;
        file.read_exact_at(tail.as_flattened_mut(), end)?;
        let [length, sum] = tail.map(u64::from_le_bytes);
        let start = end.checked_sub(length).ok_or(io::ErrorKind::InvalidData)?;
        let mut footer = vec![0; length as usize];
        file.read_exact_at(&mut footer, start)?;
        match xxh3_64_with_seed(&footer, seed) == sum {
            true => Ok(Self::new(file, path.into(), serde_json::from_slice(&footer)?)),
            false => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn new(file: File, path: PathBuf, footer: Footer) -> Self {
        let mut next = 0;
        let firsts = footer.files.iter().map(|(_, rows)| {
            next += u64::from(*rows);
            next - u64::from(*rows)
        });
        Self { firsts: firsts.collect(), file, path, footer }
    }

    pub fn len(&self) -> u64 {
        self.footer.entries
    }

    pub fn blocks(&self) -> u64 {
        self.len().div_ceil(BLOCK_ENTRIES as u64)
    }

    pub fn files(&self) -> &[(String, u32)] {
        &self.footer.files
    }

    /// The place of a row's file in [`Run::files`], and the row's position in that.
    pub fn locate(&self, row: u64) -> Option<(usize, u32)> {
        let at = self.firsts.partition_point(|first| *first <= row).checked_sub(1)?;
        let position = u32::try_from(row - self.firsts[at]).ok()?;
        (position < self.footer.files[at].1).then_some((at, position))
    }

    /// Another process may be reading it, which it can go on doing.
    pub fn delete(&self) {
        let _ = fs::remove_file(&self.path);
    }

    /// Adds their entries to `out`. If one is torn, the run is deleted and the error is a conflict.
    pub fn read_blocks(&self, blocks: Range<u64>, out: &mut Vec<u128>) -> io::Result<()> {
        let mut bytes = vec![0; (blocks.end - blocks.start) as usize * BLOCK_BYTES];
        self.file.read_exact_at(&mut bytes, blocks.start * BLOCK_BYTES as u64)?;
        for (block, number) in bytes.chunks(BLOCK_BYTES).zip(blocks) {
            let (entries, sum) = block.split_at(BLOCK_BYTES - 16);
            if checksum(entries, self.footer.id, number) != sum {
                self.delete();
                return Err(io::Error::other(Error::conflict()));
            }
            let count = (self.len() - number * BLOCK_ENTRIES as u64) as usize;
            out.extend(
                entries.as_chunks().0.iter().take(count).map(|bytes| u128::from_le_bytes(*bytes)),
            );
        }
        Ok(())
    }

    /// All entries in order, as `change` makes them. It must leave their hashes as they are.
    pub fn entries<'a>(&'a self, change: impl Fn(u128) -> Option<u128> + 'a) -> Source<'a> {
        let mut starts = (0..self.blocks()).step_by(BLOCKS_PER_READ as usize);
        Box::new(move |out| {
            while out.is_empty()
                && let Some(start) = starts.next()
            {
                self.read_blocks(start..self.blocks().min(start + BLOCKS_PER_READ), out)?;
                out.retain_mut(|entry| change(*entry).map(|new| *entry = new).is_some());
            }
            Ok(())
        })
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { run: self, block: None, entries: Vec::new() }
    }
}

/// Looks keys up, which is fastest in the order of their hashes. It holds one block.
pub(super) struct Cursor<'a> {
    run: &'a Run,
    block: Option<u64>,
    entries: Vec<u128>,
}

impl Cursor<'_> {
    pub fn find(&mut self, hash: KeyHash, mut found: impl FnMut(u128)) -> io::Result<()> {
        let Some(mut block) = self.seek(hash)? else { return Ok(()) };
        loop {
            self.load(block)?;
            let rest = &self.entries[self.entries.partition_point(|entry| *entry < hash)..];
            let count = rest.iter().take_while(|entry| hash_of(**entry) == hash).count();
            rest[..count].iter().for_each(|entry| found(*entry));
            block += 1;
            if count < rest.len() || block == self.run.blocks() {
                return Ok(());
            }
        }
    }

    /// The first block that does not end below `hash`.
    ///
    /// Hashes are spread evenly, so the distance to one tells how far away it is, and the second guess is
    /// nearly always right. Halving takes over where one key has very many rows.
    fn seek(&mut self, hash: KeyHash) -> io::Result<Option<u64>> {
        let blocks = self.run.blocks();
        let (mut low, mut high) = (0, blocks);
        for guesses in 0.. {
            let mut anchor = (0.0, 0);
            if let (Some(block), [first, .., last] | [first @ last]) =
                (self.block, &self.entries[..])
            {
                match (*first < hash, *last < hash) {
                    (_, true) => low = low.max(block + 1),
                    (true, false) => return Ok(Some(block)),
                    (false, false) => high = high.min(block),
                }
                anchor = (block as f64, *first);
            }
            if low >= high {
                break;
            }
            let share = |hash: u128| (hash >> 64) as u64 as f64 / u64::MAX as f64;
            let estimate = anchor.0 + (share(hash) - share(anchor.1)) * blocks as f64;
            self.load(if guesses < 4 {
                (estimate as u64).clamp(low, high - 1)
            } else {
                low.midpoint(high)
            })?;
        }
        Ok((high < blocks).then_some(high))
    }

    fn load(&mut self, block: u64) -> io::Result<()> {
        if self.block != Some(block) {
            self.block = None;
            self.entries.clear();
            self.run.read_blocks(block..block + 1, &mut self.entries)?;
            self.block = Some(block);
        }
        Ok(())
    }
}

pub(super) struct RunWriter {
    out: BufWriter<NamedTempFile>,
    seed: u64,
    id: u64,
    block: Vec<u8>,
    entries: u64,
}

impl RunWriter {
    pub fn new(file: NamedTempFile, seed: u64) -> Self {
        let out = BufWriter::with_capacity(256 << 10, file);
        Self {
            out,
            seed,
            id: fastrand::u64(..),
            block: Vec::with_capacity(BLOCK_BYTES),
            entries: 0,
        }
    }

    pub fn push(&mut self, entry: u128) -> io::Result<()> {
        self.block.extend_from_slice(&entry.to_le_bytes());
        self.entries += 1;
        if self.block.len() == BLOCK_ENTRIES * 16 { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.block.resize(BLOCK_ENTRIES * 16, 0);
        let sum = checksum(&self.block, self.id, (self.entries - 1) / BLOCK_ENTRIES as u64);
        self.out.write_all(&self.block).and_then(|()| self.out.write_all(&sum))?;
        self.block.clear();
        Ok(())
    }

    pub fn finish(mut self, files: Vec<(String, u32)>, folder: &Path) -> io::Result<Run> {
        if !self.block.is_empty() {
            self.end_block()?;
        }
        let footer = Footer { id: self.id, entries: self.entries, files };
        let text = serde_json::to_vec(&footer)?;
        let tail = [text.len() as u64, xxh3_64_with_seed(&text, self.seed)].map(u64::to_le_bytes);
        self.out.write_all(&[&text, tail.as_flattened()].concat())?;
        let path = folder.join(format!("{:016x}.run", self.id));
        let file = self.out.into_inner().map_err(io::IntoInnerError::into_error)?.persist(&path)?;
        Ok(Run::new(file, path, footer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_of(entries: &[u128], folder: &Path) -> Run {
        let mut writer = RunWriter::new(NamedTempFile::new_in(folder).unwrap(), 7);
        entries.iter().for_each(|entry| writer.push(*entry).unwrap());
        Run::open(&writer.finish(Vec::new(), folder).unwrap().path, 7).unwrap()
    }

    #[test]
    fn finds_what_a_plain_search_finds_however_keys_repeat() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        for count in [0, 1, 254, 255, 256, 510, 5000] {
            let mut hashes = Vec::from_iter((0..count).map(|_| hash_of(random.u128(..))));
            let hot = Vec::from_iter(
                hashes.iter().take(3).flat_map(|hash| vec![*hash; random.usize(..2000)]),
            );
            let mut entries =
                Vec::from_iter(hashes.iter().chain(&hot).zip(0..).map(|(hash, row)| hash | row));
            entries.sort_unstable();
            hashes
                .extend((0..100).map(|_| hash_of(random.u128(..))).chain([0, hash_of(u128::MAX)]));
            let (run, mut sorted) = (run_of(&entries, folder.path()), hashes.clone());
            sorted.sort_unstable();
            let mut cursor = run.cursor();
            for hash in sorted.into_iter().flat_map(|hash| [hash, hash]).chain(hashes) {
                let mut found = Vec::new();
                cursor.find(hash, |entry| found.push(entry)).unwrap();
                let rest = &entries[entries.partition_point(|entry| *entry < hash)..];
                assert_eq!(found, rest[..rest.partition_point(|entry| hash_of(*entry) == hash)]);
            }
        }
    }

    #[test]
    fn torn_run_is_deleted_and_gives_no_answer() {
        let folder = tempfile::tempdir().unwrap();
        let run = run_of(&[1 << 100], folder.path());
        assert!(Run::open(&run.path, 8).is_err());
        File::options().write(true).open(&run.path).unwrap().write_all_at(&[0; 16], 0).unwrap();
        let error = run.cursor().find(1 << 100, |_| {}).unwrap_err();
        assert!(Error::io("", &error).is_conflict() && !run.path.exists());
    }
}
