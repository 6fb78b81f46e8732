//! The names that rotation gives to the earlier parts of a log.

use std::cmp::Reverse;

use super::archive::SEPARATOR;

const PACKED: [&str; 7] = ["gz", "zst", "zstd", "bz2", "xz", "zip", "snappy"];
/// Endings that a file gets when it is put aside once.
const PUT_ASIDE: [&str; 3] = ["old", "bak", "prev"];
/// A date has at least `YYMMDD`. A count of rotations has fewer digits.
const DATE_DIGITS: usize = 6;

/// What a name such as `app.log.2.gz` says of its file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rotation {
    /// The path of the file that it was rotated from, if that lay in the same folder.
    pub live: String,
    pub age: Age,
    /// The number or date stands before the ending, as in `app.2.log`.
    pub is_infix: bool,
}

/// Sorts from the oldest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    /// The numbers of a date, and of any count after it.
    Dated(Vec<u64>),
    Numbered(Reverse<u64>),
    /// Only compressed or put aside, as `app.log.gz` and `app.log.old` are.
    Unknown,
}

impl Rotation {
    pub fn of(path: &str) -> Option<Self> {
        let unpacked = without_packing(path);
        let (folder, name) = unpacked.split_at(unpacked.rfind('/').map_or(0, |at| at + 1));
        let found =
            |live: &str, age, is_infix| Self { live: format!("{folder}{live}"), age, is_infix };
        if let Some((live, age)) = split_stamp(name, false) {
            return Some(found(live, age, false));
        }
        let mut put_aside = PUT_ASIDE.iter().filter_map(|ending| name.strip_suffix(ending));
        if let Some(live) = put_aside.find_map(|stem| stem.strip_suffix(['.', '-', '_'])) {
            return Some(found(live, Age::Unknown, false)).filter(|_| live.contains('.'));
        }
        if let Some((stem, ending)) = name.rsplit_once('.')
            && let Some((stem, age)) = split_stamp(stem, ending == "log")
        {
            return Some(found(&format!("{stem}.{ending}"), age, true));
        }
        (unpacked != path).then(|| found(name, Age::Unknown, false))
    }
}

/// Splits the date or the count off the end of a name. A count must follow a `.`, unless `any_mark`
/// is set.
fn split_stamp(name: &str, any_mark: bool) -> Option<(&str, Age)> {
    let is_mark = |letter: char| matches!(letter, '.' | '-' | '_');
    let is_within = |letter: char| is_mark(letter) || matches!(letter, 'T' | ':');
    let stamped = name.strip_suffix('Z').unwrap_or(name);
    let before =
        stamped.trim_end_matches(|letter: char| letter.is_ascii_digit() || is_within(letter));
    let marks = stamped.match_indices(is_mark).map(|(at, _)| at);
    marks.filter(|&at| at >= before.len() && at > 0).find_map(|at| {
        let (live, parts): (_, Vec<&str>) =
            (&name[..at], stamped[at + 1..].split(is_within).collect());
        let mut numbers: Vec<u64> =
            parts.iter().map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let age = match parts[..] {
            [first, ..] if first.len() >= 4 && parts.concat().len() >= DATE_DIGITS => {
                Age::Dated(numbers)
            }
            // The day comes first.
            [_, _, year, ..] if year.len() == 4 => {
                numbers[..3].reverse();
                Age::Dated(numbers)
            }
            // `data.csv.001` is the first part of a split file.
            [count]
                if count.len() < 4
                    && (count == "0" || !count.starts_with('0') || live.ends_with(".log")) =>
            {
                (any_mark || name[at..].starts_with('.'))
                    .then_some(Age::Numbered(Reverse(numbers[0])))?
            }
            _ => return None,
        };
        Some((live, age))
    })
}

/// Splits a name such as `export (1).csv` around the number that a browser added. Together, the two
/// parts are the download's original name.
pub fn wanted_name(path: &str) -> (&str, &str) {
    // For a sheet or a file in an archive, the download is what holds it.
    let download = path.split(SEPARATOR).next().unwrap_or(path);
    let name_start = download.rfind('/').map_or(0, |at| at + 1);
    let end = download[name_start..].find('.').map_or(download.len(), |at| name_start + at);
    let numbered = path[..end].strip_suffix(')').and_then(|stem| stem.rsplit_once('('));
    let stem = numbered.filter(|(_, count)| count.len() < 4 && count.parse::<u8>().is_ok());
    (stem.map_or(&path[..end], |(stem, _)| stem.trim_end()), &path[end..])
}

/// Whether a name's ending is that of a compressed file or an archive.
pub fn is_packing(ending: &str) -> bool {
    PACKED.iter().any(|packed| packed.eq_ignore_ascii_case(ending))
}

pub fn without_packing(path: &str) -> &str {
    match path.rsplit_once('.') {
        Some((stem, ending)) if is_packing(ending) => stem,
        _ => path,
    }
}

/// Whether a live file's name is that of something that programs append to, such as `syslog`.
pub fn is_log(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.rsplit_once('.')
        .is_none_or(|(_, ending)| ["log", "out", "jsonl", "ndjson"].contains(&ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_lead_to_their_live_file_and_sort_from_the_oldest() {
        let names = [
            "v1.2/app.log-20251231.gz",
            "v1.2/app-2026-01-01.9.log",
            "v1.2/app-2026-01-01.10.log.gz",
            "v1.2/app.log-02-01-2026",
            "v1.2/app.log.2026-01-02T13:00:00Z",
            "v1.2/app.log.10.zst",
            "v1.2/app.3.log",
            "v1.2/app.log.2",
            "v1.2/app-1.log",
            "v1.2/app.log_old",
        ];
        let rotations = names.map(|name| Rotation::of(name).unwrap());
        assert!(rotations.iter().all(|rotation| rotation.live == "v1.2/app.log"), "{rotations:?}");
        assert!(rotations[1..3].is_sorted_by_key(|rotation| rotation.age.clone()));
        assert!(rotations[3..].is_sorted_by_key(|rotation| rotation.age.clone()));
    }

    #[test]
    fn parts_are_no_rotations() {
        for name in ["a.csv.001", "part-1.jsonl", "too-old", "app.log", ".1", "x-1"] {
            assert_eq!(Rotation::of(name), None, "{name}");
        }
    }
}
