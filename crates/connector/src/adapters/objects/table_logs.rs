//! Keeps the files of Delta, Iceberg and Hudi tables out of a source.
//!
//! Only such a table's log says which of its files still count, so reading them all would land
//! rows that have been deleted or replaced.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use skippr_error::Error;

use super::Listing;

const LOG_FOLDERS: [(&str, &str); 2] = [("_delta_log", "a Delta"), (".hoodie", "a Hudi")];
const ICEBERG: (&str, &str) = ("metadata", "an Iceberg");

pub(super) const CAUSE: &str = "only its log says which of its files hold its rows, so deleted and replaced rows would land too";
pub(super) const FIX: &str =
    "export it to plain Parquet with a tool that reads the log, or leave it out with `exclude`";

/// Each table's folder, as a prefix of keys, with the table's format.
pub type Tables = BTreeMap<PathBuf, &'static str>;

fn is_iceberg_metadata(name: &str) -> bool {
    name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz")
}

/// The table whose log this key is part of.
pub fn of_key(key: &str) -> Option<(PathBuf, &'static str)> {
    let by_folder = |(log, format): (&str, &'static str)| {
        Some((key.split_once(&format!("/{log}/"))?.0.into(), format))
    };
    LOG_FOLDERS.into_iter().find_map(by_folder).or_else(|| {
        let (folder, _) = key.rsplit_once('/').filter(|(_, name)| is_iceberg_metadata(name))?;
        Some((folder.strip_suffix(ICEBERG.0)?.strip_suffix('/')?.into(), ICEBERG.1))
    })
}

/// The table format of a local folder, if it is a table.
pub fn of_folder(folder: &Path) -> Option<&'static str> {
    let by_folder = LOG_FOLDERS.into_iter().find(|(log, _)| folder.join(log).is_dir());
    by_folder.map(|(_, format)| format).or_else(|| {
        let mut files = fs::read_dir(folder.join(ICEBERG.0)).ok()?.flatten();
        files
            .any(|file| is_iceberg_metadata(&file.file_name().to_string_lossy()))
            .then_some(ICEBERG.1)
    })
}

/// Whether a source's root is a log, whose files a person may well want to read.
pub fn is_in_log(root: &Path) -> bool {
    root.ends_with(ICEBERG.0)
        || LOG_FOLDERS.iter().any(|(log, _)| root.iter().any(|part| part == *log))
}

/// Removes these tables' files from a listing, and adds a failure for each table that had any.
/// `path_of` turns a key into a path of the same form as the tables' folders.
pub fn screen(
    listing: &mut Listing,
    tables: &Tables,
    path_of: impl Fn(&str) -> PathBuf,
    name_of: impl Fn(&Path) -> String,
) {
    if tables.is_empty() {
        return;
    }
    let mut refused = Tables::new();
    listing.objects.retain(|_, object| {
        let path = path_of(&object.key);
        let table = path.ancestors().find_map(|folder| tables.get_key_value(folder));
        refused.extend(table.map(|(folder, format)| (folder.clone(), *format)));
        table.is_none()
    });
    listing.failures.extend(refused.into_iter().map(|(folder, format)| {
        Error::data(format!("{} is {format} table, and was not read", name_of(&folder)))
            .cause(CAUSE)
            .fix(FIX)
    }));
}
