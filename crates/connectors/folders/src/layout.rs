//! The files that a load becomes, on a disk or in a bucket. Their names are fixed by the load.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use skippr_columnar::arrow::{self, conform};
use skippr_columnar::field_ids::with_ids;
use skippr_columnar::hive::Reader;
use skippr_columnar::parquet::{self, Encodings, Footer};
use skippr_connector::{Batches, Load, LoadId, Loader, PartFile, SinkCapabilities};
use skippr_error::{Context, Error, Result};
use skippr_export::{Conversion, FileFormat, Formulas};
use skippr_schema::Schema;
use skippr_schema::names::path_component;

#[derive(Deserialize, JsonSchema)]
pub struct LayoutConfig {
    /// Default: `parquet`, compressed with zstd.
    format: Option<Format>,
    /// In CSV, `true` writes text as it is, even where a spreadsheet would run it as a formula. Default: `false`.
    raw: Option<bool>,
    /// In Parquet, `compact` adds delta encodings, which some readers lack. Default: `basic`.
    encodings: Option<Encodings>,
    /// In Parquet, `spark` writes the types that Spark refuses as text.
    compatibility: Option<Compatibility>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compatibility {
    Spark,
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

/// The parts of `<pipeline>-<state>-<load>-<part>.<format>`.
///
/// A file that `compact` has made is `<pipeline>-<state>-<load>-<part>_<load>_<part>.<format>`. The
/// first two numbers are its position, so that names sort as their rows do. The others are its own.
pub struct LoadFile<'a> {
    pipeline: &'a str,
    state: &'a str,
    sequence: u64,
    part: usize,
    position: Option<(u64, usize)>,
    ending: &'a str,
}

impl<'a> LoadFile<'a> {
    /// Of a name, or of the last part of a key.
    pub fn parse(path: &'a str) -> Option<Self> {
        let (stem, ending) = path.rsplit('/').next()?.rsplit_once('.')?;
        let mut parts = stem.rsplitn(4, '-');
        let (end, load) = (parts.next()?, parts.next()?.parse().ok()?);
        let (position, sequence, part) = match end.split_once('_') {
            None => (None, load, end.parse().ok()?),
            Some((index, numbers)) => {
                let (sequence, part) =
                    numbers.split_once('_').filter(|(sequence, _)| sequence.len() >= 8)?;
                (Some((load, index.parse().ok()?)), sequence.parse().ok()?, part.parse().ok()?)
            }
        };
        let state = parts.next().filter(|state| state.len() == 16)?;
        Some(Self { pipeline: parts.next()?, state, sequence, part, position, ending })
    }

    /// The number of its load, if that is of `id`'s series.
    pub fn sequence_in(&self, id: &LoadId) -> Option<u64> {
        id.is_in_series_with(self.pipeline, self.state).then_some(self.sequence)
    }

    pub fn loader(&self) -> Loader {
        let pipeline = percent_decode_str(self.pipeline).decode_utf8_lossy().into_owned();
        Loader { pipeline, state: self.state.into() }
    }
}

type Write<'a> = Box<dyn FnOnce(&File) -> io::Result<()> + 'a>;

pub struct Contents<'a> {
    pub write: Write<'a>,
    /// A durable file on this machine with the same bytes, which nobody changes.
    pub original: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub format: FileFormat,
    /// The columns are only those that this reader takes.
    pub reader: Option<Reader>,
    pub encodings: Encodings,
}

impl LayoutConfig {
    pub fn checked(self, place: &str) -> Result<Layout> {
        let format = match self.format.unwrap_or(Format::Parquet) {
            Format::Parquet => FileFormat::Parquet,
            Format::Jsonl => FileFormat::Jsonl,
            Format::Csv if self.raw == Some(true) => FileFormat::Csv(Formulas::Raw),
            Format::Csv => FileFormat::Csv(Formulas::Escape),
            Format::Avro => FileFormat::Avro,
            Format::Arrow => FileFormat::Arrow,
        };
        let reader = self.compatibility.map(|Compatibility::Spark| Reader::Spark);
        if reader.is_some() && format != FileFormat::Parquet {
            return Err(Error::config(format!("{place}: `compatibility` is for Parquet alone"))
                .fix("leave it out, or set `format: parquet`"));
        }
        Ok(Layout { format, reader, encodings: self.encodings.unwrap_or_default() })
    }
}

impl Layout {
    pub fn destination(self, place: &str) -> String {
        let raw = if self.format == FileFormat::Csv(Formulas::Raw) { "raw " } else { "" };
        let reader = match self.reader {
            Some(Reader::Athena) => " for Athena",
            Some(Reader::Spark) => " for Spark",
            None => "",
        };
        format!("{place} ({raw}{} files{reader})", self.format.ending())
    }

