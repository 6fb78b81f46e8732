//! A schema registry, and the framing of its messages: a zero, a schema's id, and the value.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use skippr_config::Secret;
use skippr_connector::Backoff;
use skippr_connector::adapters::partitioned_log::Body;
use skippr_decode::avro::AvroSchema;
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::{Client, Request, Uri};

const SILENCE: Duration = Duration::from_secs(30);
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const ATTEMPTS: u32 = 4;
/// Bytes that only look framed can each name another id.
const MAX_REMEMBERED: usize = 10_000;
/// A schema may be registered at any time. This only spares a request for each of a run of bad messages.
const MISSING_FOR: Duration = Duration::from_secs(1);

/// Each context of a registry numbers its schemas by itself, and the subject tells which is meant.
pub(crate) enum Subject {
    Named(String),
    /// The one that producers use unless they are set up otherwise.
    OfTopic(String),
}

pub(crate) struct Registry {
    client: Client,
    url: String,
    subject: Subject,
    authorization: Option<String>,
    place: String,
}

impl Registry {
    pub fn new(
        url: &str,
        subject: Subject,
        login: Option<(String, Secret)>,
        authorities: Option<PathBuf>,
        place: &str,
    ) -> Result<Self> {
        if url.contains('@')
            || !url
                .parse::<Uri>()
                .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        {
            return Err(Error::config(format!("{place}: schema_registry_url is not a plain URL"))
                .fix("write it like https://HOST:8081; a login goes in schema_registry_username and schema_registry_password"));
        }
        let authorization = login.map(|(user, password)| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.expose())))
        });
        Ok(Self {
            client: Client::new(authorities),
            url: url.trim_end_matches('/').into(),
            subject,
            authorization,
            place: place.into(),
        })
    }

    pub fn check(&self) -> Result<()> {
        self.get(1).map(drop)
    }

    /// `None` only if the registry itself says that there is no such schema.
    fn get(&self, id: u32) -> Result<Option<Value>> {
        let (Subject::Named(name) | Subject::OfTopic(name)) = &self.subject;
        let query = format!("?subject={}", utf8_percent_encode(name, IN_QUERY));
        match (self.ask(id, &query)?, &self.subject) {
            // Producers may name subjects after their records. Confluent's registry then turns to
            // the default context by itself, and others must be asked to.
            (None, Subject::OfTopic(_)) => self.ask(id, ""),
            (found, _) => Ok(found),
        }
    }

    fn ask(&self, id: u32, query: &str) -> Result<Option<Value>> {
        let is_guess = !query.is_empty() && matches!(self.subject, Subject::OfTopic(_));
        let mut attempts = 0;
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
        loop {
            let mut request = Request::get(format!("{}/schemas/ids/{id}{query}", self.url));
            if let Some(authorization) = &self.authorization {
                request = request.header("authorization", authorization);
            }
            let reply = request
                .body(&[][..])
                .map_err(Into::into)
                .and_then(|request| self.client.exchange(request, SILENCE));
            let reply = reply.map(|response| {
                (
                    response.status(),
                    serde_json::from_slice::<Value>(response.body()).unwrap_or_default(),
                )
            });
            let (kind, cause) = match reply {
                Ok((status, body)) if status.is_success() && body["schema"].is_string() => {
                    return Ok(Some(body));
                }
                Ok((_, body)) if body["error_code"] == 40403 => return Ok(None),
                // The subject itself is unknown.
                Ok((_, body)) if is_guess && body["error_code"] == 40401 => return Ok(None),
                Ok((status, _)) if status.is_server_error() || status == 429 => {
                    (ErrorKind::Retry, status.to_string())
                }
                Ok((status, _)) => {
                    (ErrorKind::Config, format!("it answers {status}, with no schema"))
                }
                Err(error) => (ErrorKind::Retry, error.to_string()),
            };
            attempts += 1;
            if kind == ErrorKind::Config || attempts == ATTEMPTS {
                return Err(Error::new(kind, format!("cannot get schema {id} from {}", self.url))
                    .cause(cause)
                    .fix(format!("check the registry, and its URL and login at {}", self.place)));
            }
            std::thread::sleep(backoff.next_pause());
        }
    }

    fn look_up(&self, id: u32) -> Result<CachedSchema> {
        let Some(found) = self.get(id)? else {
            return Ok(CachedSchema::Missing { since: Instant::now() });
        };
        let unusable = |cause: String| {
            Error::data(format!("cannot use schema {id} of {}", self.url))
                .cause(cause)
                .fix("write the topic as JSON, or as Avro with a schema in one piece")
        };
        match found["schemaType"].as_str().unwrap_or("AVRO") {
            "JSON" => Ok(CachedSchema::Json),
            "AVRO" => {
                let schema =
                    AvroSchema::parse(found["schema"].as_str().unwrap_or_default().as_bytes());
                schema
                    .map(|schema| CachedSchema::Avro(Arc::new(schema)))
                    .map_err(|problem| unusable(format!("it {problem}")))
            }
            other => Err(unusable(format!("it is {other}"))),
        }
    }
}

enum CachedSchema {
    Avro(Arc<AvroSchema>),
    Json,
    Missing { since: Instant },
}

pub(crate) struct Schemas {
    registry: Arc<Registry>,
    known: HashMap<u32, CachedSchema>,
}

impl Schemas {
    pub fn new(registry: Arc<Registry>) -> Self {
        Self { registry, known: HashMap::new() }
    }

    pub fn open<'a>(&'a mut self, message: &'a [u8]) -> Result<Body<'a>> {
        let &[0, a, b, c, d, ref value @ ..] = message else { return Ok(Body::Bytes(message)) };
        let id = u32::from_be_bytes([a, b, c, d]);
        if self.known.len() > MAX_REMEMBERED {
            self.known.clear();
        }
        let known = match self.known.entry(id) {
            Entry::Occupied(mut known) => {
                if matches!(known.get(), CachedSchema::Missing { since } if since.elapsed() > MISSING_FOR)
                {
                    known.insert(self.registry.look_up(id)?);
                }
                known.into_mut()
            }
            Entry::Vacant(new) => new.insert(self.registry.look_up(id)?),
        };
        Ok(match known {
            CachedSchema::Avro(schema) => Body::Avro(schema, message),
            CachedSchema::Json => Body::Bytes(value),
            CachedSchema::Missing { .. } => {
                Body::Faulty(message, format!("the registry has no schema {id}"))
            }
        })
    }
}
