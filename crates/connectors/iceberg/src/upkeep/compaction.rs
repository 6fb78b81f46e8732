//! Writes small files, and files with many deleted rows, again as few whole ones.

use std::collections::HashMap;

use skippr_error::Result;

use super::{Effort, Upkeep};
use crate::catalog::Table;
use crate::table::{Contents, FileId, Retries, target_bytes};

/// So many small files of a partition are merged at once.
const MANY_FILES: usize = 8;
/// A file of this size takes no longer to write than to open, so it joins any merge.
const TINY_BYTES: u64 = 256 << 10;
/// A file is worn once one row in so many is deleted, if those are at least [`FEW_DELETES`].
const WORN_SHARE: u64 = 10;
const FEW_DELETES: u64 = 1000;
/// One commit rewrites about this many full files.
const FILES_PER_COMMIT: u64 = 4;

struct Candidate {
    id: FileId,
    /// Of its live rows.
    bytes: u64,
    is_small: bool,
    is_worn: bool,
}

impl Upkeep<'_> {
    /// One commit. `None` if there is nothing to do.
    pub(super) fn compact_some(
        &self,
        table: Table,
        effort: Effort,
        retries: &mut Retries,
    ) -> Result<Option<Table>> {
        let mut transaction = self.begin(table)?;
        transaction.contents.list()?;
        let groups = plan(&transaction.contents, effort)?;
        // With no file left that has a deleted row, any delete files are of files that are gone.
        if groups.is_empty() && !(effort == Effort::Thorough && transaction.remove_delete_files()) {
            return Ok(None);
        }
        groups.iter().try_for_each(|files| transaction.rewrite(files))?;
        self.commit(transaction, retries).map(Some)
    }
}

/// The files to rewrite together, each group in the order of its rows.
fn plan(contents: &Contents, effort: Effort) -> Result<Vec<Vec<FileId>>> {
    let (target, mut partitions) =
        (target_bytes(&contents.table.metadata), HashMap::<_, Vec<FileId>>::new());
    for id in contents.live_files() {
        partitions.entry(&contents.file(id).partition).or_default().push(id);
    }
    let mut partitions = Vec::from_iter(partitions);
    partitions.sort_by_key(|(_, files)| files[0]);
    let (mut groups, mut budget) = (Vec::new(), FILES_PER_COMMIT.saturating_mul(target));
    for (partition, files) in partitions {
        let may_be_worn =
            effort == Effort::Thorough || contents.count_deletes(partition) >= FEW_DELETES;
        let candidate = |id: FileId| {
            let file = contents.file(id);
            let (rows, deleted) = (
                u64::from(file.rows).max(1),
                if may_be_worn { contents.count_deleted(id)? } else { 0 },
            );
            let bytes = (file.bytes as f64 * (rows - deleted) as f64 / rows as f64) as u64;
            let (is_small, is_worn) = match effort {
                Effort::Routine => {
                    (bytes < target / 4, deleted >= FEW_DELETES.max(rows / WORN_SHARE))
                }
                Effort::Thorough => (bytes < target / 2, deleted > 0),
            };
            Ok(Candidate { id, bytes, is_small, is_worn })
        };
        let candidates = files.into_iter().map(candidate).collect::<Result<Vec<_>>>()?;
        let mut group = Vec::new();
        for file in choose(&candidates, effort) {
            if budget == 0 && (group.len() >= 2 || group.is_empty()) {
                break;
            }
            group.push(file.id);
            budget = budget.saturating_sub(file.bytes);
        }
        groups.extend((!group.is_empty()).then_some(group));
    }
    Ok(groups)
}

/// Among one partition's files, which are in order from the oldest.
///
/// A small file is merged with those after it once they have half its size. So there are few of them,
/// and a row is written again only a few times.
fn choose(files: &[Candidate], effort: Effort) -> impl Iterator<Item = &Candidate> {
    let (mut first, mut count, mut bytes) = (files.len(), 0, 0);
    for (at, file) in files.iter().enumerate().rev().filter(|(_, file)| file.is_small) {
        if effort == Effort::Routine && count > 0 && file.bytes > TINY_BYTES.max(2 * bytes) {
            break;
        }
        (first, count, bytes) = (at, count + 1, bytes + file.bytes);
    }
    let enough = if effort == Effort::Routine { MANY_FILES } else { 2 };
    let merges = count >= enough || files.iter().any(|file| file.is_worn);
    let chosen = files
        .iter()
        .enumerate()
        .filter(move |(at, file)| file.is_worn || (merges && file.is_small && *at >= first));
    chosen.map(|(_, file)| file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_of_any_size_leave_few_files_and_are_rewritten_few_times() {
        let mut random = fastrand::Rng::with_seed(1);
        for largest in [2_000, 100_000, 3_000_000] {
            let (mut sizes, mut loaded, mut rewritten) = (Vec::<u64>::new(), 0, 0);
            for _ in 0..5000 {
                sizes.push(random.u64(1..largest));
                loaded += sizes[sizes.len() - 1];
                let candidate =
                    |(id, &bytes)| Candidate { id, bytes, is_small: true, is_worn: false };
                let files = Vec::from_iter((0..).zip(&sizes).map(candidate));
                let merged: u64 =
                    sizes.drain(sizes.len() - choose(&files, Effort::Routine).count()..).sum();
                sizes.extend((1..32 << 20).contains(&merged).then_some(merged));
                rewritten += merged;
                assert!(sizes.len() < 25, "{} files", sizes.len());
            }
            assert!(rewritten < 30 * loaded, "{} times", rewritten / loaded);
        }
    }
}
