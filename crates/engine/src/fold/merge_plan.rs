//! Chooses which parts of a lake become one.
//!
//! Only neighbours do, so that rows keep their order. A part is taken whole or not at all, since the
//! log knows its rows by the part and not by the file.

use std::collections::HashMap;
use std::ops::Range;

use skippr_connector::PartFile;

/// A part that has a file of this size is left alone.
const LARGE_BYTES: u64 = 32 << 20;
/// A group takes no more parts once one of its partitions has this much.
const TARGET_BYTES: u64 = 128 << 20;
/// The most that one round reads, and so about the room that it needs in the WAL.
const ROUND_BYTES: u64 = 512 << 20;

fn bytes_of(files: &[PartFile]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

/// The groups of the next round, as ranges of `parts`. Each part is given by its files, or as `None`
/// if it must stay. Every group has fewer files once it is merged.
pub(super) fn next_groups(parts: &[Option<&[PartFile]>]) -> Vec<Range<usize>> {
    let (mut groups, mut start, mut round_bytes) = (Vec::new(), 0, 0);
    while start < parts.len() {
        let span = small_parts(&parts[start..]);
        for group in sharing_partitions(&span) {
            round_bytes += span[group.clone()].iter().map(|files| bytes_of(files)).sum::<u64>();
            if round_bytes > ROUND_BYTES {
                return groups;
            }
            groups.push(start + group.start..start + group.end);
        }
        start += span.len().max(1);
    }
    groups
}

/// As many of the first parts as one group may have.
fn small_parts<'p>(parts: &[Option<&'p [PartFile]>]) -> Vec<&'p [PartFile]> {
    let (mut span, mut total, mut by_folder) = (Vec::new(), 0, HashMap::<&str, u64>::new());
    for files in parts.iter().map_while(|files| *files) {
        total += bytes_of(files);
        if total > ROUND_BYTES || files.iter().any(|file| file.bytes >= LARGE_BYTES) {
            break;
        }
        span.push(files);
        files.iter().for_each(|file| *by_folder.entry(file.folder()).or_default() += file.bytes);
        if files.iter().any(|file| by_folder[file.folder()] >= TARGET_BYTES) {
            break;
        }
    }
    span
}

/// Cuts `parts` wherever no partition has files on both sides, and leaves out those that end up
/// alone. So yesterday's partition is not written again for today's.
fn sharing_partitions(parts: &[&[PartFile]]) -> Vec<Range<usize>> {
    let mut last_part = HashMap::new();
    for (at, files) in parts.iter().enumerate() {
        last_part.extend(files.iter().map(|file| (file.folder(), at)));
    }
    let (mut groups, mut start, mut end) = (Vec::new(), 0, 0);
    for (at, files) in parts.iter().enumerate() {
        end = files.iter().map(|file| last_part[file.folder()]).fold(end.max(at), usize::max);
        if end == at {
            groups.extend((at > start).then_some(start..at + 1));
            start = at + 1;
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each part has one file, in this folder and of this many MiB.
    fn groups_of(parts: &[(&str, u64)]) -> Vec<Range<usize>> {
        let file = |&(folder, size): &(&str, u64)| {
            let (path, version) = (format!("{folder}/file"), String::new());
            [PartFile { part: (1, 0), position: None, path, bytes: size << 20, version }]
        };
        let files: Vec<_> = parts.iter().map(file).collect();
        next_groups(&Vec::from_iter(files.iter().map(|files| Some(&files[..]))))
    }

    #[test]
    fn groups_end_at_large_files_and_where_no_partition_goes_on() {
        assert_eq!(groups_of(&[("a", 1), ("a", 1), ("a", 32), ("a", 1), ("a", 1)]), [0..2, 3..5]);
        let days = [("a", 1), ("b", 1), ("c", 1), ("b", 1), ("d", 1), ("d", 1), ("e", 1)];
        assert_eq!(groups_of(&days), [1..4, 4..6]);
    }

    #[test]
    fn files_and_rounds_are_bounded() {
        assert_eq!(groups_of(&[("a", 16); 100]), [0..8, 8..16, 16..24, 24..32]);
    }
}
