//! What the two arguments of `load` name, as connectors with their keys.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use skippr_connector::paths::{resolve, spell};
use skippr_error::{Error, Result, is_misspelling, suggest};
use skippr_export::{FileFormat, Formulas};
use skippr_folders::without_endings;
use skippr_schema::names::normalize;
use skippr_wal::disk;

use super::url::{DatabaseUrl, connector_of, may_hold_password};
use crate::registry::has_credential;

const GLOB_MARKS: [char; 4] = ['*', '?', '[', '{'];

/// Not `Debug`: it holds secrets.
#[derive(Clone, Default)]
pub(super) struct Endpoint {
    pub tag: &'static str,
    pub keys: Map<String, Value>,
    /// By key. The config names a variable for each.
    pub secrets: Vec<(&'static str, String)>,
    /// The table's name that its path suggests.
    pub name: Option<String>,
    /// Where it is on this machine.
    pub path: Option<PathBuf>,
}

pub(super) enum Destination {
    Sink(Endpoint),
    File(PathBuf, FileFormat),
}

/// Arguments start at `current`, and the config's paths at `project`. Both are absolute.
pub(super) struct Folders {
    pub current: PathBuf,
    pub project: PathBuf,
}

enum Argument<'a> {
    Database(Endpoint),
    /// With its key.
    Bucket(&'a str, &'a str),
    Path(&'a str),
    /// What follows the scheme of an HTTP URL.
    Web(&'a str),
}

impl Endpoint {
    pub fn new<'a>(tag: &'static str, keys: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let keys = keys.into_iter().filter(|(_, value)| !value.is_empty());
        Self {
            tag,
            keys: keys.map(|(key, value)| (key.into(), value.into())).collect(),
            ..Self::default()
        }
    }

    pub fn is_database(&self) -> bool {
        connector_of(self.tag).is_some()
    }
}

/// `role` is "source" or "destination".
fn argument<'a>(text: &'a str, role: &str) -> Result<Argument<'a>> {
    let forms = "name a file or a folder, or write postgres://…, mysql://…, mssql://… or s3://…; a source may be https://… too";
    let (scheme, rest) = text.split_once("://").unwrap_or(("file", text));
    if let Some(tag) = connector_of(scheme) {
        let DatabaseUrl { keys, secrets } = DatabaseUrl::parse(tag, rest)?;
        return Ok(Argument::Database(Endpoint { tag, keys, secrets, ..Endpoint::default() }));
    }
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    match &*scheme.to_lowercase() {
        "s3" | "s3a" if bucket.is_empty() || bucket.contains([':', '@']) => Err(Error::config(
            format!("the {role} names no bucket"),
        )
        .fix(
            "write s3://bucket/folder; credentials come from the usual AWS variables or a profile",
        )),
        "s3" | "s3a" => Ok(Argument::Bucket(bucket, key)),
        "file"
            if !rest.trim().is_empty()
                && (!may_hold_password(rest) || Path::new(rest).exists()) =>
        {
            Ok(Argument::Path(rest))
        }
        "http" | "https" if role == "source" => Ok(Argument::Web(rest)),
        _ => Err(Error::config(format!("the {role} is not one that `load` knows")).fix(forms)),
    }
}

/// From the last part of a path that has a name before any pattern: `logs` for `logs/*.gz`.
fn suggested_name(path: &str, is_file: bool) -> Option<String> {
    let literal = path.split(GLOB_MARKS).next().filter(|_| !is_file).unwrap_or(path);
    let names = literal.rsplit('/').map(|part| normalize(&without_endings(part)));
    names.into_iter().find(|name| !name.is_empty())
}

/// `rest` is what follows the scheme of `url`.
fn web_source(url: &str, rest: &str) -> Endpoint {
    let place = rest.split(['?', '#']).next().unwrap_or(rest);
    let path =
        percent_decode_str(place.split_once('/').map_or("", |(_, path)| path)).decode_utf8_lossy();
    let name =
        suggested_name(&path, true).filter(|_| !has_credential(&format!("http://host/{path}")));
    match has_credential(url) {
        true => {
            Endpoint { name, secrets: vec![("url", url.into())], ..Endpoint::new("HttpClient", []) }
        }
        false => Endpoint { name, ..Endpoint::new("HttpClient", [("url", url)]) },
    }
}

