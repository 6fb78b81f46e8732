//! A schema registry.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use skippr_config::Secret;
use skippr_connector::Backoff;
use skippr_error::{Error, ErrorKind, Result};
use skippr_http::{Client, Request, Uri};

const SILENCE: Duration = Duration::from_secs(30);
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const ATTEMPTS: u32 = 4;
/// The registry's own codes for what it does not have.
const NO_SUBJECT: u32 = 40401;
const NO_VERSION: u32 = 40402;
const NO_SCHEMA: u32 = 40403;
/// Of the schemas that one refers to, directly or through others.
const MAX_REFERENCE_DEPTH: usize = 32;
const MAX_REFERENCES: usize = 1000;
const MAX_REFERENCE_BYTES: usize = 16 << 20;

/// Each context of a registry numbers its schemas by itself, and the subject tells which is meant.
#[derive(Clone)]
pub(crate) struct Subject {
    name: String,
    /// The config has not named it, so it may not exist.
    is_guess: bool,
    /// The config has named no subject at all, so the default context may have the schema.
    falls_back: bool,
}

impl Subject {
    /// Those of a topic's keys and of its values. `named` is the config's for the values.
    pub fn of_topic(topic: &str, named: Option<String>) -> [Self; 2] {
        let falls_back = named.is_none();
        let values = named.unwrap_or_else(|| format!("{topic}-value"));
        let keys = match values.strip_suffix("-value") {
            Some(stem) => format!("{stem}-key"),
            None if values.is_empty() => String::new(),
            None => format!("{}{topic}-key", context_of(&values)),
        };
        [
            Self { name: keys, is_guess: true, falls_back },
            Self { name: values, is_guess: falls_back, falls_back },
        ]
    }
}

/// Such as `:.eu:`. It is empty for the default context.
fn context_of(subject: &str) -> &str {
    let end = subject.strip_prefix(":.").and_then(|rest| rest.find(':'));
    end.map_or("", |end| &subject[..end + 3])
}

/// A schema's text, and the name by which others refer to it.
pub(crate) struct Document {
    pub name: String,
    pub text: String,
}

/// The references of one schema, while they are fetched.
struct References {
    id: u32,
    met: BTreeSet<String>,
    documents: Vec<Document>,
    bytes: usize,
}

pub(crate) struct Registry {
    client: Client,
    pub url: String,
    authorization: Option<String>,
    place: String,
}

impl Registry {
    pub fn new(
        url: &str,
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
            authorization,
            place: place.into(),
        })
    }

    /// `None` only if the registry itself says that there is no such schema.
    pub fn schema(&self, id: u32, subject: &Subject) -> Result<Option<Value>> {
        let path = format!("schemas/ids/{id}");
        let query = format!("?subject={}", utf8_percent_encode(&subject.name, IN_URL));
        let absences = &[NO_SCHEMA, NO_SUBJECT][..=usize::from(subject.is_guess)];
        match self.ask(id, &format!("{path}{query}"), absences)? {
            // Producers may name subjects after their records. Confluent's registry then turns to
            // the default context by itself, and others must be asked to.
            None if subject.falls_back => self.ask(id, &path, &[NO_SCHEMA]),
            found => Ok(found),
        }
    }

    /// All that `schema` refers to, each after those that it refers to itself.
    pub fn references(&self, id: u32, schema: &Value, subject: &Subject) -> Result<Vec<Document>> {
        let mut all = References { id, met: BTreeSet::new(), documents: Vec::new(), bytes: 0 };
        let context = context_of(schema["subject"].as_str().unwrap_or(&subject.name));
        self.follow(schema, context, 0, &mut all).map(|()| all.documents)
    }

    fn follow(
        &self,
        from: &Value,
        context: &str,
        depth: usize,
        all: &mut References,
    ) -> Result<()> {
        let id = all.id;
        let failure = || Error::data(format!("cannot use schema {id} of {}", self.url));
        for reference in from["references"].as_array().into_iter().flatten() {
            let [name, subject] =
                ["name", "subject"].map(|key| reference[key].as_str().unwrap_or_default());
            if !all.met.insert(name.into()) {
                continue;
            }
            if depth >= MAX_REFERENCE_DEPTH
                || all.met.len() > MAX_REFERENCES
                || all.bytes > MAX_REFERENCE_BYTES
            {
                return Err(failure()
                    .cause("its references are over 32 deep, over 1,000 in all, or over 16 MiB")
                    .fix("have the producer use a schema in fewer pieces"));
            }
            let own_context = context_of(subject);
            let subject = format!("{}{subject}", if own_context.is_empty() { context } else { "" });
            let version = reference["version"].as_i64().unwrap_or(-1);
            // A version that is deleted still serves the schemas that refer to it.
            let path = format!(
                "subjects/{}/versions/{version}?deleted=true",
                utf8_percent_encode(&subject, IN_URL)
            );
            let found = self.ask(id, &path, &[NO_SUBJECT, NO_VERSION])?.ok_or_else(|| {
                failure()
                    .cause(format!("it refers to version {version} of {subject}, which is missing"))
                    .fix("register that version again, or check schema_registry_subject")
            })?;
            let text = found["schema"].as_str().unwrap_or_default().to_owned();
            all.bytes += text.len();
            self.follow(&found, context_of(&subject), depth + 1, all)?;
            all.documents.push(Document { name: name.into(), text });
        }
        Ok(())
    }

    /// Asks on behalf of schema `id`. The error codes in `absences` give `None`.
    fn ask(&self, id: u32, path: &str, absences: &[u32]) -> Result<Option<Value>> {
        let mut attempts = 0;
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
        loop {
            let mut request = Request::get(format!("{}/{path}", self.url));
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
                Ok((_, body)) if absences.iter().any(|&code| body["error_code"] == code) => {
                    return Ok(None);
                }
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
}
