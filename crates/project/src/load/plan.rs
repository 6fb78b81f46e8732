//! Checks the arguments of `load`, and turns them into config entries.

use std::collections::HashMap;

use serde_json::{Map, Value};
use skippr_config::{Catalog, Edit, Role};
use skippr_error::{Error, Result, suggest};
use skippr_export::{FileFormat, Formulas};
use skippr_schema::names::normalize;

use super::endpoint::{Destination, Endpoint, Folders};
use super::outputs::REJECTED_ENDING;
use super::request::{
    BUCKET_KEYS, LoadMode, LoadRequest, PIPELINE_KEYS, TRANSFORM_KEYS, keys_of, load_options,
};

pub(super) const OPENING_VARIABLE: &str = "SKIPPR_DOLLAR_BRACE";

/// A request that has been checked. Not `Debug`: it holds secrets.
pub(super) struct Plan {
    /// Of the input that names no table of its own.
    pub table: String,
    pub source: Endpoint,
    pub destination: Option<Destination>,
    /// By their paths below the pipeline's entry.
    pub settings: Vec<(Vec<&'static str>, Value)>,
}

fn mistake(what: &str, fix: &str) -> Error {
    Error::config(what).fix(fix)
}

impl Plan {
    pub fn new(request: &LoadRequest, folders: &Folders, catalog: &Catalog) -> Result<Self> {
        let source = folders.source(&request.source)?;
        let destination = request.destination.as_deref().map(|text| folders.destination(text));
        let mut plan = Self {
            table: String::new(),
            source,
            destination: destination.transpose()?,
            settings: Vec::new(),
        };
        if let Some(Destination::File(_, FileFormat::Csv(formulas))) = &mut plan.destination
            && request.raw
        {
            *formulas = Formulas::Raw;
        }
        plan.take_options(&request.options, catalog)?;
        plan.name_tables(request)?;
        plan.choose_mode(request)?;
        plan.leave_own_files_out();
        if request.save.as_ref().is_some_and(|name| *name != plan.table) {
            plan.spell_out_table();
        }
        Ok(plan)
    }

    pub fn sink(&self) -> Option<&Endpoint> {
        if let Some(Destination::Sink(sink)) = &self.destination { Some(sink) } else { None }
    }

    fn sink_mut(&mut self) -> Option<&mut Endpoint> {
        if let Some(Destination::Sink(sink)) = &mut self.destination { Some(sink) } else { None }
    }

    fn take_options(&mut self, options: &Map<String, Value>, catalog: &Catalog) -> Result<()> {
        let known: Vec<String> = load_options().into_iter().map(|option| option.name).collect();
        for (name, value) in options {
            let (flag, among) = (name.replace('_', "-"), |keys: [&'static str; 4]| {
                keys.into_iter().find(|key| key == name)
            });
            if !known.contains(name) {
                return Err(mistake(
                    &format!("`load` has no option \"{name}\""),
                    &suggest(name, known),
                ));
            } else if name == "record_field_path"
                && self.source.tag == "HttpClient"
                && !options.contains_key("records")
            {
                self.source.keys.insert("records".into(), value.clone());
                continue;
            } else if let Some(key) = among(PIPELINE_KEYS) {
                self.settings.push((vec![key], value.clone()));
                continue;
            } else if let Some(key) = among(TRANSFORM_KEYS) {
                self.settings.push((vec!["transform", key], value.clone()));
                continue;
            }
            let takes =
                |role, end: &Endpoint| keys_of(catalog, role, end.tag).any(|key| key.name == *name);
            let is_of_source = takes(Role::DataSource, &self.source);
            let sink = self
                .sink_mut()
                .filter(|sink| BUCKET_KEYS.contains(&&**name) && takes(Role::DataSink, sink));
            let is_of_sink =
                sink.map(|sink| sink.keys.insert(name.clone(), value.clone())).is_some();
            if !is_of_source && !is_of_sink {
                return Err(mistake(
                    &format!("--{flag} does not apply to this source"),
                    "leave it out",
                ));
            }
            if is_of_source && self.source.keys.insert(name.clone(), value.clone()).is_some() {
                return Err(mistake(
                    &format!("the source has a pattern, and so has --{flag}"),
                    "keep one of the two",
                ));
            }
        }
        Ok(())
    }

