//! Checks YAML against the catalog and turns it into typed values.
//!
//! No message here quotes a value, which may have come from a secret.

use serde_json::{Map, Value};
use skippr_error::{Error, Result, suggest};

use crate::catalog::{LeftOut, ValueKind};
use crate::env::Env;
use crate::template::{self, Part};
use crate::yaml::Node;

pub(crate) struct Checker<'a> {
    pub file: &'a str,
    /// Absent while the whole file is checked: only the pipeline that runs must be complete.
    pub env: Option<&'a Env>,
    pub left_out: &'a LeftOut,
}

/// A key's dotted path and its line. A value that is not in the file yet has line 0.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub path: &'a str,
    pub line: usize,
}

impl Checker<'_> {
    pub fn error(&self, line: usize, problem: impl std::fmt::Display) -> Error {
        match line {
            0 => Error::config(problem.to_string()),
            _ => Error::config(format!("{}:{line}: {problem}", self.file)),
        }
    }

    pub fn value(&self, node: &Node, kind: &ValueKind, place: Place) -> Result<Value> {
        match (node, kind) {
            (Node::Map(_) | Node::Null, ValueKind::Object(_) | ValueKind::Map(_))
            | (Node::Map(_), ValueKind::LiteralOrMap | ValueKind::AnyJson) => {
                self.map(node, kind, place)
            }
            (Node::Null, ValueKind::AnyJson) => Ok(Value::Null),
            (Node::Literal(value), ValueKind::AnyJson) => Ok(value.clone()),
            (Node::Literal(value), _) => self.scalar(&value.to_string(), kind, place),
            (Node::List(items), ValueKind::AnyJson) => {
                items.iter().map(|item| self.value(item, kind, place)).collect()
            }
            (Node::List(items), ValueKind::List(kind)) => {
                items.iter().map(|item| self.value(item, kind, place)).collect()
            }
            (Node::Scalar(text), ValueKind::List(kind)) => {
                let mut items = Vec::new();
                for item in split_list(text) {
                    match self.scalar(item, kind, place)? {
                        // A variable, or its default, may hold several items or none.
                        Value::String(filled) => items.extend(split_list(&filled).map(Value::from)),
                        other => items.push(other),
                    }
                }
                Ok(items.into())
            }
            (Node::Scalar(text), _) => self.scalar(text, kind, place),
            _ => Err(self.mismatch(kind, place)),
        }
    }

    fn map(&self, node: &Node, kind: &ValueKind, place: Place) -> Result<Value> {
        let mut values = Map::new();
        for entry in node.entries() {
            let Some(member) = kind.member(&entry.key) else {
                if let Some((tag, feature)) =
                    self.left_out.iter().find(|(tag, _)| *tag == entry.key)
                {
                    let error =
                        self.error(entry.line, format!("this build has no {tag} connector"));
                    return Err(error
                        .fix(format!("use a full install, or build with `--features {feature}`")));
                }
                let within = if place.path.is_empty() { "at the top level" } else { "in " };
                let problem = format!("unknown key \"{}\" {within}{}", entry.key, place.path);
                let fix = suggest(&entry.key, kind.fields().iter().map(|field| &field.name));
                return Err(self.error(entry.line, problem).fix(fix));
            };
            let is_unset = entry.value == Node::Null && matches!(kind, ValueKind::Object(_));
            if !is_unset || matches!(member, ValueKind::Object(_)) {
                let path = format!("{}.{}", place.path, entry.key);
                let place = Place { path: path.trim_start_matches('.'), line: entry.line };
                let literal = entry.literal().filter(|_| member.takes_literal());
                let value = literal.map_or_else(|| self.value(&entry.value, member, place), Ok)?;
                values.insert(entry.key.clone(), value);
            }
        }
        let missing = kind.fields().iter().find(|f| f.required && !values.contains_key(&f.name));
        match missing.filter(|_| self.env.is_some()) {
            Some(field) => Err(self
                .error(place.line, format!("{} has no \"{}\"", place.path, field.name))
                .fix(format!("add \"{}\". {}", field.name, field.doc))),
            None => Ok(Value::Object(values)),
        }
    }

    fn scalar(&self, text: &str, kind: &ValueKind, place: Place) -> Result<Value> {
        let parts = template::parse(text);
        if *kind == ValueKind::Secret {
            self.require_bare_variable(parts.as_deref(), place)?;
        }
        let parts = parts.ok_or_else(|| {
            self.error(place.line, format!("{} has a ${{…}} that is no variable", place.path))
                .fix("write ${NAME} or ${NAME:-default}; to keep a ${ as text, put that text in a variable")
        })?;
        let has_variable = parts.iter().any(|part| matches!(part, Part::Variable { .. }));
        let text = match self.env {
            Some(env) => env.expand(&parts).map_err(|name| self.unset(name, place))?,
            None if has_variable && !matches!(kind, ValueKind::Object(_) | ValueKind::Map(_)) => {
                return Ok(text.into());
            }
            None => text.into(),
        };
        let value = match kind {
            ValueKind::Text
            | ValueKind::Literal
            | ValueKind::LiteralOrMap
            | ValueKind::AnyJson
            | ValueKind::Secret => Some(text.into()),
            ValueKind::Boolean => match &*text.to_lowercase() {
                "true" | "yes" | "on" => Some(true.into()),
                "false" | "no" | "off" => Some(false.into()),
                _ => None,
            },
            ValueKind::Integer { min, max } => {
                let number = text.replace('_', "").parse::<u64>().ok();
                number.filter(|number| (min..=max).contains(&number)).map(Into::into)
            }
            ValueKind::Choice(choices) => {
                let text = if matches!(&*text, "\t" | "\\t") { "tab" } else { &text };
                choices
                    .iter()
                    .find(|choice| choice.eq_ignore_ascii_case(text))
                    .cloned()
                    .map(Into::into)
            }
            ValueKind::List(_) | ValueKind::Map(_) | ValueKind::Object(_) => None,
        };
        value.ok_or_else(|| self.mismatch(kind, place))
    }

    /// Any other form would put the secret, or a part of it, in the file.
    fn require_bare_variable(&self, parts: Option<&[Part]>, place: Place) -> Result<()> {
        let problem = match parts {
            Some([Part::Variable { default: None, .. }]) => return Ok(()),
            Some([Part::Variable { .. }]) => "cannot have a default",
            _ => "cannot be plain text",
        };
        Err(self
            .error(place.line, format!("{} is a secret, and {problem}", place.path))
            .fix("give it as ${NAME}, in single quotes in a shell, and set NAME in the environment or in .env"))
    }

    fn unset(&self, name: &str, place: Place) -> Error {
        let problem = format!(
            "{} references ${{{name}}} but that environment variable is not set",
            place.path
        );
        let fix = format!("export {name}=..., or add it to a .env file next to {}", self.file);
        self.error(place.line, problem).fix(fix)
    }

    fn mismatch(&self, kind: &ValueKind, place: Place) -> Error {
        let fix = match kind {
            ValueKind::Text | ValueKind::AnyJson | ValueKind::Secret => {
                "write one piece of text, in quotes if need be".into()
            }
            ValueKind::Literal => "write text, a number, true or false".into(),
            ValueKind::LiteralOrMap => "write one value, or NAME: … entries".into(),
            ValueKind::Boolean => "write true or false".into(),
            ValueKind::Integer { min, max: u64::MAX } => {
                format!("write a whole number from {min} up")
            }
            ValueKind::Integer { min, max } => format!("write a whole number from {min} to {max}"),
            ValueKind::Choice(choices) => format!("use one of: {}", choices.join("  ")),
            ValueKind::List(_) => "write a list, or text with commas between the items".into(),
            ValueKind::Map(_) => "write NAME: … entries, indented on the lines below".into(),
            ValueKind::Object(fields) => {
                let names: Vec<&str> = fields.iter().map(|field| &*field.name).collect();
                format!(
                    "write KEY: … entries, indented on the lines below; keys: {}",
                    names.join(", ")
                )
            }
        };
        let subject = if place.path.is_empty() { "the file" } else { place.path };
        self.error(place.line, format!("{subject} has a value that it cannot take")).fix(fix)
    }
}

/// Splits at commas, but not inside the braces of a pattern such as `*.{csv,tsv}`.
pub(crate) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |letter: char| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && depth <= 0
    };
    text.split(is_separator).map(str::trim).filter(|item| !item.is_empty())
}
