//! A message's key, and how it stands to the primary key of a merge.

use std::borrow::Cow;
use std::collections::HashMap;

use skippr_columnar::print::write_string;
use skippr_connector::{FieldFate, ReadContext, WriteMode};
use skippr_decode::tagged::{close, push_tag};
use skippr_error::{Error, Result};
use skippr_schema::names::{MESSAGE_FIELDS, normalize};
use skippr_schema::{MAX_TYPE_DEPTH, Tag};

use crate::metadata::KEY;
use crate::schemas::{Schemas, Unframed};
use crate::tagged::{self, Member, connect_parts, is_null, members, text, written};

/// The names of fields may be data, and so without number.
const MAX_REMEMBERED: usize = 10_000;

pub(crate) enum Key<'a> {
    Absent,
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// By its schema, as tagged JSON.
    Decoded(Vec<u8>),
}

/// A number in binary is often valid UTF-8 too, but it has control characters, which sinks may drop.
pub(crate) fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok()
        && bytes.iter().all(|byte| *byte >= b' ' || b"\t\n\r".contains(byte))
}

impl<'a> Key<'a> {
    /// One that only looks framed, as a number in binary does, keeps its bytes.
    pub fn of(bytes: Option<&'a [u8]>, schemas: &mut Schemas, record_bytes: usize) -> Result<Self> {
        let bytes = match bytes {
            None => return Ok(Self::Absent),
            Some(text) if is_text(text) => return Ok(Self::Text(text)),
            // No registry has the id 0, or 16 million of them.
            Some(bytes @ [0, 0, a, b, c, ..]) if [*a, *b, *c] != [0; 3] => bytes,
            Some(bytes) => return Ok(Self::Bytes(bytes)),
        };
        let unframed = schemas.unframe(bytes)?;
        let is_wrapped = matches!(&unframed, Unframed::Avro(schema, ..) if schema.is_wrapped());
        let Ok(decoded) = unframed.decode(record_bytes) else { return Ok(Self::Bytes(bytes)) };
        let only = || members(&decoded.json)?.pop().map(|member| member.1);
        Ok(Self::Decoded(is_wrapped.then(only).flatten().unwrap_or(&decoded.json).into()))
    }

    /// As a tagged record or scalar, for comparing with the fields of rows.
    fn value(&self) -> Option<Cow<'_, [u8]>> {
        let plain = |text: &[u8], is_untyped: bool| {
            written(|out| {
                // A key of `7` must find its row in a column of numbers, and in one of text.
                is_untyped.then(|| push_tag(Tag::UNTYPED, out));
                write_string(text, out);
            })
        };
        Some(match *self {
            Self::Absent => return None,
            Self::Decoded(ref json) => Some(json).filter(|json| !is_null(json))?.into(),
            Self::Text(text) => match tagged::from_json(text) {
                Some(json) if matches!(json[0], b'{' | b'"') => match connect_parts(&json) {
                    Some(([b'{', ..] | b"null", payload)) => {
                        Some(payload).filter(|payload| !is_null(payload))?.to_vec().into()
                    }
                    _ => json,
                },
                json => plain(text, json.is_some_and(|json| !b"[n".contains(&json[0]))).into(),
            },
            // As Java's serializers write an `Integer` and a `Long`.
            Self::Bytes(bytes) => match (bytes.try_into(), bytes.try_into()) {
                (Ok(int), _) => i32::from_be_bytes(int).to_string().into_bytes().into(),
                (_, Ok(long)) => i64::from_be_bytes(long).to_string().into_bytes().into(),
                _ => written(|out| tagged::write_binary(bytes, out)).into(),
            },
        })
    }

    /// The names of its fields, if it is a record.
    pub fn field_names(&self) -> Option<Vec<String>> {
        let Self::Decoded(json) = self else { return None };
        Some(members(json)?.iter().map(|member| tagged::name(member.0)).collect())
    }
}

/// The primary key of the topic's namespace.
pub(crate) struct PrimaryKey {
    context: ReadContext,
    namespace: String,
    /// Empty while it is to come from the messages, and unless there is a merge.
    columns: Vec<String>,
    /// For each column, the field that lands in it, since rules know a field by its own name.
    fields: Vec<String>,
    /// The fields of the messages' keys, if the primary key was taken from those.
    pub learned: Option<Vec<String>>,
    /// For each field that has been met, which of the columns it lands in.
    places: HashMap<Vec<u8>, Option<usize>>,
}

impl PrimaryKey {
    pub fn new(context: &ReadContext, namespace: &str) -> Self {
        let (columns, fields, learned, places) = Default::default();
        let (context, namespace) = (context.clone(), namespace.into());
        let mut key = Self { context, namespace, columns, fields, learned, places };
        key.look_up();
        key
    }

    fn fate(&self, field: &str) -> FieldFate {
        (self.context.fate_of)(&self.namespace, field)
    }

    fn look_up(&mut self) {
        if let WriteMode::Merge { primary_key, .. } = self.context.modes.of(&self.namespace) {
            let field_of = |column: &String| {
                let mut renamed = self.context.fields_not_in_schema.iter();
                let found = renamed.find(|field| self.fate(field).column.as_ref() == Some(column));
                found.unwrap_or(column).clone()
            };
            self.fields = primary_key.iter().map(field_of).collect();
            (self.columns, self.places) = (primary_key, HashMap::new());
        }
    }

