//! The framing of a registry's messages, which is a zero, a schema's id and the value, and the
//! schemas that have been met.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skippr_decode::avro::AvroSchema;
use skippr_error::{Error, Result};

use crate::debezium::ConnectType;
use crate::protobuf::ProtobufSchema;
use crate::registry::{Document, Registry, Subject};
use crate::tagged;

/// Bytes that only look framed can each name another id.
const MAX_REMEMBERED: usize = 10_000;
/// A schema may be registered at any time. This only spares a request for each of a run of bad messages.
const MISSING_FOR: Duration = Duration::from_secs(1);

enum CachedSchema {
    Avro(Arc<AvroSchema>, ConnectType),
    Protobuf(ProtobufSchema),
    /// JSON shows its own types, so neither this schema nor those that it refers to are needed.
    Json,
    Missing {
        since: Instant,
    },
}

/// A key or a value, without its frame.
pub(crate) enum Unframed<'a> {
    Bytes(&'a [u8]),
    Avro(&'a Arc<AvroSchema>, &'a ConnectType, &'a [u8]),
    Protobuf(&'a mut ProtobufSchema, &'a [u8]),
    /// With the cause.
    Unreadable(String),
}

/// A key or a value as tagged JSON.
pub(crate) struct Decoded<'a> {
    pub json: Cow<'a, [u8]>,
    /// Shows the types of its schema.
    pub sample: &'a [u8],
}

impl<'a> Unframed<'a> {
    /// The error is a cause.
    pub fn decode(self, record_bytes: usize) -> Result<Decoded<'a>, String> {
        let (json, sample) = match self {
            Self::Bytes(bytes) => (tagged::from_json(bytes).ok_or("it is not JSON")?, &b"{}"[..]),
            Self::Avro(schema, _, value) => {
                (schema.print_message(value, record_bytes)?.into(), schema.sample())
            }
            Self::Protobuf(schema, value) => {
                schema.print_message(value).map(|(json, sample)| (json.into(), sample))?
            }
            Self::Unreadable(cause) => return Err(cause),
        };
        Ok(Decoded { json, sample })
    }
}

/// Those of a topic's keys, or of its values.
pub(crate) struct Schemas {
    registry: Option<Arc<Registry>>,
    subject: Subject,
    known: HashMap<u32, CachedSchema>,
}

impl Schemas {
    pub fn new(registry: Option<Arc<Registry>>, subject: Subject) -> Self {
        Self { registry, subject, known: HashMap::new() }
    }

    #[inline]
    pub fn unframe<'a>(&'a mut self, message: &'a [u8]) -> Result<Unframed<'a>> {
        match *message {
            [0, a, b, c, d, ref value @ ..] if a == 0 || self.registry.is_some() => {
                self.with_schema(u32::from_be_bytes([a, b, c, d]), value)
            }
            _ => Ok(Unframed::Bytes(message)),
        }
    }

    fn with_schema<'a>(&'a mut self, id: u32, value: &'a [u8]) -> Result<Unframed<'a>> {
        let Some(registry) = &self.registry else {
            let cause = "it starts with a schema's id, and schema_registry_url is not set";
            return Ok(Unframed::Unreadable(cause.into()));
        };
        if self.known.len() > MAX_REMEMBERED {
            self.known.clear();
        }
        let known = match self.known.entry(id) {
            Entry::Occupied(mut known) => {
                if matches!(known.get(), CachedSchema::Missing { since } if since.elapsed() > MISSING_FOR)
                {
                    known.insert(look_up(registry, &self.subject, id)?);
                }
                known.into_mut()
            }
            Entry::Vacant(new) => new.insert(look_up(registry, &self.subject, id)?),
        };
        Ok(match known {
            CachedSchema::Avro(schema, types) => Unframed::Avro(schema, types, value),
            CachedSchema::Protobuf(schema) => Unframed::Protobuf(schema, value),
            CachedSchema::Json => Unframed::Bytes(value),
            CachedSchema::Missing { .. } => {
                Unframed::Unreadable(format!("the registry has no schema {id}"))
            }
        })
    }
}

fn look_up(registry: &Registry, subject: &Subject, id: u32) -> Result<CachedSchema> {
    let Some(found) = registry.schema(id, subject)? else {
        return Ok(CachedSchema::Missing { since: Instant::now() });
    };
    let unusable = |cause: String| {
        Error::data(format!("cannot use schema {id} of {}", registry.url)).cause(cause).fix(
            "check schema_registry_url and schema_registry_subject, since another registry or \
             context has other schemas under the same ids",
        )
    };
    let text = found["schema"].as_str().unwrap_or_default();
    match found["schemaType"].as_str().unwrap_or("AVRO") {
        "JSON" => Ok(CachedSchema::Json),
        "AVRO" => {
            let references = registry.references(id, &found, subject)?;
            let texts: Vec<&[u8]> = references.iter().map(|it| it.text.as_bytes()).collect();
            let schema = AvroSchema::parse_with(text.as_bytes(), &texts)
                .map_err(|problem| unusable(format!("it {problem}")))?;
            Ok(CachedSchema::Avro(Arc::new(schema), ConnectType::of_avro(text.as_bytes(), &texts)))
        }
        "PROTOBUF" => {
            let root = Document { name: format!("schema-{id}.proto"), text: text.into() };
            let references = registry.references(id, &found, subject)?;
            ProtobufSchema::compile(root, references).map(CachedSchema::Protobuf).map_err(unusable)
        }
        other => Err(unusable(format!("it is {other}, and not Avro, Protobuf or JSON Schema"))),
    }
}
