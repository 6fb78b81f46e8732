//! Finds what rotation has made of a source's files, where its patterns leave that out.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use skippr_connector::adapters::objects::is_by_product;
use walkdir::{DirEntry, WalkDir};

use crate::opening::{Stat, live_name};
use crate::source::FileSource;

impl FileSource {
    /// Whether the source takes only some files of its folders.
    pub(crate) fn is_narrowed(&self) -> bool {
        !self.root.is_dir() || self.pattern.is_some() || !self.selection.include_text.is_empty()
    }

    /// By name: `app.log.1` for `app.log`. It lies beside the live file, or in a folder beside it.
    /// `folders` are those of the selected files, each with whether it has a `.log`.
    pub(crate) fn rotated_files(
        &self,
        folders: impl Iterator<Item = (PathBuf, bool)>,
        is_listed: impl Fn(&Path) -> bool,
    ) -> Vec<(PathBuf, Stat)> {
        if !self.is_narrowed() {
            return Vec::new();
        }
        let is_folder = self.root.is_dir();
        let is_live = |path: &Path| match is_folder {
            true => self.matches_patterns(self.below_root(path)),
            false => path == self.root,
        };
        let (top, mut found, mut previous) = (self.top().to_owned(), BTreeMap::new(), None);
        for (folder, has_log) in folders.chain([(top, false)]) {
            // The top folder is the last of `folders`, if it is among them.
            if previous.replace(folder.clone()).as_ref() == Some(&folder) {
                continue;
            }
            for entry in self.files_near(&folder, !is_folder || has_log) {
                let Some(live) = live_name(entry.path()) else { continue };
                // A folder with a live file of that name has a log of its own.
                let is_ours = is_live(&folder.join(&live))
                    && (entry.depth() == 1
                        || ((!is_folder || folder.join(&live).exists())
                            && !entry.path().with_file_name(&live).exists()));
                if is_ours
                    && !is_listed(entry.path())
                    && let Some(metadata) = entry.metadata().ok().filter(Metadata::is_file)
                {
                    found.insert(entry.into_path(), Stat::from(&metadata));
                }
            }
        }
        found.into_iter().collect()
    }

    /// By identity, whatever it is called now: near its old place, or near where that links to.
    pub(crate) fn renamed_file(&self, key: &str, identity: &str) -> Option<(PathBuf, Stat)> {
        let path = self.folder.join(key);
        let target = fs::canonicalize(&path).ok().filter(|_| path.is_symlink());
        let folders = path.parent().into_iter().chain(target.as_deref().and_then(Path::parent));
        folders.flat_map(|folder| self.files_near(folder, true)).find_map(|entry| {
            let stat = Stat::from(&entry.metadata().ok()?);
            (stat.identity()? == identity).then(|| (entry.into_path(), stat))
        })
    }

    fn top(&self) -> &Path {
        self.root.parent().filter(|_| !self.root.is_dir()).unwrap_or(&self.root)
    }

    /// The files of a folder that are not excluded, and perhaps those of the folders in it, in no order.
    fn files_near(&self, folder: &Path, goes_down: bool) -> impl Iterator<Item = DirEntry> {
        let (walk, top) =
            (WalkDir::new(folder).min_depth(1).max_depth(1 + usize::from(goes_down)), self.top());
        let is_allowed = move |entry: &DirEntry| {
            !is_by_product(&entry.file_name().to_string_lossy())
                && !self.selection.excludes(entry.path().strip_prefix(top).unwrap_or(entry.path()))
        };
        walk.into_iter().filter_entry(is_allowed).flatten()
    }
}
