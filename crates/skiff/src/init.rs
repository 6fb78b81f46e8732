//! `init`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use skippr_error::{Context, Error, Result};

const FILES: [(&str, &str); 2] = [
    ("queries/orders.sql", "SELECT order_id, customer_id, ordered_at, total\nFROM dbo.orders\n"),
    (
        "checks/orders_have_customers.sql",
        "-- DuckDB's SQL. Each row that it returns is a failure.\nSELECT order_id\nFROM orders\nWHERE customer_id IS NULL\n",
    ),
];
const IGNORED: [&str; 4] = [".env", "*.duckdb", "*.duckdb.wal", ".*.building/"];

/// Returns the files that it has written. None that exists is written over.
pub fn init(manifest: &Path) -> Result<Vec<PathBuf>> {
    if manifest.symlink_metadata().is_ok() {
        return Err(Error::config(format!("{} exists already", manifest.display()))
            .fix("edit it, or run init in another folder"));
    }
    let files = FILES.map(|(name, text)| (manifest.with_file_name(name), text));
    let mut written = Vec::new();
    for (path, text) in [(manifest.into(), include_str!("template.toml"))].into_iter().chain(files)
    {
        let write = || {
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| File::create_new(&path)?.write_all(text.as_bytes()))
        };
        match write() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.exists() => {}
            outcome => written.push(
                outcome.context(|| format!("cannot write {}", path.display())).map(|()| path)?,
            ),
        }
    }
    let path = manifest.with_file_name(".gitignore");
    let old = fs::read_to_string(&path).unwrap_or_default();
    let missing: String = IGNORED
        .iter()
        .filter(|line| old.lines().all(|existing| existing != **line))
        .map(|line| format!("{line}\n"))
        .collect();
    if !missing.is_empty() {
        let gap = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
        let file = File::options().append(true).create(true).open(&path);
        file.and_then(|mut file| write!(file, "{gap}{missing}"))
            .context(|| format!("cannot write {}", path.display()))?;
        written.push(path);
    }
    Ok(written)
}
