//! A record as a tree that is opened only as far as a rule looks into it.

use std::rc::Rc;

use ahash::AHashMap;
use skippr_schema::names::normalize;
use skippr_schema::{Key, Tag};

use crate::path::{Name, NewName, Path};
use skippr_columnar::print::write_string;
use skippr_decode::DEEPEST;
use skippr_decode::json::syntax::{self, compact, entries, skip_own_value, skip_space};
use skippr_decode::tagged::{self, close, tag_at};

pub(crate) enum Value<'a> {
    /// Valid JSON, perhaps with tags.
    Raw(&'a [u8]),
    Hashed(Vec<u8>),
    /// Each container with its tag, if it has one.
    Object(&'a [u8], Vec<Member<'a>>),
    Array(&'a [u8], Vec<Value<'a>>),
    Dropped,
}

pub(crate) struct Member<'a> {
    /// As the source has it. Rules go by this, so their order does not matter.
    pub name: Rc<Name>,
    pub new_name: Option<&'a NewName>,
    pub value: Value<'a>,
}

/// Finds paths in records.
#[derive(Default)]
pub(crate) struct Finder {
    is_flat: bool,
    /// A path has led into text that seems to hold its field, as JSON or XML.
    pub has_met_embedded: bool,
    /// By the key as it is written.
    names: AHashMap<Box<[u8]>, Rc<Name>>,
}

impl Finder {
    pub fn new(is_flat: bool) -> Self {
        Self { is_flat, ..Self::default() }
    }

    pub fn name(&mut self, written: &[u8]) -> Rc<Name> {
        if let Some(name) = self.names.get(written) {
            return name.clone();
        }
        let mut text = Vec::new();
        syntax::unescape(written, &mut text);
        self.names
            .entry(written.into())
            .or_insert(Rc::new(Name::new(&String::from_utf8_lossy(&text))))
            .clone()
    }

    /// Calls `visit` with each member at `path`. Arrays on the way are looked through.
    pub fn each<'a>(
        &mut self,
        value: &mut Value<'a>,
        path: &Path,
        visit: &mut dyn FnMut(&mut Member<'a>, &mut Self),
    ) {
        let had_met_embedded = std::mem::take(&mut self.has_met_embedded);
        for reading in &path.readings {
            self.descend(value, reading, &mut |member, finder| {
                path.note_match();
                visit(member, finder);
            });
        }
        // The record is withheld for this very field, so a path to conceal is no mistake.
        if self.has_met_embedded && path.conceals() {
            path.note_match();
        }
        self.has_met_embedded |= had_met_embedded;
    }

    fn descend<'a>(
        &mut self,
        value: &mut Value<'a>,
        path: &str,
        visit: &mut dyn FnMut(&mut Member<'a>, &mut Self),
    ) {
        match self.open(value) {
            Value::Array(_, items) => {
                items.iter_mut().for_each(|item| self.descend(item, path, visit))
            }
            Value::Object(_, members) => {
                for member in members {
                    match member.name.strip(path, self.is_flat) {
                        Some("") => visit(member, self),
                        Some(rest) => self.descend(&mut member.value, rest, visit),
                        None => {}
                    }
                }
            }
            // An XML element with no attribute is its own text.
            &mut Value::Raw(raw)
                if path == "text"
                    && tag_at(raw, 0).is_some_and(|tagged| tagged.1 == Tag::UNTYPED) =>
            {
                let mut text = Member {
                    name: self.name(Key::XML_TEXT.as_bytes()),
                    new_name: None,
                    value: Value::Raw(raw),
                };
                visit(&mut text, self);
                *value = Value::Object(&[], vec![text]);
            }
            scalar => {
                self.has_met_embedded |= scalar.text().is_some_and(|text| embeds(&text, path))
            }
        }
    }

    /// Takes a container apart by one level. The text has been parsed before, so this cannot fail.
    pub fn open<'v, 'a>(&mut self, value: &'v mut Value<'a>) -> &'v mut Value<'a> {
        let Value::Raw(raw) = *value else { return value };
        let (tag, text) = split_tag(raw);
        let value_at =
            |at| skip_own_value(text, at, DEEPEST).map(|end| (Value::Raw(&text[at..end]), end));
        if text.starts_with(b"[") {
            let mut items = Vec::new();
            let _ = entries(text, 0, b']', |at| {
                value_at(at).map(|(item, end)| (items.push(item), end).1)
            });
            *value = Value::Array(tag, items);
        } else if text.starts_with(b"{") {
            let mut members = Vec::new();
            let _ = entries(text, 0, b'}', |at| {
                let (key, after) = syntax::key(text, at)?;
                let (value, end) = value_at(skip_space(text, after))?;
                members.push(Member { name: self.name(&text[key.span()]), new_name: None, value });
                Ok(end)
            });
            *value = Value::Object(tag, members);
        }
        value
    }

