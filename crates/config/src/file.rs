//! A loaded `skippr.yml`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use skippr_error::{Error, Result, suggest};

use crate::catalog::{Catalog, LeftOut, Role, ValueKind};
use crate::check::{Checker, Place, split_list};
use crate::env::Env;
use crate::model::{PipelineOptions, Settings};
use crate::yaml::{self, Node, SyntaxError, SyntaxErrorKind};

/// The config to use: the given one, else `skippr.yml`, else a `skippr.yaml` that exists.
pub fn locate(given: Option<&Path>) -> PathBuf {
    let usual = ["skippr.yml", "skippr.yaml"].map(Path::new);
    given.or(usual.into_iter().find(|path| path.exists())).unwrap_or(usual[0]).into()
}

pub struct Config {
    path: PathBuf,
    name: String,
    pub(crate) root: Node,
    kind: Arc<ValueKind>,
    left_out: LeftOut,
    /// Set if it stands for a command's arguments: the variables that hold their secrets.
    given: Option<HashMap<String, String>>,
}

/// One pipeline with its variables filled in.
#[derive(Clone)]
pub struct PipelineConfig {
    pub name: String,
    pub options: PipelineOptions,
    pub source: Connector,
    pub sinks: Vec<Connector>,
    pub deadletter_sink: Option<Connector>,
}

/// Not `Debug`: its options hold secrets.
#[derive(Clone)]
pub struct Connector {
    /// The name of its entry.
    pub name: String,
    pub tag: String,
    /// The file and line of its entry.
    pub place: String,
    /// The catalog that a data sink keeps in step.
    pub schema_sink: Option<Box<Connector>>,
    /// The variables that its entry names and that are set, each with its value.
    pub variables: Vec<(String, String)>,
    options: Value,
}

impl Connector {
    pub fn options<T: DeserializeOwned>(&self) -> Result<T> {
        typed(self.options.clone(), &self.place)
    }
}

fn typed<T: DeserializeOwned>(checked: Value, place: &str) -> Result<T> {
    // serde's message would quote the value.
    serde_json::from_value(checked)
        .map_err(|_| Error::config(format!("{place}: a value here is out of range")))
}

impl Config {
    pub fn load(path: &Path, catalog: &Catalog) -> Result<Self> {
        let above = (1..4)
            .map(|levels| Path::new(&"../".repeat(levels)).join(path))
            .find(|candidate| candidate.is_file());
        if let Some(found) = above.filter(|_| !path.exists()) {
            return Err(Error::config(format!("there is no {}", path.display()))
                .fix(format!("go to the folder of {0}, or add --config {0}", found.display())));
        }
        if !path.exists() {
            return Err(Error::config(format!("there is no {}", path.display())).fix(
                "create it with `skipprd connect data-source file --pipeline NAME --name NAME \
                 --path FOLDER`, or name one with --config",
            ));
        }
        Self::parse(&read_text(path)?, path, catalog)
    }

    /// Checks every key and value that needs no variable.
    pub fn parse(text: &str, path: &Path, catalog: &Catalog) -> Result<Self> {
        let config = Self::parse_unchecked(text, path, catalog)?;
        config.checker(None).value(&config.root, &config.kind, Place { path: "", line: 1 })?;
        Ok(config)
    }

    /// Each part is checked only once it is used, so a mistake in one pipeline leaves the others usable.
    pub fn parse_unchecked(text: &str, path: &Path, catalog: &Catalog) -> Result<Self> {
        let name = path.display().to_string();
        let root = yaml::parse(text).map_err(|SyntaxError { line, cause, kind }| {
            Error::config(format!("{name}:{line}: this is not valid YAML"))
                .fix(syntax_fix(kind, text.lines().nth(line.saturating_sub(1)).unwrap_or_default()))
                .cause(cause)
        })?;
        Ok(Self {
            path: path.into(),
            name,
            root,
            kind: catalog.root.clone(),
            left_out: catalog.left_out.clone(),
            given: None,
        })
    }

