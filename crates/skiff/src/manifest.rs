//! `skiff.toml`, with the files that it names. An entry that is at fault is reported and left out.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use skippr_config::read_text;
use skippr_error::{Error, Result, suggest};
use toml::de::DeTable;

use crate::paths::Repository;
use crate::report::{Report, about};
use crate::section::{Document, Section};
use crate::shape;
pub(crate) use skippr_database::statement::DatabaseKind;

const SOURCE_KEYS: [&str; 11] = [
    "name",
    "kind",
    "host",
    "port",
    "database",
    "user",
    "password_env",
    "trust_cert",
    "ca_cert",
    "snapshot",
    "allow_row_security",
];

pub(crate) struct Manifest {
    pub repository: Repository,
    /// As it is spelled, if it is valid.
    pub output: Option<String>,
    pub sources: Vec<Source>,
    pub tables: Vec<Table>,
    pub checks: Vec<Check>,
}

pub(crate) struct Source {
    pub name: String,
    pub kind: DatabaseKind,
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password_env: String,
    pub trust_cert: bool,
    pub ca_cert: Option<PathBuf>,
    pub snapshot: bool,
    pub allow_row_security: bool,
    pub place: String,
}

pub(crate) struct Query {
    /// As the manifest spells it.
    pub path: String,
    pub sql: String,
    /// Of the file's text, as UTF-8 with Unix line ends.
    pub sha256: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub max_rows: Option<u64>,
    pub timeout: Duration,
}

pub(crate) struct Table {
    pub name: String,
    /// As the source spells it.
    pub source: String,
    pub query: Query,
    pub limits: Limits,
}

pub(crate) struct Check {
    pub name: String,
    pub query: Query,
    pub is_fatal: bool,
}

impl Manifest {
    pub fn load(path: &Path, report: &mut Report) -> Result<Self> {
        let name = path.display().to_string();
        if !path.exists() {
            return Err(Error::config(format!("there is no {name}"))
                .fix("create it with `skiff init`, or name one with --manifest"));
        }
        let text = read_text(path)?;
        let document = Document { name: &name, text: &text, errors: Default::default() };
        let root = DeTable::parse(&text).map_err(|error| {
            Error::config(format!(
                "{}: this is not valid TOML",
                document.place(error.span().map_or(0, |span| span.start))
            ))
            .cause(error.message())
            .fix("put text in quotes; in single quotes if it holds a backslash")
        })?;
        let root = Section::new(
            &document,
            root.get_ref(),
            0,
            &["output", "limits", "sources", "tables", "checks"],
        );
        let mut manifest = Self {
            repository: Repository::context(path)?,
            output: None,
            sources: Vec::new(),
            tables: Vec::new(),
            checks: Vec::new(),
        };
        manifest.fill(&root, report);
        report.errors.splice(..0, document.errors.take());
        report.output.clone_from(&manifest.output);
        Ok(manifest)
    }

    fn fill(&mut self, root: &Section, report: &mut Report) {
        let is_safe = |output: &&str| {
            report
                .take(
                    self.repository
                        .output(output)
                        .map_err(|error| about(root.place("output"), error)),
                )
                .is_some()
        };
        self.output = root.text("output").filter(is_safe).map(Into::into);
        let usual = Limits { max_rows: Some(500_000), timeout: Duration::from_secs(60) };
        let usual = root
            .child("limits", &["max_rows", "timeout_secs"])
            .map_or(usual, |section| limits(&section, usual));

        let mut kinds = Vec::new();
        for (name, section) in named(root, "sources", &SOURCE_KEYS) {
            let kind = section.choice(
                "kind",
                &[("sqlserver", DatabaseKind::SqlServer), ("postgres", DatabaseKind::Postgres)],
            );
            kinds.extend(name.map(|name| (name, kind)));
            self.sources.extend(self.source(name, kind, &section, report));
        }
        let tables =
            named(root, "tables", &["name", "source", "query", "max_rows", "timeout_secs"]);
        if tables.is_empty() {
            root.refuse(
                "tables",
                "there is no table",
                "add [[tables]] with a name, a source and a query",
            );
        }
        for (name, section) in tables {
            let source = section.text("source").and_then(|wanted| {
                let found =
                    kinds.iter().find(|(name, _)| name.to_lowercase() == wanted.to_lowercase());
                if found.is_none() {
                    section.refuse(
                        "source",
                        &format!("there is no source \"{wanted}\""),
                        &suggest(wanted, kinds.iter().map(|kind| kind.0)),
                    );
                }
                found
            });
            let (limits, query) = (limits(&section, usual), self.query(&section, report));
            let Some(((source, kind), query)) = source.zip(query) else { continue };
            let sql = shape::one_select(&query, *kind, &mut report.warnings);
            if let Some((sql, name)) = report.take(sql).zip(name) {
                self.tables.push(Table {
                    name: name.into(),
                    source: (*source).into(),
                    query: Query { sql, ..query },
                    limits,
                });
            }
        }
        for (name, section) in named(root, "checks", &["name", "query", "severity"]) {
            let is_fatal = section.choice("severity", &[("error", true), ("warn", false)]);
            self.checks.extend(self.query(&section, report).zip(name).map(|(query, name)| Check {
                name: name.into(),
                query,
                is_fatal,
            }));
        }
    }

