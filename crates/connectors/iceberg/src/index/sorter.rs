//! Sorts any number of entries in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rayon::slice::ParallelSliceMut;
use skippr_connector::ScratchFolder;
use skippr_error::{Context, Result};

/// This many are sorted in memory, which takes 32 MiB.
const CHUNK_ENTRIES: usize = 2 << 20;
const READ_BYTES: u64 = 64 << 10;

/// Fills an empty vector with the next entries, or leaves it empty at the end.
pub(super) type Source<'a> = Box<dyn FnMut(&mut Vec<u128>) -> io::Result<()> + 'a>;

pub(crate) struct Sorter<'a> {
    scratch: &'a ScratchFolder,
    entries: Vec<u128>,
    /// With where each sorted chunk is in it.
    spill: Option<(File, Vec<Range<u64>>)>,
}

impl<'a> Sorter<'a> {
    pub fn new(scratch: &'a ScratchFolder) -> Self {
        Self { scratch, entries: Vec::new(), spill: None }
    }

    pub fn extend(&mut self, entries: impl Iterator<Item = u128>) -> Result<()> {
        for entry in entries {
            self.entries.push(entry);
            if self.entries.len() == CHUNK_ENTRIES {
                self.spill()?;
            }
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.entries.par_sort_unstable();
        let (file, chunks) = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert((self.scratch.file()?.into_file(), Vec::new())),
        };
        let start = chunks.last().map_or(0, |chunk| chunk.end);
        chunks.push(start..start + 16 * self.entries.len() as u64);
        let mut out = BufWriter::with_capacity(256 << 10, &*file);
        let written =
            self.entries.drain(..).try_for_each(|entry| out.write_all(&entry.to_le_bytes()));
        written.and_then(|()| out.flush()).context(|| self.scratch.write_failure())
    }

    pub fn finish(mut self) -> Result<Sorted<'static>> {
        self.entries.par_sort_unstable();
        let mut sources: Vec<Source> = vec![Box::new(move |out| {
            *out = std::mem::take(&mut self.entries);
            Ok(())
        })];
        if let Some((file, chunks)) = self.spill {
            let file = Rc::new(file);
            sources.extend(chunks.into_iter().map(|chunk| spilled(file.clone(), chunk)));
        }
        Ok(Sorted::merging(sources))
    }
}

fn spilled(file: Rc<File>, mut rest: Range<u64>) -> Source<'static> {
    Box::new(move |out| {
        let mut bytes = vec![0; READ_BYTES.min(rest.end - rest.start) as usize];
        file.read_exact_at(&mut bytes, rest.start)?;
        rest.start += bytes.len() as u64;
        out.extend(bytes.as_chunks().0.iter().map(|entry| u128::from_le_bytes(*entry)));
        Ok(())
    })
}

/// The entries of several sources, in the order of their hashes.
pub(crate) struct Sorted<'a> {
    /// Each with the entries that it has given, and how many of those are taken.
    sources: Vec<(Source<'a>, Vec<u128>, usize)>,
    heads: Option<BinaryHeap<Reverse<(u128, usize)>>>,
}

fn advance((source, entries, taken): &mut (Source, Vec<u128>, usize)) -> io::Result<Option<u128>> {
    if *taken >= entries.len() {
        entries.clear();
        *taken = 0;
        source(entries)?;
    }
    *taken += 1;
    Ok(entries.get(*taken - 1).copied())
}

impl<'a> Sorted<'a> {
    pub(super) fn merging(sources: Vec<Source<'a>>) -> Self {
        Self {
            sources: sources.into_iter().map(|source| (source, Vec::new(), 0)).collect(),
            heads: None,
        }
    }

    pub fn next_entry(&mut self) -> io::Result<Option<u128>> {
        let heads = match &mut self.heads {
            Some(heads) => heads,
            none => {
                let heads = none.insert(BinaryHeap::new());
                for (at, source) in self.sources.iter_mut().enumerate() {
                    heads.extend(advance(source)?.map(|entry| Reverse((entry, at))));
                }
                heads
            }
        };
        let Some(mut least) = heads.peek_mut() else { return Ok(None) };
        let Reverse((entry, at)) = *least;
        match advance(&mut self.sources[at])? {
            Some(next) => least.0.0 = next,
            None => drop(PeekMut::pop(least)),
        }
        Ok(Some(entry))
    }
}
