//! The values of variables: from the environment, then from the `.env` beside the config.

use std::collections::HashMap;
use std::path::Path;

use skippr_error::{Error, Result};

use crate::file::{folder_of, read_text};
use crate::template::{self, Part};
use crate::yaml::Node;

#[derive(Default)]
pub(crate) struct Env {
    from_file: HashMap<String, String>,
    /// These win over all others.
    given: HashMap<String, String>,
}

impl Env {
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(".env");
        // A Python virtual environment often has this name.
        if !path.is_file() {
            return Ok(Self::default());
        }
        let from_file = parse(&read_text(&path)?).map_err(|line| {
            Error::config(format!("{}:{line} is not a setting", path.display()))
                .fix("write NAME=value, and close any quote")
        })?;
        Ok(Self { from_file, ..Self::default() })
    }

    pub fn with(self, given: HashMap<String, String>) -> Self {
        Self { given, ..self }
    }

    /// The text with its variables filled in. The error is the name of one that has no value.
    pub fn expand<'a>(&self, parts: &[Part<'a>]) -> Result<String, &'a str> {
        let fill = |part: &Part<'a>| match *part {
            Part::Text(text) => Ok(text.to_owned()),
            Part::Variable { name, default: None } => self.value(name).ok_or(name),
            // As in a shell, the default stands in for an empty value too.
            Part::Variable { name, default: Some(default) } => {
                Ok(self.value(name).filter(|value| !value.is_empty()).unwrap_or(default.into()))
            }
        };
        parts.iter().map(fill).collect()
    }

    /// Each variable that the node names and that is set, with its value.
    pub fn used_in(&self, node: &Node) -> Vec<(String, String)> {
        let variable = |part| match part {
            Part::Variable { name, .. } => Some((name.to_owned(), self.value(name)?)),
            Part::Text(_) => None,
        };
        match node {
            Node::Scalar(text) => {
                template::parse(text).into_iter().flatten().filter_map(variable).collect()
            }
            Node::List(items) => items.iter().flat_map(|item| self.used_in(item)).collect(),
            _ => node.entries().iter().flat_map(|entry| self.used_in(&entry.value)).collect(),
        }
    }

    fn value(&self, name: &str) -> Option<String> {
        let given = self.given.get(name).cloned();
        given.or_else(|| std::env::var(name).ok()).or_else(|| self.from_file.get(name).cloned())
    }
}

/// The values that the config at `path` would get for these variables. One that has none is left out.
pub fn variables(path: &Path, names: Vec<String>) -> Result<HashMap<String, String>> {
    let env = Env::load(folder_of(path))?;
    Ok(names.into_iter().filter_map(|name| env.value(&name).map(|value| (name, value))).collect())
}

/// Unlike the usual readers, this never expands `$`, which would change passwords in silence.
/// The error is a line number: the line itself may hold a secret.
fn parse(text: &str) -> Result<HashMap<String, String>, usize> {
    let mut values = HashMap::new();
    let mut lines = text.lines().zip(1usize..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if line.trim().is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line.split_once('=').ok_or(number)?;
        let name = name.strip_prefix("export ").unwrap_or(name).trim();
        let value = match value.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let more = lines.by_ref().map(|(line, _)| line);
                quoted(&value.trim_start()[1..], quote, more).ok_or(number)?
            }
            _ => {
                let comment = [" #", "\t#"].iter().filter_map(|mark| value.find(mark)).min();
                value[..comment.unwrap_or(value.len())].trim().to_owned()
            }
        };
        values.insert(name.to_owned(), value);
    }
    Ok(values)
}

fn quoted<'a>(first: &'a str, quote: char, more: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    for line in [first].into_iter().chain(more) {
        let mut letters = line.chars().peekable();
        while let Some(letter) = letters.next() {
            match letter {
                '\\' if quote == '"' => match letters.next_if(|next| "\"\\n".contains(*next)) {
                    Some('n') => value.push('\n'),
                    escaped => value.push(escaped.unwrap_or('\\')),
                },
                _ if letter == quote => {
                    let rest: String = letters.collect();
                    return (rest.trim().is_empty() || rest.trim().starts_with('#'))
                        .then_some(value);
                }
                _ => value.push(letter),
            }
        }
        value.push('\n');
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_taken_as_typed() {
        let text =
            "# note\nexport A = pa$$w#rd # why\nB='x \\n y'\nC=\"one\\n\\\"two\nthree\"\nD=\n";
        let values = parse(text).unwrap();
        assert_eq!(values["A"], "pa$$w#rd");
        assert_eq!(values["B"], "x \\n y");
        assert_eq!(values["C"], "one\n\"two\nthree");
        assert_eq!(values["D"], "");
    }

    #[test]
    fn broken_line_is_named_by_number_alone() {
        assert_eq!(parse("A=1\nhunter2\n"), Err(2));
        assert_eq!(parse("A=\"open\n"), Err(1));
    }

    #[test]
    fn value_is_not_expanded_twice() {
        let env = Env::default().with([("SKIPPR_TEST_A".into(), "${B}".into())].into());
        let expand = |text| env.expand(&crate::template::parse(text).unwrap());
        assert_eq!(expand("x${SKIPPR_TEST_A}/$y"), Ok("x${B}/$y".into()));
        assert_eq!(expand("${SKIPPR_TEST_UNSET}"), Err("SKIPPR_TEST_UNSET"));
    }
}
