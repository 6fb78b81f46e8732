//! Finds the rows that have a key, without reading the table.
//!
//! The index maps the hash of each key to a data file and a position in it. A data file never changes,
//! so an entry cannot go stale: it counts for as long as the snapshot at hand has that file, and has not
//! deleted that position. A file that no run covers is indexed from its key columns. So the index is only
//! a cache, whoever has written the table and whatever has become of the runs.

mod collisions;
mod run;
mod sorter;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;
use iceberg::spec::TableMetadata;
use skippr_connector::ScratchFolder;
use skippr_connector::changes::KeyBytes;
use skippr_error::{Context, Result};
use skippr_wal::private;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use run::{Run, RunWriter};
pub(crate) use sorter::{Sorted, Sorter};

use crate::errors::arranging;
use crate::schema::Columns;
use crate::table::{Contents, FileId, RowId};

/// The low bits of an entry, which number the rows of a run's files from first to last. The other 88 are
/// the hash. Among a billion keys, two have the same with a chance of 1 in 600 million.
const ROW_BITS: u32 = 40;
const ROW_MASK: u128 = (1 << ROW_BITS) - 1;
/// Each run costs a lookup a read or two.
const FEW_RUNS: usize = 6;

/// Of a key. Its low [`ROW_BITS`] are zero.
pub(crate) type KeyHash = u128;

pub(crate) fn hash_of(entry: u128) -> KeyHash {
    entry & !ROW_MASK
}

/// A run, with the place that each of its files has among the table's.
struct OpenRun {
    run: Run,
    files: Vec<Option<FileId>>,
}

impl OpenRun {
    fn row_of(&self, entry: u128) -> Option<RowId> {
        let (at, position) = self.run.locate((entry & ROW_MASK) as u64)?;
        Some(RowId { file: self.files[at]?, position })
    }

    fn live_rows(&self, contents: &Contents) -> u64 {
        let files = self.files.iter().flatten().map(|&id| contents.file(id));
        files.filter(|file| !file.is_removed).map(|file| u64::from(file.rows)).sum()
    }
}

pub(crate) struct KeyIndex<'a> {
    folder: PathBuf,
    scratch: &'a ScratchFolder,
    pub key: Columns,
    /// Whoever supplies the data does not know it, and so cannot make keys that collide.
    seed: u64,
    runs: Vec<OpenRun>,
    /// The files before this one are covered.
    covered: FileId,
}

/// For each of some keys, the live rows that have it, from the oldest.
pub(crate) struct Matches(Vec<(u32, RowId)>);

impl Matches {
    pub fn of(&self, key: usize) -> impl DoubleEndedIterator<Item = RowId> {
        let start = self.0.partition_point(|(at, _)| (*at as usize) < key);
        let count = self.0[start..].iter().take_while(|(at, _)| *at as usize == key).count();
        self.0[start..start + count].iter().map(|(_, row)| *row)
    }

    /// Each row with the number of its key, in the order of those.
    pub fn all(&self) -> &[(u32, RowId)] {
        &self.0
    }
}

impl<'a> KeyIndex<'a> {
    /// Covers all files of `contents`. `name` is the same whenever this table is meant.
    pub fn open(
        contents: &Contents,
        table: &TableMetadata,
        key: Columns,
        name: &str,
        scratch: &'a ScratchFolder,
    ) -> Result<Self> {
        let folder =
            scratch.cache().join("keys").join(format!("{:016x}", xxh3_64(name.as_bytes())));
        private::create_folder(&folder).context(|| scratch.write_failure())?;
        let types = key.numbered.fields().iter().map(|field| {
            (
                field.metadata().get(parquet::arrow::PARQUET_FIELD_ID_META_KEY),
                field.data_type().to_string(),
            )
        });
        let seed = xxh3_64(
            serde_json::json!([table.uuid().to_string(), Vec::from_iter(types)])
                .to_string()
                .as_bytes(),
        );
        let mut index = Self { folder, scratch, key, seed, runs: Vec::new(), covered: 0 };
        index.open_runs(contents).context(|| scratch.write_failure())?;
        index.catch_up(contents).map(|()| index)
    }

    /// Deletes the runs that are torn, of another key, or of files that are gone.
    fn open_runs(&mut self, contents: &Contents) -> std::io::Result<()> {
        let mut runs = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            match Run::open(&path, self.seed) {
                Ok(run) => runs.push(run),
                Err(_) => drop(fs::remove_file(path)),
            }
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
        let live = contents.live_files().into_iter().map(|id| (&*contents.file(id).location, id));
        let mut uncovered: HashMap<&str, FileId> = live.collect();
        for run in runs {
            let files = Vec::from_iter(
                run.files().iter().map(|(location, _)| uncovered.remove(&**location)),
            );
            match files.iter().any(Option::is_some) {
                true => self.runs.push(OpenRun { run, files }),
                false => run.delete(),
            }
        }
        Ok(())
    }

    /// Covers the files that have been added since the last call.
    pub fn catch_up(&mut self, contents: &Contents) -> Result<()> {
        let mut new = vec![true; contents.files.len()];
        self.runs
            .iter()
            .flat_map(|run| run.files.iter().flatten())
            .for_each(|&id| new[id as usize] = false);
        let is_wanted = |id: &FileId| new[*id as usize] && !contents.file(*id).is_removed;
        let files =
            Vec::from_iter((self.covered..contents.files.len() as FileId).filter(is_wanted));
        self.covered = contents.files.len() as FileId;
        if !files.is_empty() {
            let run = self.build(contents, &files)?;
            self.runs.push(run);
        }
        self.merge_runs(contents)
    }

