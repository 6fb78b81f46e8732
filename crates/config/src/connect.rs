//! Merges changes into `skippr.yml` and saves it. The command line and Python both come through here.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use skippr_error::{Context, Error, Result, suggest};

use crate::catalog::{Catalog, FieldSpec, Role, ValueKind};
use crate::check::Place;
use crate::edit;
use crate::file::{Config, folder_of, read_text};
use crate::rename::rename_pipeline;
use crate::wiring::{has_list, reference, wiring, with_sink, without_sink};
use crate::yaml::{Entry, Node};

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    /// Gives the key at this path a value.
    Set(Vec<String>, Value),
    /// Each field replaces the entry's field of that name, whole.
    Entry { role: Role, tag: String, name: String, fields: Map<String, Value> },
    /// Makes a pipeline use an entry, in place of the one that it has. A list of sinks gains it.
    Wire { pipeline: String, role: Role, name: String },
    /// Makes a pipeline use a data sink beside those that it has.
    AddSink { pipeline: String, name: String },
    /// Takes a data sink out of a pipeline. Its entry stays.
    RemoveSink { pipeline: String, name: String },
    /// Takes over every entry of another config's text.
    Include(String),
    /// Gives a pipeline's entry another name, if the file has it.
    Rename { old: String, new: String },
}

pub fn save(path: &Path, catalog: &Catalog, edits: &[Edit]) -> Result<()> {
    let failure = || format!("cannot write {}", path.display());
    let folder = folder_of(path);
    // Two commands at once would each save the file without the other's entry.
    let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).context(failure)?;
    lock.lock().context(failure)?;
    let merged = merge(&text_at(path)?, path, catalog, edits)?;
    replace_file(path, &merged).context(failure)
}

/// Empty if there is no file.
pub fn text_at(path: &Path) -> Result<String> {
    if path.exists() { read_text(path) } else { Ok(String::new()) }
}

pub fn merge(text: &str, path: &Path, catalog: &Catalog, edits: &[Edit]) -> Result<String> {
    let (mut text, root) = (text.to_owned(), catalog.root());
    let mut config = Config::parse(&text, path, catalog)?;
    for edit in edits {
        if let (Edit::Include(whole), "") = (edit, &*text) {
            text.clone_from(whole);
        }
        if let Edit::Rename { old, new } = edit {
            text = rename_pipeline(&text, old, new).ok_or_else(|| {
                Error::config(format!("cannot rename \"{old}\" in {}", path.display()))
                    .cause("the change would alter other entries, as it does through a YAML anchor")
                    .fix("rename that entry by hand, and run the command again")
            })?;
        }
        for (keys, value) in settings(edit, &config, catalog)? {
            let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
            if keys.iter().any(|key| key.trim().is_empty()) {
                return Err(
                    Error::config("a name is empty").fix("give the pipeline and the entry a name")
                );
            }
            text = edit::set(&text, root, &keys, value).ok_or_else(|| {
                Error::config(format!("cannot set {} in {}", keys.join("."), path.display()))
                    .cause("the change would alter other entries, as it does through a YAML anchor")
                    .fix("edit that entry by hand")
            })?;
        }
        config = Config::parse(&text, path, catalog)?;
    }
    Ok(text)
}

