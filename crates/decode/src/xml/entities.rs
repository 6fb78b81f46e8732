//! References such as `&amp;`. Nothing outside the document is ever opened.

use std::collections::HashMap;

use memchr::{memchr, memmem};
use serde::{Deserialize, Serialize};

use super::markup::is_name;
use crate::reject::Reason;
use crate::repair::{Kinds, Repair};

const MAX_NESTING: usize = 8;
const LONGEST_NAME: usize = 64;

/// The entities that a document declares with a value of their own.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Entities(HashMap<String, String>);

impl Entities {
    pub fn declared_in(doctype: &[u8]) -> Self {
        let declaration = |start: usize| {
            let rest = doctype[start + "<!ENTITY".len()..].trim_ascii_start();
            let (name, rest) =
                rest.split_at(rest.iter().take(LONGEST_NAME).position(u8::is_ascii_whitespace)?);
            let [quote @ (b'"' | b'\''), rest @ ..] = rest.trim_ascii_start() else { return None };
            let value = str::from_utf8(&rest[..memchr(*quote, rest)?])
                .ok()
                .filter(|value| !value.contains('<'))?;
            Some((str::from_utf8(name).ok()?.to_owned(), value.to_owned()))
        };
        // Of two declarations, the first holds.
        Self(memmem::rfind_iter(doctype, b"<!ENTITY").filter_map(declaration).collect())
    }
}

/// For `#[serde(with)]`.
pub(super) mod shared {
    use std::sync::Arc;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Entities;

    pub fn serialize<S: Serializer>(entities: &Entities, out: S) -> Result<S::Ok, S::Error> {
        entities.serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Arc<Entities>, D::Error> {
        Entities::deserialize(input).map(Arc::new)
    }
}

/// Unescapes the text of one record.
pub(super) struct Unescaper<'a> {
    entities: &'a Entities,
    /// How many more bytes its entities may give.
    budget: usize,
    pub repairs: Kinds,
}

impl<'a> Unescaper<'a> {
    pub fn new(entities: &'a Entities, record_bytes: usize) -> Self {
        Self { entities, budget: record_bytes * 64, repairs: Kinds::new() }
    }

    pub fn append(&mut self, raw: &str, out: &mut String) -> Result<(), Reason> {
        self.expand(raw, 0, out)
    }

    fn expand(&mut self, mut raw: &str, nesting: usize, out: &mut String) -> Result<(), Reason> {
        while let Some((before, rest)) = raw.split_once('&') {
            out.push_str(before);
            let name = rest
                .bytes()
                .take(LONGEST_NAME)
                .position(|byte| byte == b';')
                .map(|end| &rest[..end]);
            match name.filter(|name| name.starts_with('#') || is_name(name.as_bytes())) {
                Some(name) => {
                    self.resolve(name, nesting, out)?;
                    raw = &rest[name.len() + 1..];
                }
                None => {
                    self.repairs.insert(Repair::Ampersand);
                    out.push('&');
                    raw = rest;
                }
            }
        }
        out.push_str(raw);
        Ok(())
    }

    fn resolve(&mut self, name: &str, nesting: usize, out: &mut String) -> Result<(), Reason> {
        if let Some(number) = name.strip_prefix('#') {
            let (digits, radix) =
                number.strip_prefix(['x', 'X']).map_or((number, 10), |hex| (hex, 16));
            let letter = u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
            out.push(letter.ok_or(Reason::Xml("a reference names no character"))?);
        } else if let Some(letter) = quick_xml::escape::resolve_xml_entity(name) {
            out.push_str(letter);
        } else {
            let value = self
                .entities
                .0
                .get(name)
                .ok_or(Reason::Xml("an entity is external or not declared"))?;
            let budget = self.budget.checked_sub(value.len() + 1).filter(|_| nesting < MAX_NESTING);
            self.budget =
                budget.ok_or(Reason::Xml("its entities expand to over 64 times its size"))?;
            self.expand(value, nesting + 1, out)?;
        }
        Ok(())
    }
}