    /// The hash of each row's key, or `None` if that has a null. `rows` may have further columns.
    pub fn hashes(&self, rows: &RecordBatch) -> Result<Vec<Option<KeyHash>>> {
        let places = self.key.names().map(|name| rows.schema_ref().index_of(name));
        let keys = places
            .collect::<Result<Vec<_>, _>>()
            .and_then(|places| rows.project(&places))
            .map_err(arranging)?;
        let bytes = KeyBytes::of(&keys).map_err(arranging)?;
        let nulls = keys
            .columns()
            .iter()
            .fold(None, |all, array| NullBuffer::union(all.as_ref(), array.nulls()));
        let hash = |row: usize| {
            let is_whole = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            is_whole.then(|| hash_of(xxh3_128_with_seed(bytes.get(row as u32), self.seed)))
        };
        Ok((0..keys.num_rows()).map(hash).collect())
    }

    fn build(&self, contents: &Contents, files: &[FileId]) -> Result<OpenRun> {
        let (mut sorter, mut row) = (Sorter::new(self.scratch), 0);
        for &id in files {
            for keys in contents.read(id, &self.key, &contents.all_positions(id))? {
                let hashes = self.hashes(&keys?)?;
                sorter.extend(
                    hashes.iter().zip(row..).filter_map(|(hash, row)| Some((*hash)? | row)),
                )?;
                row += hashes.len() as u128;
            }
        }
        self.write_run(contents, files, sorter.finish()?)
    }

    fn write_run(
        &self,
        contents: &Contents,
        files: &[FileId],
        mut entries: Sorted,
    ) -> Result<OpenRun> {
        let listed =
            files.iter().map(|&id| (contents.file(id).location.clone(), contents.file(id).rows));
        let mut write = || {
            let mut writer =
                RunWriter::new(self.scratch.file().map_err(std::io::Error::other)?, self.seed);
            while let Some(entry) = entries.next_entry()? {
                writer.push(entry)?;
            }
            writer.finish(listed.clone().collect(), &self.folder)
        };
        let run = write().context(|| self.scratch.write_failure())?;
        Ok(OpenRun { run, files: files.iter().copied().map(Some).collect() })
    }

    /// Joins the small runs, so that each entry is written again only a few times. A run that is mostly
    /// of files which are gone is small too.
    fn merge_runs(&mut self, contents: &Contents) -> Result<()> {
        self.runs
            .extract_if(.., |run| run.live_rows(contents) == 0)
            .for_each(|run| run.run.delete());
        self.runs.sort_by_cached_key(|run| run.live_rows(contents));
        let (mut count, mut rows) = (0, 0);
        for run in self.runs.iter().filter(|_| self.runs.len() > FEW_RUNS) {
            if count >= 2 && run.live_rows(contents) > 2 * rows {
                break;
            }
            (count, rows) = (count + 1, rows + run.live_rows(contents));
        }
        let mut merged = Vec::from_iter(self.runs.drain(..count));
        merged.extend(self.runs.extract_if(.., |run| run.run.len() > 4 * run.live_rows(contents)));
        if merged.is_empty() {
            return Ok(());
        }
        let files = merged.iter().flat_map(|run| run.files.iter().flatten().copied());
        let files = Vec::from_iter(files.filter(|&id| !contents.file(id).is_removed));
        let (mut firsts, mut first) = (vec![None; contents.files.len()], 0);
        for &id in &files {
            firsts[id as usize] = Some(first);
            first += u128::from(contents.file(id).rows);
        }
        let renumbered = |run: &OpenRun, entry| {
            let row = run.row_of(entry)?;
            Some(hash_of(entry) | (firsts[row.file as usize]? + u128::from(row.position)))
        };
        let sources = merged.iter().map(|run| run.run.entries(move |entry| renumbered(run, entry)));
        let run = self.write_run(contents, &files, Sorted::merging(sources.collect()))?;
        self.runs.push(run);
        merged.into_iter().for_each(|run| run.run.delete());
        Ok(())
    }

    /// A key that is `None` has no rows.
    pub fn find(&mut self, contents: &Contents, keys: &[Option<KeyHash>]) -> Result<Matches> {
        self.catch_up(contents)?;
        let mut sorted = Vec::from_iter(
            keys.iter().zip(0..).filter_map(|(hash, at): (_, u128)| Some((*hash)? | at)),
        );
        sorted.sort_unstable();
        self.find_sorted(contents, &sorted)
    }

    /// Each of `keys` has its own number in its low bits.
    fn find_sorted(&self, contents: &Contents, keys: &[u128]) -> Result<Matches> {
        let mut found = Vec::new();
        for open in &self.runs {
            let mut cursor = open.run.cursor();
            for &key in keys {
                let note = |entry| {
                    found.extend(open.row_of(entry).map(|row| ((key & ROW_MASK) as u32, row)))
                };
                cursor.find(hash_of(key), note).context(|| self.scratch.write_failure())?;
            }
        }
        let mut live = Vec::with_capacity(found.len());
        for (key, row) in found {
            live.extend(contents.is_live(row)?.then_some((key, row)));
        }
        live.sort_unstable();
        Ok(Matches(live))
    }
}
