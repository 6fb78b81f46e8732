//! The `File` sink. A file's name is fixed by its load, so a repeated load writes nothing new.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_engine::{Batches, Held, Load, LoadId, Receipt, Sink};
use skippr_error::{Context, Error, Result};
use skippr_formats::output::{FileFormat, Formulas};
use skippr_schema::Schema;
use skippr_schema::names::path_component;
use skippr_wal::disk;
use walkdir::WalkDir;

use super::paths::{resolve, spell};
use crate::registry::{Connect, Surroundings};

/// Files on this machine, in a folder per namespace.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SinkConfig {
    /// The folder to write to. It is created if need be.
    output_dir: String,
    /// Default: `parquet`, compressed with zstd.
    format: Option<Format>,
    /// In CSV, `true` writes text as it is, even where a spreadsheet would run it as a formula. Default: `false`.
    raw: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Parquet,
    Jsonl,
    Csv,
    Avro,
    Arrow,
}

struct FileSink {
    folder: PathBuf,
    /// The folder as messages and the log spell it.
    name: String,
    format: FileFormat,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, around: &Surroundings) -> Result<Arc<dyn Sink>> {
        if self.output_dir.trim().is_empty() {
            return Err(Error::config(format!("{place}: output_dir is empty")).fix("name a folder"));
        }
        let folder = resolve(&around.folder, &self.output_dir);
        let name = spell(&resolve(&around.folder, "."), &folder);
        let format = match self.format.unwrap_or(Format::Parquet) {
            Format::Parquet => FileFormat::Parquet,
            Format::Jsonl => FileFormat::Jsonl,
            Format::Csv if self.raw == Some(true) => FileFormat::Csv(Formulas::Raw),
            Format::Csv => FileFormat::Csv(Formulas::Escape),
            Format::Avro => FileFormat::Avro,
            Format::Arrow => FileFormat::Arrow,
        };
        Ok(Arc::new(FileSink { folder, name, format }))
    }

    fn outputs(&self) -> Vec<String> {
        vec![self.output_dir.clone()]
    }
}

/// The parts of `<pipeline>-<state>-<load>-<part>.<format>`.
pub(super) struct LoadFile<'a> {
    pipeline: &'a str,
    state: &'a str,
    sequence: u64,
    part: u64,
    ending: &'a str,
}

impl<'a> LoadFile<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (stem, ending) = name.rsplit_once('.')?;
        let mut parts = stem.rsplitn(4, '-');
        let (part, sequence) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let state = parts.next().filter(|state| state.len() == 16)?;
        Some(Self { pipeline: parts.next()?, state, sequence, part, ending })
    }
}

impl FileSink {
    fn folder_of(&self, id: &LoadId) -> PathBuf {
        self.folder.join(path_component(&id.namespace))
    }

    fn failure(&self) -> String {
        format!("cannot write to the sink's folder {}", self.name)
    }

    /// Writes the file, unless an earlier try has.
    fn put(
        &self,
        folder: &Path,
        name: &str,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<()> {
        // Hidden from readers, and named so that the next try writes over what a crash left.
        let (aside, path) = (folder.join(format!(".{name}.partial")), folder.join(name));
        let put = || {
            disk::create_folder(folder)?;
            if path.exists() {
                // Its name may not be durable yet.
                return disk::sync_folder(folder);
            }
            let file = File::create(&aside)?;
            write(&file).and_then(|()| disk::publish(&file, &aside, &path))
        };
        put().map_err(|error| {
            let _ = fs::remove_file(&aside);
            error.downcast().unwrap_or_else(|error| Error::io(self.failure(), &error))
        })
    }

    fn read_file(&self, path: &Path, schema: &Schema) -> Batches<'static> {
        let failure = format!("cannot read {}", path.display());
        let batches = File::open(path).and_then(|file| self.format.read(file, schema));
        let batches = batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        Box::new(batches.map(move |batch| batch.context(|| &failure)))
    }

    fn unusable(&self) -> String {
        format!("cannot use the sink's folder {}", self.name)
    }
}

/// The files in a namespace's folder and its partitions.
fn files_in(folder: &Path) -> impl Iterator<Item = io::Result<PathBuf>> {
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

fn load_file(path: &Path) -> Option<LoadFile<'_>> {
    LoadFile::parse(path.file_name()?.to_str()?)
}

impl Sink for FileSink {
    fn destination(&self) -> String {
        let raw = if self.format == FileFormat::Csv(Formulas::Raw) { "raw " } else { "" };
        format!("{} ({raw}{} files)", self.name, self.format.ending())
    }

    fn has_partitions(&self) -> bool {
        true
    }

    fn check(&self) -> Result<String> {
        disk::check_writable(&self.folder).context(|| self.failure())?;
        Ok(format!("can write to {}", self.destination()))
    }

    fn deliver(&self, load: &Load) -> Result<Receipt> {
        let (folder, LoadId { pipeline, state, sequence, .. }) =
            (self.folder_of(&load.id), &load.id);
        let (pipeline, ending, columns) =
            (path_component(pipeline), self.format.ending(), load.columns());
        for (part, segment) in load.segments.iter().enumerate() {
            let name = format!("{pipeline}-{state}-{sequence:08}-{part:04}.{ending}");
            if self.format == FileFormat::Parquet && !load.is_partitioned() {
                let mut stored = load.parquet(segment)?;
                self.put(&folder, &name, |mut file| io::copy(&mut stored, &mut file).map(drop))?;
                continue;
            }
            load.each_partition(segment, |partition, rows| {
                let rows = rows.map(|batch| batch.map_err(io::Error::other));
                self.put(&folder.join(partition), &name, |file| {
                    self.format.write(&columns, rows, file)
                })
            })?;
        }
        Ok(Receipt::default())
    }

    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<Held<'a>> {
        let (pipeline, schema) = (path_component(&last.pipeline), schema.clone());
        let own = |path: &PathBuf| {
            let file = load_file(path)?;
            let is_own = (file.pipeline, file.state, file.ending)
                == (&*pipeline, &*last.state, self.format.ending());
            (is_own && file.sequence <= last.sequence)
                .then(|| (file.sequence, file.part, path.clone()))
        };
        let all: io::Result<Vec<PathBuf>> = files_in(&self.folder_of(last)).collect();
        let mut files: Vec<_> = all.context(|| self.unusable())?.iter().filter_map(own).collect();
        files.sort();
        let parquet_files = (self.format == FileFormat::Parquet)
            .then(|| files.iter().map(|(.., path)| path.clone()).collect());
        let batches = files.into_iter().flat_map(move |(.., path)| self.read_file(&path, &schema));
        Ok(Held { batches: Box::new(batches), last_load: last.sequence, rows: None, parquet_files })
    }

    fn has_loads_of_another_state(&self, pipeline: &str, state: &str) -> Result<bool> {
        let pipeline = path_component(pipeline);
        let is_other = |path: PathBuf| {
            load_file(&path).is_some_and(|file| file.pipeline == pipeline && file.state != state)
        };
        let namespaces = disk::names_in(&self.folder).context(|| self.unusable())?;
        // What cannot be read there, such as `lost+found`, is not ours.
        Ok(namespaces.iter().any(|name| files_in(&self.folder.join(name)).flatten().any(is_other)))
    }
}
