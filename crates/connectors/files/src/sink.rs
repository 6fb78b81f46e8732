//! The `File` sink. A file's name is fixed by its load, so a repeated load writes nothing new.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use arrow_schema::FieldRef;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_connector::paths::{resolve, spell};
use skippr_connector::{
    Connect, ConnectorContext, History, Inspection, Lake, Load, LoadId, Loader, PartFile, Receipt,
    Sink, SinkCapabilities, SinkRows,
};
use skippr_error::{Context, Error, Result};
use skippr_export::{Conversion, FileFormat};
use skippr_folders::{Contents, Layout, LayoutConfig, LoadFile};
use skippr_schema::Schema;
use skippr_schema::names::path_component;
use skippr_wal::{FormerTypes, disk};
use walkdir::WalkDir;

use crate::rewrite;

/// Each of them is open.
const UNSYNCED_FILES: usize = 16;

/// Files on this machine, in a folder per namespace.
#[derive(Deserialize, JsonSchema)]
pub struct SinkConfig {
    /// The folder to write to. It is created if need be.
    output_dir: String,
    #[serde(flatten)]
    layout: LayoutConfig,
}

#[derive(Clone)]
pub(crate) struct FileSink {
    pub folder: PathBuf,
    /// The folder as messages and the log spell it.
    pub name: String,
    pub layout: Layout,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, context: &ConnectorContext) -> Result<Arc<dyn Sink>> {
        if self.output_dir.trim().is_empty() {
            return Err(Error::config(format!("{place}: output_dir is empty")).fix("name a folder"));
        }
        let folder = resolve(&context.folder, &self.output_dir);
        let name = spell(&resolve(&context.folder, "."), &folder);
        Ok(Arc::new(FileSink { folder, name, layout: self.layout.checked(place)? }))
    }

    fn outputs(&self) -> Vec<String> {
        vec![self.output_dir.clone()]
    }
}

impl FileSink {
    fn folder_of(&self, id: &LoadId) -> PathBuf {
        self.table_folder(&id.table)
    }

    pub fn table_folder(&self, table: &str) -> PathBuf {
        self.folder.join(path_component(table))
    }

    pub fn failure(&self) -> String {
        format!("cannot write to the sink's folder {}", self.name)
    }

    /// Writes the load's files, and returns their count. Another thread waits for the disk to have
    /// each of them, since a load may have thousands of partitions.
    fn put_all(&self, folder: &Path, load: &Load) -> Result<u64> {
        let (sender, written) = sync_channel::<Written>(UNSYNCED_FILES);
        std::thread::scope(|scope| {
            let publish_all = move || written.into_iter().try_for_each(Written::publish);
            let publisher = std::thread::Builder::new().spawn_scoped(scope, publish_all);
            let publisher = publisher.context(|| self.failure())?;
            let files = self.layout.each_file(load, move |partition, name, contents| {
                let Some(file) = self.put(&folder.join(partition), name, contents)? else {
                    return Ok(());
                };
                // The publisher has failed, and says why below.
                sender.send(file).map_err(|_| Error::state(self.failure()))
            });
            let published = publisher.join().unwrap_or_else(|panic| resume_unwind(panic));
            published.context(|| self.failure()).and(files)
        })
    }

    /// Writes the file. `None` if it has its name already, as from an earlier try.
    fn put(&self, folder: &Path, name: &str, contents: Contents) -> Result<Option<Written>> {
        // Hidden from readers, and named so that the next try writes over what a crash left.
        let (aside, path) = (folder.join(format!(".{name}.partial")), folder.join(name));
        let put = || {
            disk::create_folder(folder)?;
            if path.exists() {
                // Its name may not be durable yet, and a kill may have come just after a link.
                let _ = fs::remove_file(&aside);
                return disk::sync_folder(folder).map(|()| None);
            }
            // Two workers may be at one load.
            let open = || File::options().write(true).create(true).truncate(false).open(&aside);
            // Another pipeline may just have removed the folder as an empty one.
            let file = open().or_else(|_| disk::create_folder(folder).and_then(|()| open()))?;
            file.lock()?;
            if path.exists()
                || contents
                    .original
                    .is_some_and(|original| disk::link_in_place_of(&file, &original, &path))
            {
                let _ = fs::remove_file(&aside);
                return disk::sync_folder(folder).map(|()| None);
            }
            file.set_len(0)?;
            (contents.write)(&file)?;
            Ok(Some(Written { file, aside: Some(aside.clone()), path }))
        };
        put().map_err(|error| {
            let _ = fs::remove_file(&aside);
            Error::io(self.failure(), &error)
        })
    }

