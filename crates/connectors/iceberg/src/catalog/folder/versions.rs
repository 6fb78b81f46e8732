//! The numbered metadata files of one table, and the hint that names the latest.
//!
//! A writer commits by creating the next number's file. The highest number is never removed, so a
//! listing always shows the latest version. Lower ones are removed, which frees their numbers: a
//! slow writer can create such a *stray* version, and must not take that for a commit.
//!
//! A bucket lists the names that start with `v` alone, so there a listing decides. A disk would list
//! all manifests too, so there we rely on versions being removed from the lowest up. While the file
//! that a version was made from is still there, that version is no stray, and no later one has gone.

use skippr_error::Result;

use crate::catalog::metadata::{GZIP_ENDING, Outline, PLAIN_ENDING};
use crate::storage::{Files, Storage};

const HINT: &str = "version-hint.text";
/// The last is how early releases of Iceberg named a packed file.
const ENDINGS: [&str; 3] = [GZIP_ENDING, PLAIN_ENDING, ".metadata.json.gz"];
/// How many later versions are looked for one by one.
const MOST_STEPS: usize = 16;
/// Bounds what a commit spends on the backlog of a table whose limit has been lowered.
const MOST_REMOVALS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    pub number: u64,
    pub ending: &'static str,
}

impl Version {
    /// From a file's name or location.
    pub fn parse(location: &str) -> Option<Self> {
        let name = location.rsplit('/').next()?;
        let (digits, ending) = (ENDINGS.into_iter())
            .find_map(|ending| Some((name.strip_prefix('v')?.strip_suffix(ending)?, ending)))?;
        let number = parse_number(digits).filter(|number| number.to_string() == digits)?;
        Some(Self { number, ending })
    }
}

/// No table has a number so high that the next would overflow.
fn parse_number(text: &str) -> Option<u64> {
    text.parse::<i64>().ok()?.try_into().ok()
}

pub(super) struct Versions<'a> {
    pub files: &'a Files,
    /// The table's `metadata` folder.
    pub folder: String,
}

impl Versions<'_> {
    pub fn location(&self, Version { number, ending }: Version) -> String {
        format!("{}/v{number}{ending}", self.folder)
    }

    pub fn is_local(&self) -> bool {
        self.files.local_path(&self.folder).is_some()
    }

    /// All of them, in order.
    pub fn list(&self) -> Result<Vec<Version>> {
        let names = self.files.list(&self.folder, "v")?;
        let mut versions: Vec<_> = names.iter().filter_map(|name| Version::parse(name)).collect();
        versions.sort();
        Ok(versions)
    }

    /// The files that have this number. Two engines can each make one if only one of them packs it.
    pub fn find(&self, number: u64) -> Result<Vec<Version>> {
        let mut found = Vec::new();
        for version in ENDINGS.map(|ending| Version { number, ending }) {
            found.extend(self.files.exists(&self.location(version))?.then_some(version));
        }
        Ok(found)
    }

    /// The last of the versions that follow on from `number` without a gap, if that is near.
    pub fn last_from(&self, number: u64) -> Result<Option<Version>> {
        let mut last = None;
        for number in (number..).take(MOST_STEPS) {
            match self.find(number)?.first() {
                Some(&version) => last = Some(version),
                None => return Ok(last),
            }
        }
        Ok(None)
    }

    /// `None` if the file is gone or damaged.
    pub fn outline(&self, version: Version) -> Result<Option<Outline>> {
        Ok(self.files.read(&self.location(version))?.and_then(|file| Outline::parse(&file)))
    }

    /// `None` if it is missing or torn.
    pub fn hint(&self) -> Result<Option<u64>> {
        let text = self.files.read(&format!("{}/{HINT}", self.folder))?.unwrap_or_default();
        Ok(parse_number(String::from_utf8_lossy(&text).trim()))
    }

    /// Most readers believe the hint, so one that has overwritten a later writer's is put right.
    pub fn write_hint(&self, mut version: Version) -> Result<()> {
        for _ in 0..MOST_STEPS {
            // pyiceberg takes a line break for part of the number.
            let text = version.number.to_string();
            self.files.overwrite(&format!("{}/{HINT}", self.folder), text.as_bytes())?;
            version.number += 1;
            if !self.files.exists(&self.location(version))? {
                break;
            }
        }
        Ok(())
    }

    /// Removes the versions before `first_kept`, from the lowest up. `listed` spares looking for them.
    pub fn remove_before(&self, first_kept: u64, listed: Option<Vec<Version>>) -> Result<()> {
        let old = match listed {
            Some(listed) => listed,
            None if first_kept > 1 && !self.find(first_kept - 2)?.is_empty() => self.list()?,
            None if first_kept > 0 => self.find(first_kept - 1)?,
            None => Vec::new(),
        };
        let old = old.into_iter().filter(|version| version.number < first_kept);
        old.take(MOST_REMOVALS).try_for_each(|version| self.files.delete(&self.location(version)))
    }
}