impl Folders {
    pub fn source(&self, text: &str) -> Result<Endpoint> {
        if matches!(text, "-" | "/dev/stdin") {
            return Ok(Endpoint::new("Stdin", []));
        }
        Ok(match argument(text, "source")? {
            Argument::Database(database) => database,
            Argument::Web(rest) => web_source(text, rest),
            Argument::Bucket(bucket, key) => {
                let name = suggested_name(&format!("{bucket}/{key}"), false);
                let Some(mark) = key.find(GLOB_MARKS) else {
                    return Ok(Endpoint {
                        name,
                        ..Endpoint::new("S3", [("s3_bucket", bucket), ("s3_key", key)])
                    });
                };
                let (folder, pattern) = key.split_at(key[..mark].rfind('/').map_or(0, |at| at + 1));
                let mut source =
                    Endpoint::new("S3", [("s3_bucket", bucket), ("s3_prefix", folder)]);
                source.keys.insert("include".into(), vec![format!("./{pattern}")].into());
                Endpoint { name, ..source }
            }
            Argument::Path(text) => {
                let path = resolve(&self.current, text);
                if path.metadata().is_ok_and(|found| found.file_type().is_fifo()) {
                    return Err(Error::config(format!("{text} is a pipe"))
                        .fix("give it as standard input: skipprd load - DEST < PIPE"));
                }
                if !text.contains(GLOB_MARKS) && !path.exists() {
                    let beside = disk::names_in(path.parent().unwrap_or(&path)).unwrap_or_default();
                    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
                    let is_slip = beside.iter().any(|name| is_misspelling(&file_name, name));
                    let fix = is_slip.then(|| suggest(&file_name, &beside));
                    let error = Error::config(format!("there is no file or folder {text}"));
                    return Err(error.fix(fix.unwrap_or("check the path".into())));
                }
                let name = suggested_name(&path.to_string_lossy(), path.is_file());
                Endpoint { name, ..self.local("File", "path", path) }
            }
        })
    }

    pub fn destination(&self, text: &str) -> Result<Destination> {
        let text = match argument(text, "destination")? {
            Argument::Database(database) if database.tag == "Postgres" => {
                return Ok(Destination::Sink(database));
            }
            Argument::Database(other) => {
                return Err(Error::config(format!("{} can only be a source", other.tag))
                    .fix("load into Postgres, DuckDB, a folder, a bucket or a file"));
            }
            Argument::Bucket(_, key) if file_format(key).is_some() => {
                return Err(Error::config("in a bucket, the destination is a folder").fix(
                    "leave the file's name out; each table gets a folder of Parquet files there",
                ));
            }
            Argument::Bucket(bucket, key) => {
                let keys = [("s3_bucket", bucket), ("s3_prefix", key)];
                return Ok(Destination::Sink(Endpoint::new("S3", keys)));
            }
            Argument::Path(text) | Argument::Web(text) => text,
        };
        let path = resolve(&self.current, text);
        let is_folder = text.ends_with('/') || path.is_dir();
        Ok(match (ending(text).as_deref(), file_format(text)) {
            _ if is_folder => Destination::Sink(self.local("File", "output_dir", path)),
            (_, Some(format)) => Destination::File(path, format),
            (Some("duckdb" | "ddb" | "db"), _) => {
                Destination::Sink(self.local("Duckdb", "path", path))
            }
            (None, _) if text != "-" && !path.exists() => {
                Destination::Sink(self.local("File", "output_dir", path))
            }
            _ => {
                return Err(Error::config(format!("`load` cannot write {text}")).fix(
                    "end its name in .duckdb, .parquet, .csv, .jsonl, .avro or .arrow, or in / for a folder",
                ));
            }
        })
    }

    fn local(&self, tag: &'static str, key: &str, path: PathBuf) -> Endpoint {
        Endpoint {
            path: Some(path.clone()),
            ..Endpoint::new(tag, [(key, &*spell(&self.project, &path))])
        }
    }
}

fn ending(path: &str) -> Option<String> {
    Some(Path::new(path).extension()?.to_string_lossy().to_lowercase())
}

fn file_format(path: &str) -> Option<FileFormat> {
    Some(match &*ending(path).filter(|_| !path.ends_with('/'))? {
        "parquet" | "pq" => FileFormat::Parquet,
        "csv" => FileFormat::Csv(Formulas::Escape),
        "jsonl" | "ndjson" => FileFormat::Jsonl,
        "avro" => FileFormat::Avro,
        "arrow" | "feather" => FileFormat::Arrow,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_is_named_after_what_stands_before_a_pattern() {
        for (path, name) in [
            ("/in/Q1 Ledger.csv.gz", "q1_ledger"),
            ("bucket/logs/*.gz", "logs"),
            ("/in/sales_*.csv", "sales"),
            ("/in/exports/", "exports"),
        ] {
            assert_eq!(suggested_name(path, false).as_deref(), Some(name));
        }
    }
}
