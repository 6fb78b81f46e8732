//! The `File` sink. A file's name is fixed by its load, so a repeated load writes nothing new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use skippr_engine::{Batches, Load, LoadId, Sink};
use skippr_error::{Context, Error, Result};
use skippr_formats::output::write_json_lines;
use skippr_formats::{arrow, parquet, read_json_lines};
use skippr_schema::Schema;
use skippr_schema::names::path_component;
use skippr_wal::{Segment, disk};

use super::paths::{resolve, spell};
use crate::registry::{Connect, Surroundings};

/// Files on this machine, in a folder per namespace.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SinkConfig {
    /// The folder to write to. It is created if need be.
    output_dir: String,
    /// Default: `parquet`, compressed with zstd.
    format: Option<Format>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Parquet,
    Jsonl,
}

impl Format {
    fn ending(self) -> &'static str {
        match self {
            Format::Parquet => "parquet",
            Format::Jsonl => "jsonl",
        }
    }
}

struct FileSink {
    folder: PathBuf,
    /// The folder as messages and the log spell it.
    name: String,
    format: Format,
}

impl Connect<dyn Sink> for SinkConfig {
    fn connect(self, place: &str, around: &Surroundings) -> Result<Arc<dyn Sink>> {
        if self.output_dir.trim().is_empty() {
            return Err(Error::config(format!("{place}: output_dir is empty")).fix("name a folder"));
        }
        let folder = resolve(&around.folder, &self.output_dir);
        let name = spell(&resolve(&around.folder, "."), &folder);
        Ok(Arc::new(FileSink { folder, name, format: self.format.unwrap_or(Format::Parquet) }))
    }

    fn output_folder(&self) -> Option<&str> {
        Some(&self.output_dir)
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

    fn write(&self, load: &Load, segment: &Segment, aside: &Path, path: &Path) -> Result<()> {
        let failure = || self.failure();
        let mut file = File::create(aside).context(failure)?;
        match self.format {
            Format::Parquet => {
                io::copy(&mut load.parquet(segment)?, &mut file).context(failure)?;
            }
            Format::Jsonl => {
                for batch in load.batches(segment)? {
                    let mut text = Vec::new();
                    write_json_lines(&batch?, &mut text)
                        .map_err(io::Error::other)
                        .context(failure)?;
                    file.write_all(&text).context(failure)?;
                }
            }
        }
        disk::publish(&file, aside, path).context(failure)
    }

    fn read_file(&self, path: &Path, schema: &Schema) -> Batches<'static> {
        let failure = format!("cannot read {}", path.display());
        let batches =
            File::open(path).and_then(|file| -> io::Result<Box<dyn Iterator<Item = _>>> {
                Ok(match self.format {
                    Format::Parquet => Box::new(parquet::read(file, arrow::schema(schema))?),
                    Format::Jsonl => Box::new(read_json_lines(Box::new(file), schema)),
                })
            });
        let batches = batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        Box::new(batches.map(move |batch| batch.context(|| &failure)))
    }

    fn names_in(&self, folder: &Path) -> Result<Vec<String>> {
        disk::names_in(folder).context(|| format!("cannot use the sink's folder {}", self.name))
    }
}

impl Sink for FileSink {
    fn destination(&self) -> String {
        format!("{} ({} files)", self.name, self.format.ending())
    }

    fn check(&self) -> Result<String> {
        disk::check_writable(&self.folder).context(|| self.failure())?;
        Ok(format!("can write to {}", self.destination()))
    }

    fn deliver(&self, load: &Load) -> Result<()> {
        let (folder, LoadId { pipeline, state, sequence, .. }) =
            (self.folder_of(&load.id), &load.id);
        disk::create_folder(&folder).context(|| self.failure())?;
        let (pipeline, ending) = (path_component(pipeline), self.format.ending());
        for (part, segment) in load.segments.iter().enumerate() {
            let name = format!("{pipeline}-{state}-{sequence:08}-{part:04}.{ending}");
            // Hidden from readers, and named so that the next try writes over what a crash left.
            let (aside, path) = (folder.join(format!(".{name}.partial")), folder.join(name));
            if !path.exists() {
                self.write(load, segment, &aside, &path)
                    .inspect_err(|_| drop(fs::remove_file(&aside)))?;
            }
        }
        // A file that an earlier try left may not have a durable name yet.
        disk::sync_folder(&folder).context(|| self.failure())
    }

    fn read<'a>(&'a self, last: &LoadId, schema: &Schema) -> Result<Batches<'a>> {
        let (folder, pipeline, schema) =
            (self.folder_of(last), path_component(&last.pipeline), schema.clone());
        let own = |name: &String| {
            let file = LoadFile::parse(name)?;
            let is_own = (file.pipeline, file.state, file.ending)
                == (&*pipeline, &*last.state, self.format.ending());
            (is_own && file.sequence <= last.sequence)
                .then(|| (file.sequence, file.part, folder.join(name)))
        };
        let mut files: Vec<_> = self.names_in(&folder)?.iter().filter_map(own).collect();
        files.sort();
        Ok(Box::new(files.into_iter().flat_map(move |(.., path)| self.read_file(&path, &schema))))
    }

    fn has_loads_of_another_state(&self, pipeline: &str, state: &str) -> Result<bool> {
        let pipeline = path_component(pipeline);
        let is_other = |file: LoadFile| file.pipeline == pipeline && file.state != state;
        for namespace in self.names_in(&self.folder)? {
            // What else lies there, such as `lost+found`, is not ours to read.
            let names = disk::names_in(&self.folder.join(namespace)).unwrap_or_default();
            if names.iter().filter_map(|name| LoadFile::parse(name)).any(is_other) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