    fn source(
        &self,
        name: Option<&str>,
        kind: DatabaseKind,
        section: &Section,
        report: &mut Report,
    ) -> Option<Source> {
        let [host, database, user, password_env] =
            ["host", "database", "user", "password_env"].map(|key| section.text(key));
        let port = section
            .integer("port", "write a port from 1 to 65535", |port| (1..=65_535).contains(port));
        if kind == DatabaseKind::SqlServer
            && port.is_none()
            && host.is_some_and(|host| host.contains('\\'))
        {
            section.refuse("host", "a named instance is not looked up", "give its port too");
            return None;
        }
        let allow_row_security = section.flag("allow_row_security");
        let (trust_cert, snapshot) = (section.flag("trust_cert"), section.flag("snapshot"));
        let ca_cert = section.optional_text("ca_cert").map(|path| self.repository.root.join(path));
        if ca_cert.as_ref().is_some_and(|path| trust_cert || !path.is_file()) {
            section.refuse(
                "ca_cert",
                "ca_cert is no file, or stands beside trust_cert = true",
                "name a PEM file, and take out trust_cert",
            );
        }
        if password_env?.contains('=') {
            section.refuse(
                "password_env",
                "password_env holds an =",
                "give the variable's name alone, and export its value",
            );
            return None;
        }
        if trust_cert {
            report.warnings.push(format!(
                "{}: trust_cert = true lets any server pose as \"{}\"; use it only in development",
                section.place("trust_cert"),
                name?
            ));
        }
        Some(Source {
            name: name?.into(),
            host: host?.into(),
            port: port.map_or(if kind == DatabaseKind::Postgres { 5432 } else { 1433 }, |port| {
                port as u16
            }),
            database: database?.into(),
            user: user?.into(),
            password_env: password_env?.into(),
            place: section.place("name"),
            kind,
            trust_cert,
            ca_cert,
            snapshot,
            allow_row_security,
        })
    }

    fn query(&self, section: &Section, report: &mut Report) -> Option<Query> {
        let path = section.text("query")?;
        let sql = self.repository.query(path).and_then(|file| read_text(&file));
        let sql = report.take(sql.map_err(|error| about(section.place("query"), error)))?;
        Some(Query {
            path: path.into(),
            sha256: Sha256::digest(&sql).iter().map(|byte| format!("{byte:02x}")).collect(),
            sql,
        })
    }
}

/// Each entry, with its name if that is valid and the first of its kind.
fn named<'a>(root: &Section<'a>, key: &str, known: &[&str]) -> Vec<(Option<&'a str>, Section<'a>)> {
    let mut taken = HashSet::new();
    let with_name = |section: Section<'a>| {
        let name = section.text("name");
        let duplicate = name.filter(|name| !taken.insert(name.to_lowercase()));
        if let Some(name) = duplicate {
            section.refuse(
                "name",
                &format!("duplicate name \"{name}\" among the {key}"),
                "rename one; upper and lower case count as the same",
            );
        }
        (name.filter(|_| duplicate.is_none()), section)
    };
    root.children(key, known).into_iter().map(with_name).collect()
}

fn limits(section: &Section, usual: Limits) -> Limits {
    let max_rows = section.integer(
        "max_rows",
        "write a number greater than zero, or -1 for no limit",
        |&rows| rows > 0 || rows == -1,
    );
    let seconds = section.integer(
        "timeout_secs",
        "write a number of seconds greater than zero",
        |&seconds| seconds > 0,
    );
    Limits {
        max_rows: max_rows.map_or(usual.max_rows, |rows| rows.try_into().ok()),
        timeout: seconds.map_or(usual.timeout, |seconds| Duration::from_secs(seconds as u64)),
    }
}