    fn name_tables(&mut self, request: &LoadRequest) -> Result<()> {
        let (mut table, mut schema) = (request.table.as_deref(), request.schema.as_deref());
        let (source, has_query) = (&mut self.source, request.query.is_some());
        if source.is_database() && !has_query {
            // To MySQL, each database is a schema.
            let all = if source.tag == "Mysql" { "*" } else { "*.*" };
            source.keys.insert("tables".into(), table.take().unwrap_or(all).into());
            // Otherwise a table would change its name when another schema gains a namesake.
            source.keys.insert("qualify_names".into(), true.into());
            // SQL Server allows that only where it has been turned on.
            source.keys.extend((source.tag != "Mssql").then(|| ("snapshot".into(), true.into())));
        } else if has_query && !source.is_database() {
            return Err(mistake("--query needs a database as the source", "leave it out"));
        }
        if let Some((first, name)) =
            table.and_then(|table| table.split_once('.')).filter(|_| schema.is_none())
        {
            (schema, table) = (Some(first), Some(name));
        }
        if table.is_some_and(|name| normalize(name).is_empty() || name.contains(['.', '/'])) {
            return Err(mistake(
                "--table is not the name of one table",
                "write a name, or SCHEMA.NAME",
            ));
        }
        let of_file = match &self.destination {
            Some(Destination::File(path, _)) => {
                path.file_stem().map(|stem| normalize(&stem.to_string_lossy()))
            }
            _ => None,
        };
        let usual = self.source.name.clone().or(of_file).filter(|name| !name.is_empty());
        self.table = table.map(normalize).or(usual).unwrap_or("data".into());
        if let Some(sql) = &request.query {
            self.source.keys.insert("queries".into(), serde_json::json!({&self.table: sql}));
        }
        match (schema, self.sink_mut().filter(|sink| matches!(sink.tag, "Postgres" | "Duckdb"))) {
            (Some(schema), Some(sink)) => drop(sink.keys.insert("schema".into(), schema.into())),
            (Some(_), None) => {
                return Err(mistake(
                    "only Postgres and DuckDB have schemas",
                    "name the table without a dot, and leave --schema out",
                ));
            }
            (None, _) => {}
        }
        Ok(())
    }

    fn choose_mode(&mut self, request: &LoadRequest) -> Result<()> {
        let LoadRequest { mode, key, save, .. } = request;
        let merges = matches!(mode, Some(LoadMode::Merge | LoadMode::History));
        let has_sql = self.sink().is_some_and(|sink| matches!(sink.tag, "Postgres" | "Duckdb"));
        let refusal = match &self.destination {
            None if mode.is_some() || save.is_some() => {
                mistake("--mode and --save need a destination", "name one after the source")
            }
            Some(Destination::File(..)) if save.is_some() => mistake(
                "a pipeline cannot write a single file",
                "name a folder or a database, or leave --save out",
            ),
            Some(Destination::File(..)) if mode.is_some_and(|mode| mode != LoadMode::Replace) => {
                mistake(
                    "a single file can only be replaced",
                    "use --mode replace, or name a folder or a database",
                )
            }
            _ if merges && !has_sql => mistake(
                "files cannot be merged into",
                "load into Postgres or DuckDB, or use --mode replace",
            ),
            _ if !merges && !key.is_empty() => mistake("--key is for a merge", "add --mode merge"),
            _ if merges
                && key.is_empty()
                && (!self.source.is_database() || request.query.is_some()) =>
            {
                mistake("a merge needs a key", "add --key with the columns that tell rows apart")
            }
            _ => {
                // Only a new copy keeps a table equal to one whose rows are updated and deleted.
                let copies_anew = save.is_some() && self.source.is_database();
                let mode = mode.or(copies_anew.then_some(LoadMode::Replace));
                self.settings
                    .extend(mode.map(|mode| (vec!["write_mode"], serde_json::json!(mode))));
                self.settings
                    .extend((!key.is_empty()).then(|| (vec!["primary_key"], key.clone().into())));
                return Ok(());
            }
        };
        Err(refusal)
    }

