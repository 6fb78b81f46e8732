//! Merges a connector into `skippr.yml` and saves it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde_json::{Map, Value};
use skippr_error::{Context, Error, Result, suggest};

use crate::catalog::{Catalog, FieldSpec, Kind, Role};
use crate::check::Place;
use crate::edit;
use crate::file::{Config, entry_name, folder_of, read_text};
use crate::yaml::{Entry, Node};

/// An entry to add or change, and the pipeline to wire it into.
pub struct Connection {
    pub role: Role,
    pub tag: String,
    pub name: String,
    pub pipeline: String,
    /// Each replaces the entry's field of that name, whole.
    pub fields: Map<String, Value>,
    /// Keys under `skippr:` to set as well, by their path.
    pub settings: Vec<(&'static [&'static str], String)>,
}

pub fn connect(path: &Path, catalog: &Catalog, connection: &Connection) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    let folder = folder_of(path);
    // Two commands at once would each save the file without the other's entry.
    let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).context(failure)?;
    lock.lock().context(failure)?;
    let text = if path.exists() { read_text(path)? } else { String::new() };
    let merged = merge(&text, path, catalog, connection)?;
    save(path, &merged).context(failure)
}

fn merge(text: &str, path: &Path, catalog: &Catalog, connection: &Connection) -> Result<String> {
    let Connection { role, tag, name, pipeline, .. } = connection;
    if name.trim().is_empty() || pipeline.trim().is_empty() {
        return Err(Error::config("a name is empty").fix("give both --pipeline and --name a value"));
    }
    let (config, root, section) =
        (Config::parse(text, path, catalog)?, catalog.root(), role.section());
    let mut edits: Vec<(Vec<&str>, Node)> = Vec::new();
    for (keys, value) in &connection.settings {
        edits.push(([&["skippr"], *keys].concat(), Node::Scalar(value.clone())));
    }
    edits.push((wiring(&config, connection)?, Node::Scalar(format!("{section}.{name}"))));

    let given = node_of(&Value::Object(connection.fields.clone()));
    let mut merged = given.clone();
    if let Some(saved) = config.root.find(&[&section, name, tag]) {
        merged = saved.value.clone();
        for Entry { key, value, .. } in given.entries() {
            merged.set(&[key], value.clone());
            edits.push((vec![&section, name, tag, key], value.clone()));
        }
    } else {
        let mut entry = vec![Entry::new(tag, given.clone())];
        entry.extend(config.root.find(&[&section, name, Role::SchemaSink.key()]).cloned());
        edits.push((vec![&section, name], Node::Map(entry)));
    }
    let spec = catalog.connectors(*role).find(|spec| spec.tag == tag).ok_or_else(|| {
        Error::config(format!("there is no {} \"{tag}\"", role.key()))
            .fix(suggest(tag, catalog.connectors(*role).map(|spec| spec.tag)))
    })?;
    let place = Place { path: &format!("{section}.{name}.{tag}"), line: 0 };
    config.checker(None).value(&given, &Kind::Object(spec.fields.clone()), place)?;
    require(&spec.fields, &merged, "--")?;

    let mut text = text.to_owned();
    for (keys, value) in edits {
        text = edit::set(&text, &root, &keys, value).ok_or_else(|| {
            Error::config(format!("cannot set {} in {}", keys.join("."), path.display()))
                .cause("the change would alter other entries, as it does through a YAML anchor")
                .fix("edit that entry by hand")
        })?;
    }
    Config::parse(&text, path, catalog)?;
    Ok(text)
}

/// The key that refers to the entry. A schema sink hangs on the pipeline's data sink.
fn wiring<'a>(config: &'a Config, connection: &'a Connection) -> Result<Vec<&'a str>> {
    let Connection { role, pipeline, .. } = connection;
    if *role != Role::SchemaSink {
        return Ok(vec!["pipelines", pipeline, role.key()]);
    }
    match config.root.find(&["pipelines", pipeline, Role::DataSink.key()]).map(|e| &e.value) {
        Some(Node::Scalar(sink)) => {
            Ok(vec!["data_sinks", entry_name(Role::DataSink, sink), role.key()])
        }
        _ => Err(Error::config(format!("pipeline \"{pipeline}\" has no data sink"))
            .fix("run `skipprd connect data-sink` first")),
    }
}

fn require(fields: &[FieldSpec], values: &Node, prefix: &str) -> Result<()> {
    fields.iter().try_for_each(|field| {
        let flag = format!("{prefix}{}", field.name.replace('_', "-"));
        match values.find(&[&field.name]) {
            Some(entry) => require(field.kind.fields(), &entry.value, &format!("{flag}-")),
            None if field.required => Err(Error::config(format!("{flag} is missing"))
                .fix(format!("add {flag}: {}", field.doc))),
            None => Ok(()),
        }
    })
}

fn node_of(value: &Value) -> Node {
    match value {
        Value::Null => Node::Null,
        Value::String(text) => Node::Scalar(text.clone()),
        Value::Array(items) => Node::List(items.iter().map(node_of).collect()),
        Value::Object(map) => {
            Node::Map(map.iter().map(|(k, v)| Entry::new(k, node_of(v))).collect())
        }
        other => Node::Scalar(other.to_string()),
    }
}

/// Replaces the file in one step, and keeps its permissions, line ends and any link to it.
fn save(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let uses_crlf = fs::read(&path).is_ok_and(|bytes| bytes.contains(&b'\r'));
    let mut file = tempfile::Builder::new().make_in(folder_of(&path), |at| File::create_new(at))?;
    file.write_all(text.replace('\n', if uses_crlf { "\r\n" } else { "\n" }).as_bytes())?;
    if let Ok(old) = fs::metadata(&path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(&path).map(drop).map_err(|refusal| refusal.error)
}