    /// For a config that is in no file, but was made from a command's arguments. `secrets` are
    /// variables that win over the environment's.
    #[must_use]
    pub fn of_command(self, secrets: HashMap<String, String>) -> Self {
        Self { given: Some(secrets), ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub fn pipeline_names(&self) -> Vec<&str> {
        self.names_in("pipelines")
    }

    pub fn has_sink(&self, pipeline: &str) -> bool {
        !self.references(pipeline, Role::DataSink).is_empty()
    }

    /// What a pipeline's key for this role lists, as it is written.
    pub(crate) fn references(&self, pipeline: &str, role: Role) -> Vec<&str> {
        match self.root.find(&["pipelines", pipeline, role.key()]).map(|entry| &entry.value) {
            Some(Node::Scalar(text)) => split_list(text).collect(),
            Some(Node::List(items)) => items.iter().filter_map(Node::text).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether any sink, for rows or for dead letters, is the connector `tag`.
    pub fn has_sink_of_kind(&self, tag: &str) -> bool {
        [Role::DataSink, Role::DeadletterSink].map(Role::section).iter().any(|section| {
            self.names_in(section)
                .iter()
                .any(|name| self.root.find(&[section, name, tag]).is_some())
        })
    }

    /// The names of the entries that a pipeline has in this role. One whose variable is not set is
    /// given as it is written.
    pub fn entries_of(&self, pipeline: &str, role: Role) -> Vec<String> {
        let path = ["pipelines", pipeline, role.key()];
        let filled = Env::load(self.folder()).and_then(|env| self.resolve(&path, &env));
        let references = match &filled {
            Ok(Some(Value::String(reference))) => vec![&**reference],
            Ok(Some(Value::Array(all))) => all.iter().filter_map(Value::as_str).collect(),
            _ => self.references(pipeline, role),
        };
        references.into_iter().map(|reference| entry_name(role, reference).into()).collect()
    }

    /// The file and line of a key, or of the nearest one above it.
    pub fn place(&self, path: &[&str]) -> String {
        if self.given.is_some() {
            return "the command".into();
        }
        let entry = (1..=path.len()).rev().find_map(|length| self.root.find(&path[..length]));
        entry.map_or(self.name.clone(), |entry| format!("{}:{}", self.name, entry.line))
    }

    pub fn settings(&self) -> Result<Settings> {
        let values = self.resolve(&["skippr"], &Env::load(self.folder())?)?;
        values.map_or(Ok(Settings::default()), |values| typed(values, &self.place(&["skippr"])))
    }

    pub fn pipeline(&self, name: &str) -> Result<PipelineConfig> {
        let env = Env::load(self.folder())?.with(self.given.clone().unwrap_or_default());
        let values = self.resolve(&["pipelines", name], &env)?.ok_or_else(|| {
            Error::config(format!("{} has no pipeline \"{name}\"", self.name))
                .fix(suggest(name, self.pipeline_names()))
        })?;
        let options: PipelineOptions = typed(values, &self.place(&["pipelines", name]))?;
        let connector = |role: Role, reference: &String| {
            self.connector(role, reference, &self.place(&["pipelines", name, role.key()]), &env)
        };
        let for_letters = options.deadletter_sink.as_ref();
        Ok(PipelineConfig {
            name: name.into(),
            source: connector(Role::DataSource, &options.data_source)?,
            sinks: (options.data_sink.iter().map(|reference| connector(Role::DataSink, reference)))
                .collect::<Result<_>>()?,
            deadletter_sink: for_letters
                .map(|it| connector(Role::DeadletterSink, it))
                .transpose()?,
            options,
        })
    }

    fn connector(
        &self,
        role: Role,
        reference: &str,
        used_at: &str,
        env: &Env,
    ) -> Result<Connector> {
        let section = role.section();
        let name = entry_name(role, reference);
        let Some(Value::Object(mut entry)) = self.resolve(&[&section, name], env)? else {
            let known = self.names_in(&section).into_iter().map(|name| format!("{section}.{name}"));
            return Err(Error::config(format!("{used_at}: there is no {section}.{name}"))
                .fix(suggest(&format!("{section}.{name}"), known)));
        };
        let place = self.place(&[&section, name]);
        let schema_sink = match entry.remove(Role::SchemaSink.key()) {
            Some(Value::String(reference)) => {
                Some(Box::new(self.connector(Role::SchemaSink, &reference, &place, env)?))
            }
            _ => None,
        };
        let mut connectors = entry.into_iter();
        match (connectors.next(), connectors.next()) {
            (Some((tag, options)), None) => {
                let entry = self.root.find(&[&section, name]);
                let variables = entry.map(|entry| env.used_in(&entry.value)).unwrap_or_default();
                Ok(Connector { name: name.into(), tag, place, schema_sink, variables, options })
            }
            _ => Err(Error::config(format!("{place}: {section}.{name} must name one connector"))
                .fix("give it one key such as `File:`, with its settings indented below")),
        }
    }

    fn resolve(&self, path: &[&str], env: &Env) -> Result<Option<Value>> {
        let kind = path.iter().try_fold(&*self.kind, |kind, key| kind.member(key));
        let Some((entry, kind)) = self.root.find(path).zip(kind) else { return Ok(None) };
        let place = Place { path: &path.join("."), line: entry.line };
        self.checker(Some(env)).value(&entry.value, kind, place).map(Some)
    }

    pub fn names_in(&self, section: &str) -> Vec<&str> {
        let entries = self.root.find(&[section]).map_or(&[][..], |entry| entry.value.entries());
        entries.iter().map(|entry| &*entry.key).collect()
    }

    pub(crate) fn checker<'a>(&'a self, env: Option<&'a Env>) -> Checker<'a> {
        Checker { file: &self.name, env, left_out: &self.left_out }
    }
}

/// The entry that `data_sinks.lake`, or just `lake`, refers to.
pub(crate) fn entry_name(role: Role, reference: &str) -> &str {
    reference.strip_prefix(&format!("{}.", role.section())).unwrap_or(reference)
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn syntax_fix(kind: SyntaxErrorKind, line: &str) -> &'static str {
    if kind == SyntaxErrorKind::DuplicateKey {
        "keep one of the two"
    } else if line.contains('\t') {
        "indent with spaces, not tabs"
    } else if line.contains('\u{A0}') {
        "replace the no-break space with an ordinary one"
    } else if line.contains('"') && line.contains('\\') {
        "put text that holds a backslash in single quotes"
    } else if line.contains(['*', '@', '{', '%']) {
        "put a value that starts with *, @ or %, or holds braces, in quotes"
    } else {
        "check the indentation, colons and quotes on this line and the one above"
    }
}

/// The text of a file as editors and shells save it: UTF-8 or UTF-16, with any line ends.
pub fn read_text(path: &Path) -> Result<String> {
    let failure = || format!("cannot read {}", path.display());
    let bytes = fs::read(path).map_err(|error| Error::config(failure()).cause(error))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(Error::config(failure())
            .cause("it is neither UTF-8 nor UTF-16")
            .fix("save it as UTF-8"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