    /// The state keeps the table's name, but a colleague who gets the config has no state. A route
    /// names it, and not `table`, since a workbook may bring further tables.
    fn spell_out_table(&mut self) {
        let keys = &mut self.source.keys;
        if matches!(self.source.tag, "File" | "S3") && !keys.contains_key("namespace_by") {
            keys.entry("routes").or_insert(serde_json::json!({&self.table: "*"}));
        } else if self.source.tag == "HttpClient" {
            keys.insert("resources".into(), serde_json::json!({&self.table: {"path": ""}}));
        }
    }

    /// A second load of a folder must not read what the first has written into it.
    fn leave_own_files_out(&mut self) {
        let Some(root) = self.source.path.as_ref().filter(|path| !path.is_file()) else { return };
        let mut outputs = vec![format!("*{REJECTED_ENDING}")];
        if let Some(Destination::File(path, _)) = &self.destination {
            let root = root.ancestors().find(|folder| folder.is_dir()).unwrap_or(root);
            let below = path.strip_prefix(root).ok();
            outputs.extend(
                below.map(|below| format!("./{}", globset::escape(&below.to_string_lossy()))),
            );
        }
        let patterns = match self.source.keys.remove("exclude") {
            None => outputs.into(),
            Some(Value::Array(given)) => {
                given.into_iter().chain(outputs.into_iter().map(Value::from)).collect()
            }
            Some(given) => {
                format!("{}, {}", given.as_str().unwrap_or_default(), outputs.join(", ")).into()
            }
        };
        self.source.keys.insert("exclude".into(), patterns);
    }

    /// The edits that add it to a config as `pipeline`, with its entries called `entry`, and the
    /// values of the variables that those name.
    pub fn edits(&self, pipeline: &str, entry: &str) -> (Vec<Edit>, HashMap<String, String>) {
        let (mut edits, mut secrets) = (Vec::new(), HashMap::new());
        let ends = [
            (Role::DataSource, "SOURCE", Some(&self.source)),
            (Role::DataSink, "SINK", self.sink()),
        ];
        for (role, side, end) in ends {
            let Some(end) = end else { continue };
            let mut fields = end.keys.clone();
            // The secrets under those keys can be given only as variables.
            let given =
                fields.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "password" | "auth"));
            given.for_each(|(_, value)| keep_as_text(value, &mut secrets));
            for (key, secret) in &end.secrets {
                let variable = variable_name(&format!("{entry}_{side}_{key}"));
                fields.insert((*key).into(), format!("${{{variable}}}").into());
                secrets.insert(variable, secret.clone());
            }
            edits.push(Edit::Wire { pipeline: pipeline.into(), role, name: entry.into() });
            edits.push(Edit::Entry { role, tag: end.tag.into(), name: entry.into(), fields });
        }
        for (keys, mut value) in self.settings.iter().cloned() {
            keep_as_text(&mut value, &mut secrets);
            edits.push(set(pipeline, &keys, value));
        }
        (edits, secrets)
    }
}

/// A config takes `${` for the start of a variable, so that text must itself come from one.
fn keep_as_text(value: &mut Value, variables: &mut HashMap<String, String>) {
    match value {
        Value::String(text) if text.contains("${") => {
            *text = text.replace("${", &format!("${{{OPENING_VARIABLE}}}"));
            variables.insert(OPENING_VARIABLE.into(), "${".into());
        }
        Value::Array(items) => items.iter_mut().for_each(|item| keep_as_text(item, variables)),
        Value::Object(map) => map.values_mut().for_each(|item| keep_as_text(item, variables)),
        _ => {}
    }
}

fn set(pipeline: &str, keys: &[&str], value: Value) -> Edit {
    Edit::Set(["pipelines", pipeline].iter().chain(keys).map(|&key| key.into()).collect(), value)
}

/// One that a shell can export.
fn variable_name(words: &str) -> String {
    let name =
        words.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    if name.starts_with(|letter: char| letter.is_ascii_digit()) { format!("_{name}") } else { name }
}
