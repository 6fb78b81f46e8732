//! Looks into JSON text where it lies, so that records reach the decoders as the API spelled them.

use std::borrow::Cow;

use serde_json::Value;
use skippr_decode::json::syntax::{self, Fault, skip_space};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Above the decoders' usual limit, so that a record which nests too deeply is a dead letter and
/// does not spoil its page.
const MAX_DEPTH: usize = 1000;

/// One value whose syntax has been checked.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(&'a [u8]);

pub(crate) type Member<'a> = (Cow<'a, str>, Json<'a>);

impl<'a> Json<'a> {
    /// The values of a text, one after the other. The error has the count of whole values before
    /// the fault, and the fault.
    pub fn all_in(text: &'a [u8]) -> Result<Vec<Self>, (usize, String)> {
        let (mut values, mut at) = (Vec::new(), skip_space(text, 0));
        while at < text.len() {
            let end = syntax::skip_own_value(text, at, MAX_DEPTH).map_err(|fault| match fault {
                Fault::Expected(_, at) if at >= text.len() => "it is cut off".into(),
                Fault::Expected(what, at) => format!("{what} was expected at byte {at}"),
                Fault::TooDeep => format!("it nests over {MAX_DEPTH} levels deep"),
            });
            let end = end.map_err(|fault| (values.len(), fault))?;
            values.push(Self(&text[at..end]));
            at = skip_space(text, end);
        }
        Ok(values)
    }

    /// For text that was put together from checked values.
    pub fn trusted(text: &'a [u8]) -> Self {
        Self(text)
    }

    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn is_list(self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    /// Null, false, zero, or a string, a list or an object with nothing in it.
    pub fn is_blank(self) -> bool {
        matches!(self.0, b"null" | b"false" | b"0" | b"\"\"")
            || ((self.is_list() || self.is_object()) && skip_space(self.0, 1) + 1 == self.0.len())
    }

    pub fn starts_with_object(self) -> bool {
        self.is_list() && self.0.get(skip_space(self.0, 1)) == Some(&b'{')
    }

    /// A string's value, or a number or a boolean as it is spelled.
    pub fn text(self) -> Option<Cow<'a, str>> {
        match self.0 {
            [b'"', inner @ .., b'"'] => Some(unescaped(inner)),
            [b'{' | b'[' | b'n', ..] => None,
            literal => Some(String::from_utf8_lossy(literal)),
        }
    }

    /// A number that would not print back as it is spelled becomes text.
    pub fn to_value(self) -> Value {
        let parsed = serde_json::from_slice(self.0).ok();
        let is_exact = |value: &Value| !value.is_number() || value.to_string().as_bytes() == self.0;
        parsed.filter(is_exact).unwrap_or_else(|| self.text().unwrap_or_default().into())
    }

    pub fn count(self) -> Option<u64> {
        self.text()?.trim().parse().ok()
    }

    pub fn flag(self) -> Option<bool> {
        match &*self.text()?.to_lowercase() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }

    /// None unless it is an object.
    pub fn members(self) -> Vec<Member<'a>> {
        let (text, mut members) = (self.0, Vec::new());
        if self.is_object() {
            let _ = syntax::entries(text, 0, b'}', |at| {
                let (key, after) = syntax::key(text, at)?;
                let start = skip_space(text, after);
                let end = syntax::skip_own_value(text, start, MAX_DEPTH)?;
                members.push((unescaped(&text[key.span()]), Self(&text[start..end])));
                Ok(end)
            });
        }
        members
    }

    /// None unless it is a list.
    pub fn items(self) -> Vec<Self> {
        let (text, mut items) = (self.0, Vec::new());
        if self.is_list() {
            let _ = syntax::entries(text, 0, b']', |start| {
                let end = syntax::skip_own_value(text, start, MAX_DEPTH)?;
                items.push(Self(&text[start..end]));
                Ok(end)
            });
        }
        items
    }

    /// `path` is as [`plain_path`] gives it.
    pub fn get(self, path: &str) -> Option<Self> {
        if path.is_empty() {
            return Some(self);
        }
        if !self.is_list() {
            return find(&self.members(), path);
        }
        let (step, rest) = path.split_once('.').unwrap_or((path, ""));
        let (index, items): (isize, _) = (step.parse().ok()?, self.items());
        let start = if index < 0 { items.len() } else { 0 };
        items.get(start.checked_add_signed(index)?)?.get(rest)
    }

    /// The same for equal values, whatever their spacing, the order of their members, and the
    /// members that are null. Part of the state format.
    pub fn hash(self) -> u64 {
        self.hash_without(&[])
    }

    fn hash_without(self, paths: &[&str]) -> u64 {
        match self.0 {
            [b'{', ..] => hash_of_members(&self.members(), paths),
            [b'[', ..] => {
                self.items().into_iter().fold(1, |sum, item| chained(sum, item.hash_without(paths)))
            }
            [b'"', inner @ .., b'"'] if inner.contains(&b'\\') => {
                let mut value = Vec::with_capacity(inner.len());
                syntax::unescape(inner, &mut value);
                xxh3_64_with_seed(&value, 2)
            }
            [b'"', inner @ .., b'"'] => xxh3_64_with_seed(inner, 2),
            literal => xxh3_64(literal),
        }
    }
}