/// The paths and values that an edit comes to.
fn settings(edit: &Edit, config: &Config, catalog: &Catalog) -> Result<Vec<(Vec<String>, Node)>> {
    let at = |keys: &[&str], value: Node| (keys.iter().map(|&key| key.to_owned()).collect(), value);
    Ok(match edit {
        Edit::Set(keys, value) => {
            if let Some(kind) = keys.iter().try_fold(catalog.root(), |kind, key| kind.member(key)) {
                config.checker(None).value(
                    &node_of(value),
                    kind,
                    Place { path: &keys.join("."), line: 0 },
                )?;
            }
            refuse_exposing(keys, value, config)?;
            vec![(keys.clone(), node_of(value))]
        }
        Edit::Wire { pipeline, role: Role::DataSink, name } if has_list(config, pipeline) => {
            with_sink(config, pipeline, name)
        }
        Edit::Wire { pipeline, role, name } => {
            vec![at(&wiring(config, pipeline, *role, name)?, reference(*role, name))]
        }
        Edit::AddSink { pipeline, name } => with_sink(config, pipeline, name),
        Edit::RemoveSink { pipeline, name } => vec![without_sink(config, pipeline, name)?],
        Edit::Rename { .. } => Vec::new(),
        Edit::Include(text) => {
            let other = Config::parse(text, config.path(), catalog)?;
            let entries_of = |section: &Entry| -> Vec<_> {
                section
                    .value
                    .entries()
                    .iter()
                    .map(|entry| at(&[&section.key, &entry.key], entry.value.clone()))
                    .collect()
            };
            other.root.entries().iter().flat_map(entries_of).collect()
        }
        Edit::Entry { role, tag, name, fields } => {
            let spec = catalog.connectors(*role).find(|spec| spec.tag == tag).ok_or_else(|| {
                Error::config(format!("there is no {} \"{tag}\"", role.key()))
                    .fix(suggest(tag, catalog.connectors(*role).map(|spec| spec.tag)))
            })?;
            let (section, given) = (role.section(), node_of(&Value::Object(fields.clone())));
            let place = Place { path: &format!("{section}.{name}.{tag}"), line: 0 };
            config.checker(None).value(&given, &ValueKind::Object(spec.fields.clone()), place)?;
            let saved = config.root.find(&[&section, name, tag]);
            let mut merged = saved.map_or(Node::Null, |saved| saved.value.clone());
            given.entries().iter().for_each(|entry| merged.set(&[&entry.key], entry.value.clone()));
            require(&spec.fields, &merged, "--")?;
            if saved.is_some() {
                return Ok(given
                    .entries()
                    .iter()
                    .map(|entry| at(&[&section, name, tag, &entry.key], entry.value.clone()))
                    .collect());
            }
            let mut entry = vec![Entry::new(tag, given)];
            entry.extend(config.root.find(&[&section, name, Role::SchemaSink.key()]).cloned());
            vec![at(&[&section, name], Node::Map(entry))]
        }
    })
}

/// A new `transform` replaces the old one whole, so one that is silent on private fields would let them land.
fn refuse_exposing(keys: &[String], value: &Value, config: &Config) -> Result<()> {
    let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
    let (pipeline, places) = match keys[..] {
        ["pipelines", pipeline, "transform"] => (pipeline, vec![(keys.clone(), value)]),
        ["pipelines", pipeline, "namespaces"] => {
            let saved = config.root.find(&keys).map_or(&[][..], |entry| entry.value.entries());
            let places = saved.iter().map(|entry| {
                let place = [&keys[..], &[&*entry.key, "transform"]].concat();
                (place, &value[&entry.key]["transform"])
            });
            (pipeline, places.collect())
        }
        _ => return Ok(()),
    };
    for (place, transform) in places {
        let has_paths = |option: &str| {
            let entry = config.root.find(&[&place[..], &[option]].concat());
            entry.is_some_and(|entry| ![Node::Null, Node::List(Vec::new())].contains(&entry.value))
        };
        let is_lost = |option: &&str| has_paths(option) && transform.get(option).is_none();
        if let Some(option) = ["drop_fields", "hash_fields"].into_iter().find(is_lost) {
            let key = place[2..].join(".");
            return Err(Error::config(format!(
                "the new {key} of \"{pipeline}\" leaves out {option}"
            ))
            .cause("it replaces the old one whole, so those fields would land as they are")
            .fix(format!("repeat {option} in it, or pass {option}=[] to let them land")));
        }
    }
    Ok(())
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
        Value::Array(items) => {
            let item = |item: &Value| match item {
                Value::Bool(_) | Value::Number(_) => Node::Literal(item.clone()),
                _ => node_of(item),
            };
            Node::List(items.iter().map(item).collect())
        }
        Value::Object(map) => {
            let entry = |(key, member): (&String, &Value)| Entry {
                is_plain: !member.is_string(),
                ..Entry::new(key, node_of(member))
            };
            Node::Map(map.iter().map(entry).collect())
        }
        other => Node::Scalar(other.to_string()),
    }
}

/// Replaces the file in one step, and keeps its permissions, line ends and any link to it.
fn replace_file(path: &Path, text: &str) -> io::Result<()> {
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