    pub fn capabilities(self) -> SinkCapabilities {
        // Spark would get such a column as text.
        let has_nanoseconds = self.reader != Some(Reader::Spark);
        SinkCapabilities { has_nanoseconds, ..SinkCapabilities::FILES }
    }

    /// `None` if the files that the sink has stay as they are.
    pub fn conversion(self, load: &Load) -> Option<Conversion> {
        Some(Conversion::new(self.format, &self.columns(load), load.former_types()))
            .filter(Conversion::is_needed)
    }

    pub fn columns(self, load: &Load) -> Schema {
        self.reader.map_or_else(|| load.columns(), |reader| reader.stored(&load.columns()))
    }

    /// Calls `put` with each file's partition, its name, and what writes it. Returns their count.
    pub fn each_file(
        self,
        load: &Load,
        mut put: impl FnMut(&str, &str, Contents) -> Result<()>,
    ) -> Result<u64> {
        let mut count = 0;
        let mut put = |partition: &str, name: &str, contents: Contents| {
            count += 1;
            put(partition, name, contents)
        };
        let LoadId { pipeline, state, sequence, .. } = &load.id;
        let (pipeline, ending, columns) =
            (path_component(pipeline), self.format.ending(), self.columns(load));
        let target = arrow::schema(&columns);
        for (part, segment) in load.segments.iter().enumerate().filter(|(_, it)| it.rows > 0) {
            let numbers = match segment.position {
                Some((load, index)) => format!("{load:08}-{index:04}_{sequence:08}_{part:04}"),
                None => format!("{sequence:08}-{part:04}"),
            };
            let name = format!("{pipeline}-{state}-{numbers}.{ending}");
            if self.format == FileFormat::Parquet
                && self.encodings == Encodings::Basic
                && load.partition_keys().is_empty()
            {
                let mut stored = load.parquet(segment)?;
                let failure = || format!("cannot read {}", segment.name);
                let footer = Footer::of(&stored).context(failure)?;
                // A segment of an earlier release may have delta encodings.
                let has_types = match self.reader {
                    Some(_) => footer.has_columns(&target),
                    None => footer.retyped(&target).is_none(),
                };
                if footer.is_basic() && has_types {
                    let copy = |mut file: &File| {
                        stored.rewind().and_then(|()| io::copy(&mut stored, &mut file).map(drop))
                    };
                    put(
                        "",
                        &name,
                        Contents { write: Box::new(copy), original: load.local_path(segment) },
                    )?;
                    continue;
                }
            }
            load.each_partition(
                segment,
                self.reader == Some(Reader::Athena),
                |partition, rows| {
                    let rows = rows.map(|batch| {
                        conform(&batch.map_err(io::Error::other)?, &target)
                            .map_err(io::Error::other)
                    });
                    let write = |file: &File| match self.format {
                        FileFormat::Parquet => {
                            parquet::write(&with_ids(&target, &columns), rows, self.encodings, file)
                        }
                        other => other.write(&columns, rows, file),
                    };
                    put(partition, &name, Contents { write: Box::new(write), original: None })
                },
            )?;
        }
        Ok(count)
    }

    fn parse(self, path: &str) -> Option<LoadFile<'_>> {
        LoadFile::parse(path).filter(|file| file.ending == self.format.ending())
    }

    /// Those of `all` that the loads through `last` made, in the order of their rows. Each comes
    /// as its path below the namespace's folder, its size and its version.
    pub fn files_through(
        self,
        last: &LoadId,
        all: impl Iterator<Item = (String, u64, String)>,
    ) -> Vec<PartFile> {
        let part_files = all.filter_map(|(path, bytes, version)| {
            let file = self.parse(&path)?;
            let load = file.sequence_in(last).filter(|&load| load <= last.sequence)?;
            Some(PartFile {
                part: (load, file.part),
                position: file.position,
                path,
                bytes,
                version,
            })
        });
        let mut files: Vec<PartFile> = part_files.collect();
        files.sort_by(|a, b| (a.rank(), &a.path).cmp(&(b.rank(), &b.path)));
        files
    }

    /// Whether the file of this name or path goes once the load's own files are there.
    pub fn is_removed_by(self, load: &Load, path: &str) -> bool {
        self.parse(path)
            .is_some_and(|file| load.removes(file.pipeline, file.state, (file.sequence, file.part)))
    }

    pub fn read(file: io::Result<File>, place: &str, conversion: &Conversion) -> Batches<'static> {
        let failure = format!("cannot read {place}");
        let batches = file.and_then(|file| conversion.read(&file));
        let batches = batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        Box::new(batches.map(move |batch| batch.context(|| &failure)))
    }
}
