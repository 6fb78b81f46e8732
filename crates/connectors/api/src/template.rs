//! Fills `{since}` and the fields of a parent into a URL, a parameter or a body.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::config::text_of;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const RESERVED_BUT_SLASH: &AsciiSet = &RESERVED.remove(b'/');

/// What the placeholders of one request stand for.
#[derive(Clone, Default)]
pub(crate) struct Values {
    pub since: Option<Value>,
    /// By their paths.
    pub parent: Vec<(String, Value)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placeholder<'a> {
    Since,
    /// A field's path. `{+path}` keeps the slashes of its value.
    Parent {
        path: &'a str,
        keeps_slashes: bool,
    },
}

/// Where a text stands. Elsewhere than in a URL, braces are common, as in GraphQL, so a parent's
/// field must be written `{parent.id}` there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Site {
    Url,
    Form,
    Text,
}

/// Each placeholder, with the place of its opening brace and the place after its closing one.
fn placeholders(text: &str, site: Site) -> impl Iterator<Item = (usize, usize, Placeholder<'_>)> {
    text.match_indices('{').filter_map(move |(start, _)| {
        let inner = text[start + 1..].split_once('}')?.0;
        let (name, keeps_slashes) = (inner.trim_start_matches('+'), inner.starts_with('+'));
        let is_name =
            !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_-.@".contains(it));
        let placeholder = match name.strip_prefix("parent.").or((site == Site::Url).then_some(name))
        {
            _ if name == "since" => Placeholder::Since,
            path => Placeholder::Parent { path: path.filter(|_| is_name)?, keeps_slashes },
        };
        Some((start, start + inner.len() + 2, placeholder))
    })
}

pub(crate) fn placeholders_in(text: &str, site: Site) -> impl Iterator<Item = Placeholder<'_>> {
    placeholders(text, site).map(|(.., placeholder)| placeholder)
}

impl Values {
    fn of(&self, placeholder: Placeholder) -> Option<&Value> {
        match placeholder {
            Placeholder::Since => self.since.as_ref(),
            Placeholder::Parent { path, .. } => {
                self.parent.iter().find(|(field, _)| field == path).map(|(_, value)| value)
            }
        }
    }

    /// The value of a text that is one placeholder and no more.
    pub fn whole(&self, text: &str, site: Site) -> Option<&Value> {
        let (start, end, placeholder) = placeholders(text, site).next()?;
        self.of(placeholder).filter(|_| (start, end) == (0, text.len()))
    }

    pub fn fill(&self, text: &str, site: Site) -> String {
        let (mut filled, mut from) = (String::new(), 0);
        for (start, end, placeholder) in placeholders(text, site) {
            let value = self.of(placeholder).map(text_of).unwrap_or_default();
            filled += &text[from..start];
            match (site, placeholder) {
                (Site::Text, _) => filled += &value,
                (_, Placeholder::Parent { keeps_slashes: true, .. }) => {
                    filled.extend(utf8_percent_encode(&value, RESERVED_BUT_SLASH));
                }
                _ => filled.extend(utf8_percent_encode(&value, RESERVED)),
            }
            from = end;
        }
        filled + &text[from..]
    }

    /// A string that is one placeholder takes the type of its value.
    pub fn fill_json(&self, json: &Value) -> Value {
        match json {
            Value::String(text) => self
                .whole(text, Site::Text)
                .cloned()
                .unwrap_or_else(|| self.fill(text, Site::Text).into()),
            Value::Array(items) => items.iter().map(|item| self.fill_json(item)).collect(),
            Value::Object(map) => {
                map.iter().map(|(key, it)| (key.clone(), self.fill_json(it))).collect()
            }
            other => other.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_text_wherever_they_go() {
        let parent = vec![("id".into(), json!(7)), ("name".into(), json!("a/b?c&\"d"))];
        let values = Values { since: Some(json!("1+2")), parent };
        assert_eq!(
            values.fill("x/{name}/{+name}?s={since}", Site::Url),
            "x/a%2Fb%3Fc%26%22d/a/b%3Fc%26%22d?s=1%2B2"
        );
        let body =
            json!({"query": "{ items {id} }", "id": "{parent.id}", "q": ["is {parent.name}"]});
        let filled = json!({"query": "{ items {id} }", "id": 7, "q": ["is a/b?c&\"d"]});
        assert_eq!(values.fill_json(&body), filled);
    }
}