    pub fn is_known(&self) -> bool {
        !self.columns.is_empty()
    }

    /// Takes the fields of the messages' keys for the primary key, unless the config names another.
    pub fn learn(&mut self, fields: Vec<String>) -> Result<()> {
        let columns = fields.iter().map(|field| self.fate(field).column.ok_or(field));
        match columns.collect::<Result<Vec<_>, _>>() {
            Ok(columns) if !self.is_known() || columns == self.columns => {
                self.context.modes.learn_key(&self.namespace, columns);
                self.look_up();
                self.learned = Some(fields);
            }
            Err(field) if !self.is_known() => {
                let namespace = &self.namespace;
                return Err(Error::config(format!(
                    "drop_fields drops \"{field}\", which is in the primary key of {namespace}"
                ))
                .cause("a merge finds each row by its key")
                .fix("list it in hash_fields instead"));
            }
            _ => {}
        }
        Ok(())
    }

    /// It is the message's key as `include_metadata` lands it, which every row then has.
    pub fn is_message_key(&self) -> bool {
        self.fields.iter().all(|field| field.starts_with(KEY))
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field == name)
    }

    /// The record with its key's text marked as text, if it has any that no schema has marked. A first
    /// key that looks like a date would otherwise give its column a type that later keys do not fit.
    pub fn with_text_marked(&mut self, record: &[Member]) -> Option<Vec<u8>> {
        let mut is_unmarked =
            |&(name, value): &Member| value.starts_with(b"\"") && self.place_of(name).is_some();
        record.iter().any(&mut is_unmarked).then(|| {
            let mut out = vec![b'{'];
            for member in record {
                tagged::write_name(member.0, &mut out);
                if is_unmarked(member) {
                    push_tag(Tag::STRING, &mut out);
                }
                out.extend_from_slice(member.1);
                out.push(b',');
            }
            close(b'}', &mut out);
            out
        })
    }

    /// Which of the columns a field lands in.
    fn place_of(&mut self, name: &[u8]) -> Option<usize> {
        if let Some(&place) = self.places.get(name) {
            return place;
        }
        if self.places.len() > MAX_REMEMBERED {
            self.places.clear();
        }
        let column = self.fate(&tagged::name(name)).column;
        let place = self.columns.iter().position(|known| Some(known) == column.as_ref());
        self.places.insert(name.into(), place);
        place
    }

    /// The value of each column in a record, also where flattening is to make it one.
    pub fn values_in<'a>(&mut self, record: &[Member<'a>]) -> Option<Vec<&'a [u8]>> {
        let mut values = vec![None; self.columns.len()];
        for &(name, value) in record {
            if let Some(place) = self.place_of(name) {
                values[place].get_or_insert(value);
            }
        }
        let each = values.into_iter().zip(&self.fields);
        each.map(|(value, field)| value.or_else(|| nested(record, &normalize(field), 0)))
            .map(|value| value.filter(|value| !is_null(value)))
            .collect()
    }

    /// A tagged record with the primary key's fields and no others. The error is a cause.
    pub fn record_of(&mut self, key: &Key) -> Result<Vec<u8>, String> {
        let value = key.value().ok_or("it has no key")?;
        if self.is_message_key() {
            return Ok(b"{}".into());
        }
        let values = match members(&value) {
            _ if self.fields.iter().any(|field| MESSAGE_FIELDS.contains(&&**field)) => None,
            Some(fields) => self.values_in(&fields),
            None => (self.columns.len() == 1).then(|| vec![&*value]),
        };
        let values = values.ok_or_else(|| {
            format!("its key does not give a value for each of {}", self.columns.join(", "))
        })?;
        let names: Vec<Vec<u8>> = self
            .fields
            .iter()
            .map(|name| written(|out| write_string(name.as_bytes(), out)))
            .collect();
        let names = names.iter().map(|quoted| &quoted[1..quoted.len() - 1]);
        let record: Vec<Member> = names.zip(values).collect();
        let marked = self.with_text_marked(&record);
        Ok(marked.unwrap_or_else(|| written(|out| tagged::write_object(record, out))))
    }

    /// Fails unless a tombstone with this key would delete the row of these values, and no other.
    pub fn check(&mut self, key: &Key, values: &[&[u8]]) -> Result<(), String> {
        let record = self.record_of(key)?;
        let of_key = members(&record).unwrap_or_default();
        let mut columns = of_key.iter().zip(values).zip(&self.columns);
        match columns.find(|((member, value), _)| text(member.1) != text(value)) {
            Some((_, column)) => Err(format!("its key differs from its value's \"{column}\"")),
            None => Ok(()),
        }
    }
}

/// The value within the objects of `record` whose path flattens to `column`.
fn nested<'a>(record: &[Member<'a>], column: &str, depth: usize) -> Option<&'a [u8]> {
    record.iter().find_map(|&(name, value)| {
        match column.strip_prefix(&normalize(&tagged::name(name)))? {
            "" if depth > 0 => Some(value),
            rest if depth < MAX_TYPE_DEPTH => {
                nested(&members(value)?, rest.strip_prefix('_')?, depth + 1)
            }
            _ => None,
        }
    })
}
