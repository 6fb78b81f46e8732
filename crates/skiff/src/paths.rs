//! Keeps the manifest's paths inside its folder, whatever links they pass through.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use skippr_error::{Context, Error, Result};

pub(crate) struct Repository {
    /// The manifest's folder, with links resolved.
    pub root: PathBuf,
}

fn refuse<T>(path: &str, problem: &str, fix: &str) -> Result<T> {
    Err(Error::config(format!("{path} {problem}")).fix(fix))
}

impl Repository {
    pub fn context(manifest: &Path) -> Result<Self> {
        let folder = manifest
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        Ok(Self {
            root: folder.canonicalize().context(|| format!("cannot find {}", folder.display()))?,
        })
    }

    pub fn query(&self, path: &str) -> Result<PathBuf> {
        let real = self.resolve(path, "sql")?;
        if real.is_file() {
            Ok(real)
        } else {
            refuse(
                path,
                "is missing, or is no file",
                "create it; its path starts at the manifest's folder",
            )
        }
    }

    /// It need not exist, and neither need its folders.
    pub fn output(&self, path: &str) -> Result<PathBuf> {
        let real = self.resolve(path, "duckdb")?;
        match fs::symlink_metadata(self.root.join(path)) {
            Ok(found) if !found.is_file() => refuse(
                path,
                "is not a regular file",
                "remove that link or folder, or name another output",
            ),
            Ok(found) if found.nlink() > 1 => refuse(
                path,
                "has more than one hard link",
                "remove the others, which would keep the old data",
            ),
            _ => Ok(real),
        }
    }

    fn resolve(&self, path: &str, ending: &str) -> Result<PathBuf> {
        let inside = "use a relative path that stays inside the repository";
        if Path::new(path).is_absolute() {
            return refuse(path, "is an absolute path", inside);
        }
        let mut real = self.root.clone();
        for part in Path::new(path).components() {
            if part == Component::ParentDir {
                return refuse(
                    path,
                    "has a .. in it, which may lead outside the repository",
                    inside,
                );
            }
            real.push(part);
            if real.is_symlink() {
                match real.canonicalize() {
                    Ok(target) if target.starts_with(&self.root) => real = target,
                    _ => {
                        return refuse(
                            path,
                            "passes a symlink that leads outside the repository, or nowhere",
                            inside,
                        );
                    }
                }
            }
        }
        let has_ending = |file: &Path| {
            file.extension().is_some_and(|extension| extension == ending) && !path.ends_with('/')
        };
        match has_ending(Path::new(path)) && has_ending(&real) {
            true => Ok(real),
            false => refuse(
                path,
                &format!("does not end in .{ending}"),
                "rename it, and any file that it links to",
            ),
        }
    }
}
