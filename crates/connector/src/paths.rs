//! One spelling for each path, so that a checkpoint outlives a rewording of the config.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

/// `path` from the absolute `folder`, with `~`, `.` and `..` worked out. Links are not followed.
pub fn resolve(folder: &Path, path: &str) -> PathBuf {
    let from_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let mut resolved = PathBuf::new();
    for component in from_home.unwrap_or_else(|| folder.join(path)).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            other => resolved.push(other),
        }
    }
    resolved
}

/// Relative to `folder` if it lies within it, so that a project can be moved as a whole.
pub fn spell(folder: &Path, path: &Path) -> String {
    let mut text = String::new();
    for part in path.strip_prefix(folder).unwrap_or(path).as_os_str().as_bytes().utf8_chunks() {
        text += part.valid();
        text.extend(part.invalid().iter().map(|byte| format!("\\x{byte:02X}")));
    }
    if text.is_empty() { ".".into() } else { text }
}