    /// Writes a record with the members of its objects as its own, each under its dotted path.
    pub fn write_flat(&mut self, members: &mut [Member], prefix: &str, out: &mut Vec<u8>) {
        for member in members.iter_mut().filter(|member| !matches!(member.value, Value::Dropped)) {
            let prefix =
                if member.new_name.is_some_and(|new_name| new_name.is_whole) { "" } else { prefix };
            let key = [prefix, &member.final_name().text].concat();
            let is_object = !matches!(member.value, Value::Raw(raw) if !raw.starts_with(b"{"));
            match if is_object { self.open(&mut member.value) } else { &mut member.value } {
                Value::Object([], inner) if !inner.is_empty() => {
                    self.write_flat(inner, &(key + "."), out)
                }
                value => {
                    write_string(key.as_bytes(), out);
                    out.push(b':');
                    value.write(out);
                    out.push(b',');
                }
            }
        }
    }
}

pub(crate) fn embeds(text: &[u8], path: &str) -> bool {
    let field = path.rsplit('.').next().unwrap_or(path);
    memchr::memchr2(b'{', b'<', text).is_some()
        && normalize(&String::from_utf8_lossy(text)).contains(field)
}

fn split_tag(raw: &[u8]) -> (&[u8], &[u8]) {
    raw.split_at(tag_at(raw, 0).map_or(0, |_| tagged::LENGTH))
}

impl Member<'_> {
    pub fn final_name(&self) -> &Name {
        self.new_name.map_or(&self.name, |new_name| &new_name.name)
    }
}

impl Value<'_> {
    /// A renamed field keeps its new name, so a field that has that name already comes after it.
    pub fn put_renamed_first(&mut self) {
        match self {
            Value::Array(_, items) => items.iter_mut().for_each(Self::put_renamed_first),
            Value::Object(_, members) => {
                members.iter_mut().for_each(|member| member.value.put_renamed_first());
                let kept = members.iter().filter(|member| !matches!(member.value, Value::Dropped));
                let taken: Vec<&str> =
                    kept.filter_map(|member| Some(&*member.new_name?.name.stem)).collect();
                members.sort_by_key(|member| {
                    member.new_name.is_none() && taken.contains(&&*member.name.stem)
                });
            }
            _ => {}
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Raw(raw) if split_tag(raw).1 == b"null")
    }

    /// A scalar's text, or a container as JSON without spaces. A null has none.
    pub fn text(&self) -> Option<Vec<u8>> {
        let (mut tagged, mut text) = (Vec::new(), Vec::new());
        self.write(&mut tagged);
        match split_tag(&tagged).1 {
            [] | b"null" => return None,
            [b'"', escaped @ .., b'"'] => syntax::unescape(escaped, &mut text),
            [b'{' | b'[', ..] => syntax::minify(&tagged, &mut text),
            bare => text.extend(bare),
        }
        Some(text)
    }

    /// The null of a typed input's sample, where a string will stand.
    pub fn missing_string() -> Self {
        let mut raw = Vec::new();
        tagged::push_tag(Tag::STRING, &mut raw);
        Value::Hashed([&raw[..], b"null"].concat())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Value::Raw(raw) => compact(raw, out),
            Value::Hashed(text) => out.extend(text),
            Value::Object(tag, members) => {
                out.extend(*tag);
                out.push(b'{');
                for member in
                    members.iter().filter(|member| !matches!(member.value, Value::Dropped))
                {
                    out.extend(&member.final_name().quoted);
                    out.push(b':');
                    member.value.write(out);
                    out.push(b',');
                }
                close(b'}', out);
            }
            Value::Array(tag, items) => {
                out.extend(*tag);
                out.push(b'[');
                for item in items {
                    item.write(out);
                    out.push(b',');
                }
                close(b']', out);
            }
            Value::Dropped => {}
        }
    }
}