/// As [`Json::hash`], of an object without the fields at the paths `left_out`.
pub(crate) fn hash_of_members(members: &[Member], left_out: &[impl AsRef<str>]) -> u64 {
    let each = |(name, value): &Member| {
        let steps = left_out
            .iter()
            .map(|path| path.as_ref().split_once('.').unwrap_or((path.as_ref(), "")));
        let below: Vec<_> = steps
            .filter(|(step, _)| letters(step).eq(letters(name)))
            .map(|(_, rest)| rest)
            .collect();
        (!value.is_null() && !below.contains(&""))
            .then(|| xxh3_64_with_seed(name.as_bytes(), value.hash_without(&below)))
    };
    members.iter().filter_map(each).fold(3, u64::wrapping_add)
}

/// A hash of two hashes, in their order.
pub(crate) fn chained(first: u64, second: u64) -> u64 {
    xxh3_64_with_seed(&second.to_le_bytes(), first)
}

/// As [`Json::get`]. A name may hold dots itself, as `@odata.count` does, and `updated_at` finds
/// `updatedAt` if nothing is spelled just so.
pub(crate) fn find<'a>(members: &[Member<'a>], path: &str) -> Option<Json<'a>> {
    let exact = members.iter().find_map(|(name, value)| match path.strip_prefix(&**name)? {
        "" => Some(*value),
        rest => value.get(rest.strip_prefix('.')?),
    });
    exact.or_else(|| {
        let (step, rest) = path.split_once('.').unwrap_or((path, ""));
        members.iter().find(|(name, _)| letters(name).eq(letters(step)))?.1.get(rest)
    })
}

/// `$.data[0].id` as `data.0.id`. The whole value has the empty path.
pub(crate) fn plain_path(path: &str) -> String {
    let path = path.trim();
    let path = if path == "$" { "" } else { path.strip_prefix("$.").unwrap_or(path) };
    path.trim_end_matches("[*]").replace('[', ".").replace(']', "").trim_matches('.').into()
}

/// A name without its case and its punctuation, for telling what it means.
pub(crate) fn folded(name: &str) -> String {
    letters(name).collect()
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| letter.is_alphanumeric()).map(|letter| letter.to_ascii_lowercase())
}

fn unescaped(raw: &[u8]) -> Cow<'_, str> {
    if !raw.contains(&b'\\') {
        return String::from_utf8_lossy(raw);
    }
    let mut value = Vec::with_capacity(raw.len());
    syntax::unescape(raw, &mut value);
    String::from_utf8_lossy(&value).into_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> Json<'_> {
        Json::all_in(text.as_bytes()).unwrap()[0]
    }

    #[test]
    fn path_leads_through_lists_and_names_with_dots() {
        let reply = json(r#"{"@odata.count": 7, "Data": [{"id": 1}, {"userId": "\u00e9"}]}"#);
        let get = |path| reply.get(&plain_path(path)).and_then(Json::text);
        assert_eq!(get("@odata.count").unwrap(), "7");
        assert_eq!(get("$.data[0].id").unwrap(), "1");
        assert_eq!(get("data.-1.user_id").unwrap(), "é");
        assert!(get("data.-3.id").is_none() && get("data.2").is_none());
    }

    #[test]
    fn hash_goes_by_meaning() {
        let hash = json(r#"{"a":1,"b":{"c":["x/y",2],"d":true}}"#).hash();
        assert_eq!(
            json(r#"{ "b": {"d": true, "c": ["x\/y", 2]}, "e": null, "a": 1 }"#).hash(),
            hash
        );
        for other in
            [r#"{"a":"1","b":{"c":["x/y",2],"d":true}}"#, r#"{"a":1,"b":{"c":[2,"x/y"],"d":true}}"#]
        {
            assert_ne!(json(other).hash(), hash);
        }
        assert_ne!(json(r#"{"a":1,"b":2}"#).hash(), json(r#"{"a":2,"b":1}"#).hash());
    }
}
