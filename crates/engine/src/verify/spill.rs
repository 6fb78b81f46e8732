//! Sorts small records into partitions by way of one scratch file, so that few are in memory at once.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const BLOCK_BYTES: usize = 16 << 10;

pub(super) struct Spill {
    folder: PathBuf,
    /// It has no name, so a kill leaves nothing, and a sync that clears the folder takes nothing.
    file: Option<File>,
    length: u64,
    partitions: Vec<Partition>,
}

#[derive(Clone, Default)]
struct Partition {
    /// Where each starts in the file, and its length.
    blocks: Vec<(u64, usize)>,
    unwritten: Vec<u8>,
}

impl Spill {
    pub fn new(folder: PathBuf, partitions: usize) -> Self {
        Self { folder, file: None, length: 0, partitions: vec![Partition::default(); partitions] }
    }

    pub fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub fn push(&mut self, hash: u64, record: &[u8]) -> io::Result<()> {
        let index = (hash % self.partitions.len() as u64) as usize;
        let Partition { blocks, unwritten } = &mut self.partitions[index];
        if unwritten.len() + record.len() + size_of::<u32>() > BLOCK_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                // A state in a bucket may have no folder on this machine.
                none => none
                    .insert(tempfile::tempfile_in(&self.folder).or_else(|_| tempfile::tempfile())?),
            };
            file.write_all(unwritten)?;
            blocks.push((self.length, unwritten.len()));
            self.length += unwritten.len() as u64;
            unwritten.clear();
        }
        unwritten.extend((record.len() as u32).to_le_bytes());
        unwritten.extend(record);
        Ok(())
    }

    /// Visits the records of one partition, in the order in which they came.
    pub fn each(&self, partition: usize, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        let Partition { blocks, unwritten } = &self.partitions[partition];
        let mut visit_all = |mut block: &[u8]| {
            while let Some((length, rest)) = block.split_first_chunk() {
                let length = u32::from_le_bytes(*length) as usize;
                let (record, rest) =
                    rest.split_at_checked(length).ok_or(io::ErrorKind::InvalidData)?;
                visit(record);
                block = rest;
            }
            io::Result::Ok(())
        };
        let mut block = Vec::new();
        for (file, &(start, length)) in self.file.iter().cycle().zip(blocks) {
            block.resize(length, 0);
            file.read_exact_at(&mut block, start)?;
            visit_all(&block)?;
        }
        visit_all(unwritten)
    }
}