    /// Removes the files that the load replaces, and the partitions that are left empty.
    fn remove_replaced(&self, load: &Load) -> io::Result<()> {
        let root = self.folder_of(&load.id);
        let all: Vec<PathBuf> = files_in(&root).collect::<io::Result<_>>()?;
        // A load that was given up may have left a file half written.
        let is_replaced = |path: &&PathBuf| {
            let name = name_of(path);
            self.layout.is_removed_by(load, name.strip_suffix(".partial").unwrap_or(name))
        };
        let replaced: Vec<&PathBuf> = all.iter().filter(is_replaced).collect();
        if !replaced.is_empty() {
            (load.await_readers)();
        }
        for path in replaced {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        // All folders are seen to, since an earlier try may have removed files from any of them.
        for folder in all.iter().rev().filter(|path| path.is_dir()) {
            if *folder == root || fs::remove_dir(folder).is_err() {
                match disk::sync_folder(folder) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn unusable(&self) -> String {
        format!("cannot use the sink's folder {}", self.name)
    }
}

/// A whole file under its hidden name, and still locked. It is removed unless it is published.
struct Written {
    file: File,
    aside: Option<PathBuf>,
    path: PathBuf,
}

impl Written {
    fn publish(mut self) -> io::Result<()> {
        self.aside.iter().try_for_each(|aside| disk::publish(&self.file, aside, &self.path))?;
        self.aside = None;
        Ok(())
    }
}

impl Drop for Written {
    fn drop(&mut self) {
        self.aside.iter().for_each(|aside| drop(fs::remove_file(aside)));
    }
}

/// A namespace's folder, its partitions and the files in them. A folder comes before what it holds.
fn files_in(folder: &Path) -> impl Iterator<Item = io::Result<PathBuf>> + use<> {
    let may_be_ours = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !entry.file_type().is_dir()
            || entry.file_name().to_string_lossy().contains('=')
    };
    let entries = WalkDir::new(folder).into_iter().filter_entry(may_be_ours);
    let paths =
        entries.map(|entry| entry.map(walkdir::DirEntry::into_path).map_err(io::Error::from));
    paths.filter(|path| !path.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound))
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

impl Sink for FileSink {
    fn capabilities(&self) -> SinkCapabilities {
        self.layout.capabilities()
    }

    fn destination(&self) -> String {
        self.layout.destination(&self.name)
    }

    fn check(&self) -> Result<String> {
        disk::check_writable(&self.folder).context(|| self.failure())?;
        Ok(format!("can write to {}", self.destination()))
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let folder = self.folder_of(&load.id);
        if let Some(conversion) = self.layout.conversion(load) {
            let mut earlier = self.list(&load.id)?;
            earlier.retain(|file| !self.layout.is_removed_by(load, &file.path));
            let paths = earlier.iter().map(|file| folder.join(&file.path));
            rewrite::rewrite_outdated(paths, &conversion, self.layout.encodings, load)?;
        }
        let files = self.put_all(&folder, load)?;
        if load.replaces().is_some() {
            self.remove_replaced(load).context(|| self.failure())?;
        }
        Ok(Receipt::of_files(load, files))
    }

    fn deliver_all(&self, loads: &[Load], must_be_empty: bool) -> Result<Vec<(usize, Receipt)>> {
        self.deliver_aside(loads, must_be_empty)
    }

    fn has_rows(&self, table: &str) -> Result<bool> {
        Ok(self.occupants(table)?.has_rows())
    }

    fn count_up_to(&self, table: &str, most: u64) -> Result<u64> {
        self.occupants(table)?.count_rows(most, &|path| self.footer(table, path))
    }

    fn file_columns(&self, table: &str) -> Result<Vec<FieldRef>> {
        self.occupants(table)?.columns(&|path| self.footer(table, path))
    }

    fn inspect(&self, tables: &[History]) -> Result<Vec<Result<Inspection>>> {
        let inspect = |history: &History| {
            let paths = files_in(&self.folder_of(&history.last)).flatten();
            let load_of =
                |path: PathBuf| LoadFile::parse(name_of(&path))?.sequence_in(&history.last);
            Ok(history.inspect_files(paths.filter_map(load_of)))
        };
        Ok(tables.iter().map(inspect).collect())
    }

    fn find_loader(
        &self,
        is_wanted: &mut dyn FnMut(&Loader) -> Result<bool>,
    ) -> Result<Option<Loader>> {
        let namespaces = disk::names_in(&self.folder).context(|| self.unusable())?;
        // What cannot be read there, such as `lost+found`, is not ours.
        let paths = namespaces.iter().flat_map(|name| files_in(&self.folder.join(name)).flatten());
        let loaders: BTreeSet<Loader> =
            paths.filter_map(|path| Some(LoadFile::parse(name_of(&path))?.loader())).collect();
        for loader in loaders {
            if is_wanted(&loader)? {
                return Ok(Some(loader));
            }
        }
        Ok(None)
    }
}

impl Lake for FileSink {
    fn list(&self, last: &LoadId) -> Result<Vec<PartFile>> {
        let folder = self.folder_of(last);
        let all = files_in(&folder).collect::<io::Result<Vec<_>>>().context(|| self.unusable())?;
        let below = all.iter().filter_map(|path| path.strip_prefix(&folder).ok()?.to_str());
        // Whoever reads a file that has gone meanwhile is told so.
        let bytes = |path: &str| fs::metadata(folder.join(path)).map_or(0, |found| found.len());
        let sized = below.map(|path| (path.into(), bytes(path), String::new()));
        Ok(self.layout.files_through(last, sized))
    }

    fn read_files<'a>(
        &'a self,
        last: &LoadId,
        files: Vec<PartFile>,
        schema: &Schema,
        former: &FormerTypes,
    ) -> SinkRows<'a> {
        let (folder, conversion) =
            (self.folder_of(last), Conversion::new(self.layout.format, schema, former));
        let paths: Vec<PathBuf> = files.iter().map(|file| folder.join(&file.path)).collect();
        // Only our own reader restores the types of files for Spark, or converts former types exactly.
        let is_direct = self.layout.format == FileFormat::Parquet
            && self.layout.reader.is_none()
            && former.is_empty();
        let parquet_files = is_direct.then(|| paths.clone());
        let read = move |path: PathBuf| {
            Layout::read(File::open(&path), &path.display().to_string(), &conversion)
        };
        SinkRows {
            batches: Box::new(paths.into_iter().flat_map(read)),
            last_load: last.sequence,
            rows: None,
            parquet_files,
        }
    }
}
